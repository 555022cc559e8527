"""Rules on how many rows there are, and on how many of them lack a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from polars_eval.core.errors import counted, quote
from polars_eval.core.json_schema import WHOLE, choice
from polars_eval.gates.evidence import Evidence
from polars_eval.gates.keys import Key
from polars_eval.gates.outcome import Outcome, excusable
from polars_eval.gates.readings import Cell
from polars_eval.gates.rules.base import GateRule, GroupRule
from polars_eval.gates.spec import RANKING, Gate
from polars_eval.gates.volume import GROSS
from polars_eval.gates.windows import Window
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.metrics.formulas.definition import Definition


class MinRows(GroupRule):
    key, schema = "min_rows", WHOLE

    def size(self, cell: Cell) -> int:
        """The rows that were scored; or all, while their labels may be on the way."""
        is_late = self.gate.metric is None and self.spec.clock and self.spec.clock.label_delay
        return (
            cell.rows if is_late or not cell.estimates else cell.estimates[self.gate.metric or 0].n
        )

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome:
        n, limit = self.size(cell), self.gate.limit or 0
        text = f"The group has {counted(n, 'row')}, and min_rows is {limit:,.0f}"
        return Outcome(text, "too_few_rows" if n < limit else None, figures={"estimate": n})


def _against_band(rows: int, band: tuple[float, float, float]) -> Outcome:
    normal, lower, upper = band
    figures = {"estimate": rows, "baseline": normal, "normal_lower": lower, "normal_upper": upper}
    reason = "too_few_rows" if rows < lower else "too_many_rows" if rows > upper else None
    where = "outside" if reason else "within"
    text = f"There are {counted(rows, 'row')}, {where} the normal {lower:,.0f} to {upper:,.0f}"
    return Outcome(text, reason, figures=figures)


class NormalRows(GroupRule):
    """The rows must lie in a prediction interval for their group and weekday."""

    key, schema = "rows", choice("normal")
    needs_baseline = needs_windows = is_test = True
    #: Within a quarter is always normal, since no baseline shows all that the seasons do.
    LEAST = 1.25

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> None:
        return None

    def judge(self, window: Window, key: Key, cell: Cell) -> Outcome | None:
        evidence, slot = self.evidence, self.evidence.slots[window]
        alpha = evidence.alarms.alpha(self.gate, window)

        def band(of: Key) -> tuple[float, float, float] | None:
            return evidence.volume(of).band(slot, alpha, self.LEAST)

        if key in evidence.usual and (own := band(key)):
            return _against_band(cell.rows, own)
        if not (others := [*filter(None, map(band, evidence.usual))]):
            return Outcome("The baseline has too few windows like this one", "nothing_judged")
        normal, lower, upper = map(sorted, zip(*others, strict=True))
        found = _against_band(cell.rows, (normal[len(normal) // 2], lower[0], upper[-1]))
        return found.saying(" of the other groups")


class Volume(GateRule):
    """The rows must not have nearly halved or doubled, unless the baseline's did that too."""

    key, is_quiet = "volume", True
    ALPHA = 1e-4

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        if evidence.record and evidence.spec.clock and evidence.spec.has_own_groups:
            yield replace(gate, name="rows", kind=cls)

    def windows(self) -> Iterable[Window]:
        """A join with the labels can lose rows of a window that was whole on its night."""
        return sorted({*self.evidence.schedule.new, *self.evidence.schedule.labelled})  # type: ignore[type-var]

    def _rows(self, window: Window, key: Key | None) -> int:
        """A new group adds nothing to all groups together."""
        keys = self.evidence.usual if key is None else [key]
        return sum(self.evidence.rows(window, each) for each in keys)

    def _band(self, window: Window, key: Key | None) -> tuple[float, float, float] | None:
        alpha = float(adjusted_alpha(self.ALPHA, len(self.evidence.usual)))
        return self.evidence.volume(key).band(self.evidence.slots[window], alpha, GROSS)

    def owed(self, window: Window) -> Iterator[Key | None]:
        known = [key for key in self.evidence.cells(window) if key in self.evidence.usual]
        for key in [*known, *self.spec.wholes]:
            band = self._band(window, key)
            if band and max(band[0], self._rows(window, key)) >= self.gate.skip_below:
                yield key

    def answer(self, window: Window, key: Key | None) -> Outcome | None:
        band = self._band(window, key)
        found = band and _against_band(self._rows(window, key), band)
        return (
            excusable(found.message, found.reason, **found.figures)
            if found and found.reason
            else found
        )

    def unheld(self) -> str | None:
        return None if self.evidence.schedule.routine else "lost windows"


class Missing(GateRule):
    """Rows may be dropped only up to `max_missing`. Without it, only for want of a label."""

    key = "max_missing"

    @classmethod
    def unasked(cls, gate: Gate, evidence: Evidence) -> Iterator[Gate]:
        spec = evidence.spec
        cells = (cell for own in evidence.readings.cells.values() for cell in own.values())
        for role in next(cells).missing if evidence.readings.cells and spec.name != RANKING else ():
            if spec.max_missing is not None or role != "actual":
                limit = (spec.max_missing or {}).get(role, 0.0)
                where = f" where {spec.where}" if spec.where else ""
                yield replace(gate, name=f"missing {role}{where}", kind=cls, limit=limit, role=role)

    @property
    def needs_labels(self) -> bool:
        return self.gate.role == "actual"

    def _counts(self, window: Window, key: Key | None) -> tuple[str, int, int]:
        """The column's name, the rows that lack it, and all rows."""
        cells = self.evidence.cells(window)
        own = [*cells.values()] if key is None else [cells[key]]
        lacking = [cell.missing[self.gate.role or ""] for cell in own]
        return lacking[0][0], sum(count for _, count in lacking), sum(cell.rows for cell in own)

    def owed(self, window: Window) -> Iterator[Key | None]:
        """Groups that are too small to judge may still lose their values together."""
        cells, is_named = (
            self.evidence.cells(window),
            self.gate.role in (self.spec.max_missing or {}),
        )
        for key in (key for key, cell in cells.items() if cell.rows >= self.gate.skip_below):
            if is_named or self._counts(window, key)[1]:
                yield key
        if cells:
            yield None

    def answer(self, window: Window, key: Key | None) -> Outcome:
        (name, count, rows), limit = self._counts(window, key), self.gate.limit or 0
        text = f"Column {quote(name)} is missing in {count:,} of {counted(rows, 'row')}"
        is_past = count / rows > limit
        text += f" ({count / rows:.1%}), {'above' if is_past else 'within'} max_missing {limit:g}"
        if self.spec.max_missing is None:
            text += ". Set max_missing to say how many may be dropped"
        reason = "too_many_missing" if is_past else None
        return Outcome(text, reason, figures={"estimate": count / rows})
