"""The statistics that need no order: sums, moments and extremes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.program import Program
from polars_eval.metrics.statistics.base import (
    Groups,
    Mergeable,
    PerGroup,
    Smooth,
    Tallied,
    Tally,
    Term,
    TermSums,
)


def _unless_all_null(value: pl.Expr, term: int, program: Program, tally: Tally) -> pl.Expr:
    return pl.when(tally("rare", program.step("is_null", term)) < pl.col("rows")).then(value)


class RowCount(Mergeable, Smooth, Tallied):
    """Every row of the group, used or not."""

    kind = "rows"

    def aggregate(self) -> pl.Expr:
        (column,) = self.inputs
        # Polars has the group's length at hand, but an expression may have another.
        return (pl.len() if column.meta.is_column() else column.len()).cast(pl.Float64)

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        return pl.col("rows")


class Total(Mergeable, Smooth, Tallied):
    """The weight of the rows that are used."""

    kind = "total"

    @property
    def may_overflow(self) -> bool:
        return self.weight is not None

    def aggregate(self) -> pl.Expr:
        return self.inputs[0].sum().cast(pl.Float64)

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        return tally("sum", program.register(self.inputs[0]))


@dataclass(frozen=True, eq=False)
class Sum(Mergeable, Smooth, Tallied):
    kind = "sum"

    @property
    def term(self) -> pl.Expr:
        return self.inputs[0]

    @property
    def may_overflow(self) -> bool:
        return True

    def aggregate(self) -> pl.Expr:
        return (
            (self.term if self.weight is None else self.term * self.weight).sum().cast(pl.Float64)
        )

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        term = program.register(self.term)
        if self.weight is not None:
            term = program.step("binary", "multiply", term, self._weight_in(program))
        return tally("sum", term)

    def terms(self) -> Sequence[Term]:
        return [Term(self.inputs[0].cast(pl.Float64).fill_null(0.0))]

    def from_sums(self, total: Any, sums: Sequence[TermSums]) -> Any:
        return sums[0].first + sums[0].origin * total


class Count(Sum):
    """The sum of a condition. It stays in bits, which add up faster."""

    @property
    def may_overflow(self) -> bool:
        return self.weight is not None


class Variance(Mergeable, Smooth, Tallied):
    """Its state has the mean as a `shift` from one of the values, the `origin`.

    The mean itself would lose the digits that matter under a large offset. The origin is the
    heaviest row's, whose distance must come out exactly where its weight dwarfs the others.
    """

    kind = "variance"
    PARTS = ("weight", "origin", "shift", "squares")

    @property
    def may_overflow(self) -> bool:
        return True

    def _moments(self) -> tuple[pl.Expr, pl.Expr, pl.Expr, pl.Expr]:
        """Each row's weight, the origin, the shift, and each row's distance from the mean."""
        (term,) = self.inputs
        used = term.is_not_null().cast(pl.Float64)
        weight = used if self.weight is None else used * self.weight
        origin = term.min() if self.weight is None else term.max_by(weight)
        shift = (weight * (term - origin)).sum() / weight.sum()
        return weight, origin, shift, term - origin - shift

    def aggregate(self) -> pl.Expr:
        if self.weight is None:
            # Polars' own streams.
            return self.inputs[0].var(ddof=0)
        weight, _, _, distance = self._moments()
        return (weight * distance**2).sum() / weight.sum()

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        term = program.register(self.inputs[0])
        value = tally("variance", term, self._weight_in(program))
        return _unless_all_null(value, term, program, tally) if self.weight is None else value

    def state(self, groups: Groups, bits: int) -> PerGroup:
        weight, origin, shift, distance = self._moments()
        squares = (weight * distance**2).sum()
        return pl.struct(weight=weight.sum(), origin=origin, shift=shift, squares=squares)

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        weight, origin, shift, squares = map(pl.col(self.name).struct.field, self.PARTS)
        means = pl.when(weight != 0).then(origin - origin.min() + shift)
        mean = (weight * means).sum() / weight.sum()
        squares = squares.sum() + (weight * (means - mean) ** 2).sum()
        return pl.struct(weight=weight.sum(), origin=origin.min(), shift=mean, squares=squares)

    def finish(self) -> pl.Expr:
        state = pl.col(self.name).struct
        return state.field("squares") / state.field("weight")

    def terms(self) -> Sequence[Term]:
        (term,) = self.inputs
        values = Term(term.fill_null(0.0), squared=True)
        # A user's term may be null in rows that are used, and those are then no part of it.
        return [values] if self.label else [values, Term(term.is_null().cast(pl.Float64))]

    def from_sums(self, total: Any, sums: Sequence[TermSums]) -> Any:
        origin, first, second = sums[0]
        if len(sums) > 1:
            absent = sums[1].first + sums[1].origin * total
            first, second = first + origin * absent, second - origin**2 * absent
            total = total - absent
        return second / total - (first / total) ** 2


@dataclass(frozen=True, eq=False)
class Extreme(Mergeable, Tallied):
    largest: bool = field(kw_only=True)

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "max" if self.largest else "min"

    @property
    def options(self) -> dict[str, Any]:
        return {"largest": self.largest}

    @property
    def may_overflow(self) -> bool:
        return True

    def _of(self, values: pl.Expr) -> pl.Expr:
        return values.max() if self.largest else values.min()

    def aggregate(self) -> pl.Expr:
        return self._of(self.inputs[0])

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        term = program.register(self.inputs[0])
        return _unless_all_null(tally(self.kind, term), term, program, tally)

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        return self._of(pl.col(self.name))

    def resample(self, layout: plugin.Layout, weight: pl.Expr | None) -> pl.Expr:
        end = layout.call("quantile", self.inputs, weight, {"level": float(self.largest)})
        return end.struct.field("value")
