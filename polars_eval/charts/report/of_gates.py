"""The report of a gate's verdict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from polars_eval.charts.gates import draw_tally, over_time
from polars_eval.charts.report.page import Answer, Page
from polars_eval.charts.report.parts import Finding, Section, Table, Text
from polars_eval.core.errors import counted, listing
from polars_eval.core.source import as_list
from polars_eval.gates.verdict import Verdict

_LEADS = {
    "promote": "The challenger may replace the champion.",
    "wait": "Keep the champion for now: the data do not decide yet.",
    "reject": "Keep the champion: the challenger is rejected.",
    True: "This batch may ship.",
    False: "This batch should not ship.",
}


def _findings(verdict: Verdict) -> Iterator[Finding]:
    """The latest check of each gate and reason, and furthest upstream first."""
    for status, level in {"fail": "stop", "wait": "caution", "warn": "caution"}.items():
        kinds: dict[Any, list[dict[str, Any]]] = {}
        for check in verdict.ordered([status]):
            kinds.setdefault((check["gate"], check["reason"]), []).append(check)
        for first, *others in sorted(kinds.values(), key=lambda own: own[0]["depth"] or 0):
            where = ", ".join(filter(None, (first.get("when"), first["group"])))
            text = f"{where}: {first['message']}" if where else first["message"]
            text += f" {counted(len(others), 'more check')} did the same." * bool(others)
            yield Finding(level, f"{text} {first['note'] or ''}".strip())  # type: ignore[arg-type]


def _unjudged(verdict: Verdict) -> Iterator[Finding]:
    """What the gate file excuses is no failure, but a reader must know of it."""
    skipped = verdict.checks.filter(status="skip")
    if skipped.height:
        first = skipped.row(0, named=True)
        text = f"{counted(skipped.height, 'check')} could not be judged, as the gate file allows. "
        yield Finding("caution", f"{text}For {first['group'] or first['gate']}: {first['message']}")


def section(verdict: Verdict) -> Section:
    checks, is_cut = verdict.shown()
    checks.sort(key=lambda check: check["status"] == "pass")
    names = ["status", "when", "group", "message"]
    rows = [[str(check.get(name) or "") for name in names] for check in checks]
    table = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    table = table.select(column for column in table if (column != "").any())
    parts: list[Any] = [Text(verdict.headline, "pass" if verdict.passed else "fail")]
    parts += [Text(line) for line in verdict.tallies()] if is_cut else []
    parts += [Table(table, table.width)] if table.height else []
    has_path = verdict.is_promotion and verdict.earlier is not None
    parts += [over_time(verdict)] if verdict.has_windows or has_path else []
    return Section("Gates", parts, [*_findings(verdict), *_unjudged(verdict)])


def _said(value: Any) -> str:
    if isinstance(value, Mapping):
        return (
            "; ".join(f"{k} {_said(v)}" for k, v in value.items() if v not in (None, [])) or "none"
        )
    return listing(as_list(value)) or "none"


def page(verdict: Verdict) -> Page:
    points = [("The checks", verdict.headline)]
    points += [("Where it began", text) for text in list(verdict.incidents.values())[-1:]]
    points += [("Not checked", note) for note in verdict.notes[:1]]
    lead = _LEADS[verdict.decision or verdict.passed]
    answer = Answer(lead, points, draw_tally(verdict), "None, among what the gates check.")
    method = [(key.replace("_", " ").capitalize(), _said(v)) for key, v in verdict.record.items()]
    return Page(answer, [section(verdict)], [*method, *(("Note", each) for each in verdict.notes)])
