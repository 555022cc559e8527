"""The ROC chart: cutoffs, operating points, bands and folds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses import cutoffs
from polars_eval.analyses.roc_band import over_folds, roc_band
from polars_eval.charts import style
from polars_eval.charts.layout import ChartLayout, assemble, eager, keys_of, unchecked, undrawn
from polars_eval.charts.ranking import AXES, Traced, at_cutoff, trace
from polars_eval.charts.style import Chart
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, cutoff_figure, figure
from polars_eval.core.source import as_list
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.core.wording import option
from polars_eval.inference.study import need_level
from polars_eval.scoring.guards import Policy

_SENTENCES = 4


def _cutoff_labels(traced: Traced, groups: pl.DataFrame) -> list[alt.Chart]:
    """Along the best curve, at even steps of its length."""
    best = traced.points(groups.sort("value").tail(1)).filter(pl.col("cutoff").is_finite())
    along = (pl.col("fpr") + pl.col("tpr")) / 2
    spots = pl.concat(
        best.sort((along - step).abs()).head(1) for step in (0.15, 0.3, 0.45, 0.6, 0.78)
    )
    spots = spots.filter(along.is_between(0.05, 0.9)).unique("cutoff", maintain_order=True)
    texts = pl.Series([figure(cutoff, digits=3) for cutoff in spots["cutoff"]], dtype=pl.String)
    # Above and to the left of the best curve there is nothing, unless that is off the chart.
    room = (pl.col("fpr") > 0.12) & (pl.col("tpr") < 0.95)
    spots, layers = spots.select("fpr", "tpr", text=texts, room=room), []
    for part in spots.partition_by("room"):
        placed, offset = (
            alt.Chart(part).encode(*traced.axes, text="text:N"),
            -5 if part["room"][0] else 6,
        )
        text: dict[str, Any] = {
            "align": "right" if offset < 0 else "left",
            "dx": offset,
            "dy": offset,
            "fontSize": 10,
        }
        halo = placed.mark_text(stroke="white", strokeWidth=3, strokeOpacity=0.8, **text)
        dot = alt.Chart(part).mark_circle(color=style.INK, size=16, opacity=1).encode(*traced.axes)
        layers += [dot, halo, placed.mark_text(color="#555555", **text)]
    return layers


def _band(traced: Traced, spread: pl.DataFrame, labels: Mapping[str, str]) -> alt.Chart:
    """Only behind the first few curves: more would hide each other."""
    few = spread.filter(pl.col("series").is_in(list(labels)[:4]))
    table, colour = style.coloured(few.select("series", "fpr", "upper", tpr="lower"), labels, "AUC")
    area: alt.Chart = alt.Chart(style.data(table)).mark_area(opacity=0.13)
    return area.encode(*traced.axes, colour, y2="upper:Q")


def _fold_panel(traced: Traced, groups: pl.DataFrame) -> list[alt.Chart]:
    value = pl.col("value")
    areas = groups.group_by("series").agg(mean=value.mean(), sd=value.std().fill_null(0))
    ranked = areas.sort("mean", "series", descending=[True, False]).rows()
    labels = {name: f"{name} ({mean:.3f} ± {sd:.3f})" for name, mean, sd in ranked}
    means = pl.concat(
        over_folds([traced.points(fold) for fold in own.iter_slices(1)]).with_columns(
            series=pl.lit(own["series"][0])
        )
        for own in groups.partition_by("series")
    )
    chance = style.guide([0, 1], [0, 1], traced.axes)
    return [chance, _band(traced, means, labels), traced.lines(means, labels)]


def _operating(
    traced: Traced, found: pl.DataFrame, labels: Mapping[str, str]
) -> tuple[alt.Chart, list[str]]:
    found = found.filter(pl.col("series").is_in(list(labels)))
    found = found.sort(pl.col("series").replace_strict({n: i for i, n in enumerate(labels)}))
    marks = found.select("series", "cutoff", fpr=1 - pl.col("specificity"), tpr="sensitivity")
    sentences = [
        f"{name}: no cutoff meets the limits."
        if cutoff is None
        else f"{name}: {tpr:.0%} sensitivity costs {fpr:.0%} false positives "
        f"(cutoff {cutoff_figure(cutoff)})."
        for name, cutoff, fpr, tpr in marks.head(_SENTENCES).rows()
    ]
    table, colour = style.coloured(marks.drop_nulls(), labels, "AUC")
    tips = style.tips(series="Model:", cutoff="Cutoff", tpr="Sensitivity%", fpr=f"{AXES['fpr']}%")
    point = alt.Chart(style.data(table)).mark_circle(size=90, opacity=1, stroke="white")
    return point.encode(*traced.axes, colour, tooltip=tips), sentences


def draw_roc(
    traced: Traced,
    *,
    folded: bool = False,
    band: pl.DataFrame | None = None,
    level: float = 0.95,
    operating: pl.DataFrame | None = None,
) -> Chart:
    # A mean over the other folds would hide the undefined one.
    drawn = traced.groups.filter(pl.col("value").null_count().over("panel", "series") == 0)

    def panel(groups: pl.DataFrame) -> tuple[Any, list[str]]:
        if folded:
            return alt.LayerChart(layer=_fold_panel(traced, groups)), []
        numbers = _cutoff_labels(traced, groups)
        layers, sentences = [*traced.panel(groups), *numbers], list[str]()
        labels = traced.labels(groups)
        if band is not None:
            layers.insert(0, _band(traced, band.filter(panel=groups["panel"][0]), labels))
        if operating is not None:
            marks, sentences = _operating(
                traced, operating.filter(panel=groups["panel"][0]), labels
            )
            layers.insert(len(layers) - len(numbers), marks)
        return alt.LayerChart(layer=layers), sentences

    notes = ["Numbers along the best curve are cutoffs."]
    if folded:
        notes = ["Means over the folds; shading is one standard deviation."]
    elif band is not None:
        notes[0] += f" Shading is a pointwise {level * 100:g}% band."
    return assemble(drawn, panel, "ROC curve", [*notes, *undrawn(traced.groups, "value")])


@unchecked
def roc(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    facet: Columns | None = None,
    band: bool = False,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    cutoff: float | None = None,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """ROC curves, with AUC in the legend and cutoffs along the best one.

    `cutoff`, `at_least={"sensitivity": 0.85}` or `at_most={"false_positive_rate": 0.2}` marks that
    operating point. `band` adds a pointwise band at `level`, under the design. With `fold`, it
    draws the mean curve and its spread. Class probabilities give a curve for each class.
    """
    fold = design.fold
    if fold is not None and (band or at_least or at_most or cutoff is not None):
        raise InputError(
            "A cutoff or a band cannot take fold: the chart then shows means. Leave one out."
        )
    if cutoff is not None and (at_least or at_most):
        raise InputError("A chart marks a cutoff, or the point that meets limits. Leave one out.")
    if not band:
        parts = "cluster per per_weight order_by horizon weight_kind"
        design.refuse("The ROC chart", parts, f"that is for its band. Pass {option('band', True)}.")
    layout, operating = ChartLayout.of(frame, predicted, by, facet), None
    shared = {"guard": guard, "allow": allow, **options}
    traced = trace(frame, "roc", actual, predicted, layout, shared, as_list(fold))
    if cutoff is not None:
        operating = at_cutoff(frame, actual, predicted, layout, cutoff, options).with_columns(
            sensitivity=pl.col("tp") / pl.col("positives"),
            specificity=pl.col("tn") / pl.col("negatives"),
        )
    if at_least or at_most:
        limits: dict[str, Any] = {"at_least": at_least, "at_most": at_most, **options}
        objective = (
            "specificity" if {"sensitivity", "recall"} & set(at_least or ()) else "sensitivity"
        )
        found = eager(
            cutoffs.best_cutoff(
                frame,
                actual,
                predicted,
                objective=objective,
                by=layout.by,
                fold=False,
                guard="quiet",
                allow=allow,
                **limits,
            )
        )
        operating = layout.label(found, keys_of(found, "cutoff"))
    spread = None
    if band:
        level, policy = need_level(level), Policy.of(guard, allow)
        spread = roc_band(frame, actual, predicted, layout.by, design, level, policy, options)
        spread = layout.label(spread, keys_of(spread, "fpr"))
    return draw_roc(traced, folded=fold is not None, band=spread, level=level, operating=operating)
