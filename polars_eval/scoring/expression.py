"""A metric as an aggregation, for any context."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import ClassColumns, Column, as_expr, name_of
from polars_eval.core.definition import Metric
from polars_eval.core.errors import InputError
from polars_eval.core.source import class_columns
from polars_eval.core.statistics import KERNELS, Statistics
from polars_eval.guards.verdict import judge
from polars_eval.scoring.plan import bind, is_wide


def with_types(
    inputs: Sequence[tuple[Any, str]], build: Callable[[list[Column]], pl.Expr]
) -> pl.Expr:
    """Calls `build` when the query is planned, and the types of (value, role) pairs are known.

    This is the one use of `pipe_with_dtype`, which Polars marks as unstable.
    """
    exprs = [as_expr(value, role) for value, role in inputs]
    names = [name_of(value, role) for value, role in inputs]

    def planned(typed: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        raws = [raw.cast(pl.Float64) if dtype == pl.Null else raw for raw, dtype in typed]
        dtypes = [pl.Float64() if dtype == pl.Null else dtype for _, dtype in typed]
        slots = [f"column{i}" for i in range(len(raws))]
        if not all(raw.meta.is_column() for raw in raws):
            # In one struct, a constant or an aggregate is repeated for every row.
            packed = pl.struct(raw.alias(slot) for raw, slot in zip(raws, slots, strict=True))
            raws = [packed.struct.field(slot) for slot in slots]
        return build([Column(*each) for each in zip(names, slots, dtypes, raws, strict=True)])

    return pl.pipe_with_dtype(exprs, planned)


def _aggregation(metric: Metric, actual: Column, predicted: Column | ClassColumns) -> pl.Expr:
    statistics = Statistics(lambda statistic: pl.field(statistic.name))
    value = judge(metric, actual, predicted, statistics).value
    if not any(statistic.kind in KERNELS for statistic in statistics.all):
        # Written out in place, sums stream.
        return judge(metric, actual, predicted, Statistics(lambda s: s.aggregate())).value
    # Through a struct, a kernel is called once however often the formula and rules read it.
    packed = pl.struct(statistic.aggregate().alias(statistic.name) for statistic in statistics.all)
    return packed.struct.with_fields(value.alias("value")).struct.field("value")


def expression(metric: Metric, actual: Any, predicted: Any) -> pl.Expr:
    as_expr(actual, "actual")
    if is_wide(predicted):
        raise InputError(
            "An expression scores one column of predictions. For several, use "
            f"df.eval.{metric.name}(actual, [...]), or write an expression for each."
        )
    inputs: list[tuple[Any, str]] = []

    def read(take: Callable[[Any, str], Any]) -> tuple[Metric, Any, Any]:
        column = take(actual, "actual")
        if isinstance(predicted, Mapping):
            return bind(metric, take), column, class_columns(predicted, take)
        return (
            bind(metric, take),
            column,
            take(actual if predicted is None else predicted, "predicted"),
        )

    def build(columns: list[Column]) -> pl.Expr:
        remaining = iter(columns)
        return _aggregation(*read(lambda value, role: next(remaining)))

    read(lambda value, role: inputs.append((value, role)))
    return with_types(inputs, build).alias(metric.name)
