"""The readings of a batch, with each group divided by further columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.analyses.features import identifier, literal
from polars_eval.gates.batch import Batch
from polars_eval.gates.keys import Key
from polars_eval.gates.readings import Reading, Readings, gather
from polars_eval.gates.windows import Window
from polars_eval.inference.units import numbered


@dataclass(frozen=True)
class GatedSegment:
    #: Its value in each of the columns, and that in words.
    key: Key
    condition: str
    rows: int
    reading: Reading

    @property
    def value(self) -> float:
        return math.nan if self.reading.estimate is None else self.reading.estimate


@dataclass(frozen=True, eq=False)
class Segmented:
    batch: Batch
    columns: Sequence[str]
    #: Refuses the number of segments of the most divided group, if that is too many.
    need_few: Callable[[int], None] | None = None
    #: Whether all windows are taken together.
    pooled: bool = False

    @cached_property
    def _readings(self) -> Readings:
        scores = self.batch.scores(pooled=self.pooled, within=self.columns)
        if self.need_few:
            groups, slots = scores.sample.group_keys, scores.sample.study.plan.slots
            wholes = slots[: len(self.batch.keys(pooled=self.pooled))]
            self.need_few(int(np.bincount(numbered(groups, wholes)).max(initial=0)))
        return gather(scores, self.batch.spec)

    def condition(self, key: Key) -> str:
        def one(column: str, value: str | None) -> str:
            if value is None:
                return f"{identifier(column)} IS NULL"
            dtype = self._readings.groups.schema[column]
            is_bare = dtype.is_numeric() or dtype == pl.Boolean
            return f"{identifier(column)} = {value if is_bare else literal(value)}"

        return " AND ".join(map(one, self.columns, key))

    def of_metric(self, index: int) -> dict[tuple[Window, Key], list[GatedSegment]]:
        """By window and group: the segments that have rows."""
        start = len(self.batch.spec.by)
        end, names = start + len(self.columns), dict[Key, str]()
        found: dict[tuple[Window, Key], list[GatedSegment]] = {}
        for window, cells in self._readings.cells.items():
            for key, cell in cells.items():
                if (own := key[start:end]) not in names:
                    names[own] = self.condition(own)
                segment = GatedSegment(own, names[own], cell.rows, cell.estimates[index])
                found.setdefault((window, key[:start] + key[end:]), []).append(segment)
        return found
