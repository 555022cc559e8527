"""The error rates of promotions, of planned sample sizes, and of ranges of ranks.

python benchmarks/simulate_choices.py [promotions] [sizes] [ranks]

The flights and the loans are read from ../shared/reference, and skipped where they are absent.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import signal, special

import polars_eval as pe
from polars_eval.inference.sequential import Looks

DATA = Path(__file__).resolve().parents[2] / "shared/reference/data"
RANDOM, c = np.random.default_rng(0), pl.col


def lasting(count, persistence):
    steps = RANDOM.normal(size=count + 50) * np.sqrt(1 - persistence**2)
    return signal.lfilter([1], [1, -persistence], steps)[50:]


def is_ever_promoted(gains, rows):
    """By the gate's own sequence. The gate also asks the test of the rows, so promotes no more."""
    mean = np.average(gains, weights=rows)
    looks = Looks(mean, (gains - mean) * rows / rows.sum(), rows)
    every = map(looks.up_to, range(2, len(gains) + 1))
    return any(each.estimate > 0 and each.estimate > each.half_width(0.05) for each in every)


def flights():
    rows = pl.read_parquet(DATA / "flights.parquet").drop_nulls("late")
    return rows.select("date", day=c("date").rank("dense") - 1, y=c("late") * 1.0, p="score")


def nightly_gains(rows, days):
    """Of log loss, between twins whose levels wander from day to day, each in its own way."""
    first = RANDOM.integers(366 - days)
    day, y, p = (
        rows.filter(c("day").is_between(first, first + days - 1))["day", "y", "p"].to_numpy().T
    )
    day, losses = day.astype(int) - first, []
    for _ in range(2):
        logit = special.logit(p) + 0.2 * lasting(days, 0.3)[day]
        losses.append(np.bincount(day, np.logaddexp(0, logit) - y * logit))
    return (losses[0] - losses[1]) / np.bincount(day), np.bincount(day) * 1.0


def promotions():
    sources = {
        f"Persistence {r}": lambda days, r=r: (lasting(days, r), np.ones(days))
        for r in (0, 0.3, 0.6)
    }
    if DATA.exists():
        rows = flights()
        sources["Flights"] = lambda days: nightly_gains(rows, days)
    for name, draw in sources.items():
        shares = []
        for days, gain, runs in [(60, 0, 1000), (365, 0, 200), (60, 0.5, 1000)]:
            drawn = (draw(days) for _ in range(runs))
            shares.append(np.mean([is_ever_promoted(d + gain * d.std(), n) for d, n in drawn]))
        print(name, "equal in 60 nights {:.1%}, in a year {:.1%}; better {:.1%}".format(*shares))


def found_at_its_size(name, rows, unit, **given):
    """The whole of `rows` is the pilot and the population. Draws are of rows, or of `unit`."""
    given |= {"guard": "quiet", "cluster": unit or False}
    board = pe.on(rows).compare("y", ["a", "b"], **given)
    detect = board["difference"].abs().max()
    size = pe.on(rows).sample_size("y", ["a", "b"], detect=detect, **given)["units"].item()
    parts, found = rows.partition_by(unit) if unit else None, []
    for _ in range(300 if unit else 1000):
        draws = RANDOM.integers(len(parts or rows), size=size)
        drawn = pl.concat(parts[k] for k in draws) if parts else rows[draws]
        if parts:
            drawn = drawn.with_columns(
                pl.Series(unit, np.repeat(range(size), [len(parts[k]) for k in draws]))
            )
        own = pe.on(drawn).compare("y", ["a", "b"], **given)
        found.append(own["model"][0] == board["model"][0] and not own["tied_with_best"][1])
    print(f"{name}: {detect:.2g} in {size:,} units is found in {np.mean(found):.0%}")


def sizes():
    marks = RANDOM.random((20_000, 3))
    passes = {
        k: np.where(marks[:, 0] < 0.6, marks[:, 0] < 0.4, marks[:, i] < p)
        for k, i, p in [("a", 1, 0.5), ("b", 2, 0.6)]
    }
    y = RANDOM.random(len(marks)) < 0.5
    labels = pl.DataFrame({"y": y, **{k: y == passed for k, passed in passes.items()}})
    found_at_its_size("Marks", labels, None, metric="accuracy")
    if DATA.exists():
        loans = pl.read_csv(DATA / "lending_club_oof.csv").pivot(
            "model", index=["id", "actual"], values="score"
        )
        found_at_its_size(
            "Loans", loans.select(y="actual", a=pl.nth(2), b=pl.nth(3)), None, metric="roc_auc"
        )
        days = flights().gather_every(5).select("day", "y", a="p", b=c("p") * 0.7 + 0.06)
        found_at_its_size("Days of flights", days, "day", metric="log_loss")


def ranks():
    for name, means in {"Close": np.arange(8) * 0.02, "Apart": np.arange(8) * 0.3}.items():
        held = []
        for _ in range(200):
            marks = (
                RANDOM.normal(size=(60, 1))
                + RANDOM.standard_t(5, (60, 8)) * np.linspace(0.5, 1.5, 8)
                - means
            )
            rows = pl.DataFrame(marks, [*"12345678"])
            board = pe.on(rows).compare(None, rows.columns, metric="mean_score", guard="quiet")
            held.append(
                board.select(
                    c("model").cast(int).is_between("rank_lower", "rank_upper").all()
                ).item()
            )
        print(f"{name}: all eight ranks are held in {np.mean(held):.1%}")


for part in (promotions, sizes, ranks):
    if part.__name__ in (sys.argv[1:] or [part.__name__]):
        part()
