"""The benchmark cases of scoring, curves and holdouts."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import polars as pl
from common import FLOOR, ROWS, US, Case, scores

import polars_eval as pe


def grouped(frame, expr, groups):
    rows = frame.lazy()
    return (
        (rows.group_by("g").agg(v=expr) if groups > 1 else rows.select(v=expr))
        .collect()["v"]
        .mean()
    )


def looped(frame, function, groups):
    return float(
        np.mean([function(part) for part in (frame.partition_by("g") if groups > 1 else [frame])])
    )


def floor(frame, groups, *columns):
    """Polars merely reading the columns, and gathering them by group."""
    rows = frame.lazy()
    (
        rows.group_by("g").agg(columns) if groups > 1 else rows.select(pl.col(columns).sum())
    ).collect()


def ranking(metric, groups, weight=None, change=None, rows=ROWS, slow=False):
    by = "g" if groups > 1 else None

    def weights(part):
        return part[weight] if weight else None

    def sklearn(part):
        score = getattr(import_module("sklearn.metrics"), f"{metric}_score")
        return score(part["y"], part["s"], sample_weight=weights(part))

    def rapidstats(part):
        return getattr(import_module("rapidstats.metrics"), metric)(
            part["y"], part["s"], weights(part)
        )

    contenders = {
        US: lambda f: getattr(pe.on(f), metric)("y", "s", by=by, weight=weight)[metric].mean(),
        "polarbearings": lambda f: grouped(
            f, getattr(import_module("polarbearings"), metric)("y", "s", weight=weight), groups
        ),
        FLOOR: lambda f: floor(f, groups, "y", "s", *filter(None, [weight])),
    }
    # The others take minutes over many groups.
    if groups <= 100:
        contenders["rapidstats"] = lambda f: looped(f, rapidstats, groups)
        if metric == "roc_auc" and not weight:
            contenders["polars-ds"] = lambda f: grouped(
                f, import_module("polars_ds").query_roc_auc("y", "s"), groups
            )
        if slow:
            contenders["scikit-learn"] = lambda f: looped(f, sklearn, groups)
    return Case(partial(scores, groups, rows, change), contenders, 1e-6)


def guarded(metric, groups, lazy=False):
    """A frame method, beside the plainest lazy expression of the same number."""
    y, s, error = pl.col("y"), pl.col("s"), pl.col("s") - pl.col("w")
    actual, options, bare = {
        "rmse": ("w", {}, (error**2).mean().sqrt()),
        "mae": ("w", {}, error.abs().mean()),
        "log_loss": ("y", {}, -pl.when(y == 1).then(s).otherwise(1 - s).log().mean()),
        "f_score": (
            "y",
            {"cutoff": 0.5},
            2 * ((s >= 0.5) & (y == 1)).sum() / ((s >= 0.5).sum() + y.sum()),
        ),
    }[metric]

    def ours(frame):
        method = getattr(pe.on(frame.lazy() if lazy else frame), metric)
        return method(actual, "s", by="g" if groups > 1 else None, **options)

    contenders = {
        US: lambda f: ours(f).lazy().collect()[metric].mean(),
        "bare Polars": lambda f: grouped(f, bare, groups),
    }
    return Case(partial(scores, groups), contenders)


def leaderboard(metric, rows, models):
    contenders = {
        US: lambda f: (
            pe.on(f).compare("y", MODELS, metric=metric, guard="quiet")["estimate"].mean()
        ),
        "our score": lambda f: pe.on(f).score("y", MODELS, metrics=metric)[metric].mean(),
    }
    return Case(partial(wide, rows, models), contenders)


def started(folder, *words):
    """With compiled modules at hand, as after an install."""
    given = {"PYTHONPYCACHEPREFIX": folder.name, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.run(words, env=os.environ | given, capture_output=True, check=True).returncode


def expression(metric, groups, lazy):
    """`pe.<metric>` inside `select` or `group_by().agg`, beside the same as others write it."""
    error, peer = pl.col("s") - pl.col("w"), partial(import_module, "polarbearings")
    columns, options = ("w", "s") if metric in ("rmse", "mae", "r2") else ("y", "s"), {}
    if metric in ("f_score", "mcc"):
        options["cutoff"] = 0.5
    name, theirs = {
        "rmse": ("bare Polars", lambda: (error**2).mean().sqrt()),
        "mae": ("bare Polars", lambda: error.abs().mean()),
        "r2": ("polarbearings", lambda: peer().r2_score(*columns)),
        "f_score": ("polarbearings", lambda: peer().f1_score(*columns)),
        "mcc": ("polarbearings", lambda: peer().matthews_corrcoef(*columns)),
        "log_loss": ("polarbearings", lambda: peer().log_loss(*columns)),
        "roc_auc": ("polarbearings", lambda: peer().roc_auc(*columns)),
    }[metric]

    def run(frame, expr):
        rows = frame.lazy() if lazy else frame
        found = rows.group_by("g").agg(v=expr) if groups > 1 else rows.select(v=expr)
        return found.lazy().collect()["v"].mean()

    contenders = {
        US: lambda f: run(f, getattr(pe, metric)(*columns, **options)),
        name: lambda f: run(f, theirs()),
    }
    return Case(partial(scores, groups), contenders, 1e-6)


def lazy_wide(models):
    def work(frame):
        scored = pe.on(frame.lazy()).score("y", MODELS, metrics=["roc_auc", "mae"])
        return scored.collect()["mae"].head(30).mean()

    def few(frame):
        return work(frame[:, :31])

    return Case(partial(wide, 1000, models), {US: work, "our 30 models": few})


def wide(rows, models=10):
    frame = scores(rows=rows)
    return frame.select(
        "y", **{f"m{i}": scores(rows=rows, seed=i)["s"] + frame["s"] for i in range(models)}
    )


def long(rows, models):
    return (
        wide(rows, models)
        .with_row_index("id")
        .unpivot(index=["id", "y"], variable_name="model", value_name="s")
    )


def texts():
    random, names = np.random.default_rng(0), pl.Series([f"class {i}" for i in range(10)])
    y = random.integers(0, 10, ROWS)
    p = np.where(random.random(ROWS) < 0.7, y, random.integers(0, 10, ROWS))
    return pl.DataFrame(
        {"y": names.gather(y), "p": names.gather(p), "g": random.integers(0, 100, ROWS)}
    )


def imbalanced(features):
    random, rows = np.random.default_rng(0), ROWS // 20
    return pl.DataFrame(random.normal(size=(rows, features))).with_columns(
        y=random.random(rows) < 0.05
    )


def parquet():
    folder = tempfile.TemporaryDirectory()
    for i in range(100):
        scores(100, ROWS // 5, seed=i).drop("w").write_parquet(Path(folder.name) / f"{i}.parquet")
    return folder


def summarized(folder):
    summary = pe.on(pl.scan_parquet(folder.name)).summarize("y", "s", metrics="roc_auc", by="g")
    return summary.score()["roc_auc_bound"].max()


def streamed_interval(folder):
    rows = pl.scan_parquet(folder.name)
    found = pe.on(rows).interval("y", "s", metrics="rmse", by="g").collect()
    return (found["upper"] - found["estimate"]).max()


def sk(module="metrics"):
    return import_module(f"sklearn.{module}")


def sk_scores(frame):
    y, s = frame["y"].to_numpy(), frame["s"].to_numpy()
    names = ["roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss"]
    return sum(getattr(sk(), name)(y, s) for name in names)


def sk_errors(frame):
    y, s = frame["w"].to_numpy(), frame["s"].to_numpy()
    names = ["root_mean_squared_error", "mean_absolute_error", "r2_score"]
    return (
        sum(getattr(sk(), name)(y, s) for name in names)
        + (s - y).mean()
        + abs(s - y).sum() / y.sum()
    )


def sk_labels(frame):
    y, p = frame["y"].to_numpy(), frame["s"].to_numpy()
    names = ["accuracy", "balanced_accuracy", "recall", "precision", "f1"]
    rest = sk().recall_score(y, p, pos_label=0) + sk().matthews_corrcoef(y, p) + 1 - y.mean()
    return sum(getattr(sk(), f"{name}_score")(y, p) for name in names) + rest


def default_score(actual, peer, change=None):
    contenders = {US: lambda f: sum(pe.on(f).score(actual, "s").row(0)[1:-1]), "scikit-learn": peer}
    return Case(partial(scores, 1, 1000, change), contenders)


def sk_split(frame):
    return len(
        sk("model_selection").train_test_split(
            np.arange(frame.height), test_size=0.2, stratify=frame["y"].to_numpy()
        )[1]
    )


def sk_folds(frame):
    y = frame["y"].to_numpy()
    return len(list(sk("model_selection").StratifiedKFold(5, shuffle=True).split(y, y)))


def smote(features):
    def peer(f):
        return len(
            import_module("imblearn.over_sampling")
            .SMOTE()
            .fit_resample(f.drop("y").to_numpy(), f["y"].to_numpy())[1]
        )

    return Case(
        partial(imbalanced, features),
        {US: lambda f: pe.on(f).smote("y").height, "imbalanced-learn": peer},
    )


def changed(**columns):
    return ranking("roc_auc", 100, change=lambda f: f.with_columns(**columns))


MODELS = pl.selectors.starts_with("m")
CASES = {
    **{f"AUC, {g:,} groups": ranking("roc_auc", g, slow=True) for g in (1, 100, 100_000)},
    **{
        f"Average precision, {g:,} groups": ranking("average_precision", g)
        for g in (1, 100, 100_000)
    },
    **{f"Weighted AUC, {g:,} groups": ranking("roc_auc", g, "w") for g in (1, 100, 100_000)},
    "Weighted average precision, 100 groups": ranking("average_precision", 100, "w"),
    "AUC, Float32": changed(s=pl.col("s").cast(pl.Float32)),
    "AUC, heavy ties": changed(s=pl.col("s").round(2)),
    "AUC, 0.5% positives": changed(y=pl.col("y") * (pl.col("w") < 0.5 + 1 / 60)),
    "AUC, string keys": changed(g=pl.format("segment number {}", "g")),
    "AUC, skewed groups": changed(g=(pl.col("w") - 0.49).pow(-1).cast(pl.Int64)),
    "AUC, sorted input": ranking("roc_auc", 100, change=lambda f: f.sort("g", "s")),
    "AUC, 1,000 chunks": ranking(
        "roc_auc", 100, change=lambda f: pl.concat(f.iter_slices(ROWS // 1000), rechunk=False)
    ),
    "AUC, 10 model columns of 1M rows": Case(
        partial(wide, ROWS // 10),
        {
            US: lambda f: pe.on(f).roc_auc("y", MODELS)["roc_auc"].mean(),
            "polarbearings": lambda f: (
                f.lazy()
                .select(
                    import_module("polarbearings").roc_auc("y", m).alias(m) for m in f.columns[1:]
                )
                .collect()
                .mean_horizontal()
                .item()
            ),
            "rapidstats": lambda f: np.mean(
                [import_module("rapidstats.metrics").roc_auc(f["y"], m) for m in f.drop("y")]
            ),
        },
    ),
    "AUC, 1M rows, 100 groups": ranking("roc_auc", 100, rows=ROWS // 10),
    "AUC, 10,000 groups": ranking("roc_auc", 10_000),
    "Four ranking metrics, 100 groups": Case(
        partial(scores, 100),
        {
            US: lambda f: (
                pe.on(f)
                .score("y", "s", by="g", metrics=["roc_auc", "average_precision", "gini", "ks"])[
                    "roc_auc"
                ]
                .mean()
            ),
            "our AUC alone": lambda f: pe.on(f).roc_auc("y", "s", by="g")["roc_auc"].mean(),
        },
    ),
    **{f"Guarded RMSE, {g:,} groups": guarded("rmse", g) for g in (1, 100, 100_000)},
    "Guarded MAE, 100 groups": guarded("mae", 100),
    "Guarded log loss, 100 groups": guarded("log_loss", 100),
    "Guarded F-score, 100 groups": guarded("f_score", 100),
    "Guarded RMSE of a lazy frame, 1 group": guarded("rmse", 1, lazy=True),
    **{
        f"pe.{metric}, {g:,} groups, {'lazy' if lazy else 'eager'}": expression(metric, g, lazy)
        for metric in ("rmse", "mae", "r2", "f_score", "mcc", "log_loss", "roc_auc")
        for g in (1, 100, 100_000)
        for lazy in (False, True)
    },
    "Lazy score of 300 models, 1,000 rows": lazy_wide(300),
    "ROC curve, 100 groups": Case(
        partial(scores, 100),
        {
            US: lambda f: pe.on(f).roc_curve("y", "s", by="g")["tpr"].mean(),
            "polarbearings": lambda f: (
                import_module("polarbearings")
                .roc_curve(f, "y", "s", by="g")
                .lazy()
                .collect()["tpr"]
                .mean()
            ),
            "polars-ds": lambda f: looped(
                f,
                lambda p: p.select(
                    import_module("polars_ds").query_tpr_fpr("y", "s").struct["tpr"].mean()
                ).item(),
                100,
            ),
            "scikit-learn": lambda f: looped(
                f, lambda p: sk().roc_curve(p["y"], p["s"], drop_intermediate=False)[1].mean(), 100
            ),
        },
        1e-3,
    ),
    "Macro F-score, 10 string classes, 100 groups": Case(
        texts,
        {
            US: lambda f: pe.on(f).f_score("y", "p", by="g", average="macro")["f_score"].mean(),
            "scikit-learn": lambda f: looped(
                f, lambda p: sk().f1_score(p["y"], p["p"], average="macro"), 100
            ),
        },
    ),
    "Default score, 1,000 probabilities": default_score("y", sk_scores),
    "Default score, 1,000 labels": default_score(
        "y", sk_labels, lambda f: f.with_columns((pl.col("s") > 0.4).cast(int))
    ),
    "Default score, 1,000 amounts": default_score("w", sk_errors),
    "1,000 resamples of AUC, 100,000 rows": Case(
        partial(scores, 1, ROWS // 100),
        {
            US: lambda f: pe.on(f).interval(
                "y", "s", metrics="roc_auc", method="bootstrap", resamples=1000
            )["lower"][0],
            "rapidstats": lambda f: (
                import_module("rapidstats")
                .Bootstrap(iterations=1000, seed=0)
                .roc_auc(f["y"], f["s"])[0]
            ),
        },
        1e-2,
    ),
    "Compare 20 columns of 1M rows by RMSE": leaderboard("rmse", ROWS // 10, 20),
    "Compare 20 columns of 1M rows by AUC": leaderboard("roc_auc", ROWS // 10, 20),
    "Compare 2 columns of 1,000 rows by RMSE": leaderboard("rmse", 1000, 2),
    "polars-eval --help": Case(
        tempfile.TemporaryDirectory,
        {
            US: lambda folder: started(folder, Path(sys.executable).with_name("polars-eval"), "-h"),
            "import polars": lambda folder: started(folder, sys.executable, "-c", "import polars"),
        },
    ),
    "Compare 20 models of 1M rows, long, by AUC": Case(
        partial(long, ROWS // 10, 20),
        {
            US: lambda f: pe.on(f).compare("y", "s", metric="roc_auc")["estimate"].mean(),
            "our AUC alone": lambda f: pe.on(f).roc_auc("y", "s", by="model")["roc_auc"].mean(),
        },
    ),
    "ROC chart, 10 models": Case(
        partial(long, ROWS // 10, 10),
        {
            US: lambda f: pe.on(f).plot.roc("y", "s", by="model") and 0,
            "our AUC alone": lambda f: pe.on(f).roc_auc("y", "s", by="model").is_empty(),
        },
    ),
    "Stratified split": Case(
        scores,
        {
            US: lambda f: (pe.on(f).split(stratify="y")["split"] != "train").sum(),
            "scikit-learn": sk_split,
        },
    ),
    "Stratified 5-fold": Case(
        scores,
        {US: lambda f: pe.on(f).kfold(stratify="y")["fold"].max() + 1, "scikit-learn": sk_folds},
    ),
    "SMOTE, 500,000 rows, 8 features": smote(8),
    "SMOTE, 500,000 rows, 30 features": smote(30),
    "Summarize 200M rows of Parquet, 100 groups": Case(parquet, {US: summarized}),
    "Interval of RMSE from 200M rows of Parquet": Case(parquet, {US: streamed_interval}),
}
