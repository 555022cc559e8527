"""What the families whose actuals are labels have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import Column, ColumnSet, Fault
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.metrics.families.codings import CONFIDENCE, RESPELT_POSITIVE
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, out_of_domain
from polars_eval.metrics.statistics.faults import SeenLabels

#: How far any class probabilities may sum from 1, and what Float32 may add to that.
SUM_TOLERANCE, _DUST = 1e-3, 1e-6


class Classified(Family):
    """`predicted` may be a column of probabilities for each class."""

    task = "classification"
    flags = (
        *("not_labels", "not_binary", "unknown_positive", "not_probabilities"),
        *("label_codes", "misread_scores"),
    )

    #: The columns read as labels, by role.
    labels: dict[str, Column]
    #: Whether labels are reduced to the positive class and the rest.
    two_class: bool
    #: The place of each row's class among the class probabilities.
    place: pl.Expr | None = None

    def model_columns(self, predicted: Column | ColumnSet) -> Mapping[str, Column]:
        if isinstance(predicted, Column):
            return {"predicted": predicted}
        for column in () if predicted.built else predicted.columns:
            column.need_numbers("predicted")
        return {"predicted": predicted.total}

    def read(self) -> None:
        actual = self.columns["actual"]
        actual.need_labels("actual")
        self.labels = {"actual": actual}
        self.positive = self.options.get("positive")
        if self.options.get("average") == "samples":
            raise InputError(
                f'average="samples" is for lists of labels, and column {quote(actual.name)} has '
                'one label a row. Use "macro", "weighted" or "micro".'
            )
        if classes := self.column_set:
            if actual not in classes.built:
                classes.built[actual] = labels.position(actual, classes.labels, "predicted")
            self.place = classes.built[actual]

    def is_positive(self, role: str) -> pl.Expr:
        return labels.equals(self.labels[role], 1 if self.positive is None else self.positive)

    def positive_column(self, classes: ColumnSet) -> Column:
        same = labels.as_text if self.labels["actual"].is_text else labels.as_number
        positive = 1 if self.positive is None else self.positive
        for label, column in zip(classes.labels, classes.columns, strict=True):
            if same(label) == same(positive):
                return column
        raise InputError(
            f"positive is {quote(positive)}, but predicted has probabilities only for "
            f"{listing(classes.labels)}. Set positive to one of those."
        )

    def seen_positive(self) -> pl.Expr:
        """Whether the positive class is among the group's labels."""
        raise NotImplementedError

    @property
    def all_classes(self) -> str:
        """Ends a sentence with the way, if there is one, to have this metric cover every class."""
        if self.metric.definition.ranks_list:
            return ", or for grades of relevance pass {missing=unranked}."
        if self.metric.definition.multiclass is None:
            return ""
        return ", or to cover all classes {class columns}."

    @property
    def holds_probabilities(self) -> bool:
        return self.column_set is not None

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        if self.holds_probabilities:
            yield NOT_PROBABILITIES
        if self.column_set:
            yield UNLISTED_CLASS
        for role, column in self.labels.items():
            if role == "predicted" and self.metric.definition.ignores_predicted:
                continue
            yield not_labels(role)
            if self.columns[role].is_text and not column.is_text:
                yield unlike_labels(role)
            if self.two_class and self.positive is None:
                yield not_binary(role, self.all_classes)
        if self.two_class and "predicted" not in self.labels:
            yield CONFIDENCE
        if self.positive is not None:
            yield UNKNOWN_POSITIVE
            if "predicted" not in self.labels:
                yield RESPELT_POSITIVE


def _in_steps(array: pl.Expr, steps: int) -> pl.Expr:
    value = pl.element() * steps
    return array.arr.eval((value - value.round()).abs()).arr.max() < _DUST * steps / 5


def _improbable(x: Classified) -> pl.Expr | Fault:
    if x.column_set is None:
        return x.columns["predicted"].outside(0, 1)
    if "improbable" not in x.column_set.built:
        x.column_set.built["improbable"] = _improbable_set(x.column_set)
    fault: Fault = x.column_set.built["improbable"]
    return fault


def _improbable_set(classes: ColumnSet) -> Fault:
    array, excess = classes.array, classes.total.raw - 1
    off, outside = (
        excess.abs() > SUM_TOLERANCE + _DUST,
        (array.arr.min() < 0) | (array.arr.max() > 1),
    )
    # Rounding moves each value by up to half a step, and has not raised one that is 0.
    raised = pl.sum_horizontal(column.number > 0 for column in classes.columns)
    moved = pl.when(excess > 0).then(raised).otherwise(len(classes.columns))
    rounded = [
        _in_steps(array, steps) & (excess.abs() <= moved / (2 * steps) + _DUST)
        for steps in (100, 1000, 10_000)
    ]
    return Fault((off & ~pl.any_horizontal(rounded)) | outside, cheaper=off | outside)


NOT_PROBABILITIES = BuiltIn(
    "not_probabilities",
    column="predicted",
    rows=_improbable,
    cause="is not a probability in {rows}",
    fix="Probabilities run from 0 to 1, and those of all classes sum to 1: divide percentages "
    "by 100, and pass logits through a sigmoid or softmax.",
)
UNLISTED_CLASS = out_of_domain(
    "actual",
    lambda x: x.place.is_null(),
    "has a class that predicted has no probabilities for",
    "Give the mapping a column for every class.",
    label="unlisted_class",
)


@cache
def not_labels(role: str) -> Rule:
    fixes = {
        "actual": "Actuals must be classes here: check the order of actual and predicted.",
        "predicted": "These look like scores: pass a cutoff, such as {cutoff=0.5}. "
        "best_cutoff finds one.",
    }
    return BuiltIn(
        "not_labels",
        column=role,
        rows=lambda x: labels.fractional(x.labels[role], x.labels.values()),
        cause="is not a whole number in {rows}",
        fix=fixes[role],
    )


@cache
def unlike_labels(role: str) -> Rule:
    return BuiltIn(
        "not_labels",
        label="unlike_labels",
        column=role,
        rows=lambda x: x.labels[role].raw.is_nan(),
        derived=True,
        cause="is text in {rows}, while the other column holds numbers",
        fix="Give both columns the same labels, or pass positive and cutoff to use scores.",
    )


def _beyond_binary(x: Classified, role: str) -> pl.Expr | Fault | None:
    column = x.labels[role]
    if column.dtype == pl.Boolean:
        return None
    if column.is_text:
        return column.raw.is_not_null()
    fault, fraction = column.outside(0, 1), labels.fractional(column, x.labels.values())
    return fault if fraction is None else Fault(fault.rows & ~fraction, fault.screen)


@cache
def not_binary(role: str, all_classes: str) -> Rule:
    scores = " If these are scores, pass a cutoff." if role == "predicted" else ""
    return BuiltIn(
        "not_binary",
        column=role,
        rows=lambda x: _beyond_binary(x, role),
        whole_frame=True,
        cause="has labels other than 0 and 1 in {rows}",
        fix=f"Name the class of interest with {{positive=...}}{all_classes}{scores}",
    )


def _unknown_positive(x: Classified) -> pl.Expr | None:
    seen, columns = x.seen_positive(), x.labels
    if not x.requests.registry.sees_frame:
        ends = [
            x.extreme(labels.comparable(column, columns.values()), role, largest=largest)
            for role, column in columns.items()
            for largest in (False, True)
        ]
        return ~seen & (pl.min_horizontal(ends) != pl.max_horizontal(ends))
    unknown = ~seen.any() & (x.n > 0)
    if columns["actual"].is_text or labels.as_number(x.positive) not in (0, 1):
        return unknown
    # Naming the default changes nothing: among labels 0 and 1, either may be absent.
    beyond = [
        x.violation_count(column.outside(0, 1), f"beyond 0 and 1 {role}")
        for role, column in columns.items()
        if column.dtype != pl.Boolean
    ]
    return unknown & (pl.sum_horizontal(beyond) > 0).any() if beyond else None


UNKNOWN_POSITIVE = BuiltIn(
    "unknown_positive",
    group=_unknown_positive,
    detail=lambda x: x.requests.add(SeenLabels((x.columns["actual"].raw,), label="actual")),
    cause="does not have the positive class {positive}; its labels include {detail}",
    fix="Set positive to one of the labels, minding case and spaces.",
)
