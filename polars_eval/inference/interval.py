"""Confidence intervals for any metric."""

from __future__ import annotations

from typing import Any, Literal

import polars as pl

from polars_eval.core.errors import InputError, need_choice, need_number
from polars_eval.core.progress import Progress
from polars_eval.core.source import on_rows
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
from polars_eval.formulas.catalog import Metrics
from polars_eval.guards.report import Policy
from polars_eval.inference.bounds import Bounds
from polars_eval.inference.sample import auc_slope
from polars_eval.inference.setup import RESAMPLES, InferenceSetup, partition, reliability_check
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


def need_level(level: float, name: str = "level") -> float:
    return need_number(name, level, 0, 1, ends="()")


def _need_fit(setup: InferenceSetup, method: str) -> None:
    need_choice("method", method, ["auto", "wilson", "delong", "bootstrap"])
    for compiled in setup.plan.every_metric:
        if method == "wilson" and (compiled.cases is None or setup.cluster):
            takes = "shares of independent cases, such as accuracy without cluster"
        elif method == "delong" and not auc_slope(compiled):
            takes = "the whole roc_auc or gini of two classes"
        else:
            continue
        raise InputError(
            f'method="{method}" is for {takes}, and {compiled.metric.name} here is not one. '
            'Use method="auto".'
        )


def intervals(
    setup: InferenceSetup, rows: pl.DataFrame, level: float, method: str, policy: Policy
) -> pl.DataFrame:
    """`RESULT`, after the groups under their private names."""
    plan, table = setup.plan, setup.scores(rows)
    metrics, parts = plan.metrics, partition(setup.windowed(rows), plan.slots)
    checks, stacked = plan.checks, []
    with Progress("Resampling", table.height * len(metrics)) as progress:
        setup = setup.showing(progress)
        for i, metric in enumerate(metrics):
            found = []
            for row, estimate in enumerate(table[f"value{i}"]):
                group, model = divmod(row, len(plan.models))
                if estimate is None:
                    found.append(Bounds(None, None, ""))
                else:
                    sample = setup.sample(plan.compiled[model][i], parts[group], estimate)
                    found.append(setup.bounds(sample, level, method))
                progress.reach(i * table.height + row + 1)
            for flag in ("small_sample", "heavy_tails"):
                fired = pl.Series(
                    [flag in each.reliability_flags for each in found], dtype=pl.Boolean
                )
                table = table.with_columns(pl.when(fired).then(f"n{i}").alias(f"{flag}{i}"))
                checks = checks.adding(
                    f"{flag}{i}", reliability_check(metric.name, flag, plan.actual.name)
                )
            ends = table.with_columns(
                metric=pl.lit(metric.name),
                estimate=f"value{i}",
                lower=pl.Series([each.lower for each in found], dtype=pl.Float64),
                upper=pl.Series([each.upper for each in found], dtype=pl.Float64),
                method=pl.Series([each.method or None for each in found], dtype=pl.String),
                n=f"n{i}",
                flags=checks.broken(table).flags(metric.name),
            )
            stacked.append(ends.select(*plan.groups, *RESULT).with_row_index("place"))
    policy.enforce(checks, table)
    return pl.concat(stacked).sort("place", maintain_order=True).drop("place")


def interval(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    level: float = 0.95,
    method: Literal["auto", "wilson", "delong", "bootstrap"] = "auto",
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

    "auto" takes Wilson's interval for shares, DeLong's on the logit scale for AUC, and otherwise
    the bootstrap, which with `cluster` resamples whole clusters. `small_sample` and `heavy_tails`
    flag an interval that may cover less often than `level`.

    >>> df = pl.DataFrame({"actual": [1, 0] * 50, "predicted": [1, 0] * 40 + [0, 1] * 10})
    >>> found = df.eval.interval("actual", "predicted", metrics=["accuracy"])
    >>> found.select(pl.col("estimate", "lower", "upper").round(3), "method").rows()
    [(0.8, 0.711, 0.867, 'wilson')]
    """
    policy, level = Policy.of(guard, allow), need_level(level)
    source, plan = prepare(frame, actual, predicted, metrics, by, task, options)
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, resamples, seed)
    _need_fit(setup, method)

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        return intervals(setup, rows, level, method, policy).select(*plan.named_groups(), *RESULT)

    return on_rows(frame, source, work, {**setup.group_types, **RESULT})
