"""Metrics of predicted probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Literal

import polars as pl

from polars_eval.core.errors import InputError, need_count
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.bins import (
    CROWDED_BIN,
    PARTS,
    bin_count,
    finer_bin,
    fixed_bin,
    is_crowded,
    is_refined,
    quantile_bin,
)
from polars_eval.metrics.families.scores import CLIPPED, EPSILON, Probabilities
from polars_eval.metrics.families.survival import Survival


@define(
    "probabilities",
    "lower",
    range=(0, inf),
    multiclass="direct",
    rules=[CLIPPED],
    follows_base_rate=True,
    notation="mean(−ln(probability of what happened))",
    elsewhere=("log_loss", "mn_log_loss"),
    example=(0.4564, {}),
)
def log_loss(x: Probabilities) -> pl.Expr:
    """Mean negative logarithm of the probability given to what happened.

    Choose it when the probabilities themselves will be used and confident mistakes cost most. A
    probability below 2⁻⁵² is raised to that, and flagged.
    """
    return x.mean(0.0 - x.hit.clip(EPSILON).log(), "log_loss")


@define(
    "probabilities",
    "lower",
    range=(0, 2),
    multiclass="direct",
    follows_base_rate=True,
    notation="mean((p − a)²), summed over the classes",
    elsewhere=("brier_score_loss", "brier_class"),
    example=(0.152, {}),
)
def brier(x: Probabilities | Survival, *, at: float | None = None) -> pl.Expr:
    """Mean squared error of the probabilities.

    It is gentler on confident mistakes than `log_loss`. One column gives 0 to 1; class
    probabilities give the sum over the classes, from 0 to 2. For times to an event, it is that of
    the event having come by the time `at`.
    """
    if isinstance(x, Survival):
        return x.figure()
    return x.mean(x.squared_distance, "squared_distance")


@define(
    "probabilities",
    "lower",
    range=(0, 1),
    rules=[CROWDED_BIN],
    notation="mean over bins of abs(mean(p) − mean(a)), by weight",
    example=(0.32, {}),
)
def calibration_error(
    x: Probabilities,
    *,
    bins: int | Sequence[float] = 10,
    binning: Literal["auto", "uniform", "quantile"] = "auto",
) -> pl.Expr:
    """How far predicted probabilities lie from observed rates, over right-closed `bins`.

    `bins` is their number or their edges. They are of equal width, and finer where one would hold
    most rows, as with rare events; "uniform" keeps them as they are, and "quantile" fills them
    evenly. A model that always predicts the base rate scores well, so read it beside `roc_auc`.
    Noise alone makes it positive in a small group.
    """
    count = bin_count(bins, binning)
    if binning in ("auto", "uniform"):
        index = fixed_bin(x.score, bins)
    elif binning == "quantile":
        index = x.requests.per_row(quantile_bin(x.mask(x.predicted), x.weight, count), "constant")
    else:
        raise InputError(
            'Isotonic bins follow the noise, so calibration_error takes "uniform" or "quantile". '
            "For an isotonic figure, see miscalibration in df.eval.calibration."
        )
    size = pl.element().abs().sum()
    gaps = x.binned_sums(x.error, index, count, "error").list.agg(size)
    if is_refined(bins, binning):
        finer = x.binned_sums(x.error, finer_bin(x.score, count), count * PARTS, "finer error")
        gaps = pl.when(is_crowded(x)).then(finer.list.agg(size)).otherwise(gaps)
    return gaps / x.total


@define(
    "probabilities",
    "higher",
    range=(0, 1),
    multiclass="direct",
    waives=["not_probabilities"],
    notation="share whose class is among the top scores",
    elsewhere=("top_k_accuracy_score", ""),
)
def top_k_accuracy(x: Probabilities, *, top: int = 2) -> pl.Expr:
    """The share of cases whose class is among their `top` highest scores.

    Give `predicted` as {class: column}; the scores need not be probabilities. Classes that tie
    share their places.
    """
    if x.column_set is None or x.two_class:
        raise InputError(
            "top_k_accuracy ranks all classes. Give predicted as {class: column}, without positive."
        )
    others = x.column_set.array - x.hit
    above, tied = (
        others.arr.eval(each).arr.sum().cast(pl.Float64)
        for each in (pl.element() > 0, pl.element() == 0)
    )
    return x.mean(((need_count("top", top) - above) / tied).clip(0, 1), "in the top")
