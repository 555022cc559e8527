"""Intervals and tests keep their level with a rare class, or with a long tail."""

import numpy as np
import polars as pl
import pytest
from scipy import special, stats

RUNS, ROWS = 1500, 200
RUN = np.arange(RUNS * ROWS) // ROWS


def coverage(found, truth):
    covers = pl.lit(truth).is_between("lower", "upper").fill_null(False)
    return found.drop_nulls("estimate").select(covers.mean()).item()


def rare():
    rng = np.random.default_rng(0)
    y = rng.random(len(RUN)) < 0.02
    return pl.DataFrame(
        {"run": RUN, "y": y, **{m: 1.5 * y + rng.normal(size=len(y)) for m in "ab"}}
    )


@pytest.mark.parametrize("metric", ["roc_auc", "gini", "mcc", "f_score", "balanced_accuracy"])
def test_two_percent_of_positives(metric):
    frame, given = rare(), {"metrics": metric, "guard": "quiet"}
    given |= {} if metric in ("roc_auc", "gini") else {"cutoff": 1.5}
    truth = frame.eval.score("y", "a", **given)[metric].item()
    found = frame.eval.interval("y", "a", by="run", **given)
    assert 0.93 <= coverage(found, truth) <= 0.995
    assert not found["flags"].list.contains("small_sample").any()


def test_equal_models_tie_on_a_few_positives():
    board = rare().head(600 * ROWS).eval.compare("y", ["a", "b"], by="run", guard="quiet")
    assert (~board["tied_with_best"]).sum() <= 0.06 * 600


def test_small_tables_get_the_quantiles_of_jeffreys_posterior():
    counts = {(1, 1): 3, (0, 1): 14, (1, 0): 1, (0, 0): 182}
    rows = [pair for pair, count in counts.items() for _ in range(count)]
    found = pl.DataFrame(rows, ["y", "p"], orient="row").eval.interval("y", "p", metrics="f_score")
    tp, fp, fn, _ = stats.dirichlet.rvs(np.add([*counts.values()], 0.5), 200_000, 0).T
    expected = np.quantile(2 * tp / (2 * tp + fp + fn), [0.025, 0.975])
    assert found["lower", "upper"].row(0) == pytest.approx(expected, abs=0.01)


def test_lognormal_errors():
    errors = np.random.default_rng(0).lognormal(size=len(RUN))
    frame = pl.DataFrame({"run": RUN, "y": 0.0, "p": errors})
    found = frame.eval.interval("y", "p", metrics="rmse", by="run", guard="quiet")
    assert coverage(found, np.e) >= 0.92


def test_calibrated_claims_are_seldom_rejected():
    rng, run = np.random.default_rng(0), np.arange(300_000) // 1000
    mean = rng.lognormal(0, 0.5, len(run))
    claims = (rng.random(len(run)) < 0.05) * rng.lognormal(-1.125, 1.5, len(run)) / 0.05
    frame = pl.DataFrame({"run": run, "y": mean * claims, "p": mean})
    assert (
        frame.eval.calibration("y", "p", by="run", guard="quiet")["p_value"] < 0.05
    ).mean() < 0.08


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
@pytest.mark.parametrize("passed", [0, 29, 50])
def test_marks_of_0_and_1_are_passes_whatever_their_type(dtype, passed):
    frame = pl.DataFrame({"a": np.arange(50) < passed, "b": np.arange(50) < 25}).cast(dtype)
    wilson = stats.binomtest(passed, 50).proportion_ci(method="wilson")
    for rows in (frame, frame.lazy()):
        found = rows.eval.interval(predicted="a", metrics="mean_score").lazy().collect()
        assert found["lower", "upper"].row(0) == pytest.approx(tuple(wilson))
    board = frame.eval.compare(predicted=["a", "b"], metric="mean_score")
    assert board["p_value"][1] == pytest.approx(2 * special.bdtr(0, abs(passed - 25), 0.5))
