"""Advice on a call: what it left out, or left to the defaults."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.source import Source
from polars_eval.metrics.catalog import BUILT_IN
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.formulas.rules import Rule, advice


@cache
def _pooled(model: Column) -> Rule:
    names = model.raw.cast(pl.String) if model.is_text else model.raw.to_physical()

    def differs(x: Family) -> pl.Expr:
        return x.extreme(names, "model", largest=False) != x.extreme(names, "model", largest=True)

    return advice(
        "pooled_models",
        differs,
        about=model.name,
        cause="has several values among {rows} that were scored together",
        fix="For a result for each model, pass {by=model}.",
    )


def pooled_models(source: Source) -> Rule | None:
    """Where the frame has a column "model" that the call does not read."""
    dtype = source.schema.get("model")
    if dtype is None or not (dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Enum)):
        return None
    if "model" in source.read:
        return None
    if isinstance(source.frame, pl.DataFrame):
        names = source.frame["model"]
        if not (names != names.head(1)).any():
            return None
    return _pooled(source.take("model", "model"))


def _looks_classified(x: Family) -> pl.Expr:
    fits = ((x.actual == 0) | (x.actual == 1)) & x.predicted.is_between(0, 1)
    others = x.overall(x.count(~fits, "not classified"))
    return (others == 0) & (x.min(x.actual, "actual") < x.max(x.actual, "actual"))


BINARY_ACTUALS = advice(
    "binary_actuals",
    _looks_classified,
    cause="is 0 or 1 in all {rows}, but is of a float type, and so was scored as amounts",
    fix="For classes, pass {task=classification}; for amounts, pass {task=regression}.",
)


_SHARED_SCALE = advice(
    "shared_scale",
    lambda x: x.n > 0,
    column="scale",
    cause="scales both mase and rmsse in {rows}",
    fix="mase takes the naive mean absolute error, and rmsse its root mean square: give each its "
    "own, with pe.metric(..., scale=...).",
)


def with_one_scale(metrics: Sequence[MetricSpec]) -> tuple[MetricSpec, ...]:
    """With advice on any `rmsse` that has the scale of a `mase`."""

    def scale(metric: MetricSpec, name: str) -> Any:
        return metric.options.get("scale") if metric.definition is BUILT_IN[name] else None

    scales = [found for metric in metrics if (found := scale(metric, "mase"))]
    return tuple(m.advised(_SHARED_SCALE) if scale(m, "rmsse") in scales else m for m in metrics)
