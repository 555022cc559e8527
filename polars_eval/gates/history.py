"""What is normal for one gate and group, learnt from the windows of a baseline."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import scipy

from polars_eval.analyses import stability
from polars_eval.core.scale import Scale
from polars_eval.gates.readings import Reading
from polars_eval.gates.worsening import POWER
from polars_eval.inference.bounds import Link
from polars_eval.inference.estimates import known
from polars_eval.inference.normal_range import FEWEST_WINDOWS, NormalRange, Prediction, WeeklyRange
from polars_eval.inference.units import Array

#: Figures with a value for each window, by name, as a baseline stores them.
Series = Mapping[str, Sequence[float | None]]


_DAY = 86_400_000_000


class MetricTraits(Protocol):
    """What a history needs of a metric's definition."""

    @property
    def scale(self) -> Scale: ...
    @property
    def kind(self) -> str: ...


def _weekdays(series: Series) -> Array | None:
    """From the `start` of each window, as a baseline stores it."""
    return np.array(series["start"], np.int64) // _DAY % 7 if "start" in series else None


@dataclass(frozen=True)
class Comparison:
    """Some windows against the normal range. Each array has a value for each."""

    #: How unusual it is, beyond the tolerance, as a normal deviate. Higher is worse.
    scores: Array
    #: The band of values that are normal, with the tolerance on its worse side.
    lower: Array
    upper: Array
    #: The worsening that is caught four times in five.
    detectable: Array


def series_of(readings: Iterable[Reading], *, stored: bool) -> dict[str, list[float | None]]:
    """Only a baseline needs its windows' own standard errors; others take the usual ones."""
    every = list(readings)
    return {
        "estimate": [each.estimate for each in every],
        "n": [each.n for each in every],
        "units": [each.sizes.units for each in every],
        "rarest": [known(each.sizes.rarest) for each in every],
        "error" if stored else "bias": [
            known(each.measured.standard_error) if stored else each.sizes.bias for each in every
        ],
    }


def floats(series: Series, name: str) -> Array:
    return np.array(series[name], float)


@dataclass(frozen=True, eq=False)
class MetricHistory:
    """A window's own noise is taken to be the baseline's, scaled to its size.

    Its own standard error grows with its errors, so a bad window would widen its own range.
    """

    definition: MetricTraits
    series: Series

    @property
    def scale(self) -> Scale:
        return self.definition.scale

    @cached_property
    def _known(self) -> Array:
        return ~np.isnan(floats(self.series, "estimate"))

    @property
    def windows(self) -> int:
        return int(self._known.sum())

    @cached_property
    def _has_errors(self) -> bool:
        """Not so where each window is one cluster."""
        return bool(np.isfinite(floats(self.series, "error")[self._known]).mean() > 0.5)

    def _sizes(self, series: Series) -> Array:
        if not self._has_errors:
            return floats(series, "n")
        units, rarest = floats(series, "units"), floats(series, "rarest")
        if self.definition.kind != "scores" or np.isnan(rarest).any():
            return units
        # A ranking is as noisy as its rarer class is small.
        share = (rarest / floats(series, "n")).clip(0, 0.5)
        return np.asarray(units * share * (1 - share))

    @cached_property
    def _sign(self) -> int:
        """Which way is worse; where a target is best, the side that normal windows lie on."""
        return int(self.scale.worse_side(np.median(floats(self.series, "estimate")[self._known])))

    def _turned(self, values: Array) -> Array:
        return self._sign * (values - self.scale.target)

    def _back(self, turned: Array) -> Array:
        return np.asarray(self._sign * turned + self.scale.target).clip(*self.scale.range)

    @cached_property
    def _link(self) -> Link:
        """Wider than the metric's range by a standard error, since windows can lie on its ends."""
        values, errors = (floats(self.series, name)[self._known] for name in ("estimate", "error"))
        margin = np.nanmedian(errors) if self._has_errors else 0
        margin = margin or values.std() or 1e-12 * np.abs(values).max() or 1e-12
        low, high = sorted(self._turned(np.array(self.scale.range, float)))
        return Link(low - margin, high + margin)

    @cached_property
    def _fitted(self) -> tuple[NormalRange, float]:
        """Also the variance that one unit would have."""
        turned = self._turned(floats(self.series, "estimate")[self._known])
        values, sizes = self._link(turned), self._sizes(self.series)[self._known]
        if self._has_errors:
            errors = floats(self.series, "error")[self._known] * self._link.slope(turned)
            unit = np.nanmean(errors**2 * sizes)
        else:
            # Nothing says how much is the windows' own noise, so it is taken to be half.
            unit = values.var() / np.mean(1 / sizes) / 2
        return NormalRange(values, np.sqrt(unit / sizes)), float(unit)

    @property
    def range(self) -> NormalRange:
        return self._fitted[0]

    @cached_property
    def _weekly(self) -> WeeklyRange:
        days = _weekdays(self.series)
        return WeeklyRange.of(self.range, None if days is None else days[self._known])

    @property
    def outliers(self) -> list[int]:
        """Their indices in the series. One that is too good, as after a leak, is bad too."""
        own = self._weekly.left
        far = sorted({*own.outliers, *NormalRange(-own.values, own.standard_errors).outliers})
        far = far if self.windows - len(far) >= FEWEST_WINDOWS else own.outliers
        return [int(index) for index in np.flatnonzero(self._known)[far]]

    @cached_property
    def normal(self) -> float:
        return float(self._back(self._link.inverse(np.array(self.range.centre))))

    @property
    def typical(self) -> Series:
        """One window of the usual size."""
        names = ("estimate", "n", "units", "rarest")
        middle = {k: [float(np.median(floats(self.series, k)[self._known]))] for k in names}
        return {**middle, "bias": [0.0]}

    def _chance_beyond(self, prediction: Prediction, turned: Array) -> Array:
        return np.asarray(scipy.special.ndtr(-prediction.scores(self._link(turned))))

    def _limit(self, prediction: Prediction, alphas: Array) -> Array:
        """The value, or the distance from the target, that normal windows pass so seldom."""
        limit = self._link.inverse(prediction.exceeded(alphas))
        if not self.scale.has_target:
            return limit
        low, high = (
            np.maximum(limit, 0),
            np.abs(self._link.inverse(prediction.exceeded(alphas / 2))),
        )
        for _ in range(20):
            middle = (low + high) / 2
            is_low = self._scores(prediction, middle) < -scipy.special.ndtri(alphas)
            low, high = np.where(is_low, [middle, high], [low, middle])
        return np.asarray(high)

    def _scores(self, prediction: Prediction, turned: Array) -> Array:
        if not self.scale.has_target:
            return prediction.scores(self._link(turned))
        outside = self._chance_beyond(prediction, turned) + (
            1 - self._chance_beyond(prediction, -turned)
        )
        return np.asarray(-scipy.special.ndtri(outside.clip(1e-300, 1 - 1e-6)))

    @np.errstate(all="ignore")
    def compared(self, series: Series, alphas: Array, tolerance: float) -> Comparison:
        sizes, has_target = self._sizes(series), self.scale.has_target
        prediction = self._weekly.predict(np.sqrt(self._fitted[1] / sizes), _weekdays(series))
        # Where noise itself raises the value, it raises that of a small window more.
        smaller = 1 - np.sqrt(sizes / self._sizes(self.typical))
        slack = tolerance + floats(series, "bias") * smaller.clip(0)
        turned = self._turned(floats(series, "estimate"))
        scores = self._scores(prediction, (np.abs(turned) if has_target else turned) - slack)

        limit = self._limit(prediction, alphas)
        best = self._link.inverse(prediction.exceeded(1 - alphas))
        band = self._back(np.array([-limit - slack if has_target else best, limit + slack]))
        power_margin = prediction.centre - prediction.exceeded(POWER)
        caught = self._link.inverse(self._link(limit) + power_margin) + slack
        worst = self._turned(np.array(self.scale.range, float)).max()
        amount = np.where(caught <= worst, caught - self._turned(np.array(self.normal)), math.nan)
        return Comparison(scores, band.min(0), band.max(0), amount)


@dataclass(frozen=True, eq=False)
class DriftHistory:
    """PSI is nearly a multiple of a chi-squared variable, whose cube root is nearly normal."""

    #: The baseline's counts in each bin.
    counts: Array
    #: The `estimate` of each window against all the others, and its `n`.
    series: Series
    scale = Scale("lower", (0, math.inf))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> DriftHistory:
        return cls(np.array(stored["counts"]), stored["windows"])

    @property
    def windows(self) -> int:
        return len(self.series["n"])

    @property
    def _df(self) -> int:
        return max(int((self.counts > 0).sum()) - 1, 1)

    @cached_property
    def _between(self) -> float:
        """What windows differ by beyond their rows, for each degree of freedom."""
        n = floats(self.series, "n")
        excess = floats(self.series, "estimate") / self._df - 1 / n - 1 / self.counts.sum()
        return max(float(np.average(excess, weights=np.minimum(n, np.median(n)) ** 2)), 0.0)

    def _expected(self, series: Series) -> Array:
        each = 1 / floats(series, "n") + 1 / self.counts.sum() + self._between
        return np.asarray(self._df * each)

    def _values(self, series: Series) -> tuple[Array, Array]:
        values = np.cbrt(floats(series, "estimate") / self._expected(series))
        return values, np.full(len(values), math.sqrt(2 / (9 * self._df)))

    @cached_property
    def range(self) -> NormalRange:
        return NormalRange(*self._values(self.series))

    @cached_property
    def _weekly(self) -> WeeklyRange:
        return WeeklyRange.of(self.range, _weekdays(self.series))

    @property
    def outliers(self) -> list[int]:
        return self._weekly.left.outliers

    @cached_property
    def normal(self) -> float:
        return float(np.median(floats(self.series, "estimate")))

    @np.errstate(all="ignore")
    def sees_collapse(self, alpha: float) -> bool:
        """Whether a usual window would fail with all its rows in the commonest bin."""
        n = np.median(floats(self.series, "n"))
        if 2 * self.counts.max() > self.counts.sum():
            return True  # It is nearly constant as a rule, so that would be no great change.
        collapsed = n * (np.arange(len(self.counts)) == self.counts.argmax())
        seen = {
            "estimate": stability.psi(self.counts[None], collapsed[None]).tolist(),
            "n": [float(n)],
        }
        return bool(seen["estimate"][0] > self.compared(seen, np.array([alpha]), 0.0).upper[0])

    def compared(self, series: Series, alphas: Array, tolerance: float) -> Comparison:
        excess = {**series, "estimate": (floats(series, "estimate") - tolerance).clip(0).tolist()}
        values, errors = self._values(excess)
        prediction, expected = (
            self._weekly.predict(errors, _weekdays(series)),
            self._expected(series),
        )
        limit = prediction.exceeded(alphas)
        caught = (limit + prediction.centre - prediction.exceeded(POWER)) ** 3 * expected
        upper = limit**3 * expected + tolerance
        return Comparison(
            prediction.scores(values), upper * 0, upper, caught + tolerance - self.normal
        )
