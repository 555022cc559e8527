"""How intervals and tests do on real data when the call names no unit.

python benchmarks/simulate_units.py [RUNS] [WORDS...]    only the parts named by any of WORDS
"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

RUNS = int(sys.argv[1]) if sys.argv[1:] else 400
DATA = Path(__file__).parents[2] / "shared" / "reference" / "data"
QUIET = {"guard": "quiet"}
EVERY = pl.read_parquet(DATA / "flights.parquet").drop_nulls("late")
FLIGHTS = EVERY.filter(pl.col("date").dt.month() > 1).drop("faulty_score", "fault")
LGA = FLIGHTS.filter(origin="LGA").select("date", "label_at", "late", "score")
M3 = pl.read_parquet(DATA / "m3_backtest.parquet").select("unique_id", "ds", "y", "ETS", "SES")
ROWS = {"Found": {}, "`cluster=False`": {"cluster": False}}


def show(*cells):
    texts = (f"{cell:.1%}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def head(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


def drawn(frame, unit, count, runs, *, replace=False):
    """Each run has `count` whole units, with a random `turn` for each."""
    rng, frame = np.random.default_rng(0), frame.with_columns(drawn=unit)
    units = frame["drawn"].unique().sort()
    picks = np.concatenate([rng.choice(len(units), count, replace) for _ in range(runs)])
    table = units.gather(picks).to_frame().with_columns(run=pl.row_index() // count)
    table = table.with_columns(turn=rng.random(len(picks)) < 0.5, copy=pl.row_index())
    return table.join(frame, "drawn", maintain_order="left").drop("drawn")


def samples():
    week = pl.col("date").dt.truncate("1w")
    inputs = ("late", "score"), ["roc_auc", "log_loss"]
    for name, unit, count in [
        ("60 days", "date", 60),
        ("9 weeks", week, 9),
        ("10 days", "date", 10),
    ]:
        yield f"Flights, {name}", LGA, drawn(LGA, unit, count, RUNS), *inputs
    series = drawn(M3, "unique_id", 60, RUNS, replace=True).with_columns(unique_id="copy")
    yield "M3, 60 series", M3, series, ("y", "ETS"), ["smape", "mae", "rmse"]


def coverage():
    head("Sample", "Metric", *(f"Covers, {name}" for name in ROWS))
    for name, whole, runs, inputs, metrics in samples():
        truths = pe.on(whole).score(*inputs, metrics=metrics, **QUIET)
        given = {"metrics": metrics, "by": "run", **QUIET}
        both = [pe.on(runs).interval(*inputs, **given, **design) for design in ROWS.values()]
        for metric in metrics:
            covers = pl.lit(truths[metric][0]).is_between("lower", "upper").fill_null(False).mean()
            show(name, metric, *(each.filter(metric=metric).select(covers).item() for each in both))


def equal_models():
    """Two real models trade places in a random half of the units, which makes them equal."""
    head("Equal models", *(f"Told apart, {name}" for name in ROWS))
    lga, week = (
        LGA.with_columns(other=pl.col("score") * 1.3 / (1 + 0.3 * pl.col("score"))),
        pl.col("date").dt.truncate("1w"),
    )
    series = drawn(M3, "unique_id", 60, RUNS, replace=True).with_columns(unique_id="copy")
    for name, runs, actual, models, metric in [
        ("Flights, 60 days", drawn(lga, "date", 60, RUNS), "late", ("score", "other"), "log_loss"),
        ("Flights, 9 weeks", drawn(lga, week, 9, RUNS), "late", ("score", "other"), "log_loss"),
        ("M3, 60 series", series, "y", ("ETS", "SES"), "smape"),
    ]:
        a, b = (pl.when("turn").then(x).otherwise(y) for x, y in (models, models[::-1]))
        frame, given = pe.on(runs.with_columns(a=a, b=b)), {"metric": metric, "by": "run", **QUIET}
        boards = (frame.compare(actual, ["a", "b"], **given, **design) for design in ROWS.values())
        show(name, *((~board["tied_with_best"]).sum() / RUNS for board in boards))


def findings(now, before, **given):
    inputs, searched = ("late", "score"), {"features": ["a", "b"], "metric": "log_loss", **given}
    # With the overall rate as its prediction, a model is calibrated over all the days.
    flat = pe.on(now.with_columns(score=FLIGHTS["late"].mean() + (pl.col("a") - 2) * 1e-6))
    frame = pe.on(now)
    return (
        (frame.gaps(*inputs, across="a", metrics="log_loss", **given)["p_adjusted"] <= 0.05).any(),
        frame.weak_segments(*inputs, **searched)["segment"].count() > 0,
        frame.explain_change(*inputs, reference=before, **searched)["cause"].count() > 0,
        (flat.calibration(*inputs, **given)["p_value"] <= 0.05).any(),
        frame.drift(reference=before, columns=["score", "hour", "visib"], **given)["drifted"].any(),
    )


def nothing_to_find():
    """Random days are dealt random features, and are set against other random days."""
    head("Nothing to find", "gaps", "weak_segments", "explain_change", "calibration", "drift")
    days = FLIGHTS.select(pl.col("date").unique().sort())
    for count in (60, 15):
        found = {name: [] for name in ROWS}
        for run in range(RUNS // 4):
            rng = np.random.default_rng(run)
            dealt = days.with_columns(**{k: rng.integers(0, 5, days.height) for k in "ab"})
            dealt = dealt[rng.permutation(days.height)]
            rows = FLIGHTS.sample(fraction=0.3, seed=run)
            now, before = rows.join(dealt[:count], "date"), rows.join(dealt[-60:], "date")
            for name, design in ROWS.items():
                found[name].append(findings(now, before, **design, **QUIET))
        for name, each in found.items():
            show(f"{count} days, {name}", *np.mean(each, 0).tolist())


def one_night():
    """Each of many nights, untouched and broken, against 60 other days."""
    head("One night against 60 days", "drift", "explain_change", "A gate on AUC", "One on drift")
    days, inputs = FLIGHTS["date"].unique().sort(), {"actual": "late", "predicted": "score"}
    gates = [{"metric": "roc_auc", "max_worsening": 0}, {"drift": "score"}]
    specs = [{**inputs, "allow": ["found_unit"], "gate": [gate]} for gate in gates]
    turned = pl.when(carrier="UA").then(1 - pl.col("score")).otherwise("score")
    nights = {
        "Untouched": pl.col("hour"),
        "`hour` is all 0": pl.col("hour") * 0,
        "One carrier's scores are inverted": turned.alias("score"),
    }
    found = {name: [] for name in nights}
    for run in range(RUNS // 4):
        picked = days.shuffle(seed=run)
        before = FLIGHTS.join(picked[:60].to_frame(), "date")
        baselines = [pe.on(before).baseline(spec) for spec in specs]
        given = {"reference": before, **QUIET}
        for name, change in nights.items():
            night = pe.on(FLIGHTS.filter(date=picked[60]).with_columns(change))
            why = night.explain_change(**inputs, features="carrier", metric="log_loss", **given)
            drifted = night.drift(columns=["score", "hour", "carrier"], **given)["drifted"].any()
            failed = (
                not night.gate(s, baseline=b).passed for s, b in zip(specs, baselines, strict=True)
            )
            found[name].append((drifted, why["cause"].count() > 0, *failed))
    for name, each in found.items():
        show(name, *np.mean(each, 0).tolist())


def independent_rows():
    head("Independent rows", "Wider by")
    loans = pl.read_csv(DATA / "lending_club_oof.csv").filter(model="logistic")
    flights, dates = FLIGHTS.drop("date", "label_at"), FLIGHTS["date"]
    cases = {"Loans": lambda run: loans.sample(2000, seed=run).rename({"actual": "late"})}
    for column in ("score", "late", "dest", "hour"):
        cases[f"Flights without dates, sorted by `{column}`"] = lambda run, column=column: (
            flights.sample(5000, seed=run).sort(column)
        )
    cases["Flights with an unrelated date and id"] = lambda run: flights.sample(
        5000, seed=run
    ).with_columns(date=dates.sample(5000, seed=run + 1), user=pl.row_index() // 10)
    for name, make in cases.items():
        runs = pe.on(pl.concat(make(run).with_columns(run=run) for run in range(RUNS // 2)))
        given = {"metrics": ["roc_auc", "log_loss"], "by": "run", **QUIET}
        found, plain = (runs.interval("late", "score", **given, **each) for each in ROWS.values())
        show(
            name, ((found["upper"] - found["lower"]) / (plain["upper"] - plain["lower"])).mean() - 1
        )


def cost():
    head("2M rows of 50 columns", "The search adds, ms")
    rng, size = np.random.default_rng(0), 2_000_000
    frame = pl.DataFrame({f"x{i}": rng.normal(size=size) for i in range(47)})
    candidates = {
        "id": np.arange(size),
        "user_id": rng.integers(0, 200_000, size),
        "date": np.datetime64("2024-01-01") + rng.integers(0, 365, size),
    }
    for name, rows in [
        ("No candidate", frame),
        ("Two ids and a date", frame.with_columns(**candidates)),
    ]:
        times = []
        for design in [*ROWS.values()] * 3:
            start = time.perf_counter()
            pe.on(rows).interval("x0", "x1", metrics="rmse", **design, **QUIET)
            times.append(time.perf_counter() - start)
        show(name, round(1000 * (min(times[::2]) - min(times[1::2]))))


if __name__ == "__main__":
    for part in (coverage, equal_models, nothing_to_find, one_night, independent_rows, cost):
        if any(word in part.__name__ for word in sys.argv[2:] or [""]):
            part()
