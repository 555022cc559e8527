"""Cuts a column into a few bins, and names any run of them in SQL."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.bins import is_ordered, round_deciles
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source
from polars_eval.core.types import Columns
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.compile import Check
from polars_eval.scoring.guards import flag_check

#: Categories past this many are pooled, and numbers with more values than that go in deciles.
MOST_CATEGORIES, _MOST_VALUES = 120, 24
#: Some neighbouring bins, from the first to the last.
Run = tuple[int, int]


def identifier(name: str) -> str:
    with suppress(pl.exceptions.PolarsError):
        if re.fullmatch(r"[A-Za-z_]\w*", name) and pl.sql_expr(name).meta.eq(pl.col(name)):
            return name
    return '"' + name.replace('"', '""') + '"'


def literal(value: Any) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    if isinstance(value, float) and not math.isfinite(value):
        return f"CAST('{value}' AS DOUBLE)"
    return str(value).upper() if isinstance(value, bool) else str(value).removesuffix(".0")


def _interval(microseconds: int) -> str:
    if microseconds >= 0:
        return f"INTERVAL '{microseconds} microseconds'"
    # Polars' SQL has no interval below 0, but it has the difference of two times.
    start, end = pl.Series([0, -microseconds]).cast(pl.Datetime("us"))
    return f"(TIMESTAMP '{start}' - TIMESTAMP '{end}')"


def _literals(values: pl.Series) -> list[str]:
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime):
        return [f"TIMESTAMP '{each}'" for each in values.cast(pl.Datetime("us"))]
    if dtype in (pl.Date, pl.Time):
        return [f"{'DATE' if dtype == pl.Date else 'TIME'} '{each}'" for each in values]
    if dtype == pl.Duration:
        return [_interval(each) for each in values.dt.total_microseconds()]
    if dtype == pl.Float32:
        values = values.cast(pl.String).cast(pl.Float64)
    return [literal(each) for each in values]


@dataclass(frozen=True, eq=False)
class Feature:
    """The last of its bins is that of nulls."""

    #: As SQL writes it.
    name: str
    #: The bin of each row.
    codes: Array
    #: For ranges, the least value of each bin. For categories, the values of each.
    values: Sequence[Any]
    is_ordered: bool = False
    #: Whether each range holds only its least value.
    is_discrete: bool = False

    @property
    def bins(self) -> int:
        return len(self.values) + 1

    @cached_property
    def runs(self) -> list[Run]:
        """Those that a condition can name."""
        count = len(self.values)
        singles = [(index, index) for index in range(self.bins)]
        longer = [(i, j) for i in range(count) for j in range(i + 1, count)]
        return [*singles, *longer] if self.is_ordered else singles

    @cached_property
    def members(self) -> Array:
        """By run and bin: 1 where the run has the bin."""
        first, last = np.array(self.runs).T[:, :, None]
        return np.asarray((first <= np.arange(self.bins)) & (np.arange(self.bins) <= last), float)

    def _range(self, first: int, last: int) -> str:
        name, values = self.name, self.values
        if self.is_discrete and first == last:
            return f"{name} = {values[first]}"
        sides = [f"{name} >= {values[first]}"] if first else []
        if last + 1 < len(values):
            sides.append(
                f"{name} <= {values[last]}" if self.is_discrete else f"{name} < {values[last + 1]}"
            )
        return " AND ".join(sides) or f"{name} IS NOT NULL"

    def condition(self, run: Run) -> str:
        if run[0] == len(self.values):
            return f"{self.name} IS NULL"
        if self.is_ordered:
            return self._range(*run)
        own, common = self.values[run[0]], self.values[:-1]
        if len(own) == 1:
            return f"{self.name} = {literal(own[0])}"
        if len(own) <= len(common):
            return f"{self.name} IN ({', '.join(map(literal, own))})"
        return f"{self.name} NOT IN ({', '.join(literal(each) for (each,) in common)})"


def _of_ranges(name: str, values: pl.Series, distinct: pl.Series) -> Feature:
    is_few, dtype = len(distinct) <= _MOST_VALUES, values.dtype
    edges = _literals(distinct.sort() if is_few else round_deciles(values))
    # SQL has no literal with a time zone, so such times are compared in UTC.
    read = "CAST({} AS TIMESTAMP)" if getattr(dtype, "time_zone", None) else "{}"
    # Coded by their own conditions, the bins hold exactly the rows that a filter gives.
    past = (pl.sql_expr(f"{read.format('x')} >= {edge}").cast(pl.UInt8) for edge in edges[1:])
    code = pl.when(pl.col("x").is_null()).then(len(edges)).otherwise(sum(past, pl.lit(0, pl.UInt8)))
    codes = values.to_frame().select(code.cast(pl.UInt8)).to_series().to_numpy()
    is_exact = dtype.is_integer() or dtype.is_float() or dtype == pl.Date
    return Feature(read.format(name), codes, edges, True, is_few and is_exact)


def _of_categories(name: str, values: pl.Series) -> Feature:
    values = values if values.dtype == pl.Boolean else values.cast(pl.String)
    counts = values.drop_nulls().value_counts().sort("count", "x", descending=[True, False])["x"]
    common = counts.head(MOST_CATEGORIES).sort()
    bins = [[each] for each in common]
    if rare := counts.slice(MOST_CATEGORIES).sort().to_list():
        bins.append(rare)
    codes = values.replace_strict(
        common, range(len(common)), default=len(common), return_dtype=pl.UInt8
    )
    return Feature(name, codes.set(values.is_null(), len(bins)).to_numpy(), bins)


def _is_id(values: pl.Series, distinct: pl.Series) -> bool:
    if len(distinct) <= MOST_CATEGORIES:
        return False
    if values.dtype.is_integer():
        span = int(distinct.max()) - int(distinct.min())  # type: ignore[arg-type]
        return len(distinct) > 0.95 * len(values) and span < 4 * len(distinct)
    return not is_ordered(values.dtype) and 2 * len(distinct) >= len(values)


def binned(column: Column, values: pl.Series) -> Feature | None:
    """None for a column of ids."""
    values, name = values.alias("x"), identifier(column.name)
    distinct = values.unique().drop_nulls()
    if _is_id(values, distinct):
        return None
    return (
        _of_ranges(name, values, distinct)
        if is_ordered(values.dtype)
        else _of_categories(name, values)
    )


def id_check(metric: str, column: Column) -> Check:
    return flag_check("id_feature", metric, column.name)


def take_features(source: Source, features: Columns) -> list[Column]:
    given = source.expand(features, "features")
    if not given:
        raise InputError("features is empty. Name the columns that describe a case.")
    found = list(dict.fromkeys(source.take(each, "features") for each in given))
    for column in found:
        column.need_plain("features")
        if not isinstance(source.taken[column], str):
            raise InputError(
                f"The feature {quote(column.name)} is computed, so a segment could not name it. "
                "Add it to the frame first, with with_columns."
            )
    return found
