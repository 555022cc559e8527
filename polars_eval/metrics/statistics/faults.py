"""The statistics that only the guards read. Clean rows cost them one screening pass."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import Column, Fault
from polars_eval.metrics.statistics.base import Groups, Mergeable, PerGroup

#: A message lists this many of the labels found in this many leading rows.
_LABELS, _LABEL_ROWS = 13, 200_000


@dataclass(frozen=True, eq=False)
class ViolationCount(Mergeable):
    """The rows that meet a rare condition."""

    kind = "violations"
    #: A cheaper condition that its rows also meet.
    suspect: Fault = field(kw_only=True)

    def aggregate(self) -> pl.Expr:
        return self.inputs[0].sum().cast(pl.Float64)


class SeenLabels(Mergeable):
    """Some labels of the whole frame, for messages."""

    kind = "labels"

    def _first(self, labels: pl.Expr) -> pl.Expr:
        return labels.drop_nulls().unique().sort().head(_LABELS).implode()

    def aggregate(self) -> pl.Expr:
        return self._first(self.inputs[0])

    def of_frame(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.head(_LABEL_ROWS).select(self.aggregate().alias(self.name))

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        return self._first(pl.col(self.name).explode())


def screens(faults: Iterable[Fault]) -> tuple[dict[Column, tuple[float, float]], list[pl.Expr]]:
    """A row with any of `faults` lies outside a column's range, or meets one of the conditions."""
    ranges: dict[Column, tuple[float, float]] = {}
    conditions: dict[tuple[str, ...], list[pl.Expr]] = {}
    for fault in faults:
        if fault.screen:
            column, low, high = fault.screen
            known = ranges.get(column, (-math.inf, math.inf))
            ranges[column] = (float(max(low, known[0])), float(min(high, known[1])))
        else:
            rows = fault.rows if fault.cheaper is None else fault.cheaper
            alike = conditions.setdefault(tuple(rows.meta.root_names()), [])
            if not any(rows.meta.eq(known) for known in alike):
                alike.append(rows)
    return ranges, [condition for alike in conditions.values() for condition in alike]


def suspicious(faults: Iterable[Fault]) -> pl.Expr:
    """True for every row that has any of `faults`, and false for nearly all others."""
    ranges, every = screens(faults)
    if ranges:
        options = {"ranges": list(ranges.values())}
        columns = [column.raw for column in ranges]
        every.append(plugin.call("irregular", columns, options, elementwise=True))
    return pl.any_horizontal(every)
