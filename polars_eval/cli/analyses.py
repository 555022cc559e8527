"""The commands that ask what changed, and where a model fails."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import polars_eval as pe
from polars_eval.cli import options
from polars_eval.cli.call import Files
from polars_eval.cli.output import FORMATS, print_table
from polars_eval.reading.files import list_files
from polars_eval.reading.opened import Role

_format = options.output_format(*FORMATS)
_reference = click.option(
    "--reference", metavar="FILE", required=True, multiple=True, help="The earlier rows."
)


@click.command()
@options.together(
    _reference,
    options.column("--column", "A column to compare. Repeatable.", multiple=True, required=True),
    options.column("--by", "A result for each value. Repeatable.", multiple=True),
    _format,
    options.files,
)
def drift(
    reference: tuple[str, ...],
    column: tuple[str, ...],
    by: tuple[str, ...],
    form: str,
    **given: Any,
) -> None:
    """Whether columns are distributed as they were. To fail a job on that, use a gate.

    \b
    Example:
      polars-eval drift tonight.csv --reference january.csv --column score --column hour
    """
    files = Files.of(given)
    roles: dict[str, Role] = {**dict.fromkeys(column, "value"), **dict.fromkeys(by, "key")}
    earlier = replace(files, names=list_files(reference)).scan(roles)
    found = pe.on(files.scan(roles)).drift(reference=earlier, columns=column, by=by)
    print_table(found.collect(), form)
