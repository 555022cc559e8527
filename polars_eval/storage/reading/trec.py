"""The runs and judgments of TREC: no header, and cells split by white space."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.storage.reading.headers import Header
from polars_eval.storage.reading.opened import ROW, Opened, of_cells

COLUMNS = {
    "run": ["query", "Q0", "doc", "rank", "score", "tag"],
    "qrels": ["query", "iteration", "doc", "grade"],
}
KEYS = ("query", "doc")


def read_trec(path: Path, kind: str, wanted: Collection[str], optional: Collection[str]) -> Opened:
    names, words = COLUMNS[kind], pl.col("words")
    lines = pl.scan_lines(path, name="line", glob=False)
    rows = lines.select(words=pl.col("line").str.extract_all(r"\S+")).collect()
    cells = rows.select(
        **{name: words.list.get(i, null_on_oob=True) for i, name in enumerate(names)}
    )
    if (odd := (~rows["words"].list.len().is_in([0, len(names)])).arg_true()).len():
        raise InputError(
            f"Row {odd[0] + 1} does not have the {len(names)} cells of TREC's {kind} files: "
            f"{' '.join(names)}. Give the runs as FILE, and their judgments as --qrels."
        )
    again = cells.with_row_index(ROW, 1).drop_nulls().filter(~pl.struct(KEYS).is_first_distinct())
    if kind == "run" and again.height:
        row, query, doc = again.select(ROW, *KEYS).row(0)
        raise InputError(f"In row {row}, query {quote(query)} has {quote(doc)} again. Delete one.")
    header = Header(names)
    # Ids are text in both files, whatever they look like.
    return Opened(of_cells(cells.lazy(), header, header.places(wanted, optional)), KEYS)
