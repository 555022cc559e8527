"""Makes a leaderboard for each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.naive_rule import BOARD, USED, NaiveRule
from polars_eval.analyses.pairing import PLACE, in_case_order, need_paired
from polars_eval.core.columns import Column, named
from polars_eval.core.errors import InputError, counted, quote, suggest
from polars_eval.core.types import Label
from polars_eval.inference.bounds import SIDES, critical
from polars_eval.inference.derivatives import GROUP
from polars_eval.inference.designs import Design
from polars_eval.inference.estimates import (
    RELIABILITY_FLAGS,
    reliability_check,
    reliability_flags,
    within_range,
)
from polars_eval.inference.model_samples import ModelSample, Predictor
from polars_eval.inference.paired import Paired
from polars_eval.inference.scored import Scored
from polars_eval.inference.selection import standings
from polars_eval.inference.units import Array, numbered, places_of
from polars_eval.metrics.formulas.compile import Check
from polars_eval.scoring.closed_forms import has_interval
from polars_eval.scoring.guards import Checks, Policy

MOST_MODELS = 2000
_FIGURES = ["estimate", "lower", "upper", "difference", "difference_lower", "difference_upper"]
RESULT: dict[str, Any] = {
    **dict.fromkeys([*_FIGURES, "p_value", "p_adjusted"], pl.Float64),
    "tied_with_best": pl.Boolean,
    "beats_naive": pl.Boolean,
    "method": pl.String,
    "selection_corrected": pl.Float64,
    "naive": pl.Float64,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}


def need_few_models(count: int) -> None:
    if count > MOST_MODELS:
        raise InputError(
            f"There are {counted(count, 'model')}, and compare takes at most "
            f"{MOST_MODELS:,}. Check the model column."
        )


@dataclass(frozen=True, eq=False)
class Boards:
    """The keys of the design's plan are `by`, then any `model`, then the folds."""

    design: Design
    rows: pl.DataFrame
    by: Sequence[Column]
    #: In a long frame, the column that names the model, and those that name a case.
    model: Column | None = None
    case: Sequence[Column] = ()
    reference: Label | None = None
    #: What the caller has found, and is true of every row.
    advice: Check | None = None

    @cached_property
    def _scored(self) -> Scored:
        scored = Scored.of_rows(self.design.setup, self.rows)
        rows = scored.numbered_rows
        if self.model:
            rows = in_case_order(rows, scored.groups, self.case)
        elif self._drops:
            rows = rows.with_row_index(PLACE.slot)
        return replace(scored, rows=rows, is_paired=True)

    @property
    def _drops(self) -> bool:
        return self.design.setup.sampled[0][0].inputs.drops

    @cached_property
    def _cells(self) -> pl.DataFrame:
        plan = self.design.setup.plan
        return self._scored.table.gather_every(len(plan.models))

    def _predictor(self, scored: Scored, model: int) -> Predictor:
        return Predictor(scored, model, self.design.level, self.design.method)

    @cached_property
    def _models(self) -> list[dict[Any, ModelSample]]:
        """For each leaderboard, its models by name."""
        plan, cells = self.design.setup.plan, self._cells
        predictors = [self._predictor(self._scored, i) for i in range(len(plan.models))]
        slots = [key.slot for key in self.by]
        boards = numbered(cells, slots)
        found: list[dict[Any, ModelSample]] = [{} for _ in range(boards.max(initial=-1) + 1)]
        runs = numbered(cells, [*slots, self.model.slot]) if self.model else boards
        names = cells[self.model.slot].to_list() if self.model else []
        for places in places_of(runs, int(runs.max(initial=-1)) + 1):
            own = np.arange(cells.height)[places].tolist()
            for model, predictor in zip(plan.models, predictors, strict=True):
                name = names[own[0]] if self.model else model.label or model.predicted.name
                found[boards[own[0]]][name] = ModelSample(predictor, own)
        return found

    @cached_property
    def _scorable(self) -> list[dict[Any, ModelSample]]:
        found = [
            {name: each for name, each in board.items() if not np.isnan(each.values).any()}
            for board in self._models
        ]
        setup, inputs = self.design.setup, self.design.setup.sampled[0][0].inputs.columns
        shared = [c for c in (inputs.get("actual"), inputs.get("weight"), setup.cluster) if c]
        keys = [*self.design.folds, *self.case] if self.model else [PLACE]
        for board in found if self.model or self._drops else []:
            need_paired({name: each.rows for name, each in board.items()}, keys, shared)
        return found

    def _rows_of(self, leads: Sequence[ModelSample], boards: Array) -> pl.DataFrame:
        """Those of their cells, with `BOARD` and `USED`. `boards` has that of each cell, or -1."""
        plan, parts = self.design.setup.plan, []
        rows = self._scored.numbered_rows
        if plan.has_units:
            rows = self.rows.with_columns(pl.Series(GROUP, numbered(self.rows, plan.slots)))
        for model in sorted({lead.predictor.model for lead in leads}):
            own = np.zeros(len(boards), bool)
            own[[c for lead in leads if lead.predictor.model == model for c in lead.cells]] = True
            part = rows if own.all() else rows.filter(own[rows[GROUP].to_numpy()])
            used = plan.compiled[model][0].inputs.used
            numbers = pl.Series(BOARD, boards[part[GROUP].to_numpy()])
            parts.append(
                part.with_columns(
                    numbers, pl.lit(True).alias(USED) if used is None else used.alias(USED)
                )
            )
        return pl.concat(parts).drop(GROUP)

    @cached_property
    def _naive(self) -> dict[int, ModelSample]:
        """By leaderboard, where the rule has a value."""
        leads = {i: next(iter(board.values())) for i, board in enumerate(self._scorable) if board}
        if not leads:
            return {}
        setup, boards = self.design.setup, np.full(self._cells.height, -1)
        for number, lead in enumerate(leads.values()):
            boards[list(lead.cells)] = number
        plan = replace(setup.plan, keys=tuple(key for key in setup.plan.keys if key != self.model))
        rows, boards = self._rows_of(list(leads.values()), boards), boards[boards >= 0]
        rule = NaiveRule(replace(setup, plan=plan), setup.plan.compiled[0][0], rows, boards)
        if (scored := rule.scored()) is None:
            return {}
        predictor, cells = self._predictor(scored, 0), np.arange(len(boards))
        places = zip(leads, places_of(boards, len(leads)), strict=True)
        found = {i: ModelSample(predictor, cells[own].tolist()) for i, own in places}
        return {i: each for i, each in found.items() if not np.isnan(each.values).any()}

    def _alone(self, model: ModelSample, paired: Paired | None, place: int) -> dict[str, Any]:
        """A model's own interval, and the doubts about it."""
        compiled, cell = model.samples.compiled, model.cells[0]
        if paired is None:
            return {"flags": ["small_sample"]}
        if self.design.is_at_random:
            found = model.predictor.estimates
            # Wilson's interval and McNemar's test hold however few the cases. Other tests may not.
            found = found.of_interval() if paired.method == "mcnemar" else found
            ends, flags = found.bounds[self.design.level][:, cell], found.flags_of(cell)
        else:
            noise, value = model.noise, paired.estimates[[place]]
            half = critical(1 - self.design.level, paired.freedom) * paired.own_errors[place]
            ends = within_range(value + SIDES * half - (SIDES < 0) * noise.bias, value, compiled)[
                :, 0
            ]
            flags = [
                flag for flag, raised in reliability_flags(compiled, noise).items() if raised[0]
            ]
        return {"lower": ends[0], "upper": ends[1], "flags": flags}

    def _tested(self, number: int) -> dict[Any, dict[str, Any]]:
        """What the tests add to the rows of one leaderboard, by model."""
        design, names = self.design, list(self._scorable[number])
        models, naive = list(self._scorable[number].values()), self._naive.get(number)
        compiled, every = models[0].samples.compiled, [*models, *filter(None, [naive])]
        estimates = np.array([model.values.mean() for model in every])
        if naive is None and compiled.definition.chance is not None:
            estimates = np.append(estimates, compiled.definition.chance)
        is_testable = has_interval(compiled) or bool(design.folds) or design.for_gates
        paired = design.paired(every) if is_testable else None
        if paired and len(estimates) > len(every):
            paired = paired.with_constant(estimates[-1])
        columns = standings(
            paired,
            compiled.definition,
            estimates,
            names,
            reference=self.reference,
            level=design.level,
            seed=design.setup.draws.seed,
        )
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        for place, (row, model) in enumerate(zip(rows, models, strict=True)):
            if not design.for_gates:
                row |= (
                    self._alone(model, paired, place) if is_testable else {"flags": ["no_interval"]}
                )
        return dict(zip(names, rows, strict=True))

    @cached_property
    def _findings(self) -> tuple[list[int], list[list[str]]]:
        """`n` and the flags of each row of the scores."""
        table, checks = self._scored.table, self.design.setup.plan.checks
        return table["n"].to_list(), table.with_columns(flags=checks.broken(table).flags())[
            "flags"
        ].to_list()

    def _board(self, number: int) -> list[dict[str, Any]]:
        setup, (sizes, flags), rows = self.design.setup, self._findings, []
        tested = self._tested(number) if self._scorable[number] else {}
        advice = list(self._advice)
        for name, model in self._models[number].items():
            places = [c * len(setup.plan.models) + model.predictor.model for c in model.cells]
            own, found = [flag for place in places for flag in flags[place]], tested.get(name, {})
            if name not in tested and self.design.folds:
                own.append("undefined_fold")
            row = {"cell": model.cells[0], "model": name, "n": sum(sizes[p] for p in places)}
            rows.append(
                row | found | {"flags": [*dict.fromkeys(own), *found.get("flags", []), *advice]}
            )
        merit = setup.plan.metrics[0].definition.merit
        return sorted(
            rows, key=lambda row: -merit(row["estimate"]) if "estimate" in row else np.inf
        )

    @property
    def _advice(self) -> dict[str, Check]:
        setup = self.design.setup
        found = (setup.pooled_lists(setup.sampled[0][0]), self.advice)
        return {check.flag: check for check in found if check}

    def _need_reference(self) -> None:
        names = list(dict.fromkeys(name for board in self._models for name in board))
        if self.reference is not None and names and self.reference not in names:
            raise InputError(
                f"reference is {quote(self.reference)}, which is no model here. "
                + suggest(self.reference, map(str, names))
            )

    def _reliability(self, result: pl.DataFrame) -> tuple[Checks, pl.DataFrame]:
        plan, names = self.design.setup.plan, [*(key.name for key in self.by), "model"]
        checks = {flag: reliability_check(plan.compiled[0][0], flag) for flag in RELIABILITY_FLAGS}
        checks |= self._advice
        table = result.select(
            *(named(name).alias(f"key{i}") for i, name in enumerate(names)),
            *(
                pl.when(pl.col("flags").list.contains(flag)).then("n").alias(flag)
                for flag in checks
            ),
        )
        return Checks(checks, {f"key{i}": name for i, name in enumerate(names)}), table

    @np.errstate(all="ignore")
    def table(self, policy: Policy) -> pl.DataFrame:
        """The groups, `model` and `RESULT`."""
        self._need_reference()
        rows, progress = [], self.design.setup.draws.progress
        if progress:
            progress.total = sum(map(len, self._models))
        for number, done in enumerate(accumulate(map(len, self._models))):
            rows += self._board(number)
            if progress:
                progress.reach(done)
        model = self.model.dtype if self.model else pl.String
        found = pl.DataFrame(rows, {"cell": pl.Int64, "model": model, **RESULT})
        keys = [self._cells[key.slot].gather(found["cell"]).alias(key.name) for key in self.by]
        result = found.select(*keys, "model", *RESULT).with_columns(
            pl.col("lower", "upper").fill_nan(None)
        )
        policy.report(
            (self.design.setup.plan.checks, self._scored.table), self._reliability(result)
        )
        return result
