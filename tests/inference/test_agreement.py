"""Cases on which two methods must give one answer, or that one of them could overlook."""

import numpy as np
import polars as pl
import pytest
from conftest import binary
from scipy import stats

import polars_eval as pe
from polars_eval.core.compatibility import need_own_kernels
from polars_eval.core.flags import FLAGS
from polars_eval.metrics.catalog import DEFINITIONS

QUIET = {"guard": "quiet"}


def test_calibration_sees_a_wrong_shape_under_any_design():
    # The total and the slope are right.
    cells = [(0.1, 54), (0.4, 650), (0.6, 350), (0.9, 946)]
    rows = [(said, i < hits) for said, hits in cells for i in range(1000)]
    frame = pl.DataFrame(rows, ["p", "y"], orient="row").sample(fraction=1, shuffle=True, seed=0)
    frame = frame.with_columns(row=pl.row_index(), shop=pl.row_index() // 40)
    for design in [
        {"cluster": False},
        {"cluster": "row"},
        {"cluster": "shop"},
        {"order_by": "shop"},
    ]:
        assert frame.eval.calibration("y", "p", **design)["p_value"].item() < 1e-4


def test_calibration_keeps_its_level_where_errors_overlap():
    rng, runs, times = np.random.default_rng(1), 300, 400
    errors = np.concatenate(
        [np.convolve(rng.normal(size=411), np.ones(12), "valid") for _ in range(runs)]
    )
    run, time = np.divmod(np.arange(runs * times), times)
    forecast = 100 + 20 * np.sin(time / 30)
    frame = pl.DataFrame({"run": run, "t": time, "y": forecast + errors, "p": forecast})
    found = frame.eval.calibration("y", "p", by="run", order_by="t", horizon=12, **QUIET)
    assert (found["p_value"] < 0.05).mean() < 0.08


def test_a_cutoff_alone_does_not_make_compare_rank_by_accuracy():
    frame = binary(3000, rate=0.1).with_columns(noise=pl.col("w") / 16)
    with pytest.warns(pe.GuardWarning, match="unused_cutoff"):
        board = frame.eval.compare("actual", ["noise", "score"], cutoff=0.2)
    by_auc = frame.eval.compare("actual", ["noise", "score"], metric="roc_auc")
    assert board["model", "estimate"].equals(by_auc["model", "estimate"])


@pytest.mark.parametrize("is_long", [False, True])
def test_compare_drops_a_case_for_every_model(is_long):
    wide = pl.DataFrame({"id": range(40), "a": np.arange(40.0), "b": [None, *range(39)]})
    long = wide.cast({"b": pl.Float64}).unpivot(index="id", variable_name="model")
    frame, predicted = (long, "value") if is_long else (wide, ["a", "b"])
    with pytest.warns(pe.GuardWarning, match="dropped_cases"):
        board = frame.eval.compare(predicted=predicted, metric="mean_score", missing="drop")
    assert board["model", "estimate", "n"].rows() == [("a", 20.0, 39), ("b", 19.0, 39)]


def test_zero_over_zero_is_no_ratio_in_gaps_or_in_a_gate():
    frame = pl.DataFrame({"y": [0, 1] * 200, "p": 0, "site": ["x"] * 200 + ["z"] * 200})
    found = frame.eval.gaps("y", "p", across="site", metrics="selection_rate", **QUIET)
    assert found["ratio"].to_list() == [None, None]
    gate = {"metric": "selection_rate", "across": "site", "min_ratio": 0.8}
    verdict = frame.eval.gate({"actual": "y", "predicted": "p", "gate": [gate]})
    assert not verdict.passed
    assert "which have no ratio" in str(verdict)


def test_interval_reads_time_for_a_scale_and_for_its_noise():
    rng = np.random.default_rng(0)
    y, error = (
        rng.normal(size=400).cumsum(),
        np.convolve(rng.normal(size=411), np.ones(12), "valid"),
    )
    frame = pl.DataFrame({"t": np.arange(400), "y": y, "p": y + error, "q": y - 2 * error})
    given = {"order_by": "t", "horizon": 12, **QUIET}
    board = frame.eval.compare("y", ["p", "q"], metric="mase", **given).filter(model="p")
    alone = frame.eval.interval("y", "p", metrics="mase", **given)
    assert alone["lower", "upper"].row(0) == pytest.approx(board["lower", "upper"].row(0))


@pytest.mark.parametrize("width", [0.4, 3.0])
def test_overfit_measures_distance_from_a_target(width):
    widths = np.repeat([1.2816, width], 2000)
    y = np.random.default_rng(1).normal(size=4000)
    frame = pl.DataFrame({"split": np.repeat(["train", "test"], 2000), "y": y, "w": widths})
    band = pe.quantiles({0.1: -pl.col("w"), 0.9: "w"})
    found = frame.eval.overfit("y", band, metrics="coverage", **QUIET).row(0, named=True)
    train, test = np.abs((np.abs(y) <= widths).reshape(2, -1).mean(1) - 0.8)
    assert (found["gap"], found["overfit"]) == (pytest.approx(test - train), True)


def test_pass_or_fail_marks_get_the_methods_of_shares():
    frame = pl.DataFrame({"a": np.arange(50) < 30, "b": np.arange(50) < 26})
    board = frame.eval.compare(predicted=["a", "b"], metric="mean_score")
    wilson = stats.binomtest(30, 50).proportion_ci(method="wilson")
    assert board["lower", "upper"].row(0) == pytest.approx(tuple(wilson))
    assert board["p_value"][1] == pytest.approx(stats.binomtest(4, 4).pvalue)


def test_the_rules_of_every_metric_raise_flags_of_the_registry():
    for definition in DEFINITIONS.values():
        assert set(definition.family.possible_flags(definition)) <= set(FLAGS)
        for rule in definition.rules:
            kind = FLAGS[rule.flag].kind
            assert (kind != "null", kind == "advice") == (rule.keeps_value, rule.advice), rule.flag


def test_kernels_of_another_version_are_refused():
    with pytest.raises(ImportError, match="compiled kernels are of"):
        need_own_kernels("0.0.0")


@pytest.mark.parametrize("method", ["interval", "calibration"])
def test_a_cluster_that_spans_folds_never_narrows_an_interval(method):
    frame = binary(600).with_columns(fold=pl.row_index() % 5, pair=pl.row_index().clip(1))

    def errors(**design):
        found = getattr(frame.eval, method)("actual", "score", **design, **QUIET)
        return found.select(pl.selectors.ends_with("standard_error")).to_numpy()

    assert (errors(fold="fold", cluster="pair") >= errors(fold="fold") * (1 - 1e-9)).all()


@pytest.mark.parametrize("method", ["interval", "calibration", "calibration_curve"])
def test_a_null_fold_is_refused(method):
    frame = binary().with_columns(fold=pl.when(pl.row_index() > 5).then("g"))
    with pytest.raises(pe.InputError, match='"fold", given as fold'):
        getattr(frame.eval, method)("actual", "score", fold="fold")


@pytest.mark.parametrize("design", [{"cluster": "g"}, {"order_by": "g"}])
def test_no_rows_give_null_under_a_design(design):
    found = binary().clear().eval.interval("actual", "score", **design, **QUIET)
    assert found["flags"].to_list() == [["no_rows"]] * 4
