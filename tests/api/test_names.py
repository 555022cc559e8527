"""Any name or key that `score` takes works everywhere, or is refused by name."""

import json
from datetime import datetime, time, timedelta
from decimal import Decimal

import altair as alt
import polars as pl
import pytest
import vl_convert
from conftest import binary

import polars_eval as pe

pytestmark = pytest.mark.filterwarnings("ignore::polars_eval.GuardWarning")
ROWS = binary(240).with_columns(other=pl.col("score") ** 2, k=pl.row_index() % 2)
ONE, BOTH = ("actual", "score"), ("actual", ["score", "other"])


def spec(key):
    gate = {"metric": "roc_auc", "max_worsening": 0}
    return {"actual": "actual", "predicted": "score", "by": key, "gate": [gate]}


def by_key(method, *inputs, **given):
    def call(frame, key):
        owner = frame.eval.plot if method.startswith("plot.") else frame.eval
        return getattr(owner, method.removeprefix("plot."))(*inputs, by=key, **given)

    return call


CALLS = {
    **{
        name: by_key(name, *ONE)
        for name in [
            "check",
            "interval",
            "roc_curve",
            "calibration_curve",
            "cutoff_table",
            "best_cutoff",
            "plot.roc",
            "plot.gains",
            "plot.calibration",
            "plot.cutoffs",
            "plot.residuals",
        ]
    },
    **{name: by_key(name, *ONE, cutoff=0.4) for name in ("class_report", "plot.confusion")},
    **{name: by_key(name, *BOTH) for name in ("compare", "plot.compare")},
    "report": lambda f, k: f.eval.report(*BOTH, by=k),
    "model": lambda f, k: f.with_columns(
        id=pl.row_index() // 2, actual=pl.row_index() // 2 % 2
    ).eval.report(*ONE, model=k),
    "fold": lambda f, k: f.eval.plot.folds(*ONE, fold=k),
    "fold_summary": lambda f, k: f.eval.fold_summary(*ONE, fold=k),
    "segment": lambda f, k: f.eval.plot.segments(*ONE, segment=k),
    "per": lambda f, k: f.eval.compare(*BOTH, per=k),
    "cluster": lambda f, k: f.eval.interval(*ONE, cluster=k),
    "gate": lambda f, k: f.eval.gate(spec(k), baseline=f.eval.baseline(spec(k))),
    "summary": lambda f, k: f.eval.summarize(*ONE, by=k).score(by=k),
    "summary chart": lambda f, k: f.eval.summarize(*ONE, by=k).plot.roc(),
    "drift": lambda f, k: f.eval.plot.drift(reference=f, columns="score", by=k),
    "schema": lambda f, k: pe.schema(*ONE, metrics="brier", by=k).validate(f),
    "split": lambda f, k: f.eval.split(stratify=k).eval.check_split(target=k),
    "undersample": lambda f, k: f[:201].eval.undersample(k),
    "oversample": lambda f, k: f[:201].eval.oversample(k),
    "smote": lambda f, k: f[:201].eval.smote(k, features="score"),
}
NAMES = ["*", "^k$", "a.b[0]", "status", "panel", "series", "value", "rows", "place", "column0"]
KEYS = {
    "list": [[1], [2]],
    "struct": [{"a": 1}, {"a": 2}],
    "binary": [b"\xff", b"a"],
    "duration": [timedelta(1), timedelta(2)],
    "time": [time(1), time(2)],
    "datetime": [datetime(2024, 1, 1), datetime(2024, 1, 2)],
    "decimal": [Decimal("1.5"), Decimal("2.5")],
    "float": [0.5, float("nan")],
    "null": ["a", None],
}
FRAMES = {name: (ROWS.rename({"k": name}), name) for name in NAMES} | {
    kind: (ROWS.with_columns(k=pl.Series(values).gather(ROWS["k"])), "k")
    for kind, values in KEYS.items()
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FRAMES)
def test_a_key_works_or_is_refused_by_name(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("polars_eval.charts.export.page", lambda *_, **__: "")
    (frame, key), faults = FRAMES[kind], {}
    assert frame.eval.score(*ONE, by=key).height == 2
    for name, call in CALLS.items():
        try:
            call(frame, key)
        except pe.InputError as error:
            if json.dumps(key) not in str(error):
                faults[name] = str(error)
        except Exception as error:
            faults[name] = repr(error)[:120]
    assert not faults, json.dumps(faults, indent=0)


def test_control_characters_are_drawn_as_escapes():
    names = pl.Series(["a\x0bb", "\x1b[32m\0"])
    frame = ROWS.with_columns(k=names.gather(ROWS["k"]), y=names.gather(ROWS["actual"]))
    for chart in (frame.eval.plot.roc(*ONE, by="k"), frame.eval.plot.confusion("y", "k")):
        assert r"a\x0bb" in vl_convert.vegalite_to_svg(chart.to_dict())


def test_the_report_ignores_the_settings_of_altair(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plain = ROWS.eval.report("w", "score").read_text()
    with alt.data_transformers.enable("json"), alt.theme.enable("dark"):
        assert ROWS.eval.report("w", "score").read_text() == plain
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.slow
def test_charts_stand_side_by_side_in_their_own_colours():
    plot = ROWS.eval.plot
    charts = [
        *(plot.cutoffs(*ONE), plot.cutoffs("actual", "other"), plot.roc(*ONE), plot.pr(*BOTH)),
        *(plot.gains(*ONE, by="g"), plot.calibration("actual", "other"), plot.compare(*BOTH)),
        *(plot.confusion(*ONE, cutoff=0.4), plot.residuals("w", "score")),
    ]

    def colours(chart):
        def walk(node):
            if isinstance(node, dict) and node.get("role") in ("mark", None):
                yield from [(node.get("stroke"), node.get("fill"))] * ("items" not in node)
            if isinstance(node, dict) and node.get("role") not in ("legend", "axis", "title"):
                for item in node.get("items", []):
                    yield from walk(item)

        return sorted(
            walk(vl_convert.vegalite_to_scenegraph(chart.to_dict())["scenegraph"]), key=str
        )

    alone = sorted((each for chart in charts for each in colours(chart)), key=str)
    assert colours(alt.hconcat(*charts)) == alone
