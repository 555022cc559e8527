"""Curves of a summary."""

from __future__ import annotations

from polars_eval.charts import ranking, roc
from polars_eval.charts.layout import ChartLayout, keys_of, unchecked
from polars_eval.charts.style import Chart
from polars_eval.scoring.guards import Policy
from polars_eval.storage.summaries.results import paths
from polars_eval.storage.summaries.state import SummaryState


@unchecked
def chart(part: SummaryState, shape: str, facets: list[str], policy: Policy) -> Chart:
    plan = part.plan
    table = paths(part, shape, ranking.POINTS, policy, ranking.SHAPES[shape][1])
    plan.reserve(ranking.TRACED)
    table = table.select(*plan.named_groups(), *ranking.TRACED)
    layout = ChartLayout([], facets, plan.models[0].predicted.name)
    traced = ranking.Traced(shape, layout.label(table, keys_of(table, "value")))
    return roc.draw_roc(traced) if shape == "roc" else ranking.draw(traced)
