"""Deals rows to parts of given sizes: at random, by stratum, by cluster, in time, or by key."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, need_count, quote
from polars_eval.core.source import Source
from polars_eval.core.survival import event_if_survival
from polars_eval.core.types import Columns, Frame, IntoColumn

_BINS = 10
#: Whole numbers are amounts, not classes, with more values than this and few rows for each.
_FEW_VALUES, _FEW_ROWS = 20, 10


def stream(seed: int, purpose: str) -> int:
    """A seed for one purpose, so that folds do not follow the split that had the same seed."""
    digest = hashlib.sha256(f"{need_count('seed', seed, 0)} {purpose}".encode()).digest()
    return int.from_bytes(digest[:7])


def is_continuous(values: pl.Series) -> bool:
    if not (values.dtype.is_numeric() or values.dtype.is_temporal()):
        return False
    if values.dtype.is_integer():
        if (values.max() or 0) - (values.min() or 0) < _FEW_VALUES:  # type: ignore[operator]
            return False
    elif values.dtype.is_numeric() and (values.cast(float) % 1).fill_nan(0).ne(0).any():
        return True
    return values.n_unique() > max(_FEW_VALUES, len(values) / _FEW_ROWS)


def as_key(values: pl.Series) -> pl.Series:
    """In a type that kernels can group by, in the same order."""
    key = plugin.as_key(values.name, values.dtype)
    return values.rank("dense") if key is None else values.to_frame().select(key).to_series()


def is_train(source: Source) -> Column | None:
    """Where the frame has been split, the column that marks its training rows."""
    if "split" not in source.schema:
        return None
    return source.take(pl.col("split").cast(pl.String).eq_missing("train"), "split")


def training_indices(rows: pl.DataFrame, train: Column | None) -> pl.Series:
    if train is None:
        return pl.int_range(rows.height, dtype=pl.get_index_type(), eager=True)
    if rows.height and not rows[train.slot].any():
        raise InputError(
            'Column "split" has no rows that are "train", and only those are used here. '
            'Name the training part "train", or drop the column.'
        )
    return rows[train.slot].arg_true()


def need_free(source: Source, name: str) -> None:
    if name in source.schema:
        raise InputError(
            f"The frame already has a column {quote(name)}, which would be overwritten. "
            "Drop or rename it first."
        )


def added(
    frame: Frame,
    source: Source,
    name: str,
    work: Callable[[pl.DataFrame], pl.Series],
    dtype: pl.DataType,
) -> Frame:
    """`frame` with a column that `work` makes from all the rows of the columns taken."""
    columns = source.exprs() or [pl.int_range(pl.len(), dtype=pl.UInt32).alias("row")]
    if isinstance(frame, pl.DataFrame):
        return frame.with_columns(work(frame.select(columns)).alias(name))
    packed = pl.struct(columns)
    return frame.with_columns(
        packed.map_batches(lambda s: work(s.struct.unnest()), dtype).alias(name)
    )


@dataclass(frozen=True)
class Dealer:
    strata: Sequence[Column]
    clusters: Sequence[Column]
    order: Column | None
    keys: Sequence[Column]

    @classmethod
    def of(
        cls,
        source: Source,
        stratify: Columns | None,
        cluster: Columns | None,
        order_by: IntoColumn | None,
        key: Columns | None,
    ) -> Dealer:
        def take(values: Columns | None, role: str) -> list[Column]:
            columns = source.take_all(values, role)
            if role == "stratify":
                columns = [event_if_survival(source, each, role) for each in columns]
            if nested := next((c for c in columns if c.dtype.is_nested()), None):
                raise InputError(
                    f"Column {quote(nested.name)}, given as {role}, is {nested.dtype}. "
                    "Give plain columns, in a list if there are several."
                )
            return columns

        order = None if order_by is None else source.take(order_by, "order_by")
        found = cls(take(stratify, "stratify"), take(cluster, "cluster"), order, take(key, "key"))
        if found.keys and (found.strata or order):
            raise InputError(
                "With key, a row's part depends on its key alone, so it cannot also follow "
                "stratify or order_by. Leave one out."
            )
        if found.keys and found.clusters and not set(found.keys) <= set(found.clusters):
            raise InputError("To keep clusters whole under key, make the cluster the key.")
        if order and found.strata:
            raise InputError(
                "order_by fixes each row's part, so it cannot also follow stratify. Leave one out."
            )
        return found

    def by_key(self, raws: Sequence[pl.Expr], ratios: Sequence[int], seed: int) -> pl.Expr:
        """Each row's part, from the keys `raws`. This streams."""

        def plain(raw: pl.Expr, dtype: pl.DataType) -> pl.Expr:
            if isinstance(dtype, pl.Datetime):
                return raw.dt.epoch("us")
            if dtype.is_temporal():
                return raw.to_physical()
            return raw if dtype in (*plugin.NATIVE, pl.Boolean) else raw.cast(pl.String)

        keys = [plain(raw, key.dtype) for raw, key in zip(raws, self.keys, strict=True)]
        fraction = plugin.call("fraction", keys, {"seed": seed}, elementwise=True)
        if len(set(ratios)) == 1:
            return (fraction * len(ratios)).cast(pl.UInt16)
        ends = list(accumulate(ratios))
        return pl.sum_horizontal(fraction >= end / ends[-1] for end in ends[:-1])

    def _strata(self, rows: pl.DataFrame, parts: int) -> list[pl.Series]:
        def stratum(values: pl.Series) -> pl.Series:
            if not is_continuous(values):
                return as_key(values)
            bins = min(_BINS, max(len(values) // parts, 1))
            return (values.rank("min").cast(pl.Int64) - 1) * bins // len(values)

        strata = [stratum(rows[column.slot]) for column in self.strata]
        return strata or [pl.repeat(0, rows.height, dtype=pl.UInt8, eager=True)]

    def _units(self, rows: pl.DataFrame) -> list[pl.Series]:
        for role, columns in [("cluster", self.clusters), ("order_by", [self.order])]:
            for column in filter(None, columns):
                column.need_complete(rows[column.slot], role)
        if self.order is None:
            return [as_key(rows[column.slot]) for column in self.clusters]
        times = as_key(rows[self.order.slot])
        if self.clusters:
            first = pl.col(times.name).min().over(column.slot for column in self.clusters)
            times = rows.with_columns(times).select(first).to_series()
        return [times]

    def deal(self, rows: pl.DataFrame, ratios: Sequence[int], seed: int) -> pl.Series:
        """Each row's part, from 0."""
        if self.keys:
            return rows.select(self.by_key([k.raw for k in self.keys], ratios, seed)).to_series()
        units = self._units(rows)
        keys = pl.DataFrame(
            {f"key{i}": key for i, key in enumerate([*units, *self._strata(rows, len(ratios))])}
        )
        options = {"ratios": ratios, "seed": seed, "units": len(units), "ordered": bool(self.order)}
        parts = keys.select(plugin.call("deal", [*map(pl.col, keys.columns)], options)).to_series()
        if units and rows.height:
            self.need_filled(parts, len(ratios), "parts")
        return parts

    def need_filled(self, parts: pl.Series, count: int, noun: str) -> None:
        if (filled := parts.n_unique()) == count:
            return
        columns = self.keys or ([self.order] if self.order else self.clusters)
        what = f"values of {listing(c.name for c in columns)}" if columns else "rows"
        raise InputError(
            f"There are too few {what} for {count} {noun}: only {filled} would have any rows. "
            f"Use fewer {noun}."
        )
