"""Charts of a regression's errors."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses.scatter import scatter
from polars_eval.charts import style
from polars_eval.charts.layout import ChartLayout, assemble, keys_of, unchecked, undrawn
from polars_eval.charts.style import Chart
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.inference.units import partition
from polars_eval.metrics.catalog import resolve
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import make_plan


def _marks(points: pl.DataFrame, colour: str, axes: tuple[alt.X, alt.Y], y: str) -> alt.Chart:
    base: alt.Chart = alt.Chart(style.data(points, exact=True)).encode(*axes)
    if "x2" not in points:
        dots: alt.Chart = base.mark_circle(
            color=colour, size=24, opacity=0.7 if points.height < 300 else 0.35
        )
        return dots.encode(tooltip=style.tips(x="Predicted", y=y))
    shades = alt.Scale(type="log", range=["#E4E4E4", colour], interpolate="hcl")
    cells: alt.Chart = base.mark_rect()
    return cells.encode(
        x2="x2:Q",
        y2="y2:Q",
        color=alt.Color("weight:Q", title="Cases", scale=shades),
        tooltip=style.tips(weight="Cases"),
    )


def _chart(name: str, title: str, y: str, note: str, doc: str) -> Any:
    square = name == "actual_vs_predicted"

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
        layout, policy = (
            ChartLayout.of(frame, predicted, by, facet, split=True),
            Policy.of(guard, allow),
        )
        source = Source(frame, layout.by, allow=allow)
        plan = make_plan(source, actual, predicted, resolve(["rmse"], options))
        plan.reserve(["rmse", "place", "flags"])
        rows = source.collect(source.rows())
        table = policy.enforce(
            plan.checks, source.collect(plan.scores(rows.lazy()))
        ).with_row_index("place")
        table = table.with_columns(flags=plan.checks.broken(table).flags())
        table = table.select(*plan.named_groups(), rmse="value0", place="place", flags="flags")
        table, parts = (
            layout.label(table, keys_of(table, "rmse")),
            partition(rows, plan.slots),
        )
        colours = style.colours(table["series"].unique(maintain_order=True).to_list())

        def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
            group, model = divmod(own["place"][0], len(plan.models))
            x = plan.compiled[model][0].inputs
            points = scatter(parts[group], x, x.actual if square else -x.error, square=square)
            spanned = points.select(pl.col("^[xy]2?$" if square else "^x2?$")).to_numpy()
            ends, free = [spanned.min(), spanned.max()], alt.Scale(zero=False)
            axes = alt.X("x:Q", title="Predicted", scale=free), alt.Y("y:Q", title=y, scale=free)
            marks = _marks(points, colours.get(own["series"][0], style.INK), axes, y)
            guide = style.guide(ends, ends if square else [0, 0], axes)
            return alt.LayerChart(layer=[marks, guide]), [f"RMSE {own['rmse'][0]:,.4g}."]

        drawn = table.filter(pl.col("rmse").is_not_null())
        # Models of one quantity are read against each other; other groups may differ in scale.
        alike = set(plan.groups.values()) <= {"model"}
        return assemble(
            drawn, panel, title, [note, *undrawn(table, "rmse")], shared="xy" if alike else ""
        )

    chart.__name__, chart.__doc__ = name, doc
    return chart


residuals = _chart(
    "residuals",
    "Residuals",
    "Actual minus predicted",
    "Above the dashed line, the prediction was too low.",
    "Actual minus predicted, against the prediction, for each group. Many rows are binned.",
)
actual_vs_predicted = _chart(
    "actual_vs_predicted",
    "Actual against predicted",
    "Actual",
    "On the dashed line, the prediction was right.",
    "The actual against the prediction, for each group. Many rows are binned.",
)
