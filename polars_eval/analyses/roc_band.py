"""How an ROC curve varies: between folds, or if its rows were sampled again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.cutoff_path import per_class
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.source import Source
from polars_eval.core.types import Columns
from polars_eval.inference import bounds
from polars_eval.inference.contrasts import mover
from polars_eval.inference.design import Design
from polars_eval.inference.found_units import under_units
from polars_eval.inference.study import Study
from polars_eval.inference.units import Array, partition
from polars_eval.inference.variance import Sampling, effective_count
from polars_eval.metrics.catalog import built_in
from polars_eval.metrics.families.scores import Scores
from polars_eval.scoring.guards import Policy

#: The false-positive rates at which a curve is read. They are finer where it is steep.
_GRID = np.linspace(0, 1, 81) ** 1.5
_BAND = ("fpr", "tpr", "standard_error", "lower", "upper")


def _heights(fp: Array, tp: Array, at: Array = _GRID) -> Array:
    """The height of a curve at some false-positive rates; at a vertical step, its top."""
    fpr, tpr = fp / fp[-1], tp / tp[-1]
    last = np.searchsorted(fpr, at, "right") - 1
    following = np.minimum(last + 1, len(fpr) - 1)
    run = fpr[following] - fpr[last]
    share = np.divide(at - fpr[last], run, out=np.zeros(len(at)), where=run > 0)
    return np.asarray(tpr[last] + share * (tpr[following] - tpr[last]))


def over_folds(folds: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """From the `fp` and `tp` of each fold: `fpr`, the mean `tpr`, and one deviation either side."""
    heights = np.array([_heights(fold["fp"].to_numpy(), fold["tp"].to_numpy()) for fold in folds])
    mean, spread = heights.mean(0), heights.std(0, ddof=min(len(folds) - 1, 1))
    ends = {"lower": (mean - spread).clip(0, 1), "upper": (mean + spread).clip(0, 1)}
    curve = pl.DataFrame({"fpr": _GRID, "tpr": mean, **ends})
    return pl.concat([curve.head(1).with_columns(pl.all() * 0), curve])


@dataclass(frozen=True)
class _Rates:
    """The false- and the true-positive rate, in that order, at the cutoff of each grid point."""

    rates: Array
    variances: Array
    df: Array
    correlation: Array


def _rates(sampling: Sampling, weights: Array, first_called: Array) -> _Rates:
    """`weights` has a row for each class, and `first_called` each row's first point of the grid."""
    assert sampling.cells.of_row is not None
    shape = len(_GRID) + 1, sampling.cells.count
    added = [
        scipy.sparse.csr_array((w, (first_called, sampling.cells.of_row)), shape) for w in weights
    ]
    sizes = np.array([sampling.cells.gather(each) for each in weights])
    totals, called, found = sizes.sum(1, keepdims=True), np.zeros_like(sizes), []
    for point in range(len(_GRID)):
        called += np.vstack([each[[point]].toarray() for each in added])
        rates = called.sum(1, keepdims=True) / totals
        influence = (called - rates * sizes) / totals
        (variances,), (df,) = sampling.variances(influence)
        found.append([rates[:, 0], variances, df, sampling.correlation(influence).repeat(2)])
    rates, variances, df, correlation = np.moveaxis(np.array(found), 0, -1)
    return _Rates(rates, variances, df, correlation[0])


@np.errstate(all="ignore")
def _band(rows: pl.DataFrame, x: Scores, design: Design, level: float) -> dict[str, Array]:
    """Each rate has Wilson's interval at each cutoff, and `mover` joins the two.

    That of the false-positive rate is read off the curve, as Woodruff (1952) did for a quantile.
    """
    weight = pl.repeat(1.0, pl.len()) if x.weight is None else x.weight
    own = rows.select(
        rank=x.score.number.rank("dense", descending=True), y=x.is_positive("actual"), w=weight
    )
    rank, is_positive, weights = (each.to_numpy() for each in own)
    weights = np.array([weights * ~is_positive, weights * is_positive])
    fp, tp = (np.bincount(rank, each).cumsum() for each in weights)
    is_counted = design.weight_kind == "frequency"
    cases = np.array([[each.sum() if is_counted else effective_count(each)] for each in weights])

    points, correlation = np.array([_GRID, _heights(fp, tp)]), np.zeros(len(_GRID))
    variances = points * (1 - points) / cases
    if not design.is_independent:
        last_called = np.searchsorted(fp / fp[-1], _GRID, "right") - 1
        found = _rates(design.sampling(rows), weights, np.searchsorted(last_called, rank))
        cases = bounds.effective_cases(found.rates, found.variances, found.df, level, cases)
        variances, correlation = found.variances, found.correlation
    fpr_ends, tpr_ends = (bounds.wilson(points[i], cases[i], level).clip(0, 1) for i in (0, 1))
    tpr, along = points[1], np.array([_heights(fp, tp, end) for end in fpr_ends])
    half_widths = mover(np.abs(tpr_ends - tpr), np.abs(along - tpr), correlation)
    lower, upper = (tpr + bounds.SIDES * half_widths).clip(0, 1)
    # Joined by lines, the curve's steps give a slope that does not jump with the ends.
    tops = np.r_[fp[1:] > fp[:-1], True]
    low, high = np.interp(fpr_ends, fp[tops] / fp[-1], tp[tops] / tp[-1])
    slope = (high - low) / (fpr_ends[1] - fpr_ends[0])
    error = mover(np.sqrt(variances[1]), slope * np.sqrt(variances[0]), correlation)
    return dict(zip(_BAND, [_GRID, tpr, error, lower, upper], strict=True))


def _bands(study: Study, rows: pl.DataFrame, level: float) -> pl.DataFrame:
    plan = study.plan
    valid = plan.select(plan.tabulate(rows.lazy()), lambda own: {"valid": own[0].valid}).collect()
    entries = (
        (part, compiled.inputs)
        for part in partition(rows, plan.slots)
        for (compiled,) in plan.compiled
    )
    bands = [pl.DataFrame(schema={"row": pl.Int32, **dict.fromkeys(_BAND, pl.Float64)})]
    for row, (part, x) in enumerate(entries):
        assert isinstance(x, Scores)
        if valid["valid"][row]:
            band = _band(part if x.used is None else part.filter(x.used), x, study.design, level)
            bands.append(pl.DataFrame(band).select(pl.lit(row, pl.Int32).alias("row"), *_BAND))
    found = pl.concat(bands).fill_nan(None)
    keys = (valid[slot].gather(found["row"]).alias(name) for slot, name in plan.groups.items())
    return pl.DataFrame([*keys, *found.drop("row")])


def roc_band(
    frame: pl.DataFrame | pl.LazyFrame,
    actual: Any,
    predicted: Any,
    by: Columns | None,
    spec: DesignSpec,
    level: float,
    policy: Policy,
    options: Mapping[str, Any],
) -> pl.DataFrame:
    """The groups that have a curve, `fpr`, `tpr`, and its `standard_error`, `lower` and `upper`."""
    spec.need_pooled_rows("The band")
    source, auc = Source(frame, by, allow=policy.allow), built_in("roc_auc").with_shared(options)
    study = Study.of(
        source, actual, predicted, [auc], spec, means_over_folds=False, replanned=per_class
    )
    rows = source.collect(source.rows())
    return under_units(
        "the band",
        study,
        rows,
        study.plan.keys,
        policy,
        lambda own, part, _: _bands(own, part, level),
    )
