"""Charts of where a model is weak, why its metric moved, and how its groups differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses import explain_change as change
from polars_eval.analyses import gaps as comparing
from polars_eval.analyses import weak_segments as segments
from polars_eval.charts import style
from polars_eval.charts.axes import WIDTH, metric_of, x_of, y_of
from polars_eval.charts.layout import (
    ChartLayout,
    assemble,
    eager,
    in_words,
    keys_of,
    unchecked,
    undrawn,
)
from polars_eval.charts.style import Chart
from polars_eval.core.columns import name_of, named
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.source import Source
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Prediction,
    Predictions,
    Task,
)
from polars_eval.metrics.catalog import IntoMetric, Metrics
from polars_eval.metrics.formulas.definition import MetricSpec

_BARS = 8
_LABEL_ROOM = 340
_PARTS = alt.Scale(domain=["within", "mix"], range=[style.PALETTE[0], style.PALETTE[1]])


def _in_panels(table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return ChartLayout([], list(keys), "").label(table, keys)


def _zero() -> alt.Chart:
    rule: alt.Chart = alt.Chart(pl.DataFrame({"zero": [0.0]})).mark_rule(
        color=style.INK, strokeDash=[4, 4]
    )
    return rule.encode(x="zero:Q")


def draw_weak(found: pl.DataFrame, metric: MetricSpec, reference: str | None = None) -> Chart:
    table = _in_panels(found, keys_of(found, "segment"))
    title = (
        metric if reference is None else f"{style.plain(metric.name)}, minus that of {reference}"
    )

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        shown = own.select("segment", "n", "share", "estimate", "lower", "upper", "rest")
        tips = style.tips(
            segment="Segment:", n="Rows", share="Share%", estimate=metric.name, rest="The rest"
        )
        rows = y_of("segment", own["segment"].to_list(), room=_LABEL_ROOM)
        base, colour = alt.Chart(style.data(shown)).encode(rows, tooltip=tips), style.PALETTE[3]
        layers = [
            base.mark_rule(color=colour, strokeWidth=2).encode(x_of("lower", title), x2="upper:Q"),
            base.mark_circle(color=colour, size=90, opacity=1).encode(x_of("estimate", title)),
            base.mark_point(color=style.INK, size=50).encode(x_of("rest", title)),
        ]
        return alt.LayerChart(layer=layers, width=WIDTH, height=28 * own.height), []

    drawn = table.drop_nulls("segment")
    note = "Solid is the segment, with its interval. Hollow is all other rows."
    notes = [note] if drawn.height else [] if table.height else ["No weak segment held up."]
    notes += undrawn(table.with_columns(series=pl.lit("the search")), "segment")
    return assemble(drawn, panel, "Weak segments", notes, columns=1, shared="x")


@unchecked
def weak_segments(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    features: Columns,
    metric: IntoMetric | None = None,
    depth: int = 2,
    min_rows: int = 50,
    max_segments: int = 10,
    reference: Any = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Each weak segment beside the rest. Other keywords are those of `weak_segments`."""
    given: dict[str, Any] = {
        "depth": depth,
        "min_rows": min_rows,
        "max_segments": max_segments,
        "reference": reference,
        "by": by,
        "design": design,
        "level": level,
        "seed": seed,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    found = segments.weak_segments(
        frame, actual, predicted, features=features, metric=metric, **given
    )
    chosen = metric_of(frame, actual, predicted, metric, {**options, "task": task})
    return draw_weak(eager(found), chosen, reference)


@unchecked
def explain_change(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Prediction | None = None,
    *,
    reference: Any,
    features: Columns,
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """What each segment adds to the change. Other keywords are those of `explain_change`."""
    given: dict[str, Any] = {
        "by": by,
        "design": design,
        "level": level,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    found = eager(
        change.explain_change(
            frame,
            actual,
            predicted,
            reference=reference,
            features=features,
            metric=metric,
            **given,
        )
    )
    table = _in_panels(found, keys_of(found, "feature"))
    name = pl.concat_str(
        pl.col("panel").replace("", None), "feature", separator=", ", ignore_nulls=True
    )
    chosen = metric_of(frame, actual, predicted, metric, {**options, "task": task})

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        is_shown = (pl.row_index() < _BARS) | (pl.col("segment") == change.REMAINDER)
        segment = pl.when(is_shown).then("segment").otherwise(pl.lit("all others"))
        sums = own.group_by(segment, maintain_order=True).agg(
            pl.sum("within", "mix"), holds=pl.first("cause")
        )
        parts = sums.unpivot(index=["segment", "holds"], variable_name="part").select(
            "segment", "part", "value", holds=pl.col("holds").eq_missing(pl.col("part"))
        )
        bars = alt.Chart(style.data(parts)).mark_bar()
        bars = bars.encode(
            y_of("segment", sums["segment"].to_list()),
            alt.X("value:Q", title=f"Part of the change in {style.plain(chosen.name)}"),
            alt.Color("part:N", scale=_PARTS, legend=None),
            opacity=alt.when(alt.datum.holds).then(alt.value(1)).otherwise(alt.value(0.4)),
            tooltip=style.tips(segment="Segment:", part="Part:", value="Adds"),
        )
        return alt.LayerChart(layer=[bars], width=280, height=20 * sums.height), []

    notes = [
        "Blue is change within a segment, and orange a shift in the mix. Solid bars hold up as "
        "causes. Each panel adds up to the whole change.",
        *undrawn(table, "feature"),
    ]
    drawn = table.drop_nulls("feature").with_columns(panel=name)
    return assemble(drawn, panel, "Why the metric moved", notes, columns=2, shared="x")


def draw_gaps(found: pl.DataFrame, across: Sequence[str], level: float = 0.95) -> Chart:
    keys = [name for name in keys_of(found, "estimate") if name not in across]
    figures = ["estimate", "difference", "difference_lower", "difference_upper", "ratio"]
    own = found.select(
        *map(named, keys),
        *figures,
        "flags",
        group=in_words(across, bare=True),
        differs=(pl.col("p_adjusted") <= 1 - level).fill_null(False),
    )
    table = _in_panels(own, keys).with_columns(series="group")
    table = table.with_columns(pl.col("panel").str.replace(r"(^|, )metric (\w+)$", "$1$2"))

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        tips = style.tips(group="Group:", estimate="Value", difference="Difference", ratio="Ratio")
        colour = alt.when(alt.datum.differs).then(alt.value(style.PALETTE[3]))
        base = alt.Chart(style.data(own.select("group", "differs", *figures))).encode(
            y_of("group", own["group"].to_list(), ", ".join(across)),
            color=colour.otherwise(alt.value(style.INK)),
            tooltip=tips,
        )
        title = "Difference from the reference"
        layers = [
            base.mark_rule(strokeWidth=2).encode(
                x_of("difference_lower", title), x2="difference_upper:Q"
            ),
            base.mark_circle(size=80, opacity=1).encode(x_of("difference", title)),
            _zero(),
        ]
        return alt.LayerChart(layer=layers, width=260, height=24 * own.height), []

    notes = [
        f"Bars hold for all groups at once, at {level * 100:g}%. Orange differs beyond noise. The "
        "reference has no bar.",
        *undrawn(table, "difference"),
    ]
    return assemble(table.drop_nulls("difference"), panel, "Gaps between groups", notes)


@unchecked
def gaps(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    across: Columns,
    metrics: Metrics | None = None,
    reference: Any = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Each group's difference from the reference. Other keywords are those of `gaps`."""
    given: dict[str, Any] = {
        "metrics": metrics,
        "reference": reference,
        "by": by,
        "design": design,
        "level": level,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    found = eager(comparing.gaps(frame, actual, predicted, across=across, **given))
    names = [name_of(each, "across") for each in Source(frame).expand(across, "across")]
    return draw_gaps(found, names, level)
