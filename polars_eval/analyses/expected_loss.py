"""What each row should cost, so that a segment is not called weak only for its many positives."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study
from polars_eval.inference.units import Array
from polars_eval.metrics.catalog import built_in
from polars_eval.metrics.families.classified import Classified
from polars_eval.scoring.plan import Model, Plan

EXCESS = Column("the excess loss", "excess", pl.Float64(), pl.col("excess"))


def _probabilities(x: Classified, rows: pl.DataFrame) -> Array | None:
    """Those that the model gives the positive class, if it gives any."""
    if "predicted" in x.labels and not x.column_set:
        return None
    score = x.positive_column(x.column_set) if x.column_set else x.columns["predicted"]
    values = rows.select(score.number).to_series().to_numpy()
    is_probable = values.min() >= 0 and values.max() <= 1 and (values % 1 != 0).any()
    return values if is_probable else None


class Yardstick(NamedTuple):
    """Each array has a value for each row."""

    #: Its loss beyond what it should cost.
    excess: Array
    #: What is searched for. Where the model is right, its mean is 0 in any segment.
    sign_of_fault: Array | None = None


def yardsticks(study: Study, rows: pl.DataFrame) -> list[Yardstick]:
    """There are none where the metric needs no such allowance.

    The study has one model and no keys. A row should cost what its own probability leads one to
    expect. A score that overstates the rarer class expects much, and would hide there; so it is
    also held to what the rows of its class cost on average, as are rows without probabilities.
    """
    compiled = study.sampled[0][0]
    x = compiled.inputs
    if not (compiled.definition.follows_base_rate and isinstance(x, Classified) and x.two_class):
        return []
    is_positive, actual = rows.select(x.is_positive("actual")).to_series(), x.columns["actual"].slot
    if is_positive.n_unique() < 2:
        return []
    # The slope of a mean in a row's weight is its loss, over the total weight and less a constant.
    labels = (rows[actual].filter(is_positive == each).head(1) for each in (False, True))
    both = pl.concat(rows.with_columns(each.new_from_index(0, rows.height)) for each in labels)
    influence = Sample.of_rows(replace(study, design=study.design.unrelated), both).influence()
    weights = np.ones(both.height) if x.weight is None else influence.column(x.weight)
    losses = influence.derivatives * weights.sum() * compiled.scale.worse_side(0)
    (if_negative, if_positive), y = losses.reshape(2, -1), is_positive.to_numpy()
    seen, weights = np.where(y, if_positive, if_negative), weights[: rows.height]
    usual = np.bincount(y, weights * seen) / np.bincount(y, weights)
    beyond_class = seen - usual[y.astype(int)]
    if (probabilities := _probabilities(x, rows)) is None:
        return [Yardstick(beyond_class)]
    beyond_own = (y - probabilities) * (if_positive - if_negative)
    overstated = (probabilities - y) * (1 if np.average(y, weights=weights) < 0.5 else -1)
    return [Yardstick(beyond_own, beyond_own), Yardstick(beyond_class, overstated)]


def of_excess(study: Study) -> Study:
    """The same, for the mean of the column `EXCESS`."""
    weight = study.sampled[0][0].inputs.columns.get("weight")
    metric = built_in("mean_loss").changed(weight=weight)
    return replace(study, plan=Plan((), EXCESS, (Model(None, EXCESS, (metric,)),)))
