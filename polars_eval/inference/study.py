"""What every interval and test starts from: a plan, and the design of its rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import need_count, need_number
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source
from polars_eval.core.survival import outcome_dates
from polars_eval.core.types import Columns
from polars_eval.inference.bootstrap import Draws
from polars_eval.inference.design import Design
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.per import PerPlan
from polars_eval.scoring.plan import Compiled, Plan, make_plan, reuse
from polars_eval.scoring.slips import pooled_lists

RESAMPLES = 2000


def need_level(level: float, name: str = "level") -> float:
    return need_number(name, level, 0, 1, ends="()")


def draws_of(resamples: int = RESAMPLES, seed: int = 0) -> Draws:
    return Draws(need_count("seed", seed, 0), need_count("resamples", resamples, 100, 10**7))


def _reads_order(metric: MetricSpec) -> bool:
    """Whether it needs its rows in time order, as `mase` does to find its scale."""
    return "order_by" in metric.definition.own and "scale" not in metric.options


def in_order(metrics: Sequence[MetricSpec], spec: DesignSpec) -> list[MetricSpec]:
    """The metrics, with the design's `order_by` given to those that need it."""
    order = {} if spec.order_by is None else {"order_by": spec.order_by}
    return [
        replace(each, options={**order, **each.options}) if _reads_order(each) else each
        for each in metrics
    ]


@dataclass(frozen=True)
class Study:
    plan: Plan
    design: Design
    draws: Draws
    #: Where rows stand in for many: the column with the number of cases that share a row's weight.
    frequency: str | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        actual: Any,
        predicted: Any,
        metrics: Sequence[MetricSpec],
        spec: DesignSpec,
        draws: Draws | None = None,
        *,
        id: Columns | None = None,
        means_over_folds: bool = True,
        pools_models: bool = False,
        features: Collection[str] = (),
        replanned: Callable[[Plan], Plan] = lambda plan: plan,
    ) -> Study:
        """A bad call fails here. The plan's keys are those of `source`, and then any folds."""
        metrics = in_order(metrics, spec)
        orders_units = any(map(_reads_order, metrics))
        design = Design.of(
            source, spec, id=id, means_over_folds=means_over_folds, orders_units=orders_units
        )
        if design.cluster and not design.per.keys:
            lists = pooled_lists(design.cluster)
            metrics = [m.with_rule(lists) if m.definition.ranks_list else m for m in metrics]
        plan = replanned(make_plan(source, actual, predicted, metrics, pools=pools_models))
        if spec.names_no_unit:
            used = [*source.named, *features, *outcome_dates(source, plan.actual)]
            design = design.searching(source, used)
        return cls(design.per.applied(plan).checked(), design, draws or draws_of())

    def showing(self, progress: Progress) -> Study:
        return replace(self, draws=replace(self.draws, progress=progress))

    def keyed_by(self, *keys: Column) -> Study:
        return replace(self, plan=reuse(replace(self.plan, keys=keys)))

    @property
    def means_over_folds(self) -> bool:
        """Whether each fold is scored on its own. If not, the rows of all folds are pooled."""
        return any(fold in self.plan.keys for fold in self.design.folds)

    @property
    def keys(self) -> list[Column]:
        """The columns whose groups each get an estimate."""
        return [
            key
            for key in self.plan.keys
            if not (self.means_over_folds and key in self.design.folds)
        ]

    @property
    def groups(self) -> dict[str, str]:
        """The key columns of estimates, with any model of a wide frame, and their public names."""
        dropped = {key.slot for key in self.plan.keys if key not in self.keys}
        return {slot: name for slot, name in self.plan.groups.items() if slot not in dropped}

    def named_groups(self) -> list[pl.Expr]:
        return [pl.col(slot).alias(name) for slot, name in self.groups.items()]

    @property
    def unit(self) -> pl.Expr:
        """The column of a result that names what was sampled."""
        return pl.lit(self.design.unit_name).alias("unit")

    def schema(self, result: dict[str, Any]) -> dict[str, Any]:
        """That of the groups and then `result`, whose names they must not have."""
        replace(self.plan, keys=self.keys).reserve(list(result))
        groups: dict[str, Any] = {key.name: key.dtype for key in self.keys}
        if self.plan.model_column:
            labels = pl.Series([model.label for model in self.plan.models], strict=False)
            groups[self.plan.model_column] = labels.dtype
        return groups | result

    @property
    def sampled(self) -> tuple[Compiled, ...]:
        """The metrics as functions of what was sampled: with `per`, means over the units."""
        return self.plan.of_means if isinstance(self.plan, PerPlan) else self.plan.compiled

    def frequency_of(self, compiled: CompiledMetric) -> str | None:
        """The column with the number of cases that each row stands for."""
        weight = compiled.inputs.columns.get("weight")
        counts = self.design.weight_kind == "frequency" and not isinstance(self.plan, PerPlan)
        return self.frequency or (weight.slot if weight and counts else None)
