"""Frames in and out: groups, wide frames, defaults, names and bad calls."""

import datetime as dt

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from conftest import binary
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import polars_eval as pe

FRAME = binary()
SCORES = ["roc_auc", "average_precision", "log_loss", "brier"]


def metric_columns(frame, *args, **options):
    return frame.eval.score(*args, guard="quiet", **options).collect_schema().names()[1:-1]


def test_default_sets():
    assert metric_columns(FRAME, "w", "score") == ["rmse", "mae", "bias", "wape", "r2"]
    assert metric_columns(FRAME, "actual", "score") == SCORES
    assert metric_columns(FRAME.lazy(), "actual", "score", task="classification") == SCORES
    assert "sensitivity" in metric_columns(FRAME.lazy(), "actual", "score", cutoff=0.5)
    assert "sensitivity" in metric_columns(FRAME, "actual", pl.col("score") > 0.5)
    assert "macro_f_score" in metric_columns(FRAME.cast(pl.String).with_columns(h="g"), "g", "h")
    for frame, actual in [(FRAME, "g"), (FRAME.lazy(), "actual")]:
        with pytest.raises(pe.InputError, match="task="):
            frame.eval.score(actual, "score")


def test_wide_equals_long():
    wide = FRAME.select("actual", "g", z="score", a=pl.col("score").sqrt().cast(pl.Float32))
    found = wide.eval.score("actual", cs.float(), by="g")
    assert found["model"].to_list() == ["z", "a"] * 3
    long = wide.unpivot(["z", "a"], index=["actual", "g"], variable_name="model")
    assert_frame_equal(
        found.sort("g", "model"), long.eval.score("actual", "value", by=["g", "model"])
    )


KEYS = [
    pl.Series([2, None, -5], dtype=pl.Int8),
    pl.Series([2**64 - 1, 0, None], dtype=pl.UInt64),
    pl.Series([2**63 - 1, -(2**63), None]),
    pl.Series([2**100, 0, None], dtype=pl.Int128),
    pl.Series([True, None, False]),
    pl.Series(["b", "a" * 40, None]),
    pl.Series(["ab", "a", "é"]),
    pl.Series(["b", "a", None], dtype=pl.Categorical),
    pl.Series(["b", "a", None], dtype=pl.Enum(["b", "c", "a"])),
    pl.Series([0.5, float("nan"), None]),
    pl.Series([dt.date(2024, 1, 2), None, dt.date(1960, 1, 1)]),
    pl.Series([dt.datetime(2024, 1, 2), None, dt.datetime(1960, 1, 1)]).dt.replace_time_zone(
        "Asia/Tokyo"
    ),
    pl.Series([dt.time(3), None, dt.time(1)]),
    pl.Series([dt.timedelta(3), None, dt.timedelta(1)]),
    pl.Series([{"a": 2}, {"a": 1}, {"a": 3}]),
]


@pytest.mark.parametrize("keys", KEYS, ids=lambda keys: str(keys.dtype))
def test_keys_of_any_type(keys):
    frame = FRAME.with_columns(key=keys.gather(FRAME["g"]), half=pl.col("w") > 1.5)
    metrics = [pe.roc_auc("actual", "score"), pe.accuracy("actual", "half")]
    expected = frame.group_by("key", "half").agg(metrics).sort("key", "half")
    found = frame.eval.roc_auc("actual", "score", by=["key", "half"])
    assert_frame_equal(found, expected.drop("accuracy"))
    found = frame.eval.accuracy("actual", "half", by=["key", "half"])
    assert_frame_equal(found, expected.drop("roc_auc"))


@pytest.mark.parametrize(
    "name", ["n", "model", "rmse", "flags", "column0", "value0", "*", "^a.$", ""]
)
def test_inputs_may_have_any_name(name):
    frame = pl.DataFrame({name: [1.0, 3.0], "ab": [2.0, 2.0]})
    assert frame.eval.score(name, "ab", metrics="rmse").row(0) == (2, 1.0, [])
    assert frame.select(pe.rmse("ab", name)).item() == 1


@pytest.mark.parametrize("name", ["n", "rmse", "flags", "model"])
def test_a_clash_is_named(name):
    frame = FRAME.rename({"g": name})
    with pytest.raises(pe.InputError, match=f'by has a column "{name}"'):
        frame.eval.score("w", ["score"], by=name)


@pytest.mark.parametrize(
    "name", ["column1", "value0", "model_column", "check0", "*", "valid", "tp"]
)
def test_groups_may_have_our_private_names(name):
    expected = FRAME.eval.score("actual", ["score"], by="g").rename({"g": name})
    assert_frame_equal(FRAME.rename({"g": name}).eval.score("actual", ["score"], by=name), expected)


def test_expressions_as_inputs_are_computed_within_each_group():
    mean = pl.col("w").mean()
    found = FRAME.eval.r2("w", mean, by="g")
    assert found["r2"].to_list() == pytest.approx([0, 0, 0], abs=1e-12)
    assert_frame_equal(FRAME.group_by("g").agg(pe.r2("w", mean)).sort("g"), found, abs_tol=1e-12)
    assert FRAME.select(pe.roc_auc("actual", pl.lit(0.3))).item() == 0.5


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda e: e.rmse("actual", "scor"), 'Did you mean "score"'),
        (lambda e: e.rmse("actual", "text"), 'column "text" is String'),
        (lambda e: e.score("actual", "score", metrics=["rocauc"]), 'Did you mean "roc_auc"'),
        (lambda e: e.score("actual", "score", metrics=["f1_score"]), 'Did you mean "f_score"'),
        (lambda e: e.score("w", "score", wieght="w"), 'Did you mean "weight"'),
        (lambda e: e.f_score("actual", "g", betta=2), 'Did you mean "beta"'),
        (lambda e: e.f_score("actual", "g", beta=-1), "beta must be"),
        (lambda e: e.rmse("w", "score", missing="skip"), "missing must be"),
        (lambda e: e.rmse("w", "score", guard="loud"), "guard must be"),
        (lambda e: e.rmse("w", "score", cutoff=0.5), "no option"),
        (lambda e: e.precision("actual", "score", cutoff=float("nan")), "cutoff must be"),
        (lambda e: e.adjusted_r2("w", "score"), "needs the option predictors"),
        (lambda e: e.score("w", "score", metrics=["mae", "mae"]), "Two metrics"),
        (lambda e: e.roc_auc("actual", "score", by="h"), "given as by"),
        (lambda e: e.roc_curve("actual", "score", max_points=1), "max_points"),
        (lambda e: e.best_cutoff("actual", "score", objective="roc_auc"), "metrics of labels"),
    ],
)
def test_bad_calls_fail_before_any_reading(call, words, counting_source):
    lazy, reads = counting_source(FRAME.with_columns(text=pl.lit("x")))
    with pytest.raises(pe.InputError, match=words):
        call(lazy.eval)
    assert reads == []


def test_a_bad_expression_fails_when_it_is_planned():
    query = pl.LazyFrame({"a": ["x"], "p": [1.0]}).select(pe.rmse("a", "p"))
    with pytest.raises(pe.InputError, match='column "a" is String'):
        query.collect_schema()


def test_on_takes_other_tables():
    expected = FRAME.eval.rmse("w", "score")
    for table in (FRAME, FRAME.to_arrow(), FRAME.to_pandas()):
        assert_frame_equal(pe.on(table).rmse("w", "score"), expected)
    assert type(pe.on(FRAME)) is type(FRAME.eval)


def test_metrics_share_their_work():
    def plan(metrics, **options):
        query = FRAME.lazy().eval.score("actual", "score", metrics=metrics, by="g", **options)
        return query.explain()

    assert plan(["roc_auc", "average_precision", "gini", "ks"]).count(":ranks(") == 1

    def passes(metrics):
        return plan(metrics, cutoff=0.5).partition("AGGREGATE")[2].count(".sum()")

    assert passes(["sensitivity", "precision", "mcc", "f_score"]) == passes(["mcc"]) > 0


def test_confusion_matrix_has_every_cell():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({c: rng.integers(0, 4, 30) for c in "apg"} | {"w": rng.random(30)})
    for weight in (None, "w"):
        found = frame.eval.confusion_matrix("a", "p", by="g", weight=weight)
        assert found.columns == ["g", "actual", "predicted", "count"]
        for (key,), group in frame.group_by("g"):
            expected = sk.confusion_matrix(
                group["a"], group["p"], labels=range(4), sample_weight=weight and group["w"]
            )
            assert found.filter(g=key)["count"].to_list() == pytest.approx(expected.ravel())


def test_confusion_matrix_keeps_an_enums_order_and_nulls_a_flagged_group():
    grades = pl.Enum(["low", "high"])
    frame = pl.DataFrame(
        {"g": [0, 0, 1], "a": ["high", "low", None], "p": ["low", "low", "low"]},
        schema_overrides={"a": grades, "p": grades},
    )
    with pytest.warns(pe.GuardWarning, match="missing_values"):
        found = frame.lazy().eval.confusion_matrix("a", "p", by="g").collect()
    assert found["actual"].to_list()[:4] == ["low", "low", "high", "high"]
    assert found["count"].to_list() == [1, 0, 1, 0, None, None, None, None]


def test_class_report():
    rng = np.random.default_rng(0)
    a, p = rng.choice(list("abcd"), 80), rng.choice(list("abc"), 80)
    found = pl.DataFrame({"a": a, "p": p}).eval.class_report("a", "p")
    precision, recall, f, support = sk.precision_recall_fscore_support(a, p, zero_division=np.nan)
    assert found["class"].to_list() == list("abcd")
    for name, expected in [
        ("precision", precision),
        ("sensitivity", recall),
        ("f_score", f),
        ("support", support),
    ]:
        np.testing.assert_allclose(found[name].to_numpy(), expected)
    assert found["flags"].to_list() == [[], [], [], ["zero_denominator"]]
    binary_report = FRAME.eval.class_report("actual", "score", cutoff=0.4)
    assert binary_report["class"].to_list() == [0, 1]
    expected = sk.precision_score(FRAME["actual"], FRAME["score"] >= 0.4, average=None)
    assert binary_report["precision"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("rows", [60, 60_000])
@pytest.mark.parametrize("bad", [0.5, None, float("nan"), float("inf"), 1e200])
@pytest.mark.parametrize("metrics", [["rmse", "bias"], ["mae", "mape", "r2"], ["roc_auc", "brier"]])
def test_an_eager_frame_gives_what_a_lazy_one_does(by, rows, bad, metrics):
    frame = binary(rows).with_columns(other=pl.col("score").reverse())
    frame = frame.with_columns(frame["score"].clone().scatter(7, bad))
    arguments = ("actual" if "brier" in metrics else "w", ["score", "other"])
    options = {"metrics": metrics, "by": by, "guard": "quiet"}
    lazy = frame.lazy().eval.score(*arguments, **options).collect()
    assert_frame_equal(frame.eval.score(*arguments, **options), lazy, rel_tol=1e-12)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda e: e.score("score", "actual"), "Swap them"),
        (lambda e: e.score("actual", "score", metric="mae"), 'Did you mean "metrics"'),
        (lambda e: e.score("actual", "score", metrics="mae,rmse"), "each metric on its own"),
        (lambda e: e.score("actual", "score", metrics="auc"), 'Did you mean "roc_auc"'),
        (lambda e: e.recall("actual", "score", threshold=0.5), 'Did you mean "cutoff"'),
        (lambda e: e.score("actual", "score", threshold=0.5), 'Did you mean "cutoff"'),
        (lambda e: e.score("actual", "score", cost_fn=3), 'an option of "cost"'),
        (lambda e: e.interval("actual", "score", confidence=0.9), 'Did you mean "level"'),
        (lambda e: e.plot.roc("actual", "score", pos_label=1), 'Did you mean "positive"'),
        (lambda e: e.split(random_state=1), 'Did you mean "seed"'),
        (lambda e: e.kfold(stratfy="actual"), 'Did you mean "stratify"'),
        (lambda e: pe.mae([1, 2], [1, 3]), "Put the values in a frame"),
    ],
)
def test_habits_from_elsewhere_get_advice(mistake, advice):
    with pytest.raises(pe.InputError, match=advice):
        mistake(FRAME.eval)
