"""Finds each group's unit where the caller named none, and runs an analysis under it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.types import Frame
from polars_eval.inference.dependence import (
    TESTED,
    WHOLE,
    Choice,
    chosen,
    labels_to_test,
    unit_sums,
)
from polars_eval.inference.design import Candidate, Design
from polars_eval.inference.findings import Findings
from polars_eval.inference.influence import Influence
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study
from polars_eval.inference.units import GROUP, Array, numbered, run_starts
from polars_eval.metrics.families.scores import Scores
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.guards import Checks, DeferredPolicy, Policy, flag_check

#: The column that numbers the rows of a sample.
ROW = "row of the sample"
#: Errors are clipped at this many standard deviations, so that no single row decides a test.
CLIP = 4.0


@dataclass(frozen=True, eq=False)
class Part(Generic[Frame]):
    """The groups that have one unit, and their rows."""

    choice: Choice
    design: Design
    rows: Frame
    #: A row for each of the groups, with its keys.
    groups: pl.DataFrame


def parts_of(
    design: Design, rows: Frame, wholes: pl.DataFrame, choices: Sequence[Choice]
) -> list[Part[Frame]]:
    """`wholes` has the keys of the group of each choice."""
    distinct, parts = list(dict.fromkeys(choices)) or [Choice()], []
    for choice in distinct:
        own, groups = rows, wholes
        if len(distinct) > 1:
            groups = wholes.filter([each == choice for each in choices])
            keys = groups.lazy() if isinstance(rows, pl.LazyFrame) else groups
            own = rows.join(keys, wholes.columns, "semi", nulls_equal=True, maintain_order="left")
        if choice.unit:
            own = own.with_columns(choice.unit.labels.alias(choice.unit.unit.slot))
        parts.append(Part(choice, design.found(choice.unit), own, groups))
    return parts


def _stand_in_errors(influence: Influence) -> Array | None:
    """For a metric without influence values, something else that shows how each row fared."""
    x = influence.compiled.inputs
    if isinstance(x, Scores) and x.column_set and x.place is not None and not x.two_class:
        return influence.column(x.column_set.array.arr.get(x.place, null_on_oob=True))
    if isinstance(x, Scores):
        rank = (x.predicted.rank() / pl.len() - 0.5).over(GROUP)
        return influence.column(rank * (x.actual - x.actual.mean().over(GROUP)))
    if influence.compiled.definition.is_of_amounts and hasattr(x, "predicted"):
        return influence.column(x.error.abs().rank().over(GROUP))
    return None


def _clipped_errors(sample: Sample, model: int, metric: int) -> Array:
    """For each row of the sample, its influence; NaN where it has none."""
    own = sample.influence(model, metric)
    rows = own.each_row
    if has_influence(own.compiled):
        values = own.influence(rows)
    elif (stand_in := _stand_in_errors(own)) is not None:
        values = rows.centred(stand_in)
    else:
        return np.full(sample.numbered_rows.height, np.nan)
    limits = rows.each(CLIP * np.sqrt(rows.dot(values, values) / rows.cases))
    return spread_out(own, values.clip(-limits, limits), sample.numbered_rows.height)


def spread_out(influence: Influence, values: Array, height: int) -> Array:
    """From a value for each case that a metric uses, one for each of all rows."""
    if (frequency := influence.each_row.frequency) is not None:
        values = values * frequency
    if len(values) == height:
        return values
    every = np.full(height, np.nan)
    every[influence.rows[ROW].to_numpy()] = values
    return every


def with_differences(sample: Sample, metric: int, group: Array, errors: list[Array]) -> list[Array]:
    """The errors of a wide frame's models, and then of each minus its group's best."""
    if len(errors) == 1:
        return errors
    merits = sample.study.sampled[0][metric].scale.merit(sample.values(metric))
    best = np.nan_to_num(merits, nan=-np.inf).argmax(1)
    if sample.groups == 1:
        of_best = errors[best[0]]
    else:
        of_best = np.array(errors)[best[group], np.arange(len(group))]
    return [*errors, *(each - of_best for each in errors)]


def _rows_of_best(sample: Sample, whole: Array) -> Array:
    """In a long frame in the order of its cases: for each row, the best model's of that case."""
    group = sample.numbered_rows[GROUP].to_numpy()
    merits = np.nan_to_num(
        sample.study.sampled[0][0].scale.merit(sample.values()[:, 0]), nan=-np.inf
    )
    order = np.lexsort([-merits, whole])
    best = order[run_starts(whole[order])][whole]
    sizes, starts = np.bincount(group), np.unique(group, return_index=True)[1]
    shifts = np.where(sizes == sizes[best], starts[best] - starts, 0)
    return np.asarray(np.arange(len(group)) + shifts[group])


def choices_of(
    sample: Sample,
    sums: Mapping[Candidate, pl.DataFrame],
    by: Sequence[Column],
    model: Column | None,
) -> tuple[pl.DataFrame, list[Choice]]:
    """The keys of each group of `by`, and its choice. Any groups within it are tested together."""
    keys, slots = sample.group_keys, [key.slot for key in by]
    whole = numbered(keys, slots).astype(np.int64)
    tested = numbered(keys, [*slots, model.slot]) if model else whole
    numbers = pl.DataFrame({WHOLE: whole, TESTED: tested})
    placed = {candidate: own.hstack(numbers[own[GROUP]]) for candidate, own in sums.items()}
    first = np.unique(whole, return_index=True)[1]
    return keys[first].select(slots), chosen(placed, len(first))


@np.errstate(all="ignore")
def divided(
    study: Study, rows: pl.DataFrame, by: Sequence[Column], model: Column | None = None
) -> list[Part[pl.DataFrame]]:
    """The rows, by the unit of their group of `by`.

    With `model`, they are a long frame's, with each group together and in the order of its cases.
    """
    design, slots = study.design, study.plan.slots
    wholes = rows.select(key.slot for key in by)
    wholes = wholes.unique() if by and (design.candidates or design.ids) else wholes.clear()
    labels = {}
    for candidate in (each.among(rows) for each in design.candidates if rows.height):
        own = rows.select(labels_to_test(rows, candidate, wholes.height)).to_series()
        named = rows.select(*slots, label=own).drop_nulls("label")
        if named.height and (candidate.is_time or named.n_unique() < named.height):
            labels[candidate] = own
    if not labels:
        return parts_of(design, rows, wholes, [])
    sample = Sample.of_rows(study, rows.with_row_index(ROW))
    group, errors = sample.numbered_rows[GROUP].to_numpy(), []
    for metric in range(len(study.plan.metrics)):
        own_errors = [_clipped_errors(sample, i, metric) for i in range(sample.models)]
        errors += with_differences(sample, metric, group, own_errors)
    if model:
        partners = _rows_of_best(sample, numbered(sample.group_keys, [key.slot for key in by]))
        errors.append(errors[0] - errors[0][partners])
        # A column that differs between the models, such as when each ran, names no case's unit.
        labels = {k: own for k, own in labels.items() if own.equals(own.gather(partners))}
    sums = {candidate: unit_sums(group, own, errors) for candidate, own in labels.items()}
    return parts_of(design, rows, *choices_of(sample, sums, by, model))


def advice_of(choice: Choice) -> str | None:
    if choice.candidate is None:
        return None
    if choice.few_days:
        return "few_days"
    return "repeated_ids" if choice.candidate.column.name == "id" else "found_unit"


def advised(subject: str, parts: Sequence[Part[Frame]], by: Sequence[Column]) -> Findings:
    """The advice on what was found, with a row for each group."""
    checks, tables = {}, []
    for part in parts:
        table = part.groups if by else pl.DataFrame({"every": [True]})
        if (flag := advice_of(part.choice)) and part.choice.candidate:
            name = part.choice.candidate.column.name
            checks[key := f"{flag} {name}"] = flag_check(flag, subject, name)
            table = table.with_columns(pl.lit(1).alias(key))
        tables.append(table)
    every = pl.concat(tables, how="diagonal")
    keys = {key.slot: key.name for key in by}
    return Checks(checks, keys), every.sort(list(keys)) if checks and keys else every


def joined(
    subject: str,
    parts: Sequence[Part[Frame]],
    by: Sequence[Column],
    policy: Policy,
    work: Callable[[Part[Frame], Policy], pl.DataFrame],
) -> pl.DataFrame:
    """`work` on each part, as one result with one report."""
    if len(parts) == 1 and parts[0].choice.candidate is None:
        return work(parts[0], policy)
    deferred, tables = DeferredPolicy.like(policy), []
    for part in parts:
        table = work(part, deferred)
        if (flag := advice_of(part.choice)) and "flags" in table:
            table = table.with_columns(pl.col("flags").list.concat(pl.lit([flag])))
        tables.append(table)
    policy.report(*deferred.merged(), advised(subject, parts, by))
    found = pl.concat(tables)
    return found.sort(found[:, : len(by)], maintain_order=True) if len(parts) > 1 else found


def under_units(
    subject: str,
    study: Study,
    rows: pl.DataFrame,
    by: Sequence[Column],
    policy: Policy,
    work: Callable[[Study, pl.DataFrame, Policy], pl.DataFrame],
    *,
    searched: Study | None = None,
) -> pl.DataFrame:
    """What `work` gives, with each group of `by` under its own unit. Those keys come first.

    The unit is looked for in the errors of `searched`, or of the study itself.
    """

    def of_part(part: Part[pl.DataFrame], own: Policy) -> pl.DataFrame:
        return work(replace(study, design=part.design), part.rows, own)

    return joined(subject, divided(searched or study, rows, by), by, policy, of_part)
