"""What happened against what was predicted, in bins of the predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.analyses.cutoff_path import per_class
from polars_eval.core.errors import need_number
from polars_eval.core.source import Source
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Missing,
    Predictions,
)
from polars_eval.metrics.catalog import unlisted
from polars_eval.metrics.families.bins import (
    CROWDED_BIN,
    Binning,
    Bins,
    bin_count,
    fixed_bin,
    quantile_bin,
)
from polars_eval.metrics.families.expectations import isotonic
from polars_eval.metrics.families.scores import Probabilities
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.table import attach, side_by_side
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import MODEL_COLUMN, Plan, make_plan
from polars_eval.scoring.score import reported

#: Gives one model's used rows a column `bin`, which rises with what they are ordered by.
Binner: TypeAlias = Callable[[Groups, Any], pl.LazyFrame]
FIGURES = ["predicted", "observed", "n", "weight", "effective", "value", "flags"]


def by_quantile(count: int, order: pl.Expr | None = None) -> Binner:
    """Of the predictions, or of `order`."""

    def binner(groups: Groups, x: Family) -> pl.LazyFrame:
        place = quantile_bin(x.predicted if order is None else order, x.weight, count)
        return groups.rows.with_columns(bin=place.over(*groups.keys) if groups.keys else place)

    return binner


def _by_blocks(groups: Groups, x: Family) -> pl.LazyFrame:
    fit, keys = replace(isotonic(x), name="fit"), list(groups.keys)
    blocks = side_by_side(groups, {"fit": fit.by_group(groups)})
    blocks = blocks.select(*keys, pl.col("fit").struct.field("blocks"))
    lows = blocks.explode("blocks", empty_as_null=False, keep_nulls=False).select(
        *keys, bin=pl.col("blocks").struct.field("low")
    )
    rows = groups.rows.with_columns(order=x.predicted)
    rows = rows.join(
        lows, left_on=[*keys, "order"], right_on=[*keys, "bin"], how="left", nulls_equal=True,
        coalesce=False,
    )  # fmt: skip
    # Each block starts at one of the predictions, and holds those up to the next start.
    return rows.sort(*keys, "order").with_columns(pl.col("bin").forward_fill())


def binned(frame: Frame, source: Source, plan: Plan, policy: Policy, binner: Binner) -> Frame:
    """The groups and `FIGURES`, for each bin. The plan has one metric, which gives `value`."""
    rows, parts = source.rows(), []
    for model, (compiled,) in zip(plan.models, plan.compiled, strict=True):
        x = compiled.inputs
        used = rows if x.used is None else rows.filter(x.used)
        w = x.predicted * 0 + 1 if x.weight is None else x.weight
        part = binner(Groups(used, plan.key_types), x).group_by(*plan.slots, "bin")
        figures = part.agg(
            predicted=(x.predicted * w).sum() / w.sum(),
            observed=(x.actual * w).sum() / w.sum(),
            n=pl.len().cast(pl.Int64),
            weight=w.sum(),
            # Kish's number of equal cases that would vary as much.
            effective=(w / w.max()).sum() ** 2 / ((w / w.max()) ** 2).sum(),
        )
        parts.append(figures.with_columns(pl.lit(model.label).alias(MODEL_COLUMN), valid=True))
    groups = plan.select(plan.tabulate(rows), lambda c: {"valid": c[0].valid, "value": c[0].value})
    groups = reported(frame, source, groups, plan.checks, policy)
    groups = groups.select(*plan.groups, "valid", "value", flags=plan.checks.flags())
    bins = pl.concat(parts, how="vertical_relaxed")
    table = attach(groups.with_row_index("place"), bins, [*plan.groups, "valid"])
    kept = [pl.col(name).alias(f"bin {name}") for name in FIGURES]
    return source.like(frame, table.sort("place", "bin").select(*plan.named_groups(), *kept))


def _wilson(level: float) -> dict[str, pl.Expr]:
    share = pl.col("bin observed")
    spread = NormalDist().inv_cdf((1 + level) / 2) ** 2 / pl.col("bin effective")
    centre = share + spread / 2
    half = (spread * (share * (1 - share)).clip(0) + spread**2 / 4).sqrt()
    return {
        "lower": pl.min_horizontal(((centre - half) / (1 + spread)).clip(0), share),
        "upper": pl.max_horizontal(((centre + half) / (1 + spread)).clip(0, 1), share),
    }


def _guards(x: Probabilities, *, bins: Bins, binning: Binning) -> pl.Expr:
    return x.total


def binned_probabilities(
    frame: Frame,
    actual: Any,
    predicted: Any,
    by: Columns | None,
    level: float,
    policy: Policy,
    options: Mapping[str, Any],
    *,
    flags: bool = True,
) -> Frame:
    """`options` has `bins` and `binning` too."""
    source, count = Source(frame, by), bin_count(options["bins"], options["binning"])
    guards = unlisted("calibration_curve", Probabilities, _guards, {**options}, rules=[CROWDED_BIN])
    plan = per_class(make_plan(source, actual, predicted, [guards]))
    plan.reserve(["predicted", "observed", "n"])
    binners: dict[str, Binner] = {
        "uniform": lambda groups, x: groups.rows.with_columns(
            bin=fixed_bin(x.score, options["bins"])
        ),
        "quantile": by_quantile(count),
        "isotonic": _by_blocks,
    }
    table = binned(frame, source, plan, policy, binners[options["binning"]])
    bounds = _wilson(need_number("level", level, 0, 1, ends="()"))
    # A group's column keeps its name, as it did before there were bounds.
    bounds = {k: v for k, v in bounds.items() if k not in plan.groups.values()}
    names = ["predicted", "observed", "n"]
    return table.select(
        pl.nth(range(len(plan.groups))),
        **{name: f"bin {name}" for name in names},
        **bounds,
        **({"flags": "bin flags"} if flags else {}),
    )


def calibration_curve(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    bins: int | Sequence[float] = 10,
    binning: Literal["uniform", "quantile", "isotonic"] = "uniform",
    level: float = 0.95,
    weight: IntoColumn | None = None,
    positive: Label | None = None,
    missing: Missing = "flag",
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """The groups, the mean `predicted` probability, the `observed` rate and `n`, for each bin.

    `lower` and `upper` are Wilson's bounds on that rate. `bins` is a number or a list of edges.
    "quantile" fills the bins evenly, and "isotonic" takes the steps of an isotonic fit. An empty
    bin has no row, and a flagged group has one row of nulls.

    >>> df = pl.DataFrame({"actual": [0, 0, 1], "score": [0.25, 0.75, 0.75]})
    >>> df.eval.calibration_curve("actual", "score", bins=2)["predicted", "observed", "n"].rows()
    [(0.25, 0.0, 1), (0.75, 0.5, 2)]
    """
    options = {"weight": weight, "positive": positive, "missing": missing}
    options |= {"bins": bins, "binning": binning}  # type: ignore[dict-item]
    policy = Policy.of(guard, allow)
    return binned_probabilities(frame, actual, predicted, by, level, policy, options, flags=False)
