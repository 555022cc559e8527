"""Metrics of the order that scores put cases in. Those asked for together share one sort."""

from __future__ import annotations

import numbers
from math import inf

import polars as pl

import polars_eval.metrics.families.label_scores  # noqa: F401 (serves these for lists of labels)
from polars_eval.core.errors import need_count, need_number
from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.relevance import Relevance
from polars_eval.metrics.families.scores import BELOW_CHANCE, Scores
from polars_eval.metrics.families.survival import Survival
from polars_eval.metrics.formulas.rules import advice

_WHOLE_LIST = advice(
    "whole_list",
    lambda x: (
        x.n > 1
        if x.options["top"] == 1 and not isinstance(x.options["top"], numbers.Integral)
        else None
    ),
    column="predicted",
    cause="plays no part, since top=1.0 is a share and so takes all of {rows}",
    fix="For the first place alone, pass top=1.",
)


@define(
    "scores",
    "higher",
    range=(0, 1),
    multiclass="average",
    averages=["hand_till"],
    rules=[BELOW_CHANCE],
    auc_slope=1,
    notation="P(a positive outscores a negative), ties half",
    elsewhere=("roc_auc_score", "roc_auc"),
    example=(0.8333, {}),
)
def roc_auc(x: Scores | Survival, *, max_fpr: float = 1.0, at: float | None = None) -> pl.Expr:
    """Area under the ROC curve: the chance that a positive outscores a negative.

    Choose it to compare scores before any cutoff is set. `max_fpr` keeps the part up to that
    false-positive rate, with McClish's correction so that 0.5 is still chance; a score far worse
    than chance then stays above 0. Class probabilities give the mean of each class against the
    rest, or of all pairs with `average="hand_till"`. It is undefined with one class. For times to
    an event, the positives are those whose event has come by the time `at`.
    """
    if isinstance(x, Survival):
        return x.figure()
    rate = need_number("max_fpr", max_fpr, 0, 1, ends="(]")
    area = x.measure("area", rate)
    if rate == 1:
        return area
    chance = rate * rate / 2
    return (1 + (area - chance) / (rate - chance)) / 2


@define(
    "scores",
    "higher",
    range=(0, 1),
    multiclass="average",
    notation="sum(precision × gain in recall)",
    elsewhere=("average_precision_score", "average_precision"),
    example=(0.8333, {}),
)
def average_precision(x: Scores) -> pl.Expr:
    """Area under the precision-recall curve, as a sum of steps. Chance is the share of positives.

    Choose it when positives are rare and the top of the list matters. It is undefined with one
    class.
    """
    return x.measure("average_precision")


@define(
    "scores",
    "higher",
    range=(-1, 1),
    multiclass="average",
    averages=["hand_till"],
    rules=[BELOW_CHANCE],
    auc_slope=2,
    notation="2 roc_auc − 1",
    elsewhere=("", "gain_capture"),
    example=(0.6667, {}),
)
def gini(x: Scores) -> pl.Expr:
    """AUC rescaled so that 0 is chance, as is usual in credit scoring.

    It is undefined with one class.
    """
    return 2 * roc_auc(x) - 1


@define(
    "scores",
    "higher",
    range=(0, 1),
    multiclass="average",
    notation="max(abs(tpr − fpr))",
    example=(0.6667, {}),
)
def ks(x: Scores) -> pl.Expr:
    """Kolmogorov-Smirnov distance between the scores of positives and of negatives.

    It is as large for a score that points the wrong way, so read it beside `roc_auc`. It is
    undefined with one class.
    """
    return x.measure("gap")


def _share(top: float) -> float:
    return need_number("top, as a share,", top, 0, 1, ends="(]")


def _among_top(x: Scores, top: float) -> pl.Expr:
    """The share of positives in the top, or in all the cases if they are fewer."""
    if isinstance(top, numbers.Integral):
        return x.measure("top_count", float(need_count("top", top)))
    return x.measure("top_share", _share(top))


@define(
    "scores",
    "higher",
    range=(0, 1),
    ranks_list=True,
    rules=[_WHOLE_LIST],
    waives=["one_class"],
    notation="positives in the top / top",
    example=(0.5, {"top": 2}),
)
def precision_at(x: Scores | Relevance, *, top: float = 0.1) -> pl.Expr:
    """The share of positives among the highest scores.

    `top` is a number of cases if it is an integer, and a share of them if it is a float. Rows tied
    at the edge each count in part, and a list that is shorter than `top` gains nothing by that.
    Choose it when only so many cases can be followed up.
    """
    if isinstance(top, numbers.Integral):
        count = float(need_count("top", top))
        if not isinstance(x, Scores):
            return x.ranked("precision", count)
        totals = x.totals().struct
        length = totals.field("positives") + totals.field("negatives")
        return _among_top(x, top) * (length / count).clip(0, 1)
    return _among_top(x, top) if isinstance(x, Scores) else x.ranked("share_precision", _share(top))


@define(
    "scores",
    "higher",
    range=(0, inf),
    rules=[_WHOLE_LIST],
    notation="precision_at / share of positives",
    example=(1.25, {"top": 2}),
)
def lift(x: Scores, *, top: float = 0.1) -> pl.Expr:
    """How many times more positives the highest scores hold than a random pick would.

    `top` is as for `precision_at`. It is undefined with one class.
    """
    found, totals = _among_top(x, top), x.totals().struct
    return found * (1 + totals.field("negatives") / totals.field("positives"))
