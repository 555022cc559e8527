"""A leaderboard in plain sentences."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import counted, describe_group, figure, listing, quote
from polars_eval.metrics.formulas.definition import MetricSpec

#: More groups than this share one sentence.
_GROUPS = 12


def conclusion(board: pl.DataFrame, metric: str) -> str:
    """One group's leaderboard in a plain sentence."""
    scored = board.filter(pl.col("estimate").is_not_null())
    if scored.is_empty():
        return f"No model has a value of {metric}, so none can be called best."
    best = scored.row(0, named=True)
    name, value = quote(best["model"]), f"{metric} {figure(best['estimate'])}"
    tied = scored[1:].filter("tied_with_best")["model"]
    if "no_interval" in best["flags"]:
        text = f"{name} has the best value ({value}), but no test is valid for this metric"
    elif best["tied_with_best"] is None:
        text = f"{name} has the best value ({value}), but there is too little data to test it"
    elif scored.height == 1:
        text = f"{name} has {value}"
    elif len(tied):
        text = f"{name} leads ({value}), but the data cannot tell it from {listing(tied, 5)}"
        ends = (
            scored[1:].filter("tied_with_best").select(pl.col("^difference_(lower|upper)$").abs())
        )
        # With a reference, the differences are from that.
        if best.get("difference") == 0 and (hidden := ends.to_numpy().max(initial=0)) > 0:
            text += f", so a difference of up to {hidden:.2g} could still be hiding"
    else:
        text = f"{name} is best ({value}), ahead of every other model by more than noise"
    if best["beats_naive"] is False:
        text += f", and it does not clearly beat the naive rule ({figure(best['naive'])})"
    if "few_origins" in best["flags"]:
        text += "; with so few origins, that may hold for this period alone"
    elif best["method"] == "shared_shocks" and (len(tied) or best["beats_naive"] is False):
        text += "; these origins cover too little time to say more of future dates"
    if unscored := board.height - scored.height:
        text += f"; {counted(unscored, 'model')} could not be scored"
    return f"{text}."


def ranked(board: pl.DataFrame, metric: MetricSpec) -> list[Any]:
    """The models by their mean over the groups, best first."""
    merit = metric.definition.scale.merit(pl.col("estimate")).mean()
    means = board.group_by("model", maintain_order=True).agg(merit=merit)
    means = means.sort("merit", descending=True, nulls_last=True, maintain_order=True)
    return means["model"].to_list()


def conclusions(board: pl.DataFrame, metric: MetricSpec) -> list[str]:
    groups = board.columns[: board.columns.index("model")]
    if not groups or board["estimate"].count() == 0:
        return [conclusion(board, metric.name)]
    boards = [part for _, part in board.group_by(map(named, groups), maintain_order=True)]
    if len(boards) > _GROUPS:
        best = ranked(board, metric)[0]
        tied = board.filter(pl.col("model").eq_missing(best))["tied_with_best"].sum()
        return [
            f"{quote(best)} has the best mean {metric.name} over {len(boards):,} groups, "
            f"and is best or tied with the best in {tied:,} of them."
        ]
    names = (describe_group(each[:, : len(groups)].row(0, named=True)) for each in boards)
    return [
        f"{name}: {conclusion(each, metric.name)}" for name, each in zip(names, boards, strict=True)
    ]
