"""Charts of forecasts: the leaderboard, how often intervals cover, and a series with its band."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses.backtests import backtest as backtesting
from polars_eval.analyses.backtests.calendar import as_times
from polars_eval.analyses.backtests.forecasts import Forecaster, forecasters
from polars_eval.analyses.conclusions import ranked
from polars_eval.analyses.interval import interval
from polars_eval.charts import style
from polars_eval.charts.layout import (
    ChartLayout,
    assemble,
    eager,
    keys_of,
    names_of,
    unchecked,
    undrawn,
)
from polars_eval.charts.models import draw_board
from polars_eval.charts.style import Chart
from polars_eval.core.columns import ColumnSet, name_of
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.distributions import central_intervals, level_of, quantile_of
from polars_eval.core.errors import InputError, counted
from polars_eval.core.source import Source, as_list, column_set
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Predictions,
)
from polars_eval.inference.estimates import Method
from polars_eval.inference.study import RESAMPLES
from polars_eval.metrics.catalog import IntoMetric, built_in, for_users, spec_of
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import is_wide

_OF_DRAWS = (0.2, 0.4, 0.5, 0.6, 0.8, 0.9, 0.95)
MOST_POINTS = 20_000


def draw_horizons(board: pl.DataFrame, metric: MetricSpec) -> Chart:
    """From the leaderboards by horizon: a line for each model, and one for the naive rule."""
    table = ChartLayout([], [], "").label(board, ["model"])
    x = alt.X("horizon:Q", title="Steps ahead", axis=alt.Axis(tickMinStep=1, format="d"))
    y = alt.Y("estimate:Q", title=style.plain(metric.name), scale=alt.Scale(zero=False))

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        names = ranked(own.with_columns(model="series"), metric)
        shown = own.select("series", "horizon", "estimate")
        shown, colour = style.coloured(shown, dict(zip(names, names, strict=True)))
        tips = style.tips(series="Model:", horizon="Steps ahead", estimate=metric.name)
        lines = alt.Chart(style.data(shown)).mark_line(point=True)
        naive = own.group_by("horizon").agg(estimate=pl.max("naive")).drop_nulls().sort("horizon")
        rule = alt.Chart(style.data(naive)).mark_line(color=style.INK, strokeDash=[4, 4])
        layers = [rule.encode(x, y), lines.encode(x, y, colour, detail="series:N", tooltip=tips)]
        notes = ["The dashed line is the naive rule."] * (naive.height > 0)
        return alt.LayerChart(layer=layers, width=420, height=260), notes

    return assemble(table, panel, "By horizon", undrawn(table, "estimate"))


def is_by_horizon(board: pl.DataFrame) -> bool:
    return keys_of(board, "model") == ["horizon"] and board["horizon"].dtype.is_numeric()


@unchecked
def draw_backtest(boards: pl.DataFrame, metric: IntoMetric | None, level: float) -> Chart:
    """The leaderboards of `metric`, or else of the first that there is."""
    chosen = spec_of(boards["metric"][0] if metric is None else metric)
    board = boards.filter(metric=chosen.name).drop("metric")
    return (
        draw_horizons(board, chosen) if is_by_horizon(board) else draw_board(board, chosen, level)
    )


@unchecked
def backtest(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    history: Any = None,
    series: str | Sequence[str] | None = "unique_id",
    time: str = "ds",
    origin: str | None = "cutoff",
    season: int | None = None,
    by: Columns | None = None,
    reference: Any = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """The leaderboard of a backtest by one metric; with `by="horizon"`, a line for each model.

    Other keywords are those of `backtest`.
    """
    given: dict[str, Any] = {
        "history": history,
        "series": series,
        "time": time,
        "origin": origin,
        "season": season,
        "by": by,
        "reference": reference,
        "design": design,
        "level": level,
        "guard": guard,
        "allow": allow,
        **options,
    }
    boards = eager(backtesting.backtest(frame, actual, predicted, metrics=metric, **given))
    return draw_backtest(boards, metric, level)


def _with_intervals(frame: Any, predicted: Any) -> list[Forecaster]:
    found = [each for each in forecasters(Source(frame), predicted, ()) if each.spread]
    if not found:
        raise InputError(
            "This chart needs intervals. Give predicted as pe.quantiles or pe.samples, or name a "
            'model that has columns such as "ets-lo-80" and "ets-hi-80".'
        )
    return found


def _with_model(frame: Any, by: Columns | None) -> list[Any]:
    """The models of a long frame are never pooled."""
    keys = as_list(by)
    is_long = "model" in frame.collect_schema() and "model" not in names_of(keys, "by")
    return [*keys, "model"] if is_long else keys


def _intervals(model: Forecaster) -> list[float]:
    assert model.spread is not None
    if model.spread.form == "samples":
        return list(_OF_DRAWS)
    if not (found := central_intervals(model.spread.columns)):
        raise InputError("This chart needs a central interval, such as the quantiles 0.1 and 0.9.")
    return found


@unchecked
def coverage(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions | None = None,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Method = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Stated against observed coverage of each interval. Other keywords are those of `interval`."""
    given: dict[str, Any] = {
        "design": design,
        "level": level,
        "method": method,
        "resamples": resamples,
        "seed": seed,
        "guard": guard,
        "allow": allow,
        **options,
    }
    models, parts, by = _with_intervals(frame, predicted), [], _with_model(frame, by)
    is_single = len(models) == 1 and not is_wide(predicted)
    layout = ChartLayout.of(
        frame, models[0].name if is_single else [m.spread for m in models], by, facet
    )
    for model in models:
        metrics = [
            for_users(built_in("coverage", name=str(n), nominal=n)) for n in _intervals(model)
        ]
        spread: Any = model.spread if is_single else [model.spread]
        parts.append(eager(interval(frame, actual, spread, metrics=metrics, by=layout.by, **given)))
    table = pl.concat(parts)
    table = layout.label(table, keys_of(table, "metric")).with_columns(
        stated=pl.col("metric").cast(float)
    )
    axis = alt.Axis(format="%", tickCount=5)
    x = alt.X("stated:Q", title="Stated coverage", scale=style.RATE, axis=axis)

    def y(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", title="Observed coverage", scale=style.RATE, axis=axis)

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        off = own.group_by("series").agg(off=(pl.col("estimate") - pl.col("stated")).abs().mean())
        names = {name: name for name in off.sort("off", "series")["series"]}
        shown, colour = style.coloured(
            own.select("series", "stated", "estimate", "lower", "upper"), names
        )
        tips = style.tips(series="Model:", stated="Stated%", estimate="Observed%")
        base = alt.Chart(style.data(shown)).encode(x, colour, detail="series:N", tooltip=tips)
        layers = [
            style.guide([0, 1], [0, 1], (x, y("estimate"))),
            base.mark_rule().encode(y("lower"), y2="upper:Q"),
            base.mark_line(point=True).encode(y("estimate")),
        ]
        return alt.LayerChart(layer=layers, width=300, height=300), []

    notes = ["Below the dashed line, intervals are too narrow; above it, too wide."]
    notes += undrawn(table, "estimate")
    return assemble(table.drop_nulls("estimate"), panel, "Coverage", notes)


def _on_the_clock(times: pl.Series) -> pl.Series:
    return (times if times.dtype == pl.Date else times.dt.replace_time_zone(None)).dt.epoch("ms")


def _band(model: ColumnSet, nominal: float) -> dict[str, pl.Expr]:
    levels = {"lower": (1 - nominal) / 2, "upper": (1 + nominal) / 2}
    levels |= {"middle": 0.5} if model.form == "samples" or 0.5 in model.labels else {}
    found = {k: quantile_of(model, level_of(v), "The band").number for k, v in levels.items()}
    return {"middle": pl.lit(None, pl.Float64), **found}


@unchecked
def forecast(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions | None = None,
    *,
    time: IntoColumn = "ds",
    origin: IntoColumn | None = "cutoff",
    by: Columns | None = None,
    nominal: float | None = None,
) -> Chart:
    """A series with each model's band, by default its widest. `by` gives a panel to each series.

    A frame with no column "cutoff" has one origin. Bands of many origins hide one another, so keep
    one, or name the origin in `by` too.
    """
    models, source = _with_intervals(frame, predicted), Source(frame, _with_model(frame, by))
    has_origin = origin is not None and (
        not isinstance(origin, str) or origin != "cutoff" or origin in source.schema
    )
    start = source.take(origin, "origin").raw.rank("dense") if has_origin else pl.lit(0)
    source.take(actual, "actual").need_numbers("actual")
    shared = {"time": source.take(time, "time").raw, "actual": source.take(actual, "actual").number}
    nominal = nominal or min(
        0.8 if m.spread and m.spread.form == "samples" else max(_intervals(m)) for m in models
    )
    bands = {m.name: _band(column_set(m.spread, source.take), nominal) for m in models if m.spread}
    rows, keys = source.rows().head(MOST_POINTS + 1).collect(), [key.name for key in source.keys]
    if rows.height * len(models) > MOST_POINTS:
        raise InputError(
            f"This chart takes at most {counted(MOST_POINTS, 'forecast')}. Filter the "
            "frame to a few series."
        )
    layout = ChartLayout(keys, keys, "")
    panels = layout.label(
        rows.select(*(k.raw.alias(k.name) for k in source.keys), pl.row_index("\0")), keys
    )["panel"]
    table = pl.concat(
        rows.select(**shared, **band, origin=start, series=pl.lit(name), panel=panels)
        for name, band in bands.items()
    )
    if table.select("panel", "series", "origin", "time").is_duplicated().any():
        raise InputError(
            "Several rows have the same time. Keep one series, or name the series in by."
        )
    times = as_times(table["time"].alias(name_of(time, "time")), "time")
    is_dated = times.dtype.is_temporal()
    table = table.with_columns(time=_on_the_clock(times) if is_dated else times)
    scale = alt.Scale(type="utc") if is_dated else alt.Scale(zero=False)
    x = alt.X(f"time:{'T' if is_dated else 'Q'}", title=None, scale=scale)

    def y(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", title=name_of(actual, "actual"), scale=alt.Scale(zero=False))

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        shown, colour = style.coloured(own.drop("panel"), {name: name for name in bands})
        base = alt.Chart(style.data(shown)).encode(x, colour, detail=["series:N", "origin:N"])
        seen = alt.Chart(style.data(own.select("time", "actual").unique().sort("time")))
        layers = [
            base.mark_area(opacity=0.18).encode(y("lower"), y2="upper:Q"),
            base.mark_line(strokeWidth=1.5).encode(y("middle")),
            seen.mark_line(color="black", strokeWidth=1.5).encode(x, y("actual")),
        ]
        return alt.LayerChart(layer=layers, width=460, height=220), []

    notes = [f"Black is what happened. Bands are {nominal * 100:g}% intervals."]
    return assemble(table, panel, "Forecasts", notes, columns=2)
