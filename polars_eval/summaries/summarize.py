"""Reads rows into a summary, a batch at a time."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.source import as_list
from polars_eval.core.types import Columns, IntoColumn, Predictions, Task
from polars_eval.formulas.catalog import Metrics, spec_of
from polars_eval.scoring.score import prepare
from polars_eval.scoring.states import batches
from polars_eval.summaries.spec import SummarySpec
from polars_eval.summaries.state import SummaryState, merge


def summarized(
    frame: pl.DataFrame | pl.LazyFrame,
    actual: IntoColumn | None,
    predicted: Predictions | None,
    metrics: Metrics | None,
    by: Columns | None,
    resolution: int,
    task: Task | None,
    options: dict[str, Any],
) -> SummaryState:
    chosen = [] if metrics is None else map(spec_of, as_list(metrics))
    if "per" in options and not any("per" in metric.definition.own for metric in chosen):
        raise InputError(
            "A summary takes no per, since a unit's rows may lie in several parts. Give the unit "
            "in by, or score each unit first and summarize those values with mean_score."
        )
    source, plan = prepare(frame, actual, predicted, metrics, by, task, options)
    spec, total = SummarySpec.of(source, plan, resolution), None
    for batch in batches(source.rows()):
        part = SummaryState.of(spec, batch)
        del batch
        total = part if total is None else merge([total, part])
    assert total is not None
    return total
