"""The values of a plan's metrics, beside the rows or states from which to measure their noise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.source import Source
from polars_eval.inference import stand_ins
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.derivatives import GROUP
from polars_eval.inference.estimates import (
    FEW_UNITS,
    Estimates,
    Method,
    closed_form,
    method_of,
    resample,
)
from polars_eval.inference.noise import Noise, of_line, of_moments, unbiased
from polars_eval.inference.samples import Samples
from polars_eval.inference.setup import InferenceSetup
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.units import Array, numbered
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Groups, Mergeable
from polars_eval.metrics.statistics.fits import Line
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.table import attach, side_by_side
from polars_eval.scoring.closed_forms import has_interval, is_counted, moments_of, positives_of
from polars_eval.scoring.per import PerPlan
from polars_eval.scoring.plan import sized_values
from polars_eval.scoring.states import StateLayout, States, batches, merged, unmergeable


def needs_rows(compiled: CompiledMetric, what: str) -> InputError:
    return InputError(
        f"{what} for {compiled.metric.describe()} needs the rows, which a summary does not have. "
        "Use the frame itself. If the summary is from version 0.1.0, a new one may do."
    )


def _is_ranked(compiled: CompiledMetric) -> bool:
    return any(isinstance(statistic, Ranks) for statistic in compiled.reads)


def streams(setup: InferenceSetup, method: Method) -> bool:
    """Whether states give all that rows would."""
    if setup.cluster or isinstance(setup.plan, PerPlan) or method == "bootstrap":
        return False
    return all(
        (is_counted(each) or moments_of(each, setup.weight_kind) or not has_interval(each))
        and not (_is_ranked(each) or unmergeable(each))
        for each in setup.plan.every_metric
    )


@dataclass(frozen=True, eq=False)
class Scored:
    setup: InferenceSetup
    #: What `Plan.scores` gives.
    table: pl.DataFrame
    #: A row for each group. With `per` there are none.
    statistics: pl.DataFrame | None = None
    #: What was sampled, with its windows. Beside `states`, only the rows of small groups.
    rows: pl.DataFrame | None = None
    states: pl.DataFrame | None = None
    #: Whether a paired test needs each row's influence anyway, which spares a pass for moments.
    is_paired: bool = False
    _samples: dict[CompiledMetric, Samples] = field(default_factory=dict, init=False)
    _noises: dict[tuple[int, int], tuple[Noise, Samples | None]] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def of_rows(cls, setup: InferenceSetup, rows: pl.DataFrame) -> Scored:
        plan, collect = setup.plan, Source(rows).collect
        if isinstance(plan, PerPlan):
            units = collect(plan.unit_scores(rows.lazy()))
            table = plan.means(units.lazy()).collect(engine="in-memory")
            return cls(setup, table, None, plan.unit_rows(rows, units, setup.related))
        statistics = collect(plan.tabulate(rows.lazy()))
        table = Source(statistics).collect(plan.select(statistics.lazy(), sized_values))
        windowed = plan.grouped(rows.lazy()).rows.collect() if plan.windows else rows
        return cls(setup, table, statistics, windowed)

    @classmethod
    def of_states(
        cls, setup: InferenceSetup, states: States, rows: pl.DataFrame | None = None
    ) -> Scored:
        statistics = states.finish().collect(engine="in-memory")
        table = setup.plan.select(statistics.lazy(), sized_values).collect(engine="in-memory")
        return cls(setup, table, statistics, rows, states.table)

    @classmethod
    def of_stream(cls, setup: InferenceSetup, rows: pl.LazyFrame) -> Scored:
        """Keeps the rows of a group only for as long as it is small enough for the bootstrap."""
        plan, kept = setup.plan, pl.DataFrame(schema=rows.collect_schema())
        layout, parts = StateLayout(plan, [setup.weight_kind]), list[States]()
        is_small = pl.min_horizontal(each.n for each in plan.every_metric) < FEW_UNITS
        for batch in batches(rows):
            parts = [merged(layout, [*parts, States.of(layout, batch, 0)])]
            small = parts[0].table.filter(is_small).select(plan.slots or pl.len())
            kept = pl.concat([kept, batch]) if small.height else kept.clear()
            if plan.keys:
                kept = kept.join(small, plan.slots, "semi", nulls_equal=True, maintain_order="left")
            del batch
        return cls.of_states(setup, parts[0], plan.grouped(kept.lazy()).rows.collect())

    @property
    def groups(self) -> int:
        return self.table.height // len(self.setup.plan.models)

    def of_model(self, column: str, model: int) -> Array:
        """A column of `table` as floats, with a value for each group."""
        values = self.table[column].gather_every(len(self.setup.plan.models), model)
        return values.cast(pl.Float64).to_numpy()

    @cached_property
    def numbered_rows(self) -> pl.DataFrame:
        assert self.rows is not None
        slots = self.setup.plan.slots
        if GROUP in self.rows:
            return self.rows
        if self.states is None or not slots:
            return self.rows.with_columns(pl.Series(GROUP, numbered(self.rows, slots)))
        numbers = self.states.select(*slots, pl.row_index(GROUP).cast(pl.Int64))
        return attach(self.rows.lazy(), numbers.lazy(), slots).collect()

    def of_real_rows(self, compiled: CompiledMetric) -> Samples:
        if compiled not in self._samples:
            cluster = self.setup.cluster
            found = self._samples[compiled] = Samples.of(
                compiled,
                self.numbered_rows,
                self.groups,
                cluster=[cluster.slot] if cluster else [],
                frequency=self.setup.frequency_of(compiled),
                statistics=self.statistics,
            )
            for column, role in self.setup.related.items():
                column.need_complete(found.rows[column.slot], role)
        return self._samples[compiled]

    def _states(self, wanted: Sequence[Mergeable]) -> pl.DataFrame | None:
        if self.states is not None:
            names = [statistic.name for statistic in wanted]
            return self.states.select(names) if set(names) <= set(self.states.columns) else None
        assert self.rows is not None and self.statistics is not None
        groups = Groups(self.rows.lazy(), self.setup.plan.key_types)
        # The state of a sum is its value.
        known = [s.name for s in wanted if self.statistics.schema.get(s.name) == pl.Float64]
        rest = {s.name: s.state(groups, 0) for s in wanted if s.name not in known}
        found = self.statistics.select(known).get_columns()
        if rest:
            found.extend(Source(self.rows).collect(side_by_side(groups, rest)).select(*rest))
        return pl.DataFrame(found)

    def stand_ins(self, compiled: CompiledMetric) -> tuple[InferenceSetup, pl.DataFrame] | None:
        kind = self.setup.weight_kind
        states = self._states(stand_ins.needed(compiled, kind)) if is_counted(compiled) else None
        if states is None:
            return None
        plan, rows = stand_ins.stand_ins(compiled, states, kind)
        return replace(self.setup, plan=plan, frequency=stand_ins.CASES), rows

    def _positives(self, compiled: CompiledMetric) -> Array:
        count = positives_of(compiled, self.setup.weight_kind)
        found = self._states([count]) if count else None
        return np.full(self.groups, np.nan) if found is None else found[:, 0].to_numpy()

    @np.errstate(all="ignore")
    def _noise(self, model: int, place: int) -> tuple[Noise, Samples | None]:
        if (model, place) not in self._noises:
            n = self.of_model(f"n{place}", model)
            self._noises[model, place] = self._measured(self.setup.sampled[model][place], n)
        return self._noises[model, place]

    def noise(self, model: int, place: int) -> Noise:
        return self._noise(model, place)[0]

    def _with_cases(self, compiled: CompiledMetric, noise: Noise) -> Noise:
        """For a share of all rows: the number of unweighted cases that would vary as much."""
        if compiled.cases is None or self.statistics is None:
            return noise
        share = evaluated(compiled.formula, self.statistics)
        cases = share * (1 - share) / noise.variance * unbiased(noise.units)
        return replace(noise, cases=np.where(cases > 0, np.fmin(cases, noise.units), noise.units))

    def _measured(self, compiled: CompiledMetric, n: Array) -> tuple[Noise, Samples | None]:
        """From states where they serve, since those take one pass and merge."""
        setup, has_rows = self.setup, self.states is None
        if self.statistics is not None and not (
            setup.cluster or (has_rows and _is_ranked(compiled))
        ):
            line = compiled.reads[0] if compiled.reads else None
            if isinstance(line, Line) and setup.frequency_of(compiled) is None:
                return of_line(line, self.statistics[line.name], n, self._positives(compiled)), None
            moments = moments_of(compiled, setup.weight_kind)
            if moments and self.is_paired:
                return self._with_cases(compiled, self.of_real_rows(compiled).moments), None
            if moments and (states := self._states([moments])) is not None:
                noise = of_moments(compiled, moments, states[:, 0], self._positives(compiled))
                return self._with_cases(compiled, noise), None
            if found := self.stand_ins(compiled):
                own = found[0].plan.compiled[0][0]
                samples = Samples.of(own, found[1], self.groups, frequency=stand_ins.CASES)
                if compiled.inputs.weight is None or setup.weight_kind == "frequency":
                    return samples.noise, samples
                return replace(samples, stood_for=(n, self._positives(compiled))).noise, samples
        if has_rows or (self.rows is not None and not has_interval(compiled)):
            return self.of_real_rows(compiled).noise, None
        raise needs_rows(compiled, "A standard error")

    @np.errstate(all="ignore")
    def estimates(
        self,
        model: int,
        place: int,
        levels: Sequence[float] = (),
        method: Method = "auto",
        *,
        for_gates: bool = False,
        bootstrap: Callable[[int], Bootstrap] | None = None,
    ) -> Estimates:
        """Of one model and metric.

        `for_gates` keeps to the closed form in small groups too, so that a summary gives the
        verdict of its rows. It also resamples a metric that has no valid interval.
        `bootstrap` gives the resamples of a group, for a caller that keeps them.
        """
        setup, compiled = self.setup, self.setup.sampled[model][place]
        value, n = self.of_model(f"value{place}", model), self.of_model(f"n{place}", model)
        chosen = method_of(compiled, method, clustered=setup.cluster is not None)
        if not (has_interval(compiled) or for_gates):
            unknown = np.full(self.groups, np.nan)
            noise = Noise(np.full(self.groups, np.inf), unknown, unknown, unknown, unknown, unknown)
            found = closed_form(compiled, value, noise, "bootstrap", levels)
            return replace(found, units=n, method=np.full(self.groups, "", object))
        noise, standing_in = self._noise(model, place)
        name = f"plain {chosen}" if method == "delong" else chosen
        found = closed_form(compiled, value, noise, name, levels)
        if isinstance(setup.plan, PerPlan):
            found.flags["small_sample"][(n < FEW_UNITS) & ~np.isnan(value)] = True
        wanted = np.full(self.groups, chosen == "bootstrap")
        if (method, chosen) == ("auto", "influence") and self.rows is not None and not for_gates:
            wanted = (noise.units < FEW_UNITS) & (setup.cluster is not None or n < FEW_UNITS)
        if method == "auto" and self.states is None:
            wanted |= noise.is_flat
            found.flags["small_sample"][noise.is_flat] = n[noise.is_flat] < FEW_UNITS
        for group in np.flatnonzero(wanted & ~np.isnan(value)).tolist():
            samples = standing_in if self.rows is None else self.of_real_rows(compiled)
            if samples is None:
                raise needs_rows(compiled, "The bootstrap")
            drawn = bootstrap(group) if bootstrap else Bootstrap.of(samples, group, setup.draws)
            resample(found, group, drawn, plain=method == "bootstrap", is_flat=noise.is_flat[group])
        return found
