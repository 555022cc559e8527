"""Metrics, groups and guards, as one lazy query."""
