"""The verdict on a batch, as a table and in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import polars as pl

from polars_eval.core.errors import counted, describe_group, printable
from polars_eval.core.files import as_json, records
from polars_eval.gates.evidence import Evidence
from polars_eval.gates.keys import Key, as_text, restored
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.spec import Gate, Spec
from polars_eval.gates.windows import Window
from polars_eval.storage.baselines import free_names

RESULT: dict[str, Any] = {
    **dict.fromkeys(["gate", "metric", "rule", "status", "reason"], pl.String),
    **dict.fromkeys(["estimate", "limit", "baseline", "worsening", "detectable"], pl.Float64),
    "n": pl.Int64,
    "message": pl.String,
}
BAND = ("normal_lower", "normal_upper")
#: Beside it: the group in words, the gate's note, `CheckResult.depth`, and the normal band.
_DETAILS: dict[str, Any] = {
    **dict.fromkeys(["group", "note"], pl.String),
    "depth": pl.Int8,
    **dict.fromkeys(BAND, pl.Float64),
}
STATUSES = ("fail", "wait", "warn", "pass", "skip", "pending")
#: The failures of a promotion that more rows could mend.
_TOO_SOON = ("no_rows", "nothing_judged", "underpowered", "one_class", "too_few_rows")
#: More checks than this are given as a digest.
SHOWN = 40
_LATEST = 10


@dataclass(frozen=True)
class CheckResult:
    """One row of the result."""

    spec: Spec
    window: Window
    #: None for the whole window. That of a gate on drift has no model.
    key: Key | None
    gate: Gate
    outcome: Outcome
    #: For what concerns no one gate.
    rule: str | None = None

    @property
    def status(self) -> str:
        return self.outcome.status or (self.gate.severity if self.outcome.reason else "pass")

    @property
    def depth(self) -> int:
        """How far down the pipeline its check lies. A fault trips those below it too."""
        gate = self.gate
        if gate.rule == "drift":
            return 3 if gate.column in self.spec.scores and self.spec.predicted else 1
        return 2 if gate.column else 0 if gate.metric is None else 4


def _said_once(findings: Sequence[CheckResult]) -> list[CheckResult]:
    """Of like warnings that a gate is weak, the first speaks for all."""

    def kind(each: CheckResult) -> int | None:
        is_weak = each.outcome.status == "warn" and each.outcome.reason == "underpowered"
        return id(each.gate) if is_weak and each.key is not None else None

    left, found = Counter(map(kind, findings)), []
    for each in findings:
        outcome = each.outcome
        if kind(each) and (count := left.pop(kind(each), 0)) != 1:
            more = outcome.saying(f". The same goes for {counted(count - 1, 'other check')}")
            outcome = more if count else replace(outcome, reason=None, status=None)
        found.append(each if outcome is each.outcome else replace(each, outcome=outcome))
    return found


def _line(check: dict[str, Any]) -> str:
    where = " ".join(filter(None, (check["when"], check["group"])))
    reason = f" ({check['reason']})" if check["reason"] else ""
    return (
        f"{check['status'].upper()}  {where and f'{where}: '}{printable(check['message'])}{reason}"
    )


@dataclass(frozen=True, eq=False)
class Verdict:
    #: As users get it.
    table: pl.DataFrame
    #: `RESULT` and `_DETAILS`; and with windows, `window`, and that as text, `when`.
    checks: pl.DataFrame
    #: The guards' advice, which changes no status.
    advice: Sequence[str]
    #: What was not checked, and why.
    notes: Sequence[str] = ()
    #: When it was reached, and on what.
    record: Mapping[str, Any] = field(default_factory=dict)
    #: For the chart: the values and bands of windows that came before, or of a promotion's looks.
    earlier: pl.DataFrame | None = None
    is_promotion: bool = False

    @classmethod
    def joined(cls, verdicts: Sequence[Verdict]) -> Verdict:
        """From those on one window after another. The last speaks for what has no window."""
        last, kept = verdicts[-1], []
        for each in verdicts:
            is_kept = each.checks["window"].is_not_null() & (
                each.checks["reason"].ne_missing("no_rows") | (each.checks["status"] != "skip")
            )
            kept.append(is_kept if each is not last else is_kept | True)
        pairs = list(zip(verdicts, kept, strict=True))
        judged = {**last.record["judged"], "since": verdicts[0].record["judged"]["since"]}
        return cls(
            pl.concat((each.table.filter(own) for each, own in pairs), how="diagonal_relaxed"),
            pl.concat(each.checks.filter(own) for each, own in pairs),
            list(dict.fromkeys(text for each in verdicts for text in each.advice))[:3],
            last.notes,
            {**last.record, "judged": judged, "baseline": None},
            verdicts[0].earlier,
        )

    @classmethod
    def of(cls, scopes: Sequence[Evidence], findings: Sequence[CheckResult]) -> Verdict:
        """The file's own scope comes first."""
        spec, schedule, findings = scopes[0].spec, scopes[0].schedule, _said_once(findings)
        names = {each.spec.name: each.readings.groups.columns for each in scopes}
        known = {own.name: own for each in reversed(scopes) for own in each.readings.groups}
        columns = list(dict.fromkeys(name for own in names.values() for name in own))
        groups = [dict(zip(names[f.spec.name], f.key or (), strict=False)) for f in findings]
        keys = [restored([each.get(name) for each in groups], known[name]) for name in columns]
        typed = pl.DataFrame(keys).to_dicts() if keys else [{}] * len(findings)
        rows = [
            {
                "gate": each.gate.name or None,
                "metric": None
                if each.gate.metric is None or each.gate.rule == "min_rows"
                else each.spec.metrics[each.gate.metric].definition.name,
                "rule": each.rule or each.gate.rule,
                "status": each.status,
                "reason": each.outcome.reason,
                "limit": each.gate.limit,
                "message": f"{each.outcome.message}.",
                "group": describe_group({name: values[name] for name in group}),
                "note": each.gate.note,
                "depth": each.depth,
                **each.outcome.figures,
            }
            for each, group, values in zip(findings, groups, typed, strict=True)
        ]
        checks, own = pl.DataFrame(rows, RESULT | _DETAILS), list(RESULT)
        if spec.clock:
            windows = schedule.typed([each.window for each in findings])
            checks, own = (
                checks.with_columns(windows, when=as_text(windows)),
                ["window", *own[:-2], *BAND, *own[-2:]],
            )
        else:
            checks = checks.with_columns(when=pl.lit(None, pl.String))
        named = map(pl.Series.alias, keys, free_names(columns, own))
        advice = {
            f"{scope.spec.metrics[gate.metric].name} is flagged ({flag}): {message}": None
            for scope in scopes
            for window in schedule.new
            for cell in scope.cells(window).values()
            for gate in scope.spec.gates
            if gate.metric is not None
            for flag, message in cell.estimates[gate.metric].advice.items()
            if flag not in gate.allow and flag != "pooled_models"
        }
        return cls(
            pl.DataFrame([*named, *checks[own]]),
            checks,
            list(advice)[:3],
            is_promotion=bool(spec.rivals),
        )

    @property
    def passed(self) -> bool:
        return not (self.checks["status"].is_in(STATUSES[:2]).any() or self._lacks_gain)

    @property
    def _lacks_gain(self) -> bool:
        """Whatever is skipped or only warns, a promotion needs some gain that is shown."""
        gains = self.checks.filter(rule="min_improvement", status="pass")
        return self.is_promotion and gains.is_empty()

    @property
    def decision(self) -> Literal["promote", "wait", "reject"] | None:
        if not self.is_promotion:
            return None
        is_final = ~self.checks.filter(status="fail")["reason"].is_in(_TOO_SOON)
        gains = self.checks.filter(rule="min_improvement")["reason"]
        if self._lacks_gain and gains.is_in(["worsened", "too_little_gain"]).any():
            return "reject"
        return "reject" if is_final.any() else "promote" if self.passed else "wait"

    def to_json(self) -> str:
        excused = int(self.checks["status"].is_in(["skip", "pending"]).sum())
        own = {"passed": self.passed, "excused": excused, "notes": list(self.notes)}
        own |= {"decision": self.decision} if self.decision else {}
        own |= {"incidents": list(self.incidents.values()), "gate_notes": self.owners_notes}
        return as_json({**own, **self.record, "checks": records(self.table)})

    @property
    def has_windows(self) -> bool:
        return "window" in self.checks

    @property
    def headline(self) -> str:
        count = Counter(self.checks["status"])
        checks = counted(sum(count[status] for status in STATUSES[:4]), "check")
        text = f"FAILED {count['fail']:,} of {checks}" if count["fail"] else f"PASSED {checks}"
        if self.decision:
            text = f"{self.decision.upper()}: {count['pass']:,} of {checks} passed"
            is_unsaid = self._lacks_gain and not (count["fail"] or count["wait"])
            text += ", and none showed a gain" * is_unsaid
        if self.has_windows and (times := self.checks["when"].drop_nulls()).len():
            windows = counted(times.n_unique(), "window")
            failed = self.checks.filter(status="fail")["when"].drop_nulls().n_unique()
            text += f", in {failed:,} of {windows}" if failed else f" in {windows}"
        text += f", with {counted(count['warn'], 'warning')}" if count["warn"] else ""
        words = {"skip": "skipped", "pending": "pending"}
        rest = " and ".join(f"{count[k]:,} {word}" for k, word in words.items() if count[k])
        return f"{text}; {rest}." if rest else f"{text}."

    @cached_property
    def incidents(self) -> dict[str | None, str]:
        """For each window with several failures: the check among them that is furthest upstream."""
        found = {}
        for (when,), own in self.checks.filter(status="fail").group_by("when", maintain_order=True):
            if own.height > 1 and when is not None:
                first = own.filter(depth=own["depth"].min())
                name = pl.when(pl.col("depth") == 0).then("reason").otherwise("gate")
                causes = first.select(name.unique(maintain_order=True))[:, 0].to_list()
                text = f"{when}: {counted(own.height, 'check')} failed, starting from "
                text += ", ".join(causes[:3]) + " and more" * (len(causes) > 3)
                if own["group"].replace("", None).drop_nulls().n_unique() == 1:
                    text += f", in {own['group'].max()!s}"
                found[when] = printable(f"{text}.")
        return found

    @cached_property
    def owners_notes(self) -> list[str]:
        """The notes of the gates that failed or warned."""
        troubled = self.checks.filter(pl.col("status").is_in(STATUSES[:3]))
        return [*map(printable, troubled["note"].drop_nulls().unique(maintain_order=True))]

    def ordered(self, statuses: Iterable[str] = STATUSES) -> Iterator[dict[str, Any]]:
        """The checks, worst first, and among those the latest."""
        checks = self.checks
        if self.has_windows:
            checks = checks.sort("window", descending=True, nulls_last=True, maintain_order=True)
        for status in statuses:
            yield from checks.filter(status=status).iter_rows(named=True)

    def tallies(self) -> list[str]:
        """For each gate and reason that failed or warned: how often, and when."""
        found = self.checks.filter(pl.col("status").is_in(STATUSES[:3])).sort(
            "status", maintain_order=True
        )
        lines = []
        for (status, gate, reason), own in found.group_by(
            "status", "gate", "reason", maintain_order=True
        ):
            text = f"{status.upper()}  {printable(f'{gate}: ' if gate else '')}{reason} in "
            text += counted(own.height, "check")
            if self.has_windows and (times := own.drop_nulls("when").sort("window")["when"]).len():
                text += (
                    f", from {times[0]} to {times[-1]}"
                    if times[0] != times[-1]
                    else f" of {times[0]}"
                )
            lines.append(f"{text}.")
        return lines

    def shown(self, statuses: Sequence[str] = STATUSES) -> tuple[list[dict[str, Any]], int]:
        """The checks to list, and how many failures and warnings are left out."""
        if self.checks.height <= SHOWN:
            return list(self.ordered(statuses)), 0
        statuses = [status for status in statuses if status in STATUSES[:3]]
        listed = list(islice(self.ordered(statuses), _LATEST if self.has_windows else SHOWN))
        return listed, int(self.checks["status"].is_in(statuses).sum()) - len(listed)

    def lines(self, statuses: Sequence[str] = STATUSES) -> list[str]:
        listed, more = self.shown(statuses)
        lines, unsaid = [], dict(self.incidents)
        for check in listed:
            is_part = check["status"] == "fail" and check["when"] in self.incidents
            if is_part and check["when"] in unsaid:
                lines.append(f"INCIDENT  {unsaid.pop(check['when'])}")
            lines.append("  " * is_part + _line(check))
        notes = [
            *(self.owners_notes if listed else ()),
            *(self.notes if "pass" in statuses else ()),
        ]
        notes = [f"NOTE  {note}" for note in notes]
        if not more:
            return [*lines, *notes]
        tallies = [line for line in self.tallies() if line[:4].lower() in statuses]
        lead = "The latest:" if self.has_windows else "The first:"
        return [*tallies, lead, *lines, f"... and {more:,} more; the table has them all.", *notes]
