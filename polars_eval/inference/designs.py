"""Chooses the paired test that fits how the rows came about: at random, in time, or in folds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.bounds import freedom_of
from polars_eval.inference.estimates import FEW_UNITS, Method
from polars_eval.inference.model_samples import ModelSample
from polars_eval.inference.paired import Paired, covariance_of
from polars_eval.inference.samples import auc_slope
from polars_eval.inference.serial import LongRun, long_run
from polars_eval.inference.setup import InferenceSetup
from polars_eval.inference.smooth import terms_of
from polars_eval.inference.units import Array, Units, numbered
from polars_eval.scoring.closed_forms import has_influence, is_smooth


def _start(method: str, models: Sequence[ModelSample], covariance: Array, freedom: float) -> Paired:
    estimates = np.array([model.values.mean() for model in models])
    bias = np.array([model.samples.bias[list(model.cells)].mean() for model in models])
    definition = models[0].samples.compiled.definition
    return Paired(method, definition, estimates, covariance, freedom, bias=bias)


def _units(of_row: Array) -> Units:
    return Units(1, np.zeros(int(of_row.max()) + 1, np.int64), of_row)


def _products(values: Array, frequency: Array | None = None) -> Array:
    return np.asarray((values if frequency is None else values * frequency) @ values.T)


def _losses(models: Sequence[ModelSample]) -> tuple[Array, Array] | None:
    """Where models differ in one sum alone: its terms and its total, times the mean slope in it."""
    if not all(is_smooth(each.samples.compiled) for each in models):
        return None
    terms = np.array([[e.own(each) for each in e.samples.unit_coordinates] for e in models])
    sizes = np.abs(terms).max(axis=(0, 2))
    differ = np.flatnonzero(np.abs(terms - terms[0]).max(axis=(0, 2)) > 1e-12 * sizes)
    if len(differ) != 1:
        return None
    every = terms_of(models[0].samples.compiled)
    term = [i for i, each in enumerate(every) for _ in range(1 + each.squared)][differ[0] - 1]
    slope = np.mean([e.samples.curve.slopes[e.cells[0], differ[0]] for e in models])
    means = np.array([e.samples.formula.origins[e.cells[0], term] for e in models])
    return terms[:, differ[0]] * slope, means * terms[0, 0].sum() * slope


@dataclass(frozen=True)
class Design:
    setup: InferenceSetup
    level: float
    method: Method = "auto"
    folds: Sequence[Column] = ()
    ids: Sequence[Column] = ()
    horizon: int = 1
    #: Whether to test a metric that has no valid test, as gates always have.
    for_gates: bool = False

    @property
    def is_at_random(self) -> bool:
        return not self.folds and self.setup.order is None

    def paired(self, models: Sequence[ModelSample]) -> Paired | None:
        """None where the noise cannot be measured."""
        first, cell = models[0].samples, models[0].cells[0]
        if self.folds:
            found = self._in_folds(models)
        elif first.units.cases[cell] < 2 or first.rarest[cell] < 2:
            return None
        else:
            found = self._in_time(models) if self.setup.order else self._at_random(models)
        return found if found and np.isfinite(found.covariance).all() else None

    def _has_influence(self, models: Sequence[ModelSample]) -> bool:
        closed = (has_influence(each.samples.compiled) for each in models)
        is_own = not models[0].samples.compiled.definition.built_in
        flat = (
            is_own and each.samples.noise.is_flat[each.cells[0]] for each in models[:-1] or models
        )
        return self.method != "bootstrap" and all(closed) and not any(flat)

    def _resampled(self, models: Sequence[ModelSample], units: Units | None = None) -> Array:
        drawn = [model.predictor.bootstrap(model.cells[0]) for model in models]
        if units is not None:
            drawn = [replace(each, units=units) for each in drawn]
        return covariance_of(np.array([each.replicates for each in drawn]))

    def _at_random(self, models: Sequence[ModelSample]) -> Paired:
        lead, first = models[0], models[0].samples
        units, cases = first.units, first.units.cases[lead.cells[0]]
        frequency = None if units.frequency is None else lead.own(units.frequency)
        weights, is_auto = first.weights(units), self.method == "auto"
        if is_auto and first.compiled.definition.counts_matches and not first.cluster:
            whole = frequency is None or (frequency % 1 == 0).all()
            if whole and (weights is None or (lead.own(weights) == 1).all()):
                both = _products(np.array([e.own(e.predictor.matches) for e in models]), frequency)
                both, right = both / cases, np.diag(both) / cases
                found = _start("mcnemar", models, (both - np.outer(right, right)) / cases, math.inf)
                return replace(found, discordant=(right[:, None] - both, cases))
        is_delong = is_auto and auc_slope(first.compiled)
        freedom = math.inf if is_delong and not first.cluster else cases - 1
        is_small = is_auto and cases < FEW_UNITS and not (is_delong or self.for_gates)
        if is_small or not self._has_influence(models):
            return _start("bootstrap", models, self._resampled(models), freedom)
        if first.cluster:
            # Where a few large clusters make up the variance, it is known only roughly.
            freedom = min(freedom_of(e.samples.noise)[e.cells[0]] for e in models)
        spreads = np.array([model.samples.spreads(model.cells[0]) for model in models])
        method = "delong" if is_delong else "influence"
        return _start(method, models, _products(spreads, frequency), freedom)

    def _in_time(self, models: Sequence[ModelSample]) -> Paired | None:
        assert self.setup.order is not None
        lead, time = models[0], [self.setup.order.slot]
        times = numbered(lead.rows, time)
        count = int(times.max()) + 1
        if count <= self.horizon:
            return None
        if self._has_influence(models):
            found = self._diebold_mariano(models)
        else:
            # Without a loss for each time, blocks of neighbouring times are resampled whole.
            blocks = _units(times // max(2 * self.horizon - 1, round(count ** (1 / 3))))
            if blocks.count < 2:
                return None
            covariance = self._resampled(models, blocks) * blocks.count / (blocks.count - 1)
            found = _start("bootstrap", models, covariance, blocks.count - 1)
        return found if list(lead.samples.cluster) == time else self._two_way(models, found)

    def _diebold_mariano(self, models: Sequence[ModelSample]) -> Paired:
        def test(run: LongRun) -> Paired:
            found = _start("diebold_mariano", models, run.covariance, run.freedom)
            return replace(found, tested=[run.tested])

        assert self.setup.order is not None
        time, first = [self.setup.order.slot], models[0].samples
        found = test(long_run(np.array([each.influence(time) for each in models]), self.horizon))
        if list(first.cluster) != time or first.compiled.definition.direction == "zero":
            return found
        if (losses := _losses(models)) is None:
            return found
        # The test is of the loss itself, so that mse, rmse and r2 agree.
        run, estimates, sums = long_run(losses[0], self.horizon), found.estimates, losses[1]
        secants = (estimates[:, None] - estimates) / (sums[:, None] - sums)
        secants = np.where(np.isfinite(secants) & (secants != 0), secants, 1)
        return replace(test(run), rescale=secants**2, alone=found.own_errors)

    def _two_way(self, models: Sequence[ModelSample], in_time: Paired) -> Paired:
        """Rows may be alike within a cluster or a time (Cameron, Gelbach and Miller 2011)."""
        assert self.setup.order is not None
        cluster = models[0].samples.cluster
        if self._has_influence(models):
            both = _products(
                np.array([e.influence([*cluster, self.setup.order.slot]) for e in models])
            )
        else:
            cells = numbered(models[0].rows, [*cluster, self.setup.order.slot])
            both = self._resampled(models, _units(cells))
        by_cluster = replace(self, method=self.method.replace("auto", "influence"))  # type: ignore[arg-type]
        clusters = by_cluster._at_random(models)  # noqa: SLF001
        (times,) = in_time.tested or [in_time.covariance]
        return replace(
            in_time,
            covariance=max(in_time.covariance, clusters.covariance, key=np.trace),
            tested=[times + clusters.covariance - both, times, clusters.covariance],
            freedom=np.minimum(in_time.freedom, clusters.freedom),
        )

    def _repeats(self, lead: ModelSample) -> float:
        """How often a case comes back, as it does under repeated folds."""
        rows = lead.rows
        if self.ids:
            return rows.height / rows.n_unique([column.slot for column in self.ids])
        if len(self.folds) < 2:
            return 1
        if named := [fold for fold in self.folds if fold.name == "repeat"]:
            return rows[named[0].slot].n_unique()
        # Each repeat has the same actuals. Stratified folds may too, so the safer reading is taken.
        actual = lead.samples.compiled.inputs.columns.get("actual")
        content = pl.len() if actual is None else (actual.raw.hash() % 2**32).sum()
        parts = [rows.group_by(fold.slot).agg(content=content)["content"] for fold in self.folds]
        folds = len(lead.cells)
        return max((len(p) for p in parts if p.n_unique() == 1 and len(p) < folds), default=1)

    def _in_folds(self, models: Sequence[ModelSample]) -> Paired | None:
        lead, folds = models[0], len(models[0].cells)
        if folds < 2:
            return None
        repeats, samples = self._repeats(lead), lead.samples
        if samples.cluster:
            clusters = numbered(lead.rows, samples.cluster)
            count = int(clusters.max()) + 1
            if samples.units.cases[list(lead.cells)].sum() > count * round(repeats):
                return self._sharing_clusters(models, clusters)
        covariance = np.atleast_2d(np.cov([model.values for model in models])) / folds
        # Nadeau and Bengio's (2003) correction for training sets that overlap.
        share = repeats / folds if repeats / folds <= 0.75 else 1 / folds
        found = _start("corrected_t", models, covariance, folds - 1)
        return replace(found, tested=[covariance * (1 + folds * share / (1 - share))])

    def _sharing_clusters(self, models: Sequence[ModelSample], clusters: Array) -> Paired:
        """Folds that share clusters agree more than new clusters would."""
        lead, every = models[0], _units(clusters)
        sizes = np.bincount(lead.samples.each_row.group)[list(lead.cells)]
        units = [replace(every, of_row=part) for part in np.split(clusters, sizes.cumsum()[:-1])]

        def replicates(model: ModelSample) -> Array:
            parts = zip(map(model.samples.one, model.cells), units, strict=True)
            drawn = [Bootstrap(*part, self.setup.draws).replicates for part in parts]
            return np.asarray(np.mean(drawn, 0))

        covariance = covariance_of(np.array([replicates(model) for model in models]))
        return _start("bootstrap", models, covariance, every.count - 1)
