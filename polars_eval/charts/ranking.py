"""Curves through the cutoffs, and the precision-recall and gains charts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses import curves
from polars_eval.analyses.cutoffs import cutoff_table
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
from polars_eval.charts.pricing import lorenz
from polars_eval.charts.style import RATE, Chart
from polars_eval.core.errors import cutoff_figure
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions, Task
from polars_eval.scoring.defaults import expects_amounts
from polars_eval.scoring.guards import Policy

POINTS = 160
TRACED = ["value", "flags", "positives", "negatives", "cutoff", "tp", "fp"]
SHAPES = {
    "roc": ("ROC curve", "roc_auc", "AUC"),
    "pr": ("Precision and recall", "average_precision", "Average precision"),
    "gains": ("Cumulative gains", "roc_auc", "AUC"),
}
AXES = {
    "fpr": "False-positive rate",
    "tpr": "Sensitivity",
    "recall": "Recall",
    "precision": "Precision",
    "share": "Share of cases, from the highest score down",
    "gain": "Share of positives found",
}


@dataclass(frozen=True)
class Traced:
    """A row for each group, with `value`, `flags` and its points as lists."""

    shape: str
    groups: pl.DataFrame
    #: Whether the legend keeps their order, and does not put the best first.
    is_ordered: bool = False

    def points(self, groups: pl.DataFrame) -> pl.DataFrame:
        lists = ["cutoff", "tp", "fp"]
        points = groups.select("series", "positives", "negatives", *lists).explode(lists)
        points = points.with_columns(**curves.SHAPES[self.shape])
        if self.shape != "pr":
            return points
        # Precision is no straight line between cutoffs. These steps are what average precision
        # adds up; a thinned curve has points enough to do without them.
        points = curves.shown(points, "pr").with_row_index("place")
        corners = points.with_columns(pl.col("recall").shift(1, fill_value=0).over("series"))
        whole = (pl.len() < POINTS) | (pl.col("place") == pl.col("place").min())
        steps = pl.concat([corners.filter(whole.over("series")), points])
        return steps.sort("place", maintain_order=True)

    @property
    def axes(self) -> tuple[alt.X, alt.Y]:
        x, y = list(curves.SHAPES[self.shape])[:2]
        percent = alt.Axis(format="%", tickCount=5)
        return (
            alt.X(f"{x}:Q", title=AXES[x], scale=RATE, axis=percent),
            alt.Y(f"{y}:Q", title=AXES[y], scale=RATE, axis=percent),
        )

    def lines(self, points: pl.DataFrame, labels: Mapping[str, str]) -> alt.Chart:
        x, y = list(curves.SHAPES[self.shape])[:2]
        shown = points.select(
            "series",
            *({"cutoff"} & set(points.columns)),
            pl.col(x, y).round(5),
            step=pl.int_range(pl.len()).over("series"),
        )
        shown, colour = style.coloured(shown, labels, SHAPES[self.shape][2])
        cutoff = {"cutoff": "Cutoff"} if "cutoff" in shown else {}
        tips = style.tips(series="Model:", **cutoff, **{axis: f"{AXES[axis]}%" for axis in (y, x)})
        # Hidden points give the tooltip something to land on.
        hidden = alt.OverlayMarkDef(opacity=0, size=60)
        line: alt.Chart = alt.Chart(style.data(shown)).mark_line(
            point=hidden, strokeWidth=1.8, strokeJoin="round"
        )
        return line.encode(*self.axes, colour, detail="series:N", order="step:Q", tooltip=tips)

    def labels(self, groups: pl.DataFrame) -> dict[str, str]:
        ranked = groups.sort("value", descending=True, maintain_order=True)
        ranked = groups if self.is_ordered else ranked
        return {name: f"{name} ({value:.3f})" for name, value in ranked["series", "value"].rows()}

    def panel(self, groups: pl.DataFrame) -> list[alt.Chart]:
        rates = (
            (groups["positives"] / (groups["positives"] + groups["negatives"])).round(3).unique()
        )
        chance = [[rate, rate] for rate in rates.sort().head(8)] if self.shape == "pr" else [[0, 1]]
        guides = [style.guide([0, 1], ends, self.axes) for ends in chance]
        return [*guides, self.lines(self.points(groups), self.labels(groups))]


def trace(
    frame: Any,
    shape: str,
    actual: Any,
    predicted: Any,
    layout: ChartLayout,
    options: dict[str, Any],
    folds: Any = (),
) -> Traced:
    options = dict(options)
    policy = Policy.of(options.pop("guard"), options.pop("allow"))
    source = Source(frame, [*layout.by, *folds], allow=policy.allow)
    path = curves.path_of(source, shape, actual, predicted, POINTS, options, SHAPES[shape][1])
    plan = path.plan
    table = policy.enforce(plan.checks, source.collect(path.groups(source.rows())))
    plan.reserve(TRACED)
    table = table.with_columns(flags=plan.checks.broken(table).flags())
    table = table.select(*plan.named_groups(), *TRACED).drop(names_of(folds, "fold"))
    is_ordered = plan.model_column == "class" and plan.actual.dtype == pl.Enum
    return Traced(shape, layout.label(table, keys_of(table, "value")), is_ordered)


def at_cutoff(
    frame: Any,
    actual: Any,
    predicted: Any,
    layout: ChartLayout,
    cutoff: float,
    options: dict[str, Any],
) -> pl.DataFrame:
    """The labelled counts of each group."""
    given = {"cutoffs": cutoff, "by": layout.by, **options, "guard": "quiet"}
    table = eager(cutoff_table(frame, actual, predicted, **given))
    return layout.label(table, keys_of(table, "cutoff")).with_columns(
        positives=pl.col("tp") + pl.col("fn"), negatives=pl.col("fp") + pl.col("tn")
    )


def _marks(traced: Traced, counts: pl.DataFrame, labels: Mapping[str, str]) -> alt.Chart:
    x, y = list(curves.SHAPES[traced.shape])[:2]
    spots = counts.filter(pl.col("series").is_in(list(labels)))
    spots = spots.with_columns(**curves.SHAPES[traced.shape]).select("series", x, y)
    spots, colour = style.coloured(spots, labels, SHAPES[traced.shape][2])
    dots: alt.Chart = alt.Chart(style.data(spots)).mark_circle(size=90, opacity=1, stroke="white")
    return dots.encode(*traced.axes, colour)


def draw(traced: Traced, marked: pl.DataFrame | None = None) -> Chart:
    """`marked` is what `at_cutoff` gives."""
    drawn = traced.groups.filter(pl.col("value").is_not_null())
    chance = {"pr": "The dashed line is the share of positives."}.get(traced.shape)
    notes = [chance or "The dashed line is a random order.", *undrawn(traced.groups, "value")]
    if marked is not None and marked["cutoff"].count():
        notes[0] += f" Dots mark the cutoff {cutoff_figure(marked['cutoff'].drop_nulls()[0])}."

    def panel(groups: pl.DataFrame) -> tuple[Any, list[str]]:
        layers = traced.panel(groups)
        if marked is not None:
            own = marked.filter(panel=groups["panel"][0])
            layers.append(_marks(traced, own, traced.labels(groups)))
        return alt.LayerChart(layer=layers), []

    return assemble(drawn, panel, SHAPES[traced.shape][0], notes)


def _marked(
    frame: Any, shape: str, inputs: tuple[Any, Any], layout: ChartLayout, options: dict[str, Any]
) -> Chart:
    cutoff = options.pop("cutoff")
    traced = trace(frame, shape, *inputs, layout, options)
    return draw(
        traced, None if cutoff is None else at_cutoff(frame, *inputs, layout, cutoff, options)
    )


@unchecked
def pr(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    cutoff: float | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Precision against recall, with the share of positives as a line and `cutoff` as a dot."""
    options |= {"guard": guard, "allow": allow, "cutoff": cutoff}
    layout = ChartLayout.of(frame, predicted, by, facet)
    return _marked(frame, "pr", (actual, predicted), layout, options)


@unchecked
def gains(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    cutoff: float | None = None,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """The share of positives found among each share of the highest scores, with `cutoff` as a dot.

    For amounts it is the Lorenz curve, with exposure as `weight`. Counts need `task="regression"`.
    """
    layout, source = ChartLayout.of(frame, predicted, by, facet), Source(frame)
    may_be_amounts = task is not None or source.take(actual, "actual").dtype.is_float()
    if (
        may_be_amounts
        and cutoff is None
        and expects_amounts(source, actual, predicted, task, options)
    ):
        return lorenz(frame, actual, predicted, layout, Policy.of(guard, allow), options)
    options |= {"guard": guard, "allow": allow, "cutoff": cutoff}
    return _marked(frame, "gains", (actual, predicted), layout, options)
