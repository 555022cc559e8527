"""Whether a group has the rows and the values that it should."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from polars_eval.core.errors import counted, quote
from polars_eval.gates.history import Series
from polars_eval.gates.readings import Cell, Reading
from polars_eval.gates.rules import Outcome
from polars_eval.inference.estimates import Estimate

#: What makes a metric null where a group lacks a class.
_OF_ONE_CLASS = {"one_class", "zero_denominator"}


def chance_of_so_few(usual: Sequence[float], rows: int, skip_below: int) -> float:
    """That a group whose normal sizes are `usual` is skipped, or has under twice these rows."""
    return float(scipy.special.pdtr(max(2 * rows, skip_below, 1) - 1, usual).mean())


def collapse(rows: int, usual: Sequence[float], *, had_rows: bool = False) -> Outcome:
    if not (rows or had_rows):
        return Outcome("This group of the baseline has no rows now", "missing_group")
    text = f"This group has {counted(rows, 'row')}, and normally about {np.median(usual):,.0f}"
    return Outcome(text, "too_few_rows")


def chance_of_one_class(reading: Reading, old: Estimate | None, windows: Series | None) -> float:
    """The chance that a normal group of this size lacks a class; 0 if this one does not."""
    is_so = reading.estimate is None and set(reading.findings) <= _OF_ONE_CLASS
    if not is_so or old is None or math.isnan(old.rarest) or reading.sizes.rarest != 0:
        return 0.0
    seen = windows if windows and windows["n"] else {"rarest": [old.rarest], "n": [old.n]}
    shares = np.array(seen["rarest"], float) / np.array(seen["n"], float)
    return float(np.mean((1 - shares.clip(0, 1)) ** reading.n))


def together(cells: Sequence[Cell]) -> Cell:
    roles = cells[0].missing.items()
    missing = {role: (name, sum(c.missing[role][1] for c in cells)) for role, (name, _) in roles}
    return Cell(sum(cell.rows for cell in cells), missing=missing)


def _missing_in(name: str, count: int, cell: Cell) -> str:
    return f"Column {quote(name)} is missing in {count:,} of {counted(cell.rows, 'row')}"


def missing_shares(cell: Cell, limits: Mapping[str, float]) -> Iterator[tuple[str, Outcome]]:
    """For each role. One that `max_missing` does not name may lack nothing."""
    for role, (name, count) in cell.missing.items():
        share, limit = count / cell.rows, limits.get(role, 0.0)
        if count or role in limits:
            text = _missing_in(name, count, cell)
            text += (
                f" ({share:.1%}), {'above' if share > limit else 'within'} max_missing {limit:g}"
            )
            reason = "too_many_missing" if share > limit else None
            yield role, Outcome(text, reason, figures={"estimate": share, "limit": limit})


def lost_scores(cell: Cell) -> Outcome | None:
    """Late labels are a fact of life, but a model that gives no score is broken."""
    for role, (name, count) in cell.missing.items():
        if count and role != "actual":
            text = _missing_in(name, count, cell)
            text += ", which were dropped. Set max_missing to say how many may be"
            return Outcome(text, "dropped_scores", "warn", {"estimate": count / cell.rows})
    return None
