"""Summarizes the partitions of a Spark frame on its workers."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl

from polars_eval.storage.clusters.spark_columns import selected
from polars_eval.storage.clusters.workers import Job, Outcome, opened
from polars_eval.storage.summaries.state import Parts, merge_parts
from polars_eval.storage.summaries.summarize import Summarizer

#: Summaries in one merge, and the levels of merges before the driver's.
_FAN_IN, _LEVELS = 16, 2
#: Values that a worker holds at once. Spark's own batches are too small to be worth a summary each.
_BATCH = 2_000_000
_OUTCOMES = "place long, outcome binary"


def _row(index: int, outcome: Outcome) -> Any:
    import pyarrow

    # The JVM holds several copies of a value, on a heap that is 1 GB by default.
    packed = zlib.compress(pickle.dumps(outcome), level=1)
    return pyarrow.record_batch({"place": [index // _FAN_IN], "outcome": [packed]})


def _outcomes(rows: Iterable[dict[str, Any]]) -> list[Outcome]:
    """Sorted, they add up in one order however the tasks were run."""
    packed = sorted(row["outcome"] for row in rows)
    return [pickle.loads(zlib.decompress(each)) for each in packed]


def _gathered(batches: Iterator[Any], schema: pl.Schema) -> Iterator[pl.DataFrame]:
    """At least one, which may be empty."""
    held, size = [pl.DataFrame(schema=schema)], 0
    for batch in batches:
        held.append(pl.DataFrame(batch.rename_columns(schema.names())).cast(schema))
        size += batch.num_rows * len(schema)
        if size >= _BATCH:
            yield pl.concat(held)
            held, size = held[:1], 0
    yield pl.concat(held)


def _of_partition(
    job: Job, summarizer: bytes, schema: pl.Schema, batches: Iterator[Any]
) -> Iterator[Any]:
    from pyspark import TaskContext

    def work() -> Parts:
        parts: Parts = pickle.loads(summarizer).of_batches(_gathered(batches, schema))
        return parts

    context: Any = TaskContext.get()
    index = context.partitionId()
    yield _row(index, job.summarized(f"Partition {index}", work))


def _of_places(job: Job, batches: Iterator[Any]) -> Iterator[Any]:
    """Merges the rows of each place, which come together."""
    rows = (row for batch in batches for row in batch.to_pylist())
    for place, group in groupby(rows, key=lambda row: row["place"]):
        yield _row(place, job.merged("the partitions", *_outcomes(group)))


def summarize_partitions(
    frame: Any, empty: pl.LazyFrame, job: Job, summarizer: Summarizer
) -> Parts:
    """A task gives its one row only at its end, so a task that is run again counts once."""
    from pyspark import cloudpickle

    types = empty.collect_schema()
    needed, schema = selected(frame, types, summarizer.columns or list(types)[:1])
    work = partial(_of_partition, job, pickle.dumps(summarizer), schema)
    with job.by_value(cloudpickle):
        level = needed.mapInArrow(work, _OUTCOMES)
        for _ in range(_LEVELS):
            # Not applyInArrow: under useLargeVarTypes, the type that it wants varies by version.
            level = level.repartition("place").sortWithinPartitions("place")
            level = level.mapInArrow(partial(_of_places, job), _OUTCOMES)
    # Not collect: if the JVM runs out of memory as it sends rows, that gives fewer, and no error.
    outcomes = _outcomes(level.toArrow().to_pylist())
    if not outcomes:
        return summarizer.of_frame(empty)
    return merge_parts([opened(each) for each in outcomes])
