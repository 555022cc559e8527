"""The frame of every report: the answer, the findings, the evidence, and then the method."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from polars_eval.charts import export
from polars_eval.charts.report.parts import Finding, Section, Table, Text
from polars_eval.charts.style import Chart
from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath, write_text

if TYPE_CHECKING:
    _Path = Path
else:
    # Before Python 3.12, only the class of this system's paths can be extended.
    _Path = type(Path())

_MOST_FINDINGS = 12


def need_page_name(path: IntoPath) -> None:
    suffix = Path(path).suffix.lower()
    if suffix[1:].isalpha() and suffix not in (".html", ".htm"):
        raise InputError(
            f"A report is a web page, and {quote(str(path))} names another kind of file. End it in "
            ".html. For a PDF, print the page from a browser."
        )


class Report(_Path):
    """The path of a report, which a notebook shows as the page itself."""

    def save(self, path: IntoPath) -> Report:
        """Writes a copy of the page."""
        need_page_name(path)
        write_text(path, self.read_text(encoding="utf-8"))
        return Report(path)

    def _repr_html_(self) -> str | None:
        if self.suffix.lower() not in (".html", ".htm") or not self.is_file():
            return None
        # Without a base, the links within the page would leave the notebook.
        base = '<head><base href="about:srcdoc">'
        page = html.escape(self.read_text(encoding="utf-8").replace("<head>", base, 1))
        look = "width: 100%; height: 720px; border: 1px solid #ddd; background: white"
        return (
            f'<div><iframe sandbox="allow-scripts" style="{look}" srcdoc="{page}"></iframe></div>'
        )


@dataclass(frozen=True)
class Answer:
    lead: str
    #: Each a label and its sentences.
    points: Sequence[tuple[str, str]]
    chart: Chart | None
    #: What to say of the risk where no finding is serious.
    no_risk: str = "Nothing serious was found. Results may change if future data differ."


@dataclass(frozen=True)
class Page:
    answer: Answer
    sections: Sequence[Section]
    method: Sequence[tuple[str, str]]

    @property
    def findings(self) -> list[tuple[Finding, int]]:
        """Worst first, each with the number of the section that has its evidence."""
        found = [(each, i) for i, own in enumerate(self.sections) for each in own.findings]
        return sorted(found, key=lambda pair: Finding.LEVELS.index(pair[0].level))

    @export.own_settings()
    def write(self, path: IntoPath, title: str) -> Report:
        need_page_name(path)
        parts = [self.answer.chart, *(part for each in self.sections for part in each.parts)]
        made = f"on {date.today()}, with polars-eval {version('polars-eval')}"
        findings = self.findings
        page = export.page(
            "report.html",
            [part for part in parts if not isinstance(part, Text | Table | None)],
            title=title,
            answer=self.answer,
            risk=next((pair for pair in findings if pair[0].level != "note"), None),
            findings=findings[:_MOST_FINDINGS],
            more_findings=max(len(findings) - _MOST_FINDINGS, 0),
            sections=self.sections,
            method=[*self.method, ("Made", made)],
            kind_of=lambda part: {Text: "text", Table: "table"}.get(type(part), "chart"),
        )
        write_text(path, page)
        return Report(path)
