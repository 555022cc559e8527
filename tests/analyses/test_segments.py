"""Weak segments, the causes of a change, and gaps between groups."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from conftest import REFERENCE, needs_reference
from fairlearn import metrics as fairlearn
from polars.testing import assert_frame_equal
from scipy import stats
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.analyses.features import binned
from polars_eval.core.source import Source

FEATURES = ["a", "b", "c", "hour"]
ERROR = {"features": FEATURES, "metric": "mae"}


def cases(n=6000, seed=0, worse=None, by=1.5):
    """Errors have a standard deviation of 1, and `by` more where `worse` holds."""
    rng = np.random.default_rng(seed)
    y = rng.random(n) < 0.4
    frame = pl.DataFrame(
        {
            **{name: rng.choice([*"vwxyz"], n) for name in "abc"},
            "hour": rng.integers(0, 24, n),
            "zero": 0.0,
            "error": rng.normal(size=n),
            "y": y,
            "score": 1 / (1 + np.exp(0.5 - y - rng.normal(size=n))),
            "w": rng.integers(1, 5, n),
        }
    )
    scale = 1 + by * pl.sql_expr(worse or "FALSE").cast(int)
    return frame.with_columns(pl.col("error") * scale)


@pytest.mark.parametrize("planted", ["a = 'x'", "a = 'x' AND b = 'y'", "b = 'v' AND hour >= 17"])
def test_a_planted_segment_is_reported_once(planted):
    frame = cases(worse=planted)
    found = frame.eval.weak_segments("zero", "error", **ERROR)
    assert found["segment"].to_list() == [planted]
    row, inside = found.row(0, named=True), pl.sql_expr(planted)
    assert (row["n"], row["share"]) == ((n := frame.filter(inside).height), n / frame.height)
    assert row["lower"] < 2.5 * stats.halfnorm.mean() < row["upper"]
    assert row["rest"] == pytest.approx(stats.halfnorm.mean(), abs=0.04)
    assert_frame_equal(frame.lazy().eval.weak_segments("zero", "error", **ERROR).collect(), found)


@pytest.mark.slow
def test_noise_is_seldom_a_finding():
    found = [
        cases(1500, seed).eval.weak_segments("y", "score", features=FEATURES).height
        for seed in range(40)
    ]
    assert np.count_nonzero(found) <= stats.binom.ppf(0.99, 40, 0.05)


def test_a_segment_where_the_ranking_fails():
    turned = pl.when(pl.col("c") == "z").then(1 - pl.col("score")).otherwise("score")
    found = cases().with_columns(score=turned).eval.weak_segments("y", "score", features=FEATURES)
    assert found["segment"][0] == "c = 'z'"
    assert found["lower"][0] < stats.norm.cdf(-(0.5**0.5)) < found["upper"][0]


def test_clusters_count_once():
    frame = cases(150).with_row_index("person")
    copies = pl.concat([frame] * 40)
    assert copies.eval.weak_segments("zero", "error", **ERROR, cluster=False).height
    given = {"cluster": "person", "guard": "quiet"}
    assert not copies.eval.weak_segments("zero", "error", **ERROR, **given).height


def test_a_challenger_is_paired_with_the_champion():
    """Both are bad in one segment, and the challenger a little worse in another."""
    frame = cases(worse="a = 'x'", by=5).rename({"error": "champion"})
    extra = pl.when(pl.col("b") == "w").then(0.1 * pl.col("champion").sign()).otherwise(0)
    frame = frame.with_columns(challenger=pl.col("champion") + extra)
    models = ["champion", "challenger"]
    found = frame.eval.weak_segments("zero", models, reference="champion", **ERROR)
    assert found.select("model", "segment").rows() == [("challenger", "b = 'w'")]
    assert (found["estimate"][0], found["rest"][0]) == pytest.approx((0.1, 0))


def test_each_group_is_searched_alone():
    found = cases(20_000, worse="c = 'v' AND a = 'x'").eval.weak_segments(
        "zero", "error", features=["a", "b"], metric="mae", by="c", weight="w"
    )
    assert found.select("c", "segment").rows() == [("v", "a = 'x'")]


START = dt.datetime(2024, 3, 30)
COLUMNS = {
    "text": ["O'Hare", 'say "hi"', "", " ", "a\\b", "NULL", "%", "é\n;--", None],
    "boolean": [True, False, None],
    "few floats": [-0.0, 0.1, 1e-9, 1e300, float("inf"), float("-inf"), float("nan"), None],
    "floats": [*np.random.default_rng(0).normal(size=300), float("nan"), None],
    "float32": pl.Series(np.arange(9) / 10, dtype=pl.Float32),
    "mostly 0": [0.0] * 200 + [*np.arange(60.0)],
    "large": [2**62 + i for i in range(5)],
    "decimal": [Decimal("0.10"), Decimal("-2.35"), None],
    "date": [START.date() + dt.timedelta(i) for i in range(90)],
    "zoned": pl.Series([START + dt.timedelta(hours=i) for i in range(60)])
    .dt.replace_time_zone("UTC")
    .dt.convert_time_zone("Europe/Paris"),
    "duration": [dt.timedelta(seconds=i * 1.5) for i in range(-3, 40)],
    "time": [dt.time(i, 30) for i in range(24)],
    "enum": pl.Series(["b", "a", None], dtype=pl.Enum(["b", "a"])),
    "many": [f"k{i % 400}" for i in range(1200)] + [None],
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("name", ["x", "select", 'a "b" c', "Größe.1"])
def test_a_condition_selects_the_rows_of_its_bins(kind, name):
    frame = pl.DataFrame({name: COLUMNS[kind]})
    feature = binned(Source(frame).take(name, "features"), frame[name])
    for first, last in feature.runs:
        condition = pl.sql_expr(feature.condition((first, last)))
        inside = frame.select(condition).to_series().fill_null(False).to_numpy()
        assert (inside == ((feature.codes >= first) & (feature.codes <= last))).all()


def test_an_id_is_skipped_with_advice():
    frame = cases(worse="a = 'x'").with_row_index("id")
    with pytest.warns(pe.GuardWarning, match='"id".*as an id does'):
        found = frame.eval.weak_segments("zero", "error", features=["id", "a"], metric="mae")
    assert found.select("segment", "flags").rows() == [("a = 'x'", ["id_feature"])]


def test_what_cannot_be_searched_is_not_a_clean_bill():
    with pytest.warns(pe.GuardWarning, match="too little to search"):
        found = cases(60).eval.weak_segments("zero", "error", **ERROR)
    assert found.select("segment", "flags").rows() == [(None, ["small_sample"])]
    broken = cases().with_columns(pl.col("error").shift())
    found = broken.eval.weak_segments("zero", "error", guard="quiet", **ERROR)
    assert found.select("segment", "flags").rows() == [(None, ["missing_values"])]


def test_a_search_that_is_too_large_is_refused_before_collect():
    frame = cases(10).with_columns(pl.lit(1).alias(f"f{i}") for i in range(101))
    with pytest.raises(pe.InputError, match="at most 5,000"):
        frame.lazy().eval.weak_segments("zero", "error", features=pl.selectors.starts_with("f"))


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"cluster": "hour"}])
@pytest.mark.parametrize("metric", ["mae", "rmse", "roc_auc"])
def test_the_parts_add_up_to_the_change(metric, options):
    old = cases().filter(pl.col("a") != "v")
    new = cases(seed=1, worse="b = 'x'").filter(pl.col("a") != "z")
    inputs = ("y", "score") if metric == "roc_auc" else ("zero", "error")
    found = new.eval.explain_change(
        *inputs, reference=old, features=FEATURES, metric=metric, guard="quiet", **options
    )
    peer = {"mae": sk.mean_absolute_error, "rmse": sk.root_mean_squared_error}
    before, now = (
        peer.get(metric, sk.roc_auc_score)(
            *each[list(inputs)], sample_weight=each["w"] if "weight" in options else None
        )
        for each in (old, new)
    )
    sums = found.group_by("feature").agg((pl.col("mix") + pl.col("within")).sum())
    assert sums["mix"].to_list() == pytest.approx([now - before] * 4, abs=1e-12)
    assert (found["segment"] == "(remainder)").sum() == (0 if metric == "mae" else 4)
    assert found.filter(segment="a = 'v'").select("share_before", "before").row(0) == (0, None)
    assert found.filter(segment="a = 'z'").select("share", "estimate").row(0) == (0, None)
    if metric != "roc_auc":
        assert found.select("segment", "cause").row(0) == ("b = 'x'", "within")


def shifted(seed=1):
    """The hard segment is as it was, but far more common."""
    frame = cases(20_000, seed, worse="a = 'x'")
    return frame.filter((pl.col("a") == "x") | (pl.row_index() % 4 == 0))


def test_a_shift_in_the_mix_is_called_that():
    old = cases(worse="a = 'x'")
    found = shifted().eval.explain_change("zero", "error", reference=old, **ERROR)
    assert found.select("segment", "cause").row(0) == ("a = 'x'", "mix")
    assert "within" not in found["cause"]


def test_a_change_everywhere_has_no_cause():
    found = cases(seed=1, worse="TRUE", by=0.3).eval.explain_change(
        "zero", "error", reference=cases(), **ERROR
    )
    assert found["cause"].count() == 0


@needs_reference
@pytest.mark.parametrize("metric", ["roc_auc", "log_loss"])
def test_the_inverted_carrier_is_found(metric):
    flights = pl.read_parquet(REFERENCE / "data/flights.parquet").drop_nulls("late")
    january = flights.filter(pl.col("date").dt.month() == 1)
    nights = flights.filter((pl.col("fault") == "ua_inverted").any().over("date"))
    nights, features = (
        nights.with_columns(score="faulty_score"),
        ["carrier", "origin", "dest", "hour"],
    )
    found = nights.eval.explain_change(
        "late", "score", reference=january, features=features, metric=metric, guard="quiet"
    )
    assert found["segment"][0] == "carrier = 'UA'"
    # Among some 140 segments, one carrier's AUC varies too much from day to day to be sure.
    assert found["cause"][0] == "within" or metric == "roc_auc"
    spec = {"actual": "late", "predicted": "score", "explain": features, "cluster": False}
    spec["gate"] = [{"metric": metric, "max_worsening": 0}]
    baseline = january.eval.baseline(spec)
    assert "is in carrier = 'UA'" in nights.eval.gate(spec, baseline=baseline).table["message"][0]


@pytest.mark.parametrize("weight", [None, "w"])
def test_group_estimates_agree_with_fairlearn(weight):
    frame = cases().with_columns(called=pl.col("score") >= 0.5)
    peers = {
        "selection_rate": fairlearn.selection_rate,
        "sensitivity": fairlearn.true_positive_rate,
        "false_positive_rate": fairlearn.false_positive_rate,
    }
    theirs = fairlearn.MetricFrame(
        metrics=peers,
        y_true=frame["y"].cast(int).to_numpy(),
        y_pred=frame["called"].cast(int).to_numpy(),
        sensitive_features=frame["a", "b"].to_pandas(),
        sample_params={k: {"sample_weight": frame[weight].to_numpy()} for k in peers if weight},
    ).by_group
    found = frame.eval.gaps("y", "called", across=["a", "b"], reference=["x", "y"], weight=weight)
    assert found.height == 75
    for row in found.iter_rows(named=True):
        own, other = (theirs[row["metric"]][key] for key in [(row["a"], row["b"]), ("x", "y")])
        expected = pytest.approx((own, own - other, own / other), abs=1e-12)
        assert (row["estimate"], row["difference"], row["ratio"]) == expected


def test_the_interval_of_a_difference_combines_those_of_its_shares():
    called = [1] * 56 + [0] * 14 + [1] * 48 + [0] * 32
    frame = pl.DataFrame({"g": ["a"] * 70 + ["b"] * 80, "y": [0, 1] * 75, "called": called})
    found = frame.eval.gaps("y", "called", across="g", metrics="selection_rate")
    bounds = found.select("difference_lower", "difference_upper").row(0)
    (a_low, a_high), (b_low, b_high) = (
        stats.beta.interval(0.95, *n) for n in [(56.5, 14.5), (48.5, 32.5)]
    )
    lower = 0.2 - np.hypot(0.8 - a_low, b_high - 0.6)
    assert bounds == pytest.approx((lower, 0.2 + np.hypot(a_high - 0.8, 0.6 - b_low)), abs=1e-5)


def test_small_groups_with_skewed_errors_seldom_differ():
    sizes = np.geomspace(3, 1000, 20).astype(int)

    def differs(seed, worse=None):
        frame = cases(sizes.sum(), seed).with_columns(g=np.repeat(range(20), sizes))
        frame = frame.with_columns(pl.col("error") * (1 + pl.col("g").eq_missing(worse)))
        found = frame.eval.gaps("zero", "error", across="g", metrics="rmse", guard="quiet")
        return found.filter(pl.col("p_adjusted") < 0.05)["g"].to_list()

    assert sum(bool(differs(seed)) for seed in range(20)) <= 2
    assert differs(0, worse=10) == [10]


@pytest.mark.slow
def test_equal_groups_seldom_differ():
    def differs(seed):
        frame = cases(1000, seed).with_columns(pl.col("hour") % 10)
        found = frame.eval.gaps("y", "score", across="hour", cutoff=0.5, guard="quiet")
        apart = (pl.col("difference_lower") > 0) | (pl.col("difference_upper") < 0)
        assert found.select(apart == (pl.col("p_adjusted") < 0.05)).to_series().all()
        return found.select(apart.any()).item()

    assert sum(map(differs, range(40))) <= stats.binom.ppf(0.99, 40, 0.05)


def test_an_unknown_reference_is_refused():
    with pytest.raises(pe.InputError, match=r'no group of "a"\. Choose from "v"'):
        cases().eval.gaps("zero", "error", across="a", reference="q")


@pytest.mark.slow
def test_charts_and_the_report_show_the_findings(tmp_path):
    frame = cases(worse="a = 'x'").with_columns(other=pl.col("error") * 2)
    charts = [
        frame.eval.plot.weak_segments("zero", "error", **ERROR),
        frame.eval.plot.explain_change("zero", "error", reference=cases(seed=1), **ERROR),
    ]
    assert all("a = 'x'" in chart.to_json() for chart in charts)
    drawn = json.loads(frame.eval.plot.gaps("zero", "error", across="a", metrics="mae").to_json())
    rows = [row for data in drawn["datasets"].values() for row in data if row.get("differs")]
    assert [row["group"] for row in rows] == ["x"]
    path = frame.eval.report(
        "zero", ["other", "error"], across="a", path=tmp_path / "r.html", **ERROR
    )
    page = path.read_text(encoding="utf-8")
    assert "Weak segments of error" in page and "<td>a = &#39;x&#39;</td>" in page
    assert "Gaps between groups under error" in page


@pytest.mark.slow
def test_the_commands_agree_with_python(run, tmp_path):
    frame, old = cases(worse="a = 'x' AND hour >= 12"), cases(seed=1)
    frame.write_csv(new_path := tmp_path / "new.csv")
    old.write_csv(old_path := tmp_path / "old.csv")
    words = [new_path, "--actual", "zero", "--predicted", "error", "--metric", "mae"]
    features = [word for name in FEATURES for word in ("--feature", name)]
    for command, more, given in [
        ("weak-segments", features, ERROR),
        ("explain-change", [*features, "--reference", old_path], {**ERROR, "reference": old}),
        (
            "gaps",
            ["--across", "hour", "--reference", "3"],
            {"across": "hour", "metrics": "mae", "reference": 3},
        ),
    ]:
        expected = getattr(frame.eval, command.replace("-", "_"))("zero", "error", **given)
        plot = tmp_path / f"{command}.svg"
        found = json.loads(run(command, *words, *more, "--format", "json", "--plot", plot).stdout)
        assert [row["p_adjusted"] for row in found] == pytest.approx(
            expected["p_adjusted"].to_list()
        )
        assert plot.stat().st_size


def test_the_command_keeps_codes_and_reads_dates(run, tmp_path):
    frame = cases(worse="a = 'x' AND hour >= 12").with_columns(
        zip=pl.col("a").replace_strict([*"vwxyz"], ["7", "NA", "007", "010", "12"]),
        day=(pl.col("hour") + 19723).cast(pl.Date),
    )
    frame.write_csv(path := tmp_path / "codes.csv")
    words = ["--actual", "zero", "--predicted", "error", "--feature", "zip", "--feature", "day"]
    found = run("weak-segments", path, *words, "--task", "regression").stdout
    assert "zip = '007' AND day >= DATE '2024-01-13'" in found


def test_too_few_clusters_find_nothing_and_say_so():
    frame, given = cases(worse="a = 'x'"), {**ERROR, "cluster": "b", "features": "a"}
    with pytest.warns(pe.GuardWarning, match="needs 10 clusters"):
        assert frame.eval.weak_segments("zero", "error", **given)["segment"].to_list() == [None]
    with pytest.warns(pe.GuardWarning, match="under 10 clusters"):
        found = frame.filter(b="v").eval.explain_change("zero", "error", reference=cases(), **given)
    assert (found["segment"][0], found["cause"].count()) == ("a = 'x'", 0)


def test_two_clusters_do_not_cancel_their_noise():
    frame = cases().with_columns(half=pl.col("hour") < 12)
    found = frame.eval.gaps("y", "score", across="a", cluster="half", guard="quiet")
    assert found["p_adjusted"].min() > 0.05


def test_a_missing_reference_is_flagged():
    frame = cases().filter((pl.col("a") != "x") | (pl.col("b") != "v"))
    found = frame.eval.gaps("zero", "error", across="a", by="b", reference="x", metrics="mae")
    assert found.filter(pl.col("difference").is_null())["flags"].to_list() == [["no_reference"]] * 4


def risky(n=12_000):
    """True probabilities, which are higher in one band."""
    rng = np.random.default_rng(0)
    band, site = rng.random(n) < 0.4, rng.integers(0, 25, n)
    p = 1 / (1 + np.exp(3 - 2.2 * band - rng.normal(size=n)))
    return pl.DataFrame({"y": rng.random(n) < p, "p": p, "band": band, "site": site.astype(str)})


@pytest.mark.parametrize(
    "given",
    [{"metric": "brier"}, {"metric": "log_loss"}, {"metric": "cost", "cutoff": 0.1, "cost_fn": 9}],
)
def test_a_segment_is_judged_by_what_its_rows_should_cost(given):
    frame, given = risky(), {"features": ["band", "site"], "guard": "quiet", **given}
    assert frame.eval.weak_segments("y", "p", **given).is_empty()
    broken = frame.with_columns(pl.when(site="7").then(pl.col("p") / 50).otherwise("p"))
    first = broken.eval.weak_segments("y", "p", **given).row(0, named=True)
    assert "site = '7'" in first["segment"] and first["estimate"] > 1.5 * first["expected"]


def test_a_small_broken_segment_comes_before_the_bulk():
    frame = risky().with_columns(bulk=pl.row_index() % 10 < 7, zero=0.0)
    error = pl.col("p") + 0.3 * pl.col("bulk") + 0.6 * (pl.col("site") == "7")
    found = frame.eval.weak_segments("zero", error, features=["bulk", "site"], metric="mae")
    assert found["segment"][0] == "site = '7'" and found["share"][-1] > 0.5


@pytest.mark.parametrize("broken", [0.3, 0.5, pl.col("p") / 3, pl.col("p") * 2])
def test_a_segment_that_overstates_or_understates_is_the_only_one_found(broken):
    rng = np.random.default_rng(0)
    p = rng.beta(1, 9, 12_000).clip(0.001, 0.49)
    frame = pl.DataFrame({"y": rng.random(len(p)) < p, "p": p, "k": rng.choice([*"uvw"], len(p))})
    frame = frame.with_columns(p=pl.when(k="u").then(broken).otherwise("p"))
    found = frame.eval.weak_segments("y", "p", features="k", metric="log_loss")
    assert found["segment"].to_list() == ["k = 'u'"]
    assert found["expected"].item() < found["estimate"].item()
