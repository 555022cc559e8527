"""The values of a plan's metrics, beside the rows or states from which to measure their noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.flags import FEW_UNITS
from polars_eval.core.source import SMALL, Source
from polars_eval.core.types import WeightKind
from polars_eval.inference import stand_ins
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.influence import Influence
from polars_eval.inference.influence_moments import InfluenceMoments, of_line, of_moments, unbiased
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.study import Study
from polars_eval.inference.units import GROUP, Array, Units, numbered, run_starts
from polars_eval.inference.variance import Sampling
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Groups, Mergeable, Statistic
from polars_eval.metrics.statistics.fits import Line
from polars_eval.metrics.statistics.moments import CoMoments
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.registry import union
from polars_eval.metrics.statistics.sums import Sum
from polars_eval.metrics.statistics.table import attach, side_by_side, tabulate
from polars_eval.scoring.closed_forms import (
    has_influence,
    has_interval,
    is_counted,
    moments_of,
    positives_of,
)
from polars_eval.scoring.per import PerPlan
from polars_eval.scoring.plan import Plan, sized_values
from polars_eval.scoring.states import StateLayout, States, batches, merged, unmergeable

#: The column with the index of each row's model in the plan.
MODEL = "model number"


def needs_rows(compiled: CompiledMetric, what: str) -> InputError:
    return InputError(
        f"{what} for {compiled.metric.describe()} needs the rows, which a summary does not have. "
        "Use the frame itself. If the summary is from version 0.1.0, a new one may do."
    )


def _is_ranked(compiled: CompiledMetric) -> bool:
    return any(isinstance(statistic, Ranks) for statistic in compiled.reads)


@lru_cache(maxsize=128)
def _with_noise(plan: Plan, kind: WeightKind, *, squares: bool) -> tuple[Statistic, ...]:
    """The plan's statistics, and those that give standard errors in the same pass."""
    found = list(plan.statistics)
    for each in plan.every_metric:
        if moments := moments_of(each, kind):
            found += filter(None, [moments, positives_of(each, kind)])
        elif squares and has_influence(each) and (each.inputs.weight is None or kind != "case"):
            found += [replace(s, squared=s.measures) for s in each.reads if isinstance(s, Ranks)]
    return union(found)


def streams(study: Study) -> bool:
    """Whether states give all that rows would."""
    if not study.design.is_independent or isinstance(study.plan, PerPlan):
        return False
    return all(
        (is_counted(each) or moments_of(each, study.design.weight_kind) or not has_interval(each))
        and not (_is_ranked(each) or unmergeable(each))
        for each in study.plan.every_metric
    )


@dataclass(frozen=True, eq=False)
class Sample:
    """Its methods name a model and a metric by their indices in the plan.

    Its groups are those of the plan, so where means are taken over folds, each fold is one.
    """

    study: Study
    #: What `Plan.scores` gives: a row for each group and model.
    table: pl.DataFrame
    #: A row for each group. With `per` there are none.
    statistics: pl.DataFrame | None = None
    #: What was sampled, with its windows. Beside `states`, only the rows of small groups.
    rows: pl.DataFrame | None = None
    states: pl.DataFrame | None = None
    #: Whether a paired test will read each row's influence and each resample again.
    is_paired: bool = False
    #: Beside `states`: the noise of each metric under a design, which states cannot give.
    measured: Mapping[CompiledMetric, InfluenceMoments] = field(default_factory=dict)
    _columns: dict[str, Array] = field(default_factory=dict, init=False)
    _fold_samplings: dict[tuple[int, int], Sampling] = field(default_factory=dict, init=False)
    _influences: dict[CompiledMetric, Influence] = field(default_factory=dict, init=False)
    _moments: dict[CompiledMetric, tuple[InfluenceMoments, Influence | None]] = field(
        default_factory=dict, init=False
    )
    _bootstraps: dict[tuple[int, int, int], Bootstrap] = field(default_factory=dict, init=False)

    @classmethod
    def of_rows(
        cls, study: Study, rows: pl.DataFrame, ahead: Literal["intervals", "pairs"] | None = None
    ) -> Sample:
        """`ahead` says what will be asked of it, so that one pass over the rows serves that too."""
        plan, collect = study.plan, Source(rows).collect
        for fold in study.design.folds:
            fold.need_complete(rows[fold.slot], "fold")
        if isinstance(plan, PerPlan):
            units = collect(plan.unit_scores(rows.lazy()))
            table = plan.means(units.lazy()).collect(engine="in-memory")
            return cls(study, table, None, plan.unit_rows(rows, units, study.design.related))
        wanted = plan.statistics
        if ahead and study.design.is_independent and rows.height >= SMALL:
            wanted = _with_noise(plan, study.design.weight_kind, squares=ahead == "intervals")
        statistics = collect(tabulate(plan.grouped(rows.lazy(), rows.height), wanted))
        table = Source(statistics).collect(plan.select(statistics, sized_values))
        windowed = plan.grouped(rows.lazy()).rows.collect() if plan.windows else rows
        return cls(study, table, statistics, windowed)

    @classmethod
    def of_states(cls, study: Study, states: States, rows: pl.DataFrame | None = None) -> Sample:
        statistics = states.finish().collect(engine="in-memory")
        table = study.plan.select(statistics.lazy(), sized_values).collect(engine="in-memory")
        return cls(study, table, statistics, rows, states.table)

    @classmethod
    def of_stream(cls, study: Study, rows: pl.LazyFrame) -> Sample:
        """Keeps the rows of a group only for as long as it is small enough for the bootstrap."""
        plan, kept = study.plan, pl.DataFrame(schema=rows.collect_schema())
        layout, parts = StateLayout(plan, [study.design.weight_kind]), list[States]()
        is_small = pl.min_horizontal(each.n for each in plan.every_metric) < FEW_UNITS
        for batch in batches(rows):
            parts = [merged(layout, [*parts, States.of(layout, batch, 0)])]
            small = parts[0].table.filter(is_small).select(plan.slots or pl.len())
            kept = pl.concat([kept, batch]) if small.height else kept.clear()
            if plan.keys:
                kept = kept.join(small, plan.slots, "semi", nulls_equal=True, maintain_order="left")
            del batch
        return cls.of_states(study, parts[0], plan.grouped(kept.lazy()).rows.collect())

    @property
    def models(self) -> int:
        return len(self.study.plan.models)

    @property
    def groups(self) -> int:
        return self.table.height // self.models

    def _by_group(self, column: str) -> Array:
        if column not in self._columns:
            values = self.table[column].cast(pl.Float64).to_numpy()
            self._columns[column] = values.reshape(self.groups, self.models)
        return self._columns[column]

    def values(self, metric: int = 0) -> Array:
        """By group and model; NaN where the metric is null."""
        return self._by_group(f"value{metric}")

    def sizes(self, metric: int = 0) -> Array:
        """By group and model, the rows or the units of `per` that the metric used."""
        return self._by_group(f"n{metric}")

    def binning_error(self, metric: int) -> Array | None:
        """By group and model, how far a summary's value of a ranking metric may be from exact."""
        return self._by_group(f"bound{metric}") if f"bound{metric}" in self.table else None

    @cached_property
    def group_keys(self) -> pl.DataFrame:
        """A row of `table` for each group."""
        return self.table.gather_every(self.models)

    @cached_property
    def folds(self) -> Units:
        """Its groups, as the units of the groups that get an estimate."""
        if not self.study.means_over_folds:
            return Units(self.groups, np.arange(self.groups))
        numbers = numbered(self.group_keys, [key.slot for key in self.study.keys])
        return Units(int(numbers.max(initial=-1)) + 1, numbers)

    def folds_of(self, group: int) -> list[int]:
        if not self.study.means_over_folds:
            return [group]
        return [int(each) for each in np.arange(self.groups)[self.folds.indices[group]]]

    @cached_property
    def keys(self) -> pl.DataFrame:
        """A row for each group that gets an estimate and each model: keys, `GROUP` and `MODEL`."""
        group = np.repeat(np.arange(self.folds.groups), self.models)
        model = np.tile(np.arange(self.models), self.folds.groups)
        keys = [self.table[slot] for slot in self.study.groups]
        if self.study.means_over_folds:
            first_rows = run_starts(self.folds.group)[group] * self.models + model
            keys = [each.gather(first_rows) for each in keys]
        return pl.DataFrame([*keys, pl.Series(GROUP, group), pl.Series(MODEL, model)])

    def fold_sampling(self, model: int, metric: int) -> Sampling:
        """Where means are taken over folds, each fold is a cell."""
        if (model, metric) not in self._fold_samplings:
            design, own = self.study.design, self.influence(model, metric)
            actual = own.compiled.inputs.columns.get("actual")
            rows = (own.rows_of(self.folds_of(group)) for group in range(self.folds.groups))
            self._fold_samplings[model, metric] = Sampling(
                self.folds,
                fold=numbered(self.group_keys, [fold.slot for fold in design.folds]),
                repeats=np.array([design.repeats(each, actual) for each in rows], float),
            )
        return self._fold_samplings[model, metric]

    def shared_influence(self, model: int, metric: int) -> tuple[Sampling, Array] | None:
        """The cells that groups may have in common, and the influence of each, if there are any."""
        design = self.study.design
        if self.study.means_over_folds:
            values = self.values(metric)[:, model] / self.folds.cases[self.folds.group]
            return self.fold_sampling(model, metric), values
        if design.is_independent and not design.per.keys:
            return None
        if not has_influence(self.study.sampled[model][metric]):
            return None
        own = self.influence(model, metric)
        if not design.is_independent:
            return own.sampling, own.by_cell
        sampling = design.sampling_across_groups(own.rows, self.groups)
        return sampling, own.influence(sampling.cells)

    def with_group_numbers(self, rows: pl.DataFrame) -> pl.DataFrame:
        slots = self.study.plan.slots
        if self.states is None or not slots:
            return rows.with_columns(pl.Series(GROUP, numbered(rows, slots)))
        numbers = self.states.select(*slots, pl.row_index(GROUP).cast(pl.Int64))
        return attach(rows.lazy(), numbers.lazy(), slots).collect()

    @cached_property
    def numbered_rows(self) -> pl.DataFrame:
        assert self.rows is not None
        return self.rows if GROUP in self.rows else self.with_group_numbers(self.rows)

    def influence(self, model: int = 0, metric: int = 0) -> Influence:
        """From the rows themselves."""
        study, compiled = self.study, self.study.sampled[model][metric]
        if compiled not in self._influences:
            found = self._influences[compiled] = Influence.of(
                compiled,
                self.numbered_rows,
                self.groups,
                design=study.design.within_folds if study.means_over_folds else study.design,
                frequency=study.frequency_of(compiled),
                statistics=self.statistics,
            )
            study.design.need_complete(found.rows)
        return self._influences[compiled]

    def bootstrap(self, model: int, metric: int, group: int) -> Bootstrap:
        if (model, metric, group) in self._bootstraps:
            return self._bootstraps[model, metric, group]
        if self.rows is not None:
            influence = self.influence(model, metric)
        elif (standing_in := self._measured(model, metric)[1]) is not None:
            influence = standing_in
        else:
            raise needs_rows(self.study.sampled[model][metric], "The bootstrap")
        found = Bootstrap.of(influence, group, self.study.draws)
        if self.is_paired:
            self._bootstraps[model, metric, group] = found
        return found

    def _states(self, wanted: Sequence[Mergeable]) -> pl.DataFrame | None:
        if self.states is not None:
            names = [statistic.name for statistic in wanted]
            return self.states.select(names) if set(names) <= set(self.states.columns) else None
        assert self.rows is not None and self.statistics is not None
        groups = Groups(self.rows.lazy(), self.study.plan.key_types, self.rows.height)
        # The state of a sum, or of co-moments, is its value.
        own = (self.statistics.get_column(s.name, default=None) for s in wanted)
        found = [each for each in own if each is not None and each.dtype in (pl.Float64, pl.List)]
        if rest := [s for s in wanted if all(s.name != each.name for each in found)]:
            if all(isinstance(s, Sum | CoMoments) for s in rest):
                table = tabulate(groups, rest)
            else:
                table = side_by_side(groups, {s.name: s.state(groups, 0) for s in rest})
            found.extend(Source(self.rows).collect(table).select(s.name for s in rest))
        return pl.DataFrame(found)

    def stand_ins(self, compiled: CompiledMetric) -> tuple[Study, pl.DataFrame] | None:
        """A few rows with the counts of these, for a metric that reads only counts."""
        kind = self.study.design.weight_kind
        states = self._states(stand_ins.needed(compiled, kind)) if is_counted(compiled) else None
        if states is None:
            return None
        plan, rows = stand_ins.stand_ins(compiled, states, kind)
        return replace(self.study, plan=plan, frequency=stand_ins.CASES), rows

    def _positives(self, compiled: CompiledMetric) -> Array:
        count = positives_of(compiled, self.study.design.weight_kind)
        found = self._states([count]) if count else None
        return np.full(self.groups, np.nan) if found is None else found[:, 0].to_numpy()

    def moments(self, model: int = 0, metric: int = 0) -> InfluenceMoments:
        """All that is known of the noise in each group without resampling."""
        given = self.measured.get(self.study.sampled[model][metric])
        return given or self._measured(model, metric)[0]

    def tangent(self, model: int, metric: int) -> tuple[Array, Array]:
        """From states: by group, the origins of a formula's terms, and its slopes in their sums."""
        moments, standing_in = self._measured(model, metric)
        if standing_in:
            return standing_in.formula.origins, standing_in.slopes
        assert moments.curve is not None
        formula, sums, errors = moments.curve.formula, moments.curve.sums, moments.curve.errors
        steps = np.where(errors == 0, np.abs(sums) / np.sqrt(moments.units)[:, None], errors)
        return formula.origins, formula.slopes(sums[:, None], steps)[:, 0]

    @np.errstate(all="ignore")
    def _measured(self, model: int, metric: int) -> tuple[InfluenceMoments, Influence | None]:
        """The moments, and any rows that stood in for the real ones."""
        compiled = self.study.sampled[model][metric]
        if compiled in self._moments:
            return self._moments[compiled]
        has_rows, found = self.states is None, None
        # States are preferred where they serve, since those take one pass and merge.
        if self.study.design.is_independent and not (has_rows and _is_ranked(compiled)):
            found = self._from_states(model, metric)
        if found is None:
            if not has_rows and (self.rows is None or has_interval(compiled)):
                raise needs_rows(compiled, "A standard error")
            found = self.influence(model, metric).moments, None
        return self._moments.setdefault(compiled, found)

    def _with_cases(self, compiled: CompiledMetric, found: InfluenceMoments) -> InfluenceMoments:
        """For a share of all rows: the number of unweighted cases that would vary as much."""
        if compiled.cases is None or self.statistics is None:
            return found
        share = evaluated(compiled.formula, self.statistics[[s.name for s in compiled.reads]])
        cases = share * (1 - share) / found.variance * unbiased(found.units)
        return replace(found, cases=np.where(cases > 0, np.fmin(cases, found.units), found.units))

    def _from_states(
        self, model: int, metric: int
    ) -> tuple[InfluenceMoments, Influence | None] | None:
        if self.statistics is None:
            return None
        study, compiled = self.study, self.study.sampled[model][metric]
        n, kind = self.sizes(metric)[:, model], study.design.weight_kind
        line = compiled.reads[0] if compiled.reads else None
        if isinstance(line, Line) and study.frequency_of(compiled) is None:
            return of_line(line, self.statistics[line.name], n, self._positives(compiled)), None
        moments = moments_of(compiled, kind)
        if moments and self.is_paired and self.rows is not None and self.rows.height < SMALL:
            return self._with_cases(compiled, self.influence(model, metric).moments_of_sums), None
        if moments and (states := self._states([moments])) is not None:
            found = of_moments(compiled, moments, states[:, 0], self._positives(compiled))
            return self._with_cases(compiled, found), None
        if (standing_in := self.stand_ins(compiled)) is None:
            return None
        own, rows = standing_in[0].plan.compiled[0][0], standing_in[1]
        influence = Influence.of(own, rows, self.groups, frequency=stand_ins.CASES)
        if compiled.inputs.weight is None or kind == "frequency":
            return influence.moments, influence
        return replace(influence, stood_for=(n, self._positives(compiled))).moments, influence
