"""Times that are written as text."""

from __future__ import annotations

import polars as pl

from polars_eval.core.errors import InputError, quote

_OFFSET = r"(\d\d:\d\d(?::[\d.]+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_DATES = ("%Y-%m-%d", "%Y-%m")
_CLOCKS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")


def how_to_parse(name: str) -> str:
    return (
        f'Parse it first, as in pl.col({quote(name)}).str.to_date("%d/%m/%Y") or str.to_datetime, '
        "or write dates as 2024-01-31."
    )


def parsed(text: pl.Series, role: str, *, local: bool) -> pl.Series:
    """Dates or times from text that has the year first.

    Where it has offsets from UTC, `local` keeps the time on the clock, and otherwise the instant.
    """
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
