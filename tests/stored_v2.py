"""The calls behind the files of format version 2 that version 1 could not hold.

`python tests/stored_v2.py` wrote them, with the figures that they gave.
"""

import warnings

import polars as pl
import stored
from stored import FIXTURES, STORED, fresh

import polars_eval as pe

QUANTILES = pe.quantiles({0.1: "low", 0.5: "forecast", 0.9: "high"})
OF_QUANTILES = ["coverage", "interval_width", "interval_score", "quantile_loss", "wis"]
OF_LISTS = ["ndcg", "recall_at", "hit_rate", "reciprocal_rank", "average_precision_at"]
#: By name: actual, predicted, metrics, and other options.
FAMILIES = {
    "totals": ("amount", "forecast", ["actual_to_expected", "r2", "rmse"], {}),
    "marks": (None, "size", ["mean_score", "mean_loss"], {}),
    "decisions": (
        "label",
        "score",
        ["selection_rate", "hamming_loss", "net_benefit"],
        {"cutoff": 0.4},
    ),
    "guesses": ("kind", {"x": "px", "y": "py", "z": "pz"}, ["top_k_accuracy"], {}),
    "quantiles": ("amount", QUANTILES, OF_QUANTILES, {}),
    "draws": ("amount", pe.samples("draws"), ["crps"], {}),
    "lists": ("kinds", "guesses", OF_LISTS, {"top": 2}),
    "multilabel": ("kinds", "guesses", ["f_score", "accuracy"], {"average": "samples"}),
}
SUMMARIES = [f"{family}_{sampling}" for family in FAMILIES for sampling in ("plain", "weighted")]
GATES = {name: FIXTURES / f"gates_v2_{name}.toml" for name in ("windows", "units")}


def rows():
    """The two clean groups, over 15 days."""
    day = pl.int_range(pl.len()).over("g") % 15 + 1
    found = stored.clean(stored.rows()).with_columns(
        time=pl.datetime(2024, 3, day, 12, time_zone="Asia/Tokyo"),
        low=pl.col("forecast") - 2,
        high=pl.col("forecast") + 1.5,
        priority=pl.col("customer") % 3 + 1,
        kinds=pl.concat_list("kind", pl.format("{}", "label")),
        guesses=pl.concat_list(pl.format("{}", "called"), "guess"),
    )
    return found.with_columns(draws=pl.concat_list("low", "forecast", "high"))


def spoilt():
    return rows().with_columns(pl.col("low", "forecast", "high") + 9 * (pl.col("g") == "b"))


def apply(method, name):
    """`score`, `interval` or `summarize` of some frame, with the arguments of a summary."""
    family, sampling = name.split("_")
    actual, predicted, metrics, options = FAMILIES[family]
    return method(
        actual, predicted, metrics=metrics, by="g", **options, **stored.SAMPLINGS[sampling]
    )


def figures_of(summary):
    found = summary.interval(guard="quiet")
    return found.select("g", "metric", "estimate", "lower", "upper", "n").rows()


def verdicts(result):
    return result.table.select(
        "g", "gate", "rule", "status", "reason", "estimate", "baseline"
    ).rows()


def write():
    figures = {}
    for name in SUMMARIES:
        summary = apply(rows()[: STORED // 2].eval.summarize, name)
        summary.save(fresh(f"summary_v2_{name}.parquet"))
        figures[f"summary {name}"] = figures_of(summary)
    for name, spec in GATES.items():
        baseline = rows().eval.baseline(spec)
        baseline.save(fresh(f"baseline_v2_{name}.json"))
        figures[f"baseline {name}"] = verdicts(spoilt().eval.gate(spec, baseline=baseline))
    spoilt().eval.summarize(spec=GATES["windows"]).save(fresh("summary_v2_windows.parquet"))
    stored.write_figures("figures_v2_more.json", figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore", pe.GuardWarning)
    write()
