"""What was known of each series at each origin: its scales, and its seasonal naive forecast."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.inference.units import Array

#: About so many values of history are tried, to choose a season. The step between them is
#: irrational, so that it cannot fall in with any season.
_TRIED, _GOLDEN = 20_000, (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Timeline:
    """Numbers each series and step, so that all series lie on one line, with room between."""

    first: int
    step: int
    span: int

    @classmethod
    def of(cls, first: int, last: int, step: int, room: int) -> Timeline:
        return cls(first - room * step, step, (last - first) // step + room + 1)

    def indices(self, series: Array, ticks: Array) -> Array:
        found = np.subtract(ticks, self.first, dtype=np.int64)
        found //= self.step
        found += series * self.span
        return np.asarray(found)


@dataclass(frozen=True, eq=False)
class History:
    #: Rising, on a `Timeline`. Values that are missing or infinite are not there.
    indices: Array
    values: Array
    span: int
    season: int

    @classmethod
    def of(cls, line: Timeline, *columns: Array, season: int) -> History:
        """From the series, ticks and values, in order."""
        is_known = np.isfinite(columns[2])
        series, ticks, values = columns if is_known.all() else (c[is_known] for c in columns)
        return cls(line.indices(series, ticks), values, line.span, season)

    def at(self, indices: Array) -> Array:
        """NaN where there is no value."""
        if not len(self.indices):
            return np.full(len(indices), np.nan)
        found = np.searchsorted(self.indices, indices).clip(0, len(self.indices) - 1)
        return np.where(self.indices[found] == indices, self.values[found], np.nan)

    def best_season(self, seasons: Sequence[int], horizon: int) -> int:
        """Of some rising seasons, the one whose naive rule has forecast this history best.

        A longer one must be clearly better than a shorter, by a twentieth and beyond noise.
        """
        every = max(len(self.indices) // _TRIED, 1)
        tried = np.flatnonzero(np.arange(len(self.indices)) * _GOLDEN % 1 * every < 1)
        indices, values = self.indices[tried], self.values[tried]
        steps = np.unique(np.linspace(1, horizon, 12).round().astype(int))

        def errors(season: int) -> Array:
            lags, counts = np.unique(-(-steps // season) * season, return_counts=True)
            sizes = [np.abs(values - self.at(indices - lag)) for lag in lags]
            in_series = indices % self.span >= lags.max()
            return np.where(in_series, np.average(sizes, 0, counts), np.nan)

        best = seasons[0]
        for season in seasons[1:]:
            old, new = errors(best), errors(season)
            is_known = old + new > 0
            series = np.unique(indices[is_known] // self.span, return_inverse=True)[1]
            # Each series counts by its own size of error.
            usual = np.bincount(series, (old + new)[is_known] / 2) / np.bincount(series)
            gains = (old - new)[is_known] / usual[series]
            if len(gains) > 1 and gains.mean() > max(0.05, 3 * gains.std() / len(gains) ** 0.5):
                best = season
        return best

    def _changes(self) -> tuple[Array, Array]:
        """How far each value is from that a season earlier, and which values have none.

        The sizes end with an extra 0, so that a sum may end past the last value.
        """
        lag, indices, found = self.season, self.indices, np.zeros(len(self.indices) + 1)
        np.subtract(self.values[lag:], self.values[:-lag], out=found[lag:-1])
        broken = np.r_[
            : min(lag, len(indices)), np.flatnonzero(indices[lag:] - indices[:-lag] != lag) + lag
        ]
        found[broken] = self.values[broken] - self.at(indices[broken] - lag)
        unknown = broken[np.isnan(found[broken])]
        found[unknown] = 0
        return np.abs(found, out=found), unknown

    def scales(self, origins: Array) -> pl.DataFrame:
        """For rising origins: `absolute` and `squared`, the naive errors up to each, and `gaps`.

        Each series is summed apart, so that neither another's size nor the future can round it.
        """
        series = origins // self.span
        starts = np.searchsorted(self.indices, series * self.span)
        ends = np.searchsorted(self.indices, origins, "right")
        # Each origin adds what came after the one before it.
        lows = np.where(np.r_[False, series[1:] == series[:-1]], np.roll(ends, 1), starts)
        sizes, unknown = self._changes()

        def added(values: Array) -> Array:
            sums = np.add.reduceat(values, np.c_[lows, ends].ravel())[::2]
            return np.where(ends > lows, sums, 0)

        parts = {
            "count": ends - lows - np.searchsorted(unknown, ends) + np.searchsorted(unknown, lows),
            "sum": added(sizes),
            "squares": added(np.square(sizes, out=sizes)),
        }
        totals = pl.DataFrame({"series": series, **parts}).select(
            pl.col(*parts).cum_sum().over("series")
        )
        first = (
            self.indices[starts.clip(0, len(self.indices) - 1)] if len(self.indices) else origins
        )
        absolute = (pl.col("sum") / pl.col("count")).fill_nan(0)
        # A series may be flat but for rounding.
        varies = absolute > pl.Series(1e-13 * np.abs(self.at(first))).fill_nan(0)
        return totals.select(
            absolute=absolute * varies,
            squared=(pl.col("squares") / pl.col("count")).sqrt().fill_nan(0) * varies,
            gaps=pl.Series(np.where(ends > starts, origins - first + 1 > ends - starts, False)),
        )

    def naive(self, origins: Array, unit: Array, horizons: Array) -> Array:
        """For each forecast, the last value at its origin from the same point of the season."""
        return self.at(origins[unit] + 1 - self.season + (horizons - 1) % self.season)


def in_order(series: Array, ticks: Array, values: Array) -> tuple[Array, Array, Array, Array]:
    """Sorted by series and time; and the strides between the neighbouring times of a series."""
    is_same, strides = series[1:] == series[:-1], np.diff(ticks)
    if (series[1:] < series[:-1]).any() or (is_same & (strides < 0)).any():
        table = pl.DataFrame({"series": series, "ticks": ticks, "values": values})
        series, ticks, values = (each.to_numpy() for each in table.sort("series", "ticks"))
        is_same, strides = series[1:] == series[:-1], np.diff(ticks)
    strides = strides[is_same]
    if repeats := len(strides) - np.count_nonzero(strides):
        raise InputError(
            f"history repeats the series and time of {counted(int(repeats), 'row')}. Keep one row "
            "for each, or name all the columns of a series in series."
        )
    return series, ticks, values, strides
