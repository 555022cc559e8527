"""What a gate needs from night to night: follows, moving baselines, incidents and forecasts."""

import datetime as dt
import json
import pickle
from pathlib import Path

import jsonschema
import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from polars.testing import assert_frame_equal

import polars_eval as pe

pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
c = pl.col


def day(number):
    return dt.date(2024, 1, 1) + dt.timedelta(number)


def log(days=42, rows=600):
    rng, n = np.random.default_rng(0), days * rows
    x, kind = rng.normal(size=n), rng.choice([*"uvw"], n)
    risk = x + (kind == "u") + rng.normal(size=n) - 1
    columns = {"x": x, "kind": kind, "g": rng.choice([*"ab"], n), "y": rng.logistic(size=n) < risk}
    dates = pl.Series(np.arange(n) // rows + 19723).cast(pl.Date)
    return pl.DataFrame({"date": dates, **columns, "p": 1 / (1 + np.exp(-risk))})


def spec(*gates, **top):
    keys = {"actual": "y", "predicted": "p", "time": "date", "by": "g", "false_alarm_rate": 0.002}
    return keys | {"gate": list(gates), **top}


def broken(rows, where, change=None):
    change = c("p").shuffle(0).over("date", "g") if change is None else change
    return rows.with_columns(p=pl.when(where).then(change).otherwise("p"))


def failures(result):
    return result.table.filter(status="fail")


LOG, AUC, FOLLOWS = log(), {"metric": "roc_auc", "max_worsening": 0}, {"follows": ["x", "kind"]}
OLD, IN_A = LOG.filter(c("date") < day(35)), (c("date") == day(38)) & (c("g") == "a")


def test_a_shuffled_join_shows_that_night_without_labels_or_drift():
    rules = spec(FOLLOWS, {"drift": ["p", "x"]})
    rows = broken(LOG, IN_A).drop("y")
    found = failures(rows.eval.gate(rules, baseline=OLD.eval.baseline(rules), since=day(35)))
    assert set(found["g", "window", "reason"].rows()) == {("a", day(38), "not_following")}


def test_follows_is_the_correlation_with_the_baselines_means(tmp_path):
    rules = spec({"follows": "kind"}, by=[])
    OLD.eval.baseline(rules).save(tmp_path / "b.json")
    schema = json.loads((ROOT / "schemas" / "baseline.schema.json").read_text())
    jsonschema.validate(json.loads((tmp_path / "b.json").read_text()), schema)
    night = LOG.filter(date=day(40)).join(OLD.group_by("kind").agg(m=c("p").mean()), "kind")
    found = night.eval.gate(rules, baseline=tmp_path / "b.json").table["estimate"].item()
    assert found == pytest.approx(np.corrcoef(night["p"], night["m"])[0, 1], rel=1e-5)


def test_follows_merges_in_summaries():
    rules, rows = spec(FOLLOWS), broken(LOG, IN_A)
    summary = pe.merge(part.eval.summarize(spec=rules) for part in (rows[::2], rows[1::2]))
    found = [
        each.gate(rules, baseline=each.baseline(rules, until=day(34)), since=day(35)).table
        for each in (summary, rows.eval)
    ]
    assert_frame_equal(*(each["g", "window", "status", "estimate"] for each in found), abs_tol=2e-3)


def test_a_new_group_must_follow_as_the_others_do():
    rules = spec(FOLLOWS)
    night = LOG.filter(date=day(40))
    rows = pl.concat(
        [night, LOG.filter(date=day(41), g="a").with_columns(g=pl.lit("c"), date=day(40))]
    )
    baseline = OLD.eval.baseline(rules)
    assert rows.eval.gate(rules, baseline=baseline)
    found = failures(broken(rows, c("g") == "c").eval.gate(rules, baseline=baseline))
    assert set(found["g"]) == {"c"}


def test_a_feature_that_the_score_ignores_is_said_to_be_weak():
    with pytest.warns(pe.GuardWarning, match="too loosely for a shuffle"):
        OLD.eval.baseline(spec({"follows": "g"}, by=[]))


@pytest.mark.slow
@pytest.mark.parametrize("more", [{}, {"label_delay": "2d"}])
def test_a_moving_baseline_is_that_of_the_windows_before(more):
    rules, rows = spec(AUC, FOLLOWS, baseline_windows=21, **more), broken(LOG, IN_A)
    replay = rows.eval.gate(rules, since=day(37))
    nights = []
    for number in range(37, 42):
        old = rows.filter(c("date").is_between(day(number - 21), day(number - 1)))
        given = {"baseline": old.eval.baseline(rules), "since": day(number), "until": day(number)}
        nights.append(rows.eval.gate(rules, **given).table)
    assert_frame_equal(replay.table, pl.concat(nights))
    assert set(failures(replay)["window"]) == {day(38)}
    with pytest.raises(pe.InputError, match=r"takes 21 windows before .* has 20 windows before"):
        rows.eval.gate(rules, since=day(20))


def test_sustained_sees_what_a_moving_baseline_would_absorb():
    noise = pl.Series(np.random.default_rng(1).normal(size=LOG.height)) * 0.17
    rows = broken(LOG, c("date") >= day(30), c("p") + noise)
    rules = spec(AUC | {"sustained": 12}, baseline_windows=28, by=[])
    assert "sustained" in failures(rows.eval.gate(rules, since=day(41)))["reason"]
    assert rows.eval.gate(spec(AUC, baseline_windows=28, by=[]), since=day(41))


def test_weekdays_that_differ_have_their_own_bands():
    def errors(is_large):
        scale = pl.when(is_large).then(2.0).otherwise(1.0)
        return LOG.with_columns(y=0.0, p=c("x") * scale)

    is_sunday, rules = c("date").dt.weekday() == 7, spec({"metric": "mae", "max_worsening": 0})
    baseline = errors(is_sunday).eval.baseline(rules, until=day(34))
    rows = errors(is_sunday | (c("date") == day(36)))
    found = failures(rows.eval.gate(rules, baseline=baseline, since=day(35)))
    assert set(found["window"]) == {day(36)}


def test_an_incident_is_excused_in_its_group_and_kept_out_of_baselines(tmp_path):
    path = tmp_path / "g.toml"
    path.write_text(
        'predicted = "p"\ntime = "date"\nby = "g"\n[[gate]]\nfollows = "x"\nmax_worsening = 0.1\n'
        '[[ignore]]\nwindow = 2024-02-08\ngroup = {g = "a"}\nreason = "A bad join"\n'
    )
    assert "41 windows" in repr(LOG.eval.baseline(path))
    given = {"baseline": OLD.eval.baseline(path), "since": day(35)}
    result = broken(LOG, IN_A).eval.gate(path, **given)
    assert result and "A bad join" in result.table.filter(reason="ignored")["message"].item()
    both = broken(LOG, c("date") == day(38)).eval.gate(path, **given)
    assert failures(both)["g"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ({"ignore": [{"window": "2024-01-02"}]}, 'ignore 1 lacks the key "reason"'),
        ({"ignore": [{"since": "2024-01-02", "reason": "a"}]}, "both since and until"),
        ({"ignore": [{"window": 1, "reason": "a", "group": {"h": 1}}]}, "by which no gate"),
        ({"ignore": [{"since": day(3), "until": day(1), "reason": "a"}]}, "Swap them"),
        ({"gate": [FOLLOWS | {"min": 0.5}]}, "follows takes only the limit max_worsening"),
        ({"gate": [FOLLOWS], "predicted": ["p", "x"]}, "one model's score"),
    ],
)
def test_what_cannot_be_meant_is_refused(top, words):
    with pytest.raises(pe.InputError, match=words):
        OLD.eval.baseline(spec(AUC) | top)


@pytest.fixture(scope="module")
def zeroed():
    rules = spec(AUC, FOLLOWS, {"drift": ["p", "x"], "note": "Ask <b>data</b> at @ops"})
    rows = broken(LOG, IN_A).with_columns(x=pl.when(IN_A).then(0.0).otherwise("x"))
    return rows.eval.gate(rules, baseline=OLD.eval.baseline(rules), since=day(38), until=day(38))


def test_one_broken_input_is_one_incident(zeroed):
    _, incident, *rest = str(zeroed).splitlines()
    assert incident.endswith('3 checks failed, starting from drift of x, in g="a".')
    assert sum(line.startswith("  FAIL") for line in rest) == 3
    assert rest[-1] == "NOTE  Ask <b>data</b> at @ops"
    assert r"Ask \<b\>data\</b\> at \@ops" in zeroed.to_markdown()
    assert zeroed.to_junit().count("<failure") == 3 and "Ask &lt;b&gt;" in zeroed.to_junit()


def test_tonight_is_drawn_against_earlier_windows(zeroed):
    chart = pickle.loads(pickle.dumps(zeroed)).plot().to_dict()
    assert {len(rows) for rows in chart["datasets"].values()} == {39}


def forecasts():
    rng, t = np.random.default_rng(0), np.arange(120)
    y = 20 + 5 * np.sin(t * 2 * np.pi / 7) + rng.normal(size=(40, 120))
    history = pl.DataFrame(
        {"unique_id": np.repeat(range(40), 120), "ds": np.tile(t, 40), "y": y.ravel()}
    )
    rows = history.filter(c("ds") >= 50).with_columns(cutoff=(c("ds") - 50) // 7 * 7 + 49)
    wave = 20 + 5 * (c("ds") * 2 * np.pi / 7).sin()
    return rows.with_columns(good=wave, flat=20 + (wave - 20) / 2), history


def test_forecasts_are_gated_as_a_backtest_scores_them(run):
    rows, history = forecasts()
    gates = [{"metric": "mase", "beats_naive": True}]
    rules = {
        "actual": "y",
        "predicted": ["good", "flat"],
        "forecasts": {"season": 7},
        "gate": gates,
    }
    found = rows.eval.gate(rules, history=history).table.sort("model")
    board = rows.eval.backtest("y", history=history, metrics="mase", season=7).sort("model")
    assert found["estimate"].to_list() == pytest.approx(board["estimate"].to_list())
    # Half the season beats a constant, and does not beat last week.
    assert found["status"].to_list() == ["fail", "pass"]
    rows.write_csv("f.csv"), history.write_csv("h.csv")
    text = 'actual = "y"\npredicted = "good"\nforecasts.season = 7\n'
    text += '[[gate]]\nmetric = "mase"\nmax = 0.8\n'
    Path("g.toml").write_text(text)
    done = run("gate", "g.toml", "f.csv", "--history", "h.csv")
    assert done.exit_code == 0 and f"{board['estimate'][1]:.4g}" in done.stdout


def test_forecasts_are_held_to_their_normal_origins():
    rows, history = forecasts()
    rules = {"actual": "y", "predicted": "good", "time": "cutoff", "every": "7i"}
    rules["gate"] = [{"metric": "mase", "max_worsening": 0, "beats_naive": True}]
    with pytest.raises(pe.InputError, match="one season in the baseline"):
        rows.eval.baseline(rules, history=history)
    rules["forecasts"] = {"season": 7}
    given = {"history": history, "baseline": rows.eval.baseline(rules, history=history, until=105)}
    assert rows.eval.gate(rules, since=112, **given)
    found = failures(rows.with_columns(good="flat").eval.gate(rules, since=112, **given))
    assert set(found["reason"]) == {"worsened", "no_better_than_naive"}
    with pytest.raises(pe.InputError, match="mase needs the past"):
        rows.eval.gate(rules, baseline=given["baseline"])


def test_an_incident_of_one_group_does_not_excuse_a_lost_night():
    rules = spec(AUC, ignore=[{"window": day(42), "group": {"g": "a"}, "reason": "Closed"}])
    assert not LOG.eval.gate(rules, baseline=OLD.eval.baseline(rules), since=day(42))


def test_a_broken_night_does_not_block_the_moving_baselines_after_it():
    rows, rules = broken(LOG, IN_A, pl.lit(None)), spec(AUC, baseline_windows=21)
    assert set(failures(rows.eval.gate(rules, since=day(37)))["window"]) == {day(38)}
