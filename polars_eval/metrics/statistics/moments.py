"""The statistic behind the interval of a formula of sums."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.metrics.statistics.base import Groups, Kernel, Mergeable, PerGroup

#: The terms and their squares that the kernel takes.
MOST_COORDINATES = 10


@dataclass(frozen=True, eq=False)
class CoMoments(Kernel, Mergeable):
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

    def _called(
        self, groups: Groups, inputs: Sequence[pl.Expr], weight: pl.Expr | None, *, merge: bool
    ) -> PerGroup:
        options = {**self.options, "merge": merge}
        found = plugin.by_group(
            groups.rows, groups.keys, self.kind, inputs, weight, options, self.name
        )
        return found.with_columns(pl.col(self.name).struct.field("state").alias(self.name))

    def state(self, groups: Groups, bits: int) -> PerGroup:
        return self._called(groups, self.inputs, self.weight, merge=False)

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        return self._called(groups, [pl.col(self.name)], None, merge=True)
