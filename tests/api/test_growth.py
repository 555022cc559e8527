"""Work grows as the job does, and a limit is refused before the work. No clock is read."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import polars as pl
import pytest
from conftest import binary
from metrics.test_catalog import FRAME, every_form, expression
from polars.testing import assert_frame_equal

import polars_eval as pe
from polars_eval.gates import batch
from polars_eval.scoring.plan import Plan


@every_form
@pytest.mark.parametrize("options", [{}, {"weight": "count", "missing": "drop"}])
def test_an_expression_is_small(form, options):
    plan = FRAME.lazy().group_by("g").agg(expression(form, **options)).explain(optimized=False)
    # An eager group_by makes a pass over the rows for each of these.
    passes = sum(map(plan.partition("list.eval")[0].count, [".sum()", ".implode()"]))
    assert passes <= (30 if options else 10)
    assert len(plan) < (45_000 if options else 20_000)


def test_calibration_error_makes_as_many_passes_whatever_the_bins():
    def size(bins):
        query = FRAME.lazy().eval.calibration_error("label", "score", bins=bins)
        inline = FRAME.lazy().select(pe.calibration_error("label", "score", bins=bins))
        return query.explain().count(".sum()"), inline.explain().count(".sum()")

    assert size(25) == size(3)


def test_a_wide_frame_has_one_set_of_formulas_for_all_its_models():
    def formulas(models):
        frame = binary(20).with_columns(pl.col("score").alias(f"m{i}") for i in range(models))
        query = frame.lazy().eval.score("actual", pl.col("^m.*$"), metrics="rmse", guard="quiet")
        return query.explain().count(".sqrt()")

    assert formulas(40) == formulas(2) > 0


def test_a_rule_on_the_whole_frame_keeps_to_one_model():
    frame = pl.DataFrame(
        {"y": [0, 1, 1, 0], "a": [0, 1, 0, 0], "b": [0, 1, 2, 0], "g": [0, 0, 1, 1]}
    )
    frame = frame.with_columns(c=pl.col("a").cast(pl.Float32), d="y", e="y")
    with pytest.warns(pe.GuardWarning, match='column "b" has labels other'):
        found = frame.lazy().eval.sensitivity("y", ["a", "b", "c", "d", "e"], by="g").collect()
    assert found["model"].to_list() == list("abcde") * 2
    assert found["sensitivity"].to_list() == [1, None, 1, 1, 1, 0, None, 0, 1, 1]


def test_held_out_cutoffs_never_see_more_rows_than_the_frame_has(monkeypatch):
    frame, sizes, tabulate = binary(200).with_columns(f=pl.row_index() % 8), [], Plan.tabulate

    def counting(plan, rows):
        sizes.append(rows.select(pl.len()).collect().item())
        return tabulate(plan, rows)

    monkeypatch.setattr(Plan, "tabulate", counting)
    frame.eval.best_cutoff("actual", "score", fold="f")
    assert max(sizes) == 200 and sizes.count(175) == 8


MANY = binary(6000).with_columns(id=pl.row_index(), other="score", tens=pl.row_index() // 10)
WIDE = pl.DataFrame(np.zeros((2, 2001))).with_columns(y=pl.Series([0, 1]))
LIMIT = {
    "actual": "actual",
    "predicted": "score",
    "by": "id",
    "gate": [{"metric": "mae", "max": 1}],
}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: WIDE.eval.compare("y", WIDE.columns[:-1], metric="mae"), "2,001 models"),
        (lambda: MANY.eval.compare("actual", "score", model="id", id="g"), "6,000 models"),
        (lambda: MANY.eval.plot.compare("actual", ["score", "other"], facet="tens"), "600 panels"),
        (lambda: MANY.eval.plot.compare("actual", ["score", "other"], by="tens"), "600 panels"),
        (lambda: MANY.eval.plot.roc("actual", ["score", "other"], by="tens"), "1,200 lines"),
        (lambda: MANY.lazy().eval.plot.cutoffs("actual", "score", by="tens"), "600 panels"),
        (lambda: WIDE.eval.plot.residuals("y", WIDE.columns[:61]), "61 panels"),
        (lambda: MANY.eval.gate(LIMIT), "6,000 groups"),
    ],
)
def test_a_limit_is_refused_before_any_scoring(call, words, monkeypatch):
    monkeypatch.setattr(batch, "MOST_GROUPS", 5000)
    monkeypatch.setattr(Plan, "tabulate", lambda *_: pytest.fail("the work was begun"))
    with pytest.raises(pe.InputError, match=words):
        call()


@pytest.mark.parametrize("guard", ["warn", "quiet"])
def test_too_many_classes_are_refused_before_they_are_paired(guard):
    with pytest.raises(pe.InputError, match=r"6,000 classes.*at most 5,000"):
        MANY.lazy().eval.confusion_matrix("id", pl.col("id") + 0, guard=guard).collect()
    with pytest.raises(pe.InputError, match=r"600 classes.*at most 100"):
        MANY.eval.plot.confusion("tens", pl.col("tens") + 0, guard=guard)


IN_MANY_GROUPS = """
import resource, polars as pl, polars_eval
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
row = pl.int_range(60_000)
frame = pl.select(g=row // 3, y=row % 4, p=row % 7 % 4).lazy()
for each in (frame, frame.cast({"y": pl.String, "p": pl.String})):
    each.eval.score("y", "p", metrics="mcc", by="g", guard="quiet").collect()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
def test_rules_on_the_labels_of_all_groups_take_no_memory_in_their_square():
    two_threads = {**os.environ, "POLARS_MAX_THREADS": "2"}
    command = [sys.executable, "-c", IN_MANY_GROUPS]
    done = subprocess.run(command, capture_output=True, text=True, env=two_threads)
    assert done.returncode == 0, done.stderr[:300]


def peak_of(work):
    """Of the memory that Python and NumPy hold, in MB."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def test_a_long_season_costs_no_memory():
    history = pl.DataFrame({"unique_id": 1, "ds": range(9400), "y": np.sin(np.arange(9400))})
    rows = history[9000:].with_columns(cutoff=pl.col("ds") - 1, m=0.0)
    peaks = [
        peak_of(lambda s=s: rows.eval.backtest("y", history=history, season=s, guard="quiet"))
        for s in (24, 24, 8760)
    ]
    assert peaks[2] < peaks[1] + 5


def test_the_pairs_of_a_gate_are_held_a_few_windows_at_a_time():
    rule = {"metric": "selection_rate", "across": "shop", "min_ratio": 0.8}
    spec = {"predicted": "score", "cutoff": 0.3, "time": "t", "every": "1i", "gate": [rule]}
    rows = binary(10_000).with_columns(t=pl.row_index() // 1000, shop=pl.row_index() % 200)
    one, ten = (peak_of(lambda n=n: rows.head(n).eval.gate(spec)) for n in (1000, 10_000))
    assert ten < one + 20


def test_a_leaderboard_keeps_nothing_for_each_row_and_model():
    rows = binary(300_000).with_columns((pl.col("score") + i).alias(f"m{i}") for i in range(20))
    models = [f"m{i}" for i in range(20)]
    rows.head(99).eval.compare("w", models, metric="rmse", guard="quiet")
    # One float for each would be 46 MB.
    assert peak_of(lambda: rows.eval.compare("w", models, metric="rmse", guard="quiet")) < 23


def test_too_many_groups_are_refused_before_any_is_read(monkeypatch):
    monkeypatch.setattr("polars_eval.gates.readings._cells", None)
    spec = {"actual": "actual", "predicted": "score", "by": "id"}
    rows = binary(100_001).with_row_index("id").lazy()
    with pytest.raises(pe.InputError, match="100,001 groups"):
        rows.eval.gate(spec | {"gate": [{"metric": "brier", "max": 0.5}]})


@pytest.mark.parametrize("cluster", [False, "k"])
def test_a_change_is_explained_in_each_group_as_it_is_alone(cluster):
    before, now = (
        binary(900, seed).with_columns(k=pl.row_index() // 9, w=pl.col("w") // 0.5)
        for seed in (1, 2)
    )
    given = {"features": "w", "metric": "brier", "cluster": cluster, "guard": "quiet"}
    every = now.eval.explain_change("actual", "score", reference=before, by="g", **given)
    alone = now.filter(g=1).eval.explain_change(
        "actual", "score", reference=before.filter(g=1), **given
    )
    assert every.filter(g=1).height > 5
    assert_frame_equal(every.filter(g=1).drop("g").sort("segment"), alone.sort("segment"))
