import itertools
import warnings

import numpy as np
import polars as pl
import pytest
from conftest import binary
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.analyses.conclusions import conclusion
from polars_eval.inference.units import partition
from polars_eval.metrics.catalog import DEFINITIONS

QUIET = {"guard": "quiet"}


def errors(n=400, seed=0, spreads=(1.0, 1.05, 1.6)):
    rng = np.random.default_rng(seed)
    actual = 20 + 3 * rng.normal(size=n)
    models = {f"m{i}": actual + s * rng.normal(size=n) for i, s in enumerate(spreads)}
    extra = {"id": np.arange(n), "fold": np.arange(n) % 5, "w": rng.integers(1, 4, n)}
    return pl.DataFrame({"actual": actual, **models, **extra})


def long(frame):
    models = [name for name in frame.columns if name[0] == "m"]
    rest = [name for name in frame.columns if name not in models]
    return frame.unpivot(models, index=rest, variable_name="model", value_name="predicted")


def case_of(name):
    definition = DEFINITIONS[name]
    options = dict(definition.example[1])
    if definition.family.task == "regression":
        return errors(200).rename({"m0": "a", "m2": "b"}), options
    frame = binary(200).rename({"score": "a"})
    frame = frame.with_columns(b=(pl.col("a") + pl.col("a").shift(1, fill_value=0.5)) / 2)
    frame = frame.with_columns(id=pl.int_range(200), fold=pl.int_range(200) % 5, w=pl.col("g") + 1)
    return frame, options | ({"cutoff": 0.4} if definition.kind == "labels" else {})


BUILT_IN = [name for name, d in DEFINITIONS.items() if d.example and name == d.name != "max_error"]


@pytest.mark.slow
@pytest.mark.parametrize("name", BUILT_IN)
def test_every_metric_has_an_interval_and_a_test_in_every_design(name):
    frame, options = case_of(name)
    frame, (a, b) = frame.with_columns(pair=pl.col("id") // 2), "ab"
    if DEFINITIONS[name].kind == "distributions":
        a, b = (
            pe.quantiles({0.1: pl.col(m) - 1.3, 0.5: m, 0.9: pl.col(m) * 1.06}, name=m)
            for m in "ab"
        )
    options = {**options, "allow": "pooled_lists"}
    designs = [
        {},
        {"cluster": "pair"},
        {"weight": "w"},
        {"per": (pl.col("id") // 10).alias("unit")},
        {"weight": "w", "weight_kind": "frequency"},
    ]
    for design in designs:
        given = {"resamples": 100, **options, **design, **QUIET}
        found = frame.eval.interval("actual", a, metrics=name, **given).row(0, named=True)
        sampled = {k: v for k, v in design.items() if k in ("weight", "per")}
        value = frame.eval.score("actual", a, metrics=name, **sampled, **options, **QUIET)
        assert found["estimate"] == pytest.approx(value[name].item())
        assert found["lower"] < found["upper"] or found["flags"]
    in_time = {"order_by": "id", "horizon": 2}
    two_way = {"order_by": pl.col("id") % 40, "cluster": pl.col("id") // 40}
    for design in [*designs, {"fold": "fold"}, in_time, two_way]:
        given = {"resamples": 100, **options, **design, **QUIET}
        board = frame.eval.compare("actual", [a, b], metric=name, **given)
        has_naive = DEFINITIONS[name].kind not in ("marks", "distributions", "expectations")
        naive = [] if has_naive else ["naive", "beats_naive"]
        assert (
            board.drop("selection_corrected", *naive).null_count().sum_horizontal().item() == 0
        ), design
        assert board["p_value"][0] == 1 and 0 <= board["p_value"][1] <= board["p_adjusted"][1] <= 1
        other, definition = board.row(1, named=True), DEFINITIONS[name]
        if definition.direction != "zero":
            assert other["difference"] == pytest.approx(other["estimate"] - board["estimate"][0])
        spans_zero = other["difference_lower"] <= 0 <= other["difference_upper"]
        assert spans_zero == other["tied_with_best"], design
        if design in designs:
            alone = frame.eval.interval("actual", [a, b], metrics=name, **given)
            ends = (each.sort("model")["lower", "upper"] for each in (board, alone))
            assert_frame_equal(*ends, rel_tol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "peer"), [("average_precision", sk.average_precision_score), ("f_score", sk.f1_score)]
)
def test_bootstrap_agrees_with_scipy_bca(name, peer):
    frame = binary(150).with_columns(label=(pl.col("score") > 0.4).cast(int))
    column = "label" if name == "f_score" else "score"
    data = frame["actual"].to_numpy(), frame[column].to_numpy()
    theirs = stats.bootstrap(
        data, peer, paired=True, n_resamples=1500, random_state=np.random.default_rng(0)
    ).confidence_interval
    ours = frame.eval.interval("actual", column, metrics=name, method="bootstrap", resamples=20_000)
    assert (ours["lower"][0], ours["upper"][0]) == pytest.approx(theirs, abs=0.015)


def test_studentized_interval_agrees_with_a_plain_implementation():
    frame = errors(80)
    squares = ((frame["m0"] - frame["actual"]) ** 2).to_numpy()
    drawn = np.random.default_rng(0).choice(squares, (40_000, 80))

    def rmse_and_error(values):
        rmse = np.sqrt(values.mean(-1))
        return rmse, values.std(-1) / (2 * rmse * 80**0.5)

    (value, error), (values, errs) = rmse_and_error(squares), rmse_and_error(drawn)
    expected = value - np.quantile((values - value) / errs, [0.975, 0.025]) * error
    ours = frame.eval.interval("actual", "m0", metrics="rmse", method="bootstrap", resamples=40_000)
    assert [ours["lower"][0], ours["upper"][0]] == pytest.approx(expected, rel=0.004)


@pytest.mark.parametrize("name", ["roc_auc", "accuracy", "brier", "average_precision"])
def test_frequency_weights_are_repeated_rows_and_case_weights_have_no_scale(name):
    frame = binary(300).with_columns(k=pl.col("g") * 3 + 1)
    repeated = frame.select(pl.all().repeat_by("k").explode())
    given = {"metrics": name, "cutoff": 0.4, "resamples": 5000}

    def width(rows, **options):
        found = rows.eval.interval("actual", "score", **given, **options)
        return found["upper"][0] - found["lower"][0]

    close = 1e-9 if name in ("roc_auc", "accuracy") else 0.06
    assert width(frame, weight="k", weight_kind="frequency") == pytest.approx(
        width(repeated), close
    )
    assert width(frame, weight=pl.col("k") * 100) == pytest.approx(width(frame, weight="k"), 1e-6)
    assert width(frame, weight="k") > 1.8 * width(repeated)


@pytest.mark.parametrize("name", ["roc_auc", "f_score", "log_loss"])
def test_copies_within_a_cluster_add_no_information(name):
    frame = binary(200).with_row_index("customer")
    given = {"metrics": name, "cutoff": 0.4, "method": "bootstrap"}
    once = frame.eval.interval("actual", "score", **given)
    copied = pl.concat([frame] * 6).eval.interval("actual", "score", cluster="customer", **given)
    assert copied.select("lower", "upper").row(0) == pytest.approx(
        once.select("lower", "upper").row(0), abs=0.005
    )


def test_intervals_of_groups_lazy_frames_and_flagged_groups(counting_source):
    frame = binary(600).with_columns(pl.when(pl.col("g") < 2).then("score"))
    source, reads = counting_source(frame)
    query = source.eval.interval("actual", "score", metrics=["roc_auc", "brier"], by="g")
    assert not reads
    with pytest.warns(pe.GuardWarning, match="missing_values"):
        found = query.collect()
    assert reads == [1] and found.schema == query.collect_schema()
    assert found["metric"].to_list() == ["roc_auc", "brier"] * 3
    assert found.filter(g=2).select("lower", "flags").rows() == [(None, ["missing_values"])] * 2
    alone = frame.filter(g=1).eval.interval("actual", "score", metrics=["roc_auc", "brier"])
    assert found.filter(g=1)["lower"].to_list() == pytest.approx(alone["lower"].to_list())


def test_untrustworthy_intervals_are_flagged():
    perfect = binary(500, shift=40).eval.interval("actual", "score", metrics="roc_auc")
    assert perfect["lower"][0] < 0.99 and perfect["upper"][0] == 1
    outlier = errors(500).with_columns(pl.col("m0") + 50 * (pl.col("id") == 3))
    with pytest.warns(pe.GuardWarning, match="heavy_tails"):
        outlier.eval.interval("actual", "m0", metrics="rmse", guard="raise")
    one = errors(1).eval.interval("actual", "m0", metrics="rmse", **QUIET)
    assert one.select("lower", "flags").row(0) == (None, ["small_sample"])
    with pytest.raises(pe.InputError, match="rmse here is not one"):
        errors().eval.interval("actual", "m0", metrics="rmse", method="wilson")


def test_long_wide_shuffled_and_lazy_frames_give_one_leaderboard():
    frame = errors()
    wide = frame.eval.compare("actual", ["m0", "m1", "m2"], metric="mae")
    shuffled = long(frame).sample(fraction=1, shuffle=True, seed=1)
    query = shuffled.lazy().eval.compare("actual", "predicted", metric="mae")
    assert query.collect().schema == query.collect_schema() == wide.schema
    assert_frame_equal(query.collect(), wide, rel_tol=1e-6)
    assert wide["tied_with_best"].to_list() == [True, True, False]
    assert wide["beats_naive"].all()
    assert wide["naive"][0] == pytest.approx(
        (frame["actual"] - frame["actual"].median()).abs().mean()
    )
    assert wide["selection_corrected"][0] > wide["estimate"][0]
    assert "cannot tell it from" in conclusion(wide, "mae")


def test_a_mean_gets_the_paired_t_test_and_the_bootstrap_is_near_it():
    frame = errors(1000, spreads=(1, 1.06))
    a, b = ((frame[m] - frame["actual"]).abs() for m in ("m0", "m1"))
    exact = frame.eval.compare("actual", ["m0", "m1"], metric="mae")
    assert exact["p_value"][1] == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=1e-6)
    given = {"metric": "mae", "method": "bootstrap", "resamples": 20_000}
    board = frame.eval.compare("actual", ["m0", "m1"], **given)
    assert stats.norm.isf(board["p_value"][1] / 2) == pytest.approx(
        abs(stats.ttest_rel(a, b).statistic), rel=0.02
    )


@pytest.mark.parametrize("repeats", [1, 3])
def test_corrected_t_test_follows_nadeau_and_bengio(repeats):
    parts = [
        errors(seed=r).with_columns(repeat=r, actual=pl.col("actual") + 0.0) for r in range(repeats)
    ]
    frame = long(pl.concat(parts))
    board = frame.eval.compare(
        "actual", "predicted", metric="rmse", fold=["repeat", "fold"], reference="m0"
    )
    each = frame.eval.rmse("actual", "predicted", by=["model", "repeat", "fold"])
    gaps = (each.filter(model="m1")["rmse"] - each.filter(model="m0")["rmse"]).to_numpy()
    t = gaps.mean() / np.sqrt(gaps.var(ddof=1) * (1 / len(gaps) + 1 / 4))
    row = board.row(by_predicate=pl.col("model") == "m1", named=True)
    assert row["difference"] == pytest.approx(gaps.mean())
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(t), len(gaps) - 1))
    low, high = sorted(board.filter(pl.col("model") != "m0")["p_value"])
    assert sorted(board["p_adjusted"])[:2] == pytest.approx([2 * low, max(high, 2 * low)])


def test_folds_that_share_clusters_allow_for_the_clusters_too():
    frame = errors().with_columns(across=pl.col("id") // 10)
    frame = frame.with_columns(pl.col("m0", "m1") + pl.col("across") % 7)
    given = {"metric": "mae", "fold": "fold", **QUIET}
    plain, both = (
        frame.eval.compare("actual", ["m0", "m1"], **given, **more)
        for more in ({}, {"cluster": "across"})
    )
    assert (plain["method"][0], both["method"][0]) == ("corrected_t", "bootstrap")
    assert both["standard_error"][0] > 2 * plain["standard_error"][0]


def test_adjustment_over_all_pairs_is_tukeys_for_independent_models():
    rng = np.random.default_rng(5)
    means = {f"m{i}": 10 + 0.012 * i + rng.normal(size=20_000) for i in range(6)}
    board = pl.DataFrame({"y": 0.0, **means}).eval.compare("y", list(means), metric="mae")
    z = stats.norm.isf(board["p_value"].to_numpy()[1:] / 2)
    tukey = stats.studentized_range.sf(z * 2**0.5, 6, np.inf)
    assert board["p_adjusted"].to_numpy()[1:] == pytest.approx(tukey, abs=0.02)
    spans_zero = (board["difference_lower"] <= 0) & (board["difference_upper"] >= 0)
    assert spans_zero.to_list() == board["tied_with_best"].to_list()


@pytest.mark.parametrize(
    ("name", "design"),
    list(
        itertools.product(["roc_auc", "accuracy", "brier"], [{}, {"fold": "g"}, {"order_by": "t"}])
    ),
)
def test_identical_models_do_not_differ(name, design):
    frame = binary().with_columns(twin="score").with_row_index("t")
    board = frame.eval.compare("actual", ["score", "twin"], metric=name, cutoff=0.4, **design)
    assert board.select("difference", "p_value", "tied_with_best").rows() == [(0, 1, True)] * 2


def test_a_useless_model_does_not_beat_the_naive_rule():
    frame = binary(600).with_columns(noise=binary(600, seed=1)["score"])
    for name in ["roc_auc", "average_precision", "mcc", "precision", "balanced_accuracy"]:
        board = frame.eval.compare("actual", ["score", "noise"], metric=name, cutoff=0.4)
        assert board["beats_naive"].to_list() == [True, False], name


def test_multiclass_leaderboards():
    rng = np.random.default_rng(0)
    actual = rng.choice(list("abc"), 300, p=[0.5, 0.3, 0.2])
    noisy = {
        m: np.where(rng.random(300) < p, actual, "b") for m, p in [("good", 0.9), ("bad", 0.3)]
    }
    frame = pl.DataFrame({"actual": actual, **noisy})
    for metric in ["accuracy", "mcc", pe.metric("f_score", average="macro")]:
        board = frame.eval.compare("actual", ["bad", "good"], metric=metric)
        assert board.select("model", "tied_with_best").rows() == [("good", True), ("bad", False)]
    assert frame.eval.compare("actual", ["bad", "good"])["naive"][0] == (actual == "a").mean()
    chances = frame.select("actual", **{c: (pl.col("good") == c) * 0.7 + 0.1 for c in "abc"})
    for metric in ["roc_auc", "log_loss"]:
        board = chances.eval.compare("actual", {c: c for c in "abc"}, metric=metric, model=None)
        assert board["beats_naive"].item()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f[:-7], "lacks 7 rows"),
        (lambda f: pl.concat([f, f[-3:]]), "3 duplicate ids"),
        (lambda f: pl.concat([f[:2], f]), "2 duplicate ids"),
        (lambda f: f.with_columns(pl.col("actual") + (pl.int_range(pl.len()) > 1194)), "for 5 ids"),
        (lambda f: f.drop("id"), "id=..."),
    ],
)
def test_rows_that_cannot_be_paired_are_counted(change, message):
    with pytest.raises(pe.InputError, match=message):
        change(long(errors())).eval.compare("actual", "predicted")


@pytest.mark.parametrize("row", [0, 500, 1199])
def test_a_misspelt_model_is_named(row):
    frame = long(errors())
    frame[row, "model"] = "typo"
    with pytest.raises(pe.InputError, match='"typo"'):
        frame.eval.compare("actual", "predicted")


def test_a_broken_model_leaves_the_others_alone():
    frame = errors().with_columns(pl.when(pl.col("id") > 0).then("m0"))
    with pytest.warns(pe.GuardWarning, match="missing_values"):
        board = frame.eval.compare("actual", ["m0", "m1", "m2"], by=pl.col("id") >= 200)
    assert board["estimate"].is_null().to_list() == [False, False, True, False, False, False]
    assert "1 model could not be scored" in conclusion(board[:3], "rmse")
    with pytest.raises(pe.InputError, match='Did you mean "m1"'):
        frame.eval.compare("actual", ["m1", "m2"], reference="M1")
    assert long(frame).clear().eval.compare("actual", "predicted", **QUIET).is_empty()


def test_fold_summary_never_averages_an_undefined_fold_away():
    frame = binary().with_columns(fold=pl.int_range(400) % 4, other=pl.col("score") / 2)
    each = [sk.roc_auc_score(p["actual"], p["score"]) for p in frame.partition_by("fold")]
    found = (
        frame.lazy().eval.fold_summary("actual", ["score", "other"], metrics="roc_auc").collect()
    )
    assert found.row(0)[:2] == ("score", "roc_auc")
    assert found.row(0)[2:5] == pytest.approx((np.mean(each), np.std(each, ddof=1), 4))
    broken = frame.with_columns(pl.col("actual") * (pl.col("fold") > 0))
    with warnings.catch_warnings(record=True):
        warnings.simplefilter("always")
        found = broken.eval.fold_summary("actual", "score", metrics=["roc_auc", "brier"])
    assert found["mean"].is_null().to_list() == [True, False]
    assert found["flags"].to_list() == [["one_class", "undefined_fold"], []]


def test_overfit_tells_a_real_gap_from_noise():
    frame = errors(900, spreads=(1,)).with_columns(
        split=pl.Series(["train", "test", "validation"] * 300)
    )
    frame = frame.with_columns(
        m1=pl.when(split="train").then((pl.col("m0") + pl.col("actual")) / 2).otherwise("m0")
    )
    found = frame.eval.overfit("actual", ["m0", "m1"], metrics=["rmse", "r2"])
    assert found.height == 8
    assert found["overfit"].to_list() == (found["model"] == "m1").to_list()
    row = found.filter(split="test", model="m1", metric="rmse").row(0, named=True)
    assert row["gap"] == pytest.approx(row["holdout"] - row["train"])
    assert row["gap_upper"] - row["gap_lower"] == pytest.approx(3.92 * (1.25 / 600) ** 0.5, rel=0.2)
    with pytest.raises(pe.InputError, match="train="):
        frame.eval.overfit("actual", "m0", train="fit")


@pytest.mark.parametrize(
    "keys",
    [
        np.repeat([2, 0, 1], 40_000).tolist(),
        np.repeat([2, 0, 2], 40_000).tolist(),
        np.tile([2, 0, 1], 40_000).tolist(),
        np.repeat(["b", None, "a"], 40_000).tolist(),
        np.repeat([1.0, np.nan, 0.0, -0.0], 30_000).tolist(),
        [7] * 120_000,
    ],
    ids=["stacked", "a run repeats", "interleaved", "null", "floats", "one"],
)
def test_large_frames_part_into_the_same_groups_however_they_lie(keys):
    frame = pl.DataFrame({"k": keys}).with_row_index().with_columns(half=pl.col("index") >= 70_000)
    for by in (["k"], ["half", "k"]):
        expected = frame.group_by(by).agg("index").sort(by)["index"].to_list()
        assert [part["index"].to_list() for part in partition(frame, by)] == expected
