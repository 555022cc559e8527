"""Metrics of times to an event. `roc_auc` and `brier` take them too, with `at`."""

from __future__ import annotations

from itertools import pairwise

import polars as pl

from polars_eval.metrics.catalog import define
from polars_eval.metrics.families.survival import Survival


@define(
    "survival",
    "higher",
    range=(0, 1),
    notation="P(the sooner event has the higher risk), ties half",
    elsewhere=("", "concordance_survival"),
)
def concordance(x: Survival) -> pl.Expr:
    """Harrell's C: among pairs whose order is known, the share that the risks put in order.

    Choose it to compare risks over the whole follow-up. Heavy censoring shifts it, as a rule
    upwards, so between cohorts use `uno_concordance`. A mapping ranks by its sum.
    """
    return x.figure()


@define("survival", "higher", range=(0, 1), notation="concordance up to at, weighted for censoring")
def uno_concordance(x: Survival, *, at: float | None = None) -> pl.Expr:
    """Uno's C: the concordance of the events up to the time `at`, had nobody been censored.

    Choose it to compare cohorts that were followed for different lengths of time.
    """
    return x.figure()


@define(
    "survival",
    "lower",
    range=(0, 1),
    follows_base_rate=True,
    notation="mean of brier from the first time to the last",
    elsewhere=("", "brier_survival_integrated"),
)
def integrated_brier(x: Survival) -> pl.Expr:
    """The mean Brier score from the first time of the mapping to its last, by trapezoids.

    Choose it to judge whole curves of probabilities, for their order and their level at once.
    """
    scores = [(at, x.figure(index=i)) for i, at in enumerate(x.by_time)]
    areas = ((end - start) * (a + b) / 2 for (start, a), (end, b) in pairwise(scores))
    return pl.sum_horizontal(areas, ignore_nulls=False) / float(scores[-1][0] - scores[0][0])
