"""Checks of the batch itself, for gross faults. Each fails only where the baseline was not so."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from polars_eval.core.errors import counted, figure, listing, quote
from polars_eval.gates.evidence import Evidence
from polars_eval.gates.history import MetricHistory, Series, floats, series_of
from polars_eval.gates.keys import Key
from polars_eval.gates.outcome import Outcome, excusable
from polars_eval.gates.profiles import Profile, mean_tolerance, same_marks
from polars_eval.gates.readings import Reading
from polars_eval.gates.rules.base import RARE, GateRule
from polars_eval.gates.schedule import COPIES_BACK
from polars_eval.gates.spec import Gate, Spec
from polars_eval.gates.volume import chance_of_so_few
from polars_eval.gates.windows import Window
from polars_eval.inference.bounds import critical
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.inference.units import Array
from polars_eval.metrics.formulas.definition import MetricSpec

_SOUND = Outcome("Nothing is amiss")
#: The chance of a false alarm in a window, for a check that also asks for a gross change.
_ALPHA = 1e-3


class ProfileRule(GateRule):
    """A check of each group's `Profile`, and of that of all together."""

    is_quiet = True
    #: What it looks for, in words.
    fault: str

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        if evidence.record and evidence.spec.clock and evidence.spec.has_own_groups:
            yield replace(gate, name="batch", kind=cls)

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        """None where it finds no fault."""
        raise NotImplementedError

    def normal(self, key: Key | None) -> Mapping[str, Any] | None:
        """What the baseline holds of a group. A new one is held to all together."""
        normal = self.evidence.record.profiles if self.evidence.record else {}
        return normal.get(key or ()) or normal.get(())

    def unheld(self) -> str | None:
        is_held = self.normal(None) and self.evidence.batch.has_profiles
        return None if is_held else self.fault

    def owed(self, window: Window) -> Iterator[Key | None]:
        if not self.unheld():
            keys = dict.fromkeys(key[: len(self.spec.by)] for key in self.evidence.cells(window))
            yield from [*keys, *self.spec.wholes]

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        if (profile := self.evidence.profiles.get((window, key))) is None:
            return None
        return (self.judge(window, key, profile) or _SOUND).with_figures(n=profile.rows)

    def scores(self, key: Key | None) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """Each score, with what the baseline holds of the one in its place."""
        return zip(self.spec.scores, (self.normal(key) or {})["scores"], strict=False)


class Duplicates(ProfileRule):
    """No `id` may repeat. Honest rows may, but those that were loaded twice all pair off."""

    key, fault = "duplicates", "duplicated rows"

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        if evidence.spec.id:
            return iter([replace(gate, name="batch", kind=cls)])
        return super().unasked(gate, evidence)

    def unheld(self) -> str | None:
        is_held = self.spec.id or (self.normal(None) or {}).get("unpaired") is not None
        return None if is_held and self.evidence.batch.has_rows else self.fault

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        normal, rows = self.normal(key) or {}, counted(profile.rows, "row")
        # An id may come back in another group, as that of a case does for each model.
        if profile.repeats and key is not None and not normal.get("repeats"):
            text = f"Of {rows}, {profile.repeats:,} repeat an earlier {listing(self.spec.id)}"
            return excusable(text, "duplicated_rows")
        if normal.get("unpaired") is None or profile.unpaired is None:
            return None
        expected = min(normal["unpaired"], normal["unpaired_share"] * profile.rows)
        # Of the distinct rows of honest data, about half or more have no twin left.
        expected = min(expected, (profile.distinct or 0) / 2)
        if chance_of_so_few([expected], profile.unpaired) < RARE:
            text = f"Of {rows}, {profile.rows - profile.unpaired:,} have a twin, as if loaded twice"
            return excusable(text, "duplicated_rows")
        return None


def _mean_of(marked: tuple[Window, list[float]]) -> float:
    return marked[1][1]


class Copies(ProfileRule):
    """The scores must not be those of a window of the baseline, or of one of the seven before."""

    key, fault = "copies", "copied windows"

    def __init__(self, gate: Gate, evidence: Evidence) -> None:
        super().__init__(gate, evidence)
        self._by_mean: dict[int, list[tuple[Window, list[float]]]] = {}

    def _near(self, mark: list[float], marks: list[Any]) -> dict[Window, list[float]]:
        """Of the baseline's `marks`, those that have about this one's mean."""
        assert self.evidence.schedule.routine is not None
        if id(marks) not in self._by_mean:
            every = zip(self.evidence.schedule.routine.windows, marks, strict=True)
            self._by_mean[id(marks)] = sorted(((w, m) for w, m in every if m), key=_mean_of)
        known, reach = self._by_mean[id(marks)], mean_tolerance(mark)
        start = bisect_left(known, mark[1] - reach, key=_mean_of)
        return dict(known[start : bisect_right(known, mark[1] + reach, key=_mean_of)])

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        schedule = self.evidence.schedule
        for name, normal in self.scores(key):
            mark = profile.shapes[name].mark if name in profile.shapes else None
            if mark is None or normal["marks"] is None:
                continue
            marks: dict[Window, Any] = self._near(mark, normal["marks"])
            for earlier in schedule.back(window, COPIES_BACK):
                other = self.evidence.profiles.get((earlier, key))
                if other and name in other.shapes:
                    marks[earlier] = other.shapes[name].mark
            alike = {w: m for w, m in marks.items() if m and m[0] == mark[0] and w != window}
            is_same = same_marks(mark, np.array([*alike.values()]).reshape(-1, 3))
            if is_same.any():
                source = schedule.name_of([*alike][is_same.argmax()])
                text = f"Column {quote(name)} has the very values that it had in {source}"
                return excusable(text, "copied_window")
        return None


class ConstantScores(ProfileRule):
    key, fault = "variety", "constant scores"

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        for name, normal in self.scores(key):
            shape = profile.shapes.get(name)
            if shape and shape.is_constant and math.exp(-normal["variety"] * shape.n) < RARE:
                text = f"Column {quote(name)} has one value in all {counted(shape.n, 'row')}"
                return excusable(text, "constant_score")
        return None


def _is_of_classes(spec: Spec) -> bool:
    return any(each.auc is not None for each in spec.scopes)


class RescaledScores(ProfileRule):
    """A ranking metric cannot see scores turn into percentages, though every cutoff would.

    They must lie far beyond those of every window of the baseline. Amounts may move that much with
    the seasons, so this is for the scores of classes.
    """

    key, fault = "scale", "rescaled scores"
    FEWEST, FACTOR = 30, 3

    def __init__(self, gate: Gate, evidence: Evidence) -> None:
        super().__init__(gate, evidence)
        self._before: dict[int, Array] = {}

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        return super().unasked(gate, evidence) if _is_of_classes(evidence.spec) else iter(())

    def _is_far(self, mark: list[float], bulk: float | None, before: Array) -> bool:
        """`before` has the mean and the deviation of each window of the baseline."""
        (n, mean, deviation), (means, deviations) = mark, before.T
        widest = self.FACTOR * deviations.max()
        # One wild score widens the deviation, but not the bulk, nor the mean beyond its noise.
        noise = 3 * deviation / math.sqrt(n)
        is_shifted = max(means.min() - mean, mean - means.max()) - noise > widest
        # Probabilities of a rare event move as far with the season. None vary more than this.
        may_be_probabilities = deviation**2 * (n - 1) / n <= mean * (1 - mean)
        if not may_be_probabilities and (is_shifted or (bulk or 0) > widest):
            return True
        is_larger = abs(mean) - noise > self.FACTOR * np.abs(means).max()
        # Small positive scores are narrow by chance in a window that lacks their rare large ones.
        is_smaller = means.min() < 0 or self.FACTOR * abs(mean) < means.min()
        is_narrower = self.FACTOR * deviation < deviations.min()
        return bool((is_larger and deviation > widest) or (is_smaller and is_narrower))

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        for name, normal in self.scores(key):
            shape, marks = profile.shapes.get(name), normal["marks"]
            if not (shape and shape.mark and shape.n >= self.FEWEST and marks):
                continue
            if id(marks) not in self._before:
                self._before[id(marks)] = np.array([mark[1:] for mark in marks if mark])
            before = self._before[id(marks)]
            if len(before) >= FEWEST_WINDOWS and self._is_far(shape.mark, shape.bulk, before):
                now, usual = (
                    f"{figure(mean)} and {figure(deviation)}"
                    for mean, deviation in (shape.mark[1:], np.median(before, 0))
                )
                text = f"Column {quote(name)} has a mean and a spread of {now}, and normally of "
                return excusable(f"{text}{usual}, as if on another scale", "rescaled_score")
        return None


class NewGroups(ProfileRule):
    """One window of labels says little, so a new group's scores must also look like the others'.

    They fail if their mean lies a whole standard deviation beyond that of every group and window of
    the baseline, or if their spread is twice the usual and beyond any. Amounts may differ so.
    """

    key, fault = "new_groups", "the scores of a new group"
    FEWEST = 30

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        spec = evidence.spec
        return super().unasked(gate, evidence) if spec.by and _is_of_classes(spec) else iter(())

    def owed(self, window: Window) -> Iterator[Key | None]:
        known = self.evidence.record.profiles if self.evidence.record else {}
        return (key for key in super().owed(window) if key is not None and key not in known)

    @cached_property
    def _others(self) -> dict[str, Array]:
        """By score: the mean and the deviation of each group and window of the baseline."""
        assert self.evidence.record is not None
        found: dict[str, list[list[float]]] = {}
        for key in filter(None, self.evidence.record.profiles):
            for name, normal in self.scores(key):
                found.setdefault(name, []).extend(m[1:] for m in normal["marks"] or () if m)
        return {name: np.array(own).T for name, own in found.items() if own}

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        for name, (means, deviations) in self._others.items():
            shape, usual = profile.shapes.get(name), np.median(deviations)
            if not shape or shape.n < self.FEWEST or shape.mean is None or shape.deviation is None:
                continue
            is_far = not means.min() - usual <= shape.mean <= means.max() + usual
            if is_far or shape.deviation > max(2 * usual, deviations.max()):
                text = f"This group is new, and its {quote(name)}, with a mean of "
                text += f"{figure(shape.mean)} and a spread of {figure(shape.deviation)}, is "
                return excusable(f"{text}unlike that of any other", "new_group")
        return None


class UnfitScores(ProfileRule):
    """Scores that are missing, or no probabilities, fail before their labels are due."""

    key, fault = "unfit_scores", "unfit scores before their labels are due"

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        spec = evidence.spec
        if spec.clock and spec.clock.label_delay and spec.waits_for_labels and not spec.name:
            yield replace(gate, name="batch", kind=cls)

    @cached_property
    def _metrics(self) -> list[MetricSpec]:
        """Those that will read every row."""
        return [m for own in self.spec.scopes if own.gates and not own.where for m in own.metrics]

    def windows(self) -> Iterable[Window]:
        return self.evidence.schedule.pending

    def unheld(self) -> str | None:
        return None if self.evidence.batch.has_profiles else self.fault

    def judge(self, window: Window, key: Key | None, profile: Profile) -> Outcome | None:
        is_strict = any("missing" not in metric.options for metric in self._metrics)
        are_probable = any(metric.definition.kind == "probabilities" for metric in self._metrics)
        for name, shape in profile.shapes.items():
            if is_strict and (lacking := profile.rows - shape.n):
                text = f"Column {quote(name)} is missing in {lacking:,} of {profile.rows:,} rows"
                return Outcome(f"{text}. Fill those values, or set max_missing", "missing_values")
            if are_probable and shape.n and not (shape.mean is not None and 0 <= shape.mean <= 1):
                return Outcome(
                    f"Column {quote(name)} has values outside 0 to 1", "not_probabilities"
                )
        return None


class HistoryRule(GateRule):
    """A check of a metric against its windows in the baseline."""

    is_quiet = True
    fault: str

    def judge(self, reading: Reading, history: MetricHistory, alpha: float) -> Outcome | None:
        """None where it finds no fault."""
        raise NotImplementedError

    def _history(self, key: Key) -> MetricHistory | None:
        record = self.evidence.record
        return record.history(self.gate.metric or 0, key) if record else None

    def unheld(self) -> str | None:
        record = self.evidence.record
        return None if record and record.has_windows(self.gate.metric or 0) else self.fault

    def owed(self, window: Window) -> Iterator[Key]:
        """A value that is null fails its own gate."""
        for key, cell in self.evidence.cells(window).items():
            reading = cell.estimates[self.gate.metric or 0]
            is_fit = reading.estimate is not None and reading.n >= self.gate.skip_below
            if is_fit and self._history(key):
                yield key

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        cells, history = self.evidence.cells(window), self._history(key or ())
        reading = cells[key or ()].estimates[self.gate.metric or 0]
        assert history is not None
        found = self.judge(reading, history, float(adjusted_alpha(_ALPHA, len(cells)))) or _SOUND
        return found.with_figures(estimate=reading.estimate, baseline=history.normal, n=reading.n)


def _below_chance(series: Series) -> Array:
    """For each window, by how many of Mann and Whitney's standard errors its AUC is under 0.5."""
    n, rarest, units = (floats(series, name) for name in ("n", "rarest", "units"))
    variance = (n + 1) / (12 * rarest * (n - rarest)) * np.maximum(n / units, 1)
    return np.asarray((0.5 - floats(series, "estimate")) / np.sqrt(variance))


class BelowChance(HistoryRule):
    key, fault = "chance", "an AUC below chance"

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        if evidence.record and evidence.spec.auc is not None:
            yield replace(gate, name="roc_auc", kind=cls, metric=evidence.spec.auc)

    def judge(self, reading: Reading, history: MetricHistory, alpha: float) -> Outcome | None:
        assert reading.estimate is not None
        if reading.estimate >= 0.5:
            return None
        tonight = _below_chance(series_of([reading], stored=False))[0]
        was_so = history.normal <= 0.5 or np.nanmax(_below_chance(history.series)) > critical(0.002)
        if was_so or not tonight > critical(2 * alpha):
            return None
        text = f"roc_auc is {figure(reading.estimate)}, which is worse than chance beyond its noise"
        return excusable(text, "below_chance")


class TooGood(HistoryRule):
    """A metric that all at once loses three quarters of its distance from perfect has a leak."""

    key, fault = "leak", "a result too good to be true"

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        """`gate` needs a baseline if any of the file's does. Plain limits ask for no normal."""
        spec = evidence.spec
        for index, metric in enumerate(spec.metrics if spec.clock and evidence.record else ()):
            scale = metric.definition.scale
            is_watched = spec.worsening_gates(index) or (index == spec.auc and gate.needs_baseline)
            if is_watched and math.isfinite(scale.best) and not scale.has_target:
                yield replace(gate, name=metric.name, kind=cls, metric=index)

    def judge(self, reading: Reading, history: MetricHistory, alpha: float) -> Outcome | None:
        assert reading.estimate is not None
        distance = abs(reading.estimate - history.scale.best)
        before = np.abs(floats(history.series, "estimate") - history.scale.best)
        if not distance < min(abs(history.normal - history.scale.best) / 4, np.nanmin(before) / 2):
            return None
        band = history.compared(series_of([reading], stored=False), np.array([alpha]), 0.0)
        if band.lower[0] <= reading.estimate <= band.upper[0]:
            return None
        text = f"{self.gate.name} is {figure(reading.estimate)}, and normally "
        text += f"{figure(history.normal)}. Check that no label has leaked into the predictions"
        return excusable(text, "too_good")
