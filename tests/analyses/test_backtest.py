import datetime as dt
import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, cosine_p_value, needs_reference
from polars.testing import assert_frame_equal
from scipy import stats
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

import polars_eval as pe

CASE = ["unique_id", "ds", "cutoff"]


def competition(series=12, origins=9, horizon=4, seed=0, shared=0.0):
    """Forecasts and history, with times that count steps."""
    rng = np.random.default_rng(seed)
    steps = 20 + origins * horizon
    history = pl.DataFrame({"unique_id": [f"s{i:02}" for i in range(series)]})
    history = history.join(pl.DataFrame({"ds": range(steps)}), how="cross")
    history = history.with_columns(y=rng.gamma(9, 2, history.height))
    rows = history.filter(pl.col("ds") >= 20)
    rows = rows.with_columns(cutoff=(pl.col("ds") - 20) // horizon * horizon + 19)

    def errors():
        return rng.normal(size=rows.height) + shared * rng.normal(size=steps)[rows["ds"]]

    rows = rows.with_columns(a=pl.col("y") + errors(), b=pl.col("y") + errors())
    return rows.with_columns(
        **{"a-lo-80": pl.col("a") - 1.3, "a-hi-80": pl.col("a") + 1.3}
    ), history


ROWS, HISTORY = competition()


def backtest(rows=ROWS, history=HISTORY, **given):
    return rows.eval.backtest("y", **{"history": history, "season": 3, **given})


@needs_reference
def test_m3_agrees_with_utilsforecast():
    pytest.importorskip("utilsforecast", "0.2.15", reason="older ones take cutoff for a model")
    rows, history = (
        pl.read_parquet(REFERENCE / f"data/m3_{n}.parquet") for n in ("backtest", "history")
    )
    board = rows.eval.backtest("y", history=history, season=12)
    scaled = [partial(each, seasonality=12) for each in (losses.mase, losses.rmsse)]
    theirs = evaluate(
        rows, [*scaled, losses.mae, losses.mqloss, losses.coverage], train_df=history, level=[80]
    )
    theirs = theirs.with_columns(
        pl.col("metric").replace({"mqloss": "quantile_loss", "coverage_level80": "coverage"})
    )
    assert board.height == 25
    for row in board.iter_rows(named=True):
        own = theirs.filter(metric=row["metric"])
        expected = own[row["model"]].mean(), own["SeasonalNaive"].mean()
        assert (row["estimate"], row["naive"]) == pytest.approx(expected, rel=1e-9)
    poor = board.filter(metric="mase", model="HistoricAverage").row(0, named=True)
    assert not poor["beats_naive"] and poor["skill"] == pytest.approx(1 - 1.3004 / 0.6769, abs=1e-3)


def by_hand(rows, history, season=3):
    """MASE of model "a" and of the naive rule, for each unit that has a scale."""
    for (name, origin), own in rows.group_by("unique_id", "cutoff"):
        past = dict(
            history.filter(pl.col("ds") <= origin, unique_id=name).drop_nulls()["ds", "y"].rows()
        )
        changes = [abs(y - past[t - season]) for t, y in past.items() if t - season in past]
        naive = [
            past.get(origin - season + 1 + (t - origin - 1) % season, np.nan) for t in own["ds"]
        ]
        if any(changes):
            yield [
                np.abs(np.array(p) - own["y"].to_numpy()).mean() / np.mean(changes)
                for p in (own["a"], naive)
            ]


def test_gaps_and_flat_histories_are_counted():
    flat = pl.when(unique_id="s01").then(5.0).otherwise("y")
    history = HISTORY.with_columns(y=pl.when(pl.col("ds") != 7).then(flat))
    history = history.filter(
        pl.col("unique_id") != "s02", (pl.col("ds") != 23) | (pl.col("unique_id") > "s05")
    )
    with pytest.warns(
        pe.GuardWarning, match=r"(?s)has 18 units.*undefined_units.*time_gaps.*undefined_naive"
    ):
        board = backtest(
            history=history.sample(fraction=1, shuffle=True, seed=0), metrics=["mase", "mae"]
        )
    own, naive = np.array([*by_hand(ROWS, history)]).T
    row = board.filter(metric="mase", model="a").row(0, named=True)
    assert (row["n"], row["estimate"], row["naive"]) == pytest.approx(
        (90, own.mean(), np.nanmean(naive))
    )
    assert row["skill"] == pytest.approx(1 - own[~np.isnan(naive)].mean() / np.nanmean(naive))
    assert board.filter(metric="mae")["n"].to_list() == [108, 108]


def test_the_future_changes_nothing():
    later = HISTORY.with_columns(y=pl.when(pl.col("ds") > 31).then(1e300).otherwise("y"))
    given = {"by": "cutoff", "guard": "quiet", "allow": "history_differs"}
    boards = [
        backtest(history=h, **given).filter(pl.col("cutoff") <= 31).drop("flags")
        for h in (HISTORY, later, later.filter(pl.col("ds") <= 31))
    ]
    assert boards[0].height and boards[0].equals(boards[1]) and boards[0].equals(boards[2])


START = dt.datetime(2024, 3, 1)
CALENDARS = {
    "days": lambda t: (t + 19800).cast(pl.Date),
    "text": lambda t: (t + 19800).cast(pl.Date).cast(pl.String),
    "years": lambda t: t + 1950,
    "month ends": lambda t: pl.date(2020 + t // 12, t % 12 + 1, 1).dt.month_end(),
    "quarters": lambda t: pl.date(2000 + t // 4, t % 4 * 3 + 1, 1),
    "weeks": lambda t: (t * 7 + pl.col("unique_id").str.tail(1).cast(int) % 3).cast(pl.Date),
    "working days": lambda t: pl.date(2024, 1, 1).dt.add_business_days(t),
    "four days a week": lambda t: (t // 4 * 7 + t % 4 + 4).cast(pl.Date),
    "business month ends": lambda t: (
        pl.date(2020 + t // 12, t % 12 + 1, 1)
        .dt.month_end()
        .dt.add_business_days(0, roll="backward")
    ),
    "midnights in UTC": lambda t: CALENDARS["local days"](t).dt.convert_time_zone("UTC"),
    "local days": lambda t: (START + pl.duration(days=t)).dt.replace_time_zone("Europe/Paris"),
    "hours": lambda t: (
        (START + pl.duration(hours=t + 690))
        .dt.replace_time_zone("UTC")
        .dt.convert_time_zone("Europe/Paris")
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("calendar", CALENDARS)
def test_a_step_is_a_step_in_any_calendar(calendar):
    def dated(frame):
        return frame.with_columns(
            CALENDARS[calendar](pl.col(c)).alias(c) for c in ("ds", "cutoff") if c in frame
        )

    assert_frame_equal(backtest(dated(ROWS), dated(HISTORY), by="horizon"), backtest(by="horizon"))


def test_long_lazy_and_shuffled_frames_agree():
    expected = backtest(ROWS.drop("^a-.*$"))
    long = ROWS.unpivot(["a", "b"], index=[*CASE, "y"], variable_name="model")
    assert_frame_equal(backtest(long.sample(fraction=1, shuffle=True, seed=0)), expected)
    lazy = backtest(long.lazy().cast({"unique_id": pl.Categorical}), HISTORY.lazy())
    assert lazy.collect_schema() == expected.schema
    assert_frame_equal(lazy.collect(), expected)


def test_horizons_and_weights():
    rows = ROWS.with_columns(w=pl.col("unique_id").rank("dense"))
    board = backtest(rows, metrics="mae", by="horizon", per_weight="w", reference="b")
    errors = ((pl.col("a") - pl.col("y")).abs() * pl.col("w")).sum() / pl.sum("w")
    expected = (
        rows.group_by(horizon=pl.col("ds") - pl.col("cutoff")).agg(estimate=errors).sort("horizon")
    )
    assert_frame_equal(board.filter(model="a")["horizon", "estimate"], expected)
    assert board.filter(model="b")["difference"].to_list() == [0] * 4


def test_missing_forecasts_are_never_skipped_silently():
    rows = ROWS.with_columns(b=pl.when(pl.col("ds") % 5 > 0).then("b"))
    with pytest.warns(pe.GuardWarning, match='"b" is null or NaN in 96 rows'):
        board = backtest(rows, metrics="mae")
    assert board.select("model", pl.col("estimate").is_null(), "flags").rows() == [
        ("a", False, []),
        ("b", True, ["missing_values"]),
    ]
    with pytest.warns(pe.GuardWarning, match="lacks a forecast in 96 rows"):
        board = backtest(rows, metrics="mae", missing="drop")
    assert_frame_equal(
        board.drop("flags"), backtest(rows.drop_nulls(), metrics="mae", guard="quiet").drop("flags")
    )
    assert board["flags"].to_list() == [["dropped_forecasts"]] * 2


def test_one_series_gets_the_cosine_test_over_origins():
    rows, _ = competition(series=1, origins=40)
    board = rows.eval.backtest("y", metrics="mae", series=None, reference="b")
    means = rows.group_by("cutoff").agg((pl.col("a", "b") - pl.col("y")).abs().mean())
    differences = means.sort("cutoff").select(pl.col("a") - pl.col("b")).to_series().to_numpy()
    expected = cosine_p_value(differences, int(0.4 * rows.height ** (2 / 3)))
    assert board.filter(model="a").select("p_value", "method").row(0) == (
        pytest.approx(expected),
        "diebold_mariano",
    )


def test_the_test_on_these_dates_is_the_t_test_over_series():
    rows, history = competition(series=40, origins=1)
    board = backtest(rows.drop("cutoff"), history, origin=None, metrics="mae", reference="b")
    means = rows.group_by("unique_id").agg((pl.col("a", "b") - pl.col("y")).abs().mean())
    expected = stats.ttest_rel(means["a"], means["b"]).pvalue
    found = board.filter(model="a").row(0, named=True)
    assert (found["p_on_these_dates"], found["method"]) == (
        pytest.approx(expected),
        "shared_shocks",
    )


def test_two_times_give_no_verdict_on_new_dates():
    rows, _ = competition(series=40, origins=1)
    with pytest.warns(pe.GuardWarning, match="few_origins"):
        board = rows.filter(pl.col("ds") - pl.col("cutoff") <= 2).eval.backtest("y", metrics="mae")
    assert board["tied_with_best", "lower", "p_value"].null_count().row(0) == (2, 2, 2)
    assert board["estimate", "tied_on_these_dates"].null_count().row(0) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("origins", [1, 3, 5])
def test_shared_shocks_name_no_winner_between_equal_models(origins):
    rng, runs, series = np.random.default_rng(origins), 200, 30
    times = np.arange(origins)[:, None] * 2 + np.arange(1, 7)
    shocks = 0.45 * rng.normal(size=(2, runs, 1, 15)) + 0.9 * rng.normal(size=(2, runs, series, 15))
    a, b = 3 + shocks[..., times]
    run, unit, origin, step = np.indices(a.shape).reshape(4, -1)
    keys = {"run": run, "unique_id": unit, "cutoff": 2 * origin, "ds": 2 * origin + step + 1}
    rows = pl.DataFrame({**keys, "y": 0.0, "a": a.ravel(), "b": b.ravel()})
    board = rows.eval.backtest("y", series=["run", "unique_id"], by="run", metrics="mae")
    assert (~board["tied_with_best"]).sum() <= 0.09 * runs < (~board["tied_on_these_dates"]).sum()


def daily(swing, times=lambda day: np.datetime64("2024-01-01") + day):
    """The history of 40 series with a weekly pattern, and forecasts of their last six weeks."""
    rng, day = np.random.default_rng(0), np.tile(np.arange(140), 40)
    mean = 100 + swing * np.sin(2 * np.pi * day / 7)
    rows = pl.DataFrame(
        {
            "unique_id": np.repeat(np.arange(40), 140),
            "ds": times(day),
            "cutoff": times(day // 7 * 7 - 1),
            "y": mean + 5 * rng.normal(size=len(day)),
            "poor": mean + 13 * rng.normal(size=len(day)),
        }
    )
    return rows.filter(day >= 98), rows["unique_id", "ds", "y"]


def test_the_calendar_proposes_a_season_and_history_confirms_it():
    rows, history = daily(40)
    board = rows.eval.backtest("y", history=history)
    assert board.equals(rows.eval.backtest("y", history=history, season=7))
    assert not board["beats_naive"].any()
    for rows, history in (daily(0), daily(40, lambda day: day)):
        assert rows.eval.backtest("y", history=history)["season"].to_list() == [1] * 3


def test_history_on_another_scale_makes_null_what_rests_on_it():
    rows, history = daily(0)
    given = {"history": history.with_columns(pl.col("y").log()), "metrics": ["mase", "mae"]}
    with pytest.warns(pe.GuardWarning, match="history_differs"):
        board = rows.eval.backtest("y", **given)
    assert board["estimate"].is_null().to_list() == [True, False]
    assert board["beats_naive", "naive", "skill"].null_count().row(0) == (2, 2, 2)
    assert rows.eval.backtest("y", **given, allow="history_differs")["estimate"].count() == 2


def test_a_backtest_repeats_to_the_last_digit():
    assert len({backtest(guard="quiet").write_json() for _ in range(10)}) == 1


def test_shared_shocks_do_not_make_winners():
    runs = [competition(40, seed=seed, shared=1)[0].with_columns(run=seed) for seed in range(100)]
    board = pl.concat(runs).eval.backtest(
        "y", ["a", "b"], series=["run", "unique_id"], by="run", metrics="mae"
    )
    assert set(board["method"]) == {"two_way"}
    assert (~board["tied_with_best"]).sum() <= stats.binom.ppf(0.99, 100, 0.05)


def test_overlapping_origins_count_for_less():
    def method(*steps):
        one = ROWS.filter(cutoff=19)
        rows = pl.concat(one.with_columns(pl.col("cutoff", "ds") + later) for later in steps)
        return backtest(rows, history=None, metrics="mae", guard="quiet")["method"][0]

    assert (method(0, 4, 8, 12), method(0, 1, 2, 3)) == ("two_way", "shared_shocks")


def test_distributions_in_a_backtest():
    rows = ROWS.with_columns(draws=pl.concat_list("a", "b", "a-lo-80"))
    board = backtest(rows, predicted=[pe.samples("draws"), "b"])
    assert board.filter(metric="crps").select("model", "estimate").rows() == [
        ("draws", pytest.approx(rows.eval.crps("y", pe.samples("draws")).item()))
    ]
    given = pe.quantiles({0.1: "a-lo-80", 0.5: "a", 0.9: "a-hi-80"})
    assert backtest(metrics="wis")["estimate"][0] == pytest.approx(ROWS.eval.wis("y", given).item())


@pytest.mark.slow
def test_the_command_agrees(run):
    for name, frame in {"rows": ROWS, "history": HISTORY}.items():
        frame.with_columns((pl.col("^(ds|cutoff)$") + 19000).cast(pl.Date)).write_csv(
            f"{name}.csv", separator=";"
        )
    words = ["backtest", "rows.csv", "--actual", "y", "--history", "history.csv", "--season", 3]
    found, expected = json.loads(run(*words, "--format", "json").stdout), backtest()
    assert [row["estimate"] for row in found] == pytest.approx(expected["estimate"].to_list())
    assert "but the data cannot tell it from" in run(*words).stdout
    assert run(*words, "--by", "horizon").exit_code == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rows": pl.concat([ROWS, ROWS[:2]])}, '"cutoff" of 2 rows'),
        ({"history": pl.concat([HISTORY, HISTORY[:1]])}, "history repeats"),
        ({"rows": ROWS.with_columns(pl.col("cutoff") + 1)}, "not after its"),
        ({"rows": ROWS.drop("cutoff")}, "pass origin=None"),
        ({"history": HISTORY.cast({"ds": pl.Date})}, "of two kinds"),
        ({"history": HISTORY.with_columns(pl.col("unique_id").str.to_uppercase())}, "none of the"),
        ({"history": HISTORY.drop("y")}, "a column of history"),
        ({"history": None, "metrics": "mase"}, "needs history"),
        ({"rows": ROWS.drop("^a-.*$"), "metrics": "coverage"}, "needs intervals"),
        ({"reference": "c"}, "no model here"),
        (
            {
                "rows": ROWS.with_columns(
                    pl.col("ds") * 10 + pl.col("ds") % 3, pl.col("cutoff") * 10
                ),
                "history": None,
            },
            "not evenly",
        ),
    ],
)
def test_what_cannot_be_judged_is_refused(given, cause):
    with pytest.raises(pe.InputError, match=cause):
        backtest(**given)


@pytest.mark.parametrize("metric", ["mase", "rmsse"])
def test_a_scaled_error_must_beat_one(metric):
    """A constant for all series is far worse than the naive forecast, and no test."""
    rows = ROWS.with_columns(pl.col("y", "a", "b") + 1000 * pl.col("unique_id").rank("dense"))
    for scale, beats in [(0.5, False), (2, True)]:
        board = rows.eval.compare(
            "y", ["a", "b"], metric=metric, scale=scale, per="unique_id", guard="quiet"
        )
        assert board.select("naive", "beats_naive").rows() == [(1, beats)] * 2


def test_one_scale_for_both_gets_advice():
    with pytest.warns(pe.GuardWarning, match="scales both mase and rmsse"):
        ROWS.eval.score("y", "a", metrics=["mase", "rmsse"], scale="y")


@pytest.mark.parametrize("gap", [2, "2d"])
def test_folds_leave_a_gap(gap):
    frame = pl.DataFrame({"day": np.repeat(np.arange(12), 2)[::-1]}).cast(pl.Date)
    folds = frame.eval.folds(2, order_by="day", gap=gap).with_columns(day=11 - pl.col("row") // 2)
    days = folds.group_by("fold", "role").agg(pl.col("day").unique().sort()).sort("fold", "role")
    assert days["day"].to_list() == [[4, 5, 6, 7], [0, 1], [8, 9, 10, 11], [0, 1, 2, 3, 4, 5]]
    with pytest.raises(pe.InputError, match="nothing to train on"):
        frame.eval.folds(5, order_by="day", gap=gap)


def dated(frame, calendar):
    return frame.with_columns(
        CALENDARS[calendar](pl.col(c)).alias(c) for c in ("ds", "cutoff") if c in frame
    )


@pytest.mark.parametrize(
    ("calendar", "later"), [("quarters", "89d"), ("weeks", "6d"), ("working days", "0d")]
)
def test_neither_late_origins_nor_other_history_change_the_step(calendar, later):
    rows = dated(ROWS, calendar).with_columns(pl.col("cutoff").dt.offset_by(later))
    strays = {
        "unique_id": ["s00", "new", "new"],
        "ds": [dt.date(2050, 1, 15), dt.date(1970, 1, 3), dt.date(1970, 1, 4)],
    }
    history = pl.concat([dated(HISTORY, calendar), pl.DataFrame(strays).with_columns(y=1.0)])
    assert_frame_equal(backtest(rows, history, by="horizon"), backtest(by="horizon"))


def test_uneven_origins_that_do_not_overlap_are_enough():
    late = pl.when(unique_id="s03").then(1).otherwise(0) + pl.col("cutoff") ** 2 // 40
    rows = ROWS.with_columns(pl.col("ds", "cutoff") + late)
    assert rows.eval.backtest("y", metrics="mae")["flags"].to_list() == [[], []]


def test_a_series_that_is_flat_but_for_rounding_is_left_out():
    noise = pl.when(pl.col("ds") % 2 == 0).then(0.3).otherwise(0.1 + 0.2)
    history = HISTORY.with_columns(y=pl.when(unique_id="s01").then(noise).otherwise("y"))
    assert backtest(history=history, metrics="mase", guard="quiet")["n"].to_list() == [99, 99]


@pytest.mark.parametrize("metric", ["rmse", "wape"])
def test_units_of_one_row_are_pooled(metric):
    board = backtest(by="horizon", metrics=metric, allow="single_rows").sort("horizon", "model")
    steps = (pl.col("ds") - pl.col("cutoff")).alias("horizon")
    pooled = ROWS.eval.score("y", ["a", "b"], metrics=metric, by=steps)
    assert board["estimate"].to_list() == pytest.approx(pooled[metric].to_list())
    assert board["p_value"].count() == board.height


def test_the_ends_of_intervals_are_never_models():
    board = backtest(ROWS.with_columns(a=None), metrics="mae", guard="quiet")
    assert board.select("model", "flags").rows() == [("b", []), ("a", ["missing_values"])]
    with pytest.raises(pe.InputError, match='no column of numbers "a"'):
        backtest(ROWS.with_columns(a=pl.lit("failed")))
    with pytest.raises(pe.InputError, match="no interval in common"):
        backtest(ROWS.with_columns(**{"b-lo-90": pl.col("b") - 2, "b-hi-90": pl.col("b") + 2}))


def test_with_few_origins_many_models_get_bonferronis_correction():
    rows = ROWS.with_columns(c=pl.col("a") + 1, d=pl.col("b") - 0.3)
    board = backtest(rows, metrics="mae")[1:]
    expected = (6 * board["p_value"]).clip(0, 1)
    assert board["p_adjusted"].to_list() == pytest.approx(expected.to_list())


def test_one_time_from_each_origin_takes_its_step_from_the_other_origins():
    rows = pl.DataFrame({"unique_id": 1, "cutoff": range(0, 400, 2), "y": 0.0})
    rows = rows.with_columns(ds=pl.col("cutoff") + 6, a=pl.row_index() % 7 * 1.0)
    assert rows.eval.backtest("y", metrics="mae", by="horizon")["horizon"].to_list() == [3]


def test_history_on_another_scale_gets_advice_and_a_revised_one_does_not():
    with pytest.warns(pe.GuardWarning, match="history_differs"):
        board = backtest(history=HISTORY.with_columns(pl.col("y").log()), metrics="mase")
    assert board["flags"].to_list() == [["history_differs"]] * 2
    revised = backtest(history=HISTORY.with_columns(pl.col("y") * 1.05), metrics="mase")
    assert revised["flags"].to_list() == [[], []]


def test_a_selector_takes_the_ends_of_an_interval_for_no_models():
    board = backtest(predicted=pl.selectors.starts_with("a"), metrics="mae")
    assert board["model"].to_list() == ["a"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"by": "horizons"}, 'Did you mean "horizon"'),
        ({"series": pl.col("unique_id")}, "are names"),
        ({"train_df": HISTORY}, 'Did you mean "history"'),
        ({"predicted": HISTORY}, "not DataFrame"),
        ({"metrics": "mqloss"}, "quantile_loss"),
        ({"cutoff": "cutoff"}, "as origin"),
    ],
)
def test_slips_of_a_call_are_named(given, words):
    with pytest.raises(pe.InputError, match=words):
        backtest(**given)


@pytest.mark.slow
def test_the_leaderboard_is_drawn_from_python_and_from_a_shell(run, tmp_path):
    best = backtest(metrics="mase").row(0, named=True)
    chart = ROWS.eval.plot.backtest("y", history=HISTORY, season=3)
    assert f"mase {best['estimate']:.4g}" in chart.to_json()
    ROWS.write_csv("rows.csv")
    done = run("backtest", "rows.csv", "--actual", "y", "--plot", "board.svg")
    assert done.exit_code == 0 and "MAE (lower is better)" in (tmp_path / "board.svg").read_text()


def test_a_long_frame_may_name_its_models_in_any_column(run):
    long = ROWS.unpivot(["a", "b"], index=[*CASE, "y"], variable_name="method")
    expected = backtest(ROWS.select(*CASE, "y", "a", "b"), metrics="mae")
    assert_frame_equal(backtest(long, model="method", metrics="mae"), expected)
    with pytest.raises(pe.InputError, match="name that column as model"):
        backtest(long)
    long.write_csv("long.csv")
    done = run("backtest", "long.csv", "--actual", "y", "--model", "method", "--format", "json")
    assert json.loads(done.stdout)[0]["estimate"] == pytest.approx(expected["estimate"][0])


def test_a_pandas_index_counts_as_columns():
    rows = ROWS.to_pandas().set_index(CASE)
    history = HISTORY.to_pandas().set_index(CASE[:2])["y"]
    found = pe.on(rows).backtest("y", history=history, season=3, guard="quiet")
    assert_frame_equal(found, backtest(guard="quiet"))
    numbered = pe.on(ROWS.to_pandas().rename_axis("row"), lazy=True)
    assert set(numbered.backtest("y", guard="quiet").collect()["model"]) == {"a", "b"}
    assert numbered.mae("y", "a", by=pl.col("row") % 2).collect().height == 2


def test_the_chart_by_horizon_has_a_line_for_each_model_and_the_naive_rule():
    given = {"history": HISTORY, "season": 3, "by": "horizon"}
    board = ROWS.eval.backtest("y", metrics="mase", **given).sort("horizon", "model")
    naive, lines = (layer.data for layer in ROWS.eval.plot.backtest("y", **given).layer)
    assert lines.sort("horizon", "series")["estimate"].to_list() == pytest.approx(
        board["estimate"], 1e-5
    )
    assert naive["estimate"].to_list() == pytest.approx(board["naive"][::2], 1e-5)
