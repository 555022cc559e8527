"""`df.eval.plot`. It is loaded on first use, and Altair with it."""

from __future__ import annotations

import polars as pl

from polars_eval.charts import classes, cutoffs, errors, models, ranking, roc
from polars_eval.core.definition import SHARED
from polars_eval.namespace.surfaces import Namespace, add_method


class FramePlot(Namespace):
    """Altair charts, with the arguments of the metrics. `facet` gives a panel for each value."""

    def __init__(self, frame: pl.DataFrame | pl.LazyFrame) -> None:
        self._frame = frame


_OF_SCORES = ("weight", "positive", "missing")
for _shared, _charts in {
    _OF_SCORES: (roc.roc, ranking.pr, ranking.gains, classes.calibration, cutoffs.cutoffs),
    (*_OF_SCORES, "cutoff"): (classes.confusion,),
    ("weight", "missing"): (errors.residuals, errors.actual_vs_predicted),
    tuple(SHARED): (models.compare, models.folds, models.segments, models.overfit),
}.items():
    for _chart in _charts:
        add_method(FramePlot, _chart, _shared)
