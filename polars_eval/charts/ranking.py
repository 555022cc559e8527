"""Curves through the cutoffs, and the precision-recall and gains charts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import altair as alt
import polars as pl

from polars_eval.charts import style
from polars_eval.charts.layout import Layout, assemble, keys_of, names_of, unchecked, undrawn
from polars_eval.charts.style import RATE, Chart
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.curves import curves
from polars_eval.guards.report import Policy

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

    @staticmethod
    def labels(groups: pl.DataFrame) -> dict[str, str]:
        ranked = groups.sort("value", descending=True, maintain_order=True)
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
    layout: Layout,
    options: dict[str, Any],
    folds: Any = (),
) -> Traced:
    options = dict(options)
    policy = Policy.of(options.pop("guard"), options.pop("allow"))
    source = Source(frame, [*layout.by, *folds])
    path = curves.path_of(source, shape, actual, predicted, POINTS, options, SHAPES[shape][1])
    plan = path.plan
    table = policy.enforce(plan.checks, source.collect(path.groups(source.rows())))
    plan.reserve(TRACED)
    table = table.with_columns(flags=plan.checks.broken(table).flags())
    table = table.select(*plan.named_groups(), *TRACED).drop(names_of(folds, "fold"))
    return Traced(shape, layout.label(table, keys_of(table, "value")))


def draw(traced: Traced) -> Chart:
    drawn = traced.groups.filter(pl.col("value").is_not_null())
    chance = {"pr": "The dashed line is the share of positives."}.get(traced.shape)
    notes = [chance or "The dashed line is a random order.", *undrawn(traced.groups, "value")]

    def panel(groups: pl.DataFrame) -> tuple[Any, list[str]]:
        return alt.LayerChart(layer=traced.panel(groups)), []

    return assemble(drawn, panel, SHAPES[traced.shape][0], notes)


def _plain(shape: str, doc: str) -> Any:
    @unchecked
    def chart(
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
        layout, shared = Layout.of(frame, predicted, by, facet), {"guard": guard, "allow": allow}
        return draw(trace(frame, shape, actual, predicted, layout, {**shared, **options}))

    chart.__name__, chart.__doc__ = shape, doc
    return chart


pr = _plain("pr", "Precision against recall, with the share of positives as a line.")
gains = _plain("gains", "The share of positives found among each share of the highest scores.")
