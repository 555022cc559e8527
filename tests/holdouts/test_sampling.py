import datetime as dt
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from conftest import binary
from sklearn import datasets, linear_model, model_selection, neighbors, pipeline, preprocessing, svm
from sklearn.utils import class_weight

import polars_eval as pe
from polars_eval.holdouts.neighbours import nearest


def sizes(frame, *by):
    return {row[:-1] if len(by) > 1 else row[0]: row[-1] for row in frame.group_by(by).len().rows()}


def test_the_worked_fraud_case():
    cases = pl.DataFrame({"id": range(50_000)}).with_columns(
        fraud=(pl.col("id") % 100 == 0).cast(int), amount=pl.col("id").sin()
    )
    assert cases.eval.naive_accuracy("fraud").item() == 0.99
    parts = cases.eval.split((80, 20), stratify="fraud")
    holdout = {("validation", 1): 100, ("validation", 0): 9_900}
    assert sizes(parts, "split", "fraud") == {("train", 1): 400, ("train", 0): 39_600, **holdout}
    for method, size in [("undersample", 400), ("oversample", 39_600), ("smote", 39_600)]:
        balanced = getattr(parts.eval, method)("fraud")
        assert sizes(balanced, "split", "fraud") == {
            ("train", 1): size,
            ("train", 0): size,
            **holdout,
        }
        assert (
            balanced.filter(split="validation")
            .select(parts.columns)
            .equals(parts.filter(split="validation"))
        )
        assert getattr(parts.lazy().eval, method)("fraud").collect().equals(balanced)
    assert set(
        sizes(parts.eval.oversample("fraud").filter(split="train", fraud=1), "id").values()
    ) == {99}


@pytest.mark.parametrize("seed", range(25))
def test_sizes_are_exact_in_all_and_in_each_stratum(seed):
    rng = np.random.default_rng(seed)
    n, ratios = (
        int(rng.integers(1, 300)),
        dict(zip("abcd", rng.integers(1, 9, rng.integers(2, 5)).tolist(), strict=False)),
    )
    frame = pl.DataFrame({"id": range(n), "y": rng.integers(0, 6, n).astype(str)})
    parts = frame.eval.split(ratios, stratify="y", seed=seed)
    assert parts.drop("split").equals(frame)
    owed = {name: Fraction(n * r, sum(ratios.values())) for name, r in ratios.items()}
    raised = sorted(owed, key=lambda name: -(owed[name] % 1))[: n - sum(map(int, owed.values()))]
    assert {name: sizes(parts, "split").get(name, 0) for name in owed} == {
        k: int(v) + (k in raised) for k, v in owed.items()
    }
    for label, size in sizes(frame, "y").items():
        for name in owed:
            assert abs(sizes(parts, "y", "split").get((label, name), 0) - owed[name] * size / n) < 1


def test_names_and_continuous_strata():
    frame = pl.DataFrame({"price": np.random.default_rng(0).lognormal(size=1000)})
    parts = frame.eval.split((0.6, 0.2, 0.2), stratify="price")
    assert parts.equals(frame.lazy().eval.split((60, 20, 20), stratify="price").collect())
    deciles = parts.with_columns(decile=(pl.col("price").rank("ordinal") - 1) // 100)
    expected = {"train": 60, "test": 20, "validation": 20}
    assert sizes(deciles, "decile", "split") == {
        (d, k): v for d in range(10) for k, v in expected.items()
    }
    assert (
        frame.lazy()
        .eval.split()
        .filter(pl.col("price") > 1)
        .collect()
        .equals(frame.eval.split().filter(pl.col("price") > 1))
    )


def test_clusters_stay_whole_and_times_uncut():
    rng = np.random.default_rng(0)
    frame = binary(3000).with_columns(
        customer=rng.integers(0, 200, 3000) * 1.5,
        day=pl.Series(rng.integers(0, 50, 3000)).cast(pl.Date),
    )
    parts = frame.eval.split(cluster="customer", stratify="actual")
    assert parts.eval.check_split(cluster="customer", target="actual").is_empty()
    assert abs(sizes(parts, "split")["train"] - 2400) <= 2
    parts = frame.eval.split((6, 2, 2), order_by="day")
    ends = (
        parts.group_by("split")
        .agg(first=pl.col("day").min(), last=pl.col("day").max())
        .sort("first")
    )
    assert ends["split"].to_list() == ["train", "test", "validation"]
    assert (ends["last"][:-1] < ends["first"][1:]).all()
    assert abs(sizes(parts, "split")["train"] - 1800) <= 40


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Float64, pl.Datetime])
def test_a_key_keeps_its_part_as_the_data_grows(dtype):
    frame = pl.DataFrame({"id": range(20_000)}).cast(dtype)
    parts = frame.lazy().eval.split(key="id").collect()
    assert frame[:500].reverse().eval.split(key="id").equals(parts[:500].reverse())
    assert abs(sizes(parts, "split")["train"] - 16_000) < 250
    folds = sizes(parts.eval.kfold(key="id").filter(split="train"), "fold")
    assert all(abs(size - 3200) < 250 for size in folds.values())


PINNED = """
import hashlib, polars as pl, polars_eval as pe
id = pl.col("id")
df = pl.DataFrame({"id": range(60_000)})
df = df.with_columns(y=id % 7 // 6, c=(id % 311).cast(str), x=id % 1013)
made = [
    df.eval.split(stratify="y", seed=3), df.eval.split(cluster="c"), df.eval.split(key="c"),
    df.eval.kfold(stratify="y"), df.eval.undersample("y"), df.eval.oversample("y", ratio=0.4),
    df[:900].with_columns(pl.col("x") ** 3).eval.smote("y", features="x"),
]
print(hashlib.sha256(repr([each.rows() for each in made]).encode()).hexdigest()[:16])
"""


@pytest.mark.parametrize("threads", ["1", "5"])
def test_a_seed_gives_the_same_rows_everywhere(threads):
    done = subprocess.run(
        [sys.executable, "-c", PINNED],
        env={**os.environ, "POLARS_MAX_THREADS": threads},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "57876d8650bf2c35", done.stderr


def test_folds():
    frame = binary(103).eval.split(stratify="actual")
    folded = frame.eval.kfold(stratify="actual")
    assert folded["fold"].is_null().equals(frame["split"] != "train", check_names=False)
    assert set(sizes(folded.drop_nulls(), "fold").values()) == {16, 17}
    repeated = frame.lazy().eval.folds(repeats=2, stratify="actual").collect()
    tests = repeated.filter(role="test").sort("row")
    assert tests.filter(repeat=0)["fold"].equals(folded["fold"].drop_nulls())
    assert not tests.filter(repeat=1)["fold"].equals(folded["fold"].drop_nulls())
    assert repeated.height == 82 * 10
    rolling = pe.sklearn_cv(pl.DataFrame({"t": range(12)}).eval.folds(3, order_by="t"))
    expected = model_selection.TimeSeriesSplit(3).split(range(12))
    assert [[list(i) for i in each] for each in rolling] == [
        [list(i) for i in each] for each in expected
    ]
    with pytest.warns(pe.GuardWarning, match='y="rare" reaches 2'):
        assert (
            pl.DataFrame({"y": ["rare"] * 2 + ["b"] * 9})
            .eval.kfold(stratify="y")["fold"]
            .n_unique()
            == 5
        )


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda e: e.split((0.6, 0.2)), "add up to 0.8"),
        (lambda e: e.split(0.8), "two or three numbers"),
        (lambda e: e.split(key="w", stratify="g"), "key alone"),
        (lambda e: e.split(cluster=pl.col("g").replace(1, None)), "null"),
        (lambda e: e.split().eval.split(), "overwritten"),
        (lambda e: e.kfold(cluster="g"), "too few"),
        (lambda e: e.kfold(key="g"), "too few"),
        (lambda e: e.kfold(500), "too few rows"),
        (lambda e: e.split({"a": 1, "b": 1}).eval.kfold(), 'no rows that are "train"'),
        (lambda e: e.oversample("score"), "amounts"),
        (lambda e: e.undersample("g", ratio=2), "at most 1"),
        (lambda e: e.smote("actual", neighbors=300), "too few for 300"),
    ],
)
def test_bad_calls_are_explained(call, words):
    with pytest.raises(pe.InputError, match=words):
        call(binary().eval)


def test_ratio_with_three_classes():
    frame = pl.DataFrame({"y": ["a"] * 100 + ["b"] * 30 + ["c"] * 10}).with_columns(
        x=pl.row_index()
    )
    assert sizes(frame.eval.undersample("y", ratio=0.2), "y") == {"a": 50, "b": 30, "c": 10}
    grown = frame.eval.oversample("y", ratio=0.25)
    assert (
        sizes(grown, "y")
        == sizes(frame.eval.smote("y", ratio=0.25), "y")
        == {"a": 100, "b": 30, "c": 25}
    )
    assert set(sizes(grown.filter(y="c"), "x").values()) == {2, 3} and grown["x"].is_sorted()


def test_smote_rows_lie_between_scaled_neighbours():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"a": rng.normal(size=200), "b": rng.normal(size=200) * 1e6, "y": [1] * 30 + [0] * 170}
    )
    spread = frame.select("a", "b").std().to_numpy()
    real = frame[:30].select("a", "b").to_numpy() / spread
    near = neighbors.NearestNeighbors(n_neighbors=3).fit(real).kneighbors()[1]
    starts, ends = real.repeat(3, 0), real[near.ravel()]
    for point in (
        frame.eval.smote("y", neighbors=3).filter("synthetic").select("a", "b").to_numpy() / spread
    ):
        detour = (
            np.hypot(*(point - starts).T)
            + np.hypot(*(point - ends).T)
            - np.hypot(*(starts - ends).T)
        )
        assert detour.min() < 1e-9


@pytest.mark.parametrize("dimensions", [3, 30])
def test_neighbours_are_exact(dimensions):
    points = np.random.default_rng(0).normal(1000, 1, (1501, dimensions))
    expected = neighbors.NearestNeighbors(algorithm="ball_tree").fit(points).kneighbors()[1]
    assert (nearest(points, 5) == expected).all()


def test_smote_keeps_types_and_never_wraps():
    small = {
        "u8": pl.Series([0, 255] * 4, dtype=pl.UInt8),
        "i64": [-(2**63), 2**63 - 1] * 4,
        "big": [2**60 + 1] * 8,
        "kind": pl.Series(["p"] * 7 + [None], dtype=pl.Enum(["p", "q"])),
        "day": [dt.date(2020, 1, 1), dt.date(2020, 3, 1)] * 4,
        "on": [True] * 8,
    }
    rows = pl.DataFrame(small).with_columns(y=1)
    frame = pl.concat([rows, *[rows.with_columns(y=0)] * 30]).with_row_index("id")
    grown = frame.eval.smote("y", neighbors=7)
    new = grown.filter("synthetic")
    assert grown.drop("synthetic").schema == frame.schema and new["id"].null_count() == new.height
    assert (
        new.select(pl.corr("u8", pl.col("i64").cast(float))).item() > 0.999
        and new["u8"].n_unique() > 20
    )
    assert set(new["big"]) == {2**60 + 1} and set(new["kind"]) == {"p"}


def test_class_weights_and_priors():
    frame = binary()
    expected = class_weight.compute_sample_weight("balanced", frame["g"].to_numpy())
    assert frame.select(pe.class_weights("g"))["weight"].to_list() == pytest.approx(expected)
    within = (
        frame.with_columns(pe.class_weights("actual").over("g"))
        .group_by("g")
        .agg(pl.col("weight").mean())
    )
    assert within["weight"].to_list() == pytest.approx([1, 1, 1])
    # Likelihood ratio 3: odds of 3 at even priors are odds of 3/9 at a rate of 0.1.
    adjusted = pe.adjust_priors("p", trained_rate=0.5, true_rate=0.1)
    assert pl.DataFrame({"p": [0.75, 0.0, 1.2]}).select(adjusted)["p"].to_list() == [
        pytest.approx(0.25),
        0,
        None,
    ]


def test_check_split_finds_each_fault():
    frame = pl.DataFrame(
        {
            "id": [1, 2, 3, 3, 4],
            "t": [1, 5, 3, 3, 9],
            "y": ["a", "b", "a", "a", "a"],
            "synthetic": [False] * 4 + [True],
            "split": ["train"] * 3 + ["test"] * 2,
        }
    )
    found = frame.lazy().eval.check_split(
        target="y", id="id", cluster="y", order_by="t", predictors=["t"]
    )
    assert found.collect().select("flag", "split", "rows").rows() == [
        ("shared_ids", None, 2),
        ("shared_clusters", None, 4),
        ("early_holdout", "test", 1),
        ("synthetic_holdout", "test", 1),
        ("missing_class", "test", 1),
        ("few_rows_per_predictor", "train", 3),
    ]


def wines():
    x, y = datasets.load_wine(return_X_y=True)
    return pl.DataFrame(x[:, :3]).with_columns(y=y).eval.kfold(stratify="y"), x[:, :3], y


LOGISTIC = pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.LogisticRegression())


def test_cross_validate_agrees_with_scikit_learn():
    frame, x, y = wines()
    cv = pe.sklearn_cv(frame)
    expected = model_selection.cross_val_predict(LOGISTIC, x, y, cv=cv, method="predict_proba")
    found = frame.eval.cross_validate({"m": LOGISTIC}, target="y").sort("id")
    np.testing.assert_allclose(found.select("^predicted_.*$").to_numpy(), expected, atol=1e-9)
    assert not hasattr(LOGISTIC[-1], "coef_")
    two = frame.with_columns(y=pl.when(y=0).then(pl.lit("a")).otherwise(pl.lit("b")))
    found = two.eval.cross_validate({"svm": svm.LinearSVC()}, target="y", positive="a").sort("id")
    margins = model_selection.cross_val_predict(
        svm.LinearSVC(), x, y > 0, cv=cv, method="decision_function"
    )
    np.testing.assert_allclose(found["predicted"], -margins, atol=1e-6)


def test_oversampling_before_the_folds_is_noticed():
    rows = binary().select("actual", "score", "w", x=pl.col("score").reverse()).with_row_index("id")
    early = rows.eval.oversample("actual")
    with pytest.warns(pe.GuardWarning, match="repeat the features"):
        early.eval.kfold().eval.cross_validate({"m": LOGISTIC}, target="actual")
    early.eval.kfold(cluster="id").eval.cross_validate({"m": LOGISTIC}, target="actual")
    assert early.eval.split().eval.check_split()["flag"].to_list() == ["shared_ids"]


@pytest.mark.parametrize("resample", ["undersample", "oversample", "smote"])
def test_resampling_happens_inside_training_folds(resample):
    seen = []

    class Spy:
        def fit(self, x, y, sample_weight):
            seen.append((np.bincount(y).tolist(), set(sample_weight)))

        def predict(self, x):
            return np.zeros(len(x), int)

    frame = wines()[0].with_columns(w=2.0)
    found = frame.eval.cross_validate(
        {"spy": Spy()}, target="y", resample=resample, weight="w", include_train=True
    )
    assert (
        all(len(set(counts)) == 1 and weights == {2.0} for counts, weights in seen)
        and len(seen) == 5
    )
    assert sizes(found, "split") == {"test": 178, "train": 4 * 178}


def test_repeated_folds_and_failing_models():
    frame = wines()[0].drop("fold")
    found = frame.eval.cross_validate(
        {"m": LOGISTIC}, target="y", fold=frame.eval.folds(3, repeats=2)
    )
    assert len(sizes(found, "repeat", "fold")) == 6 and found.height == 2 * 178
    with pytest.raises(RuntimeError, match='Model "bad" failed on fold=0'):
        wines()[0].eval.cross_validate({"bad": linear_model.LogisticRegression(C=-1)}, target="y")


@pytest.mark.parametrize(
    ("ours", "theirs", "binarize"),
    [
        (pe.sklearn_scorer("roc_auc"), "roc_auc", True),
        (pe.sklearn_scorer("roc_auc"), "roc_auc_ovr", False),
        (pe.sklearn_scorer("log_loss"), "neg_log_loss", False),
        (pe.sklearn_scorer("f_score", average="macro"), "f1_macro", False),
    ],
)
def test_our_metrics_as_scoring(ours, theirs, binarize):
    frame, x, y = wines()
    inputs = (LOGISTIC, x, (y == 1) if binarize else y)
    scores = [
        model_selection.cross_val_score(*inputs, cv=pe.sklearn_cv(frame), scoring=s)
        for s in (ours, theirs)
    ]
    np.testing.assert_allclose(*scores, rtol=1e-9)


def test_a_holdout_never_reaches_a_search_of_scikit_learn():
    frame = pl.DataFrame({"y": [0, 1] * 50}).eval.split((80, 20)).eval.kfold(4)
    with pytest.raises(pe.InputError, match="20 rows, which are held out"):
        pe.sklearn_cv(frame)
    assert len(pe.sklearn_cv(frame.drop_nulls("fold"))) == 4
