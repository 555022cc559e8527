"""Confidence intervals for any metric."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import polars as pl

from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, at_collect, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Predictions,
    Task,
)
from polars_eval.inference.estimates import Estimates, Method, estimate, method_of
from polars_eval.inference.findings import flagged, stacked
from polars_eval.inference.found_units import Part, joined, under_units
from polars_eval.inference.sample import Sample, streams
from polars_eval.inference.streams import divided_stream, on_disk, under
from polars_eval.inference.study import RESAMPLES, Study, draws_of, need_level
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.defaults import choose
from polars_eval.scoring.guards import Policy

RESULT: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(["estimate", "standard_error", "lower", "upper"], pl.Float64),
    "method": pl.String,
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}


def own_intervals(sample: Sample, level: float, method: Method = "auto") -> list[Estimates]:
    """The estimates of each metric, with progress shown."""
    metrics, found = range(len(sample.study.plan.metrics)), []
    with Progress("Resampling", sample.table.height * len(metrics)) as progress:
        sample = replace(sample, study=sample.study.showing(progress))
        for metric in metrics:
            found.append(estimate(sample, metric, [level], method).of_intervals())
            progress.reach(len(found) * sample.table.height)
    return found


def intervals(sample: Sample, level: float, method: Method, policy: Policy) -> pl.DataFrame:
    """The groups and `RESULT`."""
    tables, findings = flagged(own_intervals(sample, level, method), level)
    policy.report(*findings)
    return (
        stacked(tables)
        .with_columns(sample.study.unit)
        .select(*sample.study.named_groups(), *RESULT)
    )


def interval(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Method = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """An `estimate` of each metric, with its `standard_error`, `lower`, `upper` and `unit`.

    "auto" takes Wilson's interval for shares, DeLong's variance for AUC, and otherwise each row's
    influence on the metric. The bootstrap serves for rough metrics, such as a median, and small
    groups. `cluster`, `per`, `order_by` or `fold` names what was sampled. Without them, that is a
    day or an id whose rows err together, or else the row; `cluster=False` says that it is the row.

    >>> df = pl.DataFrame({"actual": [1, 0] * 50, "predicted": [1, 0] * 40 + [0, 1] * 10})
    >>> found = df.eval.interval("actual", "predicted", metrics=["accuracy"])
    >>> found.select(pl.col("estimate", "lower", "upper").round(3), "method").rows()
    [(0.8, 0.711, 0.867, 'wilson')]
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    groups, chosen = list(source.keys), choose(source, actual, predicted, metrics, task, options)
    study = Study.of(source, actual, predicted, chosen, design, draws_of(resamples, seed))
    schema = study.schema(RESULT)
    for compiled in study.sampled[0]:
        method_of(compiled, method, study.design)

    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        return intervals(Sample.of_rows(study, rows, "intervals"), level, method, policy)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return under_units("interval", study, rows, groups, policy, work)

    def of_stream(_: pl.DataFrame) -> pl.DataFrame:
        if not study.design.candidates:
            return intervals(Sample.of_stream(study, source.rows()), level, method, policy)
        with on_disk(source.rows()) as rows:
            whole = Sample.of_stream(study, rows)
            parts = divided_stream(whole, rows)

            def of_part(part: Part[pl.LazyFrame], policy: Policy) -> pl.DataFrame:
                sample = whole if len(parts) == 1 else Sample.of_stream(study, part.rows)
                return intervals(under(sample, part.rows, part.design), level, method, policy)

            return joined("interval", parts, groups, policy, of_part)

    if isinstance(frame, pl.LazyFrame) and method != "bootstrap" and streams(study):
        return at_collect(pl.LazyFrame({"start": [True]}), of_stream, schema)
    return on_rows(frame, source, of_rows, schema)
