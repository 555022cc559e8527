"""An everyday slip gives a null or advice, and clean data gives neither."""

from contextlib import nullcontext
from datetime import date, timedelta
from itertools import permutations

import numpy as np
import polars as pl
import pytest
from conftest import binary
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError
from sklearn.metrics import f1_score, roc_auc_score

import polars_eval as pe
from polars_eval.core import flags

ACTUAL = pl.Series("a", ["Spam"] * 50 + ["Ham"] * 50)
CALLED = pl.Series("p", ["Spam"] * 40 + ["Ham"] * 10 + ["Spam"] * 10 + ["Ham"] * 40)
SPAM = pl.DataFrame([ACTUAL, CALLED])
CODED = SPAM.select(pl.all().eq("Spam").cast(int))
P = pl.col("p")


def scored(frame, *columns, **given):
    found = [
        pe.on(each).score(*columns or ("a", "p"), guard="quiet", **given).lazy().collect()
        for each in (frame, frame.lazy())
    ]
    assert found[0]["flags"].equals(found[1]["flags"])
    return found[0].row(0, named=True)


@pytest.mark.parametrize("given", [{}, {"positive": "Spam"}, {"positive": "spam"}])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_labels_in_another_case_are_null_on_every_surface(given, dtype):
    frame = SPAM.with_columns(P.str.to_lowercase()).cast(dtype)
    row = scored(frame, metrics="accuracy", **given)
    assert (row["accuracy"], row["flags"]) == (None, ["mismatched_labels"])
    assert frame.select(pe.accuracy("a", "p", **given)).item() is None
    assert '"ham", "Ham"' in frame.eval.check("a", "p", metrics="accuracy")["message"][0]
    spec = {"actual": "a", "predicted": "p", **given, "gate": [{"metric": "accuracy", "min": 0}]}
    assert not frame.eval.gate(spec)
    assert not frame.eval.summarize(spec=spec).gate(spec)


def test_one_padded_label_is_enough_unless_it_cannot_matter():
    frame = SPAM.with_columns(CALLED.clone().scatter(99, "Ham "))
    assert scored(frame, metrics="accuracy")["accuracy"] is None
    assert scored(frame, metrics="accuracy", positive="Spam")["accuracy"] == 0.8


def test_classes_that_differ_in_case_are_still_scored():
    letters = pl.DataFrame({"a": list("cCoO"), "p": list("CCoc"), "g": [1, 2, 3, 4]})
    found = letters.eval.accuracy("a", "p", by="g", allow="label_codes", guard="quiet")
    assert found["accuracy"].sum() == 2
    declared = pl.DataFrame({"a": ["c", "c"], "p": ["C", "c"]}).cast(pl.Enum(["c", "C"]))
    assert scored(declared, metrics="accuracy")["accuracy"] == 0.5


SCORES = binary().select(a="actual", p="score")
PERCENT = SCORES.with_columns((P * 100).cast(int))
SLIPS = [
    ("label_codes", CODED.with_columns(P + 1), {"metrics": "mcc"}),
    ("label_codes", CODED.with_columns(p=1 - 2 * P), {"metrics": "f_score", "positive": 1}),
    ("label_codes", SPAM.with_columns(P.str.head(1)), {"metrics": "accuracy"}),
    ("label_codes", SPAM.with_columns(ACTUAL.clone().scatter(0, "spam")), {"metrics": "mcc"}),
    ("scores_as_labels", PERCENT, {"metrics": "accuracy"}),
    ("cutoff_scale", PERCENT, {"metrics": "sensitivity", "cutoff": 0.5}),
    ("cutoff_scale", SCORES, {"metrics": "sensitivity", "cutoff": 50}),
    (
        "misread_scores",
        SCORES.with_columns(confidence=pl.max_horizontal(P, 1 - P)),
        {"metrics": "brier"},
    ),
    (
        "label_codes",
        SPAM.with_columns(ACTUAL.clone().scatter(0, "spam"), p=pl.row_index() / -9),
        {"metrics": "roc_auc", "positive": "Spam"},
    ),
]
ADVISED = [
    ("cutoff_scale", SCORES.with_columns(P * 4), {"metrics": "sensitivity", "cutoff": 0.5}),
    ("below_chance", SCORES.with_columns(p=1 - P), {"metrics": "roc_auc"}),
    ("below_chance", SCORES.with_columns(-P, w=1e-9), {"metrics": "gini", "weight": "w"}),
    ("binary_actuals", SCORES.cast(float), {}),
    ("pooled_models", SCORES.with_columns(model=pl.row_index() % 2), {"metrics": "brier"}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "frame", "given"), SLIPS)
def test_a_slip_is_null_on_every_surface_unless_it_is_allowed(flag, frame, given):
    columns, name = ("a", "confidence" if "confidence" in frame else "p"), given["metrics"]
    own = {k: v for k, v in given.items() if k != "metrics"}
    summary = frame.eval.summarize(*columns, **given)
    for allow in (None, flag):
        row = scored(frame, *columns, **given, allow=allow)
        values = [
            row[name],
            frame.select(getattr(pe, name)(*columns, **own, allow=allow)).item(),
            frame.eval.interval(*columns, **given, allow=allow, guard="quiet")["estimate"].item(),
            summary.score(allow=allow, guard="quiet")[name].item(),
        ]
        assert flag in row["flags"]
        assert [value is None for value in values] == [allow is None] * 4
        gate = {"metric": name, "max": 1, "allow": row["flags"] if allow else [], **own}
        spec = {"actual": "a", "predicted": columns[1], "gate": [gate]}
        assert frame.eval.gate(spec).passed == summary.gate(spec).passed == bool(allow)
    with pytest.raises(SchemaError, match=flag):
        pe.schema(*columns, **given).validate(frame)


@pytest.mark.parametrize("case", [["id"], ["amount"], ["id", "amount"]])
def test_models_on_the_same_cases_are_not_pooled(case):
    once = binary().select(id=pl.row_index(), amount=pl.col("score") * 9, y="actual", p="score")
    long = pl.concat(once.with_columns(model=pl.lit(name)) for name in "abc")
    long = long.select("model", "y", "p", *case).sample(fraction=1, shuffle=True, seed=0)
    columns = ("amount" if "amount" in case else "y", "p")
    assert scored(long, *columns, metrics="mae") == {
        "n": 1200,
        "mae": None,
        "flags": ["pooled_models"],
    }
    assert scored(long, *columns, metrics="mae", allow="pooled_models")["mae"] > 0


def test_ranks_are_not_read_as_scores():
    rows = [(user, rank, rank <= 2) for user in range(50) for rank in range(1, 21)]
    frame = pl.DataFrame(rows, ["user", "p", "a"], orient="row")
    assert scored(frame, metrics="ndcg", per="user")["flags"] == ["misread_scores"]
    assert frame.eval.ndcg("a", -P, per="user").item() == 1
    assert frame.eval.ndcg("a", "p", per="user", allow="misread_scores").item() < 0.5


def test_queries_are_not_ranked_as_one_list():
    frame = binary().rename({"g": "query"})
    assert scored(frame, "actual", "score", metrics="ndcg")["flags"] == ["pooled_lists"]
    assert scored(frame, "actual", "score", metrics="precision_at")["flags"] == []


def test_one_scale_cannot_serve_both_scaled_errors():
    row = scored(binary(), "actual", "score", metrics=["mase", "rmsse"], scale="w")
    assert (row["mase"], row["rmsse"], row["flags"]) == (None, None, ["shared_scale"])


@pytest.mark.parametrize(("flag", "frame", "given"), ADVISED)
def test_advice_warns_and_fails_nothing(flag, frame, given):
    row = scored(frame, **given)
    assert row["flags"] == [flag] and None not in row.values()
    with pytest.warns(pe.GuardWarning, match=flag):
        assert frame.eval.validate("a", "p", **given).equals(frame)
    frame.eval.score("a", "p", allow=flag, guard="raise", **given)
    assert frame.eval.check("a", "p", **given).is_empty()
    assert set(frame.eval.check("a", "p", advice=True, **given)["flag"]) == {flag}
    if "metrics" in given:
        pe.schema("a", "p", **given).validate(frame)
        own = {k: v for k, v in given.items() if k != "metrics"}
        gate = {"metric": given["metrics"], "max": 1, **own}
        # To a gate, a model that is only a version is an ordinary column.
        is_said = flag != "pooled_models"
        with pytest.warns(pe.GuardWarning, match=flag) if is_said else nullcontext():
            assert frame.eval.gate({"actual": "a", "predicted": "p", "gate": [gate]})


def test_advice_changes_no_exit_status(run):
    ADVISED[-1][1].write_csv("a.csv")
    words = ["a.csv", "--actual", "a", "--predicted", "p"]
    assert "found nothing" in run("check", *words).stdout
    listed = run("check", *words, "--advice")
    assert listed.exit_code == 0 and "pooled_models" in listed.stdout
    assert "--by model" in run("score", *words).stderr
    assert run("score", *words, "--by", "model").stderr == ""


def test_whole_scores_get_the_metrics_of_scores():
    row = PERCENT.eval.score("a", "p", guard="quiet").row(0, named=True)
    assert row["roc_auc"] == pytest.approx(roc_auc_score(*PERCENT))


def clean_call(seed):
    random = np.random.default_rng(seed)
    n, classes = int(np.exp(random.uniform(1.5, 8))), int(random.choice([3, 5, 20, 200]))
    skill, normal = random.choice([0, 0.5, 1.5, 3]), random.normal(size=(2, n))
    event = (random.random(n) < random.choice([0.02, 0.2, 0.5])).astype(int)
    logit = normal[0] + skill * event - 1
    labels = random.choice(classes, (2, n), p=random.dirichlet(np.ones(classes)))
    labels[1] = np.where(random.random(n) < skill / 3.5, *labels)
    actual, predicted, given = [
        (normal[0], normal[0] * skill + normal[1], {}),
        (random.poisson(1.0, n) * 1.0, random.gamma(4, 0.25, n), {}),
        (event, 1 / (1 + np.exp(-logit)), {}),
        (event, 1 / (1 + np.exp(-logit)), {"cutoff": random.uniform(0.05, 0.95)}),
        (event, logit, {"cutoff": 0.5, "metrics": ["roc_auc", "mcc"]}),
        (event, (logit > 0).astype(int), {}),
        (*labels, {"metrics": ["accuracy", "macro_f_score"]}),
        (*np.char.add("class ", labels.astype(str)), {}),
    ][seed % 8]
    groups = random.integers(0, random.choice([1, 3, 30]), n)
    return pl.DataFrame({"a": actual, "p": predicted, "g": groups}), given


def awkward_clean_call(seed):
    """Honest data that looks a little like a slip."""
    random = np.random.default_rng(seed)
    n = int(np.exp(random.uniform(4, 9)))
    risk = 1 / (1 + np.exp(6 - 1.5 * random.normal(size=n)))
    rare = (random.random(n) < risk).astype(int)
    event = (random.random(n) < 0.3).astype(int)
    troponin = random.lognormal(-4 + 3 * event, 1.5).round(3)
    versions = {"model": np.sort(random.choice(["v1", "v2", "v3"], n)), "id": np.arange(n)}
    columns, given = [
        ({"a": rare, "p": risk}, {"cutoff": 0.5, "metrics": ["accuracy", "brier"]}),
        ({"a": rare, "p": rare * 0}, {"metrics": "accuracy"}),
        ({"a": event, "p": np.full(n, 0.3)}, {"cutoff": 0.5, "metrics": ["accuracy", "brier"]}),
        ({"a": event, "p": troponin}, {"cutoff": 0.04, "metrics": ["sensitivity", "roc_auc"]}),
        ({"a": event, "p": (event + 2 * random.random(n)) / 3, **versions}, {}),
    ][seed % 5]
    return pl.DataFrame(columns).with_columns(g=0), given


@pytest.mark.slow
def test_slips_and_advice_are_rare_on_clean_frames():
    calls = [*map(clean_call, range(750)), *map(awkward_clean_call, range(250))]
    nulled = advised = 0
    for frame, given in calls:
        given = {**given, "by": "g", "guard": "quiet"}
        found = frame.eval.score("a", "p", **given)
        raised = {name for names in found["flags"].to_list() for name in names}
        advised += any(flags.FLAGS[name].kind == "advice" for name in raised)
        if raised & flags.SLIPS:
            nulled += not found.equals(frame.eval.score("a", "p", allow=[*flags.SLIPS], **given))
    assert nulled <= 5 and advised <= 5


X, Y = 10**17 + 1, 10**17 + 2
LONG = {
    "text": (pl.Series([str(X), str(X), "5.0"]), pl.Series([X, Y, 5])),
    "Decimal": [pl.Series(v).cast(pl.Decimal(38, 2)) for v in ([X, X, 5], [X, Y, 5])],
    "short Decimal": (pl.Series([X, X, 5]).cast(pl.Decimal(18, 0)), pl.Series([X, Y, 5])),
    "Int128": [pl.Series(v, dtype=pl.Int128) for v in ([2**64, 2**64, 5], [2**64, 0, 5])],
    "UInt64": (pl.Series([2**64 - 1] * 2 + [5], dtype=pl.UInt64), pl.Series([-1, -1, 5])),
    "float": (pl.Series([2**60, 2**60 + 1, 5]), pl.Series([2.0**60, 2.0**60, 5])),
}


@pytest.mark.parametrize("kind", LONG)
def test_long_labels_are_compared_exactly(kind):
    frame = pl.DataFrame(dict(zip("ap", LONG[kind], strict=True)))
    right = pytest.approx((1 if kind == "UInt64" else 2) / 3)
    assert scored(frame, metrics="accuracy")["accuracy"] == right
    assert frame.select(pe.accuracy("a", "p")).item() == right
    assert frame.eval.summarize("a", "p", metrics="accuracy").score()["accuracy"][0] == right
    if kind != "float":
        first = int(frame["a"][0])
        assert scored(frame, metrics="accuracy", positive=first)["accuracy"] == right


DAYS = [date(2023, 1, 1) + timedelta(9 * i) for i in range(60)]
HOURS = ["11:00 AM", "12:00 PM", "01:00 PM", "02:00 PM"]
MISSORTED = [
    *([day.strftime(form) for day in DAYS] for form in ("%d.%m.%y", "%m%d%Y")),
    ["Nov", "Dec", "Jan", "Feb"],
    *(
        text.split(",")
        for text in ("3Q22,4Q22,1Q23", "Q3 FY22,Q4 FY22,Q1 FY23", "11-22,12-22,01-23")
    ),
    *(text.split(",") for text in ("30122022,31122022,01012023", "Summer 2022,Autumn 2022")),
    ["2024.8", "2024.9", "2024.10", "2024.11"],
    ["week 8", "week 9", "week 10", "week 11"],
    ["8", "9", "10", "11"],
]
IN_ORDER = [
    *(
        [day.strftime(form) for day in DAYS[38:42]]
        for form in ("%m/%d/%Y", "%d %b %Y", "%B %d, %Y")
    ),
    ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024"],
    [f"2024-01-01 {hour}" for hour in HOURS],
    ["2023Q3", "2023Q4", "2024Q1", "2024Q2"],
    ["2023-W51", "2023-W52", "2024-W01", "2024-W02"],
    ["20231230", "20231231", "20240101", "20240102"],
    ["alpha", "beta", "delta", "gamma"],
    ["01/15/2023", "01/30/2023", "02/14/2023", "03/01/2023"],
    ["2024-1-9", "2024-1-10", "2024-2-1", "2024-10-1"],
    [f"2023-10-29T02:{t}:00" for t in ("00+02", "30+02", "00+01", "30+01")],
]


def series_over(times):
    frame = pl.DataFrame({"t": times}).with_columns(y=pl.row_index() * 1.0)
    return frame.with_columns(p=pl.col("y") + 1, q=pl.col("y") * 2).reverse()


@pytest.mark.parametrize("times", MISSORTED, ids=lambda times: times[0])
def test_text_that_does_not_sort_by_time_is_refused(times):
    frame = series_over(times)
    calls = [
        lambda: frame.eval.split(order_by="t"),
        lambda: frame.lazy().eval.folds(2, order_by="t").collect(),
        lambda: frame.with_columns(split=pl.lit("train")).eval.check_split(order_by="t"),
        lambda: frame.cast({"t": pl.Categorical}).eval.mase("y", "p", order_by="t"),
        lambda: frame.select(pe.rmsse("y", "p", order_by="t")),
        lambda: frame.eval.compare("y", ["p", "q"], order_by="t"),
    ]
    for call in calls:
        with pytest.raises(pe.InputError, match=r"does not sort by time.*date_format"):
            call()


@pytest.mark.parametrize("times", IN_ORDER, ids=lambda times: times[0])
def test_other_text_is_taken_in_time_order(times, run):
    frame = series_over(times)
    assert frame.eval.mase("y", "p", order_by="t").item() == 1
    assert frame.eval.kfold(4, order_by="t")["fold"].to_list() == [3, 2, 1, 0]
    frame.write_csv("a.csv")
    words = "score a.csv --actual y --predicted p --metric mase --option order_by=t"
    assert "1.0000" in run(*words.split()).stdout


def test_repeated_ids_in_a_wide_frame():
    once = binary().with_columns(id=pl.row_index(), other=pl.col("score") + pl.col("w"))
    twice = pl.concat(once.with_columns(copy=i) for i in (0, 1))

    def board(frame, **given):
        return frame.eval.compare("actual", ["score", "other"], guard="quiet", **given)

    for few in (400, 25):
        rows = twice.filter(pl.col("id") < few)
        expected = board(rows, cluster="id")["p_value", "unit"]
        assert board(rows)["p_value", "unit"].equals(expected)
        assert board(rows, id="id")["p_value", "unit"].equals(expected)
    for given in ({"by": "copy"}, {"fold": "copy"}, {"cluster": "id"}, {"order_by": "copy"}):
        assert "found_unit" not in board(twice, id="id", **given)["flags"][0]


@pytest.mark.parametrize("classes", [3, 12, 150])
@pytest.mark.parametrize("digits", [2, 3])
@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_rounded_probabilities_are_accepted(classes, digits, dtype):
    exact = np.random.default_rng(0).dirichlet(np.ones(classes), 300)
    frame = pl.DataFrame(exact.round(digits)).cast(dtype)
    mapping, labelled = dict(enumerate(frame.columns)), {"a": exact.round(digits).argmax(1)}
    assert scored(frame.with_columns(**labelled), "a", mapping, metrics="accuracy")["accuracy"] == 1
    scaled = pl.DataFrame(exact * 0.98).with_columns(**labelled)
    assert scored(scaled, "a", mapping, metrics="brier")["flags"] == ["not_probabilities"]


def test_the_partial_area_of_all_pairs():
    random = np.random.default_rng(0)
    y, p = random.choice(3, 300, p=[0.6, 0.3, 0.1]), random.dirichlet(np.ones(3), 300)
    pairs = [
        roc_auc_score(y[both] == i, p[both, i], max_fpr=0.3)
        for i, j in permutations(range(3), 2)
        for both in [(y == i) | (y == j)]
    ]
    frame = pl.DataFrame(p)
    found = frame.with_columns(y=y).eval.roc_auc(
        "y", dict(enumerate(frame.columns)), average="hand_till", max_fpr=0.3
    )
    assert found.item() == pytest.approx(np.mean(pairs), abs=1e-12)


@pytest.mark.parametrize("weight", [5e-324, 1e-320, 1e-200, 1e200, 1e307])
def test_extreme_weights_give_the_value_or_null(weight):
    names = "ks average_precision roc_auc balanced_accuracy accuracy f_score mcc brier rmse r2"
    given = {"metrics": names.split(), "weight": "w", "cutoff": 0.4, "guard": "quiet"}
    right, found = (
        SCORES.with_columns(w=w).eval.interval("a", "p", **given) for w in (1.0, weight)
    )
    if 1e-295 < weight < 1e295:
        assert found["estimate"].to_list() == pytest.approx(right["estimate"].to_list())
        pairs = zip(found["lower"], right["lower"], strict=True)
        assert all(a is None or a == pytest.approx(b, abs=0.01) for a, b in pairs)
    else:
        assert found["estimate"].count() == 0 and "out_of_domain" in found["flags"][0]


@pytest.mark.slow
def test_the_advice_of_a_message_can_be_followed():
    frame = pl.DataFrame({"a": [0, 1, 2, 2], "p": [0, 2, 2, 1]})
    for name in pe.catalog().filter(kind="labels")["name"]:
        metric = pe.metric(name, **({"threshold": 0.5} if name == "net_benefit" else {}))
        found = frame.eval.check("a", "p", metrics=metric).filter(flag="not_binary")
        for message in found["message"]:
            fixes = [{"positive": 2}] + [{"average": "macro"}] * ("average" in message)
            assert all(scored(frame, metrics=metric, **fix)[name] is not None for fix in fixes)
    right = f1_score(*frame, average="macro")
    assert scored(frame, metrics="macro_f_score")["macro_f_score"] == pytest.approx(right)
    spec = {"actual": "a", "predicted": "p", "gate": [{"metric": "macro_f_score", "min": 0.1}]}
    assert frame.eval.gate(spec).table["estimate"][0] == pytest.approx(right)


@pytest.mark.parametrize("given", [{"by": "g"}, {"by": "g", "per": "w"}])
def test_an_empty_batch_has_no_rows_with_groups_too(given):
    empty, given = binary().clear(), {"metrics": "mae", **given}
    for frame in (empty, empty.lazy()):
        found = frame.eval.check("actual", "score", **given).lazy().collect()
        assert found.select("g", "flag").rows() == [(None, "no_rows")]
        with pytest.raises(pe.GuardError, match="no_rows"):
            frame.eval.validate("actual", "score", **given).lazy().collect()
        with pytest.raises(pe.GuardError, match="no_rows"):
            frame.eval.score("actual", "score", guard="raise", **given).lazy().collect()
    with pytest.raises(SchemaError, match="no_rows"):
        pe.schema("actual", "score", metrics="mae", by="g").validate(empty)


def test_a_schema_remembers_no_pass(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,p\n4,3\n")
    rows, schema = pl.scan_csv(path), pe.schema("a", "p", metrics="mape")
    with config_context(validation_depth=ValidationDepth.SCHEMA_AND_DATA):
        schema.validate(rows)
        path.write_text("a,p\n0,3\n")
        with pytest.raises(SchemaError, match="zero_actuals"):
            schema.validate(rows)


def test_a_stray_spelling_hides_no_other_and_is_advised_beside_scores():
    frame = pl.DataFrame(
        {"a": ["spam"] * 9 + ["ham"] * 9 + ["Ham"], "p": ["Spam"] * 9 + ["ham"] * 10}
    )
    assert "mismatched_labels" in scored(frame, metrics="accuracy")["flags"]
    frame = frame.with_columns(p=pl.row_index() / 19)
    assert "label_codes" in scored(frame, metrics="roc_auc", positive="ham")["flags"]
