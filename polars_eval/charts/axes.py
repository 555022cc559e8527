"""The axes of charts that set values of one metric in rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt

from polars_eval.charts import style
from polars_eval.core.source import Source
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose_one, metric_options

WIDTH = 380


def metric_of(
    frame: Any, actual: Any, predicted: Any, given: IntoMetric | None, options: dict[str, Any]
) -> MetricSpec:
    own = metric_options(given, options)
    return choose_one(Source(frame), actual, predicted, given, options.get("task"), own)


def title_of(metric: MetricSpec) -> str:
    return f"{style.plain(metric.name)} ({metric.definition.scale.better} is better)"


def x_of(field: str, metric: MetricSpec | str) -> alt.X:
    """`metric` may be the title itself."""
    title = metric if isinstance(metric, str) else title_of(metric)
    scale = alt.Scale(zero=False, padding=14)
    return alt.X(f"{field}:Q", title=title, scale=scale, axis=alt.Axis(tickCount=6))


def y_of(field: str, names: Sequence[str], title: str | None = None, room: int = 240) -> alt.Y:
    axis = alt.Axis(labelLimit=room, ticks=False, domain=False, labelPadding=8)
    return alt.Y(
        f"{field}:N", title=title, scale=alt.Scale(domain=list(dict.fromkeys(names))), axis=axis
    )
