"""Whether predictions mean what they say: level, slope, a split of the score, and a test."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.cutoff_path import per_class
from polars_eval.analyses.interval import intervals
from polars_eval.core.errors import InputError, listing
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Missing,
    Predictions,
    Task,
    WeightKind,
)
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup, need_level
from polars_eval.inference.units import Array
from polars_eval.metrics.built_in.regression import unit_deviance
from polars_eval.metrics.catalog import BUILT_IN, IntoMetric, built_in, spec_of
from polars_eval.metrics.families.expectations import coefficient, isotonic
from polars_eval.metrics.families.scores import Probabilities
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import expects_amounts
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import make_plan

_ESTIMATES = ("actual_to_expected", "slope", "intercept")
_FIGURES = [
    *(name + end for name in _ESTIMATES for end in ("", "_lower", "_upper")),
    *("score", "miscalibration", "discrimination", "uncertainty", "p_value"),
]
RESULT = {**dict.fromkeys(_FIGURES, pl.Float64), "n": pl.Int64, "flags": pl.List(pl.String)}
#: The scores that are least where the prediction is the mean, by whether they are for amounts.
_SCORES = {False: ("brier", "log_loss"), True: ("mse", "tweedie_deviance")}
Divergence = Callable[[pl.Expr, pl.Expr], pl.Expr]


def _relative_entropy(rate: pl.Expr, predicted: pl.Expr) -> pl.Expr:
    sides = [(rate, predicted), (1 - rate, 1 - predicted)]
    first, second = (pl.when(a > 0).then(a * (a / p).log()).otherwise(0.0) for a, p in sides)
    return first + second


def _divergence(score: MetricSpec) -> Divergence | None:
    """What predicting one value adds to the score where the mean is another; None for squares."""
    if power := score.options.get("power"):
        return lambda mean, predicted: unit_deviance(mean, predicted, power)
    return _relative_entropy if score.definition.name == "log_loss" else None


def _fit(x: Any) -> pl.Expr:
    fit: pl.Expr = x.requests.add(isotonic(x))
    return fit


def _parts(score: MetricSpec, weight_kind: WeightKind) -> dict[str, Callable[..., pl.Expr]]:
    """The formulas that have the guards and the options of the score."""
    divergence = _divergence(score)

    def discrimination(x: Any, *, power: float = 0) -> pl.Expr:
        weight, observed = map(pl.element().struct.field, ("weight", "observed"))
        mean = (weight * observed).sum() / weight.sum()
        each = divergence(observed, mean) if divergence else (observed - mean) ** 2
        total = pl.when(observed != mean).then(weight * each).sum()
        return _fit(x).struct.field("blocks").list.agg(total / weight.sum())

    def uncertainty(x: Any, *, power: float = 0) -> pl.Expr:
        if divergence is None:
            return x.variance(x.actual, "actual")  # type: ignore[no-any-return]
        # Any constant scores what the mean does, plus its divergence from the mean.
        half, mean = pl.lit(0.5), x.mean(x.actual, "actual")
        return (x.mean(divergence(x.actual, half), "of a half") - divergence(mean, half)).clip(0)  # type: ignore[no-any-return]

    def kuiper(x: Any, *, power: float = 0) -> pl.Expr:
        squares = x.predicted * (1 - x.predicted) if isinstance(x, Probabilities) else x.error**2
        if x.weight is not None and weight_kind == "case":
            squares = squares * x.weight
        excursion, spread = _fit(x).struct.field("excursion"), x.sum(squares, "spread").sqrt()
        return pl.when(excursion == 0).then(0.0).otherwise((excursion / spread).clip(0, 1e3))

    return {"discrimination": discrimination, "uncertainty": uncertainty, "p_value": kuiper}


def _intercept(x: Any, *, link: str | None = None) -> pl.Expr:
    return coefficient(x, "intercept")


def _like(metric: MetricSpec, name: str, formula: Callable[..., pl.Expr]) -> MetricSpec:
    traits = {"range": (-math.inf, math.inf), "listed": False}
    definition = replace(metric.definition, name=name, formula=formula, **traits)  # type: ignore[arg-type]
    return MetricSpec(definition, name, metric.options)


def _metrics(
    given: IntoMetric | None, amounts: bool, weight_kind: WeightKind, options: dict[str, Any]
) -> list[MetricSpec]:
    names = _SCORES[amounts]
    score = built_in(names[0]) if given is None else spec_of(given)
    if score.definition not in [BUILT_IN[name] for name in names]:
        raise InputError(
            f"For {'amounts' if amounts else 'probabilities'}, calibration splits one of "
            f"{listing(names)}, which are best at the mean. {score.name} is not among them."
        )
    score = replace(score, name="score").with_shared(options)
    link = "identity" if amounts else "logit"
    slope = built_in("calibration_slope", name="slope", link=link).with_shared(options)
    ratio = BUILT_IN["actual_to_expected"]
    # For probabilities, it must refuse the same rows as the others.
    ratio = ratio if amounts else replace(ratio, family=Probabilities)
    return [
        MetricSpec(ratio, ratio.name, {}).with_shared(options),
        slope,
        _like(slope, "intercept", _intercept),
        score,
        *(_like(score, *part) for part in _parts(score, weight_kind).items()),
    ]


def range_tail(excursion: Array) -> Array:
    """The chance that Brownian motion spans this much in unit time (Feller 1951)."""
    k = np.arange(1, 61)[:, None]
    terms = (-1.0) ** (k - 1) * k * scipy.special.ndtr(-k * np.maximum(excursion, 0.2))
    return np.asarray((8 * terms.sum(0)).clip(0, 1))


def _clustered_p(scored: Scored) -> Array:
    """The errors of a cluster move together, so the ratio and the slope are tested instead."""
    found = []
    for model in range(len(scored.setup.plan.models)):
        both = [scored.estimates(model, place, for_gates=True) for place in (0, 1)]
        tails = [scipy.special.stdtr(e.freedom, -np.abs(e.value - 1) / e.error) for e in both]
        found.append(np.minimum(4 * np.fmin(*tails), 1))
    return np.stack(found, 1).ravel()


@np.errstate(all="ignore")
def _table(scored: Scored, level: float, policy: Policy) -> pl.DataFrame:
    plan, table, count = scored.setup.plan, scored.table, len(_ESTIMATES)
    bounded = intervals(scored, level, "auto", policy, count)
    columns: dict[str, Any] = {}
    flags = [table.with_columns(flags=plan.checks.broken(table).flags())["flags"]]
    for place, name in enumerate(_ESTIMATES):
        own = bounded.gather_every(count, place)
        columns |= {name: own["estimate"], f"{name}_lower": own["lower"]}
        columns[f"{name}_upper"] = own["upper"]
        flags.append(own["flags"])
    score, discrimination, uncertainty, kuiper = (table[f"value{count + i}"] for i in range(4))
    p = _clustered_p(scored) if scored.setup.cluster else range_tail(kuiper.to_numpy())
    return table.select(
        *plan.named_groups(),
        **columns,
        score=score,
        miscalibration=(score - uncertainty + discrimination).clip(0),
        discrimination=discrimination,
        uncertainty=uncertainty,
        p_value=pl.Series(p).fill_nan(None),
        n="n",
        flags=pl.concat_list(map(pl.lit, flags)).list.unique(maintain_order=True),
    )


def calibration(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    metric: IntoMetric | None = None,
    level: float = 0.95,
    cluster: IntoColumn | None = None,
    weight: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    positive: Label | None = None,
    missing: Missing = "flag",
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """Whether probabilities or amounts mean what they say, in a row for each group and model.

    `actual_to_expected`, `slope` and `intercept` are 1, 1 and 0 for a calibrated model, and each
    has `_lower` and `_upper`. The `score` is `miscalibration` − `discrimination` + `uncertainty`.
    It is `brier` or `mse`, unless `metric` is `log_loss` or `tweedie_deviance`. A small `p_value`
    says that the model is not calibrated. Without `task`, numeric actuals are read now to tell it.

    >>> df = pl.DataFrame({"actual": [0, 1, 0, 0, 1, 1] * 50, "score": [0.5, 0.5, 0.2] * 100})
    >>> found = df.eval.calibration("actual", "score")
    >>> found.select(pl.col("actual_to_expected", "miscalibration").round(3)).rows()
    [(1.25, 0.03)]
    """
    policy, level, source = Policy.of(guard, allow), need_level(level), Source(frame, by)
    options = {"weight": weight, "positive": positive, "missing": missing}
    amounts = expects_amounts(source, actual, predicted, task, options)
    metrics = _metrics(metric, amounts, weight_kind, options)
    plan = per_class(make_plan(source, actual, predicted, metrics))
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind)
    schema: Mapping[str, Any] = {**setup.group_types, **RESULT}
    if plan.model_column:
        schema = {**schema, plan.model_column: pl.Series([m.label for m in plan.models]).dtype}
    return on_rows(
        frame, source, lambda rows: _table(Scored.of_rows(setup, rows), level, policy), schema
    )
