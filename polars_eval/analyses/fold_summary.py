"""A metric's mean and spread over folds."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions, Task
from polars_eval.metrics.catalog import Metrics
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.defaults import choose
from polars_eval.scoring.guards import Policy, flag_list
from polars_eval.scoring.per import Per
from polars_eval.scoring.plan import MODEL_COLUMN, make_plan
from polars_eval.scoring.score import reported


def fold_summary(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    fold: Columns = "fold",
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The groups, `metric`, its `mean` and sample `sd` over the folds, `folds` and `flags`.

    If the metric is null in any fold, so are `mean` and `sd`, with the flag `undefined_fold`.

    >>> df = pl.DataFrame({"fold": [0, 1, 2], "actual": [0.0] * 3, "predicted": [1.0, 2.0, 3.0]})
    >>> df.eval.fold_summary("actual", "predicted", metrics=["mae"]).rows()
    [('mae', 2.0, 1.0, 3, [])]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by, allow=allow)
    folds = [source.add_key(each, "fold").slot for each in source.expand(fold, "fold")]
    units = Per.of(source, per, per_weight)
    chosen = choose(source, actual, predicted, metrics, task, options)
    plan = units.applied(make_plan(source, actual, predicted, chosen))
    plan.reserve(["metric", "mean", "sd", "folds", "flags"])
    table = plan.scores(source.rows())
    table = reported(frame, source, table, plan.checks, policy).with_row_index("place").cache()
    groups, parts = {k: name for k, name in plan.groups.items() if k not in folds}, []
    for i, metric in enumerate(chosen):
        value = pl.col(f"value{i}")
        defined = (value.null_count() == 0) & (value.len() > 0)
        figures = [
            pl.col("place").min(),
            pl.when(defined).then(value.mean()).alias("mean"),
            pl.when(defined).then(value.std()).alias("sd"),
            value.len().cast(pl.Int64).alias("folds"),
            pl.col("flags").explode().drop_nulls().unique(maintain_order=True).implode(),
        ]
        part = aggregate(
            table.with_columns(flags=plan.checks.flags(metric.name)), list(groups), figures
        )
        undefined = flag_list({"undefined_fold": pl.col("mean").is_null()})
        parts.append(
            part.with_columns(pl.concat_list("flags", undefined), metric=pl.lit(metric.name))
        )
    order = [*(k for k in groups if k != MODEL_COLUMN), "place"]
    result = pl.concat(parts).sort(order, maintain_order=True)
    named = [pl.col(slot).alias(name) for slot, name in groups.items()]
    return source.like(frame, result.select(*named, "metric", "mean", "sd", "folds", "flags"))
