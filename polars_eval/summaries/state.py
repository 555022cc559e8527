"""States, with the record of what they are of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import polars as pl

from polars_eval.scoring.plan import Plan
from polars_eval.scoring.states import States, merged, need_mergeable
from polars_eval.summaries.spec import SummarySpec, changed_formula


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
        for place, metric in enumerate(spec.plan.metrics):
            if "formula" in spec.settings["metrics"][place]:
                own = spec.layout.digests_of(metric.name)
                if not own <= set(columns):
                    raise changed_formula(metric.definition.name)
        return cls(spec, States.adopting(spec.layout, table, columns, spec.bits))

    @property
    def plan(self) -> Plan:
        return self.spec.plan

    def grouped(self, by: Sequence[str] | None) -> SummaryState:
        if by is None or list(by) == [key.name for key in self.plan.keys]:
            return self
        return _merged(self.spec.grouped(by), [self])


def merge(parts: Sequence[SummaryState]) -> SummaryState:
    for part in parts:
        parts[0].spec.need_alike(part.spec)
    # A file without rows has no say in the types.
    parts = [part for part in parts if part.states.has_rows] or parts[:1]
    spec = reduce(SummarySpec.widened, (part.spec for part in parts))
    return _merged(spec, parts)


def _merged(spec: SummarySpec, parts: Sequence[SummaryState]) -> SummaryState:
    # Version 0.1.0 saved some formulas whose parts do not add up.
    for compiled in spec.plan.compiled[0]:
        need_mergeable(compiled)
    return SummaryState(spec, merged(spec.layout, [part.states for part in parts]))
