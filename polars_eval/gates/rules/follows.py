"""The rule that the score follow a feature as it did in the baseline. It needs no labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from polars_eval.core.errors import counted
from polars_eval.core.json_schema import NAMES
from polars_eval.gates import follows
from polars_eval.gates.keys import Key
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import Cell
from polars_eval.gates.rules.base import GroupRule
from polars_eval.gates.trends import Trend
from polars_eval.gates.windows import Window
from polars_eval.inference.normal_range import FEWEST_WINDOWS


class Follows(GroupRule):
    """A shuffled join or a segment that is turned round shows here, though no column drifts."""

    key, schema, takes = "follows", NAMES, ("sustained",)
    needs_baseline = needs_windows = is_test = True

    @cached_property
    def _record(self) -> Mapping[str, Any]:
        assert self.evidence.record is not None
        return self.evidence.record.follows[self.gate.column or ""]

    @cached_property
    def _stored(self) -> dict[Key, Mapping[str, Any]]:
        every = self._record["groups"]
        return {tuple(g["group"]): g for g in every if len(g["windows"]["n"]) >= FEWEST_WINDOWS}

    @cached_property
    def _found(self) -> dict[Key, dict[Window, tuple[float, int]]]:
        return follows.against(self.evidence.batch, self._record, self._stored)

    def _trend(self, key: Key) -> Trend:
        if key not in self.trends:
            gate, alarms = self.gate, self.evidence.alarms
            history = follows.history_of((self._stored.get(key) or self._stored[()])["windows"])
            own = {w: each for w, each in self._found[key].items() if each[1] >= gate.skip_below}
            series = follows.series_of(*zip(*own.values(), strict=True))
            alphas = {window: alarms.alpha(gate, window) for window in own}
            usual, schedule = alarms.usual_alpha(gate), self.evidence.schedule
            self.trends[key] = Trend(gate, history, schedule, series, alphas, usual, gate.allowance)
        return self.trends[key]

    def owed(self, window: Window) -> Iterable[Key | None]:
        return {
            self.spec.subject(self.gate, k): k for k in super().owed(window) if k is not None
        }.values()

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome | None:
        key = self.spec.subject(self.gate, key)
        if (found := self._found.get(key, {}).get(window)) is None:
            return None
        if found[1] < self.gate.skip_below:
            text = f"Only {found[1]:,} of {counted(cell.rows, 'row')} have a score"
            return Outcome(text, "missing_values")
        subject = f"The correlation of {self.spec.scores[0]} with its means by {self.gate.column}"
        outcome = self._trend(key).outcome(window, "not_following", subject=subject)
        if key not in self._stored:
            outcome = outcome.saying(", by the other groups, as this one is new")
        return outcome.with_figures(estimate=found[0])

    def weakness(self) -> str | None:
        """Where even scores that were shuffled would pass."""
        alpha = np.array([self.evidence.alarms.usual_alpha(self.gate)])
        own = (g for key, g in self._stored.items() if key or not self.spec.by)
        histories = (follows.history_of(group["windows"]) for group in own)
        if any(h.compared(h.typical, alpha, self.gate.allowance).lower[0] > 0 for h in histories):
            return None
        return (
            f"The gate that the score {self.gate.name} is weak: in normal windows it does so too "
            "loosely for a shuffle to show. Name a feature that matters more, or use longer windows"
        )
