"""The charts that suit a report's task."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from polars_eval.charts import (
    classes,
    cutoffs,
    errors,
    forecasts,
    models,
    pricing,
    ranking,
    roc,
)
from polars_eval.charts.report.own_cutoffs import without_shared
from polars_eval.charts.report.subject import MOST_GROUPS, ReportSubject
from polars_eval.charts.style import Chart
from polars_eval.core.columns import ModelColumns, named
from polars_eval.core.distributions import central_intervals
from polars_eval.core.errors import quote
from polars_eval.core.source import as_list

_PANELS = 6


def _of_first(subject: ReportSubject, count: int, draw: Any, **given: Any) -> Chart:
    """A chart with room for `count` models, which says so if there are more."""
    chart: Chart = draw(*subject.first(count), **given)
    if (total := len(subject.names)) > count:
        which = f"{quote(subject.names[0])}, the best" if count == 1 else f"the best {count}"
        chart.title.subtitle = [*chart.title.subtitle, f"It shows {which} of {total:,} models."]
    return chart


def _of_amounts(subject: ReportSubject, own: dict[str, Any]) -> Iterator[Chart]:
    if subject.is_skewed:
        yield ranking.gains(
            subject.frame, subject.actual, subject.predicted, task="regression", **own
        )
        yield _of_first(subject, _PANELS, pricing.lift, **own)
        if isinstance(subject.predicted, list) and len(subject.names) > 1:
            yield _of_first(subject, 2, pricing.double_lift, **own)
    else:
        yield _of_first(subject, _PANELS, errors.actual_vs_predicted, **own)
        yield _of_first(subject, _PANELS, errors.residuals, **own)


def of_calibration(subject: ReportSubject) -> Iterator[Chart]:
    if subject.task in ("scores", "survival") and subject.has_probabilities:
        own = subject.given("weight", "missing", "positive") | subject.at
        own |= {"design": subject.design_of_rows, "level": subject.level, "by": subject.model}
        yield _of_first(
            subject, 3, classes.calibration, binning="quantile", **subject.quietly, **own
        )


def _of_scores(subject: ReportSubject, own: dict[str, Any]) -> Iterator[Chart]:
    cutoff = None if subject.cutoff == math.inf else subject.cutoff
    is_given = subject.options.get("cutoff") is not None
    # A cutoff that was chosen for the best model means nothing to the others.
    count = _PANELS if is_given or cutoff is None else 1
    yield _of_first(subject, count, roc.roc, cutoff=cutoff, **own)
    yield _of_first(subject, count, ranking.pr, cutoff=cutoff, **own)
    if subject.objective:
        objective = without_shared(subject.objective)
        marked = cutoff if is_given else None
        yield _of_first(subject, 1, cutoffs.cutoffs, objective=objective, cutoff=marked, **own)
    elif is_given:
        yield _of_first(subject, 1, classes.confusion, cutoff=subject.options["cutoff"], **own)


def _has_intervals(model: Any) -> bool:
    return isinstance(model, ModelColumns) and bool(
        model.form == "samples" or central_intervals(model.columns)
    )


def of_task(subject: ReportSubject) -> Iterator[Chart]:
    own = {**subject.given("weight", "missing"), "by": subject.model, **subject.quietly}
    if subject.task == "distributions" and all(map(_has_intervals, as_list(subject.predicted))):
        yield forecasts.coverage(
            subject.frame,
            subject.actual,
            subject.predicted,
            design=subject.design,
            **subject.testing.of_intervals,
            **own,
        )
    if subject.task == "amounts":
        yield from _of_amounts(subject, own)
    own |= subject.given("positive")
    if subject.task == "scores":
        yield from _of_scores(subject, own)
    if subject.task == "classes":
        yield _of_first(subject, _PANELS, roc.roc, facet=subject.model, **own)
    if subject.task in ("classes", "labels") and class_count(subject) <= classes.MOST_CLASSES:
        yield _of_first(subject, _PANELS, classes.confusion, **own)


def class_count(subject: ReportSubject) -> int:
    rows, x = subject.best
    return int(rows.select(x.columns["actual"].raw.n_unique()).item())


def group_count(subject: ReportSubject) -> int:
    return subject.board.select(map(named, subject.groups)).n_unique() if subject.groups else 1


def of_ranking(subject: ReportSubject) -> Iterator[Chart]:
    groups = group_count(subject)
    frame, actual, judged = subject.first(_PANELS, judged=True)
    own: dict[str, Any] = {"actual": actual, "predicted": judged}
    own |= {"metric": subject.metric, "by": subject.model, **subject.quietly}
    if subject.by and groups <= 5 * MOST_GROUPS:
        tests: dict[str, Any] = {"design": subject.design, **subject.testing.of_intervals}
        yield models.segments(frame, segment=subject.by, **own, **tests)
    if (fold := subject.design.fold) is not None:
        units: dict[str, Any] = {"per": subject.design.per, "per_weight": subject.design.per_weight}
        yield models.folds(frame, fold=fold, **own, **units)
