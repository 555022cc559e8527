"""ROC, precision-recall and gains curves, as tidy frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_eval.analyses.cutoff_path import Path
from polars_eval.core.errors import need_count
from polars_eval.core.source import Source
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Missing,
    Predictions,
)
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.score import reported

_RECALL = pl.col("tp") / pl.col("positives")
_DEPTH = pl.col("tp") + pl.col("fp")
_SHARE = _DEPTH / (pl.col("positives") + pl.col("negatives"))
SHAPES: dict[str, Mapping[str, pl.Expr]] = {
    "roc": {"fpr": pl.col("fp") / pl.col("negatives"), "tpr": _RECALL},
    "pr": {"recall": _RECALL, "precision": pl.col("tp") / _DEPTH},
    "gains": {"share": _SHARE, "gain": _RECALL, "lift": _RECALL / _SHARE},
}


def path_of(
    source: Source,
    shape: str,
    actual: Any,
    predicted: Any,
    max_points: int | None,
    options: Mapping[str, Any],
    area: str | None = None,
) -> Path:
    thin = None
    if max_points is not None:
        thin = (shape, need_count("max_points", max_points, 2) + (shape != "roc"))
    return Path.of(source, f"{shape}_curve", actual, predicted, options, thin=thin, area=area)


def shown(points: Frame, shape: str) -> Frame:
    """Precision and lift are 0/0 where nothing is called positive, so they start after that."""
    return points if shape == "roc" else points.filter(_DEPTH.ne_missing(0))


def curve(
    frame: Frame,
    shape: str,
    actual: Any,
    predicted: Any,
    by: Columns | None,
    max_points: int | None,
    policy: Policy,
    **options: Any,
) -> Frame:
    source = Source(frame, by, allow=policy.allow)
    path = path_of(source, shape, actual, predicted, max_points, options)
    path.plan.reserve(["cutoff", *SHAPES[shape]])
    groups = reported(frame, source, path.groups(source.rows()), path.plan.checks, policy)
    points = shown(path.points(groups), shape)
    return source.like(frame, points.select(*path.plan.named_groups(), "cutoff", **SHAPES[shape]))


def _method(shape: str, doc: str) -> Any:
    def method(
        frame: Frame,
        actual: IntoColumn,
        predicted: Predictions,
        *,
        by: Columns | None = None,
        max_points: int | None = None,
        weight: IntoColumn | None = None,
        positive: Label | None = None,
        missing: Missing = "flag",
        guard: Guard = "warn",
        allow: Flags | None = None,
    ) -> Frame:
        options = {"weight": weight, "positive": positive, "missing": missing}
        policy = Policy.of(guard, allow)
        return curve(frame, shape, actual, predicted, by, max_points, policy, **options)

    method.__name__, method.__doc__ = f"{shape}_curve", doc
    return method


roc_curve = _method(
    "roc",
    """The groups, `cutoff`, `fpr` and `tpr`: a row for each distinct score, highest first.

    It starts at (0, 0), with an infinite cutoff. `max_points` keeps the points that best hold the
    shape. Class probabilities give a curve for each `class`. A flagged group has one row of nulls.

    >>> df = pl.DataFrame({"actual": [1, 0], "score": [0.9, 0.2]})
    >>> df.eval.roc_curve("actual", "score").rows()
    [(inf, 0.0, 0.0), (0.9, 0.0, 1.0), (0.2, 1.0, 1.0)]
    """,
)
pr_curve = _method(
    "pr",
    """The groups, `cutoff`, `recall` and `precision`, from the highest score down.

    Its options are those of `roc_curve`.

    >>> df = pl.DataFrame({"actual": [1, 0], "score": [0.9, 0.2]})
    >>> df.eval.pr_curve("actual", "score").rows()
    [(0.9, 1.0, 1.0), (0.2, 1.0, 0.5)]
    """,
)
gains_curve = _method(
    "gains",
    """The groups, `cutoff`, the `share` of cases and the `gain` of positives above it, and `lift`.

    Its options are those of `roc_curve`.

    >>> df = pl.DataFrame({"actual": [1, 0], "score": [0.9, 0.2]})
    >>> df.eval.gains_curve("actual", "score").rows()
    [(0.9, 0.5, 1.0, 2.0), (0.2, 1.0, 1.0, 1.0)]
    """,
)
