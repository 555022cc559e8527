"""What every interval and test starts from: a plan, and how its rows were sampled."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import need_choice, need_count, need_number
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source
from polars_eval.core.types import IntoColumn, WeightKind
from polars_eval.inference.bootstrap import Draws
from polars_eval.metrics.families.relevance import RankedLists
from polars_eval.metrics.formulas.compile import Check, CompiledMetric
from polars_eval.scoring.guards import own_check
from polars_eval.scoring.per import PerPlan
from polars_eval.scoring.plan import Compiled, Plan

RESAMPLES = 2000


def need_level(level: float, name: str = "level") -> float:
    return need_number(name, level, 0, 1, ends="()")


def draws_of(resamples: int, seed: int) -> Draws:
    return Draws(need_count("seed", seed, 0), need_count("resamples", resamples, 100, 10**7))


@dataclass(frozen=True)
class InferenceSetup:
    plan: Plan
    cluster: Column | None
    weight_kind: WeightKind
    draws: Draws
    #: Where rows stand in for many: the column with the number of cases that share a row's weight.
    frequency: str | None = None
    #: The time of a forecast. Without other clusters, it is `cluster` too.
    order: Column | None = None

    def __post_init__(self) -> None:
        need_choice("weight_kind", self.weight_kind, ["case", "frequency"])

    @classmethod
    def of(
        cls,
        source: Source,
        plan: Plan,
        cluster: IntoColumn | None = None,
        weight_kind: WeightKind = "case",
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> InferenceSetup:
        column = None if cluster is None else source.take(cluster, "cluster")
        return cls(plan.checked(), column, weight_kind, draws_of(resamples, seed))

    def showing(self, progress: Progress) -> InferenceSetup:
        return replace(self, draws=replace(self.draws, progress=progress))

    @property
    def group_types(self) -> dict[str, Any]:
        names = {key.name: key.dtype for key in self.plan.keys}
        return {**names, self.plan.model_column: pl.String} if self.plan.model_column else names

    @property
    def sampled(self) -> tuple[Compiled, ...]:
        """The metrics as functions of what was sampled: with `per`, means over the units."""
        return self.plan.of_means if isinstance(self.plan, PerPlan) else self.plan.compiled

    @property
    def related(self) -> dict[Column, str]:
        """The columns that tie rows together, and their roles."""
        roles = [(self.cluster, "cluster"), (self.order, "order_by")]
        return {column: role for column, role in roles if column}

    def frequency_of(self, compiled: CompiledMetric) -> str | None:
        weight = compiled.inputs.columns.get("weight")
        counts = self.weight_kind == "frequency" and not isinstance(self.plan, PerPlan)
        return self.frequency or (weight.slot if weight and counts else None)

    def pooled_lists(self, compiled: CompiledMetric) -> Check | None:
        """Advice, where clusters look like lists that were meant to be ranked each on its own."""
        is_one_list = compiled.definition.ranks_list and not isinstance(
            compiled.inputs, RankedLists
        )
        if not (self.cluster and self.cluster != self.order and is_one_list):
            return None
        return own_check(
            compiled.metric.name,
            "pooled_lists",
            "cluster",
            self.cluster.name,
            "is given as cluster, so all {rows} are ranked as one list",
            "For the mean over its lists, give it as per in place of cluster.",
            advice=True,
        )
