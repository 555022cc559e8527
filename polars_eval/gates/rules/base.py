"""What every rule has: the checks that it owes, and an answer to each."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy

from polars_eval.core.errors import counted, need_number
from polars_eval.core.flags import FLAGS
from polars_eval.gates.evidence import Evidence
from polars_eval.gates.keys import Key
from polars_eval.gates.outcome import Outcome, excusable
from polars_eval.gates.readings import Cell, Reading
from polars_eval.gates.spec import Gate
from polars_eval.gates.trends import Trend
from polars_eval.gates.windows import Window
from polars_eval.inference.estimates import RELIABILITY
from polars_eval.metrics.formulas.definition import Definition

#: By key, the rules that a gate can ask for; and those that need no asking.
RULES: dict[str, type[GateRule]] = {}
UNASKED: list[type[GateRule]] = []
#: Those that take a key's place in a gate file that has a `reference`.
PAIRED: dict[str, type[GateRule]] = {}
#: The chance that we leave of a false alarm from a check for gross faults.
RARE = 1e-6
#: What makes a metric null where a group lacks a class, and where its inputs are broken.
_OF_ONE_CLASS = {"one_class", "zero_denominator"}
OF_BAD_DATA = {
    *("missing_values", "infinite_values", "negative_weights", "out_of_domain"),
    *("not_probabilities", "not_labels", "not_binary", "mismatched_labels"),
}


class GateRule:
    """One gate, at work on one batch. A subclass is found by its `key` as soon as it is defined."""

    #: Its name in a gate file, and in the column `rule`.
    key: ClassVar[str]
    #: The JSON Schema of that key's value; None for a rule that no gate asks for.
    schema: ClassVar[dict[str, Any] | None] = None
    #: The other keys of a gate that go only with some rules, and with this one.
    takes: ClassVar[Collection[str]] = ()
    needs_metric: ClassVar[bool] = False
    needs_baseline: ClassVar[bool] = False
    needs_windows: ClassVar[bool] = False
    #: Whether it can raise a false alarm, and so shares their chance.
    is_test: ClassVar[bool] = False
    #: Whether its passes are left out of the result. Those of all groups together always are.
    is_quiet: ClassVar[bool] = False

    def __init_subclass__(cls, *, paired: bool = False) -> None:
        if paired:
            PAIRED[cls.key] = cls
        elif "key" in vars(cls) and cls.schema:
            RULES[cls.key] = cls
        elif "key" in vars(cls):
            UNASKED.append(cls)

    def __init__(self, gate: Gate, evidence: Evidence) -> None:
        self.gate, self.evidence, self.spec = gate, evidence, evidence.spec
        #: By group, for a rule that holds windows to their normal range.
        self.trends: dict[Key, Trend] = {}

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        """From the value of its key. One that cannot be meant is refused."""
        return need_number(cls.key, value)

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        """The gates that it adds to a scope, from one that has the file's strictest settings."""
        return iter(())

    @property
    def needs_labels(self) -> bool:
        return self.spec.needs_labels(self.gate)

    def windows(self) -> Iterable[Window]:
        return self.evidence.schedule.owed(needs_labels=self.needs_labels)

    def owed(self, window: Window) -> Iterable[Key | None]:
        """The groups that it must answer for. None is all of them together."""
        return self.evidence.groups(self.gate, window)

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        """A check that gets None fails."""
        raise NotImplementedError

    def weakness(self) -> str | None:
        """Why the baseline leaves it weak. If it could never fail, that is refused."""
        return None

    def unheld(self) -> str | None:
        """What it does not check, for want of figures in the baseline or the summary."""
        return None


class GroupRule(GateRule):
    """A rule on each group that has `skip_below` rows."""

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome | None:
        raise NotImplementedError

    def size(self, cell: Cell) -> int:
        return cell.rows

    def skipped(self, window: Window, key: Key, n: int) -> Outcome:
        """With windows, the rule on volume has judged whether the group may be so small."""
        evidence, rows = self.evidence, self.evidence.rows(window, key)
        is_watched = not self.spec.clock and key in evidence.usual and rows < self.gate.skip_below
        if is_watched and not evidence.may_be_so_small(self.gate, window, key):
            text = f"This group has {counted(rows, 'row')}, which is far below its normal share"
            return excusable(text, "too_few_rows")
        text = f"The group has {counted(n, 'row')}, and skip_below is {self.gate.skip_below:,}"
        return Outcome(text, "small_group", "skip")

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        if key is None or (cell := self.evidence.cells(window).get(key)) is None:
            return None
        if (n := self.size(cell)) < self.gate.skip_below:
            return self.skipped(window, key, n).with_figures(n=n)
        outcome = self.judge(window, key, cell)
        return outcome and outcome.with_figures(n=n)


class MetricRule(GroupRule):
    """A rule on a metric. It is asked only about values that are fit to be judged."""

    needs_metric = True
    takes: ClassVar[Collection[str]] = ("explain",)

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome | None:
        raise NotImplementedError

    @property
    def index(self) -> int:
        return self.gate.metric or 0

    @property
    def definition(self) -> Definition:
        return self.spec.metrics[self.index].definition

    def size(self, cell: Cell) -> int:
        return cell.estimates[self.index].n

    def doubted(self, outcome: Outcome, flags: Collection[str]) -> Outcome:
        """A pass that rests on a rough interval or test says so."""
        doubts = [each for each in RELIABILITY if each in flags and each not in self.gate.allow]
        if outcome.reason or not doubts:
            return outcome
        cause = FLAGS[doubts[0]].cause
        text = f"{outcome.message}, but {cause[0].lower()}{cause[1:]} ({doubts[0]})"
        return Outcome(text, "underpowered", "warn", outcome.figures)

    def is_rare_as_usual(self, key: Key, reading: Reading) -> bool:
        """Whether the baseline makes it unsurprising that the rarer class has so few cases."""
        record, rarest = self.evidence.record, reading.sizes.rarest
        if record is None or math.isnan(rarest):
            return False
        seen = record.class_counts(self.index, key)
        shares = (seen[0] / seen[1].clip(1)).clip(0, 1)
        chances = scipy.special.bdtr(min(int(2 * rarest), reading.n), reading.n, shares)
        return bool(len(shares) and chances.mean() > self.evidence.alpha_per_group(self.gate))

    def _lost(self, key: Key, cell: Cell, reading: Reading) -> Outcome | None:
        """For a group that has its rows, and yet few that count, or few clusters."""
        gate, record = self.gate, self.evidence.record
        # What max_missing lets go is judged there.
        let_go = int(cell.rows * sum((self.spec.max_missing or {}).values()))
        rows = cell.rows - min(reading.dropped, let_go)
        counts = {"n": reading.n} | (
            {"units": reading.sizes.units} if self.spec.design.cluster else {}
        )
        for name, count in counts.items():
            expected = record.expected(self.index, key, name, rows) if record else None
            if expected is None:
                is_lost = not count and rows >= gate.skip_below > 0
            else:
                is_gross = 5 * count < expected or reading.n < gate.skip_below
                is_lost = is_gross and scipy.special.pdtr(count, expected / 2) < 100 * RARE
            if is_lost:
                noun = "cluster" if name == "units" else "unit" if self.spec.design.per else "row"
                text = f"{gate.name} rests on {counted(count, noun)} among {counted(rows, 'row')}"
                text += f", and normally on {expected:,.0f} or more" if expected else ""
                text += ". Look for lost labels, weights or ids"
                if not count and self.spec.clock and not self.spec.clock.label_delay:
                    text += ". If labels come later than scores, say by how much in label_delay"
                return excusable(text, "too_few_rows", n=reading.n)
        return None

    def _unfit(self, reading: Reading, among: Collection[str] | None = None) -> Outcome | None:
        state = "null" if reading.estimate is None else "flagged"
        for flag, message in reading.findings.items():
            if (among is None or flag in among) and (
                state == "null" or flag not in self.gate.allow
            ):
                is_unsaid = state == "flagged" and flag not in message
                allow = f' To accept this, add "{flag}" to allow.' if is_unsaid else ""
                text = f"{self.gate.name} is {state}: {message}{allow}".removesuffix(".")
                return Outcome(text, flag, figures={"n": reading.n})
        return None

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        if key is None or (cell := self.evidence.cells(window).get(key)) is None:
            return None
        reading = cell.estimates[self.index]
        found = self._unfit(reading, OF_BAD_DATA)
        if found is None and (reading.estimate is not None or reading.n < self.gate.skip_below):
            found = self._lost(key, cell, reading)
        if found is None or (found.is_excusable and found.reason in self.gate.allow):
            found = super().answer(window, key)
        if found and reading.dropped:
            found = found.saying(f" ({counted(reading.dropped, 'incomplete row')} dropped)")
        return found and found.with_figures(estimate=reading.estimate)

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome | None:
        gate, reading = self.gate, cell.estimates[self.index]
        if reading.estimate is not None:
            return self._unfit(reading) or self.of_reading(window, key, reading)
        lacks_class = set(reading.findings) <= _OF_ONE_CLASS and reading.sizes.rarest == 0
        if gate.skip_below and lacks_class and self.is_rare_as_usual(key, reading):
            text = f"{gate.name} lacks a class in {counted(reading.n, 'row')}, as is normal here"
            return Outcome(text, "one_class", "skip")
        return self._unfit(reading)

    def powerless(self, outcome: Outcome, key: Key, reading: Reading) -> Outcome:
        """For a check that no value could have failed."""
        gate = self.gate
        text = f"{gate.name} rests on so little that no value could fail"
        is_usual = np.isnan(reading.sizes.rarest) or self.is_rare_as_usual(key, reading)
        if is_usual and (gate.skip_below or "small_sample" in gate.allow):
            return replace(outcome, message=text, reason="small_group", status="skip")
        text += ". Use larger groups or windows, or set skip_below" if is_usual else ""
        return replace(outcome, message=text, reason="underpowered", status=None)
