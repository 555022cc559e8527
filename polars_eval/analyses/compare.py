"""The frame method that compares models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from polars_eval.analyses.board import MOST_MODELS, RESULT, Boards, need_few_models
from polars_eval.analyses.pairing import need_same_rows, repeated_ids
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, need_choice, need_count
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, count_groups, on_rows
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
from polars_eval.inference.designs import Design
from polars_eval.inference.estimates import method_of
from polars_eval.inference.setup import RESAMPLES, InferenceSetup, need_level
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.per import Per
from polars_eval.scoring.plan import is_wide, make_plan


class _Default(str):
    """Tells a name that was left out from the same name given."""


ID = _Default("id")


def compare(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    model: IntoColumn | None = "model",
    id: Columns | None = ID,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    reference: Label | None = None,
    fold: Columns | None = None,
    order_by: IntoColumn | None = None,
    horizon: int = 1,
    cluster: IntoColumn | None = None,
    level: float = 0.95,
    method: Literal["auto", "influence", "bootstrap"] = "auto",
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
    test for forecasts `horizon` steps ahead; `cluster` keeps related rows together; `per` compares
    means over queries or series. Where 0 is best, `difference` is between distances from 0.

    >>> df = pl.DataFrame({"y": [1, 0] * 30, "a": [1, 0] * 30, "b": [1, 0] * 20 + [0, 1] * 10})
    >>> board = df.eval.compare("y", ["a", "b"], metric="accuracy")
    >>> board.select("model", "tied_with_best", "beats_naive", "method").rows()
    [('a', True, True, 'mcnemar'), ('b', False, False, 'mcnemar')]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by)
    need_choice("method", method, ["auto", "influence", "bootstrap"])
    groups = list(source.keys)
    if is_wide(predicted):
        need_few_models(len(source.expand(predicted, "predicted")))
    long = None if model is None or is_wide(predicted) else source.add_key(model, "model")
    if long:
        long.need_plain("model")
    chosen = choose_one(source, actual, predicted, metric, task, options)
    scales = "order_by" in chosen.definition.own and "scale" not in chosen.options
    if order_by is not None and scales:
        chosen = replace(chosen, options={"order_by": order_by, **chosen.options})
    folds = [source.add_key(each, "fold") for each in source.expand(fold, "fold")]
    units = Per.of(source, per, per_weight)
    plan = units.applied(make_plan(source, actual, predicted, [chosen], pools=model is None))
    replace(plan, keys=groups, model_column="model").reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, resamples, seed)
    method_of(setup.sampled[0][0], method, clustered=True)
    order = None if order_by is None else source.take(order_by, "order_by")
    if folds and method != "auto":
        raise InputError("With fold, the test is one over the folds. Leave method out.")
    row_ids = source.ids(str(id) if id is ID else id)
    ids = units.keys or row_ids
    case: Sequence[Column | None] = units.keys or (
        [*ids, order] if ids or not order else [setup.cluster, order]
    )
    if long and not any(case):
        raise InputError(
            'compare pairs the models case by case, and there is no column "id". Name the column '
            f"that tells the cases apart with id=..., from {listing(source.schema)}."
        )
    # Beside folds the time only names a case, and within a series it only orders the metric's rows.
    in_time = order and not folds and not (units.keys and scales and order not in units.keys)
    _need_horizon(horizon, order, bool(in_time))
    if in_time:
        setup = replace(setup, cluster=setup.cluster or order, order=order)
    design = Design(setup, need_level(level), method, folds, ids, horizon)
    keys = [c for c in dict.fromkeys(case) if c and c not in folds] or folds
    schema = {key.name: key.dtype for key in groups}
    schema |= {"model": long.dtype if long else pl.String(), **RESULT}

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        slots = [key.slot for key in groups]
        if long and count_groups(rows, [long.slot]) > MOST_MODELS:
            counts = aggregate(rows.lazy(), slots, [long.raw.n_unique().alias("models")])
            need_few_models(counts.select(pl.max("models")).collect().item())
        if units.keys and not chosen.definition.ranks_list:
            within = [c for c in dict.fromkeys([*row_ids, order]) if c and c not in source.keys]
            need_same_rows(plan, rows, groups, long, [*folds, *units.keys], within)
        advice = None
        if row_ids and not (long or cluster is not None or units.keys):
            advice = repeated_ids(
                rows, row_ids, [*groups, *folds, order], chosen.name, id is not ID
            )
        with Progress("Comparing") as progress:
            shown = replace(design, setup=setup.showing(progress))
            return Boards(shown, rows, groups, long, keys, reference, advice).table(policy)

    return on_rows(frame, source, work, schema)


def _need_horizon(horizon: int, order: Column | None, in_time: bool) -> None:
    if need_count("horizon", horizon) == 1 or in_time:
        return
    if order is None:
        raise InputError("horizon is for forecasts in time order. Name the time in order_by.")
    raise InputError(
        "horizon is for a test over times, but fold or per makes this one a test over folds or "
        "series. Leave out horizon, or else fold and per."
    )
