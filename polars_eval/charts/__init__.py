"""Draws the frames that the other layers compute. Importing any module here loads Altair."""
