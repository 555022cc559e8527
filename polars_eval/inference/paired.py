"""For each pair of models on the same rows, the noise in their difference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from polars_eval.inference.bounds import critical
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import Definition


def pair_variances(covariance: Array, sign: int = -1) -> Array:
    """Of each pair's difference, or with a `sign` of 1 of its sum."""
    own = np.diag(covariance)
    return np.asarray(own[:, None] + own + 2 * sign * covariance)


@dataclass(frozen=True)
class Paired:
    method: str
    definition: Definition
    estimates: Array
    #: Of the estimates, as they would vary on new rows.
    covariance: Array
    #: One for all, or one for each pair.
    freedom: float | Array = math.inf
    #: Covariances for the tests to use in its place. Each variance is the largest that they give.
    tested: Sequence[Array] = ()
    #: A factor on the variance of each difference.
    rescale: Array | None = None
    #: The standard error of each model alone, where it does not follow from those.
    alone: Array | None = None
    #: The most by which noise alone is expected to raise each estimate.
    bias: Array | None = None
    #: For McNemar's test, the share of cases that one has right and the other wrong, and the cases.
    discordant: tuple[Array, float] | None = None

    @property
    def _is_best_at_zero(self) -> bool:
        return self.definition.direction == "zero"

    @cached_property
    def offsets(self) -> Array:
        """The estimates, from any target."""
        return self.estimates - self.definition.target

    @cached_property
    def size_covariance(self) -> Array:
        """That of what is compared: the estimates, or their distances from 0 where 0 is best."""
        signs = np.where(self._is_best_at_zero & (self.offsets < 0), -1, 1)
        return np.asarray(self.covariance * signs * signs[:, None])

    def _combined(self, sign: int) -> tuple[Array, Array]:
        """Each pair's difference or sum, and its standard error."""
        values = self.offsets[:, None] + sign * self.offsets
        values = np.where(np.abs(values) <= 1e-13 * np.abs(self.estimates), 0.0, values)
        variances = np.max([pair_variances(c, sign) for c in self.tested or [self.covariance]], 0)
        rescale = 1 if self.rescale is None else self.rescale
        return values, np.sqrt(np.maximum(variances * rescale, 0))

    @cached_property
    def _contrasts(self) -> list[tuple[Array, Array]]:
        """Two values are equally far from 0 if their difference is 0, or if their sum is."""
        return [self._combined(sign) for sign in ((-1, 1) if self._is_best_at_zero else (-1,))]

    @property
    def own_errors(self) -> Array:
        if self.alone is not None:
            return self.alone
        variances = np.max([np.diag(c) for c in self.tested or [self.covariance]], 0)
        return np.asarray(np.sqrt(variances.clip(0)))

    @cached_property
    def _slack(self) -> Array:
        return np.zeros(len(self.estimates)) if self.bias is None else self.bias

    @cached_property
    def differences(self) -> Array:
        return _gap([values for values, _ in self._contrasts])

    @cached_property
    def p_values(self) -> Array:
        """Where 0 is best, both contrasts must be real (Berger's intersection-union test)."""
        if self.discordant:
            only = np.rint(self.discordant[0] * self.discordant[1])
            fewer, more = np.minimum(only, only.T), np.maximum(only, only.T)
            tails = scipy.special.betainc(np.maximum(more, 1), fewer + 1, 0.5)
        else:
            slack = np.where(self.differences > 0, self._slack[:, None], self._slack)
            gaps = [
                ((np.abs(values) - slack).clip(0), errors) for values, errors in self._contrasts
            ]
            ratios = np.min([np.where(gap > 0, gap / errors, 0) for gap, errors in gaps], 0)
            tails = scipy.special.stdtr(self.freedom, -ratios)
        return np.where(self.differences == 0, 1.0, np.minimum(2 * tails, 1))

    def bounds(self, j: int, alpha: float) -> Array:
        """The lower and the upper ends of each model minus model `j`."""
        reach = critical(alpha, np.broadcast_to(self.freedom, self.covariance.shape)[:, j])
        ends = [
            np.array([values[:, j] - reach * errors[:, j], values[:, j] + reach * errors[:, j]])
            for values, errors in self._contrasts
        ]
        corners = (
            ends[0]
            if len(ends) == 1
            else np.array([_gap([a, b]) for a in ends[0] for b in ends[1]])
        )
        others = np.arange(len(self.estimates)) != j
        lower = corners.min(0) - self._slack * others
        upper = corners.max(0) + self._slack[j] * others
        if self.discordant:
            # Widened to the exact interval, it cannot exclude 0 while the exact test does not.
            shares, cases = self.discordant
            wins, losses = np.rint(shares[:, j] * cases), np.rint(shares[j] * cases)

            def least(wins: Array, losses: Array) -> Array:
                share = np.where(wins > 0, scipy.special.betaincinv(wins, losses + 1, alpha / 2), 0)
                return np.asarray((2 * share - 1) * (shares[:, j] + shares[j]))

            lower, upper = (
                np.minimum(lower, least(wins, losses)),
                np.maximum(upper, -least(losses, wins)),
            )
        return np.array([lower, upper])

    def with_constant(self, value: float) -> Paired:
        """With one more model, whose value does not vary."""
        return replace(
            self,
            estimates=np.append(self.estimates, value),
            covariance=np.pad(self.covariance, (0, 1)),
            tested=[np.pad(each, (0, 1)) for each in self.tested],
            rescale=None
            if self.rescale is None
            else np.pad(self.rescale, (0, 1), constant_values=1),
            bias=np.append(self._slack, 0),
        )


def _gap(contrasts: Sequence[Array]) -> Array:
    """From a - b, itself; from that and a + b, |a| - |b|."""
    if len(contrasts) == 1:
        return contrasts[0]
    signs = np.sign(contrasts[0]) * np.sign(contrasts[1])
    return np.asarray(signs * np.abs(contrasts).min(0) + 0.0)


def covariance_of(replicates: Array) -> Array:
    """From a row of resampled values for each model. NaN if most resamples leave one undefined."""
    defined = replicates[:, ~np.isnan(replicates).any(0)]
    enough = 2 * defined.shape[1] > replicates.shape[1]
    return np.atleast_2d(np.cov(defined)) if enough else np.full([len(replicates)] * 2, np.nan)
