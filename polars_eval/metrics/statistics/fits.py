"""Fits of the actuals on the predictions, which are the two inputs of each."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from polars_eval.metrics.statistics.base import Kernel


@dataclass(frozen=True, eq=False)
class Line(Kernel):
    """Gives `slope`, `intercept`, and what their errors need: see `kernels/src/entry/fits.rs`."""

    kind = "line"
    unmergeable = "it fits a line to every row"
    #: The predictions are then logits.
    logistic: bool = field(kw_only=True)
    #: The one that a formula reads. Both come from one fit.
    coefficient: Literal["slope", "intercept"] = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"logistic": self.logistic}

    @property
    def is_differentiable(self) -> bool:
        return True


@dataclass(frozen=True, eq=False)
class Isotonic(Kernel):
    """Gives Kuiper's `excursion`, and rising `blocks` of `low`, `high`, `weight` and `observed`."""

    kind = "isotonic"
    #: Whether the actuals are Booleans.
    labels: bool = field(kw_only=True)

    @property
    def options(self) -> dict[str, Any]:
        return {"labels": self.labels}


class Concentration(Kernel):
    """Gives `gini`, of the Lorenz curve that takes the highest predictions first."""

    kind = "concentration"
    unmergeable = "it ranks every row"

    @property
    def is_differentiable(self) -> bool:
        return True
