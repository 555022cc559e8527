import math

import numpy as np
import polars as pl
import pytest
from conftest import binary
from polars.testing import assert_frame_equal
from scipy import integrate
from sklearn import calibration
from sklearn import metrics as sk

import polars_eval as pe

FRAME = binary(300, digits=2)


@pytest.mark.parametrize("weight", [None, "w"])
def test_curves_agree_with_scikit_learn(weight):
    roc = FRAME.eval.roc_curve("actual", "score", by="g", weight=weight)
    pr = FRAME.lazy().eval.pr_curve("actual", "score", by="g", weight=weight).collect()
    areas = dict(FRAME.eval.roc_auc("actual", "score", by="g", weight=weight).iter_rows())
    for (key,), group in FRAME.group_by("g"):
        inputs = group["actual"], group["score"]
        w = weight and group["w"]
        expected = sk.roc_curve(*inputs, sample_weight=w, drop_intermediate=False)
        own = roc.filter(g=key)
        np.testing.assert_allclose(own.select("fpr", "tpr", "cutoff").to_numpy().T, expected)
        assert integrate.trapezoid(own["tpr"], own["fpr"]) == pytest.approx(areas[key], rel=1e-12)
        precision, recall, _ = sk.precision_recall_curve(*inputs, sample_weight=w)
        np.testing.assert_allclose(pr.filter(g=key)["precision"], precision[-2::-1])
        np.testing.assert_allclose(pr.filter(g=key)["recall"], recall[-2::-1])


def test_gains_and_calibration():
    actual, score = FRAME["actual"].to_numpy(), FRAME["score"].to_numpy()
    for cutoff, share, gain, lift in FRAME.eval.gains_curve("actual", "score").iter_rows():
        above = score >= cutoff
        assert (share, gain) == pytest.approx((above.mean(), actual[above].sum() / actual.sum()))
        assert lift == pytest.approx(actual[above].mean() / actual.mean())
    smooth = binary()
    observed, predicted = calibration.calibration_curve(
        smooth["actual"], smooth["score"], n_bins=10
    )
    found = smooth.eval.calibration_curve("actual", "score")
    np.testing.assert_allclose(
        found.select("observed", "predicted").to_numpy().T, [observed, predicted]
    )
    assert found["n"].sum() == smooth.height


@pytest.mark.parametrize("shape", ["roc", "pr", "gains"])
def test_thinning_keeps_true_points_and_the_shape(shape):
    method = getattr(binary(200_000).eval, f"{shape}_curve")
    whole, thin = method("actual", "score"), method("actual", "score", max_points=150)
    assert 2 < thin.height <= 150
    assert thin.join(whole, on=thin.columns).height == thin.height
    assert thin.row(-1) == whole.row(-1)
    x, y = whole.columns[1:3]
    body = whole.filter(pl.col(x) > 0.01)
    assert abs(np.interp(body[x], thin[x], thin[y]) - body[y].to_numpy()).max() < (
        0.003 if shape == "pr" else 0.002
    )


def test_a_flagged_group_has_one_row_of_nulls():
    frame = FRAME.with_columns(actual=pl.col("actual") * (pl.col("g") != 1))
    for name in ("roc_curve", "pr_curve", "gains_curve"):
        with pytest.warns(pe.GuardWarning, match="one_class"):
            found = getattr(frame.eval, name)("actual", "score", by="g")
        assert found.filter(g=1).drop("g").rows() == [(None,) * (found.width - 1)]
        assert found.filter(g=2).null_count().sum_horizontal().item() == 0


def test_class_probabilities_give_a_curve_each():
    frame = FRAME.with_columns(
        pl.when(pl.col("actual") == 1).then(pl.lit("y")).otherwise(pl.lit("n")).alias("text"),
        rest=1 - pl.col("score"),
    )
    found = frame.eval.roc_curve("text", {"y": "score", "n": "rest"})
    assert found["class"].unique(maintain_order=True).to_list() == ["y", "n"]
    own = found.filter(pl.col("class") == "y").drop("class")
    assert_frame_equal(own, frame.eval.roc_curve("actual", "score"))


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_cutoff_table_equals_the_label_metrics(dtype):
    frame, cutoffs = FRAME.cast({"score": dtype}), [0.35, 0.7, 0.1, 2.0, 0.35]
    metrics = ["precision", "mcc", "accuracy", pe.metric("cost", cost_fp="g", cost_fn="w")]
    table = frame.eval.cutoff_table("actual", "score", cutoffs=cutoffs, metrics=metrics, weight="w")
    assert table["cutoff"].to_list() == cutoffs
    for row in table.iter_rows(named=True):
        expected = frame.eval.score(
            "actual", "score", metrics=metrics, cutoff=row["cutoff"], weight="w", guard="quiet"
        )
        for name in expected.columns[1:-1]:
            assert row[name] == pytest.approx(expected[name].item())
    assert frame.eval.cutoff_table("actual", "score").height == frame["score"].n_unique() + 1


def brute_force(frame, objective, sign, allowed=lambda row: True, **options):
    """The best cutoff and its value, by applying every cutoff through the label metrics."""
    cutoffs = pl.DataFrame({"cutoff": [math.inf, *frame["score"].unique()]})
    table = frame.join(cutoffs, how="cross").eval.score(
        "actual",
        "score",
        metrics=list(dict.fromkeys([objective, "sensitivity", "false_positive_rate"])),
        cutoff="cutoff",
        by="cutoff",
        guard="quiet",
        **options,
    )
    rows = [r for r in table.iter_rows(named=True) if r[objective] is not None and allowed(r)]
    best = max(rows, key=lambda row: (round(sign * row[objective], 11), row["cutoff"]))
    return best["cutoff"], best[objective]


@pytest.mark.parametrize(
    ("objective", "sign", "options"),
    [
        ("cost", -1, {"cost_fp": 1, "cost_fn": 10}),
        ("cost", -1, {"cost_fp": 1000, "cost_fn": 0}),
        ("cost", -1, {"cost_fp": "g", "cost_fn": "w", "weight": "w"}),
        ("f_score", 1, {"beta": 2, "weight": "w"}),
        ("youden_j", 1, {}),
        ("mcc", 1, {}),
        ("accuracy", 1, {}),
        ("balanced_accuracy", 1, {}),
        ("precision", 1, {}),
    ],
)
def test_brute_force_finds_nothing_better(objective, sign, options):
    for seed in range(5):
        frame = binary(40, seed, digits=1)
        best = frame.eval.best_cutoff("actual", "score", objective=objective, **options)
        best = best.row(0, named=True)
        expected = brute_force(frame, objective, sign, **options)
        assert (best["cutoff"], best[objective]) == pytest.approx(expected)
        cells = frame.eval.confusion_matrix(
            "actual", "score", cutoff=best["cutoff"], weight=options.get("weight")
        )
        assert cells["count"].to_list() == [best[cell] for cell in ("tn", "fp", "fn", "tp")]


def test_limits():
    best = FRAME.eval.best_cutoff(
        "actual", "score", objective="false_positive_rate", at_least={"sensitivity": 0.85}
    )
    expected = brute_force(FRAME, "false_positive_rate", -1, lambda r: r["sensitivity"] >= 0.85)
    assert best.select("cutoff", "false_positive_rate").row(0) == expected
    limits = {"at_least": {"sensitivity": 0.99}, "at_most": {"false_positive_rate": 0.01}}
    for by in (None, "g"):
        with pytest.warns(pe.GuardWarning, match="unreachable"):
            none = FRAME.lazy().eval.best_cutoff("actual", "score", by=by, **limits).collect()
        assert none.select("cutoff", "cost", "tp", "flags").row(0) == (
            None,
            None,
            None,
            ["unreachable"],
        )


def test_an_infinite_score_cannot_be_called_negative():
    frame = pl.DataFrame({"actual": [0, 0, 1], "score": [math.inf, 0.5, 0.1]})
    best = frame.eval.best_cutoff("actual", "score")
    assert best.select("cutoff", "fp").row(0) == (math.inf, 1)


def test_held_out_uses_the_cutoff_of_the_other_folds():
    options = {"cost_fp": 1, "cost_fn": 4}
    frame = FRAME.with_columns(half=pl.col("w") > 1.5, other=pl.col("score").reverse())
    found = frame.eval.best_cutoff("actual", ["score", "other"], fold="g", by="half", **options)
    for half, model, held_out in found.select("half", "model", "held_out").iter_rows():
        group, costs = frame.filter(half=half).with_columns(score=model), []
        for fold in range(3):
            cutoff, _ = brute_force(group.filter(pl.col("g") != fold), "cost", -1, **options)
            tested = group.filter(g=fold).eval.cost("actual", "score", cutoff=cutoff, **options)
            costs.append(tested.item())
        assert held_out == pytest.approx(np.mean(costs))
    with pytest.warns(pe.GuardWarning, match="undefined_fold"):
        FRAME.eval.best_cutoff("actual", "score", fold=pl.lit(1))


def test_held_out_shows_that_a_cutoff_of_noise_gains_nothing():
    rng, run = np.random.default_rng(0), np.arange(30_000) // 300
    frame = pl.DataFrame({"run": run, "y": rng.random(len(run)) < 0.1, "s": rng.random(len(run))})
    for rows in (frame, frame.sort("s").lazy()):
        best = rows.eval.best_cutoff("y", "s", objective="youden_j", by="run").lazy().collect()
        assert abs(best["held_out"].mean()) < 0.04 < 0.1 < best["youden_j"].mean()
    alone = frame.filter(run=3).eval.best_cutoff("y", "s", objective="youden_j")
    assert (
        alone["held_out"][0]
        == frame.eval.best_cutoff("y", "s", objective="youden_j", by="run")["held_out"][3]
    )


def test_counted_cases_are_dealt_into_folds_one_by_one():
    rows = binary(20_000).with_columns(pl.col("score").round(1))
    counts = rows.group_by("actual", "score").len().sort("actual", "score")
    given = {"cost_fn": 5, "weight": "len", "weight_kind": "frequency"}
    expected = rows.eval.best_cutoff("actual", "score", cost_fn=5)["held_out"].item()
    found = counts.eval.best_cutoff("actual", "score", **given)["held_out"].item()
    assert found == pytest.approx(expected, rel=0.02)


def test_held_out_keeps_the_rows_of_one_customer_in_one_fold():
    def optimism(name, **given):
        """On noise, the true Youden's J of any cutoff is 0."""
        rng = np.random.default_rng(0)
        once = pl.DataFrame({"run": np.repeat(range(200), 60), name: np.tile(range(60), 200)})
        once = once.with_columns(y=rng.random(once.height) < 0.5, s=rng.random(once.height))
        given |= {"objective": "youden_j", "by": "run", "guard": "quiet"}
        return pl.concat([once] * 6).eval.best_cutoff("y", "s", **given)["held_out"].mean()

    assert abs(optimism("customer")) < 0.03
    assert abs(optimism("ward", cluster="ward")) < 0.03
    assert optimism("customer", cluster=False) > 0.08


def test_held_out_takes_no_id_that_stands_for_a_class():
    rows = binary(2000)
    claims = rows.with_columns(claim_id=pl.row_index() * pl.col("actual"))
    found, plain = (each.eval.best_cutoff("actual", "score", cost_fn=5) for each in (claims, rows))
    assert found.equals(plain)
