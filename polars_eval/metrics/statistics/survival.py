"""The statistic of times to an event. Its inputs are the event, the time and the risk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.core import plugin
from polars_eval.metrics.statistics.base import Kernel

SurvivalMeasure: TypeAlias = Literal["harrell", "uno", "auc", "brier"]


@dataclass(frozen=True, eq=False)
class Censored(Kernel):
    """Gives `value`, and the other `FIGURES` of `kernels/src/survival/measures.rs`."""

    kind = "survival"
    unmergeable = "times to an event are judged against those of every other row"
    measure: SurvivalMeasure = field(kw_only=True)
    at: float | None = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"measure": self.measure, "at": self.at}

    @property
    def is_differentiable(self) -> bool:
        return True

    def influence(self, keys: Sequence[pl.Expr]) -> pl.Expr:
        """The derivative of `value` in each row's weight, by way of the censoring too."""
        return plugin.keyed(keys).call("survival_rows", self.inputs, self.weight, self.options)

    def censoring_weights(self) -> pl.Expr:
        """One over each row's chance of being followed for long enough; 0 if it was not."""
        options = {"measure": None, "at": self.at}
        return plugin.keyed([]).call("survival_rows", self.inputs, self.weight, options)
