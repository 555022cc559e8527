"""What a summary answers: scores with their bounds, and curves."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from polars_eval.analyses import curves
from polars_eval.analyses.cutoff_path import LISTS
from polars_eval.core.errors import InputError
from polars_eval.core.source import Source
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.table import attach
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import sized_values, values
from polars_eval.storage.summaries.state import SummaryState

#: Keeps a value that lies exactly on its bound inside it, whatever the rounding.
_ROUNDING = 1e-12


def histogram_of(compiled: CompiledMetric) -> Ranks | None:
    return next((s for s in compiled.reads if isinstance(s, Ranks)), None)


def judged(part: SummaryState) -> pl.DataFrame:
    """A row for each group and model: checks, values, and `bound0` and so on for the ranked."""
    plan = part.plan
    table = plan.select(part.states.finish(), sized_values).collect(engine="in-memory")
    ranked = [i for i, compiled in enumerate(plan.compiled[0]) if histogram_of(compiled)]
    if not ranked:
        return table
    best, worst = (
        plan.select(part.states.finish(order), values, checked=False).collect(engine="in-memory")
        for order in ("best", "worst")
    )
    for i in ranked:
        value = pl.col(f"value{i}")
        half_width = pl.max_horizontal((value - end[f"value{i}"]).abs() for end in (best, worst))
        bound = half_width + half_width.sign() * _ROUNDING * value.abs().clip(1)
        table = table.with_columns(bound.alias(f"bound{i}"))
    return table


def score(part: SummaryState, policy: Policy) -> pl.DataFrame:
    plan, columns = part.plan, []
    for i, compiled in enumerate(plan.compiled[0]):
        columns.append(pl.col(f"value{i}").alias(compiled.metric.name))
        if histogram_of(compiled):
            columns.append(pl.col(f"bound{i}").alias(f"{compiled.metric.name}_bound"))
    plan.reserve(["n", "flags", *(column.meta.output_name() for column in columns)])
    table = policy.enforce(plan.checks, judged(part))
    table = table.with_columns(flags=plan.checks.broken(table).flags())
    return table.select(*plan.named_groups(), "n", *columns, "flags")


def paths(
    part: SummaryState, shape: str, max_points: int | None, policy: Policy, area: str | None = None
) -> pl.DataFrame:
    """What `Path.groups` gives, with `flags`, from the histogram of the first ranking metric."""
    plan, found = part.plan, []
    index = next((i for i, compiled in enumerate(plan.compiled[0]) if histogram_of(compiled)), None)
    if index is None:
        raise InputError(
            "This summary has no scores to draw a curve from. Add roc_auc to its metrics."
        )
    table = plan.select(
        part.states.finish(), lambda compiled: {"valid": compiled[index].valid}
    ).collect()
    name = plan.metrics[index].name
    checks = replace(
        plan.checks, by_column={k: c for k, c in plan.checks.by_column.items() if c.metric == name}
    )
    table = policy.enforce(checks, table).with_columns(flags=checks.flags()).with_row_index("row")
    numbered = part.states.table.with_row_index("row")
    for model, compiled in enumerate(plan.compiled):
        histogram = histogram_of(compiled[index])
        assert histogram is not None
        source = Source(
            histogram.unpacked(numbered.lazy(), "row"), pl.col("row") * len(plan.models) + model
        )
        path = curves.path_of(
            source, shape, "actual", "predicted", max_points, {"weight": "weight"}, area
        )
        own = ["value", "positives", "negatives", *path.lists]
        found.append(path.groups(source.rows()).select(*path.plan.named_groups(), *own))
    joined = attach(
        table.lazy().select("row", *plan.groups, "valid", "flags"), pl.concat(found), ["row"]
    )
    return joined.with_columns(pl.when("valid").then(name) for name in own).collect()


def curve(part: SummaryState, shape: str, max_points: int | None, policy: Policy) -> pl.DataFrame:
    plan = part.plan
    plan.reserve(["cutoff", *curves.SHAPES[shape]])
    points = curves.shown(paths(part, shape, max_points, policy).explode(LISTS), shape)
    return points.select(*plan.named_groups(), "cutoff", **curves.SHAPES[shape])
