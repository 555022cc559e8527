"""How often a backtest tells equal models apart, and finds a worse one.

python benchmarks/simulate_backtests.py [RUNS]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

RUNS = int(sys.argv[1]) if sys.argv[1:] else 400
DATA = Path(__file__).parents[2] / "shared" / "reference" / "data"
HORIZON = 6


def forecasts(
    rng,
    origins,
    *,
    series=200,
    shared=0.2,
    apart=HORIZON,
    walk=False,
    lasting=0.0,
    more="",
    bias=0.0,
):
    """Of "a", "b", "worse" and any `more` like "a", each with shocks of its own at each time."""
    times = np.arange(origins)[:, None] * apart + np.arange(1, HORIZON + 1)

    def errors():
        common = rng.normal(size=times.max() + 1) * shared**0.5
        own = rng.normal(size=(series, times.max() + 1)) * (1 - shared) ** 0.5
        steps = (common + own)[:, times] * rng.lognormal(0, lasting, (series, 1, 1))
        return (steps.cumsum(2) if walk else steps).ravel() + bias

    columns = {
        "unique_id": np.repeat(np.arange(series), times.size),
        "ds": np.tile(times.ravel(), series),
        "cutoff": np.tile(np.repeat(times[:, 0] - 1, HORIZON), series),
    }
    columns |= {"y": 0.0, "a": errors(), "b": errors(), "worse": 1.1 * errors()}
    return pl.DataFrame(columns | {name: errors() for name in more})


def outcomes(make, models):
    """How often any two are told apart, the second is worse, and it is so on these dates."""
    runs = pl.concat(make(run).with_columns(run=run) for run in range(RUNS))
    runs = runs.select("run", "unique_id", "ds", "cutoff", "y", *models)
    board = pe.on(runs).backtest(
        "y", series=["run", "unique_id"], by="run", metrics="mae", guard="quiet"
    )
    found = board.group_by("run").agg(
        apart=~pl.col("tied_with_best").all(),
        second=~pl.col("tied_with_best").filter(pl.col("model") == models[1]).all(),
        here=~pl.col("tied_on_these_dates").filter(pl.col("model") == models[1]).all(),
    )
    return found.drop("run").mean().row(0, named=True)


def show(case, origins, **shape):
    def make(run):
        return forecasts(np.random.default_rng(run), origins, **shape)

    more = shape.get("more", "")
    equal, worse = outcomes(make, ["a", "b", *more]), outcomes(make, ["a", "worse", *more])
    rates = equal["apart"], worse["second"], worse["here"]
    print(f"| {case} | {origins} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


def swapped(rows, run):
    """Two real models that trade places at random, for whole series: equal, with real errors."""
    names = rows.select(pl.col("unique_id").unique().sort())
    names = names.with_columns(turn=np.random.default_rng(run).random(names.height) < 0.5)
    return rows.join(names, "unique_id").with_columns(
        a=pl.when("turn").then("ETS").otherwise("SES"),
        b=pl.when("turn").then("SES").otherwise("ETS"),
    )


if __name__ == "__main__":
    print("| Errors | Origins | Equal models told apart | 10% more error found | On these dates |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for count in (24, 12, 8, 5, 3, 2, 1):
        show("Shared shocks", count)
    for count in (24, 3, 1):
        show("Independent", count, shared=0)
    for count in (24, 5, 3, 1):
        show("Shared, and series that suit one model", count, lasting=0.3)
    for count in (48, 12, 5, 3, 1):
        show("Shared and adding up, origins a step apart", count, apart=1, walk=True, series=50)
    crowded = {"apart": 2, "series": 50, "more": "cde", "bias": 3}
    for count in (32, 9, 5, 3, 1):
        show("Shared, five biased models, origins two steps apart", count, **crowded)
    show("One series", 24, series=1)
    if DATA.exists():
        m3 = pl.read_parquet(DATA / "m3_backtest.parquet")
        found = outcomes(lambda run: swapped(m3, run), ["a", "b"])
        print(f"| M3, with two models swapped in half the series | 6 | {found['apart']:.1%} | | |")
