"""Stacks the statistics of a wide frame's models, so that one set of formulas serves them all.

Polars takes time in the square of a query's size to plan it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import polars as pl

from polars_eval.core.columns import is_elementwise

#: The number of each row's model.
PLACE = "model_place"


def stack(
    table: pl.LazyFrame, keys: Sequence[str], models: Mapping[int, Sequence[str]]
) -> pl.LazyFrame:
    """A row for each group and model, with the statistics under the first model's names.

    `models` has the names of each one's statistics, in the same order.
    """
    if len(models) == 1:
        return table.with_columns(pl.lit(next(iter(models)), pl.UInt32).alias(PLACE))
    columns = {names[0]: names for names in zip(*models.values(), strict=True)}
    shared = [first for first, names in columns.items() if len(set(names)) == 1]
    own = {first: pl.concat_list(names) for first, names in columns.items() if first not in shared}
    indices = pl.lit(list(models), pl.List(pl.UInt32)).alias(PLACE)
    listed = table.with_columns(indices, **own).select(*keys, *shared, PLACE, *own)
    return listed.explode(PLACE, *own)


def within_model(column: pl.Expr) -> pl.Expr:
    """Some rules look at all the groups, but only at those of one model."""
    return column if is_elementwise(column) else column.over(PLACE)
