"""Reads a column of times, whether it holds dates, numbered steps or text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, counted, quote
from polars_eval.core.wording import either

_OFFSET = r"(\d\d:\d\d(?::[\d.]+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_CLOCKS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d %I:%M %p", "%Y-%m-%d %I:%M:%S %p")
#: A date that starts with its year has one reading. Others may have two, which must agree.
_YEAR_FIRST = ("%Y-%m-%d", "%Y-%m", "%Y-%B", "%Y-M%m", "%G-W%V-%u")
_YEAR_LAST = ("%d-%m-%Y", "%m-%d-%Y", "%d-%B-%Y", "%B-%d-%Y", "%B-%Y", "%m-%Y")
#: Words of months or days, a 12-hour clock, a year of two digits, or a date without marks.
_UNREAD_TIME = (
    r"(?i)(^|[^a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)"
    r"([a-z]*(ry|ch|il|st|er|day)|[ety])?([^a-z]|$)|\d ?[ap]\.?m\b"
    r"|^\D*\d\d?\D+(\d\d?\D+)?(19|20)\d\d(\D|$)|^\d\d?[/.-]\d\d?[/.-]\d\d(\D|$)|^[0-3]\d{3}20\d\d$"
    r"|^\d\d?[/-]\d\d$|^([QH]\d|\d[QH])\D*(\d\d){1,2}$"
)


def is_same_zone(one: str, other: str) -> bool:
    """Whether two names, such as "UTC" and "Etc/UTC", have had the same clocks since 1970."""
    days = pl.int_range(0, 70 * 366, eager=True).cast(pl.Date).cast(pl.Datetime("us", "UTC"))
    first, second = (days.dt.convert_time_zone(z).dt.replace_time_zone(None) for z in (one, other))
    return first.equals(second)


def how_to_parse() -> str:
    formats = '31/01/2024 is "%d/%m/%Y", and 01/31/2024 is "%m/%d/%Y"'
    return f"Give its format as {either('date_format', '--date-format')}: {formats}."


def _with_plain_dates(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The date, with hyphens and with a period as its start; and any time after it."""
    parts = text.str.strip_chars().str.extract_groups(r"^(.*?)(?:[T ]+(\d\d?:\d\d.*))?$").struct
    date = parts[0].str.replace(r"^[Qq]([1-4])\W*(\d{4})$", "${2}Q$1")
    for quarter in range(1, 5):
        date = date.str.replace(rf"^(\d{{4}})\W?[Qq]{quarter}$", f"$1-{3 * quarter - 2:02}")
    date = date.str.replace(r"^((?:19|20)\d\d)(\d\d)(\d\d)?$", "$1-$2-$3").str.strip_suffix("-")
    date = date.str.replace(r"^(\d{4})-?W(\d\d)$", "$1-W$2-1").str.replace(r"^(\d{4})M", "$1-M")
    return date.str.replace(r"^\d{4}$", "$0-01").str.replace_all("[-/., ]+", "-"), parts[1]


def _at_their_clocks(dates: pl.Series, clocks: pl.Series, *, local: bool) -> pl.Series:
    """With nulls where a time cannot be read."""
    if not clocks.count():
        return dates
    text = dates.dt.to_string() + " " + clocks.fill_null("00:00")
    text = text.str.replace(_OFFSET, "$1") if local else text
    for zone in ("", "%#z"):
        every = (text.str.to_datetime(f + zone, time_unit="us", strict=False) for f in _CLOCKS)
        if (found := pl.select(pl.coalesce(*every)).to_series()).count():
            break
    return found


def _readings(text: pl.Series, role: str, *, local: bool) -> list[pl.Series]:
    """The different times that distinct text could stand for. With none, it is refused."""
    dates, clocks = _with_plain_dates(text)
    # Polars would take the 24 of 24-01-31 for a year.
    first, last = (dates.str.extract(each, 0) for each in (r"^\d{4}-.*", r".*-\d{4}$"))
    year_first = pl.coalesce(first.str.to_date(form, strict=False) for form in _YEAR_FIRST)
    every = [pl.select(year_first).to_series()]
    every += [last.str.to_date(form, strict=False) for form in _YEAR_LAST if last.count()]
    every = [_at_their_clocks(each, clocks, local=local) for each in every]
    whole = [each for each in every if not each.has_nulls()]
    if not whole:
        odd = text.filter(max(every, key=pl.Series.count).is_null())[0]
        raise InputError(
            f"Column {quote(text.name)}, given as {role}, has {quote(odd)}, which is no date or "
            f"time with a year of four digits, written as the others are. {how_to_parse()}"
        )
    return [each for i, each in enumerate(whole) if not any(map(each.equals, whole[:i]))]


def _need_one(readings: Sequence[pl.Series], text: pl.Series, role: str) -> pl.Series:
    if len(readings) > 1:
        raise InputError(
            f"Column {quote(text.name)}, given as {role}, has "
            f"{quote(text.filter(readings[0] != readings[1])[0])}, which could have its day or its "
            f"month first. {how_to_parse()}"
        )
    return readings[0]


def type_of(date_format: str) -> pl.DataType:
    """That of the times which a format reads."""
    if re.search(r"%[#:]*z|%\+", date_format):
        return pl.Datetime("us", "UTC")
    return pl.Datetime("us") if re.search(r"%-?[HIklMSTRXrcs]", date_format) else pl.Date()


def in_format(values: pl.Series, date_format: str) -> pl.Series:
    """Dates and times stay as they are."""
    if values.dtype.is_temporal():
        return values
    text, dtype = values.cast(pl.String).str.strip_chars(), type_of(date_format)
    try:
        found = text.str.strptime(dtype, date_format, strict=False)  # type: ignore[arg-type]
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{quote(date_format)} is no format of dates: {error}") from None
    if text.count() and not found.count() and text.str.contains(r"^\d{4}-\d\d-\d\d").all():
        # Another file of the same call may be in ISO form, which needs no format.
        dates, clocks = _with_plain_dates(text)
        days = dates.str.to_date("%Y-%m-%d", strict=False)
        found = _at_their_clocks(days, clocks, local=False).cast(dtype)
    if found.null_count() > text.null_count():
        raise InputError(
            f"Column {quote(values.name)} has {quote(text.filter(found.is_null()).drop_nulls()[0])}"
            f", which does not have the format {quote(date_format)}. Correct one or the other."
        )
    return found


def formatted(name: str, dtype: pl.DataType, date_format: str) -> pl.Expr:
    """`in_format`, for a column of a query."""
    if dtype.is_temporal():
        return named(name)
    parse = partial(_named_in_format, name, date_format)
    return named(name).map_batches(parse, type_of(date_format), is_elementwise=True)


def _named_in_format(name: str, date_format: str, values: pl.Series) -> pl.Series:
    return in_format(values.alias(name), date_format)


def _are_dates(numbers: pl.Series) -> bool:
    """Whether whole numbers are all months, as 202301 is, or all days, as 20230131 is."""
    text = numbers.unique().cast(pl.String)
    month = r"^(19|20)\d\d(0[1-9]|1[0-2])"
    return any(text.str.contains(month + day).all() for day in ("$", r"(0[1-9]|[12]\d|3[01])$"))


def _are_quarters(numbers: pl.Series) -> bool:
    """As 20231 is. Steps that are counted would not jump from 20234 to 20241."""
    text = numbers.unique().cast(pl.String)
    return len(text) > 4 and text.str.contains(r"^(19|20)\d\d[1-4]$").all()


def read_times(
    values: pl.Series,
    role: str,
    *,
    local: bool,
    date_format: str | None = None,
    counts_steps: bool = False,
    noun: str = "row",
) -> pl.Series:
    """Whole numbers, dates or times, with no nulls. Text is parsed, where it has one reading.

    Where text has offsets from UTC, `local` keeps the time on the clock, and otherwise the instant.
    With `counts_steps`, no number is taken for a date.
    """
    name = quote(values.name)
    if values.has_nulls():
        raise InputError(
            f"Column {name}, given as {role}, is null in {counted(values.null_count(), noun)}. "
            f"Fill those values, or filter the {noun}s out."
        )
    is_text = values.dtype in (pl.String, pl.Categorical, pl.Enum)
    if date_format:
        values = in_format(values, date_format)
    elif values.dtype.is_integer() and not counts_steps and _are_quarters(values):
        start = pl.date(pl.first() // 10, pl.first() % 10 * 3 - 2, 1)
        values = values.to_frame().select(start).to_series().alias(values.name)
    elif len(values) and (
        is_text or (values.dtype.is_integer() and not counts_steps and _are_dates(values))
    ):
        text = values.cast(pl.String)
        distinct = text.unique(maintain_order=True)
        times = _need_one(_readings(distinct, role, local=local), distinct, role)
        values = text.replace_strict(distinct, times).cast(times.dtype)
    if not (values.dtype.is_integer() or values.dtype in (pl.Date, pl.Datetime)):
        raise InputError(
            f"Column {name}, given as {role}, is {values.dtype}. Cast it to Date, Datetime or, if "
            "it counts steps, an integer type."
        )
    return values


def _sorts(text: pl.Series) -> bool:
    """For distinct text in order that spells no date: whether its order can be trusted."""
    # Seasons, and months in any language.
    words = text.str.extract(r"^(\pL+)\W+(?:19|20)\d\d$")
    if text.str.contains(_UNREAD_TIME).all() or (words.n_unique() > 1 and not words.has_nulls()):
        return False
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
        # 2024.10 may be October, or a number.
        is_numbers = not distinct.cast(pl.Float64, strict=False).has_nulls()
        readings = [] if is_numbers else _readings(distinct, "order_by", local=False)
    except InputError:
        readings = []
    if not readings:
        if len(distinct) < 2 or _sorts(distinct):
            return values
        raise InputError(
            f"Column {quote(name)}, given as order_by, is text such as {quote(distinct[0])} and "
            f"{quote(distinct[-1])}, which does not sort by time for certain. "
            f"{how_to_parse()} For periods with names, use an Enum in their order."
        )
    if len({tuple(each.arg_sort()) for each in readings}) == 1:
        readings = readings[:1]
    times = _need_one(readings, distinct, "order_by")
    if times.is_sorted() and times.n_unique() == len(times):
        return values
    return text.replace_strict(distinct, times.dt.to_string(), default=None).cast(values.dtype)


def checked_times(values: pl.Expr, name: str, dtype: pl.DataType) -> pl.Expr:
    """An Enum has the order that its author gave it."""
    if dtype not in (pl.String, pl.Categorical):
        return values
    return values.map_batches(lambda text: in_time_order(name, text), dtype)
