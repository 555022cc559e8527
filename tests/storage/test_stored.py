"""Every released file opens, gives its figures, gates, and merges with a new summary, for good."""

import json

import polars as pl
import pytest
import stored
from polars.testing import assert_frame_equal
from stored import BASELINES, FIXTURES, STORED, SUMMARIES

import polars_eval as pe

VERSIONS = [1, 2, 3]
FIGURES = {v: json.loads((FIXTURES / f"figures_v{v}.json").read_text()) for v in VERSIONS}
ROWS = stored.rows()
pytestmark = pytest.mark.parametrize("version", VERSIONS)
QUICK = ["scores_plain", "classes_dropped", "own_weighted", "wide_reversed"]
every_summary = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in SUMMARIES]
)


@pytest.fixture(autouse=True)
def _own_metrics():
    stored.define_own()


def load(version, name):
    return pe.load_summary(FIXTURES / f"summary_v{version}_{name}.parquet")


def close(left, right):
    assert_frame_equal(left, right, rel_tol=1e-11, abs_tol=1e-13)


@every_summary
def test_a_summary_gives_its_figures_and_verdicts(version, name):
    summary, then = load(version, name), FIGURES[version][f"summary {name}"]
    found = summary.score(guard="quiet")
    expected = pl.DataFrame(then["score"], found.schema)
    # Those releases took a class without a term for a 0. Such groups are held to their rows below.
    kept = ~expected["flags"].list.contains("absent_class")
    close(found.filter(kept), expected.filter(kept))
    if not kept.all():
        rows = stored.apply(lambda *a, **k: ROWS[:STORED].eval.score(*a, guard="quiet", **k), name)
        close(found.drop("^.*_bound$"), rows)
        return
    verdicts = stored.verdicts(summary.gate(stored.limits(name)))
    # Dropped scores are a failure of their own, which the figures do not have.
    now, before = (
        [tuple(row) for row in rows if not row[0].startswith("missing")]
        for rows in (verdicts, then["gate"])
    )
    assert now == [*map(pytest.approx, before)]


@every_summary
def test_a_summary_merges_with_a_new_one_and_saves_again(version, name, tmp_path):
    new = stored.apply(ROWS[STORED:].eval.summarize, name)
    expected = stored.apply(lambda *a, **k: ROWS.eval.score(*a, guard="quiet", **k), name)
    pe.merge([load(version, name), new]).save(tmp_path / "both")
    close(pe.load_summary(tmp_path / "both").score(guard="quiet").drop("^.*_bound$"), expected)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_gives_its_figures_and_gates(version, name):
    baseline = pe.load_baseline(FIXTURES / f"baseline_v{version}_{name}.json")
    assert baseline.table.rows() == [tuple(row) for row in FIGURES[version][f"baseline {name}"]]
    same, spec = stored.clean(ROWS[:STORED]), BASELINES[name]
    result = same.eval.gate(spec, baseline=baseline)
    assert result.passed and result.table["worsening"].abs().max() < 1e-12
    spoilt = same.with_columns(
        forecast=100 - 5 * pl.col("amount"),
        score=0.98 - 0.96 * pl.col("label"),
        guess=pl.col("kind").replace({"x": "y", "y": "z", "z": "x"}),
    )
    spec = {**spec, "allow": [*spec.get("allow", []), "below_chance"]}
    assert "worsened" in spoilt.eval.gate(spec, baseline=baseline).table["reason"]


@pytest.mark.parametrize(
    ("name", "metric"),
    [("numbers", "rmse"), ("numbers", "wape"), ("scores", "roc_auc"), ("scores", "log_loss")],
)
def test_a_summary_still_measures_its_noise(version, name, metric):
    actual, predicted, _, _ = stored.call_of(f"{name}_dropped")
    spec = stored.worsening(actual, predicted, {"metric": metric}, missing="drop", by=[])
    spec["allow"] = ["clipped"]
    ours = load(version, f"{name}_dropped").baseline(spec).table["standard_error"].item()
    assert ours == pytest.approx(
        ROWS[:STORED].eval.baseline(spec).table["standard_error"].item(), 0.02
    )
