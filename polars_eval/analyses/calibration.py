"""Whether predictions mean what they say: level, slope, a split of the score, and a test."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.cutoff_path import per_class
from polars_eval.analyses.known_by import known_by
from polars_eval.core.design_spec import UNSTATED, DesignSpec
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
from polars_eval.inference.estimates import estimate
from polars_eval.inference.findings import flagged, guard_flags
from polars_eval.inference.found_units import under_units
from polars_eval.inference.influence import Influence
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, need_level
from polars_eval.inference.units import GROUP, Array
from polars_eval.metrics.built_in.regression import unit_deviance
from polars_eval.metrics.catalog import BUILT_IN, IntoMetric, built_in, spec_of
from polars_eval.metrics.families.bins import quantile_bin
from polars_eval.metrics.families.expectations import coefficient, isotonic
from polars_eval.metrics.families.scores import Probabilities
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import expects_amounts
from polars_eval.scoring.guards import Policy

_ESTIMATES = ("actual_to_expected", "slope", "intercept")
_SEARCHED = ("actual_to_expected", "score")
_BESIDE = ("standard_error", "lower", "upper")
_FIGURES = [
    *(name + end for name in _ESTIMATES for end in ("", *(f"_{each}" for each in _BESIDE))),
    *("score", "miscalibration", "discrimination", "uncertainty", "p_value"),
]
RESULT = {
    **dict.fromkeys(_FIGURES, pl.Float64),
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
#: The scores that are least where the prediction is the mean, by whether they are for amounts.
_SCORES = {False: ("brier", "log_loss"), True: ("mse", "tweedie_deviance")}
#: Ranges of predictions, over whose runs the design effect is measured.
_RANGES = 10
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


def range_tail(excursion: Array, df: Array | float = math.inf) -> Array:
    """The chance that Brownian motion spans this much in unit time (Feller 1951).

    Where its variance was estimated, Student's t takes the place of the normal law in each term.
    """
    k = np.arange(1, 62)[:, None]
    terms = (-1.0) ** (k - 1) * k * scipy.special.stdtr(df, -k * np.maximum(excursion, 0.2))
    # With few degrees of freedom the terms fall slowly, and the sum lies halfway along the last.
    return np.asarray((8 * (terms.sum(0) - terms[-1] / 2)).clip(0, 1))


def _run_variances(matrix: Array, runs: Array) -> Array:
    return np.asarray(np.einsum("ri,...ij,rj->...r", runs, matrix, runs))


def design_effect(influence: Influence) -> tuple[Array, Array]:
    """How many times more the sum of errors varies than independent rows would, and its df.

    Kuiper's statistic is the largest sum of errors over a run of predictions, so this is taken for
    the run that varies most. Each range's own mean error is taken off first: that is the signal.
    """
    x, rows, sampling = influence.compiled.inputs, influence.each_row, influence.sampling
    ranges = influence.column(quantile_bin(x.predicted, x.weight, _RANGES).over(GROUP)).astype(int)
    weights = np.ones(rows.count) if x.weight is None else influence.column(x.weight)
    errors, cell = influence.column(x.actual - x.predicted), rows.group * _RANGES + ranges
    errors = weights * (
        errors - (np.bincount(cell, weights * errors) / np.bincount(cell, weights))[cell]
    )
    first, last = np.triu_indices(_RANGES)
    runs = (first[:, None] <= np.arange(_RANGES)) & (np.arange(_RANGES) <= last[:, None])
    variances, df = sampling.variances(
        sampling.split(errors, ranges, _RANGES), partial(_run_variances, runs=runs.astype(float))
    )
    cases = 1 if rows.frequency is None else rows.frequency
    independent = np.bincount(rows.group, errors**2 / cases, rows.groups)
    largest = np.arange(rows.groups), variances.argmax(1)
    return np.where(independent == 0, 1, variances[largest] / independent), df[largest]


def _p_values(sample: Sample, kuiper: Array) -> Array:
    """By group and model, Kuiper's test of the cumulative errors (Arrieta-Ibarra et al. 2022)."""
    df, models = np.full(kuiper.shape, math.inf), range(sample.models)
    if not sample.study.design.is_independent:
        effect, df = np.stack([design_effect(sample.influence(model)) for model in models], -1)
        kuiper = np.where(kuiper == 0, 0, kuiper / np.sqrt(effect))
    if not isinstance(sample.study.sampled[0][0].inputs, Probabilities):
        # The variance of amounts is measured, and a sample without the large ones understates it.
        moments = [sample.moments(model) for model in models]
        unseen = np.abs(np.stack([each.unseen for each in moments], -1))
        own_df = np.stack([each.with_unseen().satterthwaite_df for each in moments], -1)
        kuiper, df = (kuiper - unseen).clip(0) / np.hypot(1, unseen), np.fmin(df, own_df)
    return range_tail(kuiper.ravel(), df.ravel())


@np.errstate(all="ignore")
def _table(sample: Sample, level: float, policy: Policy) -> pl.DataFrame:
    index = {metric.name: i for i, metric in enumerate(sample.study.plan.metrics)}
    every = [estimate(sample, index[name], [level]).of_intervals() for name in _ESTIMATES]
    tables, findings = flagged(every, level)
    policy.report(*findings)
    columns: dict[str, Any] = {}
    for name, table in zip(_ESTIMATES, tables, strict=True):
        columns |= {name: table["estimate"], **{f"{name}_{each}": table[each] for each in _BESIDE}}
    score, discrimination, uncertainty = (
        pl.Series(sample.values(index[name]).ravel(), nan_to_null=True)
        for name in ("score", "discrimination", "uncertainty")
    )
    flags = [guard_flags(sample), *(table["flags"] for table in tables)]
    return sample.table.select(
        *sample.study.named_groups(),
        **columns,
        score=score,
        miscalibration=(score - uncertainty + discrimination).clip(0),
        discrimination=discrimination,
        uncertainty=uncertainty,
        p_value=pl.Series(_p_values(sample, sample.values(index["p_value"])), nan_to_null=True),
        unit=sample.study.unit,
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
    at: float | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    weight: IntoColumn | None = None,
    positive: Label | None = None,
    missing: Missing = "flag",
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """Whether probabilities or amounts mean what they say, in a row for each group and model.

    `actual_to_expected`, `slope` and `intercept` are 1, 1 and 0 for a calibrated model, and each
    has `_standard_error`, `_lower` and `_upper`. The `score` is `miscalibration` − `discrimination`
    + `uncertainty`. It is `brier` or `mse`, unless `metric` is `log_loss` or `tweedie_deviance`. A
    small `p_value` says that the model is not calibrated. With `fold`, the rows are pooled and the
    fold is the unit. Without `task`, numeric actuals are read now to tell it. For times to an
    event, it judges the probability of the event by the time `at`.

    >>> df = pl.DataFrame({"actual": [0, 1, 0, 0, 1, 1] * 50, "score": [0.5, 0.5, 0.2] * 100})
    >>> found = df.eval.calibration("actual", "score")
    >>> found.select(pl.col("actual_to_expected", "miscalibration").round(3)).rows()
    [(1.25, 0.03)]
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    options = {"weight": weight, "positive": positive, "missing": missing, "at": at}
    actual, predicted, options, dates = known_by(
        frame, actual, predicted, by, design, policy, options
    )
    amounts = expects_amounts(source, actual, predicted, task, options)
    metrics = _metrics(metric, amounts, design.weight_kind, options)
    design.need_pooled_rows("calibration")
    study = Study.of(
        source,
        actual,
        predicted,
        metrics,
        design,
        means_over_folds=False,
        features=dates,
        replanned=per_class,
    )

    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        return _table(Sample.of_rows(study, rows), level, policy)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        # The level and the score show shared errors as well as the fitted line would, and sooner.
        quick = [
            replace(model, metrics=[m for m in model.metrics if m.name in _SEARCHED])
            for model in study.plan.models
        ]
        searched = replace(study, plan=replace(study.plan, models=quick))
        return under_units(
            "calibration", study, rows, study.plan.keys, policy, work, searched=searched
        )

    return on_rows(frame, source, of_rows, study.schema(RESULT))
