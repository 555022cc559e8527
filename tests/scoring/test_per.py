"""Means over units, and rows that are already scored."""

import numpy as np
import polars as pl
import pytest
from conftest import binary
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn import metrics as sk

import polars_eval as pe

QUIET = {"guard": "quiet"}
USERS = binary(1200).with_columns(user=pl.row_index() // 6, other=binary(1200, shift=0)["score"])
USERS = USERS.with_columns(visits=pl.col("user") % 4, g=pl.col("user") % 3)
MIXED = [part for part in USERS.partition_by("user") if part["actual"].n_unique() == 2]
AUCS = np.array([sk.roc_auc_score(part["actual"], part["score"]) for part in MIXED])


@pytest.mark.parametrize("lazy", [False, True])
def test_undefined_units_are_left_out_and_counted(lazy):
    frame = USERS.lazy() if lazy else USERS
    with pytest.warns(pe.GuardWarning, match=f"{200 - len(MIXED)} units"):
        found = frame.eval.score("actual", "score", metrics="roc_auc", per="user").lazy().collect()
    assert found.rows() == [(len(MIXED), pytest.approx(AUCS.mean()), ["undefined_units"])]
    weighted = frame.eval.roc_auc("actual", "score", per="user", per_weight="visits", **QUIET)
    expected = np.average(AUCS, weights=[part["visits"][0] for part in MIXED])
    assert weighted.lazy().collect().item() == pytest.approx(expected)


def test_bad_data_in_a_unit_makes_its_groups_mean_null():
    holed = USERS.with_columns(pl.when(pl.row_index() != 6).then("score"))
    found = holed.eval.score("actual", "score", metrics="brier", per="user", by="g", **QUIET)
    assert found["flags"].to_list() == [[], ["missing_values"], []]
    assert found["brier"].is_null().to_list() == [False, True, False]
    varying = USERS.eval.check("actual", "score", metrics="brier", per="user", per_weight="w")
    assert varying.select("flag", "column").rows() == [("out_of_domain", "w")]
    with pytest.raises(pe.InputError, match="per_weight weights the units"):
        USERS.eval.brier("actual", "score", per_weight="w")


def test_the_units_are_the_sample():
    each = USERS.eval.brier("actual", "score", by="user")
    ours = USERS.eval.interval("actual", "score", metrics="brier", per="user")
    marks = each.eval.interval(None, "brier", metrics="mean_loss", method="influence")
    assert_frame_equal(ours.drop("metric", "unit"), marks.drop("metric", "unit"))
    t = stats.t.interval(0.95, 199, each["brier"].mean(), stats.sem(each["brier"]))
    assert ours["lower", "upper"].row(0) == pytest.approx(t, rel=0.02)


def test_long_frames_pair_on_units_and_need_no_id():
    long = USERS.unpivot(["score", "other"], index=["actual", "user"], variable_name="model")
    given = {"metric": "roc_auc", "per": "user", **QUIET}
    wide = USERS.eval.compare("actual", ["score", "other"], **given)
    assert_frame_equal(
        long.sample(fraction=1, shuffle=True, seed=0).eval.compare("actual", "value", **given), wide
    )
    assert wide.select("tied_with_best", "beats_naive", "naive").rows() == [
        (True, True, 0.5),
        (False, False, 0.5),
    ]
    with pytest.raises(pe.InputError, match='by "user", "score" lacks 6 rows'):
        long[6:].eval.compare("actual", "value", **given)


def test_gates_overfit_and_charts_take_per():
    gate = {"metric": "roc_auc", "max_worsening": 0, "allow": "undefined_units"}
    rules = {"actual": "actual", "predicted": "score", "per": "user", "gate": [gate]}
    base = USERS.eval.baseline(rules)
    assert base.table["estimate", "standard_error"].row(0) == pytest.approx(
        (AUCS.mean(), stats.sem(AUCS)), rel=1e-3
    )
    assert USERS.eval.gate(rules, baseline=base)
    assert not USERS.with_columns(score="other").eval.gate(rules, baseline=base)
    with pytest.raises(pe.InputError, match="made with per"):
        USERS.eval.gate({**rules, "per": "g"}, baseline=base)
    given = {"per": "user", **QUIET}
    gaps = USERS.eval.overfit("actual", "score", metrics="roc_auc", split="g", train=0, **given)
    assert gaps["train"][0] == pytest.approx(AUCS[[part["g"][0] == 0 for part in MIXED]].mean())
    chart = USERS.eval.plot.compare("actual", ["score", "other"], metric="roc_auc", **given)
    assert f"{AUCS.mean():.4g}" in chart.to_json()
    with pytest.raises(pe.InputError, match="takes no per"):
        USERS.eval.summarize("actual", "score", per="user")


def test_marks_need_no_actual(run, tmp_path):
    assert USERS.eval.mean_score("score").item() == pytest.approx(USERS["score"].mean())
    p = stats.ttest_rel(USERS["score"], USERS["other"]).pvalue
    for metric, best in [("mean_score", "score"), ("mean_loss", "other")]:
        board = USERS.eval.compare(predicted=["score", "other"], metric=metric)
        assert (board["model"][0], board["p_value"][1]) == (best, pytest.approx(p, rel=1e-5))
    assert not USERS.eval.gate(
        {"predicted": "score", "gate": [{"metric": "mean_score", "min": 0.9}]}
    )
    with pytest.raises(pe.InputError, match='lacks the key "actual"'):
        USERS.eval.gate({"predicted": "score", "gate": [{"metric": "brier", "max": 0.9}]})
    USERS.write_csv(tmp_path / "u.csv")
    words = ["u.csv", "--predicted", "score", "--metric", "mean_score"]
    assert "200," in run("score", *words, "--per", "user", "--format", "csv").stdout
    assert run("report", *words, "--per", "user", "-o", "r.html").exit_code == 0
    assert "--actual" in run("score", *words[:3], "--metric", "brier").stderr


def test_a_users_option_called_per_or_method_stays_theirs():
    @pe.define_metric("numbers", direction="lower")
    def scaled(x, *, per=1.0, method="plain"):
        return x.mean(x.error.abs()) * per * (2 if method == "twice" else 1)

    mae = USERS.eval.mae("actual", "score").item()
    assert USERS.eval.scaled("actual", "score", per=100).item() == pytest.approx(100 * mae)
    board = USERS.eval.compare(
        "actual", ["score"], metric=pe.metric("scaled", per=100, method="twice")
    )
    assert board["estimate"][0] == pytest.approx(200 * mae)


def test_means_over_units_are_compared_on_the_same_rows():
    rng = np.random.default_rng(0)
    wide = pl.DataFrame(
        {"id": range(400), "y": 0.0, "a": rng.normal(size=400), "b": rng.normal(size=400)}
    )
    wide = wide.with_columns(q=pl.col("id") // 10, c=pl.when(pl.col("b").abs() < 1).then("b"))
    given = {"metric": "rmse", "per": "q", "missing": "drop"}
    long = wide.unpivot(["a", "b", "c"], index=["id", "q", "y"], variable_name="model")
    whole = long.filter(pl.col("model") != "c").reverse().eval.compare("y", "value", **given)
    assert whole["p_value"].to_list() == pytest.approx(
        wide.eval.compare("y", ["a", "b"], **given)["p_value"].to_list()
    )
    shared = wide.drop_nulls().eval.compare("y", ["a", "c"], **given, guard="quiet")
    for frame, predicted in [(wide, ["a", "c"]), (long.filter(pl.col("model") != "b"), "value")]:
        with pytest.warns(pe.GuardWarning, match="dropped_cases"):
            board = frame.eval.compare("y", predicted, **given)
        assert board["p_value"].to_list() == pytest.approx(shared["p_value"].to_list())


@pytest.mark.parametrize("unit", ["per", "cluster"])
def test_overfit_pairs_the_units_that_both_parts_have(unit):
    rng = np.random.default_rng(0)
    q, is_test = np.arange(4000) // 40, np.arange(4000) % 2
    errors = rng.normal(size=4000) * rng.lognormal(size=100)[q] * (1 + 0.3 * is_test)
    frame = pl.DataFrame(
        {"q": q, "split": np.where(is_test, "test", "train"), "y": 0.0, "p": errors}
    )
    found = frame.eval.overfit("y", "p", metrics="mae", guard="quiet", **{unit: "q"}).row(
        0, named=True
    )
    means = np.abs(errors).reshape(100, 20, 2).mean(1)
    low, high = stats.ttest_rel(means[:, 1], means[:, 0]).confidence_interval()
    assert found["overfit"] and found["gap_upper"] - found["gap_lower"] == pytest.approx(
        high - low, rel=0.6
    )


def test_a_unit_that_no_line_fits_is_left_out():
    frame = binary(600).with_columns(unit=pl.row_index() // 200)
    parted = pl.DataFrame({"actual": [0, 0, 1, 1], "score": [0.1, 0.2, 0.7, 0.8], "unit": 3})
    both = pl.concat([frame, parted], how="diagonal_relaxed")
    found = both.eval.score(
        "actual", "score", metrics="calibration_slope", per="unit", guard="quiet"
    )
    slopes = frame.eval.calibration_slope("actual", "score", by="unit")["calibration_slope"]
    assert found.row(0) == (3, pytest.approx(slopes.mean()), ["undefined_units"])
