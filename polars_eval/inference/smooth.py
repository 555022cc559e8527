"""A formula as a function of sums: its slopes, and the interval that follows its curve."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.inference.units import Array, Units
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Smooth, Term, TermSums
from polars_eval.scoring.closed_forms import smooth_reads

#: The steps of first and second derivatives, in standard errors.
_SLOPE_STEP, _CURVE_STEP = 1e-3, 0.25
#: A step under this share of its sum would be lost in rounding.
_LEAST_STEP = 1e-10


def evaluated(formula: pl.Expr, statistics: pl.DataFrame) -> Array:
    """NaN where it is undefined."""
    found = statistics.with_columns(formula.cast(pl.Float64).alias("\0"))["\0"].to_numpy()
    return np.where(np.isfinite(found), found, np.nan)


def terms_of(compiled: CompiledMetric) -> list[Term]:
    return [term for statistic in smooth_reads(compiled) for term in statistic.terms()]


@dataclass(frozen=True, eq=False)
class SumFormula:
    """Its coordinates are the sums of the weight, and of each term's distance and perhaps square.

    Sums come as arrays by group, trial and coordinate.
    """

    compiled: CompiledMetric
    #: By group and term: what the distances are from.
    origins: Array
    #: A row for each group, with any statistics that are not sums.
    others: pl.DataFrame | None = None

    @cached_property
    def _coordinates(self) -> dict[Smooth, list[tuple[int, int, bool]]]:
        """For each statistic's terms: the number, the coordinate, and whether it is squared."""
        coordinates: dict[Smooth, list[tuple[int, int, bool]]] = {}
        number, coordinate = 0, 1
        for statistic in smooth_reads(self.compiled):
            coordinates[statistic] = []
            for term in statistic.terms():
                coordinates[statistic].append((number, coordinate, term.squared))
                number, coordinate = number + 1, coordinate + 1 + term.squared
        return coordinates

    def at(self, sums: Array, resampled: Sequence[pl.Series] = ()) -> Array:
        """By group and trial. `resampled` has other statistics for each trial."""
        groups, trials, _ = sums.shape
        columns = [pl.Series("\0", sums[..., 0].ravel()), *resampled]
        if self.others is not None and not resampled:
            columns += self.others[np.repeat(np.arange(groups), trials)].get_columns()
        for statistic, coordinates in self._coordinates.items():
            own = [
                TermSums(self.origins[:, [i]], sums[..., j], sums[..., j + 1] if squared else None)
                for i, j, squared in coordinates
            ]
            values = statistic.from_sums(sums[..., 0], own)
            columns.append(pl.Series(statistic.name, values.ravel()))
        return evaluated(self.compiled.formula, pl.DataFrame(columns)).reshape(groups, trials)

    def slopes(self, sums: Array, errors: Array) -> Array:
        """In the shape of `sums`, given their standard errors. A sum that cannot vary gets 0."""
        groups, trials, width = sums.shape
        sizes = np.zeros((groups, width))
        for number, coordinate, squared in (p for own in self._coordinates.values() for p in own):
            if not squared:
                sizes[:, coordinate] = np.abs(self.origins[:, number] * sums[:, 0, 0])
        steps = np.maximum(errors * _SLOPE_STEP, sizes * _LEAST_STEP) * (errors > 0)
        moves = (steps[:, :, None] * np.eye(width))[:, None]
        around = np.stack([sums[:, :, None] + moves, sums[:, :, None] - moves], 1)
        values = self.at(around.reshape(groups, 2 * trials * width, width))
        values = values.reshape(groups, 2, trials, width)
        return np.where(
            errors[:, None] == 0, 0, (values[:, 0] - values[:, 1]) / (2 * steps[:, None])
        )


@dataclass(frozen=True, eq=False)
class LocalFormula:
    """A formula near the sums that were seen. With it, an interval is DiCiccio and Efron's ABC."""

    formula: SumFormula
    #: By group and coordinate.
    sums: Array
    covariance: Array

    @classmethod
    def of(cls, formula: SumFormula, units: Units, coordinates: Sequence[Array]) -> LocalFormula:
        """From the sum of each coordinate in each unit."""
        sums = np.stack([units.total(values) for values in coordinates], 1)
        covariance = np.zeros((units.groups, len(coordinates), len(coordinates)))
        centred = [v - units.each(sums[:, i] / units.cases) for i, v in enumerate(coordinates)]
        varying = [i for i, values in enumerate(centred) if values.any()]
        for start, i in enumerate(varying):
            for j in varying[start:]:
                covariance[:, i, j] = covariance[:, j, i] = units.dot(centred[i], centred[j])
        return cls(formula, sums, covariance)

    @cached_property
    def errors(self) -> Array:
        return np.asarray(np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2).clip(0)))

    @cached_property
    def slopes(self) -> Array:
        return self.formula.slopes(self.sums[:, None], self.errors)[:, 0]

    @cached_property
    def variance(self) -> Array:
        return np.asarray(
            np.einsum("gi,gij,gj->g", self.slopes, self.covariance, self.slopes).clip(0)
        )

    @cached_property
    def _direction(self) -> Array:
        """The likeliest change in the sums that moves the value by one standard error."""
        moves = np.einsum("gij,gj->gi", self.covariance, self.slopes)
        return np.asarray(moves / np.sqrt(self.variance)[:, None])

    def along(self, steps: Array) -> Array:
        """The value at each of some `steps` in that direction, by group and step."""
        return self.formula.at(self.sums[:, None] + steps[:, :, None] * self._direction[:, None])

    @cached_property
    def median_bias(self) -> Array:
        """What the formula's curvature adds to the bias correction, in standard errors."""
        scale = np.where(self.errors > 0, self.errors, 1)
        correlation = np.nan_to_num(self.covariance / scale[:, None] / scale[:, :, None])
        eigenvalues, axes = np.linalg.eigh(correlation.clip(-1, 1))
        roots = (axes * np.sqrt(eigenvalues.clip(0))[:, None] * self.errors[:, :, None]).swapaxes(
            1, 2
        )
        moves = np.concatenate([self._direction[:, None], roots], 1) * _CURVE_STEP
        sums = self.sums[:, None]
        bends = self.formula.at(sums + moves) + self.formula.at(sums - moves)
        bends = (bends - 2 * self.formula.at(sums)) / (2 * _CURVE_STEP**2)
        found = (bends[:, 0] - bends[:, 1:].sum(1)) / np.sqrt(self.variance)
        return np.where(np.isfinite(found), found, 0)
