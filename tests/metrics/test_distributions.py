"""Predicted quantiles and draws."""

import json
from fractions import Fraction
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn import metrics as sk

import polars_eval as pe

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]


def model(spread=1.0, levels=LEVELS, name=None):
    columns = {p: pl.col("mean") + spread * stats.norm.ppf(p) for p in levels}
    return pe.quantiles(columns, name=name)


def normal(n=2000, seed=0):
    rng = np.random.default_rng(seed)
    mean = rng.normal(0, 3, n)
    frame = pl.DataFrame({"mean": mean, "y": mean + rng.normal(size=n), "w": rng.random(n)})
    return frame.with_columns(lo=pl.col("mean") - 1.2816, hi=pl.col("mean") + 1.2816)


def test_interval_metrics_agree_with_their_formulas():
    frame = normal()
    y, mean, w = frame["y", "mean", "w"].to_numpy().T

    def interval_score(alpha):
        lower, upper = mean + stats.norm.ppf(alpha / 2), mean - stats.norm.ppf(alpha / 2)
        return upper - lower + 2 / alpha * ((lower - y) * (y < lower) + (y - upper) * (y > upper))

    wis = (np.abs(y - mean) / 2 + sum(a / 2 * interval_score(a) for a in (0.1, 0.2, 0.5))) / 3.5
    expected = {
        "coverage": np.average(np.abs(y - mean) <= stats.norm.ppf(0.95), weights=w),
        "interval_width": 2 * stats.norm.ppf(0.95),
        "interval_score": np.average(interval_score(0.1), weights=w),
        "wis": np.average(wis, weights=w),
        "quantile_loss": np.mean(
            [
                sk.mean_pinball_loss(y, mean + stats.norm.ppf(p), alpha=p, sample_weight=w)
                for p in LEVELS
            ]
        ),
        "mae": sk.mean_absolute_error(y, mean, sample_weight=w),
    }
    found = frame.eval.score("y", model(), metrics=list(expected), weight="w")
    assert found[list(expected)].row(0, named=True) == pytest.approx(expected, rel=1e-12)
    narrower = frame.eval.interval_score("y", model(), nominal=0.5).item()
    assert narrower == pytest.approx(interval_score(0.5).mean(), rel=1e-12)


@pytest.mark.parametrize(
    "dtype", [pl.List(pl.Int32), pl.List(pl.Float32), pl.List(pl.Decimal(9, 0))]
)
def test_crps_is_the_sum_over_all_pairs(dtype):
    rng = np.random.default_rng(0)
    draws = [rng.integers(-9, 9, rng.integers(2, 30)).tolist() for _ in range(600)]
    frame = pl.DataFrame({"y": rng.integers(-12, 12, 600), "draws": draws}).cast({"draws": dtype})
    frame = pl.concat([frame[:7], frame[7:]])[3:].with_row_index()

    def exact(y, own):
        pairs = sum(abs(a - b) for a, b in permutations(own, 2))
        m = len(own)
        return Fraction(sum(abs(x - y) for x in own), m) - Fraction(pairs, 2 * m * (m - 1))

    found = frame.eval.score("y", pe.samples("draws"), metrics=["crps", "bias"], by="index")
    expected = [float(exact(y, own)) for y, own in zip(frame["y"], draws[3:], strict=True)]
    assert found["crps"].to_list() == pytest.approx(expected, abs=1e-12)
    assert (found["bias"] + frame["y"]).to_list() == [*map(np.median, draws[3:])]


def test_an_array_gives_its_quantiles_and_serves_ones_own_metric():
    @pe.define_metric("numbers", direction="lower")
    def cubed(x):
        return x.mean(x.error.abs() ** 3)

    draws = np.random.default_rng(0).normal(size=(300, 41))
    frame, given = pl.DataFrame({"y": 0.0, "draws": draws}), pe.samples("draws")
    width = np.diff(np.quantile(draws, [0.13, 0.87], axis=1), axis=0).mean()
    assert frame.eval.interval_width("y", given, nominal=0.74).item() == pytest.approx(width)
    expected = pytest.approx((np.abs(np.median(draws, 1)) ** 3).mean())
    assert frame.select(cubed("y", given)).item() == expected
    assert (
        frame.eval.interval("y", given, metrics="cubed", guard="quiet")["estimate"][0] == expected
    )


def test_faulty_draws_are_flagged():
    draws = [[1.0, None], [], None, [1.0, np.nan], [np.inf, -np.inf], [1.0], [0.0, 1e308]]
    frame = pl.DataFrame({"y": -1e308, "draws": draws}).with_row_index()
    found = frame.eval.score("y", pe.samples("draws"), metrics="crps", by="index", guard="quiet")
    flags = ["missing_values"] * 4 + ["infinite_values", "out_of_domain", "out_of_domain"]
    assert found.select("crps", pl.col("flags").list.join(" ")).rows() == [(None, f) for f in flags]


def test_crossed_quantiles_are_flagged():
    frame, metrics = normal(), ["coverage", "quantile_loss"]
    with pytest.warns(pe.GuardWarning, match="lower end is above its upper in 2,000 rows"):
        found = frame.eval.score("y", pe.quantiles({0.1: "hi", 0.9: "lo"}), metrics=metrics)
    assert found["coverage"][0] is None and found["quantile_loss"][0] > 0
    with pytest.warns(pe.GuardWarning, match="crossed_quantiles"):
        assert frame.eval.coverage("y", pe.quantiles({0.1: "lo", 0.5: "y", 0.9: "hi"})).item() > 0.7


def test_coverage_is_best_at_its_level():
    models = [
        model(s, [0.1, 0.9], name) for name, s in [("wide", 1.8), ("right", 1), ("narrow", 0.7)]
    ]
    board = normal().eval.compare("y", models, metric="coverage")
    assert board.select("model", "tied_with_best").row(0) == ("right", True)
    assert not board["tied_with_best"][1:].any()
    distances = (board["estimate"] - 0.8).abs()
    assert board["difference"].to_list() == pytest.approx((distances - distances[0]).to_list())
    per_unit = (
        normal()
        .with_columns(u=pl.row_index() // 10)
        .eval.compare("y", models, metric="coverage", per="u")
    )
    assert per_unit["model"][0] == "right"


def test_two_sides_of_the_level_tie():
    spreads = {"over": stats.norm.ppf(0.95), "under": stats.norm.ppf(0.85)}
    models = [model(s / stats.norm.ppf(0.9), [0.1, 0.9], name) for name, s in spreads.items()]
    assert normal().eval.compare("y", models, metric="coverage")["tied_with_best"].all()


def test_the_naive_rule_states_the_quantiles_of_the_actuals():
    frame = normal(2001)
    board = frame.eval.compare("y", [model(levels=[0.1, 0.9])])
    losses = [
        sk.mean_pinball_loss(frame["y"], [np.quantile(frame["y"], p)] * 2001, alpha=p)
        for p in (0.1, 0.9)
    ]
    assert board.select("naive", "beats_naive").row(0) == (pytest.approx(np.mean(losses)), True)


GATES = """
actual = "y"
predicted = {quantiles = {"0.1" = "lo", "0.9" = "hi"}}
[[gate]]
metric = "coverage"
max_worsening = 0.0
[[gate]]
metric = "quantile_loss"
max = 5
"""


@pytest.mark.parametrize("top", ["", 'time = "day"\nevery = "1i"'])
def test_a_gate_fails_coverage_on_either_side(top, tmp_path):
    (spec := tmp_path / "gates.toml").write_text(top + GATES)
    old = normal(30_000).with_columns(day=pl.row_index() // 1000)
    old.eval.summarize(spec=spec).save(tmp_path / "summary.parquet")
    baselines = (
        old.eval.baseline(spec),
        pe.load_summary(tmp_path / "summary.parquet").baseline(spec),
    )
    for more, passes in [(0, True), (1, False), (-0.4, False)]:
        new = normal(1000, 1).with_columns(pl.col("lo") - more, pl.col("hi") + more, day=40)
        assert [new.eval.gate(spec, baseline=each).passed for each in baselines] == [passes] * 2


def test_the_command_takes_quantiles(run):
    (frame := normal()).write_csv("q.csv")
    words = ["--actual", "y", "--quantile", "0.1=lo", "--quantile", "0.9=hi"]
    found = pl.DataFrame(json.loads(run("score", "q.csv", *words, "--format", "json").stdout))
    expected = frame.eval.score("y", pe.quantiles({0.1: "lo", 0.9: "hi"}))
    assert expected.columns == ["n", "quantile_loss", "coverage", "interval_width", "flags"]
    assert_frame_equal(found.drop("flags"), expected.drop("flags"))
    assert run("plot", "coverage", "q.csv", *words, "-o", "c.svg").exit_code == 0
    assert run("report", "q.csv", *words, "-o", "r.html").exit_code == 0


def test_the_charts_draw_coverage_and_bands():
    frame = normal(500).with_columns(ds=pl.row_index())
    drawn = json.loads(frame.eval.plot.coverage("y", model(2)).to_json())["datasets"]
    rows = {row["stated"]: row["estimate"] for d in drawn.values() for row in d if "series" in row}
    covered = {n: frame.eval.coverage("y", model(2), nominal=n).item() for n in (0.5, 0.8, 0.9)}
    assert rows == pytest.approx(covered)
    drawn = json.loads(frame.eval.plot.forecast("y", model(), nominal=0.8).to_json())["datasets"]
    lows = [row["lower"] for data in drawn.values() for row in data if "lower" in row]
    assert lows == pytest.approx(frame["lo"].to_list(), abs=1e-3)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda f: pe.quantiles({10: "lo", 90: "hi"}), "as a fraction"),
        (lambda f: f.eval.coverage("y", "mean"), "scores a distribution"),
        (lambda f: f.eval.coverage("y", model(levels=[0.1, 0.5])), "needs a central interval"),
        (lambda f: f.eval.coverage("y", model(), nominal=0.6), "needs the quantile 0.2"),
        (lambda f: f.eval.coverage("y", model(), nominal=80), "as a fraction"),
        (lambda f: f.eval.mae("y", model(levels=[0.1, 0.9])), "needs the quantile 0.5"),
        (lambda f: f.eval.wis("y", model(levels=[0.1, 0.5])), "both ends"),
        (lambda f: f.eval.crps("y", model()), "takes pe.samples"),
        (lambda f: f.eval.crps("y", pe.samples("lo")), "List or Array"),
        (lambda f: f.eval.roc_auc("y", model()), "about classes"),
        (lambda f: f.eval.coverage("y", pe.samples(pl.concat_list("lo", "hi"))), "needs nominal"),
    ],
)
def test_what_cannot_be_scored_is_refused(call, cause):
    with pytest.raises(pe.InputError, match=cause):
        call(normal(10))
