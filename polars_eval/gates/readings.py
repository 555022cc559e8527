"""What gates judge: each metric in each group, with its flags and its noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.core.source import Source, count_groups
from polars_eval.gates.noise import GroupNoise, MetricNoise
from polars_eval.gates.spec import Spec
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup
from polars_eval.scoring.per import Per
from polars_eval.scoring.plan import make_plan

#: A group's values as text, so that a CSV file and a typed frame name it alike.
Key: TypeAlias = tuple[str | None, ...]
MOST_GROUPS = 100_000
#: Enough for a standard error that is itself good to about 2%.
RESAMPLES = 1000


@dataclass(frozen=True)
class GroupEstimate:
    estimate: float | None
    n: int
    noise: GroupNoise
    #: The message of each flag.
    findings: Mapping[str, str] = field(default_factory=dict)
    #: How far a summary's estimate may be from the exact one.
    bound: float = 0.0


@dataclass(frozen=True)
class Readings:
    #: A row for each group, under the user's names.
    groups: pl.DataFrame
    #: For each group, one for each metric of the spec.
    of_group: Mapping[Key, Sequence[GroupEstimate]]


def as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    key = pl.col(name)
    if dtype.is_float():
        return key.cast(pl.String).str.strip_suffix(".0")
    if isinstance(dtype, pl.Datetime):
        return key.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
    return key.dt.to_string("iso") if dtype == pl.Duration else key.cast(pl.String)


def need_few_groups(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(
            f"by makes {counted(count, 'group')}, and gates take at most {MOST_GROUPS:,}. "
            "Gate on coarser segments."
        )


def gather(
    scored: Scored, spec: Spec, places: Sequence[int], rows: pl.DataFrame | None = None
) -> Readings:
    """The spec's metrics are those of the plan at `places`. `rows` are those that were scored."""
    plan, table = scored.setup.plan, scored.table
    need_few_groups(table.height)
    groups = table.select(plan.named_groups())
    texts = table.select(as_text(slot, table.schema[slot]) for slot in plan.groups)
    findings: dict[tuple[int, str], dict[str, str]] = {}
    for row, metric, flag, message in plan.checks.by_row(table):
        findings.setdefault((row, metric), {}).setdefault(flag, message)
    levels = sorted(
        {2 * gate.confidence - 1 for gate in spec.gates if gate.is_bounded and gate.confidence}
    )
    noises = [
        {place: MetricNoise(scored, model, place, levels, rows) for place in places}
        for model in range(len(plan.models))
    ]

    def reading(row: int, values: dict[str, Any], place: int) -> GroupEstimate:
        group, model = divmod(row, len(plan.models))
        return GroupEstimate(
            values[f"value{place}"],
            values[f"n{place}"],
            GroupNoise(noises[model][place], group),
            findings.get((row, plan.metrics[place].name), {}),
            values.get(f"bound{place}") or 0.0,
        )

    figures = table.select(pl.col(r"^(value|n|bound)\d+$")).iter_rows(named=True)
    keys = texts.rows() if plan.groups else [()]
    each = ([reading(row, values, place) for place in places] for row, values in enumerate(figures))
    return Readings(groups, dict(zip(keys, each, strict=True)))


def setup_of(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> tuple[Source, InferenceSetup]:
    source = Source(frame, spec.by)
    units = Per.of(source, spec.per, spec.per_weight)
    plan = units.applied(make_plan(source, spec.actual, spec.predicted, spec.metrics))
    return source, InferenceSetup.of(
        source, plan, spec.cluster, spec.weight_kind, RESAMPLES, spec.seed
    )


def read_rows(frame: pl.DataFrame | pl.LazyFrame, spec: Spec, *, noisy: bool) -> Readings:
    """Unless `noisy`, no rows are kept, so metrics that stream do so here too."""
    source, setup = setup_of(frame, spec)
    plan, rows, places = setup.plan, source.rows(), range(len(spec.metrics))
    if not noisy and isinstance(frame, pl.LazyFrame):
        return gather(Scored(setup, plan.scores(rows).collect()), spec, places)
    held = source.collect(rows)
    if held.height * len(plan.models) > MOST_GROUPS:
        need_few_groups(count_groups(held, plan.slots) * len(plan.models))
    return gather(Scored.of_rows(setup, held), spec, places, held)
