"""Chooses the paired test that fits how the rows came about: at random, in time, or in folds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.formulas.compile import CompiledMetric
from polars_eval.inference import paired
from polars_eval.inference.bounds import Bounds, critical, reliability_flags
from polars_eval.inference.naive import naive_rule
from polars_eval.inference.paired import Paired
from polars_eval.inference.sample import Sample, Units
from polars_eval.inference.setup import InferenceSetup, codes, partition


@dataclass(frozen=True)
class ModelSample:
    compiled: CompiledMetric
    #: Lined up with those of the others.
    rows: pl.DataFrame
    #: One for each fold, or the one pooled value.
    values: Sequence[float]


@dataclass(frozen=True)
class PairedResult:
    #: The entrants, and then the naive rule if the metric has one. None where noise is unknown.
    paired: Paired | None
    bounds: Sequence[Bounds]


@dataclass(frozen=True)
class Design:
    setup: InferenceSetup
    level: float
    folds: Sequence[Column] = ()
    ids: Sequence[Column] = ()
    order: Column | None = None
    horizon: int = 1

    def paired_test(self, entrants: Sequence[ModelSample]) -> PairedResult:
        first = entrants[0]
        units = self.setup.units(first.compiled, first.rows)
        in_time = self.order is not None and not (self.folds or self.setup.cluster)
        if in_time and self.order:
            times = codes(first.rows, self.order, "order_by")
            units = Units(int(times.max()) + 1, times)
        draws = self.setup.draws
        samples = [
            Sample(e.compiled, e.rows, units, draws, float(np.mean(e.values))) for e in entrants
        ]
        if self.folds:
            found = self._in_folds(entrants, samples)
        elif units.cases <= self.horizon or min(samples[0].classes or [2]) < 2:
            found = None
        else:
            found = self._in_time(samples) if in_time else self._at_random(samples)
        if found is None or found.paired is None or np.isnan(found.paired.covariance).any():
            return PairedResult(None, [Bounds(None, None, "", ("small_sample",))] * len(entrants))
        chance = first.compiled.metric.definition.chance
        if len(found.paired.estimates) == len(entrants) and chance is not None:
            return replace(found, paired=found.paired.with_constant(chance))
        return found

    def _with_naive(self, samples: Sequence[Sample]) -> list[Sample]:
        rule = naive_rule(self.setup.plan, samples[0])
        naive = rule.like(samples[0]) if rule else None
        return [*samples, naive] if naive else list(samples)

    def _at_random(self, samples: Sequence[Sample]) -> PairedResult:
        bounds = [self.setup.bounds(sample, self.level) for sample in samples]
        return PairedResult(paired.independent(self._with_naive(samples)), bounds)

    def _symmetric(self, sample: Sample, variance: float, freedom: float) -> Bounds:
        half = critical(1 - self.level, freedom) * math.sqrt(max(variance, 0))
        found = Bounds(
            sample.estimate - half, sample.estimate + half, "", reliability_flags(sample)
        )
        return found.around(sample.estimate, sample.compiled.metric.definition)

    def _in_time(self, samples: Sequence[Sample]) -> PairedResult | None:
        every, times = self._with_naive(samples), samples[0].units
        if (series := paired.influences(every)) is not None:
            found = paired.diebold_mariano(every, series, self.horizon)
            variances = np.diag(paired.long_run(series, self.horizon, tapered=True))
        else:
            # Without a loss for each time, blocks of neighbouring times are resampled whole.
            assert times.of_row is not None
            blocks = times.of_row // max(2 * self.horizon - 1, round(times.count ** (1 / 3)))
            units = Units(int(blocks.max()) + 1, blocks)
            if units.count < 2:
                return None
            every = [replace(sample, units=units) for sample in every]
            found = paired.independent(every)
            variances = np.diag(found.covariance)
        own = zip(every[: len(samples)], variances, strict=False)
        return PairedResult(found, [self._symmetric(s, v, found.freedom) for s, v in own])

    def _in_folds(
        self, entrants: Sequence[ModelSample], samples: Sequence[Sample]
    ) -> PairedResult | None:
        first, slots = samples[0], [fold.slot for fold in self.folds]
        places = [part["row"] for part in partition(first.rows.with_row_index("row"), slots)]
        if len(places) < 2:
            return None
        every = list(entrants)
        if rule := naive_rule(self.setup.plan, first):
            values = [rule.on(first.rows[place])[1] for place in places]
            if None not in values:
                every.append(ModelSample(rule.compiled, rule.on(first.rows)[0], values))  # type: ignore[arg-type]
        definition, table = first.compiled.metric.definition, np.array([e.values for e in every])
        # Under repeated folds an id comes back, and a fold is a larger share of the data.
        cases = first.rows.n_unique([i.slot for i in self.ids]) if self.ids else first.rows.height
        share = first.rows.height / len(places) / cases
        inflation = paired.fold_inflation(len(places), share if share <= 0.75 else 1 / len(places))
        found = paired.corrected_t(definition, table, inflation)
        clusters, count = first.units.of_row, first.units.count
        if clusters is not None and sum(len(np.unique(clusters[p])) for p in places) > count * (
            round(first.rows.height / cases)
        ):
            # Folds that share clusters agree more than new clusters would.
            def replicates(e: ModelSample) -> np.ndarray:
                parts = ((e.rows[p], Units(count, clusters[p])) for p in places)
                each = [Sample(e.compiled, *part, first.draws, 0.0).replicates for part in parts]
                return np.asarray(np.mean(each, 0))

            drawn = np.array([replicates(entrant) for entrant in every])
            found, inflation = paired.from_replicates(definition, table.mean(1), drawn), 1.0
            found = replace(found, freedom=count - 1)
        own = zip(samples, np.diag(found.covariance) * inflation, strict=False)
        return PairedResult(found, [self._symmetric(s, v, found.freedom) for s, v in own])
