"""Predictions that are distributions: some quantiles, or some draws."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import Column, ColumnSet, ModelColumns, as_expr, name_of, named
from polars_eval.core.errors import InputError, listing, need_number, quote, suggest
from polars_eval.core.types import Frame, IntoColumn


def level_of(value: float) -> float:
    """Without the rounding of sums such as 1 - 0.9."""
    return round(float(value), 12)


def central_intervals(levels: Collection[float]) -> list[float]:
    """The stated coverage of each that has both ends among the levels, narrowest first."""
    return sorted(
        level_of(1 - 2 * low) for low in levels if low < 0.5 and level_of(1 - low) in levels
    )


def _level(given: Any) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError):
        raise InputError(
            f"A quantile's level is a number such as 0.9, not {quote(given)}."
        ) from None
    return level_of(need_number("A quantile's level, as a fraction,", number, 0, 1, ends="()"))


@dataclass(frozen=True, eq=False)
class QuantileRows(ModelColumns):
    """Quantiles in one column, with a row for each level. A frame method sets them side by side."""

    level: str = ""

    def _levels(self, schema: pl.Schema) -> pl.Expr:
        """Null in a hub's rows of other kinds, such as means and samples."""
        levels = named(self.level).cast(pl.String).cast(pl.Float64, strict=False)
        is_quantile = pl.col("output_type") == "quantile" if "output_type" in schema else True
        return pl.when(is_quantile).then(levels.round(12))

    def as_columns(self, frame: pl.DataFrame | pl.LazyFrame) -> ModelColumns:
        """It reads the levels now."""
        schema = frame.collect_schema()
        for name in (name for name in (self.level, self.name) if name not in schema):
            raise InputError(f"There is no column {quote(name)}. {suggest(name, schema)}")
        levels = frame.lazy().select(self._levels(schema).drop_nulls().unique()).collect()[:, 0]
        if levels.is_empty():
            raise InputError(f"Column {quote(self.level)} has no level of a quantile, such as 0.9.")
        return quantiles({level: f"{self.name} at {level}" for level in levels}, name=self.name)

    def side_by_side(self, frame: Frame, model: ModelColumns) -> Frame:
        """A row for each case, which all other columns tell. A level that repeats is null."""
        schema = frame.collect_schema()
        case = [named(name) for name in schema if name not in (self.level, self.name)]
        rows = frame.with_columns(self._levels(schema).alias(self.level))
        values = {
            str(name): named(self.name).filter(named(self.level) == k)
            for k, name in model.columns.items()
        }
        once = {name: pl.when(each.len() == 1).then(each.first()) for name, each in values.items()}
        # A row with neither stands for a case that its model skipped.
        rows = rows.filter(named(self.level).is_not_null() | named(self.name).is_null())
        return rows.group_by(case, maintain_order=True).agg(**once)


def quantiles(
    columns: Mapping[Any, IntoColumn] | str, *, level: str | None = None, name: str | None = None
) -> ModelColumns:
    """A model that predicts quantiles, to give as `predicted`: a column for each level.

    Point metrics take the level 0.5. In a list of several models, each goes by its `name`, which is
    by default that of its middle column. For a frame method on a row for each level, as a forecast
    hub has, give the one column of values, and that of their `level`.

    >>> df = pl.DataFrame({"y": [1.0, 5.0], "lo": [0.0, 1.0], "hi": [2.0, 4.0]})
    >>> df.eval.coverage("y", pe.quantiles({0.1: "lo", 0.9: "hi"})).item()
    0.5
    """
    if isinstance(columns, str) and isinstance(level, str):
        return QuantileRows(columns, {0.5: columns}, "quantiles", level)
    if not (isinstance(columns, Mapping) and columns and level is None):
        raise InputError('quantiles takes a column for each level, as in {0.1: "lo", 0.9: "hi"}.')
    levels = {_level(each): column for each, column in columns.items()}
    if len(levels) < len(columns):
        raise InputError(f"The levels {listing(columns)} are not all different. Give each once.")
    for column in levels.values():
        as_expr(column, "a quantile")
    middle = levels[min(levels, key=lambda each: abs(each - 0.5))]
    ordered = {each: levels[each] for each in sorted(levels)}
    return ModelColumns(name or name_of(middle, "quantiles"), ordered, "quantiles")


def samples(column: IntoColumn, *, name: str | None = None) -> ModelColumns:
    """A model that predicts draws, to give as `predicted`: a List or Array column of numbers.

    Point metrics take the median of each row's draws.

    >>> df = pl.DataFrame({"y": [2.0], "draws": [[1.0, 4.0, 7.0]]})
    >>> df.eval.score("y", pe.samples("draws"), metrics=["crps", "mae"]).rows()
    [(1, 0.6666666666666666, 2.0, [])]
    """
    as_expr(column, "samples")
    return ModelColumns(name or name_of(column, "samples"), {"draws": column}, "samples")


def of_draws(draws: Column, figure: str, *more: pl.Expr, **options: float) -> pl.Expr:
    """A figure of `kernels/src/entry/samples.rs` for each row."""
    inner = getattr(draws.dtype, "inner", None)
    if inner is None or not (inner.is_numeric() or inner == pl.Null):
        raise InputError(
            f"samples takes a List or Array of numbers, but column {quote(draws.name)} is "
            f"{draws.dtype}. Join a row's draws into one column, with pl.concat_list."
        )
    values = draws.raw.cast(pl.List(inner if inner in plugin.NATIVE else pl.Float64))
    return plugin.call("samples", [values, *more], {"figure": figure, **options}, elementwise=True)


def quantile_of(model: ColumnSet, level: float, use: str) -> Column:
    """`use` names what needs it."""
    if model.form == "samples":
        (draws,) = model.columns
        found = of_draws(draws, "quantile", level=level)
        return Column(draws.name, f"{draws.slot} at {level}", pl.Float64(), found)
    if level not in model.labels:
        raise InputError(
            f"{use} needs the quantile {level:g}, and predicted has {listing(model.labels)}. "
            "Add its column, or choose a metric that does without, such as quantile_loss."
        )
    column = model.columns[model.labels.index(level)]
    column.need_numbers("predicted")
    return column
