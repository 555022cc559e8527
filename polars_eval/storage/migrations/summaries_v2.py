"""Gives a summary of format version 2 the states that version 3 added. Nothing here may change."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import polars as pl

#: The labels of the statistics that formulas have read since version 3.
ADDED = ("finer error", "cases")


def _added(key: str, columns: Mapping[str, str]) -> pl.Expr | None:
    owner, _, statistic = key.rpartition("/")
    coarse, rows = (columns.get(f"{owner}/{k}") for k in ("binned_sums(error)", "rows(all)"))
    if statistic == "binned_sums(finer error)" and coarse:
        # Each bin was whole, which is as if all its rows lay in the first of its eight parts.
        moved = pl.element().struct.with_fields(pl.field("bin") * 8)
        return pl.col(coarse).list.eval(moved)
    if statistic == "binned_sums(cases)" and coarse:
        return pl.col(coarse).list.head(0)
    # No query was left out as unjudged.
    return pl.col(rows).cast(pl.Float64) if statistic == "total(used)" and rows else None


def migrated(
    needed: Collection[str], table: pl.DataFrame, columns: Mapping[str, str]
) -> tuple[pl.DataFrame, dict[str, str]]:
    """The table with those of the `needed` keys that it lacked, and its columns by key."""
    every = {key: _added(key, columns) for key in needed if key not in columns}
    added = {key: state for key, state in every.items() if state is not None}
    return table.with_columns(**added), {**columns, **{key: key for key in added}}
