"""Columns that hold a list of items, or of labels, in each row."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core import labels, plugin
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, quote


def is_list(column: object) -> bool:
    return isinstance(column, Column) and column.dtype in (pl.List, pl.Array)


def item_of(column: Column) -> Column:
    """One item of a list column, as `each` reads it."""
    return Column(column.name, f"item of {column.slot}", column.dtype.inner, pl.element())  # type: ignore[attr-defined]


def each(column: Column, value: pl.Expr) -> pl.Expr:
    return column.raw.cast(pl.List(item_of(column).dtype)).list.eval(value)


def alike(actual: Column, predicted: Column) -> tuple[pl.Expr, pl.Expr]:
    """Both as lists of text, or of whole numbers."""
    items = [item_of(column) for column in (actual, predicted)]
    known = [item for item in items if item.dtype != pl.Null]
    for item in known:
        if not (item.is_text or item.dtype.is_integer()):
            raise InputError(
                f"Column {quote(item.name)} holds lists of {item.dtype}. List the names or the "
                "whole numbers of the items, not their scores or an indicator for each."
            )
    if len({item.is_text for item in known}) > 1:
        raise InputError(
            f"Column {quote(actual.name)} is {actual.dtype}, and {quote(predicted.name)} is "
            f"{predicted.dtype}, so no item could match. Cast them to one type."
        )
    dtype: Any = pl.String if known and known[0].is_text else labels.whole_type(known)
    if len({item.dtype for item in known}) == 1 and known[0].dtype in plugin.INTEGERS:
        dtype = known[0].dtype
    dtype = pl.String if dtype == pl.Int128 else dtype
    return actual.raw.cast(pl.List(dtype)), predicted.raw.cast(pl.List(dtype))


def figure(name: str, *lists: pl.Expr, **options: Any) -> pl.Expr:
    """One of `kernels/src/entry/lists.rs`, for each row."""
    return plugin.call("lists", lists, {"figure": name, **options}, elementwise=True)
