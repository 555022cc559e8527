"""The family whose actual and prediction are each a set of labels in each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core import labels, lists
from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.metrics.families.codings import MISMATCHED
from polars_eval.metrics.families.labels import Labels, absent_class
from polars_eval.metrics.families.lists import list_rules
from polars_eval.metrics.formulas.counts import (
    ClassConfusion,
    Confusion,
    averaged_term,
    from_counts,
    of_one_class,
)
from polars_eval.metrics.formulas.definition import MetricSpec, Role
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, out_of_domain
from polars_eval.metrics.statistics.cells import LabelCells

_UNKNOWN = "\0true negatives"
UNLISTED = out_of_domain(
    "actual",
    lambda x: label_places(x).list.drop_nulls().list.len() < x.items["actual"].list.len(),
    "has a label that predicted has no score for",
    "Give the mapping a column for every label.",
    label="unlisted_class",
)
_EMPTY_ROWS = BuiltIn(
    "absent_class",
    rows=lambda x: of_one_class(x.metric)(x.of_rows).is_nan(),
    derived=True,
    keeps_value=True,
    cause="gives nothing to divide by in {rows}, which count as 0",
    fix="A row has no label, or none is predicted. {average=micro} has no such fault.",
)


def _is_unknown(x: LabelSets) -> pl.Expr:
    return x.overall(x.counts.tp + x.counts.fp + x.counts.fn) == 0


def _are_indicators(x: LabelSets) -> pl.Expr:
    """A few rows may well all have the labels 0 and 1."""
    items = x.actual.list
    others = x.count((items.len() < 2) | (items.min() < 0) | (items.max() > 1), "no indicators")
    return (x.overall(others) == 0) & (x.overall(x.n) >= 5)


def _beyond_enum(x: LabelSets) -> pl.Expr:
    known = lists.item_of(x.columns["actual"]).dtype.categories.to_list()  # type: ignore[attr-defined]
    return x.predicted.list.eval(~pl.element().is_in(known)).list.any()


_UNKNOWN_LABEL = BuiltIn(
    "unknown_positive",
    group=_is_unknown,
    derived=True,
    cause="does not have the label {positive}, and nor does predicted",
    fix="Set positive to one of the labels, minding case and spaces.",
)
_INDICATORS = BuiltIn(
    "out_of_domain",
    group=_are_indicators,
    derived=True,
    cause="holds a 0 or a 1 for each label in {rows}",
    fix="List the labels that each row has, as with list.eval(pl.element().eq(1).arg_true()).",
)
_BEYOND_ENUM = out_of_domain(
    "predicted",
    _beyond_enum,
    "has a label that the Enum of actual lacks",
    "Give the Enum every label that a model may predict.",
    label="beyond enum",
)
_INVENTED = BuiltIn(
    "absent_class",
    column="predicted",
    group=lambda x: x.counts.max_classes(lambda c: (c.tp + c.fn == 0) & (c.fp > 0)),
    derived=True,
    keeps_value=True,
    cause="has a label that no row has, which adds to the number of labels and lowers the value",
    fix="Cast actual to lists of an Enum of all labels, so that every model has one divisor.",
)


def label_places(x: Any) -> pl.Expr:
    """Those of a row's labels among the scores."""
    actual = x.columns["actual"]
    return lists.each(
        actual, labels.position(lists.item_of(actual), x.column_set.labels, "predicted")
    )


def as_item(actual: Column, label: Any) -> Any:
    """As the lists of `lists.alike` hold it."""
    if lists.item_of(actual).is_text:
        return labels.as_text(label)
    number = labels.as_number(label)
    if number is None or number != int(number):
        raise InputError(
            f"Column {quote(actual.name)} holds lists of whole numbers, so {quote(label)} cannot "
            "be one of its labels."
        )
    return int(number)


def scores_of(x: Family) -> ColumnSet:
    assert x.column_set is not None
    for column in x.column_set.columns:
        column.need_numbers("predicted")
    label_places(x)
    return x.column_set


class LabelSets(Family):
    """The prediction is a list of labels too, or a score for each label and a cutoff."""

    task, two_class, zero_denominator = "classification", False, Labels.zero_denominator

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        return metric.definition.family is Labels and lists.is_list(actual)

    @classmethod
    def roles_for(cls, options: Any) -> Sequence[Role]:
        return Labels.roles_for(options)

    def model_columns(self, predicted: Column | ColumnSet) -> dict[str, Column]:
        return {"predicted": predicted if isinstance(predicted, Column) else predicted.total}

    def _called(self) -> Column:
        actual, predicted, cutoff = (
            self.columns["actual"],
            self.columns["predicted"],
            self.options.get("cutoff"),
        )
        if lists.is_list(predicted) and cutoff is None:
            return predicted
        if self.column_set is None or cutoff is None:
            raise InputError(
                f"Column {quote(actual.name)} holds lists of labels. Give predicted as such lists "
                "too, or as {label: column} with a cutoff."
            )
        scores, dtype = scores_of(self), pl.String if lists.item_of(actual).is_text else pl.Int64
        called = (
            pl.when(c.number >= c.narrow(getattr(cutoff, "number", cutoff))).then(
                pl.lit(as_item(actual, label), dtype)
            )
            for label, c in zip(scores.labels, scores.columns, strict=True)
        )
        return Column(
            scores.name, "called", pl.List(dtype), pl.concat_list(called).list.drop_nulls()
        )

    def read(self) -> None:
        self.actual, self.predicted = lists.alike(self.columns["actual"], self._called())
        self.items = {"actual": self.actual, "predicted": self.predicted}
        self.positive = self.options.get("positive")

    @cached_property
    def _known(self) -> int | None:
        """The number of labels, where the types or the scores tell it."""
        inner = lists.item_of(self.columns["actual"]).dtype
        if self.column_set:
            return len(self.column_set.labels)
        return len(inner.categories) if isinstance(inner, pl.Enum) else None

    @property
    def classes(self) -> pl.Expr:
        return self._of_labels.classes

    @cached_property
    def label_count(self) -> pl.Expr:
        if self._known is not None:
            return pl.lit(self._known)
        if self.metric.label_count:
            return self.mean(self.metric.label_count.number, "labels")
        return self._of_labels.classes.list.len()

    @cached_property
    def of_rows(self) -> Confusion:
        """Each row's own counts."""
        hits = lists.figure("overlap", self.actual, self.predicted)
        missed, false = (lists.figure("distinct", each) - hits for each in self.items.values())
        rest = pl.col(_UNKNOWN) if self._known is None else self._known - hits - missed - false
        return Confusion(hits, false, missed, rest)

    @property
    def matches(self) -> pl.Expr:
        return self.of_rows.fp + self.of_rows.fn == 0

    @cached_property
    def _of_labels(self) -> ClassConfusion:
        inputs = (self.mask(self.actual), self.predicted)
        cells = self.requests.add(LabelCells(inputs, self.weight, label="label sets"))
        return ClassConfusion(cells.struct.field("classes"), self)

    @cached_property
    def counts(self) -> Confusion:
        if self.positive is None:
            return self._of_labels
        label = as_item(self.columns["actual"], self.positive)
        has, called = (each.list.contains(label) for each in self.items.values())
        rows = {"tp": has & called, "fp": ~has & called, "fn": has & ~called, "tn": ~has & ~called}
        return Confusion.of(lambda cell: self.count(rows[cell], cell))

    def _mean_over_rows(self) -> pl.Expr:
        term = of_one_class(self.metric)(self.of_rows)
        if _UNKNOWN in term.meta.root_names():
            raise InputError(
                f"{self.metric.definition.name} of a row needs the number of labels. Cast the "
                "lists to lists of an Enum, or use another average."
            )
        return self.mean(term.fill_nan(0), "of each row")

    def evaluate(self) -> pl.Expr:
        definition, average = self.metric.definition, self.options.get("average")
        if self.positive is not None and not definition.columns:
            return from_counts(self.metric.changed(average=None), self.counts)
        if definition.of_sets:
            return definition.of_sets(self)
        if average is None and definition.listed:
            averages = listing(["micro", "macro", "weighted", "samples"])
            fix = f"Pass average as one of {averages}, or name one label as positive."
            raise InputError(
                f"Column {quote(self.columns['actual'].name)} holds lists of labels. "
                + (
                    fix
                    if definition.multiclass == "average"
                    else f"{definition.name} takes one label a row: use f_score or hamming_loss."
                )
            )
        return (
            self._mean_over_rows()
            if average == "samples"
            else from_counts(self.metric, self.counts)
        )

    def standard_rules(self) -> Iterator[Rule]:
        yield from (*super().standard_rules(), *list_rules(self))
        item, is_counted = lists.item_of(self.columns["actual"]), "_of_labels" in vars(self)
        if self.column_set:
            yield UNLISTED
        elif item.dtype.is_integer():
            yield _INDICATORS
        elif item.is_text and is_counted:
            yield MISMATCHED
        if self.positive is not None:
            yield _UNKNOWN_LABEL
        elif "label_count" in vars(self) and not (self.column_set or self.metric.label_count):
            yield _INVENTED if self._known is None else _BEYOND_ENUM
        if self.positive is None and self.options.get("average") == "samples":
            yield _EMPTY_ROWS
        elif self.positive is None and (term := averaged_term(self.metric)):
            yield absent_class(term)

    def own_rules(self) -> Sequence[Rule]:
        """Ours are written for one label a row."""
        return () if self.metric.definition.built_in else super().own_rules()
