"""Metrics of whether predictions mean what they say."""

from __future__ import annotations

from typing import Literal

import polars as pl

from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.amounts import CONSTANT_ACTUALS, Amounts
from polars_eval.metrics.families.expectations import LINE_RULES, Expectations, coefficient
from polars_eval.metrics.formulas.rules import not_negative
from polars_eval.metrics.statistics.fits import Concentration


@define("expectations", "zero", target=1.0, notation="sum(a) / sum(p)", example=(0.7692, {}))
def actual_to_expected(x: Expectations) -> pl.Expr:
    """What happened over what was predicted, in total. Above 1, the predictions are too low.

    It takes probabilities or amounts. Errors in different rows can cancel, so read it beside
    `calibration_slope`.
    """
    return x.sum(x.actual, "actual") / x.sum(x.predicted, "predicted")


@define(
    "expectations",
    "zero",
    target=1.0,
    streams=False,
    rules=LINE_RULES,
    notation="slope of a on logit(p), or for amounts on p",
    example=(1.634, {}),
)
def calibration_slope(
    x: Expectations, *, link: Literal["logit", "identity"] | None = None
) -> pl.Expr:
    """The slope of the actuals on the predictions. Below 1, the predictions are too extreme.

    For probabilities it is that of a logistic fit on their logits, and for amounts that of least
    squares. Without `link`, floats are amounts and other actuals are classes.
    """
    return coefficient(x, "slope")


@define(
    "numbers",
    "higher",
    range=(-1, 1),
    streams=False,
    chance=0.0,
    rules=[not_negative("actual", "A Lorenz curve needs amounts of 0 or more."), CONSTANT_ACTUALS],
    notation="Gini index of a in the order of p, over that in its own order",
    example=(0.9, {}),
)
def lorenz_gini(x: Amounts) -> pl.Expr:
    """How well the predictions rank amounts: 1 for their true order, and 0 for a random one.

    For insurance, give both columns per unit of exposure, and the exposure as `weight`. It says
    nothing of the predictions' level: read it beside `actual_to_expected`.
    """
    by_predicted, by_actual = (
        x.requests.add(Concentration((x.mask(x.actual), order), x.weight, label=label))
        for order, label in [(x.predicted, "by predicted"), (x.actual, "by actual")]
    )
    return by_predicted.struct.field("gini") / by_actual.struct.field("gini")
