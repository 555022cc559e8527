"""The moments of a metric's influence values in each group, and how to read them from states."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.inference.smooth import LocalFormula, SumFormula
from polars_eval.inference.units import Array, Units
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.fits import Line
from polars_eval.metrics.statistics.moments import CoMoments


@dataclass(frozen=True, eq=False)
class InfluenceMoments:
    """Each array has a value for each group, and is NaN where that is not known."""

    units: Array
    variance: Array
    #: The cases of the rarer of two classes.
    rarest: Array
    #: The sums of the cubes and of the fourth powers of the influences, scaled to a variance of 1.
    third: Array
    fourth: Array
    #: The most by which noise alone is expected to raise the value.
    bias: Array
    #: For a share, the cases behind it; under case weights, Kish's effective number.
    cases: Array | None = None
    curve: LocalFormula | None = None
    #: Whether its cases have weights of their own.
    is_weighted: bool = False
    #: Under such weights: Kish's effective number of the rarer of two classes, or of all cases.
    effective: Array | None = None
    #: The degrees of freedom that the design leaves, where its units are not independent.
    design_df: Array | None = None

    @property
    def fewest(self) -> Array:
        """The cases on which a metric of counts mostly rests."""
        return self.rarest if self.effective is None else np.fmin(self.rarest, self.effective)

    @property
    def satterthwaite_df(self) -> Array:
        """The degrees of freedom of the variance: few, where a few units make it up."""
        carried = 2 / np.maximum(self.fourth - 1 / self.units, 0)
        # Counts have no fourth moment at hand, but their noise is mostly that of the rarer class.
        carried = np.where(np.isnan(self.fourth), self.fewest - 1, carried)
        return np.asarray(np.fmin(self.units - 1, carried).clip(1))

    @property
    def df(self) -> Array:
        own = self.satterthwaite_df
        return own if self.design_df is None else np.fmin(own, self.design_df)

    def with_shape(self, units: Units, influence: Array) -> InfluenceMoments:
        """With the skew and the tails of the influence of each unit."""
        squares = influence * influence
        # Scaled first, since the fourth powers of very large or small values would not be finite.
        total = units.total(squares)
        squares /= units.each(total)
        third = units.dot(squares, influence) / np.sqrt(total)
        return replace(self, third=third, fourth=units.dot(squares, squares))

    @property
    def unseen(self) -> Array:
        """The influence of a large unit that the sample may have missed, in standard errors.

        A long tail holds more than a sample shows, and one that lacks it looks steady as well. The
        unit is half again as large as the typical large one, and on the side of the skew. It counts
        in full from a skewness of 3, which is about that of the squares of normal errors.
        """
        large = np.minimum(self.fourth / np.abs(self.third), self.fourth**0.25)
        skewness = self.third * np.sqrt(self.units)
        return np.asarray(np.nan_to_num(1.5 * large * (skewness / 3).clip(-1, 1)))

    def with_unseen(self) -> InfluenceMoments:
        """With the skew and the tails that this unit would bring."""
        unseen = self.unseen
        third = (self.third + unseen**3) / (1 + unseen**2) ** 1.5
        return replace(self, third=third, fourth=(self.fourth + unseen**4) / (1 + unseen**2) ** 2)

    def is_of_passes(self, mean: Array) -> Array:
        """Whether each value behind this `mean` is 0 or 1. Four moments are enough to tell."""
        spread, n = mean * (1 - mean), self.units
        expected = (
            spread / np.maximum(n - 1, 1),
            (1 - 2 * mean) / np.sqrt(n * spread),
            (1 / spread - 3) / n,
        )
        agree = np.isclose([self.variance, self.third, self.fourth], expected, 1e-6, 1e-9)
        return np.asarray(np.where(spread == 0, ~(self.variance > 0), agree.all(0)))

    @property
    def is_flat(self) -> Array:
        """Where the sums vary and the formula has no slope in any, as when it is rounded."""
        if self.curve is None or self.curve.formula.compiled.definition.built_in:
            return np.zeros(len(self.units), bool)
        return np.asarray((self.variance == 0) & (self.curve.errors[:, 1:] > 0).any(1))


def unbiased(units: Array) -> Array:
    """The factor that makes the variance of a sample that of its source."""
    return np.asarray(units / np.maximum(units - 1, 1))


def _power(moments: CoMoments, sums: Array, slopes: Array, order: int) -> Array:
    """The sum over the units of a linear function of their coordinates, raised to `order`."""
    total = np.zeros(len(sums))
    for index, product in enumerate(moments.products):
        if not any(product[: 4 - order]):
            factors = product[4 - order :]
            ways = math.factorial(order) / math.prod(map(math.factorial, Counter(factors).values()))
            total += ways * slopes[:, factors].prod(1) * sums[:, index]
    return total


def of_moments(
    compiled: CompiledMetric, moments: CoMoments, states: pl.Series, positives: Array
) -> InfluenceMoments:
    terms, width = len(moments.squared), moments.width
    size = terms + len(moments.products)
    origins, products = np.split(states.list.to_array(size).to_numpy(), [terms], 1)
    index = {product: i for i, product in enumerate(moments.products)}
    every = range(width)
    pairs = products[:, [[index[0, 0, min(i, j), max(i, j)] for j in every] for i in every]]
    sums, units = pairs[:, 0], pairs[:, 0, 0]
    means = sums / units[:, None]
    covariance = pairs - sums[:, :, None] * means[:, None]
    covariance[:, 0], covariance[:, :, 0] = 0, 0
    # Without case weights, the weight's coordinate is the constant.
    first = int(moments.case_weights)
    covariance[pairs[:, first, first] == 0] = np.nan  # The squares of the weights have underflowed.
    curve = LocalFormula(
        SumFormula(compiled, origins), sums[:, first:], covariance[:, first:, first:]
    )
    slopes = np.zeros_like(sums)
    slopes[:, first:] = curve.slopes / np.sqrt(curve.variance)[:, None]
    slopes[:, 0] = -(slopes * means)[:, 1:].sum(1)
    return InfluenceMoments(
        units,
        curve.variance * unbiased(units),
        np.minimum(positives, units - positives),
        _power(moments, products, slopes, 3),
        _power(moments, products, slopes, 4),
        np.zeros(len(units)),
        curve=curve,
    )


def of_line(line: Line, fits: pl.Series, units: Array, positives: Array) -> InfluenceMoments:
    """The kernel has added up the powers of each row's influence on the coefficient."""
    second, third, fourth = (fits.struct.field(f"{line.coefficient}{k}").to_numpy() for k in "234")
    rarest, no_bias = np.minimum(positives, units - positives), np.zeros(len(units))
    variance = second * unbiased(units)
    return InfluenceMoments(
        units, variance, rarest, third / second**1.5, fourth / second**2, no_bias
    )
