"""Gives each forecast its series and origin as one unit, and what history says of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_eval.backtests.calendar import as_times, step_of, ticks_of
from polars_eval.backtests.forecasts import repeated_forecasts
from polars_eval.backtests.history import History, Timeline, in_order
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.inference.units import Array, numbered, run_starts

#: The columns that `Units.rows` adds.
UNIT, HORIZON, NAIVE = "\0unit", "\0horizon", "\0naive"
SCALES = {"mase": "\0absolute", "rmsse": "\0squared"}


@dataclass(frozen=True)
class Names:
    series: Sequence[str]
    time: str
    origin: str | None

    @property
    def case(self) -> list[str]:
        return [*self.series, self.time, *filter(None, [self.origin])]


def _series_numbers(frames: Sequence[pl.DataFrame], names: Sequence[str]) -> list[Array]:
    """In the order of the last frame. Only the first row of each run is looked up."""
    if not names:
        return [np.zeros(frame.height, np.int64) for frame in frames]
    keys = [pl.DataFrame([f[name].alias(str(i)) for i, name in enumerate(names)]) for f in frames]
    changes = pl.any_horizontal(pl.all().ne_missing(pl.all().shift())) | (pl.row_index() == 0)
    starts = [each.select(changes.arg_true())[:, 0].to_numpy() for each in keys]
    text = pl.selectors.categorical() | pl.selectors.enum()
    firsts = [k[s].with_columns(text.cast(pl.String)) for k, s in zip(keys, starts, strict=True)]
    every = pl.concat(firsts[::-1], how="vertical_relaxed")
    numbers = numbered(every, every.columns)
    numbers = np.argsort(np.argsort(np.unique(numbers, return_index=True)[1]))[numbers]
    parts = np.split(numbers, np.cumsum([len(each) for each in starts[::-1]])[:-1])[::-1]
    lengths = (np.diff(s, append=k.height).astype(int) for k, s in zip(keys, starts, strict=True))
    return [*map(np.repeat, parts, lengths)]


@dataclass(frozen=True)
class Units:
    #: In the order of series, origin and time.
    rows: pl.DataFrame
    #: For each unit: its series, its origin in steps, and whether it has gaps.
    series: Array
    origins: Array
    gaps: Array

    @classmethod
    def of(
        cls, rows: pl.DataFrame, history: pl.DataFrame | None, names: Names, season: int
    ) -> Units:
        """`history` has the columns of the series and the time, and then the actuals."""
        frames = [rows] if history is None else [rows, history]
        numbers = _series_numbers(frames, names.series)
        columns = [as_times(frame[names.time], "time") for frame in frames]
        columns += [as_times(rows[names.origin], "origin")] if names.origin else []
        ticks = ticks_of(columns)
        series, times = numbers[0], ticks[0]
        origins = ticks[-1] if names.origin else times * 0
        is_same = (series[1:] == series[:-1]) & (origins[1:] == origins[:-1])
        starts = np.flatnonzero(np.r_[True, ~is_same])
        heads = pl.DataFrame({"series": series[starts], "origin": origins[starts]})
        if (is_same & (times[1:] < times[:-1])).any() or heads.n_unique() < heads.height:
            keys = pl.DataFrame({"series": series, "origin": origins, "time": times})
            order = keys.select(pl.arg_sort_by(keys.columns))[:, 0].to_numpy()
            rows, series, origins, times = rows[order], series[order], origins[order], times[order]
            is_same = (series[1:] == series[:-1]) & (origins[1:] == origins[:-1])
            starts = np.flatnonzero(np.r_[True, ~is_same])
        strides = [np.diff(times)[is_same]]
        if repeats := int((strides[0] == 0).sum()):
            raise repeated_forecasts(repeats, names.case)
        if names.origin:
            strides.append(_need_later(times[starts] - origins[starts], names))
        if history is not None:
            *past, own = in_order(numbers[1], ticks[1], history[:, -1].to_numpy())
            strides.append(own)
        step = step_of(strides, names.time)
        first, last = (
            min(t.min(initial=times[0]) for t in ticks),
            max(t.max(initial=times[0]) for t in ticks),
        )
        line = Timeline(
            int(first) - (season + 1) * step, step, int(last - first) // step + season + 2
        )
        at = line.places(series[starts], origins[starts] if names.origin else times[starts] - step)
        order, sizes = np.argsort(at), np.diff(starts, append=len(times))
        unit, at = np.repeat(np.argsort(order), sizes), at[order]
        horizons = line.places(series, times) - at[unit]
        gaps = (horizons[starts + sizes - 1] - horizons[starts] >= sizes)[order]
        added = {UNIT: unit, HORIZON: horizons}
        if history is not None:
            is_known = np.isfinite(past[2])
            past = past if is_known.all() else [each[is_known] for each in past]
            known = History(line.places(*past[:2]), past[2], line.span, season)
            scales = known.scales(at)
            if not np.isin(series[starts], past[0][run_starts(past[0])]).any():
                raise InputError(
                    f"history has none of the series in {listing(names.series)}. Check how "
                    "they are spelt."
                )
            gaps |= scales["gaps"].to_numpy()
            added |= {name: scales[name[1:]].to_numpy()[unit] for name in SCALES.values()}
            added[NAIVE] = known.naive(at, unit, horizons)
        rows = rows.with_columns(pl.Series(name, values) for name, values in added.items())
        return cls(rows, at // line.span, at % line.span, gaps)

    def periods(self, units: Array, horizon: int) -> tuple[Array, int]:
        """For the units of one test, `Panel.period` and its `overlap`."""
        series, origins = self.series[units], self.origins[units]
        strides = np.diff(origins)[series[1:] == series[:-1]]
        width = int(np.median(strides)) if len(strides) else horizon
        periods, offsets = np.divmod(origins - origins.min(), width)
        return periods, -(-(horizon + int(offsets.max())) // width)


def _need_later(leads: Array, names: Names) -> Array:
    if early := int((leads <= 0).sum()):
        raise InputError(
            f"A time in {quote(names.time)} is not after its {quote(names.origin)}, for "
            f"{early:,} of the series and origins. The origin is the last time that the model had "
            "seen: move it back, or filter those rows out."
        )
    return leads
