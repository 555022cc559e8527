"""Reads rows into a summary, a batch at a time."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.types import Columns, IntoColumn, Predictions, Task
from polars_eval.formulas.catalog import Metrics
from polars_eval.scoring.score import prepare
from polars_eval.summaries.spec import SummarySpec
from polars_eval.summaries.state import SummaryState, merge

#: Values in a batch. Larger ones merge less often, and take more memory.
BATCH = 6_000_000


def summarized(
    frame: pl.DataFrame | pl.LazyFrame,
    actual: IntoColumn,
    predicted: Predictions,
    metrics: Metrics | None,
    by: Columns | None,
    resolution: int,
    task: Task | None,
    options: dict[str, Any],
) -> SummaryState:
    source, plan = prepare(frame, actual, predicted, metrics, by, task, options)
    spec, rows, total = SummarySpec.of(source, plan, resolution), source.rows(), None
    size = max(BATCH // len(spec.types), 1)
    for batch in rows.collect_batches(chunk_size=size, engine="streaming"):
        part = SummaryState.of(spec, batch)
        del batch
        total = part if total is None else merge([total, part])
    return total or SummaryState.of(spec, pl.DataFrame(schema=rows.collect_schema()))
