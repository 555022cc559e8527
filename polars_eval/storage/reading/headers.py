"""Finds the header among the first rows, by the columns that it has to hold."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from polars_eval.core.errors import InputError, quote, suggest
from polars_eval.core.unit_columns import names_id, names_time

#: How far down a header is looked for.
ROWS = 100
#: Among the wanted names, it stands for all the others.
OTHERS = "\0others"
#: And this for the others that could be the unit: times, and ids.
UNITS = "\0units"


def plain(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()


@dataclass(frozen=True)
class Header:
    names: Sequence[str]
    #: The number of lines, or of a sheet's rows, up to and including it.
    end: int = 0
    #: What it was found with: a separator, or a sheet.
    found_with: Any = None

    @property
    def width(self) -> int:
        """Up to its last name."""
        return max(i for i, name in enumerate(self.names, 1) if name.strip())

    def matches(self, wanted: Iterable[str]) -> int:
        return len({plain(name) for name in wanted} & {plain(name) for name in self.names})

    def dated(self, rows: Iterable[Header]) -> set[str]:
        """The names under which any of the first rows has a date."""
        below = (row for row in rows if row.found_with == self.found_with and row.end > self.end)
        cells = (pair for row in below for pair in zip(self.names, row.names, strict=False))
        return {name.strip() for name, cell in cells if re.match(r"\s*\d{4}-\d\d-\d\d", cell)}

    def places(
        self, wanted: Collection[str], optional: Collection[str], dated: Collection[str] = ()
    ) -> dict[str, int]:
        """An exact name wins over one that differs in case or spaces. `dated` ones hold dates."""
        indices = {}
        if UNITS in wanted:
            counts = Counter(map(plain, [*self.names, *wanted]))
            units = (own.strip() for own in self.names if counts[plain(own)] == 1 and own.strip())
            units = (own for own in units if names_id(own) or names_time(own) or own in dated)
            wanted = [*(name for name in wanted if name != UNITS), *units]
        if OTHERS in wanted:
            taken = {plain(name) for name in wanted} | {""}
            others = (own.strip() for own in self.names if plain(own) not in taken)
            wanted = [*(name for name in wanted if name != OTHERS), *others]
        for name in wanted:
            found = [i for i, own in enumerate(self.names) if own.strip() == name] or [
                i for i, own in enumerate(self.names) if plain(own) == plain(name)
            ]
            if len(found) > 1:
                raise InputError(
                    f"Columns {found[0] + 1} and {found[1] + 1} are both named {quote(name)}. "
                    "Rename one."
                )
            if found:
                indices[name] = found[0]
            elif name not in optional:
                known = [own.strip() for own in self.names if own.strip()]
                hint = " If they are run together, pass --separator." if len(known) == 1 else ""
                if "Q0" in " ".join(known).split():
                    hint = " For a run of TREC, pass its judgments as --qrels."
                raise InputError(f"There is no column {quote(name)}. {suggest(name, known)}{hint}")
        return indices


def likeliest(candidates: Iterable[Header], wanted: Collection[str]) -> Header:
    """The first row with the most of the wanted names; failing any, the first of the fullest."""

    def merit(header: Header) -> tuple[int, int]:
        return header.matches(wanted), sum(bool(name.strip()) for name in header.names)

    best = max(candidates, key=merit, default=None)
    if best is None or not merit(best)[1]:
        raise InputError("It is empty. Check the job that wrote it.")
    return best
