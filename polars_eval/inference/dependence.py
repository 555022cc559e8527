"""Tests whether the rows that share a day or an id err together, and picks the unit if they do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.core.flags import FEW_DAYS, FEW_UNITS
from polars_eval.inference.bounds import critical
from polars_eval.inference.design import Candidate
from polars_eval.inference.units import GROUP, Array, Units, numbered, run_starts
from polars_eval.inference.variance import Sampling

#: The columns that number a series of errors, the groups that are tested together, and the groups
#: that get one unit.
SERIES, TESTED, WHOLE = "series", "tested", "whole"
#: A unit is taken where it makes the variance this many times larger, at this level.
_LEAST_EFFECT, _ALPHA = 1.2, 0.05
#: The most blocks of neighbouring days that are tested.
_MOST_BLOCKS = 30
#: Of more ids than this, a sample is tested, so that time and memory stay bounded.
_MOST_IDS, _IDS_OF_A_GROUP = 100_000, 300
_SUMS = ("n", "sum", "squares", "fourths")


def labels_to_test(rows: pl.DataFrame | pl.LazyFrame, candidate: Candidate, groups: int) -> pl.Expr:
    """Each row's day or id, which is null in the rows that the test leaves out."""
    if candidate.is_time:
        return candidate.labels.to_physical()
    hashed = pl.when(candidate.labels.is_not_null()).then(candidate.labels.hash())
    distinct = rows.lazy().select(hashed.approx_n_unique()).collect().item()
    share = max(_MOST_IDS, _IDS_OF_A_GROUP * groups) / max(distinct, 1)
    return hashed if share >= 1 else pl.when(hashed < int(share * 2**64)).then(hashed)


def unit_sums(group: Array, labels: pl.Series, errors: Iterable[Array]) -> pl.DataFrame:
    """By series, group and unit: the count of the errors that are not NaN, and their power sums."""
    kept = labels.is_not_null().arg_true().to_numpy() if labels.has_nulls() else slice(None)
    keys = pl.DataFrame({GROUP: group[kept], "unit": labels.drop_nulls()})
    cell = numbered(keys, keys.columns).astype(np.intp)
    one_row = np.empty(cell.max(initial=-1) + 1, np.intp)
    one_row[cell] = np.arange(len(cell))
    cells, parts = keys[one_row], []
    for series, every in enumerate(errors):
        own, values = cell, every[kept]
        if (is_unused := np.isnan(values)).any():
            own, values = own[~is_unused], values[~is_unused]
        squares = values * values
        powers = zip(_SUMS, (None, values, squares, squares * squares), strict=True)
        sums = {name: np.bincount(own, each, cells.height).astype(float) for name, each in powers}
        parts.append(cells.with_columns(**sums, **{SERIES: series}).filter(pl.col("n") > 0))
    return pl.concat(parts)


def added(sums: pl.DataFrame) -> pl.DataFrame:
    """With one row for each series, group and unit."""
    return sums.group_by(pl.exclude(_SUMS), maintain_order=True).sum()


def _design_effects(sums: pl.DataFrame) -> pl.DataFrame:
    """By series and tested groups: Kish's design `effect`, and the `p_value` of its being 1.

    The effect is the variance of the units' sums over what it is when rows are dealt to units at
    random. Its excess over 1 is a sum of products within units, whose tail is taken from a
    chi-squared law with the same variance and at least the same skew.
    """
    n, total, squares, fourths = map(pl.col, _SUMS)
    rows, variance = n.sum(), (squares.sum() - total.sum() ** 2 / n.sum()) / n.sum()
    groups = sums.group_by(SERIES, WHOLE, TESTED, GROUP).agg(
        rows=rows,
        # Each group is scaled to a variance of 1, so that none outweighs another.
        between=((total - n * total.sum() / rows) ** 2).sum() / variance,
        products=((squares**2).sum() - fourths.sum()) / variance**2,
        second=(squares**2).sum() / variance**2,
        third=(squares**3).sum() / variance**3,
        # Centring takes this much less than all from the variance of the sums.
        left=1 - (n * (n - 1)).sum() / (rows * (rows - 1)),
        varies=variance > 1e-12 * squares.sum() / rows,
    )
    left, rows = pl.col("left"), pl.col("rows").sum()
    tests = (
        groups.filter("varies", left > 1e-9)
        .group_by(SERIES, WHOLE, TESTED)
        .agg(
            effect=(pl.col("between") / left).sum() / rows,
            variance=2 * (pl.col("products") / left).sum() / rows**2,
            skew_df=pl.sum("second") ** 3 / pl.sum("third") ** 2,
        )
        .filter(pl.col("variance") > 1e-12)
    )
    effect, spread, skew_df = (each.to_numpy() for each in tests["effect", "variance", "skew_df"])
    df = np.minimum(2 / spread, skew_df)
    statistic = df + (effect - 1) * np.sqrt(2 * df / spread)
    return tests.with_columns(p_value=scipy.special.chdtrc(df, statistic.clip(0)))


def _evident_effects(sums: pl.DataFrame) -> dict[int, float]:
    """By whole group, its largest design effect that is both large and beyond chance."""
    # Models err much alike, so their tests count as the root of their number (Tukey et al. 1985).
    alpha = _ALPHA / pl.len().over(WHOLE).sqrt()
    tests = _design_effects(sums).filter(
        pl.col("effect") > _LEAST_EFFECT, pl.col("p_value") < alpha
    )
    return dict(tests.group_by(WHOLE).agg(pl.max("effect")).rows())


def _in_blocks(sums: pl.DataFrame) -> pl.DataFrame:
    """With runs of neighbouring days as the units, which shows errors that last."""
    rank = pl.col("unit").rank("dense").cast(pl.Int64) - 1
    days = rank.max() + 1
    blocks = (days // FEW_DAYS).clip(1, _MOST_BLOCKS)
    return added(sums.with_columns(unit=(rank * blocks // days).over(WHOLE)))


def _widths(sums: pl.DataFrame, *, is_time: bool) -> dict[int, dict[Any, float]]:
    """By whole group and tested series: the square of how much wider the unit makes it."""
    keys = [SERIES, WHOLE, GROUP]
    sums = sums.sort(*keys, "unit")
    group = numbered(sums, keys).astype(np.int64)
    cells = Units(int(group.max(initial=-1)) + 1, group)
    n, total, squares = (sums[name].to_numpy() for name in _SUMS[:3])
    centred = total - n * cells.each(cells.total(total) / cells.total(n))
    order = np.arange(cells.count)
    sampling = Sampling(cells, time=order) if is_time else Sampling(cells, cluster=order)
    variance, df = sampling.variance(centred)
    widths = variance / cells.total(squares) * critical(_ALPHA, df) ** 2
    table = sums[run_starts(group)].with_columns(width=widths).drop_nans("width")
    found: dict[int, dict[Any, float]] = {}
    for whole, *series, width in table.group_by(WHOLE, SERIES, TESTED).agg(pl.mean("width")).rows():
        found.setdefault(whole, {})[tuple(series)] = width
    return found


def _least_narrow(widths: Mapping[Candidate, Mapping[Any, float]]) -> Candidate:
    """The candidate that falls least short of the widest, in the series where it falls shortest."""
    every = {series for own in widths.values() for series in own}
    table = np.array([[own.get(series, 0) for series in every] for own in widths.values()])
    shares = np.nan_to_num(table / table.max(0), nan=1).min(1, initial=1)
    return list(widths)[int(shares.argmax())]


@dataclass(frozen=True)
class Choice:
    """The unit of one group; with no `candidate`, the row."""

    candidate: Candidate | None = None
    #: Where `candidate` has too few days to be a sample: how many. The unit is then the row.
    few_days: int = 0

    @property
    def unit(self) -> Candidate | None:
        return None if self.few_days else self.candidate


@np.errstate(all="ignore")
def chosen(sums: Mapping[Candidate, pl.DataFrame], wholes: int) -> list[Choice]:
    """From each candidate's `unit_sums`, with `TESTED` and `WHOLE`: the choice for each whole.

    Of the times, the one whose own days differ most stands for all. Of that and the ids, the one
    that gives the widest interval is taken.
    """
    # By whole: each candidate that is taken, with the effect of its own units.
    taken: list[dict[Candidate, float]] = [{} for _ in range(wholes)]
    longest = [(0, Choice())] * wholes
    for candidate, own in sums.items():
        effects = _evident_effects(own)
        lasting = _evident_effects(_in_blocks(own)) if candidate.is_time else {}
        for whole, count in own.group_by(WHOLE).agg(pl.n_unique("unit")).rows():
            if candidate.is_time and count > longest[whole][0]:
                longest[whole] = count, Choice(candidate, count) if count < FEW_DAYS else Choice()
            is_sample = count >= (FEW_DAYS if candidate.is_time else FEW_UNITS)
            if is_sample and (whole in effects or whole in lasting):
                taken[whole][candidate] = effects.get(whole, 1)

    @cache
    def widths(candidate: Candidate) -> dict[int, dict[Any, float]]:
        return _widths(sums[candidate], is_time=candidate.is_time)

    def widest(whole: int) -> Choice:
        effects = taken[whole]
        times = sorted((each for each in effects if each.is_time), key=lambda each: -effects[each])
        rivals = [*times[:1], *(each for each in effects if not each.is_time)]
        if len(rivals) > 1:
            return Choice(_least_narrow({each: widths(each).get(whole, {}) for each in rivals}))
        return Choice(rivals[0]) if rivals else longest[whole][1]

    return [*map(widest, range(wholes))]
