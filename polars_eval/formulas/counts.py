"""What the formula of a label metric sees: the cells of a confusion matrix."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl

CELLS = ("tp", "fp", "fn", "tn")
Price = float | pl.Expr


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

    def __post_init__(self) -> None:
        #: Set where the formula's result is a share of cases: the result, and the cases.
        self._proportion: tuple[pl.Expr, pl.Expr] | None = None
        #: Adds up a per-row price over the false alarms or the misses.
        self._sum_price: Callable[[str, pl.Expr], pl.Expr] | None = None

    @property
    def total(self) -> pl.Expr:
        """The weight of all cases."""
        return self.tp + self.fp + self.fn + self.tn

    def proportion(self, part: pl.Expr, rest: pl.Expr) -> pl.Expr:
        """`part / (part + rest)`. A metric that returns this gets Wilson's interval."""
        cases = part + rest
        self._proportion = (part / cases, cases)
        return self._proportion[0]

    def _priced(self, cell: str, price: Price) -> pl.Expr:
        if isinstance(price, pl.Expr) and self._sum_price:
            return self._sum_price(cell, price)
        count: pl.Expr = getattr(self, cell)
        return count * price

    def _sum_classes(self, term: Callable[[Counts], pl.Expr]) -> pl.Expr:
        return term(self) + term(self._flipped())

    def _max_classes(self, term: Callable[[Counts], pl.Expr]) -> pl.Expr:
        return pl.max_horizontal(term(self), term(self._flipped()))

    def _mean_classes(self, term: Callable[[Counts], pl.Expr]) -> pl.Expr:
        """The mean over the classes seen. An undefined term counts as 0."""
        self._averaged = term

        def seen(c: Counts) -> pl.Expr:
            return (c.tp + c.fp + c.fn > 0).cast(pl.Float64)

        total = self._sum_classes(lambda c: term(c).fill_nan(0.0) * seen(c))
        return total / self._sum_classes(seen)

    def _undefined_classes(self) -> pl.Expr | None:
        """How many terms `_mean_classes` counted as 0."""
        term = getattr(self, "_averaged", None)
        if term is None:
            return None
        return self._sum_classes(
            lambda c: (term(c).is_nan() & (c.tp + c.fp + c.fn > 0)).cast(pl.Float64)
        )

    def _flipped(self) -> Counts:
        return Counts(tp=self.tn, fp=self.fn, fn=self.fp, tn=self.tp)


class ClassCounts(Counts):
    """Counts for an open set of classes, held as one list per group so the query stays small.

    Its own cells are the sums over the classes, which is what a micro average is made of.
    """

    def __init__(self, classes: pl.Expr, rows: Any = None) -> None:
        self._list = classes
        #: The inputs that the counts were made from.
        self._rows = rows
        self._each = Counts(*(pl.element().struct.field(cell) for cell in CELLS))
        super().__init__(*(classes.list.agg(getattr(self._each, c).sum()) for c in CELLS))

    def _sum_classes(self, term: Callable[[Counts], pl.Expr]) -> pl.Expr:
        return self._list.list.agg(term(self._each).sum())

    def _max_classes(self, term: Callable[[Counts], pl.Expr]) -> pl.Expr:
        return self._list.list.agg(term(self._each).max())
