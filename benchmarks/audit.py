"""Whether every metric's interval covers the truth, and its test keeps its level.

python benchmarks/audit.py [WORDS...]    only the cases whose names hold any of WORDS

It prints a summary and every cell that falls short; CELLS=1 prints all cells.
"""

import inspect
import multiprocessing
import os
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy import special, stats

import polars_eval as pe
from polars_eval.core.columns import ModelColumns

DESIGNS = {
    "plain": {},
    "weighted": {"weight": "w"},
    "clustered": {"cluster": "unit"},
    "per": {"per": "unit"},
}
#: Runs, by the number of sampled units in each.
RUNS = {200: 1000, 2000: 500, 50_000: 20}
RESAMPLED_RUNS = {200: 300, 2000: 60}
#: By the share of rows that are censored, the mean time to censoring in months.
CENSORING = {"27%": 58, "77%": 4.4}
DOUBTS = ["small_sample", "heavy_tails"]


@dataclass
class Case:
    name: str
    metric: str
    kind: str
    options: dict = field(default_factory=dict)
    #: Of the data.
    shape: dict = field(default_factory=dict)
    #: Where a large sample does not give it.
    truth: float | None = None


def cases():
    for row in pe.catalog().iter_rows(named=True):
        name, kind = row["name"], row["kind"]
        takes = inspect.signature(getattr(pe, name)).parameters
        given = {"scale": "w", "predictors": 2, "cutoff": 0.4}
        given |= {"top": 3} if kind == "relevance" and name != "ndcg" else {}
        given |= {"top": 2} if name == "pass_at" else {}
        if kind != "survival":
            yield Case(name, name, kind, {k: v for k, v in given.items() if k in takes})
    for censored, mean in CENSORING.items():
        for name in ("concordance", "uno_concordance", "roc_auc", "brier", "integrated_brier"):
            options = {} if name in ("concordance", "integrated_brier") else {"at": 6}
            yield Case(f"{name}, {censored} censored", name, "survival", options, {"mean": mean})
    yield Case("bias near 0", "bias", "numbers", shape={"offsets": (0.002, -0.002)})
    calibrated = {"shape": {"calibrated": True}, "truth": 0.0}
    yield Case("calibration_error, calibrated", "calibration_error", "probabilities", **calibrated)
    yield Case(
        "calibration_error, quantile bins",
        "calibration_error",
        "probabilities",
        {"binning": "quantile"},
    )
    yield Case("calibration_slope, amounts", "calibration_slope", "numbers")
    for name in ("roc_auc", "average_precision", "log_loss", "f_score", "mcc", "sensitivity"):
        options = {"cutoff": 0.1} if name in ("f_score", "mcc", "sensitivity") else {}
        yield Case(f"{name}, 2% positive", name, "scores", options, {"rate": 0.02})
    for name, options in [("f_score", {"average": "macro"}), ("mcc", {}), ("cohen_kappa", {})]:
        yield Case(f"{name}, 4 classes", name, "classes", options)


def sample(case, design, units, rng):
    """Two equally good models, "a" and "b", that share some of their noise."""
    sizes = {"clustered": rng.integers(1, 4, units), "per": np.full(units, 5)}
    unit = np.repeat(np.arange(units), sizes.get(design, 1))

    def normal():
        own = rng.standard_normal(len(unit))
        return own if len(unit) == units else (own + rng.standard_normal(units)[unit]) / 2**0.5

    signal, outcome, shared = normal(), normal(), normal()
    noise = [(shared + normal()) / 2**0.5 for _ in "ab"]
    if case.kind in ("numbers", "relevance", "marks", "distributions"):
        actual = 20 * np.exp(0.2 * signal + 0.05 * outcome)
        offsets = case.shape.get("offsets", (0.5, 0.5))
        models = [actual + e + offset for e, offset in zip(noise, offsets, strict=True)]
        if case.kind == "relevance" and case.metric != "ndcg":
            actual = actual > 20
        if case.metric == "pass_at":
            models = [each > 23 for each in models]
    elif case.kind == "survival":
        time = np.ceil(-20 * special.log_ndtr(outcome) / np.exp(0.8 * signal))
        left = np.ceil(rng.exponential(case.shape["mean"], len(unit)))
        both = pl.DataFrame({"time": np.minimum(time, left), "event": time <= left})
        actual = both.select(pe.survival("time", "event"))[:, 0]
        models = [np.exp(0.7 * signal + 0.4 * e) / 20 for e in noise]
    elif case.kind == "classes":
        actual = np.digitize(signal, [-0.3, 0.5, 1.1])
        models = [np.digitize(signal + 0.5 * e, [-0.3, 0.5, 1.1]) for e in noise]
    else:
        # The label depends on both models' scores alike, so each one's true probability is known.
        start = special.ndtri(case.shape.get("rate", 0.3)) * np.sqrt(0.81 + 0.48)
        actual = start + 0.4 * (noise[0] + noise[1]) + 0.9 * outcome > 0
        slant = 0 if case.shape.get("calibrated") else 0.25
        models = [special.ndtr((start + 0.6 * e) / np.sqrt(0.81 + 0.12) + slant) for e in noise]
    weights = np.exp(0.5 * rng.standard_normal(len(unit)))
    return pl.DataFrame({"unit": unit, "y": actual, "a": models[0], "b": models[1], "w": weights})


def model(case, name):
    if case.metric == "top_k_accuracy":
        return ModelColumns(name, {0: 1 - pl.col(name), 1: name, 2: pl.lit(0.2)})
    if case.kind == "survival":
        return ModelColumns(name, {at: 1 - (-at * pl.col(name)).exp() for at in (3, 6)})
    if case.kind != "distributions":
        return name
    columns = {0.1: pl.col(name) - 1.3, 0.5: name, 0.9: pl.col(name) + 1.3}
    if case.metric == "crps":
        return pe.samples(pl.concat_list(list(columns.values())), name=name)
    columns[0.9] = pl.col(name) * 1.065
    return pe.quantiles(columns, name=name)


def cell(case, design, frame, truth, units, runs):
    given = {**case.options, **DESIGNS[design], "by": "run", "guard": "quiet", "resamples": 400}
    a, b = model(case, "a"), model(case, "b")
    rows = frame.filter(pl.col("unit") < units * runs).with_columns(run=pl.col("unit") // units)
    found = pe.on(rows).interval("y", a, metrics=case.metric, **given).drop_nulls("estimate")
    board = pe.on(rows).compare("y", [a, b], metric=case.metric, **given)
    if case.kind == "relevance" and design != "per":
        truth = found["estimate"].mean()  # One list's value depends on its length.
    flagged = pl.col("flags").list.eval(pl.element().is_in(DOUBTS)).list.any()
    covers = pl.lit(truth).is_between("lower", "upper").fill_null(False)
    tests = board.group_by("run").agg(apart=~pl.col("tied_with_best").all())
    return {
        "case": case.name,
        "design": design,
        "units": units,
        "method": found["method"].mode().sort()[0],
        **found.select(
            runs=pl.len(),
            covers=covers.sum(),
            flagged=flagged.sum(),
        ).row(0, named=True),
        **tests.select(tests=pl.len(), apart=pl.sum("apart")).row(0, named=True),
    }


def audit(case, design, runs=RUNS, population=1_000_000):
    """The cells of one case and design. There are none if the metric has no interval."""
    rng = np.random.default_rng(zlib.crc32(f"{case.name} {design}".encode()))
    frame, given = sample(case, design, population, rng), {**case.options, **DESIGNS[design]}
    a = model(case, "a")
    trial = pe.on(frame[:5000]).interval("y", a, metrics=case.metric, guard="quiet", **given)
    if {"no_interval", "pooled_lists"} & set(trial["flags"][0]):
        return []
    if trial["method"][0] == "bootstrap":
        runs = {
            units: min(count, runs[units])
            for units, count in RESAMPLED_RUNS.items()
            if units in runs
        }
    given.pop("cluster", None)
    truth = pe.on(frame).score("y", a, metrics=case.metric, guard="quiet", **given)[case.metric][0]
    truth = truth if case.truth is None or design == "per" else case.truth
    return [cell(case, design, frame, truth, *each) for each in runs.items()]


def announced(job):
    started = time.perf_counter()
    cells = audit(*job)
    short = [f"{each['units']}: {fault}" for each in cells for fault in shortfalls(each)]
    print(
        f"{job[0].name}, {job[1]}: {time.perf_counter() - started:.0f} s", *short, file=sys.stderr
    )
    return cells


def shortfalls(found):
    """Beyond the simulation's own error: each could arise by chance less than once in 200."""
    runs, covers, apart = found["runs"], found["covers"], found["apart"]
    if stats.binom.cdf(covers, runs, 0.93) < 0.005:
        yield "covers too seldom"
    is_smooth = found["method"] != "bootstrap" and not found["case"].startswith("calibration")
    if is_smooth and 2 * found["flagged"] < runs and stats.binom.sf(covers - 1, runs, 0.97) < 0.005:
        yield "covers too often"
    if stats.binom.sf(apart - 1, found["tests"], 0.07) < 0.005:
        yield "tells equal models apart"
    is_plain = (found["design"], found["units"]) == ("plain", 2000) and "%" not in found["case"]
    if is_plain and stats.binom.sf(found["flagged"] - 1, runs, 0.05) < 0.005:
        yield "flags too often"


def show(table, *keys):
    print(f"\n| {' | '.join(keys).title()} | Runs | Covers | Told apart | Flagged |")
    print("| --- " * (len(keys) + 4) + "|")
    sums = table.group_by(keys, maintain_order=True).agg(pl.selectors.integer().exclude(keys).sum())
    for row in sums.iter_rows(named=True):
        rates = (
            row["covers"] / row["runs"],
            row["apart"] / row["tests"],
            row["flagged"] / row["runs"],
        )
        cells = [*(row[key] for key in keys), row["runs"]]
        texts = [f"{c:,}" if isinstance(c, int) else c for c in cells]
        print(f"| {' | '.join([*texts, *(f'{rate:.1%}' for rate in rates)])} |")


if __name__ == "__main__":
    chosen = [case for case in cases() if any(word in case.name for word in sys.argv[1:] or [""])]
    jobs = [(case, design) for case in chosen for design in DESIGNS]
    # A unit of five rows has no follow-up to speak of.
    jobs = [(case, design) for case, design in jobs if (case.kind, design) != ("survival", "per")]
    os.environ |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    # Unlike a Pool, this raises when a worker is killed for want of memory.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(announced, jobs))
    found = [each | {"fault": ", ".join(shortfalls(each))} for cells in results for each in cells]
    table = pl.DataFrame(found)
    show(table, "design", "units")
    listed = table if os.environ.get("CELLS") else table.filter(pl.col("fault") != "")
    show(listed, "case", "design", "units", "method", "fault")
    exempt = [f"{c.name} ({d})" for (c, d), cells in zip(jobs, results, strict=True) if not cells]
    print(f"\n{table.height} cells. No interval: {', '.join(exempt) or 'none'}.")
