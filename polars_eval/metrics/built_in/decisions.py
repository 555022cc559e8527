"""Metrics of what the calls of a model cost."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

import polars as pl

from polars_eval.core import labels
from polars_eval.core.errors import InputError, need_number
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.formulas.counts import ClassConfusion, Confusion
from polars_eval.metrics.formulas.rules import not_negative, out_of_domain


def _prices(x: Labels) -> pl.Expr:
    """Each row's, or null for an error that has none."""
    costs = x.options["costs"]
    if not (
        isinstance(costs, Mapping) and costs and all(isinstance(v, Mapping) for v in costs.values())
    ):
        raise InputError("costs has the form {actual: {predicted: cost}}.")
    classes = list(dict.fromkeys([*costs, *(label for row in costs.values() for label in row)]))
    actual, called = (labels.position(c, classes, "costs") for c in x.labels.values())
    cells = {
        classes.index(a) * len(classes) + classes.index(p): float(need_number("A cost", price, 0))
        for a, row in costs.items()
        for p, price in row.items()
    }
    listed = (actual * len(classes) + called).replace_strict(
        cells, default=None, return_dtype=pl.Float64
    )
    return pl.coalesce(listed, pl.when(x.matches).then(0.0))


@define(
    "labels",
    "lower",
    range=(0, inf),
    columns=["cost_fp", "cost_fn"],
    rules=[
        *(
            not_negative(role, "Give each error's cost relative to the right call, as 0 or more.")
            for role in ("cost_fp", "cost_fn")
        ),
        out_of_domain(
            "predicted",
            lambda x: None if x.options.get("costs") is None else _prices(x).is_null(),
            "makes an error that costs has no price for",
            "Give costs a price for each pair of different classes.",
            label="unpriced",
        ),
    ],
    follows_base_rate=True,
    is_priced=True,
    notation="(cost_fp·FP + cost_fn·FN) / all",
    example=(1.5, {"cost_fp": 1, "cost_fn": 10}),
)
def cost(
    c: Confusion,
    *,
    cost_fp: float | pl.Expr = 1.0,
    cost_fn: float | pl.Expr = 1.0,
    costs: Mapping[Any, Mapping[Any, float]] | None = None,
) -> pl.Expr:
    """Mean cost per case, where a false alarm costs `cost_fp` and a miss `cost_fn`.

    Each is a number or a column. Choose it whenever the costs are known, even roughly. For many
    classes, give `costs` as {actual: {predicted: cost}}; a right call is free unless it is listed.
    """
    if costs is not None:
        if not isinstance(c, ClassConfusion):
            raise InputError("costs is for many classes. For two, give cost_fp and cost_fn.")
        if {"cost_fp", "cost_fn"} & set(c.inputs.metric.options):
            raise InputError("costs prices all classes together, without cost_fp and cost_fn.")
        total: pl.Expr = c.inputs.sum(_prices(c.inputs).fill_null(0), "price")
        return total / c.sum_classes(lambda k: k.tp + k.fn)
    alarms, misses = (
        c.priced(cell, price if isinstance(price, pl.Expr) else need_number(name, price, 0))
        for cell, name, price in [("fp", "cost_fp", cost_fp), ("fn", "cost_fn", cost_fn)]
    )
    return (alarms + misses) / c.total


@define(
    "labels",
    "higher",
    range=(-inf, 1),
    follows_base_rate=True,
    notation="(TP − FP·t / (1 − t)) / all, at threshold t",
    example=(0.1875, {"threshold": 0.2}),
)
def net_benefit(c: Confusion, *, threshold: float | None = None) -> pl.Expr:
    """True positives per case, less the false alarms at the price that a `threshold` implies.

    The threshold is the probability at which acting and not acting are equally good, and is by
    default the `cutoff`. Acting on nobody scores 0 (Vickers and Elkin 2006).
    """
    if threshold is not None:
        risk = pl.lit(need_number("The threshold of net_benefit", threshold, 0, 1, ends="[)"))
    elif c.cutoff is not None:
        risk = pl.when(c.cutoff.is_between(0, 1, "left")).then(c.cutoff)
    else:
        raise InputError(
            "net_benefit needs the probability at which you would act. Pass a number as cutoff, "
            "or for predicted labels as threshold."
        )
    return (c.tp - c.fp * risk / (1 - risk)) / c.total
