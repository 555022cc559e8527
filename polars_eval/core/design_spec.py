"""What a caller says about how the rows were sampled."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal

from polars_eval.core.errors import InputError, need_choice, need_count
from polars_eval.core.types import Columns, IntoColumn, WeightKind


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """The keywords of a design, which travel together so that no method can drop one.

    A function with a parameter `design` becomes a method that has these keywords in its place.
    """

    #: False says that rows are independent, so that no unit is looked for.
    cluster: IntoColumn | Literal[False] | None = None
    per: Columns | None = None
    per_weight: IntoColumn | None = None
    order_by: IntoColumn | None = None
    horizon: int = 1
    fold: Columns | None = None
    weight_kind: WeightKind = "case"

    def __post_init__(self) -> None:
        need_count("horizon", self.horizon)
        need_choice("weight_kind", self.weight_kind, ["case", "frequency"])

    @property
    def given(self) -> dict[str, Any]:
        """The parts that are not at their defaults."""
        found = {}
        for field in fields(self):
            value = getattr(self, field.name)
            is_empty = (
                value is None or value is False or (isinstance(value, list | tuple) and not value)
            )
            if not is_empty and (field.default is None or value != field.default):
                found[field.name] = value
        return found

    @property
    def names_no_unit(self) -> bool:
        return self.cluster is None and not self.given.keys() - {"weight_kind"}

    def refuse(self, method: str, parts: str, reason: str) -> None:
        """Raises if any of `parts`, which are separated by spaces, was given."""
        for part in self.given:
            if part in parts.split():
                raise InputError(f"{method} cannot take {part}: {reason}")

    def need_pooled_rows(self, method: str) -> None:
        reason = "it pools the rows. Weight them with weight, and name any unit as cluster."
        self.refuse(method, "per per_weight", reason)


#: The design of a call that names none. The unit is then looked for among the frame's columns.
UNSTATED = DesignSpec()
INDEPENDENT = DesignSpec(cluster=False)
