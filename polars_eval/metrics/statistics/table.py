"""Computes the statistics of every group, reading the rows once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import polars as pl

from polars_eval.core.plugin import as_key
from polars_eval.core.source import SMALL
from polars_eval.metrics.statistics.base import Groups, PerGroup, Statistic
from polars_eval.metrics.statistics.faults import SeenLabels, ViolationCount, suspicious
from polars_eval.metrics.statistics.moments import CoMoments
from polars_eval.metrics.statistics.ranks import Sorted
from polars_eval.metrics.statistics.scan import SUSPECTS, can_tally, is_direct, scanned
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


def in_kernel(groups: Groups, wanted: Sequence[Statistic]) -> tuple[pl.DataFrame, bool] | None:
    """The table without the statistics of faults, and whether any row may be at fault.

    This is where the executor is chosen. None leaves the sums to Polars, which can stream, and
    starts sooner on a few rows. Without groups to look up, it is as fast, too.
    """
    if (groups.held or 0) < SMALL or any(as_key(*key) is None for key in groups.keys.items()):
        return None
    tallied = [s for s in wanted if can_tally(s)]
    has_sums = groups.keys and not all(isinstance(s, RowCount) for s in tallied)
    # Only the kernel has co-moments, so their pass may as well take the rest.
    has_moments = any(isinstance(s, CoMoments) for s in tallied)
    tallied += [s for s in wanted if isinstance(s, ViolationCount)]
    if not (has_moments or (has_sums and is_direct(groups, tallied))):
        return None
    engine: Literal["in-memory", "auto"] = "in-memory" if is_direct(groups, tallied) else "auto"
    table = scanned(groups, tallied).collect(engine=engine)
    may_have_faults = SUSPECTS in table and table.drop_in_place(SUSPECTS).sum() > 0
    if rest := [s for s in wanted if s.name not in table and not isinstance(s, OF_FAULTS)]:
        others = side_by_side(groups, {s.name: s.by_group(groups) for s in rest}).collect()
        table = table.hstack(others.drop(groups.keys))
    return table, may_have_faults


def tabulate(groups: Groups, wanted: Sequence[Statistic]) -> pl.LazyFrame:
    """The keys, sorted, and a column for each statistic."""
    if found := in_kernel(groups, wanted):
        return with_faults(found[0].lazy(), groups, wanted, is_clean=not found[1])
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


def with_faults(
    table: pl.LazyFrame, groups: Groups, wanted: Sequence[Statistic], *, is_clean: bool = False
) -> pl.LazyFrame:
    """`table` with the statistics that only the guards need."""
    keys = list(groups.keys)
    counts = [s for s in wanted if isinstance(s, ViolationCount)]
    if is_clean:
        table = table.with_columns(pl.lit(0.0).alias(s.name) for s in counts)
    elif counts:
        suspects = groups.rows.filter(suspicious(s.suspect for s in counts))
        found = aggregate(suspects, keys, [s.aggregate().alias(s.name) for s in counts])
        table = attach(table, found, keys)
        table = table.with_columns(pl.col(s.name).fill_null(0.0) for s in counts)
    for s in wanted:
        if isinstance(s, SeenLabels):
            table = attach(table, s.of_frame(groups.rows), [])
    return table
