"""Errors without units, which can be compared across series."""

from __future__ import annotations

from math import inf

import polars as pl

from polars_eval.core.errors import InputError, need_count, need_number
from polars_eval.core.wording import option
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.amounts import ZERO_ACTUALS, Amounts, mixed_sign
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, not_negative


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=[ZERO_ACTUALS, mixed_sign("actual"), mixed_sign("predicted")],
    notation="mean(abs(p − a) / abs(a))",
    elsewhere=("mean_absolute_percentage_error", "mape"),
    example=(0.3229, {}),
)
def mape(x: Amounts) -> pl.Expr:
    """Mean absolute percentage error, as a fraction.

    It is easy to explain, but favours low predictions and is undefined if any actual is 0. `wape`
    has neither fault.
    """
    return x.mean((x.error / x.actual).abs(), "relative_error")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="sum(abs(p − a)) / sum(abs(a))",
    example=(0.1944, {}),
)
def wape(x: Amounts) -> pl.Expr:
    """Total absolute error as a fraction of the total of the actuals.

    Choose it for demand with zeros. It is undefined only if every actual is 0.
    """
    return x.sum(x.error.abs(), "absolute_error") / x.sum(x.actual.abs(), "absolute_actual")


@define(
    "numbers",
    "lower",
    range=(0, 2),
    notation="mean(2 abs(p − a) / (abs(a) + abs(p)))",
    elsewhere=("", "smape"),
    example=(0.2455, {}),
)
def smape(x: Amounts) -> pl.Expr:
    """Symmetric mean absolute percentage error, from 0 to 2.

    A row where both values are 0 counts as no error. Any other forecast of a 0 counts as 2.
    """
    size = x.actual.abs() / 2 + x.predicted.abs() / 2
    share = pl.when(x.error == 0).then(0.0).otherwise(x.error.abs() / size)
    return x.mean(share, "symmetric_error")


def _of_used(x: Amounts, values: pl.Expr) -> pl.Expr:
    return values if x.used is None else values.filter(x.used)


def _scale(x: Amounts, power: int) -> pl.Expr:
    """What a scaled error divides by."""
    scale, order = (x.metric.arguments.get(name) for name in ("scale", "order_by"))
    season = need_count("season", x.options["season"])
    if (scale is None) == (order is None):
        raise InputError(
            "A scaled error needs one of scale, the naive error of the training period, and "
            f"{option('order_by')}, the time column by which to compute it from these rows."
        )
    if order is not None:
        series = _of_used(x, x.actual).sort_by(_of_used(x, order))
        naive = (series.diff(season).abs() ** power).mean() ** (1 / power)
        return x.requests.per_row(naive, "constant").fill_null(0.0)
    if isinstance(scale, pl.Expr):
        return scale
    return pl.lit(need_number("scale", scale, 0, ends="(]"))


def _repeated_time(x: Amounts) -> pl.Expr | None:
    if "order_by" not in x.columns:
        return None
    order = x.columns["order_by"].raw
    times = _of_used(x, order)
    return x.requests.per_row(times.n_unique() < times.len(), "constant") & order.is_not_null()


def _scale_rules(power: int) -> list[Rule]:
    return [
        not_negative("scale", "A scale is the size of an error, so it is positive."),
        BuiltIn(
            "out_of_domain",
            column="order_by",
            rows=_repeated_time,
            cause="repeats a time among {rows}",
            fix="Each group must be one series: add the series and the model to by, or give a "
            "scale.",
        ),
        BuiltIn(
            "zero_denominator",
            rows=lambda x: (_scale(x, power) == 0) & x.actual.is_not_null(),
            derived=True,
            cause="has no naive error to scale by in {rows}",
            fix="The series is constant, or no longer than its season: use mae or wape for it.",
        ),
    ]


@define(
    "numbers",
    "lower",
    range=(0, inf),
    chance=1.0,
    rules=_scale_rules(1),
    columns=["scale", "order_by"],
    notation="mean(abs(p − a) / scale)",
    elsewhere=("", "mase"),
    example=(0.4375, {"scale": 2}),
)
def mase(
    x: Amounts,
    *,
    scale: float | pl.Expr | None = None,
    order_by: pl.Expr | None = None,
    season: int = 1,
) -> pl.Expr:
    """Mean absolute error, divided by that of a naive forecast.

    `scale` is the naive forecast's mean absolute error in the training period, as a number or a
    column. Or give `order_by`: the naive forecast is then the actual `season` rows earlier, and its
    error is unweighted. It is undefined where the scale is 0.
    """
    return x.mean((x.error / _scale(x, 1)).abs(), "scaled_error")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    chance=1.0,
    rules=_scale_rules(2),
    columns=["scale", "order_by"],
    notation="√mean(((p − a) / scale)²)",
    example=(0.5728, {"scale": 2}),
)
def rmsse(
    x: Amounts,
    *,
    scale: float | pl.Expr | None = None,
    order_by: pl.Expr | None = None,
    season: int = 1,
) -> pl.Expr:
    """Root mean squared error, divided by that of a naive forecast.

    As `mase`, where `scale` is the naive forecast's root mean squared error. Prefer it for series
    that are mostly 0, on which `mase` favours forecasting nothing.
    """
    return x.mean((x.error / _scale(x, 2)) ** 2, "squared_scaled_error").sqrt()
