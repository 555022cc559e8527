"""Readers of the formats that earlier releases wrote. Nothing else knows those formats."""
