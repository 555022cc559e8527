"""One metric on the rows of every group, and what each sampled unit adds to its error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core.source import SMALL
from polars_eval.inference.derivatives import (
    AppliedFormula,
    derivatives,
    kink_bias,
    squares_by_class,
)
from polars_eval.inference.design import Design
from polars_eval.inference.influence_moments import InfluenceMoments, unbiased
from polars_eval.inference.smooth import LocalFormula, SumFormula, evaluated, terms_of
from polars_eval.inference.units import GROUP, Array, Units, numbered
from polars_eval.inference.variance import Sampling
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.families.multilabel import LabelSets
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.formulas.family import shorter_term_error
from polars_eval.metrics.statistics.base import Groups, Smooth
from polars_eval.metrics.statistics.cells import BinnedSums
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.survival import Censored
from polars_eval.metrics.statistics.table import attach, tabulate
from polars_eval.scoring.closed_forms import has_influence, is_counted, is_smooth, smooth_reads


def auc_slope(compiled: CompiledMetric) -> int:
    """For the whole area under a two-class ROC curve, the metric's slope in it; else 0."""
    metric, x = compiled.metric, compiled.inputs
    whole = isinstance(x, Scores) and x.two_class and metric.options.get("max_fpr", 1) == 1
    return metric.definition.auc_slope if whole else 0


@dataclass(frozen=True, eq=False)
class Influence:
    compiled: CompiledMetric
    #: The rows that the metric uses, with their windows and `GROUP`.
    rows: pl.DataFrame
    groups: int
    design: Design = field(default_factory=Design)
    #: The column with the number of cases that a row stands for, which share its weight.
    frequency: str | None = None
    #: The statistics of each group, where they are at hand.
    statistics: pl.DataFrame | None = None
    #: Where rows stand in for others that had case weights: how many those were, and how many of
    #: them positive, in each group.
    stood_for: tuple[Array, Array] | None = None
    #: Where these are only some of the rows: the origins and slopes of the formula on all of them.
    tangent: tuple[Array, Array] | None = None
    _influences: dict[Units, Array] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, compiled: CompiledMetric, rows: pl.DataFrame, groups: int, **more: object
    ) -> Influence:
        """From all the rows, used or not."""
        if compiled.inputs.requests.shorter_terms:
            raise shorter_term_error(compiled.definition.name, "an interval or a test")
        used = compiled.inputs.used
        if used is not None and not rows.select(used.all()).item():
            rows = rows.filter(used)
        return cls(compiled, rows, groups, **more)  # type: ignore[arg-type]

    def one(self, group: int) -> Influence:
        rows = self.rows[self.each_row.indices[group]].with_columns(
            pl.lit(0, pl.Int64).alias(GROUP)
        )
        table = None if self.statistics is None else self.statistics[group]
        return replace(self, rows=rows, groups=1, statistics=table, stood_for=None)

    def rows_of(self, groups: Sequence[int]) -> pl.DataFrame:
        parts = [self.rows[self.each_row.indices[group]] for group in groups]
        return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=False)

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

    @cached_property
    def sampling(self) -> Sampling:
        if self.design.is_independent:
            return Sampling(self.each_row)
        actual = self.compiled.inputs.columns.get("actual")
        return self.design.sampling(self.rows, self.groups, actual=actual)

    @cached_property
    def units(self) -> Units:
        """The clusters, or else the times, or else the rows. Skew and tails are read from them."""
        design = self.design
        if design.unit is None:
            return self.each_row
        if not (design.folds or (design.cluster and design.time)):
            return self.sampling.cells
        of_row = numbered(self.rows, [GROUP, design.unit.slot])
        return Units.joining(self.groups, self.each_row.group, of_row)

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
        table = tabulate(Groups(rows.lazy(), {GROUP: pl.Int64()}, rows.height), self.compiled.reads)
        every = pl.LazyFrame({GROUP: np.arange(self.groups)})
        return attach(every, table, [GROUP]).drop(GROUP).collect()

    @cached_property
    def table(self) -> pl.DataFrame:
        if self.statistics is None:
            return self._tabulated(self.rows)
        return self.statistics.select(s.name for s in self.compiled.reads)

    def _distances(self) -> tuple[Array, list[Array]]:
        """The origins of `SumFormula`, and each row's coordinates before its weight."""
        rows, ones = self.each_row, np.broadcast_to(1.0, self.rows.height)
        weights = self.weights(rows)
        weights = ones if weights is None else weights
        total, terms = rows.total(weights), terms_of(self.compiled)
        origins, coordinates = np.empty((self.groups, len(terms))), [ones]
        for i, term in enumerate(terms):
            values = self.column(term.values)
            origins[:, i] = (
                self.tangent[0][:, i] if self.tangent else rows.dot(values, weights) / total
            )
            distances = values - rows.each(origins[:, i])
            coordinates += [distances, distances**2] if term.squared else [distances]
        return origins, coordinates

    @cached_property
    def _kept(self) -> tuple[Array, list[Array]]:
        """The origins and `unit_coordinates`. With clusters, nothing is kept for each row."""
        origins, distances = self._distances()
        return origins, [self.in_units(values, self.units) for values in distances]

    def coordinates(self, units: Units) -> list[Array]:
        """The coordinates of `SumFormula`, added up in each unit."""
        if units is self.units:
            return self._kept[1]
        return [self.in_units(values, units) for values in self._distances()[1]]

    @property
    def unit_coordinates(self) -> list[Array]:
        return self._kept[1]

    @cached_property
    def formula(self) -> SumFormula:
        others = [s.name for s in self.compiled.reads if not isinstance(s, Smooth)]
        return SumFormula(self.compiled, self._kept[0], self.table[others] if others else None)

    @cached_property
    def curve(self) -> LocalFormula:
        return LocalFormula.of(self.formula, self.units, self.unit_coordinates)

    @property
    def _applied(self) -> AppliedFormula:
        return AppliedFormula(self.compiled.formula, self.rows, self.table)

    @property
    def derivatives(self) -> Array:
        """The derivative of the metric in each row's weight."""
        kernels = [s for s in self.compiled.reads if not isinstance(s, Smooth)]
        parts = [derivatives(statistic, self._applied) for statistic in kernels]
        if smooth_reads(self.compiled) or not kernels:
            slopes, each = self.slopes.T, self.each_row.each
            parts += [
                each(s) * values for s, values in zip(slopes, self._distances()[1], strict=True)
            ]
        return sum(parts[1:], parts[0])

    @cached_property
    def slopes(self) -> Array:
        """The slopes in all coordinates, even one that is the same in every unit."""
        if self.tangent:
            return self.tangent[1]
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
    def _class_sizes(self) -> Array:
        """A row of negative cases, and one of positive."""
        if ranks := self._counted_ranks:
            totals = self.table[ranks.name].struct.unnest()["negatives", "positives"]
            return totals.fill_null(0).to_numpy().T
        classes = self.each_row.group * 2 + self._labels
        found = np.bincount(classes, self.each_row.frequency, 2 * self.groups)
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
        """The number of cases in the rarer of two classes; or of events, and of those who last."""
        if censored := [s for s in self.compiled.reads if isinstance(s, Censored)]:
            figures = self.table[censored[-1].name].struct.unnest()["events", "others"]
            rows = np.bincount(self.each_row.group, minlength=self.groups)
            return np.asarray(figures.to_numpy().min(1) * self.each_row.cases / rows)
        negatives = self._number_of(self.each_row) - self.positives
        return np.asarray(np.minimum(self.positives, negatives))

    def influence(self, units: Units) -> Array:
        """What each unit adds to the error of its group's estimate."""
        if units in self._influences:
            return self._influences[units]
        if is_smooth(self.compiled):
            parts = zip(self.slopes.T, self.coordinates(units), strict=True)
            values = np.sum([units.each(slopes) * sums for slopes, sums in parts], 0)
        else:
            values = self.in_units(self.derivatives, units)
        # Ranks do not depend on the scale of the weights, so their influences add up to 0.
        is_ranked = any(isinstance(s, Ranks) for s in self.compiled.reads)
        return self._influences.setdefault(units, values if is_ranked else units.centred(values))

    @property
    def by_cell(self) -> Array:
        """The influence of each cell of `sampling`."""
        return self.influence(self.sampling.cells)

    @cached_property
    def passes(self) -> Array | None:
        """Each row's mark, where the metric is a mean of marks that may be passes."""
        x = self.compiled.inputs
        if isinstance(x, Marks) and self.compiled.definition.listed:
            return self.column(x.predicted)
        if isinstance(x, Labels | LabelSets) and self.compiled.definition.counts_matches:
            return self.column(x.matches)
        return None

    @property
    def _is_by_class(self) -> bool:
        """DeLong's variance is that of a sample within each class."""
        return self.design.is_independent and bool(auc_slope(self.compiled))

    @property
    def _factors(self) -> Array:
        """What makes the variance unbiased: by group, and by class if that matters."""
        cases = self._number_of(self.units)
        if self._is_by_class:
            return unbiased(np.c_[cases - self.positives, self.positives])
        return unbiased(cases)[:, None]

    def factors(self, group: int) -> Array:
        """Those of `scaled`: one, or one for negatives and one for positives."""
        return np.asarray(np.sqrt(self._factors[group]))

    def scaled(self, group: int) -> Array:
        """The influences of one group's independent rows, whose squares add up to its variance."""
        indices = self.units.indices[group]
        values, factors = self.influence(self.units)[indices], self.factors(group)
        if self._is_by_class:
            return np.asarray(values * np.where(self._labels[indices], factors[1], factors[0]))
        return np.asarray(values * factors[0])

    def _variance_of_rows(self) -> Array:
        units, ranks = self.units, self._counted_ranks
        if ranks and units not in self._influences:
            squares = squares_by_class(ranks, self._applied)
        elif self._is_by_class:
            values = self.influence(units)
            of_positives = units.dot(values * self._labels, values)
            squares = np.stack(
                [(units.dot(values, values) - of_positives).clip(0), of_positives], 1
            )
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
        weights = self.weights(self.units) if binned else None
        weights = np.ones(1) if weights is None else weights
        parts = (kink_bias(each, self._applied, weights, self.units) for each in binned)
        return sum(parts, np.zeros(self.groups))

    def _with_shape(self, found: InfluenceMoments) -> InfluenceMoments:
        found = found.with_shape(self.units, self.influence(self.units))
        return replace(found, curve=self.curve if is_smooth(self.compiled) else None)

    def _moments(self, variance: Array, df: Array | None = None) -> InfluenceMoments:
        unknown, units = np.full(self.groups, np.nan), self._number_of(self.units)
        return InfluenceMoments(
            units, variance, self.rarest, unknown, unknown, self.bias, design_df=df
        )

    @property
    def moments_of_sums(self) -> InfluenceMoments:
        """What `of_moments` would read from a state of these rows."""
        return self._with_shape(self._moments(self._variance_of_rows()))

    @cached_property
    def moments(self) -> InfluenceMoments:
        compiled, is_independent = self.compiled, self.design.is_independent
        if not has_influence(compiled):
            return self._moments(np.full(self.groups, np.nan))
        if is_independent:
            found = self._moments(self._variance_of_rows())
        else:
            found = self._moments(*self.sampling.variance(self.by_cell))
        is_weighted = compiled.inputs.weight is not None and not self.frequency
        is_weighted |= bool(self.stood_for)
        found = replace(
            found,
            cases=self._cases(),
            is_weighted=is_weighted,
            effective=self._effective() if is_weighted else None,
        )
        return found if is_counted(compiled) and is_independent else self._with_shape(found)
