"""A module for each question that users ask of their predictions."""
