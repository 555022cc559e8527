"""Calibration and confusion charts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import altair as alt
import polars as pl

from polars_eval.analyses.calibration_curve import binned_probabilities
from polars_eval.analyses.confusion import counted_pairs
from polars_eval.charts import style
from polars_eval.charts.layout import ChartLayout, assemble, eager, keys_of, unchecked, undrawn
from polars_eval.charts.style import Chart
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.scoring.guards import Policy

MOST_CLASSES = 100
#: Beyond this many classes, the cells are too small for their numbers.
_NUMBERED = 12


@unchecked
def calibration(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    bins: int | Sequence[float] = 10,
    binning: Literal["auto", "uniform", "quantile", "isotonic"] = "auto",
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """The observed rate against the predicted probability, with each point sized by its count.

    The bins and their bounds at `level` are those of `calibration_curve`.
    """
    layout, policy = ChartLayout.of(frame, predicted, by, facet), Policy.of(guard, allow)
    options |= {"bins": bins, "binning": binning}
    table = eager(
        binned_probabilities(frame, actual, predicted, layout.by, design, level, policy, options)
    )
    table = layout.label(table, keys_of(table, "predicted"))
    drawn = table.filter(pl.col("n").is_not_null())
    largest = drawn.select(pl.max_horizontal("predicted", "observed").max()).item() or 0.05
    steps = 10 ** -math.floor(math.log10(max(largest, 1e-6) / 2))
    top = min(int(largest * 1.1 * steps + 1) / steps, 1)
    scale, percent = alt.Scale(domain=[0, top]), alt.Axis(format="%", tickCount=5)
    axes = (
        alt.X("predicted:Q", title="Predicted probability", scale=scale, axis=percent),
        alt.Y("observed:Q", title="Observed rate", scale=scale, axis=percent),
    )

    def panel(points: pl.DataFrame) -> tuple[Any, list[str]]:
        labels = {name: name for name in points["series"]}
        points, colour = style.coloured(points.drop("flags", "panel"), labels)
        base = alt.Chart(style.data(points)).encode(*axes, colour, detail="series:N")
        area = alt.Scale(range=[14, 400], domain=[0, max(drawn["n"])])
        size = alt.Size(
            "n:Q",
            title="Cases",
            scale=area,
            legend=alt.Legend(tickCount=3, symbolFillColor=style.GREY),
        )
        tips = style.tips(series="Model:", predicted="Predicted%", observed="Observed%", n="Cases")
        dots = base.mark_circle(opacity=0.85).encode(size, tooltip=tips)
        line = base.mark_line(strokeWidth=1.2, opacity=0.7)
        bounds = base.mark_rule(opacity=0.35, clip=True).encode(
            y=alt.Y("lower:Q", title="Observed rate", scale=scale, axis=percent), y2="upper:Q"
        )
        guide = style.guide([0, top], [0, top], axes)
        return alt.LayerChart(layer=[guide, bounds, line, dots]), []

    notes = [
        "On the dashed line, probabilities mean what they say. "
        f"Each point has its {level * 100:g}% interval."
    ]
    if isinstance(at := options.get("at"), int | float):
        notes.append(f"It is of the event by time {at:g}, with weights that make up for censoring.")
    return assemble(drawn, panel, "Calibration", [*notes, *undrawn(table, "n")])


def matrix(base: alt.Chart, classes: list[str]) -> alt.LayerChart:
    """From data with `actual`, `predicted`, `count`, and `rate`, its share of the row."""
    side = 76 if len(classes) <= 4 else max(440 // len(classes), 9)
    turned = 0 if max(map(len, classes)) * 6 < side else -45
    top = alt.Axis(orient="top", labelAngle=turned, ticks=False, domain=False)
    left = alt.Axis(ticks=False, domain=False)
    order = alt.Scale(domain=classes)
    base = base.encode(
        alt.X("predicted:N", title="Predicted", scale=order, axis=top),
        alt.Y("actual:N", title="Actual", scale=order, axis=left),
        tooltip=style.tips(
            actual="Actual:", predicted="Predicted:", count="Cases", rate="Of the row%"
        ),
    )
    key = None if len(classes) <= _NUMBERED else alt.Legend(title="Of the row", format="%")
    shade = alt.Color("rate:Q", scale=alt.Scale(domain=[0, 1], scheme="blues"), legend=key)
    layers = [base.mark_rect(stroke="white", invalid=None).encode(shade)]
    if len(classes) <= _NUMBERED:
        ink = alt.when(alt.datum.rate > 0.55).then(alt.value("white")).otherwise(alt.value("#222"))
        counts = base.mark_text(dy=-6, fontWeight="bold", fontSize=min(13, side // 4 + 1))
        rates = base.mark_text(dy=9, fontSize=min(11, side // 4))
        layers += [
            counts.encode(text=alt.Text("count:Q", format=",.1~f"), color=ink),
            rates.encode(text=alt.Text("rate:Q", format=".1%"), color=ink),
        ]
    return alt.LayerChart(layer=layers, width=side * len(classes), height=side * len(classes))


def with_rates(cells: pl.DataFrame, *keys: str) -> pl.DataFrame:
    return cells.with_columns(rate=pl.col("count") / pl.col("count").sum().over(*keys, "actual"))


@unchecked
def confusion(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """A confusion matrix for each group: actual in rows, with counts and shares of the row."""
    layout, policy = (
        ChartLayout.of(frame, predicted, by, facet, split=True),
        Policy.of(guard, allow),
    )
    table = eager(
        counted_pairs(
            frame, actual, predicted, layout.by, policy, options, most_classes=MOST_CLASSES
        )
    )
    table = layout.label(table, keys_of(table, "actual"))
    names = pl.col("actual", "predicted").cast(pl.String)
    if (positive := options.get("positive")) is not None:
        names = names.replace({"true": str(positive), "false": f"not {positive}"})
    table = table.with_columns(names)
    classes = table["actual"].drop_nulls().unique(maintain_order=True).to_list()

    def panel(cells: pl.DataFrame) -> tuple[Any, list[str]]:
        shown = with_rates(cells.select("actual", "predicted", "count"))
        return matrix(alt.Chart(style.data(shown)), classes), []

    notes = ["Percentages are shares of the actual class.", *undrawn(table, "count")]
    return assemble(table.filter(pl.col("count").is_not_null()), panel, "Confusion matrix", notes)
