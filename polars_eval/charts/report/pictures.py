"""The charts that suit a report's task."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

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
from polars_eval.charts.report.subject import MOST_GROUPS, ReportSubject
from polars_eval.charts.style import Chart
from polars_eval.core.columns import ModelColumns, named
from polars_eval.core.distributions import central_intervals
from polars_eval.core.errors import is_number, quote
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


def _calibration(subject: ReportSubject, own: dict[str, Any]) -> Chart:
    tests: dict[str, Any] = {"design": subject.design_of_rows, "level": subject.level}
    return _of_first(subject, 3, classes.calibration, binning="quantile", **tests, **own)


def _of_scores(subject: ReportSubject, own: dict[str, Any]) -> Iterator[Chart]:
    every, given = (subject.frame, subject.actual, subject.predicted), subject.options.get("cutoff")
    cutoff = given if is_number(given) else None
    limits = {"sensitivity": 0.85} if cutoff is None else None
    yield roc.roc(*every, cutoff=cutoff, at_least=limits, **own)
    yield ranking.pr(*every, cutoff=cutoff, **own)
    yield ranking.gains(*every, cutoff=cutoff, **own)
    if subject.has_probabilities:
        yield _calibration(subject, own)
        risk = cutoff if cutoff is not None and 0 <= cutoff < 1 else None
        yield decisions.decision_curve(*every, cutoff=risk, **own)
    costs = subject.given("cost_fp", "cost_fn")
    # Without costs, the least cost is the best accuracy, which misleads on rare positives.
    objective = "cost" if costs else "youden_j"
    yield _of_first(subject, 1, cutoffs.cutoffs, objective=objective, cutoff=cutoff, **own, **costs)
    if given is not None:
        yield _of_first(subject, _PANELS, classes.confusion, cutoff=given, **own)


def _has_intervals(model: Any) -> bool:
    return isinstance(model, ModelColumns) and bool(
        model.form == "samples" or central_intervals(model.columns)
    )


def of_task(subject: ReportSubject) -> Iterator[Chart]:
    own = {**subject.given("weight", "missing"), "by": subject.model, "guard": "quiet"}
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
    if subject.task == "survival" and subject.has_probabilities:
        yield _calibration(subject, own | subject.at)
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
    own: dict[str, Any] = {"actual": subject.actual, "predicted": subject.judged}
    own |= {"metric": subject.metric, "by": subject.model, "guard": "quiet"}
    if groups <= MOST_GROUPS:
        yield unchecked(models.draw_board)(subject.board, subject.metric, subject.level)
    if subject.by and groups <= 5 * MOST_GROUPS:
        tests: dict[str, Any] = {"design": subject.design, **subject.testing.of_intervals}
        yield models.segments(subject.frame, segment=subject.by, **own, **tests)
    if (fold := subject.design.fold) is not None:
        units: dict[str, Any] = {"per": subject.design.per, "per_weight": subject.design.per_weight}
        yield models.folds(subject.frame, fold=fold, **own, **units)
