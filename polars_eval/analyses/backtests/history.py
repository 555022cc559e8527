"""What was known of each series at each origin: its scales, and its seasonal naive forecast."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.inference.units import Array


@dataclass(frozen=True)
class Timeline:
    """Numbers each series and step, so that all series lie on one line, with room between."""

    first: int
    step: int
    span: int

    @classmethod
    def of(cls, first: int, last: int, step: int, room: int) -> Timeline:
        return cls(first - room * step, step, (last - first) // step + room + 1)

    def places(self, series: Array, ticks: Array) -> Array:
        found = np.subtract(ticks, self.first, dtype=np.int64)
        found //= self.step
        found += series * self.span
        return np.asarray(found)


@dataclass(frozen=True, eq=False)
class History:
    #: Rising, on a `Timeline`. Values that are missing or infinite are not there.
    places: Array
    values: Array
    span: int
    season: int

    @classmethod
    def of(cls, line: Timeline, *columns: Array, season: int) -> History:
        """From the series, ticks and values, in order."""
        is_known = np.isfinite(columns[2])
        series, ticks, values = columns if is_known.all() else (c[is_known] for c in columns)
        return cls(line.places(series, ticks), values, line.span, season)

    def at(self, places: Array) -> Array:
        """NaN where there is no value."""
        if not len(self.places):
            return np.full(len(places), np.nan)
        found = np.searchsorted(self.places, places).clip(0, len(self.places) - 1)
        return np.where(self.places[found] == places, self.values[found], np.nan)

    def _changes(self) -> tuple[Array, Array]:
        """The size of each from a season earlier, and then a 0. Also where there is none."""
        lag, places, found = self.season, self.places, np.zeros(len(self.places) + 1)
        np.subtract(self.values[lag:], self.values[:-lag], out=found[lag:-1])
        broken = np.r_[
            : min(lag, len(places)), np.flatnonzero(places[lag:] - places[:-lag] != lag) + lag
        ]
        found[broken] = self.values[broken] - self.at(places[broken] - lag)
        unknown = broken[np.isnan(found[broken])]
        found[unknown] = 0
        return np.abs(found, out=found), unknown

    def scales(self, origins: Array) -> pl.DataFrame:
        """For rising origins: `absolute` and `squared`, the naive errors up to each, and `gaps`.

        Each series is summed apart, so that neither another's size nor the future can round it.
        """
        series = origins // self.span
        starts = np.searchsorted(self.places, series * self.span)
        ends = np.searchsorted(self.places, origins, "right")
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
        first = self.places[starts.clip(0, len(self.places) - 1)] if len(self.places) else origins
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
        season = self.at((origins[:, None] + np.arange(1 - self.season, 1)).ravel())
        return np.asarray(season[unit * self.season + (horizons - 1) % self.season])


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
