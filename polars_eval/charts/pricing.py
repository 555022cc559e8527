"""Charts of rows in the order of their predictions: the Lorenz curve, lift and double lift."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses.calibration_curve import FIGURES, Binner, binned, by_quantile
from polars_eval.analyses.cutoff_path import per_class
from polars_eval.charts import style
from polars_eval.charts.layout import ChartLayout, assemble, eager, keys_of, unchecked, undrawn
from polars_eval.charts.style import RATE, Chart
from polars_eval.core.errors import InputError, printable
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.metrics.catalog import built_in, unlisted
from polars_eval.metrics.families.bins import bin_count
from polars_eval.metrics.families.expectations import Expectations
from polars_eval.metrics.formulas.rules import out_of_domain
from polars_eval.metrics.statistics.base import Groups
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import Plan, is_wide, make_plan

_POINTS = 200
_NOT_POSITIVE = out_of_domain(
    "predicted",
    lambda x: x.predicted <= 0,
    "is not positive",
    "Double lift orders the rows by the ratio of two predictions: filter those rows out.",
)


def _bins(
    frame: Any, source: Source, plan: Plan, layout: ChartLayout, policy: Policy, binner: Binner
) -> pl.DataFrame:
    """Labelled, from the lowest bin up, with `FIGURES`."""
    table = eager(binned(frame, source, plan, policy, binner))
    table = layout.label(table, keys_of(table, "bin predicted"))
    return table.rename({f"bin {name}": name for name in FIGURES})


def lorenz(
    frame: Any,
    actual: Any,
    predicted: Any,
    layout: ChartLayout,
    policy: Policy,
    options: dict[str, Any],
) -> Chart:
    source = Source(frame, layout.by, allow=policy.allow)
    plan = make_plan(source, actual, predicted, [built_in("lorenz_gini").with_shared(options)])
    table = _bins(frame, source, plan, layout, policy, by_quantile(_POINTS))
    percent, of = (
        alt.Axis(format="%", tickCount=5),
        "exposure" if options.get("weight") is not None else "cases",
    )
    axes = (
        alt.X(
            "share:Q", title=f"Share of {of}, highest predictions first", scale=RATE, axis=percent
        ),
        alt.Y("gain:Q", title="Share of the actual amount", scale=RATE, axis=percent),
    )

    def panel(bins: pl.DataFrame) -> tuple[Any, list[str]]:
        ranked = bins.unique("series", maintain_order=True).sort("value", descending=True)
        labels = {name: f"{name} ({value:.3f})" for name, value in ranked["series", "value"].rows()}
        sums = {"share": pl.col("weight"), "gain": pl.col("weight") * pl.col("observed")}
        points = bins.reverse().select(
            "series", **{k: (v.cum_sum() / v.sum()).over("series") for k, v in sums.items()}
        )
        points = pl.concat([ranked.select("series", share=0.0, gain=0.0), points])
        points, colour = style.coloured(points, labels, "Normalized Gini")
        tips = style.tips(series="Model:", share=f"Of the {of}%", gain="Of the amount%")
        line = alt.Chart(style.data(points)).mark_line(strokeWidth=1.8)
        line = line.encode(*axes, colour, detail="series:N", tooltip=tips)
        return alt.LayerChart(layer=[style.guide([0, 1], [0, 1], axes), line]), []

    notes = ["The dashed line is a random order.", *undrawn(table, "value")]
    return assemble(table.drop_nulls("value"), panel, "Lorenz curve", notes)


def _beside_actual(bins: pl.DataFrame, title: str) -> alt.LayerChart:
    """Bars for the actual mean of each bin, and a line for each model's."""
    bins = bins.with_columns(place=pl.int_range(1, pl.len() + 1).over("series"))
    x = alt.X("place:O", title=title, axis=alt.Axis(labelAngle=0))
    tips = style.tips(observed="Actual", predicted="Predicted", n="Rows")
    shown = bins.select("series", "place", "observed", "predicted", "n")
    bars = alt.Chart(style.data(shown.unique("place", maintain_order=True)))
    bars = bars.mark_bar(color="#D5D5D5").encode(x, alt.Y("observed:Q", title="Mean"), tooltip=tips)
    shown, colour = style.coloured(shown, {name: name for name in shown["series"]})
    lines = alt.Chart(style.data(shown)).mark_line(point=True)
    lines = lines.encode(x, alt.Y("predicted:Q"), colour, tooltip=tips)
    return alt.LayerChart(layer=[bars, lines], width=300)


@unchecked
def lift(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    bins: int = 10,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """The actual and the predicted mean in `bins` of equal weight, from the lowest predictions up.

    It takes amounts or probabilities, and draws a panel for each group.
    """
    layout = ChartLayout.of(frame, predicted, by, facet, split=True)
    source, binner = Source(frame, layout.by, allow=allow), by_quantile(bin_count(bins, "quantile"))
    guards = unlisted("lift", Expectations, lambda x: x.total, options)
    plan = per_class(make_plan(source, actual, predicted, [guards]))
    table = _bins(frame, source, plan, layout, Policy.of(guard, allow), binner)

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        return _beside_actual(own, "Bin of the predictions, lowest first"), []

    notes = ["Bars are what happened, and the line what was predicted.", *undrawn(table, "n")]
    return assemble(table.drop_nulls("n"), panel, "Lift", notes, shared="y")


@unchecked
def double_lift(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    bins: int = 10,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Two models where they disagree: their means and the actual one, in `bins` of their ratio.

    `predicted` is a list of two columns. The better model follows the bars.
    """
    layout = ChartLayout.of(frame, predicted, by, facet)
    layout = replace(layout, facets=[key.name for key in Source(frame, layout.by).keys])
    source, count = Source(frame, layout.by, allow=allow), bin_count(bins, "quantile")
    guards = unlisted(
        "double_lift", Expectations, lambda x: x.total, options, rules=[_NOT_POSITIVE]
    )
    plan = make_plan(source, actual, predicted, [guards])
    if not is_wide(predicted) or len(plan.models) != 2:
        raise InputError(
            'double_lift sets two models side by side. Give predicted as ["new", "old"], after a '
            "pivot if the frame is long."
        )
    first, second = (each.inputs for each in plan.every_metric)

    def binner(groups: Groups, x: Any) -> pl.LazyFrame:
        both = groups.rows.filter(True, *(m.used for m in (first, second) if m.used is not None))
        return by_quantile(count, first.predicted / second.predicted)(replace(groups, rows=both), x)

    table = _bins(frame, source, plan, layout, Policy.of(guard, allow), binner)
    ratio = " / ".join(printable(model.label) for model in plan.models)

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        return _beside_actual(own, f"Bin of {ratio}, lowest first"), []

    notes = ["Bars are what happened. The better model follows them.", *undrawn(table, "n")]
    drawn = table.filter(pl.col("n").null_count().over("panel") == 0)
    return assemble(drawn, panel, "Double lift", notes)
