"""Puts a column's values in bins: for drift, in a call or a gate, and for segments."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
BINS = 10
#: Of more categories than this, only the common ones have a bin each.
MOST_CATEGORIES = 100
#: Of more rare categories than this, a sample is remembered.
_MOST_SEEN = 20_000


def is_ordered(dtype: pl.DataType) -> bool:
    """Whether its values go in ranges, and not in categories."""
    return dtype.is_numeric() or dtype.is_temporal()


def bin_among(edges: Sequence[float] | Array, values: pl.Series, nulls: int) -> Array:
    """The bin of each value among right-closed bins. Null and NaN go in the bin `nulls`."""
    numbers = values.cast(pl.Float64).to_numpy()
    return np.where(np.isnan(numbers), nulls, np.searchsorted(edges, numbers))


def _quantile_edges(values: Array, counts: Array, bins: int) -> Array:
    """Those that `kernels/src/counting/two_samples.rs` gives."""
    total = counts.sum()
    passed = np.minimum(np.r_[0, counts.cumsum()] * bins // max(total, 1), bins - 1)
    common = (counts > 1) & (counts * bins >= total)
    below = np.nextafter(values[common], -np.inf)
    return np.unique(np.r_[values[(np.diff(passed) > 0) | common], below])


def is_crowded_out(rest: Any, total: Any) -> Any:
    """Whether the rows beside some common values are enough to bin, and get too few bins."""
    return (2 * rest < total) & (rest >= 2 * BINS)


def edges_of(values: Array, counts: Array, bins: int = BINS) -> Array:
    """From distinct, rising values: their quantiles, with a bin for each value as common as one.

    Where such values fill most bins, the others get half as many bins again among themselves.
    """
    edges, is_rest = _quantile_edges(values, counts, bins), counts * bins < counts.sum()
    if not is_crowded_out(counts[is_rest].sum(), counts.sum()):
        return edges
    return np.union1d(edges, _quantile_edges(values[is_rest], counts[is_rest], max(bins // 2, 2)))


def _hashes(names: Sequence[str]) -> Array:
    """Baselines store these, so they must be the same in every release."""
    return np.array([zlib.crc32(name.encode()) for name in names], np.int64)


@dataclass(frozen=True)
class Categories:
    """The bins of a column of text: the `common` ones, the `dealt` ones, one for new values.

    Rare categories are dealt into bins by their hash. A value is new if the reference lacks it. So
    that a normal share of new values is no drift, a value that the reference has only once counts
    as new there (Good 1953).
    """

    common: Sequence[str]
    dealt: int
    #: The hashes of the reference's rare categories, as far as they are below `upto`.
    seen: Sequence[int]
    upto: int
    #: A test divides the reference's counts by this. Where many values are lone, one row more
    #: moves two rows between bins, so the counts vary up to three times as much.
    design_effect: int

    @classmethod
    def of(cls, names: Sequence[str], counts: Array) -> Categories:
        """From the reference's distinct values, without null."""
        is_many = len(names) > MOST_CATEGORIES
        is_thin = (counts == 1).sum() > max(2, counts.sum() / 100)
        fewest = max(10, counts.sum() / MOST_CATEGORIES) if is_many or is_thin else 2
        is_common = counts >= fewest
        rare = np.sort(_hashes([names[i] for i in np.flatnonzero(~is_common).tolist()]))
        upto = int(rare[_MOST_SEEN]) if len(rare) > _MOST_SEEN else 2**32
        common = sorted(names[i] for i in np.flatnonzero(is_common).tolist())
        dealt = MOST_CATEGORIES if is_many else BINS
        return cls(common, dealt, rare[:_MOST_SEEN].tolist(), upto, 3 if is_thin else 1)

    @property
    def new(self) -> int:
        """The index of the last bin."""
        return len(self.common) + self.dealt

    def bin_of(self, names: Sequence[str], is_lone: Array | None = None) -> Array:
        """For the reference's own values, `is_lone` says which its other rows lack."""
        known = {name: index for index, name in enumerate(self.common)}
        bins = np.array([known.get(name, -1) for name in names], np.int64)
        if len(rare := np.flatnonzero(bins < 0)):
            hashes = _hashes([names[i] for i in rare.tolist()])
            is_new = ~np.isin(hashes, self.seen) if is_lone is None else is_lone[rare]
            dealt = len(self.common) + hashes % self.dealt
            bins[rare] = np.where(is_new & (hashes < self.upto), self.new, dealt)
        return bins

    def name_of(self, index: int) -> str:
        if index < len(self.common):
            return self.common[index]
        return "(new values)" if index == self.new else "(rare values)"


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
