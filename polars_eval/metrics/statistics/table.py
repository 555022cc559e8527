"""Computes the statistics of every group, reading the rows once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.metrics.statistics.base import Groups, PerGroup, Statistic
from polars_eval.metrics.statistics.faults import SeenLabels, ViolationCount, suspicious
from polars_eval.metrics.statistics.ranks import Sorted
from polars_eval.metrics.statistics.sums import RowCount

OF_FAULTS = (ViolationCount, SeenLabels)


def aggregate(rows: pl.LazyFrame, keys: Sequence[str], values: Sequence[pl.Expr]) -> pl.LazyFrame:
    return rows.group_by(keys).agg(values) if keys else rows.select(values)


def attach(table: pl.LazyFrame, other: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """`table` in its order, with the columns of `other`, which has one row per group at most."""
    if not keys:
        return table.join(other, how="cross", maintain_order="left")
    return table.join(other, on=keys, how="left", nulls_equal=True, maintain_order="left")


def side_by_side(groups: Groups, columns: Mapping[str, PerGroup]) -> pl.LazyFrame:
    """The keys, sorted, and `columns`. All the aggregations share one pass."""
    keys = list(groups.keys)
    tables = [each for each in columns.values() if isinstance(each, pl.LazyFrame)]
    if native := [each.alias(k) for k, each in columns.items() if isinstance(each, pl.Expr)]:
        table = aggregate(groups.rows, keys, native)
        tables.insert(0, table.sort(keys) if keys else table)
    first, *others = tables
    if not others:
        return first
    return pl.concat([first, *(other.drop(keys) for other in others)], how="horizontal")


def tabulate(groups: Groups, wanted: Sequence[Statistic]) -> pl.LazyFrame:
    """The keys, sorted, and a column for each statistic."""
    counts = [s for s in wanted if isinstance(s, RowCount)]
    others = [s for s in wanted if not isinstance(s, (RowCount, *OF_FAULTS))]
    if not others or not all(isinstance(s, Sorted) for s in others):
        return tabulate_as(groups, wanted, lambda s: s.by_group(groups))
    # The kernel has counted the rows, which spares a second grouping.
    table = side_by_side(groups, {s.name: s.by_group(groups) for s in others})
    size = pl.col(others[0].name).struct.field("rows")
    return with_faults(table.with_columns(size.alias(s.name) for s in counts), groups, wanted)


def tabulate_as(
    groups: Groups, wanted: Sequence[Statistic], form: Callable[[Any], PerGroup]
) -> pl.LazyFrame:
    """As `tabulate`, with each statistic in some `form`, such as its state."""
    columns = {s.name: form(s) for s in wanted if not isinstance(s, OF_FAULTS)}
    return with_faults(side_by_side(groups, columns), groups, wanted)


def with_faults(table: pl.LazyFrame, groups: Groups, wanted: Sequence[Statistic]) -> pl.LazyFrame:
    """`table` with the statistics that only the guards need."""
    keys = list(groups.keys)
    if counts := [s for s in wanted if isinstance(s, ViolationCount)]:
        suspects = groups.rows.filter(suspicious(s.suspect for s in counts))
        found = aggregate(suspects, keys, [s.aggregate().alias(s.name) for s in counts])
        table = attach(table, found, keys)
        table = table.with_columns(pl.col(s.name).fill_null(0.0) for s in counts)
    for s in wanted:
        if isinstance(s, SeenLabels):
            table = attach(table, s.of_frame(groups.rows), [])
    return table
