"""How many rows a group normally has, in windows of each kind."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from polars_eval.inference.bounds import critical
from polars_eval.inference.units import Array

#: Volume moves with the seasons by more than any baseline shows. Only a change by this factor,
#: a little short of doubling or halving, is taken for a fault unasked.
GROSS = 1.75


def chance_of_so_few(usual: Sequence[float] | Array, rows: float, skip_below: int = 0) -> float:
    """That a group whose normal sizes are `usual` is skipped, or has under twice these rows."""
    return float(scipy.special.pdtr(max(2 * rows, skip_below, 1) - 1, usual).mean())


@dataclass(frozen=True, eq=False)
class UsualVolume:
    #: For each window of the baseline.
    rows: Array
    slots: Array

    @cached_property
    def _medians(self) -> Array:
        """For each window, that of its slot."""
        distinct, index = np.unique(self.slots, return_inverse=True)
        return np.array([np.median(self.rows[self.slots == slot]) for slot in distinct])[index]

    @cached_property
    def is_bad(self) -> Array:
        """For each window: whether it is one of a few that lie far from all others."""
        distances = np.abs(np.log1p(self.rows) - np.log1p(self._medians))
        spread = np.maximum(1.48 * np.median(distances), (self._medians + 1) ** -0.5)
        is_far = distances > np.maximum(math.log(GROSS), 6 * spread)
        return np.asarray(is_far & (10 * is_far.sum() <= len(is_far)))

    @cached_property
    def _by_slot(self) -> dict[int, Array]:
        slots, rows = self.slots[~self.is_bad], self.rows[~self.is_bad]
        return {slot: rows[slots == slot] for slot in np.unique(slots).tolist()}

    def chance_of_so_few(self, slot: int, rows: int, skip_below: int) -> float:
        if slot not in self._by_slot:
            return 1.0
        own = self._by_slot[slot]
        # A few windows of one weekday cannot show how often a group stays away.
        alike = self.rows[~self.is_bad & (2 * self._medians >= np.median(own))]
        return max(chance_of_so_few(own, rows, skip_below), float(np.mean(alike == 0)))

    @cached_property
    def _fit(self) -> tuple[dict[int, tuple[float, int]], float, int]:
        """Of log(rows), where there are any: each slot's mean and count, the spread, its df."""
        logs = {slot: np.log(own[own > 0]) for slot, own in self._by_slot.items() if own.any()}
        df = sum(len(own) - 1 for own in logs.values())
        squares = sum(own.var() * len(own) for own in logs.values())
        means = {slot: (float(own.mean()), len(own)) for slot, own in logs.items()}
        return means, math.sqrt(squares / max(df, 1)), df

    def band(self, slot: int, alpha: float, least: float) -> tuple[float, float, float] | None:
        """The normal rows, and the ends of a prediction interval a factor of `least` or more away.

        It is None where the baseline has too few such windows.
        """
        means, spread, df = self._fit
        if slot not in means or df < 3:
            return None
        centre, count = means[slot]
        normal = math.exp(centre)
        error = max(spread, normal**-0.5) * math.sqrt(1 + 1 / count)
        factor = max(least, math.exp(min(float(critical(alpha, df)) * error, 50)))
        # Few rows fall short more often than their logarithm suggests.
        fewest = normal - float(critical(alpha)) * math.sqrt(normal)
        return normal, max(min(normal / factor, fewest), 0), normal * factor
