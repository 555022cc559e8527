"""Turns times to an event into whether it had come by a time, weighted for censoring."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from polars_eval.core.columns import Column, as_expr, name_of
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.flags import SLIPS
from polars_eval.core.source import Source
from polars_eval.core.survival import is_survival, outcome_dates, time_and_event
from polars_eval.metrics.catalog import built_in
from polars_eval.metrics.families.survival import Survival
from polars_eval.metrics.statistics.survival import Censored
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import is_wide, make_plan

#: Calibration has no such rules of its own, so it refuses what breaks them.
_REFUSED = (
    "out_of_domain",
    "not_binary",
    "past_follow_up",
    "reversed_risks",
    "dependent_censoring",
)


def known_by(
    frame: pl.DataFrame | pl.LazyFrame,
    actual: Any,
    predicted: Any,
    by: Any,
    design: DesignSpec,
    policy: Policy,
    options: Mapping[str, Any],
) -> tuple[Any, Any, dict[str, Any], list[str]]:
    """`actual`, `predicted` and the options as for two classes, and the `outcome_dates`.

    A row that was censored before `at` has no weight, and those that were followed make up for it.
    Other actuals come back as given.
    """
    source, rest = Source(frame, by, allow=policy.allow), {**options}
    at = rest.pop("at", None)
    if at is None and not (actual is not None and is_survival(source.take(actual, "actual").dtype)):
        return actual, predicted, rest, []
    if design.weight_kind == "frequency":
        raise InputError(
            "Calibration at a time takes no weights that count cases. Repeat the rows."
        )
    shared = {name: rest.get(name) for name in ("weight", "missing", "positive")}
    metric = built_in("brier", name="calibration").changed(at=at, **shared).with_shared({})
    plan = make_plan(source, actual, predicted, [metric]).checked()
    others = {check.flag for check in plan.checks.by_column.values()} - set(_REFUSED)
    checks = plan.checks.without(others | (policy.allow & SLIPS))
    for message in checks.paragraphs(source.collect(plan.scores(source.rows()))):
        raise InputError(message)

    x = plan.every_metric[0].inputs
    assert isinstance(x, Survival)
    given = Column("", "", source.take(actual, "actual").dtype, as_expr(actual, "actual"))
    time, event = time_and_event(given)
    if not is_wide(predicted):
        predicted = source.taken[x.columns["predicted"]]
    weight = None if rest.get("weight") is None else as_expr(rest["weight"], "weight").cast(float)
    is_known = ~(time.missing.rows | event.missing.rows)
    if x.drops:
        # The weights serve every model, so a row that one lacks is left out for all.
        for compiled in plan.every_metric:
            column = compiled.inputs.columns["predicted"]
            is_known &= ~replace(
                column, raw=as_expr(source.taken[column], "predicted")
            ).missing.rows
    inputs = (pl.when(is_known).then(event.number == 1), time.number, time.number)
    at = x.statistics[0].at
    inverse = Censored(inputs, weight, measure="brier", at=at).censoring_weights()
    has_come = inputs[0] & (time.number <= at)
    # A row without an outcome keeps its weight, so that it is flagged or dropped as usual.
    inverse = pl.when(is_known).then(inverse).otherwise(1.0)
    rest["weight"] = (inverse if weight is None else inverse * weight).alias("censoring")
    label = pl.when(is_known).then(has_come).alias(name_of(actual, "actual"))
    return label, predicted, rest, outcome_dates(source, given)
