"""How the estimates of several models err together, on the same rows of one group."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.core import plugin
from polars_eval.core.program import Program
from polars_eval.core.source import SMALL
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.influence import Influence
from polars_eval.inference.sample import Sample
from polars_eval.inference.smooth import terms_of
from polars_eval.inference.units import GROUP, Array, Units
from polars_eval.inference.variance import Covariance, independent, larger
from polars_eval.metrics.families.classified import Classified
from polars_eval.scoring.closed_forms import has_influence, moments_of


@dataclass(frozen=True, eq=False)
class ModelSample:
    """One model and metric in one group: a view of what was worked out for all groups at once."""

    sample: Sample
    model: int
    #: Its number among the groups that get an estimate.
    group: int
    metric: int = 0

    @cached_property
    def folds(self) -> list[int]:
        """The groups of the sample that it covers: one for each fold, or else only one."""
        return self.sample.folds_of(self.group)

    @property
    def influence(self) -> Influence:
        return self.sample.influence(self.model, self.metric)

    @property
    def values(self) -> Array:
        """The metric in each fold."""
        return self.sample.values(self.metric)[self.folds, self.model]

    @property
    def estimate(self) -> float:
        return float(self.values.mean())

    @property
    def bias(self) -> float:
        """The most by which noise alone is expected to raise the estimate."""
        return float(self.influence.bias[self.folds].mean())

    @property
    def rows(self) -> pl.DataFrame:
        return self.influence.rows_of(self.folds)

    @property
    def has_slopes(self) -> bool:
        """Whether influence values measure its noise. A rounded formula has none."""
        compiled = self.influence.compiled
        if not has_influence(compiled):
            return False
        return compiled.definition.built_in or not self.influence.moments.is_flat[self.group]

    def own(self, values: Array, units: Units) -> Array:
        """From a value for each of the `units` of all groups, those of this one."""
        return values[units.indices[self.group]]


def _resampled(models: Sequence[ModelSample]) -> Covariance:
    drawn = [each.sample.bootstrap(each.model, each.metric, each.group) for each in models]

    def replicates(units: Units) -> Array:
        return np.array([each.over(units).replicates for each in drawn])

    return drawn[0].influence.sampling.resampled(replicates)


def _resampled_across_folds(models: Sequence[ModelSample]) -> Covariance:
    """Each resample draws the same clusters in every fold."""
    lead = models[0]
    study, rows = lead.sample.study, lead.rows
    ends = np.flatnonzero(np.diff(rows[GROUP].to_numpy())) + 1

    def of_model(model: ModelSample, clusters: Units) -> Array:
        assert clusters.of_row is not None
        drawn = [
            Bootstrap(model.influence.one(fold), replace(clusters, of_row=own), study.draws)
            for fold, own in zip(model.folds, np.split(clusters.of_row, ends), strict=True)
        ]
        return np.asarray(np.mean([each.replicates for each in drawn], 0))

    sampling = study.design.within_folds.sampling(rows.drop(GROUP))
    return sampling.resampled(lambda units: np.array([of_model(each, units) for each in models]))


def _scaled_in(program: Program, model: ModelSample) -> tuple[int, list[pl.Series]]:
    """The register of a model's `Influence.scaled`, and the inputs that it adds to the program."""
    own, rows, start = model.influence, model.rows, len(program.inputs)
    x, factors = own.compiled.inputs, own.factors(model.group)
    if moments_of(own.compiled, model.sample.study.design.weight_kind):
        curve = model.sample.moments(model.model, model.metric).curve
        assert curve is not None
        origins, slopes = model.sample.tangent(model.model, model.metric)
        coordinates = [pl.lit(1.0, pl.Float64)]
        for term, origin in zip(terms_of(own.compiled), origins[model.group], strict=True):
            distance = term.values - float(origin)
            coordinates += [distance, distance**2] if term.squared else [distance]
        parts = [c * float(s) for c, s in zip(coordinates, slopes[model.group], strict=True)]
        value = sum(parts[1:], parts[0])
        value = value if x.weight is None else value * x.weight.fill_null(0.0)
        value -= float(slopes[model.group] @ curve.sums[model.group]) / rows.height
    else:
        values = model.own(own.influence(own.each_row), own.each_row)
        rows, value = rows.with_columns(pl.Series("influence", values)), pl.col("influence")
    factor = pl.lit(float(factors[0]), pl.Float64)
    if len(factors) > 1:
        assert isinstance(x, Classified)
        factor = pl.when(x.is_positive("actual")).then(float(factors[1])).otherwise(factor)
    program.read_from(rows.schema)
    register = program.register(value * factor)
    return register, rows.select(program.inputs[start:]).get_columns()


def _in_blocks(models: Sequence[ModelSample]) -> Array:
    """The covariance over independent rows, summed by the kernel a block of rows at a time."""
    program = Program({})
    registers, inputs = zip(*(_scaled_in(program, each) for each in models), strict=True)
    options = {"steps": program.steps, "registers": registers}
    columns = pl.DataFrame([column for own in inputs for column in own])
    products = plugin.call(
        "products", [*map(pl.col, columns.columns)], options, changes_length=True
    )
    return columns.select(products)[:, 0].to_numpy().reshape(len(models), -1)


def joint_covariance(models: Sequence[ModelSample], *, resamples: bool = False) -> Covariance:
    """That of the models' estimates, from their influence values or else from resamples."""
    lead = models[0]
    sample, group = lead.sample, lead.group
    if sample.study.means_over_folds:
        sampling = sample.fold_sampling(lead.model, lead.metric)
        assert sampling.repeats is not None
        values = np.array([each.values for each in models])
        found = sampling.covariance(values / len(lead.folds), group)
        if sample.study.design.folds_share_clusters(lead.rows, sampling.repeats[group]):
            return larger(found, _resampled_across_folds(models))
        return found
    if resamples:
        return _resampled(models)
    sampling = lead.influence.sampling
    if sampling.is_independent:
        rows = sampling.cells
        if rows.frequency is None and rows.cases[group] >= SMALL:
            return Covariance("influence", _in_blocks(models), rows.cases[group] - 1)
        frequency = None if rows.frequency is None else lead.own(rows.frequency, rows)
        scaled = np.array([each.influence.scaled(each.group) for each in models])
        return independent(scaled, frequency, rows.cases[group] - 1 or math.nan)
    sums = [each.own(each.influence.by_cell, each.influence.sampling.cells) for each in models]
    return sampling.covariance(np.array(sums), group)
