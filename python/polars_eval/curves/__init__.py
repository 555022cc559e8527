"""Curves over the cutoff, and the choice of one."""
