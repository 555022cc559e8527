"""Metrics of predicted labels, written in the cells of the confusion matrix."""

from __future__ import annotations

import polars as pl

from polars_eval.core.errors import need_number
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.labels import CLASS_IMBALANCE
from polars_eval.metrics.families.multilabel import LabelSets
from polars_eval.metrics.formulas.counts import Confusion, proportion

SHARE = (0, 1)


@define(
    "labels",
    "higher",
    range=SHARE,
    multiclass="direct",
    rules=[CLASS_IMBALANCE],
    counts_matches=True,
    of_sets=lambda x: proportion(x.count(x.matches, "right"), x.count(~x.matches, "wrong")),
    follows_base_rate=True,
    notation="correct / all",
    elsewhere=("accuracy_score", "accuracy"),
    example=(0.625, {}),
)
def accuracy(c: Confusion) -> pl.Expr:
    """The share of cases labelled rightly.

    It misleads when one class dominates: compare it with `naive_accuracy`. Lists of labels must
    match exactly.
    """
    return c.proportion(c.sum_classes(lambda k: k.tp), c.sum_classes(lambda k: k.fn))


def _wrong_labels(x: LabelSets) -> pl.Expr:
    return x.mean(x.of_rows.fp + x.of_rows.fn, "wrong labels") / x.label_count


@define(
    "labels",
    "lower",
    range=SHARE,
    multiclass="direct",
    of_sets=_wrong_labels,
    notation="wrong / all; for lists, (FP + FN) / (rows × labels)",
    elsewhere=("hamming_loss", ""),
    example=(0.375, {}),
)
def hamming_loss(c: Confusion) -> pl.Expr:
    """The share of labels that are wrong. With one label a row, it is one minus `accuracy`.

    For lists, the labels are those of their Enum or of the scores; or else those seen in the group,
    or with several models in the whole frame.
    """
    return c.proportion(c.sum_classes(lambda k: k.fn), c.sum_classes(lambda k: k.tp))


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
