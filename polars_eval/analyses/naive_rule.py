"""The rule to beat: the commonest class, a constant score, or the best constant."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup
from polars_eval.inference.units import Array, places_of
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.formulas.family import NaivePrediction, naive_column
from polars_eval.metrics.statistics.base import Groups
from polars_eval.scoring.plan import Model, reuse

#: The columns that number a row's leaderboard, and say whether the models use the row.
BOARD, USED = "board number", "is used"
_GOLDEN = (math.sqrt(5) - 1) / 2
#: These narrow the search to a ten-thousandth of where it began.
_STEPS = 20


@dataclass(frozen=True, eq=False)
class NaiveRule:
    """For every leaderboard at once, each from the rows of one of its models."""

    #: Its plan has the keys of a cell, apart from the model.
    setup: InferenceSetup
    #: That of any model, for what it reads of the actuals.
    compiled: CompiledMetric
    #: With `BOARD` and `USED`. Every number below the largest is there.
    rows: pl.DataFrame
    #: For each cell, the number of its leaderboard.
    boards: Array

    @cached_property
    def _used(self) -> pl.DataFrame:
        return self.rows if self.rows[USED].all() else self.rows.filter(USED)

    def _scored(self, rule: NaivePrediction) -> Scored:
        plan, values = self.setup.plan, rule.values
        # Null where the models drop a row, so that the rule drops it too.
        spread = (
            pl.lit(v[0] if len(v) == 1 else v.gather(self.rows[BOARD]), v.dtype) for v in values
        )
        columns = (
            pl.when(USED).then(v).alias(k) for k, v in zip(values.columns, spread, strict=True)
        )
        model = Model(None, rule.predicted, (plan.metrics[0].changed(**rule.options),))
        own = replace(plan, models=(model,), model_column=None)
        setup = replace(self.setup, plan=reuse(own))
        return Scored.of_rows(setup, self.rows.with_columns(columns))

    def _values(self, scored: Scored) -> Array:
        """For each leaderboard, the mean over its cells."""
        return np.asarray(
            np.bincount(self.boards, scored.of_model("value0", 0)) / np.bincount(self.boards)
        )

    def _loss(self, constants: Array) -> Array:
        scored = self._scored(NaivePrediction(naive_column(), pl.DataFrame({"naive": constants})))
        losses = -self.compiled.definition.merit(self._values(scored))
        return np.where(np.isnan(losses), np.inf, losses)

    def _deciles(self) -> Array:
        """Of the actuals: a row for each decile, from the least to the largest."""
        x, found = self.compiled.inputs, []
        weight = pl.lit(1.0) if x.weight is None else x.columns["weight"].number
        actual, weights = (each.to_numpy() for each in self._used.select(a=x.actual, w=weight))
        for places in places_of(self._used[BOARD].to_numpy(), int(self.boards.max()) + 1):
            order = np.argsort(actual[places])
            below = np.cumsum(weights[places][order])
            steps = np.searchsorted(below, below[-1] * np.linspace(0, 1, 11))
            found.append(actual[places][order[steps]])
        return np.array(found).T

    def _searched(self) -> Array:
        """By golden sections, around the best of the deciles."""
        grid = self._deciles()
        losses, every = np.array([self._loss(each) for each in grid]), np.arange(grid.shape[1])
        best, least = grid[losses.argmin(0), every], losses.min(0)
        low = np.where(grid < best, grid, grid[0]).max(0)
        high = np.where(grid > best, grid, grid[-1]).min(0)
        for _ in range(_STEPS):
            far = np.where(high - best > best - low, high, low)
            trial = best + (1 - _GOLDEN) * (far - best)
            loss = self._loss(trial)
            best, dropped = np.where(loss < least, [trial, best], [best, trial])
            low, high = np.where(dropped < best, [dropped, high], [low, dropped])
            least = np.minimum(loss, least)
        return np.asarray(best)

    @property
    def _groups(self) -> Groups:
        return Groups(self._used.lazy(), {BOARD: pl.Int64()})

    def _best_constants(self) -> pl.Series:
        x, best = self.compiled.inputs, self.compiled.definition.best_constant
        if best == "mean":
            return x.means_in(self._groups, naive=x.actual).to_series()
        return pl.Series(self._deciles()[5] if best == "median" else self._searched())

    def scored(self) -> Scored | None:
        """In each leaderboard, the first of the family's rules for which the metric is defined."""
        chosen, scored = None, None
        for rule in self.compiled.inputs.naive(self._groups, self._best_constants):
            if chosen is not None and scored is not None:
                undefined = pl.Series(np.isnan(self._values(scored)))
                if not undefined.any():
                    break
                mixed = [new.zip_with(undefined, chosen.values[new.name]) for new in rule.values]
                rule = replace(rule, values=pl.DataFrame(mixed))
            chosen, scored = rule, self._scored(rule)
        return scored
