"""Holdouts, folds and remedies for class imbalance."""
