"""Results as text. Whatever the format, users' text stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import click
import polars as pl
from rich.cells import cell_len

from polars_eval.core.errors import printable, shown
from polars_eval.gates.result import GateResult, checks_of, headline, lines_of

FORMATS = ("table", "csv", "json", "markdown")
_COLOURS = {"FAIL": "red", "WARN": "yellow", "PASS": "green"}
#: What makes a spreadsheet take a cell for a formula.
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def _cells(table: pl.DataFrame) -> list[list[str]]:
    rows = [[shown(value) for value in row] for row in table.rows()]
    return [[printable(name) for name in table.columns], *rows]


def _aligned(table: pl.DataFrame) -> str:
    rows, right = _cells(table), [dtype.is_numeric() for dtype in table.dtypes]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def line(row: Sequence[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        return "  ".join(
            g + c if r else c + g for c, g, r in zip(row, gaps, right, strict=True)
        ).rstrip()

    return "\n".join([click.style(line(rows[0]), bold=True), *map(line, rows[1:])])


def escaped(text: str) -> str:
    """For Markdown. An underscore inside a word means nothing there."""
    marks = r"[\\`*\[\]<>|~&!#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", text)


def _markdown(table: pl.DataFrame) -> str:
    rows = [[escaped(cell) for cell in row] for row in _cells(table)]
    rows.insert(1, ["---:" if dtype.is_numeric() else "---" for dtype in table.dtypes])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _csv(table: pl.DataFrame) -> str:
    def inert(text: pl.Series) -> pl.Series:
        text = pl.Series(text.name, [each and printable(each) for each in text], pl.String)
        return text.str.replace(_FORMULA, "'$1")

    flat = table.with_columns(pl.col(pl.List(pl.String)).list.join(" "))
    texts = flat.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
    flat = flat.with_columns(inert(text) for text in texts)
    flat.columns = inert(pl.Series(flat.columns)).to_list()
    return flat.write_csv().removesuffix("\n")


def as_json(content: Any) -> str:
    return json.dumps(content, indent=1, default=str)


def records(table: pl.DataFrame) -> list[dict[str, Any]]:
    """JSON has no infinity."""
    return table.with_columns(
        pl.when(pl.selectors.float().is_finite()).then(pl.selectors.float())
    ).to_dicts()


def print_table(table: pl.DataFrame, form: str) -> None:
    writers = {"table": _aligned, "csv": _csv, "markdown": _markdown}
    click.echo(as_json(records(table)) if form == "json" else writers[form](table))


def print_gates(result: GateResult, form: str) -> None:
    if form == "json":
        click.echo(as_json({"passed": result.passed, "checks": records(result.table)}))
    elif form == "markdown":
        table = pl.DataFrame(list(checks_of(result.table)), infer_schema_length=None)
        table = table.select(
            pl.col("status", "group", "rule", "message", "reason").cast(pl.String).fill_null("")
        )
        click.echo(f"**{headline(result.table)}**\n\n{_markdown(table)}")
    else:
        click.secho(headline(result.table), bold=True)
        for line in lines_of(result.table, most=None):
            click.echo(click.style(line[:4], _COLOURS[line[:4]]) + line[4:])


def junit(checks: Sequence[dict[str, Any]]) -> str:
    """A test case for each check. The status "error" is for a batch that could not be judged."""
    counts = {
        name: sum(c["status"] == status for c in checks)
        for name, status in [("failures", "fail"), ("errors", "error")]
    }
    totals = {name: str(count) for name, count in {"tests": len(checks), **counts}.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "polars-eval gate", **totals})
    for check in checks:
        name = printable(
            " ".join(filter(None, (check.get(part) for part in ("gate", "rule", "group"))))
        )
        case = ElementTree.SubElement(suite, "testcase", classname="polars-eval", name=name)
        message = printable(check["message"])
        if tag := {"fail": "failure", "error": "error"}.get(check["status"]):
            ElementTree.SubElement(case, tag, message=message, type=check["reason"]).text = message
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {message}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
