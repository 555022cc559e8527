"""Intervals and tests: what is signal, and what is noise."""
