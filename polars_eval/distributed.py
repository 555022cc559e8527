"""Summaries from a Dask or a Spark cluster, which need the extras `dask` and `spark`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_eval.api.summary import Summary, request_of, summarizer_of
from polars_eval.api.surfaces import need_clear_keywords
from polars_eval.core.errors import InputError, need_extra
from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list
from polars_eval.core.types import Columns, IntoColumn, Predictions, Task
from polars_eval.gates.spec import IntoSpec, Spec
from polars_eval.metrics.catalog import Metrics, resolve, spec_of
from polars_eval.storage.clusters.on_dask import summarize_files
from polars_eval.storage.clusters.on_spark import summarize_partitions
from polars_eval.storage.clusters.spark_columns import without_rows
from polars_eval.storage.clusters.workers import Job
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.formats import Format
from polars_eval.storage.reading.table import roles_of, scan_file
from polars_eval.storage.summaries.spec import RESOLUTION
from polars_eval.storage.summaries.state import Parts
from polars_eval.storage.summaries.summarize import SummaryRequest

__all__ = ["summarize", "summarize_spark"]


def _prepared(request: SummaryRequest, **own: Any) -> tuple[SummaryRequest | Spec, Job]:
    """`own` has the keywords of the function itself, which a user's formula may have too."""
    given = {name: value for name, value in own.items() if value is not None}
    given |= {} if request.task is None else {"task": request.task}
    if given["resolution"] == RESOLUTION:
        del given["resolution"]
    need_clear_keywords("summarize", {"metrics": request.metrics, **given})
    wanted = request_of(request, given.get("spec"))
    scopes = wanted.scopes if isinstance(wanted, Spec) else [wanted]
    return wanted, Job.of(spec_of(metric) for each in scopes for metric in as_list(each.metrics))


def summarize(
    client: Any,
    files: IntoPath | Sequence[IntoPath],
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    resolution: int = RESOLUTION,
    task: Task | None = None,
    scan: Callable[[str], pl.LazyFrame] | None = None,
    spec: IntoSpec | None = None,
    **options: Any,
) -> Summary:
    """As `df.eval.summarize`, with each file read on a worker of the `distributed.Client`.

    `files` are paths, globs or folders that every worker can reach, in any format of the command
    line. With `scan`, each is handed as it is to that function, which gives its lazy frame. A
    file that cannot be read fails the job by name. The work of a lost worker is done again.
    """
    given = SummaryRequest(actual, predicted, metrics, by, task, options)
    request, job = _prepared(given, resolution=resolution, scan=scan, spec=spec)
    read, names = scan, [os.fspath(name) for name in as_list(files)]
    if read is None:
        chosen = [] if request.metrics is None else resolve(request.metrics, options)
        roles = roles_of(actual, predicted, chosen, {**options, "task": task}, as_list(by))
        roles = request.roles if isinstance(request, Spec) else roles
        read = partial(scan_file, roles, Format())
        names = [os.path.abspath(name) for name in list_files(files)]

    def work(name: str) -> Parts:
        frame = read(name)
        return summarizer_of(frame, request, resolution).of_frame(frame)

    return Summary(summarize_files(client, names, job, work))


def summarize_spark(
    spark_frame: Any,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    resolution: int = RESOLUTION,
    task: Task | None = None,
    spec: IntoSpec | None = None,
    **options: Any,
) -> Summary:
    """As `df.eval.summarize`, with each partition of a PySpark frame summarized on its worker.

    Columns are names or Polars expressions. Only those are read, and no row comes to the driver.
    Timestamps are in the session's time zone. Every worker needs polars-eval.
    """
    need_extra("pyspark", "spark", "summarize_spark")
    if not hasattr(spark_frame, "mapInArrow"):
        raise InputError(
            f"summarize_spark takes a PySpark DataFrame, not {type(spark_frame).__name__}. "
            "For a Polars frame, use df.eval.summarize."
        )
    given = SummaryRequest(actual, predicted, metrics, by, task, options)
    request, job = _prepared(given, resolution=resolution, spec=spec)
    empty = without_rows(spark_frame)
    summarizer = summarizer_of(empty, request, resolution)
    return Summary(summarize_partitions(spark_frame, empty, job, summarizer))
