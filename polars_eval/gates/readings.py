"""What gates judge: each metric in each window and group, with its flags and its noise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.compare import Leaderboards
from polars_eval.gates.batch import COUNT, Batch, BatchScores, need_few_groups
from polars_eval.gates.keys import Key, placed
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window
from polars_eval.gates.worsening import SharedNoise
from polars_eval.inference.estimates import Estimate, Estimates, estimate, known
from polars_eval.inference.sample import MODEL, Sample, needs_rows
from polars_eval.inference.units import GROUP, Array
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.missing import missing_counts
from polars_eval.scoring.plan import reuse

#: The labels of statistics that add up to a group's weight. Other metrics go by their rows.
_TOTALS = ("used", "tp", "fp", "fn", "tn")
#: Whether a model beats the naive rule, and that rule's value.
NaiveTest = tuple[bool | None, float | None]


@dataclass(frozen=True, eq=False)
class GatedMetric:
    """One metric of a batch. The noise of all its groups is measured when a rule first asks."""

    sample: Sample
    index: int
    #: The levels of the intervals that rules will ask for.
    levels: Sequence[float]
    #: None for a summary.
    rows: pl.DataFrame | None
    #: Where no unit was named, what can look for one.
    scores: BatchScores | None = None
    _naive_tests: dict[tuple[int, float], dict[int, NaiveTest]] = field(
        default_factory=dict, init=False
    )

    @cached_property
    def estimates(self) -> Estimates:
        return estimate(self.sample, self.index, self.levels, resampled="extremes")

    @cached_property
    def under_units(self) -> dict[int, tuple[GatedMetric, int]]:
        """By row, where a unit was found: the same metric under it, and the row there."""
        found: dict[int, tuple[GatedMetric, int]] = {}
        keys = [*self.sample.study.groups, MODEL]
        for sample, rows in self.scores.parts if self.scores else ():
            own = GatedMetric(sample, self.index, self.levels, rows)
            every = self.sample.keys.select(*keys, row=pl.row_index())
            ours = sample.keys.join(every, keys, nulls_equal=True, maintain_order="left")["row"]
            found |= {row: (own, there) for there, row in enumerate(ours)}
        return found

    @cached_property
    def intervals(self) -> Estimates:
        return self.estimates.of_intervals()

    @cached_property
    def sizes(self) -> Estimates:
        """As far as they are known without resampling."""
        return estimate(self.sample, self.index, resampled="none")

    @cached_property
    def weights(self) -> Array:
        """By group and model, what a value counts for in a mean over the groups."""
        statistics, found = self.sample.statistics, self.sample.sizes(self.index).copy()
        for model, compiled in enumerate(self.sample.study.plan.compiled):
            totals = [
                each.name for each in compiled[self.index].statistics if each.label in _TOTALS
            ]
            if totals and statistics is not None:
                found[:, model] = statistics[totals].cast(pl.Float64).sum_horizontal().to_numpy()
        return found

    @cached_property
    def variances_apart(self) -> list[Array]:
        """By model and group, under a unit of time: the variance if each day is taken alone."""
        every = (self.sample.influence(model, self.index) for model in range(self.sample.models))
        return [each.sampling.apart.variance(each.by_cell)[0] for each in every]

    def against_naive(self, model: int, level: float) -> dict[int, NaiveTest]:
        """By group."""
        if (model, level) in self._naive_tests:
            return self._naive_tests[model, level]
        study = self.sample.study
        compiled, groups = study.plan.compiled[model][self.index], list(range(self.sample.groups))
        if self.rows is not None:
            own = replace(study.plan.models[model], label=None, metrics=(compiled.metric,))
            plan = reuse(replace(study.plan, models=(own,), model_column=None))
            study, rows = replace(study, plan=plan), self.rows
        elif standing_in := self.sample.stand_ins(compiled):
            study, rows = standing_in
            rows, groups = rows.drop(GROUP), rows[GROUP].unique().sort().to_list()
        else:
            raise needs_rows(compiled, "beats_naive")
        boards = Leaderboards(study, rows, study.plan.keys, level, is_for_gate=True)
        found = boards.standings()["beats_naive", "naive"].rows()
        return self._naive_tests.setdefault((model, level), dict(zip(groups, found, strict=True)))


@dataclass(frozen=True)
class Reading:
    """One metric of one model, in one group and window."""

    metric: GatedMetric
    #: Its row among the metric's estimates.
    row: int
    estimate: float | None
    n: int
    #: The message of each flag, and of each piece of advice.
    findings: Mapping[str, str]
    advice: Mapping[str, str]
    #: How far a summary's estimate may be from the exact one.
    bound: float
    #: The rows that `missing="drop"` left out.
    dropped: int

    @property
    def shows_spread(self) -> bool:
        return bool(self.metric.estimates["standard_error"][self.row] >= 1e-12)

    @cached_property
    def measured(self) -> Estimate:
        found, metric = self.metric.estimates.rows[self.row], self.metric
        task = metric.sample.study.sampled[0][metric.index].definition.family.task
        if found.standard_error < 1e-12 and task == "classification":
            # A perfect score shows no spread, yet one case more could have gone wrong.
            return found._replace(standard_error=1 / max(known(found.rarest) or found.units, 1))
        return found

    @cached_property
    def sizes(self) -> Estimate:
        """Its units, rarest class and bias, which take no resampling."""
        return self.metric.sizes.rows[self.row]

    @property
    def weight(self) -> float:
        return float(self.metric.weights.flat[self.row])

    @cached_property
    def under_unit(self) -> Reading:
        """The same under the unit that was found in its group, or else itself."""
        metric, row = self.metric.under_units.get(self.row, (self.metric, self.row))
        return self if metric is self.metric else replace(self, metric=metric, row=row)

    @cached_property
    @np.errstate(all="ignore")
    def shared(self) -> SharedNoise | None:
        """What a unit that was found adds to the noise of the rows."""
        own = self.under_unit
        if own is self or math.isnan(own.measured.standard_error):
            return None
        sample, of_rows = own.metric.sample, known(self.measured.standard_error) or 0
        design, df = sample.study.design, float(own.metric.estimates["df"][own.row])
        variance = apart = own.measured.standard_error**2
        group, model = sample.keys[GROUP, MODEL].row(own.row)
        if design.time and has_influence(sample.study.sampled[model][self.metric.index]):
            apart = own.metric.variances_apart[model][group]
        excess = [max(float(each) - of_rows**2, 0) for each in (variance, apart)]
        days = int(own.measured.units) if design.time else None
        return SharedNoise(design.unit_name, excess[0], df, days, excess[1])

    def bounds(self, level: float) -> tuple[float | None, float | None, list[str]]:
        intervals, row = self.under_unit.metric.intervals, self.under_unit.row
        lower, upper = intervals.ends[level][:, row]
        return known(lower), known(upper), intervals.flags(row)

    def against_naive(self, level: float) -> NaiveTest:
        metric, row = self.under_unit.metric, self.under_unit.row
        group, model = metric.sample.keys[GROUP, MODEL].row(row)
        return metric.against_naive(model, level).get(group, (None, None))


@dataclass(frozen=True)
class Cell:
    """One group in one window."""

    rows: int
    #: One for each metric of the spec.
    estimates: Sequence[Reading] = ()
    #: By role, where rows are dropped: the column's name, and how many rows lack it.
    missing: Mapping[str, tuple[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Readings:
    #: A row for each cell, under the user's names, with any `model` last.
    groups: pl.DataFrame
    cells: Mapping[Window, Mapping[Key, Cell]]

    def of_group(self, key: Key, windows: Sequence[Window]) -> Iterator[tuple[Window, Cell]]:
        return ((w, self.cells[w][key]) for w in windows if key in self.cells.get(w, ()))


def _readings(keys: pl.DataFrame, cells: Sequence[Cell]) -> Readings:
    found: dict[Window, dict[Key, Cell]] = {}
    for (window, key), cell in zip(placed(keys, len(cells)), cells, strict=True):
        if cell.rows:
            found.setdefault(window, {})[key] = cell
    return Readings(keys.drop(WINDOW, strict=False), found)


def _cells(scores: BatchScores, spec: Spec) -> Iterator[Cell]:
    sample, indices = scores.sample, scores.indices
    plan, table = sample.study.plan, sample.table
    said: dict[tuple[int, str, bool], dict[str, str]] = {}
    for is_advice in (False, True):
        for row, metric, flag, message in plan.checks.where(advice=is_advice).by_row(table):
            said.setdefault((row, metric, is_advice), {}).setdefault(flag, message)
    levels = sorted({1 - 2 * gate.false_pass_rate for gate in spec.gates if gate.is_bounded})
    metrics = {index: GatedMetric(sample, index, levels, scores.rows, scores) for index in indices}
    counted = {s.name for each in plan.every_metric for s in missing_counts(each).statistics}
    census = scores.census.select(counted & set(scores.census.columns)).cast(pl.Int64).to_dicts()

    def cell(row: int, group: int, model: int, values: dict[str, Any]) -> Cell:
        counts, estimates, missing = census[group], [], {}
        for index in indices:
            compiled = plan.compiled[model][index]
            own, name = missing_counts(compiled), compiled.metric.name
            for role, own_count in own.missing.items():
                if role == "actual" and compiled.definition.ignores_actual:
                    continue
                # A summary of version 1 has only the one count.
                lacking = counts.get(own_count.name, counts[own.dropped[role].name])
                missing[role] = own.names[role], lacking
            estimates.append(
                Reading(
                    metrics[index],
                    row,
                    values[f"value{index}"],
                    values[f"n{index}"],
                    said.get((row, name, False), {}),
                    said.get((row, name, True), {}),
                    values.get(f"bound{index}") or 0.0,
                    sum(counts[each.name] for each in own.dropped.values()),
                )
            )
        return Cell(counts[own.rows.name], estimates, missing)

    figures = table.select(pl.col(r"^(value|n|bound)\d+$")).iter_rows(named=True)
    rows = zip(sample.keys[GROUP, MODEL].iter_rows(), figures, strict=True)
    return (cell(row, group, model, values) for row, ((group, model), values) in enumerate(rows))


def gather(scores: BatchScores, spec: Spec) -> Readings:
    keys = scores.sample.table.select(scores.sample.study.plan.named_groups())
    need_few_groups(keys.height, windowed=WINDOW in keys)
    return _readings(keys, list(_cells(scores, spec)))


def read(batch: Batch, *, pooled: bool = False) -> Readings:
    if batch.spec.metrics:
        return gather(batch.scores(pooled=pooled), batch.spec)
    sizes, names = batch.sizes(), batch.keys(pooled=pooled)
    if not names:
        return _readings(pl.DataFrame(), [Cell(int(sizes[COUNT].sum()))])
    sizes = sizes.group_by(sizes[names]).agg(pl.sum(COUNT))
    need_few_groups(sizes.height, windowed=WINDOW in names)
    sizes = sizes.sort(sizes[names])
    return _readings(sizes[names], [Cell(rows) for rows in sizes[COUNT]])
