"""Paired tests: for each pair of models on the same rows, the noise in their difference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from polars_eval.families.labels import Labels
from polars_eval.formulas.definition import Definition
from polars_eval.inference.bounds import critical
from polars_eval.inference.sample import Array, Sample


def pair_variances(covariance: Array) -> Array:
    own = np.diag(covariance)
    return np.asarray(own[:, None] + own - 2 * covariance)


@dataclass(frozen=True)
class Paired:
    method: str
    definition: Definition
    estimates: Array
    #: Of the estimates, as they would vary on new rows.
    covariance: Array
    freedom: float = math.inf
    #: The variance of each difference, where it does not follow from `covariance`.
    variances: Array | None = None
    #: For McNemar's test, the share of cases that one has right and the other wrong, and the cases.
    discordant: tuple[Array, float] | None = None

    @cached_property
    def sizes(self) -> Array:
        """What is compared: the estimates, or their distance from 0 where 0 is best."""
        return np.abs(self.estimates) if self.definition.direction == "zero" else self.estimates

    @cached_property
    def size_covariance(self) -> Array:
        signs = np.where(self.sizes == self.estimates, 1, -1)
        return np.asarray(self.covariance * signs * signs[:, None])

    @cached_property
    def differences(self) -> Array:
        gaps = self.sizes[:, None] - self.sizes
        return np.where(np.abs(gaps) <= 1e-13 * np.abs(self.sizes), 0.0, gaps)

    @cached_property
    def errors(self) -> Array:
        given = self.variances
        variances = pair_variances(self.size_covariance) if given is None else given
        return np.asarray(np.sqrt(np.maximum(variances, 0)))

    @cached_property
    def p_values(self) -> Array:
        special = scipy.special
        if self.discordant:
            only = np.rint(self.discordant[0] * self.discordant[1])
            fewer, more = np.minimum(only, only.T), np.maximum(only, only.T)
            tails = special.betainc(np.maximum(more, 1), fewer + 1, 0.5)
        else:
            with np.errstate(all="ignore"):
                ratios = -np.abs(self.differences) / self.errors
            finite = math.isfinite(self.freedom)
            tails = special.stdtr(self.freedom, ratios) if finite else special.ndtr(ratios)
        return np.where(self.differences == 0, 1.0, np.minimum(2 * tails, 1))

    def bounds(self, i: int, j: int, alpha: float) -> tuple[float, float]:
        """The interval of model `i` minus model `j`."""
        half = critical(alpha, self.freedom) * self.errors[i, j]
        lower, upper = self.differences[i, j] - half, self.differences[i, j] + half
        if self.discordant:
            # Widened to the exact interval, it cannot exclude 0 while the exact test does not.
            shares, cases = self.discordant
            pairs = shares[i, j] + shares[j, i]

            def least(wins: float, losses: float) -> float:
                share = scipy.special.betaincinv(wins, losses + 1, alpha / 2) if wins else 0
                return float((2 * share - 1) * pairs)

            only_i, only_j = round(shares[i, j] * cases), round(shares[j, i] * cases)
            lower, upper = min(lower, least(only_i, only_j)), max(upper, -least(only_j, only_i))
        return float(lower), float(upper)

    def with_constant(self, value: float) -> Paired:
        """With one more model, whose value does not vary."""
        covariance, variances = np.pad(self.covariance, (0, 1)), self.variances
        if variances is not None:
            inflation = variances.sum() / (pair_variances(self.covariance).sum() or math.inf)
            variances = pair_variances(covariance) * max(inflation, 1)
            variances[:-1, :-1] = self.variances
        estimates = np.append(self.estimates, value)
        return replace(self, estimates=estimates, covariance=covariance, variances=variances)


def _start(samples: Sequence[Sample]) -> tuple[Definition, Array]:
    return samples[0].compiled.metric.definition, np.array([s.estimate for s in samples])


def influences(samples: Sequence[Sample]) -> Array | None:
    each = [sample.influence for sample in samples]
    return None if any(influence is None for influence in each) else np.array(each)


def from_replicates(definition: Definition, estimates: Array, replicates: Array) -> Paired:
    defined = replicates[:, ~np.isnan(replicates).any(0)]
    enough = 2 * defined.shape[1] > replicates.shape[1]
    covariance = np.atleast_2d(np.cov(defined)) if enough else np.full([len(estimates)] * 2, np.nan)
    return Paired("bootstrap", definition, estimates, covariance)


def independent(samples: Sequence[Sample]) -> Paired:
    """For rows or clusters that were sampled independently."""
    first, units = samples[0], samples[0].units
    definition, estimates = _start(samples)
    freedom = math.inf if units.of_row is None else units.count - 1
    if first.auc_slope:
        each = influences(samples)
        assert each is not None
        return Paired("delong", definition, estimates, units.covariance(each), freedom)
    counted = first.weights if units.frequency is not None else np.ones(first.rows.height)
    plain = units.of_row is None and np.array_equal(first.weights, np.rint(counted))
    if definition.counts_matches and plain:
        inputs = [(s, s.compiled.inputs) for s in samples if isinstance(s.compiled.inputs, Labels)]
        right = np.array([s.column(x.actual == x.predicted) for s, x in inputs])
        both = (right * counted) @ right.T / units.cases
        covariance = (both - np.outer(estimates, estimates)) / units.cases
        discordant = np.diag(both)[:, None] - both, units.cases
        return Paired("mcnemar", definition, estimates, covariance, discordant=discordant)
    found = from_replicates(definition, estimates, np.array([s.replicates for s in samples]))
    return replace(found, freedom=freedom)


def long_run(series: Array, horizon: int, *, tapered: bool) -> Array:
    """The covariance of the sums of centred series, which are correlated up to `horizon` - 1 apart.

    It has the small-sample correction of Harvey, Leybourne and Newbold (1997).
    """
    length, covariance = series.shape[1], series @ series.T
    for lag in range(1, horizon):
        lagged = series[:, lag:] @ series[:, :-lag].T
        covariance += (lagged + lagged.T) * (1 - tapered * lag / horizon)
    return np.asarray(covariance * length / ((length - horizon) * (length - horizon + 1) / length))


def _losses(samples: Sequence[Sample]) -> tuple[Array, float] | None:
    """Where models differ in one sum alone: its terms, and the metric's mean slope in it."""
    if not all(sample.is_smooth for sample in samples):
        return None
    terms = np.array([sample.terms for sample in samples])
    own = np.flatnonzero((terms != terms[0]).any(axis=(0, 2)))
    if len(own) != 1:
        return None
    return terms[:, own[0]], float(np.mean([sample.slopes[own[0]] for sample in samples]))


def diebold_mariano(samples: Sequence[Sample], series: Array, horizon: int) -> Paired:
    """For samples whose units are times, and whose influences are `series`."""
    definition, estimates = _start(samples)
    if definition.direction == "zero":
        covariance = long_run(series, horizon, tapered=True)
        return Paired("diebold_mariano", definition, estimates, covariance, series.shape[1] - 1)
    rescale = 1.0
    if losses := _losses(samples):
        # The test is of the loss itself, so that mse, rmse and r2 agree.
        terms, slope = losses
        series = (terms - terms.mean(1, keepdims=True)) * slope
        sums = terms.sum(1) * slope
        with np.errstate(all="ignore"):
            secants = (estimates[:, None] - estimates) / (sums[:, None] - sums)
        rescale = np.where(np.isfinite(secants) & (secants != 0), secants, 1) ** 2  # type: ignore[assignment]
    covariance = long_run(series, horizon, tapered=True)
    plain = pair_variances(long_run(series, horizon, tapered=False))
    variances = np.where(plain > 0, plain, pair_variances(covariance)) * rescale
    freedom = series.shape[1] - 1
    return Paired("diebold_mariano", definition, estimates, covariance, freedom, variances)


def fold_inflation(folds: int, test_share: float) -> float:
    """Nadeau and Bengio's (2003) factor on the variance of a mean over overlapping folds."""
    return 1 + folds * test_share / (1 - test_share)


def corrected_t(definition: Definition, values: Array, inflation: float) -> Paired:
    """`values` has a row for each model and a column for each fold."""
    folds = values.shape[1]
    covariance = np.atleast_2d(np.cov(values)) / folds
    plain = Paired("corrected_t", definition, values.mean(1), covariance, folds - 1)
    return replace(plain, variances=pair_variances(plain.size_covariance) * inflation)
