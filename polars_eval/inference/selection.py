"""Allows for the number of models, and for the best having been picked by looking."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy

from polars_eval.inference.estimates import FEW_UNITS
from polars_eval.inference.paired import Paired, pair_variances
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import Definition

_DRAWS = 20_000
#: Past this, simulating every pair is slow, and Bonferroni's bound serves.
_MOST_SIMULATED = 100
#: With fewer draws beyond it, a tail is too thin to estimate.
_FEW = 20


def holm(p_values: Array) -> Array:
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(stepped, 1)[np.argsort(order)])


@lru_cache(maxsize=2)
def _normal(seed: int, count: int) -> Array:
    return np.random.RandomState(seed % 2**32).standard_normal((_DRAWS // 2, count)).T.copy()


class SimultaneousTests:
    """The first `count` models of `paired`, compared over all their pairs at once."""

    def __init__(self, paired: Paired, count: int, seed: int) -> None:
        self.merits: Array = paired.definition.merit(paired.estimates[:count])
        self._covariance = paired.size_covariance[:count, :count]
        self._pairs = max(count * (count - 1) // 2, 1)
        self._paired, self._seed = paired, seed

    @cached_property
    def _noise(self) -> Array:
        """Draws of the estimates' joint error: a row for each model."""
        spreads, axes = np.linalg.eigh(self._covariance)
        root = (axes * np.sqrt(np.maximum(spreads, 0))) @ axes.T
        half = root @ _normal(self._seed, len(root))
        return np.hstack([half, -half])

    @cached_property
    def _least_p(self) -> Array | None:
        """The least p-value over all pairs in each draw, where no model is better; sorted."""
        paired = self._paired
        # With few degrees of freedom, models look alike by chance. The test of folds has slack.
        is_rough = np.min(paired.freedom) < FEW_UNITS - 1 and paired.method != "corrected_t"
        if is_rough or not 2 < len(self.merits) <= _MOST_SIMULATED:
            return None
        variances, noise = pair_variances(self._covariance), self._noise[:, : _DRAWS // 2]
        real = variances > 1e-12 * np.diag(self._covariance).max()
        errors = np.sqrt(np.where(real, variances, np.inf))
        widest = np.zeros(noise.shape[1])
        for i in range(1, len(noise)):
            widest = np.maximum(widest, (np.abs(noise[:i] - noise[i]) / errors[i, :i, None]).max(0))
        return np.sort(2 * scipy.special.ndtr(-widest))

    def adjusted(self, p_values: Array) -> Array:
        ceiling = np.minimum(p_values * self._pairs, 1)
        if self._least_p is None:
            return np.asarray(ceiling)
        beyond = np.maximum(np.searchsorted(self._least_p, p_values, side="right"), _FEW)
        return np.asarray(np.clip(beyond / len(self._least_p), p_values, ceiling))

    def pair_alpha(self, alpha: float) -> float:
        """The level for one pair at which all pairs together have level `alpha`."""
        floor = alpha / self._pairs
        if self._least_p is None or alpha * len(self._least_p) < _FEW:
            return floor
        return float(np.clip(self._least_p[int(alpha * len(self._least_p))], floor, alpha))

    def optimism(self) -> float:
        """How much the best merit flatters the model that has it.

        This is the bootstrap bias correction of Tsamardinos et al. (2018) in its large-sample form:
        a winner is picked on each resample and judged on the rows left out, whose error is the
        resample's with the sign reversed.
        """
        if len(self.merits) == 1:
            return 0.0
        winners = (self.merits[:, None] + self._noise).argmax(0)
        held_out = self.merits[winners] - self._noise[winners, np.arange(_DRAWS)]
        return max(float(self.merits.max() - held_out.mean()), 0.0)

    def columns(self, reference: int | None, level: float) -> dict[str, list[Any]]:
        """The tested columns of a leaderboard. Any model beyond `count` is the naive rule."""
        paired, count, alpha = self._paired, len(self.merits), 1 - level
        definition, p_values, best = (
            paired.definition,
            paired.p_values[:count],
            int(self.merits.argmax()),
        )
        adjusted = self.adjusted(p_values[:, best])
        tied, against, pair_alpha = adjusted > alpha, best, self.pair_alpha(alpha)
        if reference is not None:
            against, others = reference, np.arange(count) != reference
            adjusted, pair_alpha = np.ones(count), alpha / max(count - 1, 1)
            adjusted[others] = holm(p_values[others, reference])
        lower, upper = paired.bounds(against, pair_alpha)
        columns = {
            "estimate": paired.estimates,
            "difference": paired.differences[:, against],
            "difference_lower": lower,
            "difference_upper": upper,
            "p_value": p_values[:, against],
            "p_adjusted": adjusted,
            "tied_with_best": tied,
            "method": np.full(count, paired.method),
        }
        if len(paired.estimates) > count:
            better = self.merits > definition.merit(paired.estimates[count])
            columns["beats_naive"] = better & (holm(p_values[:, count]) <= alpha)
            columns["naive"] = np.full(count, paired.estimates[count])
        top = paired.estimates[best]
        worse = {"higher": -1, "lower": 1, "zero": np.sign(paired.offsets[best])}[
            definition.direction
        ]
        corrected = float(np.clip(top + worse * self.optimism(), *definition.range))
        columns["selection_corrected"] = np.where(
            np.arange(count) == best, corrected, np.array(None)
        )
        return {name: values[:count].tolist() for name, values in columns.items()}


def standings(
    paired: Paired | None,
    definition: Definition,
    estimates: Array,
    names: Sequence[Any],
    *,
    reference: Any,
    level: float,
    seed: int = 0,
) -> dict[str, list[Any]]:
    """The columns of a leaderboard that can be filled. Without `paired`, nothing is tested."""
    untested = Paired("", definition, estimates, np.zeros([len(estimates)] * 2))
    place = names.index(reference) if reference in names else None
    columns = SimultaneousTests(paired or untested, len(names), seed).columns(place, level)
    if paired is None:
        columns = {k: v for k, v in columns.items() if k in ("estimate", "difference", "naive")}
    if place is None and reference is not None:
        columns = {k: v for k, v in columns.items() if not k.startswith(("difference", "p_"))}
    return columns
