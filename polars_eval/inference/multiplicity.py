"""Allows for the number of tests, and for the best having been picked by looking."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from polars_eval.core.flags import FEW_UNITS
from polars_eval.inference.bounds import p_value_of
from polars_eval.inference.paired import Paired
from polars_eval.inference.units import Array
from polars_eval.inference.variance import pair_variances

_DRAWS = 20_000
#: Past this, simulating every pair is slow, and Bonferroni's bound serves.
_MOST_SIMULATED = 100
#: With fewer draws beyond it, a tail is too thin to estimate.
_FEW_DRAWS = 20


def adjust(p_values: Any, method: Literal["holm", "bonferroni"], tests: Any = None) -> Array:
    """P-values that hold for a whole family of tests, by Bonferroni or by Holm (1979).

    The family is those of `p_values` that are not NaN, unless `tests` gives its size.
    """
    p_values = np.asarray(p_values, float)
    tests = (~np.isnan(p_values)).sum() if tests is None else np.maximum(tests, 1)
    if method == "bonferroni":
        return np.asarray(np.minimum(p_values * tests, 1))
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * (tests - np.arange(len(order))))
    return np.asarray(np.minimum(stepped, 1)[np.argsort(order)])


def adjusted_alpha(alpha: Any, tests: Any) -> Any:
    """The level of each test at which all together have level `alpha`, by Bonferroni."""
    return alpha / (tests + (tests == 0))


@lru_cache(maxsize=2)
def _normal(seed: int, count: int) -> Array:
    return np.random.RandomState(seed % 2**32).standard_normal((_DRAWS // 2, count)).T.copy()


class MaxT:
    """All pairs of the first `count` models, by their joint law (Westfall and Young 1993)."""

    def __init__(self, paired: Paired, count: int, seed: int) -> None:
        self._merits: Array = paired.scale.merit(paired.estimates[:count])
        self._covariance = paired.merit_covariance[:count, :count]
        self._pairs = count * (count - 1) // 2
        self._paired, self._seed = paired, seed

    @cached_property
    def _errors(self) -> Array:
        """Draws of the estimates' joint error: a row for each model."""
        eigenvalues, axes = np.linalg.eigh(self._covariance)
        root = (axes * np.sqrt(np.maximum(eigenvalues, 0))) @ axes.T
        half = root @ _normal(self._seed, len(root))
        return np.hstack([half, -half])

    @cached_property
    def _least_p(self) -> Array | None:
        """The least p-value over all pairs in each draw, where no model is better; sorted."""
        # With few degrees of freedom, models look alike by chance.
        is_rough = (
            self._paired.df.min() < FEW_UNITS - 1 and not self._paired.covariance.is_conservative
        )
        if is_rough or not 2 < len(self._merits) <= _MOST_SIMULATED:
            return None
        variances, errors = pair_variances(self._covariance), self._errors[:, : _DRAWS // 2]
        real = variances > 1e-12 * np.diag(self._covariance).max()
        standard_errors = np.sqrt(np.where(real, variances, np.inf))
        largest = np.zeros(errors.shape[1])
        for i in range(1, len(errors)):
            ratios = np.abs(errors[:i] - errors[i]) / standard_errors[i, :i, None]
            largest = np.maximum(largest, ratios.max(0))
        return np.sort(p_value_of(largest))

    def adjust(self, p_values: Array) -> Array:
        ceiling = adjust(p_values, "bonferroni", self._pairs)
        if self._least_p is None:
            return ceiling
        beyond = np.maximum(np.searchsorted(self._least_p, p_values, side="right"), _FEW_DRAWS)
        return np.asarray(np.clip(beyond / len(self._least_p), p_values, ceiling))

    def adjusted_alpha(self, alpha: float) -> float:
        """The level for one pair at which all pairs together have level `alpha`."""
        floor: float = adjusted_alpha(alpha, self._pairs)
        if self._least_p is None or alpha * len(self._least_p) < _FEW_DRAWS:
            return floor
        return float(np.clip(self._least_p[int(alpha * len(self._least_p))], floor, alpha))

    def optimism(self) -> float:
        """How much the best merit flatters the model that has it.

        This is the bootstrap bias correction of Tsamardinos et al. (2018) in its large-sample form:
        a winner is picked on each resample and judged on the rows left out, whose error is the
        resample's with the sign reversed.
        """
        if len(self._merits) == 1:
            return 0.0
        winners = (self._merits[:, None] + self._errors).argmax(0)
        held_out = self._merits[winners] - self._errors[winners, np.arange(_DRAWS)]
        return max(float(self._merits.max() - held_out.mean()), 0.0)
