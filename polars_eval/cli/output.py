"""Results as text. Whatever the format, users' text stays text."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import click
import polars as pl
from rich.cells import cell_len

from polars_eval.core.errors import printable, shown
from polars_eval.core.files import as_json, need_apart, records

if TYPE_CHECKING:
    from polars_eval.gates.verdict import Verdict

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
        return text.cast(pl.String).str.replace(_FORMULA, "'$1")

    flat = table.with_columns(pl.col(pl.List(pl.String)).list.join(" "))
    texts = flat.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum())
    flat = flat.with_columns(inert(text) for text in texts)
    flat.columns = inert(pl.Series(flat.columns)).to_list()
    return flat.write_csv().removesuffix("\n")


def echo(text: str | bytes) -> None:
    """A reader that has stopped listening changes no exit status."""
    try:
        click.echo(text)
    except OSError as error:
        # Otherwise Python fails again on what is left in the buffer, with a status of its own.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def print_table(table: pl.DataFrame, form: str) -> None:
    if form == "csv":
        # A terminal must not be sent control characters; a file must join back to its input.
        text = _csv(table)
        echo("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text.encode())
    else:
        echo(
            as_json(records(table))
            if form == "json"
            else {"table": _aligned, "markdown": _markdown}[form](table)
        )


def print_gates(verdict: Verdict, form: str) -> None:
    if form == "json":
        echo(verdict.to_json())
    elif form == "markdown":
        listed, more = verdict.shown()
        names = [
            "status",
            *(["when"] if verdict.has_windows else []),
            "group",
            "rule",
            "message",
            "reason",
        ]
        table = pl.DataFrame(
            [[each[k] or "" for k in names] for each in listed],
            dict.fromkeys(names, pl.String),
            orient="row",
        )
        tallies = [f"- {escaped(line)}" for line in verdict.tallies()] if more else []
        echo(
            "\n\n".join(
                filter(
                    None,
                    [
                        f"**{verdict.headline}**",
                        "\n".join(tallies),
                        _markdown(table),
                        *verdict.notes,
                    ],
                )
            )
        )
    else:
        lines = (
            click.style(line[:4], _COLOURS.get(line[:4])) + line[4:] for line in verdict.lines()
        )
        echo("\n".join([click.style(verdict.headline, bold=True), *lines]))


def junit(checks: Sequence[dict[str, Any]]) -> str:
    """A test case for each check. The status "error" is for a batch that could not be judged."""
    counts = {
        name: sum(c["status"] == status for c in checks)
        for name, status in [("failures", "fail"), ("errors", "error")]
    }
    totals = {name: str(count) for name, count in {"tests": len(checks), **counts}.items()}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", {"name": "polars-eval gate", **totals})
    seen = Counter[str]()
    # In the order of the gate file, so that a case keeps its name whatever its status.
    for check in checks:
        name = printable(" ".join(filter(None, map(check.get, ("gate", "rule", "group", "when")))))
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        case = ElementTree.SubElement(suite, "testcase", classname="polars-eval", name=name)
        message = printable(check["message"])
        if tag := {"fail": "failure", "error": "error"}.get(check["status"]):
            ElementTree.SubElement(case, tag, message=message, type=check["reason"]).text = message
        elif check["status"] in ("skip", "pending"):
            ElementTree.SubElement(case, "skipped", message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {message}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def chart_saver(path: str | None, inputs: Sequence[str]) -> Callable[[Any], None] | None:
    """What saves a chart for `--plot`. A bad path fails here, before the work."""
    if path is None:
        return None
    from polars_eval.charts import export

    export.need_format(path)
    need_apart(path, inputs)
    return lambda chart: export.save(chart, path)
