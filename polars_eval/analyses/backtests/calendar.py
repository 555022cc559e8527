"""Counts times in steps, so that a gap shows as one."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from polars_eval.core import times
from polars_eval.core.errors import InputError, quote
from polars_eval.inference.units import Array

_DAY = 86_400_000_000
#: Days of the week that so long a stretch never has are no part of its calendar.
_FORTNIGHT = 14
#: A day of minutes. The naive rule holds a whole season for each series and origin.
_LONGEST_SEASON = 1440


def as_times(values: pl.Series, role: str, date_format: str | None = None) -> pl.Series:
    """Whole numbers, dates, or times in microseconds."""
    values = times.read_times(values, role, local=False, date_format=date_format)
    if values.dtype.is_integer():
        return values.cast(pl.Int64)
    if values.dtype == pl.Date:
        return values
    return values.cast(pl.Datetime("us", getattr(values.dtype, "time_zone", None)))


def alike(columns: Sequence[pl.Series], date_format: str | None) -> list[pl.Series]:
    """The times of some columns, the origins last. Text is read together, so in one way."""
    roles = [*["time"] * (len(columns) - 1), "origin"]
    columns = [each.cast(pl.Int64) if each.dtype.is_integer() else each for each in columns]
    is_shared = len({each.dtype for each in columns}) == 1 and not columns[0].dtype.is_temporal()
    if is_shared and not any(each.has_nulls() for each in columns):
        every = as_times(pl.concat(c.alias(columns[0].name) for c in columns), "time", date_format)
        ends = np.cumsum([0, *map(len, columns)]).tolist()
        return [every[a:b].alias(c.name) for (a, b), c in zip(pairwise(ends), columns, strict=True)]
    columns = [as_times(c, role, date_format) for c, role in zip(columns, roles, strict=True)]
    if any(each.dtype == pl.Datetime for each in columns):
        columns = [c.cast(pl.Datetime("us")) if c.dtype == pl.Date else c for c in columns]
    for other in columns[1:]:
        if other.dtype != columns[0].dtype:
            raise InputError(
                f"The times are of two kinds: {columns[0].dtype} in {quote(columns[0].name)}, and "
                f"{other.dtype} in {quote(other.name)}. Cast them to one type and time zone."
            )
    return list(columns)


def _instants(values: pl.Series) -> Array:
    return values.to_physical().to_numpy().astype(np.int64) * (
        _DAY if values.dtype == pl.Date else 1
    )


def _months(values: pl.Series) -> Array:
    return (values.dt.year().cast(pl.Int64) * 12 + values.dt.month()).to_numpy()


def _clocks(values: pl.Series) -> Array:
    return (values.dt.time().to_physical() // 1000).to_numpy()


def _working_days(values: pl.Series) -> Array:
    """Counted from a Monday, which day 4 of the epoch is."""
    weeks, rest = np.divmod(values.dt.date().to_physical().to_numpy() - 4, 7)
    return np.asarray(weeks * 5 + np.minimum(rest, 4), np.int64)


@dataclass(frozen=True)
class Calendar:
    """Gives each time a tick, on a scale where a step is always as long."""

    #: What a tick is, in the singular.
    tick: str
    #: The distinct times that it was made for, in order, and what gives their ticks.
    known: pl.Series | None = None
    count: Callable[[pl.Series], Array] | None = None
    #: The days of its week.
    week: int = 7
    #: Where it has opening hours: the ticks of a day.
    day: int = 1

    @classmethod
    def _with_origins(cls, known: pl.Series, origins: pl.Series) -> Calendar | None:
        """A few evenly spaced times may be months or working days, as their origins then show."""
        every = pl.concat([known, origins.unique().alias("")]).unique().sort()
        if (found := cls.of([every])).tick == "month":
            return found
        weekdays, days = every.dt.weekday(), np.diff(_instants(every)) / _DAY
        skips_weekend = days == np.where(weekdays[:-1] == 5, 3, 1)
        if len(known) > 1 and (weekdays <= 5).all() and skips_weekend.all() and (days == 3).any():
            return cls("day of the 5 a week", every, _working_days, 5)
        return None

    @classmethod
    def _of_opening_hours(cls, known: pl.Series) -> Calendar | None:
        """Where five days or more all keep to some of the hours, evenly spaced."""
        hours, dates = np.unique(_clocks(known)), known.dt.date().unique().sort()
        steps = set(np.diff(hours))
        if len(dates) < 5 or len(steps) != 1 or len(hours) * steps.pop() >= _DAY:
            return None
        days = cls.of([dates])
        if days.tick == "month":
            return None

        def count(values: pl.Series) -> Array:
            slots = np.searchsorted(hours, _clocks(values), "right")
            return np.asarray(days.ticks(values.dt.date()) * len(hours) + slots)

        return cls(f"time of the {len(hours)} a day", known, count, days.week, len(hours))

    @classmethod
    def of(cls, columns: Sequence[pl.Series], origins: pl.Series | None = None) -> Calendar:
        """`origins` are for where no history shows the calendar."""
        if columns[0].dtype.is_integer():
            return cls("unit")
        known = (
            pl.concat([c.unique(maintain_order=True).alias("") for c in columns]).unique().sort()
        )
        instants = _instants(known)
        strides = np.diff(instants)
        if (
            len(set(strides)) <= 1
            and origins is not None
            and (found := cls._with_origins(known, origins))
        ):
            return found
        if (
            len(set(strides)) > 1
            and strides.min() < 0.95 * _DAY
            and (found := cls._of_opening_hours(known))
        ):
            return found
        if len(set(strides)) <= 1 or strides.min() < 0.95 * _DAY:
            return cls("day" if known.dtype == pl.Date else "microsecond")
        if (
            strides.min() >= 26 * _DAY
            and np.diff(_months(known)).all()
            and (strides % strides.min()).any()
        ):
            return cls("month", known, _months)
        first = _instants(known.dt.date().head(1))[0] // _DAY

        def days(values: pl.Series) -> Array:
            # When the clocks change, a day is an hour longer or shorter.
            return np.asarray((_instants(values) - instants[0] + _DAY // 12) // _DAY + first)

        weekdays = np.unique(days(known) % 7)
        if len(weekdays) in (1, 7) or np.ptp(days(known)) < _FORTNIGHT:
            return cls("day", known, days)

        def working_days(values: pl.Series) -> Array:
            weeks, rest = np.divmod(days(values), 7)
            return np.asarray(weeks * len(weekdays) + np.searchsorted(weekdays, rest, "right"))

        return cls(f"day of the {len(weekdays)} a week", known, working_days, len(weekdays))

    def ticks(self, values: pl.Series) -> Array:
        """A time between two of its own, as an origin may be, has the tick of the earlier."""
        given = values.to_physical().to_numpy()
        if self.known is None or self.count is None:
            return given
        distinct, own = values.unique(maintain_order=True).sort(), self.count(self.known)
        ticks = self.count(distinct)
        same = np.searchsorted(own, ticks).clip(0, len(own) - 1)
        is_early = (own[same] == ticks) & (_instants(distinct) < _instants(self.known)[same])
        return np.asarray(
            (ticks - is_early)[np.searchsorted(distinct.to_physical().to_numpy(), given)]
        )

    def seasons(self, step: int) -> list[int]:
        """The numbers of steps in which this calendar comes round. Numbered times have none."""
        cycles = {"unit": [], "month": [12], "day": [7], "microsecond": [_DAY, 7 * _DAY]}
        if (self.tick, step) in [("day", 7), ("microsecond", 7 * _DAY)]:
            return [52]
        return [
            c // step
            for c in cycles.get(self.tick, [self.day, self.day * self.week])
            if c % step == 0 and 1 < c // step <= _LONGEST_SEASON
        ]

    def in_words(self, step: int) -> str:
        if self.tick == "microsecond":
            return str(datetime.timedelta(microseconds=step))
        return f"1 {self.tick}" if step == 1 else f"{step:,} × 1 {self.tick}"


def step_of(strides: Sequence[Array], name: str) -> int:
    """From the distances between neighbouring times of a series."""
    shortest = [int(each.min()) for each in strides if len(each)]
    step = min(shortest, default=1)
    if any((each[each != step] % step).any() for each in strides):
        raise InputError(
            f"The times in column {quote(name)} are not evenly spaced, even allowing for gaps. "
            "Mark each period alike, in history too, such as by its first day (dt.truncate in "
            "Polars, dt.to_period in pandas); and give series of different periods a backtest each."
        )
    return step
