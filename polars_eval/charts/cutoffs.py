"""What each cutoff gains and costs, with a slider."""

from __future__ import annotations

import itertools
import math
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses.curves import roc_curve
from polars_eval.analyses.cutoffs import best_cutoff, cutoff_table
from polars_eval.charts import style
from polars_eval.charts.classes import matrix, with_rates
from polars_eval.charts.layout import ChartLayout, assemble, eager, keys_of, unchecked, undrawn
from polars_eval.charts.style import RATE, Chart
from polars_eval.core.errors import cutoff_figure, figure, need_number
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.metrics.catalog import IntoMetric, metric

_RATES = {"sensitivity": [1, 0], "specificity": [6, 3], "precision": [2, 2]}
_CELLS = {"tn": (0, 0), "fp": (0, 1), "fn": (1, 0), "tp": (1, 1)}
_CLASSES = ["negative", "positive"]
_WIDTH = 380
#: Cutoffs within this share of a step are one.
_SAME = 1e-4
_SLIDERS = itertools.count()


def _grid(scores: pl.Series) -> tuple[list[float], float]:
    """Round cutoffs that span the scores, and their step."""
    ends: list[float] = scores.filter(scores.is_finite()).sort().to_list() or [0.0]
    span = ends[-1] - ends[0] or abs(ends[0]) or 1.0
    power = math.floor(math.log10(span / 200))
    step = next(size for size in (1, 2, 5, 10) if span / (size * 10.0**power) <= 200)
    first, last = (math.floor(end / (step * 10.0**power)) for end in (ends[0], ends[-1]))
    return [float(f"{i * step}e{power}") for i in range(first, last + 2)], float(f"{step}e{power}")


def _panel(
    table: pl.DataFrame,
    best: dict[str, Any],
    name: str,
    step: float,
    handle: str,
    own: float | None,
) -> tuple[Any, list[str]]:
    ends = alt.Scale(domain=[table["cutoff"][0], table["cutoff"][-1]], nice=False, zero=False)
    x = alt.X("cutoff:Q", title="Cutoff", scale=ends)
    colour = style.colours([table["series"][0]])[table["series"][0]]
    moved = alt.Chart(pl.DataFrame({"one": [1]})).transform_calculate(cutoff=handle)
    rules = [moved.mark_rule(color=style.INK, strokeWidth=1.5).encode(x)]
    rules += [] if own is None else [style.cutoff_rule(own, x)]

    long = table.unpivot(list(_RATES), index="cutoff", variable_name="rate")
    dashes = alt.Scale(domain=list(_RATES), range=list(_RATES.values()))
    rates = alt.Chart(style.data(long)).mark_line(color=colour, strokeWidth=1.8)
    rates = rates.encode(
        x,
        alt.Y("value:Q", title="Rate", scale=RATE, axis=alt.Axis(format="%", tickCount=5)),
        alt.StrokeDash(
            "rate:N",
            scale=dashes,
            legend=alt.Legend(title=None, orient="top", symbolStrokeColor=colour, symbolSize=400),
        ),
        tooltip=style.tips(rate="Rate:", cutoff="Cutoff", value="Value%"),
    )
    y = alt.Y("value:Q", title="Cost per case" if name == "cost" else style.plain(name))
    tips = style.tips(cutoff="Cutoff", value=name)
    line = alt.Chart(style.data(table.select("cutoff", value=name))).mark_line(color=colour)
    place = min(best["cutoff"], table["cutoff"][-1])
    spot = alt.Chart(pl.DataFrame({"cutoff": [place], "value": [best[name]]}))
    marked = spot.mark_point(
        color=colour,
        filled=True,
        size=170,
        opacity=1,
        stroke="black",
        strokeWidth=1,
        shape="diamond",
    )
    objective = [each.encode(x, y, tooltip=tips) for each in (line, marked)]

    cells = table.unpivot(list(_CELLS), index="cutoff", variable_name="cell", value_name="count")
    sides = (
        pl.col("cell").replace({cell: _CLASSES[at[i]] for cell, at in _CELLS.items()}).alias(side)
        for i, side in enumerate(["actual", "predicted"])
    )
    cells = with_rates(cells.with_columns(sides), "cutoff").drop("cell")
    chosen = alt.Chart(style.data(cells, exact=True)).transform_filter(
        f"abs(datum.cutoff - {handle}) < {step * _SAME!r}"
    )
    curves = alt.VConcatChart(
        resolve=alt.Resolve(scale={"strokeDash": "independent"}),
        vconcat=[
            alt.LayerChart(layer=[rates, *rules], width=_WIDTH, height=170),
            alt.LayerChart(layer=[*objective, *rules], width=_WIDTH, height=100),
        ],
    )
    where = (
        f"at {cutoff_figure(best['cutoff'])}"
        if math.isfinite(best["cutoff"])
        else "by calling nothing positive"
    )
    sentence = f"The best {name}, {figure(best[name])}, comes {where} (the diamond)."
    return alt.HConcatChart(hconcat=[curves, matrix(chosen, _CLASSES)]), [sentence]


@unchecked
def cutoffs(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    objective: IntoMetric = "cost",
    cutoff: float | None = None,
    by: Columns | None = None,
    facet: Columns | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Sensitivity, specificity, precision and the `objective` against the cutoff, for each group.

    The best cutoff is marked, and a slider updates the confusion matrix. It starts at `cutoff`, or
    else at the best. Other keywords, such as `cost_fn` or `at_least`, are those of `best_cutoff`.
    """
    layout, chosen = ChartLayout.of(frame, predicted, by, facet, split=True), metric(objective)
    inputs = (frame, actual, predicted)
    best = eager(
        best_cutoff(
            *inputs,
            objective=chosen,
            by=layout.by,
            guard=guard,
            allow=allow,
            **{"fold": False, **options},
        )
    )
    best = layout.label(best, keys_of(best, "cutoff"))
    options = {k: v for k, v in options.items() if k not in ("at_least", "at_most", "fold")}
    shared = {k: options[k] for k in ("weight", "positive", "missing") if k in options}
    scores = eager(roc_curve(*inputs, by=layout.by, max_points=50, guard="quiet", **shared))[
        "cutoff"
    ]
    marked = [] if cutoff is None else [need_number("cutoff", cutoff)]
    spanned = pl.concat([scores, best["cutoff"], pl.Series(marked, dtype=pl.Float64)])
    grid, step = _grid(spanned.drop_nulls())
    marked = marked or best["cutoff"].drop_nulls().clip(None, grid[-1]).head(1).to_list()
    others = (each for each in grid if all(abs(each - own) >= step * _SAME for own in marked))
    points = sorted([*others, *marked])
    metrics: list[IntoMetric] = [chosen, *(name for name in _RATES if name != chosen.name)]
    table = eager(
        cutoff_table(
            *inputs, cutoffs=points, metrics=metrics, by=layout.by, guard="quiet", **options
        )
    )
    table = layout.label(table, keys_of(table, "cutoff"))
    found = {row["panel"]: row for row in best.drop_nulls("cutoff").iter_rows(named=True)}

    # Charts that stand side by side share one space of names.
    slider = f"slider{next(_SLIDERS)}"

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        return _panel(own, found[own["panel"][0]], chosen.name, step, slider, cutoff)

    notes = ["The matrix has the counts at the grey line.", *undrawn(best, "cutoff")]
    notes[0] += "" if cutoff is None else f" The red line is the cutoff {cutoff_figure(cutoff)}."
    drawn = table.filter(pl.col("panel").is_in(list(found)))
    chart = assemble(drawn, panel, "Choosing a cutoff", notes, columns=1)
    if found:
        handle = alt.binding_range(min=grid[0], max=grid[-1], step=step, name="Cutoff ")
        chart.params = [alt.VariableParameter(name=slider, value=marked[0], bind=handle)]
    return chart
