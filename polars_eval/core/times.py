"""Reads a column of times, whether it holds dates, numbered steps or text."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from polars_eval.core.errors import InputError, counted, quote
from polars_eval.core.wording import either

_OFFSET = r"(\d\d:\d\d(?::[\d.]+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_DATES = ("%Y-%m-%d", "%Y-%m")
_CLOCKS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")


def is_same_zone(one: str, other: str) -> bool:
    """Whether two names, such as "UTC" and "Etc/UTC", have had the same clocks since 1970."""
    days = pl.int_range(0, 70 * 366, eager=True).cast(pl.Date).cast(pl.Datetime("us", "UTC"))
    first, second = (days.dt.convert_time_zone(z).dt.replace_time_zone(None) for z in (one, other))
    return first.equals(second)


def how_to_parse(name: str) -> str:
    return either(
        f"Parse it first, with pl.col({quote(name)}).str.to_date and its own format: 31/01/2024 "
        'is "%d/%m/%Y", and 01/31/2024 is "%m/%d/%Y". Or write dates as 2024-01-31.',
        "Write dates as 2024-01-31.",
    )


def _parsed(text: pl.Series, role: str, *, local: bool) -> pl.Series:
    """Dates or times from text that has the year first."""
    distinct = text.cast(pl.String).drop_nulls().unique(maintain_order=True).to_frame("text")
    given = pl.col("text").str.strip_chars().str.replace("T", " ").str.replace_all("/", "-")
    given = pl.when(given.str.contains(r"^\d{4}-")).then(given)
    dates = pl.coalesce(given.str.to_date(form, strict=False) for form in _DATES)
    if local:
        given = given.str.replace(_OFFSET, "$1")
    clocks = [given.str.to_datetime(form, time_unit="us", strict=False) for form in _CLOCKS]
    instants = [
        given.str.to_datetime(f"{form}%#z", time_unit="us", strict=False) for form in _CLOCKS
    ]
    for reading in (dates, pl.coalesce(*clocks, dates), pl.coalesce(instants)):
        found = distinct.select(reading).to_series()
        if not found.has_nulls():
            times = text.cast(pl.String).replace_strict(distinct["text"], found, default=None)
            return times.cast(found.dtype)
    odd = distinct.filter(pl.coalesce(*clocks, dates).is_null())["text"][0]
    raise InputError(
        f"Column {quote(text.name)}, given as {role}, has {quote(odd)}, which is no date or time "
        f"with the year first, written as the others are. {how_to_parse(text.name)}"
    )


def read_times(values: pl.Series, role: str, *, local: bool, noun: str = "row") -> pl.Series:
    """Whole numbers, dates or times, with no nulls. Text is parsed.

    Where text has offsets from UTC, `local` keeps the time on the clock, and otherwise the instant.
    """
    name = quote(values.name)
    if values.has_nulls():
        raise InputError(
            f"Column {name}, given as {role}, is null in {counted(values.null_count(), noun)}. "
            f"Fill those values, or filter the {noun}s out."
        )
    if values.dtype in (pl.String, pl.Categorical, pl.Enum) and len(values):
        values = _parsed(values, role, local=local)
    if not (values.dtype.is_integer() or values.dtype in (pl.Date, pl.Datetime)):
        raise InputError(
            f"Column {name}, given as {role}, is {values.dtype}. Cast it to Date, Datetime or, if "
            "it counts steps, an integer type."
        )
    return values


_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun"
#: Names of months or days, a 12-hour clock, a year that is not first, or one of two digits.
_NOT_YEAR_FIRST = (
    rf"(?i)(^|[^a-z])({_NAMES})([a-z]*(ry|ch|il|st|er|day)|[ety])?([^a-z]|$)|\d ?[ap]\.?m\b"
    r"|^\D*\d\d?\D+(\d\d?\D+)?(19|20)\d\d(\D|$)|^\d\d?[/.-]\d\d?[/.-]\d\d(\D|$)|^[0-3]\d{3}20\d\d$"
    r"|^\d\d?[/-]\d\d$|^([QH]\d|\d[QH])\D*(\d\d){1,2}$"
)
_DAYS = ("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%m-%Y", "%Y-%m-%d")
_MONTHS = ("%m-%y", "%y-%m")
_DAYS_BY_NAME = ("%d-%b-%Y", "%b-%d-%Y", "%d-%b-%y", "%b-%Y", "%Y-%b", "%Y-%b-%d")


def _readings(text: pl.Series) -> Iterator[pl.Series]:
    """The times that all of it could stand for. Quarters and halves are read as months."""
    plain = text.str.strip_chars().str.replace(r"^(?:[QH](\d)|(\d)[QH])\D*", "$1$2-")
    plain = plain.str.replace_all("[-/., ]+", "-")
    for day in (*_DAYS, *_MONTHS, *_DAYS_BY_NAME):
        for clock in ("", "-%H:%M", "-%H:%M:%S", "-%I:%M-%p", "-%I:%M:%S-%p"):
            if plain.head(1).str.to_datetime(day + clock, strict=False).count():
                found = plain.str.to_datetime(day + clock, strict=False)
                yield from () if found.has_nulls() else (found,)


def _sorts(text: pl.Series) -> bool:
    """For distinct text in order: whether any times that it spells are in order too."""
    # Seasons, and months in any language.
    words = text.str.extract(r"^(\pL+)\W+(?:19|20)\d\d$")
    if text.str.contains(_NOT_YEAR_FIRST).all() or (words.n_unique() > 1 and not words.has_nulls()):
        return {each.is_sorted() for each in _readings(text)} == {True}
    numbers = text.cast(pl.Float64, strict=False)
    if not numbers.has_nulls() and not text.str.contains(r"^\d{4}\.\d\d?$").all():
        return numbers.is_sorted()
    if text.str.replace_all(r"\d+", "0").n_unique() > 1:
        return not text.str.contains(r"^\d{4}-\d\d-\d\d.\d\d:").all()
    padded = text.str.replace_all(r"\d+", "0" * 20 + "$0").str.replace_all(r"0*(\d{20})", "$1")
    return padded.is_sorted() and text.str.extract(r":\d\d ?([+-][\d:]+)$").n_unique() == 1


def in_time_order(name: str, values: pl.Series) -> pl.Series:
    """Text that sorts as its times do: itself as a rule, or else those times in ISO form."""
    text = values.cast(pl.String).alias(name)
    distinct = text.drop_nulls().unique().sort()
    try:
        times = _parsed(distinct, "order_by", local=False)
    except InputError:
        if len(distinct) < 2 or _sorts(distinct):
            return values
        raise InputError(
            f"Column {quote(name)}, given as order_by, is text such as {quote(distinct[0])} and "
            f"{quote(distinct[-1])}, which does not sort by time for certain. "
            f"{how_to_parse(name)} For periods with names, use an Enum in their order."
        ) from None
    if times.is_sorted() and times.n_unique() == len(times):
        return values
    return text.replace_strict(distinct, times.dt.to_string(), default=None).cast(values.dtype)


def checked_times(values: pl.Expr, name: str, dtype: pl.DataType) -> pl.Expr:
    """An Enum has the order that its author gave it."""
    if dtype not in (pl.String, pl.Categorical):
        return values
    return values.map_batches(lambda text: in_time_order(name, text), dtype)
