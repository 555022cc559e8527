"""The charts that suit a report's task."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import polars as pl

from polars_eval.charts import (
    classes,
    cutoffs,
    decisions,
    errors,
    forecasts,
    models,
    pricing,
    ranking,
    roc,
)
from polars_eval.charts.layout import unchecked
from polars_eval.charts.style import Chart
from polars_eval.core.columns import ModelColumns, named
from polars_eval.core.distributions import central_intervals
from polars_eval.core.errors import is_number, quote
from polars_eval.core.source import as_list
from polars_eval.reports.study import MOST_GROUPS, Study

_PANELS = 6


def _of_first(study: Study, count: int, draw: Any, **given: Any) -> Chart:
    """A chart with room for `count` models, which says so if there are more."""
    chart: Chart = draw(*study.first(count), **given)
    if (total := len(study.names)) > count:
        which = f"{quote(study.names[0])}, the best" if count == 1 else f"the best {count}"
        chart.title.subtitle = [*chart.title.subtitle, f"It shows {which} of {total:,} models."]
    return chart


def _of_amounts(study: Study, own: dict[str, Any]) -> Iterator[Chart]:
    if study.is_skewed:
        yield ranking.gains(study.frame, study.actual, study.predicted, task="regression", **own)
        yield _of_first(study, _PANELS, pricing.lift, **own)
        if isinstance(study.predicted, list) and len(study.names) > 1:
            yield _of_first(study, 2, pricing.double_lift, **own)
    else:
        yield _of_first(study, _PANELS, errors.actual_vs_predicted, **own)
        yield _of_first(study, _PANELS, errors.residuals, **own)


def _of_scores(study: Study, own: dict[str, Any]) -> Iterator[Chart]:
    every, given = (study.frame, study.actual, study.predicted), study.options.get("cutoff")
    cutoff = given if is_number(given) else None
    limits = {"sensitivity": 0.85} if cutoff is None else None
    yield roc.roc(*every, cutoff=cutoff, at_least=limits, **own)
    yield ranking.pr(*every, cutoff=cutoff, **own)
    yield ranking.gains(*every, cutoff=cutoff, **own)
    if study.has_probabilities:
        yield _of_first(study, 3, classes.calibration, binning="quantile", **own)
        risk = cutoff if cutoff is not None and 0 <= cutoff < 1 else None
        yield decisions.decision_curve(*every, cutoff=risk, **own)
    costs = study.given("cost_fp", "cost_fn")
    # Without costs, the least cost is the best accuracy, which misleads on rare positives.
    objective = "cost" if costs else "youden_j"
    yield _of_first(study, 1, cutoffs.cutoffs, objective=objective, cutoff=cutoff, **own, **costs)
    if given is not None:
        yield _of_first(study, _PANELS, classes.confusion, cutoff=given, **own)


def _has_intervals(model: Any) -> bool:
    return isinstance(model, ModelColumns) and bool(
        model.form == "samples" or central_intervals(model.columns)
    )


def of_task(study: Study) -> Iterator[Chart]:
    own = {**study.given("weight", "missing"), "by": study.model, "guard": "quiet"}
    if study.task == "distributions" and all(map(_has_intervals, as_list(study.predicted))):
        yield forecasts.coverage(study.frame, study.actual, study.predicted, **own)
    if study.task == "amounts":
        yield from _of_amounts(study, own)
    own |= study.given("positive")
    if study.task == "scores":
        yield from _of_scores(study, own)
    if study.task == "classes":
        yield _of_first(study, _PANELS, roc.roc, facet=study.model, **own)
    if study.task in ("classes", "labels") and class_count(study) <= classes.MOST_CLASSES:
        yield _of_first(study, _PANELS, classes.confusion, **own)


def class_count(study: Study) -> int:
    rows, x = study.best
    return int(rows.select(x.columns["actual"].raw.n_unique()).item())


def group_count(study: Study) -> int:
    return study.board.select(map(named, study.groups)).n_unique() if study.groups else 1


def of_ranking(study: Study) -> Iterator[Chart]:
    inputs: tuple[pl.DataFrame, Any, Any] = study.frame, study.actual, study.judged
    groups = group_count(study)
    own: dict[str, Any] = {"metric": study.metric, "by": study.model, "guard": "quiet"}
    own |= study.given("per", "per_weight")
    if groups <= MOST_GROUPS:
        yield unchecked(models.draw_board)(study.board, study.metric, study.level)
    if study.by and groups <= 5 * MOST_GROUPS:
        names = ("level", "method", "cluster", "weight_kind", "resamples", "seed")
        sampling = {k: v for k, v in study.design.items() if k in names}
        yield models.segments(*inputs, segment=study.by, **(own | sampling))
    if study.fold is not None:
        yield models.folds(*inputs, fold=study.fold, **own)
