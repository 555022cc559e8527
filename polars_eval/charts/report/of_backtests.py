"""The report of a backtest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from polars_eval.charts.report import tables
from polars_eval.charts.report.answer import Ranking
from polars_eval.charts.report.page import Page
from polars_eval.charts.report.parts import Finding, Section, Table, Text
from polars_eval.core.errors import counted, figure, quote
from polars_eval.metrics.formulas.definition import MetricSpec

_AVERAGED = (
    "Each metric is taken for each series and origin, and then averaged, so it may differ from "
    "that of all rows together."
)


def _faults(boards: pl.DataFrame, metrics: Sequence[MetricSpec], best: Any) -> Iterator[Finding]:
    """Of the best model, by the other metrics."""
    for metric in metrics[1:]:
        own = boards.filter(pl.col("model").eq_missing(best), metric=metric.name)
        scale, row = metric.definition.scale, own.row(0, named=True) if own.height == 1 else {}
        if row.get("lower") is None:
            continue
        text = f"{quote(best)} has {metric.name} {figure(row['estimate'], digits=3)}"
        if scale.has_target and not row["lower"] <= scale.target <= row["upper"]:
            text += f", which should be {scale.target:g}."
            if metric.definition.name == "coverage":
                text += (
                    f" Its ranges are too {'wide' if row['estimate'] > scale.target else 'narrow'}."
                )
            yield Finding("caution", text)
        elif row["tied_with_best"] is False:
            yield Finding("caution", f"{text}, and by that another model is better.")


def page(
    boards: pl.DataFrame,
    metrics: Sequence[MetricSpec],
    sizes: tuple[int, int, int],
    level: float,
    allowed: frozenset[str],
    own: Sequence[Section],
) -> Page:
    """The first metric ranks the models. `sizes` are the series, the origins and the forecasts."""
    series, origins, rows = sizes
    board = boards.filter(metric=metrics[0].name).drop("metric")
    season = board["season"].max()
    naive = "repeating the last value" if season in (None, 1) else "repeating the last season"
    sample = f"{series:,} series, forecast from {counted(origins, 'origin')}"
    ranking = Ranking(board, metrics[0], level, sample, naive)
    first = tables.leaderboard(ranking, "series and origins", {"skill": "gain on naive rule"})
    keys = boards.columns[: boards.columns.index("model") + 1]
    others = boards.filter(pl.col("metric") != metrics[0].name)
    headings = {"estimate": "value", "lower": "from", "upper": "to"}
    shown = tables.headed(
        others, keys, headings | {"tied_with_best": "tied with best", "flags": "flags"}
    )
    note = Text(_AVERAGED, "quiet")
    best = board["model"][0] if board.height else None
    faults = list(_faults(boards, metrics, best))
    rest = Section(
        "Other metrics", [Table(shown, len(keys)), note] if others.height else [], faults
    )
    flags = tables.flags(pl.DataFrame({"flag": []}), [first, rest], allowed, best)
    method = [
        ("Ranked by", tables.meaning(metrics[0])),
        ("Forecasts", f"{rows:,}, of {sample}"),
        ("Season", "none, without history" if season is None else f"{season!s} steps"),
        ("Test", f"a paired test that allows for series moving together, at {level * 100:g}%"),
    ]
    return Page(ranking.answer(), [first, rest, flags, *own], method)
