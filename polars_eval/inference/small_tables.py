"""Intervals for a metric of four counts, where one of them is too small for the delta method.

The ends are quantiles over tables drawn from Jeffreys' posterior, Dirichlet(counts + ½), which has
close to the stated coverage in repeated samples too (Agresti and Min 2005).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import scipy

from polars_eval.inference.bounds import SIDES
from polars_eval.inference.sample import Sample
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.stand_ins import CASES
from polars_eval.inference.units import GROUP, Array
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.sums import Count
from polars_eval.scoring.closed_forms import is_counted

#: A count is small below this.
_FEW = 10
_DRAWS, _TABLES_AT_ONCE = 2000, 500
#: The thinnest tail that so many draws can show. Thinner ones are extrapolated.
_THINNEST = 0.0025
#: In the order of 2 × actual + predicted.
_CELLS = ("tn", "fp", "fn", "tp")


@cache
def _uniform() -> Array:
    """Points that fill the cube evenly, and are the same for every group: a row for each cell."""
    return np.asarray((np.sqrt([[2], [3], [5], [7]]) * np.arange(1, _DRAWS + 1)) % 1)


@cache
def _few_gammas() -> Array:
    """By small count, cell and draw."""
    return np.asarray(scipy.special.gammaincinv(np.arange(_FEW)[:, None, None] + 0.5, _uniform()))


def _gammas(cases: Array) -> Array:
    """By table, cell and draw. Large counts take the cube of Wilson and Hilferty (1931)."""
    shape, normal = cases[..., None] + 0.5, scipy.special.ndtri(_uniform())
    found = shape * (1 - 1 / (9 * shape) + normal / (3 * np.sqrt(shape))) ** 3
    table, cell = np.nonzero(cases < _FEW)
    found[table, cell] = _few_gammas()[cases[table, cell].astype(int), cell]
    return np.asarray(found)


def _with_unseen_cases(cases: Array, totals: Array) -> tuple[Array, Array]:
    """By group and cell: whole cases, and the weight of one.

    The prior's half case may be as heavy as any of its class. Each cell becomes the count of equal
    cases whose posterior has the mean and the variance of that mixture.
    """
    # As shares, the squares of very large or small weights stay finite.
    whole_weight = totals.sum(1, keepdims=True)
    totals = totals / whole_weight
    squares = np.nan_to_num(totals**2 / cases)
    of_class = (squares.reshape(-1, 2).sum(1) / totals.reshape(-1, 2).sum(1)).repeat(2)
    unseen = of_class.reshape(-1, 4)
    unseen = np.where(np.isnan(unseen), (squares.sum(1) / totals.sum(1))[:, None], unseen)
    mean, variance = totals + unseen / 2, squares + unseen**2 / 2
    whole = np.nan_to_num(mean**2 / variance - 0.5).round().clip(0)
    return whole, whole_weight * mean / (whole + 0.5)


@dataclass(frozen=True, eq=False)
class SmallTables:
    compiled: CompiledMetric
    #: Whether each group has a small count.
    is_small: Array
    #: By group and cell: the cases, and the weight of one.
    cases: Array
    weights: Array

    @classmethod
    def of(cls, sample: Sample, compiled: CompiledMetric) -> SmallTables | None:
        """None for a metric that is no function of the four counts alone."""
        is_of_four = is_counted(compiled) and all(isinstance(s, Count) for s in compiled.reads)
        if not is_of_four or (standing_in := sample.stand_ins(compiled)) is None:
            return None
        own, rows = standing_in[0].plan.compiled[0][0], standing_in[1]
        x, (cases, totals) = own.inputs, np.zeros((2, sample.groups, 4))
        cell = rows.select(2 * x.actual.cast(pl.Int8) + x.predicted.cast(pl.Int8)).to_series()
        at = rows[GROUP].to_numpy(), cell.to_numpy()
        cases[at], totals[at] = rows[CASES], rows[x.columns["weight"].slot]
        is_seen = cases.any(1)
        cases, weights = _with_unseen_cases(cases, totals)
        return cls(own, np.asarray((cases < _FEW).any(1) & is_seen), cases, weights)

    def _values(self, tables: Array) -> Array:
        """From rows of four cases and four weights: by table and draw, the metric."""
        drawn = _gammas(tables[:, :4]) * tables[:, 4:, None]
        seen = (tables[:, :4].clip(1e-9) * tables[:, 4:]).sum(1)
        drawn *= seen[:, None, None] / drawn.sum(1, keepdims=True)
        counts = {s.name: drawn[:, _CELLS.index(str(s.label))].ravel() for s in self.compiled.reads}
        return evaluated(self.compiled.formula, pl.DataFrame(counts)).reshape(-1, _DRAWS)

    def ends(self, levels: Sequence[float]) -> Array:
        """By level, side and small group."""
        tables, of_group = np.unique(
            np.c_[self.cases, self.weights][self.is_small], axis=0, return_inverse=True
        )
        tails = (1 + SIDES.T * np.array(levels)[:, None]) / 2
        shown = tails.clip(_THINNEST, 1 - _THINNEST)
        stretch = (scipy.special.ndtri(tails) / scipy.special.ndtri(shown))[..., None]
        parts = []
        for start in range(0, len(tables), _TABLES_AT_ONCE):
            values = np.sort(self._values(tables[start : start + _TABLES_AT_ONCE])).T
            middle, ends = values[_DRAWS // 2], values[(shown * _DRAWS).astype(int)]
            parts.append(middle + (ends - middle) * stretch)
        return np.concatenate(parts, -1)[..., of_group.ravel()]
