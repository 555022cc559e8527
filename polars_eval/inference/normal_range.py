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
_BEST, _HEADROOM = 4.0, 2.0
#: The p-value below which weekdays are taken to differ.
_WEEKLY = 0.001


def _evident(estimate: float, variance: float) -> float:
    """The positive part of an estimate, shrunk to 0 where it is within its own noise."""
    return max(estimate - variance / estimate, 0.0) if estimate > 0 else 0.0


@dataclass(frozen=True)
class Prediction:
    """For each of some windows: Student's t, skewed as by Wilson and Hilferty (1931)."""

    centre: float | Array
    scale: Array
    df: Array
    skew: float

    def scores(self, values: Array) -> Array:
        """How unusual each value is, as a standard normal deviate."""
        t, skew = (values - self.centre) / self.scale, self.skew
        if skew:
            t = 6 / skew * (np.cbrt(1 + skew * t / 2) - 1) + skew / 6
        return np.asarray(-scipy.special.ndtri(scipy.special.stdtr(self.df, -t)).clip(-38, 8))

    def exceeded(self, alpha: Array | float) -> Array:
        """The value that a normal window exceeds with probability `alpha`."""
        t, skew = -scipy.special.stdtrit(self.df, alpha), self.skew
        if skew:
            t = 2 / skew * ((1 + skew * (t - skew / 6) / 6) ** 3 - 1)
        return np.asarray(self.centre + self.scale * t)


@dataclass(frozen=True, eq=False)
class NormalRange:
    #: Of the baseline's windows, in time order.
    values: Array
    standard_errors: Array

    @cached_property
    def _fits(self) -> tuple[Array, Array, Array]:
        """For each likely variance between windows: its probability, the mean and its variance.

        The prior is flat in the logarithm of a typical window's whole variance, which gives
        Student's t where the windows are alike in size.
        """
        least = (1e-12 * np.abs(self.values).max()) ** 2 + 1e-100
        within = np.maximum(self.standard_errors**2, least)
        typical = 1 / np.mean(1 / within)
        seen, width = max(self.values.var(ddof=1), typical), 2 + 40 / len(self.values)
        lowest = max(typical, seen * math.exp(-8))
        edges = np.geomspace(lowest, seen * math.exp(width), 201)
        between = np.sqrt(edges[1:] * edges[:-1]) - typical
        weights = 1 / (between[:, None] + within)
        totals = weights.sum(1)
        means = weights @ self.values / totals
        squares = (weights * (self.values - means[:, None]) ** 2).sum(1)
        likelihood = (np.log(weights).sum(1) - np.log(totals) - squares) / 2
        posterior = np.exp(likelihood - likelihood.max())
        kept = posterior > 1e-7
        return posterior[kept] / posterior[kept].sum(), means[kept], (between + 1 / totals)[kept]

    @cached_property
    def centre(self) -> float:
        posterior, means, _ = self._fits
        return float(posterior @ means)

    def _spread(self, standard_errors: Array) -> tuple[Array, Array]:
        """The scale and the degrees of df of the t that is nearest to the mixture."""
        posterior, means, added = self._fits
        variances = standard_errors[:, None] ** 2 + added + (means - self.centre) ** 2
        logs = np.log(variances)
        log_variance = (logs - (logs @ posterior)[:, None]) ** 2 @ posterior
        return ((1 / variances) @ posterior) ** -0.5, 1 + 2 / np.maximum(log_variance, 1e-9)

    @cached_property
    def _residuals(self) -> Array:
        residuals = (self.values - self.centre) / self._spread(self.standard_errors)[0]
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
        # The most first, since several bad windows hide one another.
        for count in range(min(n // 5, n - FEWEST_WINDOWS), 0, -1):
            worst, rest = order[:count], order[count:]
            if self.values.std() > 1.5 * self.values[rest].std():
                others = NormalRange(self.values[rest], self.standard_errors[rest])
                prediction = replace(others.predict(self.standard_errors[worst]), skew=0.0)
                if (prediction.scores(self.values[worst]) > -scipy.special.ndtri(1e-3 / n)).all():
                    return sorted(worst.tolist())
        return []

    def predict(self, standard_errors: Array) -> Prediction:
        """For windows with that much noise of their own."""
        return Prediction(self.centre, *self._spread(standard_errors), self.skew)

    def run_limit(self, alpha: float, length: int) -> float:
        """The height that a CUSUM over `length` windows is above in that share of normal ones."""
        return _run_limit(alpha, length, len(self.values), round(self.persistence, 2))


def _squares(values: Array, weekdays: Array) -> tuple[Array, float, float]:
    """Each weekday's distance from the mean, and the sums of squares between them and within."""
    counts, centred = np.bincount(weekdays, minlength=7), values - values.mean()
    offsets = np.bincount(weekdays, centred, 7) / counts.clip(1)
    return offsets, float(counts @ offsets**2), float(np.square(centred - offsets[weekdays]).sum())


@dataclass(frozen=True, eq=False)
class WeeklyRange:
    """A normal range with a centre for each weekday, where those plainly differ."""

    plain: NormalRange
    #: The range of what the weekdays leave; and for each, its offset and a factor on the scale.
    rest: NormalRange | None = None
    offsets: Array | None = None
    factors: Array | None = None

    @classmethod
    def of(cls, plain: NormalRange, weekdays: Array | None) -> WeeklyRange:
        if weekdays is None:
            return cls(plain)
        counts, values = np.bincount(weekdays, minlength=7), plain.values
        kinds, n = int((counts > 0).sum()), len(values)
        if kinds < 2 or counts[counts > 0].min() < 3:
            return cls(plain)
        # Ranks too, so that a broken window cannot hide a pattern.
        both = (_squares(each, weekdays) for each in (values, np.sort(values).searchsorted(values)))
        ratio = max(between / max(within, 1e-300) for _, between, within in both)
        if scipy.special.fdtrc(kinds - 1, n - kinds, ratio * (n - kinds) / (kinds - 1)) > _WEEKLY:
            return cls(plain)
        offsets, between, within = _squares(values, weekdays)
        # Fitted offsets leave too little spread, and have errors of their own.
        factors = np.sqrt((n - 1) / (n - kinds) * (1 + 1 / counts.clip(1)))
        factors[counts == 0] = math.sqrt(1 + between / max(within, 1e-300))
        rest = NormalRange(plain.values - offsets[weekdays], plain.standard_errors)
        return cls(plain, rest, offsets, factors)

    @property
    def left(self) -> NormalRange:
        """In which to look for bad windows, since a Saturday is not one for being a Saturday."""
        return self.rest or self.plain

    def predict(self, standard_errors: Array, weekdays: Array | None) -> Prediction:
        if self.rest is None or self.offsets is None or self.factors is None or weekdays is None:
            return self.plain.predict(standard_errors)
        found = self.rest.predict(standard_errors)
        centre, scale = found.centre + self.offsets[weekdays], found.scale * self.factors[weekdays]
        return replace(found, centre=centre, scale=scale)


@lru_cache(maxsize=1024)
def _run_limit(alpha: float, length: int, windows: int, persistence: float) -> float:
    """From the law of a random walk's maximum, with Siegmund's (1985) correction for its steps.

    It is averaged over the errors of the baseline's mean and spread.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    shifts = nodes[:, None] * math.sqrt(persistence / windows)
    spreads = np.exp(nodes / math.sqrt(2 * (windows - 1)))
    drifts = (shifts * spreads - _ALLOWANCE) / (spreads * math.sqrt(persistence))

    def excess(limit: float) -> float:
        barrier, root = limit / (spreads * math.sqrt(persistence)) + 0.583, math.sqrt(length)
        ends_above = scipy.special.ndtr(drifts * root - barrier / root)
        returns = 2 * drifts * barrier + scipy.special.log_ndtr(-drifts * root - barrier / root)
        chances = ends_above + np.exp(returns)
        return float(weights @ chances @ weights / weights.sum() ** 2 - alpha)

    if excess(0) <= 0:
        return 0.0
    return math.inf if excess(1e4) > 0 else float(scipy.optimize.brentq(excess, 0, 1e4, xtol=1e-3))


def run_start(scores: Array, limit: float) -> int | None:
    """Page's (1954) CUSUM: where it ends above `limit`, the index at which its run began.

    It does not restart after an alarm. It is capped instead (Gandy and Lau 2013), so that it stays
    up while windows are worse, and falls within a few normal ones.
    """
    total, start = 0.0, 0
    for index, score in enumerate(scores.tolist()):
        # One very bad window is no run, and one very good one cannot make up for a long decline.
        step = min(max(score, -_BEST) - _ALLOWANCE, limit / 2)
        total = min(total + step, limit + _HEADROOM)
        if total <= 0:
            total, start = 0.0, index + 1
    return start if total > limit else None
