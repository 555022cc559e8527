"""How often intervals cover the truth, and how the leaderboard treats equal and unequal models.

python benchmarks/simulate_inference.py [RUNS]
"""

import math
import sys

import numpy as np
import polars as pl
from scipy import integrate, stats

import polars_eval as pe

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
SHIFT, CUTOFF = 1.5, 1.0
ERRORS = {
    "normal": (lambda rng, n: rng.normal(size=n), 1, math.sqrt(2 / math.pi)),
    "t(5)": (lambda rng, n: rng.standard_t(5, n), math.sqrt(5 / 3), 4 * 5**0.5 / (3 * math.pi)),
    "lognormal": (lambda rng, n: rng.lognormal(size=n), math.e, math.exp(0.5)),
}


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def coverage(case, frame, truths, **options):
    found = pe.on(frame).interval(
        "actual", "predicted", metrics=list(truths), by="run", guard="quiet", **options
    )
    for metric, truth in truths.items():
        own = found.filter(metric=metric)
        covered = ((own["lower"] <= truth) & (own["upper"] >= truth)).fill_null(False)
        flagged = own["flags"].list.len() > 0
        show(case, metric, f"{covered.mean():.1%}", f"{flagged.mean():.0%}")


def classification(n, rate):
    rng = np.random.default_rng(1)
    actual = rng.random(n * RUNS) < rate
    score = rng.normal(size=n * RUNS) + SHIFT * actual

    def called(cutoff):
        return rate * stats.norm.sf(cutoff - SHIFT), (1 - rate) * stats.norm.sf(cutoff)

    def precision(cutoff):
        return called(cutoff)[0] / sum(called(cutoff)) * stats.norm.pdf(cutoff - SHIFT)

    truths = {
        "roc_auc": stats.norm.cdf(SHIFT / 2**0.5),
        "average_precision": integrate.quad(precision, -8, 10)[0],
        "f_score": 2 * called(CUTOFF)[0] / (rate + sum(called(CUTOFF))),
    }
    frame = pl.DataFrame({"run": np.arange(n * RUNS) // n, "actual": actual, "predicted": score})
    coverage(f"n = {n:,}, {rate:.0%} positive", frame, truths, cutoff=CUTOFF)


def regression(n, law):
    draw, rmse, mae = ERRORS[law]
    errors = draw(np.random.default_rng(2), n * RUNS)
    frame = pl.DataFrame({"run": np.arange(n * RUNS) // n, "actual": 0.0, "predicted": errors})
    coverage(f"n = {n:,}, {law} errors", frame, {"rmse": rmse, "mae": mae})


def leaderboard(metric, n=1000, **design):
    """Ten equally good models that share half their noise, and one that is clearly worse."""
    rng, runs = np.random.default_rng(3), RUNS // 2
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
    show("Case", "Metric", "Covers", "Flagged")
    show(*["---"] * 4)
    for n, rate in [(1000, 0.3), (100, 0.3), (1000, 0.02)]:
        classification(n, rate)
    for n, law in [(1000, "normal"), (100, "normal"), (1000, "t(5)"), (1000, "lognormal")]:
        regression(n, law)
    print()
    show("Metric", "Test", "All 10 tied", "Worse one excluded", "Optimism removed")
    show(*["---"] * 5)
    for metric in ("roc_auc", "accuracy", "rmse"):
        leaderboard(metric)
    leaderboard("rmse", order_by="time")
    leaderboard("roc_auc", fold="fold")
