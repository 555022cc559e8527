"""How often a gate on worsening alarms when nothing has changed, and when something has.

python benchmarks/simulate_gates.py [NIGHTS]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import polars_eval as pe

NIGHTS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
ROOT = Path(__file__).parents[1]
LOANS = ROOT.parent / "shared" / "reference" / "data" / "lending_club_oof.csv"


def rules(metric, **options):
    gate = {"metric": metric, "max_worsening": 0.0, **options}
    return {"actual": "actual", "predicted": "score", "by": "segment", "gate": [gate]}


def show(case, metric, outcomes):
    print(f"| {case} | {metric} | {np.mean(outcomes):.1%} |", flush=True)


def halves(case, frame, metric, **options):
    """Each night is a new random half, against a baseline of the other half."""
    spec, random, alarms = rules(metric, **options), np.random.default_rng(0), []
    for _ in range(NIGHTS):
        order = random.permutation(frame.height)
        old, new = frame[order[::2]], frame[order[1::2]]
        alarms.append(not pe.on(new).gate(spec, baseline=pe.on(old).baseline(spec)).passed)
    show(
        f"Unchanged: {case}, about {round(frame.height / 6, -1):,.0f} rows a segment",
        metric,
        alarms,
    )


def night(random, areas, rows=1000):
    segment = np.arange(len(areas)).repeat(rows)
    actual = random.random(len(segment)) < 0.15
    score = random.normal(size=len(segment)) + actual * stats.norm.ppf(areas)[segment] * 2**0.5
    return pl.DataFrame({"segment": segment, "actual": actual, "score": score})


def fall():
    spec, random, caught, seen = rules("roc_auc"), np.random.default_rng(1), [], []
    for _ in range(NIGHTS):
        old = pe.on(night(random, [0.92] * 3)).baseline(spec)
        table = pe.on(night(random, [0.80, 0.92, 0.92])).gate(spec, baseline=old).table
        caught.append(table["status"][0] == "fail")
        seen.append(table["detectable"][1])
    show("One of three segments of 1,000 rows falls from 0.92 to 0.80", "roc_auc", caught)
    amount, caught = np.median(seen), []
    for _ in range(NIGHTS // 2):
        old = pe.on(night(random, [0.92] * 3)).baseline(spec)
        table = pe.on(night(random, [0.92 - amount, 0.92, 0.92])).gate(spec, baseline=old).table
        caught.append(table["status"][0] == "fail")
    show(f"It falls by the reported `detectable`, {amount:.3f}", "roc_auc", caught)


def lucky(times):
    """One baseline, kept for every night, that is luckier than nine in ten."""
    spec, random = rules("roc_auc"), np.random.default_rng(2)
    olds = [pe.on(night(random, [0.92] * 3, 1000 * times)).baseline(spec) for _ in range(200)]
    old = sorted(olds, key=lambda each: each.table["estimate"].max())[180]
    nights = (night(random, [0.92] * 3) for _ in range(NIGHTS // 2))
    alarms = [not pe.on(each).gate(spec, baseline=old).passed for each in nights]
    show(f"Unchanged, against one lucky baseline of {times}× a night's rows", "roc_auc", alarms)


print("| Case | Metric | Nights that fail |\n| --- | --- | --- |")
digits = pl.read_csv(ROOT / "examples/data/digits.csv")
diabetes = pl.read_csv(ROOT / "examples/data/diabetes.csv").filter(model="ridge")
real = {"digits": (digits, 0.5)}
if LOANS.exists():
    loans = pl.read_csv(LOANS).filter(model="logistic")
    segment = pl.when(term=60).then(2).otherwise(pl.col("id") % 2)
    real["loans"] = loans.with_columns(segment=segment), 0.1
for name, (frame, cutoff) in real.items():
    halves(name, frame, "roc_auc")
    halves(name, frame, "f_score", cutoff=cutoff)
    halves(name, frame, "rmse")
halves("diabetes", diabetes.rename({"predicted": "score", "age": "segment"}), "rmse")
fall()
lucky(1)
lucky(10)
