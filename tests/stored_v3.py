"""The calls behind the files of format version 3 that `stored.py` does not write.

`python tests/stored_v3.py` wrote them, their rows, and the figures that they gave.
"""

import datetime as dt
import warnings

import numpy as np
import polars as pl
import stored
import stored_v2
from stored import FIXTURES, STORED, fresh

import polars_eval as pe

GATES = {name: FIXTURES / f"gates_v3_{name}.toml" for name in ("living", "days", "survival")}
SUMMARIES = [f"{family}_weighted" for family in stored_v2.FAMILIES]
TONIGHT = dt.date(2024, 1, 15)


def simulated(days=15, rows=120):
    rng, day = np.random.default_rng(3), np.repeat(np.arange(days), rows)
    x = rng.normal(size=len(day)).round(2)
    true, seen = rng.exponential(12 * np.exp(-x)), rng.exponential(20, len(day))
    columns = {
        "id": np.arange(len(day)),
        "date": np.datetime64("2024-01-01") + day,
        "g": np.resize(["a", "b"], len(day)),
        "kind": rng.choice(["p", "q", "r"], len(day)),
        "x": x,
        "y": rng.logistic(size=len(day)) < 2 * x,
        "s": (1 / (1 + np.exp(-2 * x))).round(4),
        "shaken": (1 / (1 + np.exp(rng.normal(size=days)[day] - 2 * x))).round(4),
        "months": np.ceil(np.minimum(true, seen)).astype(int),
        "left": true <= seen,
    }
    return pl.DataFrame(columns)


def rows():
    return pl.read_parquet(FIXTURES / "rows_v3.parquet")


def accepted():
    return rows().filter(pl.col("date") < TONIGHT)


def spoilt():
    return rows().filter(date=TONIGHT).with_columns(-pl.col("s", "shaken") + 1)


def verdicts(result):
    return result.table.select("gate", "rule", "status", "reason", "estimate", "baseline").rows()


def write():
    simulated().write_parquet(fresh("rows_v3.parquet"))
    figures = {}
    for name in SUMMARIES:
        summary = stored_v2.apply(stored_v2.rows()[: STORED // 2].eval.summarize, name)
        summary.save(fresh(f"summary_v3_{name}.parquet"))
        figures[f"summary {name}"] = stored_v2.figures_of(summary)
    for name, spec in GATES.items():
        baseline = accepted().eval.baseline(spec)
        baseline.save(fresh(f"baseline_v3_{name}.json"))
        figures[f"baseline {name}"] = verdicts(spoilt().eval.gate(spec, baseline=baseline))
    spoilt().eval.summarize(spec=GATES["living"]).save(fresh("summary_v3_living.parquet"))
    stored.write_figures("figures_v3_more.json", figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pe.GuardWarning)
    write()
