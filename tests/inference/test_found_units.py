"""Where no unit is named, one is found if rows err together, and only then."""

import json

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, cosine_p_value, needs_reference
from inference.test_one_design import METHODS, NOW, TABLES, call, noise
from polars.testing import assert_frame_equal
from scipy import special

import polars_eval as pe
from polars_eval.scoring import states

QUIET = {"guard": "quiet"}
START = np.datetime64("2024-01-01")


def log(days=40, rows=60, by_day=0.0, by_user=0.0, seed=0, first=0):
    """Two models whose errors share a shock for each day, or for each of 100 users."""
    rng, day = np.random.default_rng(seed), np.repeat(np.arange(days), rows)
    user, size = rng.integers(0, 100, len(day)), len(day)
    shock = by_day * rng.normal(size=days)[day] + by_user * rng.normal(size=100)[user]
    signal = rng.normal(size=size)
    return pl.DataFrame(
        {
            "date": START + first + day,
            "user_id": user,
            "colour": rng.choice(["red", "blue"], size),
            "y": rng.random(size) < special.expit(signal + shock - 1),
            "a": special.expit(signal - 1),
            "b": special.expit(signal - 0.8 + 0.3 * rng.normal(size=size)),
            "amount": 5 + shock + rng.normal(size=size),
        }
    )


def interval(frame, metrics=("log_loss", "f_score", "accuracy"), **more):
    given = {"metrics": metrics, "cutoff": 0.4, **QUIET, **more}
    return frame.eval.interval("y", ["a", "b"], **given).lazy().collect()


@pytest.mark.parametrize(("unit", "frame"), [("date", log(by_day=1)), ("user_id", log(by_user=1))])
def test_the_unit_that_is_found_gives_what_naming_it_does(unit, frame):
    metrics = ["log_loss", "roc_auc", "f_score"]
    found, named = interval(frame, metrics), interval(frame, metrics, cluster=unit)
    assert_frame_equal(found.drop("flags"), named.drop("flags"))
    assert set(found["unit"]) == {unit} and "found_unit" in found["flags"][0]
    assert set(interval(frame, cluster=False)["unit"]) == {"row"}


@pytest.mark.parametrize("name", TABLES)
def test_every_method_finds_the_unit_and_says_so_once(name):
    def copied(frame):
        return pl.concat([frame.with_columns(customer="case")] * 10)

    with pytest.warns(pe.GuardWarning) as said:
        found = call(name, copied, guard="warn")
    assert set(found["unit"]) == {"customer"}
    assert "".join(str(each.message) for each in said).count("(found_unit)") == 1
    assert noise(found) == pytest.approx(noise(call(name, copied, cluster="customer")))
    assert set(call(name, copied, cluster=False)["unit"]) == {"row"}


@pytest.mark.parametrize("name", [name for name in METHODS if name not in TABLES])
def test_charts_and_the_report_take_cluster_false(name, tmp_path):
    more = {"path": tmp_path / "report.html"} if name == "report" else {}
    assert call(name, cluster=False, **more) is not None


def test_features_and_the_order_of_rows_are_no_unit():
    frame = NOW.with_columns(
        date_of_birth=pl.lit(START) + pl.duration(days=(pl.col("a") * 300).cast(int)),
        decile=(pl.col("a") * 60).cast(int).cast(str),
        store_id=(pl.col("a") * 12).cast(int),
    )
    assert frame.sort("a").eval.interval("y", "a", metrics="log_loss")["unit"].item() == "row"


def test_each_group_has_its_own_unit():
    parts = [log(by_day=1), log(seed=2), log(by_user=1), log(days=3, rows=300, by_day=1)]
    frame = pl.concat(part.with_columns(g=i) for i, part in enumerate(parts))
    found = interval(frame.reverse(), by="g")
    assert_frame_equal(found.drop("g"), pl.concat(map(interval, parts)))
    assert found["unit"].gather_every(6).to_list() == ["date", "row", "user_id", "row"]
    with pytest.warns(pe.GuardWarning, match=r"1 of 4 groups.*those days only \(few_days\)"):
        frame.eval.interval("y", "a", by="g", metrics="brier")


@pytest.mark.parametrize(
    "weight", [{}, {"weight": "w"}, {"weight": "w", "weight_kind": "frequency"}]
)
def test_a_stream_gives_the_answer_of_its_rows_and_is_read_once(
    weight, monkeypatch, counting_source
):
    monkeypatch.setattr(states, "BATCH", 40_000)
    parts = [log(by_day=1), log(seed=2), log(by_user=1), log(days=3, rows=300)]
    frame = pl.concat(part.with_columns(g=i) for i, part in enumerate(parts))
    frame = frame.with_columns(
        pl.when(pl.row_index() % 9 > 0).then("user_id"),
        pl.when(pl.row_index() % 50 > 0).then("a"),
        w=pl.row_index() % 3,
    )
    given = {"by": "g", "missing": "drop", **weight}
    lazy, reads = counting_source(frame)
    assert_frame_equal(interval(lazy, **given), interval(frame, **given), rel_tol=1e-5)
    assert len(reads) == 1


def test_a_difference_alone_can_show_the_unit():
    frame, shocks = log(), np.random.default_rng(1).normal(0, 0.02, 40).repeat(60)
    frame = frame.select("date", id=pl.row_index(), y=0.0, a="amount", b=pl.col("amount") + shocks)
    long = frame.unpivot(["a", "b"], index=["date", "id", "y"], variable_name="model").reverse()
    boards = frame.eval.compare("y", ["a", "b"], **QUIET), long.eval.compare("y", "value", **QUIET)
    assert_frame_equal(*boards)
    assert set(boards[0]["unit"]) == {"date"}


@pytest.mark.parametrize("design", [{}, {"cluster": "date"}, {"order_by": "date"}])
def test_days_are_taken_to_resemble_their_neighbours(design):
    frame = log(days=64, by_day=1).with_columns(other=pl.col("amount").reverse())
    shifted = frame.with_columns(pl.col("other") + 0.2)
    board = shifted.eval.compare(
        predicted=["amount", "other"], metric="mean_loss", **design, **QUIET
    )
    means = shifted.group_by("date").agg((pl.col("amount") - pl.col("other")).mean()).sort("date")
    assert board["p_value"][1] == pytest.approx(cosine_p_value(means["amount"].to_numpy(), 6))


@pytest.mark.parametrize("name", ["date", "flown", "created_at"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_finds_the_unit_too(run, name, suffix):
    frame = log(by_day=1).rename({"date": name}).with_columns(pl.col(name).cast(pl.Datetime("ms")))
    getattr(frame, f"write_{suffix}")(f"log.{suffix}")
    words = ["compare", f"log.{suffix}", "--actual", "y", "--predicted", "a", "--predicted", "b"]
    words += ["--metric", "brier", "--format", "json"]
    for more, design in [([], {}), (["--no-cluster"], {"cluster": False})]:
        board = frame.eval.compare("y", ["a", "b"], metric="brier", **design, **QUIET)
        found = json.loads(run(*words, *more).stdout)[1]
        assert (found["unit"], found["p_value"]) == (
            board["unit"][1],
            pytest.approx(board["p_value"][1]),
        )


@pytest.mark.slow
def test_one_night_is_held_to_how_the_days_of_its_reference_vary(tmp_path):
    before, inputs = log(days=60, rows=300, by_day=0.5), {"actual": "y", "predicted": "a"}
    gates = [{"metric": "mean_loss", "max_worsening": 0}, {"drift": "amount"}]
    spec = {"predicted": "amount", "allow": "found_unit", "gate": gates}
    before.eval.baseline(spec).save(tmp_path / "baseline.json")

    def alarms(night, **design):
        given = {"reference": before, **design, **QUIET}
        drifted = night.eval.drift(columns="amount", **given)["drifted"].item()
        verdict = night.eval.gate(spec | design, baseline=tmp_path / "baseline.json")
        return drifted, not verdict.passed

    nights = log(days=30, rows=300, by_day=0.5, seed=1, first=60).partition_by("date")
    assert (np.sum([alarms(night) for night in nights], 0) <= 4).all()
    assert (np.sum([alarms(night, cluster=False) for night in nights], 0) >= 15).all()
    assert alarms(nights[0].with_columns(pl.col("amount") + 3)) == (True, True)
    turned = nights[0].with_columns(
        pl.when(colour="red").then(1 - pl.col("a")).otherwise("a").alias("a")
    )
    given = {"reference": before, "features": "colour", "metric": "log_loss", **QUIET}
    why = turned.eval.explain_change(**inputs, **given)
    assert why["segment", "cause", "unit"].row(0) == ("colour = 'red'", "within", "date")


def test_a_gate_that_asks_for_confidence_bounds_under_the_unit():
    frame = log(by_day=1)
    ends = (
        frame.eval.interval("y", "a", metrics="brier", level=0.9, **design, **QUIET)["upper"].item()
        for design in ({"cluster": False}, {})
    )
    gate = {"metric": "brier", "max": np.mean([*ends]), "confidence": 0.95}
    spec = {"actual": "y", "predicted": "a", "gate": [gate]}
    assert not frame.eval.gate(spec).passed
    assert frame.eval.gate({**spec, "cluster": False}).passed


@needs_reference
def test_sixty_days_of_flights_are_covered():
    flights = pl.read_parquet(REFERENCE / "data/flights.parquet").filter(origin="LGA")
    flights = flights.drop_nulls("late").select("date", "late", "score")
    days = flights.select(pl.col("date").unique().sort())
    drawn = pl.concat(days.sample(60, seed=run).with_columns(run=run) for run in range(60))
    found = drawn.join(flights, "date").eval.interval(
        "late", "score", metrics="log_loss", by="run", **QUIET
    )
    truth = flights.eval.log_loss("late", "score").item()
    assert found.select(pl.lit(truth).is_between("lower", "upper").mean()).item() >= 0.9


def test_an_expression_that_reads_the_date_leaves_it_a_candidate():
    frame, half = log(by_day=1), (pl.col("date").dt.day() % 2).alias("half")
    expected = interval(frame.with_columns(half), by="half")
    assert_frame_equal(interval(frame, by=half), expected)
    assert set(expected["unit"]) == {"date"}


@pytest.mark.parametrize("dtype", [pl.Datetime, pl.String])
def test_two_frames_may_hold_their_dates_in_different_types(dtype):
    old, new = log(by_day=1), log(by_day=1, seed=1, first=40)
    expected = new.eval.drift(reference=old, columns="amount", **QUIET)
    found = new.eval.drift(reference=old.cast({"date": dtype}), columns="amount", **QUIET)
    assert_frame_equal(found, expected)
    assert found["unit"].item() == "date"


def test_float_ids_and_dates_of_no_certain_order_are_units():
    users, days = log(by_user=1), log(by_day=1)
    assert_frame_equal(interval(users.cast({"user_id": float})), interval(users))
    text = days.with_columns(pl.col("date").dt.to_string("%m/%d/%Y 08:00"))
    assert set(interval(text)["unit"]) == set(interval(text.lazy())["unit"]) == {"date"}


def _with_guests(none, customers):
    """Half of the rows have no customer. They are those with the outcome, as with a claim's id."""
    rng, rows = np.random.default_rng(0), 4000
    customer = rng.integers(1, 201, rows) if customers else np.arange(1, rows + 1)
    error = rng.normal(size=rows) + rng.normal(size=rows + 1)[customer] * customers
    is_guest = np.arange(rows) % 2 == 0
    ids = pl.Series(customer).cast(pl.Series([none]).dtype)
    frame = pl.DataFrame({"y": error + 3 * is_guest, "p": 0.0, "q": 0.1, "customer_id": ids})
    return [
        frame.with_columns(customer_id=pl.when(~pl.lit(is_guest)).then(ids).otherwise(pl.lit(each)))
        for each in (none, None)
    ]


@pytest.mark.parametrize("customers", [False, True])
@pytest.mark.parametrize("none", [0, -1.0, "Unknown", ""])
def test_an_id_that_means_none_is_as_good_as_null(none, customers):
    analyses = [
        lambda rows: rows.eval.interval("y", "p", metrics="mae", guard="quiet"),
        lambda rows: rows.lazy().eval.interval("y", "p", metrics="mae", guard="quiet"),
        lambda rows: rows.eval.compare("y", ["p", "q"], guard="quiet"),
        lambda rows: rows[:2000].eval.drift(reference=rows[2000:], columns="y", guard="quiet"),
    ]
    for analysis in analyses:
        found, right = (analysis(rows).lazy().collect() for rows in _with_guests(none, customers))
        assert_frame_equal(found, right)
        assert found["unit"][0] == ("customer_id" if customers else "row")


def test_ids_that_are_numbered_from_0_keep_their_first():
    rng, store = np.random.default_rng(1), np.repeat(np.arange(30), [120, *[40] * 29])
    rows = pl.DataFrame({"store": store, "y": rng.normal(size=30)[store], "p": 0.0})
    found, right = (
        rows.eval.interval("y", "p", metrics="mae", guard="quiet", **given).drop("flags")
        for given in ({}, {"cluster": "store"})
    )
    assert_frame_equal(found, right)


@pytest.mark.parametrize("shift", [-1000, -50])
def test_ids_below_0_are_ids(shift):
    rng = np.random.default_rng(0)
    user = rng.integers(1, 101, 2000)
    rows = pl.DataFrame({"y": 2 * rng.normal(size=101)[user] + rng.normal(size=2000), "p": 0.0})
    found, right = (
        rows.with_columns(user_id=ids).eval.interval("y", "p", metrics="mae", **QUIET)
        for ids in (user + shift, user)
    )
    assert_frame_equal(found, right)


def test_a_placeholder_counts_on_the_smaller_side_and_in_a_column_named_id():
    zeros, nulls = _with_guests(0, customers=False)
    reference = nulls.drop_nulls().with_columns(pl.col("customer_id") + 4000)
    assert zeros[:1000].eval.drift(reference=reference, columns="y", **QUIET)["drifted"].item()
    found, right = (
        rows.rename({"customer_id": "id"}).eval.compare("y", ["p", "q"], **QUIET)
        for rows in (zeros, nulls)
    )
    assert_frame_equal(found, right)


def test_ids_that_are_nan_hide_no_placeholder():
    zeros, nulls = _with_guests(0.0, customers=False)
    ids = pl.when(pl.row_index() % 4 == 1).then(float("nan")).otherwise("customer_id")
    found, right = (
        rows.with_columns(customer_id=ids).eval.interval("y", "p", metrics="mae", **QUIET)
        for rows in (zeros, nulls)
    )
    assert_frame_equal(found, right)


def test_a_repeated_id_is_the_unit_though_it_is_a_date_in_text():
    rng, day = np.random.default_rng(0), np.repeat(np.arange(4), 100)
    rows = pl.DataFrame({"y": rng.normal(size=400) + rng.normal(size=4)[day], "p": 0.0, "q": 0.2})
    text = pl.Series([f"2024-01-0{each + 1}" for each in day])
    found, right = (
        rows.with_columns(text.alias(name)).eval.compare("y", ["p", "q"], id=name, **QUIET)
        for name in ("date", "case")
    )
    assert set(found["unit"]) == {"date"}
    assert_frame_equal(found.drop("unit"), right.drop("unit"))
