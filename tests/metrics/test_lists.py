"""Ranked lists: a row for each item, or for each query."""

from itertools import permutations

import numpy as np
import polars as pl
import pytest
import pytrec_eval
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import polars_eval as pe

TREC = {
    "ndcg": "ndcg_cut_5",
    "recall_at": "recall_5",
    "hit_rate": "success_5",
    "average_precision_at": "map_cut_5",
    "precision_at": "P_5",
}
METRICS = [*TREC, "reciprocal_rank"]


def run_and_judgments(queries=60, seed=0):
    rng = np.random.default_rng(seed)
    run = [
        (f"q{q}", f"d{d}", rng.random()) for q in range(queries) for d in rng.permutation(30)[:12]
    ]
    judged = [
        (f"q{q}", f"d{d}", i % 4 or i == 0)
        for q in range(queries)
        for i, d in enumerate(rng.permutation(30)[:9])
    ]
    return (
        pl.DataFrame(run, {"query": str, "doc": str, "score": float}, orient="row"),
        pl.DataFrame(
            [(q, d, int(g)) for q, d, g in judged],
            {"query": str, "doc": str, "grade": int},
            orient="row",
        ),
    )


RUN, JUDGED = run_and_judgments()
JOINED = RUN.join(JUDGED, ["query", "doc"], "full", coalesce=True)


def nested(frame):
    return {query: dict(own[:, 1:].rows()) for (query,), own in frame.group_by("query")}


def test_a_full_join_agrees_with_trec_eval():
    whole = {"ndcg": "ndcg", "average_precision_at": "map", "reciprocal_rank": "recip_rank"}
    theirs = pytrec_eval.RelevanceEvaluator(
        nested(JUDGED), {*TREC.values(), *whole.values()}
    ).evaluate(nested(RUN))
    for names, options in [(TREC, {"top": 5}), (whole, {})]:
        found = JOINED.eval.score(
            "grade", "score", metrics=list(names), by="query", missing="unranked", **options
        )
        for row in found.iter_rows(named=True):
            expected = [theirs[row["query"]][name] for name in names.values()]
            assert [row[name] for name in names] == pytest.approx(expected, abs=1e-12)


def test_a_query_that_the_run_lacks_scores_0():
    lacking = JOINED.with_columns(score=pl.when(pl.col("query") != "q0").then("score"))
    found = lacking.eval.score(
        "grade", "score", metrics=METRICS, top=5, by="query", missing="unranked"
    )
    assert found.filter(query="q0")[METRICS].row(0) == (0,) * 6


def untied(grades, top):
    hits = np.array(grades[:top]) > 0
    places, relevant = np.flatnonzero(hits) + 1, np.count_nonzero(grades)
    gains = [
        (2.0 ** np.array(each[:top]) - 1) @ (1 / np.log2(np.arange(len(hits)) + 2))
        for each in (grades, sorted(grades)[::-1])
    ]
    precisions = np.arange(1, len(places) + 1) / places
    first = 1 / places[0] if len(places) else 0
    return (
        gains[0] / gains[1],
        hits.sum() / relevant,
        hits.any(),
        precisions.sum() / relevant,
        hits.sum() / top,
        first,
    )


@pytest.mark.parametrize("seed", range(25))
def test_ties_give_the_mean_over_all_orders(seed):
    rng = np.random.default_rng(seed)
    grades, scores, top = (
        [1, *rng.choice([0, 0, 1, 3], 5)],
        rng.integers(0, 3, 6),
        int(rng.integers(1, 8)),
    )
    orders = [o for o in permutations(range(6)) if (np.diff(scores[list(o)]) <= 0).all()]
    expected = np.mean([untied([grades[i] for i in order], top) for order in orders], 0)
    metrics = [pe.metric("ndcg", gain="exponential"), *METRICS[1:]]
    found = pl.DataFrame({"y": grades, "s": scores}, strict=False).eval.score(
        "y", "s", metrics=metrics, top=top, missing="unranked"
    )
    assert found[METRICS].row(0) == pytest.approx(expected, abs=1e-12)


def test_a_constant_score_gains_nothing_however_many_tie():
    frame = pl.DataFrame({"y": [1, 0], "s": 0.0})
    for n in (10, 10**5, 10**10):
        weighted = frame.with_columns(w=pl.Series([1, n - 1]))
        found = weighted.eval.score(
            "y", "s", metrics=["reciprocal_rank", "average_precision_at"], weight="w"
        )
        harmonic = (1 / np.arange(1, n + 1)).sum() if n < 10**6 else np.log(n) + np.euler_gamma
        assert found.row(0)[1:3] == pytest.approx((harmonic / n,) * 2, rel=1e-6)


def test_a_list_without_a_relevant_item_is_a_miss():
    frame = pl.DataFrame({"q": [0, 0, 1, 1, 2, 2], "y": [1, 0, 0, 0, 0, 0], "s": [2, 1] * 3})
    found = frame.eval.score(
        "y", "s", metrics=["precision_at", "hit_rate", "reciprocal_rank"], top=1, per="q"
    )
    assert found.row(0) == (3, *[pytest.approx(1 / 3)] * 3, [])
    with pytest.warns(pe.GuardWarning, match="pass top=1"):
        frame.eval.precision_at("y", "s", top=1.0)


def test_ndcg_of_one_list_agrees_with_scikit_learn():
    rows = JOINED.drop_nulls().select("grade", pl.col("score").round(1))
    expected = sk.ndcg_score([rows["grade"]], [rows["score"]], k=40)
    assert rows.eval.ndcg("grade", "score", top=40).item() == pytest.approx(expected, rel=1e-12)


LISTS = (
    JOINED.sort("score", descending=True)
    .group_by("query")
    .agg(
        liked=pl.col("doc").filter(pl.col("grade") > 0),
        offered=pl.col("doc").filter(pl.col("score").is_not_null()),
    )
    .sort("query")
)


@pytest.mark.parametrize(
    "dtype",
    [pl.List(pl.String), pl.List(pl.Categorical), pl.List(pl.UInt8), pl.Array(pl.Int64, 12)],
)
def test_list_columns_agree_with_rows(dtype):
    lists = LISTS
    if dtype.inner.is_integer():
        lists = lists.with_columns(
            pl.col("liked", "offered").list.eval(pl.element().str.slice(1).cast(int))
        )
    lists = pl.concat([lists[:9], lists[9:]]).cast({"offered": dtype})
    rows, given = (
        JOINED.with_columns(pl.col("grade") > 0),
        {"metrics": METRICS, "top": 5, "guard": "quiet"},
    )
    expected = rows.eval.interval("grade", "score", per="query", missing="unranked", **given)
    assert_frame_equal(
        lists.eval.interval("liked", "offered", **given).drop("unit"), expected.drop("unit")
    )


def test_odd_lists_are_flagged():
    liked = [[1, 2], [1, 2, 2], [], None, [1], [1]]
    frame = pl.DataFrame(
        {"liked": liked, "offered": [[1, 1, 2], [1], [1], [1], [None, 1], []]}
    ).with_row_index()
    found = frame.eval.score(
        "liked", "offered", metrics="recall_at", top=2, by="index", guard="quiet"
    )
    assert found.select("recall_at", pl.col("flags").list.join(" ")).rows() == [
        (0.5, "repeated_items"),
        (0.5, "repeated_items"),
        (None, "undefined_units zero_denominator"),
        (None, "missing_values"),
        (None, "out_of_domain"),
        (0, ""),
    ]
    with pytest.warns(pe.GuardWarning, match="(?s)nothing relevant in 1 row.*never judged"):
        assert frame[:4].eval.recall_at("liked", "offered", top=2, missing="unranked").item() == 0.5


def test_rankers_are_compared_and_gated():
    better = JOINED.with_columns(new=pl.col("score") + pl.col("grade").fill_null(0))
    given = {"per": "query", "missing": "unranked"}
    board = better.eval.compare(
        "grade", ["score", "new"], metric="reciprocal_rank", guard="quiet", **given
    )
    assert board.select("model", "tied_with_best").rows() == [("new", True), ("score", False)]
    spec = {"actual": "grade", "predicted": "score", **given}
    spec["gate"] = [{"metric": "ndcg", "top": 5, "max_worsening": 0}]
    assert not JOINED.eval.gate(spec, baseline=better.with_columns(score="new").eval.baseline(spec))
    spec = {
        "actual": "liked",
        "predicted": "offered",
        "gate": [{"metric": "hit_rate", "min": 0.99, "top": 1}],
    }
    assert_frame_equal(
        LISTS.eval.summarize(spec=spec).gate(spec).table, LISTS.eval.gate(spec).table
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: JOINED.eval.recall_at("grade", "score", top=0.5), "top"),
        (lambda: JOINED.eval.roc_auc("grade", "score", missing="unranked"), "ranked lists"),
        (lambda: LISTS.eval.ndcg("query", "offered"), "Give both as lists"),
        (lambda: LISTS.eval.ndcg("liked", pl.lit([1])), "no item could match"),
        (lambda: LISTS.eval.ndcg("liked", pl.lit([0.5])), "not their scores"),
        (lambda: LISTS.eval.score("liked", "offered"), "For recommendations"),
    ],
)
def test_what_cannot_be_ranked_is_refused(call, cause):
    with pytest.raises(pe.InputError, match=cause):
        call()


def test_a_run_gains_nothing_by_returning_less():
    frame = pl.DataFrame({"grade": [1, 1, 0, 1], "run": [4, 3, None, None]})
    assert frame.eval.precision_at("grade", "run", top=4, missing="unranked").item() == 0.5


def test_fractional_weights_of_items_get_advice():
    frame = pl.DataFrame({"grade": [0, 0, 1], "run": [3, 2, 1], "w": 0.5})
    with pytest.warns(pe.GuardWarning, match="per_weight"):
        frame.eval.hit_rate("grade", "run", top=2, weight="w")


def test_a_short_list_gains_no_precision():
    rows = pl.DataFrame({"query": range(5), "y": True, "s": 1.0})
    assert rows.eval.precision_at("y", "s", top=10, per="query").item() == pytest.approx(0.1)


def test_a_query_that_was_never_judged_is_left_out():
    grades = {"judged": [1, 0], "nothing relevant": [0, None], "unjudged": [None, None]}
    rows = pl.DataFrame({"query": list(grades), "grade": list(grades.values())})
    rows = rows.with_columns(score=[2.0, 1.0]).explode("grade", "score")
    given = {"metrics": ["reciprocal_rank", "precision_at"], "top": 2, "missing": "unranked"}
    with pytest.warns(pe.GuardWarning, match="1 unit"):
        found = rows.eval.score("grade", "score", per="query", **given)
    assert found.row(0) == (2, 0.5, 0.25, ["undefined_units"])
    each = rows.eval.score("grade", "score", by="query", guard="quiet", **given)
    assert each["flags"].to_list() == [[], [], ["unjudged"]]
    users = pl.DataFrame({"liked": [[1], [], None], "offered": [[1, 2]] * 3})
    found = users.eval.score("liked", "offered", guard="quiet", **given)
    assert found.row(0) == (2, 0.5, 0.25, ["undefined_units"])


def test_a_negative_grade_is_not_relevant():
    rows = pl.DataFrame({"grade": [0, 1, -2], "score": [3.0, 2.0, 1.0]})
    assert rows.eval.reciprocal_rank("grade", "score").item() == 0.5
    assert rows.eval.ndcg("grade", "score").item() == pytest.approx(1 / np.log2(3))


def test_a_run_that_finds_nothing_scores_0_where_another_finds_something():
    rows = [
        (model, query, int(rank == 0 and (model == "good" or query < 30)), -rank / 2)
        for model in ("good", "gives up")
        for query in range(60)
        for rank in range(3)
    ]
    frame = pl.DataFrame(rows, ["model", "query", "grade", "score"], orient="row")
    board = frame.eval.compare("grade", "score", metric="ndcg", per="query", guard="quiet")
    assert board["model", "estimate", "n"].rows() == [("good", 1.0, 60), ("gives up", 0.5, 60)]
    assert frame.eval.ndcg("grade", "score", per="query", by="model")["ndcg"].to_list() == [0.5, 1]


def test_an_item_that_comes_twice_is_refused():
    rows = pl.DataFrame({"query": 1, "doc": ["a", "a"], "y": 1, "one": 1.0, "two": 2.0})
    with pytest.raises(pe.InputError, match="repeat an item"):
        rows.eval.compare("y", ["one", "two"], metric="ndcg", per="query", id="doc")
