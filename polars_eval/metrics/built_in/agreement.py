"""Metrics of labels that weigh all classes together, and allow for how common each is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import polars as pl

from polars_eval.core.errors import InputError, need_choice
from polars_eval.core.types import Label
from polars_eval.metrics.built_in.labels import SHARE, sensitivity
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.labels import Labels, absent_class
from polars_eval.metrics.formulas.counts import ClassConfusion, Confusion
from polars_eval.metrics.formulas.rules import out_of_domain


def _shares(c: Confusion) -> Confusion:
    """Cells as shares of the whole, so that products of them cannot overflow."""
    return Confusion(c.tp / c.total, c.fp / c.total, c.fn / c.total, c.tn / c.total)


def _agreement(c: Confusion) -> pl.Expr:
    c = _shares(c)
    return c.tp * c.tn - c.fp * c.fn


def _chance(c: Confusion, first: str, second: str) -> pl.Expr:
    """The chance that a draw from each of two columns gives this class, and then another."""
    inside = {"actual": c.tp + c.fn, "predicted": c.tp + c.fp}[first]
    outside = {"actual": c.fp + c.tn, "predicted": c.fn + c.tn}[second]
    return inside / c.total * (outside / c.total)


@define(
    "labels",
    "higher",
    range=(-1, 1),
    multiclass="direct",
    chance=0.0,
    notation="(TP·TN − FP·FN) / √((TP + FP)(TP + FN)(TN + FP)(TN + FN))",
    elsewhere=("matthews_corrcoef", "mcc"),
    example=(0.2582, {}),
)
def mcc(c: Confusion) -> pl.Expr:
    """Matthews correlation between the actual and the predicted labels: 0 is chance.

    Choose it for one figure that all four cells affect. It is undefined when either column has one
    class.
    """
    actual = c.sum_classes(lambda k: _chance(k, "actual", "actual"))
    predicted = c.sum_classes(lambda k: _chance(k, "predicted", "predicted"))
    return c.sum_classes(_agreement) / (actual * predicted).sqrt()


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="direct",
    rules=[absent_class(sensitivity)],
    notation="mean sensitivity over the classes",
    elsewhere=("balanced_accuracy_score", "bal_accuracy"),
    example=(0.6333, {}),
)
def balanced_accuracy(c: Confusion) -> pl.Expr:
    """The mean of each class's sensitivity.

    Choose it when rare classes matter as much as common ones. A class that is predicted but never
    occurs is left out.
    """
    return c.mean_classes(sensitivity)


def _unordered(x: Labels, role: str) -> pl.Expr | None:
    return None if x.order is None else getattr(x, role).is_null()


def _expected_distance(c: ClassConfusion, power: int) -> pl.Expr:
    """The mean distance between independent draws from the two columns."""
    each = c.each
    position = pl.element().struct.field("label").cast(pl.Float64)
    actual, predicted = (each.tp + each.fn) / each.total, (each.tp + each.fp) / each.total
    if power == 1:
        below = actual.cum_sum(), predicted.cum_sum()
        across = below[0] * (1 - below[1]) + below[1] * (1 - below[0])
        return c.classes.list.agg((across * (position.shift(-1) - position)).sum())
    position = position - position.first()
    means = (actual * position).sum(), (predicted * position).sum()
    spread = actual * (position - means[0]) ** 2 + predicted * (position - means[1]) ** 2
    return c.classes.list.agg(spread.sum() + (means[0] - means[1]) ** 2)


@define(
    "labels",
    "higher",
    range=(-1, 1),
    multiclass="direct",
    rules=[
        out_of_domain(
            role,
            lambda x, role=role: _unordered(x, role),  # type: ignore[misc]
            "has a label that is not in order",
            "List every class in order=[...].",
        )
        for role in ("actual", "predicted")
    ],
    notation="1 − disagreement / disagreement by chance",
    elsewhere=("cohen_kappa_score", "kap"),
    example=(0.25, {}),
)
def cohen_kappa(
    c: Confusion,
    *,
    weighting: Literal["linear", "quadratic"] | None = None,
    order: Sequence[Label] | None = None,
) -> pl.Expr:
    """Agreement beyond what the class frequencies would give by chance.

    For ordered classes, `weighting` makes a near miss cost less. Distances are between integer
    labels, or between places in `order` or in an Enum. It is undefined when both columns hold one
    and the same class.
    """
    need_choice("weighting", weighting, [None, "linear", "quadratic"])
    if weighting is None or not isinstance(c, ClassConfusion):
        chance = c.sum_classes(lambda k: _chance(k, "actual", "predicted"))
        return c.sum_classes(_agreement) / chance
    x: Labels = c.inputs
    if x.labels["actual"].is_text and x.order is None:
        raise InputError(
            "A weighted cohen_kappa needs the order of text labels. Pass order=[...] from the "
            "lowest class to the highest, or cast the actuals to an Enum."
        )
    power = 1 if weighting == "linear" else 2
    distance = (x.actual.cast(pl.Float64) - x.predicted.cast(pl.Float64)).abs() ** power
    return 1 - x.mean(distance.fill_null(0.0), "distance") / _expected_distance(c, power)
