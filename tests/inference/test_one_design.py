"""Every method that gives an interval or a test reads the design in the same way."""

import inspect
import re
from dataclasses import fields

import numpy as np
import polars as pl
import pytest
from scipy import special

import polars_eval as pe
from polars_eval.analyses.roc_band import roc_band
from polars_eval.api.methods import FrameEval
from polars_eval.api.plots import FramePlot
from polars_eval.core.design_spec import DesignSpec
from polars_eval.inference.design import Design
from polars_eval.scoring.guards import Policy

CASES = 2000


def cases(seed):
    """Two models that are a little too sure of themselves, and worse where `x` is 0."""
    rng = np.random.default_rng(seed)
    x, signal = rng.integers(0, 4, CASES), rng.normal(size=CASES)
    scores = {
        name: special.expit(np.where(x == 0, -signal, signal) + 0.3 * rng.normal(size=CASES))
        for name in "ab"
    }
    return pl.DataFrame(
        {
            "case": np.arange(CASES),
            "y": (rng.random(CASES) < special.expit(1.6 * signal)).astype(int),
            **scores,
            "x": x,
            "z": rng.normal(0.15 * seed, size=CASES),
            "segment": rng.choice(["north", "south"], CASES, p=[0.4, 0.6]),
            "split": rng.choice(["train", "test"], CASES),
            "team": np.arange(CASES) // 20,
            "step": np.arange(CASES) // 10,
            "part": np.arange(CASES) % 5,
            "w": rng.integers(1, 4, CASES),
        }
    )


NOW, BEFORE = cases(0), cases(1)
METHODS = {
    prefix + name: inspect.signature(method).parameters
    for prefix, owner in [("", FrameEval), ("plot.", FramePlot)]
    for name, method in vars(owner).items()
    if inspect.isfunction(method) and "level" in inspect.signature(method).parameters
}
#: A backtest has units of its own, which `series`, `time` and `origin` name.
OF_ROWS = [name for name in METHODS if "backtest" not in name]
TABLES = [name for name in OF_ROWS if "." not in name and name != "report"]
PARTS = {
    "cluster": ({}, {"cluster": "team"}),
    "per": ({}, {"per": "team"}),
    "per_weight": ({"per": "team"}, {"per_weight": pl.col("team") + 1}),
    "order_by": ({}, {"order_by": "step"}),
    "horizon": ({"order_by": "step"}, {"horizon": 9}),
    "fold": ({}, {"fold": "part"}),
    "weight_kind": ({"weight": "w"}, {"weight_kind": "frequency"}),
}


def call(name, change=lambda frame: frame, **more):
    """With the arguments that its signature asks for."""
    takes, frame = METHODS[name], change(NOW)
    given = {
        "actual": "y",
        "predicted": "a" if "explain" in name else ["a", "b"],
        "metric": None if name == "calibration" else "log_loss",
        "metrics": "log_loss",
        "features": "x",
        "across": "segment",
        "columns": "z",
        "band": True,
        "bins": 4,
        "guard": "quiet",
        "weight": more.pop("weight", None),
    }
    if "reference" in takes and takes["reference"].default is inspect.Parameter.empty:
        given["reference"] = change(BEFORE)
    if name == "plot.coverage":
        given["predicted"] = pe.quantiles({0.1: pl.col("a") - 0.6, 0.9: pl.col("a") + 0.6})
    if "backtest" in name:
        frame = frame.with_columns(unique_id="team", ds=pl.col("case") % 20 + 1, cutoff=0)
        given |= {"metric": "mae", "metrics": "mae"}
    owner = frame.eval.plot if "." in name else frame.eval
    given = {key: value for key, value in given.items() if key in takes}
    found = getattr(owner, name.removeprefix("plot."))(**given | more)
    return found.collect() if isinstance(found, pl.LazyFrame) else found


def noise(found):
    """A table's standard errors. A test without any has the deviate of its p-value instead."""
    if "detect" in found:
        return found["detect"].to_numpy()
    errors = found.select(pl.selectors.ends_with("standard_error")).to_numpy().ravel()
    return errors if len(errors) else special.ndtri(found["p_value"].to_numpy() / 2)


@pytest.fixture
def designs(monkeypatch):
    """Records each design that is built."""
    seen, build = [], Design.of
    monkeypatch.setattr(Design, "of", lambda *a, **k: seen.append(a[1]) or build(*a, **k))
    return seen


def test_the_methods_are_found():
    assert {"interval", "compare", "drift", "report", "plot.roc", "backtest"} <= set(METHODS)
    assert set(PARTS) == {field.name for field in fields(DesignSpec)}


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("part", PARTS)
def test_each_part_of_the_design_is_honoured_or_refused_by_name(name, part, designs, tmp_path):
    beside, given = PARTS[part]
    more = {"path": tmp_path / "report.html"} if name == "report" else {}
    try:
        found = call(name, **beside, **given, **more)
    except pe.InputError as error:
        assert re.search(rf"cannot take ({'|'.join([*beside, *given])}):", str(error))
        return
    if isinstance(found, pl.DataFrame):
        assert not found.equals(call(name, **beside))
    elif name in OF_ROWS:
        # A chart may draw only the verdict, which need not change.
        assert any(part in design.given for design in designs)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["cluster", "order_by", "horizon", "weight_kind"])
def test_every_section_of_the_report_has_the_design(part, designs, tmp_path):
    beside, given = PARTS[part]
    call("report", path=tmp_path / "report.html", cutoff=0.5, **beside, **given)
    assert len(designs) >= 4
    assert all(part in design.given for design in designs)


RESHAPED = {
    "ten copies": (lambda frame: pl.concat([frame] * 10), {"cluster": "case"}),
    "a cluster for each row": (lambda frame: frame, {"cluster": "case"}),
    "another order": (lambda frame: frame.sample(fraction=1, shuffle=True, seed=0), {}),
    "lazy": (lambda frame: frame.lazy(), {}),
}


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("how", RESHAPED)
def test_the_same_cases_have_the_same_noise(name, how):
    change, design = RESHAPED[how]
    # A search measures on a random half of the cases.
    tolerance = 0.15 if name == "weak_segments" and how != "lazy" else 0.02
    expected = noise(call(name))
    assert len(expected) and np.isfinite(expected).all()
    assert noise(call(name, change, **design)) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "name", [name for name in TABLES if "predicted" in METHODS[name] and name != "sample_size"]
)
def test_a_long_frame_has_the_noise_of_a_wide_one(name):
    def long(frame):
        others = [column for column in frame.columns if column not in ("a", "b")]
        return frame.unpivot(["a", "b"], index=others, variable_name="model", value_name="p")

    layout = {"id": "case"} if "model" in METHODS[name] else {"by": "model"}
    found, wide = call(name, long, predicted="p", **layout), call(name)
    found = found if "model" in wide else found.filter(model="a")
    wide, found = (
        each.sort("model", maintain_order=True) if "model" in each else each
        for each in (wide, found)
    )
    assert noise(found) == pytest.approx(noise(wide), rel=1e-6)


@pytest.mark.parametrize("how", RESHAPED)
def test_the_same_cases_have_the_same_roc_band(how):
    def errors(change=lambda frame: frame, **design):
        band = roc_band(
            change(NOW), "y", "a", None, DesignSpec(**design), 0.95, Policy.of("quiet", None), {}
        )
        return band.filter(pl.col("fpr").is_between(0.05, 0.95))["standard_error"].to_numpy()

    change, design = RESHAPED[how]
    assert errors(change, **design) == pytest.approx(errors(), rel=0.02)


DESIGNS = [{}, *({**beside, **given} for beside, given in PARTS.values())]


@pytest.mark.parametrize("design", DESIGNS, ids=["none", *PARTS])
@pytest.mark.parametrize("metric", ["log_loss", "roc_auc", "accuracy"])
def test_interval_and_compare_give_one_interval(design, metric):
    given = {**design, "cutoff": 0.5} if metric == "accuracy" else design
    alone = call("interval", metrics=metric, **given)
    board = call("compare", metric=metric, **given).sort("model")
    figures = ["estimate", "standard_error", "lower", "upper"]
    assert board[figures].to_numpy() == pytest.approx(alone[figures].to_numpy(), rel=1e-6)


@pytest.mark.parametrize("design", DESIGNS, ids=["none", *PARTS])
def test_gaps_and_overfit_give_one_difference(design):
    gap = call("overfit", predicted="a", **design).row(0, named=True)
    groups = call("gaps", predicted="a", across="split", reference="train", **design)
    difference = groups.filter(split="test").row(0, named=True)
    assert [gap[name] for name in ("gap", "standard_error", "gap_lower", "gap_upper")] == (
        pytest.approx(
            [difference["difference" + end] for end in ("", "_standard_error", "_lower", "_upper")]
        )
    )


@pytest.mark.parametrize("design", [{}, {"cluster": "team"}, {"per": "team"}])
def test_a_gate_on_a_gap_fails_just_where_gaps_excludes_the_limit(design):
    frame = NOW.with_columns(side=pl.col("x") == 0)
    found = call("gaps", lambda _: frame, predicted="a", across="side", **design)
    lower = found.filter("side")["difference_lower"].item()
    for limit, passed in [(lower * 0.999, False), (lower * 1.001, True)]:
        gate = {"metric": "log_loss", "across": "side", "max_gap": limit}
        spec = {"actual": "y", "predicted": "a", "confidence": 0.95, **design, "gate": [gate]}
        assert frame.eval.gate(spec).passed is passed
