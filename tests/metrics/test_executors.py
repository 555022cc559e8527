"""The kernel's sums and Polars' must give one answer, and so must counting and sorting."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.inference import joint, sample
from polars_eval.metrics.statistics import table

AMOUNTS = ["rmse", "mae", "bias", "r2", "wape", "mape", "smape", "max_error", "tweedie_deviance"]
LABELS = ["accuracy", "f_score", "mcc", "specificity", "log_loss", "brier", "roc_auc"]
KEYS = [pl.Int64, pl.UInt8, pl.String, pl.Date, pl.Float64, pl.Boolean]


@pytest.fixture
def both(monkeypatch):
    """Gives a call's result from the kernel, and from Polars."""

    def results(call):
        found = []
        for small in (1, 1 << 40):
            for module in (table, joint, sample):
                monkeypatch.setattr(module, "SMALL", small)
            found.append(call())
        return found

    return results


def drawn(seed, *, faulty=True):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([40, 511, 513, 3000]))
    score = rng.random(n).round(rng.choice([1, 12])).clip(0.01, 0.99)
    frame = pl.DataFrame(
        {"y": rng.gamma(3, 9, n) + 1, "p": rng.gamma(3, 9, n) + 1, "s": score, "t": rng.random(n)}
    ).with_columns(
        label=pl.Series(rng.random(n) < score).cast([pl.Boolean, pl.Int8, pl.Float64][seed % 3]),
        w=pl.Series(rng.integers(0, 4, n)).cast([pl.Int32, pl.Float64][seed % 2]),
        g=pl.Series(rng.integers(0, 5, n)).cast(KEYS[seed % 6]),
    )
    frame = frame.cast(
        {"y": rng.choice([pl.Float64, pl.Int64]), "s": [pl.Float64, pl.Float32][seed % 2]}
    )
    for name in rng.choice(frame.columns, rng.integers(0, 4) if faulty else 0):
        bad = (
            rng.choice([None, np.nan, np.inf, -1.0, 0.0]) if frame[name].dtype.is_float() else None
        )
        frame = frame.with_columns(frame[name].clone().scatter(rng.integers(0, n, 2), bad))
    frame = frame.sort("g") if seed % 5 == 0 else frame
    return pl.concat(frame.iter_slices(int(rng.integers(7, n))), rechunk=False), rng


@pytest.mark.parametrize("seed", range(48))
def test_the_two_executors_give_one_answer(seed, both):
    frame, rng = drawn(seed)
    given = {"by": "g" if seed % 4 else None, "guard": "quiet"}
    given |= {"weight": rng.choice([None, "w"]), "missing": str(rng.choice(["flag", "drop"]))}
    for call in [
        lambda: frame.eval.score("y", "p", metrics=AMOUNTS, **given),
        lambda: frame.eval.score("label", "s", metrics=LABELS, cutoff=0.3, **given),
    ]:
        assert_frame_equal(*both(call), rel_tol=1e-10, abs_tol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("metric", ["rmse", "r2", "log_loss", "roc_auc", "f_score"])
def test_blocks_give_the_intervals_and_tests_of_rows(seed, metric, both):
    frame, _ = drawn(seed, faulty=False)
    given = {"by": "g" if seed % 2 else None, "weight": "w" if seed % 3 else None, "guard": "quiet"}
    given |= {"cutoff": 0.4} if metric == "f_score" else {}
    columns = ("y" if metric in AMOUNTS else "label", ["s", "t"])
    for call in [
        lambda: frame.eval.compare(*columns, metric=metric, **given),
        lambda: frame.eval.interval(*columns, metrics=metric, **given),
    ]:
        assert_frame_equal(*both(call), rel_tol=1e-5, abs_tol=1e-9)


def test_a_formula_of_ones_own_is_summed_by_the_kernel_too(both, monkeypatch):
    def odd_errors(x):
        odd = (x.error / 3).floor() + x.actual.is_in([9.0, 20.0]).cast(
            pl.Float64
        ) * x.error.abs().sqrt()
        return x.mean(odd.clip(-9, 2.5)) + x.max(-x.error) + x.variance(x.error**3)

    pe.define_metric("numbers", direction="lower")(odd_errors)
    calls, scanned = [], table.scanned
    monkeypatch.setattr(table, "scanned", lambda *given: calls.append(1) or scanned(*given))
    frame, _ = drawn(1, faulty=False)
    assert_frame_equal(*both(lambda: frame.eval.score("y", "p", metrics="odd_errors", by="g")))
    assert calls == [1]


@pytest.mark.parametrize("by", [None, "g"])
def test_a_large_offset_costs_no_digits(by):
    rng = np.random.default_rng(0)
    y, p = rng.integers(-999, 999, (2, 60_000)) / 64
    near = pl.DataFrame({"y": y, "p": y + p / 4, "g": np.arange(len(y)) % 3})
    found = [
        frame.eval.interval("y", "p", metrics="r2", by=by)["estimate", "standard_error"]
        for frame in (near, near.with_columns(pl.col("y", "p") + 2.0**40))
    ]
    assert_frame_equal(*found, rel_tol=1e-5, abs_tol=0)
    first = near.filter(g=0) if by else near
    assert found[1][0, 0] == pytest.approx(sk.r2_score(first["y"], first["p"]), rel=1e-12)


@pytest.mark.parametrize("stray", [-1, 7, 10**15, -(2**63)])
def test_a_key_outside_the_range_of_the_sample_is_a_group(stray):
    keys = np.arange(100_000) % 5
    keys[777] = stray
    frame = pl.DataFrame({"g": keys, "y": 0.0, "p": keys % 3 + 1.0})
    expected = frame.group_by("g").agg(mae=pl.mean("p")).sort("g")
    assert_frame_equal(frame.eval.mae("y", "p", by="g", guard="quiet"), expected)


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("kind", ["rare", "tied", "rare and wide", "mostly tied"])
def test_counting_gives_what_sorting_does(kind, groups):
    rng, n = np.random.default_rng(1), 150_000
    y = rng.random(n) < (0.005 if "rare" in kind else 0.3)
    score = (rng.normal(size=n) + y).round(3 if "rare" in kind else 1)
    if kind == "rare and wide":
        score = np.sign(score) * np.exp(60 * np.abs(score))
    if kind == "mostly tied":
        score[::100] = rng.normal(size=n // 100).round(3)
    frame = pl.DataFrame({"y": y, "s": score, "g": rng.integers(0, groups, n), "w": 1.0})
    frame = frame.with_columns(frame["s"].scatter([5, 6], None), frame["y"].scatter(7, None))
    metrics = ["roc_auc", "average_precision", "ks", pe.metric("roc_auc", name="a", max_fpr=0.1)]
    given = {"metrics": metrics, "by": "g", "missing": "drop", "guard": "quiet"}
    found = frame.eval.score("y", "s", **given)
    assert_frame_equal(found, frame.eval.score("y", "s", weight="w", **given), rel_tol=1e-12)
    first = frame.filter(g=0).drop_nulls()
    assert found["roc_auc"][0] == pytest.approx(sk.roc_auc_score(first["y"], first["s"]), rel=1e-12)


def test_the_sums_are_the_same_at_any_thread_count():
    code = """
import numpy as np, polars as pl, polars_eval
rows = pl.DataFrame(np.random.default_rng(0).random((300_000, 3)), ["y", "p", "q"])
rows = rows.with_columns(g=pl.row_index() % 7)
print(rows.eval.score("y", "p", by="g", metrics=["rmse", "r2"]).rows())
"""

    def printed(threads):
        given = {"POLARS_MAX_THREADS": threads, "RAYON_NUM_THREADS": threads}
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | given)

    assert printed("1") == printed("5")


def test_a_literal_takes_the_type_that_polars_gives_it(both):
    @pe.define_metric("numbers", direction="higher")
    def over(x):
        return x.mean(x.actual.cast(pl.Float32) > pl.when(x.error > 0).then(20.1).otherwise(30.1))

    frame = pl.DataFrame({"y": [20.1] * 99, "p": 25.0, "g": 1})
    assert_frame_equal(*both(lambda: frame.eval.score("y", "p", metrics="over", by="g")))


def test_models_that_differ_by_rounding_are_tied():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        a = rng.uniform(0.1, 0.9, 3000)
        frame = pl.DataFrame(
            {"y": rng.random(3000) < a, "a": a, "b": a + rng.normal(0, 1e-9, 3000)}
        )
        assert frame.eval.compare("y", ["a", "b"], metric="log_loss")["tied_with_best"].all()
