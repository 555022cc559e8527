"""The statistics that need each group's rows in order."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import polars as pl

from polars_eval.core import plugin
from polars_eval.metrics.statistics.base import Groups, Kernel, Mergeable, PerGroup

#: What to assume of the scores inside a bin of a histogram.
Order = Literal["tied", "best", "worst"]


class Measure(NamedTuple):
    """One of `kernels/src/ranking/measures.rs`."""

    name: str
    at: float | None = None

    @property
    def field(self) -> str:
        return self.name if self.at is None else f"{self.name} {self.at!r}"

    @property
    def argument(self) -> tuple[str, dict[str, Any]]:
        return self.field, {"name": self.name} | ({} if self.at is None else {"at": self.at})

    @property
    def squares(self) -> list[str]:
        """The fields with the sums of its squared influences."""
        return [f"{self.name} squares of {each}" for each in ("negatives", "positives")]


@dataclass(frozen=True, eq=False)
class Sorted(Kernel):
    """Of a label and scores. Gives the weight of `positives` and `negatives`, and each measure."""

    #: Everything that is read off its one sort.
    measures: tuple[Measure, ...] = field(default=(), kw_only=True)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**self.options, "measures": [measure.argument for measure in self.measures]}

    def including(self, other: Self) -> Self:
        return replace(self, measures=tuple(dict.fromkeys(self.measures + other.measures)))


@dataclass(frozen=True, eq=False)
class Ranks(Sorted, Mergeable):
    """Of two classes. Rows are sorted exactly; the state is a histogram of the scores."""

    kind = "ranks"
    PARTS = ("low", "high", "positives", "negatives")
    #: The measures whose `squares` are read off the sort as well. Any weights count cases.
    squared: tuple[Measure, ...] = field(default=(), kw_only=True)

    @property
    def arguments(self) -> dict[str, Any]:
        return {**super().arguments, "squares": [(m.squares, m.name) for m in self.squared]}

    def including(self, other: Self) -> Self:
        squared = tuple(dict.fromkeys(self.squared + other.squared))
        return replace(super().including(other), squared=squared)

    @property
    def is_differentiable(self) -> bool:
        return set(self.measures) <= {Measure("area", 1.0), Measure("average_precision")}

    @property
    def histogram(self) -> list[pl.Expr]:
        """The lists of a state."""
        return [*map(pl.col(self.name).struct.field, self.PARTS)]

    def _binned(self, groups: Groups, kernel: str, inputs: Any, weight: Any, bits: int) -> PerGroup:
        found = plugin.by_group(
            groups.rows, groups.keys, kernel, inputs, weight, {"bits": bits}, self.name
        )
        return found.with_columns(pl.struct(self.histogram).alias(self.name))

    def state(self, groups: Groups, bits: int) -> PerGroup:
        return self._binned(groups, "histogram", self.inputs, self.weight, bits)

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        return self._binned(groups, "merge_histograms", self.histogram, None, bits)

    def unpacked(self, states: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
        """`actual`, `predicted` and `weight` of each class in each bin, scored at the bin's lowest.

        The counts at such a score are exactly those of the real rows.
        """
        named = dict(zip(self.PARTS, self.histogram, strict=True))
        del named["high"]
        bins = states.select(*keys, **named).explode(*named, empty_as_null=False)
        sides = (
            bins.select(*keys, actual=label, predicted="low", weight=side)
            for label, side in [(True, "positives"), (False, "negatives")]
        )
        return pl.concat(sides).filter(pl.col("weight") > 0)

    def finish(self, order: Order = "tied") -> pl.Expr:
        arguments = {**self.arguments, "order": order}
        return plugin.call("binned_ranks", self.histogram, arguments, elementwise=True)


@dataclass(frozen=True, eq=False)
class ClassRanks(Sorted):
    """Of each row's class and a score for each class. Gives `classes`, a list of such results."""

    kind = "class_ranks"
    unmergeable = "it ranks many classes; name one with positive=..."
    pairing: Literal["rest", "balanced", "pairs", "pooled"] = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"pairing": self.pairing}


@dataclass(frozen=True, eq=False)
class Curve(Sorted):
    """As `Ranks`, with the lists `cutoff`, `tp` and `fp`."""

    kind = "curve"
    #: Falling. Without them it takes every score.
    cutoffs: tuple[float, ...] | None = field(default=None, kw_only=True)
    #: The shape to keep, and the most points.
    thin: tuple[str, int] | None = field(default=None, kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"cutoffs": self.cutoffs, "thin": self.thin}


class RankedList(Sorted):
    """Of a grade, a score and perhaps whether it counts. Gives measures of `ranking/list.rs`."""

    kind = "ranked_list"
    unmergeable = "it ranks the items of one list"


@dataclass(frozen=True, eq=False)
class Quantile(Kernel):
    """Gives `value`."""

    kind = "quantile"
    unmergeable = "a quantile needs every row"
    level: float = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"level": self.level}
