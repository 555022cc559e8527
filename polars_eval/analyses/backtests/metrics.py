"""The metrics of a backtest, with the options that its models and its history settle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl
import scipy

from polars_eval.analyses.backtests.boards import NAIVE_RULE
from polars_eval.analyses.backtests.forecasts import Forecaster
from polars_eval.analyses.backtests.units import HORIZON, NAIVE, SCALES
from polars_eval.core.columns import ModelColumns
from polars_eval.core.distributions import central_intervals, level_of
from polars_eval.core.errors import InputError
from polars_eval.core.source import as_list
from polars_eval.metrics.catalog import built_in
from polars_eval.metrics.families.distributions import Distributions
from polars_eval.metrics.formulas.definition import MetricSpec


def is_spread(metric: MetricSpec) -> bool:
    return metric.definition.family is Distributions


def default_metrics(
    models: Sequence[Forecaster], has_history: bool, by: Sequence[Any]
) -> list[MetricSpec]:
    names = ["mase", "rmsse", "mae"] if has_history else ["mae", "rmse"]
    if any(isinstance(key, str) and key == "horizon" for key in by):
        names = [name for name in names if not name.startswith("rms")]
    spreads = [model.spread for model in models if model.spread]
    if not all(each.form == "samples" or 0.5 in each.columns for each in spreads):
        names = []
    if spreads and all(each.form == "samples" for each in spreads):
        names.append("crps")
    elif spreads:
        levels = set.intersection(*(set(s.columns) for s in spreads if s.form == "quantiles"))
        names += ["quantile_loss", "coverage"] if central_intervals(levels) else ["quantile_loss"]
    return [built_in(name) for name in names]


def settled(metric: MetricSpec, models: Sequence[Forecaster], has_history: bool) -> MetricSpec:
    name = metric.definition.name
    if metric.definition.built_in and name in SCALES and "scale" not in metric.options:
        if {"season", "order_by"} & set(metric.options):
            raise InputError(
                f"In a backtest, {name} takes its scale from history. Give season to the call."
            )
        if not has_history:
            raise InputError(f"{name} needs history, the frame of each series' past. Pass it.")
        return metric.changed(scale=SCALES[name])
    if not is_spread(metric):
        return metric
    if not (spreads := [model for model in models if model.spread]):
        raise InputError(
            f'{name} needs intervals, and no model has columns such as "a-lo-80" and "a-hi-80". '
            "Add them, or give predicted as pe.quantiles or pe.samples."
        )
    given = [model.spread for model in spreads]
    if name == "quantile_loss":
        # A point forecast is as a rule a mean, and no quantile.
        given = [m.without_point if m.stated else m.spread for m in spreads]
    return metric.for_models(given)


def naive_spread(metrics: Sequence[MetricSpec], season: int) -> ModelColumns:
    """Normal errors that grow with each season ahead (Hyndman and Athanasopoulos 2021)."""
    levels = {level_of(level) for m in metrics for level in as_list(m.options.get("levels"))}
    nominal = [m.options["nominal"] for m in metrics if "nominal" in m.options]
    levels |= {level_of((1 + side * each) / 2) for each in nominal for side in (-1, 1)}
    spread = pl.col(SCALES["rmsse"]) * ((pl.col(HORIZON) - 1) // season + 1).sqrt()
    columns = {p: pl.col(NAIVE) + spread * scipy.special.ndtri(p) for p in sorted(levels)}
    return ModelColumns(NAIVE_RULE, columns, "quantiles")
