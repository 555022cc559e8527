"""`df.eval.plot`. It is loaded on first use, and Altair with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from polars_eval.api import drafts
from polars_eval.api.surfaces import Namespace, add_method
from polars_eval.charts import (
    classes,
    cutoffs,
    decisions,
    drift,
    errors,
    forecasts,
    models,
    pricing,
    ranking,
    roc,
    segments,
)
from polars_eval.charts.gates import draw_rehearsal
from polars_eval.charts.style import Chart
from polars_eval.core.types import Frame
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.windows import Since
from polars_eval.metrics.formulas.definition import SHARED


class FramePlot(Namespace):
    """Altair charts, with the arguments of the metrics. `facet` gives a panel for each value."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame, index: Sequence[pl.Series] = ()) -> None:
        self._frame, self._index = frame, index


def rehearse(
    frame: Frame, spec: IntoSpec, *, since: Since | None = None, history: Any = None
) -> Chart:
    """For each planted fault, the share of windows that the gates fail: see `df.eval.rehearse`."""
    return draw_rehearsal(drafts.rehearse(frame, spec, since=since, history=history))


_OF_SCORES = ("weight", "positive", "missing")
_chart: Callable[..., Any]
for _chart in (roc.roc, ranking.pr, ranking.gains, classes.calibration):
    add_method(FramePlot, _chart, _OF_SCORES)
for _chart in (decisions.decision_curve, pricing.lift, pricing.double_lift):
    add_method(FramePlot, _chart, _OF_SCORES)
add_method(FramePlot, cutoffs.cutoffs, _OF_SCORES)
add_method(FramePlot, classes.confusion, (*_OF_SCORES, "cutoff"))
for _chart in (errors.residuals, errors.actual_vs_predicted):
    add_method(FramePlot, _chart, ("weight", "missing"))
add_method(FramePlot, drift.drift)
add_method(FramePlot, models.compare, tuple(SHARED))
add_method(FramePlot, models.folds, tuple(SHARED))
add_method(FramePlot, models.segments, tuple(SHARED))
add_method(FramePlot, models.overfit, tuple(SHARED))
add_method(FramePlot, segments.weak_segments, tuple(SHARED))
add_method(FramePlot, segments.explain_change, tuple(SHARED))
add_method(FramePlot, segments.gaps, tuple(SHARED))
add_method(FramePlot, forecasts.backtest, ("weight", "missing"))
add_method(FramePlot, forecasts.coverage, ("weight", "missing"))
add_method(FramePlot, forecasts.forecast)
add_method(FramePlot, rehearse)
