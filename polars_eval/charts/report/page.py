"""Puts a report's sections in order, and writes them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.analyses.conclusions import conclusions
from polars_eval.charts import export, segments
from polars_eval.charts.gates import over_time
from polars_eval.charts.layout import keys_of, unchecked
from polars_eval.charts.report import basis, pictures, tables
from polars_eval.charts.report.parts import Section, Table, Text
from polars_eval.charts.report.subject import MOST_GROUPS, ReportSubject
from polars_eval.core.columns import name_of
from polars_eval.core.files import IntoPath, write_text
from polars_eval.gates.verdict import Verdict

_MOST_GAPS = 200


def _of_gates(gates: Verdict) -> Section:
    checks, is_cut = gates.shown()
    names = ["status", "when", "group", "message"]
    rows = [[str(check.get(name) or "") for name in names] for check in checks]
    table = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    table = table.select(column for column in table if (column != "").any())
    tallies = [Text(line) for line in gates.tallies()] if is_cut else []
    return Section("Gates", [*tallies, Table(table, table.width)])


@dataclass(frozen=True)
class Page:
    subject: ReportSubject
    #: What `check` gives.
    findings: pl.DataFrame
    allowed: frozenset[str]
    gates: Verdict | None
    features: list[Any]
    across: list[Any]
    notes: Sequence[Section]
    own: Sequence[Section]

    def _analyses(self) -> tuple[list[Section], list[Any]]:
        """The sections of `features` and `across`, and their charts."""
        subject, sections, charts = self.subject, [], []
        has_room = pictures.group_count(subject) <= MOST_GROUPS
        if self.features:
            found, section = tables.weak(subject, self.features)
            sections.append(section)
            if has_room and found["segment"].count():
                charts.append(unchecked(segments.draw_weak)(found, subject.metric))
        if self.across:
            found, section = tables.between_groups(subject, self.across)
            sections.append(section)
            if has_room and found.height <= _MOST_GAPS:
                names = [name_of(each, "across") for each in self.across]
                charts.append(unchecked(segments.draw_gaps)(found, names, subject.level))
        return sections, charts

    def _sections(self) -> list[Section]:
        subject, gates = self.subject, self.gates
        analyses, drawn = self._analyses()
        scores = Table(subject.scores, len(keys_of(subject.scores, "n")))
        board = tables.leaderboard(subject)
        figures = [Section("Metrics over all rows", [scores]), *tables.by_class(subject)]
        figures += [*tables.calibrated(subject), *analyses]
        charts = [over_time(gates)] if gates and gates.has_windows else []
        charts += [*pictures.of_ranking(subject), *drawn, *pictures.of_task(subject)]
        return [
            board,
            *self.notes,
            *([_of_gates(gates)] if gates else []),
            *figures,
            tables.findings(self.findings, [board, *figures], self.allowed),
            Section("Charts", charts),
            *self.own,
        ]

    @export.own_settings()
    def write(self, path: IntoPath, title: str) -> Path:
        sections, subject = self._sections(), self.subject
        parts = (part for section in sections for part in section.parts)
        page = export.page(
            "report.html",
            [part for part in parts if not isinstance(part, Text | Table)],
            title=title,
            conclusions=conclusions(subject.board, subject.metric),
            gates=self.gates,
            basis=list(basis.facts(subject)),
            sections=sections,
            kind_of=lambda part: {Text: "text", Table: "table"}.get(type(part), "chart"),
        )
        write_text(path, page)
        return Path(path)
