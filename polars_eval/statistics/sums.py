"""The statistics that Polars itself aggregates: sums, moments and extremes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.statistics.base import Groups, Mergeable, PerGroup, Smooth


class RowCount(Mergeable, Smooth):
    """Every row of the group, used or not."""

    kind = "rows"

    def aggregate(self) -> pl.Expr:
        (column,) = self.inputs
        # Polars has the group's length at hand, but an expression may have another.
        return (pl.len() if column.meta.is_column() else column.len()).cast(pl.Float64)

    def from_sums(self, sums: Any, total: Any) -> Any:
        return total


class Total(Mergeable, Smooth):
    """The weight of the rows that are used."""

    kind = "total"

    @property
    def may_overflow(self) -> bool:
        return self.weight is not None

    def aggregate(self) -> pl.Expr:
        return self.inputs[0].sum().cast(pl.Float64)

    def from_sums(self, sums: Any, total: Any) -> Any:
        return total


class Sum(Mergeable, Smooth):
    kind = "sum"

    @property
    def may_overflow(self) -> bool:
        return True

    def aggregate(self) -> pl.Expr:
        (term,) = self.inputs
        return (term if self.weight is None else term * self.weight).sum().cast(pl.Float64)

    def terms(self) -> Sequence[pl.Expr]:
        return self.inputs

    def from_sums(self, sums: Any, total: Any) -> Any:
        return sums[0]


class Count(Sum):
    """The sum of a condition. It stays in bits, which add up faster."""

    @property
    def may_overflow(self) -> bool:
        return self.weight is not None


class Variance(Mergeable, Smooth):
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

    def terms(self) -> Sequence[pl.Expr]:
        distance = self._moments()[3]
        return distance, distance**2

    def from_sums(self, sums: Any, total: Any) -> Any:
        return sums[1] / total - (sums[0] / total) ** 2


@dataclass(frozen=True, eq=False)
class Extreme(Mergeable):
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

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        return self._of(pl.col(self.name))

    def resample(self, layout: plugin.Layout, weight: pl.Expr | None) -> pl.Expr:
        end = layout.call("quantile", self.inputs, weight, {"level": float(self.largest)})
        return end.struct.field("value")
