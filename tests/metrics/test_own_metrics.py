"""A user's formula is right, or refused by the call that would get it wrong; and keeps its name."""

import json
import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_eval as pe
from polars_eval.api.accessors import ExprEval, FrameEval, add_metric
from polars_eval.metrics import catalog

RANDOM = np.random.default_rng(0)
ACTUAL = RANDOM.gamma(2, 3, 300) + np.arange(300) % 3 * 5
FRAME = pl.DataFrame(
    {
        "a": ACTUAL,
        "p": ACTUAL + RANDOM.normal(size=300),
        "g": np.arange(300) % 3,
        "k": RANDOM.integers(0, 4, 300),
    }
)
HOLED = FRAME.with_columns(pl.when(pl.row_index() % 7 > 0).then("p").otherwise(float("nan")))
REPEATED = FRAME[np.repeat(np.arange(300), FRAME["k"])]


def define(formula, name="own", kind="numbers", **traits):
    formula.__name__ = name
    return pe.define_metric(kind, direction="lower", **traits)(formula)


def by_group(frame, function):
    parts = frame.sort("g", maintain_order=True).partition_by("g")
    return pytest.approx([function(part["a"].to_numpy(), part["p"].to_numpy()) for part in parts])


def as_expression(frame, own, **options):
    query = frame.lazy().group_by("g").agg(own("a", "p", **options)).sort("g")
    found = query.collect(engine="in-memory")["own"].to_list()
    assert query.collect(engine="streaming")["own"].to_list() == pytest.approx(found)
    return found


def as_method(frame, own, **options):
    found = frame.eval.own("a", "p", by="g", **options)["own"].to_list()
    lazy = frame.lazy().eval.own("a", "p", by="g", **options).collect()
    assert lazy["own"].to_list() == pytest.approx(found)
    return found


def deviation(a, p):
    return np.abs(a - a.mean()).mean()


@pytest.mark.parametrize(
    ("formula", "right"),
    [
        (lambda x: x.error.abs().mean(), lambda a, p: np.abs(p - a).mean()),
        (lambda x: x.sum(x.actual) / x.predicted.sum(), lambda a, p: a.sum() / p.sum()),
    ],
)
def test_a_bare_aggregate_works_as_an_expression_until_it_would_ignore_weights(formula, right):
    own = define(formula)
    assert as_expression(FRAME, own) == by_group(FRAME, right)
    assert as_expression(HOLED, own, missing="drop") == by_group(HOLED.drop_nans(), right)
    assert as_expression(HOLED, own) == [None] * 3
    with pytest.raises(pe.InputError, match=r"x\.mean\(term\).*weight"):
        as_expression(FRAME, own, weight="k")
    with pytest.raises(pe.InputError, match=r"x\.mean\(term\)"):
        as_method(FRAME, own)


def test_counting_rows_by_hand_is_refused_where_it_would_count_others():
    own = define(lambda x: x.sum(x.actual) / pl.len())
    assert as_expression(FRAME, own) == by_group(FRAME, lambda a, p: a.mean())
    for call, options in [
        (as_method, {}),
        (as_expression, {"weight": "k"}),
        (as_expression, {"missing": "drop"}),
    ]:
        with pytest.raises(pe.InputError, match=r"x\.total"):
            call(FRAME, own, **options)


@pytest.mark.parametrize("call", [as_expression, as_method])
@pytest.mark.parametrize(
    ("formula", "right", "weighs"),
    [
        (lambda x: x.mean((x.actual - x.actual.mean()).abs()), deviation, False),
        (lambda x: x.mean((x.actual - x.mean(x.actual)).abs()), deviation, True),
        (lambda x: x.mean(x.actual / x.actual.max()), lambda a, p: (a / a.max()).mean(), True),
        (
            lambda x: x.quantile((x.actual - x.quantile(x.actual, 0.5)).abs(), 0.5),
            lambda a, p: stats.median_abs_deviation(a),
            True,
        ),
        (
            lambda x: x.quantile(x.actual - x.actual.mean(), 0.5),
            lambda a, p: np.median(a) - a.mean(),
            False,
        ),
    ],
)
def test_a_term_that_reads_other_rows_reads_its_own_groups_used_rows(call, formula, right, weighs):
    own = define(formula)
    assert call(FRAME, own) == by_group(FRAME, right)
    assert call(HOLED, own, missing="drop") == by_group(HOLED.drop_nans(), right)
    if weighs:
        assert call(FRAME, own, weight="k") == by_group(REPEATED, right)
    else:
        with pytest.raises(pe.InputError, match=r"x\.mean\(x\.actual\)"):
            call(FRAME, own, weight="k")
    with pytest.raises(pe.InputError, match="own cannot be merged"):
        FRAME.eval.summarize("a", "p", metrics="own")


@pytest.mark.parametrize("inner", [lambda x: x.actual.mean(), lambda x: x.mean(x.actual)])
def test_an_interval_counts_the_noise_of_an_aggregate_inside_a_term(inner):
    define(lambda x: x.mean(x.predicted / inner(x)))
    ours = FRAME.eval.interval("a", "p", metrics="own", resamples=1000).row(0, named=True)
    data = FRAME["a"].to_numpy(), FRAME["p"].to_numpy()
    theirs = stats.bootstrap(
        data, lambda a, p: p.mean() / a.mean(), paired=True, random_state=np.random.default_rng(0)
    )
    assert (ours["lower"], ours["upper"]) == pytest.approx(theirs.confidence_interval, abs=0.002)


def test_a_function_of_each_row_is_not_taken_for_one_of_other_rows():
    def root(values):
        return values.map_batches(lambda s: s.abs().sqrt(), return_dtype=pl.Float64)

    own = define(lambda x: root(x.mean(root(x.error))))
    right = by_group(REPEATED, lambda a, p: np.sqrt(np.sqrt(np.abs(p - a)).mean()))
    assert as_method(FRAME, own, weight="k") == right
    assert as_expression(FRAME, own, weight="k") == right
    parts = (p.eval.summarize("a", "p", metrics=own, by="g") for p in REPEATED.iter_slices(99))
    assert pe.merge(parts).score()["own"].to_list() == right


@pytest.mark.parametrize("call", [as_expression, as_method])
def test_a_constant_term_counts_once_for_each_row(call):
    assert call(FRAME, define(lambda x: x.sum(pl.lit(2.0)))) == [200.0] * 3


def test_a_column_that_the_formula_names_itself():
    own = define(lambda x: x.mean(x.actual * pl.col("g")))
    assert as_expression(FRAME, own)[2] == pytest.approx(2 * FRAME.filter(g=2)["a"].mean())
    with pytest.raises(pe.InputError, match=r'column "g".*columns=\['):
        as_method(FRAME, own)


@pytest.mark.parametrize("call", [as_expression, as_method])
def test_a_rule_on_rows_and_on_the_group_applies_both(call):
    rule = pe.Rule(
        "odd",
        rows=lambda x: x.actual == FRAME["a"][0],
        group=lambda x: x.min(x.actual) > 10,
        cause="is odd in {rows}",
        fix="Mend it.",
    )
    own, quiet = define(lambda x: x.total, rules=[rule]), {"guard": "quiet"}
    assert call(FRAME, own, **(quiet if call is as_method else {})) == [None, 100, None]


def test_a_rule_may_compare_a_row_with_its_group():
    rule = pe.Rule(
        "high", rows=lambda x: x.actual > 2 * x.mean(x.actual), cause="is high", fix="Mend it."
    )
    define(lambda x: x.total, rules=[rule])
    found = FRAME.eval.check("a", "p", metrics="own", by="g")
    high = FRAME.group_by("g").agg((pl.col("a") > 2 * pl.col("a").mean()).sum()).sort("g")
    assert found.select("g", "rows").rows() == high.filter(pl.col("a") > 0).rows()


def test_an_option_that_a_method_also_has_is_never_swallowed():
    define(lambda x, *, level=0.5: x.quantile(x.actual, level))
    expected = np.quantile(ACTUAL, 0.9, method="averaged_inverted_cdf")
    assert FRAME.eval.score("a", "p", metrics="own", level=0.9)["own"][0] == expected
    for call in (
        lambda: FRAME.eval.interval("a", "p", metrics="own", level=0.9),
        lambda: FRAME.eval.compare("a", ["p"], metric="own", level=0.9),
        lambda: FRAME.eval.plot.segments("a", "p", segment="g", metric="own", level=0.9),
    ):
        with pytest.raises(pe.InputError, match=r'pe\.metric\("own", level=\.\.\.\)'):
            call()
    both = FRAME.eval.interval("a", "p", metrics=pe.metric("own", level=0.9), level=0.8)
    assert both["estimate"][0] == expected


def test_a_label_formula_may_name_its_options_as_ours_are_named():
    define(lambda c, *, order=2, weighting=1: weighting * c.tp**order, kind="labels")
    frame = pl.DataFrame({"a": list("xxy"), "p": list("xxy")})
    assert frame.eval.own("a", "p", average="macro", order=3).item() == (8 + 1) / 2


def stored(tmp_path, formula, **traits):
    define(formula, **traits)
    FRAME.eval.summarize("a", "p", metrics="own").save(tmp_path / "s")
    return pe.load_summary(tmp_path / "s").score()["own"].item()


def test_the_order_of_a_formulas_lines_does_not_matter_to_a_file(tmp_path):
    value = stored(tmp_path, lambda x: x.variance(x.error) / x.variance(x.actual))
    assert value == pytest.approx(np.var(FRAME["p"].to_numpy() - ACTUAL) / np.var(ACTUAL))

    def swapped(x):
        below = x.variance(x.actual)
        return x.variance(x.error) / below

    define(swapped)
    new = FRAME.eval.summarize("a", "p", metrics="own")
    both = pe.merge([pe.load_summary(tmp_path / "s"), new]).score()
    assert both.select("n", "own").row(0) == (600, pytest.approx(value))


@pytest.mark.parametrize(
    "changed",
    [
        lambda x: x.mean(x.error <= 1000),
        lambda x: x.mean(x.error.abs() <= 1000.001),
        lambda x: x.mean(x.error.abs() < 1000),
        lambda x: x.sum(x.error.abs() <= 1000),
        lambda x: x.mean(x.error.abs() <= 1000).sqrt(),
        lambda x: x.variance(x.error.abs() <= 1000),
    ],
)
def test_a_summary_of_a_changed_formula_is_refused(changed, tmp_path):
    stored(tmp_path, lambda x: x.mean(x.error.abs() <= 1000))
    old = pe.load_summary(tmp_path / "s")
    define(changed)
    with pytest.raises(pe.InputError, match="formula of own has changed"):
        pe.load_summary(tmp_path / "s")
    with pytest.raises(pe.InputError, match="formula of own has changed"):
        pe.merge([old, FRAME.eval.summarize("a", "p", metrics="own")])


def test_a_summary_opens_under_another_release_of_polars(tmp_path, monkeypatch):
    value = stored(tmp_path, lambda x: x.mean(x.error.abs() <= 1))
    monkeypatch.setattr(pl, "__version__", "9.0.0")
    # The same values from other text stand for a release that prints expressions otherwise.
    define(lambda x: x.mean((-x.error).abs() <= 1))
    assert pe.load_summary(tmp_path / "s").score()["own"].item() == value
    define(lambda x: x.mean(x.error.abs() <= 1.0001))
    with pytest.raises(pe.InputError, match="has changed"):
        pe.load_summary(tmp_path / "s")


def test_a_summary_of_a_changed_rule_is_refused(tmp_path):
    def rule(limit):
        return [pe.Rule("low", rows=lambda x: x.actual < limit, cause="is low", fix="Mend it.")]

    stored(tmp_path, lambda x: x.total, rules=rule(0))
    define(lambda x: x.total, rules=rule(5))
    with pytest.raises(pe.InputError, match="has changed"):
        pe.load_summary(tmp_path / "s")


@pytest.fixture
def later_release(monkeypatch):
    """Adds a built-in metric `later` that is always 7."""

    def later(x):
        return x.total * 0 + 7

    monkeypatch.setitem(catalog.BUILT_IN, "later", None)
    catalog.define("numbers", "lower")(later)
    yield add_metric("later")
    catalog.USERS.pop("later", None)
    delattr(FrameEval, "later")
    delattr(ExprEval, "later")


def test_a_users_name_wins_over_a_later_one_of_ours(later_release, tmp_path):
    ours = later_release
    spec = {"actual": "a", "predicted": "p", "gate": [{"metric": "later", "max_worsening": 0}]}
    FRAME.eval.summarize("a", "p", metrics="later").save(tmp_path / "ours")
    our_baseline = FRAME.eval.baseline(spec)

    define(lambda x: x.total, "later")
    assert FRAME.eval.later("a", "p").item() == 300
    assert FRAME.select(ours("a", "p")).item() == 7
    assert FRAME.eval.score("a", "p", metrics=ours)["later"].item() == 7
    assert FRAME.eval.baseline(spec).table["estimate"].item() == 300
    assert pe.load_summary(tmp_path / "ours").score()["later"].item() == 7
    with pytest.raises(pe.InputError, match="only as the built-in"):
        FRAME.eval.gate(spec, baseline=our_baseline)

    FRAME.eval.summarize("a", "p", metrics="later").save(tmp_path / "theirs")
    header = json.loads(pl.read_parquet_metadata(tmp_path / "theirs")["polars_eval.summary"])
    assert header["spec"]["metrics"][0]["built_in"] is False
    theirs = catalog.USERS.pop("later")
    with pytest.raises(pe.InputError, match="Define it first"):
        pe.load_summary(tmp_path / "theirs")
    catalog.USERS["later"] = theirs


def test_an_option_that_a_method_has_too_is_given_with_the_metric():
    define(lambda x, *, horizon=1: x.mean(x.error) * horizon)
    with pytest.raises(pe.InputError, match=r'both interval and own.*pe.metric\("own", horizon='):
        FRAME.eval.interval("a", "p", metrics="own", horizon=3)
    found = FRAME.eval.interval("a", "p", metrics=pe.metric("own", horizon=3))
    assert found["estimate"].item() == pytest.approx(3 * FRAME.eval.bias("a", "p").item())


@pytest.mark.parametrize("name", ["drift", "score", "plot"])
def test_a_metric_with_the_name_of_a_method_leaves_the_method_alone(name):
    method = vars(FrameEval)[name]
    define(lambda x: x.total, name)
    assert vars(FrameEval)[name] is method
    assert FRAME.eval.interval("a", "p", metrics=name, guard="quiet")["estimate"].item() == 300


def test_default_metrics_stay_ours():
    before = FRAME.eval.score("a", "p")
    define(lambda x: x.total, "rmse")
    assert FRAME.eval.score("a", "p").equals(before)
    assert FRAME.eval.score("a", "p", metrics="rmse")["rmse"].item() == 300


def test_names_that_no_formula_can_have():
    with pytest.raises(pe.InputError, match="cannot be named"):
        define(lambda x: x.total, "_own")
    with pytest.raises(pe.InputError, match="option of its own"):
        define(lambda x, *, weight=1: x.total)


@pytest.mark.parametrize("call", [as_expression, as_method])
def test_a_term_may_filter_its_rows_where_nothing_has_to_line_up_with_them(call):
    own = define(
        lambda x: x.sum(x.actual.sort_by(x.predicted).tail(1)) + x.sum(x.error.filter(x.actual > 9))
    )
    assert call(FRAME, own) == by_group(FRAME, lambda a, p: a[p.argmax()] + (p - a)[a > 9].sum())
    with pytest.raises(pe.InputError, match=r"pl\.when"):
        call(FRAME, own, weight="k")
    with pytest.raises(pe.InputError, match=r"x\.sum\(condition\)"):
        call(FRAME, define(lambda x: x.mean(x.error.filter(x.actual > 9))))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x.mean(x.actual).map_elements(math.lgamma, return_dtype=pl.Float64),
        lambda x: x.mean(x.actual.map_elements(math.lgamma, return_dtype=pl.Float64)),
        lambda x: x.mean(x.actual.cast(pl.UInt8)),
        lambda x: x.mean(x.actual > 1e9) + x.mean(x.actual >= 1e9) + x.mean(x.actual),
    ],
)
def test_a_formula_need_only_take_its_authors_values(formula, tmp_path):
    assert stored(tmp_path, formula) == pytest.approx(FRAME.eval.own("a", "p").item())
    assert FRAME.eval.own("a", "p", weight="k").item() == pytest.approx(
        REPEATED.eval.own("a", "p").item()
    )


@pytest.mark.parametrize(
    "term",
    [
        lambda x: x.actual.diff().sign() == x.predicted.diff().sign(),
        lambda x: x.predicted.cum_sum(),
        lambda x: x.actual == x.actual.mean().round(),
        lambda x: x.predicted.is_duplicated(),
        lambda x: x.predicted.map_batches(lambda s: s - s.mean(), return_dtype=pl.Float64),
    ],
)
def test_no_term_that_reads_other_rows_is_merged_or_weighted(term):
    define(lambda x: x.mean(term(x)), kind="probabilities")
    frame = pl.DataFrame({"a": [0, 1], "p": [0.2, 0.7], "k": [1, 3]})
    with pytest.raises(pe.InputError, match="reads other rows"):
        frame.eval.summarize("a", "p", metrics="own")
    with pytest.raises(pe.InputError, match="reads other rows"):
        frame.eval.own("a", "p", weight="k")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x.actual.is_between(100, 200), lambda x: x.actual.is_between(100, 200, "left")),
        (
            lambda x: x.actual.is_in([1e3, 2e3, 3e3, 4e3]),
            lambda x: x.actual.is_in([1e3, 2e3, 35e2, 4e3]),
        ),
        (lambda x: x.actual.round(), lambda x: x.actual.round(mode="half_away_from_zero")),
    ],
)
def test_a_change_that_an_expression_does_not_print_is_refused_too(before, after, tmp_path):
    stored(tmp_path, lambda x: x.mean(before(x)))
    define(lambda x: x.mean(after(x)))
    with pytest.raises(pe.InputError, match="has changed"):
        pe.load_summary(tmp_path / "s")


def test_a_label_formula_with_a_column_of_cutoffs_merges():
    define(lambda c: c.tp / c.total, kind="labels")
    frame = pl.DataFrame({"a": [1, 1], "p": [0.6, 0.6], "cut": [0.5, 0.7]})
    assert frame.eval.summarize("a", "p", metrics="own", cutoff="cut").score()["own"][0] == 0.5
