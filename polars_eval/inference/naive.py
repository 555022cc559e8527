"""The rule to beat: the commonest class, a constant score, or the best constant."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.core.classification import Labels, Scores
from polars_eval.core.columns import ClassColumns, Column
from polars_eval.core.definition import Metric
from polars_eval.guards.verdict import Verdict
from polars_eval.inference.sample import Sample
from polars_eval.scoring.plan import Plan
from polars_eval.scoring.table import with_windows


@dataclass(frozen=True)
class Naive:
    plan: Plan
    #: Its predictions, as columns to add.
    constants: dict[str, pl.Expr]

    @property
    def verdict(self) -> Verdict:
        return self.plan.verdicts[0][0]

    def on(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, float | None]:
        """The rows with its predictions, and its value on them."""
        rows = rows.with_columns(**self.constants)
        if self.plan.statistics.windows:
            rows = with_windows(rows.lazy(), self.plan.statistics).collect()
        wanted = (s for s in self.plan.statistics.all if s.kind != "labels")
        table = rows.select(s.aggregate().alias(s.name) for s in wanted)
        return rows, table.select(self.verdict.value).item()

    def like(self, sample: Sample) -> Sample | None:
        rows, value = self.on(sample.rows)
        return (
            None if value is None else Sample(self.verdict, rows, sample.units, sample.draws, value)
        )


def _column(slot: str, dtype: pl.DataType) -> Column:
    return Column("the naive rule", slot, dtype, pl.col(slot))


def _single(plan: Plan, predicted: Column | ClassColumns, metric: Metric, **changes: Any) -> Plan:
    options = {k: v for k, v in {**metric.options, **changes}.items() if v is not None}
    return plan.single(predicted, replace(metric, options=options))


def _best_constant(sample: Sample, plan: Plan) -> float:
    actual, weights = sample.column(sample.verdict.inputs.actual), sample.weights
    definition = sample.verdict.metric._definition
    if definition.best_constant == "mean":
        return float(np.average(actual, weights=weights))
    order = np.argsort(actual)
    below = np.cumsum(weights[order])
    grid = actual[order][np.searchsorted(below, below[-1] * np.linspace(0, 1, 11))]
    if definition.best_constant == "median":
        return float(grid[5])

    def loss(constant: float) -> float:
        value = Naive(plan, {"naive": pl.lit(float(constant))}).on(sample.rows)[1]
        return 1e300 if value is None else float(-definition.merit(value))

    grid = np.unique(grid)
    losses = [loss(constant) for constant in grid]
    best = int(np.argmin(losses))
    low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    with np.errstate(all="ignore"):
        found = scipy.optimize.minimize_scalar(
            loss, bounds=(low, high), options={"xatol": (high - low) * 1e-4, "maxiter": 25}
        )
    return float(found.x if found.fun < losses[best] else grid[best])


def _candidates(plan: Plan, sample: Sample) -> Iterator[Naive]:
    x, metric, number = sample.verdict.inputs, sample.verdict.metric, _column("naive", pl.Float64())

    def mean(values: pl.Expr) -> float:
        return float(np.average(sample.column(values), weights=sample.weights))

    if isinstance(x, Labels) and x._two_class:
        commonest = mean(x.actual) > 0.5
        # Precision is undefined when nothing is called positive; the other constant then serves.
        for call in (commonest, not commonest):
            yield Naive(_single(plan, number, metric, cutoff=0.5), {"naive": pl.lit(float(call))})
    elif isinstance(x, Labels):
        actual = plan.actual
        classes = sample.rows.select(actual.raw, weight=sample.weights).group_by(actual.slot).sum()
        label = classes.sort("weight", actual.slot)[actual.slot][-1]
        constant = {"naive": pl.lit(label, actual.dtype)}
        yield Naive(_single(plan, _column("naive", actual.dtype), metric), constant)
    elif isinstance(x, Scores) and x._classes and x._place is not None and not x._two_class:
        shares = {f"naive{i}": pl.lit(mean(x._place == i)) for i in range(len(x._classes.labels))}
        columns = tuple(_column(slot, pl.Float64()) for slot in shares)
        yield Naive(_single(plan, ClassColumns(x._classes.labels, columns), metric), shares)
    else:
        single = _single(plan, number, metric)
        constant_ = mean(x.actual) if isinstance(x, Scores) else _best_constant(sample, single)
        yield Naive(single, {"naive": pl.lit(constant_)})


def naive_rule(plan: Plan, sample: Sample) -> Naive | None:
    """The rule for these rows, or None where the metric is undefined for every constant."""
    rules = _candidates(plan, sample)
    return next((rule for rule in rules if rule.on(sample.rows)[1] is not None), None)
