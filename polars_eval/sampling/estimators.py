"""Works with scikit-learn's conventions, without importing it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.core import labels
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.types import Label
from polars_eval.formulas.catalog import IntoMetric, resolve
from polars_eval.formulas.definition import MetricSpec
from polars_eval.guards.report import Policy
from polars_eval.sampling.splits import FOLDS
from polars_eval.scoring.score import one_metric


def fitted(model: Any, features: pl.DataFrame, target: pl.Series, weight: pl.Series | None) -> Any:
    fresh = (
        model.__sklearn_clone__() if hasattr(model, "__sklearn_clone__") else copy.deepcopy(model)
    )
    # A pipeline hands an argument to the step that leads its name.
    prefix = f"{fresh.steps[-1][0]}__" if hasattr(fresh, "steps") else ""
    weights = {} if weight is None else {f"{prefix}sample_weight": weight.cast(float).to_numpy()}
    fresh.fit(features, target.to_numpy(), **weights)
    return fresh


def positive_among(classes: list[Any], positive: Label | None) -> Any:
    """The class of interest as `classes` spell it, or None where there is none."""
    is_text = any(isinstance(label, str) for label in classes)
    if positive is None:
        return None if is_text or not set(classes) <= {0, 1} else 1
    same = labels.as_text if is_text else labels.as_number
    for label in classes:
        if same(label) == same(positive):
            return label
    raise InputError(
        f"positive is {quote(positive)}, but the classes are {listing(classes)}. Set it to one."
    )


def class_scores(model: Any, features: Any) -> tuple[dict[Any, NDArray[Any]], bool]:
    """A score for each class, if the model gives any, and whether they are probabilities."""
    probable = hasattr(model, "predict_proba")
    if not probable and not hasattr(model, "decision_function"):
        return {}, False
    scores = np.asarray((model.predict_proba if probable else model.decision_function)(features))
    columns = [-scores, scores] if scores.ndim == 1 else list(scores.T)
    classes = np.asarray(getattr(model, "classes_", range(len(columns)))).tolist()
    return dict(zip(classes, columns, strict=True)), probable


def predicted_values(model: Any, features: Any) -> pl.Series:
    values = np.asarray(model.predict(features)).ravel()
    return pl.Series(values.tolist() if values.dtype == object else values)


def fold_rows(
    folds: pl.DataFrame, name: str = "fold"
) -> Iterator[tuple[dict[str, Any], pl.Series, pl.Series]]:
    """The keys, training rows and test rows of each fold, from `kfold`'s column or from `folds`."""
    if set(FOLDS) <= set(folds.columns):
        keys = ["repeat", "fold"] if folds["repeat"].n_unique() > 1 else ["fold"]
        for values, part in folds.sort(keys, maintain_order=True).group_by(
            keys, maintain_order=True
        ):
            rows = [part.filter(role=role)["row"] for role in ("train", "test")]
            yield dict(zip(keys, values, strict=True)), rows[0], rows[1]
        return
    if name not in folds.columns or folds[name].drop_nulls().n_unique() < 2:
        raise InputError(
            f"There is no column {quote(name)} of two or more folds. Add it with kfold."
        )
    for fold in folds[name].drop_nulls().unique().sort():
        yield {"fold": fold}, (folds[name] != fold).arg_true(), (folds[name] == fold).arg_true()


def sklearn_cv(folds: pl.DataFrame | pl.LazyFrame) -> list[tuple[NDArray[Any], NDArray[Any]]]:
    """The result of `kfold` or `folds`, as scikit-learn's `cv=`. A row without a fold is not used.

    >>> cv = pe.sklearn_cv(pl.DataFrame({"fold": [0, 1, None, 1]}))
    >>> [(train.tolist(), test.tolist()) for train, test in cv]
    [([1, 3], [0]), ([0], [1, 3])]
    """
    table = folds.lazy().select(pl.selectors.by_name(FOLDS, require_all=False)).collect()
    return [(train.to_numpy(), test.to_numpy()) for _, train, test in fold_rows(table)]


@dataclass(frozen=True)
class _Scorer:
    metric: MetricSpec

    def __call__(self, estimator: Any, features: Any, target: Any) -> float:
        metric, target = self.metric, np.asarray(target).ravel()
        columns: dict[str, Any] = {"actual": target.tolist() if target.dtype == object else target}
        definition, predicted = metric.definition, "predicted"
        ranked = definition.kind in ("scores", "probabilities") or "cutoff" in metric.options
        scores = class_scores(estimator, features)[0] if ranked else {}
        positive = positive_among(list(scores), metric.options.get("positive")) if scores else None
        if not scores:
            columns["predicted"] = predicted_values(estimator, features)
        elif positive is not None:
            columns["predicted"] = scores[positive]
        else:
            columns |= {f"class {label}": values for label, values in scores.items()}
            predicted = {label: f"class {label}" for label in scores}  # type: ignore[assignment]
        policy = Policy.of("warn", None)
        value = one_metric(pl.DataFrame(columns), metric, "actual", predicted, policy).item()
        return math.nan if value is None else float(definition.merit(value))


def sklearn_scorer(metric: IntoMetric, **options: Any) -> Callable[[Any, Any, Any], float]:
    """A metric as scikit-learn's `scoring=`, with `options` such as `positive` and `cutoff`.

    scikit-learn takes higher for better, so an error comes back negated. A null comes back as NaN.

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
