"""Metrics of predicted intervals, quantiles and draws."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import polars as pl

from polars_eval.core.distributions import level_of, of_draws
from polars_eval.core.errors import InputError, listing
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.distributions import Distributions
from polars_eval.metrics.formulas.counts import proportion
from polars_eval.metrics.formulas.rules import out_of_domain


@define(
    "distributions",
    "zero",
    range=(0, 1),
    target_option="nominal",
    notation="share with lower ≤ a ≤ upper",
    example=(0.75, {}),
)
def coverage(x: Distributions, *, nominal: float | None = None) -> pl.Expr:
    """The share of actuals within the central interval `nominal`, which is also its best value.

    `nominal` is by default the widest interval given. An interval can cover rightly and still be
    of no use, so rank models by `interval_score`.
    """
    inside = x.actual.is_between(*x.ends)
    return proportion(x.count(inside, "inside"), x.count(~inside, "outside"))


@define(
    "distributions",
    "lower",
    range=(0, inf),
    notation="mean(upper − lower)",
    example=(3.0, {}),
)
def interval_width(x: Distributions, *, nominal: float | None = None) -> pl.Expr:
    """The mean width of the central interval `nominal`. Read it beside `coverage`."""
    lower, upper = x.ends
    return x.mean(upper - lower, "width")


@define(
    "distributions",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="mean(width + 2 / (1 − nominal) × distance outside)",
    example=(5.5, {}),
)
def interval_score(x: Distributions, *, nominal: float | None = None) -> pl.Expr:
    """The width of the central interval `nominal`, plus a penalty for each miss (Winkler).

    Choose it to rank intervals: no model gains by stating one too narrow or too wide.
    """
    lower, upper = x.ends
    outside = (lower - x.actual).clip(0) + (x.actual - upper).clip(0)
    return x.mean(upper - lower + outside * (2 / (1 - x.nominal)), "interval_score")


@define(
    "distributions",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="mean of pinball_loss over the levels",
    example=(0.35, {}),
)
def quantile_loss(x: Distributions, *, levels: Sequence[float] | None = None) -> pl.Expr:
    """The mean pinball loss over `levels`, by default all that are given.

    Choose it to rank models of quantiles. With many levels, it is about half of `crps`.
    """
    losses = pl.sum_horizontal(map(x.pinball, x.levels), ignore_nulls=False)
    return x.mean(losses, "pinball_losses") / len(x.levels)


@define(
    "distributions",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="(abs(median − a) + sum((1 − nominal) × interval_score)) / number of levels",
    example=(0.7, {}),
)
def wis(x: Distributions, *, levels: Sequence[float] | None = None) -> pl.Expr:
    """The weighted interval score (Bracher et al. 2021), which is twice `quantile_loss`.

    It needs the median, and both ends of each central interval.
    """
    if 0.5 not in x.levels or {level_of(1 - level) for level in x.levels} != set(x.levels):
        raise InputError(
            "wis needs the median and both ends of each interval, such as 0.1, 0.5 and 0.9, and "
            f"has the levels {listing(x.levels)}. Use quantile_loss, which takes any."
        )
    return 2 * quantile_loss(x)


def _single(x: Distributions) -> pl.Expr:
    draws = x.model.columns[0]
    return (draws.raw.arr if draws.dtype == pl.Array else draws.raw.list).len() == 1


@define(
    "distributions",
    "lower",
    range=(0, inf),
    rules=[
        out_of_domain(
            "predicted", _single, "has only one draw", "crps needs two or more; for one, use mae."
        )
    ],
    notation="mean(abs(draw − a)) − mean(abs(draw − other draw)) / 2",
)
def crps(x: Distributions) -> pl.Expr:
    """The continuous ranked probability score of `pe.samples`, in the units of the actuals.

    It has the fair form, so a model gains nothing by giving more draws.
    """
    if x.model.form != "samples":
        raise InputError("crps takes pe.samples. For quantiles, use wis or quantile_loss.")
    return x.mean(of_draws(x.model.columns[0], "crps", x.actual), "crps")
