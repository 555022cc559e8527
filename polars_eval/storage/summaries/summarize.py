"""Reads rows into a summary, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from polars_eval.core.columns import as_expr
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Task
from polars_eval.metrics.catalog import spec_of
from polars_eval.scoring.score import prepare
from polars_eval.scoring.slips import unread_question
from polars_eval.scoring.states import batches
from polars_eval.storage.summaries.spec import SummarySpec
from polars_eval.storage.summaries.state import Parts, SummaryState, merge_parts


@dataclass(frozen=True)
class SummaryRequest:
    """The arguments of one part of a summary."""

    actual: Any
    predicted: Any
    metrics: Any
    by: Any
    task: Task | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def planned(
        self, frame: pl.DataFrame | pl.LazyFrame, resolution: int
    ) -> tuple[Source, SummarySpec]:
        chosen = map(spec_of, as_list(self.metrics))
        if "per" in self.options and not any("per" in metric.definition.own for metric in chosen):
            raise InputError(
                "A summary takes no per, since a unit's rows may lie in several parts. Give the "
                "unit in by, or score each unit first and summarize those values with mean_score."
            )
        given = (self.actual, self.predicted, self.metrics, self.by, self.task, dict(self.options))
        source, plan = prepare(frame, *given, pools=True)
        is_of_questions = any(each.definition.is_of_one_question for each in plan.metrics)
        if is_of_questions and (question := unread_question(source)):
            raise InputError(
                f"pass_at would take all of column {quote(question.name)} for one question. "
                "Give that column in by, and take the mean of the scores."
            )
        return source, SummarySpec.of(source, plan, resolution)


@dataclass(frozen=True)
class Summarizer:
    #: By part: what it is of, and the expressions that give its columns.
    specs: Mapping[str, tuple[SummarySpec, list[pl.Expr]]]
    #: Those of the frame that it reads.
    columns: Sequence[str]

    @classmethod
    def of(
        cls,
        frame: pl.DataFrame | pl.LazyFrame,
        requests: Mapping[str, SummaryRequest],
        resolution: int,
    ) -> Summarizer:
        planned = {name: each.planned(frame, resolution) for name, each in requests.items()}
        specs = {name: (spec, source.exprs()) for name, (source, spec) in planned.items()}
        read = (name for source, _ in planned.values() for name in source.read)
        return cls(specs, list(dict.fromkeys(read)))

    def _of_batch(self, batch: pl.DataFrame) -> Parts:
        def own(exprs: list[pl.Expr]) -> pl.DataFrame:
            return batch.with_columns(pl.struct(exprs).alias("\0"))["\0"].struct.unnest()

        return {
            name: SummaryState.of(spec, own(exprs)) for name, (spec, exprs) in self.specs.items()
        }

    def of_batches(self, every: Iterable[pl.DataFrame]) -> Parts | None:
        total = None
        for batch in every:
            parts = self._of_batch(batch)
            del batch
            total = parts if total is None else merge_parts([total, parts])
        return total

    def of_frame(self, frame: pl.DataFrame | pl.LazyFrame) -> Parts:
        columns = [as_expr(name, "a column") for name in self.columns] or [pl.nth(0)]
        total = self.of_batches(batches(frame.lazy().select(columns)))
        assert total is not None
        return total
