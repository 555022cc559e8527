"""What the rules of one scope may read: tonight's figures, and the baseline's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from polars_eval.gates.batch import Batch
from polars_eval.gates.false_alarms import FalseAlarms
from polars_eval.gates.keys import Key, as_text
from polars_eval.gates.profiles import Profile
from polars_eval.gates.readings import Cell, Readings
from polars_eval.gates.record import BaselineRecord
from polars_eval.gates.schedule import Schedule
from polars_eval.gates.spec import Gate, Spec
from polars_eval.gates.volume import UsualVolume, chance_of_so_few
from polars_eval.gates.windows import Window
from polars_eval.inference.multiplicity import adjusted_alpha


@dataclass(frozen=True, eq=False)
class Evidence:
    batch: Batch
    readings: Readings
    record: BaselineRecord | None
    schedule: Schedule
    alarms: FalseAlarms
    _volumes: dict[Key | None, UsualVolume] = field(default_factory=dict, init=False)

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    @property
    def usual(self) -> Mapping[Key, Sequence[int]]:
        """The rows of each group of the baseline, in each of its windows."""
        return self.record.sizes if self.record else {}

    def cells(self, window: Window) -> Mapping[Key, Cell]:
        return self.readings.cells.get(window, {})

    @cached_property
    def _typed_groups(self) -> list[dict[str | None, Any]]:
        distinct = (values.alias("").unique() for values in self.readings.groups)
        return [dict(zip(as_text(values), values, strict=True)) for values in distinct]

    def typed_group(self, key: Key) -> dict[str, Any]:
        """By column, the values of a group that has rows."""
        every = zip(self.readings.groups.columns, self._typed_groups, key, strict=False)
        return {name: values[text] for name, values, text in every}

    def rows(self, window: Window, key: Key | None) -> int:
        """Those of one group, or of all."""
        cells = self.cells(window)
        if key is None:
            return sum(cell.rows for cell in cells.values())
        return cells[key].rows if key in cells else 0

    @cached_property
    def profiles(self) -> Mapping[tuple[Window, Key | None], Profile]:
        return self.batch.profiles()

    @cached_property
    def days(self) -> dict[str, int]:
        return self.batch.days()

    @cached_property
    def slots(self) -> dict[Window, int]:
        """The kind of each window, such as its weekday, as far as the baseline can tell kinds."""
        routine, windows = self.schedule.routine, self.schedule.present
        found = routine.slots(windows)[routine.way].tolist() if routine else [0] * len(windows)
        return dict(zip(windows, found, strict=True))

    @cached_property
    def _baseline_slots(self) -> np.ndarray:
        if routine := self.schedule.routine:
            return routine.slots(routine.windows)[routine.way]
        return np.zeros(len(next(iter(self.usual.values()))), np.int64)

    def volume(self, key: Key | None) -> UsualVolume:
        """That of one group of the baseline, or of all together."""
        if key not in self._volumes:
            rows = np.sum([*self.usual.values()], 0) if key is None else self.usual[key]
            self._volumes[key] = UsualVolume(np.array(rows, float), self._baseline_slots)
        return self._volumes[key]

    def alpha_per_group(self, gate: Gate) -> float:
        return float(adjusted_alpha(gate.alpha, max(len(self.usual), 1)))

    @cached_property
    def _batch_share(self) -> float:
        """Without windows: tonight's rows over the baseline's."""
        return self.rows(None, None) / sum(sizes[0] for sizes in self.usual.values())

    def may_be_so_small(self, gate: Gate, window: Window, key: Key) -> bool:
        """Whether the baseline makes it unsurprising that its group is absent, or is skipped."""
        rows = self.rows(window, key)
        if self.spec.clock:
            chance = self.volume(key).chance_of_so_few(self.slots[window], rows, gate.skip_below)
        elif gate.skip_below:
            expected = self.usual[key][0] * self._batch_share
            chance = chance_of_so_few([expected], rows, gate.skip_below)
        else:
            return False
        return chance > self.alpha_per_group(gate)

    def groups(self, gate: Gate, window: Window) -> list[Key]:
        """Those that a gate owes in a window: all that are there, and all that should be."""
        cells = self.cells(window)
        lost = (k for k in self.usual if not (k in cells or self.may_be_so_small(gate, window, k)))
        return [*cells, *lost]
