"""Cuts time into windows."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core import times
from polars_eval.core.errors import InputError, quote

#: The column with the start of each row's window.
WINDOW = "\0window"
#: A window's start as a whole number; None where a gate file has no `time`.
Window: TypeAlias = int | None
Since: TypeAlias = datetime.date | datetime.datetime | str | int | pl.Expr

#: Between the first window of a run and its last.
_MOST_WINDOWS = 1_000_000
_STEPS = re.compile(r"[1-9]\d*i")
_CALENDAR = re.compile(r"(\d+(d|w|mo|q|y))+")


def _need_duration(key: str, text: str, method: str) -> None:
    start = pl.Series([datetime.datetime(2000, 1, 1)])
    try:
        is_positive = (start.dt.offset_by(text) > start).item()
        getattr(start.dt, method)(text)
    except pl.exceptions.PolarsError:
        is_positive = False
    if not (_STEPS.fullmatch(text) or (is_positive and "i" not in text)):
        raise InputError(
            f'{key} must be a duration such as "1d", "6h", "1w" or "1mo", not {quote(text)}.'
        )


@dataclass(frozen=True)
class Clock:
    time: str
    every: str
    label_delay: str | None
    date_format: str | None = None

    def __post_init__(self) -> None:
        _need_duration("every", self.every, "truncate")
        if self.label_delay is not None:
            _need_duration("label_delay", self.label_delay, "offset_by")
            if bool(_STEPS.fullmatch(self.label_delay)) != self.counts_steps:
                raise InputError('every and label_delay must both count steps, as "1i" does.')

    @property
    def counts_steps(self) -> bool:
        return bool(_STEPS.fullmatch(self.every))

    @property
    def _is_calendar(self) -> bool:
        return bool(_CALENDAR.fullmatch(self.every))

    def start_of(self, time: pl.Expr, dtype: pl.DataType) -> pl.Expr:
        """In the time's own zone, so that a day on which the clocks change is still one window."""
        what = f"Column {quote(self.time)}, given as time, is {dtype}"
        if dtype.is_integer() and self.counts_steps:
            steps = int(self.every[:-1])
            return time.cast(pl.Int64) // steps * steps
        if dtype.is_integer():
            raise InputError(
                f'{what}. If it numbers the batches, set every = "1i"; else make it a date.'
            )
        if dtype not in (pl.Date, pl.Datetime):
            raise InputError(f"{what}. Cast it to Date or Datetime.")
        if self.counts_steps or (dtype == pl.Date and not self._is_calendar):
            raise InputError(f'{what}, so every cannot be {quote(self.every)}. Use "1d" or more.')
        start, zone = time.dt.truncate(self.every), getattr(dtype, "time_zone", None)
        if zone and self._is_calendar:
            # Where clocks go back to midnight, Polars starts the day once at each.
            return start.dt.replace_time_zone(zone, ambiguous="earliest")
        return start

    def windows(self, values: pl.Series, noun: str = "row") -> pl.Series:
        if values.is_empty() and not values.dtype.is_temporal():
            dtype = pl.Date() if self._is_calendar else pl.Datetime("us")
            return pl.Series(WINDOW, [], pl.Int64 if self.counts_steps else dtype)
        own = values.alias(self.time)
        values = times.read_times(
            own,
            "time",
            local=self._is_calendar,
            date_format=self.date_format,
            counts_steps=self.counts_steps,
            noun=noun,
        ).alias(WINDOW)
        return values.to_frame().select(self.start_of(pl.col(WINDOW), values.dtype)).to_series()

    def window_of(self, since: Since | None, key: str, dtype: pl.DataType) -> int | None:
        """That of the date or time that a call gives as `key`."""
        since = pl.select(since).item() if isinstance(since, pl.Expr) else since
        if since is None:
            return None
        wanted = "a whole number" if self.counts_steps else "a date or time, such as 2024-01-31"
        try:
            given = pl.Series([int(since) if self.counts_steps else since])  # type: ignore[arg-type]
            given = times.read_times(
                given, key, local=self._is_calendar, counts_steps=self.counts_steps
            )
            if key == "until" and given.dtype == pl.Date and dtype != pl.Date:
                # A date takes in all the windows of its day.
                given = given.cast(pl.Datetime("ms")).dt.offset_by("23h59m59s999ms")
            if isinstance(dtype, pl.Datetime) and isinstance(given.dtype, pl.Date | pl.Datetime):
                given = given.cast(pl.Datetime) if given.dtype == pl.Date else given
                if given.dtype.time_zone and dtype.time_zone:  # type: ignore[attr-defined]
                    given = given.dt.convert_time_zone(dtype.time_zone)
                else:
                    given = _in_zone(given, dtype.time_zone)
            elif dtype == pl.Date:
                given = given.dt.date()
            return self._numbers(given.cast(dtype) if given.dtype.is_temporal() else given)[0]
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            raise InputError(f"{key} must be {wanted}, not {quote(since)}.") from None

    @property
    def has_weekdays(self) -> bool:
        return not (self.counts_steps or re.search("w|mo|q|y", self.every))

    def is_weekend(self, window: int, dtype: pl.DataType) -> bool:
        return self.has_weekdays and typed([window], dtype).dt.weekday().item() > 5

    def _numbers(self, values: pl.Series) -> list[int]:
        return self.windows(values).to_physical().to_list()

    def _shifted(self, windows: Sequence[int], by: str, dtype: pl.DataType) -> pl.Series:
        """Days are counted on the clock, so that one on which it changes is still one."""
        starts = typed(windows, dtype)
        if self.counts_steps:
            return starts + int(by[:-1])
        if dtype == pl.Date:
            return starts.cast(pl.Datetime("us")).dt.offset_by(by)
        if not _CALENDAR.search(by):
            return starts.dt.offset_by(by)
        wall = starts.dt.replace_time_zone(None).dt.offset_by(by)
        return _in_zone(wall, getattr(dtype, "time_zone", None))

    def earlier(self, window: int, count: int, dtype: pl.DataType) -> int:
        """The window that lies `count` windows and any `label_delay` before another."""
        steps = re.sub(r"\d+", lambda number: str(int(number[0]) * count), self.every)
        for back in filter(None, (steps, self.label_delay)):
            (window,) = self._numbers(self._shifted([window], f"-{back}", dtype).cast(dtype))
        return window

    def between(self, first: int, last: int, dtype: pl.DataType) -> list[int]:
        """Every window from one to another."""
        ends = typed([first, last], dtype)
        step = self._shifted([first], self.every, dtype).cast(dtype).to_physical()[0] - first
        if last - first > _MOST_WINDOWS * step:
            raise InputError(
                f"Column {quote(self.time)}, given as time, spans over {_MOST_WINDOWS:,} windows, "
                f"up to {ends[1]}. Look for wrong dates, or give since and until."
            )
        if self.counts_steps:
            return list(range(first, last + 1, step))
        zone = getattr(dtype, "time_zone", None)
        plain = "UTC" if zone and not self._is_calendar else None
        ends = ends.cast(pl.Datetime("us")) if dtype == pl.Date else ends
        ends = ends.dt.convert_time_zone(plain) if plain else ends.dt.replace_time_zone(None)
        steps = pl.datetime_range(ends[0], ends[1], self.every, eager=True)
        steps = steps.dt.convert_time_zone(zone) if plain and zone else _in_zone(steps, zone)
        return sorted({*self._numbers(steps.cast(dtype)), last})

    def turns(self, windows: Sequence[int], dtype: pl.DataType) -> list[int]:
        """For each, the last window that starts before its labels are due."""
        assert self.label_delay is not None
        due = self._shifted(windows, self.label_delay, dtype)
        before = self.windows((due.to_physical() - 1).cast(due.dtype))
        return before.cast(dtype).to_physical().to_list()


def typed(windows: Sequence[Window], dtype: pl.DataType) -> pl.Series:
    return pl.Series("window", windows, pl.Int64).cast(dtype)


def on_the_clock(starts: pl.Series) -> list[int]:
    """As a baseline stores them, whatever their type: steps, or microseconds of local time."""
    if isinstance(starts.dtype, pl.Datetime):
        starts = starts.dt.replace_time_zone(None)
    return (starts.dt.epoch("us") if starts.dtype.is_temporal() else starts).to_list()


def from_the_clock(stored: Sequence[int], dtype: pl.DataType) -> list[int]:
    if not dtype.is_temporal():
        return list(stored)
    wall = _in_zone(typed(stored, pl.Datetime("us")), getattr(dtype, "time_zone", None))
    return wall.cast(dtype).to_physical().to_list()


def is_during(starts: pl.Series, windows: Sequence[Window]) -> pl.Series:
    numbers = starts.to_physical()
    return numbers.is_in(pl.Series(windows, dtype=numbers.dtype).implode())


def up_to(rows: pl.DataFrame, clock: Clock, until: Since) -> pl.DataFrame:
    """The rows of that window and of those before it."""
    starts = clock.windows(rows[clock.time])
    return rows.filter(starts.to_physical() <= clock.window_of(until, "until", starts.dtype))


def _in_zone(clock: pl.Series, zone: str | None) -> pl.Series:
    """Where clocks skip that time, the hour after it."""
    wall = clock.dt.replace_time_zone(None)
    there, later = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (wall, wall.dt.offset_by("1h"))
    )
    return there.zip_with(there.is_not_null(), later)


def need_clock(clock: Clock | None, **period: Any) -> None:
    for key in (key for key, value in period.items() if value is not None and clock is None):
        raise InputError(
            f'{key} needs windows. Name the column of dates in the gate file as "time".'
        )
