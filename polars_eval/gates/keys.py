"""A group's values as text, so that a CSV file and a typed frame name it alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, describe_group, quote
from polars_eval.gates.windows import WINDOW, Window

Key: TypeAlias = tuple[str | None, ...]


def _text(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_float():
        return values.cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    if isinstance(dtype, pl.Datetime):
        clock = values.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
        if dtype.time_zone is None:
            return clock
        # When clocks go back, only its offset tells an hour from the one before.
        wall = values.dt.replace_time_zone(None)
        once = wall.dt.replace_time_zone(dtype.time_zone, ambiguous="null").is_not_null()
        return clock.zip_with(once, clock + values.dt.to_string("%:z"))
    if dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    return values.dt.to_string("iso") if dtype == pl.Duration else values.cast(pl.String)


def as_text(values: pl.Series) -> pl.Series:
    try:
        text = _text(values.alias("")).alias(values.name)
    except pl.exceptions.PolarsError:
        text = None
    if text is None or text.n_unique() < values.n_unique():
        raise InputError(
            f"Column {quote(values.name)} is {values.dtype}, whose values a gate cannot tell "
            "apart by name. Cast it to text, or give its fields as columns."
        )
    return text


def keys_of(groups: pl.DataFrame, rows: int) -> list[Key]:
    return pl.DataFrame([*map(as_text, groups)]).rows() if groups.width else [()] * rows


def placed(keys: pl.DataFrame, rows: int) -> list[tuple[Window, Key]]:
    """The window and the group of each of some rows."""
    windows = keys[WINDOW].to_physical().to_list() if WINDOW in keys else [None] * rows
    return list(zip(windows, keys_of(keys.drop(WINDOW, strict=False), rows), strict=True))


def in_words(names: Sequence[str], key: Key) -> str:
    """For the middle of a sentence."""
    return f" for {describe_group(dict(zip(names, key, strict=False)))}" if key else ""


def restored(text: Sequence[str | None], known: pl.Series) -> pl.Series:
    """Keys in the type of the `known` ones, unless that cannot hold a group that is gone."""
    # The methods of a series fail where its name reads as a pattern.
    return _restored(text, known.alias("")).alias(known.name)


def _restored(text: Sequence[str | None], known: pl.Series) -> pl.Series:
    wanted, dtype, known = pl.Series(text, dtype=pl.String), known.dtype, known.unique()
    indices = {name: index for index, name in enumerate(as_text(known))}
    typed = known.gather(pl.Series([indices.get(name) for name in text], dtype=pl.UInt32))
    if typed.null_count() == wanted.null_count():
        return typed
    if dtype == pl.Boolean:
        gone = wanted.replace_strict({"true": True, "false": False}, default=None)
    elif dtype in (pl.Date, pl.Datetime, pl.Time):
        gone = wanted.str.strptime(dtype, strict=False, ambiguous="null")  # type: ignore[arg-type]
    elif dtype == pl.Duration or dtype.is_nested():
        return wanted
    else:
        gone = wanted.cast(dtype, strict=False)
    typed = typed.zip_with(typed.is_not_null(), gone)
    return typed if _text(typed).equals(wanted) else wanted
