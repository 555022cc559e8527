"""The columns of a Spark frame, by the names and types that Polars gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.tables import from_table, told_apart

_ZONED = pl.col(pl.Datetime("us", "*"))


def _zone(frame: Any) -> tuple[str, bool]:
    """The session's, and whether Polars knows it: Java also has the likes of PST and GMT+8."""
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
    try:
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError:
        return zone, False
    return zone, True


def _numbered(frame: Any) -> Any:
    """A name may be repeated, or have a dot that Spark would take for a field."""
    return frame.toDF(*(f"column{i}" for i in range(len(frame.columns))))


def _dtypes(frame: Any) -> list[pl.DataType]:
    """What Arrow or Polars cannot hold fails only if it is used."""
    try:
        return from_table(frame.limit(0).toArrow()).dtypes
    except (TypeError, NotImplementedError):
        if len(frame.columns) == 1:
            return [pl.Object()]
        return [_dtypes(frame.select(name))[0] for name in frame.columns]


def without_rows(frame: Any) -> pl.LazyFrame:
    """Its columns, with times in the session's zone, as Spark shows them."""
    types = _dtypes(_numbered(frame))
    empty = pl.LazyFrame(schema=dict(zip(told_apart(frame.columns), types, strict=True)))
    zone, is_known = _zone(frame)
    return empty.with_columns(_ZONED.dt.convert_time_zone(zone)) if is_known else empty


def selected(frame: Any, types: pl.Schema, names: Sequence[str]) -> tuple[Any, pl.Schema]:
    """Those columns of the Spark frame, and their schema. `types` is that of `without_rows`."""
    schema = pl.Schema({name: types[name] for name in names})
    zone, is_known = _zone(frame)
    times = pl.DataFrame(schema=schema).select(_ZONED).columns
    if times and not is_known:
        raise InputError(
            f"Column {quote(times[0])} is in the session's time zone, {quote(zone)}, which Polars "
            "does not know. Set spark.sql.session.timeZone to a region, such as Asia/Shanghai."
        )
    numbered = _numbered(frame)
    numbers = dict(zip(types, numbered.columns, strict=True))
    return numbered.select(*(numbers[name] for name in schema)), schema
