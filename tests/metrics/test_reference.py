"""Values computed in R, and cases that other libraries get silently wrong."""

import json
import math
from functools import cache

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, cosine_p_value, needs_reference, reference_data
from scipy import stats

import polars_eval as pe

pytestmark = needs_reference
data = cache(reference_data)

OURS = {
    **{name: name for name in ["rmse", "mae", "mape", "smape", "ccc", "huber_loss", "mase"]},
    **{name: name for name in ["accuracy", "npv", "mcc", "precision", "average_precision"]},
    "rsq_trad": "r2",
    "msd": "bias",
    "bal_accuracy": "balanced_accuracy",
    "sens": "sensitivity",
    "spec": "specificity",
    "ppv": "precision",
    "f_meas": "f_score",
    "kap": "cohen_kappa",
    "j_index": "youden_j",
    "roc_auc": "roc_auc",
    "auc": "roc_auc",
    "partial_auc": "roc_auc",
    "gain_capture": "gini",
    "mn_log_loss": "log_loss",
    "brier_class": "brier",
}
AVERAGES = {"macro_weighted": "weighted"}


def close(value, tolerance):
    return None if value is None else pytest.approx(value, rel=tolerance, abs=1e-12)


def pairs(text):
    return dict(pair.split("=") for pair in (text or "").split(";") if pair)


def rows_of(*metrics, **options):
    if not REFERENCE.is_dir():
        return []
    table = pl.read_csv(REFERENCE / "expected.csv", infer_schema=False)
    rows = [
        {**row, "options": pairs(row["options"]), "value": float(row["value"])}
        for row in table.filter(pl.col("metric").is_in(metrics)).iter_rows(named=True)
    ]
    return [r for r in rows if all(r["options"].get(k, v) == v for k, v in options.items())]


def load(row):
    frame = data(row["dataset"])
    for key, value in pairs(row["group"]).items():
        frame = frame.filter(pl.col(key).cast(pl.String) == value)
    return frame


def shared(row):
    given, options = row["options"], {}
    if "positive" in given:
        options["positive"] = (
            int(given["positive"]) if given["positive"] == "1" else given["positive"]
        )
    if "threshold" in given and "|" not in given["threshold"]:
        options["cutoff"] = float(given["threshold"])
    if "weights" in given:
        options["weight"] = given["weights"]
    return options


def translate(row):
    """Our frame, metric, predictions, options and expected value for one of R's rows."""
    frame, given, name = load(row), row["options"], OURS[row["metric"]]
    options, value, predicted = shared(row), row["value"], row["predicted"]
    options |= {k: float(given[k]) for k in ("beta", "delta", "prevalence") if k in given}
    if "estimator" in given:
        options["average"] = AVERAGES.get(given["estimator"], given["estimator"])
    if "|" in predicted:
        predicted = {label: label for label in predicted.split("|")}
        value *= 2 if name == "brier" else 1
    if given.get("unit") == "percent":
        value /= 100
    if name == "bias":
        value = -value
    if name == "balanced_accuracy" and "average" in options:
        name, value = "youden_j", 2 * value - 1
    if name == "cohen_kappa" and given.get("weighting", "none") != "none":
        options |= {"weighting": given["weighting"], "order": given["order"].split("|")}
    if name == "ccc" and options.get("weight") == "count":
        # R takes even whole weights as reliabilities, as we do fractional ones.
        options["weight"] = pl.col("count") / 8
    if row["metric"] == "partial_auc":
        options["max_fpr"] = round(1 - float(given["from"]), 10)
    if name == "mase" and given.get("scale") == "train":
        train = data("airpassengers_series").filter(split="train")["passengers"]
        options["scale"] = train.diff(int(given["m"])).abs().mean()
    elif name == "mase":
        frame = frame.with_row_index("time").reverse()
        options |= {"order_by": "time", "season": int(given["m"])}
    return frame, name, predicted, options, value if math.isfinite(value) else None


@pytest.mark.slow
@pytest.mark.parametrize("theirs", OURS)
def test_metrics_agree_with_r(theirs):
    rows = rows_of(theirs, focus="specificity", to="1", mcclish="TRUE")
    assert rows
    for row in rows:
        frame, name, predicted, options, value = translate(row)
        method = getattr(frame.eval, name)(row["actual"], predicted, guard="quiet", **options)
        inline = frame.select(getattr(pe, name)(row["actual"], predicted, **options))
        assert method.item() == close(value, 1e-9), row
        assert inline.item() == close(value, 1e-9), row


def test_youden_cutoff_agrees_with_r():
    rows = rows_of("youden_sensitivity", "youden_specificity")
    assert rows
    for row in rows:
        best = load(row).eval.best_cutoff(
            row["actual"], row["predicted"], objective="youden_j", **shared(row)
        )
        assert best[row["metric"].split("_")[1]].item() == pytest.approx(row["value"], abs=1e-9)


@pytest.mark.parametrize(
    ("theirs", "method"),
    [("auc", "delong"), *((m, "wilson") for m in ("accuracy", "sens", "spec"))],
)
def test_intervals_agree_with_r(theirs, method):
    rows = rows_of(f"{theirs}_ci_lower", f"{theirs}_ci_upper", method=method)
    assert rows
    for row in rows:
        found = load(row).eval.interval(
            row["actual"],
            row["predicted"],
            metrics=[OURS[theirs]],
            method=method,
            level=float(row["options"]["level"]),
            guard="quiet",
            **shared(row),
        )
        end = row["metric"].rpartition("_")[2]
        assert found[end].item() == pytest.approx(row["value"], abs=1e-8), row


def compared(row, metric, **options):
    """The row of the first of two models, against the second."""
    frame, predicted = load(row), row["predicted"]
    names = row["options"].get("models", predicted).split("|")
    options |= shared(row)
    if "models" in row["options"]:
        frame = frame.filter(pl.col("model").is_in(names))
    elif "|" in row["options"].get("threshold", ""):
        cutoffs = map(float, row["options"]["threshold"].split("|"))
        predicted = [pl.col(name) >= cutoff for name, cutoff in zip(names, cutoffs, strict=True)]
    else:
        predicted = names
    board = frame.eval.compare(
        row["actual"], predicted, metric=metric, reference=names[1], guard="quiet", **options
    )
    return board.row(by_predicate=pl.col("model") == names[0], named=True)


def test_delong_tests_agree_with_r():
    columns = {
        "delong_p": "p_value",
        "delong_diff_ci_lower": "difference_lower",
        "delong_diff_ci_upper": "difference_upper",
    }
    rows = rows_of(*columns)
    assert len(rows) == 18
    for row in rows:
        found = compared(row, "roc_auc")
        assert found[columns[row["metric"]]] == pytest.approx(row["value"], abs=1e-8), row


def test_mcnemar_tests_agree_with_r():
    rows = rows_of("mcnemar_exact_p", table="correctness")
    assert rows
    for row in rows:
        assert compared(row, "accuracy")["p_value"] == pytest.approx(row["value"], rel=1e-8), row


def test_diebold_mariano_tests_read_the_slowest_cosines_of_the_loss():
    frame = reference_data("airpassengers_forecasts").filter(horizon=1).sort("month")
    errors = np.abs(frame["ets", "arima"].to_numpy().T - frame["actual"].to_numpy())
    for power, metrics in {1: ["mae", "wape"], 2: ["mse", "rmse", "r2"]}.items():
        expected = cosine_p_value(errors[0] ** power - errors[1] ** power, 6)
        for metric in metrics:
            given = {"metric": metric, "order_by": "month", "guard": "quiet"}
            board = frame.eval.compare("actual", ["ets", "arima"], **given)
            assert board["p_value"][1] == pytest.approx(expected, rel=1e-8)


def test_delong_variance_agrees_with_r():
    for row in rows_of("auc_var"):
        found = load(row).eval.interval(
            row["actual"],
            row["predicted"],
            metrics="roc_auc",
            method="delong",
            guard="quiet",
            **shared(row),
        )
        half = found["estimate"].item() - found["lower"].item()
        assert (half / stats.norm.ppf(0.975)) ** 2 == pytest.approx(row["value"], rel=1e-8)


def hard_cases():
    if not REFERENCE.is_dir():
        return []
    return json.loads((REFERENCE / "hard_cases.json").read_text())


@pytest.mark.parametrize("case", hard_cases(), ids=lambda case: case["id"])
def test_hard_case(case):
    def column(role):
        dtype = getattr(pl, case[f"{role}_dtype"])
        spelt = dtype != pl.String
        values = [float(v) if spelt and isinstance(v, str) else v for v in case[role]]
        return pl.Series(role, values, dtype)

    frame, options = pl.DataFrame([column("actual"), column("predicted")]), case.get("options", {})
    if "weight" in case:
        frame, options = frame.with_columns(w=pl.Series(case["weight"])), {**options, "weight": "w"}
    name, expected = case["metric"], close(case["expect"], 1e-12)
    assert frame.select(getattr(pe, name)("actual", "predicted", **options)).item() == expected
    for rows in (frame, frame.lazy()):
        found = rows.eval.score("actual", "predicted", metrics=[name], guard="quiet", **options)
        found = found.lazy().collect().row(0, named=True)
        assert found[name] == expected
        assert found["flags"] == ([case["flag"]] if "flag" in case else [])
