"""Lines up the rows of several models, or says why they cannot be paired."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.inference.derivatives import GROUP
from polars_eval.inference.units import partition
from polars_eval.metrics.formulas.compile import Check
from polars_eval.scoring.guards import own_check
from polars_eval.scoring.plan import Plan

#: What names a case in a wide frame.
PLACE = Column("place", "place", pl.UInt32(), pl.col("place"))


def in_case_order(rows: pl.DataFrame, groups: int, case: Sequence[Column]) -> pl.DataFrame:
    """With each `GROUP` together, and in the order of the cases."""
    starts = pl.col(GROUP).ne_missing(pl.col(GROUP).shift())
    if not any(column.dtype.is_nested() for column in case):
        in_order = (starts.sum() == groups) & (starts | _rises(case)).all(ignore_nulls=False)
        if rows.lazy().select(in_order).collect(engine="in-memory").item():
            return rows
    return rows.sort(GROUP, *(column.slot for column in case))


def _rises(keys: Sequence[Column]) -> pl.Expr:
    """Whether a row comes strictly after the one before it."""
    first, *rest = keys
    rises = first.raw > first.raw.shift()
    return rises | ((first.raw == first.raw.shift()) & _rises(rest)) if rest else rises


def _need_unique(model: Any, keys: pl.DataFrame, names: str) -> None:
    """For keys in order."""
    same = keys[1:].to_struct().eq_missing(keys[:-1].to_struct())
    if repeats := same.sum():
        raise InputError(
            f"Model {quote(model)} has {counted(repeats, 'duplicate id')} in {names}. Give each "
            "case one row for each model, or add what tells them apart to id, fold or by."
        )


def repeated_ids(
    rows: pl.DataFrame,
    ids: Sequence[Column],
    beside: Sequence[Column | None],
    metric: str,
    refuse: bool,
) -> Check | None:
    """For a wide frame, whose every row counts as a case of its own."""
    named = rows.drop_nulls([column.slot for column in ids])
    slots = list(dict.fromkeys(column.slot for column in [*ids, *beside] if column))
    if not (repeats := named.height - named[slots].n_unique()):
        return None
    cause = f"has {counted(repeats, 'duplicate id')}, and each would count as a new case"
    fix = (
        "Drop the duplicates; or name what tells them apart in id, fold, order_by or by; or if "
        "they belong together, give the id as cluster."
    )
    name = ", ".join(column.name for column in ids)
    if refuse:
        raise InputError(f"Column {quote(name)} {cause}. {fix}")
    return own_check(metric, "repeated_ids", "id", name, cause, fix, advice=True)


def need_paired(
    models: Mapping[Any, pl.DataFrame], keys: Sequence[Column], shared: Sequence[Column]
) -> None:
    """For rows in the order of `keys`. The `shared` columns must agree."""
    if len(models) < 2:
        return
    slots, names = (
        [key.slot for key in keys],
        listing(k.name for k in keys if k != PLACE) or "position",
    )
    (first, lead), *others = models.items()
    ids = lead[slots]
    _need_unique(first, ids, names)
    for model, rows in others:
        if not rows[slots].equals(ids):
            _need_unique(model, rows[slots], names)
            lacks = ids.join(rows, on=slots, how="anti", nulls_equal=True).height
            raise InputError(
                f"The models were scored on different rows: by {names}, {quote(model)} lacks "
                f"{counted(lacks, 'row')} of {quote(first)}, and has "
                f"{rows.height - ids.height + lacks:,} that it lacks. A paired test needs the same "
                "rows: drop a case for every model if any lacks it. (Runs of a search are joined "
                'side by side instead, with missing="unranked".)'
            )
        for column in shared:
            if not rows[column.slot].equals(lead[column.slot]):
                differ = rows[column.slot].ne_missing(lead[column.slot]).sum()
                raise InputError(
                    f"Column {quote(column.name)} disagrees between {quote(first)} and "
                    f"{quote(model)} for {counted(differ, 'id')}. Check that {names} names the "
                    "same case in every model, and that actual and predicted are not swapped."
                )


def need_same_rows(
    plan: Plan,
    rows: pl.DataFrame,
    by: Sequence[Column],
    model: Column | None,
    units: Sequence[Column],
    ids: Sequence[Column],
) -> None:
    """For means over units. Without `ids`, the rows of a unit are paired in their order."""
    inputs = [compiled.inputs for (compiled,) in plan.compiled]
    if model is None and not inputs[0].drops:
        return
    case = [*units, *ids] if model and ids else [*units, PLACE]
    places = pl.int_range(pl.len()).over(
        list(dict.fromkeys([*plan.slots, *(unit.slot for unit in units)]))
    )
    rows = rows.with_columns(places.alias(PLACE.slot)).sort(column.slot for column in case)
    actual = inputs[0].columns.get("actual")
    for board in partition(rows, [key.slot for key in by]):
        parts = partition(board, [model.slot]) if model else [board] * len(inputs)
        names = [part[model.slot][0] for part in parts] if model else [m.label for m in plan.models]
        used = (
            part if x.used is None else part.filter(x.used)
            for part, x in zip(parts, inputs * len(parts) if model else inputs, strict=True)
        )
        shared = [actual] if actual and model and ids else []
        need_paired(dict(zip(names, used, strict=True)), case, shared)
