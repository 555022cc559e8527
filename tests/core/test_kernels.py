"""The compiled code on the input that buffers get wrong: sliced, chunked, empty, with nulls."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn import metrics as sk

import polars_eval as pe
from polars_eval.core import plugin

SIZES = [0, 1, 2, 7, 64, 513, 3000]
SCORE_TYPES = [pl.Float64, pl.Float32, pl.Int8, pl.UInt64, pl.Int32]
EXTREMES = [0.0, -0.0, 5e-324, -5e-324, 1e308, -1e308, np.inf, -np.inf, np.nan]


def tangled(seed):
    """A frame in ragged slices, and the same rows in fresh buffers."""
    rng = np.random.default_rng(seed)
    n = SIZES[seed % len(SIZES)] + 20
    score = np.where(rng.random(n) < 0.1, rng.choice(EXTREMES, n), rng.normal(size=n) * 30)
    frame = pl.DataFrame(
        {
            "y": rng.random(n) < 0.4,
            "s": pl.Series(score).cast(SCORE_TYPES[seed % len(SCORE_TYPES)], strict=False),
            "w": rng.integers(0, 4, n),
            "g": pl.Series(rng.choice(["", "a", "a long name of a group"][: 2 + seed % 2], n)),
            "k": rng.choice([-(2**63), 0, 2**63 - 1] if seed % 3 else [1, 2], n),
            "c": rng.integers(0, 3, n),
        }
    )
    frame = frame.select(pl.when(pl.Series(rng.random(n) > 0.05)).then(c) for c in frame.columns)
    cuts = np.sort([11, n - 9, *rng.integers(11, n - 8, 5)])
    pieces = pl.concat([frame[a:b] for a, b in pairwise(cuts)], rechunk=False)
    return pieces, pl.DataFrame(pieces.to_dict(as_series=False), pieces.schema)


def everything(frame, weight):
    e, shared = frame.eval, {"missing": "drop", "weight": weight}
    quiet = {**shared, "by": ["g", "k"], "guard": "quiet"}
    yield e.score("y", "s", metrics=["roc_auc", "average_precision", "ks", "lift"], **quiet)
    yield e.score("c", "s", metrics=["median_absolute_error", "ndcg"], **quiet)
    yield e.score("c", "w", metrics=["mcc"], **quiet)
    yield frame.select(pe.roc_auc("y", "s", **shared).over("g"))
    yield e.roc_curve("y", "s", **quiet)
    yield e.pr_curve("y", "s", max_points=5, **quiet)
    yield e.interval("y", "s", metrics=["roc_auc", "ks"], resamples=100, guard="quiet", **shared)
    yield e.summarize("y", "s", metrics="ks", by="g", resolution=2, **shared).score(
        by=[], guard="quiet"
    )
    yield e.split(stratify=["g", "y"]).select("split")
    yield e.split(key=["g", "s"]).select("split")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(35))
def test_slices_and_chunks_change_nothing(seed):
    pieces, fresh = tangled(seed)
    weight = "w" if seed % 4 < 2 else None
    for left, right in zip(everything(pieces, weight), everything(fresh, weight), strict=True):
        assert_frame_equal(left, right, rel_tol=1e-12)
    clean = fresh.drop_nulls(["y", "s", *filter(None, [weight])]).filter(
        pl.col("s").cast(float).is_not_nan()
    )
    found = pieces.eval.roc_auc("y", "s", missing="drop", weight=weight, guard="quiet").item()
    if found is not None:
        ranks, weights = clean["s"].rank("dense"), clean[weight] if weight else None
        assert found == pytest.approx(sk.roc_auc_score(clean["y"], ranks, sample_weight=weights))


@pytest.mark.parametrize(
    "shape", ["smooth", "ties", "constant", "crowded", "sorted", "falling", "steps", "signed"]
)
@pytest.mark.parametrize("groups", [1, 3, 5000])
def test_large_groups_sort_rightly(shape, groups):
    rng = np.random.default_rng(1)
    y = rng.random(300_000) < 0.3
    z = rng.normal(size=len(y)) + y
    score = {
        "smooth": np.exp(z),
        "ties": z.round(1),
        "constant": z * 0,
        "crowded": 1 + z * 1e-13,
        "sorted": np.sort(z),
        "falling": np.sort(z)[::-1],
        "steps": np.sort(z.round(2))[::-1],
        "signed": z,
    }[shape]
    frame = pl.DataFrame({"y": y, "s": score, "g": rng.integers(0, groups, len(y))})
    positives = pl.col("y").sum().cast(float)
    wins = pl.col("s").rank().filter("y").sum() - positives * (positives + 1) / 2
    expected = frame.group_by("g").agg(roc_auc=wins / positives / (pl.len() - positives)).sort("g")
    for weight in (None, pl.lit(2.0)):
        assert_frame_equal(
            frame.eval.roc_auc("y", "s", by="g", weight=weight), expected, rel_tol=1e-12
        )


@pytest.mark.parametrize(
    ("kernel", "inputs", "options"),
    [
        (
            "ranks",
            ["t", "x"],
            {"measures": [], "layout": {"mode": {"mode": "keys", "keys": 0}, "weighted": False}},
        ),
        (
            "ranks",
            ["x"],
            {"measures": [], "layout": {"mode": {"mode": "keys", "keys": 3}, "weighted": True}},
        ),
        (
            "ranks",
            ["x", "x"],
            {"measures": [], "layout": {"mode": {"mode": "lists"}, "weighted": False}},
        ),
        ("binned_ranks", ["x"], {"measures": [], "order": "tied"}),
        ("deal", ["t"], {"ratios": [0], "seed": 0, "units": 0, "ordered": False}),
        ("shuffle", ["x"], {"seed": 0}),
        ("irregular", ["x"], {"no": 1}),
    ],
)
def test_a_wrong_call_is_an_error_not_a_panic(kernel, inputs, options):
    with pytest.raises(pl.exceptions.ComputeError) as caught:
        pl.DataFrame({"x": [1.5], "t": ["a"]}).select(
            plugin.call(kernel, [*map(pl.col, inputs)], options)
        )
    assert "panic" not in str(caught.value).lower()


def output(program, **environment):
    done = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


START = """
import numpy as np, polars as pl, polars_eval as pe
rng = np.random.default_rng(0)
def rows(n):
    return pl.DataFrame({"y": rng.random(n) < 0.3, "s": rng.random(n), "g": rng.integers(0, 9, n)})
"""


@pytest.mark.slow
def test_a_seed_gives_the_same_interval_at_any_thread_count():
    program = (
        START + "print(rows(40_000).eval.interval('y', 's', metrics=['ks'], resamples=100).rows())"
    )
    assert output(program, POLARS_MAX_THREADS="1") == output(program, POLARS_MAX_THREADS="5")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory as Linux gives it")
def test_calls_do_not_leak():
    program = (
        START
        + """
import resource
for i in range(160):
    rows(200_000).eval.roc_curve("y", "s", by="g")
    if i in (39, 159):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""
    )
    early, late = map(int, output(program).split())
    # Keeping even the scores of each call would add 190 MB.
    assert late - early < 80
