"""Fits models fold by fold, and gathers their out-of-fold predictions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from polars_eval.core.columns import Column, as_expr
from polars_eval.core.errors import InputError, counted, describe_group, need_choice, quote
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, as_list
from polars_eval.core.survival import is_survival, time_and_event
from polars_eval.core.types import Columns, Frame, IntoColumn, Label
from polars_eval.holdouts import estimators
from polars_eval.holdouts.balance import oversample, undersample
from polars_eval.holdouts.dealing import is_continuous
from polars_eval.holdouts.smote import enlarged, feature_names
from polars_eval.scoring.guards import announce

Resample: TypeAlias = (
    Literal["undersample", "oversample", "smote"] | Callable[[pl.DataFrame], pl.DataFrame]
)
_TARGET = "the target"
_OWN = {"model", "fold", "repeat", "actual", "predicted", "weight", "split"}


@dataclass(frozen=True)
class _Task:
    features: list[str]
    target: str
    weight: str | None
    #: Those of all the folds together; none for amounts.
    classes: list[Any]
    positive: Any
    features_as: str = "polars"

    def handed(self, model: Any, rows: pl.DataFrame) -> Any:
        """The features, as the model gets them."""
        features = rows[self.features]
        if self.features_as != "polars":
            return features.to_pandas() if self.features_as == "pandas" else features.to_numpy()
        has_categories = any(dtype in (pl.Categorical, pl.Enum) for dtype in features.dtypes)
        if has_categories and type(model).__module__.startswith("lightgbm"):
            raise InputError('LightGBM aborts on Polars categoricals. Pass features_as="pandas".')
        return features

    def resampled(self, rows: pl.DataFrame, how: Resample | None, seed: int) -> pl.DataFrame:
        if how is None or callable(how):
            return rows if how is None else how(rows)
        copied = [self.weight] if self.weight else []
        rows = rows[list(dict.fromkeys([*self.features, self.target, *copied]))]
        if how == "smote":
            return enlarged(rows, self.target, self.features, seed=seed, copied=copied)
        return (oversample if how == "oversample" else undersample)(rows, self.target, seed=seed)

    def predictions(self, model: Any, rows: pl.DataFrame) -> dict[str, Any]:
        features = self.handed(model, rows)
        if is_survival(rows.schema[self.target]):
            return {"predicted": estimators.risks(model, features)}
        scores, probable = estimators.class_scores(model, features)
        if scores and self.positive is not None:
            unseen = np.full(rows.height, 0.0 if probable else -np.inf)
            return {"predicted": pl.Series(scores.get(self.positive, unseen), dtype=pl.Float64)}
        values = estimators.as_series(model.predict(features))
        if self.positive is not None and (
            hasattr(model, "classes_") or not values.dtype.is_float()
        ):
            return {
                "predicted": values.eq(pl.Series([self.positive], dtype=values.dtype)).cast(float)
            }
        # A class that a training fold lacks has no probability there.
        zeros = np.zeros(rows.height)
        each = {f"predicted_{c}": pl.Series(scores.get(c, zeros)) for c in self.classes if probable}
        return {"predicted": values, **each}


def _warn_of_copies(features: pl.DataFrame, train: pl.Series, test: pl.Series) -> None:
    """Several measured amounts hardly repeat together by chance, so many copies mean a leak."""
    amounts = [s.name for s in features if s.dtype.is_float() and s.n_unique() > len(s) / 20]
    if len(amounts) < 2:
        return
    copies = features[test].join(features[amounts][train], amounts, "semi").height
    if copies > len(test) / 5:
        message = (
            f"{copies:,} of the first fold's {counted(len(test), 'row')} repeat the features of a "
            "training row, which flatters every model.\n  Pass resample= in place of oversampling "
            "first, or make the folds with cluster=."
        )
        announce([message], "warn")


def _made_the_folds(values: pl.Series, folds: Sequence[tuple[Any, pl.Series, pl.Series]]) -> bool:
    """A frame does not record that, but a cluster never spans two folds, nor a time overlaps."""
    if values.dtype.is_nested() or values.dtype == pl.Object or len(values) < 20:
        return False
    _, train, test = folds[len(folds) // 2]
    train, test = values[train].drop_nulls(), values[test].drop_nulls()
    if train.is_empty() or test.is_empty():
        return False
    if test.n_unique() < 0.9 * len(test):
        return not test.is_in(train.implode()).any()
    is_ordered = values.dtype.is_temporal() or values.dtype.is_numeric()
    return is_ordered and not train.is_between(test.min(), test.max()).any()


def _task(
    rows: pl.DataFrame, features: list[str], target: str, weight: str | None, positive: Label | None
) -> _Task:
    source = Source(rows)
    for role, name in [("target", target), ("weight", weight)]:
        if name is not None:
            source.take(name, role).need_complete(rows[name], role)
    if rows.schema.get("synthetic") == pl.Boolean and rows["synthetic"].any():
        raise InputError(
            'The folds hold synthetic rows, which would be scored. Pass resample="smote" instead, '
            "which makes them inside each training fold."
        )
    if is_survival(rows.schema[target]):
        return _Task(features, target, weight, [], None)
    classes = rows[target].unique().sort().to_list()
    if is_continuous(rows[target]) and positive is None:
        return _Task(features, target, weight, classes, None)
    return _Task(features, target, weight, classes, estimators.positive_among(classes, positive))


def cross_validate(
    frame: Frame,
    models: Mapping[str, Any],
    *,
    target: IntoColumn,
    features: Columns | None = None,
    features_as: Literal["polars", "pandas", "numpy"] = "polars",
    fold: str | pl.DataFrame = "fold",
    resample: Resample | None = None,
    positive: Label | None = None,
    weight: str | None = None,
    id: str | Sequence[str] | None = None,
    keep: Columns | None = None,
    include_train: bool = False,
    seed: int = 0,
) -> pl.DataFrame:
    """Out-of-fold predictions of estimators: `id`, `model`, `fold`, `actual` and `predicted`.

    `models` maps names to scikit-learn-style estimators, of which fresh copies are fitted.
    `predicted` is the probability of the `positive` class, or else its score, or else the label.
    With more classes it is the label, beside a probability `predicted_<class>` for each. `fold` is
    a column, or the result of `folds`. `resample` balances each training fold, by name or as a
    function of its rows. `include_train` adds the training rows and a column `split`, for
    `overfit`. `id` is by default the column of that name, or else the row's number; several
    keep their names. `keep` carries other columns along, and those that the folds follow, such as
    a customer or a date, come unasked. `features_as` is the kind of table that the models get. A
    lazy frame is read now.

    >>> from sklearn.linear_model import LinearRegression
    >>> df = pl.DataFrame({"x": [1.0, 2.0, 3.0, 4.0], "y": [2.5, 4.5, 6.5, 8.5]}).eval.kfold(2)
    >>> found = df.eval.cross_validate({"line": LinearRegression()}, target="y")
    >>> found.columns, round(found.eval.mae("actual", "predicted").item(), 6)
    (['id', 'model', 'fold', 'actual', 'predicted'], 0.0)
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            'models maps names to estimators, as in {"logistic": LogisticRegression()}.'
        )
    need_choice("features_as", features_as, ["polars", "pandas", "numpy"])
    for model in models.values():
        estimators.need_supervised(model)
    if not callable(resample):
        need_choice("resample", resample, [None, "undersample", "oversample", "smote"])
    # What the target is made of is no feature.
    sources = as_expr(target, "target").meta.root_names()
    if isinstance(target, str) and is_survival(
        dtype := frame.collect_schema().get(target, pl.Null())
    ):
        sources += [each.name for each in time_and_event(Column(target, "", dtype, pl.first()))]
    if not isinstance(target, str):
        Source(frame).take(target, "target")
        frame, target = frame.with_columns(target.alias(_TARGET)), _TARGET
    source, named = Source(frame), fold if isinstance(fold, str) else "fold"
    keys_of_case = as_list("id" if id is None and "id" in source.schema else id)
    for role, name in [("target", target), ("weight", weight), *(("id", k) for k in keys_of_case)]:
        if name is not None:
            source.need(name, role)
    features = feature_names(source, features, target, weight, *keys_of_case, named, *sources)
    for name in set(sources) & set(features):
        raise InputError(f"The target is made of {quote(name)}, which is a feature. Leave it out.")
    rows = frame.lazy().collect()
    table = (
        rows.select(pl.selectors.by_name(named, require_all=False))
        if isinstance(fold, str)
        else fold
    )
    folds = list(estimators.fold_rows(table.lazy().collect(), named))
    used = pl.concat([indices for _, *both in folds for indices in both]).unique()
    if used.max() >= rows.height:
        raise InputError("fold names rows that the frame lacks. Make the folds from this frame.")
    task = replace(_task(rows[used], features, target, weight, positive), features_as=features_as)
    _warn_of_copies(rows[features], *folds[0][1:])
    ids = {name if keys_of_case[1:] else "id": rows[name] for name in keys_of_case}
    ids = ids or {"id": pl.int_range(rows.height, eager=True)}
    asked = source.take_all(keep, "keep")
    kept = {column.name: rows.select(source.exprs([column]))[:, 0] for column in asked}
    for role, names in [("id", ids), ("keep", kept)]:
        for name in _OWN & set(names):
            raise InputError(
                f"{role} has a column {quote(name)}, and so does the result. Rename it."
            )
    others = rows.drop(*_OWN, *ids, *keys_of_case, *sources, target, named, strict=False)
    kept = {each.name: each for each in others if _made_the_folds(each, folds)} | kept
    kept = {name: values for name, values in kept.items() if name not in ids}

    parts: dict[str, list[pl.DataFrame]] = {name: [] for name in models}
    with Progress("Fitting", len(folds) * len(models)) as progress:
        for keys, train, test in folds:
            seen = task.resampled(rows[train], resample, seed)
            for name, model in models.items():
                try:
                    weights = seen[weight] if weight else None
                    fit = estimators.fitted(model, task.handed(model, seen), seen[target], weights)
                    for role, indices in [("test", test), ("train", train)][: 1 + include_train]:
                        own = rows[indices]
                        columns: dict[str, Any] = {key: each[indices] for key, each in ids.items()}
                        columns["model"] = pl.lit(str(name))
                        columns |= {
                            key: pl.lit(v, table.schema.get(key, table.schema[named]))
                            for key, v in keys.items()
                        }
                        columns |= {"actual": own[target], **task.predictions(fit, own)}
                        columns |= {"weight": own[weight]} if weight else {}
                        columns |= {"split": pl.lit(role)} if include_train else {}
                        columns |= {key: each[indices] for key, each in kept.items()}
                        parts[name].append(pl.select(**columns))
                except Exception as error:
                    raise RuntimeError(
                        f"Model {quote(name)} failed on {describe_group(keys)}: {error}"
                    ) from error
                progress.advance()
    return pl.concat([part for each in parts.values() for part in each], how="diagonal_relaxed")
