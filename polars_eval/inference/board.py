"""Fills in the leaderboard: which models are really apart, and what to expect of the winner."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, quote, suggest
from polars_eval.core.progress import Progress
from polars_eval.core.source import count_groups
from polars_eval.core.types import (
    Label,
)
from polars_eval.guards.report import Policy, announce
from polars_eval.inference.designs import Design, ModelSample, PairedResult
from polars_eval.inference.pairing import align
from polars_eval.inference.selection import SimultaneousTests, holm
from polars_eval.inference.setup import partition, reliability_check, used
from polars_eval.scoring.plan import MODEL_COLUMN
from polars_eval.statistics.table import aggregate

MOST_MODELS = 2000
_FIGURES = ["estimate", "lower", "upper", "difference", "difference_lower", "difference_upper"]
RESULT = {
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


def standings(
    evidence: PairedResult, reference: int | None, level: float, seed: int
) -> list[dict[str, Any]]:
    """The tested columns of `RESULT`, for each entrant."""
    paired, count, alpha = evidence.paired, len(evidence.bounds), 1 - level
    assert paired is not None
    contest, p_values = SimultaneousTests(paired, count, seed), paired.p_values
    best = int(contest.merits.argmax())
    adjusted = contest.adjusted(p_values[:count, best])
    tied, against, pair_alpha = adjusted > alpha, best, contest.pair_alpha(alpha)
    if reference is not None and reference >= 0:
        against, others = reference, np.arange(count) != reference
        adjusted, pair_alpha = np.ones(count), alpha / max(count - 1, 1)
        adjusted[others] = holm(p_values[:count, reference][others])
    rows: list[dict[str, Any]] = [{"tied_with_best": bool(each)} for each in tied]
    for i, row in enumerate(rows):
        row["method"] = paired.method
        if reference != -1:
            lower, upper = paired.bounds(i, against, pair_alpha)
            row |= {"difference_lower": lower, "difference_upper": upper}
            row |= {"p_value": p_values[i, against], "p_adjusted": adjusted[i]}
            row["difference"] = paired.differences[i, against]
    definition = paired.definition
    if len(paired.estimates) > count:
        better = contest.merits > definition.merit(paired.estimates[count])
        for row, beats in zip(rows, better & (holm(p_values[:count, count]) <= alpha), strict=True):
            row |= {"beats_naive": bool(beats), "naive": paired.estimates[count]}
    top = paired.estimates[best]
    worse = {"higher": -1, "lower": 1, "zero": np.sign(top)}[definition.direction]
    rows[best]["selection_corrected"] = np.clip(top + worse * contest.optimism(), *definition.range)
    return rows


@dataclass(frozen=True)
class Board:
    design: Design
    by: Sequence[Column]
    #: In a long frame, the column that names the model.
    model: Column | None
    #: What names a case in a long frame.
    case: Sequence[Column]
    reference: Label | None

    def _rows_of_models(self, rows: pl.DataFrame) -> dict[Any, pl.DataFrame]:
        plan = self.design.setup.plan
        if self.model:
            return {p[self.model.slot][0]: p for p in partition(rows, [self.model.slot])}
        return {model.label or model.predicted.name: rows for model in plan.models}

    def _line_up(self, entrants: dict[Any, ModelSample]) -> list[ModelSample]:
        setup, first = self.design.setup, next(iter(entrants.values()))
        rows = {name: used(each.compiled, each.rows) for name, each in entrants.items()}
        keys = self.case if self.model else [Column("place", "place", pl.UInt32(), pl.col("place"))]
        if len(rows) > 1 and (self.model or first.compiled.inputs.drops):
            weight = first.compiled.inputs.columns.get("weight")
            shared = [column for column in (setup.plan.actual, weight, setup.cluster) if column]
            rows = dict(zip(rows, align(rows, keys, shared), strict=True))
        return [replace(each, rows=rows[name]) for name, each in entrants.items()]

    def group(self, rows: pl.DataFrame, table: pl.DataFrame) -> list[dict[str, Any]]:
        """The rows of one group's leaderboard. `table` has its scores and flags."""
        plan, metric = self.design.setup.plan, self.design.setup.plan.metrics[0]
        models = self._rows_of_models(rows if self.model else rows.with_row_index("place"))
        board: dict[Any, dict[str, Any]] = {}
        entrants: dict[Any, ModelSample] = {}
        key = self.model.slot if self.model else MODEL_COLUMN
        scores = table.partition_by(key, as_dict=True) if key in table else {}
        for i, (name, own) in enumerate(models.items()):
            found = scores.get((name,), table)
            flags = list(dict.fromkeys(flag for each in found["flags"] for flag in each))
            board[name] = {"model": name, "n": found["n"].sum(), "flags": flags}
            if found.height and not found["value0"].has_nulls():
                compiled = plan.compiled[0 if self.model else i][0]
                entrants[name] = ModelSample(compiled, own, found["value0"].to_list())
                board[name]["estimate"] = float(np.mean(entrants[name].values))
            elif self.design.folds:
                flags.append("undefined_fold")
        if entrants:
            evidence, names = self.design.paired_test(self._line_up(entrants)), list(entrants)
            for name, bounds in zip(names, evidence.bounds, strict=True):
                board[name] |= {"lower": bounds.lower, "upper": bounds.upper}
                board[name]["flags"] += sorted(bounds.reliability_flags)
            if evidence.paired:
                place = names.index(self.reference) if self.reference in entrants else -1
                reference = None if self.reference is None else place
                seed, level = self.design.setup.draws.seed, self.design.level
                for name, row in zip(
                    names, standings(evidence, reference, level, seed), strict=True
                ):
                    board[name] |= row
        merit = metric.definition.merit
        return sorted(
            board.values(), key=lambda r: -merit(r["estimate"]) if "estimate" in r else np.inf
        )

    def _need_reference(self, rows: pl.DataFrame) -> None:
        if self.reference is None:
            return
        names = list(rows[self.model.slot].unique() if self.model else self._rows_of_models(rows))
        if names and self.reference not in names:
            raise InputError(
                f"reference is {quote(self.reference)}, which is no model here. "
                + suggest(self.reference, map(str, names))
            )

    def all(self, rows: pl.DataFrame, policy: Policy, schema: dict[str, Any]) -> pl.DataFrame:
        setup, slots = self.design.setup, [key.slot for key in self.by]
        if self.model and count_groups(rows, [self.model.slot]) > MOST_MODELS:
            counts = aggregate(rows.lazy(), slots, [self.model.raw.n_unique().alias("models")])
            need_few_models(counts.select(pl.max("models")).collect().item())
        self._need_reference(rows)
        table = setup.scores(rows)
        paragraphs = policy.paragraphs(setup.plan.checks, table)
        table = table.with_columns(flags=setup.plan.checks.broken(table).flags())
        groups = list(
            zip(partition(setup.windowed(rows), slots), partition(table, slots), strict=True)
        )
        boards = [pl.DataFrame(schema=schema)]
        key = self.model.slot if self.model else MODEL_COLUMN
        sizes = [scores[key].n_unique() + 1 if key in table else 2 for _, scores in groups]
        with Progress("Comparing", sum(sizes)) as progress:
            board = replace(self, design=replace(self.design, setup=setup.showing(progress)))
            for (part, scores), done in zip(groups, accumulate(sizes), strict=True):
                found = pl.DataFrame(
                    board.group(part, scores), {k: schema[k] for k in ("model", *RESULT)}
                )
                keys = [pl.lit(scores[key.slot][:1]).first().alias(key.name) for key in self.by]
                boards.append(found.with_columns(keys).select(*schema))
                progress.reach(done)
        result = pl.concat(boards)
        announce([*paragraphs, *self._doubts(result, policy)], policy.guard)
        return result

    def _doubts(self, result: pl.DataFrame, policy: Policy) -> list[str]:
        plan = self.design.setup.plan
        names = [*(key.name for key in self.by), "model"]
        flags = ("small_sample", "heavy_tails")
        table = result.select(
            *(pl.col(name).alias(f"key{i}") for i, name in enumerate(names)),
            *(pl.when(pl.col("flags").list.contains(flag)).then("n").alias(flag) for flag in flags),
        )
        metric = plan.metrics[0].name
        checks = {flag: reliability_check(metric, flag, plan.actual.name) for flag in flags}
        keys = {f"key{i}": name for i, name in enumerate(names)}
        return policy.paragraphs(
            replace(plan.checks, by_column=checks, keys=keys, column_key=None), table
        )
