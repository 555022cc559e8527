"""The family of rows that are already scored."""

from __future__ import annotations

from typing import ClassVar

from polars_eval.metrics.formulas.family import Family, Role


class Marks(Family):
    """Each row's score or loss is `predicted`, and there is no `actual`."""

    kind, title = "marks", "Rows that are already scored"
    roles = (Role("predicted", per_model=True),)
    example: ClassVar = {"predicted": [4, 5, 2, 3]}
    zero_denominator = ("predicted", "Use larger groups.")
