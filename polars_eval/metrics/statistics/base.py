"""What every statistic can do, and what only some can.

A metric is a formula over a few statistics of a group. An expression computes them in place, a
frame query in one table, the bootstrap for each resample, and a summary merges them. The formula
is the same in all four.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.program import Program

#: A value for each group: an aggregation, or a table of the sorted keys and that one column.
PerGroup: TypeAlias = pl.Expr | pl.LazyFrame


@dataclass(frozen=True)
class Groups:
    """Rows, and the columns that divide them."""

    rows: pl.LazyFrame
    keys: Mapping[str, pl.DataType]
    #: The number of rows, where they are in memory and the result is wanted at once.
    held: int | None = None


@dataclass(frozen=True, eq=False)
class Statistic:
    #: Null in the rows that are left out.
    inputs: tuple[pl.Expr, ...]
    weight: pl.Expr | None = None
    #: What it is of, such as "absolute_error". A term without one is known by what it computes.
    label: str | None = field(default=None, kw_only=True)
    #: Its column in one query.
    name: str = field(default="", kw_only=True)

    kind: ClassVar[str]
    #: Ends "... cannot be merged:", for a statistic that is not `Mergeable`.
    unmergeable: ClassVar[str] = "it needs every row"

    @property
    def options(self) -> dict[str, Any]:
        """What decides its value, beside its inputs and weight."""
        return {}

    @property
    def may_overflow(self) -> bool:
        """Whether it is a float that finite rows can make infinite or NaN."""
        return False

    @property
    def is_differentiable(self) -> bool:
        """Whether each row has an influence on it, which gives a standard error in closed form."""
        return False

    def same(self, other: Statistic) -> bool:
        if type(self) is not type(other) or self.options != other.options:
            return False
        ours, theirs = (*self.inputs, self.weight), (*other.inputs, other.weight)
        return len(ours) == len(theirs) and all(
            a is b or (a is not None and b is not None and a.meta.eq(b))
            for a, b in zip(ours, theirs, strict=True)
        )

    def including(self, other: Self) -> Self:
        """One statistic that serves both this request and another that is the `same`."""
        return self

    def aggregate(self) -> pl.Expr:
        """As an aggregation, in any context."""
        raise NotImplementedError

    def by_group(self, groups: Groups) -> PerGroup:
        return self.aggregate()

    def resample(self, layout: plugin.Layout, weight: pl.Expr | None) -> pl.Expr:
        """Its value on each resample of `layout`. A `Smooth` statistic has no need of this."""
        raise NotImplementedError


class Mergeable(Statistic):
    """Its state is one column, which by default is its value."""

    def state(self, groups: Groups, bits: int) -> PerGroup:
        """From rows. `bits` is log2 of the resolution of a histogram."""
        return self.by_group(groups)

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        """From rows that each hold a state."""
        return pl.col(self.name).sum()

    def finish(self) -> pl.Expr:
        """The value of a state."""
        return pl.col(self.name)


#: Asks for a tally of `kernels/src/summing/tallies.rs`, by kind and registers, and gives its value.
Tally: TypeAlias = Callable[..., pl.Expr]


class Tallied(Statistic):
    """The kernel can add it up too, which is faster for rows in memory."""

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        """What `aggregate` would give."""
        raise NotImplementedError

    def _weight_in(self, program: Program) -> int:
        return program.constant(1) if self.weight is None else program.register(self.weight)


class Term(NamedTuple):
    """What a `Smooth` statistic sums: a float for each row, before the weight."""

    values: pl.Expr
    #: Whether it sums the squares too.
    squared: bool = False


class TermSums(NamedTuple):
    """Arrays of the weighted sums of a term's distance from `origin`, and of its square."""

    origin: Any
    first: Any
    second: Any = None


class Smooth(Statistic):
    """A smooth function of weighted sums, which is what resampling and influence need of it."""

    @property
    def is_differentiable(self) -> bool:
        return True

    def terms(self) -> Sequence[Term]:
        return ()

    def from_sums(self, total: Any, sums: Sequence[TermSums]) -> Any:
        """Its value, from an array of the weight and the sums of each of `terms`."""
        return total


class Kernel(Statistic):
    """Computed by the plugin function of the name `kind`, which gives a struct."""

    @property
    def arguments(self) -> dict[str, Any]:
        return self.options

    def aggregate(self) -> pl.Expr:
        return plugin.AGGREGATED.call(self.kind, self.inputs, self.weight, self.arguments)

    def by_group(self, groups: Groups) -> PerGroup:
        return plugin.by_group(
            groups.rows, groups.keys, self.kind, self.inputs, self.weight, self.arguments, self.name
        )

    def resample(self, layout: plugin.Layout, weight: pl.Expr | None) -> pl.Expr:
        return layout.call(self.kind, self.inputs, weight, self.arguments)
