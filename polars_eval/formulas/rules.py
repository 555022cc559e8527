"""Every built-in rule, each declared once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import polars as pl

from polars_eval.core import labels
from polars_eval.core.classification import Classified, Labels, Probabilities, Scores
from polars_eval.core.columns import Fault
from polars_eval.core.definition import Definition, Rule
from polars_eval.core.inputs import Inputs, Relevance
from polars_eval.core.statistics import Statistic

#: How far class probabilities may sum from 1: enough for values saved with four decimals.
SUM_TOLERANCE = 1e-3
EPSILON = 2.0**-52


@dataclass(frozen=True, eq=False)
class BuiltIn(Rule):
    #: Judged only where nothing else has made the value null, since it would follow from that.
    derived: bool = field(default=False, kw_only=True)
    #: One group's fault counts for the whole frame.
    whole_frame: bool = field(default=False, kw_only=True)
    #: A value for `{detail}` in the message.
    detail: Callable[[Any], pl.Expr] | None = field(default=None, kw_only=True)


@cache
def missing_values(role: str) -> Rule:
    return BuiltIn(
        "missing_values",
        column=role,
        rows=lambda x: x._columns[role].missing,
        cause="is null or NaN in {rows}",
        fix='Fill those values, or pass missing="drop" to leave the rows out.',
    )


@cache
def infinite_values(role: str) -> Rule:
    return BuiltIn(
        "infinite_values",
        column=role,
        rows=lambda x: x._columns[role].infinite,
        cause="is infinite in {rows}",
        fix="Look for a division by zero upstream, or filter those rows out.",
    )


def out_of_domain(role: str, rows: Callable[[Any], Any], cause: str, fix: str) -> Rule:
    return BuiltIn("out_of_domain", column=role, rows=rows, cause=f"{cause} in {{rows}}", fix=fix)


def not_negative(role: str, fix: str) -> Rule:
    def rows(x: Inputs) -> Fault | None:
        return x._columns[role].outside(0) if role in x._columns else None

    return out_of_domain(role, rows, "is negative", fix)


NEGATIVE_WEIGHTS = BuiltIn(
    "negative_weights",
    column="weight",
    rows=lambda x: x._columns["weight"].outside(0),
    cause="is below 0 in {rows}",
    fix="A weight counts cases: use 0 to leave a row out.",
)
NO_ROWS = BuiltIn(
    "no_rows",
    group=lambda x: x._n == 0,
    cause="has no rows to score, or none with any weight",
    fix="Check the filters and weights upstream.",
)
ZERO_ACTUALS = BuiltIn(
    "zero_actuals",
    rows=lambda x: x.actual == 0,
    cause="is 0 in {rows}",
    fix="Use wape, which allows zeros, or filter those rows out.",
)
CONSTANT_ACTUALS = BuiltIn(
    "constant_actuals",
    group=lambda x: x.min(x.actual) == x.max(x.actual),
    derived=True,
    cause="has the same value in all of {rows}",
    fix="There is no variation to explain: use rmse or mae, or larger groups.",
)


def mixed_sign(role: str) -> Rule:
    return BuiltIn(
        "mixed_sign",
        column=role,
        group=lambda x: (x.min(getattr(x, role)) < 0) & (x.max(getattr(x, role)) > 0),
        keeps_value=True,
        cause="has both positive and negative values among {rows}",
        fix="Percentage errors mean little on a scale that crosses 0: prefer mae.",
    )


def _improbable(x: Classified) -> pl.Expr | Fault:
    if x._classes is None:
        return x._columns["predicted"].outside(0, 1)
    array = x._classes.array
    off = (x._classes.total.raw - 1).abs() > SUM_TOLERANCE
    return off | (array.arr.min() < 0) | (array.arr.max() > 1)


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
    lambda x: x._place.is_null(),
    "has a class that predicted has no probabilities for",
    "Give the mapping a column for every class.",
)


@cache
def not_labels(role: str) -> Rule:
    fixes = {
        "actual": "Actuals must be classes here: check the order of actual and predicted.",
        "predicted": "These look like scores: pass a cutoff, such as cutoff=0.5.",
    }
    return BuiltIn(
        "not_labels",
        column=role,
        rows=lambda x: labels.fractional(x._labels[role]),
        cause="is not a whole number in {rows}",
        fix=fixes[role],
    )


@cache
def unlike_labels(role: str) -> Rule:
    return BuiltIn(
        "not_labels",
        column=role,
        rows=lambda x: x._labels[role].raw.is_nan(),
        derived=True,
        cause="is text in {rows}, while the other column holds numbers",
        fix="Give both columns the same labels, or pass positive and cutoff to use scores.",
    )


def _some_labels(x: Classified) -> pl.Expr:
    return x._statistics.add(Statistic("labels", [x._columns["actual"].raw]))


def _beyond_binary(x: Classified, role: str) -> pl.Expr | Fault | None:
    column = x._labels[role]
    if column.dtype == pl.Boolean:
        return None
    if column.is_text:
        return column.raw.is_not_null()
    fault, fraction = column.outside(0, 1), labels.fractional(column)
    return fault if fraction is None else Fault(fault.rows & ~fraction, fault.screen)


@cache
def not_binary(role: str) -> Rule:
    return BuiltIn(
        "not_binary",
        column=role,
        rows=lambda x: _beyond_binary(x, role),
        whole_frame=True,
        cause="has labels other than 0 and 1 in {rows}",
        fix="Name the class of interest with positive=..., or cover all classes with "
        'average="macro" (for scores, also give predicted as {class: column}).',
    )


def _unknown_positive(x: Classified) -> pl.Expr | None:
    seen, frame = x._seen_positive(), x._statistics.sees_frame
    columns = list(x._labels.values())
    unknown = ~seen.any() & (x._n > 0) if frame else ~seen
    if not frame:
        ends = [x._add(end, labels.comparable(c)) for c in columns for end in ("min", "max")]
        return unknown & (pl.min_horizontal(ends) != pl.max_horizontal(ends))
    if columns[0].is_text or labels.as_number(x._positive) not in (0, 1):
        return unknown
    # Naming the default changes nothing: among labels 0 and 1, either may be absent.
    beyond = [x._tally(c.outside(0, 1))[1] for c in columns if c.dtype != pl.Boolean]
    return unknown & (pl.sum_horizontal(beyond) > 0).any() if beyond else None


UNKNOWN_POSITIVE = BuiltIn(
    "unknown_positive",
    group=_unknown_positive,
    detail=_some_labels,
    cause="does not have the positive class {positive}; its labels include {detail}",
    fix="Set positive to one of the labels, minding case and spaces.",
)


def _supports(x: Scores) -> pl.Expr:
    return x._totals().struct.field("classes").list.eval(pl.element().struct.field("positives"))


def _one_class(x: Scores) -> pl.Expr | None:
    if x._ranked is None:
        return None
    if x._two_class:
        totals = x._totals().struct
        return (totals.field("positives") == 0) | (totals.field("negatives") == 0)
    if x._options.get("average") == "micro":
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
    group=lambda x: None if x._two_class or not x._ranked else _supports(x).list.min() == 0,
    derived=True,
    keeps_value=True,
    cause="lacks a class that predicted has, so the average leaves that class out",
    fix="Use larger groups, or stratify the folds.",
)


def _absent_class(x: Labels) -> pl.Expr | None:
    undefined = x.counts._undefined_classes()
    return None if undefined is None else undefined > 0


ABSENT_CLASS = BuiltIn(
    "absent_class",
    group=_absent_class,
    derived=True,
    keeps_value=True,
    cause="has a class that is never predicted or never occurs, whose term counts as 0",
    fix="See class_report for the class, or use larger groups.",
)


def _commonest_share(x: Labels) -> pl.Expr:
    counts = x.counts
    return counts._max_classes(lambda c: c.tp + c.fn) / counts._sum_classes(lambda c: c.tp + c.fn)


CLASS_IMBALANCE = BuiltIn(
    "class_imbalance",
    group=lambda x: _commonest_share(x) > 0.9 + 1e-12,
    detail=_commonest_share,
    derived=True,
    keeps_value=True,
    cause="is over 90% one class, so always guessing it has accuracy {detail}",
    fix="Compare with naive_accuracy, or use balanced_accuracy, mcc or f_score.",
)
CLIPPED = BuiltIn(
    "clipped",
    column="predicted",
    rows=lambda x: x._hit < EPSILON,
    derived=True,
    keeps_value=True,
    cause="is certain and wrong in {rows}, so the loss reflects where it was clipped",
    fix="Keep probabilities away from 0 and 1, or use brier.",
)


def is_derived(rule: Rule) -> bool:
    return rule.derived if isinstance(rule, BuiltIn) else rule.rows is None


def standard(x: Inputs) -> Iterator[Rule]:
    """The rules that follow from a metric's kind and arguments."""
    ranked = isinstance(x, Relevance) or (isinstance(x, Scores) and type(x) is not Probabilities)
    ranked = ranked or x._options.get("cutoff") is not None
    for role in x._columns:
        yield missing_values(role)
        if not (role == "cutoff" or (role == "predicted" and ranked)):
            yield infinite_values(role)
    if "weight" in x._columns:
        yield NEGATIVE_WEIGHTS
    yield NO_ROWS
    if isinstance(x, Classified):
        yield from _for_labels(x)


def _for_labels(x: Classified) -> Iterator[Rule]:
    if x._classes or isinstance(x, Probabilities):
        yield NOT_PROBABILITIES
    if x._classes:
        yield UNLISTED_CLASS
    for role, column in x._labels.items():
        if role == "predicted" and x._options.get("ignores_predicted"):
            continue
        yield not_labels(role)
        if x._columns[role].is_text and not column.is_text:
            yield unlike_labels(role)
        if x._two_class and x._positive is None:
            yield not_binary(role)
    if x._positive is not None:
        yield UNKNOWN_POSITIVE
    yield from (ONE_CLASS, UNSEEN_CLASS) if isinstance(x, Scores) else (ABSENT_CLASS,)


def possible_flags(definition: Definition) -> list[str]:
    """The flags that a metric can raise, with any arguments."""
    kind = definition.kind
    averages = definition.multiclass == "average" or definition.name == "balanced_accuracy"
    flags = ["missing_values", "infinite_values", "negative_weights", "no_rows"]
    flags += [rule.flag for rule in definition.rules]
    if kind not in ("numbers", "relevance"):
        flags += ["not_labels", "not_binary", "unknown_positive", "not_probabilities"]
    flags += ["one_class"] * (kind == "scores") + ["absent_class"] * averages
    return list(dict.fromkeys([*flags, "out_of_domain", "zero_denominator"]))
