"""How much worse a model does on rows that it was not trained on."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.interval import intervals
from polars_eval.core import labels
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Predictions,
    Task,
    WeightKind,
)
from polars_eval.inference.derivatives import GROUP
from polars_eval.inference.estimates import Method
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import RESAMPLES, InferenceSetup, need_level
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.defaults import choose
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.per import Per, PerPlan
from polars_eval.scoring.plan import make_plan

RESULT = {
    "metric": pl.String,
    **dict.fromkeys(["train", "holdout", "gap", "gap_lower", "gap_upper"], pl.Float64),
    "overfit": pl.Boolean,
    "flags": pl.List(pl.String),
}


def _merits(direction: pl.Expr) -> dict[str, pl.Expr]:
    """The estimate turned so that higher is better, and how far its interval reaches either way."""
    estimate, lower, upper = pl.col("estimate"), pl.col("lower"), pl.col("upper")

    def turned(higher: pl.Expr, lower: pl.Expr, zero: pl.Expr) -> pl.Expr:
        chosen = pl.when(direction == "higher").then(higher).when(direction == "lower")
        return chosen.then(-lower).otherwise(-zero)

    merit = turned(estimate, estimate, estimate.abs())
    least = turned(lower, upper, pl.max_horizontal(lower.abs(), upper.abs()))
    most = turned(upper, lower, lower.clip(0) - upper.clip(upper_bound=0))
    return {"merit": merit, "down": merit - least, "up": most - merit}


def _correlations(scored: Scored, part: Column, is_train: pl.Expr) -> pl.Series:
    """For each row of `intervals`: that of its error with the training part's, by shared units."""
    setup, plan = scored.setup, scored.setup.plan
    found = np.zeros((scored.groups, len(plan.models), len(plan.metrics)))
    units = [setup.cluster] if setup.cluster else plan.per.keys if isinstance(plan, PerPlan) else []
    keys = list(dict.fromkeys(c.slot for c in (*plan.keys, *units) if c != part))
    for model, place in np.ndindex(found.shape[1:]) if units else ():
        if has_influence(compiled := setup.sampled[model][place]):
            samples, own = scored.of_real_rows(compiled), pl.col("influence")
            rows = samples.rows.with_columns(influence=samples.influence(samples.each_row))
            sums = rows.group_by(GROUP, *keys).agg(own.sum(), train=is_train.first())
            sums = sums.with_columns(own / (own**2).sum().over(GROUP).sqrt())
            both = sums.join(sums.filter("train"), keys, nulls_equal=True)
            both = both.group_by(GROUP).agg((own * pl.col("influence_right")).sum().fill_nan(0))
            found[both[GROUP].to_numpy(), model, place] = both["influence"].to_numpy()
    return pl.Series("correlation", found.ravel())


def _reach(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    """How the reaches of two intervals add up (Zou and Donner's MOVER)."""
    return (one**2 + other**2 - 2 * pl.col("correlation") * one * other).clip(0).sqrt()


def overfit(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    split: IntoColumn = "split",
    train: Label = "train",
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    level: float = 0.95,
    method: Method = "auto",
    cluster: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """For each part but `train`: the groups, the part, `metric`, `train`, `holdout` and the `gap`.

    `gap` is positive when the holdout is worse, whatever the metric's direction. `gap_lower` and
    `gap_upper` bound it, and `overfit` is true when the whole interval is above 0. `flags` has
    those of both parts.

    >>> df = pl.DataFrame({"split": ["train"] * 100 + ["test"] * 100, "y": [1, 0] * 100})
    >>> df = df.with_columns(predicted=pl.Series([1, 0] * 75 + [0, 1] * 25))
    >>> df.eval.overfit("y", "predicted", metrics=["accuracy"]).select("gap", "overfit").rows()
    [(0.5, True)]
    """
    policy, level, source = Policy.of(guard, allow), need_level(level), Source(frame, by)
    part = source.add_key(split, "split")
    units = Per.of(source, per, per_weight)
    chosen = choose(source, actual, predicted, metrics, task, options)
    plan = units.applied(make_plan(source, actual, predicted, chosen))
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, resamples, seed)
    is_train = labels.equals(part, labels.plain(train, "train")).fill_null(False)
    direction = pl.col("metric").replace({m.name: m.definition.direction for m in chosen})

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        if rows.select(is_train.n_unique()).item() < 2:
            raise InputError(
                f"overfit needs rows where column {quote(part.name)} is {quote(train)} and rows "
                "where it is not, but it holds "
                f"{listing(rows[part.slot].unique().sort()) or 'none'}. "
                "Name the training part with train=..., and predict the training rows too."
            )
        scored = Scored.of_rows(setup, rows)
        found = intervals(scored, level, method, policy)
        with np.errstate(all="ignore"):
            found = found.with_columns(_correlations(scored, part, is_train), **_merits(direction))
        keys = [*(slot for slot in plan.groups if slot != part.slot), "metric"]
        both = found.filter(~is_train).join(
            found.filter(is_train),
            keys,
            "left",
            suffix="0",
            nulls_equal=True,
            maintain_order="left",
        )
        gap = pl.col("merit0") - pl.col("merit")
        lower = gap - _reach(pl.col("down0"), pl.col("up"))
        upper = gap + _reach(pl.col("up0"), pl.col("down"))
        flags = pl.concat_list(pl.col("flags0").fill_null(["no_rows"]), "flags")
        return both.select(
            *plan.named_groups(),
            "metric",
            train="estimate0",
            holdout="estimate",
            gap=gap,
            gap_lower=lower,
            gap_upper=upper,
            overfit=lower > 0,
            flags=flags.list.unique(maintain_order=True),
        )

    return on_rows(frame, source, work, {**setup.group_types, **RESULT})
