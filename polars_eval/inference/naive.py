"""The rule to beat: the commonest class, a constant score, or the best constant."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from polars_eval.formulas.compile import CompiledMetric
from polars_eval.formulas.family import naive_column
from polars_eval.inference.sample import Sample
from polars_eval.scoring.plan import Plan


@dataclass(frozen=True)
class Naive:
    plan: Plan
    #: Its predictions, as columns to add.
    constants: Mapping[str, pl.Expr]

    @property
    def compiled(self) -> CompiledMetric:
        return self.plan.compiled[0][0]

    def on(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, float | None]:
        """The rows with its predictions, and its value on them."""
        rows = rows.with_columns(**self.constants)
        if self.plan.windows:
            rows = self.plan.grouped(rows.lazy()).rows.collect()
        table = rows.select(s.aggregate().alias(s.name) for s in self.plan.statistics)
        return rows, table.select(self.compiled.value).item()

    def like(self, sample: Sample) -> Sample | None:
        rows, value = self.on(sample.rows)
        return (
            None
            if value is None
            else Sample(self.compiled, rows, sample.units, sample.draws, value)
        )


def _best_constant(sample: Sample, plan: Plan) -> float:
    actual, weights = sample.column(sample.compiled.inputs.actual), sample.weights
    definition = sample.compiled.metric.definition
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
    metric = sample.compiled.metric

    def best() -> float:
        return _best_constant(sample, plan.single(naive_column(), metric))

    for rule in sample.compiled.inputs.naive(sample.rows, best):
        yield Naive(plan.single(rule.predicted, metric.changed(**rule.options)), rule.values)


def naive_rule(plan: Plan, sample: Sample) -> Naive | None:
    """The rule for these rows, or None where the metric is undefined for every constant."""
    rules = _candidates(plan, sample)
    return next((rule for rule in rules if rule.on(sample.rows)[1] is not None), None)
