"""The join of predictions with their truths."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import polars_eval as pe

SCORES = pl.DataFrame({"id": [1, 2, 3], "p": [0.9, 0.2, 0.6]})


@pytest.mark.parametrize("seed", range(40))
def test_no_prediction_is_lost_or_doubled(seed):
    rng = np.random.default_rng(seed)
    n, complete, lazy = rng.integers(0, 30), seed % 2 == 1, seed % 4 > 1
    keys = [None if rng.random() < 0.1 else int(k) for k in rng.integers(0, 25, n)]
    known = {int(k): float(rng.random()) for k in rng.integers(0, 25, rng.integers(0, 30))}
    rows = [*known.items(), *list(known.items())[:3], (None, 5.0)]
    dtype = [pl.Int64, pl.UInt8, pl.Int32][seed % 3]
    truths = pl.DataFrame(rows, {"id": dtype, "y": pl.Float64}, orient="row")
    scores = pl.DataFrame({"id": keys, "p": rng.random(n)}, {"id": pl.Int16, "p": pl.Float64})
    # A submission without one known key is refused.
    complete &= not known.keys().isdisjoint(keys)
    found = pe.on(scores, lazy=lazy).with_actuals(truths, on="id", complete=complete, guard="quiet")
    expected = [(key, p, known.get(key)) for key, p in scores.rows()]
    expected += [(key, None, y) for key, y in known.items() if complete and key not in keys]
    assert found.lazy().collect().rows() == expected


def test_a_model_cannot_win_by_skipping_the_hard_cases():
    truths = pl.DataFrame({"id": range(10), "y": [0.0] * 8 + [50.0] * 2})
    honest = pl.DataFrame({"id": range(10), "model": "honest", "p": 1.0})
    rows = pl.concat([honest, honest[:8].with_columns(model=pl.lit("shy"))])
    found = rows.eval.with_actuals(truths, on="id").eval.mae("y", "p", by="model", guard="quiet")
    assert dict(found["model", "mae"].rows()) == {"honest": 10.6, "shy": None}


def test_versions_that_take_turns_owe_each_other_nothing():
    rows = pl.DataFrame({"id": range(10), "model": ["v1"] * 5 + ["v2"] * 5, "p": 1.0})
    assert rows.eval.with_actuals(rows.select("id", y=0), on="id").height == 10


def test_truths_that_nobody_predicted_are_counted():
    truths = pl.DataFrame({"id": range(10), "p": 1})
    with pytest.warns(pe.GuardWarning, match="7 rows"):
        found = SCORES.eval.with_actuals(truths, on="id")
    assert found.columns == ["id", "p", "p_actual"]


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ([1, 2, 3], [1, 1, 2], "1 key of .* again with other values, such as id=1"),
        ([7, 8, 9], ["007", "008", "x"], '2 keys would match .* 7 against "007"'),
        (["a", "b", "c"], ["a", "B", "c "], '2 keys would match .* "b" against "B"'),
        (["7", "8", "9"], ["7.0", "8.0", "9"], "2 keys would match"),
        ([2**60, 1, 2], [1.0, 2.0, 3.0], "cannot hold"),
        ([dt.date(2024, 1, 1)] * 3, ["2024-01-01", "a", "b"], "Date in the predictions"),
    ],
)
def test_keys_that_would_mislead_are_refused(ours, theirs, words):
    truths = pl.DataFrame({"id": theirs, "y": [0, 1, 0]})
    with pytest.raises(pe.InputError, match=words):
        SCORES.with_columns(id=pl.Series(ours)).eval.with_actuals(truths, on="id")


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, pl.LazyFrame])
def test_every_second_table_takes_what_on_takes(convert):
    assert SCORES.eval.with_actuals(convert({"id": [3, 2, 1], "y": [0, 0, 1]}), on="id")[0, "y"]
    history = convert({"unique_id": ["a"] * 6, "ds": [*range(6)], "y": [1.0, 3.0] * 3})
    rows = pl.DataFrame({"unique_id": "a", "ds": [6, 7], "cutoff": 5, "y": [1.0, 3.0], "ets": 2.0})
    assert (
        rows.eval.backtest("y", history=history, metrics="mase", guard="quiet")["estimate"][0]
        == 0.5
    )
    old = {"y": [0.0, 1.0] * 100, "p": [0.5] * 200, "g": ["a", "b"] * 100}
    new = pl.DataFrame(old).with_columns(p=pl.col("y") * 2)
    for call in (
        lambda table: new.eval.drift(reference=table, guard="quiet"),
        lambda table: new.eval.explain_change(
            "y", "p", reference=table, features="g", metric="mae", guard="quiet"
        ),
    ):
        assert_frame_equal(call(convert(old)), call(pl.DataFrame(old)))


@pytest.mark.parametrize(
    "call",
    [
        lambda: SCORES.eval.rmse("p", "p"),
        lambda: SCORES.eval.compare("p", ["id", pl.col("p")], metric="mae"),
        lambda: SCORES.eval.confusion_matrix("id", "id"),
        lambda: SCORES.eval.summarize("p", "p"),
        lambda: SCORES.eval.gate(
            {"actual": "p", "predicted": "p", "gate": [{"metric": "mae", "max": 1}]}
        ),
        lambda: pe.rmse("p", pl.col("p")),
    ],
)
def test_one_column_as_both_is_refused(call):
    with pytest.raises(pe.InputError, match="both actual and predicted"):
        call()


def test_a_skipped_case_keeps_its_group_and_never_gets_a_rivals_answer():
    rows = pl.DataFrame({"model": list("aaabb"), "id": [1, 2, 3, 1, 2], "p": [9, 1, 8, 7, 2]})
    rows = rows.with_columns(label=pl.col("id") != 2, region=pl.format("r{}", "id"))
    found = rows.eval.with_actuals(pl.DataFrame({"id": [1, 2, 3], "y": [1.0, 0, 1]}), on="id")
    assert found.row(-1) == ("b", 3, None, None, "r3", 1)
    hub = rows.rename({"model": "model_id"}).eval.with_actuals(found[:3]["id", "y"], on="id")
    assert hub.height == 6


def test_a_competition_refuses_copies_and_keys_that_all_differ():
    truths = pl.DataFrame({"id": [1, 2, 3], "y": 1})
    with pytest.raises(pe.InputError, match=r"copies.*id=1"):
        SCORES[[0, 0, 1, 2]].eval.with_actuals(truths, on="id", complete=True)
    with pytest.raises(pe.InputError, match=r"No key.*id=1.*id=11"):
        SCORES.eval.with_actuals(truths.with_columns(pl.col("id") + 10), on="id", complete=True)


def test_dates_join_the_midnights_of_pandas():
    rows = pl.DataFrame({"day": [dt.date(2024, 1, 2)], "p": 1})
    truths = pd.DataFrame({"day": pd.to_datetime(["2024-01-02"]), "y": 5})
    assert rows.eval.with_actuals(truths, on="day").rows() == [(dt.date(2024, 1, 2), 1, 5)]
