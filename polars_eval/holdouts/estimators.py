"""Works with scikit-learn's conventions, without importing it."""

from __future__ import annotations

import contextlib
import copy
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.core import labels
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.survival import is_survival, survival, time_and_event
from polars_eval.core.types import Label
from polars_eval.holdouts.splits import FOLDS


def _weight_argument(model: Any) -> str:
    """Without metadata routing, a pipeline hands an argument to the step that leads its name."""
    sklearn = sys.modules.get("sklearn")
    is_routed = sklearn is not None and sklearn.get_config().get("enable_metadata_routing")
    if is_routed or not hasattr(model, "steps"):
        return "sample_weight"
    name, last = model.steps[-1]
    return f"{name}__{_weight_argument(last)}"


def _as_target(target: pl.Series) -> NDArray[Any]:
    """scikit-survival takes records of the event and the time."""
    if not is_survival(target.dtype):
        return target.to_numpy()
    time, event = time_and_event(Column("", "", target.dtype, pl.first()))
    found = target.to_frame().select(event=event.number, time=time.number)
    if not found.select(pl.col("event").is_in([0.0, 1.0]).all(ignore_nulls=False)).item():
        raise InputError(f"Column {quote(event.name)}, the event, must be 0 or 1 in every row.")
    return found.cast({"event": pl.Boolean}).to_numpy(structured=True)


def fitted(model: Any, features: Any, target: pl.Series, weight: pl.Series | None) -> Any:
    fresh = (
        model.__sklearn_clone__() if hasattr(model, "__sklearn_clone__") else copy.deepcopy(model)
    )
    weights = {} if weight is None else {_weight_argument(fresh): weight.cast(float).to_numpy()}
    fresh.fit(features, _as_target(target), **weights)
    return fresh


def risks(model: Any, features: Any) -> pl.Series:
    """Higher is sooner. Some of scikit-survival's models predict a time, and say so."""
    found = as_series(model.predict(features)).cast(pl.Float64)
    return found if getattr(last_step(model), "_predict_risk_score", True) else -found


def last_step(model: Any) -> Any:
    """What predicts, inside any pipelines and searches."""
    if hasattr(model, "steps"):
        return last_step(model.steps[-1][1])
    return last_step(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def need_supervised(model: Any) -> None:
    kind = getattr(last_step(model), "_estimator_type", None)
    with contextlib.suppress(AttributeError):
        kind = kind or last_step(model).__sklearn_tags__().estimator_type
    if kind in ("outlier_detector", "clusterer", "density_estimator", "DensityEstimator"):
        raise InputError(
            f"{type(last_step(model)).__name__} does not learn the target, so its scores belong "
            "to no class. Score its output yourself: for outliers, -decision_function ranks the "
            "odd rows first."
        )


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


def _need_one_output(values: Any, dimensions: int) -> NDArray[Any]:
    is_listed = isinstance(values, list) and any(np.ndim(each) == 2 for each in values[:1])
    array = None if is_listed else np.asarray(values)
    if array is None or math.prod(array.shape[dimensions:]) > 1:
        raise InputError("This model has several outputs. Fit and score one target at a time.")
    return array.reshape(array.shape[:dimensions])


def as_series(values: Any) -> pl.Series:
    array = _need_one_output(values, 1)
    if (names := array.dtype.names) and len(names) == 2:
        event, time = names
        return pl.DataFrame({name: array[name] for name in names}).select(survival(time, event))[
            :, 0
        ]
    return pl.Series(array.tolist() if array.dtype == object else array)


def class_scores(
    model: Any, features: Any, *, prefers_decisions: bool = False
) -> tuple[dict[Any, NDArray[Any]], bool]:
    """A score for each class, if the model gives any, and whether they are probabilities."""
    decides = hasattr(model, "decision_function")
    probable = hasattr(model, "predict_proba") and not (decides and prefers_decisions)
    if not (probable or decides):
        return {}, False
    scores = _need_one_output(
        (model.predict_proba if probable else model.decision_function)(features), 2
    )
    columns = [-scores, scores] if scores.ndim == 1 else list(scores.T)
    classes = np.asarray(getattr(model, "classes_", range(len(columns)))).tolist()
    by_pairs = getattr(last_step(model), "decision_function_shape", None) == "ovo"
    if len(classes) != len(columns) or (by_pairs and not probable and len(classes) > 2):
        raise InputError(
            f"This model's scores are not one for each of its {len(classes)} classes. For an SVC, "
            'set decision_function_shape="ovr".'
        )
    return dict(zip(classes, columns, strict=True)), probable


def _in_order_of(headers: Any, classes: list[Any]) -> list[Any]:
    """The class of each column, if each header is one, or ends in one as `p_yes` does."""
    by_text = {labels.as_text(label): label for label in classes}
    texts = [labels.as_text(header) for header in headers]
    if texts in (list(map(str, range(len(texts)))), [f"column_{i}" for i in range(len(texts))]):
        return classes
    for start in range(len(texts[0])):
        is_prefix = all(text[:start] == texts[0][:start] for text in texts)
        if is_prefix and {text[start:] for text in texts} == set(by_text):
            return [by_text[text[start:]] for text in texts]
    return classes


def from_predictions(
    actual: Any, probabilities: Any, *, classes: Any = None
) -> tuple[pl.DataFrame, dict[Any, str]]:
    """A frame of `actual` and of what `predict_proba` gave, and the mapping to pass as `predicted`.

    `classes` is the model's `classes_`. By default they are the distinct actuals, sorted. Columns
    that are named after the classes go by their names.

    >>> df, predicted = pe.from_predictions(["a", "b"], [[0.9, 0.1], [0.4, 0.6]])
    >>> predicted, df.eval.accuracy("actual", predicted).item()
    ({'a': 'predicted_a', 'b': 'predicted_b'}, 1.0)
    """
    labelled = actual if isinstance(actual, pl.Series) else as_series(actual)
    matrix = _need_one_output(probabilities, 2)
    if matrix.ndim != 2 or len(matrix) != len(labelled):
        raise InputError(
            f"probabilities has the shape {matrix.shape}, and needs a row for each of the "
            f"{len(labelled):,} actuals and a column for each class."
        )
    names = (
        sorted(labelled.drop_nulls().unique()) if classes is None else as_series(classes).to_list()
    )
    if not len(set(names)) == len(names) == matrix.shape[1]:
        raise InputError(
            f"probabilities has {matrix.shape[1]} columns, and the classes are {listing(names)}. "
            "Pass the model's classes_ as classes."
        )
    names = _in_order_of(getattr(probabilities, "columns", []), names)
    columns = {label: f"predicted_{label}" for label in names}
    return pl.DataFrame(
        {"actual": labelled, **dict(zip(columns.values(), matrix.T, strict=True))}
    ), columns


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
    """The result of `kfold` or `folds`, as scikit-learn's `cv=`.

    Give it the training rows alone, since a search refits its best model on all that it is given.

    >>> cv = pe.sklearn_cv(pl.DataFrame({"fold": [0, 1, 1]}))
    >>> [(train.tolist(), test.tolist()) for train, test in cv]
    [([1, 2], [0]), ([0], [1, 2])]
    """
    table = folds.lazy().select(pl.selectors.by_name(FOLDS, require_all=False)).collect()
    if "fold" in table and (held := table["fold"].null_count()):
        raise InputError(
            f'Column "fold" is null in {counted(held, "row")}, which are held out. A search would '
            "refit its best model on those too. Give sklearn_cv and fit only the rows of "
            'df.drop_nulls("fold").'
        )
    return [(train.to_numpy(), test.to_numpy()) for _, train, test in fold_rows(table)]
