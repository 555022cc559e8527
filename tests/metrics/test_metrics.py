"""Values, against scikit-learn, SciPy and exact fractions."""

from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import polars as pl
import pytest
from conftest import binary
from scipy import stats
from sklearn import metrics as sk

import polars_eval as pe

SEEDS = range(4)


def ours(frame, name, actual="actual", predicted="predicted", **options):
    return getattr(frame.eval, name)(actual, predicted, guard="quiet", **options).item()


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("mae", {}, sk.mean_absolute_error),
        ("mse", {}, sk.mean_squared_error),
        ("r2", {}, sk.r2_score),
        ("explained_variance", {}, sk.explained_variance_score),
        ("mape", {}, sk.mean_absolute_percentage_error),
        ("rmsle", {}, sk.root_mean_squared_log_error),
        ("median_absolute_error", {}, sk.median_absolute_error),
        ("pinball_loss", {"quantile": 0.8}, partial(sk.mean_pinball_loss, alpha=0.8)),
        *(
            ("tweedie_deviance", {"power": power}, partial(sk.mean_tweedie_deviance, power=power))
            for power in (-1, 0, 1, 1.4, 2, 3)
        ),
        ("max_error", {}, lambda a, p, sample_weight: sk.max_error(a, p)),
        (
            "wape",
            {},
            lambda a, p, sample_weight: (
                np.average(abs(a - p), weights=sample_weight) / np.average(a, weights=sample_weight)
            ),
        ),
    ],
)
def test_numbers(name, options, theirs):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        a, p, w = rng.gamma(2, 2, 60), rng.gamma(2, 2, 60), rng.random(60)
        if options.get("power") in (-1, 1, 1.4):
            a[:9] = 0 if options["power"] > 0 else -a[:9]
        frame = pl.DataFrame({"actual": a, "predicted": p, "w": w})
        assert ours(frame, name, **options) == pytest.approx(theirs(a, p, sample_weight=None))
        weighted = ours(frame, name, weight="w", **options)
        assert weighted == pytest.approx(theirs(a, p, sample_weight=w))


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("sensitivity", sk.recall_score),
        ("precision", sk.precision_score),
        ("f_score", sk.f1_score),
        ("jaccard", sk.jaccard_score),
    ],
)
@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
def test_averages_over_classes(name, theirs, average):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        a, p, w = rng.integers(0, 9, 25), rng.integers(1, 11, 25), rng.random(25)
        frame = pl.DataFrame({"actual": a, "predicted": p, "w": w})
        expected = theirs(
            a, p, average=average, sample_weight=w, zero_division=0 if name == "jaccard" else np.nan
        )
        assert ours(frame, name, average=average, weight="w") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("accuracy", {}, sk.accuracy_score),
        ("balanced_accuracy", {}, sk.balanced_accuracy_score),
        ("mcc", {}, sk.matthews_corrcoef),
        ("cohen_kappa", {}, sk.cohen_kappa_score),
        *(
            ("cohen_kappa", {"weighting": how}, partial(sk.cohen_kappa_score, weights=how))
            for how in ("linear", "quadratic")
        ),
    ],
)
@pytest.mark.parametrize("classes", [2, 5])
def test_direct_label_metrics(name, options, theirs, classes):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        a, w = rng.integers(0, classes, 200), rng.random(200)
        p = np.where(rng.random(200) < 0.5, a, rng.integers(0, classes, 200))
        frame = pl.DataFrame({"actual": a, "predicted": p, "w": w})
        expected = theirs(a, p, sample_weight=w)
        assert ours(frame, name, weight="w", **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "options", "theirs"),
    [
        ("roc_auc", {}, sk.roc_auc_score),
        ("roc_auc", {"max_fpr": 0.25}, partial(sk.roc_auc_score, max_fpr=0.25)),
        ("average_precision", {}, sk.average_precision_score),
        ("log_loss", {}, sk.log_loss),
        ("brier", {}, sk.brier_score_loss),
    ],
)
@pytest.mark.parametrize("digits", [1, None])
def test_scores(name, options, theirs, digits):
    for seed in SEEDS:
        frame = binary(seed=seed, digits=digits)
        for weight in (None, "w"):
            expected = theirs(frame["actual"], frame["score"], sample_weight=weight and frame["w"])
            found = ours(frame, name, predicted="score", weight=weight, **options)
            assert found == pytest.approx(expected, rel=1e-12)


def test_class_probabilities():
    rng = np.random.default_rng(0)
    a, p = rng.integers(0, 4, 300), rng.dirichlet(np.ones(4), 300)
    frame = pl.DataFrame({"actual": a, **{f"p{i}": p[:, i] for i in range(4)}})
    score = partial(ours, frame, predicted={i: f"p{i}" for i in (2, 0, 3, 1)})
    onehot = np.eye(4)[a]
    assert score("log_loss") == pytest.approx(sk.log_loss(a, p))
    assert score("brier") == pytest.approx(((p - onehot) ** 2).sum(axis=1).mean())
    assert score("accuracy") == pytest.approx(sk.accuracy_score(a, p.argmax(axis=1)))
    assert score("roc_auc", positive=2) == pytest.approx(sk.roc_auc_score(a == 2, p[:, 2]))
    assert score("roc_auc", average="hand_till") == pytest.approx(
        sk.roc_auc_score(a, p, multi_class="ovo")
    )
    for average in ("macro", "weighted", "micro"):
        for name, theirs in [
            ("roc_auc", sk.roc_auc_score),
            ("average_precision", sk.average_precision_score),
        ]:
            assert score(name, average=average) == pytest.approx(theirs(onehot, p, average=average))


@pytest.mark.parametrize("seed", SEEDS)
def test_ks_ndcg_and_the_top(seed):
    frame = binary(120, seed, digits=1).rename({"score": "predicted"})
    a, s = frame["actual"].to_numpy(), frame["predicted"].to_numpy()
    assert ours(frame, "ks") == pytest.approx(stats.ks_2samp(s[a == 1], s[a == 0]).statistic)
    for top in (None, 10):
        expected = sk.ndcg_score([frame["g"].to_numpy()], [s], k=top)
        assert ours(frame, "ndcg", actual="g", top=top) == pytest.approx(expected)
    edge = np.sort(s)[-30]
    tied = Fraction(int(a[s == edge].sum()), int((s == edge).sum()))
    precision = (int(a[s > edge].sum()) + tied * (30 - int((s > edge).sum()))) / 30
    assert ours(frame, "precision_at", top=30) == pytest.approx(float(precision))
    assert ours(frame, "lift", top=0.25) == pytest.approx(float(precision) / a.mean())


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
@pytest.mark.parametrize("bins", [3, 10, 100])
def test_calibration_bins_are_closed_on_the_right(dtype, bins):
    rng = np.random.default_rng(bins)
    cents, actual = rng.integers(0, 101, 500), rng.integers(0, 2, 500)
    gaps = {}
    for cent, label in zip(cents.tolist(), actual.tolist(), strict=True):
        place = max(-(-cent * bins // 100), 1)
        gaps[place] = gaps.get(place, 0) + Fraction(cent, 100) - label
    frame = pl.DataFrame({"actual": actual, "predicted": pl.Series(cents / 100).cast(dtype)})
    expected = float(sum(map(abs, gaps.values())) / 500)
    assert ours(frame, "calibration_error", bins=bins) == pytest.approx(expected, rel=1e-6)
    assert frame.eval.calibration_curve("actual", "predicted", bins=bins).height == len(gaps)


def test_scaled_errors_follow_time_not_row_order():
    frame = pl.DataFrame(
        {"t": [3, 0, 2, 1], "actual": [8.0, 1.0, 2.0, 4.0], "predicted": [7.0, 2.0, 2.0, 6.0]}
    )
    assert ours(frame, "mase", order_by="t") == pytest.approx(1 / (11 / 3))
    assert ours(frame, "rmsse", order_by="t", season=2) == pytest.approx((1.5 / 8.5) ** 0.5)
    assert frame.select(pe.mase("actual", "predicted", order_by="t")).item() == pytest.approx(
        3 / 11
    )
    with pytest.raises(pe.InputError, match="order_by"):
        frame.eval.mase("actual", "predicted")
    for rows, options, flag in [
        (pl.concat([frame, frame]), {}, "out_of_domain"),
        (frame, {"season": 4}, "zero_denominator"),
        (frame.with_columns(actual=1.0), {}, "zero_denominator"),
    ]:
        found = rows.eval.check("actual", "predicted", metrics="mase", order_by="t", **options)
        assert found["flag"].to_list() == [flag]


@pytest.mark.parametrize(
    "dtype",
    [pl.Int8, pl.UInt8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(10, 2)],
    ids=str,
)
def test_any_number_type(dtype):
    frame = pl.DataFrame({"actual": [3, 10, 100, 0], "predicted": [5, 4, 127, 1]}).cast(dtype)
    assert ours(frame, "mse") == (4 + 36 + 729 + 1) / 4
    assert ours(frame, "median_absolute_error") == 4
    assert ours(frame, "roc_auc", actual=pl.col("actual") > 5) == 0.75
    assert ours(frame, "accuracy") == 0
    assert ours(frame, "mae", weight="actual") == pytest.approx((6 + 60 + 2700) / 113)


LABELS = {
    "bool": pl.Series([True, False, True, True]),
    "int": pl.Series([1, 0, 1, 1], dtype=pl.UInt8),
    "float": pl.Series([1.0, -0.0, 1.0, 1.0]),
    "decimal": pl.Series([Decimal(1), Decimal(0), Decimal(1), Decimal(1)]),
    "text": pl.Series(["1", "0", "1", "1"]),
    "categorical": pl.Series(["1", "0", "1", "1"], dtype=pl.Categorical),
    "enum": pl.Series(["1", "0", "1", "1"], dtype=pl.Enum(["1", "0"])),
    "other enum": pl.Series(["1", "0", "1", "1"], dtype=pl.Enum(["x", "0", "1"])),
}


@pytest.mark.parametrize("actual", LABELS)
@pytest.mark.parametrize("predicted", LABELS)
def test_label_columns_may_differ_in_type(actual, predicted):
    frame = pl.DataFrame({"actual": LABELS[actual], "predicted": LABELS[predicted].reverse()})
    assert ours(frame, "accuracy") == 0.5
    assert ours(frame, "sensitivity", positive=1) == pytest.approx(2 / 3)
    assert frame.select(pe.f_score("actual", "predicted", average="macro")).item() == 1 / 3


def test_counts_do_not_wrap_and_sums_keep_their_digits():
    labels = pl.DataFrame({"actual": np.arange(300_000) % 2 == 0}).with_columns(predicted="actual")
    assert ours(labels, "mcc") == 1
    tenths = pl.DataFrame({"actual": np.full(1_000_000, 0.1, np.float32)})
    found = tenths.eval.mae("actual", pl.lit(0), by=pl.lit(1).alias("g"))["mae"].item()
    assert found == pytest.approx(float(np.float32(0.1)), rel=1e-10)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("by", [None, "g"])
def test_r2_under_a_large_offset(weight, by):
    small = binary(5000).select("w", g=1, actual=(pl.col("score") * 64).round(), predicted="g")
    far = small.with_columns(pl.col("actual", "predicted") + 1e9)
    expected = sk.r2_score(small["actual"], small["predicted"], sample_weight=weight and small["w"])
    for frame in (far, far.lazy()):
        found = frame.eval.r2("actual", "predicted", weight=weight, by=by).lazy().collect()
        assert found["r2"].item() == pytest.approx(expected, rel=1e-8)


def test_a_thousand_classes_do_not_grow_the_query():
    def query(classes):
        rng = np.random.default_rng(0)
        a = rng.integers(0, classes, 20_000)
        p = np.where(rng.random(20_000) < 0.6, a, rng.integers(0, classes, 20_000))
        frame = pl.LazyFrame({"actual": a, "predicted": p}).cast(pl.String)
        return frame.eval.f_score("actual", "predicted", average="macro", guard="quiet"), a, p

    many, a, p = query(1000)
    assert many.collect().item() == pytest.approx(sk.f1_score(a, p, average="macro"))
    assert len(many.explain()) == len(query(3)[0].explain())


def test_probabilities_of_a_thousand_classes():
    rng = np.random.default_rng(0)
    a, p = np.arange(2000) % 1000, rng.dirichlet(np.ones(1000), 2000)
    frame = pl.DataFrame(p).with_columns(actual=a)
    classes = {i: f"column_{i}" for i in range(1000)}
    found = frame.eval.score("actual", classes, metrics=["log_loss", "roc_auc", "accuracy"])
    assert found["log_loss"].item() == pytest.approx(sk.log_loss(a, p))
    ranks = stats.rankdata(p, axis=0)[np.arange(2000), a]
    assert found["roc_auc"].item() == pytest.approx((ranks.mean() - 1.5) / 1998)


def test_a_stray_predicted_label_is_no_class_of_balanced_accuracy():
    actual = ["a", "b"] * 500
    frame = pl.DataFrame({"y": actual, "p": ["c", *actual[1:]]})
    assert frame.eval.balanced_accuracy("y", "p").item() == pytest.approx(0.999)
