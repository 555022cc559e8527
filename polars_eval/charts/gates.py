"""What the gates saw, window by window."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.axes import y_of
from polars_eval.charts.layout import assemble, unchecked
from polars_eval.charts.style import Chart
from polars_eval.core.errors import InputError, counted
from polars_eval.gates.rules import RULES
from polars_eval.gates.verdict import STATUSES, Verdict

_PANELS = 12
_RED = "#B3261E"


def need_windows(has_windows: bool) -> None:
    if not has_windows:
        raise InputError(
            'This chart is of windows. Name the column of dates in the gate file as "time".'
        )


def _x(window: pl.Series) -> tuple[pl.Series, alt.X]:
    if window.dtype.is_integer():
        return window, alt.X("window:Q", title="Window", scale=alt.Scale(zero=False, nice=False))
    # Drawn as UTC, the time on the clock is the same in every reader's zone.
    clock = (
        window.cast(pl.Datetime) if window.dtype == pl.Date else window.dt.replace_time_zone(None)
    )
    return clock.dt.epoch("ms"), alt.X("window:T", title=None, scale=alt.Scale(type="utc"))


def _panel(checks: pl.DataFrame) -> tuple[Any, list[str]]:
    def each(name: str) -> pl.Expr:
        return pl.col(name).drop_nulls().first()

    failed = pl.col("status") == "fail"
    points = checks.group_by("window", maintain_order=True).agg(
        each("when"),
        each("estimate"),
        lower=each("normal_lower"),
        upper=each("normal_upper"),
        failed=failed.any(),
        judged=(pl.col("status") != "earlier").any(),
    )
    judged = int(points["judged"].sum())
    times, x = _x(points["window"])
    points = points.with_columns(times)
    y = alt.Y("estimate:Q", title=None, scale=alt.Scale(zero=False))
    base = alt.Chart(style.data(points)).encode(x)
    tips = style.tips(when="Window:", estimate="Value", lower="Normal from", upper="Normal to")
    band = base.mark_area(color=style.GREY, opacity=0.3, interpolate="step")
    if points.height == 1:
        band = base.mark_rule(color=style.GREY, opacity=0.3, strokeWidth=24)
    layers = [
        band.encode(alt.Y("lower:Q", title=None), y2="upper:Q"),
        base.transform_filter("!datum.judged")
        .mark_circle(color=style.INK, size=10, opacity=0.5)
        .encode(y, tooltip=tips),
        base.transform_filter("datum.judged")
        .mark_line(color=style.PALETTE[0], strokeWidth=1.2, point=judged < 60)
        .encode(y, tooltip=tips),
        base.transform_filter("datum.failed")
        .mark_circle(color=_RED, size=45, opacity=1)
        .encode(y, tooltip=tips),
    ]
    limits = checks.filter(pl.col("rule").is_in(["min", "max", "drift"]))["limit"].drop_nulls()
    if limits.len():
        rules = alt.Chart(limits.unique().to_frame("estimate"))
        layers.append(rules.mark_rule(color=style.INK, strokeDash=[4, 4]).encode(y))
    if (valueless := points.filter("failed", pl.col("estimate").is_null())).height:
        layers.append(alt.Chart(style.data(valueless)).mark_rule(color=_RED, opacity=0.5).encode(x))
    summary = f"Failed in {points['failed'].sum():,} of {counted(judged, 'window')}."
    return alt.LayerChart(layer=layers, width=420, height=130), [summary]


def _path(looks: pl.DataFrame) -> tuple[Any, list[str]]:
    times, x = _x(looks["window"])
    # The first bands are so wide that they would flatten all the rest.
    reach = 4 * (looks["upper"] - looks["estimate"]).fill_nan(None).last()  # type: ignore[operator]
    middle = looks["estimate"][-1]
    ends = pl.col("lower", "upper").clip(middle - reach, middle + reach)
    base = alt.Chart(style.data(looks.with_columns(times, ends))).encode(x)
    y = alt.Y("estimate:Q", title="Gain", scale=alt.Scale(zero=False))
    tips = style.tips(estimate="Gain", lower="From", upper="To")
    layers = [
        base.mark_area(color=style.GREY, opacity=0.3).encode(alt.Y("lower:Q"), y2="upper:Q"),
        base.mark_line(color=style.PALETTE[0], point=looks.height < 60).encode(y, tooltip=tips),
        base.mark_rule(color=style.INK, strokeDash=[4, 4]).encode(
            alt.Y("min(limit):Q"), x=alt.value(0), x2=alt.value("width")
        ),
    ]
    return alt.LayerChart(layer=layers, width=420, height=160), []


_NAME = pl.concat_str("gate", pl.col("group").replace("", None), separator=", ", ignore_nulls=True)


def _promotion(verdict: Verdict) -> Chart:
    if verdict.earlier is None:
        raise InputError('This chart needs a "time" in the gate file, and a window with a value.')
    looks = verdict.earlier.with_columns(panel=_NAME, series=_NAME)
    names = verdict.checks.select(panel=_NAME, is_met=pl.col("status") == "pass")
    shown = names.sort("is_met", maintain_order=True).join(
        looks, "panel", "semi", maintain_order="left"
    )
    shown = shown["panel"].unique(maintain_order=True).head(_PANELS).to_frame()
    notes = [
        "The line is the challenger's gain so far, and dashes are the limit.",
        "The band holds at every look together.",
    ]
    drawn = shown.join(
        looks.unique(["panel", "window"], maintain_order=True), "panel", maintain_order="left_right"
    )
    return assemble(drawn, _path, verdict.headline, notes, columns=2, shared="x")


@unchecked
def over_time(verdict: Verdict) -> Chart:
    if verdict.is_promotion:
        return _promotion(verdict)
    need_windows(verdict.has_windows)
    is_value = pl.col("metric").is_not_null() | pl.col("rule").is_in(["drift", "follows"])
    is_value &= pl.col("rule").is_in([*RULES]) & pl.col("window").is_not_null()
    # Drift in all groups together has a row only where it fails, so it makes no line.
    is_pooled = (pl.col("group") == "") & (pl.col("group") != "").any()
    judged = verdict.checks.filter(pl.col("status").is_in(["pass", "warn", "fail"]))
    checks, others = judged.filter(is_value & ~is_pooled), judged.filter(~is_value | is_pooled)
    checks = checks.with_columns(panel=_NAME, series=_NAME)
    failures = checks.group_by("panel").agg(
        pl.max("depth"), failures=(pl.col("status") == "fail").sum()
    )
    shown = failures.sort(-pl.col("failures").cast(int), -pl.col("depth"), "panel").head(_PANELS)
    notes = ["Grey is the normal band, dashes are limits, and red marks a failure."]
    notes += ["Small dots are earlier windows."] * (verdict.earlier is not None)
    if failures.height > _PANELS:
        notes.append(
            f"These are {_PANELS} of {failures.height:,}; none of the rest failed more often."
        )
    if (undrawn := others.filter(status="fail")).height:
        notes.append(
            f"Not drawn: failures in {counted(undrawn['when'].n_unique(), 'window')} for "
            f"{', '.join(undrawn['reason'].unique(maintain_order=True))}."
        )
    if verdict.earlier is not None:
        earlier = verdict.earlier.with_columns(panel=_NAME, series=_NAME, status=pl.lit("earlier"))
        earlier = earlier.join(checks, ["panel", "window"], "anti")
        checks = pl.concat([checks, earlier], how="diagonal_relaxed")
    drawn = checks.join(shown.select("panel", place=pl.row_index()), "panel").sort(
        "place", "window"
    )
    return assemble(drawn, _panel, "Gates over time", notes, columns=2, shared="x")


@unchecked
def draw_tally(verdict: Verdict) -> Chart:
    """The checks of each gate by their status, with those that failed first."""
    counts = verdict.checks.group_by(pl.coalesce("gate", "rule"), "status").len()
    counts = counts.with_columns(
        rank=pl.col("status").replace_strict(STATUSES, range(len(STATUSES)))
    )
    names = counts.sort("rank", "gate")["gate"].unique(maintain_order=True).head(_PANELS).to_list()
    colours = dict(
        zip(STATUSES, (_RED, "#e69f00", "#f0c000", "#009e73", style.GREY, "#dddddd"), strict=True)
    )
    seen = [status for status in STATUSES if status in counts["status"]]
    scale = alt.Scale(domain=seen, range=[colours[status] for status in seen])
    bars = alt.Chart(counts.filter(pl.col("gate").is_in(names))).mark_bar()
    bars = bars.encode(
        alt.X("len:Q", title="Checks", axis=alt.Axis(tickMinStep=1, format="d")),
        y_of("gate", names, room=160),
        alt.Color("status:N", scale=scale, legend=alt.Legend(title=None, orient="bottom")),
        alt.Order("rank:Q"),
    )
    title = alt.Title("The checks of each gate", anchor="start")
    return alt.LayerChart(layer=[bars], width=300, height=24 * len(names), title=title)


@unchecked
def draw_rehearsal(found: pl.DataFrame) -> Chart:
    shown = found.select(
        "share",
        fault=pl.col("fault").str.replace_all("_", " ").replace("none", "none (false alarms)"),
        label=pl.format("{} of {}", "failed", "windows")
        + pl.format(", by {}", "gate").fill_null(""),
        is_false=pl.col("fault") == "none",
    )
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(format="%", tickCount=5)
    base = alt.Chart(style.data(shown)).encode(
        alt.X("share:Q", title="Windows that failed", scale=scale, axis=axis),
        alt.Y("fault:N", title=None, sort=None),
    )
    colour = alt.condition("datum.is_false", alt.value(_RED), alt.value(style.PALETTE[0]))
    labels = base.mark_text(align="left", dx=4, limit=260).encode(text="label:N")
    note = (
        "Each fault was planted in every window. The first bar should be short, and the rest long."
    )
    title = alt.Title("What these gates would have caught", subtitle=note, anchor="start")
    layers = [base.mark_bar().encode(color=colour), labels]
    return alt.LayerChart(layer=layers, width=340, title=title)
