"""What only format version 3 holds opens, gives its figures, gates and merges, for good."""

import json

import polars as pl
import pytest
import stored_v2
import stored_v3
from polars.testing import assert_frame_equal
from stored import FIXTURES, STORED
from stored_v3 import GATES, SUMMARIES, verdicts

import polars_eval as pe

FIGURES = json.loads((FIXTURES / "figures_v3_more.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")


def as_then(key):
    return [pytest.approx(tuple(row)) for row in FIGURES[key]]


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_summary_gives_its_intervals_and_merges_with_a_new_one(name):
    summary, rows = pe.load_summary(FIXTURES / f"summary_v3_{name}.parquet"), stored_v2.rows()
    assert stored_v2.figures_of(summary) == as_then(f"summary {name}")
    both = pe.merge([summary, stored_v2.apply(rows[STORED // 2 :].eval.summarize, name)])
    assert_frame_equal(both.score(), stored_v2.apply(rows.eval.score, name), rel_tol=1e-11)


@pytest.mark.parametrize("name", GATES)
def test_a_baseline_gives_its_verdicts(name):
    given = {"spec": GATES[name], "baseline": FIXTURES / f"baseline_v3_{name}.json"}
    assert stored_v3.rows().filter(date=stored_v3.TONIGHT).eval.gate(**given).passed
    result = stored_v3.spoilt().eval.gate(**given)
    assert verdicts(result) == as_then(f"baseline {name}") and not result.passed


def test_a_summary_for_a_gate_file_gives_the_verdicts_of_its_rows_and_merges():
    summary, spec = pe.load_summary(FIXTURES / "summary_v3_living.parquet"), GATES["living"]
    result = summary.gate(spec, baseline=FIXTURES / "baseline_v3_living.json")
    assert [row[:4] for row in verdicts(result)] == [
        tuple(row[:4]) for row in FIGURES["baseline living"]
    ]
    both = pe.merge([summary, stored_v3.accepted().eval.summarize(spec=spec)])
    rows = pl.concat([stored_v3.spoilt(), stored_v3.accepted()])
    assert both.score(by=[])["roc_auc"].item() == pytest.approx(
        rows.eval.roc_auc("y", "s").item(), abs=1e-4
    )
