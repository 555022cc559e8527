"""Intervals in closed form, for all groups at once. Each gives a row of lower and of upper ends."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy

from polars_eval.inference.noise import Noise, unbiased
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import Definition

SIDES = np.array([[-1.0], [1.0]])


def critical(alpha: Any, freedom: Any = math.inf) -> Any:
    """The two-sided critical value of Student's t, or of the normal law."""
    return -scipy.special.stdtrit(freedom, alpha / 2)


def freedom_of(noise: Noise) -> Array:
    """Satterthwaite's degrees of freedom: few, where a few units make up the variance."""
    carried = 2 / np.maximum(noise.fourth - 1 / noise.units, 0)
    # Counts have no fourth moment at hand, but their noise is mostly that of the rarer class.
    carried = np.where(np.isnan(noise.fourth), noise.fewest - 1, carried)
    return np.asarray(np.fmin(noise.units - 1, carried).clip(1))


def jeffreys(share: Array, cases: Array, level: float) -> Array:
    """For a share of 0 or 1, the exact bound (Brown, Cai and DasGupta 2001)."""
    hits, misses, tails = share * cases, (1 - share) * cases, (1 + SIDES * level) / 2
    ends = scipy.special.betaincinv(hits + 0.5, misses + 0.5, tails)
    exact = tails[0] ** (1 / cases)
    return np.where(share == 0, [share, 1 - exact], np.where(share == 1, [exact, share], ends))


def wilson(share: Array, cases: Array, level: float) -> Array:
    spread = critical(1 - level) ** 2 / cases
    centre = (share + spread / 2) / (1 + spread)
    half = np.sqrt(spread * (share * (1 - share)).clip(0) + spread**2 / 4) / (1 + spread)
    return np.asarray(centre + SIDES * half)


def rescaled(value: Array, half: Array, definition: Definition) -> Array:
    """Symmetric on the scale that opens the metric's range: the logit, or the logarithm."""
    low, high = definition.range
    if math.isfinite(high - low):
        share = (value - low) / (high - low)
        steps = SIDES * half / (high - low) / (share * (1 - share))
        return np.asarray(
            low + (high - low) * scipy.special.expit(scipy.special.logit(share) + steps)
        )
    if math.isfinite(low):
        return np.asarray(low + (value - low) * np.exp(SIDES * half / (value - low)))
    return np.asarray(value + SIDES * half)


def at_an_end(value: Array, definition: Definition) -> Array:
    low, high = definition.range
    return np.asarray(np.minimum(value - low, high - value) <= 1e-12)


def from_an_end(value: Array, noise: Noise, definition: Definition, level: float) -> Array:
    """A perfect score shows no spread, but none varies more than a share of the rarer class."""
    low, high = definition.range
    if not math.isfinite(high - low):
        return np.array([value, value])
    cases = np.fmin(noise.fewest, noise.units)
    return low + (high - low) * wilson((value - low) / (high - low), np.maximum(cases, 1), level)


def abc(value: Array, noise: Noise, level: float) -> Array:
    """The approximate bootstrap confidence interval of DiCiccio and Efron (1992).

    It allows for skew and curvature as the BCa bootstrap does. Student's t widens it as well.
    """
    normal, acceleration = critical(1 - level), np.nan_to_num(noise.third / 6)
    shifted = SIDES * normal + acceleration + (noise.curve.median_bias if noise.curve else 0)
    steps = shifted / (1 - (acceleration * shifted).clip(-1, 0.75)) ** 2
    steps *= critical(1 - level, freedom_of(noise)) / normal
    straight = value + steps * np.sqrt(noise.variance)
    if noise.curve is None:
        return np.asarray(straight)
    curved = noise.curve.along((steps * np.sqrt(unbiased(noise.units))).T).T
    return np.where(SIDES * (curved - value) > 0, curved, straight)
