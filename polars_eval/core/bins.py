"""Cuts a column's values into ranges: for drift, in a call or a gate, and for segments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
BINS = 10
#: Drift pools the categories past this many.
MOST_CATEGORIES = 100


def is_ordered(dtype: pl.DataType) -> bool:
    """Whether its values go in ranges, and not in categories."""
    return dtype.is_numeric() or dtype.is_temporal()


def bin_among(edges: Sequence[float] | Array, values: pl.Series, nulls: int) -> Array:
    """The bin of each value among right-closed bins. Null and NaN go in the bin `nulls`."""
    numbers = values.cast(pl.Float64).to_numpy()
    return np.where(np.isnan(numbers), nulls, np.searchsorted(edges, numbers))


def edges_of(values: Array, counts: Array, bins: int = BINS) -> Array:
    """From distinct, rising values, the edges that `kernels/src/counting/two_samples.rs` gives."""
    total = counts.sum()
    passed = np.minimum(np.r_[0, counts.cumsum()] * bins // max(total, 1), bins - 1)
    common = (counts > 1) & (counts * bins >= total)
    below = np.nextafter(values[common], -np.inf)
    return np.unique(np.r_[values[(np.diff(passed) > 0) | common], below])


def bin_name(edges: Sequence[float], index: int, shown: Callable[[float], str]) -> str:
    """A bin holds the values above one edge, up to and including the next."""

    def is_one_value(i: int) -> bool:
        return 0 < i < len(edges) and np.nextafter(edges[i - 1], np.inf) == edges[i]

    if is_one_value(index):
        return f"= {shown(edges[index])}"
    sides = [f"> {shown(edges[index - 1])}"] if index else []
    if index < len(edges):
        sides.append(f"{'<' if is_one_value(index + 1) else '<='} {shown(edges[index])}")
    return " and ".join(sides) or "of any size"


def round_deciles(values: pl.Series) -> pl.Series:
    """The least value and then the deciles, rounded as far as keeps them near their places."""
    ordered = values.drop_nulls().sort()
    nan = ordered.filter(ordered.is_nan()).head(1) if values.dtype.is_float() else ordered.clear()
    ordered = ordered.drop_nans()
    edges = ordered.gather(np.arange(1, 10) * len(ordered) // 10)
    # A value as common as a bin, such as 0, must not hide those just above it.
    after = ordered.search_sorted(edges.filter(edges.is_duplicated()), "right")
    edges = pl.concat([edges, ordered.gather(after.clip(0, len(ordered) - 1))]).unique().sort()
    for digits in range(2, 8) if values.dtype.is_float() else ():
        rounded = edges.round_sig_figs(digits)
        moved = ordered.search_sorted(rounded).cast(int) - ordered.search_sorted(edges).cast(int)
        if (moved.abs() <= len(ordered) / 50).all():
            edges = rounded
            break
    return pl.concat([ordered.head(1), edges.filter(edges > ordered[0]), nan]).unique().sort()
