"""Computes the statistics of every group, reading the rows once."""

from __future__ import annotations

import math
from collections.abc import Sequence

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import Column
from polars_eval.core.statistics import KERNELS, Statistic, Statistics

#: A message lists the labels found in this many leading rows.
_LABEL_ROWS = 200_000
LABELS = 13
OF_FAULTS = ("tally", "labels")


def aggregate(rows: pl.LazyFrame, keys: Sequence[str], values: Sequence[pl.Expr]) -> pl.LazyFrame:
    return rows.group_by(keys).agg(values) if keys else rows.select(values)


def attach(table: pl.LazyFrame, other: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """`table` in its order, with the columns of `other`, which has one row per group at most."""
    if not keys:
        return table.join(other, how="cross", maintain_order="left")
    return table.join(other, on=keys, how="left", nulls_equal=True, maintain_order="left")


def suspicious(tallies: Sequence[Statistic]) -> pl.Expr:
    """True for every row that any of `tallies` counts, and false for nearly all others."""
    ranges: dict[Column, tuple[float, float]] = {}
    conditions: list[pl.Expr] = []
    for tally in tallies:
        assert tally.suspect is not None
        if tally.suspect.screen:
            column, low, high = tally.suspect.screen
            known = ranges.get(column, (-math.inf, math.inf))
            ranges[column] = (max(low, known[0]), min(high, known[1]))
        elif not any(tally.suspect.rows.meta.eq(known) for known in conditions):
            conditions.append(tally.suspect.rows)
    if ranges:
        options = {"ranges": [(float(low), float(high)) for low, high in ranges.values()]}
        columns = [column.raw for column in ranges]
        conditions.append(plugin.call("irregular", columns, options, elementwise=True))
    return pl.any_horizontal(conditions)


def cells(rows: pl.LazyFrame, keys: Sequence[str], classes: Statistic) -> pl.LazyFrame:
    """The `weight` of each pair of `actual` and `predicted` labels. Counting them streams."""
    weight = pl.len() if classes.weight is None else classes.weight.sum()
    actual, predicted = classes.inputs
    pairs = rows.group_by(*keys, actual.alias("actual"), predicted.alias("predicted"))
    return pairs.agg(weight.cast(pl.Float64).alias("weight"))


def classes_from(counted: pl.LazyFrame, keys: dict[str, pl.DataType], name: str) -> pl.LazyFrame:
    labels = [pl.col("actual"), pl.col("predicted")]
    # Sorted, weights add up in the same order in every run.
    counted = counted.sort("actual", "predicted")
    return plugin.by_group(counted, keys, "classes", labels, pl.col("weight"), {}, name)


def _kernel(rows: pl.LazyFrame, keys: dict[str, pl.DataType], s: Statistic) -> pl.LazyFrame:
    if s.kind == "classes":
        return classes_from(cells(rows, list(keys), s), keys, s.name)
    return plugin.by_group(rows, keys, s.kind, s.inputs, s.weight, s.kernel_options, s.name)


def tabulate(
    rows: pl.LazyFrame, keys: dict[str, pl.DataType], wanted: Sequence[Statistic]
) -> pl.LazyFrame:
    """The keys, sorted, and a column for each statistic."""
    slots = list(keys)
    kernels = [s for s in wanted if s.kind in KERNELS]
    native = [s for s in wanted if s.kind not in (*KERNELS, *OF_FAULTS)]
    parts = [_kernel(rows, keys, s) for s in kernels]

    if kernels and kernels[0].kind != "classes" and all(s.kind == "rows" for s in native):
        # The kernel has counted the rows, which spares a second grouping.
        size = pl.col(kernels[0].name).struct.field("rows")
        table = parts.pop(0).with_columns(size.alias(s.name) for s in native)
    else:
        table = aggregate(rows, slots, [s.aggregate().alias(s.name) for s in native])
        table = table.sort(slots) if slots else table
    for part in parts:
        table = attach(table, part, slots)
    return with_faults(table, rows, slots, wanted)


def with_faults(
    table: pl.LazyFrame, rows: pl.LazyFrame, slots: Sequence[str], wanted: Sequence[Statistic]
) -> pl.LazyFrame:
    """`table` with the statistics that only the guards need."""
    if tallies := [s for s in wanted if s.kind == "tally"]:
        # Clean rows cost the guards one screening pass, whatever the number of rules.
        counts = [s.aggregate().alias(s.name) for s in tallies]
        table = attach(table, aggregate(rows.filter(suspicious(tallies)), slots, counts), slots)
        table = table.with_columns(pl.col(s.name).fill_null(0.0) for s in tallies)
    for s in wanted:
        if s.kind == "labels":
            seen = s.inputs[0].drop_nulls().unique().sort().head(LABELS).implode()
            table = attach(table, rows.head(_LABEL_ROWS).select(seen.alias(s.name)), [])
    return table


def with_windows(rows: pl.LazyFrame, statistics: Statistics) -> pl.LazyFrame:
    return rows.with_columns(**statistics.windows).cache() if statistics.windows else rows
