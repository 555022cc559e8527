"""Reads the wanted columns from files as people save them."""
