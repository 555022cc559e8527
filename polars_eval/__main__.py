"""`python -m polars_eval` is the command `polars-eval`."""

from polars_eval.cli import main

main(prog_name="polars-eval")
