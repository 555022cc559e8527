"""The family whose actual is a list of labels, and whose prediction is a score for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core import lists, plugin
from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.errors import InputError, quote
from polars_eval.metrics.families.lists import left_out, list_rules
from polars_eval.metrics.families.multilabel import UNLISTED, as_item, label_places, scores_of
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.ranks import ClassRanks, Measure, Ranks, Sorted


class LabelScores(Scores):
    """The prediction is a score for each label. The scores of a row need not add up to 1."""

    is_defined: pl.Expr | None = None

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        family: Any = metric.definition.family
        is_of_scores = issubclass(family, Scores) and metric.definition.listed
        return is_of_scores and lists.is_list(actual) and not metric.definition.ranks_list

    def read(self) -> None:
        actual, definition = self.columns["actual"], self.metric.definition
        self.positive, self._average = self.options.get("positive"), self.options.get("average")
        is_fit = definition.family is Scores and (
            definition.multiclass or self.positive is not None
        )
        if self.column_set is None or not is_fit or self._average == "hand_till":
            raise InputError(
                f"Column {quote(actual.name)} holds lists of labels. Give predicted as "
                "{label: column}, with roc_auc or average_precision, or with a cutoff."
            )
        self._scores, self.two_class = scores_of(self), self.positive is not None
        self.items = {"actual": lists.alike(actual, actual)[0]}
        self.labels = {"actual": lists.item_of(actual)}

    def is_positive(self, role: str) -> pl.Expr:
        return self._has(self.positive)

    def _has(self, label: Any) -> pl.Expr:
        return self.items["actual"].list.contains(as_item(self.columns["actual"], label))

    @cached_property
    def ranks(self) -> Sorted:
        if self.two_class:
            score = self.positive_column(self._scores).native
            return Ranks((self.mask(self._has(self.positive)), score), self.weight, label="score")
        inputs = (
            self.mask(label_places(self)),
            *(column.number for column in self._scores.columns),
        )
        pairing: Any = "pooled" if self._average == "micro" else "rest"
        return ClassRanks(inputs, self.weight, label="scores", pairing=pairing)

    def _of_rows(self, measure: Measure) -> pl.Expr:
        has = [self._has(label) for label in self._scores.labels]
        inputs = [pl.concat_list(has), pl.concat_list(c.number for c in self._scores.columns)]
        found = plugin.LISTED.call(
            "ranks",
            [inputs[0].fill_null([False] * len(has)), inputs[1]],
            None,
            {"measures": [measure.argument]},
        )
        self.is_defined = pl.any_horizontal(has) & (
            ~pl.all_horizontal(has) | (measure.name != "area")
        )
        values = pl.when(self.is_defined).then(found.struct.field(measure.field)).otherwise(0)
        return self.sum(values, measure.field) / self.count(self.is_defined, "defined")

    def measure(self, name: str, at: float | None = None) -> pl.Expr:
        if self.two_class:
            return super().measure(name, at)
        if self._average == "samples":
            return self._of_rows(Measure(name, at))
        result = self.requests.add(replace(self.ranks, measures=(Measure(name, at),)))
        field = pl.element().struct.field
        share = field("positives") if self._average == "weighted" else field("positives").sign()
        share = share * field(Measure(name, at).field).is_not_nan()
        values = field(Measure(name, at).field).fill_nan(0) * share
        return result.struct.field("classes").list.agg(values.sum() / share.sum())

    def standard_rules(self) -> Iterator[Rule]:
        yield from (*Family.standard_rules(self), *list_rules(self), UNLISTED)
        if self.two_class:
            yield from self._class_rules()
        else:
            yield _ONE_SIDED_ROWS if self._average == "samples" else _ONE_SIDED_LABELS

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        has = {f"naive{i}": self._has(label) for i, label in enumerate(self._scores.labels)}
        columns = ColumnSet(self._scores.labels, tuple(map(naive_column, has)))
        yield NaivePrediction(columns, self.means_in(groups, **has))


def _is_one_sided(x: LabelScores) -> pl.Expr:
    field = pl.element().struct.field
    lacks = (field("positives") == 0) | (field("negatives") == 0)
    return x.totals().struct.field("classes").list.agg(lacks.any())


_ONE_SIDED_ROWS = left_out("has no label, or every one,")
_ONE_SIDED_LABELS = BuiltIn(
    "absent_class",
    group=_is_one_sided,
    derived=True,
    keeps_value=True,
    cause="has a label that no row or every row has, so the average may leave it out",
    fix="Use larger groups, or {average=micro}.",
)
