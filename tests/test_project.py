"""The promises about the package as a whole."""

import json
import re
import runpy
import shutil
import subprocess
import sys

import jsonschema
import pandera.errors
import pandera.polars as pa
import polars as pl
import pytest
from conftest import ROOT, binary

import polars_eval as pe


def python(*words, cwd=None):
    return subprocess.run([sys.executable, *words], cwd=cwd, capture_output=True, text=True)


def test_generated_files_are_fresh():
    for path, text in runpy.run_path(str(ROOT / "scripts/generate.py"))["files"]():
        assert (ROOT / path).read_text(encoding="utf-8") == text, f"{path}: run make generate"


SPEC = {"actual": "actual", "predicted": "score", "gate": [{"metric": "roc_auc", "min": 0.5}]}
COUNTS = "tp fp fn tn"


@pytest.mark.parametrize(
    ("method", "options", "columns"),
    [
        ("score", {}, "n roc_auc average_precision log_loss brier flags"),
        ("score", {"task": "regression"}, "n rmse mae bias wape r2 flags"),
        ("check", {}, "metric flag column rows message"),
        ("confusion_matrix", {"cutoff": 0.5}, "actual predicted count"),
        (
            "class_report",
            {"cutoff": 0.5},
            "class support precision sensitivity specificity f_score flags",
        ),
        ("roc_curve", {}, "cutoff fpr tpr"),
        ("pr_curve", {}, "cutoff recall precision"),
        ("gains_curve", {}, "cutoff share gain lift"),
        ("calibration_curve", {}, "predicted observed standard_error lower upper unit n"),
        ("cutoff_table", {}, f"cutoff {COUNTS}"),
        (
            "best_cutoff",
            {"fold": "fold"},
            f"cutoff cost held_out {COUNTS} sensitivity specificity precision flags",
        ),
        (
            "interval",
            {"metrics": "roc_auc"},
            "metric estimate standard_error lower upper method unit n flags",
        ),
        ("fold_summary", {}, "metric mean sd folds flags"),
        (
            "overfit",
            {"metrics": "roc_auc"},
            "split metric train holdout gap standard_error gap_lower gap_upper overfit unit flags",
        ),
        (
            "compare",
            {"model": None},
            "model metric estimate tied_with_best standard_error lower upper difference "
            "difference_standard_error difference_lower difference_upper p_value p_adjusted rank "
            "rank_lower rank_upper beats_naive method selection_corrected naive unit n flags",
        ),
    ],
)
def test_result_columns(method, options, columns):
    frame = binary(900).eval.kfold(3).eval.split()
    assert getattr(frame.eval, method)("actual", "score", **options).columns == columns.split()


def test_result_columns_of_analyses():
    frame, given = (
        binary(900).with_columns(unique_id="g", ds=pl.row_index() + 1),
        ("actual", "score"),
    )
    for table, columns in [
        (
            frame.eval.calibration(*given),
            "actual_to_expected actual_to_expected_standard_error actual_to_expected_lower "
            "actual_to_expected_upper slope slope_standard_error slope_lower slope_upper "
            "intercept intercept_standard_error intercept_lower intercept_upper score "
            "miscalibration discrimination uncertainty p_value unit n flags",
        ),
        (
            frame.eval.drift(reference=frame, columns="score"),
            "column psi p_value p_adjusted drifted ks unit n flags",
        ),
        (
            frame.eval.weak_segments(*given, features="g"),
            "segment n share estimate standard_error lower upper rest expected "
            "p_adjusted unit flags",
        ),
        (
            frame.eval.explain_change(*given, reference=frame, features="g"),
            "feature segment share_before share before estimate standard_error "
            "mix within p_adjusted cause "
            "unit n flags",
        ),
        (
            frame.eval.gaps(*given, across="g"),
            "g metric estimate standard_error lower upper difference difference_standard_error "
            "difference_lower difference_upper ratio "
            "ratio_lower ratio_upper p_adjusted unit n flags",
        ),
        (
            frame.eval.backtest(*given, origin=None, guard="quiet"),
            "metric model estimate tied_with_best standard_error lower upper difference "
            "difference_standard_error difference_lower difference_upper p_value p_adjusted rank "
            "rank_lower rank_upper beats_naive method selection_corrected naive "
            "skill season p_on_these_dates tied_on_these_dates beats_naive_on_these_dates n flags",
        ),
        (
            frame.eval.summarize(*given).interval(),
            "metric estimate standard_error lower upper method unit n flags",
        ),
    ]:
        assert table.columns == columns.split()


def test_other_result_columns():
    frame = binary()
    for table, columns in [
        (
            pe.catalog(),
            "name kind direction low high streams multiclass options flags aliases description",
        ),
        (
            frame.eval.gate(SPEC).table,
            "gate metric rule status reason estimate limit baseline worsening detectable n message",
        ),
        (frame.eval.baseline(SPEC).table, "metric estimate standard_error n"),
        (frame.eval.folds(), "row repeat fold role"),
        (frame.eval.split().eval.check_split(), "flag split column rows message"),
        (frame.eval.summarize("actual", "score", metrics="ks").score(), "n ks ks_bound flags"),
    ]:
        assert table.columns == columns.split()


def test_exported_schemas_accept_and_refuse():
    schema = json.loads((ROOT / "schemas/gates.schema.json").read_text())
    jsonschema.validate(SPEC, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**SPEC, "gates": []}, schema)
    assert callable(pe.schema)
    loaded = pa.DataFrameSchema.from_json(ROOT / "schemas/scores.pandera.json")
    frame = binary().rename({"score": "predicted"})
    assert loaded.validate(frame).equals(frame)
    with pytest.raises(pandera.errors.SchemaError, match="not_probabilities"):
        loaded.validate(frame.with_columns(pl.col("predicted") * 100))


def test_importing_loads_nothing_heavy():
    found = python("-c", "import sys, polars_eval; print(*sys.modules)").stdout.split()
    heavy = {
        "altair",
        "pandera",
        "pandas",
        "sklearn",
        "distributed",
        "numpy",
        "jsonschema",
        "click",
    }
    assert "polars_eval" in found and not heavy & set(found)


PLAIN = """
from importlib.machinery import PathFinder
absent, find = ["pandas", "pyarrow", "sklearn", "distributed", "vl_convert"], PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in absent else find(name, *more)
import polars as pl
from polars_eval import *

df = pl.read_csv("examples/data/tumours.csv")
schema("actual", "score", metrics="roc_auc").validate(df)
df.eval.compare("actual", "score").eval.kfold(2)
df.eval.plot.roc("actual", "score", by="model").to_json()
df.eval.summarize("actual", "score").score()
df.eval.smote("actual", features="score")
try:
    df.eval.mape("actual", "score", guard="raise")
except GuardError as error:
    print(error)
"""


@pytest.mark.slow
def test_a_plain_install_needs_no_extra():
    done = python("-c", PLAIN, cwd=ROOT)
    assert "zero_actuals" in done.stdout, done.stderr


@pytest.mark.slow
def test_adding_a_metric_touches_one_file(tmp_path):
    shutil.copytree(ROOT / "polars_eval", tmp_path / "polars_eval")
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    added = re.search(r"```python\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)[1]
    with (tmp_path / "polars_eval/metrics/built_in/regression.py").open("a") as file:
        file.write(added)
    files = ["tests/metrics/test_catalog.py", "tests/inference", "tests/storage/test_summaries.py"]
    done = python("-m", "pytest", "-q", "-k", "shortfall", *files, cwd=tmp_path)
    assert done.returncode == 0 and int(re.search(r"(\d+) passed", done.stdout)[1]) > 10
    assert "shortfall" in python("-m", "polars_eval", "metrics", cwd=tmp_path).stdout


TYPED = """
from typing import assert_type
import polars as pl
import polars_eval as pe

df = pl.DataFrame()
assert_type(pe.f_score("a", "p", beta=2), pl.Expr)
assert_type(pe.on(pl.col("a")).rmse("p"), pl.Expr)
assert_type(pe.on(df).compare("a", ["p", "q"], metric="mae"), pl.DataFrame)
assert_type(pe.on(df.lazy()).roc_auc("a", "p", by="g"), pl.LazyFrame)
assert_type(pe.on(df).gate("gates.toml").passed, bool)
assert_type(pe.merge([pe.on(df).summarize("a", "p")]).score(), pl.DataFrame)
pe.on(df).plot.roc("a", "p", band=True).to_dict()
pe.rmse("a", "p", beta=2)  # wrong
pe.on(df).split(seed="x")  # wrong
pe.on(df).rmes("a", "p")  # wrong
pe.on(df).plot.roc("a", "p", band="yes")  # wrong
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "checker", [["mypy", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]]
)
def test_type_checkers_see_real_signatures(checker, tmp_path):
    (tmp_path / "use.py").write_text(TYPED)
    said = python("-m", *checker, tmp_path / "use.py", cwd=ROOT).stdout
    wrong = {i for i, line in enumerate(TYPED.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"use\.py:(\d+)\S*(?: -)? error", said))) == wrong, said


FAMILY = '''
import polars as pl

from polars_eval.metrics.catalog import define
from polars_eval.metrics.formulas.definition import Role
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.formulas.rules import out_of_domain


class Bounds(Family):
    kind, title, defaults = "bounds", "Bounds", ("inside",)
    roles = (Role("actual"), Role("low", per_model=True), Role("high", per_model=True))

    def standard_rules(self):
        yield from super().standard_rules()
        yield out_of_domain("low", lambda x: x.low > x.high, "is above high", "Swap them.")


@define("bounds", "higher", range=(0, 1))
def inside(x: Bounds) -> pl.Expr:
    """The share of actuals between their bounds."""
    return x.mean(x.actual.is_between(x.low, x.high))
'''
USE_OF_FAMILY = """
import polars as pl, polars_eval as pe
from polars_eval.core.columns import ModelColumns

df = pl.DataFrame({"g": [0, 0, 1, 1], "y": [1.0, 5, 2, 3], "l1": [0.0] * 4, "h1": [4, 4, 4, 2]})
df = df.with_columns(l2=pl.Series([0.0, 0, 9, 0]), h2=pl.Series([9, 9, 8, None]))
models = [ModelColumns(m, {"low": f"l{m}", "high": f"h{m}"}) for m in "12"]
found = df.eval.score("y", models, by="g", guard="quiet")
assert found.rows() == [
    (0, "1", 2, 0.5, []),
    (0, "2", 2, 1.0, []),
    (1, "1", 2, 0.5, []),
    (1, "2", 2, None, ["missing_values", "out_of_domain"]),
], found
assert df.lazy().eval.score("y", models, by="g", guard="quiet").collect().equals(found)
assert df.eval.check("y", models)["column"].to_list() == ["h2", "l2"]
assert df.select(pe.inside("y", {"high": "h1", "low": "l1"})).item() == 0.5
assert pe.schema("y", models[:1], metrics="inside").validate(df).equals(df)
pe.merge(row.eval.summarize("y", models, by="g") for row in df.iter_slices(1)).save("s")
assert pe.load_summary("s").score(guard="quiet").equals(found)
"""


@pytest.mark.slow
def test_a_family_whose_models_have_two_columns_is_one_new_file(tmp_path):
    shutil.copytree(ROOT / "polars_eval", tmp_path / "polars_eval")
    (tmp_path / "polars_eval/metrics/built_in/bounds.py").write_text(FAMILY)
    done = python("-c", USE_OF_FAMILY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
