"""Makes a baseline, or says why these rows are none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.progress import Progress
from polars_eval.gates import drift_counts as drift
from polars_eval.gates import explain, follows, profiles
from polars_eval.gates.batch import Batch
from polars_eval.gates.history import MetricHistory, series_of
from polars_eval.gates.judge import evidence_of, weaknesses
from polars_eval.gates.keys import Key, in_words
from polars_eval.gates.readings import Reading, Readings, read
from polars_eval.gates.record import BaselineRecord, sampling_of
from polars_eval.gates.schedule import Routine, Schedule
from polars_eval.gates.spec import RANKING, Gate, Spec
from polars_eval.gates.volume import UsualVolume
from polars_eval.gates.windows import WINDOW, Since, Window, need_clock, on_the_clock
from polars_eval.inference.estimates import Estimate, known
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.metrics.formulas import probe
from polars_eval.scoring.guards import announce
from polars_eval.storage.baselines import BASELINE_VERSION, Baseline


def _entry(reading: Reading, *, noisy: bool, searches: bool) -> dict[str, Any]:
    """What a baseline stores of one metric in one group, over all its rows."""
    found, shared = Estimate(math.nan, math.nan, reading.n, reading.n), None
    if noisy and reading.estimate is not None:
        found, shared = reading.measured, reading.shared if searches else None
    return {
        "estimate": reading.estimate,
        "standard_error": known(found.standard_error),
        "n": reading.n,
        "units": found.units,
        "flags": [*reading.findings, *found.flags],
        "rarest": known(found.rarest),
        "windows": None,
        "shared": shared and shared._asdict(),
    }


@dataclass(frozen=True, eq=False)
class _Maker:
    """What a baseline holds of one scope."""

    #: All its windows, and those whose labels are due.
    batch: Batch
    labelled: Batch
    windowed: Readings
    schedule: Schedule
    #: Whether to measure the noise of metrics whose worsening is not gated.
    measures_all: bool
    #: By what they were far worse in, the windows that are left out of some group's normal.
    bad: dict[str, set[Window]] = field(default_factory=dict, init=False)

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    @cached_property
    def pooled(self) -> Mapping[Key, Any]:
        readings = read(self.labelled, pooled=True) if self.spec.clock else self.windowed
        return readings.cells.get(None, {})

    def _where(self, key: Key) -> str:
        return in_words(self.windowed.groups.columns, key)

    def complaints(self) -> Iterator[str]:
        """Refuses a baseline against which every night would fail, and warns of other flags."""
        for gate in self.spec.gates:
            for key, cell in self.pooled.items() if gate.metric is not None else ():
                reading, name = (
                    cell.estimates[gate.metric],
                    self.spec.metrics[gate.metric or 0].name,
                )
                if reading.n < gate.skip_below:
                    continue
                for flag, message in {**reading.findings, **reading.advice}.items():
                    state = "null" if reading.estimate is None else "flagged"
                    text = f"{name} is {state}{self._where(key)} ({flag}): {message}"
                    if state == "null" and gate.needs_baseline and gate.severity == "fail":
                        raise InputError(f"This is no baseline to gate against. {text}")
                    if flag not in gate.allow and flag != "pooled_models":
                        yield text

    def _entry(self, index: int, key: Key) -> dict[str, Any]:
        spec, gates = self.spec, self.spec.worsening_gates(index)
        own = [gate for gate in spec.gates if gate.metric == index]
        noisy = (
            bool(gates)
            or (self.measures_all and not spec.clock)
            or any(g.skip_below or g.explain for g in own)
        )
        entry = _entry(self.pooled[key].estimates[index], noisy=noisy, searches=not spec.clock)
        if not (spec.clock and (gates or index == spec.auc)):
            return entry
        kept, metric = self._kept(index, key), spec.metrics[index]
        history = MetricHistory(metric.definition, self._series(kept))
        # A bad night in the baseline would make bad nights normal.
        if history.windows > FEWEST_WINDOWS and (bad := [[*kept][i] for i in history.outliers]):
            self.bad.setdefault(metric.name, set()).update(bad)
            kept = {window: reading for window, reading in kept.items() if window not in bad}
        return entry | {"windows": self._series(kept)}

    def _series(self, kept: Mapping[Window, Reading]) -> dict[str, Any]:
        starts = [self.schedule.starts[window] for window in kept]
        return {**series_of(kept.values(), stored=True), "start": starts}

    def found_units(self) -> Iterator[str]:
        every = (entry["shared"] for entries in self.entries for entry in entries.values())
        units = {(each["unit"], bool(each["days"])) for each in every if each}
        groups = (group for record in self.drift.values() for group in record["groups"])
        units |= {(group["days"]["unit"], True) for group in groups if group["days"]}
        for unit, is_time in sorted(units):
            by_night = f" To judge each day against its own band, add time = {quote(unit)}."
            if not any("found_unit" in gate.allow for gate in self.spec.gates):
                yield (
                    f"The rows of this baseline err together by column {quote(unit)}, so its gates "
                    "allow for that (found_unit).\n  If they are independent, add cluster = false "
                    f"to the gate file.{by_night if is_time else ''}"
                )

    def _kept(self, index: int, key: Key) -> dict[Window, Reading]:
        cells = self.windowed.of_group(key, self.schedule.labels_due)
        least = max(min((g.skip_below for g in self.spec.worsening_gates(index)), default=0), 1)
        return {w: cell.estimates[index] for w, cell in cells if cell.estimates[index].n >= least}

    @cached_property
    def entries(self) -> list[dict[Key, dict[str, Any]]]:
        found = []
        with Progress("Measuring", len(self.spec.metrics)) as progress:
            for index in range(len(self.spec.metrics)):
                found.append({key: self._entry(index, key) for key in self.pooled})
                progress.advance()
        return found

    def _of_columns(self, rule: str, recorded: Callable[..., Any]) -> dict[str, dict[str, Any]]:
        found, gates = {}, [gate for gate in self.spec.gates if gate.rule == rule]
        for name, gate in {gate.column or "": gate for gate in gates}.items():
            least = min(gate.skip_below for gate in gates if gate.column == name)
            found[name], bad = recorded(self.batch, name, least, self.schedule.starts)
            self.bad.update({gate.name: bad} if bad else {})
        return found

    @cached_property
    def drift(self) -> dict[str, dict[str, Any]]:
        return self._of_columns("drift", drift.recorded)

    @cached_property
    def follows(self) -> dict[str, dict[str, Any]]:
        return self._of_columns("follows", follows.recorded)

    def need_windows(self, gate: Gate) -> None:
        counts: dict[Key, int]
        if gate.column:
            record = (self.drift if gate.rule == "drift" else self.follows)[gate.column]
            groups = (g for g in record["groups"] if g["group"] or not self.spec.by)
            counts = {tuple(group["group"]): len(group["windows"]["n"]) for group in groups}
        elif gate.metric is None:
            counts = {key: int(np.count_nonzero(rows)) for key, rows in self.sizes.items()}
        else:
            every = ((k, e["windows"]["estimate"]) for k, e in self.entries[gate.metric].items())
            counts = {key: len(values) - values.count(None) for key, values in every}
        few = {key: count for key, count in counts.items() if count < FEWEST_WINDOWS}
        if len(few) == len(counts) or (few and not gate.skip_below):
            key = max(few, key=few.__getitem__, default=())
            fix = "Use a longer stretch of time, or a shorter every."
            if len(few) < len(counts):
                fix = "Use a longer stretch of time, or set skip_below to leave rare groups out."
            elif gate.skip_below:
                fix += f" Windows with under {gate.skip_below:,} rows (skip_below) do not count."
            raise InputError(
                f"{gate.name} has a value in {counted(few.get(key, 0), 'window')}"
                f"{self._where(key)}, and learning what is normal takes at least "
                f"{FEWEST_WINDOWS}. {fix}"
            )

    @cached_property
    def sizes(self) -> dict[Key, list[int]]:
        """The rows of each group in each window."""
        cells = [self.windowed.cells.get(window, {}) for window in self.schedule.present]
        keys = dict.fromkeys([*self.pooled, *(key for each in cells for key in each)])
        return {key: [each[key].rows if key in each else 0 for each in cells] for key in keys}

    def find_odd_volumes(self, routine: Routine) -> None:
        slots = routine.slots(routine.windows)[routine.way]
        for rows in [*self.sizes.values(), np.sum([*self.sizes.values()], 0)]:
            for index in np.flatnonzero(UsualVolume(np.array(rows, float), slots).is_bad).tolist():
                self.bad.setdefault("rows", set()).add(routine.windows[index])

    def profiles(self, bad: set[Window]) -> list[dict[str, Any]]:
        """Those of each group, and under [] of all together."""
        if not (self.batch.has_profiles and self.spec.clock and self.spec.has_own_groups):
            return []
        every, windows = self.batch.profiles(), self.schedule.present
        is_sound, scores = [window not in bad for window in windows], self.spec.scores
        keys = dict.fromkeys(key[: len(self.spec.by)] for key in self.sizes)
        return [
            {"group": [*(key or ())]}
            | profiles.recorded([every.get((w, key)) for w in windows], is_sound, scores)
            for key in [*keys, *[None] * bool(self.spec.by)]
        ]

    def content(self) -> dict[str, Any]:
        metrics = []
        every = zip(self.spec.metrics, self.entries, explain.recorded(self.labelled), strict=True)
        for metric, entries, segments in every:
            is_ours = metric.definition.built_in
            metrics.append(
                {
                    "metric": metric.definition.name,
                    "built_in": is_ours,
                    "formula": None if is_ours else probe.fingerprint(metric),
                    "options": metric.settings,
                    "groups": [{"group": list(key), **entry} for key, entry in entries.items()],
                    "segments": segments,
                }
            )
        return {
            "by": sampling_of(self.spec)["by"],
            "groups": [{"group": list(key), "rows": rows} for key, rows in self.sizes.items()],
            "metrics": metrics,
            "drift": [*self.drift.values()],
            "follows": [*self.follows.values()],
        }


def _schedule_of(batch: Batch) -> Schedule:
    """With the windows of the baseline as its routine."""
    spec = batch.spec
    if spec.clock is None:
        return Schedule()
    starts = batch.rows_by_window()[WINDOW]
    windows = labels_due = starts.to_physical().to_list()
    if windows and spec.clock.label_delay and spec.waits_for_labels:
        turns = zip(windows, spec.clock.turns(windows, starts.dtype), strict=True)
        labels_due = [window for window, turn in turns if turn < windows[-1]]
        if len(labels_due) < FEWEST_WINDOWS:
            raise InputError(
                f"label_delay leaves {counted(len(labels_due), 'window')} with labels, "
                f"and learning what is normal takes at least {FEWEST_WINDOWS}. Give more."
            )
    routine = Routine(spec.clock, starts.dtype, windows, len(labels_due))
    return Schedule(windows, windows, labels_due, labels_due, starts.dtype, routine=routine)


def _maker_of(batch: Batch, schedule: Schedule, *, measures_all: bool) -> _Maker:
    readings = read(batch)
    cells = [cell for each in readings.cells.values() for cell in each.values()]
    has_rows = any(not cell.estimates or any(each.n for each in cell.estimates) for cell in cells)
    if not has_rows and batch.spec.name != RANKING:
        where = f" where {batch.spec.where}" if batch.spec.where else ""
        raise InputError(
            f"There are no rows{where} to make a baseline from. Check the filters upstream."
        )
    labelled = batch.during(schedule.labels_due) if batch.spec.clock else batch
    return _Maker(batch, labelled, readings, schedule, measures_all)


def _left_out(makers: Sequence[_Maker], schedule: Schedule) -> Iterator[str]:
    every: dict[str, set[Window]] = {}
    for name, windows in (each for maker in makers for each in maker.bad.items()):
        every.setdefault(name, set()).update(windows)
    for name, windows in every.items():
        names = listing(map(schedule.name_of, sorted(windows)), len(windows))  # type: ignore[type-var]
        yield (
            f"{name} is far from normal in {names}, so the baseline leaves that out of its band.\n"
            "  If such windows are normal, give a longer baseline that has more of them."
        )


def without_incidents(batch: Batch) -> Batch:
    """An incident of one group takes its whole windows out, which keeps the totals comparable."""
    spec = batch.spec
    if not (spec.ignored and spec.clock):
        return batch
    starts = batch.rows_by_window()[WINDOW]
    windows = starts.to_physical().to_list()
    ignored = {w for each in spec.ignored for w in each.among(windows, spec.clock, starts.dtype)}
    return batch.during([window for window in windows if window not in ignored])


@np.errstate(all="ignore")
def made(batch: Batch, *, measures_all: bool) -> tuple[Baseline, list[str]]:
    """A baseline, and what there is to say of it."""
    batch = without_incidents(batch).with_models(None)
    spec, schedule = batch.spec, _schedule_of(batch)
    scopes = [each for each in spec.scopes if each.name != RANKING or batch.has(each)]
    makers = [_maker_of(batch.under(each), schedule, measures_all=measures_all) for each in scopes]
    said = [text for maker in makers for text in (*maker.complaints(), *maker.found_units())]
    for maker in makers if spec.clock else ():
        for gate in (gate for gate in maker.spec.gates if gate.needs_baseline):
            maker.need_windows(gate)
    if schedule.routine:
        for maker in (maker for maker in makers if maker.spec.has_own_groups):
            maker.find_odd_volumes(schedule.routine)
    contents = [maker.content() for maker in makers]
    bad = {window for maker in makers for windows in maker.bad.values() for window in windows}
    first, *others = (
        c | {"profiles": m.profiles(bad)} for c, m in zip(contents, makers, strict=True)
    )
    named = zip(scopes[1:], others, strict=True)
    baseline = Baseline(
        {
            "format": "polars-eval baseline",
            "version": BASELINE_VERSION,
            **sampling_of(spec),
            "time_zone": getattr(schedule.dtype, "time_zone", None),
            "starts": on_the_clock(schedule.typed(schedule.present)) if spec.clock else None,
            "labelled": len(schedule.labels_due),
            "left_out": [*map(schedule.name_of, sorted(bad))],  # type: ignore[type-var]
            **first,
            "scopes": [{"name": each.name, "where": each.where, **own} for each, own in named],
        }
    )
    own = [(m.batch, m.windowed, BaselineRecord.of(baseline, m.spec)) for m in makers]
    rules = [g.kind(g, scope) for scope in evidence_of(own, schedule) for g in scope.spec.gates]
    said += [*_left_out(makers, schedule), *(f"{text}." for text in weaknesses(rules).values())]
    return baseline, list(dict.fromkeys(said))


def make_baseline(batch: Batch, until: Since | None = None, *, measures_all: bool) -> Baseline:
    need_clock(clock := batch.spec.clock, until=until)
    if clock and until is not None:
        starts = batch.rows_by_window()[WINDOW]
        last = clock.window_of(until, "until", starts.dtype)
        batch = batch.during([window for window in starts.to_physical() if window <= last])
    baseline, said = made(batch, measures_all=measures_all)
    announce(said, "warn")
    return baseline
