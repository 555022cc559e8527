"""Many labels a row, and what was missing for many classes."""

import json

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import polars_eval as pe

NAMES = ["low", "mid", "high", "top"]
ORDER = pl.Enum(NAMES)
RNG = np.random.default_rng(0)
HAS = RNG.random((400, 4)) < [0.5, 0.3, 0.2, 0.1]
SCORES = (0.3 * HAS + 0.7 * RNG.random((400, 4))).round(1)
CALLED, WEIGHTS = SCORES >= 0.6, RNG.random(400)
MAPPING = {name: name for name in NAMES}
AVERAGES = ["micro", "macro", "weighted", "samples"]


def listed(indicators):
    return [[name for name, has in zip(NAMES, row, strict=True) if has] for row in indicators]


FRAME = pl.DataFrame(SCORES, NAMES).with_columns(
    tags=pl.Series(listed(HAS)), called=pl.Series(listed(CALLED)), w=WEIGHTS
)
PEERS = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f_score": sk.f1_score,
    "jaccard": sk.jaccard_score,
}


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize(
    "predicted", [{"predicted": "called"}, {"predicted": MAPPING, "cutoff": 0.6}]
)
def test_label_metrics_agree_with_scikit_learn(average, predicted):
    expected = {
        k: peer(HAS, CALLED, average=average, sample_weight=WEIGHTS, zero_division=0)
        for k, peer in PEERS.items()
    }
    expected["accuracy"] = sk.accuracy_score(HAS, CALLED, sample_weight=WEIGHTS)
    expected["hamming_loss"] = sk.hamming_loss(HAS, CALLED, sample_weight=WEIGHTS)
    found = FRAME.eval.score(
        "tags", **predicted, metrics=list(expected), average=average, weight="w", guard="quiet"
    )
    assert found[list(expected)].row(0, named=True) == pytest.approx(expected, rel=1e-12)
    assert found["flags"].to_list() == [["absent_class"] * (average == "samples")]


@pytest.mark.parametrize("average", AVERAGES)
def test_scores_agree_with_scikit_learn(average):
    kept = HAS.any(1) & ~HAS.all(1) if average == "samples" else np.ones(400, bool)
    found = FRAME.filter(kept).eval.score("tags", MAPPING, average=average, weight="w")
    peers = sk.roc_auc_score, sk.average_precision_score
    expected = [
        peer(HAS[kept], SCORES[kept], average=average, sample_weight=WEIGHTS[kept])
        for peer in peers
    ]
    assert found["roc_auc", "average_precision"].row(0) == pytest.approx(expected, rel=1e-12)


def test_one_label_and_whole_numbers():
    numbers = FRAME.with_columns(pl.col("tags", "called").cast(pl.List(ORDER)).to_physical())
    found = numbers.eval.f_score("tags", "called", positive=2).item()
    assert found == pytest.approx(sk.f1_score(HAS[:, 2], CALLED[:, 2]))
    found = numbers.eval.roc_auc("tags", dict(enumerate(NAMES)), positive=2).item()
    assert found == pytest.approx(sk.roc_auc_score(HAS[:, 2], SCORES[:, 2]))


def test_an_enum_says_how_many_labels_there_are():
    wider = FRAME.cast({"tags": pl.List(pl.Enum([*NAMES, "unused"]))})
    assert wider.eval.hamming_loss("tags", "called").item() == pytest.approx(
        (HAS != CALLED).sum() / 2000
    )


@pytest.mark.parametrize("average", AVERAGES)
def test_the_interval_is_near_the_bootstraps(average):
    given = {"metrics": "f_score", "average": average, "guard": "quiet"}
    found = [
        FRAME.eval.interval("tags", "called", method=m, **given)["lower", "upper"].row(0)
        for m in ("influence", "bootstrap")
    ]
    assert found[0] == pytest.approx(found[1], abs=0.008)


def test_exact_matches_get_mcnemars_test():
    frame = FRAME.with_columns(perfect="tags")
    board = frame.eval.compare("tags", ["called", "perfect"], metric="accuracy", guard="quiet")
    assert board.select("model", "method", "tied_with_best").rows() == [
        ("perfect", "mcnemar", True),
        ("called", "mcnemar", False),
    ]


def test_class_report_of_lists():
    metrics = ["f_score", "roc_auc"]
    report = FRAME.cast({"tags": pl.List(ORDER)}).eval.class_report(
        "tags", MAPPING, cutoff=0.6, metrics=metrics
    )
    assert report["class", "support"].rows() == list(zip(NAMES, HAS.sum(0), strict=True))
    assert report["f_score"].to_list() == pytest.approx(sk.f1_score(HAS, CALLED, average=None))
    assert report["roc_auc"].to_list() == pytest.approx(sk.roc_auc_score(HAS, SCORES, average=None))
    assert FRAME.eval.class_report("tags", "called")["class"].to_list() == sorted(NAMES)


SHARES = RNG.dirichlet([1] * 4, 400)
CLASS = np.array([RNG.choice(4, p=row) for row in SHARES])
CLASSES = pl.DataFrame(SHARES, NAMES).with_columns(
    y=pl.Series(NAMES, dtype=ORDER)[CLASS], guess=pl.Series(NAMES)[SHARES.argmax(1)], w=WEIGHTS
)


def test_top_k_accuracy():
    logits = {name: pl.col(name).log() for name in NAMES}
    for top in (1, 2, 3):
        found = CLASSES.eval.top_k_accuracy("y", logits, top=top, weight="w").item()
        assert found == pytest.approx(
            sk.top_k_accuracy_score(CLASS, SHARES, k=top, sample_weight=WEIGHTS)
        )
    assert CLASSES.eval.top_k_accuracy("y", dict.fromkeys(NAMES, "w"), top=3).item() == 0.75


def test_class_report_ranks_each_class():
    report = (
        CLASSES.lazy()
        .eval.class_report(
            "y", MAPPING, metrics=["average_precision", "precision", "roc_auc"], weight="w"
        )
        .collect()
    )
    assert report.columns == [
        "class",
        "support",
        "average_precision",
        "precision",
        "roc_auc",
        "flags",
    ]
    for name, peer in {
        "roc_auc": sk.roc_auc_score,
        "average_precision": sk.average_precision_score,
    }.items():
        assert report[name].to_list() == pytest.approx(
            peer(np.eye(4)[CLASS], SHARES, average=None, sample_weight=WEIGHTS)
        )


def test_a_matrix_of_costs(tmp_path):
    prices = np.abs(np.subtract.outer(range(4), range(4))) * [1, 2, 3, 4]
    costs = {
        a: {p: prices[i, j] for j, p in enumerate(NAMES) if i != j} for i, a in enumerate(NAMES)
    }
    expected = pytest.approx((sk.confusion_matrix(CLASS, SHARES.argmax(1)) * prices).sum() / 400)
    assert CLASSES.eval.cost("y", "guess", costs=costs).item() == expected
    CLASSES.eval.summarize("y", MAPPING, metrics="cost", costs=costs).save(path := tmp_path / "s")
    ours = CLASSES.eval.interval("y", "guess", metrics="cost", costs=costs, cluster="w")
    assert pe.load_summary(path).interval()["estimate", "upper"].row(0) == (
        expected,
        pytest.approx(ours["upper"][0], rel=0.02),
    )
    spec = {
        "actual": "y",
        "predicted": "guess",
        "gate": [{"metric": "cost", "costs": costs, "max": 9}],
    }
    assert CLASSES.eval.gate(spec).table["estimate"][0] == expected
    with pytest.warns(pe.GuardWarning, match="has no price for"):
        assert CLASSES.eval.cost("y", "guess", costs={"low": costs["low"]}).item() is None


@pytest.mark.parametrize("predicted", ["guess", pl.col("guess").cast(ORDER), MAPPING])
def test_an_enums_order_is_kept(predicted):
    matrix = CLASSES.eval.confusion_matrix("y", predicted)
    assert matrix["predicted"][:4].to_list() == matrix["actual"][::4].to_list() == NAMES
    assert CLASSES.eval.class_report("y", predicted)["class"].to_list() == NAMES
    drawn = json.loads(CLASSES.eval.plot.confusion("y", predicted).to_json())
    assert drawn["layer"][0]["encoding"]["x"]["scale"]["domain"] == NAMES


def test_an_enums_order_is_kept_among_the_curves():
    backwards = {name: name for name in NAMES[::-1]}
    assert (
        CLASSES.eval.roc_curve("y", backwards)["class"].unique(maintain_order=True).to_list()
        == NAMES
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: FRAME.eval.f_score("tags", "called"), "Pass average"),
        (lambda: FRAME.eval.mcc("tags", "called"), "takes one label a row"),
        (lambda: FRAME.eval.specificity("tags", "called", average="samples"), "number of labels"),
        (lambda: FRAME.eval.accuracy("tags", MAPPING), "with a cutoff"),
        (lambda: FRAME.eval.log_loss("tags", MAPPING), "with roc_auc"),
        (lambda: FRAME.eval.confusion_matrix("tags", "called"), "use class_report"),
        (lambda: CLASSES.eval.f_score("y", "guess", average="samples"), "for lists of labels"),
        (lambda: CLASSES.eval.class_report("y", "guess", metrics="roc_auc"), "score for each"),
    ],
)
def test_what_cannot_be_scored_is_refused(call, cause):
    with pytest.raises(pe.InputError, match=cause):
        call()


@pytest.mark.parametrize(
    ("actual", "predicted", "given", "flag"),
    [
        (
            [["x"], ["y"]],
            [["y"], ["x"]],
            {"metrics": "accuracy", "positive": "X"},
            "unknown_positive",
        ),
        ([[1, 0], [0, 1]], [[0, 1], [1, 0]], {"metrics": "accuracy"}, "out_of_domain"),
        (
            [["Cat"], ["dog"]],
            [["cat"], ["dog"]],
            {"metrics": "f_score", "average": "micro"},
            "mismatched_labels",
        ),
        ([["x"], ["x"]], [["x"], ["new"]], {"metrics": "hamming_loss"}, "absent_class"),
    ],
)
def test_slips_in_lists_of_labels_are_flagged(actual, predicted, given, flag):
    frame = pl.DataFrame({"a": actual * 5, "p": predicted * 5})
    assert frame.eval.score("a", "p", guard="quiet", **given)["flags"].to_list() == [[flag]]


def test_a_label_beyond_the_enum_has_no_hamming_loss():
    frame = pl.DataFrame({"a": [["x"]], "p": [["y"]]}).cast({"a": pl.List(pl.Enum(["x"]))})
    with pytest.warns(pe.GuardWarning, match="the Enum of actual lacks"):
        assert frame.eval.hamming_loss("a", "p").item() is None


def test_each_labels_auc_needs_no_cutoff():
    frame = pl.DataFrame({"a": [["x"], ["y"]], "x": [0.9, 0.1], "y": [0.9, 0.1]})
    report = frame.eval.class_report("a", {"x": "x", "y": "y"}, metrics="roc_auc")
    assert report["class", "support", "roc_auc"].rows() == [("x", 1, 1), ("y", 1, 0)]


def test_the_models_of_a_call_share_the_labels_of_hamming_loss():
    wide = pl.DataFrame(
        {"y": [["a"], ["b"]], "fair": [["a"], ["a"]], "junk": [["a", "c"], ["a", "d"]]}
    )
    long = wide.unpivot(index="y", variable_name="model")
    assert wide.eval.hamming_loss("y", ["fair", "junk"]).rows() == [("fair", 0.25), ("junk", 0.5)]
    assert long.eval.hamming_loss("y", "value", by="model").rows() == [
        ("fair", 0.25),
        ("junk", 0.5),
    ]
