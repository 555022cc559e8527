"""Scores an eager frame, and spells out the guards' findings only if there are any.

A lazy query has to carry every rule. Planning those takes longer than scoring a small frame.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from polars_eval.core.columns import LARGEST
from polars_eval.core.source import SMALL, Source
from polars_eval.metrics.statistics.base import Groups, Kernel, Statistic
from polars_eval.metrics.statistics.faults import ViolationCount, suspicious
from polars_eval.metrics.statistics.table import OF_FAULTS, in_kernel, tabulate, with_faults
from polars_eval.scoring.plan import Plan

_FAULTY = "faulty"
_NO_FLAGS = pl.Series("flags", [[]], pl.List(pl.String))
#: The expressions are few and distinct, so looking for ways to improve them is time lost.
_AS_WRITTEN = pl.QueryOptFlags.none()


def _distinct(exprs: Sequence[pl.Expr]) -> list[pl.Expr]:
    kept: dict[tuple[str, ...], list[pl.Expr]] = {}
    for expr in exprs:
        alike = kept.setdefault(tuple(expr.meta.root_names()), [])
        if not any(expr.meta.eq(known) for known in alike):
            alike.append(expr)
    return [expr for alike in kept.values() for expr in alike]


def _may_have_faults(plan: Plan, counts: Sequence[ViolationCount]) -> pl.Expr:
    """Where a sum would show a NaN or an infinity, only nulls are looked for, which is free."""
    checked_by_sums = dict.fromkeys(
        column
        for compiled in plan.every_metric
        for statistic in compiled.reads
        for column in compiled.inputs.checked_by(statistic)
    )
    signs = [column.raw.null_count() > 0 for column in checked_by_sums]
    if rest := [s.suspect for s in counts if not s.suspect.is_only_not_finite(checked_by_sums)]:
        signs.append(suspicious(rest).any())
    return pl.any_horizontal(signs)


@dataclass(frozen=True)
class CleanPlan:
    """The parts of a plan that are left where every row is clean."""

    statistics: Sequence[Statistic]
    #: Each of them as an aggregation, and last whether any row may be at fault.
    aggregations: Sequence[pl.Expr]
    #: Whether any group breaks a rule; then for each model, its `n` and its values.
    figures: Sequence[pl.Expr]
    zeros: Sequence[pl.Expr]


@lru_cache(maxsize=128)
def _clean_plan(plan: Plan) -> CleanPlan:
    wanted = [s for s in plan.statistics if not isinstance(s, OF_FAULTS)]
    counts = [s for s in plan.statistics if isinstance(s, ViolationCount)]
    aggregations = [s.aggregate().alias(s.name) for s in wanted]
    aggregations.append(_may_have_faults(plan, counts).alias(_FAULTY))
    alarms = _distinct([alarm for compiled in plan.every_metric for alarm in compiled.alarms])
    figures = [pl.any_horizontal(alarms).alias(_FAULTY)]
    for model, each in enumerate(plan.compiled):
        figures.append(each[0].row_count.cast(pl.Int64).alias(f"n {model}"))
        figures += [c.formula.cast(pl.Float64).alias(f"{model} {i}") for i, c in enumerate(each)]
    used = {name for figure in figures for name in figure.meta.root_names()}
    zeros = [pl.lit(0.0).alias(s.name) for s in counts if s.name in used]
    return CleanPlan(wanted, aggregations, figures, zeros)


def _statistics(source: Source, clean: CleanPlan, groups: Groups) -> tuple[pl.DataFrame, bool]:
    """The table of groups, and whether any row may be at fault."""
    assert isinstance(source.frame, pl.DataFrame)
    query = groups.rows.select(clean.aggregations)
    if not groups.keys and source.frame.height < SMALL:
        table = query.collect(engine="in-memory", optimizations=_AS_WRITTEN)
    elif not groups.keys and not any(isinstance(s, Kernel) for s in clean.statistics):
        # In the same pass, the screen finds the values still in the cache.
        table = query.collect()
    else:
        table = source.collect(tabulate(groups, clean.statistics))
        return table, source.collect(groups.rows.select(clean.aggregations[-1])).item()
    return table, table.drop_in_place(_FAULTY).item()


def _within(values: pl.Series, low: float, high: float) -> bool:
    if len(values) == 1:
        return (value := values.item()) is not None and low <= value <= high
    return values.is_between(low, high).all(ignore_nulls=False) is True


def _result(plan: Plan, clean: CleanPlan, table: pl.DataFrame, full: bool) -> pl.DataFrame | None:
    """None if a rule is broken, or a value is not plainly in its range."""
    query = table.lazy().with_columns(clean.zeros) if clean.zeros else table.lazy()
    found = query.select(clean.figures).collect(engine="in-memory", optimizations=_AS_WRITTEN)
    broken, *rest = found.get_columns()
    sums = (values for values in table.get_columns()[len(plan.keys) :] if values.dtype.is_float())
    if table.is_empty() or broken.any() or not all(_within(s, -LARGEST, LARGEST) for s in sums):
        return None
    figures, parts = iter(rest), []
    for model in plan.models:
        columns = [table[key.slot].alias(key.name) for key in plan.keys]
        if plan.model_column:
            columns.append(
                pl.repeat(model.label, table.height, eager=True).alias(plan.model_column)
            )
        n, values = next(figures).alias("n"), []
        for metric, figure in zip(model.metrics, figures, strict=False):
            low, high = metric.definition.range
            if not _within(figure, max(low, -LARGEST), min(high, LARGEST)):
                return None
            values.append(figure.alias(metric.name))
        if full:
            values = [n, *values, _NO_FLAGS.new_from_index(0, table.height)]
        parts.append(pl.DataFrame([*columns, *values]))
    if len(parts) == 1:
        return parts[0]
    by_group = pl.int_range(pl.len()) % table.height
    return pl.concat(parts).sort(by_group, maintain_order=True)


def attempt(source: Source, plan: Plan, *, full: bool) -> pl.DataFrame | pl.LazyFrame:
    """The finished result if there are no flags; otherwise what `Plan.tabulate` gives."""
    assert isinstance(source.frame, pl.DataFrame)
    clean, groups = _clean_plan(plan), plan.grouped(source.rows(), source.frame.height)
    found = in_kernel(groups, plan.statistics)
    table, may_have_faults = found or _statistics(source, clean, groups)
    # Polars 2.0 cannot mask a struct that is in several chunks.
    table = table.rechunk()
    result = None if may_have_faults else _result(plan, clean, table, full)
    return with_faults(table.lazy(), groups, plan.statistics) if result is None else result
