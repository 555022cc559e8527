"""Errors of predicted numbers."""

from __future__ import annotations

from math import inf

import polars as pl

from polars_eval.core.errors import InputError, need_count, need_number
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.amounts import CONSTANT_ACTUALS, Amounts
from polars_eval.metrics.formulas.rules import out_of_domain


@define(
    "numbers",
    "lower",
    range=(0, inf),
    best_constant="median",
    notation="mean(abs(p − a))",
    elsewhere=("mean_absolute_error", "mae"),
    example=(0.875, {}),
)
def mae(x: Amounts) -> pl.Expr:
    """Mean absolute error, in the units of the actuals.

    Choose it when an error twice as large is twice as bad. It favours predictions of the median.
    """
    return x.mean(x.error.abs(), "absolute_error")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    best_constant="mean",
    notation="mean((p − a)²)",
    elsewhere=("mean_squared_error", ""),
    example=(1.3125, {}),
)
def mse(x: Amounts) -> pl.Expr:
    """Mean squared error.

    It ranks models as `rmse` does, which is easier to read.
    """
    return x.mean(x.error**2, "squared_error")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    best_constant="mean",
    notation="√mse",
    elsewhere=("root_mean_squared_error", "rmse"),
    example=(1.1456, {}),
)
def rmse(x: Amounts) -> pl.Expr:
    """Root mean squared error, in the units of the actuals.

    Choose it when large errors matter most. It favours predictions of the mean.
    """
    return mse(x).sqrt()


@define(
    "numbers",
    "zero",
    best_constant="mean",
    notation="mean(p − a)",
    elsewhere=("", "msd"),
    example=(0.125, {}),
)
def bias(x: Amounts) -> pl.Expr:
    """Mean of predicted minus actual: positive when the model predicts too much.

    Errors of opposite sign cancel, so read it beside `mae` or `rmse`.
    """
    return x.mean(x.error, "error")


@define(
    "numbers",
    "higher",
    range=(-inf, 1),
    rules=[CONSTANT_ACTUALS],
    best_constant="mean",
    notation="1 − mse / var(a)",
    elsewhere=("r2_score", "rsq_trad"),
    example=(0.75, {}),
)
def r2(x: Amounts) -> pl.Expr:
    """The share of the actuals' variance that the predictions account for.

    It is negative when the group's own mean would have done better, and undefined when the actuals
    are constant.
    """
    return 1 - mse(x) / x.variance(x.actual, "actual")


@define(
    "numbers",
    "higher",
    range=(-inf, 1),
    rules=[CONSTANT_ACTUALS],
    best_constant="mean",
    notation="1 − (1 − r2)(n − 1) / (n − predictors − 1)",
    example=(0.625, {"predictors": 1}),
)
def adjusted_r2(x: Amounts, *, predictors: int) -> pl.Expr:
    """R² with a penalty for the number of `predictors`, not counting the intercept.

    Choose it for a linear model judged on its training rows. It is undefined without at least two
    more cases than predictors.
    """
    df = x.total - need_count("predictors", predictors, 0) - 1
    return 1 - (1 - r2(x)) * (x.total - 1) / df.clip(0)


@define(
    "numbers",
    "higher",
    range=(-inf, 1),
    rules=[CONSTANT_ACTUALS],
    best_constant="mean",
    notation="1 − var(p − a) / var(a)",
    elsewhere=("explained_variance_score", ""),
    example=(0.753, {}),
)
def explained_variance(x: Amounts) -> pl.Expr:
    """R² that forgives a constant bias.

    It is undefined when the actuals are constant.
    """
    return 1 - x.variance(x.error, "error") / x.variance(x.actual, "actual")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    streams=False,
    notation="median(abs(p − a))",
    elsewhere=("median_absolute_error", ""),
    example=(0.75, {}),
)
def median_absolute_error(x: Amounts) -> pl.Expr:
    """The error that half the cases stay under.

    Choose it to describe a typical case; it ignores how bad the worst are.
    """
    return x.quantile(x.error.abs(), 0.5)


@define(
    "numbers",
    "lower",
    range=(0, inf),
    notation="max(abs(p − a))",
    elsewhere=("max_error", ""),
    example=(2.0, {}),
)
def max_error(x: Amounts) -> pl.Expr:
    """The largest absolute error.

    Choose it to check a hard tolerance. It grows with the number of rows.
    """
    return x.max(x.error.abs(), "absolute_error")


_LOG_FIX = "Its logarithm is undefined: clip at 0, or use rmse."


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=[
        out_of_domain("actual", lambda x: x.actual <= -1, "is -1 or less", _LOG_FIX),
        out_of_domain("predicted", lambda x: x.predicted <= -1, "is -1 or less", _LOG_FIX),
    ],
    notation="√mean((ln(1 + p) − ln(1 + a))²)",
    elsewhere=("root_mean_squared_log_error", ""),
    example=(0.2705, {}),
)
def rmsle(x: Amounts) -> pl.Expr:
    """Root mean squared error of the logarithms of one plus each value.

    Choose it for amounts that span orders of magnitude. It is undefined at -1 and below.
    """
    return x.mean((x.predicted.log1p() - x.actual.log1p()) ** 2, "squared_log_error").sqrt()


@define(
    "numbers",
    "lower",
    range=(0, inf),
    notation="mean(e²/2 up to δ, then δ(abs(e) − δ/2))",
    elsewhere=("", "huber_loss"),
    example=(0.5312, {}),
)
def huber_loss(x: Amounts, *, delta: float = 1.0) -> pl.Expr:
    """Squared error up to `delta`, and absolute error beyond it.

    Choose it when a few outliers should count, but not decide.
    """
    size = x.error.abs()
    near = size.clip(upper_bound=need_number("delta", delta, 0, ends="(]"))
    return x.mean(near * (size - near / 2), "huber_loss")


@define(
    "numbers",
    "lower",
    range=(0, inf),
    notation="mean(max(q(a − p), (1 − q)(p − a)))",
    elsewhere=("mean_pinball_loss", ""),
    example=(0.3875, {"quantile": 0.9}),
)
def pinball_loss(x: Amounts, *, quantile: float = 0.5) -> pl.Expr:
    """The loss of a predicted `quantile`.

    Choose it for quantile forecasts, or when too little and too much cost differently.
    """
    level = need_number("quantile", quantile, 0, 1)
    return x.mean(x.error * ((x.error > 0).cast(pl.Float64) - level), "pinball_loss")


def _outside_actual(x: Amounts) -> pl.Expr | None:
    power = x.options["power"]
    return None if power < 1 else x.actual < 0 if power < 2 else x.actual <= 0


@define(
    "numbers",
    "lower",
    range=(0, inf),
    rules=[
        out_of_domain(
            "actual",
            _outside_actual,
            "is too low for this power",
            "Actuals may be 0 for a power from 1 to below 2, and must be positive from 2 on.",
        ),
        out_of_domain(
            "predicted",
            lambda x: x.predicted <= 0 if x.options["power"] else None,
            "is not positive",
            "Deviances need positive predictions: use a log link, or rmse.",
        ),
    ],
    best_constant="mean",
    notation="mean unit deviance of a Tweedie law",
    elsewhere=("mean_tweedie_deviance", ""),
    example=(0.3645, {"power": 1}),
)
def tweedie_deviance(x: Amounts, *, power: float = 0.0) -> pl.Expr:
    """Mean deviance: squared error at `power` 0, Poisson at 1 and gamma at 2.

    Choose 1 for counts, 2 for positive amounts, and between them for amounts that are often 0.
    Except at power 0, it is undefined for a prediction that is not positive.
    """
    power = need_number("power", power)
    if 0 < power < 1:
        raise InputError(f"power must be at most 0 or at least 1, not {power}.")
    if power == 0:
        return mse(x)
    return x.mean(unit_deviance(x.actual, x.predicted, power), "deviance")


def unit_deviance(a: pl.Expr, p: pl.Expr, power: float) -> pl.Expr:
    # Written in a/p, the terms lose no digits where a and p are large and close.
    excess = (a - p) / p
    log = pl.when(excess.abs() < 0.5).then(excess.log1p()).otherwise((a / p).log())
    if power == 1:
        half = pl.when(a == 0).then(p).otherwise(a * log - (a - p))
    elif power == 2:
        half = excess - log
    else:
        rise = 2 - power
        grown = 2 * (rise * log / 2).sinh() * (rise * log / 2).exp()
        grown = pl.when(a > 0).then(grown).otherwise(-1.0)
        half = p**rise * (grown / rise - excess) / (1 - power)
    return 2 * half


@define(
    "numbers",
    "higher",
    range=(-1, 1),
    rules=[CONSTANT_ACTUALS],
    best_constant="mean",
    notation="2 cov(a, p) / (var(a) + var(p) + bias²)",
    elsewhere=("", "ccc"),
    example=(0.8351, {}),
)
def ccc(x: Amounts) -> pl.Expr:
    """Lin's concordance correlation: how closely the points follow the line predicted = actual.

    Choose it to judge agreement between two measurements. Variances are those of a sample, with
    whole weights as counts. It is undefined when the actuals are constant.
    """
    kept = 1 - 1 / x.total
    if x.weight is not None:
        whole = x.sum(x.weight != x.weight.floor(), "fractional_weight") == 0
        kept = pl.when(whole).then(kept).otherwise(1 - x.mean(x.weight, "weight") / x.total)
    shift = bias(x) ** 2 * kept
    return 1 - (x.variance(x.error, "error") + shift) / (
        x.variance(x.actual, "actual") + x.variance(x.predicted, "predicted") + shift
    )
