"""Which windows a run owes, from the gate file, the baseline and the calendar."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.gates.ignoring import Ignore
from polars_eval.gates.keys import as_text
from polars_eval.gates.windows import Clock, Since, Window, on_the_clock, typed
from polars_eval.inference.units import Array

#: A copied window is looked for among this many before it.
COPIES_BACK = 7


def _slots(starts: pl.Series) -> list[Array]:
    """Ways to say which windows are alike, the finest first: weekday and time, time, or neither."""
    same = np.zeros(len(starts), np.int64)
    if not starts.dtype.is_temporal():
        return [same]
    minutes = same
    if starts.dtype != pl.Date:
        minutes = starts.dt.time().to_physical().to_numpy() // 60_000_000_000
    return [minutes * 7 + starts.dt.weekday().to_numpy() % 7, minutes, same]


@dataclass(frozen=True, eq=False)
class Routine:
    """When a baseline had rows."""

    clock: Clock
    dtype: pl.DataType
    #: Its windows, and how many of them had their labels.
    windows: Sequence[int]
    labelled: int

    def slots(self, windows: Sequence[Window]) -> list[Array]:
        found = _slots(typed(windows, self.dtype))
        return found if self.clock.has_weekdays else found[-1:]

    @cached_property
    def _shares(self) -> list[dict[int, float]]:
        """For each way and slot, the share of the calendar's windows that had rows."""
        calendar = self.clock.between(self.windows[0], self.windows[-1], self.dtype)
        has_rows, found = np.isin(calendar, self.windows), []
        for slots in self.slots(calendar):
            distinct, index = np.unique(slots, return_inverse=True)
            shares = np.bincount(index, has_rows) / np.bincount(index)
            found.append(dict(zip(distinct.tolist(), shares.tolist(), strict=True)))
        return found

    def usual(self, windows: Sequence[int]) -> list[int]:
        """Those of a kind that it had more often than not."""
        every = zip(*(slots.tolist() for slots in self.slots(windows)), strict=True)

        def share(slots: Sequence[int]) -> float:
            return next(own[k] for own, k in zip(self._shares, slots, strict=True) if k in own)

        return [w for w, slots in zip(windows, every, strict=True) if share(slots) > 0.5]

    @cached_property
    def is_regular(self) -> bool:
        """Whether it tells which windows to expect. Batches on every other day do not."""
        calendar = self.clock.between(self.windows[0], self.windows[-1], self.dtype)
        usual, had = set(self.usual(calendar)), set(self.windows)
        return len(usual & had) >= 0.75 * len(usual | had)

    @cached_property
    def way(self) -> int:
        """The finest in which a slot has two windows, as a rule."""
        every = enumerate(self.slots(self.windows))
        return next((i for i, slots in every if len(slots) >= 2 * len(set(slots))), -1)

    def covers(self, window: int) -> bool:
        return window <= self.windows[-1]

    def last_before(self, window: int) -> int | None:
        """The last window that was accepted with the baseline, if this one is later."""
        ends = self.windows[-1], self.windows[self.labelled - 1]
        return next((end for end in ends if end < window), None)


@dataclass(frozen=True, eq=False)
class Schedule:
    #: The windows that the frame has, up to `until`.
    present: Sequence[Window] = (None,)
    #: Those that are owed or present: for rules that need no labels, and for those that do.
    new: Sequence[Window] = (None,)
    labelled: Sequence[Window] = (None,)
    #: Those of `present` whose labels are due.
    labels_due: Sequence[Window] = (None,)
    dtype: pl.DataType | None = None
    #: Every window from some way before the first that is judged.
    calendar: Sequence[int] = ()
    routine: Routine | None = None
    since: Window = None
    #: The first window that has more than some stray rows.
    start: Window = None
    #: The known incidents of each window that has any.
    ignored: Mapping[Window, Sequence[Ignore]] = field(default_factory=dict)

    @cached_property
    def starts(self) -> dict[Window, int]:
        """Those of `present`, as a baseline stores them."""
        if self.dtype is None:
            return {}
        return dict(zip(self.present, on_the_clock(self.typed(self.present)), strict=True))

    def owed(self, *, needs_labels: bool) -> Sequence[Window]:
        return self.labelled if needs_labels else self.new

    @cached_property
    def pending(self) -> list[Window]:
        return sorted(set(self.new) & set(self.present) - set(self.labels_due))  # type: ignore[type-var]

    def back(self, window: Window, count: int) -> Sequence[int]:
        """The `count` windows of the calendar before one."""
        index = bisect_left(self.calendar, window or 0)
        return self.calendar[max(index - count, 0) : index]

    def run_up_to(self, window: int, length: int) -> list[int]:
        """What a run that ends in `window` may take in. The baseline's own windows were normal."""
        last = self.routine.last_before(window) if self.routine else None
        return [*(w for w in self.back(window, length - 1) if last is None or w > last), window]

    def lacking(self, windows: Sequence[int]) -> int | None:
        """The first of some windows that is needed, if the frame starts after it."""
        if self.routine:
            windows = [w for w in self.routine.usual(windows) if not self.routine.covers(w)]
        is_short = windows and self.start is not None and windows[0] < self.start
        return windows[0] if is_short else None

    def too_short(self, rule: str, needed: int) -> InputError:
        since = ", and name the first window to judge in since" * (self.since is None)
        return InputError(
            f"{rule} reads earlier windows, and the rows start at "
            f"{self.name_of(self.start)}. Give rows from {self.name_of(needed)} on{since}."
        )

    def typed(self, windows: Sequence[Window]) -> pl.Series:
        assert self.dtype is not None
        return typed(windows, self.dtype)

    def name_of(self, window: Window) -> str:
        return str(as_text(self.typed([window])).item())


def schedule_of(
    clock: Clock,
    starts: pl.Series,
    rows: pl.Series,
    since: Since | None = None,
    until: Since | None = None,
    routine: Routine | None = None,
    lookback: int = 0,
) -> Schedule:
    """From a frame's windows in order, and their `rows`. No rule reads over `lookback` back."""
    dtype = starts.dtype
    first, last = (
        clock.window_of(v, k, dtype) for k, v in {"since": since, "until": until}.items()
    )
    if first is not None and last is not None and first > last:
        raise InputError(f"since is {since}, which is after until, {until}. Swap them.")
    present: list[int] = [w for w in starts.to_physical() if last is None or w <= last]
    named = [w for w in (first, last) if w is not None]
    judged = sorted({*named, *(w for w in present if first is None or w >= first)})
    if not judged:
        return Schedule([], [], [], [], dtype)
    earliest = clock.earlier(judged[0], 2 * COPIES_BACK + lookback, dtype)
    calendar = clock.between(earliest, judged[-1], dtype)

    regular = routine if routine and routine.is_regular else None
    least = np.median(rows[: len(present)]) / 20 if present else 0
    start = next((w for w, count in zip(present, rows, strict=False) if count >= least), None)

    def owed(windows: Sequence[int], named: Sequence[int]) -> list[int]:
        return sorted({*(regular.usual(windows) if regular else named), *had(windows)})

    def had(windows: Sequence[int]) -> set[int]:
        return set(windows) & set(present)

    new = owed([w for w in calendar if w >= judged[0]], named)
    if clock.label_delay is None:
        return Schedule(present, new, new, present, dtype, calendar, routine, first, start)

    # What fell due while there were no rows, as over a weekend, has had no run.
    before = [w for w in calendar if w < judged[0]]
    previous = max(regular.usual(before) if regular else had(before), default=before[-1])
    turns = zip(calendar, clock.turns(calendar, dtype), strict=True)
    due = [w for w, turn in turns if previous <= turn < judged[-1]]
    due = [w for w in due if first is not None or w >= judged[0]]
    turns = zip(present, clock.turns(present, dtype), strict=True)
    labels_due = [w for w, turn in turns if turn < judged[-1]]
    # Without a baseline, the last that falls due is owed, unless the data may have no weekends.
    ends = [w for w in due[-1:] if named and not routine and not clock.is_weekend(w, dtype)]
    # An absent window that the baseline covers was accepted with it.
    labelled = [w for w in owed(due, ends) if had([w]) or not (routine and routine.covers(w))]
    found = Schedule(present, new, labelled, labels_due, dtype, calendar, routine, first, start)
    if first is None and not labels_due:
        turns = zip(calendar, clock.turns(calendar, dtype), strict=True)
        due = [w for w, turn in turns if turn < judged[-1]][-1:]
    if (needed := found.lacking(due)) is not None:
        raise found.too_short("label_delay", needed)
    return found
