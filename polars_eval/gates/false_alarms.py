"""Shares the chance of a false alarm among the tests of a window."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_eval.gates.keys import Key
from polars_eval.gates.readings import Readings
from polars_eval.gates.spec import Gate, Spec
from polars_eval.gates.windows import Window
from polars_eval.inference.multiplicity import adjusted_alpha


@dataclass(frozen=True, eq=False)
class FalseAlarms:
    spec: Spec
    readings: Readings
    #: The rows of each group of the baseline, in each of its windows.
    usual: Mapping[Key, Sequence[int]]

    def _tests_among(self, sizes: Mapping[Key, float]) -> int:
        tests = {
            (index, self.spec.subject(gate, key))
            for index, gate in enumerate(self.spec.gates)
            if self.spec.is_test(gate)
            for key, rows in sizes.items()
            if rows >= max(gate.skip_below, 1) and (gate.across or key in self.usual)
        }
        return max(len(tests), 1)

    @cached_property
    def tests(self) -> dict[Window, int]:
        """By window. Labels play no part, so a rerun with more of them counts the same."""
        return {
            window: self._tests_among({key: cell.rows for key, cell in own.items()})
            for window, own in self.readings.cells.items()
        }

    @cached_property
    def _usual_tests(self) -> int:
        return self._tests_among({key: float(np.median(v)) for key, v in self.usual.items()})

    def _share(self, gate: Gate, key: Key, tests: int) -> float:
        """A broken input shifts every group a little, so half of a drift gate's share goes to a
        test of all groups together."""
        if not (gate.column and self.spec.by):
            return float(adjusted_alpha(gate.alpha, tests))
        tests = tests if key else sum(map(self.spec.is_test, self.spec.gates))
        return float(adjusted_alpha(gate.alpha / 2, tests))

    def alpha(self, gate: Gate, key: Key, window: Window) -> float:
        return self._share(gate, key, self.tests[window])

    def usual_alpha(self, gate: Gate, key: Key) -> float:
        """In a window with the baseline's groups."""
        return self._share(gate, key, self._usual_tests)
