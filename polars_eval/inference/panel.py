"""The noise of means over series and origins, where units of either may err together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_eval.inference.paired import Paired, pair_variances
from polars_eval.inference.serial import long_run
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import Definition


@dataclass(frozen=True)
class Panel:
    """Each array has a value for each unit: one series from one origin."""

    series: Array
    #: Numbers the origins in order, so that those `overlap` or more apart share no time.
    period: Array
    overlap: int
    weight: Array

    def __getitem__(self, kept: Array) -> Panel:
        return Panel(self.series[kept], self.period[kept], self.overlap, self.weight[kept])

    def _effective(self, keys: Array) -> float:
        """Kish's number of them, where some carry more weight than others."""
        sizes = np.bincount(keys - keys.min(), self.weight)
        return float(sizes.sum() ** 2 / (sizes**2).sum())

    @property
    def stretches(self) -> float:
        """How many stretches of time there are that do not overlap."""
        return self._effective(self.period) / self.overlap

    def paired(self, definition: Definition, values: Array) -> tuple[Paired, Array] | None:
        """From a row of values for each model. Also the degrees of freedom of each alone.

        The variance is that over time, plus what series add by differing for good (Cameron, Gelbach
        and Miller 2011). Its degrees of freedom are Welch's, of those two parts.
        """
        share = self.weight / self.weight.sum()
        estimates = values @ share
        influence = (values - estimates[:, None]) * share

        def sums(keys: Array) -> Array:
            keys = keys - keys.min()
            return np.array([np.bincount(keys, each) for each in influence])

        count, in_time = self._effective(self.series), sums(self.period)
        has_series, has_time = count > 1 + 1e-9, in_time.shape[1] > self.overlap
        if not (has_series or has_time):
            return None
        if has_series:
            by_series = (totals := sums(self.series)) @ totals.T * count / (count - 1)
        if not has_time:
            found = Paired("paired_t", definition, estimates, by_series, count - 1)
            return found, np.full(len(estimates), count - 1)
        run, used = long_run(in_time, self.overlap), self._effective(self.period)
        freedom = max(run.freedom * used / in_time.shape[1], 1)
        found = Paired(
            "diebold_mariano", definition, estimates, run.covariance, freedom, [run.tested]
        )
        if not has_series:
            return found, np.full(len(estimates), freedom)
        apart = influence @ influence.T

        def welch(time: Array, units: Array, series: Array) -> Array:
            shared, lasting = np.maximum(time, units), (series - units).clip(0)
            found = (shared + lasting) ** 2 / (shared**2 / freedom + lasting**2 / (count - 1))
            return np.where(np.isnan(found), freedom, found)

        parts = run.tested, apart, by_series
        signs = (-1, 1) if definition.direction == "zero" else (-1,)
        pairs = np.min([welch(*(pair_variances(c, sign) for c in parts)) for sign in signs], 0)
        found = replace(
            found,
            method="two_way",
            covariance=max(run.covariance, by_series, key=np.trace),
            tested=[run.tested + by_series - apart, *parts],
            freedom=pairs,
        )
        return found, welch(*map(np.diag, parts))
