"""Errors without units, which can be compared across series."""

from __future__ import annotations

from math import inf

import polars as pl

from polars_eval.core.catalog import define
from polars_eval.core.errors import InputError, need_count, need_number
from polars_eval.core.inputs import Inputs
from polars_eval.guards.rules import ZERO_ACTUALS, BuiltIn, mixed_sign, not_negative


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=[ZERO_ACTUALS, mixed_sign("actual"), mixed_sign("predicted")],
    notation="mean(abs(p − a) / abs(a))",
    elsewhere=("mean_absolute_percentage_error", "mape"),
    example=(0.3229, {}),
)
def mape(x: Inputs) -> pl.Expr:
    """Mean absolute percentage error, as a fraction.

    It is easy to explain, but favours low predictions and is undefined if any actual is 0. `wape`
    has neither fault.
    """
    return x.mean((x.error / x.actual).abs())


@define(
    "numbers",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="sum(abs(p − a)) / sum(abs(a))",
    example=(0.1944, {}),
)
def wape(x: Inputs) -> pl.Expr:
    """Total absolute error as a fraction of the total of the actuals.

    Choose it for demand with zeros. It is undefined only if every actual is 0.
    """
    return x.sum(x.error.abs()) / x.sum(x.actual.abs())


@define(
    "numbers",
    "lower",
    range=(0, 2),
    notation="mean(2 abs(p − a) / (abs(a) + abs(p)))",
    elsewhere=("", "smape"),
    example=(0.2455, {}),
)
def smape(x: Inputs) -> pl.Expr:
    """Symmetric mean absolute percentage error, from 0 to 2.

    A row where both values are 0 counts as no error. Any other forecast of a 0 counts as 2.
    """
    size = x.actual.abs() / 2 + x.predicted.abs() / 2
    return x.mean(pl.when(x.error == 0).then(0.0).otherwise(x.error.abs() / size))


def _of_used(x: Inputs, values: pl.Expr) -> pl.Expr:
    return values if x._used is None else values.filter(x._used)


def _scaled_loss(
    x: Inputs, power: int, scale: float | pl.Expr | None, order: pl.Expr | None, season: int
) -> pl.Expr:
    need_count("season", season)
    if (scale is None) == (order is None):
        raise InputError(
            "A scaled error needs one of scale, the naive error of the training period, and "
            "order_by, the time column by which to compute it from these rows."
        )
    if order is not None:
        series = _of_used(x, x.actual).sort_by(_of_used(x, order))
        naive = (series.diff(season).abs() ** power).mean() ** (1 / power)
        scale = x._statistics.per_row(naive).fill_null(0.0)
    elif not isinstance(scale, pl.Expr):
        scale = pl.lit(need_number("scale", scale, 0, ends="(]"))
    assert isinstance(scale, pl.Expr)
    x._scale = scale
    return x.mean((x.error / scale).abs() ** power)


def _repeated_time(x: Inputs) -> pl.Expr | None:
    if "order_by" not in x._columns:
        return None
    order = x._columns["order_by"].raw
    times = _of_used(x, order)
    return x._statistics.per_row(times.n_unique() < times.len()) & order.is_not_null()


_SCALE_RULES = [
    not_negative("scale", "A scale is the size of an error, so it is positive."),
    BuiltIn(
        "out_of_domain",
        column="order_by",
        rows=_repeated_time,
        cause="repeats a time among {rows}",
        fix="Each group must be one series: add the series and the model to by, or give a scale.",
    ),
    BuiltIn(
        "zero_denominator",
        rows=lambda x: (x._scale == 0) & x.actual.is_not_null(),
        derived=True,
        cause="has no naive error to scale by in {rows}",
        fix="The series is constant, or no longer than its season: use mae or wape for it.",
    ),
]


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=_SCALE_RULES,
    columns=["scale", "order_by"],
    notation="mean(abs(p − a) / scale)",
    elsewhere=("", "mase"),
    example=(0.4375, {"scale": 2}),
)
def mase(
    x: Inputs,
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
    return _scaled_loss(x, 1, scale, order_by, season)


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=_SCALE_RULES,
    columns=["scale", "order_by"],
    notation="√mean(((p − a) / scale)²)",
    example=(0.5728, {"scale": 2}),
)
def rmsse(
    x: Inputs,
    *,
    scale: float | pl.Expr | None = None,
    order_by: pl.Expr | None = None,
    season: int = 1,
) -> pl.Expr:
    """Root mean squared error, divided by that of a naive forecast.

    As `mase`, where `scale` is the naive forecast's root mean squared error. Prefer it for series
    that are mostly 0, on which `mase` favours forecasting nothing.
    """
    return _scaled_loss(x, 2, scale, order_by, season).sqrt()
