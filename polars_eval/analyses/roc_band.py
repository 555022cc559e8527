"""How an ROC curve varies: between folds, or if its rows were drawn again."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_eval.inference.units import Array

#: Finer where a curve is steep.
_GRID = np.linspace(0, 1, 81) ** 1.5
_RESAMPLES = 500


def _heights(fp: Array, tp: Array) -> Array:
    """The height of a curve at each place of the grid; at a vertical step, its top."""
    fpr, tpr = fp / fp[-1], tp / tp[-1]
    last = np.searchsorted(fpr, _GRID, "right") - 1
    following = np.minimum(last + 1, len(fpr) - 1)
    run = fpr[following] - fpr[last]
    share = np.divide(_GRID - fpr[last], run, out=np.zeros(len(_GRID)), where=run > 0)
    return np.asarray(tpr[last] + share * (tpr[following] - tpr[last]))


def over_folds(folds: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """From the `fp` and `tp` of each fold: `fpr`, the mean `tpr`, and one deviation either side."""
    heights = np.array([_heights(fold["fp"].to_numpy(), fold["tp"].to_numpy()) for fold in folds])
    mean, spread = heights.mean(0), heights.std(0, ddof=min(len(folds) - 1, 1))
    ends = {"lower": (mean - spread).clip(0, 1), "upper": (mean + spread).clip(0, 1)}
    curve = pl.DataFrame({"fpr": _GRID, "tpr": mean, **ends})
    return pl.concat([curve.head(1).with_columns(pl.all() * 0), curve])


def pointwise(points: pl.DataFrame, level: float, seed: int) -> pl.DataFrame:
    """A percentile bootstrap of each class's cases over the steps: `fpr`, `lower` and `upper`."""
    random, drawn = np.random.default_rng(seed), []
    for cell in ("fp", "tp"):
        steps = np.diff(points[cell].to_numpy(), prepend=0)
        drawn.append(
            random.multinomial(round(steps.sum()), steps / steps.sum(), _RESAMPLES).cumsum(1)
        )
    heights = [_heights(fp, tp) for fp, tp in zip(*drawn, strict=True)]
    lower, upper = np.quantile(heights, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return pl.DataFrame({"fpr": _GRID, "lower": lower, "upper": upper})
