"""The covariance of estimates, from their influence values, under each way of sampling.

Each estimator is a plain function of `sums`: a row for each estimate and a column for each sampled
unit. Any axes before those are groups that have as many units. `Sampling.covariance` chooses among
them, and every interval and test on rows that are not independent goes through it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import scipy

from polars_eval.core.flags import FEW_DAYS
from polars_eval.inference.units import GROUP, Array, Units, numbered

#: From a covariance matrix, the variances of whatever is tested.
Combine: TypeAlias = Callable[[Array], Array]
#: Cells of pairs of groups that are held at once.
_MOST_CELLS = 4_000_000
_LABELS = ("cluster", "time", "fold")


def diagonal(matrix: Array) -> Array:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


def pair_variances(matrix: Array, sign: int = -1) -> Array:
    """The variance of each pair's difference, or with a `sign` of 1 of its sum."""
    own = diagonal(matrix)
    return np.asarray(own[..., :, None] + own[..., None, :] + 2 * sign * matrix)


@dataclass(frozen=True, eq=False)
class Covariance:
    #: The name of the paired test that rests on it.
    method: str
    #: Never indefinite, so that errors can be drawn from it. NaN where it cannot be measured.
    matrix: Array
    df: Any
    #: Where given, a test takes its variance from these and not from `matrix`: the largest.
    tested: Sequence[Array] = ()
    #: Whether its tests reject less often than their level allows.
    is_conservative: bool = False

    def variances(self, combine: Combine = diagonal) -> Array:
        return np.asarray(np.max([*map(combine, self.tested or [self.matrix])], 0).clip(0))

    def degrees_of_freedom(self, combine: Combine = diagonal) -> Array:
        """Those of each of `variances`."""
        shape = combine(self.matrix).shape
        return np.broadcast_to(np.asarray(self.df, float).T, shape[::-1]).T

    def with_constant(self) -> Covariance:
        """With one more estimate, which does not vary."""
        padded = [np.pad(each, (0, 1)) for each in self.tested]
        return replace(self, matrix=np.pad(self.matrix, (0, 1)), tested=padded)


def products(first: Array, second: Array) -> Array:
    """The sums over the units of the products of each pair of rows."""
    if first.shape[-2] == 1:
        # Unlike BLAS, this adds in the same order at any thread count.
        return np.asarray(np.einsum("...iu,...ju->...ij", first, second))
    return np.asarray(first @ second.swapaxes(-1, -2))


def _centred(sums: Array) -> Array:
    return np.asarray(sums - sums.mean(-1, keepdims=True))


def _unknown(method: str, sums: Array) -> Covariance:
    return Covariance(method, np.full((*sums.shape[:-1], sums.shape[-2]), np.nan), np.nan)


def independent(scaled: Array, frequency: Array | None, df: float) -> Covariance:
    """For rows drawn one by one, from influence values that are centred and scaled already."""
    counted = scaled if frequency is None else scaled * frequency
    return Covariance("influence", products(counted, scaled), df)


def clustered(sums: Array, count: float | None = None) -> Covariance:
    """The sandwich estimate for independent clusters (Liang and Zeger 1986).

    `count` is their effective number, where some weigh more than others.
    """
    count = count or sums.shape[-1]
    if count <= 1 + 1e-9:
        return _unknown("influence", sums)
    centred = _centred(sums)
    return Covariance("influence", products(centred, centred) * count / (count - 1), count - 1)


def over_folds(sums: Array, repeats: Array | float) -> Covariance:
    """With Nadeau and Bengio's (2003) correction for training sets that overlap."""
    folds, plain = sums.shape[-1], clustered(sums)
    test_share = np.where(repeats / folds <= 0.75, repeats / folds, 1 / max(folds, 2))
    factor = 1 + folds * test_share / (1 - test_share)
    tested = plain.matrix * factor[..., None, None]
    return replace(plain, method="corrected_t", tested=[tested], is_conservative=True)


def cosine_terms(times: Any) -> Any:
    """How many cycles `long_run` reads. More are steadier, and allow less for errors that last."""
    return np.maximum(2, np.floor(0.4 * times ** (2 / 3)).astype(int))


def long_run(sums: Array, horizon: int, steps: float = 1) -> Covariance:
    """For times in order, each of which resembles its neighbours.

    This is the equal-weighted cosine estimate (Lazarus, Lewis, Stock and Watson 2018), which reads
    the slowest cycles. Forecasts `horizon` steps ahead overlap, and so show less of their variance
    in those cycles than in their sum; that share is allowed for. Each time may stand for several
    `steps` of the calendar, as an origin does.
    """
    length = sums.shape[-1]
    if length <= horizon:
        return _unknown("diebold_mariano", sums)
    terms = min(cosine_terms(length * steps), length // horizon, length - 1)
    projections = scipy.fft.dct(sums, norm="ortho")[..., 1 : terms + 1]
    cycles = np.arange(1, terms + 1) / (2 * length)
    shown = np.mean((np.sinc(cycles * horizon) / np.sinc(cycles)) ** 2)
    matrix = products(projections, projections) * length / terms / shown
    return Covariance("diebold_mariano", matrix, terms)


def borrows(days: int, others: int) -> bool:
    """Whether so few days are better judged by how some `others` vary than by themselves."""
    return others >= FEW_DAYS and (days < FEW_DAYS or 3 * days <= others)


def of_other_days(apart: Any, lasting: Any, days: Any, others: Any) -> list[tuple[Any, Any]]:
    """What days would add to an estimate from some `others`, such as one night: variances and df.

    It is learnt from an estimate on `days` of them, to which they add a variance of `apart` if each
    is taken alone, and of `lasting` in the long run. One day shows the first, and many the second.
    """
    more = np.maximum(lasting - apart, 0) * (1 - 1 / others)
    return [(apart * days / others, days - 1), (more * days / others, cosine_terms(days))]


def satterthwaite(*parts: tuple[Any, Any]) -> Any:
    """The df of a sum of variances, each given with its own df (Satterthwaite 1946)."""
    found = sum(variance for variance, _ in parts) ** 2 / sum(v**2 / df for v, df in parts)
    return np.where(np.isnan(found), parts[0][1], found)


@dataclass(frozen=True, eq=False)
class _TwoWay(Covariance):
    """`df` is that over time, and `tested` has the whole, times, cells and clusters."""

    cluster_df: float = np.nan

    def degrees_of_freedom(self, combine: Combine = diagonal) -> Array:
        """Welch's, from the shocks that a time's rows share and the clusters' own effects."""
        _, times, cells, clusters = map(combine, self.tested)
        shared, lasting = np.maximum(times, cells), (clusters - cells).clip(0)
        return np.asarray(satterthwaite((shared, self.df), (lasting, self.cluster_df)))


def two_way(in_time: Covariance, by_cluster: Covariance, by_cell: Array) -> Covariance:
    """For rows that are alike within a time or a cluster (Cameron, Gelbach and Miller 2011)."""
    if np.isnan(in_time.df) or np.isnan(by_cluster.df):
        return in_time
    (times,) = in_time.tested or [in_time.matrix]
    return _TwoWay(
        "two_way",
        max(in_time.matrix, by_cluster.matrix, key=np.trace),
        in_time.df,
        [times + by_cluster.matrix - by_cell, times, by_cell, by_cluster.matrix],
        cluster_df=by_cluster.df,
    )


@dataclass(frozen=True, eq=False)
class _Larger(Covariance):
    """`tested` has two matrices, and `df` is that of the first."""

    second_df: float = np.nan

    def degrees_of_freedom(self, combine: Combine = diagonal) -> Array:
        first, second = map(combine, self.tested)
        return np.where(first >= second, self.df, self.second_df)


def larger(first: Covariance, second: Covariance) -> Covariance:
    """Where either of two things may be the unit, each variance is the larger that they give."""
    tested = [max(each.tested or [each.matrix], key=np.trace) for each in (first, second)]
    if np.isnan(tested).any():
        return _unknown(first.method, first.matrix)
    lead = first if np.trace(tested[0]) >= np.trace(tested[1]) else second
    return _Larger(lead.method, lead.matrix, first.df, tested, second_df=second.df)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Inflated(Covariance):
    """Each variance is multiplied by that of `together` over that of `alone`, or by `least`."""

    together: Array
    alone: Array
    least: float

    def variances(self, combine: Combine = diagonal) -> Array:
        together, alone = combine(self.together), combine(self.alone)
        # Losses that do not vary within a series show no shock.
        factor = np.where(alone > 1e-12 * diagonal(self.alone).max(), together / alone, 1)
        return np.asarray(combine(self.matrix).clip(0) * np.maximum(factor, self.least))


def with_shared_shocks(by_series: Covariance, cycles: Array, level: float) -> Covariance:
    """For many series over a few origins, which cannot show how much whole stretches differ.

    `cycles` has the slowest cycles of each series' losses, by model, cycle and series. They show
    how much more the series move together than independent ones would, and the variance over
    series is multiplied by that. At `level`, it never gives a narrower interval than that one.
    """
    count, terms = cycles.shape[-1], cycles.shape[-2]
    together = products(cycles.sum(-1), cycles.sum(-1))
    centred = _centred(cycles).reshape(len(cycles), -1)
    alone = products(centred, centred) * count / (count - 1)
    ratio = scipy.special.stdtrit(by_series.df, (1 + level) / 2) / scipy.special.stdtrit(
        terms, (1 + level) / 2
    )
    return _Inflated(
        "shared_shocks", by_series.matrix, terms, together=together, alone=alone, least=ratio**2
    )


def effective_count(weights: Array) -> float:
    """Kish's number of equal units that would vary as much."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def _ranks(labels: Array) -> Array:
    return np.asarray(np.unique(labels, return_inverse=True)[1])


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the rows of all groups were sampled. A cell is a group's rows that share every label.

    Without labels, each row is a cell, and is independent of the others.
    """

    #: In the order of the groups, and then of the labels.
    cells: Units
    #: The number of each cell's cluster, the rank of its time, and its fold, among all groups.
    cluster: Array | None = None
    time: Array | None = None
    horizon: int = 1
    fold: Array | None = None
    #: With folds: how often a case comes back, in each group.
    repeats: Array | None = None
    #: The weight of each cell, where a few clusters or times may carry most of it.
    weight: Array | None = None
    #: How many steps of the calendar each time stands for.
    steps: float = 1

    @classmethod
    def of(cls, labels: pl.DataFrame, groups: int, **more: Any) -> Sampling:
        """From each row's `GROUP`, and any of its "cluster", "time" and "fold"."""
        names = [name for name in _LABELS if name in labels]
        of_row = numbered(labels, [GROUP, *names])
        cells = Units.joining(groups, labels[GROUP].to_numpy(), of_row)
        if groups == 1 and len(names) == 1:
            return cls(cells, **{names[0]: np.arange(cells.count)}, **more)  # type: ignore[arg-type]
        one_row = np.empty(cells.count, np.int64)
        one_row[of_row] = np.arange(len(of_row))
        own = labels[one_row]
        return cls(cells, **{name: numbered(own, [name]) for name in names}, **more)  # type: ignore[arg-type]

    @property
    def _labels(self) -> dict[str, Array]:
        return {name: own for name in _LABELS if (own := getattr(self, name)) is not None}

    @property
    def is_independent(self) -> bool:
        return not self._labels

    @property
    def apart(self) -> Sampling:
        """With each time taken alone, as a cluster."""
        return replace(self, cluster=self.time, time=None)

    def covariance(self, sums: Array, group: Any = 0) -> Covariance:
        """From the influence of each cell of `group`, or of several groups with as many cells."""
        if len(self._labels) > 1:
            return self._crossed(sums, group)
        if self.repeats is not None:
            return over_folds(sums, self.repeats[group])
        if self.time is not None:
            return long_run(sums, self.horizon, self.steps)
        return clustered(sums, None if self.weight is None else effective_count(self.weight))

    def _crossed(self, sums: Array, group: int) -> Covariance:
        """For clusters that span several times, or several folds."""
        own = {k: _ranks(labels[self.cells.indices[group]]) for k, labels in self._labels.items()}

        def added(labels: Array) -> Array:
            return np.array([np.bincount(labels, each) for each in sums])

        cluster = own["cluster"]
        if self.repeats is not None:
            in_folds = over_folds(added(own["fold"]), self.repeats[group])
            return larger(in_folds, clustered(added(cluster)))
        time = own["time"]
        in_time, count = long_run(added(time), self.horizon, self.steps), None
        if self.weight is not None:
            count = effective_count(np.bincount(cluster, self.weight))
            used = effective_count(np.bincount(time, self.weight)) / (time.max() + 1)
            in_time = replace(in_time, df=np.maximum(in_time.df * used, 1))
        centred = _centred(sums)
        return two_way(in_time, clustered(added(cluster), count), products(centred, centred))

    def _covariances(self, sums: Array) -> Iterator[tuple[Any, Covariance]]:
        """Some groups, and their covariances. Those with as many cells are done at once."""
        sizes = self.cells.cases.astype(int)
        starts = sizes.cumsum() - sizes
        if len(self._labels) > 1 or len(sizes) == 1:
            for group in np.flatnonzero(sizes).tolist():
                yield group, self.covariance(sums[:, self.cells.indices[group]], group)
            return
        for size in np.unique(sizes[sizes > 0]):
            groups = np.flatnonzero(sizes == size)
            stacked = sums[:, starts[groups, None] + np.arange(size)].swapaxes(0, 1)
            yield groups, self.covariance(stacked, groups)

    def variances(self, sums: Array, combine: Combine = diagonal) -> tuple[Array, Array]:
        """From the influence of every cell: the variances in each group, and their df."""
        shape = (self.cells.groups, *combine(np.zeros((len(sums), len(sums)))).shape)
        variances, df = np.full(shape, np.nan), np.full(shape, np.nan)
        for groups, found in self._covariances(sums):
            variances[groups] = found.variances(combine)
            df[groups] = found.degrees_of_freedom(combine)
        return variances, df

    def variance(self, sums: Array) -> tuple[Array, Array]:
        """As `variances`, for one estimate in each group."""
        variances, df = self.variances(sums[None])
        return variances[:, 0], df[:, 0]

    def correlation(self, sums: Array) -> Array:
        """Of two estimates in each group; 0 where either does not vary."""
        found = np.zeros(self.cells.groups)
        for groups, each in self._covariances(sums):
            found[groups] = each.matrix[..., 0, 1] / np.sqrt(diagonal(each.matrix).prod(-1))
        # Two units always give 1, and the noise of one estimate would then cancel the other's.
        return np.asarray(np.minimum(np.nan_to_num(found), 1 - 2 / self.cells.cases.clip(2)))

    def _pairs(self, sums: Array, first: Array, second: Array) -> tuple[Sampling, Array]:
        """The sampling of each pair of groups as one group, and a row of sums for either."""
        sizes = self.cells.cases.astype(int)
        groups = np.r_[first, second]
        counts = sizes[groups]
        offsets = (sizes.cumsum() - sizes)[groups] - (counts.cumsum() - counts)
        cells = np.arange(counts.sum()) + np.repeat(offsets, counts)
        side, pair = np.divmod(np.repeat(np.arange(len(groups)), counts), len(first))
        labels = {name: each[cells] for name, each in self._labels.items()}
        joint = Sampling.of(
            pl.DataFrame({GROUP: pair, **labels}),
            len(first),
            horizon=self.horizon,
            repeats=None if self.repeats is None else self.repeats[first],
        )
        values = self.cells.centred(sums)[cells]
        return joint, np.array([joint.cells.gather(values * (side == i)) for i in (0, 1)])

    def correlation_between(self, sums: Array, first: Array, second: Array) -> Array:
        """Of one estimate in pairs of groups, which may share clusters or times."""
        if self.time is None and all(
            np.bincount(k, None, 1).max() < 2 for k in self._labels.values()
        ):
            return np.zeros(len(first))
        sizes, found = self.cells.cases, [np.empty(0)]
        batch = (sizes[first] + sizes[second]).cumsum() // _MOST_CELLS
        for number in np.unique(batch):
            joint, both = self._pairs(sums, first[batch == number], second[batch == number])
            found.append(joint.correlation(both))
        fewest = np.minimum(sizes[first], sizes[second]).clip(2)
        return np.asarray(np.minimum(np.concatenate(found), 1 - 2 / fewest))

    def split(self, values: Array, part: Array, parts: int) -> Array:
        """From a value and a part for each row: by part and cell, the sum of the values."""
        assert self.cells.of_row is not None
        count = self.cells.count
        index = part.astype(np.int64) * count + self.cells.of_row
        return np.bincount(index, values, parts * count).reshape(parts, count)

    def share_influence(self, weights: Array, part: Array, parts: int) -> Array:
        """By part and cell: the influence on the part's share of its group's weight."""
        sums, cells = self.split(weights, part, parts), self.cells
        whole = sums.sum(0)
        total = cells.total(whole)
        for row in sums:
            row -= cells.each(cells.total(row) / total) * whole
        return np.asarray(sums / cells.each(total))

    def share_variances(self, weights: Array, part: Array, parts: int) -> Array:
        """In a single group, the variance of each part's share of the weight."""
        if not self.is_independent:
            return np.asarray(self.variances(self.share_influence(weights, part, parts))[0][0])
        cases = 1 if self.cells.frequency is None else self.cells.frequency
        shares = np.bincount(part, weights, parts) / weights.sum()
        squares = np.bincount(part, weights**2 / cases, parts) / weights.sum() ** 2
        return np.asarray(squares * (1 - shares) ** 2 + (squares.sum() - squares) * shares**2)

    def _joined(self, labels: Array) -> Units:
        assert self.cells.of_row is not None
        return Units(1, np.zeros(labels.max(initial=-1) + 1, np.int64), labels[self.cells.of_row])

    @cached_property
    def resampled_units(self) -> Units:
        """What a single group's rows are drawn in: cells, or blocks of neighbouring times."""
        if self.time is None:
            return self.cells
        times = self.time.max(initial=-1) + 1
        # These blocks leave the degrees of freedom that `long_run` has.
        blocks = min(cosine_terms(times) + 1, -(-times // (2 * self.horizon - 1)))
        return self._joined(self.time * blocks // max(times, 1))

    def resampled(self, replicates: Callable[[Units], Array]) -> Covariance:
        """For a single group, from a row of resampled values for each estimate."""

        def over(units: Units) -> Covariance:
            df = units.cases[0] - 1
            return Covariance("bootstrap", _covariance_of(replicates(units)), df or np.nan)

        found = over(self.resampled_units)
        if self.time is None:
            return found
        found = replace(found, matrix=found.matrix * (found.df + 1) / found.df)
        if self.cluster is None:
            return found
        both = two_way(found, over(self._joined(self.cluster)), over(self.cells).matrix)
        return replace(both, method=found.method)


def _covariance_of(replicates: Array) -> Array:
    """NaN if most resamples leave an estimate undefined."""
    defined = replicates[:, ~np.isnan(replicates).any(0)]
    if 2 * defined.shape[1] <= replicates.shape[1]:
        return np.full((len(replicates), len(replicates)), np.nan)
    return np.atleast_2d(np.cov(defined))
