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
from polars_eval.inference.entrants import Entrant
from polars_eval.inference.estimates import FEW_UNITS, Method
from polars_eval.inference.paired import Paired, covariance_of
from polars_eval.inference.samples import auc_slope
from polars_eval.inference.serial import LongRun, long_run
from polars_eval.inference.setup import InferenceSetup
from polars_eval.inference.smooth import terms_of
from polars_eval.inference.units import Array, Units, numbered
from polars_eval.scoring.noise import has_influence, is_smooth


def _start(method: str, entrants: Sequence[Entrant], covariance: Array, freedom: float) -> Paired:
    estimates = np.array([entrant.values.mean() for entrant in entrants])
    bias = np.array([entrant.samples.bias[list(entrant.cells)].mean() for entrant in entrants])
    definition = entrants[0].samples.compiled.definition
    return Paired(method, definition, estimates, covariance, freedom, bias=bias)


def _units(of_row: Array) -> Units:
    return Units(1, np.zeros(int(of_row.max()) + 1, np.int64), of_row)


def _products(values: Array, frequency: Array | None = None) -> Array:
    return np.asarray((values if frequency is None else values * frequency) @ values.T)


def _losses(entrants: Sequence[Entrant]) -> tuple[Array, Array] | None:
    """Where models differ in one sum alone: its terms and its total, times the mean slope in it."""
    if not all(is_smooth(each.samples.compiled) for each in entrants):
        return None
    terms = np.array([[e.own(each) for each in e.samples.unit_coordinates] for e in entrants])
    sizes = np.abs(terms).max(axis=(0, 2))
    differ = np.flatnonzero(np.abs(terms - terms[0]).max(axis=(0, 2)) > 1e-12 * sizes)
    if len(differ) != 1:
        return None
    every = terms_of(entrants[0].samples.compiled)
    term = [i for i, each in enumerate(every) for _ in range(1 + each.squared)][differ[0] - 1]
    slope = np.mean([e.samples.curve.slopes[e.cells[0], differ[0]] for e in entrants])
    means = np.array([e.samples.formula.origins[e.cells[0], term] for e in entrants])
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

    def paired(self, entrants: Sequence[Entrant]) -> Paired | None:
        """None where the noise cannot be measured."""
        first, cell = entrants[0].samples, entrants[0].cells[0]
        if self.folds:
            found = self._in_folds(entrants)
        elif first.units.cases[cell] < 2 or first.rarest[cell] < 2:
            return None
        else:
            found = self._in_time(entrants) if self.setup.order else self._at_random(entrants)
        return found if found and np.isfinite(found.covariance).all() else None

    def _has_influence(self, entrants: Sequence[Entrant]) -> bool:
        closed = (has_influence(each.samples.compiled) for each in entrants)
        is_own = not entrants[0].samples.compiled.definition.built_in
        flat = (
            is_own and each.samples.noise.is_flat[each.cells[0]]
            for each in entrants[:-1] or entrants
        )
        return self.method != "bootstrap" and all(closed) and not any(flat)

    def _resampled(self, entrants: Sequence[Entrant], units: Units | None = None) -> Array:
        drawn = [entrant.predictor.bootstrap(entrant.cells[0]) for entrant in entrants]
        if units is not None:
            drawn = [replace(each, units=units) for each in drawn]
        return covariance_of(np.array([each.replicates for each in drawn]))

    def _at_random(self, entrants: Sequence[Entrant]) -> Paired:
        lead, first = entrants[0], entrants[0].samples
        units, cases = first.units, first.units.cases[lead.cells[0]]
        frequency = None if units.frequency is None else lead.own(units.frequency)
        weights, is_auto = first.weights(units), self.method == "auto"
        if is_auto and first.compiled.definition.counts_matches and not first.cluster:
            whole = frequency is None or (frequency % 1 == 0).all()
            if whole and (weights is None or (lead.own(weights) == 1).all()):
                both = _products(
                    np.array([e.own(e.predictor.matches) for e in entrants]), frequency
                )
                both, right = both / cases, np.diag(both) / cases
                found = _start(
                    "mcnemar", entrants, (both - np.outer(right, right)) / cases, math.inf
                )
                return replace(found, discordant=(right[:, None] - both, cases))
        is_delong = is_auto and auc_slope(first.compiled)
        freedom = math.inf if is_delong and not first.cluster else cases - 1
        is_small = is_auto and cases < FEW_UNITS and not (is_delong or self.for_gates)
        if is_small or not self._has_influence(entrants):
            return _start("bootstrap", entrants, self._resampled(entrants), freedom)
        if first.cluster:
            # Where a few large clusters make up the variance, it is known only roughly.
            freedom = min(freedom_of(e.samples.noise)[e.cells[0]] for e in entrants)
        spreads = np.array([entrant.samples.spreads(entrant.cells[0]) for entrant in entrants])
        method = "delong" if is_delong else "influence"
        return _start(method, entrants, _products(spreads, frequency), freedom)

    def _in_time(self, entrants: Sequence[Entrant]) -> Paired | None:
        assert self.setup.order is not None
        lead, time = entrants[0], [self.setup.order.slot]
        times = numbered(lead.rows, time)
        count = int(times.max()) + 1
        if count <= self.horizon:
            return None
        if self._has_influence(entrants):
            found = self._diebold_mariano(entrants)
        else:
            # Without a loss for each time, blocks of neighbouring times are resampled whole.
            blocks = _units(times // max(2 * self.horizon - 1, round(count ** (1 / 3))))
            if blocks.count < 2:
                return None
            covariance = self._resampled(entrants, blocks) * blocks.count / (blocks.count - 1)
            found = _start("bootstrap", entrants, covariance, blocks.count - 1)
        return found if list(lead.samples.cluster) == time else self._two_way(entrants, found)

    def _diebold_mariano(self, entrants: Sequence[Entrant]) -> Paired:
        def test(run: LongRun) -> Paired:
            found = _start("diebold_mariano", entrants, run.covariance, run.freedom)
            return replace(found, tested=[run.tested])

        assert self.setup.order is not None
        time, first = [self.setup.order.slot], entrants[0].samples
        found = test(long_run(np.array([each.influence(time) for each in entrants]), self.horizon))
        if list(first.cluster) != time or first.compiled.definition.direction == "zero":
            return found
        if (losses := _losses(entrants)) is None:
            return found
        # The test is of the loss itself, so that mse, rmse and r2 agree.
        run, estimates, sums = long_run(losses[0], self.horizon), found.estimates, losses[1]
        secants = (estimates[:, None] - estimates) / (sums[:, None] - sums)
        secants = np.where(np.isfinite(secants) & (secants != 0), secants, 1)
        return replace(test(run), rescale=secants**2, alone=found.own_errors)

    def _two_way(self, entrants: Sequence[Entrant], in_time: Paired) -> Paired:
        """Rows may be alike within a cluster or a time (Cameron, Gelbach and Miller 2011)."""
        assert self.setup.order is not None
        cluster = entrants[0].samples.cluster
        if self._has_influence(entrants):
            both = _products(
                np.array([e.influence([*cluster, self.setup.order.slot]) for e in entrants])
            )
        else:
            cells = numbered(entrants[0].rows, [*cluster, self.setup.order.slot])
            both = self._resampled(entrants, _units(cells))
        by_cluster = replace(self, method=self.method.replace("auto", "influence"))  # type: ignore[arg-type]
        clusters = by_cluster._at_random(entrants)  # noqa: SLF001
        (times,) = in_time.tested or [in_time.covariance]
        return replace(
            in_time,
            covariance=max(in_time.covariance, clusters.covariance, key=np.trace),
            tested=[times + clusters.covariance - both, times, clusters.covariance],
            freedom=np.minimum(in_time.freedom, clusters.freedom),
        )

    def _repeats(self, lead: Entrant) -> float:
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

    def _in_folds(self, entrants: Sequence[Entrant]) -> Paired | None:
        lead, folds = entrants[0], len(entrants[0].cells)
        if folds < 2:
            return None
        repeats, samples = self._repeats(lead), lead.samples
        if samples.cluster:
            clusters = numbered(lead.rows, samples.cluster)
            count = int(clusters.max()) + 1
            if samples.units.cases[list(lead.cells)].sum() > count * round(repeats):
                return self._sharing_clusters(entrants, clusters)
        covariance = np.atleast_2d(np.cov([entrant.values for entrant in entrants])) / folds
        # Nadeau and Bengio's (2003) correction for training sets that overlap.
        share = repeats / folds if repeats / folds <= 0.75 else 1 / folds
        found = _start("corrected_t", entrants, covariance, folds - 1)
        return replace(found, tested=[covariance * (1 + folds * share / (1 - share))])

    def _sharing_clusters(self, entrants: Sequence[Entrant], clusters: Array) -> Paired:
        """Folds that share clusters agree more than new clusters would."""
        lead, every = entrants[0], _units(clusters)
        sizes = np.bincount(lead.samples.each_row.group)[list(lead.cells)]
        units = [replace(every, of_row=part) for part in np.split(clusters, sizes.cumsum()[:-1])]

        def replicates(entrant: Entrant) -> Array:
            parts = zip(map(entrant.samples.one, entrant.cells), units, strict=True)
            drawn = [Bootstrap(*part, self.setup.draws).replicates for part in parts]
            return np.asarray(np.mean(drawn, 0))

        covariance = covariance_of(np.array([replicates(entrant) for entrant in entrants]))
        return _start("bootstrap", entrants, covariance, every.count - 1)
