"""What users have stored: the calls behind the files in `fixtures/`.

`python tests/stored.py VERSION` writes the files of a format version, and the figures that they
gave. Run it once, with the commit that releases that version. It never overwrites a file.
"""

import json
import sys
from pathlib import Path

import polars as pl

import polars_eval as pe

FIXTURES = Path(__file__).parent / "fixtures"
#: The rows in a stored file come first; the rest are for a new summary to merge with it.
STORED = 120


def rows():
    """Groups "a" and "b" are clean. "holes" has nulls, and "odd" breaks the other rules."""
    return pl.read_csv(FIXTURES / "rows_v1.csv")


def define_own():
    """Metrics as users write them. `coverage` and `per` are names that we took later."""
    low = pe.Rule("too_low", rows=lambda x: x.actual < 0, cause="is low in {rows}", fix="Mend it.")
    flat = pe.Rule("flat", group=lambda x: x.max(x.predicted) < 0, cause="is flat", fix="Mend it.")

    @pe.define_metric("numbers", direction="lower", rules=[low, flat], columns=["unit"])
    def relative(x, *, unit=1.0, per=1.0):
        spread = x.variance(x.actual).sqrt()
        size = x.mean(x.error.abs() / unit)
        return per * (size + x.variance(x.error) + x.mean(x.error) / 7) / spread

    @pe.define_metric("numbers", direction="higher", range=(0, 1))
    def coverage(x, *, tolerance=1.0):
        return x.mean(x.error.abs() <= tolerance)

    @pe.define_metric("numbers", direction="lower")
    def spikiness(x):
        return x.mean(x.error * x.error) / x.mean(x.error.abs()) ** 2

    @pe.define_metric("probabilities", direction="higher")
    def spherical(x):
        hit = x.actual * x.predicted + (1 - x.actual) * (1 - x.predicted)
        return x.mean(hit / (x.predicted**2 + (1 - x.predicted) ** 2).sqrt())

    @pe.define_metric("labels", direction="lower", range=(0, 1))
    def false_discovery(c):
        return c.proportion(c.fp, c.tp)


def metric(which, name=None, **options):
    return {"metric": which, "name": name, "options": options}


NUMBERS = [
    *map(metric, ["mae", "mse", "rmse", "bias", "r2", "explained_variance", "max_error", "rmsle"]),
    *map(metric, ["huber_loss", "pinball_loss", "tweedie_deviance", "ccc", "mape", "wape"]),
    metric("smape"),
    metric("adjusted_r2", predictors=2),
    metric("mase", scale=2.5),
    metric("rmsse", scale="size"),
    metric("huber_loss", "huber_3", delta=3),
    *(metric("tweedie_deviance", f"tweedie_{power}", power=power) for power in (1, 1.5, 2)),
]
AVERAGED = ["sensitivity", "specificity", "precision", "npv", "f_score", "jaccard", "youden_j"]
AVERAGED += ["false_positive_rate", "false_negative_rate"]
DIRECT = [*map(metric, ["accuracy", "naive_accuracy", "mcc", "balanced_accuracy", "cohen_kappa"])]
LABELS = [
    *DIRECT,
    *map(metric, [*AVERAGED, "recall", "cost"]),
    metric("cost", "priced", cost_fp="size", cost_fn="amount"),
    metric("cost", "priced_misses", cost_fp=2, cost_fn="size"),
    metric("precision", "rare", prevalence=0.01),
]
CLASSES = [
    *DIRECT,
    *(metric(name, average="macro") for name in AVERAGED),
    *(metric("f_score", average, average=average) for average in ("micro", "weighted")),
    metric("cohen_kappa", "linear", weighting="linear", order=["x", "y", "z"]),
    metric("precision", "of_y", positive="y"),
]
SCORES = [
    *map(metric, ["roc_auc", "average_precision", "gini", "ks", "precision_at", "lift"]),
    *map(metric, ["log_loss", "brier", "calibration_error"]),
    metric("roc_auc", "partial", max_fpr=0.3),
    metric("calibration_error", "four_bins", bins=4),
]
CHANCES = [
    *map(metric, ["log_loss", "brier", "accuracy"]),
    *(metric(name, positive="y") for name in ("roc_auc", "calibration_error")),
]
#: By name: actual, predicted, metrics, and other options.
FAMILIES = {
    "numbers": ("amount", "forecast", NUMBERS, {}),
    "labels": ("label", "called", LABELS, {}),
    "cutoff": ("label", "score", LABELS, {"cutoff": 0.4}),
    "classes": ("kind", "guess", CLASSES, {}),
    "scores": ("label", "score", SCORES, {}),
    "chances": ("kind", {"x": "px", "y": "py", "z": "pz"}, CHANCES, {}),
    "wide": ("amount", ["forecast", "size"], [*map(metric, ["r2", "wape", "mape", "ccc"])], {}),
    "own": (
        "amount",
        "forecast",
        [metric("mae"), metric("relative", unit="size", per=100), metric("coverage", tolerance=2)],
        {},
    ),
    "own_shared": ("amount", "forecast", [*map(metric, ["rmse", "spikiness", "wape"])], {}),
    "own_scores": (
        "label",
        "score",
        [metric("spherical"), metric("false_discovery", cutoff=0.4)],
        {},
    ),
}
SAMPLINGS = {
    "plain": {},
    "weighted": {"weight": "w"},
    "dropped": {"missing": "drop"},
    "reversed": {"weight": "w", "missing": "drop"},
}
SUMMARIES = [f"{family}_{sampling}" for family in FAMILIES for sampling in SAMPLINGS]


def call_of(name):
    """The actual, the predicted, the metrics and the other options of a summary."""
    family, sampling = name.rsplit("_", 1)
    actual, predicted, metrics, options = FAMILIES[family]
    # A statistic that metrics share was stored under the first of them to ask for it.
    metrics = metrics[::-1] if sampling == "reversed" else metrics
    return actual, predicted, metrics, {**options, **SAMPLINGS[sampling], "by": "g"}


def apply(method, name):
    """`score` or `summarize` of some frame, with the arguments of a summary."""
    actual, predicted, metrics, options = call_of(name)
    chosen = [pe.metric(m["metric"], name=m["name"], **m["options"]) for m in metrics]
    return method(actual, predicted, metrics=chosen, **options)


def limits(name):
    """A gate file with a limit on each metric of a summary."""
    actual, predicted, metrics, options = call_of(name)
    gates = [{"metric": m["metric"], **m["options"], "max": 0.5} for m in metrics]
    return {"actual": actual, "predicted": predicted, **options, "gate": gates}


def worsening(actual, predicted, *gates, **top):
    gates = [{**gate, "max_worsening": 0} for gate in gates]
    return {"actual": actual, "predicted": predicted, "by": "g", **top, "gate": gates}


def _named(*names, **options):
    return [{"metric": name, **options} for name in names]


BASELINES = {
    "numbers": worsening(
        "amount", "forecast", *_named("rmse", "r2", "bias", "median_absolute_error", "max_error")
    ),
    "weighted": worsening("amount", "forecast", *_named("mae", "wape"), weight="w"),
    "clustered": worsening("amount", "forecast", *_named("mae"), cluster="customer"),
    "relevance": worsening("amount", "forecast", *_named("ndcg", top=10)),
    "labels": worsening("label", "score", *_named("accuracy", "f_score", "mcc"), cutoff=0.4),
    "classes": worsening("kind", "guess", *_named("f_score", average="macro")),
    "scores": worsening("label", "score", *_named("roc_auc", "average_precision", "ks")),
    "probabilities": worsening("label", "score", *_named("log_loss", "calibration_error")),
    "own": worsening(
        "amount", "forecast", *_named("relative", per=100), *_named("coverage", tolerance=2)
    ),
}


def clean(frame):
    return frame.filter(pl.col("g").is_in(["a", "b"]))


def verdicts(result):
    return result.table.select("gate", "status", "reason", "estimate").rows()


def fresh(name):
    if (path := FIXTURES / name).exists():
        sys.exit(f"{path.name} is there already, and a released fixture is never rewritten.")
    return path


def write_figures(name, figures):
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in figures.items())
    fresh(name).write_text(f"{{\n{lines}\n}}\n")


def write(version):
    define_own()
    stored, figures = rows()[:STORED], {}
    for name in SUMMARIES:
        summary = apply(stored.eval.summarize, name)
        summary.save(fresh(f"summary_v{version}_{name}.parquet"))
        figures[f"summary {name}"] = {
            "score": summary.score(guard="quiet").to_dict(as_series=False),
            "gate": verdicts(summary.gate(limits(name))),
        }
    for name, spec in BASELINES.items():
        baseline = clean(stored).eval.baseline(spec)
        baseline.save(fresh(f"baseline_v{version}_{name}.json"))
        figures[f"baseline {name}"] = baseline.table.rows()
    write_figures(f"figures_v{version}.json", figures)


if __name__ == "__main__":
    write(int(sys.argv[1]))
