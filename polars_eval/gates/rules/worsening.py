"""The rule that a metric be no worse than in the baseline, beyond noise."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from polars_eval.core.errors import InputError, counted, figure
from polars_eval.core.json_schema import AMOUNT, kind
from polars_eval.gates.history import MetricHistory, series_of
from polars_eval.gates.keys import Key, in_words
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import Reading
from polars_eval.gates.record import BaselineRecord
from polars_eval.gates.rules.base import MetricRule
from polars_eval.gates.rules.limits import past_range
from polars_eval.gates.trends import Trend
from polars_eval.gates.windows import Window
from polars_eval.gates.worsening import Worsening, shared_variances
from polars_eval.inference.estimates import Estimate, known
from polars_eval.metrics.formulas.definition import Definition

#: Without `must_detect`, a gate is weak if this share of the normal value could go unseen; with
#: windows, twice this.
_THIN = 0.2


def _caught(seen: float | None) -> str:
    blind = "no worsening" if seen is None else f"only a worsening of {seen:.2g} or more"
    return f"{blind} would as a rule be caught"


def _measured(old: Estimate, reading: Reading) -> tuple[Estimate, Estimate] | None:
    """Where one side's noise cannot be measured, the other's serves, scaled to its size."""
    new = reading.measured
    before, now = old.standard_error, new.standard_error
    if not (math.isnan(before) or reading.shows_spread):
        now = max(known(now) or 0, before * math.sqrt(old.units / new.units))
    if math.isnan(now):
        return None
    before = now * math.sqrt(new.units / old.units) if math.isnan(before) else before
    return old._replace(standard_error=before), new._replace(standard_error=now)


class MaxWorsening(MetricRule):
    """A group of which the baseline knows too little is held to the range of the others."""

    key, schema = "max_worsening", AMOUNT
    takes = ("explain", "must_detect", "sustained")
    needs_baseline = is_test = True

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        limit = super().limit_of(value, definition)
        if definition and value > cls.most(definition):
            raise past_range(cls.key, value, definition)
        return limit

    @staticmethod
    def most(definition: Definition) -> float:
        return definition.scale.range[1] - definition.scale.range[0]

    def unit(self, normal: float) -> float:
        """What 1 of the limit is, in the metric's units."""
        return 1.0

    def _tolerance(self, normal: float) -> float:
        return (self.gate.limit or 0) * self.unit(normal)

    @property
    def _record(self) -> BaselineRecord:
        assert self.evidence.record is not None
        return self.evidence.record

    def _undetectable(self, passed: Outcome, normal: float) -> Outcome | None:
        """Where a pass does not meet `must_detect`."""
        seen, asked = passed.figures["detectable"], self.gate.must_detect
        if asked is None or (seen is not None and seen <= asked * self.unit(normal)):
            return None
        more = f", but {_caught(seen)}, and must_detect is {asked * self.unit(normal):.2g}"
        return replace(passed.saying(more), reason="underpowered")

    def _room(self, normal: float) -> float:
        """How much worse than this the metric can be, beyond what is allowed."""
        scale = self.definition.scale
        worst = max(scale.worsening(normal, end) for end in scale.range)
        return float(worst - self._tolerance(normal))

    def _against_estimate(self, window: Window, key: Key, reading: Reading) -> Outcome | None:
        """Against a baseline without windows."""
        gate, scale = self.gate, self.definition.scale
        peer = self._record.peer(self.index, key, gate.skip_below)
        if peer is None or reading.estimate is None:
            return None
        old = self._record.entries[self.index][peer]
        change, tolerance = (
            scale.worsening(old.estimate, reading.estimate),
            self._tolerance(old.estimate),
        )
        text = f"{gate.name} went from {figure(old.estimate)} to {figure(reading.estimate)}"
        if peer != key:
            text = f"{gate.name} is {figure(reading.estimate)} in this new group, against "
            text += f"{figure(old.estimate)} in the baseline's worst"
        figures = {"baseline": old.estimate, "worsening": change}
        if (both := _measured(old, reading)) is None:
            text += ", and neither side has enough rows or clusters to measure the noise"
            return Outcome(text, "underpowered", None, figures)
        before, size = self._record.shared.get((self.index, peer)), reading.n / old.n
        shared = shared_variances(before, reading.shared, size, self.evidence.days)
        alpha = self.evidence.alarms.alpha(gate, window)
        test = Worsening(self.definition, *both, tolerance, alpha, shared)
        seen = figures["detectable"] = test.detectable
        allowed = f"the {figure(tolerance)} allowed plus noise" if tolerance else "noise"
        if test.is_evident:
            return Outcome(f"{text}, worse by more than {allowed}", "worsened", None, figures)
        passed = Outcome(
            f"{text}, {f'within {allowed}' if change > 0 else 'no worse'}", figures=figures
        )
        if not test.least_evident < self._room(old.estimate):
            return self.powerless(passed, key, reading)
        flags = {*old.flags, *reading.measured.flags}
        if gate.must_detect is not None:
            return self._undetectable(passed, old.estimate) or self.doubted(passed, flags)
        is_thin = seen is None or (
            not scale.has_target and seen - tolerance > _THIN * abs(old.estimate)
        )
        if is_thin or "small_sample" in flags - gate.allow:
            return replace(
                passed.saying(f", but {_caught(seen)}"), reason="underpowered", status="warn"
            )
        return self.doubted(passed, flags)

    def _trend(self, key: Key, history: MetricHistory) -> Trend:
        if key not in self.trends:
            gate, evidence, schedule = self.gate, self.evidence, self.evidence.schedule
            windows = schedule.labels_due if self.needs_labels else schedule.present
            every = (
                (w, c.estimates[self.index]) for w, c in evidence.readings.of_group(key, windows)
            )
            own = {w: e for w, e in every if e.estimate is not None and e.n >= gate.skip_below}
            alphas = {window: evidence.alarms.alpha(gate, window) for window in own}
            series, tolerance = (
                series_of(own.values(), stored=False),
                self._tolerance(history.normal),
            )
            usual = evidence.alarms.usual_alpha(gate)
            self.trends[key] = Trend(gate, history, schedule, series, alphas, usual, tolerance)
        return self.trends[key]

    def _is_blind(self, lower: float, upper: float) -> bool:
        """Whether no value lies outside a band on its worse side."""
        scale = self.definition.scale
        can_fall = scale.direction != "lower" and lower > scale.range[0]
        return not (can_fall or (scale.direction != "higher" and upper < scale.range[1]))

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome | None:
        if not self.spec.clock:
            return self._against_estimate(window, key, reading)
        if (history := self._record.history(self.index, key)) is None:
            return None
        trend = self._trend(key, history)
        found = trend.outcome(window, "worsened")
        if not self._record.knows(self.index, key):
            found = found.saying(", by the other groups, as this one is new")
        if found.reason:
            return found
        if self._is_blind(*trend.band(window)):
            return self.powerless(found, key, reading)
        return self._undetectable(found, history.normal) or found

    def weakness(self) -> str | None:
        gate, record, weak, blind = self.gate, self._record, {}, 0
        every = record.entries[self.index].items()
        normals = {key: old.estimate for key, old in every if not math.isnan(old.estimate)}
        if self.spec.clock:
            normals = {k: v for k, v in normals.items() if record.knows(self.index, k)}
        alpha = self.evidence.alarms.usual_alpha(gate) / (2 if gate.sustained else 1)
        for key, normal in normals.items():
            if (history := record.history(self.index, key)) is None:
                blind += self._room(normal) <= 0
                continue
            tolerance = self._tolerance(history.normal)
            usual = history.compared(history.typical, np.array([alpha]), tolerance)
            blind += self._is_blind(usual.lower[0], usual.upper[0])
            seen = usual.detectable[0]
            if not (
                history.scale.has_target or seen - tolerance <= 2 * _THIN * abs(history.normal)
            ):
                weak[key] = history.normal, known(seen)
        if normals and blind == len(normals):
            raise InputError(
                f"No value could fail the gate on {gate.name}: what is allowed and what is normal "
                f"take in its whole range. Use a smaller {self.key}, a longer baseline, longer "
                "windows, fewer groups or a lower confidence."
            )
        if not weak or gate.must_detect is not None:
            return None
        key, (normal, seen) = next(iter(weak.items()))
        remedy = " or larger groups" if gate.sustained else ", larger groups or sustained = true"
        return (
            f"The gate on {gate.name} is weak in {len(weak):,} of "
            f"{counted(len(normals), 'group')}: from its normal {figure(normal)}"
            f"{in_words(record.content['by'], key)}, {_caught(seen)} in one window. "
            f"Use longer windows{remedy}"
        )


class MaxRelativeWorsening(MaxWorsening):
    key = "max_relative_worsening"
    schema = kind("a share of at least 0, such as 0.05", "number", minimum=0)

    @staticmethod
    def most(definition: Definition) -> float:
        low, high = definition.scale.range
        return 1 if low >= 0 and definition.scale.best == high else math.inf

    def unit(self, normal: float) -> float:
        return abs(normal)
