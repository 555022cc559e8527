"""Gates on how far apart the groups of a batch may lie. They fail only on evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polars_eval.core.errors import InputError, counted, figure, listing
from polars_eval.core.json_schema import AMOUNT, kind
from polars_eval.gates.keys import Key
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import GatedMetric, Reading
from polars_eval.gates.rules.base import MetricRule
from polars_eval.gates.rules.limits import past_range
from polars_eval.gates.segmented import GatedSegment, Segmented
from polars_eval.gates.windows import Window
from polars_eval.inference.contrasts import Contrast, for_contrasts, ratio_of
from polars_eval.inference.estimates import Estimates
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import Definition

#: Every pair is tested, so the work grows with their square.
MOST_GROUPS = 200
#: About as many pairs are held at once.
_PAIRS = 20_000


class _Tests(NamedTuple):
    """What the tests of one cell's pairs found."""

    #: The places of the two segments that are most surely past the limit, if any are.
    evident: tuple[int, int] | None
    #: Whether some pair is past the limit and has no test.
    has_untested: bool


class MaxGap(MetricRule):
    """Every pair of the groups of `across` is tested. All pairs count as one test of the window."""

    key, schema, takes, is_test = "max_gap", AMOUNT, ("across",), True
    noun, side, reason = "gap", "above", "above_max_gap"

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        if definition and value > definition.scale.range[1] - definition.scale.range[0]:
            raise past_range(cls.key, value, definition)
        return super().limit_of(value, definition)

    def between(self, low: float, high: float) -> float:
        return high - low

    def nearest_bounds(self, low_to_high: Contrast, high_to_low: Contrast, alpha: Array) -> Array:
        """For each pair, the bound that is nearest to equality."""
        return np.asarray(high_to_low.difference_bounds(alpha)[0])

    def excess(self, values: Any) -> Any:
        """How far past the limit they are."""
        return values - self.gate.limit

    def _need_few(self, count: int) -> None:
        if count > MOST_GROUPS:
            raise InputError(
                f"{listing(self.gate.across)}, given as across, makes {count:,} groups, and "
                f"a gate compares at most {MOST_GROUPS}. Pool the rare ones, or bin numbers."
            )

    @cached_property
    def _segments(self) -> dict[tuple[Window, Key], list[GatedSegment]]:
        return Segmented(self.evidence.batch, self.gate.across, self._need_few).of_metric(
            self.index
        )

    @cached_property
    def _compared(self) -> dict[tuple[Window, Key], list[GatedSegment]]:
        """The segments that have a value, the lowest first."""
        gate, found = self.gate, {}
        for cell, segments in self._segments.items():
            kept = [s for s in segments if not np.isnan(s.value) and s.rows >= gate.skip_below]
            found[cell] = sorted(kept, key=lambda each: each.value)
        return found

    @cached_property
    def _tests(self) -> Mapping[tuple[Window, Key], _Tests]:
        # Cells whose units differ have estimates of their own.
        by_unit: dict[GatedMetric, dict[tuple[Window, Key], list[Reading]]] = {}
        for cell, segments in self._compared.items():
            if len(readings := [each.reading.under_unit for each in segments]) > 1:
                by_unit.setdefault(readings[0].metric, {})[cell] = readings
        found = {}
        for metric, own in by_unit.items():
            estimates = for_contrasts(metric.sample, metric.index, resampled="extremes")
            cells, step = list(own.items()), max(2 * _PAIRS // max(map(len, own.values())) ** 2, 1)
            for start in range(0, len(cells), step):
                for cell, bounds in self._bounds_of(estimates, dict(cells[start : start + step])):
                    found[cell] = self._read(self._compared[cell], bounds)
        return found

    def _read(self, segments: Sequence[GatedSegment], bounds: Array) -> _Tests:
        beyond, (low, high) = self.excess(bounds), np.triu_indices(len(segments), 1)
        if (beyond > 1e-12).any():
            worst = np.nanargmax(beyond)
            return _Tests((low[worst], high[worst]), has_untested=False)
        untested = ((segments[low[i]], segments[high[i]]) for i in np.flatnonzero(np.isnan(beyond)))
        return _Tests(
            None, any(self.excess(self.between(a.value, b.value)) > 0 for a, b in untested)
        )

    def _bounds_of(
        self, estimates: Estimates, cells: Mapping[tuple[Window, Key], Sequence[Reading]]
    ) -> Iterator[tuple[tuple[Window, Key], Array]]:
        """For each pair of segments of each cell, the bound that is nearest to equality."""
        lows, highs, alphas = [], [], []
        for (window, _), readings in cells.items():
            rows = np.array([each.row for each in readings])
            low, high = np.triu_indices(len(rows), 1)
            lows.append(rows[low])
            highs.append(rows[high])
            alpha = adjusted_alpha(self.evidence.alarms.alpha(self.gate, window), len(low))
            alphas.append(np.full(len(low), alpha))
        low, high, alpha = map(np.concatenate, (lows, highs, alphas))
        both = Contrast(estimates, low, high), Contrast(estimates, high, low)
        ends = self.nearest_bounds(*both, alpha)
        return zip(cells, np.split(ends, np.cumsum([*map(len, lows)])[:-1]), strict=True)

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome:
        gate, segments = self.gate, self._segments.get((window, key), [])
        compared, columns = self._compared.get((window, key), []), listing(gate.across)
        lacking = [s for s in segments if np.isnan(s.value) and s.rows >= gate.skip_below]
        found = self._of_pairs(window, key) if len(compared) > 1 else None
        if lacking and not (found and found.reason == self.reason):
            flag = next(iter(lacking[0].reading.findings), "no_rows")
            more = f" and {counted(len(lacking) - 1, 'other group')}" if len(lacking) > 1 else ""
            text = f"{gate.name} is null for {lacking[0].condition}{more}, so that is not compared"
            found = Outcome(text, flag)
        elif found is None and len(segments) > 1:
            text = f"Under two groups of {columns} have skip_below rows, so none is compared"
            found = Outcome(text, "small_group", "skip")
        elif found is None:
            found = Outcome(
                f"The rows have one value of {columns}, so none is compared", "nothing_judged"
            )
        return found.with_figures(estimate=None)

    def _of_pairs(self, window: Window, key: Key) -> Outcome:
        gate, segments = self.gate, self._compared[window, key]
        limit, tests = gate.limit or 0, self._tests[window, key]
        low, high = (segments[place] for place in tests.evident or (0, -1))
        seen = self.between(low.value, high.value)
        if math.isnan(seen):
            both = " and ".join(
                f"{figure(each.value)} for {each.condition}" for each in (low, high)
            )
            return Outcome(f"{gate.name} is {both}, which have no ratio", "zero_denominator")
        text = (
            f"{gate.name} is {figure(low.value)} for {low.condition} and {figure(high.value)} for "
            f"{high.condition}, a {self.noun} of {figure(seen, limit)}"
        )
        figures, rule = {"estimate": seen}, f"{gate.rule} {limit:g}"
        past = f"{text}, {self.side} {rule}"
        if tests.evident:
            return Outcome(f"{past} by more than noise", self.reason, None, figures)
        if self.excess(seen) <= 0:
            return Outcome(f"{text}, which meets {rule}", figures=figures)
        if tests.has_untested:
            text = f"{past}, and a group has too few rows or clusters for any test"
            return Outcome(text, "underpowered", None, figures)
        flags = {*low.reading.measured.flags, *high.reading.measured.flags} - gate.allow
        if "small_sample" in flags:
            return Outcome(
                f"{past}, but on too few rows or clusters to tell", "underpowered", "warn", figures
            )
        return Outcome(f"{past}, but within noise", figures=figures)


class MinRatio(MaxGap):
    key = "min_ratio"
    schema = kind("a ratio from 0 to 1, such as 0.8", "number", minimum=0, maximum=1)
    noun, side, reason = "ratio", "below", "below_min_ratio"

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        if definition and definition.scale.range[0] < 0:
            raise InputError(f"{definition.name} can be negative, so it has no ratio. Use max_gap.")
        return float(value)

    def between(self, low: float, high: float) -> float:
        return float(ratio_of(low, high))

    def nearest_bounds(self, low_to_high: Contrast, high_to_low: Contrast, alpha: Array) -> Array:
        return np.asarray(low_to_high.ratio_bounds(alpha)[1])

    def excess(self, values: Any) -> Any:
        return self.gate.limit - values
