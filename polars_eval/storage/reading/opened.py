"""One file as its wanted columns, before they have their types."""

from __future__ import annotations

import gzip
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal, TypeAlias

import polars as pl

from polars_eval.storage.reading.headers import Header

#: A key names a group; a label may be a number or text; a time has to sort; a value is a label
#: that may be a date; a feature is a number only if all are, and keeps its codes, such as 007.
#: A unit is a key that nobody named, and may be a date.
Role: TypeAlias = Literal["key", "label", "number", "time", "value", "feature", "unit"]
#: Beside the wanted columns: the row's number in its file, what lay beyond the header, and a
#: first cell such as "Total".
ROW, EXTRA, TOTAL = "\0row", "\0extra", "\0total"
_TOTALS = r"(?i)^(grand )?(totals?|sum):?$"


@dataclass(frozen=True)
class Opened:
    rows: pl.LazyFrame
    #: In a format with types of its own, the columns that are meant as text.
    text: Collection[str] = ()
    separator: str | None = None


def unpacked(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")  # type: ignore[return-value]


def of_cells(cells: pl.LazyFrame, header: Header, indices: Mapping[str, int]) -> pl.LazyFrame:
    """From the text under the header, without rows that are empty or that repeat it."""
    every = [pl.col(name).str.strip_chars() for name in cells.collect_schema()]
    filled = pl.any_horizontal(cell != "" for cell in every)
    repeats = pl.all_horizontal(
        every[i].eq_missing(header.names[i].strip()) for i in indices.values()
    )
    beyond = [cell.replace("", None) for cell in every[len(header.names) :]]
    rows = cells.with_row_index(ROW, header.end + 1).filter(filled & ~repeats)
    columns = {name: every[i] for name, i in indices.items()}
    start = next(i for i, name in enumerate(header.names) if name.strip())
    first = pl.coalesce(cell.replace("", None) for cell in every[start : start + 3])
    columns[TOTAL] = pl.when(first.str.contains(_TOTALS)).then(first)
    return rows.select(ROW, pl.coalesce(*beyond, pl.lit(None, pl.String)).alias(EXTRA), **columns)
