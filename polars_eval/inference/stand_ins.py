"""A few rows with the same counts as many, from which a metric of counts gets its noise."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from polars_eval.core.source import Source
from polars_eval.core.types import WeightKind
from polars_eval.inference.units import GROUP
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Mergeable
from polars_eval.metrics.statistics.cells import ConfusionCells
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.scoring.closed_forms import counters, squares_of
from polars_eval.scoring.plan import Plan, make_plan

#: The column with the number of cases that a row stands for.
CASES = "cases"
_OUTCOMES = {"tp": (True, True), "fp": (False, True), "fn": (True, False), "tn": (False, False)}


def needed(compiled: CompiledMetric, kind: WeightKind) -> list[Mergeable]:
    counts = list(counters(compiled).values())
    weighted = compiled.inputs.weight is not None and kind == "case"
    return [*counts, *map(squares_of, counts)] if weighted else counts


def _rows(counts: list[Mergeable], states: pl.LazyFrame) -> pl.LazyFrame:
    """`GROUP`, `actual`, `predicted` and `weight`."""
    if isinstance(counts[0], ConfusionCells | Ranks):
        return counts[0].unpacked(states, GROUP).drop_nulls()
    outcomes = ((count.name, *_OUTCOMES[str(count.label)]) for count in counts)
    return pl.concat(
        states.select(GROUP, actual=actual, predicted=predicted, weight=name)
        for name, actual, predicted in outcomes
    )


def stand_ins(
    compiled: CompiledMetric, states: pl.DataFrame, kind: WeightKind
) -> tuple[Plan, pl.DataFrame]:
    """A plan by group number, and its rows, which also have `GROUP` and `CASES`."""
    counts, numbered = list(counters(compiled).values()), states.lazy().with_row_index(GROUP)
    rows = _rows(counts, numbered).filter(pl.col("weight") > 0)
    if compiled.inputs.weight is not None and kind == "case":
        # Equal weights that have the same sum, and the same sum of squares.
        squares = _rows([*map(squares_of, counts)], numbered).rename({"weight": "squares"})
        rows = rows.join(squares, [GROUP, "actual", "predicted"], "left", maintain_order="left")
        rows = rows.with_columns((pl.col("weight") ** 2 / pl.col("squares")).alias(CASES))
    else:
        rows = rows.with_columns(pl.col("weight").alias(CASES))
    found = rows.cast({GROUP: pl.Int64}).collect(engine="in-memory")
    applied = ("cutoff", "positive", "order", "missing")
    options = {
        name: value for name, value in compiled.metric.options.items() if name not in applied
    }
    source = Source(found, GROUP)
    metric = replace(compiled.metric, options={**options, "weight": "weight"})
    plan = make_plan(source, "actual", "predicted", [metric])
    return plan, found.select(*source.exprs(), GROUP, CASES)
