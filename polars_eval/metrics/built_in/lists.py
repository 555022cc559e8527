"""Metrics of one ranked list. Those asked for together share one sort.

Name the query in `per`; or give each row as a query, with lists of items in both columns.
"""

from __future__ import annotations

from typing import Any, Literal

import polars as pl

from polars_eval.core.errors import need_choice, need_count
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.relevance import Relevance

_OF_A_LIST: dict[str, Any] = {"range": (0, 1), "ranks_list": True}


def _depth(top: int | None) -> float | None:
    return None if top is None else float(need_count("top", top))


@define(
    "relevance",
    "higher",
    **_OF_A_LIST,
    notation="sum(gain / log₂(1 + place)), over its best value",
    elsewhere=("ndcg_score", ""),
    example=(0.6433, {}),
)
def ndcg(
    x: Relevance, *, top: int | None = None, gain: Literal["linear", "exponential"] = "linear"
) -> pl.Expr:
    """Normalised discounted cumulative gain of one ranked list, down to place `top`.

    `actual` is each item's relevance; name the query in `per` or `by`. The gain is that grade, or
    2 to its power less 1. Tied items share their places. It is undefined when nothing is relevant.
    """
    need_choice("gain", gain, ["linear", "exponential"])
    return x.ranked(gain, _depth(top))


@define(
    "relevance",
    "higher",
    **_OF_A_LIST,
    notation="relevant items in the top / all relevant items",
    example=(0.5, {"top": 2}),
)
def recall_at(x: Relevance, *, top: int | None = None) -> pl.Expr:
    """The share of a list's relevant items that are among its `top`.

    Choose it for a stage that finds candidates. It is undefined when nothing is relevant.
    """
    return x.ranked("recall", _depth(top))


@define(
    "relevance",
    "higher",
    **_OF_A_LIST,
    notation="1 if the top has a relevant item, else 0",
    example=(1.0, {"top": 2}),
)
def hit_rate(x: Relevance, *, top: int | None = None) -> pl.Expr:
    """Whether any relevant item is among a list's `top`; over queries, how often one is."""
    return x.ranked("hit", _depth(top))


@define(
    "relevance",
    "higher",
    **_OF_A_LIST,
    notation="1 / place of the first relevant item",
    example=(0.5, {}),
)
def reciprocal_rank(x: Relevance, *, top: int | None = None) -> pl.Expr:
    """One over the place of a list's first relevant item, or 0 with none in its `top`.

    Choose it where one good answer is enough. Its mean over queries is MRR.
    """
    return x.ranked("reciprocal_rank", _depth(top))


@define(
    "relevance",
    "higher",
    **_OF_A_LIST,
    notation="sum(precision at each relevant item in the top) / all relevant items",
    example=(0.5, {}),
)
def average_precision_at(x: Relevance, *, top: int | None = None) -> pl.Expr:
    """The mean precision at a list's relevant items, where those past its `top` count as 0.

    Its mean over queries is trec_eval's MAP. It is undefined when nothing is relevant.
    """
    return x.ranked("average_precision", _depth(top))
