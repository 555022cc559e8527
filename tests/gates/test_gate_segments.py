"""Gates that say why they failed, and gates on gaps between groups."""

import json

import jsonschema
import numpy as np
import polars as pl
import pytest
from analyses.test_segments import cases, shifted
from polars.testing import assert_frame_equal
from scipy import stats

import polars_eval as pe
from polars_eval.storage.baselines import baseline_schema

MAE = {"actual": "zero", "predicted": "error"}
EXPLAINED = {**MAE, "explain": ["a", "b", "hour"], "gate": [{"metric": "mae", "max_worsening": 0}]}


def message(new, old, spec=EXPLAINED):
    result = new.eval.gate(spec, baseline=old.eval.baseline(spec))
    summaries = [each.eval.summarize(spec=spec) for each in (new, old)]
    other = summaries[0].gate(spec, baseline=summaries[1].baseline(spec))
    assert other.table["status"].equals(result.table["status"])
    found = result.table.filter(status="fail")["message"]
    if "roc_auc" not in str(spec):
        assert other.table["message"].equals(result.table["message"])
    return found[-1]


def test_a_failure_names_its_segment():
    new, old = cases(seed=1, worse="hour = 3", by=4), cases()
    before, now = (each.filter(hour=3)["error"].abs().mean() for each in (old, new))
    expected = f"Most of the change is in hour = 3, where mae went from {before:.4g} to {now:.4g}."
    assert message(new, old).endswith(expected)


def test_a_failure_names_a_shift_in_the_mix():
    found = message(shifted(), cases(worse="a = 'x'"))
    assert "Most of the change is a shift in the mix: a = 'x' went from 20% to 5" in found


def test_weights_make_the_mix():
    old = cases(worse="a = 'x'")
    new = old.with_columns(pl.col("w") * pl.when(a="x").then(4).otherwise(1))
    assert "shift in the mix: a = 'x'" in message(new, old, {**EXPLAINED, "weight": "w"})


def test_a_new_segment_and_nulls_are_named():
    new = cases(seed=1, worse="a = 'x'").with_columns(pl.col("a").replace("x", None))
    assert "a IS NULL went from 0% to" in message(new, cases())


def test_a_failure_everywhere_is_spread_evenly():
    assert "spread evenly" in message(cases(seed=1, worse="TRUE", by=0.3), cases())


def test_scores_that_move_against_other_segments():
    spec = {**EXPLAINED, "actual": "y", "predicted": "score"}
    spec["gate"] = [{"metric": "roc_auc", "max_worsening": 0}]
    new = cases(seed=1).with_columns(pl.col("score") + pl.col("b").rank("dense"))
    assert 'between the values of "b"' in message(new, cases(), spec)


@pytest.mark.slow
def test_a_run_of_windows_is_explained_together():
    spec = {**EXPLAINED, "time": "day", "every": "1i", "sustained": True, "by": "half"}
    old, new = (
        cases(40_000, seed, worse, 0.35).with_columns(
            day=pl.row_index() // 1000, half=pl.row_index() % 2
        )
        for seed, worse in [(0, None), (1, "a = 'x'")]
    )
    result = new.eval.gate(spec, baseline=old.eval.baseline(spec))
    runs = result.table.filter(reason="sustained")["message"]
    assert runs.len() > 3 and runs.str.contains("is in a = 'x'").mean() > 0.7
    assert message(new, old, spec)


def test_a_baseline_keeps_figures_and_no_rows(tmp_path):
    sizes = []
    for n in (2000, 200_000):
        (baseline := cases(n).eval.baseline(EXPLAINED)).save(path := tmp_path / "b.json")
        jsonschema.validate(json.loads(path.read_text()), baseline_schema())
        assert pe.load_baseline(path) == baseline
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


def test_explain_needs_a_baseline_that_has_it():
    plain = {key: value for key, value in EXPLAINED.items() if key != "explain"}
    with pytest.raises(pe.InputError, match='no mae by "a", which explain needs'):
        cases().eval.gate(EXPLAINED, baseline=cases().eval.baseline(plain))
    with pytest.raises(pe.InputError, match='"score", given as explain, has 6,000 values'):
        cases().eval.baseline({**plain, "explain": "score"})


def test_a_verdict_stands_where_it_cannot_be_explained():
    summary = cases(worse="TRUE").eval.summarize("zero", "error", metrics="mae")
    result = summary.gate(EXPLAINED, baseline=cases().eval.baseline(EXPLAINED))
    assert not result.passed and 'no group column "a"' in result.table["message"][0]


def hired(**rates):
    """1,000 people of each group, selected at its rate."""
    return pl.concat(
        pl.DataFrame({"g": name, "y": np.arange(1000) % 2, "called": np.arange(1000) < 1000 * rate})
        for name, rate in rates.items()
    )


def parity(**rules):
    gate = {"metric": "selection_rate", "across": "g", **rules}
    return {"actual": "y", "predicted": "called", "gate": [gate]}


@pytest.mark.parametrize(
    ("lowest", "rules", "status", "estimate"),
    [
        (0.45, {"min_ratio": 0.8}, "pass", 0.9),
        (0.39, {"min_ratio": 0.8}, "pass", 0.78),
        (0.3, {"min_ratio": 0.8}, "fail", 0.6),
        (0.0, {"min_ratio": 0.8}, "fail", 0.0),
        (0.39, {"max_gap": 0.1}, "pass", 0.11),
        (0.3, {"max_gap": 0.1}, "fail", 0.2),
    ],
)
def test_a_gap_fails_only_on_evidence(lowest, rules, status, estimate):
    frame, spec = hired(a=0.48, b=lowest, c=0.5), parity(**rules)
    table = frame.eval.gate(spec).table
    assert table.select("status", "estimate").rows() == [(status, pytest.approx(estimate))]
    assert "for g = 'b' and 0.5 for g = 'c'" in table["message"][0]
    assert_frame_equal(frame.lazy().eval.gate(spec).table, table)
    assert_frame_equal(frame.eval.summarize(spec=spec).gate(spec).table, table)


def test_groups_too_small_to_tell_warn():
    few = pl.concat([hired(a=0.5), hired(b=0.0).head(3)])
    assert few.eval.gate(parity(min_ratio=0.8)).table["reason"].to_list() == ["underpowered"]
    result = few.eval.gate(parity(min_ratio=0.8, skip_below=10))
    assert result.table["reason"].to_list() == ["small_group", "nothing_judged"] and not result


def test_gaps_share_the_false_alarms_of_a_window():
    frame = cases(100_000).with_columns(day=pl.row_index() // 1000)
    spec = {**MAE, "time": "day", "every": "1i", "by": "c", "across": "a"}
    table = frame.eval.gate({**spec, "gate": [{"metric": "mae", "max_gap": 0}]}).table
    assert table.height == 500
    assert table.filter(status="fail")["window"].n_unique() <= stats.binom.ppf(0.99, 100, 0.05)


@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        ({"metric": "mae", "max_gap": 1}, "max_gap compares groups"),
        ({"metric": "mae", "max": 1, "across": "a"}, "across goes with max_gap"),
        ({"metric": "bias", "min_ratio": 0.8, "across": "a"}, "can be negative"),
        ({"metric": "mae", "min_ratio": 80, "across": "a"}, "a ratio from 0 to 1"),
        ({"metric": "mae", "max_gap": 1, "across": "c"}, "also time or in by"),
        ({"metric": "mae", "max_gap": 1, "across": "q"}, '"q", given as across'),
        ({"metric": "mae", "max_gap": 1, "across": "score"}, "compares at most 200"),
        ({"drift": "a", "explain": "b"}, "explain goes with"),
        ({"metric": "mae", "max": 1, "explain": "b"}, "needs a baseline, as does explain"),
    ],
)
def test_what_cannot_be_meant_is_refused(gate, cause):
    with pytest.raises(pe.InputError, match=cause):
        cases().eval.gate({**MAE, "by": "c", "gate": [gate]})


def test_a_change_in_several_segments_is_not_called_even():
    found = message(cases(seed=1, worse="hour < 6", by=4), cases())
    assert 'Most of the change is in 6 values of "hour", led by hour = ' in found


def test_a_few_wild_rows_are_located_without_a_test():
    wild = (pl.col("a") == "x") & (pl.row_index() < 20)
    new = cases(seed=1).with_columns(error=pl.when(wild).then(900).otherwise("error"))
    assert message(new, cases(), {**EXPLAINED, "explain": "a"}).endswith("no test confirms that.")


def test_a_limit_that_was_never_met_has_no_change_to_explain():
    spec = {**EXPLAINED, "gate": [{"metric": "mae", "max": 0.5}]}
    for seed in (1, 2, 3):
        assert message(cases(seed=seed), cases(), spec).endswith("above max 0.5.")


def test_a_group_without_a_value_is_named():
    spec = parity(max_gap=0.1, metric="precision")
    row = hired(a=0.0, b=0.5, c=0.5).eval.gate(spec).table.row(0, named=True)
    assert (row["status"], row["reason"]) == ("fail", "zero_denominator")
    assert "null for g = 'a'" in row["message"]


@pytest.mark.parametrize("options", [{}, {"cutoff": 0.5}, {"cutoff": 0.5, "positive": "repaid"}])
def test_cases_without_labels_count_toward_the_selection_rate(options):
    frame = hired(a=0.2, b=0.5).with_columns(
        pl.col("called").cast(float), y=pl.when("called").then("y")
    )
    for actual in ("y", None):
        found = frame.eval.gaps(
            actual, "called", across="g", metrics="selection_rate", missing="drop", **options
        )
        assert found["estimate"].to_list() == [0.2, 0.5]
    spec = {**parity(min_ratio=0.8), **options, "time": "day", "every": "1i", "label_delay": "5i"}
    assert frame.with_columns(day=1).eval.gate(spec).table["status"].to_list() == ["fail"]
