"""What drafted gate files catch, and whether a rehearsal foretells their false alarms.

python benchmarks/simulate_drafts.py [FOLDER]

It reads the flights from ../shared/reference. FOLDER may have Bikeshare.csv, from the package ISLP,
and txhousing.csv, from plotnine. What is absent is skipped.
"""

import os
import runpy
import sys
import tempfile
import warnings
from datetime import date
from pathlib import Path

import polars as pl
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold, cross_val_predict

import polars_eval as pe

warnings.simplefilter("ignore", pe.GuardWarning)
ROOT, c = Path(__file__).resolve().parents[1], pl.col
FLIGHTS = ROOT.parent / "shared/reference/data/flights.parquet"
FOLDER = Path(sys.argv[1] if sys.argv[1:] else ".").resolve()
os.chdir(tempfile.mkdtemp())


def logs():
    """Each with columns y, p and date; its `every`; and where rehearsal and real life start."""
    if FLIGHTS.exists():
        flights = pl.read_parquet(FLIGHTS).drop("faulty_score", "fault", "label_at")
        flights, ends = (
            flights.rename({"late": "y", "score": "p"}),
            (date(2013, 4, 1), date(2013, 7, 1)),
        )
        yield "Flights", flights, "1d", ends
        for column, value in [
            *(("origin", k) for k in ("EWR", "JFK", "LGA")),
            ("carrier", "B6"),
            ("carrier", "UA"),
        ]:
            yield f"Flights of {value}", flights.filter(c(column) == value), "1d", ends
    runpy.run_path(str(ROOT / "examples/deliveries.py"))
    rows = pl.read_parquet("deliveries.parquet").rename({"late": "y", "score": "p"})
    yield (
        "Deliveries",
        rows.filter(c("date") < date(2024, 5, 20)),
        "1d",
        (date(2024, 3, 1), date(2024, 4, 10)),
    )
    if (path := FOLDER / "Bikeshare.csv").exists():
        rows = pl.read_csv(path).rename({"bikers": "y"})
        features = ["hr", "day", "weekday", "workingday", "temp", "hum", "windspeed"]
        model, folds = (
            HistGradientBoostingRegressor(random_state=0),
            KFold(5, shuffle=True, random_state=0),
        )
        predicted = cross_val_predict(model, rows[features].to_numpy(), rows["y"], cv=folds)
        rows = rows.select("y", *features, p=predicted, date=(c("day") + 14974).cast(pl.Date))
        whole = rows.filter(c("date").is_between(date(2011, 1, 3), date(2011, 12, 25)))
        yield "Bicycles by week", whole, "1w", (date(2011, 6, 6), date(2011, 9, 5))
    if (path := FOLDER / "txhousing.csv").exists():
        rows = pl.read_csv(path, null_values="NA", infer_schema_length=None).with_columns(
            date=pl.date("year", "month", 1)
        )
        before = c("sales").shift(12).over("city") * 1.0
        rows = rows.select("date", "city", "listings", "year", y="sales", p=before).drop_nulls(
            ["y", "p"]
        )
        yield "House sales by month", rows, "1mo", (date(2005, 1, 1), date(2009, 1, 1))


def drafted(rows, every, before, rate):
    accepted = pe.on(rows.filter(c("date") < before))
    given = {"every": every, "false_alarm_rate": rate, "task": None, "overwrite": True}
    given["task"] = "regression" if rows["y"].n_unique() > 3 else None
    path = accepted.draft_gates("y", "p", time="date", **given)
    return path, accepted.baseline(path)


every_log = list(logs())
for name, rows, every, (first, _) in (log for log in every_log if " of " not in log[0]):
    found = pe.on(rows).rehearse(drafted(rows, every, first, 0.01)[0], since=first)
    print(f"{name}, of {found['windows'][0]}:", dict(found["fault", "failed"].rows()))
for rate in (0.01, 0.05):
    totals = []
    for name, rows, every, (first, second) in every_log:
        path, baseline = drafted(rows, every, first, rate)
        checks = pe.on(rows).gate(path, baseline=baseline, since=first).table.drop_nulls("window")
        windows = checks.group_by("window").agg(failed=(c("status") == "fail").any())
        parts = (windows.filter((c("window") >= second) == is_later) for is_later in (False, True))
        totals.append([figure for part in parts for figure in (part["failed"].sum(), part.height)])
        print(f"  {name}: rehearsed {{}} of {{}}, then {{}} of {{}}".format(*totals[-1]))
    early, rehearsed, late, later = map(sum, zip(*totals, strict=True))
    low, high = stats.poisson.interval(0.95, expected := early / rehearsed * later)
    print(
        f"At {rate:.0%}: {expected:.0f} foretold ({low:.0f} to {high:.0f}), {late} seen in {later}"
    )
