"""One metric in one group against the same in another.

Each group's own interval allows for skew and for the ends of the range, and the two are combined by
the method of variance estimates recovery (Zou and Donner 2008).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from polars_eval.core.errors import InputError
from polars_eval.inference.bounds import SIDES, critical, jeffreys
from polars_eval.inference.estimates import Estimates
from polars_eval.inference.scored import Scored
from polars_eval.inference.units import Array, numbered
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.scoring.closed_forms import has_influence, has_interval

#: The normal deviates at which intervals are worked out. Others are interpolated.
_DEVIATES = np.array([0, 1, 1.5, 1.96, 2.5, 3, 3.5, 4, 5, 6])
_LEVELS = (1 - 2 * scipy.special.ndtr(-_DEVIATES[1:])).tolist()
#: The degrees of freedom that a borrowed variance counts for.
_BORROWED = 10


def need_interval(compiled: CompiledMetric, use: str) -> None:
    if not has_interval(compiled):
        raise InputError(
            f"{use} needs a test, and none is valid for {compiled.metric.name}, which grows with "
            "the number of rows. Use a metric such as mae or rmse."
        )


def combined_reach(one: Array, other: Array, correlation: Array) -> Array:
    return np.asarray(np.sqrt((one**2 + other**2 - 2 * correlation * one * other).clip(0)))


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Its methods take two arrays of group numbers, and give NaN where there is no telling."""

    scored: Scored
    model: int
    place: int

    @cached_property
    def estimates(self) -> Estimates:
        return self.scored.estimates(self.model, self.place, _LEVELS, for_gates=True)

    @cached_property
    def _own_reaches(self) -> Array:
        """How far each interval extends from its value: by deviate, side and group."""
        found, cases = self.estimates, self.scored.noise(self.model, self.place).cases
        ends = np.array([*found.bounds.values()])
        if cases is not None:
            # Wilson's tails are lopsided, which tells at the levels that many groups call for.
            even = np.array([jeffreys(found.value, cases, level) for level in _LEVELS])
            ends = np.where(found.method == "wilson", even, ends)
        reaches = (SIDES * (ends - found.value)).clip(0)
        return np.maximum.accumulate([reaches[0] * 0, *reaches])

    def _reaches(self, groups: Array, others: Array) -> Array:
        """A small group that missed its rare large errors looks both good and steady.

        So its variance is drawn toward that of the other of its pair, by how little its own rows
        could show of tails like those (Smyth 2004).
        """
        found = self.estimates
        scale = found.units[groups] / found.units[others]
        excess = found.error[others] ** 2 / scale - found.error[groups] ** 2
        added = excess * _BORROWED / (_BORROWED + found.freedom[others] * scale)
        added = np.where((added > 0) & (found.method[groups] != "wilson"), added, 0)
        return np.asarray(
            np.hypot(self._own_reaches[:, :, groups], _DEVIATES[:, None, None] * np.sqrt(added))
        )

    def _reach(self, groups: Array, others: Array, alpha: Array | float) -> Array:
        deviates, reaches = (
            np.broadcast_to(critical(alpha), groups.shape),
            self._reaches(groups, others),
        )
        above = np.searchsorted(_DEVIATES, deviates).clip(1, len(_DEVIATES) - 1)
        share = (deviates - _DEVIATES[above - 1]) / np.diff(_DEVIATES)[above - 1]
        low, high = (reaches[step, :, np.arange(len(groups))].T for step in (above - 1, above))
        return np.asarray(low + share * (high - low))

    def _correlation(self, a: Array, b: Array) -> Array:
        """Groups that share clusters err together."""
        setup = self.scored.setup
        compiled = setup.sampled[self.model][self.place]
        if setup.cluster is None or not has_influence(compiled):
            return np.zeros(len(a))
        samples = self.scored.of_real_rows(compiled)
        units, clusters = samples.units, np.zeros(samples.units.count, int)
        clusters[units.of_row] = numbered(samples.rows, samples.cluster)
        values = samples.influence(units)
        scaled = np.nan_to_num(values / units.each(np.sqrt(units.total(values**2))))
        shape = units.groups, clusters.max(initial=0) + 1
        table = scipy.sparse.csr_array((scaled, (units.group, clusters)), shape)
        # Two clusters always give 1, and the noise of one group would then cancel the other's.
        most = (1 - 2 / np.minimum(units.cases[a], units.cases[b])).clip(0)
        return np.asarray(np.minimum((table[a] * table[b]).sum(1), most))

    @np.errstate(all="ignore")
    def difference(self, a: Array, b: Array, alpha: Array | float) -> Array:
        """The lower and the upper ends of `a` minus `b`."""
        value = self.estimates.value
        reach = self._reach(a, b, alpha), self._reach(b, a, alpha)[::-1]
        return np.asarray(
            value[a] - value[b] + SIDES * combined_reach(*reach, self._correlation(a, b))
        )

    @np.errstate(all="ignore")
    def ratio(self, a: Array, b: Array, alpha: Array | float) -> Array:
        """The same for `a` over `b`, where neither is negative (Donner and Zou 2012)."""
        value, correlation = self.estimates.value, self._correlation(a, b)

        def least(top: Array, bottom: Array) -> Array:
            down, up = self._reach(top, bottom, alpha)[0], self._reach(bottom, top, alpha)[1]
            middle = value[top] * value[bottom] - correlation * down * up
            own = (value[top] ** 2 - down**2).clip(0)
            root = np.sqrt((middle**2 - own * (value[bottom] ** 2 - up**2)).clip(0))
            return np.where(own == 0, 0, own / (middle + root))

        ends = np.array([least(a, b), 1 / least(b, a)])
        return np.where((value[a] >= 0) & (value[b] > 0), ends, np.nan)

    @np.errstate(all="ignore")
    def deviates(self, a: Array, b: Array) -> Array:
        """How far the difference is from 0, as the normal deviate whose interval just holds 0."""
        value, pairs = self.estimates.value, np.arange(len(a))
        gap = np.where(np.isclose(value[a], value[b], 1e-12, 0), 0, np.abs(value[a] - value[b]))
        high, low = np.where(value[a] > value[b], [a, b], [b, a])
        reaches = combined_reach(
            self._reaches(high, low)[:, 0], self._reaches(low, high)[:, 1], self._correlation(a, b)
        )
        above = (np.fmax.accumulate(reaches) < gap).sum(0).clip(1, len(_DEVIATES) - 1)
        start, end = reaches[above - 1, pairs], reaches[above, pairs]
        between = (
            _DEVIATES[above - 1] + (gap - start) / (end - start) * np.diff(_DEVIATES)[above - 1]
        )
        found = np.where(gap > end, _DEVIATES[above] * gap / end, between)
        return np.where((gap == 0) & ~np.isnan(end), 0, found)


def p_values_of(deviates: Array) -> Array:
    return np.asarray(2 * scipy.special.ndtr(-np.abs(deviates)))
