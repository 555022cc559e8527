"""Compares labels across types: Boolean, integer, whole float, String, Categorical and Enum."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, quote

_TRUTH = {"true": "1", "false": "0"}


def plain(label: Any, role: str) -> bool | int | float | str:
    """A label as a built-in value, whatever library it came from."""
    label = label.item() if hasattr(label, "item") else label
    if isinstance(label, str | bool):
        return label
    if isinstance(label, numbers.Number) and label == label:
        value: Any = label
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    raise InputError(f"{role} must be a Boolean, a number or text, not {quote(label)}.")


def as_number(label: Any) -> int | float:
    """The number that a label stands for in a numeric column, or NaN."""
    if not isinstance(label, str):
        return int(label) if isinstance(label, int) else float(label)
    text = _TRUTH.get(label.lower(), label)
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return math.nan


def as_text(label: Any) -> str:
    return str(label).lower() if isinstance(label, bool) else str(label)


def equals(column: Column, label: Any) -> pl.Expr:
    if column.is_text:
        text = as_text(label)
        known = not isinstance(column.dtype, pl.Enum) or text in column.dtype.categories
        return (column.raw if known else column.raw.cast(pl.String)) == text
    number = as_number(label)
    if column.dtype == pl.Boolean and number in (0, 1):
        return column.raw if number else ~column.raw
    if column.dtype.is_integer() and isinstance(number, int):
        return column.raw == number
    if isinstance(number, int) and 2**53 <= abs(number) < 2**127:
        exact = column.exact if isinstance(column, _Parsed) else column.raw
        return exact.cast(pl.Int128, strict=False).eq_missing(pl.lit(number, pl.Int128))
    return column.number == float(number)


@dataclass(frozen=True)
class _Parsed(Column):
    #: As whole numbers, with the digits that a float would lose.
    exact: pl.Expr = field(compare=False, repr=False)


def text_as_numbers(column: Column) -> Column:
    """Text labels that meet numeric ones. What is not a number becomes NaN."""
    text = column.raw.cast(pl.String).str.to_lowercase().replace(_TRUTH)
    number = text.cast(pl.Float64, strict=False).fill_null(math.nan)
    exact = pl.coalesce(each.cast(pl.Int128, strict=False) for each in (text, number))
    return _Parsed(column.name, f"{column.slot} as numbers", pl.Float64(), number, exact)


def whole_type(columns: Collection[Column]) -> pl.DataType:
    """One that keeps all their whole numbers apart. UInt64 alone wraps round without a clash."""
    types = [column.dtype for column in columns]
    is_long = any(
        dtype in (pl.Int128, pl.UInt128)
        or (isinstance(dtype, pl.Decimal) and (dtype.precision or 38) - dtype.scale > 18)
        for dtype in types
    )
    return pl.Int128() if is_long or (pl.UInt64 in types and len(set(types)) > 1) else pl.Int64()


def comparable(column: Column, beside: Collection[Column] = ()) -> pl.Expr:
    """Labels as String, or as integers of the same type as those of the columns `beside`."""
    if column.is_text:
        return column.raw.cast(pl.String)
    dtype = whole_type([column, *beside])
    if column.is_whole:
        return column.raw.cast(dtype, wrap_numerical=True)
    return (column.exact if isinstance(column, _Parsed) else column.raw).cast(dtype, strict=False)


def fractional(column: Column, beside: Collection[Column] = ()) -> pl.Expr | None:
    if column.is_text or column.is_whole:
        return None
    if column.dtype.is_decimal():
        return column.raw != column.raw.floor()
    is_long = comparable(column, beside).is_null()
    return column.number.is_finite() & ((column.number != column.number.floor()) | is_long)


def position(column: Column, labels: Sequence[Any], role: str) -> pl.Expr:
    """The place of each row's label among `labels`, or null."""
    keys: list[Any] = [(as_text if column.is_text else as_number)(label) for label in labels]
    if not column.is_text:
        keys = [int(key) if math.isfinite(key) and key == int(key) else None for key in keys]
    if None in keys:
        raise InputError(
            f"{role} names the classes {listing(labels)}, but column {quote(column.name)} holds "
            "numbers. Use that column's own labels."
        )
    if len(set(keys)) < len(keys):
        raise InputError(f"{role} names a class twice: {listing(labels)}.")
    indices = list(range(len(keys)))
    own = column.raw if column.dtype == pl.UInt64 else comparable(column)
    own = own if column.is_text else own.cast(pl.Int128)
    return own.replace_strict(
        pl.Series(keys, dtype=pl.String if column.is_text else pl.Int128),
        indices,
        default=None,
        return_dtype=pl.Int64,
    )
