"""The statistic behind the interval of a formula of sums."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.program import Program
from polars_eval.metrics.statistics.base import Groups, Mergeable, PerGroup, Tallied, Tally
from polars_eval.metrics.statistics.scan import scanned

#: The terms and their squares that the kernel takes.
MOST_COORDINATES = 10


@dataclass(frozen=True, eq=False)
class CoMoments(Mergeable, Tallied):
    """Of some terms. See `kernels/src/counting/comoments.rs` for the list that is its state."""

    kind = "comoments"
    squared: tuple[bool, ...] = field(kw_only=True)
    #: Whether a row is one case with a weight. Otherwise any weight counts cases.
    case_weights: bool = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"squared": self.squared, "case_weights": self.case_weights}

    @property
    def width(self) -> int:
        """The number of coordinates, from the constant on."""
        return 1 + self.case_weights + len(self.squared) + sum(self.squared)

    @property
    def products(self) -> list[tuple[int, ...]]:
        """The four coordinates of each sum, in the order of the state."""
        return list(combinations_with_replacement(range(self.width), 4))

    def tallied(self, program: Program, tally: Tally) -> pl.Expr:
        terms = tuple(map(program.register, self.inputs))
        return tally("co_moments", terms, self._weight_in(program), self.squared, self.case_weights)

    def by_group(self, groups: Groups) -> PerGroup:
        return scanned(groups, [self])

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        states = [pl.col(self.name)]
        found = plugin.by_group(
            groups.rows, groups.keys, "merge_comoments", states, None, self.options, self.name
        )
        return found.with_columns(pl.col(self.name).struct.field("state").alias(self.name))
