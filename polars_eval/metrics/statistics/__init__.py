"""The aggregates that formulas are written in, one class each."""
