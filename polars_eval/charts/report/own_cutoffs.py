"""Where decisions are judged and no cutoff is given, each model gets its own best."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.analyses.cutoffs import best_cutoff
from polars_eval.core.columns import as_expr, name_of
from polars_eval.core.source import as_list
from polars_eval.metrics.catalog import for_users
from polars_eval.metrics.formulas.definition import SHARED, Metric, MetricSpec
from polars_eval.scoring.plan import is_wide


def without_shared(objective: MetricSpec) -> Metric:
    """For a search of cutoffs, which takes options such as `weight` beside its objective."""
    return for_users(objective.changed(**dict.fromkeys(SHARED)))


def search(
    rows: pl.DataFrame, actual: Any, predicted: Any, *, objective: MetricSpec, **more: Any
) -> pl.DataFrame:
    """`best_cutoff`, for a metric that holds its own shared options."""
    shared = {k: v for k, v in objective.options.items() if k in SHARED and k != "cutoff"}
    bare = without_shared(objective)
    return best_cutoff(rows, actual, predicted, objective=bare, guard="quiet", **shared, **more)


def has_scores(rows: pl.DataFrame, predicted: Any) -> bool:
    """Whether every model is one column of more values than two classes have."""
    models = as_list(predicted) if isinstance(predicted, str | pl.Expr | list) else [None]
    if not all(isinstance(each, str | pl.Expr) for each in models):
        return False
    columns = (rows.select(as_expr(each, "predicted"))[:, 0] for each in models)
    return all(each.dtype.is_float() and _has_three_values(each) for each in columns)


def _has_three_values(values: pl.Series) -> bool:
    return bool(values.is_between(values.min(), values.max(), closed="none").any())


@dataclass(frozen=True)
class OwnCutoffs:
    #: Each model's calls, as 1.0 and 0.0.
    calls: Any
    by_model: dict[Any, float | None]

    @classmethod
    def of(
        cls, rows: pl.DataFrame, actual: Any, predicted: Any, model: Any, objective: MetricSpec
    ) -> OwnCutoffs:
        found = search(rows, actual, predicted, objective=objective, by=model, fold=False)
        # A model that cannot be scored has none, and its flags will say why.
        best = found["cutoff"].fill_null(0.5)

        def calls(scores: Any, cutoff: float | pl.Expr) -> pl.Expr:
            called = as_expr(scores, "predicted").cast(pl.Float64).fill_nan(None) >= cutoff
            return called.cast(pl.Float64).alias(name_of(scores, "predicted"))

        if model is None:
            names = [name_of(each, "predicted") for each in as_list(predicted)]
            judged = list(map(calls, as_list(predicted), best))
            by_model = dict(zip(names, found["cutoff"], strict=True))
            return cls(judged if is_wide(predicted) else judged[0], by_model)
        each = as_expr(model, "model").replace_strict(found[:, 0], best, return_dtype=pl.Float64)
        return cls(calls(predicted, each), dict(found.select(pl.first(), "cutoff").rows()))
