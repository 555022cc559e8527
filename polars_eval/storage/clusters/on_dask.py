"""Summarizes files on the workers of a Dask cluster."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from polars_eval.core.errors import InputError, quote
from polars_eval.core.progress import Progress
from polars_eval.storage.clusters.workers import Job, Outcome, opened
from polars_eval.storage.summaries.state import Parts

#: Summaries in one merge. A worker holds them all at once.
_FAN_IN = 4


def _of_file(file: str, job: Job, work: Callable[[str], Parts]) -> Outcome:
    try:
        return job.summarized(quote(file), partial(work, file))
    except OSError as error:
        return f"{quote(file)} cannot be summarized: {error}"


def _failure(outcome: Outcome) -> str | None:
    return outcome if isinstance(outcome, str) else None


def summarize_files(
    client: Any, files: Sequence[str], job: Job, work: Callable[[str], Parts]
) -> Parts:
    """The tree of merges is fixed by the order of the files, so a lost worker changes no digit."""
    from distributed import as_completed

    if not files:
        raise InputError("There are no files to read. Name at least one.")
    run = uuid.uuid4().hex
    keys = [f"summarize-{run}-{i}" for i in range(len(files))]
    level = client.map(partial(_of_file, job=job, work=work), files, key=keys)
    watched = as_completed(client.map(_failure, level), loop=client.loop)
    spans = [(file, file) for file in files]
    while len(level) > 1:
        starts = range(0, len(level), _FAN_IN)
        spans = [(spans[i][0], spans[i : i + _FAN_IN][-1][1]) for i in starts]
        level = [
            client.submit(
                job.merged,
                f"the files from {quote(first)} to {quote(last)}",
                *level[i : i + _FAN_IN],
                pure=False,
            )
            for (first, last), i in zip(spans, starts, strict=True)
        ]
    try:
        with Progress("Summarizing files", len(files)) as progress:
            for done in watched:
                if error := done.result():
                    raise InputError(error)
                done.release()
                progress.advance()
        outcome: Outcome = level[0].result()
    finally:
        watched.clear()
        client.cancel(level)
    return opened(outcome)
