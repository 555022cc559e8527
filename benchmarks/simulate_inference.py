"""How often intervals cover the truth on real data, and how the leaderboard treats equal models.

python benchmarks/simulate_inference.py [RUNS]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import polars_eval as pe

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
SHIFT, CUTOFF = 1.5, 1.0
DATA = Path(__file__).parents[2] / "shared" / "reference" / "data"


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def coverage(case, frame, unit, count, inputs, metrics, **design):
    """Each run draws `count` whole units from the data, whose own value is then the truth."""
    units = frame[unit].unique().sort().sample(count * RUNS, with_replacement=True, seed=0)
    drawn = units.to_frame().with_columns(unit=pl.row_index(), run=pl.row_index() // count)
    given = {"metrics": metrics, "guard": "quiet"}
    truths = pe.on(frame).score(*inputs, per=unit if "per" in design else None, **given)
    found = pe.on(drawn.join(frame, unit)).interval(*inputs, by="run", **given, **design)
    for metric in metrics:
        own, truth = found.filter(metric=metric), truths[metric][0]
        covered = ((own["lower"] <= truth) & (own["upper"] >= truth)).fill_null(False)
        flagged = own["flags"].list.len() > 0
        show(case, metric, f"{covered.mean():.1%}", f"{flagged.mean():.0%}")


def real_data():
    flights = pl.read_parquet(DATA / "flights.parquet").filter(origin="LGA").drop_nulls("late")
    days = flights.select("date", "late", "score"), "date", 60, ("late", "score")
    coverage("60 days of flights, `cluster`", *days, ["roc_auc", "log_loss"], cluster="unit")
    loans = pl.read_csv(DATA / "lending_club_oof.csv").filter(model="logistic")
    metrics = ["roc_auc", "average_precision", "log_loss"]
    coverage("2,000 loans, 5% bad", loans, "id", 2000, ("actual", "score"), metrics)
    m3 = pl.read_parquet(DATA / "m3_backtest.parquet")
    series = m3[:, :5], "unique_id", 60, ("y", m3.columns[4])
    coverage("60 M3 series, `per`", *series, ["smape", "mae"], per="unit")
    coverage("60 M3 series, `cluster`", *series, ["wape", "rmse"], cluster="unit")


def leaderboard(metric, n=1000, **design):
    """Ten equally good models that share half their noise, and one that is clearly worse."""
    rng, runs = np.random.default_rng(3), RUNS
    size = n * runs
    positive = rng.random(size) < 0.3
    shared = rng.normal(size=size)
    noise = [(shared + rng.normal(size=size)) / 2**0.5 for _ in range(11)]
    if metric == "rmse":
        actual, truth = 3 * rng.normal(size=size), 1.0
        scores = [actual + each * (1.2 if i == 10 else 1) for i, each in enumerate(noise)]
    else:
        actual = positive
        scores = [each + actual * (0.9 if i == 10 else SHIFT) for i, each in enumerate(noise)]
        truth = stats.norm.cdf(SHIFT / 2**0.5)
    if metric == "accuracy":
        scores = [score >= CUTOFF for score in scores]
        truth = 0.3 * stats.norm.sf(CUTOFF - SHIFT) + 0.7 * stats.norm.cdf(CUTOFF)
    models = {f"m{i}": score for i, score in enumerate(scores)}
    row = np.arange(size)
    frame = pl.DataFrame({"run": row // n, "time": row, "fold": row % 5, "y": actual, **models})
    options = {"metric": metric, "by": "run", "guard": "quiet", **design}
    equal = pe.on(frame).compare("y", list(models)[:10], **options)
    mixed = pe.on(frame).compare("y", list(models), **options)
    all_tied = equal.group_by("run").agg(pl.col("tied_with_best").all())["tied_with_best"].mean()
    excluded = 1 - mixed.filter(model="m10")["tied_with_best"].mean()
    winners = equal.drop_nulls("selection_corrected")
    left = (winners["selection_corrected"].mean() - truth) / (winners["estimate"].mean() - truth)
    show(metric, equal["method"][0], f"{all_tied:.1%}", f"{excluded:.1%}", f"{1 - abs(left):.0%}")


if __name__ == "__main__":
    if DATA.is_dir():
        show("Sample", "Metric", "Covers", "Flagged")
        show(*["---"] * 4)
        real_data()
        print()
    show("Metric", "Test", "All 10 tied", "Worse one excluded", "Optimism removed")
    show(*["---"] * 5)
    for metric in ("roc_auc", "accuracy", "rmse"):
        leaderboard(metric)
    leaderboard("rmse", order_by="time")
    leaderboard("roc_auc", fold="fold")
