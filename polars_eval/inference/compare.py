"""The frame method that compares models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, listing, need_count
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Predictions,
    Task,
    WeightKind,
)
from polars_eval.formulas.catalog import IntoMetric
from polars_eval.guards.report import Policy
from polars_eval.inference.board import RESULT, Board, need_few_models
from polars_eval.inference.designs import Design
from polars_eval.inference.interval import need_level
from polars_eval.inference.setup import RESAMPLES, InferenceSetup
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.plan import is_wide, make_plan


def compare(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    metric: IntoMetric | None = None,
    model: IntoColumn | None = "model",
    id: Columns | None = "id",
    by: Columns | None = None,
    reference: Label | None = None,
    fold: Columns | None = None,
    order_by: IntoColumn | None = None,
    horizon: int = 1,
    cluster: IntoColumn | None = None,
    level: float = 0.95,
    weight_kind: WeightKind = "case",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """A leaderboard with paired tests: a row for each model, best first.

    A long frame names the model in `model` and the case in `id`; a wide one lists a column for each
    model in `predicted`. The columns are the groups, `model`, `estimate`, `lower`, `upper`,
    `difference` from the best or from `reference` with `difference_lower` and `difference_upper`,
    `p_value`, `p_adjusted`, `tied_with_best`, `beats_naive`, `method`, the winner's
    `selection_corrected`, the `naive` rule's value, `n` and `flags`.

    `fold` gives means over folds and the corrected t-test; `order_by` gives the Diebold-Mariano
    test for forecasts `horizon` steps ahead; `cluster` keeps related rows together.

    >>> df = pl.DataFrame({"y": [1, 0] * 30, "a": [1, 0] * 30, "b": [1, 0] * 20 + [0, 1] * 10})
    >>> board = df.eval.compare("y", ["a", "b"], metric="accuracy")
    >>> board.select("model", "tied_with_best", "beats_naive", "method").rows()
    [('a', True, True, 'mcnemar'), ('b', False, False, 'mcnemar')]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by)
    groups = list(source.keys)
    if is_wide(predicted):
        need_few_models(len(source.expand(predicted, "predicted")))
    long = None if model is None or is_wide(predicted) else source.add_key(model, "model")
    chosen = choose_one(source, actual, predicted, metric, task, options)
    if (
        order_by is not None
        and "order_by" in chosen.definition.own
        and "scale" not in chosen.options
    ):
        chosen = replace(chosen, options={"order_by": order_by, **chosen.options})
    folds = [source.add_key(each, "fold") for each in source.expand(fold, "fold")]
    plan = make_plan(source, actual, predicted, [chosen])
    replace(plan, keys=groups, model_column="model").reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, resamples, seed)
    order = None if order_by is None else source.take(order_by, "order_by")
    if need_count("horizon", horizon) > 1 and order is None:
        raise InputError("horizon is for forecasts in time order. Name the time in order_by.")
    ids = source.ids(id)
    case = [*ids, order] if ids or not order else [setup.cluster, order]
    if long and not any(case):
        raise InputError(
            'compare pairs the models case by case, and there is no column "id". Name the column '
            f"that tells the cases apart with id=..., from {listing(source.schema)}."
        )
    design = Design(setup, need_level(level), folds, ids, order, horizon)
    keys = list(dict.fromkeys(column for column in (*folds, *case) if column))
    board = Board(design, groups, long, keys, reference)
    schema = {key.name: key.dtype for key in groups}
    schema |= {"model": long.dtype if long else pl.String(), **RESULT}  # type: ignore[dict-item]
    return on_rows(frame, source, lambda rows: board.all(rows, policy, schema), schema)
