"""Summaries from a Dask cluster. This needs the extra `dask`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list
from polars_eval.core.types import Columns, IntoColumn, Predictions, Task
from polars_eval.formulas.catalog import Metrics, resolve
from polars_eval.gates.spec import IntoSpec, Spec
from polars_eval.namespace.keywords import settled
from polars_eval.namespace.summary import Summary, request_of, summarizer_of
from polars_eval.reading.files import list_files
from polars_eval.reading.formats import Format
from polars_eval.reading.table import roles_of, scan_file
from polars_eval.summaries.cluster import summarize_files
from polars_eval.summaries.spec import RESOLUTION
from polars_eval.summaries.state import Parts
from polars_eval.summaries.summarize import Request

__all__ = ["summarize"]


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
    own = {
        "resolution": None if resolution == RESOLUTION else resolution,
        "task": task,
        "scan": scan,
    }
    given: dict[str, Any] = {name: value for name, value in own.items() if value is not None}
    given |= {} if spec is None else {"spec": spec}
    given = settled("summarize", ["metrics", "spec", *own], {"metrics": metrics, **given})
    metrics = given["metrics"]
    request = request_of(Request(actual, predicted, metrics, by, task, options), given.get("spec"))
    read, names = scan, [os.fspath(name) for name in as_list(files)]
    if read is None:
        chosen = [] if metrics is None else resolve(metrics, options)
        roles = roles_of(actual, predicted, chosen, {**options, "task": task}, as_list(by))
        roles = request.roles if isinstance(request, Spec) else roles
        read = partial(scan_file, roles, Format())
        names = [os.path.abspath(name) for name in list_files(files)]

    def work(name: str) -> Parts:
        frame = read(name)
        return summarizer_of(frame, request, resolution).of_frame(frame)

    return Summary(summarize_files(client, names, work))
