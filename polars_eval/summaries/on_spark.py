"""Summarizes the partitions of a Spark frame on its workers."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.tables import from_table, told_apart
from polars_eval.summaries.cluster import Job, Outcome, opened
from polars_eval.summaries.state import Parts, merge_parts
from polars_eval.summaries.summarize import Summarizer

#: Summaries in one merge, and the levels of merges before the driver's.
_FAN_IN, _LEVELS = 16, 2
#: Values that a worker holds at once. Spark's own batches are too small to be worth a summary each.
_BATCH = 2_000_000
_OUTCOMES = "place long, outcome binary"
_ZONED = pl.col(pl.Datetime("us", "*"))


def _zone(frame: Any) -> tuple[str, bool]:
    """The session's, and whether Polars knows it: Java also has the likes of PST and GMT+8."""
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
    try:
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    except pl.exceptions.ComputeError:
        return zone, False
    return zone, True


def _numbered(frame: Any) -> Any:
    """A name may be repeated, or have a dot that Spark would take for a field."""
    return frame.toDF(*(f"column{i}" for i in range(len(frame.columns))))


def _dtypes(frame: Any) -> list[pl.DataType]:
    """What Arrow or Polars cannot hold fails only if it is used."""
    try:
        return from_table(frame.limit(0).toArrow()).dtypes
    except (TypeError, NotImplementedError):
        if len(frame.columns) == 1:
            return [pl.Object()]
        return [_dtypes(frame.select(name))[0] for name in frame.columns]


def without_rows(frame: Any) -> pl.LazyFrame:
    """Its columns, with times in the session's zone, as Spark shows them."""
    types = _dtypes(_numbered(frame))
    empty = pl.LazyFrame(schema=dict(zip(told_apart(frame.columns), types, strict=True)))
    zone, is_known = _zone(frame)
    return empty.with_columns(_ZONED.dt.convert_time_zone(zone)) if is_known else empty


def _need_zone(frame: Any, schema: pl.Schema) -> None:
    zone, is_known = _zone(frame)
    times = pl.DataFrame(schema=schema).select(_ZONED).columns
    if times and not is_known:
        raise InputError(
            f"Column {quote(times[0])} is in the session's time zone, {quote(zone)}, which Polars "
            "does not know. Set spark.sql.session.timeZone to a region, such as Asia/Shanghai."
        )


def _row(place: int, outcome: Outcome) -> Any:
    import pyarrow

    # The JVM holds several copies of a value, on a heap that is 1 GB by default.
    packed = zlib.compress(pickle.dumps(outcome), level=1)
    return pyarrow.record_batch({"place": [place // _FAN_IN], "outcome": [packed]})


def _outcomes(table: Any) -> list[Outcome]:
    """Sorted, they add up in one order however the tasks were run."""
    return [pickle.loads(zlib.decompress(each)) for each in sorted(table["outcome"].to_pylist())]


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
    place = context.partitionId()
    yield _row(place, job.summarized(f"Partition {place}", work))


def summarize_partitions(
    frame: Any, empty: pl.LazyFrame, job: Job, summarizer: Summarizer
) -> Parts:
    """A task gives its one row only at its end, so a task that is run again counts once."""
    import pyarrow

    def of_group(table: Any) -> Any:
        outcome = job.merged("the partitions", *_outcomes(table))
        return pyarrow.table(_row(table["place"][0].as_py(), outcome))

    types = empty.collect_schema()
    schema = pl.Schema({name: types[name] for name in summarizer.columns or list(types)[:1]})
    _need_zone(frame, schema)
    numbered = _numbered(frame)
    needed = numbered.select(*(numbered.columns[list(types).index(name)] for name in schema))
    work = partial(_of_partition, job, pickle.dumps(summarizer), schema)
    level = needed.mapInArrow(work, _OUTCOMES)
    for _ in range(_LEVELS):
        level = level.groupBy("place").applyInArrow(of_group, _OUTCOMES)
    # Not collect: if the JVM runs out of memory as it sends rows, that gives fewer, and no error.
    outcomes = _outcomes(level.toArrow())
    if not outcomes:
        return summarizer.of_frame(empty)
    return merge_parts([opened(each) for each in outcomes])
