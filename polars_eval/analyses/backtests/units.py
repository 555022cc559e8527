"""Gives each forecast its series and origin as one unit, and what history says of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.analyses.backtests.calendar import Calendar, alike, step_of
from polars_eval.analyses.backtests.forecasts import repeated_forecasts
from polars_eval.analyses.backtests.history import History, Timeline, in_order
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.inference.units import Array, numbered, run_starts

#: The columns that `SeriesOrigins.rows` adds.
UNIT, HORIZON, NAIVE = "\0unit", "\0horizon", "\0naive"
SCALES = {"mase": "\0absolute", "rmsse": "\0squared"}
#: Rows enough to show that history is on another scale.
_CHECKED = 1000


@dataclass(frozen=True)
class Names:
    series: Sequence[str]
    time: str
    origin: str | None
    date_format: str | None = None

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


def _in_order(series: Array, origins: Array, times: Array) -> tuple[Array | None, Array]:
    """Any order that is needed to sort each unit's rows together; and where each then starts."""

    def starts_of(series: Array, origins: Array) -> Array:
        return np.flatnonzero(
            np.r_[True, (series[1:] != series[:-1]) | (origins[1:] != origins[:-1])]
        )

    starts = starts_of(series, origins)
    heads = pl.DataFrame({"series": series[starts], "origin": origins[starts]})
    falls = np.flatnonzero(times[1:] < times[:-1]) + 1
    if heads.n_unique() == heads.height and np.isin(falls, starts).all():
        return None, starts
    keys = pl.DataFrame({"series": series, "origin": origins, "time": times})
    order = keys.select(pl.arg_sort_by(keys.columns))[:, 0].to_numpy()
    return order, starts_of(series[order], origins[order])


def _physical(times: pl.Series) -> Array:
    return times.to_physical().to_numpy()


def _is_past(series: Array, times: Array, forecast: Array, seen: Array) -> Array:
    """Which rows of history lie at or before the last origin of their series."""
    last = np.full(
        max(series.max(initial=0), forecast.max()) + 1, np.iinfo(seen.dtype).min, seen.dtype
    )
    np.maximum.at(last, forecast, seen)
    return np.asarray(times <= last[series])


@dataclass(frozen=True)
class SeriesOrigins:
    #: Those of a unit lie together, in time order.
    rows: pl.DataFrame
    #: For each unit: its series, its origin in steps, and whether it has gaps.
    series: Array
    origins: Array
    gaps: Array
    #: In words.
    step: str
    #: What history says happened in the first rows; NaN where it does not say.
    recorded: Array
    season: int

    @classmethod
    def of(
        cls, rows: pl.DataFrame, history: pl.DataFrame | None, names: Names, season: int | None
    ) -> SeriesOrigins:
        """`history` has the columns of the series and the time, and then the actuals."""
        frames = [rows] if history is None else [rows, history]
        series, *theirs = _series_numbers(frames, names.series)
        columns = [*(frame[names.time] for frame in frames), rows[names.origin or names.time]]
        *times, origin = alike(columns, names.date_format)
        order, starts = _in_order(
            series, _physical(origin) * bool(names.origin), _physical(times[0])
        )
        if order is not None:
            rows, series, origin, times[0] = (
                rows[order],
                series[order],
                origin[order],
                times[0][order],
            )
        series, origin, sizes = series[starts], origin[starts], np.diff(starts, append=rows.height)
        if names.origin:
            _need_later(_physical(times[0][starts]) - _physical(origin), names)
        if history is not None:
            if not np.isin(series, theirs[0][run_starts(theirs[0])]).any():
                raise InputError(
                    f"history has none of the series in {listing(names.series)}. Check how "
                    "they are spelt."
                )
            seen = _physical(origin) - (names.origin is None)
            kept = _is_past(theirs[0], _physical(times[1]), series, seen)
            times[1], theirs, values = (
                times[1].filter(kept),
                [theirs[0][kept]],
                history[:, -1].filter(kept),
            )

        calendar = Calendar.of(times, origin if history is None and names.origin else None)
        ticks = calendar.ticks(times[0])
        leads = ticks[starts] - calendar.ticks(origin)
        strides = [np.delete(np.diff(ticks), starts[1:] - 1)]
        if repeats := int((strides[0] == 0).sum()):
            raise repeated_forecasts(repeats, names.case)
        if history is not None:
            *past, own = in_order(theirs[0], calendar.ticks(times[1]), values.to_numpy())
            strides.append(own)
        elif names.origin:
            strides.append(leads.clip(1))
        step = step_of(strides, names.time)
        if history is None and not len(strides[0]):
            # With one time from each origin, only the times of other origins show the step.
            apart = np.diff(ticks)[series[1:] == series[:-1]]
            step = int(np.gcd.reduce(apart, initial=step))
        leads = (-(-leads // step)).clip(1)
        first = ticks.min() if history is None else past[1].min(initial=ticks.min())
        seasons = [season] if season else [1, *calendar.seasons(step)]
        line = Timeline.of(int(first), int(ticks.max()), step, max(seasons) + int(leads.max()))
        at = line.indices(series, ticks[starts]) - leads
        horizons = (ticks - np.repeat(ticks[starts], sizes)) // step + np.repeat(leads, sizes)
        order = np.argsort(at)
        unit, at = np.repeat(np.argsort(order), sizes), at[order]
        gaps = (horizons[starts + sizes - 1] - leads >= sizes)[order]
        added = {UNIT: unit, HORIZON: horizons.astype(np.int64, copy=False)}
        recorded = np.empty(0)
        if history is not None:
            known = History.of(line, *past, season=1)
            season = season or known.best_season(seasons, int(horizons.max()))
            known = replace(known, season=season)
            scales = known.scales(at)
            gaps |= scales["gaps"].to_numpy()
            added |= {name: scales[name[1:]].to_numpy()[unit] for name in SCALES.values()}
            added[NAIVE] = known.naive(at, unit, horizons)
            recorded = known.at(at[unit[:_CHECKED]] + horizons[:_CHECKED])
        rows = rows.with_columns(pl.Series(name, each) for name, each in added.items())
        words = calendar.in_words(step)
        return cls(rows, at // line.span, at % line.span, gaps, words, recorded, season or 1)

    def periods(self, units: Array, horizon: int) -> tuple[Array, int]:
        """For the units of one test, `Panel.period` and its `overlap`.

        Origins that are nearer than half their usual spacing share a period. Its extent is that of
        most of them, so that a few series that are a step off change nothing.
        """
        series, origins = self.series[units], self.origins[units]
        strides = np.diff(origins)[series[1:] == series[:-1]]
        width = np.median(strides) if len(strides) else horizon
        firsts, ordered = [origins.min()], np.sort(origins)
        for origin in np.unique(ordered):
            if 2 * (origin - firsts[-1]) >= width:
                firsts.append(origin)
        starts = np.searchsorted(ordered, firsts)
        sizes = np.diff(starts, append=len(ordered))
        early, late = ordered[starts + sizes // 10], ordered[starts + sizes - 1 - sizes // 10]
        reached = np.searchsorted(early, late + horizon) - np.arange(len(firsts))
        return np.searchsorted(firsts, origins, "right") - 1, int(reached.max())


def _need_later(leads: Array, names: Names) -> None:
    if early := int((leads <= 0).sum()):
        raise InputError(
            f"A time in {quote(names.time)} is not after its {quote(names.origin)}, for "
            f"{early:,} of the series and origins. The origin is the last time that the model had "
            "seen: move it back, or filter those rows out."
        )
