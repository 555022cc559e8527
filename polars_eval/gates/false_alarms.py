"""Shares the chance of a false alarm among the tests of a window, in all scopes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from polars_eval.gates.keys import Key
from polars_eval.gates.readings import Readings
from polars_eval.gates.spec import Gate, Spec
from polars_eval.gates.windows import Window
from polars_eval.inference.multiplicity import adjusted_alpha


def _tests_among(spec: Spec, sizes: Mapping[Key, float]) -> int:
    tests = {
        (index, spec.subject(gate, key))
        for index, gate in enumerate(spec.gates)
        if spec.is_test(gate)
        for key, rows in sizes.items()
        if rows >= max(gate.skip_below, 1)
    }
    return len(tests)


@dataclass(frozen=True, eq=False)
class FalseAlarms:
    #: For each scope: its readings, and the rows of each group in each window of the baseline.
    scopes: Sequence[tuple[Spec, Readings, Mapping[Key, Sequence[int]]]]
    _tests: dict[Window, int] = field(default_factory=dict, init=False)

    def tests(self, window: Window) -> int:
        """Labels play no part, so a rerun with more of them counts the same."""
        if window not in self._tests:
            self._tests[window] = sum(
                _tests_among(spec, {k: cell.rows for k, cell in own.cells.get(window, {}).items()})
                for spec, own, _ in self.scopes
            )
        return max(self._tests[window], 1)

    @cached_property
    def _usual_tests(self) -> int:
        every = (
            _tests_among(spec, {key: float(np.median(rows)) for key, rows in usual.items()})
            for spec, _, usual in self.scopes
        )
        return max(sum(every), 1)

    def alpha(self, gate: Gate, window: Window) -> float:
        return float(adjusted_alpha(gate.alpha, self.tests(window)))

    def usual_alpha(self, gate: Gate) -> float:
        """In a window with the baseline's groups."""
        return float(adjusted_alpha(gate.alpha, self._usual_tests))

    def whole_alpha(self, gate: Gate) -> float:
        """That of all the groups of a gate."""
        gates = sum(spec.is_test(each) for spec, _, _ in self.scopes for each in spec.gates)
        return float(adjusted_alpha(gate.alpha, max(gates, 1)))
