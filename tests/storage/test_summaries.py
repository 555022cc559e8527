import pickle
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, binary, example
from metrics.test_catalog import CATALOG, FORMS, sample
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.scoring import states

RANKED = ["roc_auc", "average_precision", "gini", "ks", "lift", "precision_at"]
RANKED += [pe.metric("roc_auc", max_fpr=0.2, name="partial")]


def merged(frame, *columns, size=70, **options):
    return pe.merge(part.eval.summarize(*columns, **options) for part in frame.iter_slices(size))


def close(left, right):
    assert_frame_equal(left.drop("^.*_bound$"), right, rel_tol=1e-11, abs_tol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "size"])
@pytest.mark.parametrize("name", CATALOG)
def test_merged_parts_give_what_score_gives(name, weight, tmp_path):
    _, *columns, options = next(form for form in FORMS if form[0] == name)
    frame = sample(300).with_columns(draws=pl.concat_list("low", "forecast", "high"))
    columns[1] = pe.samples("draws") if name == "crps" else columns[1]
    options = {"metrics": [name], "weight": weight, **options}
    if name in ("median_absolute_error", "calibration_slope", "lorenz_gini") or CATALOG[name][
        "kind"
    ] in ("relevance", "survival"):
        with pytest.raises(pe.InputError, match="cannot be merged"):
            frame.eval.summarize(*columns, **options)
        return
    merged(frame, *columns, by="g", size=110, **options).save(tmp_path / "s")
    summary, quiet = pe.load_summary(tmp_path / "s"), {"guard": "quiet"}
    close(summary.score(**quiet), frame.eval.score(*columns, by="g", **options, **quiet))
    close(summary.score(by=[], **quiet), frame.eval.score(*columns, **options, **quiet))


def test_many_classes_wide_frames_and_batches(monkeypatch):
    monkeypatch.setattr(states, "BATCH", 100)
    wines = example("wines").with_columns(other=pl.col("predicted").reverse())
    options = {
        "by": ["model", "fold"],
        "metrics": ["accuracy", "mcc", pe.metric("f_score", average="macro")],
    }
    wide = wines.rename({"model": "m"}), {**options, "by": ["m", "fold"]}
    summary = wide[0].lazy().eval.summarize("actual", ["predicted", "other"], **wide[1])
    close(
        summary.score(by="fold"),
        wide[0].eval.score("actual", ["predicted", "other"], **{**options, "by": "fold"}),
    )
    classes = {name: f"predicted_{name}" for name in "ABC"}
    options["metrics"] = ["log_loss", "accuracy", pe.metric("roc_auc", positive="B")]
    found = wines.eval.summarize("actual", classes, resolution=2**30, **options).score()
    close(found, wines.eval.score("actual", classes, **options))


SHAPES = {
    "ties": lambda z: z.round(1),
    "logits": lambda z: z * 40,
    "near 0": lambda z: np.exp(3 * z - 30),
    "near 1": lambda z: 1 - np.exp(2 * z.clip(-4, 4) - 22),
    "one bin": lambda z: 1000 + z * 1e-9,
    "infinite": lambda z: np.where(abs(z) > 2, z * np.inf, z),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_exact_value_is_inside_the_bound(shape):
    rng = np.random.default_rng(7)
    for resolution in (1, 4, 64, 2048):
        y = rng.random(4000) < 0.3
        frame = pl.DataFrame(
            {"y": y, "s": SHAPES[shape](rng.normal(size=4000) + y), "g": rng.zipf(1.3, 4000) % 40}
        ).with_columns(w=pl.Series(rng.random(4000)) if resolution < 10 else 1)
        options = {"metrics": RANKED, "by": "g", "weight": "w"}
        found = merged(frame, "y", "s", size=1500, resolution=resolution, **options).score(
            guard="quiet"
        )
        exact = frame.eval.score("y", "s", guard="quiet", **options)
        for name in exact.columns[2:-1]:
            assert found[name].is_null().equals(exact[name].is_null())
            assert ((found[name] - exact[name]).abs() <= found[f"{name}_bound"] + 1e-14).all()
        if resolution == 2048 and shape != "one bin":
            assert found["roc_auc_bound"][1] < 1e-3


def test_the_order_of_merging_does_not_matter():
    frame = binary(900)
    parts = [
        p.eval.summarize("actual", "score", by="g", resolution=8) for p in frame.iter_slices(90)
    ]
    tree = pe.merge([pe.merge(parts[5:][::-1]), pe.merge(parts[:5])])
    whole = frame.eval.summarize("actual", "score", by="g", resolution=8)
    assert_frame_equal(tree.score(), whole.score(), rel_tol=1e-13)
    assert pickle.loads(pickle.dumps(tree)).score().equals(tree.score())


def test_variances_survive_a_large_offset():
    rng = np.random.default_rng(0)
    y = 1e12 + rng.normal(size=200)
    frame = pl.DataFrame({"y": y, "p": y + rng.normal(size=200) / 2})
    a, p = ([Fraction(v) for v in frame[c]] for c in "yp")
    mean = sum(a) / 200
    exact = 1 - sum((i - j) ** 2 for i, j in zip(a, p, strict=True)) / sum(
        (i - mean) ** 2 for i in a
    )
    assert merged(frame, "y", "p", metrics="r2", size=7).score()["r2"][0] == pytest.approx(
        exact, rel=1e-12
    )


def test_flags_survive_and_vanish_as_they_should():
    days = pl.DataFrame(
        {"day": [1, 1, 2, 2, 3], "y": [1, 1, 0, 0, 1], "p": [0.9, 0.8, 0.1, 0.2, None]}
    )
    summary = merged(days, "y", "p", metrics="roc_auc", by="day", size=2)
    with pytest.warns(pe.GuardWarning, match="one_class"):
        assert summary.score()["flags"].to_list() == [
            ["one_class"],
            ["one_class"],
            ["missing_values"],
        ]
    assert summary.score(by=[], guard="quiet").row(0) == (5, None, None, ["missing_values"])
    assert (
        merged(days[:4], "y", "p", metrics="roc_auc", by="day", size=2).score(by=[])["roc_auc"][0]
        == 1
    )


def test_column_types_may_differ_and_parts_may_be_empty():
    parts = [
        pl.DataFrame({"g": [7], "y": pl.Series([1], dtype=pl.UInt8), "p": [3]}),
        pl.DataFrame({"g": ["007", "7"], "y": [float("inf"), 2.0], "p": [1.0, 6.0]}),
        pl.DataFrame(schema={"g": pl.Null, "y": pl.Null, "p": pl.Null}),
    ]
    summary = pe.merge(part.eval.summarize("y", "p", metrics="mae", by="g") for part in parts)
    assert summary.score(guard="quiet").rows() == [
        ("007", 1, None, ["infinite_values"]),
        ("7", 2, 3.0, []),
    ]
    empty = parts[2].eval.summarize("y", "p", metrics=["roc_auc", "mae", "r2"])
    assert empty.score(guard="quiet")["flags"].to_list() == [["no_rows"]]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"resolution": 8}, "resolution"),
        ({"by": None}, "by"),
        ({"cutoff": 0.4}, r"cutoff=0\.5.*cutoff=0\.4"),
        ({"weight": "w"}, "weight"),
    ],
)
def test_different_summaries_are_refused_by_name(change, words):
    options = {"metrics": ["f_score", "roc_auc"], "by": "g", "cutoff": 0.5}
    parts = [binary().eval.summarize("actual", "score", **{**options, **c}) for c in ({}, change)]
    with pytest.raises(pe.InputError, match=words):
        pe.merge(parts)


@pytest.mark.parametrize(
    "metric", ["median_absolute_error", "ndcg", pe.metric("mase", order_by="w")]
)
def test_metrics_that_cannot_merge_are_refused(metric):
    with pytest.raises(pe.InputError, match=f"{pe.metric(metric).name} cannot be merged"):
        binary().eval.summarize("actual", "score", metrics=[metric])


def test_curve_points_are_exact():
    frame = binary(2000).with_columns(pl.when(pl.col("g") < 2).then("score"))
    curve = frame.eval.summarize("actual", "score", by="g", resolution=4).roc_curve(guard="quiet")
    assert curve.filter(g=2).rows() == [(2, None, None, None)]
    own, points = frame.filter(g=1), curve.filter(g=1)
    fpr, tpr, cutoffs = sk.roc_curve(own["actual"], own["score"], drop_intermediate=False)
    assert 10 < points.height < 80
    for _, cutoff, *rates in points.rows():
        assert rates == pytest.approx([fpr[cutoffs == cutoff][0], tpr[cutoffs == cutoff][0]])


RANKED_IN_V1 = ["roc_auc", "average_precision", "gini", "ks", "precision_at", "lift"]


def test_a_version_1_file_opens_and_merges():
    digits = example("digits")
    for name, actual, options in [
        (
            "scores",
            "actual",
            {"metrics": ["log_loss", "brier", "calibration_error", *RANKED_IN_V1]},
        ),
        (
            "labels",
            "actual",
            {"metrics": ["accuracy", "mcc", pe.metric("f_score", beta=2), "cost"], "cutoff": 0.5},
        ),
        ("classes", "actual", {"metrics": ["accuracy", "cohen_kappa"]}),
        (
            "numbers",
            "id",
            {"metrics": ["rmse", "r2", "mape", "ccc", "max_error", "wape"], "weight": "actual"},
        ),
    ]:
        path = ROOT / "tests" / "fixtures" / f"summary_v1_{name}.parquet"
        rows = digits[:90].with_columns(pl.col("score").round(0 if name == "classes" else 2))
        stored = pe.load_summary(path)
        both = pe.merge(
            [stored, rows[60:].eval.summarize(actual, "score", by="segment", **options)]
        )
        close(
            both.score(guard="quiet"),
            rows.eval.score(actual, "score", by="segment", guard="quiet", **options),
        )


def test_newer_and_damaged_files_are_named(tmp_path):
    path = tmp_path / "s.parquet"
    binary().eval.summarize("actual", "score").save(path)
    table, header = pl.read_parquet(path), pl.read_parquet_metadata(path)["polars_eval.summary"]
    whole = path.read_bytes()
    table.write_parquet(
        path, metadata={"polars_eval.summary": header.replace('"version": 3', '"version": 4')}
    )
    with pytest.raises(pe.InputError, match=r"version 4.*Upgrade"):
        pe.load_summary(path)
    changed = table.with_columns(pl.col(pl.Float64) + 1)
    for spoil in (
        lambda: changed.write_parquet(path, metadata={"polars_eval.summary": header}),
        lambda: table.write_parquet(path),
        lambda: path.write_bytes(whole[:-40]),
    ):
        spoil()
        with pytest.raises(pe.InputError, match="damaged"):
            pe.load_summary(path)
