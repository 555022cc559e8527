"""Writes examples/data. Its README credits the data sets."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn import datasets, ensemble, linear_model, naive_bayes, neighbors, tree
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import polars_eval as pe

DATA = Path(__file__).parent / "data"


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def banded(value, low, high, names):
    return ((value > low).cast(pl.Int8) + (value > high)).replace_strict([0, 1, 2], names)


def table(bunch):
    return pl.DataFrame(bunch.data, list(bunch.feature_names)).with_columns(y=bunch.target)


def predicted(frame, models, features, *kept):
    folded = pe.on(frame.with_row_index("id")).kfold(5, stratify="y")
    found = pe.on(folded).cross_validate(models, target="y", features=features)
    return found.join(folded.select("id", *kept), on="id", maintain_order="left")


def tumours():
    frame = table(datasets.load_breast_cancer()).with_columns(y=1 - pl.col("y"))
    # Without any measure of size, the task is hard enough for models to differ.
    features = [f"mean {name}" for name in ("texture", "smoothness", "compactness", "symmetry")]
    models = {
        "logistic": scaled(linear_model.LogisticRegression()),
        "quadratic": QuadraticDiscriminantAnalysis(tol=1e-9),
        "forest": ensemble.RandomForestClassifier(200, min_samples_leaf=3, random_state=0),
        "neighbors": scaled(neighbors.KNeighborsClassifier(15)),
        "bayes": naive_bayes.GaussianNB(),
        "tree": tree.DecisionTreeClassifier(max_depth=2, random_state=0),
    }
    found = predicted(frame, models, features)
    return found.select(
        "id", "model", "fold", "actual", score=pl.col("predicted").clip(1e-4, 0.9999)
    )


def diabetes():
    bunch = datasets.load_diabetes(scaled=False)
    age = banded(pl.col("age"), 44, 56, ["19 to 44", "45 to 56", "57 to 79"])
    models = {
        "ridge": scaled(linear_model.Ridge(10)),
        "forest": ensemble.RandomForestRegressor(200, min_samples_leaf=3, random_state=0),
        "neighbors": scaled(neighbors.KNeighborsRegressor(15)),
        "tree": tree.DecisionTreeRegressor(max_depth=6, random_state=0),
    }
    found = predicted(table(bunch).with_columns(ages=age), models, bunch.feature_names, "ages")
    return found.rename({"ages": "age"})


def wines():
    bunch = datasets.load_wine()
    frame = table(bunch).with_columns(pl.col("y").replace_strict([0, 1, 2], ["A", "B", "C"]))
    models = {
        "logistic": scaled(linear_model.LogisticRegression()),
        "bayes": naive_bayes.GaussianNB(),
    }
    return predicted(frame, models, ["alcohol", "malic_acid", "ash"])


def digits():
    bunch = datasets.load_digits()
    ink = banded(pl.sum_horizontal(bunch.feature_names), 294, 329, ["light", "medium", "heavy"])
    frame = table(bunch).with_columns(y=(pl.col("y") >= 5).cast(pl.Int64), segment=ink)
    model = {"logistic": scaled(linear_model.LogisticRegression(C=0.05))}
    found = predicted(frame, model, bunch.feature_names, "segment")
    return found.select("id", "segment", "actual", score="predicted").sort("id")


def demand():
    """Simulated: 200 items sell in about half of their weeks."""
    random = np.random.default_rng(0)
    rates = random.gamma(3, 0.27, (200, 1))
    sold = random.poisson(rates, (200, 64)).astype(float)
    past, future = sold[:, :52], sold[:, 52:]
    forecasts = {
        "mean": past.mean(1),
        "recent": past[:, -8:].mean(1),
        "last": past[:, -1],
        "zero": np.zeros(200),
        "scale": np.sqrt((np.diff(past) ** 2).mean(1)),
    }
    rows = {"item": np.arange(200).repeat(12), "week": np.tile(np.arange(53, 65), 200)}
    return pl.DataFrame(
        {**rows, "sold": future.ravel(), **{k: v.repeat(12) for k, v in forecasts.items()}}
    )


if __name__ == "__main__":
    for make in (tumours, diabetes, wines, digits, demand):
        make().with_columns(pl.col(pl.Float64).round(5)).write_csv(DATA / f"{make.__name__}.csv")
