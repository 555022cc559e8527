"""Predictions against actuals or errors: the rows themselves, or a grid of bins where many."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.metrics.formulas.family import Family

MOST_POINTS = 2000
BINS = 44


def scatter(rows: pl.DataFrame, x: Family, y: pl.Expr, *, square: bool) -> pl.DataFrame:
    """One group's `x`, `y` and `weight`; bins also have `x2` and `y2`. `square` bins alike."""
    used = rows if x.used is None else rows.filter(x.used)
    points = used.select(x=x.predicted, y=y, weight=1.0 if x.weight is None else x.weight)
    if points.height <= MOST_POINTS:
        return points
    ends = {axis: (points[axis].min(), points[axis].max()) for axis in "xy"}
    bins: dict[str, Any] = {}
    edges: dict[str, pl.Expr] = {}
    for axis in "xy":
        span: list[float] = [*ends["x"], *ends["y"]] if square else [*ends[axis]]  # type: ignore[list-item]
        low, width = min(span), (max(span) - min(span)) / BINS or 1.0
        bins[axis] = ((pl.col(axis) - low) / width).cast(pl.Int32).clip(0, BINS - 1)
        edges |= {axis: low + pl.col(axis) * width, f"{axis}2": low + (pl.col(axis) + 1) * width}
    return points.group_by(**bins).agg(pl.col("weight").sum()).sort("x", "y").with_columns(**edges)
