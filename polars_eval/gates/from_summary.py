"""Readings from a summary, whose noise comes from stored sums or from rows that stand in."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, as_list
from polars_eval.families.labels import Labels
from polars_eval.formulas.compile import CompiledMetric
from polars_eval.formulas.counts import CELLS, ClassConfusion
from polars_eval.gates.readings import (
    RESAMPLES,
    Noise,
    Readings,
    SampleNoise,
    gather,
    need_few_groups,
)
from polars_eval.gates.spec import Spec
from polars_eval.inference.bounds import FEW_UNITS, Bounds, critical
from polars_eval.inference.sample import Array, gradient
from polars_eval.inference.setup import InferenceSetup
from polars_eval.scoring.plan import make_plan
from polars_eval.scoring.states import products
from polars_eval.statistics.cells import ConfusionCells
from polars_eval.statistics.sums import Sum
from polars_eval.summaries.results import binned_rows, histogram_of, judged
from polars_eval.summaries.state import SummaryState


@dataclass(frozen=True)
class _SumNoise:
    compiled: CompiledMetric
    estimate: float
    error: float | None
    units: float

    @property
    def reliability_flags(self) -> tuple[str, ...]:
        return ("small_sample",) if self.units < FEW_UNITS else ()

    def bounds(self, level: float) -> Bounds:
        half = math.nan if self.error is None else critical(1 - level, self.units - 1) * self.error
        found = Bounds(self.estimate - half, self.estimate + half, "normal", self.reliability_flags)
        return found.around(self.estimate, self.compiled.metric.definition)

    def against_naive(self, level: float) -> tuple[bool | None, float | None]:
        raise _needs_rows(self.compiled, "beats_naive")


def _needs_rows(compiled: CompiledMetric, what: str) -> InputError:
    return InputError(
        f"{what} for {compiled.metric.describe()} needs the rows, not a summary. "
        "Gate the frame itself, or use min or max without confidence."
    )


def _of_sums(compiled: CompiledMetric, statistics: pl.DataFrame, estimate: float) -> Noise:
    """The delta method, on the covariance of the formula's sums."""
    pairs, row = products(compiled), statistics.row(0, named=True)
    assert pairs is not None
    terms, n = (
        [s for s in compiled.reads if isinstance(s, Sum)],
        statistics.select(compiled.n).item(),
    )
    sums = np.array([row[s.name] for s in terms])
    crossed = [
        [row[(pairs.get((a.name, b.name)) or pairs[b.name, a.name]).name] for b in terms]
        for a in terms
    ]

    def formula(points: Array) -> Array:
        varied = pl.DataFrame(points, [s.name for s in terms], orient="row")
        fixed = (pl.lit(n).alias(s.name) for s in compiled.reads if s not in terms)
        return varied.with_columns(fixed).select(compiled.formula).to_series().to_numpy()

    with np.errstate(all="ignore"):
        covariance = np.array(crossed) - np.outer(sums, sums) / n
        slopes = gradient(formula, sums[None], np.sqrt(np.diag(covariance).clip(0)))[0]
        variance = float(slopes @ covariance @ slopes)
    error = math.sqrt(max(variance, 0)) if n > 1 and math.isfinite(variance) else None
    return _SumNoise(compiled, estimate, error, n)


def _stand_ins(
    compiled: CompiledMetric, group: pl.DataFrame, statistics: pl.DataFrame
) -> pl.DataFrame:
    """Rows of `actual`, `predicted` and a `weight` that counts cases, with the same value."""
    if histogram := histogram_of(compiled):
        return binned_rows(group, histogram).collect()
    x = compiled.inputs
    assert isinstance(x, Labels)
    if isinstance(x.counts, ClassConfusion):
        return (
            next(s for s in compiled.reads if isinstance(s, ConfusionCells))
            .unpacked(group.lazy())
            .collect()
        )
    counts = statistics.select(**{cell: getattr(x.counts, cell) for cell in CELLS}).row(0)
    cells = {"actual": [True, False, True, False], "predicted": [True, True, False, False]}
    return pl.DataFrame({**cells, "weight": counts})


def _noise(
    spec: Spec, compiled: CompiledMetric, group: pl.DataFrame, stats: pl.DataFrame, value: float
) -> Noise:
    if products(compiled) is not None:
        return _of_sums(compiled, stats, value)
    own = {k: v for k, v in compiled.metric.options.items() if k not in ("cutoff", "positive")}
    by_row = any(isinstance(option, Column) for option in own.values())
    counted = histogram_of(compiled) or isinstance(compiled.inputs, Labels)
    if by_row or not counted or "weighting" in own:
        raise _needs_rows(compiled, "A standard error")
    source = Source(_stand_ins(compiled, group, stats).drop_nulls())
    metric = replace(compiled.metric, options={**own, "weight": "weight"})
    plan = make_plan(source, "actual", "predicted", [metric])
    setup = InferenceSetup.of(source, plan, None, "frequency", RESAMPLES, spec.seed)
    rows = source.collect(source.rows())
    return SampleNoise(setup, setup.sample(plan.compiled[0][0], rows, value))


def read_summary(whole: SummaryState, spec: Spec) -> Readings:
    if spec.cluster:
        raise InputError("cluster needs the rows, not a summary. Gate the frame itself.")
    part = whole.grouped(spec.by)
    plan = part.plan
    need_few_groups(part.states.table.height * len(plan.models))
    given = spec.predicted.values() if isinstance(spec.predicted, dict) else as_list(spec.predicted)
    held = [column.name for model in plan.models for column in model.columns]
    if [spec.actual, *given] != [plan.actual.name, *held]:
        raise InputError(
            f"The gates are on {listing([spec.actual, *given])}, but this summary is of "
            f"{listing([plan.actual.name, *held])}. Summarize the same columns."
        )
    known = [(m.definition.name, m.definition.built_in, m.settings) for m in plan.metrics]
    places = []
    for metric in spec.metrics:
        wanted = (metric.definition.name, metric.definition.built_in, metric.settings)
        if wanted not in known:
            raise InputError(
                f"This summary has no {quote(metric.describe())}, only "
                f"{listing(m.describe() for m in plan.metrics)}. Add it to its metrics."
            )
        places.append(known.index(wanted))
    statistics = part.states.finish().collect()

    def noise(group: int, compiled: CompiledMetric, estimate: float) -> Noise:
        return _noise(spec, compiled, part.states.table[group], statistics[group], estimate)

    return gather(plan, judged(part), places, noise)
