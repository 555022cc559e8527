"""The rule that a column be distributed as in the baseline."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from polars_eval.core.errors import counted, figure
from polars_eval.core.json_schema import NAMES
from polars_eval.gates import drift_counts
from polars_eval.gates.drift_counts import Drifted
from polars_eval.gates.history import DriftHistory, Series
from polars_eval.gates.keys import Key, in_words
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import Cell
from polars_eval.gates.rules.base import GroupRule
from polars_eval.gates.trends import Trend
from polars_eval.gates.windows import Window
from polars_eval.inference.normal_range import FEWEST_WINDOWS


class Drift(GroupRule):
    """A broken input shifts every group a little, so half of the gate's share of false alarms goes
    to a test of all groups together. A new group is held to that too."""

    key, schema, takes = "drift", NAMES, ("sustained",)
    needs_baseline = is_test = True

    @cached_property
    def _record(self) -> Mapping[str, Any]:
        assert self.evidence.record is not None
        return self.evidence.record.drift[self.gate.column or ""]

    @cached_property
    def _stored(self) -> dict[Key, Mapping[str, Any]]:
        """The groups of which the baseline knows enough. The key () is all together."""

        def is_known(group: Mapping[str, Any]) -> bool:
            if self.spec.clock:
                return len(group["windows"]["n"]) >= FEWEST_WINDOWS
            return bool(sum(group["counts"]) >= self.gate.skip_below)

        every = self._record["groups"]
        return {tuple(g["group"]): g for g in every if not g["group"] or is_known(g)}

    @cached_property
    def _found(self) -> dict[tuple[Window, Key], Drifted]:
        return drift_counts.against(self.evidence.batch, self._record, self._stored)

    def _alpha(self, key: Key, window: Window | None = None, *, is_usual: bool = False) -> float:
        alarms, gate = self.evidence.alarms, self.gate
        if self.spec.by and not key:
            return alarms.whole_alpha(gate) / 2
        alpha = alarms.usual_alpha(gate) if is_usual else alarms.alpha(gate, window)
        return alpha / 2 if self.spec.by else alpha

    def _history(self, key: Key) -> DriftHistory:
        stored = self._stored.get(key) or self._stored[()]
        return DriftHistory.of(stored)

    def _trend(self, key: Key) -> Trend:
        if key not in self.trends:
            schedule = self.evidence.schedule
            every = ((w, self._found.get((w, key))) for w in schedule.present)
            own = {w: each for w, each in every if each and each.n >= self.gate.skip_below}
            series: Series = {
                "estimate": [each.psi for each in own.values()],
                "n": [each.n for each in own.values()],
            }
            alphas = {window: self._alpha(key, window) for window in own}
            usual = self._alpha(key, is_usual=True)
            self.trends[key] = Trend(
                self.gate, self._history(key), schedule, series, alphas, usual, self.gate.allowance
            )
        return self.trends[key]

    def _tested(self, window: Window, key: Key, found: Drifted) -> Outcome:
        text = f"{self.gate.name} is {figure(found.psi)} (PSI)"
        if self.spec.clock:
            outcome = self._trend(key).outcome(window, "drifted", " (PSI)")
        elif found.p_value < self._alpha(key, window):
            outcome = Outcome(f"{text}, more than noise", "drifted")
        elif found.p_value >= 0:
            outcome = Outcome(f"{text}, within noise")
        else:
            outcome = Outcome(f"{text}, and its noise cannot be measured", "underpowered")
        # PSI is a squared distance, so this is twice as far as the baseline's furthest group.
        if key not in self._stored and found.psi <= 4 * self._record["spread"]:
            return Outcome(f"{text}, in the range of the other groups")
        return outcome.saying(f": {found.most}") if outcome.reason == "drifted" else outcome

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome | None:
        if (found := self._found.get((window, key[: len(self.spec.by)]))) is None:
            return None
        limit, text = self.gate.limit, f"{self.gate.name} is {figure(found.psi)} (PSI)"
        if limit is not None and found.psi > limit:
            outcome = Outcome(f"{text}, above max {limit:g}: {found.most}", "above_max")
        elif self.spec.is_test(self.gate):
            outcome = self._tested(window, key[: len(self.spec.by)], found)
        else:
            outcome = Outcome(f"{text}, which meets max {limit:g}")
        return outcome.with_figures(estimate=found.psi)

    def owed(self, window: Window) -> Iterable[Key | None]:
        """Once for each group, whatever its models."""
        keys = self.evidence.groups(self.gate, window)
        once = {self.spec.subject(self.gate, key): key for key in reversed(keys)}
        rows = self.evidence.rows(window, None)
        is_pooled = (
            self.spec.by and self.spec.is_test(self.gate) and rows >= max(self.gate.skip_below, 1)
        )
        return [*reversed(once.values()), *[None] * bool(is_pooled)]

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        if key is not None:
            return super().answer(window, key)
        found = self._found[window, ()]
        outcome = self._tested(window, (), found).saying(", in all groups together")
        return replace(outcome, figures={**outcome.figures, "estimate": found.psi})

    def weakness(self) -> str | None:
        """Where normal windows drift so much that even a column gone constant could pass."""
        if self.gate.limit is not None or not self.spec.clock:
            return None
        alphas = {key: self._alpha(key, is_usual=True) for key in self._stored}
        blind = [
            key for key, alpha in alphas.items() if not self._history(key).sees_collapse(alpha)
        ]
        if not blind:
            return None
        return (
            f"The gate on {self.gate.name} is weak in {counted(len(blind), 'group')}: the "
            f"baseline's windows differ so much{in_words(self.spec.by, blind[0])} that a window of "
            "one value could pass it. Give it a max, or use a longer baseline or a lower confidence"
        )
