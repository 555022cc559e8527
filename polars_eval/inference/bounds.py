"""The ways to put an interval around one estimate, and the signs that it cannot be trusted."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import scipy

from polars_eval.formulas.definition import Definition
from polars_eval.inference.sample import Array, Sample, gradient, resampled_sums
from polars_eval.statistics.sums import Extreme

FEW_UNITS = 30
FEW_OF_A_CLASS = 20
#: Tails are heavy when the kurtosis is above the first, and fewer units than the second carry the
#: variance. The squares of normal errors have a kurtosis of 15.
_KURTOSIS, _CARRIERS = 35, 25
#: Studentizing needs a sum for each pair of terms.
_MOST_TERMS = 8


@dataclass(frozen=True)
class Bounds:
    lower: float | None
    upper: float | None
    method: str
    reliability_flags: tuple[str, ...] = ()

    def around(self, estimate: float, definition: Definition) -> Bounds:
        """These bounds, within the metric's range and either side of the estimate."""
        if self.lower is None or self.upper is None or not math.isfinite(self.lower + self.upper):
            return Bounds(None, None, self.method, tuple({*self.reliability_flags, "small_sample"}))
        low, high = definition.range
        lower, upper = min(max(self.lower, low), estimate), max(min(self.upper, high), estimate)
        return Bounds(float(lower), float(upper), self.method, self.reliability_flags)


def critical(alpha: float, freedom: float = math.inf) -> float:
    """The two-sided critical value of Student's t, or of the normal law."""
    special = scipy.special
    finite = math.isfinite(freedom)
    return -float(special.stdtrit(freedom, alpha / 2) if finite else special.ndtri(alpha / 2))


def reliability_flags(sample: Sample) -> tuple[str, ...]:
    found = []
    if sample.units.cases < FEW_UNITS or min(sample.classes or [math.inf]) < FEW_OF_A_CLASS:
        found.append("small_sample")
    if any(isinstance(s, Extreme) for s in sample.compiled.reads):
        found.append("heavy_tails")
    elif sample.compiled.metric.definition.kind == "numbers" and sample.influence is not None:
        squares = (sample.influence / (np.abs(sample.influence).max() or 1)) ** 2
        carriers = sample.units.total(squares) ** 2 / (sample.units.total(squares**2) or 1)
        if 0 < carriers < min(_CARRIERS, sample.units.cases / _KURTOSIS):
            found.append("heavy_tails")
    return tuple(found)


def wilson(share: float, cases: float, level: float) -> Bounds:
    spread = critical(1 - level) ** 2 / cases
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * max(share * (1 - share), 0) + spread**2 / 4) / (1 + spread)
    return Bounds(centre - half, centre + half, "wilson")


def delong(sample: Sample, level: float, *, plain: bool) -> Bounds:
    """`plain` is the textbook interval. On the logit scale it holds its level near 0 and 1."""
    assert sample.classes is not None
    error, scale, found = sample.standard_error, sample.auc_slope, reliability_flags(sample)
    if error is None or min(sample.classes) < 2:
        return Bounds(None, None, "delong", found)
    half, area = critical(1 - level) * error / scale, (sample.estimate + scale - 1) / scale
    if area in (0, 1):
        found = tuple({*found, "small_sample"})
    if plain:
        ends = [area - half, area + half]
    elif area in (0, 1):
        # DeLong's variance is 0 here, but no AUC varies more than a share of the rarer class.
        share = wilson(area, min(sample.classes), level)
        ends = [share.lower or 0.0, share.upper or 0.0]
    else:
        steps = np.array([-half, half]) / (area * (1 - area))
        ends = list(scipy.special.expit(scipy.special.logit(area) + steps))
    return Bounds(ends[0] * scale - scale + 1, ends[1] * scale - scale + 1, "delong", found)


def _studentized(sample: Sample) -> Array:
    """The error of each resample over its own standard error."""
    varying = np.flatnonzero(sample.term_errors)
    centred, units = sample.centred[varying], sample.units
    first, second = np.triu_indices(len(varying))
    terms = [np.ones(units.count), *centred, *(centred[first] * centred[second])]
    batches, values, ratios = sample.draws.batches(units.count), [], []
    for drawn in (resampled_sums(terms, units, plan) for plan in batches):
        cases, shifts, products = np.split(drawn, [1, 1 + len(varying)], axis=1)
        sums = cases * (sample.sums / units.cases)
        sums[:, varying] += shifts
        slopes = gradient(sample.formula, sums, sample.term_errors)[:, varying]
        pairs = slopes[:, first] * slopes[:, second] * np.where(first == second, 1, 2)
        values.append(sample.formula(sums))
        with np.errstate(all="ignore"):
            variance = (pairs * products).sum(1) - (slopes * shifts).sum(1) ** 2 / cases[:, 0]
            ratios.append((values[-1] - sample.estimate) / np.sqrt(variance))
    # A paired test of the same sample need not draw them again.
    sample.__dict__.setdefault("replicates", np.concatenate(values))
    return np.concatenate(ratios)


def _acceleration(sample: Sample) -> float:
    total, influence = sample.units.total, sample.influence
    if influence is None:
        if sample.units.frequency is not None:
            return 0.0
        left = sample.jackknife()
        left = left[~np.isnan(left)]
        total, influence = np.sum, left.sum() / max(len(left), 1) - left  # type: ignore[assignment]
    scaled = influence / (np.abs(influence).max(initial=0) or 1)
    return float(total(scaled**3) / (6 * total(scaled**2) ** 1.5 or 1))


def bootstrap(sample: Sample, level: float) -> Bounds:
    """Studentized for errors and losses, whose skew defeats other intervals; otherwise BCa."""
    found, tails = reliability_flags(sample), np.array([1 - level, 1 + level]) / 2
    if sample.units.cases < 2:
        return Bounds(None, None, "bootstrap", found)
    losses = sample.compiled.metric.definition.kind in ("numbers", "probabilities")
    if losses and sample.influence is not None and len(sample.terms) <= _MOST_TERMS:
        error = math.sqrt(sample.units.total(sample.influence**2))
        ratios = _studentized(sample) if error else np.array([np.nan])
        if np.isfinite(ratios).mean() > 0.995:
            high, low = sample.estimate - np.quantile(ratios[np.isfinite(ratios)], tails) * error
            return Bounds(low, high, "bootstrap", found)
    values = sample.replicates[~np.isnan(sample.replicates)]
    defined = len(values) / len(sample.replicates)
    if defined < 0.5:
        return Bounds(None, None, "bootstrap", found)
    if defined < 0.99 or (not losses and np.ptp(values) == 0):
        found = tuple({*found, "small_sample"})
    tied = np.isclose(values, sample.estimate, rtol=1e-12, atol=0)
    below = (((values < sample.estimate) & ~tied).sum() + (tied.sum() + 1) / 2) / (len(values) + 1)
    bias = scipy.special.ndtri(below)
    shifted = bias + scipy.special.ndtri(tails)
    stretch = np.maximum(1 - _acceleration(sample) * shifted, 0.1)
    low, high = np.quantile(values, scipy.special.ndtr(bias + shifted / stretch))
    return Bounds(low, high, "bootstrap", found)
