"""A verdict for other programs: as Markdown, and as JUnit XML."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import polars as pl

from polars_eval.core.errors import printable
from polars_eval.core.markdown import escaped, markdown_table
from polars_eval.gates.verdict import Verdict


def markdown(verdict: Verdict) -> str:
    listed, more = verdict.shown()
    names = ["status", *["when"] * verdict.has_windows, "group", "rule", "message", "reason"]
    rows = [[each[name] or "" for name in names] for each in listed]
    table = pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")
    windows = {each["when"] for each in listed}
    points = [text for when, text in verdict.incidents.items() if when in windows]
    points += verdict.tallies() if more else []
    parts = [
        f"**{verdict.headline}**",
        "\n".join(f"- {escaped(point)}" for point in points),
        markdown_table(table) if rows else "",
        *map(escaped, [*verdict.owners_notes, *verdict.notes]),
    ]
    return "\n\n".join(filter(None, parts))


def junit(checks: Sequence[dict[str, Any]]) -> str:
    """A test case for each check. The status "error" is for a batch that could not be judged."""
    counts = {
        name: sum(c["status"] in statuses for c in checks)
        for name, statuses in [("failures", ["fail", "wait"]), ("errors", ["error"])]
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
        if check.get("note") and check["status"] == "fail":
            message += f" {printable(check['note'])}"
        if tag := {"fail": "failure", "wait": "failure", "error": "error"}.get(check["status"]):
            ElementTree.SubElement(case, tag, message=message, type=check["reason"]).text = message
        elif check["status"] in ("skip", "pending"):
            ElementTree.SubElement(case, "skipped", message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = f"{check['status']}: {message}"
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"
