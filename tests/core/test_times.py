"""Times as people save them, and the calendars of backtests."""

import datetime as dt

import polars as pl
import pytest

import polars_eval as pe
from polars_eval.core.times import read_times

MARCH = dt.date(2025, 3, 13)


@pytest.mark.parametrize(
    ("saved", "meant"),
    [
        *(
            (each, MARCH)
            for each in [
                "13.03.2025",
                "3/13/2025",
                "13 Mar 2025",
                "March 13, 2025",
                "2025/3/13",
                20250313,
            ]
        ),
        *(
            (each, dt.date(2023, 4, 1))
            for each in ["2023Q2", "Q2 2023", "2023-04", "Apr 2023", "2023 Apr", "2023M04", 202304]
        ),
        ("13.03.2025 14:30", dt.datetime(2025, 3, 13, 14, 30)),
        ("3/13/2025 2:30 PM", dt.datetime(2025, 3, 13, 14, 30)),
        ("2023-W06", dt.date(2023, 2, 6)),
        ("2017", dt.date(2017, 1, 1)),
        (17, 17),
    ],
)
def test_what_has_one_reading_is_read(saved, meant):
    assert read_times(pl.Series("t", [saved]), "time", local=True).item() == meant


@pytest.mark.parametrize("saved", ["01/02/2025", "13/03/25", "soon"])
def test_what_has_two_or_none_names_the_option(saved):
    with pytest.raises(pe.InputError, match="date_format"):
        read_times(pl.Series("t", [saved]), "time", local=True)


def test_date_format_settles_order_by():
    rows = pl.DataFrame(
        {"t": ["01/02/2024", "02/01/2024", "03/03/2024"], "y": [1.0, 2.0, 8.0], "p": 0.0}
    )
    with pytest.raises(pe.InputError, match="date_format"):
        rows.eval.mase("y", "p", order_by="t")
    for form, scale in [("%d/%m/%Y", 4.0), ("%m/%d/%Y", 3.5)]:
        given = {"order_by": "t", "date_format": form}
        assert rows.eval.mase("y", "p", **given).item() == pytest.approx(11 / 3 / scale)
        assert rows.eval.score("y", "p", metrics="mase", **given)["mase"][0] == pytest.approx(
            11 / 3 / scale
        )


WEEKDAYS = [d for i in range(70) if (d := dt.date(2024, 1, 1) + dt.timedelta(i)).weekday() < 5]


@pytest.mark.parametrize(
    ("times", "season"),
    [
        ([f"{year}Q{quarter}" for year in range(2015, 2025) for quarter in range(1, 5)], 4),
        ([100 * year + month for year in range(2019, 2025) for month in range(1, 13)], 12),
        ([10 * year + quarter for year in range(2015, 2025) for quarter in range(1, 5)], 4),
        (WEEKDAYS, 5),
        (
            [
                dt.datetime.combine(day, dt.time(hour))
                for day in WEEKDAYS[:15]
                for hour in range(9, 17)
            ],
            8,
        ),
    ],
)
def test_a_calendar_is_not_taken_for_gaps(times, season):
    y = [10.0 * (i % season) + 6 * (i // season) for i in range(len(times))]
    history = pl.DataFrame({"unique_id": "a", "ds": times, "y": y})
    rows = history[-10:-7].with_columns(cutoff=pl.lit(times[-11]), ets=pl.col("y") + 3)
    board = rows.eval.backtest("y", history=history, season=season, metrics="mase", guard="quiet")
    assert board["estimate"][0] == 0.5


@pytest.mark.parametrize(
    "times", [WEEKDAYS[4:10], [dt.date(2024, month, 1) for month in (2, 3, 4)]]
)
def test_origins_show_the_calendar_where_there_is_no_history(times):
    rows = pl.DataFrame({"unique_id": "a", "ds": times[1:], "cutoff": times[0], "y": 1.0, "m": 2.0})
    board = rows.eval.backtest("y", metrics="mae", by="horizon", guard="quiet")
    assert board["horizon"].to_list() == list(range(1, len(times)))


@pytest.mark.parametrize(
    "names",
    [
        ("TimeGPT", "TimeGPT-q-10", "TimeGPT-q-90"),
        ("NHITS_ql0.5", "NHITS_ql0.1", "NHITS_ql0.9"),
        ("yhat", "yhat_lower", "yhat_upper"),
    ],
)
def test_quantiles_and_ends_are_no_models(names):
    rows = pl.DataFrame({"unique_id": "a", "ds": range(1, 6), "cutoff": 0, "y": range(5)})
    rows = rows.with_columns(**dict(zip(names, [2.0, 0.5, 3.5], strict=True)))
    board = rows.eval.backtest("y", guard="quiet")
    assert set(board["model"]) == {names[0].removesuffix("_ql0.5")}
    assert board.filter(metric="coverage")["estimate"].to_list() == [0.6] * (names[0] != "yhat")


def test_the_parts_of_a_forecast_are_no_models():
    rows = pl.DataFrame({"unique_id": "a", "ds": range(1, 6), "cutoff": 0, "y": range(5)})
    parts = [part + end for part in ("yhat", "trend", "weekly") for end in ("", "_lower", "_upper")]
    rows = rows.with_columns(**dict.fromkeys([*parts, "D", "D-loc", "D-scale"], 1.0))
    assert set(rows.eval.backtest("y", guard="quiet")["model"]) == {"yhat", "D"}
