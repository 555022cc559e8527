"""For every flag: a call that raises it, and the same call with its fix followed."""

import datetime as dt
import warnings

import numpy as np
import polars as pl
import pytest

import polars_eval as pe
from polars_eval.core.flags import FLAGS

c, RANDOM, N = pl.col, np.random.default_rng(0), 600
P = RANDOM.uniform(0.05, 0.95, N)
TRUE = RANDOM.exponential(1 / P)
ROWS = pl.DataFrame(
    {
        "i": range(N),
        "y": (RANDOM.random(N) < P).astype(int),
        "p": P,
        "a": 10 + P + RANDOM.normal(size=N),
        "f": 10 + P,
        "t": TRUE.clip(0, 4),
        "e": TRUE < 4,
    }
).with_columns(call=(c("p") > 0.5).cast(int), g=c("i") % 3)
OUTCOME, FIRST = pe.survival("t", "e"), c("i") == 0
_SEEN = pl.when(c("p") > 0.5, c("g") > 0).then(0.5).otherwise(4)
NEWER_ARE_RISKIER = {"t": c("t").clip(0, _SEEN), "e": c("t") < _SEEN}
HISTORY = pl.DataFrame({"unique_id": np.arange(400) // 40, "ds": np.arange(400) % 40})
HISTORY = HISTORY.with_columns(y=10 + RANDOM.normal(size=400))


def call(method, *columns, rows=ROWS, change=None, **given):
    """A call, which takes further changes to its columns and keywords."""

    def run(then=None, **more):
        frame = rows.with_columns(**change or {})
        keywords = {k: v for k, v in (given | more).items() if v is not None}
        return getattr((then(frame) if then else frame).eval, method)(*columns, **keywords)

    return run


def score(actual, predicted, metric, **given):
    return call("score", actual, predicted, metrics=metric, **given)


def changed(**columns):
    return {"then": lambda frame: frame.with_columns(**columns)}


def forecasts(origins, steps=2):
    parts = (
        HISTORY.filter(c("ds").is_between(o + 1, o + steps)).with_columns(cutoff=o) for o in origins
    )
    return pl.concat(parts).with_columns(one=10.0, two=10.5)


def backtest(rows=forecasts(range(10, 38, 2)), **given):  # noqa: B008
    return call("backtest", "y", rows=rows, **{"history": HISTORY, "metrics": "mase", **given})


def holed(name):
    return {name: pl.when(~FIRST).then(name)}


DAY = (c("i") // 20).cast(pl.Date)
SHOCK = pl.lit(pl.Series(RANDOM.normal(size=N) * 2)).gather(c("i") // 20)
LEVELS = pl.concat(ROWS.with_columns(quantile_level=level) for level in (0.1, 0.9))
CASES = {
    "missing_values": (score("a", "f", "mae", change=holed("f")), {"missing": "drop"}),
    "infinite_values": (
        score("a", "f", "mae", change={"f": 1 / c("i")}),
        {"then": lambda frame: frame.filter(c("f").is_finite())},
    ),
    "negative_weights": (
        score("a", "f", "mae", weight=c("i") - 1),
        {"weight": (c("i") - 1).clip(0)},
    ),
    "no_rows": (score("a", "f", "mae", weight=c("i") * 0), {"weight": "i"}),
    "zero_actuals": (score("y", "p", "mape"), {"metrics": "wape"}),
    "constant_actuals": (score("y", "p", "r2", by="y"), {"metrics": "rmse"}),
    "out_of_domain": (
        score("a", "f", "mse", change={"a": c("a") * 1e200}),
        changed(a=c("a") / 1e200),
    ),
    "not_probabilities": (score("y", "f", "brier"), {"metrics": "roc_auc"}),
    "not_labels": (score("y", "p", "accuracy"), {"cutoff": 0.5}),
    "not_binary": (score("g", c("g") * 1, "f_score"), {"average": "macro"}),
    "mismatched_labels": (
        score(
            "u", "v", "accuracy", change={"u": pl.format("a{}", "y"), "v": pl.format("A{}", "y")}
        ),
        changed(v=c("v").str.to_lowercase()),
    ),
    "unknown_positive": (score("y", "p", "roc_auc", positive=7), {"positive": 1}),
    "one_class": (score("y", "p", "roc_auc", by="y"), {"by": "g"}),
    "no_events": (score(OUTCOME, "p", "concordance", by="e"), {"by": "g"}),
    "past_follow_up": (score(OUTCOME, "p", "roc_auc", at=9), {"at": 2}),
    "zero_denominator": (score("y", "p", "precision", cutoff=0.99), {"metrics": "accuracy"}),
    "no_fit": (score("y", "p", "calibration_slope", by=c("i") // 2), {"by": "g"}),
    "unreachable": (
        call("best_cutoff", "y", "p", at_least={"sensitivity": 0.9, "specificity": 0.9}),
        {"at_least": {"sensitivity": 0.9, "specificity": 0.1}},
    ),
    "undefined_fold": (
        call("interval", "y", "p", metrics="roc_auc", fold=c("i") // 3),
        {"fold": "g"},
    ),
    "no_reference": (
        call("gaps", "y", "call", across="g", by=(c("i") < 2).alias("few"), reference=2),
        {"reference": 0, "by": (c("i") < 300).alias("half")},
    ),
    "unjudged": (
        score(
            "y",
            "p",
            "ndcg",
            by="g",
            missing="unranked",
            change={"y": pl.when(c("g") > 0).then("y")},
        ),
        changed(y=c("y").fill_null(0)),
    ),
    "label_codes": (
        score("y", "call", "accuracy", change={"call": c("call") + 1}),
        changed(call=c("call") - 1),
    ),
    "scores_as_labels": (score("y", (c("p") * 100).cast(int), "accuracy"), {"cutoff": 50}),
    "misread_scores": (
        score("y", "rank", "ndcg", change={"rank": c("p").rank("ordinal", descending=True)}),
        changed(rank=-c("rank").cast(int)),
    ),
    "cutoff_scale": (score("y", c("p") * 100, "accuracy", cutoff=0.5), {"cutoff": 50}),
    "reversed_risks": (
        score(OUTCOME, "t2", "concordance", change={"t2": 1 / c("p")}),
        changed(t2=-c("t2")),
    ),
    "dependent_censoring": (
        score(OUTCOME, "p", "brier", at=2, change=NEWER_ARE_RISKIER),
        {"at": 0.4},
    ),
    "pooled_lists": (score("y", "p", "ndcg", change={"query": c("g")}), {"per": "query"}),
    "pooled_quantiles": (
        lambda predicted="f": LEVELS.eval.score("a", predicted),
        {"predicted": pe.quantiles("f", level="quantile_level")},
    ),
    "pooled_models": (
        score("a", "f", "mae", rows=pl.concat(ROWS.with_columns(model=m, id="i") for m in (1, 2))),
        {"by": "model"},
    ),
    "shared_scale": (
        score("a", "f", ["mase", "rmsse"], scale="p"),
        {"metrics": [pe.metric("mase", scale="p"), pe.metric("rmsse", scale="f")], "scale": None},
    ),
    "history_differs": (backtest(history=HISTORY.with_columns(c("y").log())), {"history": HISTORY}),
    "absent_class": (
        score("g", c("g").clip(0, 1), "precision", average="macro"),
        {"metrics": "accuracy", "average": None},
    ),
    "few_origins": (backtest(forecasts([30])), {"then": lambda _: forecasts(range(10, 38, 2))}),
    "mixed_sign": (score(c("a") - 10, "p", "mape"), {"metrics": "mae"}),
    "class_imbalance": (
        score(c("i") < 20, c("i") < 30, "accuracy"),
        {"metrics": "balanced_accuracy"},
    ),
    "clipped": (score("y", c("call") * 1.0, "log_loss"), {"metrics": "brier"}),
    "crossed_quantiles": (
        score("a", pe.quantiles({0.1: "f", 0.9: "t"}), "quantile_loss"),
        changed(f=pl.min_horizontal("f", "t"), t=pl.max_horizontal("f", "t")),
    ),
    "repeated_items": (
        score("u", "v", "ndcg", rows=pl.DataFrame({"u": [[1]], "v": [[2, 2, 1]]})),
        changed(v=c("v").list.unique(maintain_order=True)),
    ),
    "small_sample": (call("interval", "a", "f", metrics="mae", by=c("i") // 10), {"by": "g"}),
    "heavy_tails": (
        call("interval", "a", "f", metrics="rmse", change={"a": c("a") + 500 * FIRST}),
        changed(a=c("a") - 500 * FIRST),
    ),
    "undefined_units": (score("y", "p", "roc_auc", per=c("i") // 3), {"allow": "undefined_units"}),
    "dropped_cases": (
        call("compare", "a", ["f", "t"], missing="drop", change=holed("f")),
        changed(f=c("f").fill_null(10)),
    ),
    "dropped_forecasts": (
        backtest(missing="drop", change={"one": pl.when(pl.row_index() > 0).then("one")}),
        changed(one=c("one").fill_null(10)),
    ),
    "time_gaps": (backtest(history=HISTORY.filter(c("ds") != 5)), {"history": HISTORY}),
    "undefined_naive": (backtest(history=HISTORY.filter(c("ds") < 30)), {"history": HISTORY}),
    "found_unit": (
        call("interval", "a", "f", metrics="mae", change={"date": DAY, "a": c("a") + SHOCK}),
        {"cluster": "date"},
    ),
    "repeated_ids": (
        call(
            "interval", "a", "f", metrics="mae", rows=pl.concat([ROWS] * 3), change={"id": c("i")}
        ),
        {"then": lambda frame: frame.unique("id")},
    ),
    "single_rows": (backtest(forecasts(range(10, 38), 1), metrics="rmse"), {"metrics": "mae"}),
    "unpredicted": (
        call("with_actuals", ROWS["i", "y"], rows=ROWS["i", "p"][5:], on="i"),
        {"complete": True},
    ),
    "few_days": (
        call(
            "interval",
            "a",
            "f",
            metrics="mae",
            change={"date": dt.date(2024, 1, 1) + pl.duration(days="g")},
        ),
        {"cluster": False},
    ),
    "no_interval": (call("interval", "a", "f", metrics="max_error"), {"per": c("i") // 10}),
    "id_feature": (
        call("weak_segments", "a", "f", features=["g", "name"], change={"name": c("i").cast(str)}),
        {"features": ["g"]},
    ),
    "unused_cutoff": (call("compare", "y", ["p", "f"], cutoff=0.5), {"metric": "cost"}),
    "crowded_bin": (
        score("y", c("p") / 20, "calibration_error", bins=[0, 0.3, 0.6, 1]),
        {"bins": None},
    ),
    "fractional_weights": (
        score("y", "p", "ndcg", per="g", weight=c("g") + 0.5),
        {"weight": None, "per_weight": c("g") + 0.5},
    ),
    "whole_list": (score("y", "p", "precision_at", top=1.0), {"top": 1}),
    "binary_actuals": (call("score", c("y") * 1.0, "p"), {"task": "classification"}),
    "below_chance": (score("y", 1 - c("p"), "roc_auc"), changed(p=1 - c("p"))),
}


def raised(run, **given):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = run(**given)
    listed = found["flags"].explode(empty_as_null=False) if "flags" in found else ()
    listed = set(listed) - {given.get("allow")}
    said = (flag for flag in FLAGS if any(f"({flag})" in str(each.message) for each in caught))
    return {*listed, *said}


@pytest.mark.parametrize("flag", FLAGS)
def test_following_the_fix_clears_the_flag(flag):
    run, fix = CASES[flag]
    assert flag in raised(run)
    assert flag not in raised(run, **fix)
