"""How often the analyses of segments find what was planted, and what was not.

python benchmarks/simulate_segments.py [RUNS]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

RUNS = int(sys.argv[1]) if sys.argv[1:] else 300
FLIGHTS = Path(__file__).parents[2] / "shared" / "reference" / "data" / "flights.parquet"
FEATURES = [f"f{i}" for i in range(8)]
METRICS = {
    "accuracy": ("y", "called"),
    "roc_auc": ("y", "score"),
    "rmse": ("zero", "error"),
    "mae": ("zero", "skewed"),
}


def sample(seed, *, planted=False, clustered=False, rows=5000):
    """Ten rows of a cluster share half of their features, and much of their noise."""
    rng = np.random.default_rng(seed)
    cluster = np.arange(rows) // (10 if clustered else 1)

    def normal():
        return (rng.normal(size=rows) + rng.normal(size=rows)[cluster]) / 2**0.5

    codes = [rng.integers(0, 5, rows)[cluster if i % 2 else slice(None)] for i in range(8)]
    wrong = normal() > np.where(planted & (codes[0] == 1) & (codes[2] == 3), 0.5244, 1.2816)
    y = normal() > 0.5
    return pl.DataFrame(
        {
            **{name: np.array([*"abcde"])[own] for name, own in zip(FEATURES, codes, strict=True)},
            "cluster": cluster,
            "group": rng.integers(0, 10, rows)[cluster],
            "zero": 0.0,
            "y": y,
            "called": y ^ wrong,
            "score": y + normal(),
            "error": normal(),
            "skewed": np.exp(normal()),
        }
    )


def false_findings(frame, earlier, inputs, metric, features, across, **given):
    given["guard"] = "quiet"
    searched = {"features": features, "metric": metric, **given}
    gaps = pe.on(frame).gaps(*inputs, across=across, metrics=metric, **given)
    change = pe.on(frame).explain_change(*inputs, reference=earlier, **searched)
    weak = pe.on(frame).weak_segments(*inputs, **searched)
    spec = {"actual": inputs[0], "predicted": inputs[1], "across": across}
    spec |= {"cluster": given["cluster"]} if given.get("cluster") else {}
    gate = pe.on(frame).gate({**spec, "gate": [{"metric": metric, "max_gap": 0}]})
    differs, has_cause = (gaps["p_adjusted"] <= 0.05).any(), change["cause"].count() > 0
    return weak["segment"].count() > 0, has_cause, differs, "above_max_gap" in gate.table["reason"]


def simulated(metric, clustered):
    for run in range(RUNS):
        frame, earlier = (sample(2 * run + i, clustered=clustered) for i in (0, 1))
        cluster = "cluster" if clustered else None
        yield false_findings(
            frame, earlier, METRICS[metric], metric, FEATURES, "group", cluster=cluster
        )


def real(cluster):
    """Each day is dealt random features, so that rows keep the likeness of their day."""
    flights = pl.read_parquet(FLIGHTS).drop_nulls("late").select("date", "late", "score")
    days = flights.select(pl.col("date").unique().sort())
    for run in range(RUNS // 3):
        rng = np.random.default_rng(run)
        dealt = days.with_columns(
            **{k: rng.integers(0, 5, days.height) for k in ("a", "b", "half")}
        )
        rows = flights.sample(20_000, seed=run).join(dealt, "date")
        halves = rows.filter(pl.col("half") < 3), rows.filter(pl.col("half") >= 3)
        yield false_findings(
            *halves, ("late", "score"), "log_loss", ["a", "b"], "a", cluster=cluster
        )


def uneven(metric):
    """Twenty groups of 3 to 1,000 rows."""
    sizes = np.geomspace(3, 1000, 20).astype(int)
    for run in range(RUNS):
        frame, earlier = (
            sample(2 * run + i, rows=sizes.sum()).with_columns(group=np.repeat(range(20), sizes))
            for i in (0, 1)
        )
        yield false_findings(frame, earlier, METRICS[metric], metric, ["group"], "group")


def show(case, found):
    print(f"| {case} | {' | '.join(f'{rate:.1%}' for rate in np.mean([*found], 0))} |", flush=True)


def is_found(run):
    frame = sample(run, planted=True)
    found = pe.on(frame).weak_segments("y", "called", features=FEATURES, metric="accuracy")
    return found["segment"].first() == "f0 = 'b' AND f2 = 'd'"


if __name__ == "__main__":
    print(f"The planted segment comes first in {np.mean([*map(is_found, range(RUNS))]):.1%}.\n")
    print("| Pure noise | `weak_segments` | `explain_change` | `gaps` | `max_gap = 0` |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for clustered in (False, True):
        for metric in METRICS:
            show(f"{metric}{', clustered' * clustered}", simulated(metric, clustered))
    for metric in METRICS:
        show(f"{metric}, groups of 3 to 1,000 rows", uneven(metric))
    if FLIGHTS.exists():
        show('Flights, `cluster="date"`', real("date"))
        show("Flights, with no unit named", real(None))
