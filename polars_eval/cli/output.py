"""Results as text. Whatever the format, users' text stays text."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click
import polars as pl
from rich.cells import cell_len

from polars_eval.core.errors import printable
from polars_eval.core.files import as_json, need_apart, records
from polars_eval.core.markdown import cells_of, markdown_table

if TYPE_CHECKING:
    from polars_eval.gates.verdict import Verdict

FORMATS = ("table", "csv", "json", "markdown")
_COLOURS = {"FAIL": "red", "INCIDENT": "red", "WARN": "yellow", "WAIT": "yellow", "PASS": "green"}
#: What makes a spreadsheet take a cell for a formula.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _aligned(table: pl.DataFrame) -> str:
    rows, right = cells_of(table), [dtype.is_numeric() for dtype in table.dtypes]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        return "  ".join(
            g + c if r else c + g for c, g, r in zip(row, gaps, right, strict=True)
        ).rstrip()

    return "\n".join([click.style(line(rows[0]), bold=True), *map(line, rows[1:])])


def _csv(table: pl.DataFrame) -> str:
    def inert(text: pl.Series) -> pl.Series:
        return text.cast(pl.String).str.replace(_FORMULA, "'$1")

    flat = table.with_columns(pl.col(pl.List(pl.String)).list.join(" "))
    texts = flat.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
    flat = flat.with_columns(inert(text) for text in texts)
    flat.columns = inert(pl.Series(flat.columns)).to_list()
    return flat.write_csv().removesuffix("\n")


def echo(text: str | bytes) -> None:
    """A reader that has stopped listening changes no exit status."""
    try:
        click.echo(text)
    except OSError as error:
        # Otherwise Python fails again on what is left in the buffer, with a status of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # Windows reports a closed pipe as an invalid argument.
        if error.errno not in (errno.EPIPE, errno.EINVAL):
            raise


def print_table(table: pl.DataFrame, form: str) -> None:
    if form == "csv":
        # A terminal must not be sent control characters; a file must join back to its input.
        text = _csv(table)
        echo("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text.encode())
    else:
        echo(
            as_json(records(table))
            if form == "json"
            else {"table": _aligned, "markdown": markdown_table}[form](table)
        )


def print_gates(verdict: Verdict, form: str) -> None:
    if form == "json":
        echo(verdict.to_json())
    elif form == "markdown":
        from polars_eval.gates.telling import markdown

        echo(markdown(verdict))
    else:
        lines = (
            re.sub(r"^ *([A-Z]+)", lambda word: click.style(word[0], _COLOURS.get(word[1])), line)
            for line in verdict.lines()
        )
        echo("\n".join([click.style(verdict.headline, bold=True), *lines]))


def chart_saver(path: str | None, inputs: Sequence[str]) -> Callable[[Any], None] | None:
    """What saves a chart for `--plot`. A bad path fails here, before the work."""
    if path is None:
        return None
    from polars_eval.charts import export

    export.need_format(path)
    need_apart(path, inputs)
    return lambda chart: export.save(chart, path)
