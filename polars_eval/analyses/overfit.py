"""How much worse a model does on rows that it was not trained on."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Predictions,
    Task,
)
from polars_eval.inference.contrasts import contrast, for_contrasts
from polars_eval.inference.estimates import Method, method_of
from polars_eval.inference.findings import flagged, stacked
from polars_eval.inference.found_units import under_units
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.study import RESAMPLES, Study, draws_of, need_level
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.defaults import choose
from polars_eval.scoring.guards import Policy

_FIGURES = ["train", "holdout", "gap", "standard_error", "gap_lower", "gap_upper"]
RESULT: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(_FIGURES, pl.Float64),
    "overfit": pl.Boolean,
    "unit": pl.String,
    "flags": pl.List(pl.String),
}


def _gaps(
    sample: Sample, part: Column, is_train: pl.Expr, level: float, method: Method, policy: Policy
) -> pl.DataFrame:
    study, parts = sample.study, []
    every = [for_contrasts(sample, metric, method) for metric in range(len(study.plan.metrics))]
    tables, findings = flagged([each.of_intervals() for each in every])
    policy.report(*findings)
    keys = [key.slot for key in study.keys if key != part]
    for estimates, table in zip(every, tables, strict=True):
        against = contrast(estimates, is_train, keys)
        lower, upper = against.worsening_bounds(1 - level)
        table = against.beside(
            table,
            gap=against.worsening,
            standard_error=against.worsening_standard_error,
            gap_lower=lower,
            gap_upper=upper,
        )
        train = table.filter(is_train).select(*keys, MODEL, train="estimate", of_train="flags")
        holdouts = table.filter(~is_train)
        parts.append(
            holdouts.join(train, [*keys, MODEL], "left", nulls_equal=True, maintain_order="left")
        )
    flags = pl.concat_list(pl.col("of_train").fill_null(["no_rows"]), "flags")
    found = stacked(parts).with_columns(
        study.unit,
        holdout="estimate",
        overfit=pl.col("gap_lower") > 0,
        flags=flags.list.unique(maintain_order=True),
    )
    return found.select(*study.named_groups(), *RESULT)


def overfit(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    split: IntoColumn = "split",
    train: Label = "train",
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
    """For each part but `train`: the groups, the part, `metric`, `train`, `holdout` and the `gap`.

    `gap` is positive when the holdout is worse, whatever the metric's direction. It has a
    `standard_error`, `gap_lower` and `gap_upper`, and `overfit` is true when the whole interval is
    above 0. `flags` has those of both parts.

    >>> df = pl.DataFrame({"split": ["train"] * 100 + ["test"] * 100, "y": [1, 0] * 100})
    >>> df = df.with_columns(predicted=pl.Series([1, 0] * 75 + [0, 1] * 25))
    >>> df.eval.overfit("y", "predicted", metrics=["accuracy"]).select("gap", "overfit").rows()
    [(0.5, True)]
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    groups, part = list(source.keys), source.add_key(split, "split")
    chosen = choose(source, actual, predicted, metrics, task, options)
    study = Study.of(source, actual, predicted, chosen, design, draws_of(resamples, seed))
    schema = study.schema(RESULT)
    for compiled in study.sampled[0]:
        method_of(compiled, method, study.design)
    is_train = labels.equals(part, labels.plain(train, "train")).fill_null(False)

    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        return _gaps(Sample.of_rows(study, rows), part, is_train, level, method, policy)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        if rows.select(is_train.n_unique()).item() < 2:
            raise InputError(
                f"overfit needs rows where column {quote(part.name)} is {quote(train)} and rows "
                "where it is not, but it holds "
                f"{listing(rows[part.slot].unique().sort()) or 'none'}. "
                "Name the training part with train=..., and predict the training rows too."
            )
        return under_units("overfit", study, rows, groups, policy, work)

    return on_rows(frame, source, of_rows, schema)
