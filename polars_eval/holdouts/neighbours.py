"""Each point's nearest neighbours, exactly."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

#: In more dimensions a tree rules out too little, and comparing all pairs is several times faster.
_TREE_DIMENSIONS = 12
_BUNDLE = 16
#: Distances in memory at a time.
_CELLS = 1 << 20


def _lowest(values: NDArray[Any], count: int) -> NDArray[Any]:
    """The places of each row's lowest values, which it overwrites. For few, it beats a sort."""
    rows, indices = np.arange(len(values)), []
    for _ in range(count):
        indices.append(values.argmin(1))
        values[rows, indices[-1]] = np.inf
    return np.column_stack(indices)


def _by_all_pairs(points: NDArray[Any], count: int) -> NDArray[Any]:
    """The nearest points lie in the bundles that come nearest, so only those are sorted."""
    points = points - points.mean(0)
    bundles = -(-len(points) // _BUNDLE)
    # Times (p, 1), a column gives the squared distance from p, less what is the same for all.
    columns = np.zeros((points.shape[1] + 1, bundles * _BUNDLE))
    columns[-1] = 1e300
    columns[:, : len(points)] = np.vstack([-2 * points.T, (points**2).sum(1)])
    step, found = max(_CELLS // len(points), 16), []
    buffer = np.empty((step, columns.shape[1]))
    for first in range(0, len(points), step):
        own = points[first : first + step]
        distances = np.matmul(
            np.column_stack([own, np.ones(len(own))]), columns, buffer[: len(own)]
        )
        least = distances.reshape(len(own), _BUNDLE, bundles).min(1)
        chosen = _lowest(least, count)
        near = np.sort((chosen[:, :, None] + np.arange(_BUNDLE) * bundles).reshape(len(own), -1))
        # Rounded, equal distances tie, however the product was added up.
        order = np.argsort(
            np.take_along_axis(distances, near, 1).clip(max=1e200).round(9), kind="stable"
        )
        found.append(np.take_along_axis(near, order[:, :count], 1))
    return np.concatenate(found)


def nearest(points: NDArray[Any], count: int) -> NDArray[Any]:
    """For each point, the places of `count` others, nearest first."""
    if points.shape[1] > _TREE_DIMENSIONS and len(points) > 8 * _BUNDLE * count:
        found = _by_all_pairs(points, count + 1)
    else:
        tree = scipy.spatial.cKDTree(points, leafsize=32)
        found = tree.query(points, count + 1, workers=pl.thread_pool_size())[1]
    # Among duplicates a point need not be its own nearest, so it is looked for.
    own = found == np.arange(len(points))[:, None]
    own[~own.any(1), -1] = True
    return np.asarray(found[~own].reshape(-1, count))
