"""Intervals in closed form, for all groups at once. Each gives a row of lower and of upper ends."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from polars_eval.core.flags import FEW_UNITS
from polars_eval.core.scale import Scale
from polars_eval.inference.influence_moments import InfluenceMoments
from polars_eval.inference.units import Array

SIDES = np.array([[-1.0], [1.0]])


def critical(alpha: Any, df: Any = math.inf) -> Any:
    """The two-sided critical value of Student's t, or of the normal law."""
    return -scipy.special.stdtrit(df, alpha / 2)


def p_value_of(deviates: Any, df: Any = math.inf) -> Any:
    """The two-sided p-value of a t statistic, or of a normal deviate."""
    return 2 * scipy.special.stdtr(df, -np.abs(deviates))


def deviate_of(p_values: Any) -> Any:
    """The normal deviate that has this two-sided p-value."""
    return -scipy.special.ndtri(np.maximum(p_values / 2, 1e-300))


@dataclass(frozen=True)
class Link:
    """The function that opens a range: the logit, the logarithm, or the value itself."""

    low: float
    high: float

    def __call__(self, values: Array) -> Array:
        if math.isinf(self.low):
            return values
        below = np.log(np.maximum(self.high - values, 1e-300)) if math.isfinite(self.high) else 0
        return np.asarray(np.log(np.maximum(values - self.low, 1e-300)) - below)

    def slope(self, values: Array) -> Array:
        if math.isinf(self.low):
            return np.ones_like(values)
        return np.asarray(1 / (values - self.low) + 1 / (self.high - values))

    def inverse(self, values: Array) -> Array:
        if math.isinf(self.low):
            return values
        if math.isinf(self.high):
            return np.asarray(self.low + np.exp(values))
        return np.asarray(self.low + (self.high - self.low) * scipy.special.expit(values))


def within_range(ends: Array, value: Array, scale: Scale) -> Array:
    """The ends inside the range and either side of the value; NaN unless both are finite."""
    ends = ends.clip(*scale.range)
    ends = np.where(np.isfinite(ends).all(0), ends, np.nan)
    return np.array([np.minimum(ends[0], value), np.maximum(ends[1], value)])


def student(value: Array, standard_error: Array, df: Any, level: float) -> Array:
    return np.asarray(value + SIDES * critical(1 - level, df) * standard_error)


def on_link(value: Array, standard_error: Array, df: Any, level: float, scale: Scale) -> Array:
    """Student's interval on the scale that opens the metric's range, by the delta method."""
    link = Link(*scale.range)
    return link.inverse(student(link(value), standard_error * link.slope(value), df, level))


def wilson(share: Array, cases: Any, level: float) -> Array:
    """Wilson's (1927) score interval for a share."""
    spread = critical(1 - level) ** 2 / cases
    centre = (share + spread / 2) / (1 + spread)
    half_width = np.sqrt(spread * (share * (1 - share)).clip(0) + spread**2 / 4) / (1 + spread)
    return np.asarray(centre + SIDES * half_width)


def _auc_factor(auc: Array, rarer: Array, cases: Array) -> Array:
    """The variance of an AUC over auc × (1 − auc), by Hanley and McNeil's model made symmetric."""
    overlap = (1 - auc) / (2 - auc) + auc / (1 + auc)
    return np.asarray((1 + (cases / 2 - 1) * overlap) / (rarer * (cases - rarer)))


def newcombe(
    auc: Array, variance: Array, rarer: Array, cases: Array, df: Any, level: float
) -> Array:
    """The score interval of Newcombe (2006), scaled to the `variance` that was measured.

    A few cases of the `rarer` class can look steady by luck, so the scale is drawn toward 1.
    """
    ratio = variance / (auc * (1 - auc) * _auc_factor(auc, rarer, cases))
    ratio, own_df = np.where(np.isfinite(ratio), ratio, 1), rarer - 1
    ratio = np.maximum(ratio, (FEW_UNITS + own_df * ratio) / (FEW_UNITS + own_df))
    ratio = ratio * (critical(1 - level, df) / critical(1 - level)) ** 2
    ends = np.array([auc, auc])
    # The factor changes slowly, so a few rounds of Wilson's interval solve for each end.
    for _ in range(8):
        ends = wilson(auc, 1 / (ratio * _auc_factor(ends, rarer, cases)), level).clip(0, 1)
    return ends


def jeffreys(share: Array, cases: Array, level: float) -> Array:
    """Jeffreys' interval; for a share of 0 or 1, the exact one (Brown, Cai and DasGupta 2001)."""
    hits, misses, tails = share * cases, (1 - share) * cases, (1 + SIDES * level) / 2
    ends = scipy.special.betaincinv(hits + 0.5, misses + 0.5, tails)
    exact = tails[0] ** (1 / cases)
    return np.where(share == 0, [share, 1 - exact], np.where(share == 1, [exact, share], ends))


def effective_cases(
    share: Array, variance: Array, df: Array, level: float, most: Array | float
) -> Array:
    """The independent cases whose share would have as wide an interval (Korn and Graubard 1998).

    A share of 0 or 1 shows no variance, and counts each sampled unit as one case.
    """
    is_inside = np.minimum(share, 1 - share) > 1e-12
    cases = share * (1 - share) / variance * (critical(1 - level) / critical(1 - level, df)) ** 2
    return np.asarray(np.minimum(np.where(is_inside, cases, df + 1), most))


def at_an_end(value: Array, scale: Scale) -> Array:
    low, high = scale.range
    return np.asarray(np.minimum(value - low, high - value) <= 1e-12)


def from_an_end(value: Array, moments: InfluenceMoments, scale: Scale, level: float) -> Array:
    """A perfect score shows no spread, but none varies more than a share of the rarer class."""
    low, high = scale.range
    if not math.isfinite(high - low):
        return np.array([value, value])
    cases = np.fmin(moments.fewest, moments.units)
    return low + (high - low) * wilson((value - low) / (high - low), np.maximum(cases, 1), level)


def _abc_steps(moments: InfluenceMoments, level: float) -> Array:
    """How far the ends lie from the value, in standard errors."""
    normal, acceleration = critical(1 - level), np.nan_to_num(moments.third / 6)
    shifted = SIDES * normal + acceleration + (moments.curve.median_bias if moments.curve else 0)
    steps = shifted / (1 - (acceleration * shifted).clip(-1, 0.75)) ** 2
    return np.asarray(steps * critical(1 - level, moments.df) / normal)


def abc(value: Array, moments: InfluenceMoments, level: float, scale: Scale | None = None) -> Array:
    """The approximate bootstrap confidence interval of DiCiccio and Efron (1992).

    It allows for skew and curvature as the BCa bootstrap does. Student's t widens it as well.
    With a `scale`, an end that has no bound also allows for a larger unit than any that was seen.
    """
    steps, curve = _abc_steps(moments, level), moments.curve
    if scale:
        unseen = moments.unseen
        further = unseen + np.hypot(1, unseen) * _abc_steps(moments.with_unseen(), level)
        is_open = np.isinf(np.array(scale.range))[:, None] & (SIDES * unseen > 0)
        steps = np.where(is_open & (SIDES * (further - steps) > 0), further, steps)
    straight = value + steps * np.sqrt(moments.variance)
    if curve is None:
        return np.asarray(straight)
    curved = curve.along((steps * np.sqrt(moments.variance / curve.variance)).T).T
    return np.where(SIDES * (curved - value) > 0, curved, straight)
