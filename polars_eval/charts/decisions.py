"""The decision curve of Vickers and Elkin (2006)."""

from __future__ import annotations

from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses.calibration_curve import binned_probabilities
from polars_eval.analyses.cutoffs import cutoff_table
from polars_eval.charts import style
from polars_eval.charts.layout import ChartLayout, assemble, eager, keys_of, unchecked, undrawn
from polars_eval.charts.style import Chart
from polars_eval.core.design_spec import INDEPENDENT
from polars_eval.core.errors import figure, need_number
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.metrics.catalog import built_in, for_users
from polars_eval.scoring.guards import Policy

_STEPS = 100


@unchecked
def decision_curve(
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
    """`net_benefit` at each threshold probability, against acting on all cases and on none.

    A model is worth using where it lies above both. `cutoff` is marked by a line.
    """
    layout, inputs = ChartLayout.of(frame, predicted, by, facet), (frame, actual, predicted)
    binning = {**options, "bins": 50, "binning": "quantile"}
    policy = Policy.of(guard, allow)
    bins = eager(
        binned_probabilities(
            frame, actual, predicted, layout.by, INDEPENDENT, 0.95, policy, binning
        )
    )
    bins = layout.label(bins, keys_of(bins, "predicted"))
    # Beyond the highest predictions, no model acts.
    marked = 0 if cutoff is None else need_number("cutoff", cutoff, 0, 1, ends="[)")
    highest = min(1.2 * max(bins.select(pl.max("predicted")).item() or 1, marked), 0.99)
    grid = [highest * i / _STEPS for i in range(_STEPS + 1)]
    given = {"cutoffs": grid, "by": layout.by, "guard": "quiet", **options}
    table = eager(cutoff_table(*inputs, metrics=for_users(built_in("net_benefit")), **given))
    table = layout.label(table, keys_of(table, "cutoff"))
    drawn = table.join(bins.drop_nulls("n"), ["panel", "series"], "semi", maintain_order="left")

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        rate, risk = (
            (pl.col("tp") + pl.col("fn")) / pl.sum_horizontal("tp", "fp", "fn", "tn"),
            pl.col("cutoff"),
        )
        own = own.select("series", "cutoff", "net_benefit", rate=rate)
        top = own.select(pl.max("rate")).item() or 1
        heights = alt.Scale(domain=[-top / 5, top * 1.05], nice=False)
        percent, ends = (
            alt.Axis(format="%", tickCount=5),
            alt.Scale(domain=[0, highest], nice=False),
        )
        axes = (
            alt.X("cutoff:Q", title="Threshold probability", axis=percent, scale=ends),
            alt.Y("net_benefit:Q", title="Net benefit", scale=heights),
        )
        every = own.select("rate", "cutoff", net_benefit=(pl.col("rate") - risk) / (1 - risk))
        on_all = alt.Chart(style.data(every.unique(["rate", "cutoff"], maintain_order=True)))
        layers = [
            style.guide([0, highest], [0, 0], axes),
            on_all.mark_line(color=style.INK, strokeWidth=1, clip=True).encode(
                *axes, detail="rate:Q"
            ),
        ]
        if cutoff is not None:
            layers.append(style.cutoff_rule(cutoff, axes[0]))
        own, colour = style.coloured(own.drop("rate"), {name: name for name in own["series"]})
        tips = style.tips(series="Model:", cutoff="Threshold%", net_benefit="Net benefit")
        lines = alt.Chart(style.data(own)).mark_line(strokeWidth=1.8, clip=True)
        layers.append(lines.encode(*axes, colour, detail="series:N", tooltip=tips))
        return alt.LayerChart(layer=layers), []

    notes = ["The grey line acts on every case, and the dashed one on none. Higher is better."]
    notes += [] if cutoff is None else [f"The red line is the cutoff {figure(cutoff)}."]
    return assemble(drawn, panel, "Decision curve", [*notes, *undrawn(bins, "n")])
