"""How far counts in bins are from those of a reference. Each array has a row for each case."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from polars_eval.inference.units import Array

BINS = 10
MOST_CATEGORIES = 100
#: Bins that expect fewer rows than this are tested as one.
_SPARSE = 3


def psi(reference: Array, counts: Array) -> Array:
    """The population stability index."""
    return np.asarray(psi_by_bin(reference, counts).sum(1))


def psi_by_bin(reference: Array, counts: Array) -> Array:
    """An empty bin counts as half a row, or less if less is due."""
    totals = [each.sum(1, keepdims=True) for each in (reference, counts)]
    old, new = reference / totals[0], counts / totals[1]
    old, new = (
        np.where(old > 0, old, np.minimum(0.5 / totals[0], new)),
        np.where(new > 0, new, np.minimum(0.5 / totals[1], old)),
    )
    return np.where(old == new, 0, (new - old) * np.log(new / old))


def p_values(reference: Array, counts: Array) -> Array:
    """The G-test that both come from one distribution, with Williams' (1976) correction."""
    table = np.stack([reference, counts])
    sizes = table.sum(2, keepdims=True)
    shares = sizes / sizes.sum(0)
    sparse = table.sum(0) * shares.min(0) < _SPARSE
    table = np.concatenate([table * ~sparse, (table * sparse).sum(2, keepdims=True)], 2)
    expected = table.sum(0) * shares
    statistic = 2 * scipy.special.rel_entr(table, expected).sum((0, 2))
    used = expected.min(0) > 0
    freedom = used.sum(1) - 1
    excess = (used / expected.min(0).clip(1)).sum(1) / (6 * freedom.clip(1))
    found = scipy.special.chdtrc(freedom.clip(1), statistic.clip(0) / (1 + excess))
    return np.where(sizes.min(0)[:, 0] > 0, found, np.nan)


def edges_of(values: Array, counts: Array, bins: int = BINS) -> Array:
    """From distinct, rising values, the edges that `kernels/src/counting/two_samples.rs` gives."""
    total = counts.sum()
    passed = np.minimum(np.r_[0, counts.cumsum()] * bins // max(total, 1), bins - 1)
    common = (counts > 1) & (counts * bins >= total)
    below = np.nextafter(values[common], -np.inf)
    return np.unique(np.r_[values[(np.diff(passed) > 0) | common], below])


def bin_name(edges: Sequence[float], place: int, shown: Callable[[float], str]) -> str:
    """A bin holds the values above one edge, up to and including the next."""

    def is_one_value(i: int) -> bool:
        return 0 < i < len(edges) and np.nextafter(edges[i - 1], np.inf) == edges[i]

    if is_one_value(place):
        return f"= {shown(edges[place])}"
    sides = [f"> {shown(edges[place - 1])}"] if place else []
    if place < len(edges):
        sides.append(f"{'<' if is_one_value(place + 1) else '<='} {shown(edges[place])}")
    return " and ".join(sides) or "of any size"
