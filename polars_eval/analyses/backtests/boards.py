"""The leaderboards of a backtest, from each metric of each model on each unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.backtests.panel import Forecasts, Panel
from polars_eval.analyses.backtests.units import HORIZON, Names, SeriesOrigins
from polars_eval.analyses.leaderboard import standings
from polars_eval.core.columns import Column
from polars_eval.core.flags import FEW_UNITS, FLAGS
from polars_eval.core.scale import Scale
from polars_eval.inference.bounds import student
from polars_eval.inference.design import Design
from polars_eval.inference.paired import Paired
from polars_eval.inference.sample import Sample
from polars_eval.inference.smooth import evaluated, terms_of
from polars_eval.inference.study import Study, draws_of
from polars_eval.inference.units import Array, Indices, indices_by, numbered
from polars_eval.metrics.formulas.compile import Check, CompiledMetric
from polars_eval.metrics.statistics.sums import Sum
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.closed_forms import has_influence, is_smooth
from polars_eval.scoring.guards import Checks, flag_check
from polars_eval.scoring.per import UNIT_WEIGHT, PerPlan
from polars_eval.scoring.plan import MODEL_COLUMN, Plan

#: The label of the naive rule among the models.
NAIVE_RULE = "\0naive"
#: The flags that a leaderboard raises itself.
_NOTES = (
    *("undefined_units", "time_gaps", "undefined_naive", "single_rows"),
    *("few_origins", "no_interval", "small_sample"),
)
#: The answer to "which was better on these dates, over series?", and its columns in `standings`.
ON_THESE_DATES = {
    "p_on_these_dates": "p_adjusted",
    "tied_on_these_dates": "tied_with_best",
    "beats_naive_on_these_dates": "beats_naive",
}
OF_NAIVE_RULE = ("beats_naive", "beats_naive_on_these_dates", "naive", "skill")
_WEIGHT, _UNIT = (
    Column("weight", "pooled weight", pl.Float64(), pl.col("pooled weight")),
    "unit index",
)
_UNDEFINED = {
    "message": "has {units}, each a series from one origin, that are left out for every model",
    "fix": "The metric is undefined there: the actuals are all 0, or the history is flat or no "
    "longer than the season. If that is expected, pass {allow=undefined_units}.",
}


def _is_mean(compiled: CompiledMetric) -> bool:
    """Whether it is a share, or in proportion to the one sum that it reads."""
    sums = [each.name for each in compiled.reads if type(each) is Sum]
    trial = pl.DataFrame({s.name: [1.0, 1.0 + (s.name in sums)] for s in compiled.reads})
    if compiled.cases is not None or len(sums) != 1 or not is_smooth(compiled):
        return compiled.cases is not None
    once, twice = evaluated(compiled.formula, trial)
    return bool(twice == 2 * once)


def _loss(plan: Plan, model: int, metric: int) -> pl.Expr:
    """For each row: the first term of the metric that reads the model, or else its error's size."""
    compiled, slots = plan.compiled[model][metric], {c.slot for c in plan.models[model].columns}
    terms = (term.values for term in terms_of(compiled))
    own = next((each for each in terms if slots & set(each.meta.root_names())), None)
    if own is None:
        own = (plan.models[model].columns[0].number - plan.actual.number).abs()
    return own.cast(pl.Float64)


@dataclass(frozen=True)
class _Board:
    """One metric in one group."""

    metric: int
    group: int
    #: The indices of its units among all, and of its models in the plan.
    cells: Array
    models: Sequence[int]
    #: By model and unit.
    values: Array
    is_testable: bool = True


def _skill(scale: Scale, values: Array, naive: float) -> Array:
    """The share of the naive rule's distance from a perfect value that a model makes up."""
    best = np.nan if scale.has_target else scale.best
    return np.asarray(1 - (values - best) / (naive - best))


@dataclass(frozen=True, eq=False)
class BacktestBoards:
    """Any naive rule is the last of the plan's models."""

    plan: PerPlan
    rows: pl.DataFrame
    units: SeriesOrigins
    names: Names
    level: float
    reference: str | None
    #: The name of the column that holds `HORIZON`.
    horizon: str

    @cached_property
    def _unit_scores(self) -> pl.DataFrame:
        # The streaming engine adds in an order that changes from run to run.
        return self.plan.unit_scores(self.rows.lazy()).collect(engine="in-memory")

    @cached_property
    def _models(self) -> list[str]:
        return [model.label for model in self.plan.models if model.label != NAIVE_RULE]

    @cached_property
    def _means(self) -> pl.DataFrame:
        """The flags and nulls of the means. One sound unit of a group stands for all the others."""
        table = self._unit_scores
        checks = [
            name for name in self.plan.checks.by_column if name in table and table[name].count()
        ]
        is_sound = pl.all_horizontal(
            pl.col(UNIT_WEIGHT) != 0, *(pl.col(c).is_null() for c in checks)
        )
        is_first = pl.struct(*self.plan.groups, is_sound.alias("sound")).is_first_distinct()
        own = table.filter(is_first | ~is_sound, pl.col(MODEL_COLUMN) != NAIVE_RULE).lazy()
        means = self.plan.means(own).filter(pl.col(MODEL_COLUMN) != NAIVE_RULE)
        return means.collect(engine="in-memory")

    @cached_property
    def _checks(self) -> Checks:
        return self.plan.checks.without(frozenset(["undefined_units"])).broken(self._means)

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return self._unit_scores.gather_every(len(self.plan.models))

    @cached_property
    def _cell_of_row(self) -> Array:
        return numbered(self.rows, self.plan.of_units.slots)

    @cached_property
    def _horizons(self) -> list[int]:
        """The longest horizon of each group."""
        slots = self.plan.slots
        found = aggregate(self.rows.lazy(), slots, [pl.max(self.horizon).alias(HORIZON)])
        return (found.sort(slots) if slots else found).collect()[HORIZON].to_list()

    @cached_property
    def _rows_by_group(self) -> list[Indices]:
        return indices_by(numbered(self.rows, self.plan.slots), len(self._horizons))

    def _rows_of(self, group: int, cells: Array) -> tuple[pl.DataFrame, Array]:
        """The rows of some of a group's cells, and the index of each one's cell among those."""
        own = self._rows_by_group[group]
        of_row = self._cell_of_row[own]
        index = np.searchsorted(cells, of_row).clip(0, len(cells) - 1)
        is_kept = cells[index] == of_row
        return self.rows[own].filter(is_kept), index[is_kept]

    def _times(self, rows: pl.DataFrame) -> Array:
        unit = rows[self.plan.per.keys[0].slot].to_numpy()
        return np.asarray(self.units.origins[unit] + rows[self.horizon].to_numpy())

    def _forecasts(self, board: _Board) -> Forecasts:
        rows, unit = self._rows_of(board.group, board.cells)
        losses = [_loss(self.plan, model, board.metric).alias(str(model)) for model in board.models]
        table = self.plan.of_units.grouped(rows.lazy()).rows.select(losses).collect()
        return Forecasts(unit, self._times(rows), rows[self.horizon].to_numpy(), table.to_numpy().T)

    def _panel(self, board: _Board) -> Panel:
        weight, units = (
            self._cells[name].to_numpy()[board.cells]
            for name in (UNIT_WEIGHT, self.plan.per.keys[0].slot)
        )
        periods = self.units.periods(units, self._horizons[board.group])
        times = self._times(self.rows[self._rows_by_group[board.group]])
        count = int(np.count_nonzero(np.bincount(times - times.min())))
        return Panel(self.units.series[units], *periods, weight, count)

    def _standings(self, board: _Board, names: Sequence[str]) -> dict[str, Any]:
        """Any model beyond the names is the naive rule."""
        scale, count = self.plan.metrics[board.metric].definition.scale, len(names)
        panel, tests = self._panel(board), list[Paired | None]([None, None])
        if board.is_testable:
            tests = panel.tests(scale, board.values, lambda: self._forecasts(board), self.level)
        estimates = np.average(board.values, 1, panel.weight)
        columns, here = (
            standings(each, scale, estimates, names, reference=self.reference, level=self.level)
            for each in tests
        )
        found: dict[str, Any] = columns | {"estimate": estimates.tolist()}
        found |= {new: here[old] for new, old in ON_THESE_DATES.items() if old in here}
        if paired := tests[0]:
            errors = np.sqrt(paired.covariance.variances())
            ends = student(estimates, errors, paired.covariance.degrees_of_freedom(), self.level)
            found["standard_error"], (found["lower"], found["upper"]) = (
                errors,
                ends.clip(*scale.range),
            )
        if len(estimates) > count:
            found["skill"] = _skill(scale, estimates[:count], estimates[count])
        return found

    def _columns(self, board: _Board, names: Sequence[str]) -> dict[str, Any]:
        """The naive rule is met on the units where history gives it."""
        if len(board.models) == len(names) or (is_known := ~np.isnan(board.values[-1])).all():
            return self._standings(board, names)
        columns = self._standings(
            replace(board, models=board.models[:-1], values=board.values[:-1]), names
        )
        if is_known.any():
            known = replace(board, cells=board.cells[is_known], values=board.values[:, is_known])
            part = self._standings(known, names)
            columns |= {k: v for k, v in part.items() if k in OF_NAIVE_RULE}
        return columns

    def _pooled(self, board: _Board) -> _Board:
        """For units of one row each, whose own rmse would be a mean absolute error.

        The metric is then that of the pooled rows. Each unit's value is that plus its influence,
        so that their mean is the metric and their noise is its noise (Tukey's pseudovalues).
        """
        rows, unit = self._rows_of(board.group, board.cells)
        weights = self._cells[UNIT_WEIGHT].to_numpy()[board.cells]
        values, metric = np.full_like(board.values, np.nan), self.plan.metrics[board.metric]
        if self.plan.per.weight:
            given = metric.options.get("weight")
            both = self.plan.per.weight.number * (given.number if given else 1)
            rows = rows.with_columns(both.alias(_WEIGHT.slot))
            metric = metric.changed(weight=_WEIGHT)
        for i, model in enumerate(board.models):
            plan = Plan(
                (),
                self.plan.actual,
                [replace(self.plan.models[model], label=None, metrics=[metric])],
            )
            sample = Sample.of_rows(
                Study(plan, Design(), draws_of()), rows.with_columns(pl.Series(_UNIT, unit))
            )
            values[i], own = sample.values()[0, 0], sample.influence()
            if has_influence(own.compiled):
                at = own.rows[_UNIT].to_numpy()
                values[i, at] += own.influence(own.each_row) * weights.sum() / weights[at]
        return replace(board, values=values, is_testable=has_influence(own.compiled))

    def _board(
        self, index: int, group: int, cells: Array, every: Array
    ) -> Iterator[dict[str, Any]]:
        """`every` has a row for each model of the plan, and a column for each of `cells`."""
        metric, count = self.plan.metrics[index], len(self._models)
        means = self._means[group * count : (group + 1) * count]
        flags = means.with_columns(flags=self._checks.flags(metric.name))["flags"].to_list()
        scorable = np.flatnonzero(means[f"value{index}"].is_not_null().to_numpy()).tolist()
        rows = [
            {"model": name, "n": 0, "flags": own}
            for name, own in zip(self._models, flags, strict=True)
        ]
        if scorable:
            counts, units = (
                self._cells[name].to_numpy()[cells]
                for name in (UNIT_WEIGHT, self.plan.per.keys[0].slot)
            )
            is_single = (self._cells[f"n{index}"].to_numpy()[cells] <= 1).all()
            pools = is_single and not _is_mean(self.plan.compiled[0][index])
            # Among pooled rows, only the lack of a scale leaves one out.
            is_defined = ~np.isnan(every[scorable]).any(0) | (
                pools and "scale" not in metric.options
            )
            kept, columns = is_defined & (counts > 0), {}
            notes = {"undefined_units": int((~kept & (counts > 0)).sum())}
            notes["time_gaps"] = int(self.units.gaps[units].sum())
            if used := int(kept.sum()):
                models = [*scorable, *range(count, len(every))]
                board = _Board(index, group, cells[kept], models, every[models][:, kept])
                if pools:
                    board, notes["single_rows"] = self._pooled(board), used
                columns = self._columns(board, [self._models[i] for i in scorable])
                notes["undefined_naive"] = int(np.isnan(board.values[len(scorable) :]).sum())
                if "method" not in columns:
                    notes["few_origins" if board.is_testable else "no_interval"] = used
                elif used < FEW_UNITS:
                    notes["small_sample"] = used
            said = {flag: n for flag, n in notes.items() if n}
            for i, model in enumerate(scorable):
                rows[model] |= {name: values[i] for name, values in columns.items()}
                rows[model] |= {"n": used, "flags": [*flags[model], *said], **said}
        merit = metric.definition.scale.merit
        rows.sort(key=lambda row: -merit(row["estimate"]) if "estimate" in row else np.inf)
        return ({"group": group, "metric": metric.name, **row} for row in rows)

    def found(self) -> Iterator[dict[str, Any]]:
        """The rows, with the number of their `group`, and for each note the units it concerns."""
        groups, models = numbered(self._cells, self.plan.slots), len(self.plan.models)
        every = np.arange(len(groups))
        indices = [every[own] for own in indices_by(groups, len(self._horizons))]
        for index in range(len(self.plan.metrics)):
            values = self._unit_scores[f"value{index}"].to_numpy().reshape(-1, models).T
            for group, cells in enumerate(indices):
                yield from self._board(index, group, cells, values[:, cells])

    @property
    def groups(self) -> pl.DataFrame:
        """A row for each, under the slots of its keys."""
        return self._means.gather_every(len(self._models)).select(self.plan.slots)

    def reports(self, found: Sequence[dict[str, Any]]) -> list[tuple[Checks, pl.DataFrame]]:
        names, series = self.names, ", ".join(self.names.series) or self.names.time
        columns = {"time_gaps": names.time, "few_origins": names.origin or names.time}
        checks: dict[str, Check] = {}
        for metric, compiled in zip(self.plan.metrics, self.plan.compiled[0], strict=True):
            columns["small_sample"] = compiled.inputs.first_column.name
            own: dict[str, dict[str, str]] = {
                "undefined_units": _UNDEFINED,
                "small_sample": {"message": "has only {units}, each a series from one origin"},
                "time_gaps": {"fix": f"A step is {self.units.step}. {FLAGS['time_gaps'].fix}"},
            }
            for flag in _NOTES:
                checks[f"{flag} {metric.name}"] = flag_check(
                    flag, metric.name, columns.get(flag, series), **own.get(flag, {})
                )
        counts: dict[str, list[int | None]] = {k: [None] * len(self._horizons) for k in checks}
        for row in found:
            for flag in row.keys() & set(_NOTES):
                counts[f"{flag} {row['metric']}"][row["group"]] = row[flag]
        table = pl.DataFrame(
            [*self.groups, *(pl.Series(k, v, pl.Int64) for k, v in counts.items())]
        )
        keys = {key.slot: key.name for key in self.plan.keys}
        return [(self._checks, self._means), (Checks(checks, keys), table)]
