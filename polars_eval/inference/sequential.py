"""An interval that holds at every look together, over windows that resemble their neighbours."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polars_eval.inference.units import Array

#: Nothing is foretold further ahead than this many times the windows so far.
_FURTHEST = 100


def boundary(windows: Array | int, alpha: float) -> Array:
    """The t that a true mean is ever beyond with chance `alpha` (Lai 1976).

    That covers both sides, and decisions on one keep the spare half for a persistence that is
    underestimated. It is infinite for the first few windows.
    """
    k = np.asarray(windows, float)
    mixed = 1 + k / 4
    root = (alpha**2 / mixed) ** (1 / k)
    room = mixed * root - 1
    return np.where(room > 0, np.sqrt((k - 1) * mixed * (1 - root) / room.clip(1e-300)), np.inf)


def _persistence(residuals: Array) -> float:
    """How many times more their sum varies than that of independent ones.

    It is the larger of two estimates, by the first autocorrelation and by Bartlett's window.
    """
    k, total = len(residuals), residuals @ residuals
    if k < 3 or total == 0:
        return 1.0
    reach = min(int(2 * math.sqrt(k)), k)
    lags = np.arange(1, reach)
    correlations = np.array([residuals[lag:] @ residuals[:-lag] for lag in lags]) / total
    first = min(max(correlations[0] + (1 + 4 * correlations[0]) / k, 0), 0.9)
    windowed = (1 + 2 * (1 - lags / reach) @ correlations) / (1 - min(reach / k, 0.9))
    return float(max((1 + first) / (1 - first), windowed))


@dataclass(frozen=True)
class Looks:
    """An estimate on some windows in order, from what each adds to its error."""

    estimate: float
    influences: Array
    #: The weight of each window's rows.
    weights: Array

    def up_to(self, count: int) -> Looks:
        """As it stood after so many windows. It is exact for a mean, and otherwise near."""
        weights = self.weights[:count]
        influences = self.influences[:count] * self.weights.sum() / weights.sum()
        shift = influences.sum()
        return Looks(self.estimate + shift, influences - shift * weights / weights.sum(), weights)

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def standard_error(self) -> float:
        if self.count < 2:
            return math.inf
        squares = self.influences @ self.influences * self.count / (self.count - 1)
        return math.sqrt(squares * _persistence(self.influences))

    def half_width(self, alpha: float) -> float:
        # A few large windows among many small ones are a few windows.
        effective = self.weights.sum() ** 2 / (self.weights @ self.weights)
        limit = max(float(boundary(self.count, alpha)), float(boundary(effective, alpha)))
        return math.inf if math.isinf(limit) else limit * self.standard_error

    def more_for(self, distance: float, alpha: float) -> int | None:
        """About how many more windows would make `half_width` that small, if that is in sight."""
        later = np.arange(self.count + 1, _FURTHEST * max(self.count, 10))
        with np.errstate(invalid="ignore"):
            widths = boundary(later, alpha) * self.standard_error * np.sqrt(self.count / later)
        enough = np.flatnonzero(widths < distance)
        return int(enough[0]) + 1 if len(enough) else None
