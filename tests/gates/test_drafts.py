"""From a log to a gate file, and what that file would have caught."""

import datetime as dt
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, needs_reference

import polars_eval as pe

pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
c, START = pl.col, dt.date(2024, 1, 1)


def log(days=40, rows=400):
    rng, n = np.random.default_rng(0), days * rows
    x, day = rng.normal(size=n), np.arange(n) // rows
    risk = x + rng.normal(size=n) - 1
    return pl.DataFrame(
        {
            "date": pl.Series(day + 19723).cast(pl.Date),
            "shop": rng.choice(["a", "b"], n),
            "x": x,
            "counter": np.arange(n) * 1.0,
            "rain": rng.random(days)[day],
            "order_id": np.arange(n),
            "y": rng.logistic(size=n) < risk,
            "p": 1 / (1 + np.exp(-risk)),
        }
    ).with_columns(seen=c("date"))


def draft(rows, tmp_path, **given):
    path = rows.eval.draft_gates("y", "p", time="date", path=tmp_path / "g.toml", **given)
    return path, tomllib.loads(path.read_text())


def test_a_draft_chooses_from_the_data_and_says_why(tmp_path):
    path, keys = draft(log(), tmp_path)
    assert (keys["by"], keys["id"], keys["false_alarm_rate"]) == (["shop"], "order_id", 0.01)
    gated = [next(iter(gate.items())) for gate in keys["gate"]]
    metrics = [("metric", "roc_auc"), ("metric", "brier")]
    assert gated == [*metrics, ("follows", "x"), ("drift", "p"), ("drift", "x")]
    for reason in ("counter moves over time", "rain", "seen is a time", "2 groups of"):
        assert reason in path.read_text()


def test_a_file_is_never_overwritten_unasked(tmp_path):
    (tmp_path / "g.toml").write_text("mine")
    with pytest.raises(pe.InputError, match="overwrite=True"):
        draft(log(), tmp_path)
    assert (tmp_path / "g.toml").read_text() == "mine"
    assert draft(log(15), tmp_path, overwrite=True)[1]["actual"] == "y"


def test_late_and_missing_labels_are_learnt(tmp_path):
    has_label = (c("date") < START + dt.timedelta(37)) & (c("order_id") % 50 > 0)
    rows = log().with_columns(pl.when(has_label).then(c("y")), cost=pl.when(has_label).then("x"))
    path, keys = draft(rows, tmp_path)
    assert keys["label_delay"] == "3d" and 0.02 < keys["max_missing"]["actual"] < 0.2
    assert "cost comes with the label" in path.read_text()
    assert rows.eval.gate(path, baseline=rows.eval.baseline(path), since="2024-02-09")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "metric", "every"),
    [
        ({"y": c("x") * 9 + c("p") * 20, "p": c("x") * 9 + 6}, "wape", "1d"),
        ({"y": c("y").cast(pl.String), "p": (c("p") > 0.5).cast(pl.String)}, "accuracy", "1d"),
        ({"date": (c("date").cast(int) * 7).cast(pl.Date)}, "roc_auc", "1w"),
        ({"y": c("y").cast(pl.Float64)}, "roc_auc", "1d"),
        ({"y": c("y") & (c("order_id") % 70 == 0), "p": c("p") / 70}, "brier", "1d"),
        ({"date": c("order_id") // 400}, "roc_auc", "1i"),
        ({"date": c("date").dt.to_string("%d %b %Y")}, "roc_auc", "1d"),
    ],
)
def test_each_kind_of_log_gets_a_file_that_works(change, metric, every, tmp_path):
    rows = log(28).drop("seen").with_columns(**change)
    path, keys = draft(rows, tmp_path)
    assert (keys["gate"][0]["metric"], keys["every"]) == (metric, every)
    failed = dict(rows.eval.rehearse(path)["fault", "failed"].rows())
    assert failed["none"] <= 1 and failed["shuffled"] >= 13


def test_names_stay_text_in_the_file(tmp_path):
    name = 'a"\n[[gate]]\\\x7f é'
    rows = log(15).rename({"x": name, "counter": "c\nby = 1"})
    keys = draft(rows, tmp_path)[1]
    assert keys["by"] == ["shop"] and keys["gate"][-1]["drift"] == name


def test_too_short_a_log_is_refused(tmp_path):
    with pytest.raises(pe.InputError, match="10 windows of 1d, and a draft takes 14"):
        draft(log(10), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"label_delay": "2d"}, {"baseline_windows": 33}])
def test_the_untouched_row_of_a_rehearsal_is_a_real_replay(more):
    rows, since = log(), START + dt.timedelta(33)
    rows = rows.with_columns(p=pl.when(c("date") == since).then(1 - c("p")).otherwise("p"))
    gates = [{"metric": "roc_auc", "max_worsening": 0}]
    spec = {"actual": "y", "predicted": "p", "time": "date", "false_alarm_rate": 0.001}
    spec |= {"gate": gates, **more}
    old = None if "baseline_windows" in more else rows.filter(c("date") < since).eval.baseline(spec)
    real = rows.eval.gate(spec, baseline=old, since=since).table
    found = rows.eval.rehearse(spec, since=since)
    counts = real["window"].n_unique(), real.filter(status="fail")["window"].n_unique()
    assert found.row(0) == ("none", *counts, 1 / counts[0], "roc_auc")
    failed = dict(found["fault", "failed"].rows())
    # No gate watches a feature, and AUC cannot see a shift.
    assert failed["shifted"] == failed["feature_zeroed"] == 1
    assert found.filter(fault="shuffled")["windows", "share"].row(0) == (
        5 if "label_delay" in more else 7,
        1,
    )


@pytest.mark.slow
def test_three_commands_lead_from_a_log_to_a_verdict(run):
    log().write_csv("log.csv")
    until = ["--until", "2024-01-30"]
    given = ["init", "log.csv", "--actual", "y", "--predicted", "p", "--time", "date", *until]
    assert run(*given).exit_code == 0 and "to 2024-01-30" in Path("gates.toml").read_text()
    assert "--overwrite" in run(*given).stderr
    assert run("baseline", "gates.toml", "log.csv", "-o", "b.json", *until).exit_code == 0
    assert "30 windows" in repr(pe.load_baseline("b.json"))
    given = ["gates.toml", "log.csv", "--since", "2024-02-09", "--plot"]
    assert run("gate", "--baseline", "b.json", *given, "g.html").exit_code == 0
    assert "inverted" in run("rehearse", *given, "r.html").stdout
    assert "would have caught" in Path("r.html").read_text()


@pytest.mark.slow
@needs_reference
def test_a_draft_catches_the_planted_flights(tmp_path):
    flights = pl.read_parquet(REFERENCE / "data" / "flights.parquet")
    rows = flights.drop("score", "fault", "label_at").rename({"late": "y", "faulty_score": "p"})
    accepted = rows.filter(c("date") < dt.date(2013, 4, 1))
    path = draft(accepted, tmp_path)[0]
    checks = rows.eval.gate(path, baseline=accepted.eval.baseline(path), since="2013-04-01").table
    failed = set(checks.filter(status="fail")["window"])
    planted = set(flights.drop_nulls("fault")["date"])
    assert len(failed & planted) >= 10 and len(failed - planted) <= 8


def test_an_outage_in_the_history_raises_no_limit(tmp_path):
    rows = log().with_columns(pl.when(c("date") != START + dt.timedelta(20)).then(c("y")))
    path, keys = draft(rows, tmp_path)
    assert keys["max_missing"]["actual"] == 0 and "fails 1: 2024-01-21" in path.read_text().replace(
        "\n#  ", ""
    )


def test_a_delay_is_counted_on_the_calendar(tmp_path):
    rows = log(54).filter(c("date").dt.weekday() < 6)
    rows = rows.with_columns(pl.when(c("date") <= c("date").max() - dt.timedelta(7)).then(c("y")))
    assert draft(rows, tmp_path)[1]["label_delay"] == "7d"


def test_each_model_of_a_long_log_is_judged_alone(tmp_path):
    one = log(20).rename({"order_id": "id"}).with_columns(holiday=c("date") == START)
    rows = pl.concat(one.with_columns(c("p") ** k, model=pl.lit(f"m{k}")) for k in (1, 2))
    path = draft(rows, tmp_path)[0]
    result = rows.eval.gate(path, baseline=rows.eval.baseline(path))
    assert result and "model" in result.table and "drift of holiday" not in result.table["gate"]
