"""What a page is made of: sections of text, tables and charts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import altair as alt
import polars as pl

from polars_eval.core.errors import InputError, is_number, quote, shown

_ROWS = 200
#: The characters across a printed page, and what a cell's padding adds to its own.
_ACROSS, _PADDING = 112, 2
#: Longer text than this is wrapped.
_WRAPPED = 18
_COUNTS = ("n", "cases", "units", "rows", "support")
_P_VALUES = ("p", "adjusted p", "p_value", "p_adjusted")


def _cell(name: str, value: Any) -> str:
    """Other whole numbers may be years or ids, which take no commas."""
    if is_number(value) and name in _COUNTS and float(value).is_integer():
        return f"{value:,.0f}"
    return (
        "< 0.0001" if is_number(value) and name in _P_VALUES and 0 <= value < 1e-4 else shown(value)
    )


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame
    #: How many of the first columns name a row. A table too wide for the page repeats them.
    keys: int = 1
    strong: Sequence[Any] = ()

    def _spans(self, cells: list[list[str]]) -> Iterator[list[int]]:
        """The columns of each piece that fits the page."""
        widths = []
        for i, (name, dtype) in enumerate(self.frame.schema.items()):
            longest = max((len(row[i]) for row in cells), default=0)
            longest = longest if dtype.is_numeric() else min(longest, _WRAPPED)
            word = max(map(len, re.split(r"[\s_]", name)))
            widths.append(max(longest, min(word, _WRAPPED)) + _PADDING)
        keys = list(range(min(self.keys, len(widths))))
        span = list(keys)
        for i in range(len(keys), len(widths)):
            if span != keys and sum(widths[j] for j in [*span, i]) > _ACROSS:
                yield span
                span = list(keys)
            span.append(i)
        yield span

    @property
    def pieces(self) -> list[dict[str, Any]]:
        names, dtypes = self.frame.columns, self.frame.dtypes
        cells = [list(map(_cell, names, row)) for row in self.frame.head(_ROWS).rows()]
        return [
            {
                "header": [names[i] for i in span],
                "is_number": [dtypes[i].is_numeric() for i in span],
                "rows": [[row[i] for i in span] for row in cells],
            }
            for span in self._spans(cells)
        ]

    @property
    def more(self) -> int:
        return max(self.frame.height - _ROWS, 0)


@dataclass(frozen=True)
class Text:
    words: str
    #: A class of the page's style sheet.
    look: str = ""


@dataclass(frozen=True)
class Finding:
    #: A reason not to ship, something to look into first, or something to know.
    level: Literal["stop", "caution", "note"]
    words: str

    LEVELS: ClassVar = ("stop", "caution", "note")


@dataclass(frozen=True)
class Section:
    title: str
    #: Each a `Text`, a `Table` or a chart.
    parts: Sequence[Any]
    #: What its parts are the evidence of.
    findings: Sequence[Finding] = ()


def paragraphs(text: str) -> list[Text]:
    return [Text(each, "own") for each in re.split(r"\n\s*\n", text.strip()) if each]


def _own_parts(title: str, given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return [part for each in given for part in _own_parts(title, each)]
    if isinstance(given, str):
        return paragraphs(given)
    if isinstance(given, pl.DataFrame | pl.LazyFrame):
        return [Table(given.lazy().collect())]
    if isinstance(given, alt.TopLevelMixin):
        return [given]
    raise InputError(
        f"Section {quote(title)} holds {type(given).__name__}. Give text, a Polars frame, an "
        "Altair chart, or a list of those."
    )


def own_sections(notes: Any, sections: Any) -> tuple[list[Section], list[Section]]:
    """The author's notes, and their other sections."""
    if not isinstance(notes, str | None):
        raise InputError(f"notes is text, not {type(notes).__name__}. Put the rest in sections.")
    if not isinstance(sections, Mapping | None):
        raise InputError('sections maps titles to their content, as in {"Limits": "..."}.')
    own = [Section(str(k), _own_parts(str(k), v)) for k, v in (sections or {}).items()]
    return [Section("Notes", paragraphs(notes))] if notes else [], own
