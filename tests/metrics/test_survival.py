"""Times to an event, against R's values and the definitions written out."""

import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from conftest import REFERENCE, needs_reference
from sklearn.metrics import brier_score_loss, roc_auc_score

import polars_eval as pe
from polars_eval.cli import main

c = pl.col
OUTCOME, CHANCES = pe.survival("time", "event"), {6: "p6", 12: "p12"}
EVERY = [
    pe.metric("concordance"),
    *(pe.metric(name, at=12) for name in ("uno_concordance", "roc_auc", "brier")),
    pe.metric("integrated_brier"),
]
each_metric = pytest.mark.parametrize("metric", EVERY, ids=lambda metric: metric.name)


def cohort(n=400, seed=0):
    """Times in whole months, so that ties are everywhere."""
    rng = np.random.default_rng(seed)
    risk = rng.normal(size=n).round(1)
    rate = np.exp(risk) / 15
    true, left = np.ceil(rng.exponential(1 / rate)), np.ceil(rng.exponential(20, n))
    return pl.DataFrame(
        {
            "id": range(n),
            "time": np.minimum(true, left),
            "event": true <= left,
            "true": true,
            "risk": risk,
            "noisy": risk + rng.normal(size=n),
            "g": rng.integers(0, 3, n),
            "w": rng.integers(1, 4, n),
            **{f"p{at}": 1 - np.exp(-rate * at) for at in CHANCES},
        }
    )


ROWS = cohort()


def value(rows, metric, **more):
    return rows.eval.score(OUTCOME, CHANCES, metrics=[metric], **more)[metric.name].item()


def by_definition(rows, name, w):
    t, e, p = (rows[k].to_numpy() for k in ("time", "event", "p12"))

    def followed(until):
        times = np.unique(t[~e & (t < until)])
        return np.prod([w[t > s].sum() / w[(t > s) | ((t == s) & ~e)].sum() for s in times])

    inverse = np.array([1 / followed(min(each, 12.5)) for each in t])
    case, other = e & (t <= 12), t > 12
    if name == "brier":
        return (w * inverse * (case | other) * (case - p) ** 2).sum() / w.sum()
    if name == "integrated_brier":
        earlier = rows.with_columns(time=c("time") * 2, p12="p6")
        return (by_definition(rows, "brier", w) + by_definition(earlier, "brier", w)) / 2
    later = (t > t[:, None]) | ((t == t[:, None]) & ~e)
    pairs = {
        "concordance": e[:, None] * later,
        "uno_concordance": (case * inverse**2)[:, None] * later,
        "roc_auc": np.outer(case * inverse, other),
    }[name] * np.outer(w, w)
    return (pairs * (1 + np.sign(p[:, None] - p)) / 2).sum() / pairs.sum()


@each_metric
def test_values_follow_the_definitions_on_every_surface(metric):
    plain, weighted = (
        by_definition(ROWS, metric.name, w) for w in (np.ones(400), ROWS["w"].to_numpy())
    )
    assert value(ROWS, metric) == pytest.approx(plain, abs=1e-12)
    assert value(ROWS, metric, weight="w") == pytest.approx(weighted, abs=1e-12)
    each = [value(ROWS.filter(g=g), metric) for g in range(3)]
    lazy = ROWS.lazy().eval.score(OUTCOME, CHANCES, metrics=[metric], by="g").collect()
    expression = getattr(pe, metric.name)(OUTCOME, CHANCES, **metric.options)
    for found in (lazy, ROWS.group_by("g").agg(expression).sort("g")):
        assert found[metric.name].to_list() == pytest.approx(each, abs=1e-12)


@each_metric
def test_influence_allows_for_the_estimated_censoring(metric):
    rows, w, step = ROWS.head(60), np.ones(60), np.eye(60) * 1e-6
    slopes = [
        (by_definition(rows, metric.name, w + d) - by_definition(rows, metric.name, w - d)) / 2e-6
        for d in step
    ]
    given = {"metrics": [metric], "guard": "quiet", "cluster": False}
    found = rows.eval.interval(OUTCOME, CHANCES, method="influence", **given)
    assert found["standard_error"].item() == pytest.approx(np.std(slopes, ddof=1) * 60**0.5, 1e-5)
    whole, resampled = (
        ROWS.eval.interval(OUTCOME, CHANCES, method=method, **given)["standard_error"].item()
        for method in ("influence", "bootstrap")
    )
    assert resampled == pytest.approx(whole, rel=0.12)


def test_tied_months_recover_the_uncensored_values():
    rows = cohort(200_000)
    found = rows.eval.score(OUTCOME, CHANCES, at=12).row(0, named=True)
    has_come = rows["true"] <= 12
    assert found["brier"] == pytest.approx(brier_score_loss(has_come, rows["p12"]), abs=1e-3)
    assert found["roc_auc"] == pytest.approx(roc_auc_score(has_come, rows["p12"]), abs=2e-3)
    level = rows.eval.calibration(OUTCOME, CHANCES, at=12).row(0, named=True)
    assert (level["actual_to_expected"], level["slope"]) == pytest.approx((1, 1), abs=0.015)
    assert level["score"] == pytest.approx(found["brier"])
    curve = rows.eval.calibration_curve(OUTCOME, "p12", at=12, by="g", binning="quantile", bins=4)
    assert curve["observed"].to_list() == pytest.approx(curve["predicted"].to_list(), abs=0.015)


def test_a_follow_up_that_ends_at_the_time_asked_about_is_enough():
    rows = ROWS.with_columns(time=c("true").clip(0, 12), event=c("true") <= 12)
    assert value(rows, EVERY[3]) == pytest.approx(brier_score_loss(rows["event"], rows["p12"]))
    assert value(rows, EVERY[2]) == pytest.approx(roc_auc_score(rows["event"], rows["p12"]))


def test_durations_count_in_days():
    days = ROWS.with_columns(time=pl.duration(days="time"))
    for at in (12, dt.timedelta(12)):
        assert days.eval.brier(OUTCOME, "p12", at=at).item() == value(ROWS, EVERY[3])


@pytest.fixture(scope="module")
def flchain():
    times = (365, 1095, 1825, 2555, 3650)
    rows = pl.read_parquet(REFERENCE / "data" / "flchain.parquet")
    chances = {at: 1 - c(f"survival_{at}") for at in times}
    return rows, chances, pl.read_csv(REFERENCE / "data" / "flchain_expected.csv")


@needs_reference
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("harrell_c", "concordance"),
        ("uno_c", "uno_concordance"),
        ("auc", "roc_auc"),
        ("brier",) * 2,
    ],
)
def test_the_values_and_paired_tests_of_r(flchain, theirs, ours):
    rows, chances, expected = flchain
    expected = expected.filter(~c("peer").str.contains("known"), metric=theirs)
    for (group, at), part in expected.group_by("group", "horizon"):
        own = rows if group == "all" else rows.filter(group=group)
        given = {"metric": pe.metric(ours, **({"at": at} if at else {})), "cluster": False}
        predicted = "risk" if "concordance" in ours else chances
        board = own.eval.compare(OUTCOME, predicted, reference="cox_small", **given)
        found = {"Null model": (board["naive"][0], None)}
        for row in board.rows(named=True):
            found[row["model"]] = row["estimate"], row["standard_error"]
            found[f"{row['model']} - cox_small"] = (
                row["difference"],
                row["difference_standard_error"],
            )
        for model, estimate, error in part.filter(c("model").is_in(found))[
            "model", "value", "se"
        ].rows():
            assert found[model][0] == pytest.approx(estimate, abs=1e-4 if at else 1e-9)
            assert found[model][1] in (None, pytest.approx(error, rel=0.02))


@pytest.mark.parametrize(
    ("change", "metric", "flag"),
    [
        ({"time": c("time") - 2}, EVERY[0], "out_of_domain"),
        ({"time": pl.when(c("id") > 0).then("time")}, EVERY[0], "missing_values"),
        ({"event": pl.when(c("id") > 0).then("event")}, EVERY[3], "missing_values"),
        ({"event": False}, EVERY[0], "no_events"),
        ({"event": False}, EVERY[3], "no_events"),
        ({"time": 3, "event": True}, EVERY[0], "no_events"),
        ({"event": c("event") + 1}, EVERY[0], "not_binary"),
        ({"event": c("event") * c("w")}, EVERY[2], "not_binary"),
        ({"time": c("time").clip(0, 11)}, EVERY[1], "past_follow_up"),
        ({"time": c("time").clip(0, 11)}, EVERY[4], "past_follow_up"),
        (
            {"time": pl.when(c("id") == 0).then(13).otherwise(c("time").clip(0, 11))},
            EVERY[3],
            "past_follow_up",
        ),
        ({"p6": 1 - c("p6"), "p12": 1 - c("p12")}, EVERY[3], "reversed_risks"),
        ({"p6": 0.7, "p12": 0.5}, EVERY[3], "reversed_risks"),
        ({"p12": c("p12") * 100}, EVERY[3], "not_probabilities"),
    ],
)
def test_guards(change, metric, flag):
    rows = ROWS.with_columns(**change)
    found = rows.eval.score(OUTCOME, CHANCES, metrics=[metric], guard="quiet")
    assert (found[metric.name].item(), found["flags"].item().to_list()) == (None, [flag])
    assert rows.select(getattr(pe, metric.name)(OUTCOME, CHANCES, **metric.options)).item() is None


def test_a_time_given_for_a_risk_is_null_unless_it_is_meant():
    with pytest.raises(pe.GuardError, match="give minus a predicted time"):
        ROWS.eval.concordance(OUTCOME, -c("risk"), guard="raise")
    turned = ROWS.eval.concordance(OUTCOME, -c("risk"), allow="reversed_risks").item()
    assert turned == pytest.approx(1 - ROWS.eval.concordance(OUTCOME, "risk").item())


def test_dropped_rows_play_no_part():
    rows = ROWS.with_columns(p12=pl.when(c("id") >= 50).then("p12"))
    assert value(rows, EVERY[3], missing="drop") == pytest.approx(value(ROWS[50:], EVERY[3]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda e: e.rmse(OUTCOME, "risk"), "does not allow for censoring"),
        (lambda e: e.concordance("time", "risk"), r"pe.survival\(time, event\)"),
        (lambda e: e.roc_auc("event", "risk", at=12), r"pe.survival\(time, event\)"),
        (lambda e: e.roc_auc(OUTCOME, "risk"), "needs a time"),
        (lambda e: e.brier(OUTCOME, CHANCES, at=9), "has the times 6, 12"),
        (lambda e: e.integrated_brier(OUTCOME, "p12"), "two or more times"),
        (lambda e: e.concordance(pe.survival("event", "time"), "risk"), "comes before the event"),
        (lambda e: e.concordance(pe.survival("time", c("g").cast(str)), "risk"), "Give true"),
        (lambda e: e.summarize(OUTCOME, "risk"), "cannot be merged"),
        (lambda e: e.calibration(OUTCOME, "p12", at=900), "before the time that is asked"),
        (lambda e: e.calibration(OUTCOME, 1 - c("p12"), at=12), "Higher must mean sooner"),
        (lambda e: e.roc_curve(OUTCOME, "risk"), "does not allow for censoring"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(call, words):
    with pytest.raises(pe.InputError, match=words):
        call(ROWS.eval)


def test_a_leaderboard_with_clusters():
    twice = pl.concat([ROWS, ROWS]).rename({"id": "customer"})
    once = ROWS.eval.compare(OUTCOME, ["noisy", "risk"])
    board = twice.eval.compare(OUTCOME, ["noisy", "risk"], cluster="customer")
    assert board["model", "tied_with_best", "beats_naive", "naive"].rows() == [
        ("risk", True, True, 0.5),
        ("noisy", False, True, 0.5),
    ]
    assert board["standard_error"].to_list() == pytest.approx(
        once["standard_error"].to_list(), 0.02
    )


def test_gates_in_windows_find_a_shuffled_month(tmp_path):
    rows = cohort(6000).with_columns(date=(c("id") // 500 + 19723).cast(pl.Date))
    rules = {"actual": "time", "event": "event", "predicted": {"6": "p6", "12": "p12"}}
    rules |= {"time": "date", "gate": [{"metric": "brier", "at": 12, "max_worsening": 0}]}
    rules["gate"] += [{"metric": "concordance", "min": 0.6}]
    rows.head(5000).eval.baseline(rules).save(tmp_path / "baseline.json")
    given = {"baseline": tmp_path / "baseline.json", "since": "2024-01-12"}
    result = rows.eval.gate(rules, **given)
    assert result.passed
    assert result.plot().to_dict()
    shuffled = rows.with_columns(c("p6", "p12").reverse())
    failed = shuffled.eval.gate(rules, **given).table.filter(status="fail")
    assert set(failed["metric"].drop_nulls()) == {"brier", "concordance"}


def test_the_command_line(tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv")
    given = [str(path), "--actual", "time", "--event", "event", "--format", "json", "--at", "12"]
    chances = ["--probability", "6=p6", "--probability", "12=p12"]
    done = CliRunner().invoke(main, ["score", *given, *chances])
    assert json.loads(done.stdout)[0]["brier"] == pytest.approx(value(ROWS, EVERY[3]))
    gates = 'actual="time"\nevent="event"\npredicted="risk"\nreference="noisy"\n'
    (tmp_path / "g.toml").write_text(f'{gates}[[gate]]\nmetric="concordance"\nmin_improvement=0')
    done = CliRunner().invoke(main, ["gate", str(tmp_path / "g.toml"), str(path)])
    assert done.stdout.startswith("PROMOTE")


class Hazards:
    """Behaves as scikit-survival's estimators do."""

    def fit(self, features, target):
        assert features.columns == ["risk"]
        assert [target.dtype[i].kind for i in range(2)] == ["b", "f"]
        return self

    def predict(self, features):
        return features["risk"].to_numpy()

    def predict_survival_function(self, features):
        return [lambda at, r=r: np.exp(-np.exp(r) / 15 * at) for r in features["risk"]]


def test_folds_estimators_and_the_scorer():
    folds = ROWS["time", "event", "risk"].eval.kfold(4, stratify=OUTCOME)
    events = folds.group_by("fold").agg(c("event").sum())["event"]
    assert events.max() - events.min() <= 1
    found = folds.eval.cross_validate({"cox": Hazards()}, target=OUTCOME)
    expected = ROWS.eval.concordance(OUTCOME, "risk").item()
    assert found.eval.concordance("actual", "predicted").item() == pytest.approx(expected)
    given = Hazards(), ROWS, ROWS["event", "time"].to_numpy(structured=True)
    assert pe.sklearn_scorer("concordance")(*given) == pytest.approx(expected)
    assert pe.sklearn_scorer("brier", at=12)(*given) == pytest.approx(-value(ROWS, EVERY[3]))


@pytest.mark.parametrize("given", [(["risk", "noisy"], {}), (CHANCES, {}), (CHANCES, {"at": 12})])
def test_the_report(tmp_path, given):
    page = ROWS.eval.report(OUTCOME, given[0], path=tmp_path / "r.html", features="g", **given[1])
    text = page.read_text(encoding="utf-8")
    assert "concordance" in text
    assert ("of the event by time" in text) == (given[0] == CHANCES)


RULES = {"actual": "time", "event": "event", "predicted": "risk"}
RULES["gate"] = [{"metric": "concordance", "min": 0.6}]


@pytest.mark.parametrize("lost", [["event"], ["time"], ["time", "event"]])
def test_a_label_is_missing_if_its_time_or_its_event_is(lost):
    rows = ROWS.with_columns(pl.when(c("id") >= 40).then(name).alias(name) for name in lost)
    assert rows.eval.require(RULES | {"max_missing": {"actual": 0.15}}).height == 400
    result = rows.eval.gate(RULES | {"max_missing": {"actual": 0.05}})
    assert "missing in 40 of 400 rows" in str(result) and not result.passed


def test_the_event_comes_from_the_table_of_actuals(run):
    ROWS.with_columns(event=c("g") == 0).write_csv("stale.csv")
    ROWS["id", "time", "event"].write_csv("labels.csv")
    words = "--actual time --event event --predicted risk --actuals labels.csv --on id"
    found = json.loads(run("score", "stale.csv", *words.split(), "--format", "json").stdout)
    assert found[0]["concordance"] == pytest.approx(ROWS.eval.concordance(OUTCOME, "risk").item())


def test_a_baseline_is_of_its_own_times():
    gates = [{"metric": "integrated_brier", "max_worsening": 0}]
    rules = RULES | {"predicted": {"6": "p6", "12": "p12"}, "gate": gates}
    baseline = ROWS.eval.baseline(rules | {"allow": "small_sample"})
    with pytest.raises(pe.InputError, match="by 6"):
        ROWS.eval.gate(rules | {"predicted": {"1": "p6", "2": "p12"}}, baseline=baseline)


def test_calibration_estimates_censoring_from_the_rows_that_it_keeps():
    rows = ROWS.with_columns(p12=pl.when(c("event") | (c("time") > 4)).then("p12"))
    given = {"at": 12, "missing": "drop", "guard": "quiet"}
    found, expected = (
        each.eval.calibration(OUTCOME, "p12", **given)["actual_to_expected"].item()
        for each in (rows, rows.drop_nulls())
    )
    assert found == pytest.approx(expected)


def test_narrow_floats_keep_the_events_at_the_time_asked_about():
    tenths = ROWS.with_columns((c("time") / 10).cast(pl.Float32))
    assert tenths.eval.brier(OUTCOME, "p12", at=1.2).item() == pytest.approx(value(ROWS, EVERY[3]))


def test_a_stored_outcome_in_schemas_and_checks_of_splits():
    rows = ROWS.with_columns(y=OUTCOME).eval.split()
    assert pe.schema("y", "risk", metrics="concordance").validate(rows).height == 400
    assert rows.eval.check_split(target="y").is_empty()


def test_the_date_of_the_event_is_no_unit():
    rows = cohort(3000).with_columns(date=(c("time") + 19723).cast(int).cast(pl.Date))
    assert rows.eval.interval(OUTCOME, "p12", metrics=[EVERY[3]])["unit"].item() == "row"


def test_censoring_that_depends_on_the_risk_is_null_until_cohorts_are_apart():
    rng, n = np.random.default_rng(0), 20_000
    is_new = rng.random(n) < 0.5
    rate = np.exp(1.5 * is_new + 0.5 * rng.normal(size=n)) / 40
    true, left = rng.exponential(1 / rate), rng.uniform(0, np.where(is_new, 14, 60))
    columns = {"time": np.minimum(true, left), "event": true <= left, "new": is_new}
    rows = pl.DataFrame(columns | {"p": 1 - np.exp(-12 * rate), "gone": true <= 12})
    given = {"metrics": ["brier", "roc_auc"], "at": 12, "guard": "quiet"}
    found = rows.eval.score(OUTCOME, "p", **given)
    assert found.drop("n").row(0) == (None, None, ["dependent_censoring"])
    with pytest.raises(pe.InputError, match="dependent_censoring"):
        rows.eval.calibration(OUTCOME, "p", at=12)
    truth = rows.eval.score("gone", "p", metrics="roc_auc")["roc_auc"].item()
    biased = rows.eval.score(OUTCOME, "p", allow="dependent_censoring", **given)["roc_auc"].item()
    assert abs(biased - truth) > 0.02
    apart = rows.eval.score(OUTCOME, "p", by="new", **given)["brier"]
    assert apart.to_list() == pytest.approx(
        rows.eval.brier("gone", "p", by="new")["brier"], abs=0.02
    )


def test_a_small_risky_group_that_dies_out_is_no_dependent_censoring():
    rng, n = np.random.default_rng(0), 200 * 500
    risk = rng.normal(size=n)
    true, left = rng.exponential(np.exp(-risk)), rng.exponential(1, n)
    columns = {"time": np.minimum(true, left), "event": true <= left, "p": 1.0 * (risk > 1.5)}
    rows = pl.DataFrame(columns | {"run": np.arange(n) // 500})
    for _, own in rows.group_by("run"):
        assert own.eval.roc_auc(OUTCOME, "p", at=1, guard="quiet").item() is not None


def test_dependent_censoring_leaves_no_weak_model_to_win_unless_it_is_allowed(tmp_path):
    rng, n = np.random.default_rng(0), 4000
    risk = rng.normal(size=n)
    true, left = rng.exponential(np.exp(-risk)), rng.exponential(np.exp(-0.8 * risk))
    columns = {"time": np.minimum(true, left), "event": true <= left}
    rows = pl.DataFrame(columns | {"good": risk, "noise": rng.random(n)})
    board = rows.eval.compare(OUTCOME, ["good", "noise"], at=0.7, guard="quiet")
    assert board["estimate", "tied_with_best", "flags"].rows() == 2 * [
        (None, None, ["dependent_censoring"])
    ]
    given = {"at": 0.7, "allow": "dependent_censoring", "path": tmp_path / "r.html"}
    page = rows.eval.report(OUTCOME, ["good", "noise"], **given).read_text(encoding="utf-8")
    assert "good&#34; is best" in page
