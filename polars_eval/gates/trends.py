"""Holds the windows of one gate and group against their normal range, alone and in runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from polars_eval.core.errors import figure
from polars_eval.gates.history import Comparison, DriftHistory, MetricHistory, Series
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.schedule import Schedule
from polars_eval.gates.spec import Gate
from polars_eval.gates.windows import Window
from polars_eval.inference.estimates import known
from polars_eval.inference.normal_range import run_start
from polars_eval.inference.units import Array


@dataclass(frozen=True, eq=False)
class Trend:
    gate: Gate
    history: MetricHistory | DriftHistory
    schedule: Schedule
    #: The figures of the windows that have a value, in order.
    series: Series
    #: The chance of a false alarm that this test has in each of them, and in a usual one.
    alphas: Mapping[Window, float]
    usual_alpha: float
    tolerance: float = 0.0

    @property
    def _share(self) -> float:
        """With `sustained`, single windows and runs each get half of the chance."""
        return 0.5 if self.gate.sustained else 1.0

    @cached_property
    def _indices(self) -> Mapping[Window, int]:
        return {window: index for index, window in enumerate(self.alphas)}

    @cached_property
    def _alphas(self) -> Array:
        return np.array([alpha * self._share for alpha in self.alphas.values()])

    @cached_property
    def _comparison(self) -> Comparison:
        series = {**self.series, "start": [self.schedule.starts[each] for each in self.alphas]}
        return self.history.compared(series, self._alphas, self.tolerance)

    def points(self) -> dict[int, tuple[float | None, ...]]:
        """By stored start: the value and the band of the baseline's windows, and of the frame's."""
        old = self.history.series
        found: dict[Any, tuple[float | None, ...]] = {}
        if "start" in old:
            alphas = np.full(len(old["n"]), self.usual_alpha * self._share)
            band = self.history.compared(
                {"bias": [0.0] * len(alphas), **old}, alphas, self.tolerance
            )
            figures = zip(old["estimate"], band.lower.tolist(), band.upper.tolist(), strict=True)
            found.update(zip(old["start"], figures, strict=True))
        for window, value in zip(self.alphas, self.series["estimate"], strict=True):
            found[self.schedule.starts[window]] = (value, *self.band(window))
        return found

    def _run(self, window: Window) -> list[int]:
        """The windows of a run of worse ones that lasts up to this one, if there is one."""
        if not self.gate.sustained or window is None:
            return []
        read = self.schedule.run_up_to(window, self.gate.sustained)
        read = [
            each for each in read if each in self._indices and each not in self.schedule.ignored
        ]
        limit = self.history.range.run_limit(self.usual_alpha * self._share, self.gate.sustained)
        start = run_start(self._comparison.scores[[self._indices[each] for each in read]], limit)
        return [] if start is None else read[start:]

    def band(self, window: Window) -> tuple[float, float]:
        index = self._indices[window]
        return float(self._comparison.lower[index]), float(self._comparison.upper[index])

    def outcome(self, window: Window, reason: str, unit: str = "", subject: str = "") -> Outcome:
        """`reason` is that of a window which fails alone."""
        index, compared, history = self._indices[window], self._comparison, self.history
        value, (lower, upper) = self.series["estimate"][index] or 0.0, self.band(window)
        figures = {
            "baseline": history.normal,
            "worsening": history.scale.worsening(history.normal, value),
            "detectable": known(compared.detectable[index]),
            "normal_lower": lower,
            "normal_upper": upper,
        }
        text = f"{subject or self.gate.name} is {figure(value, lower, upper)}{unit}"
        band = f"{figure(lower, value)} to {figure(upper, value)}"
        band = f"the {'allowed' if self.tolerance else 'normal'} {band}"
        if compared.scores[index] > -scipy.special.ndtri(self._alphas[index]):
            return Outcome(f"{text}, outside {band}", reason, None, figures)
        if run := self._run(window):
            text += f", and has been worse than its normal {figure(history.normal)} over the "
            text += f"{len(run)} windows since {self.schedule.name_of(run[0])}"
            return Outcome(text, "sustained", None, figures, run)
        where = "within" if lower <= value <= upper else "better than"
        return Outcome(f"{text}, {where} {band}", figures=figures)
