"""The family of rows that are already scored."""

from __future__ import annotations

from typing import ClassVar

import polars as pl

from polars_eval.metrics.formulas.counts import proportion
from polars_eval.metrics.formulas.definition import Role
from polars_eval.metrics.formulas.family import Family


class Marks(Family):
    """Each row's score or loss is `predicted`, and there is no `actual`."""

    kind, title = "marks", "Rows that are already scored"
    roles = (Role("predicted", per_model=True),)
    example: ClassVar = {"predicted": [4, 5, 2, 3]}
    zero_denominator = ("predicted", "Use larger groups.")

    @property
    def mean_mark(self) -> pl.Expr:
        """Marks of pass and fail make a share, which gets the methods of shares."""
        marks, total = self.sum(self.predicted, "mark"), self.total
        if self.first_column.dtype == pl.Boolean:
            return proportion(marks, total - marks)
        return marks / total
