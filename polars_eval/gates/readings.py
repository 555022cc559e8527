"""What gates judge: each metric in each group, with its flags and its noise."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.core.source import Source, count_groups
from polars_eval.formulas.compile import CompiledMetric
from polars_eval.gates.spec import Spec
from polars_eval.inference.board import standings
from polars_eval.inference.bounds import Bounds, reliability_flags
from polars_eval.inference.designs import Design, ModelSample
from polars_eval.inference.sample import Sample
from polars_eval.inference.setup import InferenceSetup, partition
from polars_eval.scoring.plan import Plan, make_plan

#: A group's values as text, so that a CSV file and a typed frame name it alike.
Key: TypeAlias = tuple[str | None, ...]
MOST_GROUPS = 100_000
#: Enough for a standard error that is itself good to about 2%.
RESAMPLES = 1000


class Noise(Protocol):
    """How a value would vary if the rows were drawn again."""

    @property
    def error(self) -> float | None: ...
    @property
    def units(self) -> float: ...
    @property
    def reliability_flags(self) -> tuple[str, ...]: ...
    def bounds(self, level: float) -> Bounds: ...
    def against_naive(self, level: float) -> tuple[bool | None, float | None]:
        """Whether it beats the naive rule, and that rule's value."""


@dataclass(frozen=True)
class SampleNoise:
    setup: InferenceSetup
    sample: Sample

    @property
    def error(self) -> float | None:
        error, sample = self.sample.standard_error, self.sample
        if error == 0 and sample.compiled.metric.definition.kind != "numbers":
            # A perfect score shows no spread, yet one case more could have gone wrong.
            return 1 / max(min(sample.classes or [self.units]), 1)
        return error

    @property
    def units(self) -> float:
        return self.sample.units.cases

    @property
    def reliability_flags(self) -> tuple[str, ...]:
        return reliability_flags(self.sample)

    def bounds(self, level: float) -> Bounds:
        return self.setup.bounds(self.sample, level)

    def against_naive(self, level: float) -> tuple[bool | None, float | None]:
        entrant = ModelSample(self.sample.compiled, self.sample.rows, [self.sample.estimate])
        evidence = Design(self.setup, level).paired_test([entrant])
        row = standings(evidence, None, level, self.setup.draws.seed)[0] if evidence.paired else {}
        return row.get("beats_naive"), row.get("naive")


@dataclass(frozen=True)
class GroupEstimate:
    estimate: float | None
    n: int
    #: Measures its noise, which takes time and holds the group's rows.
    noise: Callable[[], Noise]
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
    plan: Plan,
    table: pl.DataFrame,
    places: Sequence[int],
    noise: Callable[[int, CompiledMetric, float], Noise],
) -> Readings:
    """From a judged table, the metrics at `places`. `noise` takes the number of a group."""
    need_few_groups(table.height)
    groups = table.select(plan.named_groups())
    texts = table.select(as_text(slot, table.schema[slot]) for slot in plan.groups)
    findings: dict[tuple[int, str], dict[str, str]] = {}
    for row, metric, flag, message in plan.checks.by_row(table):
        findings.setdefault((row, metric), {}).setdefault(flag, message)

    def reading(row: int, values: dict[str, Any], place: int) -> GroupEstimate:
        group, model = divmod(row, len(plan.models))
        compiled, estimate = plan.compiled[model][place], values[f"value{place}"]
        return GroupEstimate(
            estimate,
            values[f"n{place}"],
            lambda: noise(group, compiled, estimate),
            findings.get((row, compiled.metric.name), {}),
            values.get(f"bound{place}") or 0.0,
        )

    figures = table.select(pl.col(r"^(value|n|bound)\d+$")).iter_rows(named=True)
    keys = texts.rows() if plan.groups else [()]
    each = ([reading(row, values, place) for place in places] for row, values in enumerate(figures))
    return Readings(groups, dict(zip(keys, each, strict=True)))


def setup_of(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> tuple[Source, InferenceSetup]:
    source = Source(frame, spec.by)
    plan = make_plan(source, spec.actual, spec.predicted, spec.metrics)
    return source, InferenceSetup.of(
        source, plan, spec.cluster, spec.weight_kind, RESAMPLES, spec.seed
    )


def read_rows(frame: pl.DataFrame | pl.LazyFrame, spec: Spec, *, noisy: bool) -> Readings:
    """Unless `noisy`, no rows are kept, so metrics that stream do so here too."""
    source, setup = setup_of(frame, spec)
    plan, rows = setup.plan, source.rows()
    held = source.collect(rows) if noisy or isinstance(frame, pl.DataFrame) else None
    if held is not None and held.height * len(plan.models) > MOST_GROUPS:
        need_few_groups(count_groups(held, plan.slots) * len(plan.models))
    table = setup.scores(rows if held is None else held)
    parts = partition(setup.windowed(held), plan.slots) if held is not None and noisy else []

    def noise(group: int, compiled: CompiledMetric, estimate: float) -> Noise:
        return SampleNoise(setup, setup.sample(compiled, parts[group], estimate))

    return gather(plan, table, range(len(spec.metrics)), noise)
