import json
import os
import pickle

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, binary, example
from scipy import stats

import polars_eval as pe


def spec(*gates, **top):
    return {"actual": "actual", "predicted": "score", "by": ["g"], "gate": list(gates), **top}


STEADY = {"metric": "roc_auc", "max_worsening": 0.0}
GOOD, NIGHT = binary(6000, shift=2), binary(6000, seed=1, shift=2)


def broken(frame):
    return frame.with_columns(pl.when(g=1).then(pl.col("score").shuffle(0)).otherwise("score"))


def reasons(result):
    return result.table.filter(pl.col("status") != "pass").select("g", "status", "reason").rows()


def test_quiet_on_a_normal_night_and_loud_on_a_bad_one():
    base = GOOD.eval.baseline(spec(STEADY))
    assert reasons(NIGHT.eval.gate(spec(STEADY), baseline=base)) == []
    result = broken(NIGHT).lazy().eval.gate(spec(STEADY), baseline=base)
    assert not result.passed and not result
    assert reasons(result) == [(1, "fail", "worsened")]
    assert str(result).splitlines()[1].startswith("FAIL  g=1: roc_auc went from 0.9")


@pytest.mark.parametrize("groups", [1, 4])
def test_worsening_is_a_one_sided_test_over_all_groups(groups):
    errors = np.abs(np.random.default_rng(0).normal(size=500)) + 1
    old = pl.concat(pl.DataFrame({"actual": 0.0, "score": errors, "g": g}) for g in range(groups))
    rules = spec({"metric": "mae", "max_worsening": 0.1})
    edge = 0.1 + stats.t.isf(0.05 / groups, 998) * errors.std(ddof=1) * np.sqrt(2 / 500)
    base = old.eval.baseline(rules)
    for shift, passes in [(edge * 0.999, True), (edge * 1.001, False)]:
        assert (
            old.with_columns(pl.col("score") + shift).eval.gate(rules, baseline=base).passed
            == passes
        )
    relative = spec({"metric": "mae", "max_relative_worsening": 0.1 / errors.mean()})
    assert not old.with_columns(pl.col("score") + edge * 1.001).eval.gate(relative, baseline=base)
    assert old.with_columns(pl.col("score") + edge * 0.999).eval.gate(relative, baseline=base)


def test_one_wild_error_cannot_hide_in_its_own_noise():
    rules = spec({"metric": "rmse", "max_worsening": 0})
    wild = NIGHT.with_columns(NIGHT["score"].clone().scatter(0, 1e6))
    assert [r[2] for r in reasons(wild.eval.gate(rules, baseline=GOOD.eval.baseline(rules)))] == [
        "worsened"
    ]


def test_a_small_perfect_baseline_raises_no_alarm():
    rules = spec({"metric": "accuracy", "max_worsening": 0}, by=[])
    old = pl.DataFrame({"actual": [0, 1] * 20, "score": [0, 1] * 20})
    new = pl.DataFrame({"actual": [0, 1] * 5000, "score": [0, 1] * 4900 + [1, 0] * 100})
    assert new.eval.gate(rules, baseline=old.eval.baseline(rules)).passed


def test_a_thin_segment_warns_or_fails():
    base, thin = (
        GOOD.eval.baseline(spec(STEADY)),
        NIGHT.filter((pl.col("g") > 0) | (pl.row_index() < 100)),
    )
    assert reasons(thin.eval.gate(spec(STEADY), baseline=base)) == [(0, "warn", "underpowered")]
    strict = thin.eval.gate(spec({**STEADY, "must_detect": 0.05}), baseline=base)
    assert reasons(strict) == [(0, "fail", "underpowered")]
    assert strict.table["detectable"][1] < 0.05


def test_limits_judge_the_estimate_unless_confidence_is_given():
    interval = GOOD.eval.interval("actual", "score", metrics="roc_auc", level=0.9).row(
        0, named=True
    )

    def passes(**gate):
        return GOOD.eval.gate(spec({"metric": "roc_auc", **gate}, by=[])).passed

    assert passes(min=interval["estimate"]) and not passes(min=interval["estimate"] + 1e-9)
    assert passes(max=interval["estimate"]) and not passes(max=interval["estimate"] - 1e-9)
    assert passes(min=interval["lower"] - 1e-9, confidence=0.95)
    assert not passes(min=interval["lower"] + 1e-9, confidence=0.95)
    assert passes(min=0.99, severity="warn")


def test_beats_naive_min_rows_and_options():
    rules = spec(
        {"metric": "roc_auc", "beats_naive": True},
        {"metric": "f_score", "beta": 2, "cutoff": 0.4, "min": 0.2},
        {"metric": "f_score", "cutoff": 0.4, "min": 0.2},
        min_rows=1000,
    )
    result = broken(NIGHT).eval.gate(rules)
    assert reasons(result) == [(1, "fail", "no_better_than_naive")]
    f2 = NIGHT.filter(g=0).eval.f_score("actual", "score", beta=2, cutoff=0.4).item()
    assert result.table["estimate"][1] == f2 != result.table["estimate"][2]
    assert {r[2] for r in reasons(NIGHT[:900].eval.gate(rules))} == {"too_few_rows"}


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (
            lambda f: f.with_columns(pl.when(pl.col("g") != 2).then("score")),
            [(2, "fail", "missing_values")],
        ),
        (
            lambda f: f.filter((pl.col("g") != 0) | (pl.col("actual") == 1)),
            [(0, "fail", "one_class")],
        ),
        (lambda f: f.filter(pl.col("g") != 1), [(1, "fail", "missing_group")]),
        (lambda f: f.clear(), [(None, "fail", "no_rows")]),
        (
            lambda f: pl.concat(
                [f, f.with_columns(pl.col("score").reverse(), g=pl.lit(9, pl.Int64))]
            ),
            [(9, "fail", "worsened")],
        ),
    ],
)
def test_it_fails_closed(spoil, expected):
    assert (
        reasons(spoil(NIGHT).eval.gate(spec(STEADY), baseline=GOOD.eval.baseline(spec(STEADY))))
        == expected
    )


def test_a_kept_flag_fails_unless_allowed_and_a_null_always():
    rare = binary(3000, rate=0.03)
    gate = {"metric": "accuracy", "cutoff": 0.9, "min": 0.5}
    assert {r[2] for r in reasons(rare.eval.gate(spec(gate)))} == {"class_imbalance"}
    assert rare.eval.gate(spec({**gate, "allow": ["class_imbalance"]})).passed
    assert not rare.eval.gate(spec({"metric": "mape", "max": 9, "allow": "zero_actuals"})).passed


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g").cast(t)
        for t in (pl.Date, pl.Datetime("ms", "UTC"), pl.Float32, pl.Boolean, pl.Duration("ms"))
    ]
    + [pl.col("g").cast(pl.String).cast(pl.Categorical), pl.col("g").replace(1, None)],
)
def test_groups_of_any_type_find_their_baseline(key, tmp_path):
    old = GOOD.with_columns(key)
    old.eval.baseline(spec(STEADY)).save(tmp_path / "b.json")
    result = old.filter(pl.col("g").ne_missing(old["g"].drop_nulls()[:1])).eval.gate(
        spec(STEADY), baseline=tmp_path / "b.json"
    )
    assert [r[2] for r in reasons(result)] == ["missing_group"]


def test_wide_frames_and_clusters():
    wide = GOOD.with_columns(other="score", customer=pl.row_index() // 20)
    rules = spec(STEADY, predicted=["score", "other"], cluster="customer")
    result = broken(wide).eval.gate(rules, baseline=wide.eval.baseline(rules))
    assert result.table.filter(status="fail").select("g", "model").rows() == [(1, "score")]


def test_require_returns_the_frame_or_raises(counting_source):
    rules = spec({"metric": "roc_auc", "min": 0.8})
    assert NIGHT.eval.require(rules) is NIGHT
    lazy, reads = counting_source(broken(NIGHT))
    assert NIGHT.lazy().eval.require(rules).collect().equals(NIGHT)
    with pytest.raises(pe.GateError, match=r"g=1: roc_auc is 0\.\d+, below min 0\.8") as caught:
        lazy.eval.require(rules)
    assert len(reads) == 1 and not pickle.loads(pickle.dumps(caught.value)).result.passed
    with pytest.warns(pe.GuardWarning, match="below min"):
        broken(NIGHT).eval.require({**rules, "severity": "warn"})


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (
            spec({"metric": "roc_auc", "max_worsenin": 0}),
            'gate 1 has the unknown key "max_worsenin". Did you mean "max_worsening"',
        ),
        (spec(STEADY, actaul="x"), 'Did you mean "actual"'),
        (spec({**STEADY, "time": "g"}), "belongs at the top"),
        (spec({"metric": "auc", "min": 0.5}), 'Did you mean "roc_auc"'),
        (spec({"metric": "roc_auc"}), "nothing to check"),
        (spec({"metric": "roc_auc", "min": "0.7"}), '"min" must be a number'),
        (spec({"metric": "roc_auc", "min": 70}), "not a percentage"),
        (spec({"metric": "mae", "max": float("nan")}), "finite"),
        (spec({"metric": "roc_auc", "min": 0.5, "beta": 2}), 'no option "beta"'),
        (spec({"metric": "roc_auc", "min": 0.5, "must_detect": 0.1}), "goes with max_worsening"),
        (spec(STEADY, confidence=95), "such as 0.95"),
        (spec(STEADY), "needs a baseline"),
        (spec(STEADY, version=2), "Upgrade"),
        (spec(), "one or more"),
    ],
)
def test_a_bad_spec_is_explained(rules, words):
    with pytest.raises(pe.InputError, match=words):
        GOOD.eval.gate(rules)


def test_a_baseline_with_other_options_is_refused():
    gate = {"metric": "f_score", "cutoff": 0.5, "max_worsening": 0}
    base = GOOD.eval.baseline(spec(gate))
    assert GOOD.eval.gate(spec({**gate, "beta": 1}), baseline=base).passed
    for other in (
        spec({**gate, "cutoff": 0.4}),
        spec(gate, by=[]),
        spec(gate, weight="w"),
        spec(STEADY),
    ):
        with pytest.raises(pe.InputError, match="Make the baseline again"):
            GOOD.eval.gate(other, baseline=base)
    for useless in (GOOD.clear(), GOOD.filter(actual=1)):
        with pytest.raises(pe.InputError, match="baseline"):
            useless.eval.baseline(spec(STEADY))


def test_version_1_files_open():
    digits, fixtures = example("digits"), ROOT / "tests" / "fixtures"
    base = pe.load_baseline(fixtures / "baseline_v1.json")
    table = digits.eval.gate(fixtures / "gates_v1.toml", baseline=base).table.drop_nulls(
        "worsening"
    )
    assert table.height == 6 and table["worsening"].abs().max() < 1e-12
    plain = digits.eval.interval(
        "actual", "score", metrics="roc_auc", by="segment", method="delong"
    )
    expected = (plain["upper"] - plain["estimate"]) / stats.norm.ppf(0.975)
    assert base.table.filter(metric="roc_auc")["standard_error"].to_list() == pytest.approx(
        expected.to_list()
    )


def test_newer_and_damaged_baselines_are_named(tmp_path):
    path = tmp_path / "b.json"
    GOOD.eval.baseline(spec(STEADY)).save(path)
    text = path.read_text()
    estimate = str(json.loads(text)["metrics"][0]["groups"][0]["estimate"])
    for spoilt, words in [
        (text.replace('"version": 3', '"version": 4'), "version 4"),
        (text[:200], "damaged"),
        (text.replace(estimate, "NaN"), "damaged"),
        (text.replace('"standard_error"', '"se"'), "damaged"),
        ("[]", "damaged"),
    ]:
        path.write_text(spoilt)
        with pytest.raises(pe.InputError, match=words):
            pe.load_baseline(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path, base = tmp_path / "b.json", GOOD.eval.baseline(spec(STEADY))
    base.save(path)
    monkeypatch.setattr(os, "fsync", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        NIGHT.eval.baseline(spec(STEADY)).save(path)
    assert pe.load_baseline(path) == base and os.listdir(tmp_path) == ["b.json"]


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("roc_auc", {}),
        ("average_precision", {}),
        ("f_score", {"cutoff": 0.4}),
        ("rmse", {}),
        ("wape", {}),
        ("log_loss", {}),
    ],
)
def test_a_summary_has_the_same_noise_as_its_rows(metric, options):
    rules = spec({"metric": metric, "max_worsening": 0, **options})

    def summary(frame):
        return frame.eval.summarize("actual", "score", metrics=metric, by=["w", "g"], **options)

    ours, theirs = summary(GOOD).baseline(rules), GOOD.eval.baseline(rules)
    expected = theirs.table["standard_error"].to_list()
    resampled = metric == "average_precision"
    assert ours.table["standard_error"].to_list() == pytest.approx(
        expected, rel=0.1 if resampled else 1e-3
    )
    assert summary(broken(NIGHT)).gate(rules, baseline=theirs).table.filter(status="fail")[
        "g"
    ].to_list() == [1]


def test_a_summary_says_what_it_cannot_gate():
    summary = GOOD.eval.summarize(
        "actual", "score", metrics=["r2", "roc_auc"], by="g", resolution=1
    )
    coarse = summary.score(by=[]).row(0, named=True)
    limit = coarse["roc_auc"] - coarse["roc_auc_bound"] / 2
    assert not summary.gate(spec({"metric": "roc_auc", "min": limit}, by=[])).passed
    for gate, words in [
        ({"metric": "r2", "beats_naive": True}, "needs the rows"),
        ({"metric": "mae", "max": 1}, "has no"),
    ]:
        with pytest.raises(pe.InputError, match=words):
            summary.gate(spec(gate))


def test_the_notebook_form_keeps_text_as_text():
    result = GOOD.with_columns(g=pl.lit("<b>x")).eval.gate(spec({"metric": "roc_auc", "min": 0.5}))
    assert "&lt;b&gt;x" in result._repr_html_() and "<b>x" not in result._repr_html_()
