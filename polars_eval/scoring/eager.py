"""Scores an eager frame, and spells out the guards' findings only if there are any.

A lazy query has to carry every rule. Planning those takes longer than scoring a small frame.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from polars_eval.core.columns import LARGEST, Column
from polars_eval.core.inputs import Inputs
from polars_eval.core.source import SMALL, Source
from polars_eval.core.statistics import KERNELS, Statistic
from polars_eval.guards.verdict import Verdict
from polars_eval.scoring.plan import Plan
from polars_eval.scoring.table import OF_FAULTS, suspicious, tabulate, with_faults, with_windows

_DOUBT = "doubt"
_NO_FLAGS = pl.Series("flags", [[]], pl.List(pl.String))
#: The expressions are few and distinct, so looking for ways to improve them is time lost.
_AS_WRITTEN = pl.QueryOptFlags.none()


def _distinct(exprs: Sequence[pl.Expr]) -> list[pl.Expr]:
    return [e for i, e in enumerate(exprs) if not any(e.meta.eq(known) for known in exprs[:i])]


def _telltales(verdict: Verdict) -> list[Column]:
    """Columns in which a NaN or an infinity would show in a sum that is computed anyway."""
    x = verdict.inputs
    if type(x) is not Inputs:
        return []
    errors = [term.cast(pl.Float64) for term in (x.error, x.error.abs(), x.error * x.error)]
    sums = (s.inputs[0] for s in verdict.reads if s.kind == "sum" and s.weight is None)
    shown = any(term.meta.eq(error) for term in sums for error in errors)
    return [x._columns["actual"], x._columns["predicted"]] if shown else []


def _doubt(verdicts: Sequence[Verdict], tallies: Sequence[Statistic]) -> pl.Expr:
    """Whether any row may be at fault. Nulls are counted without reading a value."""
    told = dict.fromkeys(column for verdict in verdicts for column in _telltales(verdict))

    def is_told(tally: Statistic) -> bool:
        screen = tally.suspect and tally.suspect.screen
        return bool(screen and screen[0] in told and screen[1] <= -LARGEST and screen[2] >= LARGEST)

    rest = [tally for tally in tallies if not is_told(tally)]
    nulls = [column.raw.null_count() > 0 for column in told]
    return pl.any_horizontal(*nulls, *([suspicious(rest).any()] if rest else []))


@dataclass(frozen=True)
class _Hope:
    """The parts of a plan that are left where every row is clean."""

    statistics: Sequence[Statistic]
    #: Each of them as an aggregation, and last whether any row may be at fault.
    aggregations: Sequence[pl.Expr]
    #: Whether any group breaks a rule; then for each model, its `n` and its values.
    figures: Sequence[pl.Expr]
    zeros: Sequence[pl.Expr]

    @classmethod
    def of(cls, plan: Plan) -> _Hope:
        every, verdicts = plan.statistics.all, [v for each in plan.verdicts for v in each]
        wanted = [s for s in every if s.kind not in OF_FAULTS]
        tallies = [s for s in every if s.kind == "tally"]
        aggregations = [s.aggregate().alias(s.name) for s in wanted]
        aggregations.append(_doubt(verdicts, tallies).alias(_DOUBT))
        alarms = _distinct([alarm for verdict in verdicts for alarm in verdict.alarms])
        figures = [pl.any_horizontal(alarms).alias(_DOUBT)]
        for model, each in enumerate(plan.verdicts):
            figures.append(each[0].inputs._rows.cast(pl.Int64).alias(f"n {model}"))
            figures += [
                v.formula.cast(pl.Float64).alias(f"{model} {i}") for i, v in enumerate(each)
            ]
        used = {name for figure in figures for name in figure.meta.root_names()}
        zeros = [pl.lit(0.0).alias(s.name) for s in tallies if s.name in used]
        return cls(wanted, aggregations, figures, zeros)


def _statistics(
    source: Source, plan: Plan, hope: _Hope, rows: pl.LazyFrame
) -> tuple[pl.DataFrame, bool]:
    """The table of groups, and whether any row may be at fault."""
    assert isinstance(source.frame, pl.DataFrame)
    if not plan.keys and source.frame.height < SMALL:
        table = rows.select(hope.aggregations).collect(
            engine="in-memory", optimizations=_AS_WRITTEN
        )
    elif not plan.keys and not any(s.kind in KERNELS for s in hope.statistics):
        # In the same pass, the screen finds the values still in the cache.
        table = rows.select(hope.aggregations).collect()
    else:
        table = source.collect(tabulate(rows, plan.key_types, hope.statistics))
        return table, source.collect(rows.select(hope.aggregations[-1])).item()
    return table, table.drop_in_place(_DOUBT).item()


def _within(values: pl.Series, low: float, high: float) -> bool:
    if len(values) == 1:
        return (value := values.item()) is not None and low <= value <= high
    return values.is_between(low, high).all(ignore_nulls=False) is True


def _clean(plan: Plan, hope: _Hope, table: pl.DataFrame, *, full: bool) -> pl.DataFrame | None:
    """The result, unless a rule is broken or a value is not plainly in its range."""
    query = table.lazy().with_columns(hope.zeros) if hope.zeros else table.lazy()
    found = query.select(hope.figures).collect(engine="in-memory", optimizations=_AS_WRITTEN)
    doubt, *rest = found.get_columns()
    sums = (values for values in table.get_columns()[len(plan.keys) :] if values.dtype.is_float())
    if table.is_empty() or doubt.any() or not all(_within(s, -LARGEST, LARGEST) for s in sums):
        return None
    figures, parts = iter(rest), []
    for model in plan.models:
        columns = [table[key.slot].alias(key.name) for key in plan.keys]
        if plan.variant:
            columns.append(pl.repeat(model.label, table.height, eager=True).alias(plan.variant))
        columns += [next(figures).alias("n")][:full]
        for metric, values in zip(model.metrics, figures, strict=False):
            low, high = metric._definition.range
            if not _within(values, max(low, -LARGEST), min(high, LARGEST)):
                return None
            columns.append(values.alias(metric.name))
        columns += [_NO_FLAGS.new_from_index(0, table.height)] * full
        parts.append(pl.DataFrame(columns))
    if len(parts) == 1:
        return parts[0]
    by_group = pl.int_range(pl.len()) % table.height
    return pl.concat(parts).sort(by_group, maintain_order=True)


def attempt(source: Source, plan: Plan, *, full: bool) -> pl.DataFrame | pl.LazyFrame:
    """The finished result if there are no flags; otherwise what `Plan.tabulate` gives."""
    if (hope := plan.memo.get(_Hope)) is None:
        hope = plan.memo[_Hope] = _Hope.of(plan)
    rows = with_windows(source.rows(), plan.statistics)
    table, doubted = _statistics(source, plan, hope, rows)
    result = None if doubted else _clean(plan, hope, table, full=full)
    return (
        with_faults(table.lazy(), rows, plan.slots, plan.statistics.all)
        if result is None
        else result
    )
