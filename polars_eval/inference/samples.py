"""One metric on the rows of every group, and what each sampled unit adds to its error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.source import SMALL
from polars_eval.inference.derivatives import (
    GROUP,
    Evaluation,
    derivatives,
    kink_bias,
    squares_by_class,
)
from polars_eval.inference.noise import Noise, unbiased
from polars_eval.inference.smooth import Curve, SumFormula, evaluated, terms_of
from polars_eval.inference.units import Array, Units, numbered
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.formulas.inputs import shorter_term_error
from polars_eval.metrics.statistics.base import Groups, Smooth
from polars_eval.metrics.statistics.cells import BinnedSums
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.table import attach, tabulate
from polars_eval.scoring.closed_forms import has_influence, is_counted, is_smooth, smooth_reads


def auc_slope(compiled: CompiledMetric) -> int:
    """For the whole area under a two-class ROC curve, the metric's slope in it; else 0."""
    metric, x = compiled.metric, compiled.inputs
    whole = isinstance(x, Scores) and x.two_class and metric.options.get("max_fpr", 1) == 1
    return metric.definition.auc_slope if whole else 0


@dataclass(frozen=True, eq=False)
class Samples:
    compiled: CompiledMetric
    #: Those that the metric uses, with their windows and `GROUP`.
    rows: pl.DataFrame
    groups: int
    #: The columns whose values join rows into one unit.
    cluster: Sequence[str] = ()
    #: The column with the number of cases that a row stands for, which share its weight.
    frequency: str | None = None
    #: The statistics of each group, where they are at hand.
    statistics: pl.DataFrame | None = None
    #: Where rows stand in for others that had case weights: how many those were, and how many of
    #: them positive, in each group.
    stood_for: tuple[Array, Array] | None = None
    _influences: dict[Units, Array] = field(default_factory=dict, init=False)
    _units: dict[tuple[str, ...], Units] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, compiled: CompiledMetric, rows: pl.DataFrame, groups: int, **more: object
    ) -> Samples:
        """From all the rows, used or not."""
        if compiled.inputs.requests.shorter_terms:
            raise shorter_term_error(compiled.definition.name, "an interval or a test")
        used = compiled.inputs.used
        if used is not None and not rows.select(used.all()).item():
            rows = rows.filter(used)
        return cls(compiled, rows, groups, **more)  # type: ignore[arg-type]

    def one(self, group: int) -> Samples:
        rows = self.rows[self.each_row.places[group]].with_columns(pl.lit(0, pl.Int64).alias(GROUP))
        table = None if self.statistics is None else self.statistics[group]
        return replace(self, rows=rows, groups=1, statistics=table, stood_for=None)

    def column(self, values: pl.Expr) -> Array:
        numbers = values.cast(pl.Float64).fill_null(0.0).alias("\0")
        if values.meta.is_column() or self.rows.height < SMALL:
            return self.rows.with_columns(numbers)["\0"].to_numpy()
        # The streaming engine shares one expression among the cores.
        return self.rows.lazy().with_columns(numbers).select("\0").collect()["\0"].to_numpy()

    @cached_property
    def each_row(self) -> Units:
        frequency = self.column(pl.col(self.frequency)) if self.frequency else None
        return Units(self.groups, self.rows[GROUP].to_numpy(), None, frequency)

    def units_by(self, keys: Sequence[str]) -> Units:
        """In the order of the groups, and then of the keys."""
        if not keys:
            return self.each_row
        if tuple(keys) not in self._units:
            of_row = numbered(self.rows, [GROUP, *keys])
            self._units[tuple(keys)] = Units.joining(self.groups, self.each_row.group, of_row)
        return self._units[tuple(keys)]

    @property
    def units(self) -> Units:
        return self.units_by(self.cluster)

    @cached_property
    def _row_weights(self) -> Array | None:
        weight = self.compiled.inputs.weight
        return None if weight is None else self.column(weight)

    def weights(self, units: Units) -> Array | None:
        """For each row, the weight of each case that it stands for."""
        weights = self._row_weights
        return weights if weights is None or units.frequency is None else weights / units.frequency

    def in_units(self, values: Array, units: Units) -> Array:
        """From a value for each row, each unit's weighted sum."""
        weights = self.weights(units)
        return units.gather(values if weights is None else values * weights)

    def _tabulated(self, rows: pl.DataFrame) -> pl.DataFrame:
        table = tabulate(Groups(rows.lazy(), {GROUP: pl.Int64()}), self.compiled.reads)
        every = pl.LazyFrame({GROUP: np.arange(self.groups)})
        return attach(every, table, [GROUP]).drop(GROUP).collect()

    @cached_property
    def table(self) -> pl.DataFrame:
        if self.statistics is None:
            return self._tabulated(self.rows)
        return self.statistics.select(s.name for s in self.compiled.reads)

    @cached_property
    def _distances(self) -> tuple[Array, list[Array]]:
        """The origins of `SumFormula`, and each row's coordinates before its weight."""
        rows, ones = self.each_row, np.broadcast_to(1.0, self.rows.height)
        weights = self.weights(rows)
        weights = ones if weights is None else weights
        total, terms = rows.total(weights), terms_of(self.compiled)
        origins, coordinates = np.empty((self.groups, len(terms))), [ones]
        for i, term in enumerate(terms):
            values = self.column(term.values)
            origins[:, i] = rows.dot(values, weights) / total
            distances = values - rows.each(origins[:, i])
            coordinates += [distances, distances**2] if term.squared else [distances]
        return origins, coordinates

    def coordinates(self, units: Units) -> list[Array]:
        """Those of each unit."""
        return [self.in_units(values, units) for values in self._distances[1]]

    @cached_property
    def unit_coordinates(self) -> list[Array]:
        return self.coordinates(self.units)

    @cached_property
    def formula(self) -> SumFormula:
        others = [s.name for s in self.compiled.reads if not isinstance(s, Smooth)]
        return SumFormula(self.compiled, self._distances[0], self.table[others] if others else None)

    @cached_property
    def curve(self) -> Curve:
        units, coordinates = self.units, self.unit_coordinates
        sums = np.stack([units.total(values) for values in coordinates], 1)
        covariance = np.zeros((self.groups, len(coordinates), len(coordinates)))
        centred = [v - units.each(sums[:, i] / units.cases) for i, v in enumerate(coordinates)]
        varying = [i for i, values in enumerate(centred) if values.any()]
        for place, i in enumerate(varying):
            for j in varying[place:]:
                covariance[:, i, j] = covariance[:, j, i] = units.dot(centred[i], centred[j])
        return Curve(self.formula, sums, covariance)

    @property
    def _evaluation(self) -> Evaluation:
        return Evaluation(self.compiled.formula, self.rows, self.table)

    @cached_property
    def derivatives(self) -> Array:
        """Of the metric, in each row's weight."""
        kernels = [s for s in self.compiled.reads if not isinstance(s, Smooth)]
        parts = [derivatives(statistic, self._evaluation) for statistic in kernels]
        if smooth_reads(self.compiled) or not kernels:
            slopes, each = self._slopes.T, self.each_row.each
            parts += [
                each(s) * values for s, values in zip(slopes, self._distances[1], strict=True)
            ]
        return sum(parts[1:], parts[0])

    @cached_property
    def _slopes(self) -> Array:
        """Also in a coordinate that is the same in every unit, for use with other units."""
        curve, errors = self.curve, self.curve.errors
        if (errors == 0).any():
            rows = self.each_row
            sizes = [np.sqrt(rows.total(values**2)) for values in self.coordinates(rows)]
            errors = np.where(errors == 0, np.stack(sizes, 1), errors)
        return self.formula.slopes(curve.sums[:, None], errors)[:, 0]

    @cached_property
    def _has_two_classes(self) -> bool:
        return isinstance(self.compiled.inputs, Classified) and self.compiled.inputs.two_class

    @cached_property
    def _labels(self) -> Array:
        x = self.compiled.inputs
        assert isinstance(x, Classified)
        return self.rows.select(x.is_positive("actual").fill_null(False))[:, 0].to_numpy()

    @property
    def _counted_ranks(self) -> Ranks | None:
        """Its ranks, if their totals are numbers of cases."""
        weight = self.compiled.inputs.columns.get("weight")
        ranks = (s for s in self.compiled.reads if isinstance(s, Ranks))
        return next(ranks, None) if weight is None or weight.slot == self.frequency else None

    @cached_property
    def _classes(self) -> Array:
        """Numbers each row's group and class together."""
        return np.asarray(self.each_row.group * 2 + self._labels)

    @cached_property
    def _class_sizes(self) -> Array:
        """A row of negative cases, and one of positive."""
        if ranks := self._counted_ranks:
            totals = self.table[ranks.name].struct.unnest()["negatives", "positives"]
            return totals.fill_null(0).to_numpy().T
        found = np.bincount(self._classes, self.each_row.frequency, 2 * self.groups)
        return found.reshape(-1, 2).T.astype(float)

    @cached_property
    def positives(self) -> Array:
        """The number of positive cases, where there are two classes."""
        if not self._has_two_classes:
            return np.full(self.groups, np.nan)
        return self.stood_for[1] if self.stood_for else self._class_sizes[1]

    def _number_of(self, units: Units) -> Array:
        if self.stood_for:
            return self.stood_for[0]
        is_known = units is self.each_row and self._has_two_classes
        return np.asarray(self._class_sizes.sum(0)) if is_known else units.cases

    @cached_property
    def rarest(self) -> Array:
        negatives = self._number_of(self.each_row) - self.positives
        return np.asarray(np.minimum(self.positives, negatives))

    def influence(self, units: Units) -> Array:
        """What each unit adds to the error of its group's estimate."""
        if units in self._influences:
            return self._influences[units]
        values = self.in_units(self.derivatives, units)
        # Ranks do not depend on the scale of the weights, so their influences add up to 0.
        is_ranked = any(isinstance(s, Ranks) for s in self.compiled.reads)
        return self._influences.setdefault(units, values if is_ranked else units.centred(values))

    @property
    def _is_by_class(self) -> bool:
        """DeLong's variance is that of a sample within each class."""
        return not self.cluster and bool(auc_slope(self.compiled))

    @property
    def _factors(self) -> Array:
        """What makes the variance unbiased: by group, and by class if that matters."""
        cases = self._number_of(self.units)
        if self._is_by_class:
            return unbiased(np.c_[cases - self.positives, self.positives])
        return unbiased(cases)[:, None]

    def spreads(self, group: int) -> Array:
        """The influences in one group, scaled so that their squares add up to its variance."""
        places = self.units.places[group]
        values, factors = self.influence(self.units)[places], np.sqrt(self._factors[group])
        if self._is_by_class:
            return np.asarray(values * np.where(self._labels[places], factors[1], factors[0]))
        return np.asarray(values * factors[0])

    def _variance(self) -> Array:
        units, ranks = self.units, self._counted_ranks
        if ranks and not self.cluster and units not in self._influences:
            squares = squares_by_class(ranks, self._evaluation)
        elif self._is_by_class:
            each = self.influence(units) ** 2 * (1 if units.frequency is None else units.frequency)
            squares = np.bincount(self._classes, each, 2 * self.groups).reshape(-1, 2)
        else:
            squares = units.dot(self.influence(units), self.influence(units))[:, None]
        return np.asarray((squares * self._factors).sum(1))

    def _cases(self) -> Array | None:
        cases, weight = self.compiled.cases, self.compiled.inputs.columns.get("weight")
        if cases is None:
            return None
        total, weights = evaluated(cases, self.table), self.weights(self.each_row)
        if weight is None or weights is None:
            return total
        scale = weights.max(initial=0) or 1
        squares = self.rows.with_columns(weight.number / scale * pl.Series(weights / scale))
        return np.asarray((total / scale) ** 2 / evaluated(cases, self._tabulated(squares)))

    def _effective(self) -> Array | None:
        rows, weights = self.each_row, self.weights(self.each_row)
        if weights is None or not isinstance(self.compiled.inputs, Classified):
            return None
        weights = weights / (weights.max(initial=0) or 1)
        classes = [self._labels, ~self._labels] if self._has_two_classes else [np.ones(1)]
        sizes = [rows.total(weights * c) ** 2 / rows.total(weights**2 * c) for c in classes]
        return np.asarray(np.min(sizes, 0))

    @cached_property
    def bias(self) -> Array:
        binned = [s for s in self.compiled.reads if isinstance(s, BinnedSums)]
        if not binned:
            return np.zeros(self.groups)
        weights = self.weights(self.units)
        return kink_bias(
            binned[0], self._evaluation, np.ones(1) if weights is None else weights, self.units
        )

    def _with_shape(self, found: Noise) -> Noise:
        units = self.units
        scaled = self.influence(units) * units.each(np.sqrt(self._factors[:, 0] / found.variance))
        squares = scaled * scaled
        return replace(
            found,
            third=units.dot(squares, scaled),
            fourth=units.dot(squares, squares),
            curve=self.curve if is_smooth(self.compiled) else None,
        )

    def _noise(self, variance: Array) -> Noise:
        unknown = np.full(self.groups, np.nan)
        return Noise(
            self._number_of(self.units), variance, self.rarest, unknown, unknown, self.bias
        )

    @property
    def moments(self) -> Noise:
        """What `of_moments` reads from a state."""
        return self._with_shape(self._noise(self._variance()))

    @cached_property
    def noise(self) -> Noise:
        compiled = self.compiled
        if not has_influence(compiled):
            return self._noise(np.full(self.groups, np.nan))
        is_weighted = compiled.inputs.weight is not None and not self.frequency
        is_weighted |= bool(self.stood_for)
        found = replace(
            self._noise(self._variance()),
            cases=self._cases(),
            is_weighted=is_weighted,
            effective=self._effective() if is_weighted else None,
        )
        return found if is_counted(compiled) and not self.cluster else self._with_shape(found)
