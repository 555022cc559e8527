"""Gates on how far apart the groups of a batch may lie. They fail only on evidence."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from polars_eval.core.errors import InputError, counted, figure, listing
from polars_eval.gates.keys import Key
from polars_eval.gates.readings import GatedMetric, Reading
from polars_eval.gates.rules import Outcome
from polars_eval.gates.segmented import GatedSegment, Segmented
from polars_eval.gates.spec import Gate
from polars_eval.gates.windows import Window
from polars_eval.inference.contrasts import Contrast, for_contrasts, ratio_of
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.units import Array

#: Every pair is tested, so the work grows with their square.
MOST_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Gaps:
    """The gaps of one gate, in every window and group."""

    gate: Gate
    segmented: Segmented
    #: How many tests share the chance of a false alarm. All pairs of one group count as one.
    tests: Mapping[Window, int]

    @cached_property
    def _segments(self) -> dict[tuple[Window, Key], list[GatedSegment]]:
        return self.segmented.of_metric(self.gate.metric or 0)

    @cached_property
    def _compared(self) -> dict[tuple[Window, Key], list[GatedSegment]]:
        """The segments that have a value, the lowest first."""
        gate, found = self.gate, {}
        for cell, segments in self._segments.items():
            if len(segments) > MOST_GROUPS:
                raise InputError(
                    f"{listing(gate.across)}, given as across, makes {len(segments):,} groups, and "
                    f"a gate compares at most {MOST_GROUPS}. Pool the rare ones, or bin numbers."
                )
            kept = [s for s in segments if not np.isnan(s.value) and s.rows >= gate.skip_below]
            found[cell] = sorted(kept, key=lambda each: each.value)
        return found

    @cached_property
    def _bounds(self) -> Mapping[tuple[Window, Key], Array]:
        """For each pair of segments of each cell, the bound that is nearest to equality."""
        # Cells whose units differ have estimates of their own.
        by_unit: dict[GatedMetric, dict[tuple[Window, Key], list[Reading]]] = {}
        for cell, segments in self._compared.items():
            if len(readings := [each.reading.under_unit for each in segments]) > 1:
                by_unit.setdefault(readings[0].metric, {})[cell] = readings
        return {k: v for metric, own in by_unit.items() for k, v in self._bounds_of(metric, own)}

    def _bounds_of(
        self, metric: GatedMetric, cells: Mapping[tuple[Window, Key], Sequence[Reading]]
    ) -> Iterator[tuple[tuple[Window, Key], Array]]:
        lows, highs, alphas = [], [], []
        for (window, _), readings in cells.items():
            rows = np.array([each.row for each in readings])
            low, high = np.triu_indices(len(rows), 1)
            lows.append(rows[low])
            highs.append(rows[high])
            alpha = adjusted_alpha(self.gate.alpha, self.tests[window] * len(low))
            alphas.append(np.full(len(low), alpha))
        estimates = for_contrasts(metric.sample, metric.index, resampled="extremes")
        low, high, alpha = map(np.concatenate, (lows, highs, alphas))
        if self.gate.rule == "max_gap":
            ends = Contrast(estimates, high, low).difference_bounds(alpha)[0]
        else:
            ends = Contrast(estimates, low, high).ratio_bounds(alpha)[1]
        return zip(cells, np.split(ends, np.cumsum([*map(len, lows)])[:-1]), strict=True)

    def outcome(self, window: Window, key: Key) -> Outcome:
        found, segments = self._of_pairs(window, key), self._segments.get((window, key), [])
        lacking = [s for s in segments if np.isnan(s.value) and s.rows >= self.gate.skip_below]
        if not lacking:
            return found
        flag = next(iter(lacking[0].reading.findings), "no_rows")
        more = f" and {counted(len(lacking) - 1, 'other group')}" if len(lacking) > 1 else ""
        found = found.saying(f". It is null for {lacking[0].condition} ({flag}){more}")
        is_failed = found.reason and not found.status
        return found if is_failed else replace(found, reason="null_group", status="warn")

    def _of_pairs(self, window: Window, key: Key) -> Outcome:
        gate, segments = self.gate, self._compared.get((window, key), [])
        if len(segments) < 2:
            text = f"{gate.name} has a value in {counted(len(segments), 'group')} of "
            return Outcome(
                f"{text}{listing(gate.across)}, so none is compared", "one_group", "warn"
            )
        is_gap, limit, bounds = gate.rule == "max_gap", gate.limit or 0, self._bounds[window, key]
        beyond = np.nan_to_num(bounds - limit if is_gap else limit - bounds, nan=-np.inf)
        is_evident, low, high = beyond.max() > 1e-12, segments[0], segments[-1]
        if is_evident:
            pairs = np.triu_indices(len(segments), 1)
            low, high = (segments[side[beyond.argmax()]] for side in pairs)
        seen = high.value - low.value if is_gap else float(ratio_of(low.value, high.value))
        if math.isnan(seen):
            both = " and ".join(
                f"{figure(each.value)} for {each.condition}" for each in (low, high)
            )
            return Outcome(f"{gate.name} is {both}, which have no ratio", "zero_denominator")
        text = (
            f"{gate.name} is {figure(low.value)} for {low.condition} and {figure(high.value)} for "
            f"{high.condition}, a {'gap' if is_gap else 'ratio'} of {figure(seen, limit)}"
        )
        figures, rule = {"estimate": seen}, f"{gate.rule} {limit:g}"
        past = f"{text}, {'above' if is_gap else 'below'} {rule}"
        if is_evident:
            reason = "above_max_gap" if is_gap else "below_min_ratio"
            return Outcome(f"{past} by more than noise", reason, None, figures)
        if seen <= limit if is_gap else seen >= limit:
            return Outcome(f"{text}, which meets {rule}", figures=figures)
        flags = {*low.reading.measured.flags, *high.reading.measured.flags} - gate.allow
        if "small_sample" in flags:
            return Outcome(
                f"{past}, but on too few rows or clusters to tell", "underpowered", "warn", figures
            )
        return Outcome(f"{past}, but within noise", figures=figures)
