"""What the formula of a label metric sees: the cells of a confusion matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.metrics.formulas.definition import MetricSpec

CELLS = ("tp", "fp", "fn", "tn")
_PROPORTION = "proportion of cases"


@dataclass
class Counts:
    """The weight of each outcome, for the positive class against the rest.

    `tp` and `tn` are the positives and negatives called rightly; `fp` are false alarms and `fn`
    are misses. Each is an expression with one value per group.
    """

    tp: pl.Expr
    fp: pl.Expr
    fn: pl.Expr
    tn: pl.Expr

    @property
    def total(self) -> pl.Expr:
        """The weight of all cases."""
        return self.tp + self.fp + self.fn + self.tn

    def proportion(self, part: pl.Expr, rest: pl.Expr) -> pl.Expr:
        """`part / (part + rest)`. A metric that returns this gets Wilson's interval."""
        return proportion(part, rest)


def proportion(part: pl.Expr, rest: pl.Expr) -> pl.Expr:
    return (part / (part + rest)).alias(_PROPORTION)


def cases_of(value: pl.Expr) -> pl.Expr | None:
    """Where `value` is what `proportion` returned, the weight of its cases."""
    inner = value.meta.pop()
    if len(inner) == 1 and value.meta.eq(inner[0].alias(_PROPORTION)):
        cases, _ = inner[0].meta.pop()
        return cases
    return None


@dataclass
class Confusion(Counts):
    """Counts as built-in formulas see them: of two classes, each against the other."""

    #: Adds up a price for each row over the false alarms or the misses.
    sum_price: Callable[[str, pl.Expr], pl.Expr] | None = None
    #: In a table of many cutoffs, that of each row.
    cutoff: pl.Expr | None = None

    @staticmethod
    def of(cell: Callable[[str], pl.Expr]) -> Confusion:
        return Confusion(cell("tp"), cell("fp"), cell("fn"), cell("tn"))

    @property
    def flipped(self) -> Confusion:
        return Confusion(tp=self.tn, fp=self.fn, fn=self.fp, tn=self.tp)

    @property
    def is_seen(self) -> pl.Expr:
        return self.tp + self.fp + self.fn > 0

    def priced(self, cell: str, price: float | pl.Expr) -> pl.Expr:
        if isinstance(price, pl.Expr) and self.sum_price:
            return self.sum_price(cell, price)
        count: pl.Expr = getattr(self, cell)
        return count * price

    def sum_classes(self, term: Term) -> pl.Expr:
        return term(self) + term(self.flipped)

    def max_classes(self, term: Term) -> pl.Expr:
        return pl.max_horizontal(term(self), term(self.flipped))

    def mean_classes(self, term: Term, weight: Term | None = None) -> pl.Expr:
        """The mean over the classes seen whose term is defined."""

        def share(c: Confusion) -> pl.Expr:
            counts = (c.is_seen & term(c).is_not_nan()).cast(pl.Float64)
            return counts if weight is None else counts * weight(c)

        return self.sum_classes(lambda c: term(c).fill_nan(0.0) * share(c)) / self.sum_classes(
            share
        )

    def has_undefined(self, term: Term) -> pl.Expr:
        """Whether `mean_classes` leaves out a class that occurs, or has only one that does.

        A label that is predicted and never occurs is no class, and only takes from the others.
        """

        def count(condition: Term) -> pl.Expr:
            return self.sum_classes(lambda c: condition(c).cast(pl.Float64))

        lacking = count(lambda c: term(c).is_nan() & (c.tp + c.fn > 0))
        is_alone = count(lambda c: c.tp + c.fn > 0) < 2
        return (lacking > 0) | (is_alone & (count(lambda c: term(c).is_nan() & c.is_seen) > 0))


Term = Callable[[Confusion], pl.Expr]


class ClassConfusion(Confusion):
    """For an open set of classes, held as one list per group so that the query stays small.

    Its own cells are the sums over the classes, which is what a micro average is made of.
    """

    def __init__(self, classes: pl.Expr, inputs: Any) -> None:
        self.classes = classes
        #: The `Labels` that were counted.
        self.inputs = inputs
        #: The counts of one class, inside the list.
        self.each = Confusion.of(pl.element().struct.field)
        self.tp, self.fp, self.fn, self.tn = (
            classes.list.agg(getattr(self.each, cell).sum()) for cell in CELLS
        )

    def sum_classes(self, term: Term) -> pl.Expr:
        return self.classes.list.agg(term(self.each).sum())

    def max_classes(self, term: Term) -> pl.Expr:
        return self.classes.list.agg(term(self.each).max())


def of_one_class(metric: MetricSpec) -> Term:
    definition, arguments = metric.definition, metric.arguments

    def term(c: Confusion) -> pl.Expr:
        given = c if definition.built_in else Counts(c.tp, c.fp, c.fn, c.tn)
        return definition.formula(given, **arguments)

    return term


def averaged_term(metric: MetricSpec) -> Term | None:
    """What each class adds to a macro or weighted average."""
    return of_one_class(metric) if metric.options.get("average") in ("macro", "weighted") else None


def from_counts(metric: MetricSpec, counts: Confusion) -> pl.Expr:
    """A label metric's formula, averaged over the classes if that was asked for."""
    term, average = of_one_class(metric), metric.options.get("average")
    if average is None:
        return term(counts)
    if averaged_term(metric) is None:
        # A case is counted once per class in a micro average, so this is no share of cases.
        return term(Confusion(counts.tp, counts.fp, counts.fn, counts.tn)).alias(metric.name)
    return counts.mean_classes(term, None if average == "macro" else lambda c: c.tp + c.fn)
