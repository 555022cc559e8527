"""Where polars-eval meets other libraries: tables, streams, pandera and scikit-learn."""

import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime

import duckdb
import numpy as np
import pandas as pd
import pandera.polars as pa
import polars as pl
import pytest
import sklearn
from conftest import binary
from lightgbm import LGBMClassifier
from sklearn import datasets, ensemble, linear_model, metrics, model_selection, pipeline, svm
from sklearn.preprocessing import StandardScaler

import polars_eval as pe
from polars_eval.core import compatibility

ROWS = binary()
GATES = {"actual": "actual", "predicted": "score", "gate": [{"metric": "roc_auc", "min": 0.7}]}
GATE_FILE = 'actual = "actual"\npredicted = "score"\n[[gate]]\nmetric = "{}"\n{}\n'
X, Y = datasets.make_classification(300, 6, random_state=0, flip_y=0.2)
W = 1.0 + 4 * Y
FOLDED = pl.DataFrame(X).with_columns(y=Y, w=W).eval.kfold(3)


def test_an_overwritten_delta_table_is_judged_on_its_current_rows(run, tmp_path):
    (tmp_path / "g.toml").write_text(GATE_FILE.format("roc_auc", "min = 0.7"))
    parts = {"partition_by": "g"}
    binary(5000).write_delta("lake", delta_write_options=parts)
    assert run("gate", "g.toml", "lake").exit_code == 0
    inverted = ROWS.with_columns(score=1 - pl.col("score"))
    inverted.write_delta("lake", mode="overwrite", delta_write_options=parts)
    for more in ([], ["--streaming"]):
        result = run("gate", "g.toml", "lake/", "--format", "json", *more)
        assert (result.exit_code, json.loads(result.stdout)["judged"]["rows"]) == (1, 400)
    assert "Give that folder itself" in run("gate", "g.toml", "lake/g=1").stderr


def test_a_stream_is_scanned_once():
    query = "select i % 7 as y, i % 5 as p, i % 2 as g from range(300000) t(i)"
    stream = pe.on(duckdb.connect().sql(query), lazy=True)
    scores = stream.score("y", "p", metrics=["mae", "median_absolute_error"], by="g")
    expected = pe.on(duckdb.connect().sql(query)).score(
        "y", "p", metrics=["mae", "median_absolute_error"], by="g"
    )
    assert scores.collect().equals(expected)
    with pytest.raises((pe.InputError, pl.exceptions.ComputeError), match="can be read only once"):
        stream.mae("y", "p").collect()


def test_pandas_keeps_its_columns_periods_and_order():
    table = pd.DataFrame({"y": [1.0, 2, 3, 4], "p": 2.0, "note": [1, "x", None, {}]})
    table["month"] = pd.PeriodIndex(["2024-02", "2024-01"] * 2, freq="M")
    table["size"] = pd.Categorical(["low", "high"] * 2, ["low", "high"], ordered=True)
    assert pe.on(table).mae("y", "p", by="month").rows() == [
        (date(2024, 1, 1), 1),
        (date(2024, 2, 1), 1),
    ]
    assert pe.on(table).mae("y", "p", by="size")["size"].to_list() == ["low", "high"]
    for rows in (pe.on(table).kfold(2), pe.on(table).validate("y", "p"), pe.on(table).split()):
        assert rows["note"].to_list() == [1, "x", None, {}]
    with pytest.raises(pe.InputError, match='"note", given as by, holds Python objects'):
        pe.on(table).mae("y", "p", by="note")


def test_guards_and_gates_go_into_a_schema_or_a_model():
    class Scored(pa.DataFrameModel):
        score: float
        guards = pe.checks("actual", "score", metrics=["log_loss"], by="g")
        gate = pe.gate_check(GATES)

    checks = [*pe.checks("actual", "score", metrics=["log_loss"], by="g"), pe.gate_check(GATES)]
    for schema in (Scored, pa.DataFrameSchema({"score": pa.Column(float)}, checks=checks)):
        assert schema.validate(ROWS).equals(ROWS)
        for change, words in [
            (pl.col("score") * 2, "not_probabilities"),
            (pl.col("score").reverse(), "below min 0.7"),
        ]:
            with pytest.raises(pa.errors.SchemaError, match=words):
                schema.validate(ROWS.with_columns(score=change))


def test_a_failed_gate_is_an_ordinary_failure_and_leaves_no_valid_rows():
    class Dropping(pa.DataFrameModel):
        gate = pe.gate_check(GATES)
        guards = pe.checks("actual", "score", metrics=["log_loss"])

        class Config:
            drop_invalid_rows = True

    reverse = ROWS.with_columns(pl.col("score").reverse())
    one_wild = ROWS.with_columns(ROWS["score"].clone().scatter(3, 1.5))
    frames = (ROWS, one_wild, reverse, ROWS.drop("score"), ROWS.clear())
    assert [Dropping.validate(each, lazy=True).height for each in frames] == [400, 399, 0, 0, 0]
    checks = [*pe.checks("actual", "score", metrics=["log_loss"]), pe.gate_check(GATES)]
    for frame in (reverse.with_columns(pl.col("score") * 2), ROWS.clear()):
        with pytest.raises(pa.errors.SchemaErrors) as caught:
            pa.DataFrameSchema(checks=checks).validate(frame, lazy=True)
        assert "gate" in caught.value.failure_cases["check"]
        assert caught.value.error_counts == {"DATAFRAME_CHECK": 2}


def test_the_command_line_runs_metrics_only_from_a_file_that_it_is_given(run, tmp_path):
    ROWS.write_csv("rows.csv")
    (tmp_path / "g.toml").write_text(GATE_FILE.format("quartic", "max = 0.5"))
    (tmp_path / "own.py").write_text(
        "import polars_eval as pe\nprint('hello')\n"
        "@pe.define_metric('numbers', direction='lower')\n"
        "def quartic(x): return x.mean(x.error ** 4)\n"
    )
    (tmp_path / "exits.py").write_text("raise SystemExit(0)")
    assert run("gate", "g.toml", "rows.csv").exit_code == 2
    assert run("gate", "g.toml", "rows.csv", "--metrics-from", "exits.py").exit_code == 2
    result = run("gate", "g.toml", "rows.csv", "--metrics-from", "own.py", "--format", "json")
    expected = ((ROWS["actual"] - ROWS["score"]) ** 4).mean()
    assert json.loads(result.stdout)["checks"][0]["estimate"] == pytest.approx(expected)


def test_json_is_the_command_lines_and_says_what_was_judged(run, tmp_path):
    ROWS.write_parquet("rows.parquet")
    (tmp_path / "g.toml").write_text(GATE_FILE.format("roc_auc", "max_worsening = 0"))
    ROWS.eval.baseline("g.toml").save("b.json")
    ours = json.loads(ROWS.eval.gate("g.toml", baseline="b.json").to_json())
    theirs = json.loads(
        run("gate", "g.toml", "rows.parquet", "--baseline", "b.json", "--format", "json").stdout
    )
    assert (
        datetime.fromisoformat(ours.pop("time"))
        <= datetime.fromisoformat(theirs.pop("time"))
        <= datetime.now(UTC)
    )
    assert ours == theirs and ours["version"] == pe.__version__
    saved = json.loads((tmp_path / "b.json").read_text())["sha256"]
    assert ours["baseline"] == {"path": "b.json", "sha256": saved}
    assert (ours["gates"]["path"], ours["judged"]["rows"]) == ("g.toml", 400)


@pytest.mark.parametrize("routed", [False, True])
def test_a_search_weights_our_scorers_as_it_does_its_own(routed):
    scorers = {"ours": pe.sklearn_scorer("roc_auc"), "theirs": metrics.get_scorer("roc_auc")}
    model = linear_model.SGDClassifier(loss="log_loss", random_state=0)
    with sklearn.config_context(enable_metadata_routing=routed):
        if routed:
            model.set_fit_request(sample_weight=True)
            scorers = {k: v.set_score_request(sample_weight=True) for k, v in scorers.items()}
        search = model_selection.GridSearchCV(
            model, {"alpha": [1e-6]}, scoring=scorers, refit=False
        )
        found = search.fit(X * 100, Y, sample_weight=W + np.abs(X[:, 0])).cv_results_
    assert found["mean_test_ours"] == pytest.approx(found["mean_test_theirs"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["accuracy", "roc_auc"])
def test_estimators_that_score_inside_choose_as_with_their_own_scorer(name):
    def chosen(scoring):
        boosted = ensemble.HistGradientBoostingClassifier(
            max_iter=3, early_stopping=True, scoring=scoring, random_state=0
        )
        logistic = linear_model.LogisticRegressionCV(Cs=3, cv=2, scoring=scoring)
        return [
            *boosted.fit(X, Y, sample_weight=W).validation_score_,
            *np.ravel(logistic.fit(X, Y, sample_weight=W).C_),
        ]

    assert chosen(pe.sklearn_scorer(name)) == pytest.approx(chosen(name))


@pytest.mark.parametrize("name", ["roc_auc", "accuracy", "neg_log_loss"])
def test_a_saved_scorer_scores_text_labels_as_scikit_learn_does(name):
    words = np.array(["no", "yes"])[Y]
    model = linear_model.LogisticRegression().fit(X, words)
    scorer = pickle.loads(pickle.dumps(pe.sklearn_scorer(name.removeprefix("neg_"))))
    assert scorer(model, X, words) == pytest.approx(metrics.get_scorer(name)(model, X, words))


@pytest.mark.parametrize("prefix", ["", "p_"])
def test_from_predictions_goes_by_the_names_of_columns(prefix):
    shares = pd.DataFrame({f"{prefix}yes": [0.9, 0.2], f"{prefix}no": [0.1, 0.8]})
    frame, predicted = pe.from_predictions(["yes", "no"], shares)
    assert frame.eval.log_loss("actual", predicted).item() == pytest.approx(-np.log(0.72) / 2)


def test_from_predictions_reads_true_and_false_as_names():
    shares = pd.DataFrame({True: [0.9, 0.2], False: [0.1, 0.8]})
    frame, predicted = pe.from_predictions([True, False], shares)
    assert frame[predicted[True]].to_list() == [0.9, 0.2]


def test_columns_that_polars_cannot_take():
    twice = pd.DataFrame([[1.0, 3.0, 1, 2]], columns=["y", "p", "id", "id"])
    assert pe.on(twice).mae("y", "p").item() == 2
    with pytest.raises(pe.InputError, match=r"id \([12]\)"):
        pe.on(twice).mae("y", "id")
    for lazy in (False, True):
        with pytest.raises(pe.InputError, match="Select only the columns"):
            pe.on(duckdb.connect().sql("select 1 as y, interval 1 day as span"), lazy=lazy)


def test_what_cannot_be_read_is_refused():
    several = linear_model.LinearRegression().fit(X, X[:, :2])
    iris = datasets.load_iris(return_X_y=True)
    by_pairs = pipeline.make_pipeline(svm.SVC(decision_function_shape="ovo")).fit(*iris)
    for scorer, model, data, words in [
        (pe.sklearn_scorer("r2"), several, (X, X[:, :2]), "several outputs"),
        (pe.sklearn_scorer("roc_auc", positive=2), by_pairs, iris, "not one for each"),
        (pe.sklearn_scorer("average_precision"), svm.SVC().fit(X, Y + 1), (X, Y + 1), "positive="),
        (pe.sklearn_scorer("brier"), svm.SVC().fit(X, Y), (X, Y), "no predict_proba"),
    ]:
        with pytest.raises(pe.InputError, match=words):
            scorer(model, *data)
    with pytest.raises(pe.InputError, match="does not learn the target"):
        FOLDED.eval.cross_validate({"m": ensemble.IsolationForest()}, target="y")


def test_weights_reach_the_end_of_nested_pipelines():
    model = linear_model.LogisticRegression()
    nested = pipeline.make_pipeline(
        StandardScaler(with_mean=False, with_std=False), pipeline.make_pipeline(model)
    )
    found = FOLDED.eval.cross_validate({"bare": model, "nested": nested}, target="y", weight="w")
    bare, inside = (found.filter(model=name)["predicted"] for name in ("bare", "nested"))
    assert bare.to_list() == pytest.approx(inside.to_list()) and bare.mean() > 0.65


def test_lightgbm_gets_categories_by_way_of_pandas():
    frame = FOLDED.select("y", "fold", kind=pl.format("k{}", "y").cast(pl.Categorical))
    models = {"m": LGBMClassifier(n_estimators=5, verbose=-1, min_data_per_group=5, n_jobs=1)}
    found = frame.eval.cross_validate(models, target="y", features_as="pandas")
    assert found.eval.roc_auc("actual", "predicted").item() == 1
    with pytest.raises(RuntimeError, match='features_as="pandas"'):
        frame.eval.cross_validate(models, target="y")


def test_from_predictions_gives_scikit_learns_log_loss():
    features, kinds = datasets.load_iris(return_X_y=True)
    names = np.array(["z", "y", "x"])[kinds]
    model = linear_model.LogisticRegression(max_iter=500).fit(features, names)
    shares = model.predict_proba(features)
    frame, predicted = pe.from_predictions(names, shares)
    assert frame.eval.log_loss("actual", predicted).item() == pytest.approx(
        metrics.log_loss(names, shares)
    )
    with pytest.raises(pe.InputError, match="classes_"):
        pe.from_predictions(names[:60], shares[:60])
    assert list(pe.from_predictions(names[:60], shares[:60], classes=model.classes_)[1]) == list(
        "xyz"
    )


def test_a_later_polars_is_tried_out(monkeypatch):
    monkeypatch.setattr(pl, "__version__", "9.0.0")
    compatibility.need_working_polars()
    monkeypatch.delattr(pl, "pipe_with_dtype")
    with pytest.raises(ImportError, match=r"Polars 9\.0\.0 is too new"):
        compatibility.need_working_polars()


def test_scoring_and_gating_load_no_pandas_pyarrow_or_spark():
    script = f"""
import sys, polars as pl, polars_eval as pe, polars_eval.distributed
rows = pl.DataFrame(dict(actual=[1, 0], score=[0.9, 0.1]))
assert rows.eval.summarize(spec={GATES}).gate({GATES})
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pandas", "pyarrow", "pyspark", "deltalake", "sklearn"} & set(loaded)


def test_a_schema_with_our_checks_pickles_and_still_judges():
    for checks in (pe.checks("actual", "score", metrics="log_loss"), pe.gate_check(GATES)):
        schema = pickle.loads(pickle.dumps(pa.DataFrameSchema(checks=checks)))
        schema.validate(ROWS)
        with pytest.raises(pa.errors.SchemaError):
            schema.validate(ROWS.with_columns(-pl.col("score")))


@pytest.mark.parametrize("name", ["ndcg", "recall_at", "average_precision_at", "lorenz_gini"])
def test_a_scorer_of_rankings_reads_scores(name):
    features, y = datasets.make_classification(500, weights=[0.9], class_sep=0.6, random_state=0)
    model = linear_model.LogisticRegression().fit(features, y)
    rows = pl.DataFrame({"y": y, "p": model.predict_proba(features)[:, 1]})
    options = {} if name == "lorenz_gini" else {"top": 100}
    right = rows.eval.score("y", "p", metrics=name, **options)[name].item()
    assert pe.sklearn_scorer(name, **options)(model, features, y) == pytest.approx(right)


def test_cross_validate_keeps_every_column_of_an_id():
    rows = ROWS.with_columns(shop=pl.row_index() // 2, year=pl.row_index() % 2).eval.kfold(3)
    models = {"line": linear_model.LinearRegression()}
    found = rows.eval.cross_validate(models, target="w", features="score", id=["shop", "year"])
    assert found.sort("shop", "year")["actual"].to_list() == rows["w"].to_list()


def test_summaries_know_an_expression_by_more_than_its_text():
    def summary(digits):
        return ROWS.eval.summarize("actual", pl.col("score").round(digits) + 0.125, metrics="mae")

    with pytest.raises(pe.InputError, match="differ in an argument"):
        pe.merge([summary(0), summary(3)])
    first = summary(3)
    with pl.Config(float_precision=2):
        assert pe.merge([first, summary(3)]).score()["n"][0] == 800


def test_a_segment_of_negative_durations_selects_its_rows():
    rng = np.random.default_rng(0)
    minutes = rng.integers(-30, 30, 2000)
    rows = pl.DataFrame({"y": 0.0, "p": rng.normal(size=2000) * (1 + 4 * (minutes < -15))})
    rows = rows.with_columns(late=pl.Series(minutes * 60_000).cast(pl.Duration("ms")))
    found = rows.eval.weak_segments("y", "p", features="late", metric="mae")
    assert rows.filter(pl.sql_expr(found["segment"][0])).height == found["n"][0]
