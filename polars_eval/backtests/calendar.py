"""Counts times in steps, so that a gap shows as one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_eval.core import times
from polars_eval.core.errors import InputError, counted, quote
from polars_eval.inference.units import Array

_DAY = 86_400_000_000
#: Days of one kind are taken for a calendar once they span this many weeks without another.
_WEEKS = 2


def as_times(values: pl.Series, role: str) -> pl.Series:
    """Whole numbers, dates, or times in microseconds."""
    name = values.name
    if values.has_nulls():
        raise InputError(
            f"Column {quote(name)}, given as {role}, is null in "
            f"{counted(values.null_count(), 'row')}. Fill those values, or filter the rows out."
        )
    if values.dtype in (pl.String, pl.Categorical, pl.Enum) and len(values):
        values = times.parsed(values, role, local=False)
    if values.dtype.is_integer():
        return values.cast(pl.Int64)
    if values.dtype == pl.Date:
        return values
    if values.dtype != pl.Datetime:
        raise InputError(
            f"Column {quote(name)}, given as {role}, is {values.dtype}. Cast it to Date, Datetime "
            "or, if it counts steps, an integer type."
        )
    return values.cast(pl.Datetime("us", getattr(values.dtype, "time_zone", None)))


def _ticks(distinct: pl.Series) -> Array:
    """Months, working days, days on the clock, or else the times themselves."""
    distinct = distinct.cast(pl.Datetime("us")) if distinct.dtype == pl.Date else distinct
    wall = distinct.dt.replace_time_zone(None)
    if wall.dt.time().n_unique() > 1:
        return distinct.to_physical().to_numpy()
    if wall.dt.day().n_unique() == 1 or (wall == wall.dt.month_end()).all():
        return (wall.dt.year().cast(pl.Int64) * 12 + wall.dt.month()).to_numpy()
    days = wall.to_physical().to_numpy() // _DAY
    weekdays = np.unique((days + 3) % 7)
    if 5 <= len(weekdays) < 7 and np.ptp(days) >= 7 * _WEEKS:
        return np.asarray(
            (days + 3) // 7 * len(weekdays) + np.searchsorted(weekdays, (days + 3) % 7)
        )
    return np.asarray(days)


def ticks_of(columns: Sequence[pl.Series]) -> list[Array]:
    """On one scale, in which a step is always as long."""
    if any(each.dtype == pl.Datetime for each in columns):
        columns = [c.cast(pl.Datetime("us")) if c.dtype == pl.Date else c for c in columns]
    for other in columns[1:]:
        if other.dtype != columns[0].dtype:
            raise InputError(
                f"The times are of two kinds: {columns[0].dtype} in {quote(columns[0].name)}, and "
                f"{other.dtype} in {quote(other.name)}. Cast them to one type and time zone."
            )
    if columns[0].dtype.is_integer():
        return [each.to_numpy() for each in columns]
    distinct = (
        pl.concat([each.unique(maintain_order=True).alias("") for each in columns]).unique().sort()
    )
    ticks, known = _ticks(distinct), distinct.to_physical().to_numpy()
    if len(known) > 1 and np.ptp(np.diff(known)) == 0 == np.ptp(np.diff(ticks)):
        return [each.to_physical().to_numpy() for each in columns]
    return [ticks[np.searchsorted(known, each.to_physical().to_numpy())] for each in columns]


def step_of(strides: Sequence[Array], name: str) -> int:
    """From the distances between neighbouring times of a series."""
    shortest = [int(each.min()) for each in strides if len(each)]
    step = min(shortest, default=1)
    if any((each[each != step] % step).any() for each in strides):
        raise InputError(
            f"The times in column {quote(name)} are not evenly spaced, even allowing for gaps. "
            "Truncate them to their period with dt.truncate, or number the steps; and give series "
            "of different periods a backtest each."
        )
    return step
