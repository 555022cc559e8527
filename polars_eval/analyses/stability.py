"""How far counts in bins are from those of a reference. Each array has a row for each case."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from polars_eval.inference.dependence import SERIES
from polars_eval.inference.units import GROUP, Array
from polars_eval.inference.variance import (
    Covariance,
    clustered,
    long_run,
    of_other_days,
    satterthwaite,
)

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


class DesignEffects(NamedTuple):
    """How a design changes the G statistic of each case (Rao and Scott 1984)."""

    #: How many times more the shares vary than those of independent rows would.
    mean: Array
    #: The part of its degrees of freedom that is left, where a few shares vary most.
    evenness: Array
    #: The degrees of freedom of the design's own variance.
    df: Array


def design_effects(
    reference: Array, counts: Array, covariances: Sequence[Covariance]
) -> tuple[float, float, float]:
    """`DesignEffects` of one case, from the covariance of the shares in either sample."""
    shares = (reference + counts) / (reference + counts).sum()
    used = shares > 0
    independent = shares[used] * (1 / reference.sum() + 1 / counts.sum())
    dimensions = max(used.sum() - 1, 1)
    variances = np.sum([each.variances() for each in covariances], 0)[used]
    matrix = np.sum([each.matrix for each in covariances], 0)[np.ix_(used, used)]
    effects = matrix / np.sqrt(np.outer(independent, independent))
    evenness = np.nan_to_num(np.trace(effects) ** 2 / (effects**2).sum() / dimensions, nan=1)
    sizes = [(each.variances()[used] / independent).sum() for each in covariances]
    own_df = (each.degrees_of_freedom()[used].min() for each in covariances)
    df = satterthwaite(*zip(sizes, own_df, strict=True))
    # Shares that differ wholly between the samples vary within neither, which is no evidence.
    return np.maximum((variances / independent).sum() / dimensions, 1), evenness, df


def against_days(by_day: Array, rows: float, days: float) -> list[Covariance]:
    """The covariance of the shares on many days, and that of `rows` on a few other `days`.

    `by_day` has the counts, with a row for each bin and a column for each of the many days.
    """
    total, shares = by_day.sum(), by_day.sum(1) / by_day.sum()
    influence = (by_day - np.outer(shares, by_day.sum(0))) / total
    apart, lasting = clustered(influence), long_run(influence, 1)
    sizes = [np.nansum(each.variances() / shares) for each in (apart, lasting)]
    parts = of_other_days(1, np.nan_to_num(sizes[1] / sizes[0]), by_day.shape[1], days)
    factor = sum(variance for variance, _ in parts)
    # Days that are smaller than usual have more noise of their own.
    more = max(1 / rows - factor / total, 0) * (np.diag(shares) - np.outer(shares, shares))
    return [lasting, replace(apart, matrix=apart.matrix * factor + more, df=satterthwaite(*parts))]


def sums_of_counts(counts: Array, labels: Array) -> pl.DataFrame:
    """As `dependence.unit_sums`, from counts by bin and unit. Each bin is a group.

    The commonest is left out, since the others determine it.
    """
    totals, sizes = counts.sum(1), counts.sum(0)
    bins = np.flatnonzero((totals > 0) & (np.arange(len(counts)) != totals.argmax()))
    inside, share = counts[bins], totals[bins, None] / totals.sum()
    powers = {
        name: (inside * (1 - share) ** k + (sizes - inside) * (-share) ** k).ravel()
        for name, k in {"n": 0, "sum": 1, "squares": 2, "fourths": 4}.items()
    }
    keys = {GROUP: np.repeat(bins, len(sizes)), "unit": np.tile(labels, len(bins))}
    return pl.DataFrame({**keys, **powers}).with_columns(pl.lit(0).alias(SERIES))


def _g_test(table: Array, effects: DesignEffects | None) -> Array:
    """From counts by sample, case and bin, with Williams' (1976) correction.

    With `effects`, it is the F-test of Thomas and Rao (1987).
    """
    sizes, totals = table.sum(2, keepdims=True), table.sum(0)
    n = sizes.sum(0)
    statistic = 2 * scipy.special.rel_entr(table, totals * sizes / n).sum((0, 2))
    df = ((totals > 0).sum(1) - 1).clip(1)
    # A bin that expects under one row of the smaller sample would swamp the correction.
    of_bins = ((totals > 0) * np.minimum(n / totals, sizes.min(0))).sum(1) - 1
    of_samples = (n / sizes).sum((0, 2)) - 1
    statistic = statistic.clip(0) / (1 + of_samples * of_bins / (6 * n[:, 0] * df))
    if effects is None:
        return np.asarray(scipy.special.chdtrc(df, statistic))
    left = df * effects.evenness
    return np.asarray(scipy.special.fdtrc(left, left * effects.df, statistic / effects.mean / df))


def _fullest_bin(table: Array, is_tested: Array) -> Array:
    """The p-value of the smaller sample's most surprising count, among the tested bins.

    The binomial tail is a little heavier than Fisher's exact one, and so errs on the safe side.
    """
    sizes, totals = table.sum(2, keepdims=True), table.sum(0)
    counts, share = np.where(sizes[0] < sizes[1], table[0], table[1]), sizes.min(0) / sizes.sum(0)
    tails = np.minimum(
        scipy.special.betainc(counts, totals - counts + 1, share),
        scipy.special.betainc(counts, sizes.min(0) - counts + 1, totals / sizes.sum(0)),
    )
    return np.asarray(np.where(is_tested & (counts > 0), tails, 1).min(1) * is_tested.sum(1))


@np.errstate(all="ignore")
def p_values(reference: Array, counts: Array, effects: DesignEffects | None = None) -> Array:
    """The test that both come from one distribution.

    The G-test takes the sparse bins as one. Each of those also has an exact test, with as much of
    the level as they have of the rows, so that a few rows in an unlikely place are seen.
    """
    table = np.stack([reference, counts])
    sizes, totals = table.sum(2, keepdims=True), table.sum(0)
    sparse = (totals * (sizes / sizes.sum(0)).min(0) < _SPARSE) & (totals > 0)
    pooled = np.concatenate([table * ~sparse, (table * sparse).sum(2, keepdims=True)], 2)
    share = (totals * sparse).sum(1) / totals.sum(1)
    if effects is not None:
        # Rare values come in bursts, which the design's mean effect does not cover.
        share, table = np.where(share > 0.5, share, 0), table / effects.mean[:, None]
    share = np.where(share > 0, share.clip(0.05), 0)
    of_sparse = np.where(share > 0, _fullest_bin(table, sparse) / share, 1)
    of_all = np.where(share < 1, _g_test(pooled, effects) / (1 - share), 1)
    return np.where(sizes.min(0)[:, 0] > 0, np.minimum(of_all, of_sparse).clip(0, 1), np.nan)
