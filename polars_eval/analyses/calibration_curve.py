"""What happened against what was predicted, in bins of the predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from polars_eval.analyses.cutoff_path import per_class
from polars_eval.analyses.known_by import known_by
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.scale import SHARE
from polars_eval.core.source import Source, at_collect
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
from polars_eval.inference import bounds
from polars_eval.inference.design import Design
from polars_eval.inference.found_units import under_units
from polars_eval.inference.study import Study, need_level
from polars_eval.inference.units import GROUP, numbered
from polars_eval.metrics.catalog import unlisted
from polars_eval.metrics.families.bins import (
    CROWDED,
    CROWDED_BIN,
    Binning,
    Bins,
    bin_count,
    finer_bin,
    fixed_bin,
    is_refined,
    quantile_bin,
)
from polars_eval.metrics.families.expectations import isotonic
from polars_eval.metrics.families.scores import Probabilities
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.table import aggregate, attach, side_by_side
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import MODEL_COLUMN, Plan
from polars_eval.scoring.score import reported

#: Gives one model's used rows a column `bin`, which rises with what they are ordered by.
Binner: TypeAlias = Callable[[Groups, Any], pl.LazyFrame]
FIGURES = ["predicted", "observed", "n", "weight", "cases", "variance", "df", "value", "flags"]
RESULT = ["predicted", "observed", "standard_error", "lower", "upper", "unit", "n"]


def by_quantile(count: int, order: pl.Expr | None = None) -> Binner:
    """Bins of equal weight, by the predictions or by `order`."""

    def binner(groups: Groups, x: Family) -> pl.LazyFrame:
        index = quantile_bin(x.predicted if order is None else order, x.weight, count)
        return groups.rows.with_columns(bin=index.over(*groups.keys) if groups.keys else index)

    return binner


def _by_width(bins: Bins, *, refines: bool) -> Binner:
    """The bins of `calibration_error`."""

    def binner(groups: Groups, x: Any) -> pl.LazyFrame:
        rows, keys = groups.rows.with_columns(bin=fixed_bin(x.score, bins)), list(groups.keys)
        if not refines:
            return rows
        sizes = rows.group_by(*keys, "bin").agg(
            size=pl.len() if x.weight is None else x.weight.sum()
        )
        crowded = aggregate(
            sizes, keys, [(pl.max("size") / pl.sum("size") > CROWDED).alias("crowded")]
        )
        finer = finer_bin(x.score, bin_count(bins, "auto"))
        return attach(rows, crowded, keys).with_columns(
            bin=pl.when("crowded").then(finer).otherwise("bin")
        )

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


def _variances(rows: pl.LazyFrame, plan: Plan, x: Family, design: Design) -> pl.LazyFrame:
    """The keys and `bin`, with the `variance` of the observed rate, and its `df`."""
    keys = [*plan.slots, "bin"]
    weight = pl.repeat(1.0, pl.len()) if x.weight is None else x.weight

    @np.errstate(all="ignore")
    def work(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(pl.Series(GROUP, numbered(rows, keys)))
        bins = rows.select(GROUP, *keys).unique(GROUP).sort(GROUP).drop(GROUP)
        error = x.actual - (x.actual * weight).sum() / weight.sum()
        influence = rows.select((error * weight / weight.sum()).over(GROUP)).to_series().to_numpy()
        sampling = design.sampling(rows, bins.height, actual=plan.actual, samples=plan.slots)
        variance, df = sampling.variance(sampling.cells.gather(influence))
        return bins.with_columns(variance=variance, df=df)

    schema = {**rows.select(keys).collect_schema(), "variance": pl.Float64, "df": pl.Float64}
    return at_collect(rows, work, schema)


def binned(
    frame: Frame,
    source: Source,
    plan: Plan,
    policy: Policy,
    binner: Binner,
    design: Design | None = None,
    rows: pl.LazyFrame | None = None,
) -> Frame:
    """The groups and `FIGURES`, for each bin. The plan has one metric, which gives `value`."""
    rows, parts, design = source.rows() if rows is None else rows, [], design or Design()
    for model, (compiled,) in zip(plan.models, plan.compiled, strict=True):
        x = compiled.inputs
        used = rows if x.used is None else rows.filter(x.used)
        w = x.predicted * 0 + 1 if x.weight is None else x.weight
        # Kish's number of equal cases that would vary as much.
        effective = (w / w.max()).sum() ** 2 / ((w / w.max()) ** 2).sum()
        part = binner(Groups(used, plan.key_types), x)
        figures = part.group_by(*plan.slots, "bin").agg(
            predicted=(x.predicted * w).sum() / w.sum(),
            observed=(x.actual * w).sum() / w.sum(),
            n=pl.len().cast(pl.Int64),
            weight=w.sum(),
            cases=w.sum() if design.weight_kind == "frequency" else effective,
        )
        if design.is_independent:
            figures = figures.with_columns(variance=None, df=None)
        else:
            figures = attach(figures, _variances(part, plan, x, design), [*plan.slots, "bin"])
        parts.append(figures.with_columns(pl.lit(model.label).alias(MODEL_COLUMN), valid=True))
    groups = plan.select(plan.tabulate(rows), lambda c: {"valid": c[0].valid, "value": c[0].value})
    groups = reported(frame, source, groups, plan.checks, policy)
    groups = groups.select(*plan.groups, "valid", "value", flags=plan.checks.flags())
    bins = pl.concat(parts, how="vertical_relaxed")
    table = attach(groups.with_row_index("index"), bins, [*plan.groups, "valid"])
    kept = [pl.col(name).alias(f"bin {name}") for name in FIGURES]
    return source.like(frame, table.sort("index", "bin").select(*plan.named_groups(), *kept))


@np.errstate(all="ignore")
def _with_bounds(table: pl.DataFrame, design: Design, level: float) -> pl.DataFrame:
    share, cases, variance, df = (
        table[f"bin {name}"].cast(pl.Float64).to_numpy()
        for name in ("observed", "cases", "variance", "df")
    )
    if design.is_independent:
        variance = share * (1 - share) / cases
    else:
        cases = bounds.effective_cases(share, variance, df, level, cases)
    lower, upper = bounds.within_range(bounds.wilson(share, cases, level), share, SHARE)
    columns = {"standard_error": np.sqrt(variance.clip(0)), "lower": lower, "upper": upper}
    return table.with_columns(
        *(pl.Series(f"bin {k}", v, nan_to_null=True) for k, v in columns.items()),
        pl.lit(design.unit_name).alias("bin unit"),
    )


def _mean_error(x: Probabilities, *, bins: Bins, binning: Binning) -> pl.Expr:
    return x.mean(x.error, "error")


def binned_probabilities(
    frame: Frame,
    actual: Any,
    predicted: Any,
    by: Columns | None,
    spec: DesignSpec,
    level: float,
    policy: Policy,
    options: Mapping[str, Any],
    *,
    flags: bool = True,
) -> Frame:
    """`options` has `bins` and `binning` too."""
    actual, predicted, options, dates = known_by(
        frame, actual, predicted, by, spec, policy, options
    )
    source, count = (
        Source(frame, by, allow=policy.allow),
        bin_count(options["bins"], options["binning"]),
    )
    guards = unlisted(
        "calibration_curve", Probabilities, _mean_error, {**options}, rules=[CROWDED_BIN]
    )
    spec.need_pooled_rows("calibration_curve")
    study = Study.of(
        source,
        actual,
        predicted,
        [guards],
        spec,
        means_over_folds=False,
        features=dates,
        replanned=per_class,
    )
    plan, level = study.plan, need_level(level)
    plan.reserve(RESULT)
    binners: dict[str, Binner] = {
        "auto": _by_width(options["bins"], refines=is_refined(options["bins"], options["binning"])),
        "uniform": _by_width(options["bins"], refines=False),
        "quantile": by_quantile(count),
        "isotonic": _by_blocks,
    }
    binner, names = binners[options["binning"]], [*RESULT, "flags"] if flags else RESULT

    def finished(table: pl.DataFrame, design: Design) -> pl.DataFrame:
        figures = {name: f"bin {name}" for name in names}
        return _with_bounds(table, design, level).select(pl.nth(range(len(plan.groups))), **figures)

    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        table = binned(rows, source, plan, policy, binner, study.design, rows.lazy())
        return finished(table, study.design)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return under_units("calibration_curve", study, rows, plan.keys, policy, work)

    if isinstance(frame, pl.DataFrame):
        return of_rows(source.collect(source.rows()))
    table = binned(frame, source, plan, policy, binner, study.design)
    schema = finished(pl.DataFrame(schema=table.collect_schema()), study.design).schema
    if study.design.candidates:
        return at_collect(source.rows(), of_rows, schema)
    return at_collect(table, lambda found: finished(found, study.design), schema)


def calibration_curve(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    bins: int | Sequence[float] = 10,
    binning: Literal["auto", "uniform", "quantile", "isotonic"] = "auto",
    at: float | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    weight: IntoColumn | None = None,
    positive: Label | None = None,
    missing: Missing = "flag",
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """The groups, the mean `predicted` probability and the `observed` rate, for each bin.

    The rate has a `standard_error`, Wilson's bounds `lower` and `upper`, and `n`. `bins` is a
    number or a list of edges, as for `calibration_error`, and "isotonic" takes the steps of an
    isotonic fit. An empty bin has no row, and a flagged group has one row of nulls. For times
    to an event, the rate is that of the event by the time `at`.

    >>> df = pl.DataFrame({"actual": [0, 0, 1], "score": [0.25, 0.75, 0.75]})
    >>> df.eval.calibration_curve("actual", "score", bins=2)["predicted", "observed", "n"].rows()
    [(0.25, 0.0, 1), (0.75, 0.5, 2)]
    """
    options = {"weight": weight, "positive": positive, "missing": missing}
    options |= {"bins": bins, "binning": binning, "at": at}  # type: ignore[dict-item]
    policy = Policy.of(guard, allow)
    return binned_probabilities(
        frame, actual, predicted, by, design, level, policy, options, flags=False
    )
