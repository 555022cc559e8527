"""What a gate file can say is expected, and the rules that answer for it."""

import json
import subprocess
import sys

import narwhals as nw
import numpy as np
import pandera.polars as pa
import polars as pl
import pytest
from conftest import REFERENCE, needs_reference
from gates.test_disasters import (
    DISASTERS,
    LOG,
    OLD,
    STEADY,
    TONIGHT,
    date,
    day,
    log,
    north,
    spec,
    spoilt,
)
from pandera.errors import SchemaError
from sklearn.metrics import roc_auc_score

import polars_eval as pe
from polars_eval.core.json_schema import NUMBER
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.rules import RULES
from polars_eval.gates.rules.base import MetricRule
from polars_eval.storage import baselines

pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
NIGHT = LOG.filter(date=day(TONIGHT))
LIMIT = {"actual": "y", "predicted": "s", "gate": [{"metric": "roc_auc", "min": 0.7}]}


def failures(result, *columns):
    return result.table.filter(status="fail").select(*columns, "reason").rows()


def test_until_owes_the_last_window_and_leaves_out_later_ones():
    rules = LIMIT | {"time": "date"}
    rows = spoilt(lambda night: night.with_columns(s=None), TONIGHT)
    table = rows.eval.gate(rules, since=day(30), until=day(32)).table
    assert table.select("window", "status").rows() == [(day(k), "pass") for k in (30, 31, 32)]
    late = LOG.eval.gate(rules, since=day(TONIGHT), until=day(TONIGHT + 3))
    assert failures(late, "window") == [(day(TONIGHT + 3), "no_rows")]
    late = LOG.eval.gate(spec(), baseline=OLD.eval.baseline(spec()), until=day(TONIGHT + 2))
    assert failures(late, "window") == [(day(TONIGHT + k), "no_rows") for k in (1, 2)]
    with pytest.raises(pe.InputError, match="after until"):
        LOG.eval.gate(rules, since=day(3), until=day(2))


@pytest.mark.parametrize("every", ["1h", "6h", "1d", "1w"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "America/Sao_Paulo"])
def test_a_lost_window_is_missed_in_any_calendar(every, zone):
    start = pl.datetime(2018, 10, 22, time_zone=zone) - pl.duration(weeks=9 * (every == "1w"))
    hours = 24 * (98 if every == "1w" else 21)
    rows = log(hours, rows=2).with_columns(date=start + pl.duration(hours=pl.row_index() // 2))
    rules = spec(every=every, gate=[{"metric": "brier", "max": 1}])
    windows = rows.eval.gate(rules).table["window"]
    since, lost = windows[len(windows) // 2], windows[-3]
    given = {"baseline": rows.filter(date < since).eval.baseline(rules), "since": since}
    rules["allow"] = ["too_few_rows"]
    assert rows.eval.gate(rules, **given).passed
    kept = rows.filter((date < lost) | (date >= windows[-2]))
    assert failures(kept.eval.gate(rules, **given), "window") == [(lost, "no_rows")]


def test_an_id_may_not_repeat():
    rows, rules = NIGHT.with_columns(key=pl.row_index()), LIMIT | {"id": "key"}
    assert rows.lazy().eval.gate(rules).table.height == 1
    twice = pl.concat([rows, rows.head(3)])
    assert "3 repeat an earlier" in str(twice.lazy().eval.gate(rules))
    assert not twice.eval.gate(rules) and twice.eval.gate(rules | {"allow": "duplicated_rows"})
    assert "Not checked" in str(twice.eval.summarize(spec=rules).gate(rules))


def test_a_gate_has_its_own_groups_and_rows(run, tmp_path):
    gates = [STEADY, {**STEADY, "by": "sex"}, {**STEADY, "by": [], "where": "w > 1 AND sex = 'f'"}]
    rules = spec("by", gate=gates)
    baseline = OLD.eval.baseline(rules)
    table = NIGHT.eval.gate(rules, baseline=baseline).table
    groups = [("north", None), ("south", None), (None, "f"), (None, "m"), (None, None)]
    assert table.select("g", "sex").rows() == groups
    own = NIGHT.filter(pl.col("w") > 1, sex="f")
    assert table["estimate"][-1] == pytest.approx(roc_auc_score(own["y"], own["s"]))
    of_summary = NIGHT.eval.summarize(spec=rules).gate(rules, baseline=baseline).table
    assert of_summary["estimate"].to_list() == pytest.approx(table["estimate"].to_list(), abs=1e-3)
    light = NIGHT.with_columns(w=0.5).eval.gate(rules, baseline=baseline)
    assert failures(light, "gate") == [("roc_auc where w > 1 AND sex = 'f'", "missing_group")]
    assert baseline.table["where"].count() == 1
    with pytest.raises(pe.InputError, match="nothing for a gate with by"):
        NIGHT.eval.gate(rules, baseline=OLD.eval.baseline(spec("by")))
    (tmp_path / "g.toml").write_text(
        'actual = "y"\npredicted = "s"\ntime = "date"\n[[gate]]\nmetric = "roc_auc"\nmin = 0.7\n'
        "by = 'g'\nwhere = 'w > 1'\n"
    )
    NIGHT.write_csv("night.csv")
    assert run("gate", "g.toml", "night.csv").exit_code == 0
    assert run("gate", "g.toml", "night.csv", "--until", day(TONIGHT + 1)).exit_code == 1


def test_a_condition_that_no_row_meets_fails():
    rules = LIMIT | {"gate": [{**LIMIT["gate"][0], "where": "w > 9"}]}
    assert failures(NIGHT.eval.gate(rules)) == [("no_rows",)]


def test_gates_of_all_scopes_share_the_false_alarms():
    def lower(*gates):
        rules = spec(gate=[STEADY, *gates])
        return NIGHT.eval.gate(rules, baseline=OLD.eval.baseline(rules)).table["normal_lower"][0]

    others = [{**STEADY, "metric": name} for name in ("brier", "log_loss")]
    assert lower({**STEADY, "by": "g"}) == lower(*others) < lower()


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"confidence": 0.99}, "Keep one"),
        ({"gate": [{**STEADY, "confidence": 0.99}]}, "Keep one"),
        ({"gate": [{**STEADY, "where": "w >"}]}, "no SQL condition"),
        ({"gate": [{**STEADY, "where": "w + 1"}]}, "not true or false"),
        ({"gate": [{**STEADY, "where": "date > '2024-01-05'"}]}, "write a date as DATE"),
        ({"gate": [{**STEADY, "where": "ww > 1"}]}, '"ww", given as where'),
        ({"gate": [{**STEADY, "max_worsening": 0.9}]}, "No value could fail"),
    ],
)
def test_what_cannot_be_meant_is_refused(more, words):
    with pytest.raises(pe.InputError, match=words):
        OLD.eval.baseline(spec(**more))


def test_false_alarm_rate_is_one_less_confidence():
    rules = spec(false_alarm_rate=0.01)
    other = {k: v for k, v in rules.items() if k != "false_alarm_rate"} | {"confidence": 0.99}
    first, second = (NIGHT.eval.gate(r, baseline=OLD.eval.baseline(r)) for r in (rules, other))
    assert first.table.equals(second.table)


@pytest.mark.parametrize("id", [{"id": pl.row_index()}, {}])
def test_models_on_the_same_cases_are_judged_one_by_one(id):
    def long(frame, **scores):
        frame = frame.with_columns(**id)
        return pl.concat(frame.with_columns(model=pl.lit(k), s=v) for k, v in scores.items())

    rows = long(NIGHT, a="s", b="s", c="s", broken=pl.col("s").reverse())
    for result in (rows.lazy().eval.gate(LIMIT), rows.eval.summarize(spec=LIMIT).gate(LIMIT)):
        assert failures(result, "model") == [("broken", "below_min")]
    baseline = long(OLD, a="s", b="s").eval.baseline(spec())
    lost = long(NIGHT, a="s").eval.gate(spec(), baseline=baseline)
    assert failures(lost, "model") == [("b", "missing_group")]


def test_a_tighter_band_on_rows_can_be_asked_for():
    rules, fewer = spec("by", gate=[STEADY, {"rows": "normal"}]), pl.row_index() % 10 < 7
    baseline = OLD.eval.baseline(rules)
    assert NIGHT.eval.gate(rules, baseline=baseline).passed
    assert NIGHT.filter(fewer).eval.gate(spec("by"), baseline=baseline).passed
    assert set(failures(NIGHT.filter(fewer).eval.gate(rules, baseline=baseline))) == {
        ("too_few_rows",)
    }


def test_volume_is_that_of_the_weekday():
    rows = LOG.filter((date.dt.weekday() < 6) | (pl.row_index() % 4 == 0))
    given = {"baseline": rows.filter(date < day(28)).eval.baseline(spec()), "since": day(28)}
    assert rows.eval.gate(spec(), **given).passed
    thin = rows.filter((date != day(30)) | (pl.row_index() % 4 == 0))
    assert failures(thin.eval.gate(spec(), **given), "window") == [(day(30), "too_few_rows")]


def test_a_check_of_the_batch_is_off_where_the_baseline_was_so():
    def fixed(frame):
        """The same cases get the same scores each night, and each comes twice."""
        scores = pl.lit(LOG["s"]).gather(pl.row_index() % 600)
        return pl.concat([frame.with_columns(s=scores)] * 2)

    rules = spec(gate=[{"metric": "brier", "max_worsening": 0}])
    assert fixed(NIGHT).eval.gate(rules, baseline=fixed(OLD).eval.baseline(rules)).passed


def test_a_lasting_fault_fails_until_the_windows_are_normal_again():
    is_worse = date.is_between(day(70), day(139)) & (pl.col("customer") % 6 == 0)
    rows = log(165).with_columns(s=pl.when(is_worse).then(pl.col("s").reverse()).otherwise("s"))
    rules = spec("sustained")
    baseline = rows.filter(date < day(60)).eval.baseline(rules)
    table = rows.eval.gate(rules, baseline=baseline, since=day(60)).table
    failed = set(table.filter(status="fail")["window"])
    assert {*map(day, range(80, 140))} <= failed <= {*map(day, range(70, 147))}
    recent = rows.filter(date.is_between(day(145), day(164)))
    for since in (day(164), None):
        with pytest.raises(pe.InputError, match=f"sustained .* rows from {day(137)} on"):
            recent.eval.gate(rules, baseline=baseline, since=since)
    assert recent.eval.gate(rules | {"sustained": 14}, baseline=baseline, since=day(164))
    assert rows.filter(date=day(60)).eval.gate(rules, baseline=baseline, since=day(60))


def test_a_baseline_leaves_out_and_lists_all_its_bad_windows(tmp_path):
    bad, rows = date.is_between(day(20), day(32)), log(90)
    rows = rows.with_columns(s=pl.when(bad).then(1 - pl.col("s")).otherwise("s"))
    with pytest.warns(pe.GuardWarning) as said:
        baseline = rows.eval.baseline(spec())
    assert all(str(day(k)) in str(said[0].message) for k in range(20, 33))
    clean = rows.filter(~bad).eval.baseline(spec())
    night = log(1, seed=7).with_columns(date=day(99))
    ours, theirs = (night.eval.gate(spec(), baseline=each).table for each in (baseline, clean))
    assert ours["normal_lower"].equals(theirs["normal_lower"])


def test_a_baseline_without_the_figures_of_a_check_says_so_once():
    plain = OLD.eval.summarize("y", "s", metrics="roc_auc", by="date").baseline(spec())
    result = LOG.eval.gate(spec(), baseline=plain, since=day(28))
    assert result.passed and str(result).count("constant scores") == 1
    assert "copied windows" in json.loads(result.to_json())["notes"][0]


def test_a_new_rule_is_one_class_and_a_check_without_an_answer_fails():
    class Near(MetricRule):
        key, schema = "near", NUMBER

        def of_reading(self, window, key, reading):
            if key == ("north",):
                return Outcome("It is near", figures={"normal_lower": self.gate.limit or np.nan})
            return None

    try:
        found = [
            NIGHT.eval.gate(LIMIT | {"by": "g", "gate": [{"metric": "brier", "near": near}]})
            for near in (0.2, 0)
        ]
    finally:
        del RULES["near"]
    assert failures(found[0], "g") == [("south", "nothing_judged")]
    assert failures(found[1], "g")[0] == ("north", "underpowered")


def test_a_band_that_holds_every_value_is_no_pass():
    rules = spec(gate=[{"metric": "precision_at", "max_worsening": 0}])
    baseline = OLD.eval.baseline(rules)
    for labels in (pl.lit(False), pl.row_index() == 3):
        assert not NIGHT.with_columns(y=labels).eval.gate(rules, baseline=baseline)


def test_a_gap_without_a_test_is_no_pass():
    gate = {"metric": "selection_rate", "cutoff": 0.3, "across": "sex", "min_ratio": 0.8}
    rules = spec(cluster="date", gate=[gate])
    unfair = NIGHT.with_columns(s=pl.when(sex="f").then(0.0).otherwise("s"))
    assert NIGHT.eval.gate(rules) and not unfair.eval.gate(rules)
    assert failures(NIGHT.with_columns(sex=pl.lit("?")).eval.gate(rules)) == [("nothing_judged",)]


def test_a_changed_formula_of_your_own_is_refused():
    def define(factor):
        @pe.define_metric("numbers", direction="lower")
        def scaled_error(x):
            return x.mean(factor * x.error.abs())

    rules = spec(gate=[{"metric": "scaled_error", "max_worsening": 0}])
    define(100)
    baseline = OLD.eval.baseline(rules)
    assert NIGHT.eval.gate(rules, baseline=baseline)
    define(1)
    with pytest.raises(pe.InputError, match="formula of scaled_error has changed"):
        NIGHT.eval.gate(rules, baseline=baseline)


def test_two_names_of_one_time_zone_are_alike():
    def in_zone(frame, zone):
        return frame.with_columns(date.cast(pl.Datetime).dt.replace_time_zone(zone))

    summary = in_zone(OLD, "Etc/UTC").eval.summarize(spec=spec())
    assert in_zone(NIGHT, "UTC").eval.gate(spec(), baseline=summary.baseline(spec()))
    both = pe.merge([summary, in_zone(NIGHT, "UTC").eval.summarize(spec=spec())])
    assert both.score(by=[])["n"].item() == OLD.height + NIGHT.height


def test_a_baseline_too_large_to_load_is_not_saved(tmp_path, monkeypatch):
    (path := tmp_path / "b.json").write_text("old")
    monkeypatch.setattr(baselines, "MOST_BYTES", 1000)
    with pytest.raises(pe.InputError, match="fewer groups"):
        OLD.eval.baseline(spec()).save(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    "words",
    [
        "gate g.toml scores --junit scores/1.csv",
        "gate g.toml --junit scores/1.csv scores/2.csv",
        "baseline g.toml -o scores/1.csv scores/2.csv",
        "report --actual y --predicted s -o scores/1.csv scores/2.csv",
    ],
)
def test_no_output_replaces_data(words, run, tmp_path):
    (tmp_path / "g.toml").write_text('actual="y"\npredicted="s"\n[[gate]]\nmetric="brier"\nmax=0.9')
    (tmp_path / "scores").mkdir()
    for name in "12":
        NIGHT.write_csv(f"scores/{name}.csv")
    assert run(*words.split()).exit_code == 2
    assert pl.read_csv("scores/1.csv").height == NIGHT.height


def test_pandera_checks_the_values_of_a_lazy_frame():
    class Scores(pa.DataFrameModel):
        verdict = pe.gate_check(LIMIT)

    guards = {"actual": "y", "predicted": "s", "metrics": "brier"}
    own = [pa.DataFrameSchema(checks=c) for c in (pe.checks(**guards), pe.gate_check(LIMIT))]
    own.append(pa.DataFrameSchema({"s": pa.Column(checks=pe.gate_check(LIMIT))}))
    for schema in (pe.schema(**guards), Scores, *own):
        assert schema.validate(NIGHT.lazy()).collect().equals(NIGHT)
        with pytest.raises(SchemaError):
            schema.validate(NIGHT.lazy().with_columns(-pl.col("s")))


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(nw.Implementation, "PYSPARK_CONNECT"), reason="that backend needs a newer narwhals"
)
def test_a_gate_check_judges_under_the_narwhals_backend(monkeypatch):
    monkeypatch.setenv("PANDERA_USE_NARWHALS_BACKEND", "True")
    program = f"""
import pandera.polars as pa, polars as pl, polars_eval as pe
schema = pa.DataFrameSchema(checks=pe.gate_check({LIMIT}), drop_invalid_rows=True)
for scores in ([0.1, 0.9], [0.9, 0.1]):
    print(schema.validate(pl.DataFrame({{"y": [0, 1], "s": scores}}), lazy=True).height)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["2", "0"]


@pytest.mark.slow
@needs_reference
def test_the_checks_of_the_batch_are_quiet_on_real_nights():
    flights = pl.read_parquet(REFERENCE / "data" / "flights.parquet")
    rules = {"actual": "late", "predicted": "score", "time": "date", "by": "origin"}
    rules |= {"missing": "drop", "gate": [STEADY]}
    baseline = flights.filter(date.dt.month() == 1).eval.baseline(rules)
    later = flights.filter(date.dt.month() > 1)
    failed = later.eval.gate(rules, baseline=baseline).table.filter(status="fail")
    assert failed.filter(pl.col("reason") != "worsened")["window"].n_unique() <= 2
    for change in (later.with_columns(score=0.2), pl.concat([later, later])):
        failed = change.eval.gate(rules, baseline=baseline).table.filter(status="fail")
        assert failed["window"].n_unique() == 334


def test_the_scores_of_a_new_group_are_held_to_those_of_the_others():
    old, night = (each.with_columns(pl.col("s") / 4) for each in (OLD, NIGHT))
    rules, more = spec("by"), night.filter(north).with_columns(g=pl.lit("new"))
    baseline = old.eval.baseline(rules)
    assert pl.concat([night, more]).eval.gate(rules, baseline=baseline)
    strange = pl.concat([night, more.with_columns(pl.col("s") + 0.5)])
    assert failures(strange.eval.gate(rules, baseline=baseline), "g") == [("new", "new_group")]


def test_require_returns_no_row_after_until():
    rows = LOG.lazy().eval.require(LIMIT | {"time": "date"}, until=day(20)).collect()
    assert rows.equals(LOG.filter(date <= day(20)))


def test_a_date_as_until_takes_in_its_whole_day():
    hours = pl.datetime(2024, 1, 1) + pl.duration(hours=pl.row_index() // 300)
    rules, given = (
        LIMIT | {"time": "date", "every": "1h"},
        dict.fromkeys(["since", "until"], day(1)),
    )
    assert LOG.with_columns(date=hours).eval.gate(rules, **given).table.height == 24


@pytest.mark.parametrize("name", ["last week's rows", "a leak", "a constant", "loaded twice"])
def test_one_such_night_in_the_baseline_excuses_no_other(name):
    change, rules = DISASTERS[name][0], spec()
    baseline = spoilt(change, 9).filter(date < day(28)).eval.baseline(rules)
    assert not spoilt(change, TONIGHT).eval.gate(rules, baseline=baseline, since=day(TONIGHT))


def test_a_stray_old_row_is_no_history():
    rows, rules = pl.concat([LOG.head(1), NIGHT]), spec("sustained")
    with pytest.raises(pe.InputError, match="sustained reads"):
        rows.eval.gate(rules, baseline=OLD.eval.baseline(rules), since=day(TONIGHT))
    rules = LIMIT | {"time": "date", "label_delay": "3d"}
    lost = LOG.filter(date != day(TONIGHT - 3)).eval.gate(rules, since=day(TONIGHT))
    assert failures(lost, "window") == [(day(TONIGHT - 3), "no_rows")]


def test_the_groups_of_a_gate_are_checked_as_those_of_the_file():
    rules = spec(gate=[{**STEADY, "by": "g"}])
    twice = pl.concat([NIGHT, NIGHT.filter(north)])
    found = failures(twice.eval.gate(rules, baseline=OLD.eval.baseline(rules)), "g")
    assert found == [("north", "duplicated_rows"), ("north", "too_many_rows")]


def test_a_baseline_without_a_calendar_excuses_no_lost_batch():
    rows = LOG.with_columns(date=pl.lit(day(0)) + (date - day(0)) * 10)
    baseline = rows.filter(date < day(280)).eval.baseline(spec())
    assert rows.eval.gate(spec(), baseline=baseline, since=day(280))
    assert not rows.eval.gate(spec(), baseline=baseline, since=day(350))


def test_an_infinite_value_in_a_summary_is_no_constant():
    rules = {"time": "date", "false_alarm_rate": 0.001, "gate": [{"drift": "w"}]}
    rows = LOG.with_columns(w=pl.when(pl.row_index() % 300 > 0).then("w").otherwise(np.inf))
    baseline = rows.filter(date < day(28)).eval.baseline(rules)
    assert rows.eval.summarize(spec=rules).gate(rules, baseline=baseline, since=day(28))


def test_scores_that_are_no_probabilities_fail_before_their_labels_come():
    rules = spec("label_delay", gate=[{"metric": "log_loss", "max": 1}])
    rows = spoilt(lambda night: night.with_columns(pl.col("s") * 100, y=None), TONIGHT)
    assert failures(rows.eval.gate(rules, since=day(TONIGHT))) == [("not_probabilities",)]
