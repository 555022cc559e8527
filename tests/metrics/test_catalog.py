"""What holds for every metric, in each of its forms."""

import math
import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_eval as pe
from polars_eval.core.flags import FLAGS

CATALOG = {row["name"]: row for row in pe.catalog().iter_rows(named=True)}
NEEDS = {"adjusted_r2": {"predictors": 2}, "mase": {"scale": "size"}, "rmsse": {"scale": "size"}}
NEEDS["net_benefit"] = {"threshold": 0.3}
KEEPING = {
    "mixed_sign",
    "class_imbalance",
    "absent_class",
    "clipped",
    "crossed_quantiles",
    "undefined_units",
}
CLASSES = {"a": "pa", "b": "pb", "c": "pc"}
QUANTILES = pe.quantiles({0.1: "low", 0.5: "forecast", 0.9: "high"})
DRAWS = pe.samples(pl.concat_list("low", "forecast", "high"))


def forms():
    for name, row in CATALOG.items():
        kind, options = row["kind"], NEEDS.get(name, {})
        if name == "top_k_accuracy":
            pass
        elif name == "pass_at":
            yield name, None, "called", {"top": 3}
        elif kind == "numbers":
            yield name, "amount", "forecast", options
        elif kind == "relevance":
            yield name, "amount", "forecast", options
            yield name, "label", "score", {"top": 9}
            yield name, "tags", "offers", {"top": 2}
        elif kind == "distributions":
            yield name, "amount", DRAWS if name == "crps" else QUANTILES, options
        elif kind == "survival":
            yield name, "outcome", {3: "pa", 5: "score"}, {"at": 5} if "uno" in name else {}
        elif kind == "marks":
            yield name, None, "forecast", options
        elif kind == "labels":
            yield name, "label", "called", options
            yield name, "label", "score", {"cutoff": 0.5}
        else:
            yield name, "label", "score", options
        if row["multiclass"]:
            predicted = "guess" if kind == "labels" else CLASSES
            averaged = row["multiclass"] == "average"
            for average in ["macro", "weighted", "micro"] if averaged else [None]:
                yield name, "kind", predicted, {"average": average} if average else {}
    yield "roc_auc", "kind", CLASSES, {"average": "hand_till"}
    yield "roc_auc", "label", "score", {"max_fpr": 0.3}
    yield "lift", "label", "score", {"top": 7}
    yield "cost", "label", "called", {"cost_fp": "size", "cost_fn": 3}
    yield "cohen_kappa", "kind", "guess", {"weighting": "linear", "order": ["b", "a", "c"]}
    yield "coverage", "amount", DRAWS, {"nominal": 0.5}
    yield (
        "cost",
        "kind",
        "guess",
        {"costs": {a: dict.fromkeys("abc", i) for i, a in enumerate("abc")}},
    )
    yield "precision_at", "tags", "offers", {"top": 2}
    for name in ("accuracy", "hamming_loss"):
        yield name, "tags", "offers", {}
    for average in ("micro", "macro", "weighted", "samples"):
        yield "f_score", "tags", "offers", {"average": average}
        yield "jaccard", "tags", CLASSES, {"average": average, "cutoff": 0.3}
        yield "roc_auc", "tags", CLASSES, {"average": average}
    yield "rmse", "amount", DRAWS, {}
    yield "roc_auc", "outcome", "score", {"at": 5}
    yield "brier", "outcome", "score", {"at": 5}
    yield "actual_to_expected", "amount", "forecast", {}
    yield "calibration_slope", "amount", "forecast", {}
    yield "calibration_error", "label", "score", {"bins": [0, 0.25, 0.8, 1]}
    yield "calibration_error", "label", "score", {"bins": 4, "binning": "quantile"}
    yield "tweedie_deviance", "amount", "forecast", {"power": 1.5}


FORMS = list(forms())
every_form = pytest.mark.parametrize(
    "form", FORMS, ids=["-".join(map(str, [f[0], f[1], *f[3].values()])) for f in FORMS]
)


def sample(n=150, seed=0):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet([1, 1, 1], n)
    amount = rng.gamma(2, 3, n).round(1) + 0.1
    label = rng.integers(0, 2, n)
    score = (0.3 * label + 0.7 * rng.random(n)).round(1).clip(0.05, 0.95)
    return pl.DataFrame(
        {
            "g": rng.choice(["x", "y", None], n).tolist(),
            "amount": amount,
            "forecast": (amount * rng.lognormal(0, 0.3, n)).round(1) + 0.1,
            "label": label,
            "score": score,
            "called": (score > 0.4).astype(int),
            "kind": rng.choice(list("abc"), n),
            "guess": rng.choice(list("abc"), n),
            **{column: shares[:, i] for i, column in enumerate(CLASSES.values())},
            "size": rng.random(n) + 0.5,
            "count": rng.integers(0, 4, n),
            **{
                k: [rng.permutation(list("abc"))[: rng.integers(0, 4)].tolist() for _ in range(n)]
                for k in ("tags", "offers")
            },
        }
    ).with_columns(
        low=pl.col("forecast") * 0.7,
        high=pl.col("forecast") * 1.3,
        outcome=pe.survival("amount", "label"),
    )


FRAME = sample()


def columns(form):
    return [column for column in form[1:3] if column is not None]


def method(frame, form, **more):
    name, *_, options = form
    return getattr(frame.eval, name)(*columns(form), guard="quiet", **options, **more)


def expression(form, **more):
    name, *_, options = form
    return getattr(pe, name)(*columns(form), **options, **more)


def same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-10, abs_tol=1e-12)


@every_form
def test_surfaces_agree(form):
    name, actual, predicted, options = form
    expected = method(FRAME, form, by="g")
    assert expected.schema == {"g": pl.String, name: pl.Float64}
    assert expected[name].null_count() == 0
    first, *rest = columns(form)
    chained = getattr(pl.col(first).eval, name)(*rest, **options)
    for engine in ("streaming", "in-memory"):
        lazy = FRAME.lazy()
        same(method(lazy, form, by="g").collect(engine=engine), expected)
        same(lazy.group_by("g").agg(chained).sort("g").collect(engine=engine), expected)
        over = lazy.select("g", expression(form).over("g")).unique("g").sort("g")
        same(over.collect(engine=engine), expected)
    scored = FRAME.eval.score(actual, predicted, metrics=[name], by="g", guard="quiet", **options)
    same(scored.select("g", name), expected)


@pytest.mark.slow
@every_form
def test_grouped_equals_group_by_group(form):
    for key, value in method(FRAME, form, by="g").iter_rows():
        group = FRAME.filter(pl.col("g").eq_missing(key))
        assert method(group, form).item() == pytest.approx(value, rel=1e-10)
        assert group.select(expression(form)).item() == pytest.approx(value, rel=1e-10)


@every_form
def test_order_and_chunks_do_not_matter(form):
    shuffled = FRAME.sample(fraction=1, shuffle=True, seed=1)
    pieces = pl.concat([shuffled[:7], shuffled[7:7], shuffled[7:100], shuffled[100:]])
    assert pieces.n_chunks() > 1
    same(method(pieces, form, by="g"), method(FRAME, form, by="g"))


@every_form
def test_whole_weights_equal_repeated_rows(form):
    repeated = FRAME[np.repeat(np.arange(FRAME.height), FRAME["count"])]
    expected = method(repeated, form, by="g")
    same(method(FRAME, form, by="g", weight="count"), expected)
    same(FRAME.group_by("g").agg(expression(form, weight="count")).sort("g"), expected)


@every_form
def test_dropped_rows_are_absent(form):
    column = "pa" if form[2] is CLASSES else form[2] if isinstance(form[2], str) else "forecast"
    column = "score" if form[1] == "outcome" else column
    hole = pl.int_range(pl.len()) % 5
    holed = FRAME.with_columns(
        pl.when(hole != 0).then(column), pl.when(hole != 1).then(form[1] or "label")
    )
    ignored = form[0] == "naive_accuracy" and "cutoff" not in form[3]
    expected = method(
        FRAME.filter(hole > int(form[1] is not None and form[0] != "selection_rate")), form, by="g"
    )
    same(method(holed, form, by="g", missing="drop"), expected)
    same(holed.group_by("g").agg(expression(form, missing="drop")).sort("g"), expected)
    assert ignored or method(holed, form).item() is None


def troubled(seed):
    """Many tiny groups, in which every rule gets broken."""
    rng = np.random.default_rng(seed)
    frame = sample(900, seed).with_columns(g=rng.integers(0, 300, 900))
    for column in ("amount", "forecast", "score", "pa", "size", "count"):
        odd = rng.choice([0.0, -2.0, 1.0, 1e308, math.inf, math.nan, None], 900).tolist()
        spoilt = pl.when(pl.Series(rng.random(900) < 0.04)).then(pl.Series(odd, dtype=pl.Float64))
        frame = frame.with_columns(spoilt.otherwise(column).alias(column))
    return frame.with_columns(pl.when(pl.col("count") != 1e308).then("count"))


TROUBLED = troubled(3)


@pytest.mark.slow
@every_form
@pytest.mark.parametrize("weight", [None, "count"])
def test_null_comes_exactly_with_a_nulling_flag(form, weight):
    name, actual, predicted, options = form
    found = TROUBLED.eval.score(
        actual, predicted, metrics=[name], by="g", guard="quiet", weight=weight, **options
    )
    row = CATALOG[name]
    for value, flags in found.select(name, "flags").iter_rows():
        flags = {flag for flag in flags if flag not in FLAGS or FLAGS[flag].kind != "advice"}
        assert set(flags) <= {*row["flags"], *(KEEPING if actual == "tags" else ())}
        assert (value is None) == bool(set(flags) - KEEPING), (value, flags)
        assert value is None or (math.isfinite(value) and row["low"] <= value <= row["high"])
    assert found[name].null_count() < found.height
    inline = TROUBLED.group_by("g").agg(expression(form, weight=weight)).sort("g")
    same(inline, found.select("g", name))


@pytest.mark.slow
@every_form
def test_empty_frames(form):
    assert method(FRAME.clear(), form).item() is None
    assert FRAME.clear().select(expression(form)).item() is None
    assert method(FRAME.clear().lazy(), form, by="g").collect().shape == (0, 2)
    assert FRAME.clear().group_by("g").agg(expression(form)).shape == (0, 2)


@every_form
def test_building_reads_nothing_and_collecting_reads_once(form, counting_source):
    lazy, reads = counting_source(FRAME)
    query = method(lazy, form, by="g")
    query.collect_schema()
    assert reads == []
    query.collect()
    assert reads == [1]


def holds_rows(query):
    """Whether a node that needs all its input is fed by the source with no aggregation between."""
    graph = query.show_graph(plan_stage="physical", engine="streaming", raw_output=True)
    labels = dict(re.findall(r'^(\d+) \[label="(.*?)"', graph, re.M))
    edges = re.findall(r"^(\d+) -> (\d+)", graph, re.M)
    reached = [node for node, label in labels.items() if label.startswith("in-memory-source")]
    assert reached
    for node in reached:
        if re.match(r"in-memory-(map|join)|columnar-function|sort", labels[node]):
            return True
        if not re.match(r"group-by|reduce", labels[node]):
            reached += [after for before, after in edges if before == node]
    return False


@pytest.mark.parametrize("name", CATALOG)
@pytest.mark.parametrize("by", [None, "g"])
def test_catalog_says_which_metrics_stream(name, by):
    if name == "top_k_accuracy" and pl.__version__.startswith(("2.0.", "2.1.")):
        pytest.skip("Before Polars 2.2, replace_strict holds its column")
    form = next(form for form in FORMS if form[0] == name)
    assert holds_rows(method(FRAME.lazy(), form, by=by)) != CATALOG[name]["streams"]
    if CATALOG[name]["streams"] and name not in ("r2", "adjusted_r2", "explained_variance", "ccc"):
        assert not holds_rows(method(FRAME.lazy(), form, by=by, weight="count"))


@pytest.mark.parametrize("name", ["rmse", "r2", "accuracy", "roc_auc", "median_absolute_error"])
def test_expressions_work_in_windows_of_time(name):
    form = next(form for form in FORMS if form[0] == name)
    timed = FRAME.with_columns(t=pl.int_range(pl.len()))
    blocks = timed.group_by_dynamic("t", every="50i").agg(expression(form), pl.len())
    same(blocks.select(name), method(timed, form, by=pl.col("t") // 50).select(name))
    rolling = timed.rolling("t", period="40i").agg(expression(form))
    for end in (39, 90, 149):
        window = timed[end - 39 : end + 1]
        assert rolling[name][end] == pytest.approx(method(window, form).item(), rel=1e-9)
