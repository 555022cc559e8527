"""Goes through the windows, groups and gates of a batch, and decides what each rule is asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.core.progress import Progress
from polars_eval.core.wording import either
from polars_eval.gates import drift_counts as drift
from polars_eval.gates import presence, rules
from polars_eval.gates.batch import Batch
from polars_eval.gates.explain import with_causes
from polars_eval.gates.false_alarms import FalseAlarms
from polars_eval.gates.gaps import Gaps
from polars_eval.gates.history import DriftHistory, MetricHistory, Series, series_of
from polars_eval.gates.keys import Key, as_text
from polars_eval.gates.provenance import provenance
from polars_eval.gates.readings import Cell, Reading, Readings, read
from polars_eval.gates.record import BaselineRecord
from polars_eval.gates.rules import Outcome
from polars_eval.gates.segmented import Segmented
from polars_eval.gates.spec import WORSENING, Gate, Spec
from polars_eval.gates.trends import Trend
from polars_eval.gates.verdict import Finding, Verdict
from polars_eval.gates.windows import Schedule, Since, Window
from polars_eval.gates.worsening import shared_variances
from polars_eval.inference.estimates import Estimate
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.storage.baselines import Baseline

_UNKNOWN = Outcome("The baseline has too few rows or windows of this group", "small_group", "skip")
_STRAY = Outcome("This window lies far ahead of since: check its dates", "far_ahead", "warn")
_PENDING = Outcome("The labels of this window are not due yet", "labels_pending", "pending")


def need_baseline(spec: Spec, baseline: Baseline | None) -> None:
    if baseline is None and any(gate.needs_baseline or gate.explain for gate in spec.gates):
        how = either("df.eval.baseline(spec)", "polars-eval baseline")
        raise InputError(
            "A gate on worsening or drift needs a baseline, as does explain. Make one from a batch "
            f"that you trust, with {how}, and pass it as baseline."
        )


@dataclass(frozen=True, eq=False)
class Judge:
    batch: Batch
    readings: Readings
    record: BaselineRecord | None
    schedule: Schedule
    _trends: dict[tuple[Gate, Key], Trend | None] = field(default_factory=dict, init=False)

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    @property
    def _usual(self) -> Mapping[Key, Sequence[int]]:
        return self.record.sizes if self.record else {}

    @cached_property
    def _strictest(self) -> Gate:
        """For what concerns all gates of a group."""
        gates = self.spec.gates
        return Gate(
            "",
            None,
            "baseline",
            None,
            1 - max(gate.alpha for gate in gates),
            severity="fail" if any(gate.severity == "fail" for gate in gates) else "warn",
            skip_below=min(gate.skip_below for gate in gates),
        )

    @property
    def _whole(self) -> Gate:
        return replace(self._strictest, rule="rows")

    @cached_property
    def _alarms(self) -> FalseAlarms:
        return FalseAlarms(self.spec, self.readings, self._usual)

    @cached_property
    def _drifts(self) -> dict[str, dict[tuple[Window, Key], drift.Drifted]]:
        assert self.record is not None
        return {
            name: drift.against(self.batch, self.record.drift[name]) for name in self.spec.drifting
        }

    @cached_property
    def _days(self) -> dict[str, int]:
        return self.batch.days()

    @cached_property
    def _gaps(self) -> dict[Gate, Gaps]:
        divided = {names: Segmented(self.batch, names) for names in self.spec.divisions}
        gates = (gate for gate in self.spec.gates if gate.across)
        return {gate: Gaps(gate, divided[gate.across], self._alarms.tests) for gate in gates}

    def _entry(self, gate: Gate, key: Key) -> Estimate | None:
        return self.record.entries.get(gate.metric or 0, {}).get(key) if self.record else None

    def _windows(self, gate: Gate, key: Key) -> Series | None:
        return self.record.windows.get((gate.metric or 0, key)) if self.record else None

    def _alpha_per_group(self, gate: Gate, groups: int | None = None) -> float:
        return float(adjusted_alpha(gate.alpha, len(self._usual) if groups is None else groups))

    def _trend(self, gate: Gate, key: Key) -> Trend | None:
        """None where the baseline has too few windows of the group."""
        assert self.record is not None
        history: MetricHistory | DriftHistory
        if gate.column:
            stored = next(
                g for g in self.record.drift[gate.column]["groups"] if g["group"] == [*key]
            )
            history, own = (
                DriftHistory(np.array(stored["counts"]), stored["windows"]),
                self._drifts[gate.column],
            )
            found = {w: own[w, key] for w in self.schedule.windows if (w, key) in own}
            found = {window: each for window, each in found.items() if each.n >= gate.skip_below}
            windows, tolerance = list(found), 0.0
            series: Series = {
                "estimate": [each.psi for each in found.values()],
                "n": [each.n for each in found.values()],
            }
        else:
            index = gate.metric or 0
            if (past := self._windows(gate, key)) is None:
                return None
            history = MetricHistory(self.spec.metrics[index].definition, past)
            labels_due = (
                self.schedule.labels_due if self.spec.needs_labels(gate) else self.schedule.windows
            )
            every = {
                window: cell.estimates[index]
                for window, cell in self.readings.of_group(key, labels_due)
            }
            windows = [
                w for w, e in every.items() if e.estimate is not None and e.n >= gate.skip_below
            ]
            series = series_of((every[window] for window in windows), stored=False)
        if history.windows < FEWEST_WINDOWS:
            return None
        if isinstance(history, MetricHistory):
            tolerance = rules.tolerance_of(gate, history.definition, history.normal)
        alphas = np.array([self._alarms.alpha(gate, key, window) for window in windows])
        usual = self._alarms.usual_alpha(gate, key)
        return Trend(gate, history, windows, series, alphas, usual, tolerance)

    def _against_history(self, gate: Gate, window: Window, key: Key) -> Outcome:
        if (gate, key) not in self._trends:
            self._trends[gate, key] = self._trend(gate, key)
        trend = self._trends[gate, key]
        return trend.outcome(window, self._name_of) if trend else _UNKNOWN

    def _name_of(self, window: Window) -> str:
        return str(as_text(self.schedule.typed([window])).item())

    def _of_drift(self, gate: Gate, window: Window, key: Key) -> Outcome | None:
        if (found := self._drifts[gate.column or ""].get((window, key))) is None:
            return None
        outcome = rules.drifted(gate, found, self._alarms.alpha(gate, key, window))
        if self.spec.clock:
            usual = self._against_history(gate, window, key)
            if gate.limit is None or not (outcome.reason or usual is _UNKNOWN):
                outcome = usual.saying(f": {found.most}") if usual.reason == "drifted" else usual
        return replace(outcome, figures={**outcome.figures, "estimate": found.psi})

    def _of_metric(self, gate: Gate, window: Window, key: Key, reading: Reading) -> Outcome | None:
        old, groups = self._entry(gate, key), len(self.readings.cells[window])
        if gate.skip_below and presence.chance_of_one_class(
            reading, old, self._windows(gate, key)
        ) > self._alpha_per_group(gate, groups):
            text = f"{gate.name} lacks a class in {counted(reading.n, 'row')}, as is normal here"
            return Outcome(text, "one_class", "skip")
        if unfit := rules.unfit(gate, reading):
            return unfit
        if gate.across:
            return self._gaps[gate].outcome(window, key)
        if gate.rule not in WORSENING:
            return (rules.naive if gate.rule == "beats_naive" else rules.limit)(gate, reading)
        if key not in self._usual:
            return None
        if self.spec.clock:
            return self._against_history(gate, window, key)
        if old is None or old.n < gate.skip_below:
            return _UNKNOWN
        definition = self.spec.metrics[gate.metric or 0].definition
        assert self.record is not None
        before, size = self.record.shared.get((gate.metric or 0, key)), reading.n / max(old.n, 1)
        shared = shared_variances(before, reading.shared, size, self._days) if old.n else []
        alpha = self._alarms.alpha(gate, key, window)
        return rules.worsening(gate, definition, reading, old, alpha, shared)

    def _of_gate(self, gate: Gate, window: Window, key: Key, cell: Cell) -> Finding | None:
        spec, reading = self.spec, None if gate.metric is None else cell.estimates[gate.metric]
        is_late = bool(spec.clock and spec.clock.label_delay)
        counted_by = reading or (cell.estimates[0] if cell.estimates and not is_late else None)
        n = counted_by.n if counted_by and not gate.column else cell.rows
        if not self.schedule.is_due(window, needs_labels=spec.needs_labels(gate)):
            is_waiting = self.schedule.is_pending(window)
            return Finding(window, key, gate, _PENDING, cell.rows) if is_waiting else None
        key = self.spec.subject(gate, key)
        outcome: Outcome | None
        if n < gate.skip_below:
            text = f"The group has {counted(n, 'row')}, and skip_below is {gate.skip_below:,}"
            outcome = self._of_lost_rows(gate, key, cell, n) or Outcome(text, "small_group", "skip")
        elif gate.rule == "min_rows":
            return Finding(window, key, gate, rules.enough_rows(gate, n), n)
        elif reading is None:
            outcome = self._of_drift(gate, window, key)
        else:
            outcome = self._of_metric(gate, window, key, reading)
        if outcome and outcome.message == _UNKNOWN.message and n >= 2 * gate.skip_below:
            outcome = replace(outcome, reason="new_group", status="warn")
        if outcome and reading and reading.dropped:
            outcome = outcome.saying(f" ({counted(reading.dropped, 'incomplete row')} dropped)")
        estimate = reading.estimate if reading else None
        return Finding(window, key, gate, outcome, n, estimate) if outcome else None

    def _of_lost_rows(self, gate: Gate, key: Key, cell: Cell, n: int) -> Outcome | None:
        """For a group that has its rows, and is too small only because most were dropped."""
        old = None if gate.metric is None else self._entry(gate, key)
        if old is None or self.spec.max_missing or self.spec.design.per or key not in self._usual:
            return None
        expected = cell.rows * old.n / sum(self._usual[key])
        chance = presence.chance_of_so_few([expected], n, gate.skip_below)
        if chance > self._alpha_per_group(gate):
            return None
        return replace(
            presence.collapse(n, [expected], had_rows=True), status="warn" if n else None
        )

    def _of_size(self, window: Window, key: Key, rows: int) -> Outcome | None:
        """Whether a group is new, gone, or has collapsed."""
        gate = self._strictest
        if self.record is None:
            return None
        if key not in self._usual:
            new = Outcome("This group is not in the baseline", "new_group", "warn")
            return new if rows >= gate.skip_below else None
        usual: Sequence[float] = self._usual[key]
        if rows >= max(gate.skip_below, 1):
            is_low = self.spec.clock and 10 * rows < min(usual)
            return replace(presence.collapse(rows, usual), status="warn") if is_low else None
        if not self.spec.clock:
            if not gate.skip_below:
                return presence.collapse(rows, usual)
            total = sum(cell.rows for cell in self.readings.cells[window].values())
            usual = [usual[0] * total / sum(each[0] for each in self._usual.values())]
        if presence.chance_of_so_few(usual, rows, gate.skip_below) <= self._alpha_per_group(gate):
            return presence.collapse(rows, usual)
        absent = Outcome("This group has no rows now, as is normal", "missing_group", "skip")
        return None if rows else absent

    def _of_missing(self, window: Window, key: Key | None, cell: Cell) -> Iterator[Finding]:
        limits, gate = self.spec.max_missing, self._strictest
        if limits is None:
            lost = presence.lost_scores(cell)
            if lost and self.schedule.is_due(window, needs_labels=False):
                yield Finding(
                    window, key, replace(gate, name="missing", rule="missing"), lost, cell.rows
                )
            return
        for role, outcome in presence.missing_shares(cell, limits):
            if self.schedule.is_due(window, needs_labels=role == "actual"):
                own = replace(gate, name=f"missing {role}", rule="max_missing")
                yield Finding(window, key, own, outcome, cell.rows)

    def _of_groups(self, window: Window) -> Iterator[Finding]:
        cells, is_new = (
            self.readings.cells[window],
            self.schedule.is_due(window, needs_labels=False),
        )
        seen: set[tuple[Gate, Key]] = set()
        for key in dict.fromkeys([*cells, *self._usual]):
            cell = cells.get(key)
            if is_new and (size := self._of_size(window, key, cell.rows if cell else 0)):
                yield Finding(window, key, self._strictest, size, cell.rows if cell else 0)
            if cell is None:
                continue
            if cell.rows >= self._strictest.skip_below:
                yield from self._of_missing(window, key, cell)
            for gate in self.spec.gates:
                if (gate, self.spec.subject(gate, key)) not in seen:
                    seen.add((gate, self.spec.subject(gate, key)))
                    yield from filter(None, [self._of_gate(gate, window, key, cell)])

    def _of_window(self, window: Window) -> list[Finding]:
        found, whole = list(self._of_groups(window)), self._whole
        everything = presence.together(list(self.readings.cells[window].values()))
        # Groups that are too small to judge may still lose their values together.
        said = {
            each.gate.name
            for each in found
            if each.outcome.reason and each.outcome.status not in ("skip", "pending")
        }
        for each in self._of_missing(window, None, everything):
            if each.outcome.reason and each.gate.name not in said:
                found.append(each)
        for gate in (
            self.spec.gates
            if self.spec.by and self.schedule.is_due(window, needs_labels=False)
            else ()
        ):
            is_open = gate.column and gate.name not in said and everything.rows >= gate.skip_below
            if is_open and self.spec.is_test(gate):
                outcome = self._of_drift(replace(gate, limit=None), window, ())
                if outcome and outcome.reason in ("drifted", "sustained"):
                    outcome = outcome.saying(", in all groups together")
                    found.append(Finding(window, None, gate, outcome, everything.rows))
        for needs_labels in (False, True):
            own = [
                "skip" if each.outcome.reason == "new_group" else each.outcome.status
                for each in found
                if (each.gate.column or each.gate.metric is not None)
                and self.spec.needs_labels(each.gate) == needs_labels
            ]
            if set(own) == {"skip"}:
                text = f"There are {counted(everything.rows, 'row')}, but no group could be judged"
                return [
                    *found,
                    Finding(window, None, whole, Outcome(text, "nothing_judged"), everything.rows),
                ]
        return found

    def _lacking_history(self) -> Iterator[Finding]:
        schedule, last = self.schedule, self.schedule.windows[-1]
        for gate in {gate.name: gate for gate in self.spec.gates}.values():
            needs_labels = self.spec.needs_labels(gate)
            readable = schedule.labels_due if needs_labels else schedule.windows
            if not readable:
                text = "has no window old enough for its labels. Include those of label_delay ago"
            elif gate.sustained and gate.needs_baseline and len(readable) < 2:
                text = "has no earlier windows for sustained to read. Include them, and pass since"
            else:
                continue
            yield Finding(last, None, gate, Outcome(f"{gate.name} {text}", "no_history", "warn"), 0)

    def findings(self) -> list[Finding]:
        cells, found = self.readings.cells, list[Finding]()
        is_empty = not any(window in cells for window in self.schedule.new)
        if not (is_empty or self.spec.clock or self.spec.drifting):
            every = (each for cell in cells[None].values() for each in cell.estimates)
            is_empty = not any(each.n or each.findings.keys() - {"no_rows"} for each in every)
        either = {*self.schedule.new, *self.schedule.labelled}
        due = [w for w in self.schedule.windows if w in cells and w in either]
        if is_empty:
            gate, empty = replace(self._whole, severity="fail"), "There are no rows to judge"
            found.append(Finding(self.schedule.since, None, gate, Outcome(empty, "no_rows"), 0))
            due = due if self.spec.clock else []
        with Progress("Judging", len(due)) as progress:
            for window in due:
                found += self._of_window(window)
                progress.advance()
        if self.schedule.stray is not None:
            found.append(Finding(self.schedule.stray, None, self._whole, _STRAY, 0))
        return found if is_empty else [*found, *self._lacking_history()]


def judged(batch: Batch, baseline: Baseline | None, since: Since | None) -> Verdict:
    readings, spec = read(batch), batch.spec
    record = BaselineRecord.of(baseline, spec) if baseline else None
    if record:
        record.need_zone(readings.zone)
    since = pl.select(since).item() if isinstance(since, pl.Expr) else since
    schedule = Schedule.of(spec.clock, readings.starts, since)
    findings = Judge(batch, readings, record, schedule).findings()
    if record and spec.explaining():
        findings = with_causes(findings, batch, readings, record)
    verdict = Verdict.of(spec, readings, schedule, findings)
    return replace(verdict, record=provenance(spec, readings, baseline, since))
