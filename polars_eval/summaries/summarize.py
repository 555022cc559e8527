"""Reads rows into a summary, a batch at a time."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.catalog import Metrics
from polars_eval.core.types import Columns, IntoColumn, Predictions, Task
from polars_eval.scoring.score import prepare
from polars_eval.summaries.partial import Partial, merge
from polars_eval.summaries.recipe import Recipe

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
) -> Partial:
    source, plan = prepare(frame, actual, predicted, metrics, by, task, options)
    recipe, rows, total = Recipe.of(source, plan, resolution), source.rows(), None
    size = max(BATCH // len(recipe.types), 1)
    for batch in rows.collect_batches(chunk_size=size, engine="streaming"):
        part = Partial.of(recipe, batch)
        del batch
        total = part if total is None else merge([total, part])
    return total or Partial.of(recipe, pl.DataFrame(schema=rows.collect_schema()))
