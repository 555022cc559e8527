"""Gates over windows of time."""

import datetime as dt
import json
import pickle

import jsonschema
import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, ROOT, needs_reference
from polars.testing import assert_frame_equal
from scipy import stats

import polars_eval as pe

pytestmark = pytest.mark.filterwarnings("ignore:.*below_chance")
START = dt.date(2024, 1, 1)


def day(number):
    return START + dt.timedelta(number)


def nights(days, seed=0, first=0, rows=240):
    """Two groups, whose nights differ by more than their rows explain."""
    rng = np.random.default_rng(seed)
    night = np.repeat(np.arange(days), rows)
    actual = (rng.random(len(night)) < 0.3).astype(int)
    signal = rng.normal(size=len(night)) + actual * rng.normal(1.6, 0.2, days)[night]
    return pl.DataFrame(
        {
            "date": [day(first + int(each)) for each in night],
            "g": np.arange(len(night)) % 2,
            "actual": actual,
            "score": 1 / (1 + np.exp(1 - signal)),
            "kind": rng.choice(["a", "b", "c"], len(night)),
        }
    )


def spec(*gates, **top):
    given = {"actual": "actual", "predicted": "score", "time": "date", "by": "g", **top}
    return {k: v for k, v in given.items() if v is not None} | {"gate": list(gates or [STEADY])}


STEADY = {"metric": "roc_auc", "max_worsening": 0}
OLD, NEW = nights(40), nights(12, seed=3, first=40)


def gated(new, rules, old=OLD, **more):
    return new.eval.gate(rules, baseline=old.eval.baseline(rules), **more)


def said(result, *statuses):
    table = result.table.filter(pl.col("status").is_in(statuses or ["fail", "warn"]))
    return table.select("window", "g", "reason").rows()


def on(number, group=None):
    return (pl.col("date") == day(number)) & (True if group is None else pl.col("g") == group)


def inverted(frame, where):
    return frame.with_columns(
        pl.when(where).then(1 - pl.col("score")).otherwise("score").alias("score")
    )


def test_every_window_is_judged_and_a_nightly_run_agrees_with_the_replay():
    broken = inverted(NEW, on(45, 1))
    replay = gated(broken, spec())
    assert said(replay) == [(day(45), 1, "worsened")]
    assert replay.table.columns[:2] == ["g", "window"] and replay.table.height == 24
    nightly = gated(broken.filter(pl.col("date") <= day(45)).lazy(), spec(), since=str(day(45)))
    assert_frame_equal(nightly.table, replay.table.filter(window=day(45)))
    assert said(gated(broken, spec(), since=day(60))) == [(day(60), None, "no_rows")]
    with pytest.raises(pe.GateError, match="2024-02-15 g=1") as caught:
        broken.eval.require(spec(), baseline=OLD.eval.baseline(spec()))
    assert not pickle.loads(pickle.dumps(caught.value)).result.passed


def test_windows_without_noise_of_their_own_get_students_prediction_interval():
    values = np.array([-1.2, 0.4, 0.9, -0.3, 1.2, -0.4, -0.9, 0.3, 0.0, 0.0]) + 100
    rules = {
        "predicted": "x",
        "time": "t",
        "every": "1i",
        "gate": [{"metric": "mean_loss", "max_worsening": 0}],
    }

    def frame(each):
        return pl.DataFrame({"t": np.arange(len(each)).repeat(2), "x": np.repeat(each, 2)})

    edge = stats.t.isf(0.05, 9) * values.std(ddof=1) * np.sqrt(1.1)
    table = gated(frame([100 + 0.96 * edge, 100 + 1.04 * edge]), rules, frame(values)).table
    assert table["status"].to_list() == ["pass", "fail"]


def test_a_tolerance_and_a_metric_that_is_best_at_zero():
    errors = OLD.with_columns(score=pl.col("actual") + pl.col("score") - 0.3)
    bias = errors.eval.bias("actual", "score").item()

    def passes(shift, **gate):
        tonight = errors.filter(on(3)).with_columns(pl.col("score") + shift)
        return gated(tonight, spec({"metric": "bias", "max_worsening": 0, **gate}), errors).passed

    assert passes(0) and passes(-bias) and not passes(0.3) and not passes(-2 * bias - 0.3)
    assert passes(0.3, max_worsening=0.35) and not passes(0.6, max_worsening=0.35)


def test_a_day_on_which_the_clocks_change_is_one_window_and_an_hour_is_two():
    hours = pl.datetime_range(
        dt.datetime(2023, 10, 28),
        dt.datetime(2023, 10, 29, 23),
        "1h",
        time_zone="Europe/Berlin",
        eager=True,
    )
    frame = pl.DataFrame({"date": hours, "actual": 0.0, "score": 1.0})
    rules = spec({"metric": "mae", "max": 2}, by=None)
    assert frame.eval.gate(rules).table["n"].to_list() == [24, 25]
    assert frame.eval.gate({**rules, "every": "1h"}).table["window"].equals(hours)
    assert frame.eval.gate(rules, since=dt.date(2023, 10, 29)).table["n"].to_list() == [25]
    text = pl.read_csv(frame.write_csv().encode())
    assert text.eval.gate(rules).table["n"].to_list() == [24, 25]
    assert text.eval.gate({**rules, "every": "1h"}).table.height == 49


@pytest.mark.parametrize(
    ("zone", "start"),
    [("America/Havana", dt.datetime(2023, 11, 1)), ("America/Sao_Paulo", dt.datetime(2018, 11, 1))],
)
def test_a_day_whose_midnight_comes_twice_or_never_is_one_window(zone, start):
    hours = pl.datetime_range(start, start + dt.timedelta(7), "1h", time_zone=zone, eager=True)
    frame = pl.DataFrame({"date": hours, "actual": 0.0, "score": 1.0})
    rules = spec({"metric": "mae", "max": 2}, by=None)
    expected = hours.dt.date().unique_counts().to_list()
    assert frame.eval.gate(rules).table["n"].to_list() == expected
    assert frame.eval.summarize(spec=rules).gate(rules).table["n"].to_list() == expected


def test_sustained_finds_a_slow_decay_and_says_when_it_began():
    rng = np.random.default_rng(1)
    old = pl.DataFrame({"date": np.arange(200).repeat(4), "score": rng.normal(10, 2, 800)})
    new = pl.DataFrame({"date": np.arange(30).repeat(4), "score": [9.0, 11.0] * 60})
    new = new.with_columns(pl.col("score") + 1.5 * (pl.col("date") >= 10))
    gate = {"metric": "mean_loss", "max_worsening": 0}
    rules = spec({**gate, "sustained": True}, by=None, actual=None, every="1i", confidence=0.99)
    assert gated(new, {**rules, "gate": [gate]}, old).passed
    alarms = gated(new, rules, old).table.filter(status="fail")
    first = alarms["window"][0]
    assert set(alarms["reason"]) == {"sustained"} and 11 < first < 17
    assert alarms["window"].to_list() == list(range(first, 30))
    assert "since 10." in alarms["message"][0] and "since 10." in alarms["message"][-1]
    assert not gated(new.filter(pl.col("date") <= first), rules, old, since=first).passed


def with_rare(frame, days):
    rare = frame.filter(pl.col("date").is_in([day(each) for each in days])).group_by("date").head(5)
    return pl.concat([frame, rare.with_columns(g=pl.lit(9, pl.Int64))])


def test_small_and_absent_groups_are_skipped_and_a_collapse_fails():
    old, rules = with_rare(OLD, range(0, 40, 10)), spec(skip_below=50, confidence=0.99)
    with pytest.raises(pe.InputError, match=r"4 windows for g=.9., .* at least 7.*skip_below"):
        old.with_columns(
            actual=pl.when(g=9).then(pl.row_index() % 2).otherwise("actual")
        ).eval.baseline(spec())
    result = gated(with_rare(NEW, [41]).filter(pl.col("date") < day(42)), rules, old)
    assert result.passed
    assert said(result, "skip") == [(day(41), 9, "small_group")]
    few = NEW.filter(~on(42, 0) | (pl.row_index() % 20 == 0), ~on(43, 1))
    assert said(gated(few, rules, old)) == [
        (day(42), 0, "too_few_rows"),
        (day(43), 1, "missing_group"),
    ]
    tiny = NEW.filter(on(40)).head(20)
    assert (
        "nothing_judged"
        in tiny.eval.gate(spec({"metric": "roc_auc", "min": 0.5}, skip_below=50)).table["reason"]
    )


@pytest.mark.parametrize("time", ["date", None])
def test_a_missing_class_is_skipped_only_where_that_is_unsurprising(time):
    rare = pl.when((pl.col("g") == 0) | (pl.row_index() % 29 == 0)).then("actual").otherwise(0)
    old, rules = OLD.with_columns(actual=rare), spec(skip_below=50, time=time, allow="small_sample")
    old = old if time else old.drop("date")
    tonight = NEW.filter(on(40)).with_columns(actual=0)
    table = gated(tonight, rules, old).table
    assert table.select("status", "reason").rows() == [("fail", "one_class"), ("skip", "one_class")]


def without(frame, column, where):
    return frame.with_columns(pl.when(~where).then(column))


def test_missing_values_are_dropped_up_to_their_share():
    rules = spec(max_missing={"actual": 0.15, "predicted": 0.0})
    tenth, third = pl.row_index() % 20 < 2, pl.row_index() % 6 < 2
    new = without(without(NEW, "actual", tenth | (on(44, 0) & third)), "score", on(47, 1) & tenth)
    result = gated(new, rules)
    assert said(result) == [(day(44), 0, "too_many_missing"), (day(47), 1, "too_many_missing")]
    assert "(12 incomplete rows dropped)" in result.table.filter(rule="max_worsening")["message"][0]
    assert said(gated(new, spec(missing="drop"))) == [(day(47), 1, "too_many_missing")]
    summary = new.eval.summarize(spec=rules)
    assert said(summary.gate(rules, baseline=OLD.eval.baseline(rules))) == said(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("every", "delay"), [("1d", "7d"), ("1d", "1mo"), ("1w", "10d"), ("1d", "36h")]
)
def test_nightly_runs_judge_each_window_once_when_its_labels_are_due(every, delay):
    frame = nights(125, rows=2).filter(pl.col("date") == pl.col("date").dt.truncate(every))
    rules = spec({"metric": "mae", "max": 9}, by=None, every=every, label_delay=delay)
    judged = []
    days = frame["date"].unique().sort()
    with pytest.raises(pe.InputError, match=r"label_delay reads earlier windows.*from 2023-12-"):
        frame.eval.gate(rules, since=days[0])
    for today in days.filter(days >= day(35)):
        table = frame.filter(pl.col("date") <= today).eval.gate(rules, since=today).table
        assert table.filter(status="pending")["window"].to_list() == [today]
        due = table.filter(status="pass")["window"]
        assert (due.cast(pl.Datetime).dt.offset_by(delay).dt.date() <= today).all()
        judged += due.to_list()
    assert (
        len(judged) > 10 and judged == days.filter(days.is_between(judged[0], judged[-1])).to_list()
    )


def test_scores_are_watched_while_labels_are_pending():
    rules = spec(
        STEADY, {"drift": ["score", "kind"]}, label_delay="7d", max_missing={"actual": 0.1}
    )
    new = without(NEW, "actual", pl.col("date") > day(44))
    new = new.with_columns(kind=pl.when(on(51, 0)).then(pl.lit("z")).otherwise("kind"))
    result = gated(inverted(new, on(44, 1)), rules, since=day(51))
    assert said(result) == [(day(44), 1, "worsened"), (day(51), 0, "drifted")]
    assert 'values such as "z" went from 0% to 100%' in str(result)
    assert said(result, "pending") == [(day(51), g, "labels_pending") for g in (0, 1)]
    with pytest.raises(pe.InputError, match="Give rows from 2024-02-13 on"):
        gated(new.filter(on(50)), rules)


@pytest.mark.parametrize("time", ["date", None])
def test_a_gate_on_drift_needs_no_labels(time):
    rules = spec({"drift": ["score", "kind"]}, actual=None, predicted=None, time=time)
    old = OLD.drop("actual") if time else OLD.drop("actual", "date")
    tonight = NEW.filter(on(41)).drop("actual")
    assert gated(tonight, rules, old).passed
    shifted = tonight.with_columns(pl.when(g=1).then(pl.col("score") / 3).otherwise("score"))
    table = gated(shifted, rules, old).table.filter(status="fail")
    assert table.select("g", "gate", "reason").rows() == [(1, "drift of score", "drifted")]
    expected = shifted.eval.drift(reference=old, columns="score", by="g")["psi"][1]
    assert table["estimate"][0] == pytest.approx(expected, rel=0.01)
    assert not gated(shifted, {k: v for k, v in rules.items() if k != "by"}, old).passed
    strict = {**rules, "gate": [{"drift": "kind", "max": 1e-9}]}
    assert set(gated(tonight, strict, old).table["reason"]) == {"above_max"}
    with pytest.raises(pe.InputError, match="held numbers in the baseline"):
        gated(tonight.with_columns(score="kind"), rules, old)


@pytest.mark.parametrize("time", ["date", None])
def test_no_gate_passes_for_want_of_a_standard_error(time):
    rules = spec(cluster="date", time=time)
    tonight = NEW.filter(on(41))
    assert gated(tonight, rules).passed
    for spoilt in (1 - pl.col("score"), pl.lit(0.5)):
        table = gated(tonight.with_columns(score=spoilt), rules).table
        assert table.filter(rule="max_worsening")["reason"].to_list() == ["worsened"] * 2


def test_advice_and_weakness_are_said_once():
    with pytest.warns(pe.GuardWarning, match='together by column "date".*\n.*time = "date"'):
        OLD.eval.baseline(spec(time=None))
    with pytest.warns(pe.GuardWarning, match="weak in 2 of 2 groups"):
        baseline = nights(10, rows=30).eval.baseline(spec())
    table = nights(10, 1, rows=30).eval.gate(spec(), baseline=baseline).table
    assert table.filter(status="warn").select("window", "reason").rows() == [(None, "underpowered")]
    rules = spec(time=None)
    table = gated(NEW.head(100), rules, OLD.drop("date")).table
    assert table["status"].to_list() == ["warn", "pass"] and "1 other check" in table["message"][0]


@pytest.mark.slow
def test_daily_summaries_are_the_history(tmp_path):
    rules = spec(
        {**STEADY, "sustained": True, "allow": "small_sample"},
        {"metric": "log_loss", "max_worsening": 0, "allow": "small_sample"},
        {"drift": ["score", "kind"]},
    )
    new = inverted(NEW, on(45, 1))

    def stored(frame):
        for rows in frame.partition_by("date"):
            rows.eval.summarize(spec=rules).save(tmp_path / "s")
            yield pe.load_summary(tmp_path / "s")

    baseline = pe.merge(stored(OLD.filter(pl.col("date") < day(12)))).baseline(rules)
    ours, theirs = (
        pe.merge(stored(new)).gate(rules, baseline=baseline),
        gated(new, rules, OLD.filter(pl.col("date") < day(12))),
    )
    assert said(ours) == said(theirs) and (day(45), 1, "worsened") in said(ours)
    assert ours.table["detectable"].to_list() == pytest.approx(
        theirs.table["detectable"].to_list(), rel=0.01
    )
    plain = new.eval.summarize("actual", "score", metrics=["roc_auc", "log_loss"], by=["g", "date"])
    with pytest.raises(pe.InputError, match="Summarize with spec="):
        plain.gate(rules, baseline=baseline)


def test_a_summary_regroups_by_expressions():
    month = pl.col("date").dt.truncate("1mo")
    summary = OLD.eval.summarize("actual", "score", metrics="brier", by=["date", "g"])
    ours, theirs = (
        summary.score(by=[month, "g"]),
        OLD.eval.score("actual", "score", metrics="brier", by=[month, "g"]),
    )
    assert ours.drop("brier").equals(theirs.drop("brier"))
    assert ours["brier"].to_list() == pytest.approx(theirs["brier"].to_list())
    with pytest.raises(pe.InputError, match='no group column "kind"'):
        summary.score(by=pl.col("kind") == "a")


@pytest.mark.parametrize(
    ("rules", "frame", "words"),
    [
        (spec(), OLD.filter(pl.col("date") < day(5)), "5 windows.*at least 7"),
        (spec(every="daily"), OLD, 'such as "1d"'),
        (spec(every="6h"), OLD, "is Date, so every"),
        (spec(), OLD.with_columns(pl.col("date").dt.to_string("%d/%m/%y")), "date_format"),
        (spec(), OLD.with_columns(date=pl.row_index() // 240), 'every = "1i"'),
        (spec(), without(OLD, "date", on(3)), "is null in 240 rows"),
        (spec(time=None, label_delay="7d"), OLD, "label_delay needs windows"),
        (spec({**STEADY, "sustained": True}, time=None), OLD, "sustained needs windows"),
        (spec(max_missing={"score": 0.1}), OLD, '"actual", "predicted"'),
        (spec(max_missing={"actual": 15}), OLD, "a share from 0 to 1"),
        (spec({"drift": "score", "min": 0}), OLD, "only the limit max"),
        (spec({"drift": "scor"}), OLD, 'Did you mean "score"'),
    ],
)
def test_what_cannot_be_a_baseline_is_explained(rules, frame, words):
    with pytest.raises(pe.InputError, match=words):
        frame.eval.baseline(rules)


def test_a_users_option_wins_over_a_later_key_of_gates():
    @pe.define_metric("numbers", direction="lower")
    def slow(x, *, sustained=1.0, drift=0.0):
        return x.mean(x.error.abs()) * sustained + drift

    rules = spec({"metric": "slow", "sustained": 0, "drift": 7, "max": 9}, time=None, by=None)
    assert OLD.eval.gate(rules).table["estimate"].to_list() == [7]


@pytest.mark.slow
def test_the_command_line_replays_a_year_as_a_digest(run, tmp_path):
    (tmp_path / "g.toml").write_text(
        'actual = "actual"\npredicted = "score"\ntime = "date"\nby = "g"\n'
        '[[gate]]\nmetric = "roc_auc"\nmax_worsening = 0\n[[gate]]\ndrift = ["kind"]\n'
    )
    OLD.write_csv("old.csv")
    inverted(nights(60, 5, 40), pl.col("date") >= day(80)).write_csv("new.csv")
    assert run("baseline", "g.toml", "old.csv", "-o", "b.json").exit_code == 0
    schema = json.loads((ROOT / "schemas/baseline.schema.json").read_text())
    jsonschema.validate(json.loads((tmp_path / "b.json").read_text()), schema)
    command = ["gate", "g.toml", "new.csv", "--baseline", "b.json"]
    done = run(*command, "--plot", "g.svg")
    assert done.exit_code == 1 and len(done.output.splitlines()) < 25
    assert "roc_auc: worsened in 4" in done.output and "to 2024-04-09" in done.output
    assert "roc_auc, g=1" in (tmp_path / "g.svg").read_text()
    assert run(*command, "--streaming").output.splitlines()[0] == done.output.splitlines()[0]
    assert "in 1 of 1 window" in run(*command, "--since", "2024-04-09").output


def test_a_collapse_of_many_categories_is_drift():
    rules = spec({"drift": "kind"}, by=None)
    old, new = (
        each.with_columns(kind=pl.format("k{}", pl.col("score").hash() % 900))
        for each in (OLD, NEW)
    )
    broken = new.with_columns(kind=pl.when(on(44)).then(pl.lit("UNKNOWN")).otherwise("kind"))
    failed = gated(broken, {**rules, "confidence": 0.999}, old).table.filter(reason="drifted")
    assert failed["window"].to_list() == [day(44)] and '"UNKNOWN"' in failed["message"][0]


def test_a_baseline_names_its_bad_nights_and_the_digits_it_cannot_see():
    for gate in (STEADY, {"drift": "score"}):
        broken = OLD.with_columns(score=pl.when(on(9)).then(-pl.col("score")).otherwise("score"))
        with pytest.warns(pe.GuardWarning, match='far from normal in "2024-01-10", so'):
            broken.eval.baseline(spec(gate))
    rules, offset = spec({"drift": "score"}), pl.col("score") + 2_024_000
    old, new = OLD.with_columns(offset), NEW.filter(on(41)).with_columns(offset)
    assert gated(new, rules, old) and not gated(new.with_columns(pl.col("score") + 1), rules, old)
    with pytest.raises(pe.InputError, match="past its first 5 digits"):
        old.eval.summarize(spec=rules).baseline(rules)
    with pytest.raises(pe.InputError, match="past its first 5 digits"):
        new.eval.summarize(spec=rules).gate(rules, baseline=old.eval.baseline(rules))


def test_with_windows_the_files_confidence_tightens_no_limit():
    gate = {"metric": "roc_auc", "min": 0.75}
    assert NEW.eval.gate(spec(gate, confidence=0.997)).passed
    assert not NEW.eval.gate(spec({**gate, "confidence": 0.997})).passed


def test_labels_that_fall_due_at_a_weekend_are_judged_on_monday():
    frame = nights(40, rows=2).filter(pl.col("date").dt.weekday() < 6)
    rules, days, judged = (
        spec({"metric": "mae", "max": 9}, by=None, label_delay="3d"),
        frame["date"].unique().sort(),
        [],
    )
    for today in days[3:]:
        table = frame.filter(pl.col("date") <= today).eval.gate(rules, since=today).table
        judged += table.filter(status="pass")["window"].to_list()
    assert judged == days[:-3].to_list()


@needs_reference
def test_real_nights_pass_and_inverted_ones_fail():
    flights = pl.read_parquet(REFERENCE / "data" / "flights.parquet")
    january = pl.col("date").dt.month() == 1
    rules = spec(actual="late", by="origin", missing="drop", allow="small_sample")

    def failing(rows):
        table = gated(rows, rules, flights.filter(january)).table
        return table.filter(status="fail")["window"].n_unique() / 334

    later = flights.filter(~january)
    assert 0.01 < failing(later) <= 0.08 and failing(inverted(later, True)) >= 0.9
