"""Flags, and the ways in which they reach the user."""

import pickle
import warnings

import pandera.errors
import pandera.polars as pa
import polars as pl
import pytest
from conftest import binary

import polars_eval as pe

SALES = pl.DataFrame(
    {
        "store": [1, 1, 2, 2, 3, 3],
        "sales": [0.0, 4.0, 2.0, 4.0, 0.0, 0.0],
        "forecast": [1.0, 5.0, 1.0, 5.0, 1.0, 1.0],
    }
)


def flags(frame, metric, **options):
    found = frame.eval.score("a", "p", metrics=[metric], guard="quiet", **options)
    return found["flags"].to_list()


def test_one_warning_says_what_where_and_how_to_mend_it():
    with pytest.warns(pe.GuardWarning) as caught:
        found = SALES.eval.mape("sales", "forecast", by="store")
    assert found["mape"].to_list() == [None, 0.375, None]
    (warning,) = caught
    assert warning.filename == __file__
    assert str(warning.message) == (
        'mape is null for 2 of 3 groups: column "sales" is 0 in 3 rows (zero_actuals).\n'
        "  first groups: store=1; store=3\n"
        "  Use wape, which allows zeros, or filter those rows out."
    )


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
def test_a_lazy_frame_reports_at_collect_even_when_the_metric_is_dropped(engine):
    query = SALES.lazy().eval.mape("sales", "forecast", by="store")
    with pytest.warns(pe.GuardWarning, match="zero_actuals") as caught:
        query.collect(engine=engine)
    assert len(caught) == 1
    query = SALES.lazy().eval.mape("sales", "forecast", by="store", guard="raise")
    with pytest.raises(pe.GuardError, match="zero_actuals"):
        query.select("store").filter(store=2).collect(engine=engine)


def test_errors_are_panderas_and_survive_pickling():
    assert issubclass(pe.GuardWarning, pandera.errors.SchemaWarning)
    with pytest.raises(pandera.errors.SchemaError) as caught:
        SALES.eval.mape("sales", "forecast", guard="raise")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_quiet_leaves_no_python_in_the_plan():
    def plan(guard):
        return SALES.lazy().eval.score("sales", "forecast", by="store", guard=guard).explain()

    assert "OPAQUE_PYTHON" in plan("warn")
    assert "PYTHON" not in plan("quiet")


def test_allow_silences_a_flag_and_a_null_stays_null():
    found = SALES.eval.score(
        "sales", "forecast", metrics="mape", guard="raise", allow="zero_actuals"
    )
    assert found.row(0) == (6, None, ["zero_actuals"])
    with pytest.raises(pe.InputError, match='Did you mean "zero_actuals"'):
        SALES.eval.mape("sales", "forecast", allow=["zero_actual"])


def test_labels_are_judged_over_the_whole_frame():
    frame = pl.DataFrame({"g": [0, 0, 1, 1], "a": [1, 1, 1, 2], "p": [1, 1, 1, 2]})
    assert flags(frame, "sensitivity", by="g") == [["not_binary"]] * 2
    assert flags(frame, "specificity", by="g", positive=2) == [[], []]
    assert flags(frame, "specificity", by="g", positive=3) == [["unknown_positive"]] * 2
    inline = frame.group_by("g").agg(pe.specificity("a", "p", positive=3)).sort("g")
    assert inline["specificity"].to_list() == [1.0, None]


@pytest.mark.parametrize(
    ("a", "p", "metric", "options", "words"),
    [
        (["yes", "no"], [0.9, 0.1], "roc_auc", {"positive": "Yes"}, 'include "no", "yes"'),
        ([1, 0], [0.9, 0.1], "precision", {}, "cutoff=0.5"),
        ([1, 0], [90.0, 10.0], "log_loss", {}, "divide percentages by 100"),
        ([0.9, 0.1], [1, 0], "roc_auc", {}, "order of actual and predicted"),
        ([0] * 19 + [1], [0] * 20, "accuracy", {}, "accuracy 0.95"),
        ([1.0, 2.0], [1.0, float("inf")], "mae", {}, "infinite_values"),
        ([1e200, 2.0], [0.0, 1.0], "rmse", {}, "too large"),
    ],
)
def test_messages_lead_to_the_fix(a, p, metric, options, words):
    with pytest.warns(pe.GuardWarning, match=words):
        getattr(pl.DataFrame({"a": a, "p": p}).eval, metric)("a", "p", **options)


def test_check_gives_a_row_for_each_finding():
    for frame in (SALES, SALES.lazy()):
        found = frame.eval.check("sales", "forecast", metrics=["mape", "r2"], by="store")
        assert type(found) is type(frame)
        assert found.lazy().collect().drop("message").rows() == [
            (1, "mape", "zero_actuals", "sales", 1),
            (3, "mape", "zero_actuals", "sales", 2),
            (3, "r2", "constant_actuals", "sales", 2),
        ]


def test_a_wide_frame_names_the_column_at_fault():
    frame = SALES.with_columns(other=pl.when(pl.col("store") > 1).then(1), third=None)
    found = frame.eval.check("sales", ["forecast", "other", "third"], metrics="mae")
    assert found.select("model", "column", "rows").rows() == [
        ("other", "other", 2),
        ("third", "third", 6),
    ]


def test_validate_returns_the_frame_or_raises():
    assert SALES.eval.validate("sales", "forecast", metrics="wape") is SALES
    assert SALES.lazy().eval.validate("sales", "forecast", metrics="wape").collect().equals(SALES)
    with pytest.raises(pe.GuardError):
        SALES.lazy().eval.validate("sales", "forecast", metrics="mape")
    with pytest.raises(pe.GuardError, match="mixed_sign"):
        SALES.eval.validate(pl.col("sales") - 1, "forecast", metrics="mape")


def failed(schema, frame):
    try:
        schema.validate(frame, lazy=True)
    except pandera.errors.SchemaErrors as errors:
        return {error.check.name for error in errors.schema_errors}
    return set()


def test_schema_fails_on_the_flags_that_score_raises():
    options = {"metrics": ["mape", "r2"], "by": "store"}
    schema = pe.schema("sales", "forecast", **options)
    assert isinstance(schema, pa.DataFrameSchema)
    assert failed(schema, SALES) == {"zero_actuals", "constant_actuals"}
    assert failed(schema, SALES.filter(store=2).cast({"sales": pl.UInt8})) == set()
    assert failed(pe.schema("sales", "forecast", metrics="mae"), SALES.clear()) == {"no_rows"}
    lenient = pe.schema("sales", "forecast", allow=["zero_actuals"], **options)
    assert failed(lenient, SALES) == {"constant_actuals"}


def test_schema_points_at_the_rows_and_combines_with_pandera():
    schema = pe.schema("sales", "forecast", metrics="mape")
    with pytest.raises(pandera.errors.SchemaError) as caught:
        schema.validate(SALES)
    assert caught.value.failure_cases["store"].to_list() == [1, 3, 3]

    @pa.check_input(schema.add_columns({"store": pa.Column(int, pa.Check.gt(1))}))
    def total(frame):
        return frame["sales"].sum()

    assert total(SALES.filter(store=2)) == 6
    with pytest.raises(pandera.errors.SchemaError):
        total(SALES[1:2])
    with pytest.raises(pandera.errors.SchemaError, match="forecast"):
        schema.validate(SALES.lazy().cast({"forecast": pl.String}))


def test_a_users_own_metric_has_guards():
    rule = pe.Rule("too_low", rows=lambda x: x.actual < 1, cause="is low in {rows}", fix="Mend it.")

    @pe.define_metric("numbers", direction="lower", rules=[rule])
    def ratio_error(x, *, power=1):
        return x.mean((x.predicted / x.actual).log().abs() ** power)

    with pytest.warns(pe.GuardWarning, match=r'"sales" is low in 3 rows \(too_low\)'):
        found = SALES.eval.score("sales", "forecast", metrics=[ratio_error], by="store", power=2)
    assert found["ratio_error"][1] == pytest.approx((0.6931471806**2 + 0.2231435513**2) / 2)
    assert found["flags"].to_list() == [["too_low"], [], ["too_low"]]

    @pe.define_metric("numbers", direction="lower")
    def unweighted(x):
        return x.error.mean()

    with pytest.raises(pe.InputError, match=r"x\.mean\(term\)"):
        SALES.eval.unweighted("sales", "forecast")


def test_clean_data_is_silent():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        binary().eval.score("actual", "score", cutoff=0.4, by="g", weight="w")
    assert caught == []
