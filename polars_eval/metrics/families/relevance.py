"""The families of ranked lists: a row for each item of a list, or a row for each list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import ClassVar

import polars as pl

from polars_eval.core import labels, lists
from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.errors import InputError, quote
from polars_eval.metrics.families.lists import left_out, list_rules
from polars_eval.metrics.formulas import rules
from polars_eval.metrics.formulas.definition import MetricSpec, Role
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.ranks import Measure, RankedList

#: The measures that divide by the relevant items.
_NEED_RELEVANT = ("recall", "average_precision", "linear", "exponential")
_NEGATIVE = rules.not_negative("actual", "Relevance is 0 or more: shift the grades.")
_NOTHING_RELEVANT = left_out("lists nothing relevant")
_FRACTIONAL = BuiltIn(
    "fractional_weights",
    column="weight",
    rows=lambda x: x.weight != x.weight.round(),
    derived=True,
    keeps_value=True,
    advice=True,
    cause="is no whole number in {rows}, and an item takes as many places as it weighs",
    fix="To weight the queries, use per_weight.",
)


def _filled(column: Column, values: pl.Expr, filler: float) -> Column:
    raw = pl.when(column.missing.rows).then(filler).otherwise(values.cast(pl.Float64))
    return Column(column.name, f"{column.slot} filled", pl.Float64(), raw)


class Relevance(Family):
    """Graded actuals, of which any above 0 is relevant, and scores that are only ranked."""

    kind, title, streams = "relevance", "Ranked lists", False
    roles = (Role("actual"), Role("predicted", per_model=True, only_ranked=True))
    flags = ("repeated_items", "undefined_units")
    example: ClassVar = {"actual": [0, 2, 0, 1], "predicted": [0.9, 0.7, 0.4, 0.1]}
    zero_denominator = ("actual", "Nothing in the list is relevant: use hit_rate, or leave it out.")

    #: Under `missing="unranked"`, whether each item was.
    retrieved: pl.Expr | None = None

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        return metric.options.get("missing") == "unranked" and not lists.is_list(actual)

    def read(self) -> None:
        if self.options.get("missing") == "unranked":
            actual, score = self.columns["actual"], self.columns["predicted"]
            score.need_numbers("predicted")
            if (positive := self.options.get("positive")) is None:
                actual.need_numbers("actual")
            grade = actual.raw if positive is None else labels.equals(actual, positive)
            self.retrieved = ~score.missing.rows
            self.columns["actual"] = _filled(actual, grade, 0)
            self.columns["predicted"] = _filled(score, score.raw, -math.inf)
        super().read()

    def ranked(self, name: str, at: float | None) -> pl.Expr:
        """A measure of `kernels/src/ranking/list.rs`."""
        inputs = (self.actual, self.mask(self.columns["predicted"].native))
        inputs += () if self.retrieved is None else (self.retrieved,)  # type: ignore[assignment]
        measure = Measure(name, at)
        wanted = RankedList(inputs, self.weight, label="list", measures=(measure,))
        return self.requests.add(wanted).struct.field(measure.field)

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        yield _NEGATIVE
        if self.weight is not None and not self.columns["weight"].is_whole:
            yield _FRACTIONAL

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        """A random order. Among judged items that no model retrieved, it would know too much."""
        if self.retrieved is None:
            yield NaivePrediction(naive_column(), self.means_in(groups, naive=self.actual))


class RankedLists(Family):
    """Each row is a query: its relevant items, and an ordered list of recommended ones."""

    is_defined: pl.Expr | None = None

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        return metric.definition.ranks_list and (lists.is_list(actual) or lists.is_list(predicted))

    def read(self) -> None:
        for role in ("actual", "predicted"):
            if not lists.is_list(column := self.columns[role]):
                raise InputError(
                    f"Column {quote(column.name)} is {column.dtype}, while the other holds lists. "
                    "Give both as lists of items: one item becomes a list with pl.concat_list."
                )
            if self.options.get("missing") == "unranked":
                dtype = pl.List(lists.item_of(column).dtype)
                raw = column.raw.cast(dtype).fill_null(pl.lit([], dtype))
                self.columns[role] = Column(column.name, f"{column.slot} filled", dtype, raw)
        self.actual, self.predicted = lists.alike(self.columns["actual"], self.columns["predicted"])
        self.items = {"actual": self.actual, "predicted": self.predicted}

    def ranked(self, name: str, at: float | None) -> pl.Expr:
        measure = Measure(name, at)
        values = lists.figure("ranked", self.actual, self.predicted, measure=measure.argument[1])
        if name not in _NEED_RELEVANT:
            return self.mean(values, measure.field)
        self.is_defined = self.actual.list.len() > 0
        return self.sum(values.fill_nan(0), measure.field) / self.count(self.is_defined, "defined")

    def standard_rules(self) -> Iterator[Rule]:
        yield from (*super().standard_rules(), *list_rules(self), _NOTHING_RELEVANT)
