"""A metric as an aggregation, for any context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, Fault, as_expr, name_of
from polars_eval.core.errors import InputError
from polars_eval.core.times import checked_times
from polars_eval.metrics.formulas import audit, probe
from polars_eval.metrics.formulas.compile import (
    apply_formula,
    compile_metric,
    conditions,
    guarded,
    is_sound,
)
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.statistics.base import Statistic
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.registry import Registry, union
from polars_eval.metrics.statistics.sums import Sum
from polars_eval.scoring.plan import is_wide, need_two_columns, take_model

#: Reads the metric, the actuals and the model from columns that are given in the order of need.
Reader = Callable[[Sequence[Column]], tuple[MetricSpec, Column, Column | ColumnSet]]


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
        for i in (i for i, (_, role) in enumerate(inputs) if role == "order_by"):
            raws[i] = checked_times(raws[i], names[i], dtypes[i])
        slots = [f"column{i}" for i in range(len(raws))]
        if not all(raw.meta.is_column() for raw in raws):
            # In one struct, a constant or an aggregate is repeated for every row.
            packed = pl.struct(raw.alias(slot) for raw, slot in zip(raws, slots, strict=True))
            raws = [packed.struct.field(slot) for slot in slots]
        return build([Column(*each) for each in zip(names, slots, dtypes, raws, strict=True)])

    return pl.pipe_with_dtype(exprs, planned)


@dataclass(frozen=True)
class _Parts:
    inputs: Family
    formula: pl.Expr
    reads: tuple[Statistic, ...]
    #: False where a rule on the group is broken, or a statistic has overflowed.
    sound: pl.Expr
    #: Any row that has one of these makes the value null.
    faults: list[Fault]

    @classmethod
    def of(cls, read: Reader, columns: Sequence[Column], registry: Registry) -> _Parts:
        x, raw, reads = apply_formula(*read(columns), registry)
        found = [condition for _, condition in conditions(x, nulling_only=True)]
        alarms = pl.any_horizontal(each for each in found if isinstance(each, pl.Expr))
        sound = is_sound(reads, registry) & ~alarms.fill_null(False)
        return cls(x, raw, reads, sound, [each for each in found if isinstance(each, Fault)])

    def offending(self, faults: Sequence[Fault]) -> pl.Expr:
        """An expression never says why it is null, so one pass serves every rule on rows."""
        rows = Fault(pl.any_horizontal(fault.rows for fault in faults))
        return self.inputs.offending(rows, complete=False)


def _each_once(read: Reader, columns: Sequence[Column]) -> pl.Expr:
    """An eager `group_by` computes every mention of an aggregate, so each is mentioned once.

    They are packed in a list of one struct, since a formula over that still streams.
    """
    field = pl.element().struct.field
    parts = _Parts.of(read, columns, Registry(lambda statistic: field(statistic.name)))
    x, faults = parts.inputs, parts.faults
    statistics = {s.name: s for s in union(request.statistic for request in x.requests.made)}
    for s in parts.reads:
        if isinstance(s, Sum) and (checked := x.checked_by(s)):
            # As NaN, a null too shows in the sum, which spares a pass to look for them.
            statistics[s.name] = Sum((s.term.fill_null(float("nan")),))
            faults = [fault for fault in faults if not fault.is_only_not_finite(checked)]
    sound = parts.sound
    sort = next((s for s in parts.reads if isinstance(s, Ranks)), None)
    if faults and sort and x.used is None:
        # The kernel leaves out a row without a label, and its totals then tell of the fault.
        label, score = sort.inputs
        labelled = pl.when(~parts.offending(faults)).then(label)
        statistics[sort.name], faults = replace(statistics[sort.name], inputs=(labelled, score)), []
        totals = field(sort.name).struct.field
        sound &= totals("positives") + totals("negatives") == totals("rows")
    aggregations = {name: statistic.aggregate() for name, statistic in statistics.items()}
    if faults:
        aggregations["faulty"], sound = parts.offending(faults).any(), sound & ~field("faulty")
    packed = pl.concat_list(pl.struct(each.alias(name) for name, each in aggregations.items()))
    results = packed.list.eval(pl.when(sound).then(parts.formula.cast(pl.Float64)))
    return results.list.eval(guarded(x.metric.definition, pl.element())).list.first()


def _in_place(read: Reader, columns: Sequence[Column]) -> pl.Expr:
    """For a user's formula that reads rows and aggregates together."""
    parts = _Parts.of(read, columns, Registry(lambda statistic: statistic.aggregate()))
    clean = ~parts.offending(parts.faults).any() if parts.faults else pl.lit(True)
    return guarded(parts.inputs.metric.definition, parts.formula, parts.sound, clean)


def _counts_rows(expr: pl.Expr) -> bool:
    return expr.meta.eq(pl.len()) or any(map(_counts_rows, expr.meta.pop()))


def _of_user(read: Reader, columns: Sequence[Column]) -> pl.Expr:
    named = [replace(column, raw=pl.col(column.slot)) for column in columns]
    trial = compile_metric(*read(named), Registry())
    foreign = audit.foreign_columns(trial, [column.slot for column in columns])
    if not (audit.uses_bare_rows(trial) or foreign):
        bare = probe.reads_other_groups(trial)
    else:
        bare = audit.uses_bare_rows(trial) or any(map(_counts_rows, [trial.formula, *trial.alarms]))
    if trial.inputs.weight is not None and (bare or (foreign and trial.windows)):
        raise audit.bare_rows_error(trial, "weight applies")
    audit.need_weighable(trial)
    if not bare:
        return _in_place(read, columns).first() if trial.windows else _each_once(read, columns)
    if not trial.inputs.drops:
        return _in_place(read, columns)
    if foreign or any(map(_counts_rows, [trial.formula, *trial.alarms])):
        raise audit.bare_rows_error(trial, 'missing="drop" applies')
    used = _Parts.of(read, columns, Registry(lambda s: s.aggregate())).inputs.used
    assert used is not None
    return _in_place(read, [replace(column, raw=column.raw.filter(used)) for column in columns])


def expression(metric: MetricSpec, actual: Any, predicted: Any) -> pl.Expr:
    as_expr(actual, "actual")
    if is_wide(predicted):
        raise InputError(
            "An expression scores one column of predictions. For several, use "
            f"df.eval.{metric.name}(actual, [...]), or write an expression for each."
        )

    if isinstance(predicted, str | pl.Expr) and metric.definition.family.reads_actual():
        column = as_expr(predicted, "predicted")
        if column.meta.is_column() and column.meta.eq(as_expr(actual, "actual")):
            need_two_columns(column.meta.output_name(), [metric])
    metric = metric.for_models(predicted)

    def taken(take: Callable[[Any, str], Any]) -> tuple[MetricSpec, Any, Any]:
        column, bound = take(actual, "actual"), metric.bound(take)
        return bound, column, take_model(actual if predicted is None else predicted, take)

    def read(columns: Sequence[Column]) -> tuple[MetricSpec, Any, Any]:
        remaining = iter(columns)
        return taken(lambda value, role: next(remaining))

    inputs: list[tuple[Any, str]] = []
    taken(lambda value, role: inputs.append((value, role)))
    build = _each_once if metric.definition.built_in else _of_user
    return with_types(inputs, lambda columns: build(read, columns)).alias(metric.name)
