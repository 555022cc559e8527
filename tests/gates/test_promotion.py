"""Whether a challenger may replace the champion."""

import datetime as dt
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_eval as pe
from polars_eval.inference.sequential import Looks, boundary

c = pl.col
BETTER, GUARD = (
    {"metric": "mae", "min_improvement": 0},
    {"metric": "mae", "max_worsening": 0, "by": "g"},
)


def log(noise=0.8, days=30, rows=200, seed=0):
    rng, n = np.random.default_rng(seed), days * rows
    y, dates = rng.normal(size=n), pl.Series(np.arange(n) // rows + 19723).cast(pl.Date)
    models = {"old": y + rng.normal(size=n), "new": y + noise * rng.normal(size=n)}
    return pl.DataFrame(
        {"date": dates, "id": range(n), "g": rng.integers(0, 5, n), "y": y, **models}
    )


def spec(*gates, **top):
    return {"actual": "y", "predicted": "new", "reference": "old", "gate": [*gates], **top}


@pytest.mark.parametrize("top", [{}, {"time": "date"}])
@pytest.mark.parametrize(
    ("noise", "least", "decision"),
    [
        (0.8, 0, "promote"),
        (1, 0, "wait"),
        (1.2, 0, "reject"),
        (1, -0.1, "promote"),
        (0.9, 0.2, "reject"),
    ],
)
def test_the_three_decisions(noise, least, decision, top):
    result = log(noise).eval.gate(spec(BETTER | {"min_improvement": least}, **top))
    assert (result.decision, result.passed) == (decision, decision == "promote")
    assert str(result).startswith(decision.upper())
    assert json.loads(result.to_json())["decision"] == decision


def test_the_bounds_are_those_of_a_paired_t_test():
    rows = log(0.97).drop("date")
    losses = rows.select((c("old", "new") - c("y")).abs())
    ends = stats.ttest_rel(losses["old"], losses["new"]).confidence_interval(0.9)
    message = rows.eval.gate(spec(BETTER)).table["message"].item()
    found = map(float, re.search(r"\((\S+) to (\S+)\)", message).groups())
    assert list(found) == pytest.approx(ends, rel=2e-3)


@pytest.mark.parametrize("top", [{}, {"time": "date"}])
def test_harm_in_one_group_rejects_and_names_it(top):
    rows = log(0.5).with_columns(
        new=pl.when(g=3).then(c("y") + 3 * (c("new") - c("y"))).otherwise("new")
    )
    assert rows.eval.gate(spec(BETTER, **top)).decision == "promote"
    result = rows.eval.gate(spec(BETTER, GUARD, **top))
    assert result.decision == "reject" and result.table.filter(status="fail")["g"].to_list() == [3]
    for days in range(1, 12) if top else ():
        until = dt.date(2024, 1, days)
        assert not rows.eval.gate(spec(BETTER, GUARD, **top), until=until)


def test_a_wait_says_how_much_more_would_decide():
    rows = log(1, days=4).drop("date", "id")
    errors = rows.select((c("old", "new") - c("y")).abs().mean())
    shrunk = (errors["old"].item() - 0.02) / errors["new"].item()
    rows = rows.with_columns(new=c("y") + (c("new") - c("y")) * shrunk)
    message = rows.eval.gate(spec(BETTER)).table["message"].item()
    more = int(re.search(r"about ([\d,]+) more rows", message)[1].replace(",", ""))
    copies = -(-more // rows.height) + 1
    assert pl.concat([rows] * copies).eval.gate(spec(BETTER)).decision != "wait"
    with pytest.raises(pe.GateError, match="WAIT"):
        rows.eval.require(spec(BETTER))


def test_a_long_frame_gives_the_same():
    rows, rules = log(), spec(BETTER, GUARD, time="date")
    long = rows.unpivot(["old", "new"], index=["date", "id", "g", "y"], variable_name="model")
    found = long.sample(fraction=1, shuffle=True, seed=0).eval.gate(rules | {"predicted": "value"})
    assert str(found) == str(rows.eval.gate(rules))
    with pytest.raises(pe.InputError, match="only one of the models has 1 case"):
        long[1:].eval.gate(rules | {"predicted": "value"})


def test_a_challenger_cannot_win_by_skipping_its_hard_cases():
    rows = log(1).with_columns(pl.when((c("new") - c("y")).abs() < 1).then("new").name.keep())
    for top in ({}, {"missing": "drop"}, {"max_missing": {"predicted": 0.01}}):
        assert rows.eval.gate(spec(BETTER, **top)).decision == "reject"


def test_windows_without_labels_are_not_yet_looked_at():
    rows = log().with_columns(pl.when(c("date") < dt.date(2024, 1, 28)).then("y").name.keep())
    rules = spec(BETTER, time="date", label_delay="3d")
    assert rows.eval.gate(rules).table["n"].item() == 27 * 200
    assert rows.eval.gate(rules, since="2024-01-29").decision == "wait"


def test_the_chart_shows_each_look():
    rows, rules = log(), spec(BETTER, time="date")
    (points,) = rows.eval.gate(rules).plot().to_dict()["datasets"].values()
    tenth = rows.eval.gate(rules, until="2024-01-10").table["worsening"].item()
    assert points[9]["estimate"] == pytest.approx(-tenth, rel=1e-5)
    widths = [each["upper"] - each["lower"] for each in points]
    assert len(points) == 30 and widths[-1] < widths[9]


def test_the_command_has_a_status_for_each_decision(run):
    keys = 'actual = "y"\npredicted = "new"\nreference = "old"\ntime = "date"\n'
    Path("g.toml").write_text(keys + '[[gate]]\nmetric = "mae"\nmin_improvement = 0.0\n')
    for noise, status in [(0.8, 0), (1, 3), (1.2, 1)]:
        log(noise).write_csv("a.csv")
        assert run("gate", "g.toml", "a.csv", "--junit", "j.xml").exit_code == status
        assert ("<failure" in Path("j.xml").read_text()) == bool(status)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (spec(GUARD), "Give some gate a min_improvement"),
        (spec(BETTER, reference="older"), 'Did you mean "old"'),
        (spec(BETTER, reference="new"), "the challenger's one column"),
        (spec(BETTER, time="date", baseline_windows=9), "takes no baseline_windows"),
        (spec(BETTER | {"metric": "median_absolute_error"}, time="date"), "changes smoothly"),
        ({"actual": "y", "predicted": "new", "gate": [BETTER]}, "needs the champion"),
    ],
)
def test_what_is_no_promotion_is_refused(rules, words):
    with pytest.raises(pe.InputError, match=words):
        log(days=5).eval.gate(rules)


def test_the_boundary_is_where_the_mixture_reaches_its_level():
    k, t = 20, float(boundary(20, 0.05))

    def ratio(effect):
        return stats.nct.pdf(t, k - 1, effect * np.sqrt(k)) / stats.t.pdf(t, k - 1)

    assert stats.norm(0, 0.5).expect(ratio, lb=-2, ub=3) == pytest.approx(20, rel=1e-3)


def test_an_equal_challenger_is_seldom_promoted_at_any_look():
    rng, promoted = np.random.default_rng(0), 0
    for _ in range(150):
        nights = np.convolve(rng.normal(size=62), [1, 0.4, 0.16], "valid")
        looks = Looks(nights.mean(), (nights - nights.mean()) / 60, np.ones(60))
        every = map(looks.up_to, range(2, 61))
        promoted += any(each.estimate > each.half_width(0.05) for each in every)
    assert promoted <= 8


def test_rows_that_the_champion_lacks_are_held_to_max_missing():
    worse = log(1.3).with_columns(old=pl.when((c("old") - c("y")).abs() > 1.5).then("old"))
    for top in ({"missing": "drop"}, {"max_missing": {"predicted": 0.01}}):
        result = worse.eval.gate(spec(BETTER, **top))
        assert result.decision == "reject"
        assert "The champion is missing in" in str(result)


def test_harm_in_a_group_of_one_window_holds_the_promotion():
    is_new = c("id") >= 5900
    rows = log().with_columns(g=is_new, new=c("new") + 3 * is_new)
    assert rows.eval.gate(spec(BETTER, GUARD, time="date")).decision == "wait"


@pytest.mark.parametrize(
    ("excuse", "decision"), [({"skip_below": 10_000}, "wait"), ({"severity": "warn"}, "reject")]
)
def test_no_promotion_without_a_gain_that_is_shown(excuse, decision):
    result = log(1.3).eval.gate(spec(BETTER | excuse, {"metric": "mae", "max": 5}))
    assert (result.decision, result.passed) == (decision, False)
    assert "none showed a gain" in str(result)


@pytest.mark.parametrize("metric", ["accuracy", "f_score"])
@pytest.mark.parametrize(("rows", "decision"), [(100, "wait"), (5000, "promote")])
def test_models_that_have_yet_to_disagree_need_rows(metric, rows, decision):
    calls = c("id") % 10 < 4
    same = pl.DataFrame({"id": range(rows)}).with_columns(y=c("id") % 10 < 5, new=calls, old=calls)
    assert same.eval.gate(spec({"metric": metric, "min_improvement": -0.005})).decision == decision


def test_two_rows_without_noise_promote_nothing():
    rows = pl.DataFrame({"y": [1.0, 2], "new": [1.0, 2], "old": [2.0, 3]})
    assert rows.eval.gate(spec(BETTER)).decision == "wait"


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (spec(BETTER, by="gg0"), r'no column "gg0"'),
        (spec(BETTER, per="g", time="date"), r'Column "date", given as cluster'),
        (spec({"metric": "pass_at", "min_improvement": 0}), 'needs "per"'),
    ],
)
def test_messages_name_the_users_columns(rules, words):
    with pytest.raises(pe.InputError, match=words) as caught:
        log().eval.gate(rules)
    assert "u0000" not in str(caught.value)
