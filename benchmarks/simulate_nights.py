"""How gates with `time` do on a year of real nights, and on simulated awkward ones.

python benchmarks/simulate_nights.py [WORDS...]    only the parts named by any of WORDS
"""

import sys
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
    """For each window, whether it fails, and whether a check of the batch itself does."""
    table = pe.on(new).gate(spec, baseline=pe.on(old).baseline(spec)).table
    status = pl.col("status")
    of_batch = ~pl.col("rule").is_in(["max_worsening", "drift"])
    failed = {"fail": (status == "fail").any(), "batch": ((status == "fail") & of_batch).any()}
    return table.drop_nulls("window").group_by("window").agg(**failed)


def flights():
    every = pl.read_parquet(FLIGHTS)
    old, new = every.filter(JANUARY), every.filter(~JANUARY)
    inverted = new.with_columns(score=1 - pl.col("score"))
    show("Baseline", "Gate", "Nights", "Fail", "By a check of the batch")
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
        own = found.join(faults.filter(fault=name), "window").select("fail", "batch")
        show("January", f"AUC by {by}", name, *own.mean().row(0))

    spec = steady("roc_auc", time=None)
    baseline = pe.on(old).baseline(spec)
    results = [
        pe.on(night).gate(spec, baseline=baseline).table for night in new.partition_by("date")
    ]
    rate = float(np.mean(["fail" in table["status"] for table in results]))
    show("January", "AUC by origin, without `time`", "As they were", rate, "")

    days = every["date"].unique().sort()
    for metric in ("roc_auc", "log_loss", "brier"):
        rates = []
        for seed in range(20):
            chosen = pl.col("date").is_in(days.sample(60, seed=seed).implode())
            found = nights(every.filter(chosen), every.filter(~chosen), steady(metric))
            rates.append(found.drop("window").mean())
        show("60 random days", f"{metric} by origin", "The others", *pl.concat(rates).mean().row(0))


def disasters():
    """Each befalls every later night, and the frame has the sound nights before it."""
    every = pl.read_parquet(FLIGHTS).select("date", "origin", "late", "score")
    spec, date = steady("roc_auc"), pl.col("date")
    baseline, days = pe.on(every.filter(JANUARY)).baseline(spec), every.filter(~JANUARY)["date"]
    of_ewr = pl.col("origin") == "EWR"
    changes = {
        "A fifth of the rows": lambda rows: rows.sample(fraction=0.2, seed=0),
        "Loaded twice": lambda rows: pl.concat([rows, rows]),
        "Last week's rows again": lambda rows: every.with_columns(date.dt.offset_by("1w")).join(
            rows.select("date").unique(), "date"
        ),
        "Dated a day ahead": lambda rows: rows.with_columns(date.dt.offset_by("1d")),
        "One constant score": lambda rows: rows.with_columns(score=0.2),
        "Labels copied from the scores": lambda rows: rows.with_columns(
            late=(pl.col("score") > pl.col("score").quantile(0.8)).cast(every.schema["late"])
        ),
        "A new group, with its scores inverted": lambda rows: pl.concat(
            [
                rows,
                rows.filter(of_ewr).with_columns(origin=pl.lit("NEW"), score=1 - pl.col("score")),
            ],
            how="vertical_relaxed",
        ),
        "A new group, with random scores": lambda rows: pl.concat(
            [
                rows,
                rows.filter(of_ewr).with_columns(
                    origin=pl.lit("NEW"), score=pl.row_index().hash() / 2**64
                ),
            ],
            how="vertical_relaxed",
        ),
        "No disaster: a new group like one of the others": lambda rows: pl.concat(
            [rows, rows.filter(of_ewr).with_columns(origin=pl.lit("NEW"))]
        ),
        "A new group, whose labels are noise": lambda rows: pl.concat(
            [
                rows,
                rows.filter(of_ewr).with_columns(pl.col("late").reverse(), origin=pl.lit("NEW")),
            ],
            how="vertical_relaxed",
        ),
    }
    show("Disaster", "Nights that fail")
    show("---", "---")
    for name, change in changes.items():
        failed = []
        # Nights that are nine days apart do not read one another, so they share a run.
        for start in range(9):
            chosen = days.unique().sort().gather_every(9, start)
            is_chosen = date.is_in(chosen.implode())
            rows = pl.concat(
                [every.filter(~is_chosen), change(every.filter(is_chosen))], how="vertical_relaxed"
            )
            table = (
                pe.on(rows).gate(spec, baseline=baseline, since=days.min(), until=days.max()).table
            )
            failed += chosen.is_in(table.filter(status="fail")["window"].implode()).to_list()
        show(name, float(np.mean(failed)))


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
    sizes = ["too_few_rows", "too_many_rows"]
    return {**top, "confidence": 1 - runs * chance, "allow": sizes, "gate": gates}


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
                failed.append((table["status"] == "fail").sum() / (runs * 30))
            show(f"{windows} windows", name, metric, float(np.mean(failed)))


def sustained():
    random, runs = np.random.default_rng(1), 150
    spec = simulated_spec("mae", runs, 1 / 365, sustained=True)
    old = losses(random, runs, 365, [20])
    baseline = pe.on(old).baseline(spec)
    deviation = pe.on(old).mae("y", "p", by=["run", "t"])["mae"].std()
    later = pl.col("t") + 365
    alarms = (
        pe.on(losses(random, runs, 730, [20]).with_columns(later))
        .gate(spec, baseline=baseline)
        .table
    )
    shifted = losses(random, runs, 120, [20]).with_columns(later, pl.col("p") + deviation)
    table = pe.on(shifted).gate(spec, baseline=baseline).table
    delays = table.filter(status="fail").group_by("run").agg(pl.col("window").min() - 364)["window"]
    assert len(delays) == runs
    rate = (alarms["status"] == "fail").sum() / (runs * 2)
    print(f"sustained: {rate:.2f} false nights a year; a shift takes {delays.mean():.1f} nights")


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
    for part in [*[flights, disasters] * FLIGHTS.exists(), awkward, sustained, unchanged_drift]:
        if any(word in part.__name__ for word in sys.argv[1:] or [""]):
            part()
            print(flush=True)
