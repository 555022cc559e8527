"""How closely a score follows a feature: what a baseline keeps of that, and each window's figure.

The baseline has the mean score in each bin of the feature. A window's figure is the correlation of
its scores with the means of their bins. That takes only sums by bin, so summaries can give it too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.scale import Scale
from polars_eval.gates.batch import COUNT, MEAN, SQUARES, VALUE, Batch
from polars_eval.gates.drift_counts import Bins, by_group, need_same_kind
from polars_eval.gates.history import MetricHistory, Series
from polars_eval.gates.keys import Key
from polars_eval.gates.windows import Window
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.inference.units import Array

#: A bin's mean is drawn toward that of all rows as if by this many more rows.
_PRIOR_ROWS = 5
#: About the most windows of other groups that a new one is held to.
_MOST_POOLED = 2000


class _Correlation:
    scale, kind = Scale("higher", (-1, 1)), "correlation"


def history_of(series: Series) -> MetricHistory:
    return MetricHistory(_Correlation(), series)


def series_of(correlations: Sequence[float], n: Sequence[float]) -> dict[str, list[Any]]:
    errors = (1 - np.square(correlations)) / np.sqrt(n)
    figures = {"estimate": list(correlations), "n": list(n), "units": list(n)}
    return figures | {"rarest": [None] * len(n), "error": errors.tolist(), "bias": [0.0] * len(n)}


@dataclass(frozen=True)
class _Sums:
    """One group's scores, about their mean."""

    windows: list[Window]
    #: By window and bin.
    counts: Array
    sums: Array
    #: By window.
    squares: Array

    @classmethod
    def of(cls, values: pl.DataFrame, bins: Bins) -> _Sums:
        counts, means = values[COUNT].to_numpy(), values[MEAN].to_numpy()
        centre = np.average(means, weights=counts)
        # The bins of a constant score differ by rounding alone.
        means = np.where(np.isclose(means, centre, rtol=1e-13, atol=0), 0, means - centre)
        indices = bins.indices(values)
        each = (counts, counts * means, values[SQUARES].to_numpy() + counts * means**2)
        found = [bins.counts(values.with_columns(pl.Series(COUNT, own)), indices) for own in each]
        return cls(found[0][0], found[0][1], found[1][1], found[2][1].sum(1))

    @property
    def n(self) -> Array:
        return np.asarray(self.counts.sum(1))

    def only(self, kept: Array) -> _Sums:
        windows = [window for window, is_kept in zip(self.windows, kept, strict=True) if is_kept]
        return _Sums(windows, self.counts[kept], self.sums[kept], self.squares[kept])

    @property
    def means(self) -> Array:
        return np.asarray(self.sums.sum(0) / (self.counts.sum(0) + _PRIOR_ROWS))

    @property
    def means_of_others(self) -> Array:
        """For each window. Means that it had helped to make would flatter it."""
        counts = self.counts.sum(0) - self.counts
        return np.asarray((self.sums.sum(0) - self.sums) / (counts + _PRIOR_ROWS))

    def correlations(self, means: Array) -> Array:
        """For each window. A score or a feature that has one value follows nothing."""
        fitted = means - ((self.counts * means).sum(1) / self.n)[:, None]
        of_scores = self.squares - self.sums.sum(1) ** 2 / self.n
        found = (fitted * self.sums).sum(1) / np.sqrt(of_scores * (self.counts * fitted**2).sum(1))
        varies = (of_scores > 1e-10 * self.squares) & ((self.counts > 0).sum(1) > 1)
        return np.where(varies & np.isfinite(found), found, 0).clip(-1, 1)


def _series(sums: _Sums, starts: Mapping[Window, int]) -> dict[str, list[Any]]:
    found = series_of(sums.correlations(sums.means_of_others).tolist(), sums.n.tolist())
    return found | {"start": [starts[window] for window in sums.windows]}


@np.errstate(all="ignore")
def recorded(
    batch: Batch, column: str, skip_below: int, starts: Mapping[Window, int]
) -> tuple[dict[str, Any], set[Window]]:
    """What a baseline keeps of a feature, and the bad windows that it leaves out of some group."""
    every = list(by_group(batch.spec.by, batch.means(column), column))
    groups, bad = list[dict[str, Any]](), set[Window]()
    for key, values in every:
        bins = Bins.fitting(values)
        sums = _Sums.of(values, bins)
        sums = sums.only(sums.n >= max(skip_below, 2))
        if len(sums.windows) > FEWEST_WINDOWS and (
            far := history_of(_series(sums, starts)).outliers
        ):
            bad.update(sums.windows[index] for index in far)
            sums = sums.only(~np.isin(np.arange(len(sums.windows)), far))
        series = _series(sums, starts)
        groups.append(
            {"group": list(key), **bins.stored(), "means": sums.means.tolist(), "windows": series}
        )
    if batch.spec.by and groups:
        # A new group has only the means of all together, so it is held to how others follow those.
        bins, means = Bins.of(groups[-1]), np.array(groups[-1]["means"])
        each = (_Sums.of(values, bins) for _, values in every[:-1])
        kept = [s.only((s.n >= max(skip_below, 2)) & ~np.isin(s.windows, [*bad])) for s in each]  # type: ignore[arg-type]
        found = np.concatenate([[own.correlations(means), own.n] for own in kept], 1)
        groups[-1]["windows"] = series_of(*found[:, :: 1 + found.shape[1] // _MOST_POOLED].tolist())
    is_ordered = bool(every) and every[0][1][VALUE].dtype == pl.Float64
    return {"column": column, "ordered": is_ordered, "groups": groups}, bad


@np.errstate(all="ignore")
def against(
    batch: Batch, record: Mapping[str, Any], stored: Mapping[Key, Mapping[str, Any]]
) -> dict[Key, dict[Window, tuple[float, int]]]:
    """By group and window: the correlation, and the rows that have a score."""
    found = {}
    for key, values in by_group(batch.spec.by, batch.means(record["column"]), record["column"]):
        need_same_kind(values[VALUE], record, "follows")
        if (group := stored.get(key) or stored.get(())) is not None:
            sums = _Sums.of(values, Bins.of(group))
            correlations = sums.correlations(np.array(group["means"])).tolist()
            figures = zip(correlations, sums.n.astype(int).tolist(), strict=True)
            found[key] = dict(zip(sums.windows, figures, strict=True))
    return found
