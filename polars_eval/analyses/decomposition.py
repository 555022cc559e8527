"""Splits a change into a shift in the mix of segments and changes within them (Kitagawa 1955)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_eval.inference.bounds import critical, deviate_of, p_value_of
from polars_eval.inference.contrasts import difference_error
from polars_eval.inference.multiplicity import adjust
from polars_eval.inference.units import Array
from polars_eval.inference.variance import satterthwaite


@dataclass(frozen=True)
class Period:
    """Each array has a value for each segment, and is NaN where the segment has none."""

    #: The metric over all segments.
    whole: float
    share: Array
    share_error: Array
    value: Array
    standard_error: Array
    #: The number of things sampled.
    units: Array
    #: The degrees of freedom of each standard error, where the design leaves fewer than those.
    design_df: Array | float = math.inf

    @property
    def df(self) -> Array:
        return np.asarray(np.fmin(self.units - 1, self.design_df))

    @cached_property
    def variance(self) -> Array:
        """A small segment that looks steady by luck is taken to vary as the others do."""
        known = np.isfinite(self.standard_error)
        usual = (self.standard_error**2 * self.units * self.share)[known].sum() / self.share[
            known
        ].sum()
        return np.where(
            np.isnan(self.value), np.nan, np.fmax(self.standard_error**2, usual / self.units)
        )


def _of_others(values: Array, variances: Array, shares: Array) -> tuple[Array, Array]:
    """For each segment, the mean of the others, and its variance."""
    shares = np.where(np.isnan(values + variances), 0, shares)
    parts, squares = np.nan_to_num(shares * values), np.nan_to_num(shares**2 * variances)
    rest = np.where(shares.sum() - shares > 1e-12, shares.sum() - shares, np.nan)
    return (parts.sum() - parts) / rest, (squares.sum() - squares).clip(0) / rest**2


def _deviates(amounts: Array, variances: Array, df: Array) -> Array:
    """From Student's t, the normal deviates that are as rare."""
    ratios = np.where(amounts == 0, 0, amounts / np.sqrt(variances))
    return np.asarray(deviate_of(p_value_of(ratios, df)) * np.sign(ratios))


@dataclass(frozen=True)
class Decomposition:
    """The change, split by the segments of one feature."""

    before: Period
    now: Period

    @property
    def change(self) -> float:
        return self.now.whole - self.before.whole

    @cached_property
    def _values(self) -> Array:
        """A segment with a value in one period alone is taken to have it in both."""
        both = np.array([self.before.value, self.now.value])
        return np.where(np.isnan(both), both[::-1], both)

    @property
    def shares(self) -> Array:
        return np.asarray((self.before.share + self.now.share) / 2)

    @cached_property
    def mix(self) -> Array:
        """Centred, so that a segment counts by how it differs from the whole."""
        excess = self._values.mean(0) - (self.before.whole + self.now.whole) / 2
        return np.asarray(np.nan_to_num((self.now.share - self.before.share) * excess) + 0.0)

    @cached_property
    def within(self) -> Array:
        return np.asarray(np.nan_to_num(self.shares * (self._values[1] - self._values[0])) + 0.0)

    @property
    def remainder(self) -> float:
        """What is left where the metric is no mean of its segments."""
        left = self.change - self.mix.sum() - self.within.sum()
        return (
            float(left)
            if abs(left) > 1e-9 * max(abs(self.now.whole), abs(self.before.whole))
            else 0.0
        )

    @cached_property
    def _moves(self) -> tuple[Array, Array]:
        """How far each segment's value moved, and the variance of that."""
        now, before = self.now, self.before
        error = difference_error(
            np.sqrt(now.variance), now.units, np.sqrt(before.variance), before.units
        )
        return now.value - before.value, error**2

    def lies_between(self, alpha: float) -> bool:
        """Whether the segments moved, on average, clearly less than half as far as the whole."""
        moved, variance = self._moves
        shares = np.where(np.isnan(moved + variance), 0, self.shares)
        mean = np.nansum(shares * moved) / shares.sum()
        error = np.sqrt(np.nansum(shares**2 * variance)) / shares.sum()
        is_clear = abs(self.change - mean) > critical(alpha) * error
        return bool(is_clear and min(1 - mean / self.change, self.remainder / self.change) >= 0.5)

    def _within_deviates(self) -> Array:
        """A segment must have moved, and by more than the others did."""
        moved, variance = self._moves
        moved = np.where(np.isclose(self.now.value, self.before.value, 1e-12, 0), 0, moved)
        others, their_variance = _of_others(moved, variance, self.shares)
        df = satterthwaite(*((each.variance, each.df) for each in (self.now, self.before)))
        own = _deviates(moved, variance, df)
        excess = _deviates(moved - others, variance + their_variance, df)
        return np.asarray(np.minimum(np.abs(own), (excess * np.sign(own)).clip(0)))

    def _mix_deviates(self) -> Array:
        """A segment's share must have moved, and its value must differ from the others'."""
        before, now, excesses = self.before, self.now, []
        spread = now.share_error**2 + before.share_error**2
        df = satterthwaite(*((each.share_error**2, np.nanmax(each.df)) for each in (now, before)))
        shift = _deviates(now.share - before.share, spread, df)
        for period in (before, now):
            others, variance = _of_others(period.value, period.variance, period.share)
            excesses.append(_deviates(period.value - others, period.variance + variance, period.df))
        larger = np.where(now.units > before.units, excesses[1], excesses[0])
        return np.asarray(np.minimum(np.abs(shift), np.abs(larger)))

    @cached_property
    def deviates(self) -> Array:
        """A row for `mix`, and one for `within`."""
        return np.array([self._mix_deviates(), self._within_deviates()])


@dataclass(frozen=True)
class Causes:
    """Each array has a value for each segment of all features, in their order."""

    p_adjusted: Array
    #: "mix", "within", or "" where neither holds up.
    kind: Array
    #: The share of the change that the segment accounts for in that way.
    part: Array
    #: The indices of the segments, likeliest cause first.
    order: Array

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, features: Sequence[Decomposition], alpha: float) -> Causes:
        deviates = np.hstack([each.deviates for each in features])
        parts = np.hstack([np.array([each.mix, each.within]) / each.change for each in features])
        adjusted = adjust(p_value_of(deviates), "bonferroni")
        holds, parts = adjusted <= alpha, np.nan_to_num(parts).clip(-1, 1)
        # A shift that is measured precisely may yet be too small to matter.
        merits = np.nan_to_num(deviates, nan=1e-9) * parts
        chosen = (
            np.where(holds[0] == holds[1], merits[1] >= merits[0], holds[1]).astype(int),
            np.arange(parts.shape[1]),
        )
        kind = np.where(holds[chosen], np.array(["mix", "within"])[chosen[0]], "")
        order = np.lexsort([-merits[chosen], ~(holds[chosen] & (parts[chosen] > 0))])
        return cls(np.fmin(*adjusted), kind, parts[chosen], order)
