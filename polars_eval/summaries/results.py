"""What a summary answers: scores with their bounds, and rows that stand in for the real ones."""

from __future__ import annotations

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.statistics import Statistic
from polars_eval.guards.report import Policy
from polars_eval.guards.verdict import Verdict
from polars_eval.scoring.score import sized_values, values
from polars_eval.summaries.partial import BINS, Partial, parts_of

#: Keeps a value that lies exactly on its bound inside it, whatever the rounding.
_ROUNDING = 1e-12


def histogram_of(verdict: Verdict) -> Statistic | None:
    return next((s for s in verdict.reads if s.kind == "ranks"), None)


def judged(part: Partial) -> pl.DataFrame:
    """A row for each group and model: checks, values, and `bound0` and so on for the ranked."""
    plan = part.recipe.plan
    table = plan.select(part.statistics(), sized_values).collect(engine="in-memory")
    ranked = [i for i, verdict in enumerate(plan.verdicts[0]) if histogram_of(verdict)]
    if not ranked:
        return table
    best, worst = (
        plan.select(part.statistics(order), values, checked=False).collect(engine="in-memory")
        for order in ("best", "worst")
    )
    for i in ranked:
        value = pl.col(f"value{i}")
        reach = pl.max_horizontal((value - end[f"value{i}"]).abs() for end in (best, worst))
        bound = reach + reach.sign() * _ROUNDING * value.abs().clip(1)
        table = table.with_columns(bound.alias(f"bound{i}"))
    return table


def score(part: Partial, policy: Policy) -> pl.DataFrame:
    plan, columns = part.recipe.plan, []
    for i, verdict in enumerate(plan.verdicts[0]):
        columns.append(pl.col(f"value{i}").alias(verdict.metric.name))
        if histogram_of(verdict):
            columns.append(pl.col(f"bound{i}").alias(f"{verdict.metric.name}_bound"))
    plan.reserve(["n", "flags", *(column.meta.output_name() for column in columns)])
    table = policy.enforce(plan.checks, judged(part))
    table = table.with_columns(flags=plan.checks.broken(table).flags())
    return table.select(*plan.named_groups(), "n", *columns, "flags")


def binned_rows(table: pl.DataFrame, histogram: Statistic, *keys: str) -> pl.LazyFrame:
    """`actual`, `predicted` and `weight` of each class in each bin, scored at the bin's lowest.

    The counts at such a score are exactly those of the real rows.
    """
    named = dict(zip(BINS, parts_of(histogram), strict=True))
    del named["high"]
    bins = table.lazy().select(*keys, **named).explode(*named, empty_as_null=False)
    sides = (
        bins.select(*keys, actual=label, predicted="low", weight=side)
        for label, side in [(True, "positives"), (False, "negatives")]
    )
    return pl.concat(sides).filter(pl.col("weight") > 0)


def first_ranked(part: Partial) -> int:
    """The place of the metric whose histogram curves are drawn from."""
    for i, verdict in enumerate(part.recipe.plan.verdicts[0]):
        if histogram_of(verdict):
            return i
    raise InputError("This summary has no scores to draw a curve from. Add roc_auc to its metrics.")
