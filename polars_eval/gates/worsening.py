"""The test of whether a metric is worse than in the baseline, and what it could have seen."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from polars_eval.inference.bounds import critical
from polars_eval.inference.contrasts import difference_error
from polars_eval.inference.estimates import Estimate
from polars_eval.inference.variance import of_other_days, satterthwaite
from polars_eval.metrics.formulas.definition import Definition

POWER = 0.8
#: One wild error inflates its own standard error enough to hide in it. Tonight's spread therefore
#: counts as noise only up to this many times the baseline's.
_MOST_SPREAD = 5


class SharedNoise(NamedTuple):
    """What rows that err together add to the variance of an estimate, as a baseline stores it."""

    unit: str
    variance: float
    df: float
    #: Where the unit is a time: the number of days, and what they add if each is taken alone.
    days: int | None
    apart: float

    def of_others(self, size: float, days: int | None) -> tuple[float, float]:
        """That of other rows, which are `size` times as many and of so many `days`; and its df."""
        if self.days is None:
            return self.variance / size, self.df
        parts = of_other_days(
            self.apart, self.variance, self.days, days or max(self.days * size, 1)
        )
        return float(sum(variance for variance, _ in parts)), float(satterthwaite(*parts))


def shared_variances(
    old: SharedNoise | None, new: SharedNoise | None, size: float, days: Mapping[str, int]
) -> list[tuple[float, float]]:
    """What each side adds to the variance of a change, with its df.

    A side that shows less than the other would predict, as one night does, is taken to have that.
    `size` is tonight's rows over the baseline's, and `days` has tonight's days by column.
    """
    before, now = ([(each.variance, each.df)] if each else [] for each in (old, new))
    if old:
        now.append(old.of_others(size, days.get(old.unit)))
    elif new:
        before.append(new.of_others(1 / size, None))
    return [max(each) for each in (before, now) if each]


@dataclass(frozen=True)
class Worsening:
    definition: Definition
    baseline: Estimate
    tonight: Estimate
    tolerance: float
    #: The chance of a false alarm that this one test may take.
    alpha: float
    #: What `shared_variances` gives. Both estimates take their rows to be independent.
    shared: Sequence[tuple[float, float]] = ()

    @property
    def _shared_error(self) -> float:
        return math.sqrt(sum(variance for variance, _ in self.shared))

    @property
    def amount(self) -> float:
        now = self.tonight.estimate - self.tonight.bias
        return float(self.definition.scale.worsening(self.baseline.estimate, now))

    @cached_property
    def _critical(self) -> float:
        df = max(self.baseline.units + self.tonight.units - 2, 1)
        if self._shared_error:
            of_rows = self.baseline.standard_error**2 + self._usual_error**2
            df = float(satterthwaite((of_rows, df), *self.shared))
        # From near 0, where 0 is best, noise in either direction looks like a worsening.
        distance = abs(self.baseline.estimate - self.definition.scale.target)
        near = distance < math.hypot(
            self.baseline.standard_error, self._usual_error, self._shared_error
        )
        sides = 2 if self.definition.scale.has_target and near else 1
        return float(critical(2 * self.alpha / sides, df))

    @property
    def _usual_error(self) -> float:
        """Tonight's standard error, if its rows were like the baseline's."""
        return self.baseline.standard_error * math.sqrt(self.baseline.units / self.tonight.units)

    def _noise(self, error: float) -> float:
        """The standard error of the change, given tonight's own."""
        old, old_units, units = (
            self.baseline.standard_error,
            self.baseline.units,
            self.tonight.units,
        )
        if self.definition.is_of_amounts and old > 0:
            error = min(error, _MOST_SPREAD * self._usual_error)
        return math.hypot(difference_error(old, old_units, error, units), self._shared_error)

    @property
    def is_evident(self) -> bool:
        rounding = 1e-12 * abs(self.baseline.estimate)
        return self.amount - self.tolerance > self.least_evident + rounding

    @property
    def least_evident(self) -> float:
        """The least worsening beyond the tolerance that fails."""
        return self._critical * self._noise(self.tonight.standard_error)

    def _growth(self, start: float, end: float) -> float:
        """How a standard error grows as the value moves, by the shape of the metric's range."""
        low, high = self.definition.scale.range
        best = math.inf if self.definition.scale.has_target else self.definition.scale.best

        def spread(value: float) -> float:
            if math.isfinite(high - low):
                return math.sqrt(max((value - low) * (high - value), 0))
            return abs(value - best) if math.isfinite(best) else 1.0

        return spread(end) / spread(start) if spread(start) and spread(end) else 1.0

    @property
    def detectable(self) -> float | None:
        """The worsening that is caught four times in five; None if not even the worst would be."""
        base, tonight, amount = self.baseline.estimate, self.tonight, self.tolerance
        sign = self.definition.scale.worse_side(base)
        low, high = self.definition.scale.range
        steps = self._critical, critical(2 * (1 - POWER))
        for _ in range(200):
            value, before = base + sign * amount, amount
            error = max(
                self._usual_error * self._growth(base, value),
                tonight.standard_error * self._growth(tonight.estimate, value),
            )
            amount = self.tolerance + tonight.bias + steps[0] * self._noise(error)
            amount += steps[1] * math.hypot(self.baseline.standard_error, error, self._shared_error)
            if amount <= before * (1 + 1e-6):
                amount = max(amount, before)
                return amount if low <= base + sign * amount <= high else None
        return None
