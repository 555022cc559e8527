"""The family whose predictions are quantiles or draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, ModelColumns
from polars_eval.core.distributions import central_intervals, level_of, of_draws, quantile_of
from polars_eval.core.errors import InputError, listing, need_number
from polars_eval.core.source import as_list
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.ranks import Quantile
from polars_eval.metrics.statistics.table import tabulate

_HOW = 'Give predicted as pe.quantiles({0.1: "lo", 0.9: "hi"}) or pe.samples("draws").'


def _shared_levels(name: str, models: Sequence[Any], option: str) -> list[float]:
    if not all(isinstance(model, ModelColumns) and model.form != "classes" for model in models):
        raise InputError(f"{name} scores a distribution. {_HOW}")
    given = [set(model.columns) for model in models if model.form == "quantiles"]
    if not given:
        example = "0.8" if option == "nominal" else "[0.1, 0.5, 0.9]"
        raise InputError(f"{name} of samples needs {option}, as in {option}={example}.")
    shared = set.intersection(*given)
    if not shared or (shared == {0.5} and any(len(each) > 1 for each in given)):
        raise InputError(
            f"These models have no interval in common, so {name} cannot compare them. Give them "
            "the same levels, or name point metrics."
        )
    return sorted(shared)


class Distributions(Family):
    kind, title = "distributions", "Distributions"
    flags = ("crossed_quantiles",)
    example: ClassVar = {
        "actual": [3, 5, 2, 8],
        "low": [2, 4, 3, 5],
        "mid": [3, 6, 4, 7],
        "high": [4, 7, 6, 9],
    }

    @classmethod
    def settled(cls, metric: MetricSpec, models: Sequence[Any]) -> MetricSpec:
        """The interval and the levels are by default those that all models have."""
        own, name = metric.definition.own, metric.definition.name
        if "levels" in own and "levels" not in metric.options:
            return metric.changed(levels=_shared_levels(name, models, "levels"))
        if "nominal" not in own or "nominal" in metric.options:
            return metric
        levels = _shared_levels(name, models, "nominal")
        if not (intervals := central_intervals(levels)):
            raise InputError(
                f"{name} needs a central interval, such as the quantiles 0.1 and 0.9, and "
                f"predicted has {listing(levels)}. Use quantile_loss."
            )
        return metric.changed(nominal=intervals[-1])

    def model_columns(self, predicted: Column | ColumnSet) -> Mapping[str, Column]:
        """One column that is missing, or infinite, where any part of the prediction is."""
        if not isinstance(predicted, ColumnSet) or predicted.form == "classes":
            raise InputError(f"{self.metric.definition.name} scores a distribution. {_HOW}")
        self.model = predicted
        if predicted.form == "samples":
            reach = of_draws(predicted.columns[0], "reach")
            return {
                "predicted": Column(
                    predicted.name, f"reach of {predicted.columns[0].slot}", pl.Float64(), reach
                )
            }
        for column in predicted.columns:
            column.need_numbers("predicted")
        return {"predicted": predicted.total}

    def at(self, level: float) -> pl.Expr:
        return quantile_of(self.model, level_of(level), self.metric.definition.name).number

    @cached_property
    def nominal(self) -> float:
        return need_number("nominal, as a fraction,", self.options["nominal"], 0, 1, ends="()")

    @cached_property
    def levels(self) -> list[float]:
        """Those that the metric reads, in order."""
        if "nominal" in self.options:
            return [level_of((1 + side * self.nominal) / 2) for side in (-1, 1)]
        given = as_list(self.options.get("levels"))
        if "levels" in self.options and not given:
            raise InputError("levels is empty. Give at least one, such as 0.5.")
        return sorted({level_of(need_number("levels", each, 0, 1, ends="()")) for each in given})

    @property
    def ends(self) -> tuple[pl.Expr, pl.Expr]:
        return self.at(self.levels[0]), self.at(self.levels[1])

    def pinball(self, level: float) -> pl.Expr:
        error = self.at(level) - self.actual
        return error * ((error > 0).cast(pl.Float64) - level)

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        if self.model.form == "quantiles" and len(self.model.columns) > 1:
            yield from (_TURNED, _CROSSED) if "nominal" in self.options else (_CROSSED,)

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        """The quantiles of the actuals. Only a loss can say whether a model beats those."""
        if not self.levels or self.metric.definition.best_constant is None:
            return
        wanted = [
            Quantile((self.actual,), self.weight, level=level, name=f"naive{i}")
            for i, level in enumerate(self.levels)
        ]
        values = (pl.col(each.name).struct.field("value").alias(each.name) for each in wanted)
        columns = tuple(naive_column(each.name) for each in wanted)
        model = ColumnSet(tuple(self.levels), columns, "quantiles")
        yield NaivePrediction(model, tabulate(groups, wanted).select(values).collect())


def _falls(x: Distributions) -> pl.Expr:
    return pl.any_horizontal(low.number > high.number for low, high in pairwise(x.model.columns))


_SORT = "Check the order of the columns. If a model's quantiles cross, sort those of each row."
_CROSSED = BuiltIn(
    "crossed_quantiles",
    column="predicted",
    rows=_falls,
    derived=True,
    keeps_value=True,
    cause="has a quantile below that of a lower level in {rows}",
    fix=_SORT,
)
_TURNED = BuiltIn(
    "crossed_quantiles",
    column="predicted",
    rows=lambda x: x.ends[0] > x.ends[1],
    label="turned interval",
    cause="has an interval whose lower end is above its upper in {rows}",
    fix=_SORT,
)
