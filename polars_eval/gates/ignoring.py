"""Known incidents, which a gate file excuses and keeps out of baselines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, listing, quote
from polars_eval.gates.keys import as_text
from polars_eval.gates.windows import Clock, Window


@dataclass(frozen=True)
class Ignore:
    since: str | int
    until: str | int
    #: By column, a value as text.
    group: Mapping[str, str]
    reason: str

    @classmethod
    def of(cls, table: Mapping[str, Any], by: Sequence[str]) -> Ignore:
        """`by` has the columns that any gate groups by."""
        if sorted({"window", "since", "until"} & set(table)) not in (
            ["window"],
            ["since", "until"],
        ):
            raise InputError("Give either its window, or both since and until.")
        if not table["reason"].strip():
            raise InputError("reason is empty. Say what happened, for whoever reads this next.")
        group = {k: as_text(pl.Series([v]))[0] for k, v in table.get("group", {}).items()}
        for name in (name for name in group if name not in by):
            known = f"Use one of {listing(by)}." if by else "Leave group out."
            raise InputError(f"group has {quote(name)}, by which no gate is grouped. {known}")
        since, until = (table.get(key, table.get("window")) for key in ("since", "until"))
        return cls(since, until, group, table["reason"])

    def among(self, windows: Sequence[Window], clock: Clock, dtype: pl.DataType) -> list[Window]:
        first, last = (
            clock.window_of(self.since, "since", dtype),
            clock.window_of(self.until, "until", dtype),
        )
        assert first is not None and last is not None
        if first > last:
            raise InputError(f"An ignore runs from {self.since} back to {self.until}. Swap them.")
        return [window for window in windows if window is not None and first <= window <= last]

    def covers(self, group: Mapping[str, str | None]) -> bool:
        """A check that is not divided by one of its columns has its rows too."""
        return all(group.get(name, value) == value for name, value in self.group.items())
