"""How gates with `time` do on a year of real nights, and on simulated awkward ones.

python benchmarks/simulate_nights.py
"""

import warnings
from pathlib import Path

import numpy as np
import polars as pl

import polars_eval as pe

FLIGHTS = Path(__file__).parents[2] / "shared" / "reference" / "data" / "flights.parquet"
JANUARY = pl.col("date").dt.month() == 1


def show(*cells):
    print("| " + " | ".join(f"{c:.1%}" if isinstance(c, float) else c for c in cells) + " |")


def rules(gate, **top):
    given = {"actual": "late", "predicted": "score", "time": "date", "by": "origin", **top}
    return {k: v for k, v in given.items() if v is not None} | {"gate": [gate]}


def steady(metric, **top):
    return rules({"metric": metric, "max_worsening": 0}, **{"missing": "drop", **top})


def nights(old, new, spec):
    """For each window, whether it fails and whether it warns."""
    table = pe.on(new).gate(spec, baseline=pe.on(old).baseline(spec)).table
    status = pl.col("status")
    return table.group_by("window").agg(
        fail=(status == "fail").any(), warn=(status == "warn").any()
    )


def flights():
    every = pl.read_parquet(FLIGHTS)
    old, new = every.filter(JANUARY), every.filter(~JANUARY)
    inverted = new.with_columns(score=1 - pl.col("score"))
    show("Baseline", "Gate", "Nights", "Fail", "Warn")
    show(*["---"] * 5)
    for gate, rows, name, spec in [
        ("AUC by origin", new, "As they were", steady("roc_auc")),
        ("AUC by origin", inverted, "Scores inverted", steady("roc_auc")),
        ("The same at 0.997", inverted, "Scores inverted", steady("roc_auc", confidence=0.997)),
        ("AUC by carrier", new, "As they were", steady("roc_auc", by="carrier", skip_below=50)),
        ("Log loss by origin", new, "As they were", steady("log_loss")),
    ]:
        show("January", gate, name, *nights(old, rows, spec).drop("window").mean().row(0))

    found = nights(old, new, rules({"drift": "faulty_score"}, actual=None, predicted=None))
    faults = new.group_by(window="date").agg(pl.col("fault").drop_nulls().first())
    found = found.join(faults, "window").drop("window")
    for name, fault in [("Without a fault", None), ("A feature zeroed", "hour_is_0")]:
        own = found.filter(pl.col("fault").eq_missing(fault)).drop("fault")
        show("January", "Drift of the score by origin", name, *own.mean().row(0))

    for by, name in [
        ("origin", "jfk_shuffled"),
        ("origin", "ua_inverted"),
        ("carrier", "ua_inverted"),
    ]:
        found = nights(old, new, steady("roc_auc", predicted="faulty_score", by=by, skip_below=50))
        own = found.join(faults.filter(fault=name), "window").select("fail", "warn")
        show("January", f"AUC by {by}", name, *own.mean().row(0))

    spec = steady("roc_auc", time=None)
    baseline = pe.on(old).baseline(spec)
    results = [
        pe.on(night).gate(spec, baseline=baseline).table for night in new.partition_by("date")
    ]
    rates = (
        np.mean([status in table["status"] for table in results]) for status in ("fail", "warn")
    )
    show("January", "AUC by origin, without `time`", "As they were", *map(float, rates))

    days = every["date"].unique().sort()
    for metric in ("roc_auc", "log_loss", "brier"):
        rates = []
        for seed in range(20):
            chosen = pl.col("date").is_in(days.sample(60, seed=seed).implode())
            found = nights(every.filter(chosen), every.filter(~chosen), steady(metric))
            rates.append(found.drop("window").mean())
        show("60 random days", f"{metric} by origin", "The others", *pl.concat(rates).mean().row(0))


def losses(random, groups, windows, sizes, spread=0.15, shift=0.0, skew=0.8):
    """Each group is one run. A window's scale differs from the others' by `spread`."""
    size = random.choice(sizes, groups * windows)
    cell = np.repeat(np.arange(groups * windows), size)
    scale = spread * random.normal(size=groups * windows) + shift
    errors = np.exp(scale[cell] + skew * random.normal(size=len(cell)))
    return pl.DataFrame({"run": cell // windows, "t": cell % windows, "y": 0.0, "p": errors})


def simulated_spec(metric, runs, chance, **gate):
    """The runs share the chance of a false alarm, so it is raised to give each its own."""
    top = {"actual": "y", "predicted": "p", "time": "t", "every": "1i", "by": "run"}
    gates = [{"metric": metric, "max_worsening": 0, **gate}]
    return {**top, "confidence": 1 - runs * chance, "gate": gates}


def awkward():
    show("Baseline", "Windows", "Metric", "Fail")
    show(*["---"] * 4)
    random, runs = np.random.default_rng(0), 9
    for windows, before, after, name in [
        (7, [200], [200], "200 rows"),
        (30, [200], [200], "200 rows"),
        (30, [20, 200, 2000], [20, 200, 2000], "20 to 2,000 rows"),
        (30, [1000], [30], "1,000 rows, then 30"),
        (30, [30], [1000], "30 rows, then 1,000"),
    ]:
        for metric in ("mae", "rmse"):
            spec, failed = simulated_spec(metric, runs, 0.05), []
            for _ in range(25):
                old, new = losses(random, runs, windows, before), losses(random, runs, 30, after)
                table = pe.on(new).gate(spec, baseline=pe.on(old).baseline(spec)).table
                failed.append((table["status"] == "fail").mean())
            show(f"{windows} windows", name, metric, float(np.mean(failed)))


def sustained():
    random, runs = np.random.default_rng(1), 150
    spec = simulated_spec("mae", runs, 1 / 365, sustained=True)
    old = losses(random, runs, 365, [20])
    baseline = pe.on(old).baseline(spec)
    deviation = pe.on(old).mae("y", "p", by=["run", "t"])["mae"].std()
    alarms = pe.on(losses(random, runs, 730, [20])).gate(spec, baseline=baseline).table
    shifted = losses(random, runs, 120, [20]).with_columns(pl.col("p") + deviation)
    table = pe.on(shifted).gate(spec, baseline=baseline).table
    delays = table.filter(status="fail").group_by("run").agg(pl.col("window").min() + 1)["window"]
    assert len(delays) == runs
    rate = (alarms["status"] == "fail").mean() * 365
    print(f"sustained: {rate:.2f} false alarms a year; a shift takes {delays.mean():.1f} nights")


def unchanged_drift():
    random, runs = np.random.default_rng(2), 600

    def rows(n):
        numbers = {f"x{i}": random.lognormal(size=n).round(i) for i in range(4)}
        texts = {"few": random.integers(0, 5, n), "many": random.zipf(1.5, n)}
        frame = pl.DataFrame({**numbers, **texts}).cast(dict.fromkeys(texts, pl.String))
        return frame.with_columns(pl.when(pl.Series(random.random(n)) > 0.02).then("x3"))

    for old, new in [(2000, 2000), (5000, 50), (50, 50)]:
        drifted = [
            pe.on(rows(new)).drift(reference=rows(old))["drifted"].any() for _ in range(runs)
        ]
        print(f"drift: {np.mean(drifted):.1%} of unchanged frames, {new:,} rows against {old:,}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", pe.GuardWarning)
    for part in [*([flights] if FLIGHTS.exists() else []), awkward, sustained, unchanged_drift]:
        part()
        print(flush=True)
