"""The range of a value in normal windows: a prediction interval with random effects.

A window's value has its own noise, which is known, and differs from other windows by an amount that
is learnt from a few of them (Higgins, Thompson and Spiegelhalter 2009). Higher is worse here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import scipy

from polars_eval.inference.units import Array

#: A week of nights. With fewer, the range is too wide to catch anything.
FEWEST_WINDOWS = 7
#: What CUSUM takes off each window, in standard deviations: half of the shift it is best at.
_ALLOWANCE = 0.5
_BEST = 4.0


@dataclass(frozen=True)
class Link:
    """The scale that opens a range: the logit, the logarithm, or the value itself."""

    low: float
    high: float

    def __call__(self, values: Array) -> Array:
        if math.isinf(self.low) and math.isinf(self.high):
            return values
        above = np.log(np.maximum(values - self.low, 1e-300)) if math.isfinite(self.low) else 0
        below = np.log(np.maximum(self.high - values, 1e-300)) if math.isfinite(self.high) else 0
        return np.asarray(above - below)

    def slope(self, values: Array) -> Array:
        if math.isinf(self.low) and math.isinf(self.high):
            return np.ones_like(values)
        return np.asarray(1 / (values - self.low) + 1 / (self.high - values))

    def inverse(self, values: Array) -> Array:
        if math.isfinite(self.high - self.low):
            return np.asarray(self.low + (self.high - self.low) * scipy.special.expit(values))
        if math.isfinite(self.low):
            return np.asarray(self.low + np.exp(values))
        return np.asarray(self.high - np.exp(-values)) if math.isfinite(self.high) else values


def _evident(estimate: float, variance: float) -> float:
    """The positive part of an estimate, shrunk to 0 where it is within its own noise."""
    return max(estimate - variance / estimate, 0.0) if estimate > 0 else 0.0


@dataclass(frozen=True)
class Prediction:
    """For each of some windows: Student's t, skewed as by Wilson and Hilferty (1931)."""

    centre: float
    scale: Array
    freedom: Array
    skew: float

    def scores(self, values: Array) -> Array:
        """How unusual each value is, as a standard normal deviate."""
        t, skew = (values - self.centre) / self.scale, self.skew
        if skew:
            t = 6 / skew * (np.cbrt(1 + skew * t / 2) - 1) + skew / 6
        return np.asarray(-scipy.special.ndtri(scipy.special.stdtr(self.freedom, -t)).clip(-38, 8))

    def exceeded(self, chance: Array | float) -> Array:
        """The value that a normal window exceeds with that chance."""
        t, skew = -scipy.special.stdtrit(self.freedom, chance), self.skew
        if skew:
            t = 2 / skew * ((1 + skew * (t - skew / 6) / 6) ** 3 - 1)
        return np.asarray(self.centre + self.scale * t)


@dataclass(frozen=True, eq=False)
class NormalRange:
    #: Of the baseline's windows, in time order.
    values: Array
    errors: Array

    @cached_property
    def _fits(self) -> tuple[Array, Array, Array]:
        """For each likely variance between windows: its chance, the mean, and the variance added.

        The prior is flat in the logarithm of a typical window's whole variance, which gives
        Student's t where the windows are alike in size.
        """
        least = (1e-12 * np.abs(self.values).max()) ** 2 + 1e-100
        within = np.maximum(self.errors**2, least)
        typical = 1 / np.mean(1 / within)
        seen, reach = max(self.values.var(ddof=1), typical), 2 + 40 / len(self.values)
        lowest = max(typical, seen * math.exp(-8))
        edges = np.geomspace(lowest, seen * math.exp(reach), 201)
        between = np.sqrt(edges[1:] * edges[:-1]) - typical
        weights = 1 / (between[:, None] + within)
        totals = weights.sum(1)
        means = weights @ self.values / totals
        squares = (weights * (self.values - means[:, None]) ** 2).sum(1)
        likelihood = (np.log(weights).sum(1) - np.log(totals) - squares) / 2
        chances = np.exp(likelihood - likelihood.max())
        kept = chances > 1e-7
        return chances[kept] / chances[kept].sum(), means[kept], (between + 1 / totals)[kept]

    @cached_property
    def centre(self) -> float:
        chances, means, _ = self._fits
        return float(chances @ means)

    def _spread(self, errors: Array) -> tuple[Array, Array]:
        """The scale and the degrees of freedom of the t that is nearest to the mixture."""
        chances, means, added = self._fits
        variances = errors[:, None] ** 2 + added + (means - self.centre) ** 2
        logs = np.log(variances)
        doubt = (logs - (logs @ chances)[:, None]) ** 2 @ chances
        return ((1 / variances) @ chances) ** -0.5, 1 + 2 / np.maximum(doubt, 1e-9)

    @cached_property
    def _residuals(self) -> Array:
        residuals = (self.values - self.centre) / self._spread(self.errors)[0]
        residuals -= residuals.mean()
        return np.asarray(residuals / (residuals.std() or 1))

    @cached_property
    def skew(self) -> float:
        """What the link has left of it, toward the worse."""
        n = len(self.values)
        seen = np.mean(self._residuals**3) * math.sqrt(n * (n - 1)) / (n - 2)
        return _evident(float(seen), 6 * n * (n - 1) / ((n - 2) * (n + 1) * (n + 3)))

    @cached_property
    def persistence(self) -> float:
        """The variance of a long run's sum, over what independent windows would give."""
        n, residuals = len(self.values), self._residuals
        seen = float(residuals[1:] @ residuals[:-1]) / n
        correlation = min(_evident(seen + (1 + 4 * seen) / n, 1 / n), 0.9)
        return (1 + correlation) / (1 - correlation)

    @property
    def outliers(self) -> list[int]:
        """The few worst windows, if they are beyond all doubt apart and add half to the spread."""
        order, n = np.argsort(-self.values), len(self.values)
        for count in range(1, n // 5 + 1):
            worst, rest = order[:count], order[count:]
            if self.values.std() > 1.5 * self.values[rest].std():
                others = NormalRange(self.values[rest], self.errors[rest])
                prediction = replace(others.predict(self.errors[worst]), skew=0.0)
                if (prediction.scores(self.values[worst]) > -scipy.special.ndtri(1e-3 / n)).all():
                    return sorted(worst.tolist())
        return []

    def predict(self, errors: Array) -> Prediction:
        """For windows with that much noise of their own."""
        return Prediction(self.centre, *self._spread(errors), self.skew)

    def run_limit(self, chance: float) -> float:
        """The height that a CUSUM of `Prediction.scores` passes in that share of normal windows."""
        return _run_limit(chance, len(self.values), round(self.persistence, 2))


@lru_cache(maxsize=1024)
def _run_limit(chance: float, windows: int, persistence: float) -> float:
    """Siegmund's (1985) run length, averaged over the errors of the baseline's mean and spread."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    shifts = nodes[:, None] * math.sqrt(persistence / windows)
    spreads = np.exp(nodes / math.sqrt(2 * (windows - 1)))
    drifts = (shifts * spreads - _ALLOWANCE) / (spreads * math.sqrt(persistence))

    def excess(limit: float) -> float:
        barrier = limit / (spreads * math.sqrt(persistence)) + 1.166
        rise = (-2 * drifts * barrier).clip(None, 700)
        rates = np.minimum(2 * drifts**2 / (np.expm1(rise) - rise), 1)
        return float(weights @ rates @ weights / weights.sum() ** 2 - chance)

    if excess(0) <= 0:
        return 0.0
    return math.inf if excess(1e4) > 0 else float(scipy.optimize.brentq(excess, 0, 1e4, xtol=1e-3))


def run_starts(scores: Array, limit: float, alarms: Array) -> Array:
    """Page's (1954) CUSUM: where a run ends in an alarm, the place of its first window, else -1.

    It starts again after each alarm, and after each of `alarms`, which were raised otherwise.
    """
    starts, total, start = np.full(len(scores), -1), 0.0, 0
    for place, score in enumerate(scores.tolist()):
        # One very good window cannot make up for a long decline.
        total += max(score, -_BEST) - _ALLOWANCE
        if total > limit and place > start:
            starts[place] = start
        if total <= 0 or starts[place] >= 0 or alarms[place]:
            total, start = 0.0, place + 1
    return starts
