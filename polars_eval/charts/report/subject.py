"""What a report is about: the rows, the models, and how they were ranked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.analyses.conclusions import ranked
from polars_eval.charts.layout import keys_of
from polars_eval.core.columns import ModelColumns, as_expr, name_of
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family
from polars_eval.scoring.plan import make_plan

#: More groups than this get tables, but no panel each.
MOST_GROUPS = 12


def model_name(predicted: Any) -> str:
    return (
        predicted.name if isinstance(predicted, ModelColumns) else name_of(predicted, "predicted")
    )


@dataclass(frozen=True)
class ReportSubject:
    frame: pl.DataFrame
    actual: Any
    predicted: Any
    #: What `metric` reads: `predicted`, or each model's calls at its own cutoff.
    judged: Any
    #: Those cutoffs, by model.
    cutoffs: Mapping[Any, float | None]
    #: The column of model names in a long frame.
    model: Any
    by: list[Any]
    fold: Any
    metric: MetricSpec
    #: The caller's options of metrics, which the charts take too.
    options: Mapping[str, Any]
    #: The caller's other keywords of `compare`.
    design: Mapping[str, Any]
    is_of_classes: bool
    board: pl.DataFrame
    scores: pl.DataFrame

    @property
    def level(self) -> float:
        return float(self.design.get("level", 0.95))

    @property
    def groups(self) -> list[str]:
        return keys_of(self.board, "model")

    @cached_property
    def names(self) -> list[Any]:
        """Of the models, best first."""
        return ranked(self.board, self.metric)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the caller's keywords that are not None."""
        every = {**self.options, **self.design}
        return {name: every[name] for name in names if every.get(name) is not None}

    def first(self, count: int, *, judged: bool = False) -> tuple[pl.DataFrame, Any, Any]:
        """The frame, `actual` and `predicted` of the best few models."""
        names, predicted = self.names[:count], self.judged if judged else self.predicted
        if self.model is not None:
            is_among = as_expr(self.model, "model").is_in(names, nulls_equal=True)
            return self.frame.filter(is_among), self.actual, predicted
        if isinstance(predicted, list):
            given = {model_name(each): each for each in predicted}
            return self.frame, self.actual, [given[name] for name in names or given]
        return self.frame, self.actual, predicted

    @cached_property
    def best(self) -> tuple[pl.DataFrame, Family]:
        """The rows that the best model was judged on, and its columns among them."""
        frame, actual, predicted = self.first(1, judged=True)
        source = Source(frame)
        x = make_plan(source, actual, predicted, [self.metric]).every_metric[0].inputs
        rows = source.rows() if x.used is None else source.rows().filter(x.used)
        return rows.collect(), x

    @property
    def has_distributions(self) -> bool:
        return any(isinstance(model, ModelColumns) for model in as_list(self.predicted))

    @cached_property
    def task(self) -> str | None:
        """What the predictions are, where they have charts and tables of their own."""
        is_listed = self.actual is not None and is_list(
            Source(self.frame).take(self.actual, "actual")
        )
        is_unranked = self.options.get("missing") == "unranked"
        kind = self.metric.definition.kind
        if is_listed or is_unranked or kind in ("marks", "relevance") or self.frame.is_empty():
            return None
        if self.has_distributions:
            return "distributions"
        if not self.is_of_classes:
            return "amounts"
        if isinstance(self.predicted, Mapping) and self.options.get("positive") is None:
            return "classes"
        has_cutoff = self.cutoffs or self.options.get("cutoff") is not None
        is_labels = kind == "labels" and not (has_cutoff or isinstance(self.predicted, Mapping))
        return "labels" if is_labels else "scores"

    @cached_property
    def has_probabilities(self) -> bool:
        """Whether the best model's scores could be, since scorecard points have no calibration."""
        frame, _, predicted = self.first(1)
        if self.task != "scores" or isinstance(predicted, Mapping):
            return self.task in ("scores", "classes")
        scores = as_expr(as_list(predicted)[0], "predicted").cast(pl.Float64).fill_nan(None)
        # A few strays are a fault to flag, and no other scale.
        return bool((frame.select(scores.is_between(0, 1).mean()).item() or 0) > 0.99)

    @cached_property
    def is_skewed(self) -> bool:
        """Whether it is of amounts such as claims, of which a few rows hold much."""
        if self.task != "amounts":
            return False
        rows, x = self.best
        return bool(rows.select((x.actual.min() >= 0) & (x.actual.skew().fill_nan(0) > 2)).item())
