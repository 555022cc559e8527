"""Means of what was worked out for each row elsewhere."""

from __future__ import annotations

import math

import polars as pl

from polars_eval.core.errors import need_count
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.formulas.rules import BuiltIn, out_of_domain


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


def _too_few(x: Marks) -> pl.Expr:
    top: int = x.options.get("top", 1)
    return x.total < top


@define(
    "marks",
    "higher",
    range=(0, 1),
    rules=[
        out_of_domain(
            "predicted",
            lambda x: (x.predicted != 0) & (x.predicted != 1),
            "is neither a pass nor a failure",
            "Give it as true and false, or 1 and 0.",
        ),
        BuiltIn(
            "out_of_domain",
            group=_too_few,
            derived=True,
            cause="has fewer samples than top, in {rows}",
            fix="Draw more samples of each question, or lower top.",
        ),
    ],
    is_of_one_question=True,
    notation="1 − C(failures, top) / C(samples, top)",
)
def pass_at(x: Marks, *, top: int = 1) -> pl.Expr:
    """The chance that at least one of `top` samples of a question passes, without bias.

    Choose it for generated code or answers, with the question as `per`. It needs no `actual`.
    """
    samples, failures = x.total, x.total - x.sum(x.predicted, "mark")
    # The chance that every one fails, drawn without putting any back (Chen et al. 2021).
    draws = [(failures - i).clip(0) / (samples - i) for i in range(need_count("top", top, 1, 1000))]
    while len(draws) > 1:
        draws = [math.prod(draws[i + 1 : i + 8], start=draws[i]) for i in range(0, len(draws), 8)]
    return 1 - draws[0]
