"""What gates judge: each metric in each window and group, with its flags and its noise."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_eval.core.errors import quote
from polars_eval.gates.batch import COUNT, Batch, Scores, need_few_groups
from polars_eval.gates.keys import Key, keys_of
from polars_eval.gates.noise import GroupNoise, MetricNoise
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window
from polars_eval.scoring.missing import missing_counts


@dataclass(frozen=True)
class GroupEstimate:
    estimate: float | None
    n: int
    noise: GroupNoise
    #: The message of each flag, and of each piece of advice.
    findings: Mapping[str, str]
    advice: Mapping[str, str]
    #: How far a summary's estimate may be from the exact one.
    bound: float
    #: The rows that `missing="drop"` left out.
    dropped: int


@dataclass(frozen=True)
class Cell:
    """One group in one window."""

    rows: int
    #: One for each metric of the spec.
    estimates: Sequence[GroupEstimate] = ()
    #: By role, where rows are dropped: the column's name, and how many rows lack it.
    missing: Mapping[str, tuple[str, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class Readings:
    #: A row for each cell, under the user's names, with any `model` last.
    groups: pl.DataFrame
    #: The distinct windows, where there are any.
    starts: pl.Series | None
    cells: Mapping[Window, Mapping[Key, Cell]]

    @property
    def zone(self) -> str | None:
        """The time zone of the windows, if they have one."""
        return None if self.starts is None else getattr(self.starts.dtype, "time_zone", None)

    def of_group(self, key: Key, windows: Sequence[Window]) -> Iterator[tuple[Window, Cell]]:
        return ((w, self.cells[w][key]) for w in windows if key in self.cells.get(w, ()))


def placed(keys: pl.DataFrame, rows: int) -> list[tuple[Window, Key]]:
    """The window and the group of each of some rows."""
    windows = keys[WINDOW].to_physical().to_list() if WINDOW in keys else [None] * rows
    return list(zip(windows, keys_of(keys.drop(WINDOW, strict=False), rows), strict=True))


def _readings(keys: pl.DataFrame, cells: Sequence[Cell]) -> Readings:
    need_few_groups(len(cells), windowed=WINDOW in keys)
    found: dict[Window, dict[Key, Cell]] = {}
    for (window, key), cell in zip(placed(keys, len(cells)), cells, strict=True):
        if cell.rows:
            found.setdefault(window, {})[key] = cell
    starts = keys[WINDOW].unique().sort() if WINDOW in keys else None
    return Readings(keys.drop(WINDOW, strict=False), starts, found)


def _cells(scores: Scores, spec: Spec) -> Iterator[Cell]:
    scored, places = scores.scored, scores.places
    plan, table = scored.setup.plan, scored.table
    said: dict[tuple[int, str, bool], dict[str, str]] = {}
    for is_advice in (False, True):
        for row, metric, flag, message in plan.checks.where(advice=is_advice).by_row(table):
            said.setdefault((row, metric, is_advice), {}).setdefault(flag, message)
    levels = sorted({1 - 2 * gate.doubt for gate in spec.gates if gate.is_bounded})
    noises = [
        {place: MetricNoise(scored, model, place, levels, scores.rows) for place in places}
        for model in range(len(plan.models))
    ]
    counted = {s.name for each in plan.every_metric for s in missing_counts(each).statistics}
    census = scores.census.select(counted & set(scores.census.columns)).cast(pl.Int64).to_dicts()
    for place in places:
        if pooled := scored.setup.pooled_lists(plan.compiled[0][place]):
            cause = pooled.cause.replace("{rows}", "rows")
            message = f"column {quote(pooled.column)} {cause}. {pooled.fix}"
            for row in range(table.height):
                said.setdefault((row, pooled.metric, True), {})[pooled.flag] = message

    def cell(row: int, values: dict[str, Any]) -> Cell:
        group, model = divmod(row, len(plan.models))
        counts, estimates, missing = census[group], [], {}
        for place in places:
            compiled = plan.compiled[model][place]
            own, name = missing_counts(compiled), compiled.metric.name
            for role, dropped in own.dropped.items():
                if role == "actual" and compiled.definition.ignores_actual:
                    continue
                # A summary of version 1 has only the one count.
                lacking = counts.get(own.missing[role].name, counts[dropped.name])
                missing[role] = compiled.inputs.columns[role].name, lacking
            estimates.append(
                GroupEstimate(
                    values[f"value{place}"],
                    values[f"n{place}"],
                    GroupNoise(noises[model][place], group),
                    said.get((row, name, False), {}),
                    said.get((row, name, True), {}),
                    values.get(f"bound{place}") or 0.0,
                    sum(counts[each.name] for each in own.dropped.values()),
                )
            )
        return Cell(counts[own.rows.name], estimates, missing)

    figures = table.select(pl.col(r"^(value|n|bound)\d+$")).iter_rows(named=True)
    return (cell(row, values) for row, values in enumerate(figures))


def gather(scores: Scores, spec: Spec) -> Readings:
    keys = scores.scored.table.select(scores.scored.setup.plan.named_groups())
    return _readings(keys, list(_cells(scores, spec)))


def read(batch: Batch, *, pooled: bool = False) -> Readings:
    if batch.spec.metrics:
        return gather(batch.scores(pooled=pooled), batch.spec)
    values, names = batch.values(batch.spec.drifting[0]), batch.keys(pooled=pooled)
    if not names:
        return _readings(pl.DataFrame(), [Cell(int(values[COUNT].sum()))])
    sizes = values.group_by(values[names]).agg(pl.sum(COUNT))
    sizes = sizes.sort(sizes[names])
    return _readings(sizes[names], [Cell(rows) for rows in sizes[COUNT]])
