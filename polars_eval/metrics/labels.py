"""Metrics of predicted labels, written in the cells of the confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Literal

import polars as pl

from polars_eval.core.errors import InputError, need_choice, need_number
from polars_eval.core.types import Label
from polars_eval.families.labels import CLASS_IMBALANCE, Labels, absent_class
from polars_eval.formulas.catalog import define
from polars_eval.formulas.counts import ClassConfusion, Confusion
from polars_eval.formulas.rules import not_negative, out_of_domain

SHARE = (0, 1)


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="direct",
    rules=[CLASS_IMBALANCE],
    counts_matches=True,
    notation="correct / all",
    elsewhere=("accuracy_score", "accuracy"),
    example=(0.625, {}),
)
def accuracy(c: Confusion) -> pl.Expr:
    """The share of cases labelled rightly.

    It misleads when one class dominates: compare it with `naive_accuracy`.
    """
    return c.proportion(c.sum_classes(lambda k: k.tp), c.sum_classes(lambda k: k.fn))


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="direct",
    ignores_predicted=True,
    notation="commonest class / all",
    example=(0.625, {}),
)
def naive_accuracy(c: Confusion) -> pl.Expr:
    """The accuracy of always guessing the commonest class.

    It is the figure that `accuracy` has to beat. `predicted` may be left out.
    """
    commonest = c.max_classes(lambda k: k.tp + k.fn)
    return c.proportion(commonest, c.sum_classes(lambda k: k.tp + k.fn) - commonest)


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    aliases=["recall"],
    notation="TP / (TP + FN)",
    elsewhere=("recall_score", "sens"),
    example=(0.6667, {}),
)
def sensitivity(c: Confusion) -> pl.Expr:
    """The share of positives that are found; also called recall.

    Choose it where misses cost most. It is undefined without positives.
    """
    return c.proportion(c.tp, c.fn)


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    notation="TN / (TN + FP)",
    elsewhere=("", "spec"),
    example=(0.6, {}),
)
def specificity(c: Confusion) -> pl.Expr:
    """The share of negatives that are left alone.

    Read it beside `sensitivity`. It is undefined without negatives.
    """
    return c.proportion(c.tn, c.fp)


def _predictive_value(c: Confusion, prevalence: float | None) -> pl.Expr:
    if prevalence is None:
        return c.proportion(c.tp, c.fp)
    hits = prevalence * c.tp / (c.tp + c.fn)
    return hits / (hits + (1 - prevalence) * c.fp / (c.fp + c.tn))


def _share(prevalence: float) -> float:
    return need_number("prevalence", prevalence, 0, 1, ends="()")


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    notation="TP / (TP + FP)",
    elsewhere=("precision_score", "ppv"),
    example=(0.5, {}),
)
def precision(c: Confusion, *, prevalence: float | None = None) -> pl.Expr:
    """The share of positive calls that are right.

    Choose it where false alarms cost most. `prevalence` is the population's share of positives,
    for a sample with another balance. It is undefined when nothing is called positive.
    """
    return _predictive_value(c, None if prevalence is None else _share(prevalence))


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    notation="TN / (TN + FN)",
    elsewhere=("", "npv"),
    example=(0.75, {}),
)
def npv(c: Confusion, *, prevalence: float | None = None) -> pl.Expr:
    """Negative predictive value: the share of negative calls that are right.

    `prevalence` is as for `precision`. It is undefined when nothing is called negative.
    """
    return _predictive_value(c.flipped, None if prevalence is None else 1 - _share(prevalence))


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    notation="(1 + β²)TP / ((1 + β²)TP + β²FN + FP)",
    elsewhere=("fbeta_score", "f_meas"),
    example=(0.5714, {}),
)
def f_score(c: Confusion, *, beta: float = 1.0) -> pl.Expr:
    """The harmonic mean of precision and sensitivity, with sensitivity `beta` times as important.

    Choose it when positives are rare. It is undefined when there are no positives and no positive
    calls.
    """
    square = need_number("beta", beta, 0) ** 2
    return (1 + square) * c.tp / ((1 + square) * c.tp + square * c.fn + c.fp)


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
    occurs counts as 0.
    """
    return c.mean_classes(sensitivity)


def _unordered(x: Labels, role: str) -> pl.Expr | None:
    return None if x.order is None else getattr(x, role).is_null()


def _expected_distance(c: ClassConfusion, power: int) -> pl.Expr:
    """The mean distance between independent draws from the two columns."""
    each = c.each
    place = pl.element().struct.field("label").cast(pl.Float64)
    actual, predicted = (each.tp + each.fn) / each.total, (each.tp + each.fp) / each.total
    if power == 1:
        below = actual.cum_sum(), predicted.cum_sum()
        across = below[0] * (1 - below[1]) + below[1] * (1 - below[0])
        return c.classes.list.agg((across * (place.shift(-1) - place)).sum())
    place = place - place.first()
    means = (actual * place).sum(), (predicted * place).sum()
    spread = actual * (place - means[0]) ** 2 + predicted * (place - means[1]) ** 2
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


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="average",
    notation="TP / (TP + FP + FN)",
    elsewhere=("jaccard_score", ""),
    example=(0.4, {}),
)
def jaccard(c: Confusion) -> pl.Expr:
    """The overlap of the positives and the positive calls, as a share of their union.

    It ranks models as `f_score` does, and is undefined in the same cases.
    """
    return c.proportion(c.tp, c.fp + c.fn)


@define(
    "labels",
    "higher",
    range=(-1, 1),
    multiclass="average",
    notation="sensitivity + specificity − 1",
    elsewhere=("", "j_index"),
    example=(0.2667, {}),
)
def youden_j(c: Confusion) -> pl.Expr:
    """Sensitivity minus the false-positive rate: 0 is chance.

    Choose it to set a cutoff when costs are unknown. It is undefined without both classes.
    """
    return c.tp / (c.tp + c.fn) - c.fp / (c.fp + c.tn)


@define(
    "labels",
    "lower",
    range=SHARE,
    multiclass="average",
    notation="FP / (FP + TN)",
    example=(0.4, {}),
)
def false_positive_rate(c: Confusion) -> pl.Expr:
    """The share of negatives that raise a false alarm.

    It is one minus `specificity`, and undefined without negatives.
    """
    return c.proportion(c.fp, c.tn)


@define(
    "labels",
    "lower",
    range=SHARE,
    multiclass="average",
    notation="FN / (FN + TP)",
    example=(0.3333, {}),
)
def false_negative_rate(c: Confusion) -> pl.Expr:
    """The share of positives that are missed.

    It is one minus `sensitivity`, and undefined without positives.
    """
    return c.proportion(c.fn, c.tp)


@define(
    "labels",
    "higher",
    range=SHARE,
    ignores_actual=True,
    notation="(TP + FP) / all",
    example=(0.5, {}),
)
def selection_rate(c: Confusion) -> pl.Expr:
    """The share of cases that are called positive.

    It says nothing of quality. Choose it to compare how often groups are selected, with `gaps`.
    It does not read `actual`, so cases without a label count too.
    """
    return c.proportion(c.tp + c.fp, c.fn + c.tn)


@define(
    "labels",
    "lower",
    range=(0, inf),
    columns=["cost_fp", "cost_fn"],
    rules=[
        not_negative(role, "Give each error's cost relative to the right call, as 0 or more.")
        for role in ("cost_fp", "cost_fn")
    ],
    notation="(cost_fp·FP + cost_fn·FN) / all",
    example=(1.5, {"cost_fp": 1, "cost_fn": 10}),
)
def cost(
    c: Confusion, *, cost_fp: float | pl.Expr = 1.0, cost_fn: float | pl.Expr = 1.0
) -> pl.Expr:
    """Mean cost per case, where a false alarm costs `cost_fp` and a miss `cost_fn`.

    Each is a number or a column. Choose it whenever the costs are known, even roughly.
    """
    alarms, misses = (
        c.priced(cell, price if isinstance(price, pl.Expr) else need_number(name, price, 0))
        for cell, name, price in [("fp", "cost_fp", cost_fp), ("fn", "cost_fn", cost_fn)]
    )
    return (alarms + misses) / c.total
