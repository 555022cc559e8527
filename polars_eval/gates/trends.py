"""Holds all the windows of one gate and group against their normal range, alone and in runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from polars_eval.core.errors import figure
from polars_eval.gates.history import Comparison, DriftHistory, MetricHistory, Series
from polars_eval.gates.rules import Outcome, undetectable
from polars_eval.gates.spec import Gate
from polars_eval.gates.windows import Window
from polars_eval.inference.normal_range import run_starts
from polars_eval.inference.units import Array


@dataclass(frozen=True, eq=False)
class Trend:
    gate: Gate
    history: MetricHistory | DriftHistory
    #: Those that have a value, in order, with their figures.
    windows: Sequence[Window]
    series: Series
    #: The chance of a false alarm that this test has in each, and in a usual one.
    alphas: Array
    usual_alpha: float
    tolerance: float

    @property
    def _share(self) -> float:
        """With `sustained`, single windows and runs each get half of the chance."""
        return 0.5 if self.gate.sustained else 1.0

    @cached_property
    def _indices(self) -> Mapping[Window, int]:
        return {window: index for index, window in enumerate(self.windows)}

    @cached_property
    def _comparison(self) -> Comparison:
        return self.history.compared(self.series, self.alphas * self._share, self.tolerance)

    @cached_property
    def _alarms(self) -> Array:
        return np.asarray(self._comparison.scores > -scipy.special.ndtri(self.alphas * self._share))

    @cached_property
    def _run_starts(self) -> Array:
        if not self.gate.sustained:
            return np.full(len(self.windows), -1)
        limit = self.history.range.run_limit(self.usual_alpha * self._share)
        return run_starts(self._comparison.scores, limit, self._alarms)

    def outcome(self, window: Window, name_of: Callable[[Window], str]) -> Outcome:
        index, compared, gate = self._indices[window], self._comparison, self.gate
        value, normal = self.series["estimate"][index] or 0.0, self.history.normal
        lower, upper, seen = (
            float(each[index]) for each in (compared.lower, compared.upper, compared.detectable)
        )
        change, text = value - normal, f"{gate.name} is {figure(value, lower, upper)} (PSI)"
        if isinstance(self.history, MetricHistory):
            change, text = self.history.scale.worsening(normal, value), text.removesuffix(" (PSI)")
        figures = {
            "baseline": normal,
            "worsening": change,
            "detectable": None if math.isnan(seen) else seen,
            "normal_lower": lower,
            "normal_upper": upper,
        }
        band = f"{figure(lower, value)} to {figure(upper, value)}"
        band = f"the {'allowed' if self.tolerance else 'normal'} {band}"
        if self._alarms[index]:
            reason = "drifted" if gate.column else "worsened"
            return Outcome(f"{text}, outside {band}", reason, None, figures)
        if (start := self._run_starts[index]) >= 0:
            text += f", and has been worse than its normal {figure(normal)} over the "
            text += f"{index - start + 1} windows since {name_of(self.windows[start])}"
            return Outcome(text, "sustained", None, figures, self.windows[start : index + 1])
        where = "within" if lower <= value <= upper else "better than"
        passed = Outcome(f"{text}, {where} {band}", figures=figures)
        return undetectable(gate, passed, normal) or passed
