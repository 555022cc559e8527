"""States, with the record of what they are of."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.columns import as_expr
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.flags import SLIPS
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Columns
from polars_eval.scoring.plan import Plan
from polars_eval.scoring.states import States, merged, need_mergeable
from polars_eval.storage.summaries.spec import SummarySpec, changed_formula


@dataclass(frozen=True)
class SummaryState:
    spec: SummarySpec
    states: States

    def __reduce__(self) -> Any:
        return SummaryState.adopting, (self.spec, self.states.table, self.states.columns)

    @classmethod
    def of(cls, spec: SummarySpec, batch: pl.DataFrame) -> SummaryState:
        """From rows whose columns are the spec's slots."""
        return cls(spec, States.of(spec.layout, batch, spec.bits))

    @classmethod
    def adopting(
        cls, spec: SummarySpec, table: pl.DataFrame, columns: Mapping[str, str]
    ) -> SummaryState:
        """From a table that was stored or sent, whose `columns` are given by key."""
        for index, metric in enumerate(spec.plan.metrics):
            if "formula" in spec.settings["metrics"][index]:
                own = spec.layout.digests_of(metric.name)
                if not own <= set(columns):
                    raise changed_formula(metric.definition.name)
        return cls(spec, States.adopting(spec.layout, table, columns, spec.bits))

    @property
    def plan(self) -> Plan:
        return self.spec.plan

    @property
    def groups(self) -> pl.DataFrame:
        """Its group columns, under their names."""
        return pl.DataFrame([self.states.table[key.slot].alias(key.name) for key in self.plan.keys])

    def allowing(self, flags: Iterable[str]) -> SummaryState:
        if not (slips := SLIPS.intersection(flags)):
            return self
        spec = replace(self.spec, allowed=slips)
        return SummaryState(spec, self.states.as_in(spec.layout))

    def need_keys(self, names: Iterable[str]) -> None:
        known = [key.name for key in self.plan.keys]
        for name in names:
            if name not in known:
                raise InputError(
                    f"This summary has no group column {quote(name)}; it has "
                    f"{listing(known) or 'none'}. Summarize again with it in by."
                )

    def filter(self, kept: pl.Series) -> SummaryState:
        return replace(self, states=replace(self.states, table=self.states.table.filter(kept)))

    def regrouped(self, keys: pl.DataFrame) -> SummaryState:
        """Merged by new `keys`, which have a row for each of its groups."""
        if keys.schema == self.groups.schema and keys.equals(self.groups):
            return self
        spec = self.spec.keyed_by(keys.schema)
        table = self.states.table.with_columns(map(pl.Series.alias, keys, spec.plan.slots))
        return _merged(spec, [SummaryState.adopting(spec, table, self.states.columns)])

    def grouped(self, by: Columns | None) -> SummaryState:
        """By some of its group columns, or expressions of them."""
        if by is None:
            return self
        wanted = as_list(by)
        for each in wanted:
            self.need_keys(
                as_expr(each, "by").meta.root_names() if not isinstance(each, str) else [each]
            )
        if not wanted:
            return self.regrouped(pl.DataFrame())
        source = Source(self.groups, {str(each): each for each in wanted}.values())  # type: ignore[arg-type]
        keys = source.rows().select(key.raw.alias(key.name) for key in source.keys)
        return self.regrouped(keys.collect())


def merge(parts: Sequence[SummaryState]) -> SummaryState:
    for part in parts:
        parts[0].spec.need_alike(part.spec)
    # A file without rows has no say in the types.
    parts = [part for part in parts if part.states.has_rows] or parts[:1]
    spec = reduce(SummarySpec.widened, (part.spec for part in parts))
    return _merged(spec, parts)


#: A summary has its main part, and any that a gate file needs beside it, by name.
Parts: TypeAlias = Mapping[str, SummaryState]
MAIN = "main"
#: This leads the name of a part that only the checks of the batch read. Not every summary has it.
OPTIONAL = "optional"


def merge_parts(summaries: Sequence[Parts]) -> Parts:
    shared = [name for name in summaries[0] if all(name in parts for parts in summaries)]
    others = (name for parts in summaries for name in parts if name not in shared)
    if not all(name.startswith(OPTIONAL) for name in others):
        raise InputError(
            "These summaries differ in what they keep for gates. Make them with the same spec."
        )
    return {name: merge([parts[name] for parts in summaries]) for name in shared}


def _merged(spec: SummarySpec, parts: Sequence[SummaryState]) -> SummaryState:
    # Version 0.1.0 saved some formulas whose parts do not add up.
    for compiled in spec.plan.compiled[0]:
        need_mergeable(compiled)
    return SummaryState(spec, merged(spec.layout, [part.states for part in parts]))
