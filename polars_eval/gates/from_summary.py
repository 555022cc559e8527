"""Readings from a summary, whose noise comes from stored sums or from rows that stand in."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.classification import Labels
from polars_eval.core.columns import Column
from polars_eval.core.counts import CELLS, ClassCounts
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, as_list
from polars_eval.gates.readings import RESAMPLES, Noise, Readings, SampleNoise, gather
from polars_eval.gates.spec import Spec
from polars_eval.guards.verdict import Verdict
from polars_eval.inference.bounds import FEW_UNITS, Bounds, critical
from polars_eval.inference.sample import Array, gradient
from polars_eval.inference.study import Study
from polars_eval.scoring.plan import make_plan
from polars_eval.summaries.partial import Partial
from polars_eval.summaries.recipe import products
from polars_eval.summaries.results import binned_rows, histogram_of, judged


@dataclass(frozen=True)
class _SumNoise:
    verdict: Verdict
    estimate: float
    error: float | None
    units: float

    @property
    def doubts(self) -> tuple[str, ...]:
        return ("small_sample",) if self.units < FEW_UNITS else ()

    def bounds(self, level: float) -> Bounds:
        half = math.nan if self.error is None else critical(1 - level, self.units - 1) * self.error
        found = Bounds(self.estimate - half, self.estimate + half, "normal", self.doubts)
        return found.around(self.estimate, self.verdict.metric._definition)

    def against_naive(self, level: float) -> tuple[bool | None, float | None]:
        raise _needs_rows(self.verdict, "beats_naive")


def _needs_rows(verdict: Verdict, what: str) -> InputError:
    return InputError(
        f"{what} for {verdict.metric._describe()} needs the rows, not a summary. "
        "Gate the frame itself, or use min or max without confidence."
    )


def _of_sums(verdict: Verdict, statistics: pl.DataFrame, estimate: float) -> Noise:
    """The delta method, on the covariance of the formula's sums."""
    pairs, row = products(verdict), statistics.row(0, named=True)
    assert pairs is not None
    terms, n = [s for s in verdict.reads if s.kind == "sum"], statistics.select(verdict.n).item()
    sums = np.array([row[s.name] for s in terms])
    crossed = [[row[pairs.get((a, b)) or pairs[b, a]] for b in terms] for a in terms]

    def formula(points: Array) -> Array:
        varied = pl.DataFrame(points, [s.name for s in terms], orient="row")
        fixed = (pl.lit(n).alias(s.name) for s in verdict.reads if s.kind != "sum")
        return varied.with_columns(fixed).select(verdict.formula).to_series().to_numpy()

    with np.errstate(all="ignore"):
        covariance = np.array(crossed) - np.outer(sums, sums) / n
        slopes = gradient(formula, sums[None], np.sqrt(np.diag(covariance).clip(0)))[0]
        variance = float(slopes @ covariance @ slopes)
    error = math.sqrt(max(variance, 0)) if n > 1 and math.isfinite(variance) else None
    return _SumNoise(verdict, estimate, error, n)


def _stand_ins(verdict: Verdict, group: Partial, statistics: pl.DataFrame) -> pl.DataFrame:
    """Rows of `actual`, `predicted` and a `weight` that counts cases, with the same value."""
    if histogram := histogram_of(verdict):
        return binned_rows(group.table, histogram).collect()
    x = verdict.inputs
    assert isinstance(x, Labels)
    if isinstance(x.counts, ClassCounts):
        return group.cells(next(s for s in verdict.reads if s.kind == "classes")).collect()
    counts = statistics.select(**{cell: getattr(x.counts, cell) for cell in CELLS}).row(0)
    cells = {"actual": [True, False, True, False], "predicted": [True, True, False, False]}
    return pl.DataFrame({**cells, "weight": counts})


def _noise(
    spec: Spec, verdict: Verdict, group: Partial, stats: pl.DataFrame, value: float
) -> Noise:
    if products(verdict) is not None:
        return _of_sums(verdict, stats, value)
    own = {k: v for k, v in verdict.metric.options.items() if k not in ("cutoff", "positive")}
    by_row = any(isinstance(option, Column) for option in own.values())
    counted = histogram_of(verdict) or isinstance(verdict.inputs, Labels)
    if by_row or not counted or "weighting" in own:
        raise _needs_rows(verdict, "A standard error")
    source = Source(_stand_ins(verdict, group, stats).drop_nulls())
    metric = replace(verdict.metric, options={**own, "weight": "weight"})
    plan = make_plan(source, "actual", "predicted", [metric])
    study = Study.of(source, plan, None, "frequency", RESAMPLES, spec.seed)
    rows = source.collect(source.rows())
    return SampleNoise(study, study.sample(plan.verdicts[0][0], rows, value))


def read_summary(whole: Partial, spec: Spec) -> Readings:
    if spec.cluster:
        raise InputError("cluster needs the rows, not a summary. Gate the frame itself.")
    part = whole.grouped(spec.by)
    plan = part.recipe.plan
    given = spec.predicted.values() if isinstance(spec.predicted, dict) else as_list(spec.predicted)
    held = [c.name for m in plan.models for c in getattr(m.predicted, "columns", [m.predicted])]
    if [spec.actual, *given] != [plan.actual.name, *held]:
        raise InputError(
            f"The gates are on {listing([spec.actual, *given])}, but this summary is of "
            f"{listing([plan.actual.name, *held])}. Summarize the same columns."
        )
    known = [(m._definition.name, m._settings()) for m in plan.models[0].metrics]
    places = []
    for metric in spec.metrics:
        if (wanted := (metric._definition.name, metric._settings())) not in known:
            raise InputError(
                f"This summary has no {quote(metric._describe())}, only "
                f"{listing(m._describe() for m in plan.models[0].metrics)}. Add it to its metrics."
            )
        places.append(known.index(wanted))
    statistics = part.statistics().collect()

    def noise(group: int, verdict: Verdict, estimate: float) -> Noise:
        own = replace(part, table=part.table[group])
        return _noise(spec, verdict, own, statistics[group], estimate)

    return gather(plan, judged(part), places, noise)
