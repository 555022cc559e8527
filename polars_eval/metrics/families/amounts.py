"""The family whose actuals and predictions are numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups, Statistic
from polars_eval.metrics.statistics.sums import Sum

ZERO_ACTUALS = BuiltIn(
    "zero_actuals",
    rows=lambda x: x.actual == 0,
    cause="is 0 in {rows}",
    fix="Use wape, which allows zeros, or filter those rows out.",
)
CONSTANT_ACTUALS = BuiltIn(
    "constant_actuals",
    group=lambda x: x.min(x.actual, "actual") == x.max(x.actual, "actual"),
    derived=True,
    cause="has the same value in all of {rows}",
    fix="There is no variation to explain: use rmse or mae, or larger groups.",
)


def mixed_sign(role: str) -> Rule:
    return BuiltIn(
        "mixed_sign",
        column=role,
        group=lambda x: (x.min(getattr(x, role), role) < 0) & (x.max(getattr(x, role), role) > 0),
        keeps_value=True,
        cause="has both positive and negative values among {rows}",
        fix="Percentage errors mean little on a scale that crosses 0: prefer mae.",
    )


class Amounts(Family):
    kind, title = "numbers", "Amounts"
    defaults = ("rmse", "mae", "bias", "wape", "r2")
    example: ClassVar = {"actual": [3, 5, 2, 8], "predicted": [2.5, 5.0, 4.0, 7.0]}

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        if self.metric.definition.chance is None:
            yield NaivePrediction(naive_column(), best().to_frame("naive"))

    def checked_by(self, statistic: Statistic) -> Sequence[Column]:
        if not isinstance(statistic, Sum) or statistic.weight is not None:
            return ()
        terms = (self.error, self.error.abs(), self.error**2)
        if any(statistic.inputs[0].meta.eq(term.cast(pl.Float64)) for term in terms):
            return self.columns["actual"], self.columns["predicted"]
        return ()
