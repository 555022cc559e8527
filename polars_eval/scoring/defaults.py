"""Chooses the metrics of a call that names none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, ModelColumns
from polars_eval.core.distributions import central_intervals
from polars_eval.core.errors import InputError, need_choice, quote
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.core.survival import is_survival
from polars_eval.core.types import Task
from polars_eval.core.wording import either, option
from polars_eval.metrics.catalog import IntoMetric, Metrics, built_in, resolve, spec_of
from polars_eval.metrics.families.amounts import Amounts
from polars_eval.metrics.families.codings import FEW_LABELS
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.definition import SHARED, MetricSpec
from polars_eval.metrics.formulas.family import FAMILIES
from polars_eval.scoring.plan import take_models
from polars_eval.scoring.slips import BINARY_ACTUALS

#: Those of the label metrics that need no positive class.
_ANY_LABELS = ["accuracy", "naive_accuracy", "balanced_accuracy"]
_PEEK = 1000


def _ends(source: Source, column: Column) -> set[float]:
    ends = source.rows().select(low=column.number.min(), high=column.number.max())
    return set(source.collect(ends).row(0)) - {None}


def _need_in_order(source: Source, actual: Column, predicted: Any) -> None:
    """Scores given as actuals, and classes as predictions, would pass for a regression."""
    calls = take_models(source, predicted).get(None)
    if not (isinstance(calls, Column) and calls.is_whole and _ends(source, calls) == {0, 1}):
        return
    if (ends := _ends(source, actual)) - {0, 1} and min(ends) >= 0 and max(ends) <= 1:
        raise InputError(
            f"Column {quote(actual.name)}, given as actual, looks like scores, and "
            f"{quote(calls.name)} like classes. Swap them, or pass {option('task', 'regression')}."
        )


def infer_task(source: Source, actual: Any, predicted: Any, options: dict[str, Any]) -> Task:
    if actual is None or predicted is None:
        raise InputError(
            "Name the columns actual and predicted. For rows that are already scored, name the "
            'metric: "mean_score" if higher is better, and "mean_loss" if lower is.'
        )
    column = source.take(actual, "actual")
    if any(getattr(model, "form", "classes") != "classes" for model in as_list(predicted)):
        return "regression"
    of_classes = any(options.get(name) is not None for name in ("positive", "cutoff", "average"))
    if source.may_peek and not of_classes:
        _need_no_numbers(source, column, predicted)
    if of_classes or column.is_text or column.dtype == pl.Boolean or isinstance(predicted, dict):
        return "classification"
    if not column.dtype.is_integer():
        if source.may_peek:
            _need_in_order(source, column, predicted)
        return "regression"
    if source.may_peek and _ends(source, column) <= {0, 1}:
        return "classification"
    raise InputError(
        f"Column {quote(column.name)} holds integers, which could be classes or amounts. "
        f"Pass {option('task', 'classification')} or {option('task', 'regression')}, or name "
        "the metrics."
    )


def holds_classes(source: Source, actual: Any) -> bool:
    """Whether it is no numbers, or only 0 and 1. It reads even a lazy frame."""
    column = source.take(actual, "actual")
    if not column.dtype.is_numeric():
        return True
    others = ~column.number.fill_nan(None).is_in([0.0, 1.0])
    return not source.collect(source.rows().select(others.any())).item()


def expects_amounts(
    source: Source, actual: Any, predicted: Any, task: Task | None, options: dict[str, Any]
) -> bool:
    """As `infer_task`, but floats that are all 0 or 1 are classes, even in a lazy frame."""
    need_choice("task", task, [None, "classification", "regression"])
    if task is not None:
        return task == "regression"
    if not isinstance(predicted, ModelColumns) and holds_classes(source, actual):
        return False
    return infer_task(source, actual, predicted, options) == "regression"


def _are_whole_scores(source: Source, actual: Column, models: Sequence[Any]) -> bool:
    """Percentages and scorecard points are whole numbers, as labels are."""
    if not (source.may_peek and all(model.dtype.is_integer() for model in models)):
        return False
    if all(_ends(source, model) <= {0, 1} for model in models):
        return False
    counts = source.rows().select(
        classes=actual.raw.drop_nulls().n_unique(),
        values=pl.min_horizontal(model.raw.n_unique() for model in models),
    )
    classes, values = source.collect(counts).row(0)
    return bool(classes == 2 and values > FEW_LABELS)


def _need_no_numbers(source: Source, actual: Column, predicted: Any) -> None:
    """Amounts that were saved as text would pass for labels that never match."""
    calls = take_models(source, predicted).get(None)
    if not (isinstance(calls, Column) and actual.dtype == calls.dtype == pl.String):
        return
    rows = source.collect(source.rows().head(_PEEK)).select(actual=actual.raw, calls=calls.raw)
    rows = rows.drop_nulls()
    if rows.cast(pl.Float64, strict=False).null_count().sum_horizontal().item():
        return
    strays = rows.filter(~pl.col("calls").is_in(pl.col("actual").implode()))["calls"]
    if strays.n_unique() > FEW_LABELS and 2 * len(strays) > rows.height:
        as_numbers = either("Cast them to a number type", "Pass --task regression")
        raise InputError(
            f"Columns {quote(actual.name)} and {quote(calls.name)} hold numbers as text, such as "
            f"{quote(strays[0])}. {as_numbers}; or if they are classes, pass "
            f"{option('task', 'classification')}."
        )


def _for_classes(source: Source, actual: Any, predicted: Any, options: dict[str, Any]) -> list[Any]:
    models = take_models(source, predicted).values()
    open_set = options.get("positive") is None and options.get("average") is None
    if options.get("cutoff") is not None:
        return [*Scores.defaults, *Labels.defaults]
    if any(isinstance(model, ColumnSet) for model in models):
        return [*Scores.defaults, *_ANY_LABELS, "macro_f_score" if open_set else "f_score", "mcc"]
    if any(not (model.is_text or model.is_whole) for model in models):  # type: ignore[union-attr]
        return list(Scores.defaults)
    if _are_whole_scores(source, source.take(actual, "actual"), list(models)):
        return list(Scores.defaults)
    if open_set and source.take(actual, "actual").is_text:
        return [*_ANY_LABELS, "macro_f_score", "mcc"]
    return list(Labels.defaults)


def _for_distributions(models: Sequence[Any]) -> list[str]:
    given = [set(m.columns) for m in models if getattr(m, "form", None) == "quantiles"]
    if not given:
        return ["crps", "mae"]
    levels = set.intersection(*given)
    names = ["quantile_loss"]
    if central_intervals(levels):
        names += ["coverage", "interval_width"]
    return [*names, "mae"] if 0.5 in levels else names


def _for_lists(
    source: Source, actual: Any, predicted: Any, options: dict[str, Any]
) -> list[str] | None:
    if actual is None or not is_list(column := source.take(actual, "actual")):
        return None
    if isinstance(predicted, Mapping) and options.get("cutoff") is None:
        return ["roc_auc", "average_precision"]
    if options.get("average") is None:
        raise InputError(
            f"Column {quote(column.name)} holds lists. For recommendations, name metrics such as "
            '"ndcg" and "recall_at"; for many labels a row, pass an average, such as "micro".'
        )
    return ["f_score", "precision", "sensitivity", "accuracy", "hamming_loss"]


def _for_survival(
    source: Source, actual: Any, predicted: Any, options: dict[str, Any]
) -> Sequence[str] | None:
    if actual is None or not is_survival(source.take(actual, "actual").dtype):
        return None
    times = len(predicted) if isinstance(predicted, Mapping) else 0
    if options.get("at") is not None or times == 1:
        return ["roc_auc", *["brier"] * bool(times), "uno_concordance"]
    return ["concordance", *["integrated_brier"] * bool(times)]


def _by_roles(predicted: Any) -> Sequence[str] | None:
    """The defaults of the family, if any, whose roles are what names a model's columns."""
    model = predicted[0] if isinstance(predicted, list | tuple) and predicted else predicted
    if isinstance(model, ModelColumns) and model.form != "classes":
        return _for_distributions(as_list(predicted))
    columns = model.columns if isinstance(model, ModelColumns) else model
    if not isinstance(columns, Mapping):
        return None
    fits = (each for each in FAMILIES.values() if set(each.model_roles()) == set(columns))
    return next((family.defaults for family in fits), None)


def choose(
    source: Source,
    actual: Any,
    predicted: Any,
    metrics: Metrics | None,
    task: Task | None,
    options: dict[str, Any],
) -> list[MetricSpec]:
    """`metrics` with the shared options, or else the default set of the task."""
    need_choice("task", task, [None, "classification", "regression"])
    if metrics is not None:
        return [each.for_models(predicted) for each in resolve(metrics, options)]
    names = _for_survival(source, actual, predicted, options) or _by_roles(predicted)
    names = names or _for_lists(source, actual, predicted, options)
    if names is None:
        classes = (task or infer_task(source, actual, predicted, options)) == "classification"
        names = _for_classes(source, actual, predicted, options) if classes else Amounts.defaults
        if not (classes or task):
            return [
                each.with_rule(BINARY_ACTUALS) for each in resolve([*map(built_in, names)], options)
            ]
    return [each.for_models(predicted) for each in resolve([*map(built_in, names)], options)]


def choose_one(
    source: Source,
    actual: Any,
    predicted: Any,
    given: IntoMetric | None,
    task: Task | None,
    options: dict[str, Any],
) -> MetricSpec:
    """The metric to search or draw by: `given`, or else the first default that the options fit."""
    chosen = choose(source, actual, predicted, None if given is None else [given], task, options)
    return next((each for each in chosen if "cutoff" in each.options), chosen[0])


def choose_ranking(
    source: Source,
    actual: Any,
    predicted: Any,
    given: IntoMetric | None,
    task: Task | None,
    options: dict[str, Any],
) -> MetricSpec:
    """The metric to rank models by: `given`, or else the first default, whatever any cutoff.

    By accuracy at a cutoff, a model that never calls the rare class would as a rule win.
    """
    return choose(source, actual, predicted, None if given is None else [given], task, options)[0]


def metric_options(given: IntoMetric | None, keywords: dict[str, Any]) -> dict[str, Any]:
    """Those of a call's keywords that are options of the metric `given`, or of any."""
    own = () if given is None else spec_of(given).definition.own
    return {name: value for name, value in keywords.items() if name in SHARED or name in own}
