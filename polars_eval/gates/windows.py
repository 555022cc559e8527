"""Cuts time into windows, and says which of them a run judges."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core import times
from polars_eval.core.errors import InputError, quote

#: The column with the start of each row's window.
WINDOW = "\0window"
#: A window's start as a whole number; None where a gate file has no `time`.
Window: TypeAlias = int | None
Since: TypeAlias = datetime.date | datetime.datetime | str | int | pl.Expr

#: In windows.
_FAR = 31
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
        if values.is_empty():
            return pl.Series(WINDOW, [], pl.Int64 if self.counts_steps else pl.Date)
        own = values.alias(self.time)
        values = times.read_times(own, "time", local=self._is_calendar, noun=noun).alias(WINDOW)
        return values.to_frame().select(self.start_of(pl.col(WINDOW), values.dtype)).to_series()

    def _since(self, since: Since, dtype: pl.DataType) -> pl.Series:
        wanted = "a whole number" if self.counts_steps else "a date or time, such as 2024-01-31"
        try:
            given = pl.Series([int(since) if self.counts_steps else since])  # type: ignore[arg-type]
            given = times.read_times(given, "since", local=self._is_calendar)
            if isinstance(dtype, pl.Datetime) and isinstance(given.dtype, pl.Date | pl.Datetime):
                given = given.cast(pl.Datetime) if given.dtype == pl.Date else given
                if given.dtype.time_zone and dtype.time_zone:  # type: ignore[attr-defined]
                    given = given.dt.convert_time_zone(dtype.time_zone)
                else:
                    given = _in_zone(given, dtype.time_zone)
            elif dtype == pl.Date:
                given = given.dt.date()
            return self.windows(given.cast(dtype) if given.dtype.is_temporal() else given)
        except (TypeError, ValueError, pl.exceptions.PolarsError):
            raise InputError(f"since must be {wanted}, not {quote(since)}.") from None

    def schedule(self, windows: pl.Series, since: Since | None) -> Schedule:
        """From the distinct windows of a frame, in order."""
        numbers: list[int] = windows.to_physical().to_list()
        first = None if since is None else self._since(since, windows.dtype).to_physical().item()
        new = [number for number in numbers if first is None or number >= first]
        stray = None
        if first is not None and new:
            before = self.windows(pl.Series([first - 1]).cast(windows.dtype)).to_physical().item()
            steps = zip([first, *new], new, strict=False)
            stray = next((b for a, b in steps if b - a > _FAR * (first - before)), None)
        if self.label_delay is None or not numbers:
            return Schedule(windows, numbers, new, new, numbers, first, stray)
        if self.counts_steps:
            due = windows + int(self.label_delay[:-1])
        else:
            exact = windows.cast(pl.Datetime("us")) if windows.dtype == pl.Date else windows
            due = exact.dt.offset_by(self.label_delay)
        # Each is judged by the run of the first window that starts at or after its labels are due.
        before = (due.to_physical() - 1).cast(due.dtype)
        turns = self.windows(before).cast(windows.dtype).to_physical().to_list()
        newest = numbers[-1] if first is None else max(numbers[-1], first)
        labels_due = [
            (number, turn) for number, turn in zip(numbers, turns, strict=True) if turn < newest
        ]
        if first is not None:
            # What fell due while there were no rows, as over a weekend, has had no run.
            previous = max((number for number in numbers if number < first), default=first)
            judged = [number for number, turn in labels_due if turn >= previous]
        else:
            judged = [number for number, _ in labels_due]
        return Schedule(
            windows, numbers, new, judged, [number for number, _ in labels_due], first, stray
        )


def is_during(starts: pl.Series, windows: Sequence[Window]) -> pl.Series:
    numbers = starts.to_physical()
    return numbers.is_in(pl.Series(windows, dtype=numbers.dtype).implode())


def _in_zone(clock: pl.Series, zone: str | None) -> pl.Series:
    """Where clocks skip that time, the hour after it."""
    wall = clock.dt.replace_time_zone(None)
    there, later = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (wall, wall.dt.offset_by("1h"))
    )
    return later if there.has_nulls() else there


@dataclass(frozen=True)
class Schedule:
    #: Typed, and as numbers.
    starts: pl.Series | None
    windows: Sequence[Window]
    #: Those from `since` on.
    new: Sequence[Window]
    #: Those that gates which need labels judge in this run, and all whose labels are due.
    labelled: Sequence[Window]
    labels_due: Sequence[Window]
    since: Window = None
    #: The first that lies so far past `since` and the others that its date may be wrong.
    stray: Window = None

    @classmethod
    def of(cls, clock: Clock | None, starts: pl.Series | None, since: Since | None) -> Schedule:
        if clock and starts is not None:
            return clock.schedule(starts, since)
        need_clock(clock, since)
        return cls(None, [None], [None], [None], [None])

    @cached_property
    def _new(self) -> set[Window]:
        return set(self.new)

    @cached_property
    def _labelled(self) -> set[Window]:
        return set(self.labelled)

    @cached_property
    def _pending(self) -> set[Window]:
        return self._new - set(self.labels_due)

    def is_due(self, window: Window, *, needs_labels: bool) -> bool:
        return window in (self._labelled if needs_labels else self._new)

    def is_pending(self, window: Window) -> bool:
        return window in self._pending

    def typed(self, windows: Sequence[Window]) -> pl.Series:
        assert self.starts is not None
        return pl.Series("window", windows, self.starts.to_physical().dtype).cast(self.starts.dtype)


def need_clock(clock: Clock | None, since: Any) -> None:
    if since is not None and clock is None:
        raise InputError(
            'since needs windows. Name the column of dates in the gate file as "time".'
        )
