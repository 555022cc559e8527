"""Charts that set models side by side: overall, by fold, by segment, and train against holdout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import altair as alt
import polars as pl

from polars_eval.analyses import compare as comparing
from polars_eval.analyses import overfit as overfitting
from polars_eval.analyses.conclusions import conclusion
from polars_eval.analyses.interval import interval
from polars_eval.analyses.tasks import FILLS, OverTasks
from polars_eval.charts import style
from polars_eval.charts.axes import WIDTH, metric_of, title_of, x_of, y_of
from polars_eval.charts.layout import (
    ChartLayout,
    assemble,
    eager,
    in_words,
    keys_of,
    names_of,
    unchecked,
    undrawn,
)
from polars_eval.charts.style import Chart
from polars_eval.core.columns import as_expr
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import (
    Aggregate,
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Predictions,
    Task,
)
from polars_eval.inference.estimates import Method
from polars_eval.inference.study import RESAMPLES
from polars_eval.metrics.catalog import IntoMetric, for_users
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose_ranking, metric_options
from polars_eval.scoring.score import score

_RANKS = (
    pl.when(pl.col("rank_lower") == pl.col("rank_upper"))
    .then(pl.format("{}", "rank"))
    .otherwise(pl.format("{} to {}", "rank_lower", "rank_upper"))
    .fill_null("")
)


def _best_first(table: pl.DataFrame, field: str, metric: MetricSpec) -> dict[str, str]:
    merit = metric.definition.scale.merit(pl.col(field)).mean()
    ranked = (
        table.group_by("series").agg(merit=merit).sort("merit", "series", descending=[True, False])
    )
    return {name: name for name in ranked["series"]}


def draw_board(board: pl.DataFrame, metric: MetricSpec, level: float = 0.95) -> Chart:
    keys = [*keys_of(board, "model"), "model"]
    table = ChartLayout([], keys[:-1], "").label(board, keys).with_columns(model=board["model"])
    x = x_of("estimate", metric)

    def by_tie(tied: float, other: float) -> Any:
        return alt.when(alt.datum.tied).then(alt.value(tied)).otherwise(alt.value(other))

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        shown = own.drop_nulls("estimate").select(
            "series",
            "estimate",
            "lower",
            "upper",
            tied=pl.col("tied_with_best").fill_null(True),
            ranks=_RANKS,
        )
        names = shown["series"].to_list()
        shown, colour = style.coloured(shown, dict(zip(names, names, strict=True)), legend=False)
        tips = style.tips(
            series="Model:",
            estimate=metric.name,
            lower="From",
            upper="To",
            tied="Tied with the best:",
        )
        base = alt.Chart(style.data(shown)).encode(y_of("series", names), colour, tooltip=tips)
        inside = alt.Fill("legend:N", scale=colour["scale"], legend=None)
        fill = alt.when(alt.datum.tied).then(inside).otherwise(alt.value("white"))
        layers = [
            base.mark_rule().encode(
                x_of("lower", metric), x2="upper:Q", strokeWidth=by_tie(3.5, 1)
            ),
            base.mark_point(opacity=1).encode(x, fill=fill, size=by_tie(110, 45)),
        ]
        if len(names) > 2:
            ranks = base.mark_text(align="left", x="width", dx=6, fontSize=10)
            layers.append(ranks.encode(text="ranks:N", color=alt.value(style.INK)))
        if (naive := own["naive"].max()) is not None:
            rule = alt.Chart(pl.DataFrame({"estimate": [naive], "text": ["naive rule"]})).encode(x)
            label = rule.mark_text(color=style.INK, baseline="bottom", y=-2, fontSize=10)
            layers += [
                rule.mark_rule(color=style.INK, strokeDash=[4, 4]),
                label.encode(text="text:N"),
            ]
        height = len(names) * (28 if len(names) <= 12 else 16)
        return alt.LayerChart(layer=layers, width=WIDTH, height=height), [
            conclusion(own, metric.name)
        ]

    drawn = table.filter(pl.col("estimate").is_not_null().any().over("panel"))
    notes = [
        f"Bars are {level * 100:g}% intervals. By a paired test, solid points tie with the best."
    ]
    if board["rank"].max() not in (None, 1, 2):
        notes.append("At the right are the ranks that each model could truly have.")
    return assemble(drawn, panel, "Leaderboard", [*notes, *undrawn(table, "estimate")], columns=2)


def draw_standing(board: pl.DataFrame, names: Sequence[Any]) -> Chart:
    """For some models of a leaderboard of many groups: in how many each is best, or tied."""
    tied = board.group_by("model").agg(pl.sum("tied_with_best"), series=in_words(["model"]).first())
    shown = tied.join(
        pl.DataFrame({"model": pl.Series(names, dtype=board.schema["model"])}),
        "model",
        maintain_order="right",
        nulls_equal=True,
    )
    groups = board.n_unique(keys_of(board, "model"))
    x = alt.X(
        "tied_with_best:Q",
        title="Groups",
        scale=alt.Scale(domain=[0, groups]),
        axis=alt.Axis(tickMinStep=1, format="d"),
    )
    bars = alt.Chart(shown.drop("model")).mark_bar(color=style.PALETTE[0])
    title = alt.Title("Where each model is best, or tied with the best", anchor="start")
    layer = bars.encode(x, y_of("series", shown["series"].to_list()))
    return alt.LayerChart(layer=[layer], width=300, height=24 * shown.height, title=title)


@unchecked
def compare(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    facet: Columns | None = None,
    model: IntoColumn | None = "model",
    id: Columns | None = None,
    reference: Any = None,
    aggregate: Aggregate = "mean",
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Method = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """The leaderboard as points and intervals, with a panel for each group.

    Its keywords are those of `compare`.
    """
    given: dict[str, Any] = {
        "model": model,
        "id": id,
        "reference": reference,
        "aggregate": aggregate,
        "design": design,
        "level": level,
        "method": method,
        "resamples": resamples,
        "seed": seed,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    source = Source(frame)
    keys = [*source.expand(by, "by"), *source.expand(facet, "facet")]
    groups = ChartLayout.of(frame, None, None, [k for k in keys if str(k) != str(model)]).by
    board = eager(comparing.compare(frame, actual, predicted, metric=metric, by=groups, **given))
    missing = options.pop("missing", None) if options.get("missing") in FILLS else None
    chosen = choose_ranking(
        source, actual, predicted, metric, task, metric_options(metric, options)
    )
    tasks = OverTasks.of(aggregate, missing, reference)
    return draw_board(board, tasks.metric(chosen) if tasks else chosen, level)


@unchecked
def folds(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    fold: Columns = "fold",
    by: Columns | None = None,
    facet: Columns | None = None,
    **options: Any,
) -> Chart:
    """A line for each model across the folds. Other keywords are those of `score`."""
    layout, names = ChartLayout.of(frame, predicted, by, facet), names_of(fold, "fold")
    chosen = metric_of(frame, actual, predicted, metric, options)
    table = eager(
        score(
            frame,
            actual,
            predicted,
            metrics=for_users(chosen),
            by=[*layout.by, *as_list(fold)],
            **options,
        )
    )
    order = (
        table.select(as_expr(name, "fold") for name in names)
        .unique()
        .sort(pl.all())
        .select(in_words(names, bare=True))
        .to_series()
    )
    keys = [name for name in keys_of(table, "n") if name not in names]
    table = layout.label(
        table.select(
            *(as_expr(key, "by") for key in keys),
            "flags",
            fold=in_words(names, bare=True),
            value=chosen.name,
        ),
        keys,
    )

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        labels = _best_first(own.drop_nulls("value"), "value", chosen)
        shown, colour = style.coloured(own.select("series", "fold", "value"), labels)
        line = alt.Chart(style.data(shown)).mark_line(point=True, strokeWidth=1.5)
        line = line.encode(
            alt.X(
                "fold:N",
                title="Fold",
                scale=alt.Scale(domain=order.to_list()),
                axis=alt.Axis(labelAngle=0, labelOverlap=True),
            ),
            alt.Y("value:Q", title=title_of(chosen), scale=alt.Scale(zero=False, padding=10)),
            colour,
            detail="series:N",
            tooltip=style.tips(series="Model:", fold="Fold:", value=chosen.name),
        )
        return alt.LayerChart(layer=[line], width=WIDTH, height=240), []

    named = table.with_columns(series=pl.format("{}, fold {}", "series", "fold"))
    drawn = table.filter(pl.col("value").is_not_null().any().over("panel", "series"))
    notes = [
        "Lines that rise and fall together show easy and hard folds.",
        *undrawn(named, "value"),
    ]
    return assemble(drawn, panel, "Across the folds", notes, columns=2, shared="y")


@unchecked
def segments(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    segment: Columns = "segment",
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    facet: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Method = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Each model in each `segment`, with intervals. Other keywords are those of `interval`."""
    given: dict[str, Any] = {
        "design": design,
        "level": level,
        "method": method,
        "resamples": resamples,
        "seed": seed,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    layout, names = ChartLayout.of(frame, predicted, by, facet), names_of(segment, "segment")
    chosen = metric_of(frame, actual, predicted, metric, {**options, "task": task})
    groups = [
        *as_list(segment),
        *(each for each in layout.by if names_of(each, "by")[0] not in names),
    ]
    table = eager(interval(frame, actual, predicted, metrics=for_users(chosen), by=groups, **given))
    keys = [name for name in keys_of(table, "metric") if name not in names]
    figures = ["estimate", "lower", "upper", "n"]
    table = layout.label(
        table.select(*keys, *figures, "flags", row=in_words(names, bare=True)), keys
    )

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        labels = _best_first(own, "estimate", chosen)
        shown, colour = style.coloured(own.select("series", "row", *figures), labels)
        tips = style.tips(
            series="Model:",
            row="Segment:",
            estimate=chosen.name,
            lower="From",
            upper="To",
            n="Rows",
        )
        rows = y_of("row", own["row"].to_list(), ", ".join(names))
        rows["scale"].paddingInner = 0.35
        beside = alt.YOffset("series:N", scale=alt.Scale(domain=list(labels)))
        base = alt.Chart(style.data(shown)).encode(rows, colour, beside, tooltip=tips)
        bars = base.mark_rule(strokeWidth=1.5).encode(x_of("lower", chosen), x2="upper:Q")
        dots = base.mark_circle(size=60 if len(labels) <= 8 else 20, opacity=1).encode(
            x_of("estimate", chosen)
        )
        height = own["row"].n_unique() * min(14 * len(labels) + 10, 200)
        return alt.LayerChart(layer=[bars, dots], width=WIDTH, height=height), []

    named = table.with_columns(series=pl.format("{} in {}", "series", "row"))
    notes = [
        f"Bars are {options.get('level', 0.95) * 100:g}% intervals.",
        *undrawn(named, "estimate"),
    ]
    return assemble(table.drop_nulls("estimate"), panel, "By segment", notes, columns=2, shared="x")


@unchecked
def overfit(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    facet: Columns | None = None,
    split: IntoColumn = "split",
    train: Label = "train",
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Method = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Chart:
    """Each model on its training rows and on the holdout. Other keywords are those of `overfit`."""
    given: dict[str, Any] = {
        "split": split,
        "train": train,
        "design": design,
        "level": level,
        "method": method,
        "resamples": resamples,
        "seed": seed,
        "task": task,
        "guard": guard,
        "allow": allow,
        **options,
    }
    layout, chosen = (
        ChartLayout.of(frame, predicted, by, facet),
        metric_of(frame, actual, predicted, metric, {**options, "task": task}),
    )
    table = eager(
        overfitting.overfit(
            frame, actual, predicted, metrics=for_users(chosen), by=layout.by, **given
        )
    )
    keys, (part,) = keys_of(table, "metric"), names_of(split, "split")
    if table[part].n_unique() == 1:
        table, keys = table.drop(part), [name for name in keys if name != part]
    elif part not in layout.facets:
        layout = ChartLayout(layout.by, [*layout.facets, part], layout.only)
    table = layout.label(table, keys)

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        labels = _best_first(own, "holdout", chosen)
        middle = (pl.col("train") + pl.col("holdout")) / 2
        shown = own.select("series", "train", "holdout", "gap", "overfit", middle=middle)
        shown, colour = style.coloured(shown, labels, legend=False)
        tips = style.tips(series="Model:", train="Train", holdout="Holdout", gap="Gap")
        base = alt.Chart(style.data(shown)).encode(
            y_of("series", list(labels)), colour, tooltip=tips
        )
        label = base.transform_filter("datum.overfit").mark_text(text="overfit", dy=-8, fontSize=10)
        layers = [
            base.mark_rule(strokeWidth=1.5).encode(x_of("train", chosen), x2="holdout:Q"),
            base.mark_point(size=70, opacity=1, fill="white").encode(x_of("train", chosen)),
            base.mark_circle(size=110, opacity=1).encode(x_of("holdout", chosen)),
        ]
        if own["overfit"].any():
            layers.append(label.encode(x_of("middle", chosen)))
        return alt.LayerChart(layer=layers, width=WIDTH, height=len(labels) * 28), []

    notes = ['Hollow is training and solid is holdout. "overfit" marks a gap beyond noise.']
    notes += undrawn(table, "gap")
    return assemble(
        table.drop_nulls("gap"), panel, "Train against holdout", notes, columns=2, shared="x"
    )
