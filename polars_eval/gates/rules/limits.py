"""Rules that need no baseline: limits on a metric, and the naive rule."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, figure
from polars_eval.core.json_schema import NUMBER, SWITCH
from polars_eval.gates.batch import RowBatch
from polars_eval.gates.keys import Key, placed
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import NaiveTest, Reading
from polars_eval.gates.rules.base import MetricRule
from polars_eval.gates.windows import Window
from polars_eval.metrics.formulas.definition import Definition
from polars_eval.scoring.plan import is_wide


def past_range(key: str, limit: float, definition: Definition) -> InputError:
    low, high = definition.scale.range
    return InputError(
        f"{key} is {limit:g}, but {definition.name} runs from {low:g} to {high:g}. "
        "Give a limit in that range: a fraction, not a percentage."
    )


class Min(MetricRule):
    """The estimate, or with `confidence` its one-sided bound, must meet a limit."""

    key, schema = "min", NUMBER
    #: 1 where higher values meet the limit, and the reason of a failure.
    sign, reason = 1, "below_min"

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        limit = super().limit_of(value, definition)
        if definition and not definition.scale.range[0] <= value <= definition.scale.range[1]:
            raise past_range(cls.key, value, definition)
        return limit

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome:
        gate, value, flags = self.gate, reading.estimate, list[str]()
        assert value is not None and gate.limit is not None
        text = f"{gate.name} is {figure(value, gate.limit)}"
        if gate.demanded:
            lower, upper, flags = reading.bounds(1 - 2 * gate.false_pass_rate)
            value, side = (lower, "at least") if self.sign > 0 else (upper, "at most")
            if value is None:
                return Outcome(f"{text}, from too little data to bound it", "underpowered")
            text += (
                f" ({side} {figure(value, gate.limit)} with {gate.demanded * 100:g}% confidence)"
            )
        if reading.bound:
            text += f", give or take {reading.bound:.1g} for binning"
        if self.sign * value - reading.bound >= self.sign * gate.limit:
            return self.doubted(Outcome(f"{text}, which meets {self.key} {gate.limit:g}"), flags)
        return Outcome(f"{text}, {self.reason.replace('_', ' ')} {gate.limit:g}", self.reason)


class Max(Min):
    key, sign, reason = "max", -1, "above_max"


class BeatsNaive(MetricRule):
    """The model must beat the naive rule by more than noise."""

    key, schema = "beats_naive", SWITCH

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> None:
        return None

    @cached_property
    def _backtests(self) -> dict[tuple[Window, Key], NaiveTest]:
        spec, batch = self.spec, self.evidence.batch
        assert spec.forecasts and spec.actual and isinstance(batch, RowBatch)
        keys, level = batch.keys(), 1 - self.gate.false_pass_rate
        columns, metric = (spec.actual, spec.predicted), spec.metrics[self.index]
        boards = spec.forecasts.against_naive(batch.rows, columns, metric, keys, level)
        groups = [values.alias(name) for values, name in zip(boards, keys, strict=False)]
        groups += [boards["model"]] * is_wide(spec.predicted)
        places = placed(pl.DataFrame(groups), boards.height)
        return dict(zip(places, boards["beats_naive", "naive"].rows(), strict=True))

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome:
        assert reading.estimate is not None
        text = f"{self.gate.name} is {figure(reading.estimate)}"
        if self.spec.forecasts:
            beats, naive = self._backtests.get((window, key), (None, None))
        else:
            beats, naive = reading.against_naive(1 - self.gate.false_pass_rate)
        if naive is None:
            return Outcome(
                f"{text}, and no naive rule has a value for these inputs", "underpowered"
            )
        if beats is None:
            return Outcome(f"{text}, and cannot be tested against the naive rule", "underpowered")
        rule = f"the naive rule's {figure(naive)}"
        is_constant = self.definition.is_of_amounts and "scale" not in self.definition.options
        if is_constant and not self.spec.forecasts:
            rule += ", which is that of one constant for all rows"
        if beats:
            return self.doubted(Outcome(f"{text}, better than {rule}"), reading.measured.flags)
        return Outcome(f"{text}, not clearly better than {rule}", "no_better_than_naive")
