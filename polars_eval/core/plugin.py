"""The one caller of the compiled plugin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from _polars_eval_kernels import _polars_eval_kernels as kernels
from polars.plugins import register_plugin_function

INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64)
#: Number types that kernels read as they are.
NATIVE = (*INTEGERS, pl.Float32, pl.Float64)


def call(
    kernel: str,
    inputs: Sequence[pl.Expr],
    options: dict[str, Any],
    *,
    elementwise: bool = False,
    changes_length: bool = False,
) -> pl.Expr:
    return register_plugin_function(
        plugin_path=str(kernels.__file__),
        function_name=kernel,
        args=inputs,
        kwargs=options,
        is_elementwise=elementwise,
        changes_length=changes_length,
    )


@dataclass(frozen=True)
class Layout:
    """What an aggregating kernel gives one struct for: see `kernels/src/layout.rs`."""

    mode: dict[str, Any]
    leading: Sequence[pl.Expr] = ()
    implodes: bool = False

    def call(
        self,
        kernel: str,
        inputs: Sequence[pl.Expr],
        weight: pl.Expr | None,
        options: dict[str, Any],
    ) -> pl.Expr:
        columns = [*self.leading, *inputs, *([] if weight is None else [weight])]
        options = {**options, "layout": {"mode": self.mode, "weighted": weight is not None}}
        if self.mode["mode"] == "lists":
            # Elementwise over lists, a kernel is called once for all groups, not once for each.
            if not self.implodes:
                return call(kernel, columns, options, elementwise=True)
            # Without `first`, Polars would join the result to other aggregates group by group.
            return call(kernel, [c.implode() for c in columns], options, elementwise=True).first()
        return call(kernel, columns, options, changes_length=True)


#: As an aggregation, in any context.
AGGREGATED = Layout({"mode": "lists"}, implodes=True)
#: Of columns that hold a list for each group.
LISTED = Layout({"mode": "lists"})


def as_key(name: str, dtype: pl.DataType) -> pl.Expr | None:
    """A key in a type that kernels can group by, and that sorts the same way."""
    key = pl.col(name)
    if dtype in (*INTEGERS, pl.Boolean, pl.String):
        return key
    if dtype == pl.Categorical:
        return key.cast(pl.String)
    return key.to_physical() if dtype.is_temporal() or dtype == pl.Enum else None


def _from_key(key: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.Enum):
        return pl.lit(dtype.categories).cast(dtype).gather(key)
    return key.cast(dtype)


def keyed(keys: Sequence[pl.Expr]) -> Layout:
    return Layout({"mode": "keys", "keys": len(keys)}, keys)


def by_group(
    rows: pl.LazyFrame,
    keys: Mapping[str, pl.DataType],
    kernel: str,
    inputs: Sequence[pl.Expr],
    weight: pl.Expr | None,
    options: dict[str, Any],
    name: str,
) -> pl.LazyFrame:
    """The keys, sorted, and the kernel's struct as `name`.

    Grouping inside the kernel spares Polars' gather of each group, which costs more than the sort.
    """
    plain = [key for name_, dtype in keys.items() if (key := as_key(name_, dtype)) is not None]
    if len(plain) < len(keys):
        result = AGGREGATED.call(kernel, inputs, weight, options).alias(name)
        return rows.group_by(*keys).agg(result).sort(*keys)
    table = rows.select(keyed(plain).call(kernel, inputs, weight, options).alias(name))
    restored = [
        _from_key(pl.col(name).struct.field(f"key{i}"), dtype).alias(key)
        for i, (key, dtype) in enumerate(keys.items())
    ]
    return table.select(*restored, name)
