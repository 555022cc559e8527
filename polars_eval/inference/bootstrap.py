"""One metric on one group's rows, drawn again and again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.core import plugin
from polars_eval.core.progress import Progress
from polars_eval.inference.influence import Influence
from polars_eval.inference.units import Array, Units
from polars_eval.metrics.statistics.base import Smooth
from polars_eval.metrics.statistics.registry import with_windows
from polars_eval.scoring.closed_forms import has_influence, has_own_terms, is_counted, is_smooth

#: Rows times resamples in one kernel call: about a second, after which Ctrl-C is heard.
_BATCH = 200_000_000
#: How many times more a resample costs when its rows are written out.
_WRITTEN_OUT = 50
_JACKKNIFE_BLOCKS = 100
#: The bias of a maximum over cutoffs grows as the variance of the noise to the power 2/3 (Kim and
#: Pollard 1990), and a resample has twice that variance.
_BIAS_SHOWN = 2 ** (2 / 3) - 1
#: Studentizing needs a sum for each pair of coordinates.
_MOST_COORDINATES = 8


@dataclass(frozen=True)
class Draws:
    seed: int
    resamples: int
    progress: Progress | None = None

    def batches(self, rows: int) -> Iterator[dict[str, Any]]:
        size = min(max(_BATCH // max(rows, 1), 4 * pl.thread_pool_size()), 20_000)
        for first in range(0, self.resamples, size):
            count = min(size, self.resamples - first)
            yield {"scheme": "bootstrap", "seed": self.seed, "first": first, "count": count}
            if self.progress:
                self.progress.advance(count / self.resamples)


@dataclass(eq=False)
class Bootstrap:
    #: The metric on the rows of one group.
    influence: Influence
    units: Units
    draws: Draws

    @classmethod
    def of(cls, influence: Influence, group: int, draws: Draws) -> Bootstrap:
        own = influence.one(group)
        return cls(own, own.sampling.resampled_units, draws)

    def over(self, units: Units) -> Bootstrap:
        """The same, drawing other units."""
        is_same = np.array_equal(units.of_row, self.units.of_row)  # type: ignore[arg-type]
        return self if is_same else replace(self, units=units)

    def _layout(self, plan: dict[str, Any], *, by_row: bool) -> plugin.Layout:
        units = self.units
        lead = units.of_row if by_row and units.of_row is not None else units.frequency
        mode = {
            "mode": "resamples",
            "plan": {**plan, "units": units.count},
            "clustered": lead is not None and units.frequency is None,
            "frequencies": units.frequency is not None,
        }
        return plugin.Layout(mode, [] if lead is None else [pl.lit(pl.Series(lead))])

    def _sums(self, terms: Sequence[Array], plan: dict[str, Any]) -> Array:
        """A row for each resample, and a column for each term."""
        frame = pl.DataFrame({f"term{i}": term for i, term in enumerate(terms)})
        columns = [pl.col(name) for name in frame.columns]
        sums = self._layout(plan, by_row=False).call("sums", columns, None, {"terms": len(terms)})
        return frame.select(sums).to_series().struct.unnest().drop("rows").to_numpy()

    def _recomputed(self, plan: dict[str, Any]) -> Array:
        """Writes each resample's rows out, which is slow, and is right for any formula."""
        compiled, rows, values = self.influence.compiled, self.influence.rows, []
        times = self._layout(plan, by_row=True).call("draws", [pl.repeat(1, pl.len())], None, {})
        drawn = rows.select(times.struct.field("times")).to_series()
        rows = rows.drop(window.name for window in compiled.windows)
        statistics = [s.aggregate().alias(s.name) for s in compiled.reads]
        for counts in drawn:
            if self.units.frequency is None:
                resample = rows[np.repeat(np.arange(rows.height), counts.to_numpy().astype(int))]
            else:
                resample = rows.with_columns(counts.alias(compiled.inputs.columns["weight"].slot))
            table = with_windows(resample.lazy(), compiled.windows, []).select(statistics)
            values.append(table.select(compiled.formula.cast(pl.Float64)))
        found = pl.concat(pl.collect_all(values, engine="in-memory")).to_series().to_numpy()
        return np.where(np.isfinite(found), found, np.nan)

    def _resampled(self, plan: dict[str, Any]) -> Array:
        own = self.influence
        if has_own_terms(own.compiled):
            return self._recomputed(plan)
        layout, weights, reads = (
            self._layout(plan, by_row=True),
            own.weights(self.units),
            own.compiled.reads,
        )
        weight = None if weights is None else pl.lit(pl.Series(weights))
        kernels = [
            s.resample(layout, weight).alias(s.name) for s in reads if not isinstance(s, Smooth)
        ]
        sums = np.ones((plan["count"], 1))
        if len(kernels) < len(reads):
            sums = self._sums(own.coordinates(self.units), plan)
        return own.formula.at(sums[None], own.rows.select(kernels).get_columns()).ravel()

    @cached_property
    def replicates(self) -> Array:
        """The metric on each resample. Models with the same units share their resamples."""
        cost = self.influence.rows.height * (
            _WRITTEN_OUT if has_own_terms(self.influence.compiled) else 1
        )
        return np.concatenate([self._resampled(plan) for plan in self.draws.batches(cost)])

    @property
    def standard_error(self) -> float:
        defined = self.replicates[~np.isnan(self.replicates)]
        return float(defined.std(ddof=1)) if 2 * len(defined) > len(self.replicates) else np.nan

    def _ratios(self, estimate: float) -> Array:
        """The error of each resample over its own standard error."""
        curve, units = self.influence.curve, self.units
        varying = np.flatnonzero(curve.errors[0])
        centred = np.array([units.centred(each) for each in self.influence.coordinates(units)])[
            varying
        ]
        first, second = np.triu_indices(len(varying))
        terms, ratios = [np.ones(units.count), *centred, *(centred[first] * centred[second])], []
        for drawn in (self._sums(terms, plan) for plan in self.draws.batches(units.count)):
            cases, shifts, products = np.split(drawn, [1, 1 + len(varying)], axis=1)
            sums = cases * (curve.sums / units.cases)
            sums[:, varying] += shifts
            slopes = curve.formula.slopes(sums[None], curve.errors)[0][:, varying]
            pairs = slopes[:, first] * slopes[:, second] * np.where(first == second, 1, 2)
            variance = (pairs * products).sum(1) - (slopes * shifts).sum(1) ** 2 / cases[:, 0]
            ratios.append((curve.formula.at(sums[None])[0] - estimate) / np.sqrt(variance))
        return np.concatenate(ratios)

    def studentized(self, estimate: float, tails: Array) -> Array | None:
        """For errors and losses, whose skew defeats other intervals. None where it has none."""
        own = self.influence
        if not is_smooth(own.compiled) or is_counted(own.compiled):
            return None
        standard_error = np.sqrt(own.curve.variance[0])
        if not standard_error > 0 or own.curve.sums.shape[1] > _MOST_COORDINATES:
            return None
        ratios = self._ratios(estimate)
        if np.isfinite(ratios).mean() <= 0.995:
            return None
        return np.asarray(
            estimate - np.quantile(ratios[np.isfinite(ratios)], 1 - tails) * standard_error
        )

    def _acceleration(self) -> float:
        if has_influence(self.influence.compiled):
            influence, frequency = self.influence.influence(self.units), self.units.frequency
        elif self.units.frequency is not None:
            return 0.0
        else:
            count = min(self.units.count, _JACKKNIFE_BLOCKS)
            left = self._resampled({"scheme": "jackknife", "seed": 0, "first": 0, "count": count})
            left = left[~np.isnan(left)]
            influence, frequency = left.sum() / max(len(left), 1) - left, None
        scaled = influence / (np.abs(influence).max(initial=0) or 1)
        cases = 1 if frequency is None else frequency
        found = (cases * scaled**3).sum() / (6 * (cases * scaled**2).sum() ** 1.5)
        return float(np.nan_to_num(found))

    def bca(self, estimate: float, tails: Array) -> Array:
        """Efron's bias-corrected and accelerated percentiles."""
        values = self.replicates[~np.isnan(self.replicates)]
        if 2 * len(values) < len(self.replicates):
            return np.full(tails.shape, np.nan)
        tied = np.isclose(values, estimate, rtol=1e-12, atol=0)
        below = (((values < estimate) & ~tied).sum() + (tied.sum() + 1) / 2) / (len(values) + 1)
        bias = scipy.special.ndtri(below)
        shifted = bias + scipy.special.ndtri(tails)
        stretch = np.maximum(1 - self._acceleration() * shifted, 0.1)
        return np.asarray(np.quantile(values, scipy.special.ndtr(bias + shifted / stretch)))

    def widened(self, ends: Array, estimate: float, tails: Array) -> Array:
        """To hold the normal interval too, both with and without a correction for bias.

        A rough metric moves in steps, and resamples show only a part of its bias, so that
        percentiles alone cover too seldom.
        """
        if np.isnan(self.standard_error):
            return ends
        normal = estimate + scipy.special.ndtri(tails) * self.standard_error
        bias = (np.nanmean(self.replicates) - estimate) / _BIAS_SHOWN
        every = np.array([ends, normal, normal - bias])
        return np.array([every[:, 0].min(0), every[:, 1].max(0)])
