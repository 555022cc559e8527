"""Means of what was worked out for each row elsewhere."""

from __future__ import annotations

import polars as pl

from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.marks import Marks


@define("marks", "higher", notation="mean(p)", example=(3.5, {}))
def mean_score(x: Marks) -> pl.Expr:
    """The mean of a mark for each row, where higher is better.

    Choose it for a judge's marks, or pass and fail. It needs no `actual`.
    """
    return x.mean_mark


@define("marks", "lower", notation="mean(p)", example=(3.5, {}))
def mean_loss(x: Marks) -> pl.Expr:
    """The mean of a loss for each row, where lower is better.

    Choose it for a cost, a latency, or a loss of your own. It needs no `actual`.
    """
    return x.mean_mark
