"""Lists the checks that a run owes, and asks each of its rule. One without an answer fails."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted, describe_group
from polars_eval.core.progress import Progress
from polars_eval.core.wording import either
from polars_eval.gates.batch import Batch
from polars_eval.gates.evidence import Evidence
from polars_eval.gates.explain import with_causes
from polars_eval.gates.false_alarms import FalseAlarms
from polars_eval.gates.ignoring import Ignore
from polars_eval.gates.keys import Key, as_text
from polars_eval.gates.outcome import Outcome, excusable
from polars_eval.gates.readings import Readings, read
from polars_eval.gates.record import BaselineRecord, is_by_model
from polars_eval.gates.rules import UNASKED, GateRule
from polars_eval.gates.rules.batch import BelowChance, TooGood
from polars_eval.gates.rules.promotion import PairedRule
from polars_eval.gates.schedule import Schedule, schedule_of
from polars_eval.gates.spec import RANKING, Gate, Spec
from polars_eval.gates.verdict import BAND, CheckResult, Verdict
from polars_eval.gates.windows import Since, Window, from_the_clock
from polars_eval.scoring.plan import is_wide
from polars_eval.storage.baselines import Baseline, origin_of

_PENDING = Outcome("The labels of this window are not due yet", "labels_pending", "pending")
_LOST_GROUP = excusable("This group of the baseline has no rows now", "missing_group")
_NO_ROWS = excusable("There are no rows to judge", "no_rows")
_NO_ROWS_AS_USUAL = Outcome("There are no rows, as is usual for such a window", "no_rows", "skip")


#: A verdict on so few windows keeps some earlier ones for its chart, if it has not too many lines.
_FEW_WINDOWS, _DRAWN_WINDOWS, _MOST_DRAWN = 14, 70, 200


def need_baseline(spec: Spec, baseline: Baseline | None) -> None:
    needs_one = any(gate.needs_baseline or gate.explain for gate in spec.every_gate)
    if needs_one and not (baseline or spec.baseline_windows):
        how = either("df.eval.baseline(spec)", "polars-eval baseline")
        raise InputError(
            "A gate on worsening or drift needs a baseline, as does explain. Make one from a batch "
            f"that you trust, with {how}, and pass it as baseline."
            + " Or set baseline_windows in the gate file."
            * bool(spec.clock)
        )


def evidence_of(
    scopes: Sequence[tuple[Batch, Readings, BaselineRecord | None]], schedule: Schedule
) -> list[Evidence]:
    alarms = FalseAlarms([(b.spec, own, old.sizes if old else {}) for b, own, old in scopes])
    return [Evidence(*each, schedule, alarms) for each in scopes]


def weaknesses(rules: Sequence[GateRule]) -> dict[GateRule, str]:
    found = {rule: rule.weakness() for rule in rules}
    return {
        rule: f'{text}; allow = "small_sample" accepts it'
        for rule, text in found.items()
        if text and "small_sample" not in rule.gate.allow
    }


def _settled(gate: Gate, outcome: Outcome) -> Outcome:
    if outcome.is_excusable and outcome.reason in gate.allow:
        return replace(outcome.saying(", which allow excuses"), status="skip")
    if not outcome.reason and any(math.isnan(v or 0) for v in outcome.figures.values()):
        return replace(outcome, message=f"{gate.name} has no band here", reason="underpowered")
    return outcome


@dataclass(frozen=True, eq=False)
class Judge:
    spec: Spec
    #: The file's own scope comes first.
    scopes: Sequence[Evidence]
    schedule: Schedule

    @cached_property
    def _strictest(self) -> Gate:
        """For what concerns all gates."""
        gates = self.spec.every_gate
        return Gate(
            "",
            max((gate.kind for gate in gates), key=lambda kind: kind.needs_baseline),
            confidence=1 - max(gate.alpha for gate in gates),
            allow=frozenset().union(*(gate.allow for gate in gates)),
            severity="fail" if any(gate.severity == "fail" for gate in gates) else "warn",
            note=gates[0].note
            if len({gate.note for gate in gates}) == 1
            else self.spec.origin["note"],
            skip_below=min(gate.skip_below for gate in gates),
        )

    @cached_property
    def rules(self) -> list[GateRule]:
        found = []
        for scope in self.scopes:
            unasked = [gate for kind in UNASKED for gate in kind.unasked(self._strictest, scope)]
            found += [gate.kind(gate, scope) for gate in (*unasked, *scope.spec.gates)]
        return found

    def _of_file(self, window: Window, outcome: Outcome) -> CheckResult:
        rows = self.scopes[0].rows(window, None)
        outcome = _settled(self._strictest, outcome).with_figures(n=rows)
        return CheckResult(self.spec, window, None, self._strictest, outcome, rule="rows")

    def _no_rows(self, window: Window) -> Outcome:
        """Says where the rows end, since last night's file may have come again."""
        present = (w for w in self.schedule.present if w is not None)
        earlier = [w for w in present if window is not None and w < window]
        if not earlier:
            return _NO_ROWS
        return _NO_ROWS.saying(f"; the last before were of {self.schedule.name_of(earlier[-1])}")

    def _answered(self, rule: GateRule, window: Window, key: Key | None) -> CheckResult:
        evidence, gate = rule.evidence, rule.gate
        if (outcome := rule.answer(window, key)) is None:
            is_lost = key is not None and key not in evidence.cells(window)
            text = f"{gate.name} could not be judged, for want of a value here or in the baseline"
            outcome = _LOST_GROUP if is_lost else Outcome(text, "nothing_judged")
        outcome = _settled(gate, outcome).with_figures(n=evidence.rows(window, key))
        return CheckResult(rule.spec, window, key and rule.spec.subject(gate, key), gate, outcome)

    def _of_rule(self, rule: GateRule, window: Window) -> Iterator[CheckResult]:
        keys = list(rule.owed(window))
        if not keys and rule.gate.kind.schema and not rule.evidence.usual:
            outcome = _settled(rule.gate, _NO_ROWS.saying(f" for {rule.gate.name}"))
            yield CheckResult(rule.spec, window, None, rule.gate, outcome.with_figures(n=0))
        for key in keys:
            found = self._answered(rule, window, key)
            if found.outcome.reason or not (rule.is_quiet or key is None):
                yield found

    def _pending(self, rule: GateRule, window: Window) -> Iterator[CheckResult]:
        for key, cell in rule.evidence.cells(window).items():
            outcome = _PENDING.with_figures(n=cell.rows)
            yield CheckResult(rule.spec, window, key, rule.gate, outcome)

    def _nothing_judged(
        self, window: Window, found: Sequence[CheckResult]
    ) -> Iterator[CheckResult]:
        """`skip_below` excuses small groups, and not a window that has no other."""
        for needs_labels in (False, True):
            statuses = {
                each.status
                for each in found
                if each.gate.kind.schema
                and (each.gate.column or each.gate.metric is not None)
                and each.spec.needs_labels(each.gate) == needs_labels
            }
            if statuses == {"skip"}:
                rows = counted(self.scopes[0].rows(window, None), "row")
                text = f"There are {rows}, but no group could be judged"
                yield self._of_file(window, Outcome(text, "nothing_judged"))
                return

    def _is_empty(self, window: Window) -> bool:
        """Without windows, a frame whose rows all lack weight has none."""
        cells = self.scopes[0].cells(window).values()
        if self.spec.clock or self.spec.drifting or not self.spec.metrics:
            return not cells
        every = (each for cell in cells for each in cell.estimates)
        return not any(each.n or each.findings.keys() - {"no_rows"} for each in every)

    def _of_window(
        self, window: Window, due: Sequence[GateRule], waiting: Sequence[GateRule]
    ) -> list[CheckResult]:
        if self._is_empty(window):
            return [self._of_file(window, self._no_rows(window))] if due else []
        found = [each for rule in due for each in self._of_rule(rule, window)]
        found = [*_without_echoes(found), *(f for r in waiting for f in self._pending(r, window))]
        places = {
            (scope.spec.name, key): (i, j)
            for i, scope in enumerate(self.scopes)
            for j, whole in reversed([*enumerate(scope.cells(window))])
            for key in (whole, whole[: len(scope.spec.by)])
        }
        order = {id(rule.gate): index for index, rule in enumerate(self.rules)}

        def place(each: CheckResult) -> tuple[float, ...]:
            return *places.get((each.spec.name, each.key or ()), (math.inf, 0)), order[
                id(each.gate)
            ]

        found.sort(key=place)
        return [*found, *self._nothing_judged(window, found)]

    def lacking_history(self) -> InputError | None:
        """Where the frame starts too late for a run that ends in a window of this run.

        A replay without `since` starts its runs where the frame does, and is held to its last.
        """
        schedule = self.schedule
        for rule in (rule for rule in self.rules if rule.gate.sustained):
            windows = [window for window in rule.windows() if window is not None]
            for window in (
                windows[-1:] if schedule.since is None else windows[: rule.gate.sustained]
            ):
                read = schedule.run_up_to(window, rule.gate.sustained)[:-1]
                if schedule.routine is None:
                    # This baseline does not say which windows it covers, nor which are weekends.
                    read = read[-1:] if schedule.since is None else read[3:]
                if (needed := schedule.lacking(read)) is not None:
                    return schedule.too_short("sustained", needed)
        return None

    @np.errstate(all="ignore")
    def findings(self) -> list[CheckResult]:
        schedule, found, weak = self.schedule, list[CheckResult](), weaknesses(self.rules)
        owed = {rule: set(rule.windows()) for rule in self.rules}
        waiting = [rule for rule in self.rules if rule.needs_labels and rule.gate.kind.schema]
        windows, pending = sorted({*schedule.new, *schedule.labelled}), set(schedule.pending)  # type: ignore[type-var]
        with Progress("Judging", len(windows)) as progress:
            for window in windows:
                due = [rule for rule in self.rules if window in owed[rule]]
                if not due and self._is_empty(window):
                    due = waiting
                found += self._of_window(window, due, waiting if window in pending else ())
                progress.advance()
        if not found:
            is_usual = schedule.routine and schedule.calendar and not schedule.new
            found = [self._of_file(schedule.since, _NO_ROWS_AS_USUAL if is_usual else _NO_ROWS)]
        for rule, text in weak.items():
            outcome = Outcome(text, "underpowered", "warn")
            found.append(CheckResult(rule.spec, None, None, rule.gate, outcome))
        return [*map(self._unless_ignored, found)]

    def _unless_ignored(self, finding: CheckResult) -> CheckResult:
        group = dict(zip(finding.spec.by, finding.key or (), strict=False))
        for each in self.schedule.ignored.get(finding.window, ()):
            # A window without any rows lacks the other groups too.
            is_wider = bool(each.group) and finding.rule == "rows"
            if finding.status in ("fail", "warn") and each.covers(group) and not is_wider:
                outcome = finding.outcome.saying(f". It is ignored: {each.reason.rstrip('.')}")
                return replace(finding, outcome=replace(outcome, reason="ignored", status="skip"))
        return finding

    def paths(self) -> pl.DataFrame | None:
        """For the chart of a promotion: each gain and its band, window by window."""
        paired = (rule for rule in self.rules if isinstance(rule, PairedRule))
        every = [(r, key) for r in paired for key in r.evidence.cells(None) if key in r.trials]
        found = [
            path.with_columns(
                gate=pl.lit(rule.gate.name),
                group=pl.lit(describe_group(rule.evidence.typed_group(key))),
            )
            for rule, key in every[:_MOST_DRAWN]
            if (path := rule.path(key)) is not None
        ]
        return pl.concat(found) if found else None

    def earlier(self) -> pl.DataFrame | None:
        """For the chart of a few windows: those before them, in the baseline and in the frame."""
        schedule, rows = self.schedule, list[tuple[Any, ...]]()
        trends = [(rule, *each) for rule in self.rules for each in rule.trends.items()]
        if schedule.dtype is None or len(schedule.new) > _FEW_WINDOWS or len(trends) > _MOST_DRAWN:
            return None
        for rule, key, trend in trends:
            group = describe_group(rule.evidence.typed_group(key))
            points = sorted(trend.points().items())[-_DRAWN_WINDOWS:]
            rows += [(rule.gate.name, group, start, *figures) for start, figures in points]
        figures = dict.fromkeys(["estimate", *BAND], pl.Float64)
        schema = {"gate": pl.String, "group": pl.String, "window": pl.Int64, **figures}
        table = pl.DataFrame(rows, schema, orient="row")
        windows = schedule.typed(from_the_clock(table["window"].to_list(), schedule.dtype))
        return table.with_columns(windows, when=as_text(windows))

    def notes(self, *, lacks_ranking: bool) -> list[str]:
        unheld = [rule.unheld() for rule in self.rules]
        unheld += [BelowChance.fault, TooGood.fault] if lacks_ranking else []
        if not any(unheld):
            return self._staleness()
        holder = "baseline" if self.scopes[0].batch.has_rows else "baseline or the summary"
        faults = "; ".join(dict.fromkeys(filter(None, unheld)))
        return [f"Not checked, as the {holder} lacks the figures: {faults}.", *self._staleness()]

    def _staleness(self) -> list[str]:
        schedule = self.schedule
        newest = schedule.new[-1] if schedule.new else None
        if schedule.since is not None or newest is None or schedule.routine is None:
            return []
        text = "No row is newer than the baseline. To fail an old file, give tonight as since."
        return [text] if schedule.routine.covers(newest) else []


def _without_echoes(found: Sequence[CheckResult]) -> Iterator[CheckResult]:
    """Each fault is said once: of its group and not of all, and by a gate if one saw it."""
    faults = [
        each for each in found if each.status in ("fail", "warn") or each.outcome.is_excusable
    ]
    in_groups = {(each.spec.name, each.gate) for each in faults if each.key is not None}
    by_gates = {
        (each.spec.name, each.key, each.gate.metric)
        for each in faults
        if each.gate.kind.schema and each.gate.metric is not None and each.status == "fail"
    }
    lost: set[tuple[str, Key | None, str]] = set()
    has_lost = any(each.outcome.reason == "missing_group" for each in faults)
    for each in found:
        if each.outcome.reason == "missing_group":
            is_echo = (each.spec.name, each.key, each.status) in lost
            lost.add((each.spec.name, each.key, each.status))
        elif each.key is None:
            is_echo = (each.spec.name, each.gate) in in_groups
            is_echo |= has_lost and each.outcome.reason == "too_few_rows"
        else:
            is_echo = (each.spec.name, each.key, each.gate.metric) in by_gates
            is_echo &= not each.gate.kind.schema
        if not is_echo:
            yield each


def _provenance(
    scope: Evidence, baseline: Baseline | None, period: dict[str, Since | None]
) -> dict[str, Any]:
    """What a verdict says of itself, for the machines that keep it."""
    spec = scope.spec
    rows = sum(scope.rows(window, None) for window in scope.readings.cells)
    # A wide frame has a cell for each model.
    rows //= len(spec.predicted) if spec.metrics and is_wide(spec.predicted) else 1
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("polars-eval"),
        "judged": {
            "actual": spec.actual,
            "predicted": spec.origin["predicted"],
            "by": list(spec.by),
            "rows": rows,
            **{name: None if value is None else str(value) for name, value in period.items()},
        },
        "gates": {key: spec.origin[key] for key in ("path", "sha256")},
        "baseline": baseline and origin_of(baseline),
    }


def _scheduled(
    batch: Batch, baseline: Baseline | None, period: dict[str, Since | None]
) -> tuple[Batch, Schedule]:
    """With only the windows that are read, so that no other can touch the verdict."""
    spec = batch.spec
    if spec.clock is None:
        return batch, Schedule()
    clock, (starts, rows) = spec.clock, batch.rows_by_window()
    if not spec.waits_for_labels:
        clock = replace(clock, label_delay=None)
    routine = BaselineRecord.routine(baseline, clock, starts.dtype) if baseline else None
    lookback = max(gate.sustained for gate in spec.every_gate)
    schedule = schedule_of(clock, starts, rows, period["since"], period["until"], routine, lookback)
    ignored: dict[Window, list[Ignore]] = {}
    for each in spec.ignored:
        for window in each.among(schedule.calendar, clock, starts.dtype):
            ignored.setdefault(window, []).append(each)
    schedule = replace(schedule, ignored=ignored)
    return batch.during([*set(schedule.present) & set(schedule.calendar)]), schedule


def judged(
    batch: Batch, baseline: Baseline | None, since: Since | None, until: Since | None
) -> Verdict:
    period = {"since": since, "until": until}
    period = {k: pl.select(v).item() if isinstance(v, pl.Expr) else v for k, v in period.items()}
    batch, schedule = _scheduled(batch, baseline, period)
    batch = batch.with_models(is_by_model(baseline, batch.spec) if baseline else None)
    scopes, lacks_ranking = [], False
    for spec in batch.spec.scopes:
        if spec.name == RANKING and not (
            baseline and BaselineRecord.has(baseline, spec) and batch.has(spec)
        ):
            lacks_ranking = baseline is not None
            continue
        record = BaselineRecord.of(baseline, spec) if baseline else None
        own = batch.under(spec)
        scopes.append((own, read(own), record))
    evidence = evidence_of(scopes, schedule)
    judge = Judge(batch.spec, evidence, schedule)
    if (too_short := judge.lacking_history()) and schedule.since is not None:
        raise too_short
    findings = judge.findings()
    if too_short and not any(each.status == "fail" for each in findings):
        raise too_short
    for scope in evidence:
        if scope.record and scope.spec.explaining():
            findings = with_causes(findings, scope.batch, scope.readings, scope.record)
    verdict = Verdict.of(evidence, findings)
    record_of_run = _provenance(evidence[0], baseline, period)
    notes = judge.notes(lacks_ranking=lacks_ranking)
    with np.errstate(all="ignore"):
        earlier = judge.paths() if batch.spec.rivals else judge.earlier()
    return replace(verdict, notes=notes, record=record_of_run, earlier=earlier)
