"""The rule to beat: the commonest class, a constant score, or the best constant."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.inference.joint import ModelSample
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study
from polars_eval.inference.units import GROUP, Array, indices_by, numbered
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
    study: Study
    #: The metric of any model, for what it reads of the actuals.
    compiled: CompiledMetric
    #: The rows, with `BOARD` and `USED`. Every number below the largest is there.
    rows: pl.DataFrame
    #: For each cell, the number of its leaderboard.
    boards: Array

    @cached_property
    def _used(self) -> pl.DataFrame:
        return self.rows if self.rows[USED].all() else self.rows.filter(USED)

    def _sample(self, rule: NaivePrediction) -> Sample:
        plan, values = self.study.plan, rule.values
        # Null where the models drop a row, so that the rule drops it too.
        spread = (
            pl.lit(v[0] if len(v) == 1 else v.gather(self.rows[BOARD]), v.dtype) for v in values
        )
        columns = (
            pl.when(USED).then(v).alias(k) for k, v in zip(values.columns, spread, strict=True)
        )
        model = Model(None, rule.predicted, (plan.metrics[0].changed(**rule.options),))
        own = replace(plan, models=(model,), model_column=None)
        study = replace(self.study, plan=reuse(own))
        return Sample.of_rows(study, self.rows.with_columns(columns))

    def _values(self, sample: Sample) -> Array:
        """For each leaderboard, the mean over its cells."""
        return np.asarray(
            np.bincount(self.boards, sample.values()[:, 0]) / np.bincount(self.boards)
        )

    def _loss(self, constants: Array) -> Array:
        sample = self._sample(NaivePrediction(naive_column(), pl.DataFrame({"naive": constants})))
        losses = -self.compiled.definition.scale.merit(self._values(sample))
        return np.where(np.isnan(losses), np.inf, losses)

    def _deciles(self) -> Array:
        """The deciles of the actuals: a row for each, from the least to the largest."""
        x, found = self.compiled.inputs, []
        weight = pl.lit(1.0) if x.weight is None else x.columns["weight"].number
        actual, weights = (each.to_numpy() for each in self._used.select(a=x.actual, w=weight))
        for own in indices_by(self._used[BOARD].to_numpy(), int(self.boards.max()) + 1):
            order = np.argsort(actual[own])
            below = np.cumsum(weights[own][order])
            steps = np.searchsorted(below, below[-1] * np.linspace(0, 1, 11))
            found.append(actual[own][order[steps]])
        return np.array(found).T

    def _searched(self) -> Array:
        """The best constants, found by golden sections around the best of the deciles."""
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

    def sample(self) -> Sample | None:
        """In each leaderboard, the first of the family's rules for which the metric is defined.

        By cost it is the cheapest, since calling every case positive may cost least.
        """
        chosen, sample = None, None
        for rule in self.compiled.inputs.naive(self._groups, self._best_constants):
            if chosen is not None and sample is not None:
                values = self._values(sample)
                is_beaten = np.isnan(values)
                if self.compiled.definition.is_priced:
                    is_beaten |= self._values(self._sample(rule)) < values
                elif not is_beaten.any():
                    break
                where = pl.Series(is_beaten)
                mixed = [new.zip_with(where, chosen.values[new.name]) for new in rule.values]
                rule = replace(rule, values=pl.DataFrame(mixed))
            chosen, sample = rule, self._sample(rule)
        return sample


def _rows_of(
    sample: Sample, given: pl.DataFrame, leads: Sequence[ModelSample], boards: Array
) -> pl.DataFrame:
    """The rows of the `leads`, with `BOARD` and `USED`. `boards` has that of each group, or -1."""
    plan, rows, parts = sample.study.plan, sample.numbered_rows, []
    if plan.has_units:
        rows = given.with_columns(pl.Series(GROUP, numbered(given, plan.slots)))
    for model in sorted({lead.model for lead in leads}):
        is_own = np.zeros(len(boards), bool)
        is_own[[fold for lead in leads if lead.model == model for fold in lead.folds]] = True
        part = rows if is_own.all() else rows.filter(is_own[rows[GROUP].to_numpy()])
        used = plan.compiled[model][0].inputs.used
        numbers = pl.Series(BOARD, boards[part[GROUP].to_numpy()])
        parts.append(
            part.with_columns(numbers, (pl.lit(True) if used is None else used).alias(USED))
        )
    return pl.concat(parts).drop(GROUP)


def naive_samples(
    sample: Sample, given: pl.DataFrame, model: Column | None, leads: Mapping[int, ModelSample]
) -> dict[int, ModelSample]:
    """By leaderboard, the naive rule on the rows of one of its models, where it has a value.

    `given` has the rows that `sample` was made from, and `model` names a long frame's models.
    """
    if not leads:
        return {}
    study, boards = sample.study, np.full(sample.groups, -1)
    for number, lead in enumerate(leads.values()):
        boards[lead.folds] = number
    rows = _rows_of(sample, given, list(leads.values()), boards)
    plan = replace(study.plan, keys=tuple(key for key in study.plan.keys if key != model))
    rule = NaiveRule(
        replace(study, plan=plan), study.plan.compiled[0][0], rows, boards[boards >= 0]
    )
    if (own := rule.sample()) is None:
        return {}
    found = {board: ModelSample(own, 0, number) for number, board in enumerate(leads)}
    return {board: each for board, each in found.items() if not math.isnan(each.estimate)}
