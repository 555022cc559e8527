"""Summaries as a batch, and the summaries that a gate file needs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.core.columns import as_expr
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source
from polars_eval.gates.batch import (
    COUNT,
    RESAMPLES,
    VALUE,
    Batch,
    BatchScores,
    coarse,
    need_columns,
    need_few_groups,
)
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window, is_during
from polars_eval.inference.design import Design
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, draws_of
from polars_eval.metrics.catalog import built_in
from polars_eval.scoring.plan import held as held_by
from polars_eval.storage.summaries.results import judged
from polars_eval.storage.summaries.state import MAIN, Parts, SummaryState
from polars_eval.storage.summaries.summarize import SummaryRequest


def _need_no_rows(spec: Spec) -> None:
    if spec.design.cluster or spec.design.per:
        key = "cluster" if spec.design.cluster else "per"
        raise InputError(f"{key} needs the rows, not a summary. Gate the frame itself.")


def _part_of(within: Sequence[str]) -> str:
    return f"within {json.dumps([*within])}"


def requests_of(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> dict[str, SummaryRequest]:
    """The parts of a summary that serves all of `spec`."""
    _need_no_rows(spec)
    need_columns(frame, spec)
    source, keys = Source(frame), list[Any](spec.by)
    if clock := spec.clock:
        time, dtype = as_expr(clock.time, "time"), source.schema[clock.time]
        # Text is parsed when it is gated.
        keys.insert(
            0,
            clock.time if source.take(clock.time, "time").is_text else clock.start_of(time, dtype),
        )

    def counting(*more: pl.Expr) -> SummaryRequest:
        return SummaryRequest(
            None, pl.lit(1.0).alias("rows"), [built_in("mean_score", name="rows")], [*keys, *more]
        )

    main = (
        SummaryRequest(spec.actual, spec.predicted, spec.metrics, keys)
        if spec.metrics
        else counting()
    )
    parts = {MAIN: main}
    for name in spec.drifting:
        value = coarse(source.take(name, "drift"), as_expr(name, "drift"))
        parts[f"drift {name}"] = counting(value.alias(VALUE))
    for names in spec.divisions:
        parts[_part_of(names)] = replace(main, by=[*keys, *names])
    return parts


@dataclass(frozen=True, eq=False)
class SummaryBatch(Batch):
    spec: Spec
    parts: Parts
    windows: Sequence[Window] | None = None

    def _keys(
        self, part: SummaryState, *, pooled: bool = False, within: Sequence[str] = ()
    ) -> tuple[SummaryState, pl.DataFrame]:
        """The part in the chosen windows, and its groups under the spec's keys."""
        groups, clock = part.groups, self.spec.clock
        part.need_keys([*self.spec.by, *within, *([clock.time] if clock else [])])
        if clock:
            groups = groups.with_columns(clock.windows(groups[clock.time], "group"))
        if self.windows is not None:
            kept = is_during(groups[WINDOW], self.windows)
            part, groups = part.filter(kept), groups.filter(kept)
        return part, pl.DataFrame([groups[name] for name in (*self.keys(pooled=pooled), *within)])

    def _places(self, part: SummaryState) -> list[int]:
        spec, plan, indices = self.spec, part.plan, []
        given = [name for name, _ in held_by(None, spec.predicted, ())]
        held = [column.name for model in plan.models for column in model.columns]
        if any(metric.definition.needs_labels for metric in spec.metrics):
            given, held = [spec.actual, *given], [plan.actual.name, *held]
        if list(given) != held:
            raise InputError(
                f"The gates are on {listing(given)}, but this summary is of "
                f"{listing(held)}. Summarize the same columns."
            )
        known = [metric.identity for metric in plan.metrics]
        for metric in spec.metrics:
            if metric.identity not in known:
                raise InputError(
                    f"This summary has no {metric.describe()}, only "
                    f"{', '.join(m.describe() for m in plan.metrics)}. Add it to its metrics, or "
                    "summarize with spec=."
                )
            indices.append(known.index(metric.identity))
        return indices

    def scores(self, *, pooled: bool = False, within: Sequence[str] = ()) -> BatchScores:
        _need_no_rows(self.spec)
        stored = self.parts.get(_part_of(within), self.parts[MAIN])
        whole, keys = self._keys(stored, pooled=pooled, within=within)
        part = whole.regrouped(keys).allowing(self.spec.allowed)
        count = part.states.table.height * len(part.plan.models)
        need_few_groups(count, windowed=WINDOW in keys, within=within)
        study = Study(
            part.plan,
            Design(weight_kind=self.spec.design.weight_kind),
            draws_of(RESAMPLES, self.spec.seed),
        )
        sample = replace(Sample.of_states(study, part.states), table=judged(part))
        return BatchScores(sample, self._places(part), None, part.states.table)

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        whole, name = self.parts.get(f"drift {column}"), VALUE
        if whole is None:
            whole, name = self.parts[MAIN], column
            if column not in whole.groups:
                raise InputError(
                    f"This summary has no counts of {quote(column)}, which its drift needs. "
                    "Summarize with spec=, the gate file."
                )
        part, keys = self._keys(whole)
        value = coarse(Source(part.groups).take(name, "drift"), as_expr(name, "drift"))
        rows = part.states.table.select(
            part.plan.compiled[0][0].row_count.cast(pl.Int64).alias(COUNT)
        )
        found = pl.DataFrame([*keys, *part.groups.select(value.alias(VALUE)), *rows])
        return found.filter(pl.col(COUNT) > 0)

    def during(self, windows: Sequence[Window]) -> Batch:
        return replace(self, windows=windows)
