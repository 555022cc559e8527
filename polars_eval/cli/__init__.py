"""The command `polars-eval`."""

from polars_eval.cli.group import main

__all__ = ["main"]
