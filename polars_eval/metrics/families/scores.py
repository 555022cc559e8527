"""The families of scores and of probabilities."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import ColumnSet
from polars_eval.core.errors import InputError
from polars_eval.core.wording import option
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.survival import Survival
from polars_eval.metrics.formulas.definition import Definition, Role
from polars_eval.metrics.formulas.family import NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, advice
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.ranks import ClassRanks, Measure, Ranks, Sorted

EPSILON = 2.0**-52


def _of_times(definition: Definition) -> Sequence[str]:
    """The flags of a metric that takes times to an event too."""
    return Survival.flags if definition.built_in and "at" in definition.own else ()


class Scores(Classified):
    """`actual` is 1.0 for the positive class, else 0.0."""

    kind, title, streams = "scores", "Scores", False
    roles: ClassVar[Sequence[Role]] = (
        Role("actual", "label"),
        Role("predicted", per_model=True, only_ranked=True),
    )
    shared = ("positive",)
    defaults = ("roc_auc", "average_precision", "log_loss", "brier")
    example: ClassVar = {"actual": [1, 0, 1, 0, 0], "predicted": [0.9, 0.7, 0.6, 0.3, 0.1]}

    @classmethod
    def possible_flags(cls, definition: Definition) -> Sequence[str]:
        averaged = ["absent_class"] if definition.multiclass == "average" else []
        return [*cls.flags, "one_class", *averaged, *_of_times(definition)]

    def read(self) -> None:
        super().read()
        classes, self.score = self.column_set, self.columns["predicted"]
        self.two_class = classes is None or self.positive is not None or self._is_binary(classes)
        if classes and self.two_class:
            self.score = self.positive_column(classes)
        self.score.need_numbers("predicted")
        if not (self.two_class or self.metric.definition.multiclass):
            raise InputError(
                f"{self.metric.definition.name} is about one class, but predicted has "
                f"probabilities for several. Name one with {option('positive')}"
            )
        self.label = self.is_positive("actual")
        self.actual = self.label.cast(pl.Float64)
        self.predicted = self.score.number

    def _is_binary(self, classes: ColumnSet) -> bool:
        """Whether class probabilities are for 0 and 1, so that the positive class is plain."""
        plain = not self.columns["actual"].is_text and self.options.get("average") is None
        return plain and {labels.as_number(label) for label in classes.labels} == {0, 1}

    @cached_property
    def ranks(self) -> Sorted:
        """The one sort that all measures of this score share."""
        column = self.columns.get("weight")
        weight = column.native if column else None
        label = self.label if self.two_class or self.place is None else self.place
        # The kernel itself leaves out rows without weight.
        label = self.mask(label) if self.drops else label
        if self.two_class or not self.column_set:
            return Ranks((label, self.score.native), weight, label="score")
        inputs = (label, *(column.number for column in self.column_set.columns))
        if self.options.get("average") == "hand_till":
            if self.options.get("max_fpr", 1) != 1:
                return ClassRanks(inputs, weight, label="scores", pairing="pairs")
            return ClassRanks(inputs, weight, label="scores", pairing="balanced")
        pooled = self.options.get("average") == "micro"
        return ClassRanks(inputs, weight, label="scores", pairing="pooled" if pooled else "rest")

    def totals(self) -> pl.Expr:
        """A struct with the weight of `positives` and `negatives`, or a list of them, `classes`."""
        return self.requests.add(self.ranks)

    def measure(self, name: str, at: float | None = None) -> pl.Expr:
        """Averaged over the classes where there are many."""
        measure = Measure(name, at)
        result = self.requests.add(replace(self.ranks, measures=(measure,)))
        if self.two_class:
            return result.struct.field(measure.field)
        support = pl.element().struct.field("positives")
        share = support if self.options.get("average") == "weighted" else support.sign()
        values = pl.element().struct.field(measure.field) * share
        return result.struct.field("classes").list.agg(
            values.filter(support > 0).sum() / share.sum()
        )

    def seen_positive(self) -> pl.Expr:
        return self.totals().struct.field("positives") > 0

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        yield from self._class_rules()

    def _class_rules(self) -> Sequence[Rule]:
        return ONE_CLASS, UNSEEN_CLASS

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        if self.column_set is None or self.place is None or self.two_class:
            yield NaivePrediction(naive_column(), self.means_in(groups, naive=self.actual))
            return
        is_class = {f"naive{i}": self.place == i for i in range(len(self.column_set.labels))}
        columns = ColumnSet(self.column_set.labels, tuple(map(naive_column, is_class)))
        yield NaivePrediction(columns, self.means_in(groups, **is_class))


class Probabilities(Scores):
    kind, title, streams = "probabilities", "Probabilities", True
    roles = (Role("actual", "label"), Role("predicted", per_model=True))

    @classmethod
    def possible_flags(cls, definition: Definition) -> Sequence[str]:
        return [*cls.flags, *_of_times(definition)]

    @property
    def holds_probabilities(self) -> bool:
        return True

    def _is_binary(self, classes: ColumnSet) -> bool:
        return not self.metric.definition.multiclass and super()._is_binary(classes)

    def _class_rules(self) -> Sequence[Rule]:
        return ()

    def seen_positive(self) -> pl.Expr:
        return self.count(self.label, "positives") > 0

    @property
    def hit(self) -> pl.Expr:
        """The probability given to what happened."""
        if self.column_set and self.place is not None and not self.two_class:
            return self.column_set.array.arr.get(self.place, null_on_oob=True)
        return pl.when(self.label).then(self.predicted).otherwise(1 - self.predicted)

    @property
    def squared_distance(self) -> pl.Expr:
        if self.column_set and not self.two_class:
            squares = (self.column_set.array * self.column_set.array).arr.sum()
            return (squares - self.hit * self.hit) + (1 - self.hit) ** 2
        return self.error**2


def _supports(x: Scores) -> pl.Expr:
    return x.totals().struct.field("classes").list.eval(pl.element().struct.field("positives"))


def _one_class(x: Scores) -> pl.Expr | None:
    if x.two_class:
        totals = x.totals().struct
        return (totals.field("positives") == 0) | (totals.field("negatives") == 0)
    if x.options.get("average") == "micro":
        return None
    return _supports(x).list.agg((pl.element() > 0).sum()) < 2


ONE_CLASS = BuiltIn(
    "one_class",
    group=_one_class,
    derived=True,
    cause="has only one class in {rows}",
    fix="Ranking needs positives and negatives: use larger groups, or stratify the folds.",
)
UNSEEN_CLASS = BuiltIn(
    "absent_class",
    group=lambda x: None if x.two_class else _supports(x).list.min() == 0,
    derived=True,
    keeps_value=True,
    cause="lacks a class that predicted has, so the average leaves that class out",
    fix="Use larger groups, or stratify the folds.",
)


def _is_below_chance(x: Scores) -> pl.Expr | None:
    """By more than any of the frame's groups would be once in 500 frames of useless scores."""
    if not x.two_class or x.options.get("max_fpr", 1) != 1:
        return None
    totals, shortfall = x.totals().struct, 0.5 - x.measure("area", 1.0)
    share = totals.field("positives") / (totals.field("positives") + totals.field("negatives"))
    variance = 1 / (12 * x.n * share * (1 - share))
    reach = 2 * (500 * x.overall(x.n >= 0)).log()
    return (shortfall.fill_nan(0) > 0.1) & (shortfall**2 > reach * variance)


BELOW_CHANCE = advice(
    "below_chance",
    _is_below_chance,
    column="predicted",
    cause="ranks {rows} far worse than chance",
    fix="Check that it is the score of the positive class, and that higher means likelier.",
)
CLIPPED = BuiltIn(
    "clipped",
    column="predicted",
    rows=lambda x: x.hit < EPSILON,
    derived=True,
    keeps_value=True,
    cause="is certain and wrong in {rows}, so the loss reflects where it was clipped",
    fix="Keep probabilities away from 0 and 1, or use brier.",
)
