"""Several files that each hold one model's predictions."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError

_COMPARED, _CHANGES = 1000, 10


def _names(files: Sequence[str]) -> list[str]:
    stems = [Path(name).name.removesuffix(".gz").rsplit(".", 1)[0] for name in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = [os.path.abspath(name) for name in files]
    return [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]


def with_models(
    parts: Sequence[pl.LazyFrame], files: Sequence[str], case: Sequence[str], actual: str | None
) -> list[pl.LazyFrame] | None:
    """With a column "model", if the files have the same cases; None if they are parts of one set.

    Where no columns name a `case`, the same actuals in the same order do, and get an "id".
    """
    if case:
        keys = [part.select(map(named, case)).unique() for part in parts]
        every = pl.concat(keys, how="vertical_relaxed").drop_nulls().collect()
        if every.n_unique() == every.height:
            return None
    else:
        seen = [
            part.select(named(actual) if actual else pl.len()).collect()[:, 0] for part in parts
        ]
        if not all(each.sort().equals(seen[0].sort()) for each in seen):
            warnings.warn(
                "The files have no id and differ in their rows, so they are taken as parts of one "
                "model's predictions. If each is a model, name the case with --id.",
                stacklevel=1,
            )
            return None
        if not all(each.equals(seen[0]) for each in seen):
            raise InputError(
                "The files have the same actuals in another order, as if each were a model. Name "
                "the column that tells the cases apart with --id."
            )
        parts = [part.with_row_index("id") for part in parts]
    return [p.with_columns(model=pl.lit(n)) for p, n in zip(parts, _names(files), strict=True)]


def hold_same_cases(parts: Sequence[pl.LazyFrame], actual: str | None) -> bool:
    """Whether the first two files start with the same actuals, beyond what chance would give."""
    if len(parts) < 2 or actual is None:
        return False
    first, second = (
        part.select(named(actual)).head(_COMPARED).collect()[:, 0] for part in parts[:2]
    )
    return first.equals(second) and first.alias("").rle_id().n_unique() > _CHANGES


def warn_of_pooling(parts: Sequence[pl.LazyFrame], actual: str | None) -> None:
    if hold_same_cases(parts, actual):
        warnings.warn(
            "The files have the same actuals, as if each were a model, and are scored as one. For "
            "a result for each, run them one at a time, or use polars-eval compare.",
            stacklevel=1,
        )
