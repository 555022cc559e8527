"""Standard errors against a jackknife, and verdicts on data whose truth is known."""

import sys

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, ROOT, binary, needs_reference
from metrics.test_catalog import DRAWS, FORMS, every_form, sample
from polars.testing import assert_frame_equal
from scipy import stats

import polars_eval as pe
from polars_eval.metrics.catalog import DEFINITIONS
from polars_eval.scoring import states

sys.path.append(str(ROOT / "benchmarks"))
import audit

QUIET = {"guard": "quiet"}
#: The metrics that have no standard error in closed form.
ROUGH = {"ks", "lift", "precision_at", "median_absolute_error", "max_error"}
ROWS = sample(400, seed=2).with_columns(
    pl.col("score") + pl.Series(np.random.default_rng(0).random(400) / 50),
    unit=pl.row_index() // 2,
    draws=pl.concat_list("low", "forecast", "high"),
)


def gate_file(form, **top):
    name, actual, predicted, options = form
    top |= {"actual": actual} if actual else {}
    return {
        "predicted": pe.samples("draws") if predicted is DRAWS else predicted,
        "gate": [{"metric": name, "max_worsening": 0, **options}],
        **top,
    }


@pytest.mark.slow
@every_form
@pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
@pytest.mark.parametrize(
    "design", [{}, {"weight": "size", "cluster": "unit"}], ids=["plain", "both"]
)
def test_a_closed_form_standard_error_is_the_jackknifes(form, design):
    name, actual, predicted, options = form
    given = {"metrics": name, **options, **QUIET}
    found = ROWS.eval.interval(actual, predicted, resamples=100, **given, **design)
    if found["method"][0] in ("bootstrap", None):
        is_averaged = DEFINITIONS[name].kind == "scores" and "average" in options
        is_one_list = DEFINITIONS[name].kind == "relevance" and actual != "tags"
        assert name in ROUGH or "max_fpr" in options or is_averaged or is_one_list
        return
    if "binning" in options:
        pytest.skip("a jackknife fails on quantiles; the audit has this case")
    rows = ROWS if design else ROWS.with_columns(unit=pl.row_index())
    others = rows.join(rows.select(left_out="unit").unique(), how="cross")
    others = others.filter(pl.col("unit") != pl.col("left_out"))
    values = others.eval.score(
        actual, predicted, by="left_out", weight=design.get("weight"), **given
    )
    jackknife = np.sqrt(values[name].var(ddof=0) * (values.height - 1))
    # A gate takes pass_at only with per.
    found = found if name == "pass_at" else ROWS.eval.baseline(gate_file(form, **design)).table
    ours = found["standard_error"][0]
    # The largest of three nearly equal shares has a kink within the reach of one row.
    assert ours == pytest.approx(jackknife, rel=0.2 if name == "naive_accuracy" else 0.04)


def test_a_users_own_metric_has_influence_values():
    @pe.define_metric("numbers", direction="lower")
    def relative_spread(x):
        return x.variance(x.error).sqrt() / x.mean(x.actual)

    given = {"metrics": "relative_spread", "resamples": 20_000, **QUIET}
    frame = sample(3000)
    ours, drawn = (
        frame.eval.interval("amount", "forecast", method=m, **given)
        for m in ("influence", "bootstrap")
    )
    assert ours["method"][0] == "influence"
    assert ours["lower", "upper"].row(0) == pytest.approx(drawn["lower", "upper"].row(0), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("design", audit.DESIGNS)
@pytest.mark.parametrize("name", ["rmse", "r2", "mcc", "average_precision", "bias near 0"])
def test_a_quick_audit(name, design):
    case = next(case for case in audit.cases() if case.name == name)
    (cell,) = audit.audit(case, design, {200: 250}, population=50_000)
    assert list(audit.shortfalls(cell)) == []
    assert list(audit.shortfalls(cell | {"covers": 210, "flagged": 250})) == ["covers too seldom"]


def queries(count=1000, seed=0):
    rng, size = np.random.default_rng(seed), count * 20
    query, grade = np.arange(size) // 20, rng.integers(0, 4, size)
    shift = 5 * rng.normal(size=count)[query]
    scores = {m: shift + s * grade + rng.normal(size=size) for m, s in [("a", 0.5), ("b", 0.4)]}
    return pl.DataFrame({"query": query, "grade": grade, **scores})


def test_rankers_are_compared_by_their_means_over_queries():
    frame, given = queries(), {"metric": "ndcg", "top": 10}
    each = frame.eval.ndcg("grade", ["a", "b"], by="query", top=10)
    a, b = (each.filter(model=m)["ndcg"] for m in "ab")
    board = frame.eval.compare("grade", ["a", "b"], per="query", **given)
    assert board["estimate"].to_list() == pytest.approx([a.mean(), b.mean()])
    assert board["p_value"][1] == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=1e-5)
    assert board["n"].to_list() == [1000, 1000] and board["p_value"][1] < 1e-6
    with pytest.warns(pe.GuardWarning, match="give it as per"):
        pooled = frame[:2000].eval.compare("grade", ["a", "b"], cluster="query", **given)
    assert "pooled_lists" in pooled["flags"][0] and pooled["estimate"].count() == 0


def winners(board):
    return 1 - board.group_by("run").agg(pl.col("tied_with_best").all())["tied_with_best"].mean()


def test_equal_biases_of_opposite_sign_are_tied():
    errors = 100 * np.random.default_rng(0).normal(size=400_000)
    frame = pl.DataFrame(
        {"y": 0.0, "a": errors + 1, "b": errors - 1, "run": np.arange(400_000) // 1000}
    )
    board = frame.eval.compare("y", ["a", "b"], metric="bias", by="run")
    assert 0.02 < winners(board) < 0.08
    spans = (board["difference_lower"] <= 0) & (board["difference_upper"] >= 0)
    assert spans.to_list() == board["tied_with_best"].to_list()
    assert board["difference"][1] == pytest.approx(
        abs(board["estimate"][1]) - abs(board["estimate"][0])
    )
    apart = frame.with_columns(pl.col("a") + 5).eval.compare("y", ["a", "b"], metric="bias")
    assert apart.select("model", "tied_with_best").rows() == [("b", True), ("a", False)]


def test_the_interval_of_a_calibrated_model_holds_0_and_of_a_poor_one_does_not():
    rng = np.random.default_rng(0)
    chance = rng.beta(2, 4, 400_000)
    frame = pl.DataFrame({"y": rng.random(400_000) < chance, "good": chance, "poor": chance**0.7})
    found = frame.eval.interval(
        "y", ["good", "poor"], metrics="calibration_error", by=pl.row_index() // 2000
    )
    assert (found.filter(model="good")["lower"] == 0).sum() >= 186
    assert (found.filter(model="poor")["lower"] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("times", "horizon"), [(60, 12), (84, 28), (72, 3), (300, 12)])
@pytest.mark.parametrize("overlap", [False, True])
def test_diebold_mariano_keeps_its_level_at_long_horizons(times, horizon, overlap):
    rng, runs, span = np.random.default_rng(1), 600, horizon if overlap else 1

    def errors():
        shocks = rng.normal(size=(runs, times + span - 1))
        return np.lib.stride_tricks.sliding_window_view(shocks, span, 1).sum(2).ravel()

    row = np.arange(runs * times)
    frame = pl.DataFrame(
        {"run": row // times, "t": row % times, "y": 0.0, "a": errors(), "b": errors()}
    )
    given = {"metric": "mae", "order_by": "t", "horizon": horizon, "by": "run", **QUIET}
    assert 0.01 < winners(frame.eval.compare("y", ["a", "b"], **given)) < 0.08


@needs_reference
def test_p_values_move_little_with_the_horizon_on_m3():
    frame = pl.read_parquet(REFERENCE / "data" / "m3_backtest.parquet")
    models = [name for name in frame.columns[4:] if "-" not in name][:2]
    given = {"metric": "mae", "order_by": "ds", **QUIET}
    p = [frame.eval.compare("y", models, horizon=h, **given)["p_value"][1] for h in (8, 9, 10)]
    assert np.ptp(np.log10(p)) < 1


@pytest.mark.parametrize("name", ["repeat", "round"])
def test_repeated_folds_need_no_id(name):
    rng, base = np.random.default_rng(0), sample(100).with_row_index("case")
    frame = pl.concat(
        base.with_columns(pl.lit(r).alias(name), fold=rng.permutation(100) % 5) for r in range(10)
    )
    given = {"metric": "mae", "fold": [name, "fold"]}
    assert_frame_equal(
        frame.eval.compare("amount", ["forecast", "size"], **given),
        frame.eval.compare("amount", ["forecast", "size"], id="case", **given),
    )


@pytest.mark.slow
@pytest.mark.parametrize("shared", ["series", "t"])
def test_time_and_clusters_are_both_honoured(shared):
    rng, row = np.random.default_rng(0), np.arange(300 * 1200)
    keys = {"run": row // 1200, "series": row // 40, "t": row // 1200 * 40 + row % 40}
    errors = {
        m: 4 + rng.normal(size=len(row)) + rng.normal(size=12_000)[keys[shared]] / 2 for m in "ab"
    }
    frame, given = (
        pl.DataFrame({**keys, "y": 0.0, **errors}),
        {"metric": "mae", "by": "run", **QUIET},
    )
    other = {"order_by": "t"} if shared == "series" else {"cluster": "series"}
    assert winners(frame.eval.compare("y", ["a", "b"], **given, **other)) > 0.3
    both = frame.eval.compare("y", ["a", "b"], cluster="series", order_by="t", horizon=2, **given)
    assert winners(both) < 0.08


def test_a_horizon_that_cannot_be_honoured_is_refused():
    frame = ROWS.with_row_index("t")
    with pytest.raises(pe.InputError, match="Leave out horizon"):
        frame.eval.compare("amount", ["forecast", "size"], fold="g", order_by="t", horizon=2)
    with pytest.raises(pe.InputError, match="given as order_by, varies within a unit"):
        frame.eval.compare("amount", ["forecast", "size"], per="unit", order_by="t")


@pytest.mark.parametrize("limit", [3.0, 4.5, 5.5, 7.0])
def test_rows_and_their_summary_get_one_verdict(limit):
    errors = np.r_[50.0, np.random.default_rng(0).normal(size=399)]
    frame = pl.DataFrame({"y": 0.0, "p": errors})
    rules = {
        "actual": "y",
        "predicted": "p",
        "gate": [{"metric": "rmse", "max": limit, "confidence": 0.95}],
    }
    summary = frame.eval.summarize("y", "p", metrics="rmse")
    assert_frame_equal(summary.gate(rules).table, frame.eval.gate(rules).table)


@pytest.mark.parametrize("weight", [None, "size"])
@pytest.mark.parametrize(
    "name", ["rmse", "r2", "ccc", "log_loss", "mcc", "sensitivity", "mean_score"]
)
def test_a_summary_and_a_stream_give_the_interval_of_the_rows(name, weight, monkeypatch):
    _, actual, predicted, options = next(form for form in FORMS if form[0] == name)
    given = {"metrics": name, "weight": weight, "by": "g", **options}
    expected = ROWS.eval.interval(actual, predicted, **given, **QUIET)
    parts = (part.eval.summarize(actual, predicted, **given) for part in ROWS.iter_slices(70))
    assert_frame_equal(pe.merge(parts).interval(**QUIET), expected, rel_tol=1e-4)
    monkeypatch.setattr(states, "BATCH", 200)
    streamed = ROWS.lazy().eval.interval(actual, predicted, **given, **QUIET)
    assert_frame_equal(streamed.collect(), expected, rel_tol=1e-4)


def test_a_summarys_interval_of_auc_holds_that_of_the_rows():
    frame = binary(3000)
    exact = frame.eval.interval("actual", "score", metrics="roc_auc").row(0, named=True)
    for resolution, near in [(2, 0.1), (2048, 1e-3)]:
        found = frame.eval.summarize("actual", "score", metrics="roc_auc", resolution=resolution)
        lower, upper = found.interval()["lower", "upper"].row(0)
        assert 0 <= exact["lower"] - lower < near and 0 <= upper - exact["upper"] < near


def test_an_extreme_has_no_interval_and_its_gate_keeps_its_verdict():
    with pytest.warns(pe.GuardWarning, match="no_interval"):
        found = ROWS.eval.interval("amount", "forecast", metrics="max_error", guard="raise")
    assert found.select("lower", "upper", "flags").row(0) == (None, None, ["no_interval"])
    board = ROWS.eval.compare("amount", ["forecast", "size"], metric="max_error", **QUIET)
    assert board["p_value"].null_count() == 2 and board["difference"][1] > 0
    for limit, status in [(1000, "warn"), (1, "fail")]:
        gate = {"metric": "max_error", "max": limit, "confidence": 0.9}
        result = ROWS.eval.gate({"actual": "amount", "predicted": "forecast", "gate": [gate]})
        assert result.table["status"].to_list() == [status]


def test_the_advice_on_heavy_tails_names_no_other_metric():
    frame = pl.DataFrame({"y": np.r_[1e4, np.zeros(999)], "p": 10.0})
    with pytest.warns(pe.GuardWarning, match="heavy_tails") as caught:
        frame.eval.interval("y", "p", metrics="rmse")
    assert "mae" not in str(caught[0].message)


def test_a_formula_without_a_slope_is_resampled():
    @pe.define_metric("numbers", direction="lower")
    def rounded(x):
        return x.mean(x.error.abs()).round(2)

    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), ["y", "a", "b"])
    found = frame.eval.interval("y", "a", metrics=["rounded", "mae"])
    assert found["method"][0] == "bootstrap" and found["lower"][0] == pytest.approx(
        found["lower"][1], abs=0.03
    )
    boards = (
        frame.eval.compare("y", ["a", "b"], metric=m)["p_value"][1] for m in ("rounded", "mae")
    )
    assert next(boards) == pytest.approx(next(boards), abs=0.15)


def test_a_perfect_share_is_not_certain():
    @pe.define_metric("numbers", direction="higher", range=(0, 1))
    def within(x):
        return x.mean(x.error.abs() <= 1)

    frame = pl.DataFrame({"y": [1.0] * 40, "p": True})
    found = frame.eval.interval("y", "p", metrics=["within", "mean_score"], guard="quiet")
    wilson = stats.binomtest(40, 40).proportion_ci(method="wilson").low
    assert found["lower"].to_list() == pytest.approx([wilson] * 2)


def test_a_few_heavy_rows_are_as_few_cases():
    frame = binary(400).with_columns(w=pl.when(pl.row_index() < 3).then(1e4).otherwise(1.0))
    found = frame.eval.interval(
        "actual", "score", metrics=["f_score", "roc_auc"], cutoff=0.4, weight="w", guard="quiet"
    )
    assert (found["upper"] - found["lower"] > 0.4).all()


def test_a_test_of_a_share_of_few_cases_is_flagged():
    frame = binary(200, rate=0.03).with_columns(other=pl.col("score").reverse())
    given = {"metric": "sensitivity", "cutoff": 0.3, **QUIET}
    board = frame.eval.compare("actual", ["score", "other"], **given)
    assert board["flags"].to_list() == [["small_sample"]] * 2


@pytest.mark.parametrize("case", [*audit.cases()], ids=lambda case: case.name)
def test_the_audit_has_data_that_suits_every_metric(case):
    rows = audit.sample(case, "plain", 1000, np.random.default_rng(0))
    given = {"metrics": case.metric, **case.options, **QUIET}
    assert rows.eval.score("y", audit.model(case, "a"), **given)[case.metric].item() is not None
