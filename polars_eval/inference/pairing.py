"""Lines up the rows of several models, or says why they cannot be paired."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, listing, quote


def _need_unique(model: Any, keys: pl.DataFrame, names: str) -> None:
    rising = keys.width == 1 and keys.dtypes[0].is_integer() and not keys.to_series().has_nulls()
    if rising and (keys.to_series()[1:] > keys.to_series()[:-1]).all():
        return
    if repeats := keys.height - keys.n_unique():
        raise InputError(
            f"Model {quote(model)} has {counted(repeats, 'duplicate id')} in {names}. Give each "
            "case one row for each model, or add what tells them apart to id, fold or by."
        )


def align(
    models: Mapping[Any, pl.DataFrame], keys: Sequence[Column], shared: Sequence[Column]
) -> list[pl.DataFrame]:
    """Each model's rows in the order of `keys`. The `shared` columns must agree."""
    slots, names = [key.slot for key in keys], listing(key.name for key in keys)
    (first, lead), *others = models.items()
    _need_unique(first, lead.select(slots), names)
    in_order = lead.select(pl.arg_sort_by(slots)).to_series().is_sorted()
    aligned = [lead if in_order else lead.sort(slots)]
    ids = aligned[0].select(slots)
    for model, rows in others:
        if not rows.select(slots).equals(ids):
            rows = rows.sort(slots)
        if not rows.select(slots).equals(ids):
            _need_unique(model, rows.select(slots), names)
            lacks = ids.join(rows, on=slots, how="anti", nulls_equal=True).height
            raise InputError(
                f"The models were scored on different rows: by {names}, {quote(model)} lacks "
                f"{counted(lacks, 'row')} of {quote(first)}, and has "
                f"{rows.height - ids.height + lacks:,} that it lacks. A paired test needs the same "
                "rows: keep those that every model has scored."
            )
        for column in shared:
            if differ := rows[column.slot].ne_missing(aligned[0][column.slot]).sum():
                raise InputError(
                    f"Column {quote(column.name)} disagrees between {quote(first)} and "
                    f"{quote(model)} for {counted(differ, 'id')}. Check that {names} names the "
                    "same case in every model, and that actual and predicted are not swapped."
                )
        aligned.append(rows)
    return aligned
