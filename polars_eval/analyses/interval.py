"""Confidence intervals for any metric."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.progress import Progress
from polars_eval.core.source import at_collect, on_rows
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
from polars_eval.inference.estimates import Method, method_of, reliability_check
from polars_eval.inference.scored import Scored, streams
from polars_eval.inference.setup import RESAMPLES, InferenceSetup, need_level
from polars_eval.inference.units import Array
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.score import prepare

RESULT = {
    "metric": pl.String,
    "estimate": pl.Float64,
    "lower": pl.Float64,
    "upper": pl.Float64,
    "method": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}


def intervals(
    scored: Scored, level: float, method: Method, policy: Policy, count: int | None = None
) -> pl.DataFrame:
    """`RESULT`, after the groups under their private names, for the first `count` metrics."""
    setup, table = scored.setup, scored.table
    plan, checks, stacked = setup.plan, setup.plan.checks, []
    with Progress("Resampling", table.height * len(plan.metrics)) as progress:
        scored = replace(scored, setup=setup.showing(progress))
        for i, compiled in enumerate(plan.compiled[0][:count]):
            models = range(len(plan.models))
            found = [scored.estimates(m, i, [level], method).of_interval() for m in models]
            own = {
                reliability_check(compiled, k): [e.flags[k] for e in found] for k in found[0].flags
            }
            if pooled := setup.pooled_lists(setup.sampled[0][i]):
                own[pooled] = [np.ones(scored.groups, bool) for _ in found]
            for check, raised in own.items():
                name = f"{check.flag}{i}"
                table = table.with_columns(pl.when(_by_row(raised)).then(f"n{i}").alias(name))
                checks = checks.adding(name, check)
            lower, upper = (_by_row([e.bounds[level][side] for e in found]) for side in (0, 1))
            if (bound := table.get_column(f"bound{i}", default=None)) is not None:
                lower, upper = (
                    (e).clip(*compiled.definition.range) for e in (lower - bound, upper + bound)
                )
            ends = table.with_columns(
                metric=pl.lit(compiled.metric.name),
                estimate=f"value{i}",
                lower=lower.fill_nan(None),
                upper=upper.fill_nan(None),
                method=_by_row([each.method.astype(str) for each in found]).replace("", None),
                n=f"n{i}",
                flags=checks.broken(table).flags(compiled.metric.name),
            )
            stacked.append(ends.select(*plan.groups, *RESULT).with_row_index("place"))
            progress.reach((i + 1) * table.height)
    policy.enforce(checks, table)
    return pl.concat(stacked).sort("place", maintain_order=True).drop("place")


def _by_row(of_models: list[Array]) -> pl.Series:
    """From an array for each model, the values in the order of a table of groups and models."""
    return pl.Series(np.stack(of_models, 1).ravel())


def named_intervals(scored: Scored, level: float, method: Method, policy: Policy) -> pl.DataFrame:
    plan = scored.setup.plan
    plan.reserve(list(RESULT))
    return intervals(scored, level, method, policy).select(*plan.named_groups(), *RESULT)


def interval(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    level: float = 0.95,
    method: Method = "auto",
    cluster: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The groups, `metric`, `estimate`, `lower`, `upper`, `method`, `n` and `flags`.

    "auto" takes Wilson's interval for shares, DeLong's for AUC, and otherwise each row's influence
    on the metric. The bootstrap serves for rough metrics, such as a median, and small groups. What
    was sampled is the row, the `cluster`, or the unit of `per`. `small_sample` and `heavy_tails`
    flag an interval that may cover less often than `level`.

    >>> df = pl.DataFrame({"actual": [1, 0] * 50, "predicted": [1, 0] * 40 + [0, 1] * 10})
    >>> found = df.eval.interval("actual", "predicted", metrics=["accuracy"])
    >>> found.select(pl.col("estimate", "lower", "upper").round(3), "method").rows()
    [(0.8, 0.711, 0.867, 'wilson')]
    """
    policy, level = Policy.of(guard, allow), need_level(level)
    source, plan = prepare(frame, actual, predicted, metrics, by, task, options, per, per_weight)
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, resamples, seed)
    for compiled in setup.sampled[0]:
        method_of(compiled, method, clustered=setup.cluster is not None)
    schema = {**setup.group_types, **RESULT}

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return named_intervals(Scored.of_rows(setup, rows), level, method, policy)

    def of_stream(_: pl.DataFrame) -> pl.DataFrame:
        return named_intervals(Scored.of_stream(setup, source.rows()), level, method, policy)

    if isinstance(frame, pl.LazyFrame) and streams(setup, method):
        return at_collect(pl.LazyFrame({"start": [True]}), of_stream, schema)
    return on_rows(frame, source, of_rows, schema)
