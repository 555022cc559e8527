"""The leaderboards of a backtest, from each metric of each model on each unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.backtests.units import HORIZON, Names, SeriesOrigins
from polars_eval.analyses.leaderboard import standings
from polars_eval.core.flags import FEW_STRETCHES, FEW_UNITS, FLAGS
from polars_eval.core.scale import Scale
from polars_eval.inference.bounds import student
from polars_eval.inference.paired import Paired
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.units import Array, Units, indices_by, numbered
from polars_eval.inference.variance import Sampling, effective_count
from polars_eval.metrics.formulas.compile import Check, CompiledMetric
from polars_eval.metrics.statistics.sums import Sum
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.closed_forms import is_smooth
from polars_eval.scoring.guards import Checks, flag_check
from polars_eval.scoring.per import UNIT_WEIGHT, PerPlan
from polars_eval.scoring.plan import MODEL_COLUMN

#: The label of the naive rule among the models.
NAIVE_RULE = "\0naive"
#: The flags that a leaderboard raises itself.
_NOTES = (
    *("undefined_units", "time_gaps", "undefined_naive"),
    *("single_rows", "few_origins", "small_sample"),
)
_UNDEFINED = {
    "message": "has {units}, each a series from one origin, that are left out for every model",
    "fix": "The metric is undefined there: the actuals are all 0, or the history is flat or no "
    "longer than the season. If that is expected, pass {allow=undefined_units}.",
}


@dataclass(frozen=True)
class Panel:
    """The units of one test. Each array has a value for each: one series from one origin."""

    series: Array
    #: Numbers the origins in order, so that those `overlap` or more apart share no time.
    period: Array
    overlap: int
    weight: Array

    def __getitem__(self, kept: Array) -> Panel:
        return Panel(self.series[kept], self.period[kept], self.overlap, self.weight[kept])

    @property
    def stretches(self) -> float:
        """How many stretches of time there are that do not overlap."""
        return effective_count(np.bincount(self.period, self.weight)) / self.overlap

    def paired(self, scale: Scale, values: Array) -> Paired | None:
        """From a row of values for each model. With too few origins, only series are tested."""
        share = self.weight / self.weight.sum()
        estimates = values @ share
        influence = (values - estimates[:, None]) * share
        if len(np.unique(self.period)) > self.overlap:
            cells = Units(1, np.zeros(len(share), np.int64))
            sampling = Sampling(cells, self.series, self.period, self.overlap, weight=share)
            covariance = sampling.covariance(influence)
        else:
            series, of_unit = np.unique(self.series, return_inverse=True)
            cells = Units(1, np.zeros(len(series), np.int64), of_unit)
            sampling = Sampling(cells, series, weight=cells.gather(share))
            covariance = sampling.covariance(np.array([*map(cells.gather, influence)]))
            covariance = replace(covariance, method="paired_t")
        if np.isnan(covariance.df):
            return None
        return Paired(scale, estimates, covariance, np.zeros(len(estimates)))


def _is_mean(compiled: CompiledMetric) -> bool:
    """Whether it is a share, or in proportion to the one sum that it reads."""
    sums = [each.name for each in compiled.reads if type(each) is Sum]
    trial = pl.DataFrame({s.name: [1.0, 1.0 + (s.name in sums)] for s in compiled.reads})
    if compiled.cases is not None or len(sums) != 1 or not is_smooth(compiled):
        return compiled.cases is not None
    once, twice = evaluated(compiled.formula, trial)
    return bool(twice == 2 * once)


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
        return self.plan.unit_scores(self.rows.lazy()).collect()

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

    def _standings(
        self, scale: Scale, panel: Panel, values: Array, names: Sequence[str]
    ) -> dict[str, Any]:
        """Any row of `values` beyond the names is the naive rule's."""
        count, paired = len(names), panel.paired(scale, values)
        estimates = np.average(values, 1, panel.weight)
        columns: dict[str, Any] = standings(
            paired, scale, estimates, names, reference=self.reference, level=self.level
        )
        columns["estimate"] = estimates.tolist()
        if paired:
            errors, df = (
                np.sqrt(paired.covariance.variances()),
                paired.covariance.degrees_of_freedom(),
            )
            ends = student(estimates, errors, df, self.level).clip(*scale.range)
            columns["standard_error"], (columns["lower"], columns["upper"]) = errors, ends
        if len(values) > count:
            columns["skill"] = _skill(scale, estimates[:count], estimates[count])
        return columns

    def _columns(
        self,
        scale: Scale,
        panel: Panel,
        values: Array,
        naive: Array,
        names: Sequence[str],
    ) -> dict[str, Any]:
        """The naive rule is met on the units where history gives it."""
        is_known = ~np.isnan(naive)
        if is_known.all():
            return self._standings(scale, panel, np.vstack([values, naive]), names)
        columns = self._standings(scale, panel, values, names)
        if is_known.any():
            both = np.vstack([values, naive])[:, is_known]
            part = self._standings(scale, panel[is_known], both, names)
            columns |= {k: v for k, v in part.items() if k in ("beats_naive", "naive", "skill")}
        return columns

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return self._unit_scores.gather_every(len(self.plan.models))

    @cached_property
    def _horizons(self) -> list[int]:
        """The longest horizon of each group."""
        slots = self.plan.slots
        found = aggregate(self.rows.lazy(), slots, [pl.max(self.horizon).alias(HORIZON)])
        return (found.sort(slots) if slots else found).collect()[HORIZON].to_list()

    def _board(
        self, index: int, group: int, cells: Array, every: Array
    ) -> Iterator[dict[str, Any]]:
        """`every` has a row for each model of the plan, and a column for each of `cells`."""
        metric, count = self.plan.metrics[index], len(self._models)
        means = self._means[group * count : (group + 1) * count]
        flags = means.with_columns(flags=self._checks.flags(metric.name))["flags"].to_list()
        scorable = np.flatnonzero(means[f"value{index}"].is_not_null().to_numpy())
        weight, units = (
            self._cells[name].to_numpy()[cells]
            for name in (UNIT_WEIGHT, self.plan.per.keys[0].slot)
        )
        kept = ~np.isnan(every[scorable]).any(0) & (weight > 0)
        rows = [
            {"model": name, "n": 0, "flags": own}
            for name, own in zip(self._models, flags, strict=True)
        ]
        if len(scorable):
            notes = {"undefined_units": int((~kept & (weight > 0)).sum())}
            notes["time_gaps"], columns = int(self.units.gaps[units].sum()), {}
            if kept.any():
                used = units[kept]
                periods = self.units.periods(used, self._horizons[group])
                panel = Panel(self.units.series[used], *periods, weight[kept])
                naive = every[count][kept] if len(every) > count else np.full(len(used), np.nan)
                notes["undefined_naive"] = int(np.isnan(naive).sum()) * (len(every) > count)
                is_single = (self._cells[f"n{index}"].to_numpy()[cells] <= 1).all()
                notes["single_rows"] = len(used) * bool(
                    is_single and not _is_mean(self.plan.compiled[0][index])
                )
                names = [self._models[i] for i in scorable]
                columns = self._columns(
                    metric.definition.scale, panel, every[scorable][:, kept], naive, names
                )
                notes["few_origins"] = len(used) * (panel.stretches < FEW_STRETCHES - 0.5)
                notes["small_sample"] = len(used) * (
                    len(used) < FEW_UNITS and not notes["few_origins"]
                )
            said = {flag: int(n) for flag, n in notes.items() if n}
            for i, model in enumerate(scorable):
                rows[model] |= {name: values[i] for name, values in columns.items()}
                rows[model] |= {"n": int(kept.sum()), "flags": [*flags[model], *said], **said}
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
