"""What only format version 2 holds opens, gives its figures, gates and merges, for good."""

import json

import polars as pl
import pytest
import stored_v2
from polars.testing import assert_frame_equal
from stored import FIXTURES, STORED
from stored_v2 import GATES, SUMMARIES, verdicts

import polars_eval as pe

FIGURES = json.loads((FIXTURES / "figures_v2_more.json").read_text())
ROWS = stored_v2.rows()
pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")


def same_verdicts(result, key):
    """A gap that had under two groups to compare only warned, and now fails or is skipped."""
    unjudged = {"one_group", "null_group", "nothing_judged", "small_group", "missing_group"}
    now = [row for row in verdicts(result) if row[4] not in unjudged]
    return now == [pytest.approx(tuple(row)) for row in FIGURES[key] if row[4] not in unjudged]


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_gives_its_intervals_and_merges_with_a_new_one(name):
    summary = pe.load_summary(FIXTURES / f"summary_v2_{name}.parquet")
    found, figures = stored_v2.figures_of(summary), FIGURES[f"summary {name}"]
    assert [row[:3] + row[5:] for row in found] == [
        pytest.approx((*r[:3], *r[5:])) for r in figures
    ]
    # Intervals are worked out anew, so they are held to those of a new summary of the same rows.
    anew = stored_v2.apply(ROWS[: STORED // 2].eval.summarize, name)
    assert found == [pytest.approx(row) for row in stored_v2.figures_of(anew)]
    both = pe.merge([summary, stored_v2.apply(ROWS[STORED // 2 :].eval.summarize, name)])
    assert_frame_equal(both.score(), stored_v2.apply(ROWS.eval.score, name), rel_tol=1e-11)


@pytest.mark.parametrize("name", GATES)
def test_a_baseline_gives_its_verdicts(name):
    baseline = pe.load_baseline(FIXTURES / f"baseline_v2_{name}.json")
    failed = ROWS.eval.gate(GATES[name], baseline=baseline).table.filter(status="fail")
    assert set(failed["rule"]) <= {"max_gap", "min_ratio"}
    result = stored_v2.spoilt().eval.gate(GATES[name], baseline=baseline)
    assert same_verdicts(result, f"baseline {name}") and not result.passed


def test_a_summary_for_a_gate_file_gives_the_verdicts_of_its_rows():
    summary = pe.load_summary(FIXTURES / "summary_v2_windows.parquet")
    result = summary.gate(GATES["windows"], baseline=FIXTURES / "baseline_v2_windows.json")
    assert same_verdicts(result, "baseline windows")


def test_a_summary_for_a_gate_file_merges_with_a_new_one():
    old = pe.load_summary(FIXTURES / "summary_v2_windows.parquet")
    both = pe.merge([old, ROWS.eval.summarize(spec=GATES["windows"])])
    expected = pl.concat([stored_v2.spoilt(), ROWS]).eval.mae(
        "amount", "forecast", by="g", missing="drop"
    )
    assert_frame_equal(both.score(by="g")["g", "mae"], expected)
