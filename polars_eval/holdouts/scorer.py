"""A metric as a scorer of scikit-learn, which is imported only if it asks for routing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Self

import polars as pl

from polars_eval.core.errors import InputError, listing
from polars_eval.core.survival import is_survival
from polars_eval.holdouts.estimators import (
    as_series,
    class_scores,
    need_supervised,
    positive_among,
    risks,
)
from polars_eval.metrics.catalog import IntoMetric, resolve
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.score import one_metric


def _scores(
    metric: MetricSpec, estimator: Any, classes: list[Any], features: Any
) -> dict[Any, Any]:
    """Probabilities can round to 0 and 1, and so tie. For a ranking, decisions come first."""
    kind = metric.definition.kind
    # A classifier's labels would tie nearly all rows in any ranking.
    kind = "scores" if kind == "relevance" or metric.definition.name == "lorenz_gini" else kind
    if kind not in ("scores", "probabilities", "expectations") and "cutoff" not in metric.options:
        return {}
    is_binary = (
        len(classes) == 2 and positive_among(classes, metric.options.get("positive")) is not None
    )
    scores, probable = class_scores(
        estimator, features, prefers_decisions=kind == "scores" and is_binary
    )
    if scores and not probable and kind in ("probabilities", "expectations"):
        raise InputError(
            f"{metric.name} needs probabilities, and {type(estimator).__name__} has no "
            "predict_proba. Calibrate it, or use roc_auc."
        )
    if scores and not probable and len(classes) == 2 and not is_binary:
        raise InputError(
            f"{metric.name} needs to know which of {listing(classes)} is of interest. "
            "Name it with positive=."
        )
    return scores


def _of_survival(metric: MetricSpec, estimator: Any, features: Any) -> pl.Series:
    if metric.definition.name == "integrated_brier":
        raise InputError('A scorer judges one time. Use sklearn_scorer("brier", at=...).')
    if metric.definition.name != "brier" or (at := metric.options.get("at")) is None:
        return risks(estimator, features)
    model = getattr(estimator, "best_estimator_", estimator)
    if not hasattr(model, "predict_survival_function"):
        raise InputError(
            f"brier needs probabilities, and {type(model).__name__} gives none. Use roc_auc."
        )
    curves = model.predict_survival_function(features)
    return pl.Series([1 - float(curve(at)) for curve in curves])


class _Scorer:
    def __init__(self, metric: MetricSpec) -> None:
        self._metric = metric
        #: Like scikit-learn's own scorers, it refuses routed weights until it is told to take them.
        self._weight_request: bool | str | None = None

    def __repr__(self) -> str:
        return f"<Scorer of {self._metric.describe()}>"

    def _metric_for(self, classes: list[Any]) -> MetricSpec:
        """The area under the ROC curve is the same whichever of two classes is positive."""
        metric = self._metric
        is_open = not {"positive", "average"} & set(metric.options)
        if len(classes) == 2 and is_open and metric.definition.auc_slope:
            return metric.changed(positive=classes[-1])
        return metric

    def __call__(
        self, estimator: Any, features: Any, target: Any, sample_weight: Any = None
    ) -> float:
        need_supervised(estimator)
        columns = {"actual": as_series(target)}
        classes = as_series(getattr(estimator, "classes_", [])).to_list()
        metric = self._metric_for(classes)
        if sample_weight is not None:
            metric, columns["weight"] = metric.changed(weight="weight"), as_series(sample_weight)
        scores = _scores(metric, estimator, classes, features)
        positive = positive_among(list(scores), metric.options.get("positive")) if scores else None
        predicted: Any = "predicted"
        if is_survival(columns["actual"].dtype):
            columns["predicted"] = _of_survival(metric, estimator, features)
        elif not scores:
            columns["predicted"] = as_series(estimator.predict(features))
        elif positive is not None:
            columns["predicted"] = scores[positive]
        else:
            predicted = {label: f"class {label}" for label in scores}
            columns |= {predicted[label]: values for label, values in scores.items()}
        policy = Policy.of("warn", None)
        value = one_metric(pl.DataFrame(columns), metric, "actual", predicted, policy).item()
        return math.nan if value is None else float(metric.definition.scale.merit(value))

    def _accept_sample_weight(self) -> bool:
        """A search over several scorers asks each of them this."""
        return True

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Under metadata routing: whether it takes `sample_weight`, or under which other name."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request


def sklearn_scorer(metric: IntoMetric, **options: Any) -> Callable[..., float]:
    """A metric as scikit-learn's `scoring=`, with `options` such as `positive` and `cutoff`.

    scikit-learn takes higher for better, so an error comes back negated. A null comes back as NaN.
    It takes `sample_weight`, and under metadata routing has `set_score_request`.

    >>> from sklearn.dummy import DummyRegressor
    >>> model = DummyRegressor().fit([[0], [0]], [1.0, 3.0])
    >>> pe.sklearn_scorer("mae")(model, [[0], [0]], [1.0, 3.0])
    -1.0
    """
    chosen = resolve([metric], options)[0]
    for option, value in chosen.options.items():
        if chosen.definition.takes_column(option, value):
            raise InputError(
                f"A scorer sees only actuals and predictions, so {option} cannot be a column."
            )
    return _Scorer(chosen)
