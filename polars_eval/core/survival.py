"""Actuals that are times to an event, of which some have not come yet."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from polars_eval.core.columns import Column, as_expr, name_of
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source
from polars_eval.core.types import IntoColumn

#: Each field of the struct is named by one of these, and then by the column that it came from.
_ROLES = ("time: ", "event: ")


def survival(time: IntoColumn, event: IntoColumn) -> pl.Expr:
    """Times to an event, to give as `actual`.

    `time` is how long each case was followed: a number, or a duration, which counts in days.
    `event` is true or 1 where the event came then, and false or 0 where it had not come yet.
    `predicted` is then a column of risks, where higher means sooner, or a mapping from each time to
    the probability that the event has come by then.

    >>> df = pl.DataFrame({"days": [5, 8, 9, 12], "left": [1, 0, 1, 0], "risk": [9, 7, 4, 5]})
    >>> df.eval.concordance(pe.survival("days", "left"), "risk").item()
    0.75
    """
    given = zip(_ROLES, ("time", "event"), (time, event), strict=True)
    fields = [as_expr(v, role).alias(start + name_of(v, role)) for start, role, v in given]
    return pl.struct(fields).alias(name_of(time, "time"))


def is_survival(dtype: pl.DataType) -> bool:
    names = [field.name for field in dtype.fields] if isinstance(dtype, pl.Struct) else []
    return len(names) == 2 and all(map(str.startswith, names, _ROLES))


def time_and_event(actual: Column) -> tuple[Column, Column]:
    """Both as numbers, or the event as a Boolean."""
    assert isinstance(actual.dtype, pl.Struct)
    time, event = (
        Column(
            field.name.removeprefix(start),
            start + actual.slot,
            field.dtype,  # type: ignore[arg-type]
            actual.raw.struct.field(field.name),
        )
        for start, field in zip(_ROLES, actual.dtype.fields, strict=True)
    )
    if time.dtype == pl.Duration:
        time = Column(time.name, time.slot, pl.Float64(), time.raw.dt.total_days(fractional=True))
    if not time.is_number or time.dtype == pl.Boolean:
        raise InputError(
            f"Column {quote(time.name)}, given as the time, is {time.dtype}. It comes before the "
            "event, and is a number or a duration, such as the last date minus the first."
        )
    if not event.is_number:
        raise InputError(
            f"Column {quote(event.name)}, given as the event, is {event.dtype}. Give true or 1 "
            "where the event came, and false or 0 where it had not yet."
        )
    return time, event


def event_if_survival(source: Source, column: Column, role: str) -> Column:
    """Where classes are wanted, those of times to an event are whether it came."""
    if not is_survival(column.dtype):
        return column
    _, event = time_and_event(replace(column, raw=as_expr(source.taken[column], role)))
    return source.take(event.raw.alias(event.name), role)


def outcome_dates(source: Source, actual: Column) -> list[str]:
    """Those that can be no unit. One is the date of the event, whose rows must err alike."""
    dates = [name for name, dtype in source.schema.items() if dtype.is_temporal()]
    return dates if is_survival(actual.dtype) else []
