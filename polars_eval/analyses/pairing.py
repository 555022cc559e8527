"""Lines up the rows of several models, or says why they cannot be paired."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.wording import option
from polars_eval.inference.dependence import Choice
from polars_eval.inference.design import Candidate
from polars_eval.inference.findings import Findings
from polars_eval.inference.found_units import Part
from polars_eval.inference.study import Study
from polars_eval.inference.units import GROUP, numbered, partition
from polars_eval.metrics.statistics.table import aggregate, attach
from polars_eval.scoring.guards import Checks, flag_check
from polars_eval.scoring.plan import Plan

#: What names a case in a wide frame.
POSITION = Column("position", "position", pl.UInt32(), pl.col("position"))


def in_case_order(rows: pl.DataFrame, groups: int, case: Sequence[Column]) -> pl.DataFrame:
    """The rows, with each `GROUP` together, and in the order of the cases."""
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
    """The keys are in order."""
    same = keys[1:].to_struct().eq_missing(keys[:-1].to_struct())
    if repeats := same.sum():
        raise InputError(
            f"Model {quote(model)} has {counted(repeats, 'duplicate id')} in {names}. Give each "
            "case one row for each model, or add what tells them apart to id, fold or by. If they "
            f"belong together, as samples of one question do, pass {option('per')} as well."
        )


def _repeats(rows: pl.DataFrame, ids: Sequence[Column], beside: Sequence[Column | None]) -> int:
    named = rows.drop_nulls([column.slot for column in ids])
    slots = list(dict.fromkeys(column.slot for column in [*ids, *beside] if column))
    return named.height - named[slots].n_unique()


def need_single_items(rows: pl.DataFrame, ids: Sequence[Column], lists: Sequence[Column]) -> None:
    if repeats := _repeats(rows, ids, lists):
        raise InputError(
            f"The lists repeat an item of {listing(column.name for column in ids)} in "
            f"{counted(repeats, 'row')}, and each copy would earn credit. Keep one row for each "
            "item, with each model's highest score."
        )


def with_repeats_joined(
    part: Part[pl.DataFrame], beside: Sequence[Column | None]
) -> Part[pl.DataFrame]:
    """In a wide frame, rows with one id are one case, however few the ids are."""
    design, ids = part.design, part.design.ids
    if design.is_found or not _repeats(part.rows, ids, beside):
        return part
    is_named = pl.all_horizontal(column.raw.is_not_null() for column in ids)
    if len(ids) == 1:
        is_named = Candidate(ids[0], is_time=False).among(part.rows).ids.is_not_null()
        if not _repeats(part.rows.filter(is_named), ids, beside):
            return part
    numbers = pl.Series("case number", numbered(part.rows, [column.slot for column in ids]))
    name = ", ".join(column.name for column in ids)
    found = Candidate(
        Column(name, numbers.name, numbers.dtype, pl.col(numbers.name)), is_time=False
    )
    rows = part.rows.with_columns(pl.when(is_named).then(numbers).alias(found.unit.slot))
    return Part(Choice(found), design.found(found), rows, part.groups)


def without_dropped_cases(
    study: Study,
    rows: pl.DataFrame,
    by: Sequence[Column],
    model: Column | None,
    ids: Sequence[Column],
) -> tuple[pl.DataFrame, list[Findings]]:
    """Under `missing="drop"`, the cases that every model has, and a note of any others.

    A model that has no case at all is left to its own flag.
    """
    plan, design = study.plan, study.design
    if plan.metrics[0].options.get("missing") != "drop":
        return rows, []
    uses = [pl.lit(True) if c.inputs.used is None else c.inputs.used for (c,) in plan.compiled]
    board = [column.slot for column in (*by, *design.folds)]
    case = [*board, *(column.slot for column in (*design.per.keys, *ids))]

    def in_board(value: pl.Expr) -> pl.Expr:
        return value.over(board) if board else value

    if model is None:
        lacking = pl.any_horizontal(~used & in_board(used.any()) for used in uses)
        is_dropped = lacking & pl.any_horizontal(uses)
    else:
        if design.per.keys and not ids:
            position = pl.int_range(pl.len()).over(*case, model.slot)
            rows, case = rows.with_columns(position.alias(POSITION.slot)), [*case, POSITION.slot]
        users = pl.when(uses[0]).then(model.raw).count().over(case or pl.lit(0))
        is_dropped = (users > 0) & (users < in_board(model.raw.filter(uses[0]).n_unique()))
    marks = rows.select(is_dropped).to_series()
    dropped, kept = rows.filter(marks), rows.filter(~marks)
    rows = rows.drop(POSITION.slot, strict=False)
    # Models with no case in common were named wrongly, which pairing will say.
    if dropped.is_empty() or kept.is_empty():
        return rows, []
    keys = {column.slot: column.name for column in by}
    cases = dropped if model is None else dropped.unique(case)
    counts = aggregate(cases.lazy(), list(keys), [pl.len().alias("dropped")])
    every = rows.lazy().select(list(keys)).unique().sort(list(keys)) if keys else None
    counts = counts if every is None else attach(every, counts, list(keys))
    names = ", ".join(dict.fromkeys(each.predicted.name for each in plan.models[:3]))
    check = flag_check(
        "dropped_cases", plan.metrics[0].name, names + ", ..." * (len(plan.models) > 3)
    )
    return kept.select(rows.columns), [(Checks({"dropped": check}, keys), counts.collect())]


def need_paired(
    models: Mapping[Any, pl.DataFrame], keys: Sequence[Column], shared: Sequence[Column]
) -> None:
    """Refuses models on other cases, or that differ in a `shared` column. Rows are in key order."""
    if len(models) < 2:
        return
    slots, names = (
        [key.slot for key in keys],
        listing(k.name for k in keys if k != POSITION) or "position",
    )
    (first, lead), *others = models.items()
    ids = lead[slots]
    _need_unique(first, ids, names)
    # Smallest first, so that a misspelt name is blamed, and not the model that lost a row to it.
    for model, rows in sorted(others, key=lambda other: other[1].height):
        if not rows[slots].equals(ids):
            _need_unique(model, rows[slots], names)
            lacks = ids.join(rows, on=slots, how="anti", nulls_equal=True).height
            raise InputError(
                f"The models were scored on different rows: by {names}, {quote(model)} lacks "
                f"{counted(lacks, 'row')} of {quote(first)}, and has "
                f"{rows.height - ids.height + lacks:,} that it lacks. A paired test needs the same "
                f"rows: {option('missing', 'drop')} keeps the cases that all models have, if they "
                "share some in every fold. (Runs of a search are joined side by side instead, with "
                f"{option('missing', 'unranked')}.)"
            )
        for column in shared:
            ours, theirs = (each.select(column.raw)[:, 0] for each in (rows, lead))
            if not ours.equals(theirs):
                differ = ours.ne_missing(theirs).sum()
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
    """Refuses units whose rows differ among the models. Without `ids`, rows pair by order."""
    inputs = [compiled.inputs for (compiled,) in plan.compiled]
    if model is None and not inputs[0].drops:
        return
    case = [*units, *ids] if model and ids else [*units, POSITION]
    positions = pl.int_range(pl.len()).over(
        list(dict.fromkeys([*plan.slots, *(unit.slot for unit in units)]))
    )
    rows = rows.with_columns(positions.alias(POSITION.slot)).sort(column.slot for column in case)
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
