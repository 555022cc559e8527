"""Columns, errors, flags, scales, time, bins, and the one caller of the plugin."""
