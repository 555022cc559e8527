"""The family of predicted labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, is_number
from polars_eval.metrics.families import codings
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.formulas.counts import (
    ClassConfusion,
    Confusion,
    Counts,
    Term,
    averaged_term,
    from_counts,
)
from polars_eval.metrics.formulas.definition import Definition, MetricSpec, Role
from polars_eval.metrics.formulas.family import Inputs, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.cells import ConfusionCells
from polars_eval.metrics.statistics.table import side_by_side


class Labels(Classified):
    """A formula is given `counts`."""

    kind, title = "labels", "Predicted labels"
    roles = (Role("actual", "label"), Role("predicted", "label", per_model=True))
    shared = ("positive", "cutoff")
    defaults = (
        *("accuracy", "naive_accuracy", "balanced_accuracy"),
        *("sensitivity", "specificity", "precision", "f_score", "mcc"),
    )
    example: ClassVar = {"actual": [1, 1, 1, 0, 0, 0, 0, 0], "predicted": [1, 1, 0, 1, 1, 0, 0, 0]}
    zero_denominator = (
        "predicted",
        "A class is never predicted or never occurs: see confusion_matrix, and try "
        "another cutoff or larger groups.",
    )

    #: The classes from the lowest to the highest, where they have an order.
    order: Sequence[Any] | None = None
    #: For a metric that reads no actuals, these are the classes whose sizes decide its noise.
    _calls: pl.Expr | None = None

    @classmethod
    def roles_for(cls, options: Mapping[str, Any]) -> Sequence[Role]:
        if options.get("cutoff") is None:
            return cls.roles
        score = Role("predicted", per_model=True, only_ranked=True)
        return cls.roles[0], score, Role("cutoff", only_ranked=True)

    @classmethod
    def possible_flags(cls, definition: Definition) -> Sequence[str]:
        averaged = ["absent_class"] if definition.multiclass == "average" else []
        return [*cls.flags, "mismatched_labels", "scores_as_labels", "cutoff_scale", *averaged]

    @classmethod
    def settled(cls, metric: MetricSpec, models: Sequence[Any]) -> MetricSpec:
        """A `threshold` is kept apart from the cutoff, which a naive rule replaces with its own."""
        cutoff, definition = metric.options.get("cutoff"), metric.definition
        if definition.built_in and "threshold" in definition.own and is_number(cutoff):
            return metric.changed(threshold=metric.options.get("threshold", cutoff))
        return metric

    def read(self) -> None:
        super().read()
        options, definition, actual = self.options, self.metric.definition, self.columns["actual"]
        cutoff = options.get("cutoff")
        called: pl.Expr | None = None
        if definition.ignores_predicted:
            self.labels["predicted"] = actual
        elif cutoff is not None:
            classes = self.column_set
            score = self.positive_column(classes) if classes else self.columns["predicted"]
            score.need_numbers("with a cutoff, predicted")
            called = score.number >= score.narrow(getattr(cutoff, "number", cutoff))
        else:
            called = self._read_predicted()

        boolean = all(column.dtype == pl.Boolean for column in self.labels.values())
        open_set = definition.multiclass == "direct" or options.get("average") is not None
        if "costs" in self.metric.options and definition.built_in:
            if boolean or (self.positive, cutoff) != (None, None):
                raise InputError("costs is for many classes. For two, give cost_fp and cost_fn.")
            open_set = True
        self.two_class = not open_set or boolean or (self.positive, cutoff) != (None, None)
        if self.two_class:
            self.actual = self.is_positive("actual")
            self.predicted = self.is_positive("predicted") if called is None else called
            self._calls = self.predicted if definition.ignores_actual else None
            return
        self.order = options.get("order")
        if self.order is None and options.get("weighting") and isinstance(actual.dtype, pl.Enum):
            self.order = actual.dtype.categories.to_list()
        self.actual, self.predicted = (
            labels.comparable(column, self.labels.values())
            if self.order is None
            else labels.position(column, self.order, "order")
            for column in self.labels.values()
        )

    def is_positive(self, role: str) -> pl.Expr:
        return super().is_positive(role) if self._calls is None else self._calls

    @property
    def matches(self) -> pl.Expr:
        return self.actual == self.predicted

    def _read_predicted(self) -> pl.Expr | None:
        """Takes `predicted` as labels, or gives it back if it says "is the positive class"."""
        actual, predicted = self.columns["actual"], self.columns["predicted"]
        if self.column_set:
            convert = labels.as_text if actual.is_text else labels.as_number
            names = pl.Series([convert(label) for label in self.column_set.labels], strict=False)
            likeliest = self.column_set.array.arr.arg_max()
            chosen = likeliest.replace_strict(list(range(len(names))), names)
            predicted = Column(predicted.name, "likeliest", names.dtype, chosen)
        predicted.need_labels("predicted")
        named = self.positive is not None and labels.as_number(self.positive) not in (0, 1)
        if named and predicted.dtype == pl.Boolean and actual.dtype != pl.Boolean:
            return predicted.raw
        self.labels["predicted"] = predicted
        if actual.is_text != predicted.is_text:
            role = "actual" if actual.is_text else "predicted"
            self.labels[role] = labels.text_as_numbers(self.labels[role])
        return None

    @cached_property
    def counts(self) -> Confusion:
        actual, predicted = self.actual, self.predicted
        if not self.two_class or self.options.get("average") is not None:
            if self.two_class:
                actual, predicted = actual.cast(pl.Int64), predicted.cast(pl.Int64)
            inputs = (self.mask(actual), self.mask(predicted))
            cells = self.requests.add(ConfusionCells(inputs, self.weight, label="cells"))
            return ClassConfusion(cells.struct.field("classes"), self)
        rows = {
            "tp": actual & predicted,
            "fp": ~actual & predicted,
            "fn": actual & ~predicted,
            "tn": ~actual & ~predicted,
        }
        return Confusion(
            **{cell: self.count(condition, cell) for cell, condition in rows.items()},
            sum_price=lambda cell, price: self.sum(rows[cell] * price, f"price of {cell}"),
        )

    def evaluate(self) -> pl.Expr:
        return from_counts(self.metric, self.counts)

    def for_users(self) -> Inputs:
        return _LabelInputs(self)

    def seen_positive(self) -> pl.Expr:
        if isinstance(self.counts, ClassConfusion):
            return self.count(self.actual, "positives") > 0
        seen = self.counts.tp + self.counts.fn
        return (seen + self.counts.fp if "predicted" in self.labels else seen) > 0

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        if term := averaged_term(self.metric):
            yield absent_class(term)
        if self.metric.definition.ignores_predicted:
            return
        if is_number(cutoff := self.options.get("cutoff", "")) and not self.column_set:
            yield from codings.cutoff_rules(cutoff)
        elif self._may_differ:
            yield from codings.TEXT_RULES if self.labels["actual"].is_text else codings.RULES

    @property
    def _may_differ(self) -> bool:
        """Whether the columns could name their classes otherwise, with no other flag to say so."""
        actual, predicted = self.labels["actual"], self.labels.get("predicted")
        if predicted is None or self.column_set or (self.two_class and self.positive is None):
            return False
        return not (actual.dtype == predicted.dtype and actual.dtype in (pl.Enum, pl.Boolean))

    @property
    def classes(self) -> pl.Expr:
        """A list with each label and its counts, whatever the formula makes of the labels."""
        both = self.labels.values()
        inputs = tuple(self.mask(labels.comparable(column, both)) for column in both)
        wanted = ConfusionCells(inputs, self.weight, label="label pairs")
        return self.requests.add(wanted).struct.field("classes")

    @property
    def all_classes(self) -> str:
        if self.metric.definition.multiclass != "average":
            return ""
        return ", or cover all classes with {average=macro}."

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        if self.two_class:
            # Under a threshold, the better of acting on all and on none.
            threshold = self.options.get("threshold")
            rates = self.means_in(groups, naive=self.actual)
            commonest = rates.select(pl.all() > (0.5 if threshold is None else threshold))
            # Precision is undefined when nothing is called positive; the other constant serves.
            for calls in (commonest, commonest.select(~pl.all())):
                yield NaivePrediction(naive_column(), calls.cast(pl.Float64), {"cutoff": 0.5})
            return
        actual, size = (
            self.columns["actual"],
            pl.len() if self.weight is None else self.weight.sum(),
        )
        classes = groups.rows.group_by(*groups.keys, naive=actual.raw).agg(size=size)
        by_size = pl.col("naive").sort_by("size", "naive", descending=True)
        # With a price for each error, a rarer class can be the cheapest to call.
        for rank in range(len(self.options.get("costs") or ()) + 1):
            label = {"naive": by_size.head(rank + 1).last()}
            called = side_by_side(Groups(classes, groups.keys), label).select("naive")
            yield NaivePrediction(naive_column(dtype=actual.dtype), called.collect())


class _LabelInputs(Inputs):
    """What a user's rule on a label metric is given."""

    def __init__(self, family: Labels) -> None:
        super().__init__(family)
        c = family.counts
        self.counts = Counts(c.tp, c.fp, c.fn, c.tn)


def absent_class(term: Term) -> Rule:
    """For a mean of `term` over the classes."""
    return BuiltIn(
        "absent_class",
        group=lambda x: x.counts.has_undefined(term),
        derived=True,
        keeps_value=True,
        cause="has a class whose term is undefined, so the mean leaves it out",
        fix="See class_report for the class, or use larger groups.",
    )


def _commonest_share(x: Labels) -> pl.Expr:
    counts = x.counts
    return counts.max_classes(lambda c: c.tp + c.fn) / counts.sum_classes(lambda c: c.tp + c.fn)


CLASS_IMBALANCE = BuiltIn(
    "class_imbalance",
    group=lambda x: _commonest_share(x) > 0.9 + 1e-12,
    detail=_commonest_share,
    derived=True,
    keeps_value=True,
    cause="is over 90% one class, so always guessing it has accuracy {detail}",
    fix="Compare with naive_accuracy, or use balanced_accuracy, mcc or f_score.",
)
