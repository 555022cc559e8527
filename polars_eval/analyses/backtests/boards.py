"""The leaderboards of a backtest, from each metric of each model on each unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.backtests.units import HORIZON, Names, SeriesOrigins
from polars_eval.inference.bounds import SIDES, critical
from polars_eval.inference.estimates import FEW_UNITS, reliability_check
from polars_eval.inference.panel import Panel
from polars_eval.inference.selection import standings
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.units import Array, numbered, places_of
from polars_eval.metrics.formulas.compile import Check, CompiledMetric
from polars_eval.metrics.formulas.definition import Definition
from polars_eval.metrics.statistics.sums import Sum
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.closed_forms import is_smooth
from polars_eval.scoring.guards import Checks, own_check
from polars_eval.scoring.per import UNIT_WEIGHT, PerPlan
from polars_eval.scoring.plan import MODEL_COLUMN

#: The label of the naive rule among the models.
NAIVE_RULE = "\0naive"
#: Stretches of time that share no forecast. With fewer, their spread is known too roughly.
FEW_STRETCHES = 8
_NOTES = {
    "undefined_units": (
        "has {units}, each a series from one origin, that are left out for every model",
        "The metric is undefined there: the actuals are all 0, or the history is flat or no longer "
        'than the season. If that is expected, pass allow="undefined_units".',
    ),
    "time_gaps": (
        "has gaps up to the origin, or between the forecasts, in {units}",
        "A step is {step}, and only values that lie a whole season apart are compared. If a "
        "missing time means 0, fill it in; if the step is wrong, number the times.",
    ),
    "undefined_naive": (
        "has {units} for which history lacks the last season",
        "naive, skill and beats_naive are of the others alone. Give history up to each origin.",
    ),
    "single_rows": (
        "has one forecast in each of {units}, so this is a mean of single errors",
        "There rmse equals mae, and wape equals mape without its zeros. Use mae or mase; or to "
        "pool the rows, use df.eval.compare.",
    ),
    "few_origins": (
        "has too few origins whose forecasts do not overlap, among {units}",
        "Shocks that the series share are then measured roughly or not at all, so a winner may "
        f"hold for this period alone. Use {FEW_STRETCHES} origins or more, a horizon apart.",
    ),
}


def _is_mean(compiled: CompiledMetric) -> bool:
    """Whether it is a share, or in proportion to the one sum that it reads."""
    sums = [each.name for each in compiled.reads if type(each) is Sum]
    trial = pl.DataFrame({s.name: [1.0, 1.0 + (s.name in sums)] for s in compiled.reads})
    if compiled.cases is not None or len(sums) != 1 or not is_smooth(compiled):
        return compiled.cases is not None
    once, twice = evaluated(compiled.formula, trial)
    return bool(twice == 2 * once)


def _skill(definition: Definition, values: Array, naive: float) -> Array:
    """The share of the naive rule's distance from a perfect value that a model makes up."""
    best = {"higher": definition.range[1], "lower": definition.range[0], "zero": np.nan}
    return np.asarray(
        1 - (values - best[definition.direction]) / (naive - best[definition.direction])
    )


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
        """Only for its flags and nulls, so one sound unit of each group stands for all others."""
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
        self, definition: Definition, panel: Panel, values: Array, names: Sequence[str]
    ) -> dict[str, Any]:
        """Any row of `values` beyond the names is the naive rule's."""
        count, found = len(names), panel.paired(definition, values)
        estimates = np.average(values, 1, panel.weight)
        paired = found[0] if found else None
        columns: dict[str, Any] = standings(
            paired, definition, estimates, names, reference=self.reference, level=self.level
        )
        if found:
            half = critical(1 - self.level, found[1]) * found[0].own_errors
            ends = (estimates + SIDES * half).clip(*definition.range)
            columns["lower"], columns["upper"] = ends[:, :count]
        if len(values) > count:
            columns["skill"] = _skill(definition, estimates[:count], estimates[count])
        return columns

    def _columns(
        self,
        definition: Definition,
        panel: Panel,
        values: Array,
        naive: Array,
        names: Sequence[str],
    ) -> dict[str, Any]:
        """The naive rule is met on the units where history gives it."""
        is_known = ~np.isnan(naive)
        if is_known.all():
            return self._standings(definition, panel, np.vstack([values, naive]), names)
        columns = self._standings(definition, panel, values, names)
        if is_known.any():
            both = np.vstack([values, naive])[:, is_known]
            part = self._standings(definition, panel[is_known], both, names)
            columns |= {k: v for k, v in part.items() if k in ("beats_naive", "naive", "skill")}
        return columns

    @cached_property
    def _cells(self) -> pl.DataFrame:
        return self._unit_scores.gather_every(len(self.plan.models))

    @cached_property
    def _horizons(self) -> list[int]:
        """The longest of each group."""
        slots = self.plan.slots
        found = aggregate(self.rows.lazy(), slots, [pl.max(self.horizon).alias(HORIZON)])
        return (found.sort(slots) if slots else found).collect()[HORIZON].to_list()

    def _board(
        self, place: int, group: int, cells: Array, every: Array
    ) -> Iterator[dict[str, Any]]:
        """`every` has a row for each model of the plan, and a column for each of `cells`."""
        metric, count = self.plan.metrics[place], len(self._models)
        means = self._means[group * count : (group + 1) * count]
        flags = means.with_columns(flags=self._checks.flags(metric.name))["flags"].to_list()
        scorable = np.flatnonzero(means[f"value{place}"].is_not_null().to_numpy())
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
                is_single = (self._cells[f"n{place}"].to_numpy()[cells] <= 1).all()
                notes["single_rows"] = len(used) * bool(
                    is_single and not _is_mean(self.plan.compiled[0][place])
                )
                names = [self._models[i] for i in scorable]
                columns = self._columns(
                    metric.definition, panel, every[scorable][:, kept], naive, names
                )
                notes["few_origins"] = len(used) * (panel.stretches < FEW_STRETCHES - 0.5)
                notes["small_sample"] = len(used) * (
                    len(used) < FEW_UNITS and not notes["few_origins"]
                )
            said = {flag: int(n) for flag, n in notes.items() if n}
            for i, model in enumerate(scorable):
                rows[model] |= {name: values[i] for name, values in columns.items()}
                rows[model] |= {"n": int(kept.sum()), "flags": [*flags[model], *said], **said}
        merit = metric.definition.merit
        rows.sort(key=lambda row: -merit(row["estimate"]) if "estimate" in row else np.inf)
        return ({"group": group, "metric": metric.name, **row} for row in rows)

    def found(self) -> Iterator[dict[str, Any]]:
        """The rows, with the number of their `group`, and for each note the units it concerns."""
        groups, models = numbered(self._cells, self.plan.slots), len(self.plan.models)
        every = np.arange(len(groups))
        places = [every[own] for own in places_of(groups, len(self._horizons))]
        for place in range(len(self.plan.metrics)):
            values = self._unit_scores[f"value{place}"].to_numpy().reshape(-1, models).T
            for group, cells in enumerate(places):
                yield from self._board(place, group, cells, values[:, cells])

    @property
    def groups(self) -> pl.DataFrame:
        """A row for each, under the slots of its keys."""
        return self._means.gather_every(len(self._models)).select(self.plan.slots)

    def reports(self, found: Sequence[dict[str, Any]]) -> list[tuple[Checks, pl.DataFrame]]:
        names, series = self.names, ", ".join(self.names.series) or self.names.time
        columns = {"time_gaps": names.time, "few_origins": names.origin or names.time}
        checks: dict[str, Check] = {}
        for metric, compiled in zip(self.plan.metrics, self.plan.compiled[0], strict=True):
            checks[f"small_sample {metric.name}"] = reliability_check(compiled, "small_sample")
            for flag, (cause, fix) in _NOTES.items():
                column, fix = columns.get(flag, series), fix.replace("{step}", self.units.step)
                checks[f"{flag} {metric.name}"] = own_check(
                    metric.name, flag, "series", column, cause, fix, kept=True
                )
        counts: dict[str, list[int | None]] = {k: [None] * len(self._horizons) for k in checks}
        for row in found:
            for flag in row.keys() & {*_NOTES, "small_sample"}:
                counts[f"{flag} {row['metric']}"][row["group"]] = row[flag]
        table = pl.DataFrame(
            [*self.groups, *(pl.Series(k, v, pl.Int64) for k, v in counts.items())]
        )
        keys = {key.slot: key.name for key in self.plan.keys}
        return [(self._checks, self._means), (Checks(checks, keys), table)]
