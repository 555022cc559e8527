"""`pe.Summary`, and the functions that make, merge and load one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from polars_eval.analyses.interval import RESULT, intervals
from polars_eval.api.gates import GateResult, IntoBaseline, announced, opened
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import InputError, counted
from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Predictions,
    Task,
    WeightKind,
)
from polars_eval.gates.baseline import make_baseline
from polars_eval.gates.from_summary import SummaryBatch, requests_of
from polars_eval.gates.loading import load_spec
from polars_eval.gates.moving import verdict_on
from polars_eval.gates.spec import IntoSpec, Spec
from polars_eval.gates.windows import Since
from polars_eval.inference.design import Design
from polars_eval.inference.estimates import Method
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import RESAMPLES, Study, draws_of, need_level
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.guards import Policy
from polars_eval.storage import summary_files as storage
from polars_eval.storage.baselines import Baseline
from polars_eval.storage.summaries import results, state
from polars_eval.storage.summaries.spec import RESOLUTION
from polars_eval.storage.summaries.summarize import Summarizer, SummaryRequest

if TYPE_CHECKING:
    from polars_eval.charts.style import Chart

Names = str | Iterable[str] | None


class Summary:
    """What some metrics need to know of some rows. Make one with `df.eval.summarize`.

    Wherever it takes `by`, that is some of its group columns, or expressions of them, such as a
    date truncated to its month. The default is all of them, and `[]` is none.
    """

    __module__ = "polars_eval"

    def __init__(self, parts: state.Parts) -> None:
        self._parts, self._part = parts, parts[state.MAIN]

    def __repr__(self) -> str:
        names = ", ".join(metric.name for metric in self._part.plan.metrics)
        return f"<Summary of {names} in {counted(self._part.states.table.height, 'group')}>"

    def score(
        self, *, by: Columns | None = None, guard: Guard = "warn", allow: Flags | None = None
    ) -> pl.DataFrame:
        """What `df.eval.score` gives. A ranking metric is within its `<metric>_bound` of exact."""
        policy = Policy.of(guard, allow)
        return results.score(self._part.grouped(by).allowing(policy.allow), policy)

    def interval(
        self,
        *,
        by: Columns | None = None,
        level: float = 0.95,
        method: Method = "auto",
        cluster: IntoColumn | Literal[False] | None = None,
        per: Columns | None = None,
        per_weight: IntoColumn | None = None,
        order_by: IntoColumn | None = None,
        horizon: int = 1,
        fold: Columns | None = None,
        weight_kind: WeightKind = "case",
        resamples: int = RESAMPLES,
        seed: int = 0,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> pl.DataFrame:
        """What `df.eval.interval` gives. A ranking metric's is widened by its bound.

        A summary has no rows, so of the design it can honour only `weight_kind`.
        """
        DesignSpec(cluster, per, per_weight, order_by, horizon, fold, weight_kind).refuse(
            "A summary",
            "cluster per per_weight order_by horizon fold",
            "that needs the rows. Use df.eval.interval.",
        )
        policy = Policy.of(guard, allow)
        part = self._part.grouped(by).allowing(policy.allow)
        study = Study(part.plan, Design(weight_kind=weight_kind), draws_of(resamples, seed))
        study.schema(RESULT)
        sample = replace(Sample.of_states(study, part.states), table=results.judged(part))
        return intervals(sample, need_level(level), method, policy)

    def _curve(
        self, shape: str, by: Columns | None, max_points: int | None, policy: Policy
    ) -> pl.DataFrame:
        return results.curve(
            self._part.grouped(by).allowing(policy.allow), shape, max_points, policy
        )

    def roc_curve(
        self,
        *,
        by: Columns | None = None,
        max_points: int | None = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> pl.DataFrame:
        """As `df.eval.roc_curve`, at the lowest score of each bin. Every point is exact."""
        return self._curve("roc", by, max_points, Policy.of(guard, allow))

    def pr_curve(
        self,
        *,
        by: Columns | None = None,
        max_points: int | None = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> pl.DataFrame:
        """As `df.eval.pr_curve`, at the lowest score of each bin. Every point is exact."""
        return self._curve("pr", by, max_points, Policy.of(guard, allow))

    def gains_curve(
        self,
        *,
        by: Columns | None = None,
        max_points: int | None = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> pl.DataFrame:
        """As `df.eval.gains_curve`, at the lowest score of each bin. Every point is exact."""
        return self._curve("gains", by, max_points, Policy.of(guard, allow))

    def baseline(self, spec: IntoSpec, *, until: Since | None = None) -> Baseline:
        """As `df.eval.baseline`."""
        return make_baseline(SummaryBatch(load_spec(spec), self._parts), until, measures_all=False)

    def gate(
        self,
        spec: IntoSpec,
        *,
        baseline: IntoBaseline | None = None,
        since: Since | None = None,
        until: Since | None = None,
    ) -> GateResult:
        """As `df.eval.gate`. A ranking metric must meet a limit by more than its bound."""
        loaded, baseline = opened(spec, baseline, since, until)
        return announced(verdict_on(SummaryBatch(loaded, self._parts), baseline, since, until))

    @property
    def plot(self) -> SummaryPlot:
        """The charts that a summary can give."""
        return SummaryPlot(self._part)

    def save(self, path: IntoPath) -> None:
        """Writes it as Parquet. A job that is killed meanwhile leaves the old file whole."""
        storage.save(self._parts, path)


class SummaryPlot:
    """Charts of a summary that has a ranking metric."""

    def __init__(self, part: state.SummaryState) -> None:
        self._part = part

    def _chart(self, shape: str, by: Columns | None, facet: Names, policy: Policy) -> Chart:
        from polars_eval.charts.summary import chart

        facets = as_list(facet)
        keys = [key.name for key in self._part.plan.keys]
        groups = None if by is None else [*as_list(by), *(name for name in facets if name in keys)]
        return chart(self._part.grouped(groups), shape, facets, policy)

    def roc(
        self,
        *,
        by: Columns | None = None,
        facet: Names = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> Chart:
        """As `df.eval.plot.roc`."""
        return self._chart("roc", by, facet, Policy.of(guard, allow))

    def pr(
        self,
        *,
        by: Columns | None = None,
        facet: Names = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> Chart:
        """As `df.eval.plot.pr`."""
        return self._chart("pr", by, facet, Policy.of(guard, allow))

    def gains(
        self,
        *,
        by: Columns | None = None,
        facet: Names = None,
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> Chart:
        """As `df.eval.plot.gains`."""
        return self._chart("gains", by, facet, Policy.of(guard, allow))


def request_of(request: SummaryRequest, spec: IntoSpec | None) -> SummaryRequest | Spec:
    if spec is None:
        return request
    given = {**vars(request), **request.options, "options": None}
    for name in (name for name, value in given.items() if value is not None):
        raise InputError(f"spec says what to summarize, so leave {name} out.")
    return load_spec(spec)


def summarizer_of(
    frame: pl.DataFrame | pl.LazyFrame, request: SummaryRequest | Spec, resolution: int
) -> Summarizer:
    requests = requests_of(frame, request) if isinstance(request, Spec) else {state.MAIN: request}
    return Summarizer.of(frame, requests, resolution)


def summarize(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    resolution: int = RESOLUTION,
    task: Task | None = None,
    spec: IntoSpec | None = None,
    **options: Any,
) -> Summary:
    """Reads the rows once, in batches, into a `pe.Summary` that can be merged, scored and saved.

    Sums and counts are exact. Scores are binned, with `resolution` bins, a power of two, for each
    doubling of their distance from 0 or, above 0.5, from 1. A gate file as `spec`, in place of the
    columns and metrics, keeps all that its gates need. A lazy frame is read now.

    >>> df = pl.DataFrame({"day": [1, 1, 2, 2], "y": [1, 0, 1, 0], "p": [0.9, 0.4, 0.3, 0.1]})
    >>> summary = df.eval.summarize("y", "p", metrics=["roc_auc"], by="day")
    >>> summary.score(by=[]).select("roc_auc", "roc_auc_bound").rows()
    [(0.75, 0.0)]
    """
    request = request_of(SummaryRequest(actual, predicted, metrics, by, task, options), spec)
    return Summary(summarizer_of(frame, request, resolution).of_frame(frame))


def merge(summaries: Iterable[Summary]) -> Summary:
    """One summary from any number, in any order, that were made with the same arguments.

    >>> days = [pl.DataFrame({"y": [2.0], "p": [p]}) for p in (3.0, 5.0)]
    >>> pe.merge(day.eval.summarize("y", "p", metrics=["mae"]) for day in days).score().rows()
    [(2, 2.0, [])]
    """
    parts: list[state.Parts] = []
    for summary in as_list(summaries) if isinstance(summaries, Summary) else summaries:
        if not isinstance(summary, Summary):
            raise InputError(
                f"merge takes summaries, not {type(summary).__name__}. See pe.load_summary."
            )
        # Merging on the way lets a generator of any length pass through little memory.
        parts = [state.merge_parts(parts)] if len(parts) == 8 else parts
        parts.append(summary._parts)  # noqa: SLF001
    if not parts:
        raise InputError("There are no summaries to merge.")
    return Summary(state.merge_parts(parts))


def load_summary(path: IntoPath) -> Summary:
    """Reads a file that `Summary.save` wrote, with this release or an earlier one."""
    return Summary(storage.load(path))
