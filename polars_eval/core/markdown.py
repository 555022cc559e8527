"""Tables as text, in which users' text stays text."""

from __future__ import annotations

import re

import polars as pl

from polars_eval.core.errors import printable, shown


def cells_of(table: pl.DataFrame) -> list[list[str]]:
    rows = [[shown(value) for value in row] for row in table.rows()]
    return [[printable(name) for name in table.columns], *rows]


def escaped(text: str) -> str:
    """For Markdown. An underscore inside a word means nothing there."""
    marks = r"[\\`*\[\]<>|~&!#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", text)


def markdown_table(table: pl.DataFrame) -> str:
    rows = [[escaped(cell) for cell in row] for row in cells_of(table)]
    rows.insert(1, ["---:" if dtype.is_numeric() else "---" for dtype in table.dtypes])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
