"""Calibration, recalibration and the metrics of decisions and pricing, against other libraries."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from charts.test_charts import rows
from conftest import binary, needs_reference, reference_data
from model_diagnostics import scoring
from polars.testing import assert_frame_equal
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression

import polars_eval as pe

QUIET = {"guard": "quiet"}
weights = pytest.mark.parametrize("weight", [None, "w"])


def claims(n=3000, seed=0):
    """Cost per year of exposure, its true mean as `new`, and a cruder premium as `old`."""
    rng = np.random.default_rng(seed)
    risk, exposure = np.exp(0.6 * rng.normal(size=n)), rng.uniform(0.1, 1, n)
    cost = rng.poisson(0.15 * risk * exposure) * rng.gamma(1.5, 1000, n) / exposure
    old = (225 * np.sqrt(risk) * np.exp(0.2 * rng.normal(size=n))).round(-1)
    return pl.DataFrame({"cost": cost, "new": 225 * risk, "old": old, "exposure": exposure})


SCORES, AMOUNTS = binary(2000, digits=3), claims().rename({"exposure": "w"})


def arrays(frame, *names):
    return [np.ones(frame.height) if name is None else frame[name].to_numpy() for name in names]


@weights
def test_the_logistic_line_is_that_of_statsmodels(weight):
    y, p, w = arrays(SCORES, "actual", "score", weight)
    model = sm.GLM(y, sm.add_constant(special.logit(p)), sm.families.Binomial(), var_weights=w)
    fit = model.fit(tol=1e-13, cov_type="HC0")
    found = SCORES.eval.calibration("actual", "score", weight=weight).row(0, named=True)
    assert [found["intercept"], found["slope"]] == pytest.approx(fit.params, abs=1e-9)
    errors = [found[f"{k}_standard_error"] for k in ("intercept", "slope")]
    assert errors == pytest.approx(fit.bse, rel=1e-3)
    widths = [found[f"{k}_upper"] - found[f"{k}_lower"] for k in ("intercept", "slope")]
    assert widths == pytest.approx(3.92 * fit.bse, rel=0.06)
    assert found["actual_to_expected"] == pytest.approx(w @ y / (w @ p))
    assert SCORES.eval.calibration_slope("actual", "score", weight=weight).item() == found["slope"]


@pytest.mark.parametrize("seed", range(40))
def test_lines_that_are_hard_to_fit(seed):
    rng = np.random.default_rng(seed)
    logits = rng.standard_t(1.5, 60).clip(-30, 30) * rng.choice([0.01, 1]) - rng.choice([0, 5])
    y = rng.random(60) < special.expit(rng.choice([-4, 1, 4]) * (logits - np.median(logits)) - 2)
    w, p = np.exp(2 * rng.normal(size=60)), special.expit(logits)
    frame, x = pl.DataFrame({"y": y, "p": p, "w": w}), special.logit(p)
    found = frame.eval.calibration("y", "p", weight="w", **QUIET).row(0, named=True)
    overlap = 0 < y.sum() < 60 and x[y].min() < x[~y].max() and x[~y].min() < x[y].max()
    assert (found["slope"] is None) == ("no_fit" in found["flags"]) == (not overlap)
    if overlap:
        errors = w * (y - special.expit(found["intercept"] + found["slope"] * x))
        assert [errors.sum(), errors @ x] == pytest.approx([0, 0], abs=1e-7)


@weights
def test_the_line_of_amounts_is_least_squares(weight):
    y, p, w = arrays(AMOUNTS, "cost", "old", weight)
    found = AMOUNTS.eval.calibration("cost", "old", weight=weight, **QUIET)
    expected = sm.WLS(y, sm.add_constant(p), w).fit().params
    assert found["intercept", "slope"].row(0) == pytest.approx(expected, rel=1e-10)


@weights
@pytest.mark.parametrize(
    ("frame", "columns", "metric", "theirs"),
    [
        (SCORES, ("actual", "score"), None, scoring.SquaredError()),
        (SCORES, ("actual", "score"), "log_loss", scoring.LogLoss()),
        (AMOUNTS, ("cost", "old"), None, scoring.SquaredError()),
        (
            AMOUNTS.with_columns(pl.col("cost") + 5),
            ("cost", "old"),
            pe.metric("tweedie_deviance", power=1.5),
            scoring.HomogeneousExpectileScore(degree=0.5),
        ),
    ],
)
def test_the_split_is_that_of_model_diagnostics(frame, columns, metric, theirs, weight):
    y, p, w = arrays(frame, *columns, weight)
    names = ["miscalibration", "discrimination", "uncertainty", "score"]
    found = frame.eval.calibration(*columns, metric=metric, weight=weight, **QUIET)[names].row(0)
    expected = scoring.decompose(y, p, w, scoring_function=theirs)[names].row(0)
    assert found == pytest.approx(expected, rel=1e-9)
    assert found[0] - found[1] + found[2] == pytest.approx(found[3], rel=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.02, 0.3])
@pytest.mark.parametrize("design", [{}, {"weight": "w"}, {"cluster": "unit"}])
def test_a_calibrated_model_is_seldom_rejected(rate, design):
    rng, size = np.random.default_rng(0), 400 * 2000
    unit = np.arange(size) // (4 if "cluster" in design else 1)
    p = rng.beta(2, 2 / rate - 2, size)
    frame = pl.DataFrame({"y": rng.random(size)[unit] < p, "p": p, "unit": unit})
    frame = frame.with_columns(w=rng.lognormal(0, 0.5, size), run=pl.row_index() // 2000)
    found = frame.eval.calibration("y", "p", by="run", **design, **QUIET)
    assert 0.005 < (found["p_value"] < 0.05).mean() <= 0.07


def test_a_reversed_model_is_rejected():
    says = np.repeat([0.08, 0.02], 5000)
    truth = np.r_[np.arange(5000) < 100, np.arange(5000) < 400]
    frame = pl.DataFrame({"y": truth, "p": says})
    found = frame.eval.calibration("y", "p").row(0, named=True)
    assert found["p_value"] < 1e-20 and found["miscalibration"] == pytest.approx(0.0027)
    assert found["slope"] == pytest.approx(-1) and found["actual_to_expected"] == pytest.approx(1)
    with pytest.warns(pe.GuardWarning, match="crowded_bin"):
        assert frame.eval.calibration_error("y", "p", binning="uniform").item() < 1e-12
    assert frame.select(pe.calibration_error("y", "p")).item() == pytest.approx(0.06)
    for bins in ({}, {"binning": "quantile"}, {"bins": [0, 0.05, 1]}):
        assert frame.eval.calibration_error("y", "p", **bins).item() == pytest.approx(0.06)


def test_every_way_to_ask_gives_one_answer():
    given = {"by": "g", "weight": "w"}
    expected = SCORES.eval.calibration("actual", "score", **given)
    assert_frame_equal(
        SCORES.lazy().eval.calibration("actual", "score", **given).collect(), expected
    )
    assert_frame_equal(
        SCORES.cast({"actual": pl.Float32}).eval.calibration("actual", "score", **given), expected
    )
    named = SCORES.with_columns(kind=pl.col("actual").replace_strict({0: "no", 1: "yes"}))
    both = named.lazy().eval.calibration(
        "kind", {"no": 1 - pl.col("score"), "yes": "score"}, **given
    )
    assert_frame_equal(both.filter(pl.col("class") == "yes").drop("class").collect(), expected)
    each = SCORES.eval.calibration("actual", "score", cluster=pl.row_index(), **given)
    assert_frame_equal(each.drop("p_value", "unit"), expected.drop("p_value", "unit"), rel_tol=1e-4)
    repeated = SCORES[np.repeat(np.arange(2000), SCORES["g"])].eval.calibration("actual", "score")
    counted = SCORES.eval.calibration("actual", "score", weight="g", weight_kind="frequency")
    assert_frame_equal(counted.drop("n"), repeated.drop("n"), rel_tol=1e-4)


def test_what_cannot_be_fitted_is_null_and_named():
    def with_row(actual, score):
        frame = pl.concat(
            [SCORES["actual", "score"], pl.DataFrame({"actual": actual, "score": score})]
        )
        return frame.eval.calibration("actual", "score", task="classification", **QUIET).row(
            0, named=True
        )

    assert with_row(0, 0.0)["slope"] == pytest.approx(
        SCORES.eval.calibration_slope("actual", "score").item()
    )
    wrong = with_row(1, 0.0)
    assert (wrong["slope"], wrong["flags"]) == (None, ["out_of_domain"]) and wrong["p_value"] < 0.05
    for row, flag in [((1, 1.5), "not_probabilities"), ((2, 0.5), "not_binary")]:
        assert set(list(with_row(*row).values())[:-3]) == {None} and with_row(*row)["flags"] == [
            flag
        ]
    with pytest.warns(pe.GuardWarning, match='link="logit"'):
        assert SCORES.cast(pl.Float64).eval.calibration_slope("actual", "score").item() is None
    with pytest.raises(pe.InputError, match="mae is not among them"):
        AMOUNTS.eval.calibration("cost", "old", metric="mae")
    assert SCORES.clear().eval.calibration("actual", "score", by="g", **QUIET).height == 0


@weights
@pytest.mark.parametrize(
    ("frame", "actual", "predicted"), [(SCORES, "actual", "score"), (AMOUNTS, "cost", "old")]
)
def test_isotonic_recalibration_is_scikit_learns(frame, actual, predicted, weight):
    y, p, w = arrays(frame[:600], actual, predicted, weight)
    mapped = frame[:600].lazy().eval.recalibration(actual, predicted, weight=weight)
    expected = IsotonicRegression(out_of_bounds="clip").fit(p, y, w).predict(frame[predicted])
    for engine in ("streaming", "in-memory"):
        found = frame.lazy().select(mapped).collect(engine=engine)[predicted]
        # Near 0 and 1 ours stops short of certainty.
        inside = (expected > 0.03) & (expected < 0.8) | (frame is AMOUNTS)
        assert found.to_numpy()[inside] == pytest.approx(expected[inside], abs=1e-9)
        assert frame is AMOUNTS or (found.min() > 0 and found.max() < 1)
    odd = pl.DataFrame({predicted: [None, np.nan, np.inf]}).select(mapped)[predicted]
    assert odd[0] is None and np.isnan(odd[1]) and odd[2] == pytest.approx(found.max())


def test_logistic_recalibration_leaves_nothing_to_fit():
    mended = SCORES.with_columns(SCORES.eval.recalibration("actual", "score", method="logistic"))
    found = mended.eval.calibration("actual", "score")["actual_to_expected", "slope", "intercept"]
    assert found.row(0) == pytest.approx((1, 1, 0), abs=1e-9)
    with pytest.raises(pe.GuardError, match="missing_values"):
        SCORES.with_columns(pl.col("score").shift()).eval.recalibration("actual", "score")


def test_bins_that_fit_the_data():
    frame = binary(1000)
    y, p = arrays(frame, "actual", "score")
    found = frame.eval.calibration_curve("actual", "score", binning="quantile")
    observed, predicted = calibration_curve(y, p, n_bins=10, strategy="quantile")
    assert (
        pytest.approx(np.array([observed, predicted]))
        == found["observed", "predicted"].to_numpy().T
    )
    wilson = stats.binomtest(round(100 * observed[3]), 100).proportion_ci(method="wilson")
    assert found["lower", "upper"].row(3) == pytest.approx(wilson)
    edged = frame.eval.calibration_curve("actual", "score", bins=[0, 0.1, 0.35, 1])
    assert edged["n"].to_list() == np.histogram(p, [0, 0.1, 0.35, 1])[0].tolist()
    steps = SCORES.eval.calibration_curve("actual", "score", binning="isotonic", by="g", weight="w")
    y, p, w = arrays(SCORES.filter(g=1), "actual", "score", "w")
    fitted, sizes = np.unique(
        IsotonicRegression().fit_transform(p, y, sample_weight=w).round(12), return_counts=True
    )
    assert (
        pytest.approx(np.array([fitted, sizes])) == steps.filter(g=1)["observed", "n"].to_numpy().T
    )
    for bins in ([0.5, 0.2], [0, 50, 100], []):
        with pytest.raises(pe.InputError, match="rising edges from 0 to 1"):
            frame.eval.calibration_curve("actual", "score", bins=bins)


@needs_reference
def test_crowded_loans_get_finer_bins_or_advice():
    loans = reference_data("lending_club_oof").filter(model="logistic")
    with pytest.warns(pe.GuardWarning, match='binning="quantile"'):
        loans.eval.calibration_curve("actual", "score", binning="uniform")
    curve = loans.eval.calibration_curve("actual", "score")
    gaps = (curve["predicted"] - curve["observed"]).abs() * curve["n"] / loans.height
    assert curve["n"].max() < 0.5 * loans.height
    assert loans.eval.calibration_error("actual", "score").item() == pytest.approx(gaps.sum())
    assert loans.eval.calibration_curve("actual", "score", binning="quantile")["n"].max() < 1000


@pytest.mark.parametrize("cutoff", [0.05, 0.3, 0.6])
def test_net_benefit_is_that_of_direct_counts(cutoff):
    y, p, w = arrays(SCORES, "actual", "score", "w")
    gained = np.where(y == 1, 1, -cutoff / (1 - cutoff)) * w / w.sum()
    expected, given = gained[p >= cutoff].sum(), {"weight": "w"}
    table = SCORES.eval.cutoff_table(
        "actual", "score", cutoffs=cutoff, metrics="net_benefit", **given
    )
    board = SCORES.eval.compare("actual", ["score"], metric="net_benefit", cutoff=cutoff, **given)
    assert [table["net_benefit"][0], board["estimate"][0]] == pytest.approx([expected] * 2)
    assert board["naive"][0] == pytest.approx(max(gained.sum(), 0))


def test_the_lorenz_gini_of_two_classes_is_the_usual_gini():
    y, p, w = arrays(SCORES, "actual", "score", "w")
    expected = 2 * sk.roc_auc_score(y, p, sample_weight=w) - 1
    assert SCORES.eval.lorenz_gini("actual", "score", weight="w").item() == pytest.approx(expected)


def test_the_lorenz_gini_of_amounts_is_a_sum_over_pairs():
    y, p, w = arrays(AMOUNTS[:500], "cost", "old", "w")
    gaps = np.outer(w, w) * (y[:, None] - y)
    expected = (gaps * np.sign(p[:, None] - p)).sum() / np.abs(gaps).sum()
    assert AMOUNTS[:500].eval.lorenz_gini("cost", "old", weight="w").item() == pytest.approx(
        expected
    )


def test_the_charts_of_pricing_draw_the_rows():
    y, new, old, w = arrays(AMOUNTS, "cost", "new", "old", "w")
    curve = rows(AMOUNTS.eval.plot.gains("cost", "new", weight="w"), "gain", "series")
    order = np.argsort(-new)
    exact = np.interp(
        curve["share"], w[order].cumsum() / w.sum(), (w * y)[order].cumsum() / (w @ y)
    )
    assert curve["gain"][1:].to_numpy() == pytest.approx(exact[1:], abs=1e-3)
    for chart, key in [
        (AMOUNTS.eval.plot.lift("cost", "new", bins=5), new),
        (AMOUNTS.eval.plot.double_lift("cost", ["new", "old"], bins=5), new / old),
    ]:
        drawn = rows(chart, "legend").filter(series="new")["observed", "predicted"].to_numpy()
        expected = np.c_[y, new][np.argsort(key)].reshape(5, -1, 2).mean(1)
        assert drawn == pytest.approx(expected, rel=1e-5)


def test_the_decision_curve_draws_net_benefit():
    _, cutoff, drawn, _ = rows(SCORES.eval.plot.decision_curve("actual", "score"), "legend").row(30)
    assert drawn == pytest.approx(
        SCORES.eval.net_benefit("actual", "score", cutoff=cutoff).item(), rel=1e-4
    )
