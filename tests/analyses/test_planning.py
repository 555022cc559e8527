"""Sizes of test sets, leaderboards over tasks, and pass@k."""

import math

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, binary, needs_reference
from scipy import stats
from statsmodels.stats.power import TTestPower

import polars_eval as pe

c = pl.col
PILOT = pl.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), ["a", "b"])
MARKS = {"metric": "mean_score", "guard": "quiet"}


@pytest.mark.parametrize("power", [0.8, 0.95])
def test_the_size_is_that_of_a_paired_t_test(power):
    found = PILOT.eval.sample_size(None, ["a", "b"], detect=0.3, power=power, **MARKS).row(
        0, named=True
    )
    effect = 0.3 / (PILOT["a"] - PILOT["b"]).std()
    assert found["rows"] == pytest.approx(
        TTestPower().solve_power(effect, None, 0.05, power), abs=1.5
    )
    assert (
        0.8 < found["rows_lower"] / found["rows"] < 1 < found["rows_upper"] / found["rows"] < 1.25
    )


def test_without_detect_it_gives_what_the_pilot_could_find():
    least = PILOT.lazy().eval.sample_size(None, ["a", "b"], **MARKS).collect()["detect"].item()
    assert (
        PILOT.eval.sample_size(None, ["a", "b"], detect=least * 1.0001, **MARKS)["rows"].item()
        == 400
    )


def test_a_width_for_one_model():
    rows = PILOT.eval.sample_size(None, "a", width=0.05, **MARKS)["rows"].item()
    assert rows == pytest.approx((2 * 1.96 * PILOT["a"].std() / 0.05) ** 2, rel=2e-3)


@pytest.mark.parametrize("design", ["cluster", "per"])
def test_copies_of_a_row_add_rows_and_no_units(design):
    plain = PILOT.eval.sample_size(None, ["a", "b"], detect=0.3, **MARKS)["rows"].item()
    copies = pl.concat([PILOT.with_row_index("k")] * 3)
    found = copies.eval.sample_size(None, ["a", "b"], detect=0.3, **{design: "k"}, **MARKS)
    assert found["units", "rows", "unit"].row(0) == (plain, 3 * plain, "k")


def test_a_pilot_that_shows_no_noise_plans_nothing(run):
    rows = binary().with_columns(same="score", other=c("score") + c("w") / 9)
    found = rows.eval.sample_size("actual", ["score", "same"], detect=0.01, by="g", guard="quiet")
    assert found["rows"].null_count() == 3 and all(found["flags"].list.len())
    rows.write_csv("a.csv")
    words = "sample-size a.csv --actual actual --predicted score --predicted other --detect 0.01"
    expected = rows.eval.sample_size("actual", ["score", "other"], detect=0.01)["rows"].item()
    assert f",{expected}," in run(*words.split(), "--format", "csv").stdout
    with pytest.raises(pe.InputError, match="two columns"):
        rows.eval.sample_size("actual", "score", detect=0.01)


TASKS = pl.DataFrame(
    {"task": [1, 2, 3] * 3, "model": [*"aaabbbccc"], "e": [1.0, 2, 9, 2, 2, 3, 4, 0.001, 3]}
)


def board(rows, **given):
    return rows.eval.compare(None, "e", metric="mean_loss", per="task", guard="quiet", **given)


@pytest.mark.parametrize(
    ("given", "dropped", "expected"),
    [
        ({"aggregate": "rank"}, 0, [6.5 / 3, 2, 5.5 / 3]),
        ({"aggregate": "win_rate"}, 0, [2.5 / 6, 0.5, 3.5 / 6]),
        ({"aggregate": "skill", "reference": "b"}, 0, [1 - 1.5 ** (1 / 3), 0, 1 - 0.02 ** (1 / 3)]),
        ({"aggregate": "rank", "missing": "worst"}, 1, [8.5 / 3, 5 / 3, 4.5 / 3]),
        ({"missing": "reference", "reference": "b"}, 1, [13 / 3, 7 / 3, 7.001 / 3]),
        ({"missing": "worst"}, 1, [5, 7 / 3, 7.001 / 3]),
    ],
)
def test_each_way_to_aggregate_by_hand(given, dropped, expected):
    assert board(TASKS[dropped:], **given).sort("model")["estimate"].to_list() == pytest.approx(
        expected
    )


def test_a_missing_result_is_refused():
    with pytest.raises(pe.InputError, match='lacks 1 result, such as that of "a" for task=1'):
        board(TASKS[1:], aggregate="rank")
    with pytest.raises(pe.InputError, match="different rows in task=1"):
        board(pl.concat([TASKS, TASKS[0]]), aggregate="rank")


def test_tasks_from_rows_in_groups_and_from_the_shell(run):
    rows = binary(3000).with_columns(
        task=pl.row_index() % 12, noisy=c("score") + c("w"), k=pl.row_index() % 6
    )
    given = {"metric": "roc_auc", "per": "task", "aggregate": "win_rate", "guard": "quiet"}
    found = rows.eval.compare("actual", ["score", "noisy"], by="g", cluster="k", **given)
    assert found["model"].to_list() == ["score", "noisy"] * 3 and set(found["unit"]) == {"k"}
    TASKS[1:].write_csv("t.csv")
    words = (
        "compare t.csv --predicted e --metric mean_loss --per task --aggregate rank --missing worst"
    )
    assert "2.8333" in run(*words.split()).stdout
    chart = TASKS.eval.plot.compare(None, "e", **given | {"metric": "mean_loss"})
    assert "1 to 3" in chart.to_json() and "Win rate" in chart.to_json()


@needs_reference
@pytest.mark.parametrize(
    ("aggregate", "name"), [("win_rate", "win_rate"), ("skill", "skill_score")]
)
def test_win_rates_and_skill_are_fevs(aggregate, name):
    rows = pl.read_parquet(REFERENCE / "data/fev_bench.parquet").rename({"error": "e"})
    theirs = pl.read_csv(REFERENCE / "data/fev_bench_expected.csv").sort("model_name")
    ours = board(rows, aggregate=aggregate, reference="Seasonal Naive", missing="reference").sort(
        "model"
    )
    assert ours["estimate"].to_list() == pytest.approx(theirs[name].to_list(), abs=1e-12)
    assert ours["lower"].to_list() == pytest.approx(
        theirs[f"{name}_lower"].to_list(), abs=0.04, rel=0.15
    )


def test_ranks_are_open_as_far_as_pairs_are_tied():
    rows = PILOT.with_columns(
        b=c("b") - c("b").mean() + c("a").mean() - 0.01, far=c("a") - 1 + c("b")
    )
    found = rows.eval.compare(None, ["a", "b", "far"], **MARKS)
    assert found["rank", "rank_lower", "rank_upper"].rows() == [(1, 1, 2), (2, 1, 2), (3, 3, 3)]
    title = rows.eval.plot.compare(None, ["a", "b"], **MARKS).to_dict()["title"]["subtitle"]
    hidden = -stats.ttest_rel(rows["b"], rows["a"]).confidence_interval().low
    assert f"up to {hidden:.2g} could still be hiding" in " ".join(title)


@pytest.mark.parametrize(
    ("n", "passes", "top"), [(10, 3, 5), (10, 0, 5), (10, 6, 5), (1500, 2, 1000)]
)
def test_pass_at_is_the_share_of_draws_with_a_pass(n, passes, top):
    found = pl.DataFrame({"ok": np.arange(n) < passes}).eval.pass_at("ok", top=top).item()
    assert found == pytest.approx(1 - math.comb(n - passes, top) / math.comb(n, top), abs=1e-12)


def test_pass_at_is_null_where_it_would_mislead():
    rows = pl.DataFrame({"question": [1, 1, 2, 2], "ok": [1, 0, 0, 0], "mark": 0.5})
    for column, given in [
        ("ok", {}),
        ("ok", {"per": "question", "top": 3}),
        ("mark", {"per": "question"}),
    ]:
        with pytest.warns(pe.GuardWarning):
            assert rows.eval.pass_at(column, **given).item() is None


@needs_reference
def test_pass_at_is_cruxevals():
    rows = pl.read_parquet(REFERENCE / "data/cruxeval_samples.parquet")
    metrics = [pe.metric("pass_at", name=str(top), top=top) for top in (1, 5)]
    found = rows.eval.interval(None, "correct", metrics=metrics, per="question", by="task")
    expected = [0.3595, 0.4499107143, 0.342125, 0.4028670635]
    assert found["estimate"].to_list() == pytest.approx(expected, abs=1e-10)


def tasks(**losses):
    wide = pl.DataFrame(losses, strict=False).cast(pl.Float64).with_row_index("task")
    return wide.unpivot(index="task", variable_name="model", value_name="loss")


def over_tasks(rows, **more):
    given = {"metric": "mean_loss", "per": "task", "guard": "quiet", "aggregate": "win_rate"}
    return rows.eval.compare(None, "loss", **(given | more))


def test_a_model_that_diverged_is_not_given_the_references_result():
    rows = tasks(a=[1, 1, 1], b=[2, 2, 2], c=[0.5, 0.5, math.inf])
    board = over_tasks(rows, missing="reference", reference="a").sort("model")
    assert board["estimate"].to_list() == pytest.approx([2 / 3, 1 / 6, 2 / 3])
    assert board["rank"].to_list() == [1, 3, 1]


@pytest.mark.parametrize("aggregate", ["win_rate", "rank"])
def test_a_sweep_of_three_tasks_is_no_more_than_the_sign_test_says(aggregate):
    board = over_tasks(tasks(a=[1, 2, 3], b=[1.01, 2.5, 3.1]), aggregate=aggregate)
    assert board["p_value"][1] == stats.binomtest(3, 3).pvalue
    assert board["rank_lower", "rank_upper"].rows() == [(1, 2), (1, 2)]


def test_dropping_leaves_a_task_out_for_every_model():
    board = over_tasks(tasks(a=[1, 1, 5], b=[2, 2, None]), missing="drop")
    assert board["model", "estimate", "n"].rows() == [("a", 1, 2), ("b", 0, 2)]


def test_the_references_skill_has_no_noise():
    board = over_tasks(tasks(a=[1, 2, 3], b=[2, 2.5, 4]), aggregate="skill", reference="b")
    assert board.filter(model="b")["estimate", "lower", "upper"].row(0) == (0, 0, 0)


TWO = tasks(a=[1, 2], b=[2, 1])


@pytest.mark.parametrize(
    ("rows", "more", "words"),
    [
        (TWO.with_row_index("id"), {}, "different rows in"),
        (TWO.with_row_index("w", 1), {"per_weight": "w"}, '"w" differs between the models'),
        (TWO.filter(model="a"), {}, "needs several models"),
        (
            pl.concat([TWO.with_columns(g=1), tasks(c=[1, 2], d=[3, 4]).with_columns(g=2)]),
            {"by": "g", "aggregate": "skill", "reference": "a"},
            "The reference, .a., has no result",
        ),
    ],
)
def test_tasks_that_cannot_be_ranked_are_refused(rows, more, words):
    with pytest.raises(pe.InputError, match=words):
        over_tasks(rows, **more)


def test_a_summary_does_not_pool_questions():
    rows = pl.DataFrame({"question": [1, 1, 2, 2], "correct": [True, True, False, False]})
    with pytest.raises(pe.InputError, match="for one question"):
        rows.eval.summarize(None, "correct", metrics="pass_at", top=2)
