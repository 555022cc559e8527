"""The tests of a backtest, whose series share shocks and whose origins may overlap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from polars_eval.core.scale import Scale
from polars_eval.inference.paired import Paired
from polars_eval.inference.units import Array, Units
from polars_eval.inference.variance import (
    Covariance,
    Sampling,
    cosine_terms,
    effective_count,
    with_shared_shocks,
)

#: With fewer stretches of time that do not overlap, origins cannot show how stretches differ.
_FEW_STRETCHES = 3
#: Fewer series cannot show how much they move together.
_FEW_SERIES = 5


@dataclass(frozen=True)
class Forecasts:
    """Each array has a value for each forecast."""

    #: The index of its unit in the panel, the time that it is of, and its steps ahead.
    unit: Array
    time: Array
    horizon: Array
    #: With a row for each model: its loss, or something that rises and falls with it.
    losses: Array


@dataclass(frozen=True, eq=False)
class Panel:
    """The units of one test. Each array has a value for each: one series from one origin."""

    series: Array
    #: Numbers the origins in order, so that those `overlap` or more apart share no time.
    period: Array
    overlap: int
    weight: Array
    #: The number of times that are forecast.
    times: int

    @cached_property
    def _share(self) -> Array:
        return np.asarray(self.weight / self.weight.sum())

    @cached_property
    def _of_series(self) -> Units:
        series, of_unit = np.unique(self.series, return_inverse=True)
        return Units(1, np.zeros(len(series), np.int64), of_unit)

    def _over_series(self, influence: Array) -> Covariance:
        cells = self._of_series
        sampling = Sampling(cells, np.arange(cells.count), weight=cells.gather(self._share))
        return sampling.covariance(np.array([*map(cells.gather, influence)]))

    def _cycles(self, forecasts: Forecasts) -> Array:
        """By model, cycle and series: the two slowest cosines of its losses over time."""
        cells, losses = self._of_series, np.nan_to_num(forecasts.losses)
        assert cells.of_row is not None
        series, ranks = (
            cells.of_row[forecasts.unit],
            np.unique(forecasts.time, return_inverse=True)[1],
        )
        # Losses grow with the horizon, which is no shock. Several origins may forecast one time.
        usual = np.bincount(forecasts.horizon, np.abs(losses).sum(0)) / np.bincount(
            forecasts.horizon
        )
        cell = np.unique(series * self.times + ranks, return_inverse=True, return_counts=True)
        weights = (cells.gather(self._share)[series]) / cell[2][cell[1]]
        scaled, found = np.nan_to_num(losses / usual[forecasts.horizon]), []
        for cycle in (1, 2):
            wave = np.cos(np.pi * cycle * (ranks + 0.5) / (ranks.max() + 1))
            wave -= (np.bincount(series, weights * wave) / np.bincount(series, weights))[series]
            entries = weights * wave, (series, np.arange(len(series)))
            found.append(scipy.sparse.csr_array(entries, (cells.count, len(series))) @ scaled.T)
        return np.array(found).transpose(2, 0, 1)

    def _for_new_dates(
        self, influence: Array, forecasts: Callable[[], Forecasts], level: float
    ) -> Covariance | None:
        periods = len(np.unique(self.period))
        stretches = effective_count(np.bincount(self.period, self.weight)) / self.overlap
        if stretches < _FEW_STRETCHES - 0.1 and self._of_series.count >= _FEW_SERIES:
            if self.times <= cosine_terms(self.times):
                return None
            cycles = self._cycles(forecasts())
            return with_shared_shocks(self._over_series(influence), cycles, level)
        if periods < 2 * self.overlap:
            return None
        cells = Units(1, np.zeros(len(self.weight), np.int64))
        sampling = Sampling(cells, self.series, self.period, self.overlap, weight=self._share)
        return replace(sampling, steps=self.times / periods).covariance(influence)

    def tests(
        self, scale: Scale, values: Array, forecasts: Callable[[], Forecasts], level: float
    ) -> list[Paired | None]:
        """From a row of values for each model: the test for new dates, and that for these."""
        estimates = values @ self._share
        influence = (values - estimates[:, None]) * self._share
        both = self._for_new_dates(influence, forecasts, level), self._over_series(influence)
        return [
            None
            if each is None or np.isnan(each.df)
            else Paired(scale, estimates, each, 0 * estimates)
            for each in both
        ]
