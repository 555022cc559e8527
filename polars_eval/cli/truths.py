"""The files given as --actuals or --qrels, and their join with the predictions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import click
import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError
from polars_eval.core.times import read_times
from polars_eval.core.types import Guard
from polars_eval.scoring.actuals import with_actuals
from polars_eval.storage.reading import trec
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.formats import Format
from polars_eval.storage.reading.headers import OTHERS, UNITS
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import scan

Reader = Callable[[Mapping[str, Role], Collection[str]], pl.LazyFrame]


def _as_times(keys: pl.Series, date_format: str | None) -> pl.Series:
    known = keys.drop_nulls().unique()
    times = read_times(known, "on", local=False, date_format=date_format)
    return keys if times.dtype == keys.dtype else keys.replace_strict(known, times, default=None)


def _alike(ours: pl.Series, theirs: pl.Series, date_format: str | None) -> list[pl.Series]:
    """The type of a column in a text file is our own reading, so it is no reason to refuse."""
    both = [ours, theirs]
    if pl.String not in (ours.dtype, theirs.dtype) or not (ours.count() and theirs.count()):
        return both
    if any(each.dtype in (pl.Date, pl.Datetime) for each in both):
        return [_as_times(each, date_format) for each in both]
    text = [each.cast(pl.String) for each in both]
    if not text[0].is_in(text[1].implode()).any():
        # Two tools may spell the same times in two ways.
        with suppress(InputError):
            return [_as_times(each, date_format) for each in text]
    return text


@dataclass(frozen=True)
class Truths:
    names: Sequence[str]
    how: Format
    on: Sequence[str]
    complete: bool
    #: The columns that come from here, even if the predictions have ones of those names.
    outcomes: Sequence[str]
    model: str
    guard: Guard

    @classmethod
    def of(cls, given: dict[str, Any], how: Format, outcomes: Sequence[str]) -> Truths | None:
        """Takes its options out of `given`."""
        names, on, complete, qrels = map(given.pop, ("actuals", "on", "complete", "qrels"))
        if qrels and not (names or on):
            names, on, complete, how = qrels, trec.KEYS, True, replace(how, trec="qrels")
        elif qrels or bool(names) != bool(on) or (complete and not names):
            raise click.UsageError("Give --actuals FILE together with --on KEY, or --qrels alone.")
        guard: Guard = "quiet" if "unpredicted" in given.get("allow", ()) else "warn"
        model = given.get("model") or "model"
        return cls(list_files(names), how, on, complete, outcomes, model, guard) if names else None

    def _read(self, roles: Mapping[str, Role], lacking: Sequence[str]) -> pl.DataFrame:
        """Those of the `lacking` columns that it has. As in Python, y_actual may be its y."""
        stems = {n.removesuffix("_actual"): n for n in lacking if n.endswith("_actual")}
        wanted = {**{stem: roles[n] for stem, n in stems.items()}, **{n: roles[n] for n in lacking}}
        optional = [name for name in wanted if name not in self.outcomes or name in stems.values()]
        wanted |= {key: roles[key] for key in self.on}
        rows = scan(self.names, wanted, self.how, optional).collect()
        copies = {n: named(stem) for stem, n in stems.items() if stem in rows and n not in rows}
        rows = rows.with_columns(**copies)
        return rows[[name for name in (*self.on, *lacking) if name in rows]]

    def joined(
        self, read: Reader, roles: Mapping[str, Role], optional: Collection[str]
    ) -> pl.LazyFrame:
        """Each column comes from the predictions if they have it, and otherwise from here."""
        others = [name for name in roles if name not in (*self.on, UNITS, OTHERS)]
        roles = {**dict.fromkeys(self.on, "key"), **roles}
        own = {
            name: role
            for name, role in roles.items()
            if name not in self.outcomes or name in self.on
        }
        # Only all the columns show whether a row is a copy.
        own = {OTHERS: "unit", **own} if self.complete and not self.how.trec else own
        rows = read(own, [*others, *optional]).collect()
        rows = rows[[name for name in rows.columns if name not in self.outcomes or name in self.on]]
        lacking = [name for name in others if name not in rows and name not in optional]
        if not lacking:
            return rows.lazy()
        # A case that nobody predicted has its group and its time only here.
        shared = [n for n in others if self.complete and n in rows and roles[n] in ("key", "time")]
        truths = self._read(roles, [*lacking, *(name for name in shared if name != self.model)])
        if absent := [name for name in lacking if name not in truths]:
            # It fails, and names the columns that there are.
            read(roles, [name for name in (*others, *optional) if name not in absent])
        for key in self.on:
            ours, theirs = _alike(rows[key], truths[key], self.how.date_format)
            rows, truths = rows.with_columns(ours), truths.with_columns(theirs)
        model = self.model if self.model in rows else "model"
        found = with_actuals(
            rows, truths, on=self.on, complete=self.complete, model=model, guard=self.guard
        )
        for name in (name for name in shared if name in truths):
            filler = found.drop_in_place(f"{name}_actual").cast(found.schema[name], strict=False)
            is_added = pl.row_index() >= rows.height
            found = found.with_columns(
                pl.when(is_added).then(filler).otherwise(named(name)).alias(name)
            )
        return found.lazy()
