"""What a notebook shows, and where the names of other libraries lead."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import ROOT, binary
from sklearn.linear_model import LinearRegression

import polars_eval as pe

ROWS = binary()


@pytest.mark.parametrize(
    ("guess", "meant"),
    [
        ("df.eval.pr_auc", "average_precision"),
        ("df.eval.f1", "f_score"),
        ("df.eval.roc_auc_score", "roc_auc"),
        ("df.eval.mean_squared_error", "mse"),
        ("df.eval.classification_report", "class_report"),
        ("df.eval.train_test_split", "split"),
        ("df.eval.cross_val_score", "cross_validate"),
        ("df.eval.conf_mat", "confusion_matrix"),
        ("df.eval.evaluate", "score"),
        ("df.eval.plot.roc_curve", "roc"),
        ("df.eval.plot.calibration_curve", "calibration"),
        ("pe.compare", "df.eval.compare(...)"),
        ("pe.score", "df.eval.score(...)"),
        ("pe.confusion_matrix", "df.eval.confusion_matrix(...)"),
        ("pe.make_scorer", "sklearn_scorer"),
        ("pe.matthews_corrcoef", "mcc"),
        ("pe.metric('neg_root_mean_squared_error')", "rmse"),
        ("pe.metric('f1_macro')", "macro_f_score"),
        ("pe.metric('c_index')", "concordance"),
        ("pe.rmse(y_true='actual', predicted='score')", "actual"),
        ("df.eval.roc_auc('actual', y_score='score')", "predicted"),
        ("df.eval.compare(truth='actual')", "actual"),
        ("df.eval.roc_auc('actual', 'score', sample_weight='w')", "weight"),
        ("df.eval.score('actual', 'score', pos_label=1)", "positive"),
        ("df.eval.backtest('actual', id_col='g')", "series"),
        ("df.eval.kfold(n_splits=3)", "k"),
    ],
)
def test_a_guess_is_sent_to_what_it_meant(guess, meant):
    with pytest.raises((AttributeError, pe.InputError)) as caught:
        eval(guess, {"df": ROWS, "pe": pe})
    assert (meant if "(" in meant else f'Did you mean "{meant}"?') in str(caught.value)


def test_a_gate_is_offered_only_its_own_keys():
    rules = {"actual": "actual", "predicted": "score"}
    with pytest.raises(pe.InputError, match="unknown key") as caught:
        ROWS.eval.gate(rules | {"gate": [{"metric": "roc_auc", "min": 0.5, "owner": "ml"}]})
    assert '"power"' not in str(caught.value)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shells = pytest.importorskip("IPython.core.interactiveshell")
    return shells.InteractiveShell(user_ns={"df": ROWS})


@pytest.mark.slow
def test_the_example_notebook(shell):
    notebook = json.loads((ROOT / "examples/choose_a_model.ipynb").read_text(encoding="utf-8"))
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert sum(bool(line) for cell in cells for line in cell.splitlines()) <= 12
    for cell in cells:
        shell.run_cell(cell).raise_error()
    report = shell.user_ns["_"]
    assert isinstance(report, Path) and report == Path("report.html")
    assert "Main risk" in shell.display_formatter.format(report)[0]["text/html"]
    assert "text/html" not in shell.display_formatter.format(report.resolve().parent)[0]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('df.eval.rmse("actual", "scor")', "InputError: There is no column"),
        ('df.eval.mape("actual", "score", guard="raise")', "GuardError: mape is null"),
    ],
)
def test_an_error_shows_the_users_line_and_its_message(shell, capsys, line, words):
    assert not shell.run_cell(line, store_history=True).success
    shown = capsys.readouterr().out
    assert line in shown and words in shown and len(shown.splitlines()) < 8


def test_a_leaderboard_names_its_metric_unless_a_group_has_that_name():
    board = ROWS.eval.compare("actual", ["score", "w"], guard="quiet")
    assert board.columns[:4] == ["model", "metric", "estimate", "tied_with_best"]
    assert board["metric"].to_list() == ["roc_auc"] * 2
    grouped = ROWS.with_columns(metric=pl.lit("x")).eval.compare("actual", ["score"], by="metric")
    assert grouped.columns[:3] == ["metric", "model", "estimate"]


@pytest.mark.parametrize(
    ("given", "kept"),
    [({}, []), ({"cluster": "customer"}, ["customer"]), ({"order_by": "day"}, ["day"])],
)
def test_cross_validate_keeps_what_the_folds_follow(given, kept):
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(rng.normal(size=(300, 2)), ["x", "y"]).with_columns(
        customer=rng.integers(0, 40, 300), day=rng.permutation(300), region=rng.integers(0, 3, 300)
    )
    found = rows.eval.cross_validate(
        {"line": LinearRegression()},
        target="y",
        features="x",
        fold=rows.eval.folds(3, **given),
        keep="region",
    )
    assert found.columns[5:] == [*kept, "region"]
    assert found[[*kept, "region"]].equals(rows[found["id"]][[*kept, "region"]])
