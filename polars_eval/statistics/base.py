"""The aggregates that formulas are written in.

A metric is a formula over a few statistics of a group. An expression computes them in place, a
frame query in one table, the bootstrap for each resample, and a summary merges them. The formula
is the same in all four.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.core.columns import Fault
from polars_eval.core.plugin import AGGREGATED

Kind: TypeAlias = Literal[
    "rows",  # every row of the group, used or not
    "tally",  # rows that meet a rare condition
    "labels",  # some labels of the frame, for messages
    "total",  # the weight of the rows used
    "sum",
    "variance",
    "min",
    "max",
    "classes",
    "class_ranks",
    "curve",
    "gain",
    "quantile",
    "ranks",
]
KERNELS = ("classes", "class_ranks", "curve", "gain", "quantile", "ranks")


@dataclass(eq=False)
class Statistic:
    kind: Kind
    #: Null in the rows that are left out.
    inputs: Sequence[pl.Expr] = ()
    weight: pl.Expr | None = None
    options: dict[str, Any] = field(default_factory=dict)
    #: For a tally: a cheaper condition that its rows also meet.
    suspect: Fault | None = None
    #: For the ranking kernels: everything that is read off their one sort.
    measures: list[dict[str, Any]] = field(default_factory=list)
    name: str = ""
    #: Who first asked for it. Summaries store it under this, so it must not change.
    address: str = ""

    @property
    def kernel_options(self) -> dict[str, Any]:
        return {**self.options, "measures": self.measures}

    def same(self, other: Statistic) -> bool:
        if (self.kind, self.options, len(self.inputs)) != (
            other.kind,
            other.options,
            len(other.inputs),
        ):
            return False
        pairs = zip((*self.inputs, self.weight), (*other.inputs, other.weight), strict=True)
        return all(a is b or (a is not None and b is not None and a.meta.eq(b)) for a, b in pairs)

    def aggregate(self) -> pl.Expr:
        if self.kind in KERNELS:
            return AGGREGATED.call(self.kind, self.inputs, self.weight, self.kernel_options)
        term, weight = self.inputs[0], self.weight
        if self.kind == "min":
            return term.min()
        if self.kind == "max":
            return term.max()
        if self.kind == "variance":
            if weight is None:
                return term.var(ddof=0)
            # Taking the first value off first keeps the mean exact under a large offset.
            term = term - term.drop_nulls().first()
            centred = term - (weight * term).sum() / weight.sum()
            return (weight * centred * centred).sum() / weight.sum()
        if self.kind == "rows":
            return term.len().cast(pl.Float64)
        if self.kind == "total":
            return term.sum().cast(pl.Float64)
        return (term if weight is None else term * weight).sum().cast(pl.Float64)


class Statistics:
    """The statistics of one query. Asking for the same one twice computes it once."""

    def __init__(
        self,
        refer: Callable[[Statistic], pl.Expr] = lambda statistic: pl.col(statistic.name),
        keys: Sequence[str] | None = None,
    ) -> None:
        self.all: list[Statistic] = []
        #: Each request in order, repeats included.
        self.requests: list[Statistic] = []
        #: Group-level values that rows refer to, added as columns before aggregating.
        self.windows: dict[str, pl.Expr] = {}
        #: Leads every address.
        self.owner = ""
        self._scope = ""
        self._asked: Counter[str] = Counter()
        self._alike: dict[tuple[str, ...], list[Statistic]] = {}
        self._refer = refer
        self._keys = keys

    @property
    def sees_frame(self) -> bool:
        """False for an expression, which sees one group."""
        return self._keys is not None

    def enter(self, *scope: str) -> None:
        self._scope = "/".join((self.owner, *scope))

    def register(self, wanted: Statistic) -> Statistic:
        roots = (name for term in wanted.inputs for name in term.meta.root_names())
        alike = self._alike.setdefault((wanted.kind, *roots), [])
        statistic = next((known for known in alike if known.same(wanted)), wanted)
        self._asked[self._scope] += 1
        if statistic is wanted:
            statistic.name = f"statistic{len(self.all)}"
            statistic.address = f"{self._scope}/{wanted.kind}{self._asked[self._scope]}"
            alike.append(statistic)
            self.all.append(statistic)
        self.requests.append(statistic)
        return statistic

    def refer(self, statistic: Statistic) -> pl.Expr:
        return self._refer(statistic)

    def add(self, statistic: Statistic) -> pl.Expr:
        return self.refer(self.register(statistic))

    def per_row(self, aggregation: pl.Expr) -> pl.Expr:
        """A group's value, for use in each of its rows."""
        if self._keys is None:
            return aggregation
        window = aggregation.over(self._keys) if self._keys else aggregation
        names = (name for name, known in self.windows.items() if known.meta.eq(window))
        name = next(names, f"window{len(self.windows)}")
        self.windows[name] = window
        return pl.col(name)
