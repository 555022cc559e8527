"""Sums in the cells of a small table: of a confusion matrix, or of bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import polars as pl

from polars_eval.core import plugin
from polars_eval.metrics.statistics.base import Groups, Kernel, Mergeable, PerGroup
from polars_eval.metrics.statistics.table import aggregate


class _Cells(Kernel, Mergeable):
    """Polars sums each cell, which streams, and the kernel is given the cells in place of rows.

    The state is a list of the cells.
    """

    #: The columns that name a cell, and the one that holds its sum.
    axes: ClassVar[tuple[str, ...]]
    summed: ClassVar[str]

    @property
    def is_differentiable(self) -> bool:
        return True

    def _sum(self) -> pl.Expr:
        raise NotImplementedError

    def _of_cells(self, columns: Sequence[pl.Expr]) -> tuple[Sequence[pl.Expr], pl.Expr | None]:
        """The kernel's inputs and weight, from the columns of cells."""
        raise NotImplementedError

    def _cells(self, groups: Groups) -> pl.LazyFrame:
        axes = (values.alias(axis) for values, axis in zip(self.inputs, self.axes, strict=False))
        total = self._sum().cast(pl.Float64).alias(self.summed)
        # Sorted, the sums add up in the same order in every run.
        return groups.rows.group_by(*groups.keys, *axes).agg(total).sort(self.axes)

    def _packed(self, cells: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
        listed = pl.struct(*self.axes, self.summed).implode().alias(self.name)
        table = aggregate(cells, keys, [listed])
        return table.sort(keys) if keys else table

    def unpacked(self, states: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
        """A row for each cell."""
        listed = states.select(*keys, self.name)
        return listed.explode(self.name, empty_as_null=False).unnest(self.name)

    def by_group(self, groups: Groups) -> PerGroup:
        inputs, weight = self._of_cells([*map(pl.col, (*self.axes, self.summed))])
        cells = self._cells(groups)
        return plugin.by_group(
            cells, groups.keys, self.kind, inputs, weight, self.arguments, self.name
        )

    def state(self, groups: Groups, bits: int) -> PerGroup:
        return self._packed(self._cells(groups), list(groups.keys))

    def merge(self, groups: Groups, bits: int) -> PerGroup:
        cells = self.unpacked(groups.rows, *groups.keys).group_by(*groups.keys, *self.axes)
        merged = cells.agg(pl.col(self.summed).sum()).sort(self.axes)
        return self._packed(merged, list(groups.keys))

    def finish(self) -> pl.Expr:
        cells = pl.col(self.name).list
        lists = [cells.eval(pl.element().struct.field(k)) for k in (*self.axes, self.summed)]
        return plugin.LISTED.call(self.kind, *self._of_cells(lists), self.arguments)


class ConfusionCells(_Cells):
    """Of actual and predicted labels. Gives `classes`: each label's counts against the rest."""

    kind, axes, summed = "classes", ("actual", "predicted"), "weight"

    def _sum(self) -> pl.Expr:
        return pl.len() if self.weight is None else self.weight.sum()

    def _of_cells(self, columns: Sequence[pl.Expr]) -> tuple[Sequence[pl.Expr], pl.Expr | None]:
        return columns[:2], columns[2]


@dataclass(frozen=True, eq=False)
class BinnedSums(_Cells):
    """Of each row's bin and term. Gives `sums`, a list with a place for every bin."""

    kind, axes, summed = "binned_sums", ("bin",), "sum"
    bins: int = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"bins": self.bins}

    def _sum(self) -> pl.Expr:
        term = self.inputs[1]
        return (term if self.weight is None else term * self.weight).sum()

    def _of_cells(self, columns: Sequence[pl.Expr]) -> tuple[Sequence[pl.Expr], pl.Expr | None]:
        return columns, None


class LabelCells(Kernel):
    """Of actual and predicted lists of labels. Gives what `ConfusionCells` does."""

    kind = "label_sets"
    unmergeable = "it counts each label of lists, as f_score does unless it is of samples"

    @property
    def is_differentiable(self) -> bool:
        return True
