"""One estimate against another from other rows: two groups, two splits, or two periods."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.inference.bounds import SIDES, critical, jeffreys, p_value_of
from polars_eval.inference.estimates import Estimates, Method, Resampled, estimate
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.units import Array

#: The normal deviates at which intervals are worked out. Others are interpolated.
_DEVIATES = np.array([0, 1, 1.5, 1.96, 2.5, 3, 3.5, 4, 5, 6])
_LEVELS = (1 - p_value_of(_DEVIATES[1:])).tolist()
#: The degrees of freedom that a borrowed variance counts for.
_BORROWED = 10


def for_contrasts(
    sample: Sample, metric: int = 0, method: Method = "auto", resampled: Resampled = "rough"
) -> Estimates:
    """Estimates with the intervals that a `Contrast` reads. It has its own rule for long tails."""
    return estimate(sample, metric, _LEVELS, method, resampled, unseen=False)


def mover(one: Any, other: Any, correlation: Any = 0.0) -> Any:
    """The half-width of a difference, from those of its two sides (Zou and Donner 2008)."""
    return np.sqrt(np.maximum(one**2 + other**2 - 2 * correlation * one * other, 0))


@np.errstate(all="ignore")
def ratio_of(value: Any, other: Any) -> Array:
    """There is no ratio of a negative value, nor over 0."""
    return np.where((value >= 0) & (other > 0), np.divide(value, other), np.nan)


def difference_error(error: Any, units: Any, other_error: Any, other_units: Any) -> Any:
    """The standard error of a difference, where only each side's own and its size are known.

    That is all that a baseline stores. Without their skew, a small sample that did well by luck
    also looks steady, so this is the larger of Welch's standard error and the pooled one.
    """
    welch = error**2 + other_error**2
    pooled = error**2 * units / other_units + other_error**2 * other_units / units
    # The larger of two, in a form that is quick on numbers and on arrays alike.
    return ((welch + pooled + abs(welch - pooled)) / 2) ** 0.5


@dataclass(frozen=True, eq=False)
class Contrast:
    """Some rows of `estimates` against others. Its arrays are NaN where there is no telling.

    Each side's own interval allows for skew and for the ends of the range, and `mover` joins them.
    """

    estimates: Estimates
    #: The numbers of the rows, and of those that they are set against.
    first: Array
    second: Array

    @property
    def _values(self) -> tuple[Array, Array]:
        return self.estimates["estimate"][self.first], self.estimates["estimate"][self.second]

    @property
    def _is_itself(self) -> Array:
        return np.asarray(self.first == self.second)

    @cached_property
    def _correlation(self) -> Array:
        found, others = np.zeros(len(self.first)), ~self._is_itself
        found[others] = self.estimates.correlation(self.first[others], self.second[others])
        return found

    def _own_half_widths(self, rows: Array) -> Array:
        """How far each interval extends from its value: by deviate, side and row."""
        distinct, places = np.unique(rows, return_inverse=True)
        value, cases = self.estimates["estimate"][distinct], self.estimates["cases"][distinct]
        ends = np.array([self.estimates.ends[level][:, distinct] for level in _LEVELS])
        if not np.isnan(cases).all():
            # Wilson's tails are lopsided, which tells at the levels that many groups call for.
            even = np.array([jeffreys(value, cases, level) for level in _LEVELS])
            ends = np.where(np.isnan(cases), ends, even)
        half_widths = (SIDES * (ends - value)).clip(0)
        return np.asarray(np.maximum.accumulate([half_widths[0] * 0, *half_widths])[:, :, places])

    def _moderated(self, rows: Array, others: Array) -> Array:
        """A small group that missed its rare large errors looks both good and steady.

        So its variance is drawn toward that of the other of its pair, by how little its own rows
        could show of tails like those (Smyth 2004).
        """
        table = self.estimates
        errors, size = table["standard_error"], table["units"][rows] / table["units"][others]
        excess = errors[others] ** 2 / size - errors[rows] ** 2
        added = excess * _BORROWED / (_BORROWED + table["df"][others] * size)
        added = np.where((added > 0) & np.isnan(table["cases"][rows]), added, 0)
        borrowed = _DEVIATES[:, None, None] * np.sqrt(added)
        return np.asarray(np.hypot(self._own_half_widths(rows), borrowed))

    @cached_property
    def _profiles(self) -> tuple[Array, Array]:
        """The half-widths of the first rows and of the second, by deviate, side and pair."""
        return self._moderated(self.first, self.second), self._moderated(self.second, self.first)

    def _half_widths(self, alpha: Array | float) -> list[Array]:
        """For the first rows and for the second: a row of half-widths down, and one up."""
        deviates, pairs = (
            np.broadcast_to(critical(alpha), self.first.shape),
            np.arange(len(self.first)),
        )
        above = np.searchsorted(_DEVIATES, deviates).clip(1, len(_DEVIATES) - 1)
        share = (deviates - _DEVIATES[above - 1]) / np.diff(_DEVIATES)[above - 1]
        return [
            (1 - share) * each[above - 1, :, pairs].T + share * each[above, :, pairs].T
            for each in self._profiles
        ]

    @property
    def difference(self) -> Array:
        return np.asarray(np.subtract(*self._values))

    @property
    def standard_error(self) -> Array:
        """That of `difference`."""
        errors = self.estimates["standard_error"]
        found = mover(errors[self.first], errors[self.second], self._correlation)
        return np.where(self._is_itself, self.difference, found)

    @np.errstate(all="ignore")
    def difference_bounds(self, alpha: Array | float) -> Array:
        own, other = self._half_widths(alpha)
        half_widths = np.where(self._is_itself, 0, mover(own, other[::-1], self._correlation))
        return np.asarray(self.difference + SIDES * half_widths)

    @property
    def ratio(self) -> Array:
        return ratio_of(*self._values)

    @np.errstate(all="ignore")
    def ratio_bounds(self, alpha: Array | float) -> Array:
        """By Donner and Zou (2012)."""

        def least(top: Array, down: Array, bottom: Array, up: Array) -> Array:
            middle = top * bottom - self._correlation * down * up
            own = (top**2 - down**2).clip(0)
            root = np.sqrt((middle**2 - own * (bottom**2 - up**2)).clip(0))
            return np.where(own == 0, 0, own / (middle + root))

        (value, other), (own, others) = self._values, self._half_widths(alpha)
        ends = [least(value, own[0], other, others[1]), 1 / least(other, others[0], value, own[1])]
        return np.where(self._is_itself | np.isnan(self.ratio), self.ratio, ends)

    @property
    def worsening(self) -> Array:
        """How much worse the first is than the second, whichever way is better."""
        value, other = self._values
        return np.asarray(self.estimates.scale.worsening(other, value))

    @property
    def _correlation_of_merits(self) -> Array:
        value, other = map(self.estimates.scale.worse_side, self._values)
        return np.asarray(self._correlation * value * other)

    @property
    def worsening_standard_error(self) -> Array:
        errors = self.estimates["standard_error"]
        return np.asarray(
            mover(errors[self.first], errors[self.second], self._correlation_of_merits)
        )

    @np.errstate(all="ignore")
    def worsening_bounds(self, alpha: Array | float) -> Array:
        scale = self.estimates.scale

        def turned(value: Array, half_widths: Array) -> Array:
            """How much better, and how much worse, the value may be."""
            lower, upper = value + SIDES * half_widths
            best = np.clip(scale.best, lower, upper)
            worst = np.where(scale.merit(lower) < scale.merit(upper), lower, upper)
            return np.array([scale.worsening(best, value), scale.worsening(value, worst)])

        own, other = map(turned, self._values, self._half_widths(alpha))
        half_widths = mover(own, other[::-1], self._correlation_of_merits)
        return np.asarray(self.worsening + SIDES * half_widths)

    @cached_property
    @np.errstate(all="ignore")
    def deviates(self) -> Array:
        """How far the difference is from 0, as the normal deviate whose interval just holds 0."""
        (value, other), (own, others) = self._values, self._profiles
        gap = np.where(np.isclose(value, other, 1e-12, 0), 0, np.abs(value - other))
        toward_zero = np.where(value > other, [own[:, 0], others[:, 1]], [own[:, 1], others[:, 0]])
        half_widths, pairs = mover(*toward_zero, self._correlation), np.arange(len(gap))  # type: ignore[call-arg]
        above = (np.fmax.accumulate(half_widths) < gap).sum(0).clip(1, len(_DEVIATES) - 1)
        start, end = half_widths[above - 1, pairs], half_widths[above, pairs]
        step = np.diff(_DEVIATES)[above - 1]
        between = _DEVIATES[above - 1] + (gap - start) / (end - start) * step
        found = np.where(gap > end, _DEVIATES[above] * gap / end, between)
        return np.where((gap == 0) & (self._is_itself | ~np.isnan(end)), 0, found)

    @property
    def p_values(self) -> Array:
        return np.asarray(p_value_of(self.deviates))

    def beside(self, table: pl.DataFrame, **columns: Array) -> pl.DataFrame:
        """`table` has the rows of `estimates`. Those that have no reference get nulls."""
        every = np.full((len(columns), table.height), np.nan)
        every[:, self.first] = list(columns.values())
        return table.with_columns(
            pl.Series(name, each, nan_to_null=True)
            for name, each in zip(columns, every, strict=True)
        )


def contrast(estimates: Estimates, is_reference: pl.Expr, on: Sequence[str]) -> Contrast:
    """Each row against the reference of its model that has the same keys `on`, if there is one."""
    rows = estimates.table.select(*on, MODEL, row=pl.row_index(), is_reference=is_reference)
    pairs = rows.join(
        rows.filter("is_reference"), [*on, MODEL], nulls_equal=True, maintain_order="left"
    )
    return Contrast(estimates, pairs["row"].to_numpy(), pairs["row_right"].to_numpy())
