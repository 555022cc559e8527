"""What a formula sees: rows to write terms in, and aggregates that hide weights and nulls."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core.columns import ClassColumns, Column, Fault
from polars_eval.core.errors import InputError, need_number
from polars_eval.core.statistics import Kind, Statistic, Statistics


class Inputs:
    """The inputs of a metric, as its formula sees them.

    `actual` and `predicted` are expressions with a value per row. The methods aggregate such
    expressions over a group, applying `weight` and `missing`, and the formula combines the results.
    """

    actual: pl.Expr
    predicted: pl.Expr
    #: What a scaled error divides by, for its rules.
    _scale: pl.Expr

    def __init__(
        self,
        statistics: Statistics,
        actual: Column,
        predicted: Column | ClassColumns,
        options: dict[str, Any],
    ) -> None:
        self._statistics = statistics
        self._options = options
        self._classes = predicted if isinstance(predicted, ClassColumns) else None
        #: Every column that the metric reads, by role.
        self._columns = {
            "actual": actual,
            "predicted": predicted.total if isinstance(predicted, ClassColumns) else predicted,
            **{role: value for role, value in options.items() if isinstance(value, Column)},
        }
        for role, column in self._columns.items():
            if role not in ("actual", "predicted", "order_by"):
                column.need_numbers(role)
        for column in self._classes.columns if self._classes else ():
            column.need_numbers("predicted")
        #: Set where the formula's result is a share of cases: the result, and the cases.
        self._proportion: tuple[pl.Expr, pl.Expr] | None = None
        self._read()

    def _read(self) -> None:
        if self._classes:
            raise InputError(
                "predicted is a mapping of class probabilities, but this metric takes one column."
            )
        for role in ("actual", "predicted"):
            self._columns[role].need_numbers(role)
        self.actual = self._columns["actual"].number
        self.predicted = self._columns["predicted"].number

    @property
    def error(self) -> pl.Expr:
        """`predicted - actual`."""
        return self.predicted - self.actual

    def sum(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of `term` over the group."""
        return self._add("sum", term.cast(pl.Float64))

    def mean(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean of `term`."""
        return self.sum(term) / self.total

    def variance(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean squared distance of `term` from its mean."""
        return self._add("variance", term.cast(pl.Float64))

    def min(self, term: pl.Expr) -> pl.Expr:
        """The least value of `term`."""
        return self._add("min", term.cast(pl.Float64))

    def max(self, term: pl.Expr) -> pl.Expr:
        """The greatest value of `term`."""
        return self._add("max", term.cast(pl.Float64))

    def quantile(self, term: pl.Expr, level: float) -> pl.Expr:
        """The value of `term` with `level` of the weight below it; a midpoint where two have."""
        level = need_number("level", level, 0, 1)
        return self._add("quantile", term.cast(pl.Float64), level=level).struct.field("value")

    @property
    def total(self) -> pl.Expr:
        """The weight of the group, which is its number of rows when there are no weights."""
        if self._used is None:
            return self._rows
        weight = self._used if self._weight is None else self._weight
        return self._statistics.add(Statistic("total", [weight], self._weight))

    def _count(self, condition: pl.Expr) -> pl.Expr:
        """As `sum`, but leaves a Boolean as bits, which add up faster."""
        return self._add("sum", condition)

    def _add(self, kind: Kind, *terms: pl.Expr, **options: Any) -> pl.Expr:
        masked = [self._mask(term) for term in terms]
        return self._statistics.add(Statistic(kind, masked, self._weight, options))

    def _mask(self, term: pl.Expr) -> pl.Expr:
        return term if self._used is None else pl.when(self._used).then(term)

    def _tally(self, fault: Fault, *, complete: bool = True) -> tuple[pl.Expr, pl.Expr]:
        """The used rows that meet a condition, and their number.

        NaN compares as larger than any number, so rows with missing values are kept out.
        """
        rows = fault.rows & ~self._incomplete if complete else fault.rows
        rows = rows if self._used is None else rows & self._used
        return rows, self._statistics.add(Statistic("tally", [rows], suspect=fault))

    @cached_property
    def _incomplete(self) -> pl.Expr:
        return pl.any_horizontal(column.missing.rows for column in self._columns.values())

    @property
    def _drops(self) -> bool:
        return self._options.get("missing") == "drop"

    @cached_property
    def _absences(self) -> list[Fault]:
        """The reasons for which a row may be left out."""
        faults = [column.missing for column in self._columns.values()] if self._drops else []
        if weight := self._columns.get("weight"):
            least = 1.0 if weight.is_whole else 1e-37
            faults.append(weight.fault(weight.number.eq_missing(0.0), least, float("inf")))
        return faults

    @cached_property
    def _used(self) -> pl.Expr | None:
        absent = [fault.rows for fault in self._absences]
        return ~pl.any_horizontal(absent) if absent else None

    @cached_property
    def _weight(self) -> pl.Expr | None:
        weight = self._columns.get("weight")
        return None if weight is None else self._mask(weight.number)

    @property
    def _rows(self) -> pl.Expr:
        return self._statistics.add(Statistic("rows", [self._columns["actual"].raw]))

    @cached_property
    def _n(self) -> pl.Expr:
        """The number of rows used."""
        n, earlier = self._rows, None
        for fault in self._absences:
            rows = fault.rows if earlier is None else fault.rows & ~earlier
            n = n - self._statistics.add(Statistic("tally", [rows], suspect=fault))
            earlier = fault.rows if earlier is None else earlier | fault.rows
        return n


class Relevance(Inputs):
    """Graded actuals, and scores that are only ranked."""

    def _discounted_gain(self, score: pl.Expr, depth: float) -> pl.Expr:
        return self._add("gain", self.actual, score, depth=depth).struct.field("value")
