"""Chooses the metrics of a report: one to rank by, one to pick cutoffs by, and those to list."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.charts.report.own_cutoffs import has_scores
from polars_eval.core.errors import InputError
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.core.survival import is_survival
from polars_eval.core.types import Task
from polars_eval.metrics.catalog import BUILT_IN, IntoMetric, Metrics, built_in, for_users
from polars_eval.metrics.families.expectations import Expectations
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose, choose_ranking, holds_classes, metric_options

_COSTS = ("cost_fp", "cost_fn", "costs")


@dataclass(frozen=True)
class ReportMetrics:
    ranking: MetricSpec
    #: For the table beside the leaderboard.
    listed: list[MetricSpec]
    task: Task
    #: The caller's options that any metric may take, and the prices of errors.
    shared: dict[str, Any]
    costs: dict[str, Any]
    #: What cutoffs are chosen by, where anything says.
    objective: MetricSpec | None = None
    #: Whether each model is ranked at its own best cutoff. `ranking` then reads its calls.
    has_own_cutoffs: bool = False

    def priced(self, *, are_labels: bool, ranks: bool) -> ReportMetrics:
        """With the cost: listed where decisions are settled, and ranking the models if `ranks`."""
        cost = built_in("cost", **self.costs).with_shared(self.shared)
        is_decided, is_matrix = are_labels or "cutoff" in cost.options, "costs" in self.costs
        if is_matrix and not is_decided:
            raise InputError("costs is for many classes. For one score, give cost_fp and cost_fn.")
        return replace(
            self,
            ranking=cost if ranks else self.ranking,
            listed=[*self.listed, cost] if is_decided else self.listed,
            objective=None if is_matrix else cost,
        )

    @property
    def lacks_a_cutoff(self) -> bool:
        """Whether it ranks by a metric of two classes' labels, and no cutoff was given."""
        is_open = self.shared.get("cutoff") is None
        is_open &= not {"cutoff", "average", "costs"} & self.ranking.options.keys()
        return is_open and self.ranking.definition.kind == "labels"

    def at_own_cutoffs(self) -> ReportMetrics:
        of_calls = self.ranking.changed(cutoff=0.5)
        return replace(self, ranking=of_calls, objective=self.ranking, has_own_cutoffs=True)


def report_metrics(
    rows: pl.DataFrame,
    actual: Any,
    predicted: Any,
    metric: IntoMetric | None,
    metrics: Metrics | None,
    task: Task | None,
    options: Mapping[str, Any],
    *,
    has_units: bool,
) -> ReportMetrics:
    """From the caller's keywords. `has_units` says that `per` was given."""
    source = Source(rows)
    outcome = None if actual is None else source.take(actual, "actual")
    has_lists = has_units or (outcome is not None and is_list(outcome))
    if metric is None and metrics and has_lists:
        metric = as_list(metrics)[0]
    costs = {name: options[name] for name in _COSTS if name in options}
    others = {name: value for name, value in options.items() if name not in costs}
    shared = metric_options(None, others)
    if "at" in others and metrics is None:
        shared["at"] = others["at"]

    own = others | metric_options(metric, costs)
    ranking = choose_ranking(source, actual, predicted, metric, task, own)
    definition, family = ranking.definition, ranking.definition.family
    has_no_default_set = (
        not family.reads_actual()
        or (definition.ranks_list and has_lists)
        or ranking.options.get("missing") == "unranked"
    )
    if metrics is None and has_no_default_set:
        metrics = [for_users(ranking)]
    suits_either_task = family is Expectations or definition is BUILT_IN["lorenz_gini"]
    if task is None and suits_either_task and holds_classes(source, actual):
        task, family = "classification", Scores
    is_timed = outcome is not None and is_survival(outcome.dtype)
    task = "regression" if is_timed else task or family.task
    listed = choose(source, actual, predicted, metrics, task, shared)
    found = ReportMetrics(ranking, listed, task, shared, costs)

    is_priced = bool(costs) and task == "classification"
    are_scores = (is_priced or found.lacks_a_cutoff) and not isinstance(predicted, Mapping)
    are_scores = are_scores and (family is Scores or has_scores(rows, predicted))
    if is_priced:
        found = found.priced(are_labels=not are_scores, ranks=metric is None)
    return found.at_own_cutoffs() if are_scores and found.lacks_a_cutoff else found
