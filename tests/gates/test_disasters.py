"""No disaster passes a gate unless the file excuses it, and no ordinary night fails."""

import datetime as dt
import itertools
import random

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
START, ROWS, TONIGHT, DELAY = dt.date(2024, 1, 1), 600, 34, 2
date, north = pl.col("date"), pl.col("g") == "north"


def day(number):
    return START + dt.timedelta(number)


def log(days, seed=0, rows=ROWS):
    rng, night = np.random.default_rng(seed), np.repeat(np.arange(days), rows)
    risk = rng.normal(size=len(night)) - 0.5
    strength = rng.normal(1.6, 0.08, days)[night]
    return pl.DataFrame(
        {
            "date": np.datetime64(START) + night,
            "g": np.where(np.arange(len(night)) % rows < rows / 2, "north", "south"),
            "customer": np.arange(len(night)) // 10,
            "sex": rng.choice(["f", "m"], len(night)),
            "w": rng.uniform(0.5, 1.5, len(night)),
            "y": rng.logistic(size=len(night)) < strength * risk,
            "s": 1 / (1 + np.exp(-1.6 * risk)),
        }
    )


LOG = log(TONIGHT + 1)
OLD = LOG.filter(date < day(28))
STEADY = {"metric": "roc_auc", "max_worsening": 0}
KEYS = {
    "by": {"by": "g"},
    "per": {"per": "customer", "allow": ["undefined_units"]},
    "cluster": {"cluster": "customer"},
    "across": {"gate": [{"metric": "brier", "across": "sex", "max_gap": 0.1}]},
    "label_delay": {"label_delay": f"{DELAY}d"},
    "skip_below": {"skip_below": 10},
    "max_missing": {"max_missing": {"actual": 0.15}},
    "sustained": {"sustained": True},
    "drift": {"gate": [{"drift": "s"}]},
    "weight": {"weight": "w"},
}


def spec(*keys, **more):
    found = {"actual": "y", "predicted": "s", "time": "date", "false_alarm_rate": 0.001}
    for key in keys:
        found |= KEYS[key]
    gates = [gate for key in keys for gate in KEYS[key].get("gate", [])]
    return found | {"gate": [STEADY, *gates]} | more


def in_north(column, value):
    return lambda night: night.with_columns(
        pl.when(north).then(value).otherwise(column).alias(column)
    )


def last_week(night):
    today = night["date"][0]
    return LOG.filter(date=today - dt.timedelta(7)).with_columns(date=today)


def with_new_group(night):
    more = log(1, seed=9).with_columns(g=pl.lit("new"), s=1 - pl.col("s"), date=night["date"][0])
    return pl.concat([night, more])


#: What each does to a night; the keys without which it is none; and whether it takes labels to see.
DISASTERS = {
    "a fifth of the rows": (lambda night: night.filter(pl.col("customer") % 5 == 0), (), False),
    "loaded twice": (lambda night: pl.concat([night, night]), (), False),
    "last week's rows": (last_week, (), False),
    "dated ahead": (lambda night: night.with_columns(date + dt.timedelta(40)), (), False),
    "a constant": (lambda night: night.with_columns(s=0.3), (), False),
    "a leak": (lambda night: night.with_columns(y=pl.col("s") > 0.5), (), True),
    "inverted": (lambda night: night.with_columns(s=1 - pl.col("s")), (), True),
    "a new group of nonsense": (with_new_group, (), True),
    "a lost group": (lambda night: night.filter(~north), (), False),
    "a renamed group": (in_north("g", pl.lit("North")), ("by",), False),
    "lost labels": (in_north("y", None), (), True),
    "lost ids": (lambda night: night.with_columns(customer=0), ("per", "cluster"), True),
    "zero weights": (in_north("w", 0.0), ("weight",), True),
    "NaN scores": (in_north("s", float("nan")), (), True),
    "NaN scores tonight": (in_north("s", float("nan")), (), False),
    "a lost window": (lambda night: night.clear(), (), False),
}


def key_sets():
    """None, each alone, and seeded mixtures."""
    rng = random.Random(0)
    mixed = [tuple(key for key in KEYS if rng.random() < 0.55) for _ in range(8)]
    every = [(), *((key,) for key in KEYS if key != "weight"), *mixed]
    # Half of a window's weights are a fault only where they are a whole group's.
    every = [(*keys, "by") if "weight" in keys and "by" not in keys else keys for keys in every]
    return [tuple(k for k in keys if k != "cluster" or "per" not in keys) for keys in every]


def spoilt(change, number):
    night = change(LOG.filter(date=day(number)))
    return pl.concat([LOG.filter(date != day(number)), night], how="vertical_relaxed")


@pytest.mark.slow
@pytest.mark.parametrize("keys", key_sets(), ids="+".join)
def test_no_disaster_passes(keys):
    rules, passed = spec(*keys), []
    routes = [lambda frame: frame.eval]
    if not {"per", "cluster"} & set(keys):
        routes.append(lambda frame: frame.eval.summarize(spec=rules))
    for route in routes:
        given = {"baseline": route(OLD).baseline(rules), "since": day(TONIGHT)}
        assert route(LOG).gate(rules, **given).passed
        for name, (change, needs, takes_labels) in DISASTERS.items():
            if needs and not set(needs) & set(keys):
                continue
            number = TONIGHT - DELAY * (takes_labels and "label_delay" in keys)
            if route(spoilt(change, number)).gate(rules, **given).passed:
                passed.append((name, routes.index(route)))
    assert passed == []


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("a fifth of the rows", ["too_few_rows"]),
        ("loaded twice", ["too_many_rows", "duplicated_rows"]),
        ("last week's rows", ["copied_window"]),
        ("a constant", ["constant_score"]),
        ("a leak", ["too_good"]),
        ("inverted", ["below_chance"]),
        ("a lost group", ["missing_group", "too_few_rows"]),
    ],
)
@pytest.mark.parametrize("metric", ["brier", "accuracy"])
def test_a_check_of_the_batch_has_a_name_that_allow_takes(name, reasons, metric):
    gate = {"metric": metric, "max_worsening": 0.5}
    gate |= {"cutoff": 0.5} if metric == "accuracy" else {}
    rules, rows = spec("by", gate=[gate]), spoilt(DISASTERS[name][0], TONIGHT)
    given = {"baseline": OLD.eval.baseline(rules), "since": day(TONIGHT)}
    failed = rows.eval.gate(rules, **given).table.filter(status="fail")
    assert reasons[0] in failed["reason"] and set(failed["reason"]) <= set(reasons)
    excused = rows.eval.gate(rules | {"allow": reasons}, **given)
    assert excused.passed and " skipped." in str(excused)


def test_weekends_are_not_owed_of_weekday_data():
    rows, rules = LOG.filter(date.dt.weekday() < 6), spec("by", "label_delay", "sustained")
    baseline = rows.filter(date < day(26)).eval.baseline(rules)
    for number in range(26, TONIGHT + 1):
        tonight = rows.filter(date <= day(number))
        assert tonight.eval.gate(rules, baseline=baseline, since=day(number)).passed
    lost = rows.filter(date != day(30)).eval.gate(rules, baseline=baseline, since=day(26))
    assert lost.table.filter(status="fail").select("window", "reason").rows() == [
        (day(30), "no_rows")
    ]


def test_a_store_that_closes_on_sundays_is_owed_on_other_days():
    rows, rules = LOG.filter(~north | (date.dt.weekday() < 7)), spec("by")
    given = {"baseline": rows.filter(date < day(28)).eval.baseline(rules), "since": day(28)}
    assert rows.eval.gate(rules, **given).passed
    assert not rows.filter(~north | (date != day(29))).eval.gate(rules, **given).passed


@pytest.mark.parametrize("time", [{}, {"time": None}])
def test_a_new_stores_first_normal_night_passes(time):
    rules = spec("by", "drift", "skip_below", cluster=False) | time
    rules = {key: value for key, value in rules.items() if value is not None}
    more = log(1, seed=5).head(300).with_columns(g=pl.lit("new"), date=day(TONIGHT))
    night = pl.concat([LOG.filter(date=day(TONIGHT)), more])
    table = night.eval.gate(rules, baseline=OLD.eval.baseline(rules)).table
    assert table.filter(g="new", rule="drift")["status"].to_list() == ["pass"]
    assert "fail" not in table["status"] and table.filter(g="new").height == 2


def test_a_perfect_model_passes_plain_limits():
    rules = spec("by", gate=[{"metric": "roc_auc", "min": 0.7}])
    night = LOG.filter(date=day(TONIGHT)).with_columns(s=(pl.col("y") + pl.col("s")) / 2)
    assert night.eval.gate(rules) and night.eval.gate(rules, baseline=OLD.eval.baseline(rules))


@pytest.mark.filterwarnings("error")
def test_a_change_of_version_passes():
    is_new = pl.row_index() >= TONIGHT * ROWS + ROWS / 2
    rows = LOG.with_columns(model=pl.when(is_new).then(pl.lit("v2")).otherwise(pl.lit("v1")))
    rules = spec()
    for route in (lambda frame: frame.eval, lambda frame: frame.eval.summarize(spec=rules)):
        baseline = route(rows.filter(date < day(28))).baseline(rules)
        result = route(rows).gate(rules, baseline=baseline, since=day(TONIGHT))
        assert result.passed and "model" not in result.table


@pytest.mark.slow
def test_a_replay_of_a_year_is_the_nightly_job_run_each_night():
    rows = log(60 + 365, seed=1, rows=120).filter(date.dt.weekday() < 7, date != day(150))
    decay = pl.when(date.is_between(day(200), day(260)) & north & (pl.col("customer") % 2 == 0))
    rows = rows.with_columns(s=decay.then(pl.col("s").reverse()).otherwise("s"))
    rows = pl.concat([rows, rows.filter(date=day(100))])
    rules = spec("by", "label_delay", "sustained", "drift", "skip_below", false_alarm_rate=0.05)
    baseline = rows.filter(date < day(60)).eval.baseline(rules)

    def settled(tables):
        table = pl.concat(tables).filter(pl.col("status") != "pending").drop_nulls("window")
        table = table.filter(pl.col("status").ne("skip") | pl.col("reason").ne("no_rows"))
        return table.unique(["window", "g", "gate", "rule"]).sort("window", "g", "gate", "rule")

    replay = rows.eval.gate(rules, baseline=baseline, since=day(60), until=day(424)).table
    nightly = []
    for number, reach in zip(range(60, 425), itertools.cycle([33, 40, 75])):
        recent = rows.filter(date.is_between(day(number - reach), day(number)))
        nightly.append(recent.eval.gate(rules, baseline=baseline, since=day(number)).table)
    assert {"sustained", "no_rows", "duplicated_rows"} <= set(replay["reason"])
    assert_frame_equal(settled(nightly), settled([replay]))


@pytest.mark.parametrize("keys", [(), ("by",), ("label_delay",)])
@pytest.mark.parametrize("factor", [100, 0.1])
def test_scores_on_another_scale_fail_though_they_rank_alike(keys, factor):
    gates, tonight = spec(*keys), date == day(TONIGHT)
    given = {"baseline": OLD.eval.baseline(gates), "since": day(TONIGHT)}
    rows = LOG.with_columns(s=pl.when(tonight).then(pl.col("s") * factor).otherwise("s"))
    assert set(rows.eval.gate(gates, **given).table.filter(status="fail")["reason"]) == {
        "rescaled_score"
    }
    assert rows.eval.gate(gates | {"allow": "rescaled_score"}, **given).passed


@pytest.mark.parametrize("centre", [0, 0.35, 0.45])
@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (100, 0), (5, 0), (1, 2), (1, -2)])
def test_scores_that_are_shifted_or_lie_around_0_are_watched_too(centre, factor, shift):
    rows, tonight = LOG.with_columns(pl.col("s") - centre), date == day(TONIGHT)
    baseline = rows.filter(date < day(28)).eval.baseline(spec())
    rows = rows.with_columns(s=pl.when(tonight).then(pl.col("s") * factor + shift).otherwise("s"))
    found = rows.eval.gate(spec(), baseline=baseline, since=day(TONIGHT)).table
    assert ("rescaled_score" in found["reason"]) == ((factor, shift) != (1, 0))


@pytest.mark.parametrize("swapped", [False, True])
def test_logits_and_probabilities_are_not_taken_for_each_other(swapped):
    forms = [pl.col("s"), (pl.col("s") / (1 - pl.col("s"))).log()][:: -1 if swapped else 1]
    baseline = OLD.with_columns(s=forms[0]).eval.baseline(spec())
    night = LOG.filter(date=day(TONIGHT)).with_columns(s=forms[1])
    assert "rescaled_score" in night.eval.gate(spec(), baseline=baseline).table["reason"]


@pytest.mark.parametrize("centre", [0, 0.4])
def test_one_wild_score_is_no_other_scale(centre):
    rare = LOG.with_columns((pl.col("s") - centre) / 1e4)
    wild = rare.with_columns(s=pl.when(pl.row_index() == LOG.height - 1).then(1.0).otherwise("s"))
    baseline = rare.filter(date < day(28)).eval.baseline(spec())
    assert wild.eval.gate(spec(), baseline=baseline, since=day(TONIGHT)).passed


def test_an_old_file_is_named_for_what_it_is():
    baseline, old = OLD.eval.baseline(spec()), LOG.filter(date=day(5))
    assert "No row is newer than the baseline" in str(old.eval.gate(spec(), baseline=baseline))
    result = old.eval.gate(spec(), baseline=baseline, since=day(TONIGHT))
    assert not result.passed and "the last before were of 2024-01-06" in str(result)


def test_a_constant_score_follows_nothing():
    gates = spec() | {"gate": [{"follows": "w"}]}
    night = LOG.filter(date=day(TONIGHT)).with_columns(s=0.1 + 0.2)
    found = night.eval.gate(gates, baseline=OLD.eval.baseline(gates)).table
    assert found.filter(rule="follows")["estimate"].drop_nulls().to_list() == [0]


def test_tonights_file_needs_no_column_for_labels_that_are_not_due(run, tmp_path):
    text = 'actual = "y"\npredicted = "s"\ntime = "date"\nlabel_delay = "1d"\n'
    (tmp_path / "g.toml").write_text(f'{text}[[gate]]\nmetric = "roc_auc"\nmin = 0.7\n')
    for number in (0, 1):
        LOG.filter(date=day(number)).write_csv(f"with{number}.csv")
        LOG.filter(date=day(number)).drop("y").write_csv(f"without{number}.csv")
    assert run("gate", "g.toml", "with0.csv", "without1.csv", "--since", day(1)).exit_code == 0
    assert run("gate", "g.toml", "without0.csv", "with1.csv", "--since", day(1)).exit_code == 2
