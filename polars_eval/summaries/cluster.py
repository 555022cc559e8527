"""Summarizes files on the workers of a Dask cluster."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.progress import Progress
from polars_eval.summaries.state import Parts, merge_parts

#: Summaries in one merge. A worker holds them all at once.
_FAN_IN = 4
Outcome: TypeAlias = Parts | InputError


def _of_file(file: str, work: Callable[[str], Parts]) -> Outcome:
    """An error is returned, not raised, which keeps its traceback out of the worker's log."""
    try:
        return work(file)
    except (InputError, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        named = str(error).startswith(quote(file))
        return InputError(str(error) if named else f"{quote(file)} cannot be summarized: {error}")


def _joined(files: tuple[str, str], *parts: Outcome) -> Outcome:
    for part in parts:
        if isinstance(part, InputError):
            return part
    try:
        return merge_parts(parts)  # type: ignore[arg-type]
    except InputError as error:
        return InputError(f"Cannot merge the files from {' to '.join(map(quote, files))}: {error}")


def _failure(outcome: Outcome) -> InputError | None:
    return outcome if isinstance(outcome, InputError) else None


def summarize_files(client: Any, files: Sequence[str], work: Callable[[str], Parts]) -> Parts:
    """The tree of merges is fixed by the order of the files, so a lost worker changes no digit."""
    from distributed import as_completed

    if not files:
        raise InputError("There are no files to read. Name at least one.")
    job = uuid.uuid4().hex
    keys = [f"summarize-{job}-{i}" for i in range(len(files))]
    level = client.map(_of_file, files, work=work, key=keys)
    watched = as_completed(client.map(_failure, level))
    spans = [(file, file) for file in files]
    while len(level) > 1:
        starts = range(0, len(level), _FAN_IN)
        spans = [(spans[i][0], spans[i : i + _FAN_IN][-1][1]) for i in starts]
        level = [
            client.submit(_joined, span, *level[i : i + _FAN_IN])
            for span, i in zip(spans, starts, strict=True)
        ]
    try:
        with Progress("Summarizing files", len(files)) as progress:
            for done in watched:
                if error := done.result():
                    raise error
                done.release()
                progress.advance()
        outcome: Outcome = level[0].result()
    finally:
        watched.clear()
        client.cancel(level)
    if isinstance(outcome, InputError):
        raise outcome
    return outcome
