"""Turns each model's result on each task into a mark, whose mean ranks the models over tasks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.analyses.leaderboard import need_reference
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, describe_group, need_choice, quote
from polars_eval.core.wording import option
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.formulas.definition import Definition, MetricSpec
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.per import UNIT_WEIGHT, PerPlan
from polars_eval.scoring.plan import MODEL_COLUMN

#: The values of `missing` that fill in a task which a model lacks.
FILLS = ("worst", "reference")
#: No task may decide a skill score by itself.
_MOST_RATIO = 100
MARK, MODEL, _DIVERGED = "mark", "model", "diverged"


def _mean(x: Marks) -> pl.Expr:
    return x.mean_mark


def _skill(x: Marks) -> pl.Expr:
    """The marks are the logarithms of ratios."""
    return 1 - x.mean_mark.exp()


@dataclass(frozen=True)
class OverTasks:
    aggregate: str
    fill: str | None
    reference: Any
    #: The columns that name a row of a long frame.
    ids: Sequence[Column] = ()

    @classmethod
    def of(cls, aggregate: str, missing: Any, reference: Any) -> OverTasks | None:
        """None for a plain mean, which `per` gives by itself."""
        need_choice("aggregate", aggregate, ["mean", "rank", "win_rate", "skill"])
        fill = missing if missing in FILLS else None
        for name, value in [("aggregate", aggregate), ("missing", fill)]:
            if reference is None and value in ("skill", "reference"):
                raise InputError(f"{option(name, value)} needs a model as {option('reference')}.")
        return cls(aggregate, fill, reference) if fill or aggregate != "mean" else None

    def metric(self, of_task: MetricSpec) -> MetricSpec:
        """That of the marks."""
        own, scale = of_task.definition, of_task.definition.scale
        if self.aggregate == "skill" and scale.best == math.inf:
            raise InputError(
                f"Skill compares distances from a perfect value, and {of_task.name} has none. "
                'Use a loss, or aggregate="win_rate".'
            )
        every: dict[str, dict[str, Any]] = {
            "mean": {"direction": own.direction, "range": own.range, "target": own.target},
            "rank": {"direction": "lower", "range": (1, math.inf), "is_ordinal": True},
            "win_rate": {"direction": "higher", "range": (0, 1), "is_ordinal": True},
            "skill": {"direction": "higher", "range": (1 - _MOST_RATIO, 1)},
        }
        traits = every[self.aggregate]
        name = of_task.name if self.aggregate == "mean" else self.aggregate
        formula = _skill if self.aggregate == "skill" else _mean
        return MetricSpec(Definition(name, formula, Marks, listed=False, **traits), name, {})

    def _results(
        self, plan: PerPlan, rows: pl.DataFrame, model: Column | None, policy: Policy
    ) -> pl.DataFrame:
        """A row for every model and task, with any value as `MARK`."""
        units = plan.unit_scores(rows.lazy()).collect(engine="in-memory")
        checks = plan.checks.without({"missing_values"} if self.fill else set())
        policy.report((checks, plan.means(units.lazy()).collect(engine="in-memory")))
        name = model.raw if model else pl.col(MODEL_COLUMN)
        if not (model or plan.model_column):
            raise InputError(
                "A leaderboard over tasks needs several models. Name their column as model."
            )
        board = [key.slot for key in plan.keys if key != model]
        task = [*board, *(key.slot for key in plan.per.keys)]
        infinite = [k for k, c in plan.checks.by_column.items() if c.flag == "infinite_values"]
        diverged = pl.any_horizontal(False, *(pl.col(k).is_not_null() for k in infinite))
        units = units.with_columns(
            name.alias(MODEL), pl.col("value0").alias(MARK), diverged.alias(_DIVERGED)
        )
        if units[MODEL].n_unique() == 1:
            raise InputError("A leaderboard over tasks needs several models, and there is one.")
        self._need_same_cases(plan, rows, units.drop_nulls(MARK), model, task)
        # A task on which no model has a value tells none from another.
        tasks = units.drop_nulls(MARK).unique(task, maintain_order=True).select(*task, UNIT_WEIGHT)
        models = units.select(*board, MODEL).unique(maintain_order=True)
        every = (
            models.join(tasks, board, nulls_equal=True)
            if board
            else models.join(tasks, how="cross")
        )
        return every.join(
            units.select(*task, MODEL, MARK, _DIVERGED), [*task, MODEL], "left", nulls_equal=True
        ).sort(MODEL, *task)

    def _need_same_cases(
        self,
        plan: PerPlan,
        rows: pl.DataFrame,
        units: pl.DataFrame,
        model: Column | None,
        task: list[str],
    ) -> None:
        weights = units.filter(pl.n_unique(UNIT_WEIGHT).over(task) > 1)
        if weights.height and plan.per.weight:
            raise InputError(
                f"Column {quote(plan.per.weight.name)} differs between the models in "
                f"{self._task_of(plan, weights)}. Give each task one weight."
            )
        cases = pl.col("n0")
        if model and self.ids:
            keys, named = [*task, model.slot], pl.struct(each.raw for each in self.ids).hash()
            sums = rows.group_by(keys).agg(cases=(named % 2**32).sum())
            units, cases = units.join(sums, keys, nulls_equal=True), pl.struct("n0", "cases")
        unequal = units.filter(cases.n_unique().over(task) > 1)
        if unequal.height and not plan.metrics[0].definition.ranks_list:
            raise InputError(
                f"The models have different rows in {self._task_of(plan, unequal)}, so one may "
                "have skipped the hard ones. Score them all on the same rows."
            )

    @staticmethod
    def _task_of(plan: PerPlan, rows: pl.DataFrame) -> str:
        return describe_group({key.name: rows[key.slot][0] for key in plan.per.keys})

    def marks(
        self, plan: PerPlan, rows: pl.DataFrame, model: Column | None, policy: Policy
    ) -> pl.DataFrame:
        """The slots of the groups and tasks, `UNIT_WEIGHT`, `MODEL` and `MARK`."""
        found, scale = self._results(plan, rows, model, policy), plan.metrics[0].definition.scale
        need_reference(self.reference, found[MODEL].unique().sort().to_list())
        task = [key.slot for key in (*plan.keys, *plan.per.keys) if key != model]
        value = pl.col(MARK)
        theirs = value.filter(pl.col(MODEL) == pl.lit(self.reference)).first().over(task)
        # A model that gave an infinite answer has lost, and earns nobody else's result.
        is_owed = pl.lit(self.fill is None)
        if self.fill == "reference":
            is_owed = ~pl.col(_DIVERGED).fill_null(False)
            found = found.with_columns(value.fill_null(pl.when(is_owed).then(theirs)))
        if self.aggregate == "skill" and (alone := found.filter(theirs.is_null())).height:
            raise InputError(
                f"The reference, {quote(self.reference)}, has no result for "
                f"{self._task_of(plan, alone)}. Skill needs one for every task of every group."
            )
        if (lacking := found.filter(is_owed & value.is_null())).height:
            raise InputError(
                f"The leaderboard lacks {counted(lacking.height, 'result')}, such as that of "
                f"{quote(lacking[MODEL][0])} for {self._task_of(plan, lacking)}. To rank those "
                f"last, pass {option('missing', 'worst')}; to give them the result of a reference "
                f"that has them all, pass {option('missing', 'reference')}."
            )
        merit = scale.merit(value)
        rank = merit.fill_null(-math.inf).rank(descending=True).over(task)
        best = scale.best if math.isfinite(scale.best) else 0.0
        if self.aggregate == "skill" and not math.isfinite(scale.best) and (found[MARK] < 0).any():
            raise InputError("Skill takes ratios of losses, and some are negative. Use win_rate.")
        error, usual = (value - best).abs(), (theirs - best).abs()
        ratio = pl.when(error == usual).then(1.0).otherwise(error / usual).fill_null(_MOST_RATIO)
        mark = {
            "mean": value.fill_null(value.min_by(merit).over(task)),
            "rank": rank,
            "win_rate": (pl.len().over(task) - rank) / (pl.len().over(task) - 1),
            "skill": ratio.clip(1 / _MOST_RATIO, _MOST_RATIO).log(),
        }[self.aggregate]
        return found.with_columns(mark.alias(MARK))
