"""Models against each other on the same rows: the test of each pair, and its interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy

from polars_eval.core.flags import FEW_UNITS
from polars_eval.core.scale import Scale
from polars_eval.inference.bounds import SIDES, critical, p_value_of
from polars_eval.inference.estimates import Method
from polars_eval.inference.influence import auc_slope
from polars_eval.inference.joint import ModelSample, joint_covariance
from polars_eval.inference.smooth import terms_of
from polars_eval.inference.units import Array
from polars_eval.inference.variance import Covariance, pair_variances
from polars_eval.scoring.closed_forms import has_influence, is_smooth


@dataclass(frozen=True, eq=False)
class Paired:
    """Each matrix has a row and a column for each model: the row's model minus the column's."""

    scale: Scale
    estimates: Array
    covariance: Covariance
    #: The most by which noise alone is expected to raise each estimate.
    bias: Array
    #: Where a few large clusters make up the variance, it is known only this well.
    most_df: float = math.inf
    #: A factor on the variance of each difference.
    rescale: Array | float = 1.0
    #: For McNemar's test: the cases that the row's model has right and the column's wrong, and all.
    discordant: tuple[Array, float] | None = None
    #: For ranks: the p-value of a model that is ahead in every unit, below which none can be.
    least_p: float = 0.0

    @property
    def _signs(self) -> tuple[int, ...]:
        """Two values are equally far from a target if their difference is 0, or if their sum is."""
        return (-1, 1) if self.scale.has_target else (-1,)

    @cached_property
    def _contrasts(self) -> list[tuple[Array, Array]]:
        """Each pair's difference, and perhaps its sum, with their standard errors."""
        offsets, found = self.estimates - self.scale.target, []
        for sign in self._signs:
            values = offsets[:, None] + sign * offsets
            values = np.where(np.abs(values) <= 1e-13 * np.abs(self.estimates), 0.0, values)
            variances = self.covariance.variances(partial(pair_variances, sign=sign))
            # Between nearly equal models the variances cancel, and leave only their rounding.
            own = self.covariance.variances()
            variances = np.maximum(variances, 1e-13 * (own[:, None] + own) * (values != 0))
            found.append((values, np.sqrt(variances * self.rescale)))
        return found

    @cached_property
    def df(self) -> Array:
        combined = (partial(pair_variances, sign=sign) for sign in self._signs)
        own = np.min([*map(self.covariance.degrees_of_freedom, combined)], 0)
        return np.asarray(np.minimum(own, self.most_df))

    @cached_property
    def _sides(self) -> Array:
        """For each pair, 1 where a rise is for the worse in both or in neither, and else -1."""
        sides = self.scale.worse_side(self.estimates) * np.ones(len(self.estimates))
        return np.outer(sides, sides)

    @property
    def merit_covariance(self) -> Array:
        return np.asarray(self.covariance.matrix * self._sides)

    @cached_property
    def differences(self) -> Array:
        """With a target, they are between the distances from it."""
        return _gap([values for values, _ in self._contrasts])

    @property
    def standard_errors(self) -> Array:
        """Those of `differences`."""
        return np.where(self._sides > 0, self._contrasts[0][1], self._contrasts[-1][1])

    @cached_property
    def p_values(self) -> Array:
        """With a target, both contrasts must be real (Berger's intersection-union test)."""
        if self.discordant:
            found = mcnemar(self.discordant[0], self.discordant[0].T)
        else:
            slack = np.where(self.differences > 0, self.bias[:, None], self.bias)
            gaps = [((np.abs(values) - slack).clip(0), error) for values, error in self._contrasts]
            ratios = np.min([np.where(gap > 0, gap / error, 0) for gap, error in gaps], 0)
            found = p_value_of(ratios, self.df)
        return np.where(self.differences == 0, 1.0, np.clip(found, self.least_p, 1))

    def bounds(self, against: int, alpha: float) -> Array:
        """The lower and the upper ends of each model minus the model `against`."""
        if alpha < self.least_p:
            return np.where(np.arange(len(self.estimates)) == against, 0.0, SIDES * math.inf)
        t = critical(alpha, self.df[:, against])
        ends = [
            values[:, against] + SIDES * t * error[:, against] for values, error in self._contrasts
        ]
        corners = ends[0]
        if self.scale.has_target:
            corners = np.array([_gap([a, b]) for a in ends[0] for b in ends[1]])
        others = np.arange(len(self.estimates)) != against
        lower = corners.min(0) - self.bias * others
        upper = corners.max(0) + self.bias[against] * others
        if self.discordant:
            # Widened to the exact interval, it cannot exclude 0 while the exact test does not.
            counts, cases = self.discordant
            wins, losses = counts[:, against], counts[against]
            lower = np.minimum(lower, _least_lead(wins, losses, cases, alpha) * others)
            upper = np.maximum(upper, -_least_lead(losses, wins, cases, alpha) * others)
        return np.array([lower, upper])

    def with_constant(self, value: float) -> Paired:
        """With one more model, whose value does not vary."""
        rescale = np.broadcast_to(self.rescale, self.covariance.matrix.shape)
        return replace(
            self,
            estimates=np.append(self.estimates, value),
            covariance=self.covariance.with_constant(),
            bias=np.append(self.bias, 0),
            rescale=np.pad(rescale, (0, 1), constant_values=1),
        )


def _gap(contrasts: Sequence[Array]) -> Array:
    """From a - b, itself; from that and a + b, |a| - |b|."""
    if len(contrasts) == 1:
        return contrasts[0]
    signs = np.sign(contrasts[0]) * np.sign(contrasts[1])
    return np.asarray(signs * np.abs(contrasts).min(0) + 0.0)


def mcnemar(wins: Array, losses: Array) -> Array:
    """The exact p-value of McNemar's (1947) test, from the cases on which two models disagree."""
    fewer, more = np.minimum(wins, losses), np.maximum(wins, losses)
    return np.asarray(2 * scipy.special.betainc(np.maximum(more, 1), fewer + 1, 0.5))


def _least_lead(wins: Array, losses: Array, cases: float, alpha: float) -> Array:
    """The lower end of wins minus losses, as a share of the cases.

    Its sign is that of Clopper and Pearson's (1934) interval, which takes the number of
    disagreements as fixed. Bonett and Price's (2012) allows for those that have yet to be seen.
    """
    share = np.where(wins > 0, scipy.special.betaincinv(wins, losses + 1, alpha / 2), 0)
    exact = (2 * share - 1) * (wins + losses) / cases
    lead, apart = (wins - losses) / (cases + 2), (wins + losses + 2) / (cases + 2)
    adjusted = lead - critical(alpha, math.inf) * np.sqrt((apart - lead**2) / (cases + 2))
    return np.asarray(np.where(exact > 0, exact, np.minimum(exact, adjusted).clip(-1)))


def _with_covariance(models: Sequence[ModelSample], covariance: Covariance) -> Paired:
    estimates, bias = np.array([(each.estimate, each.bias) for each in models]).T
    return Paired(models[0].influence.compiled.scale, estimates, covariance, bias)


def _of_passes(models: Sequence[ModelSample]) -> Paired | None:
    """McNemar's test, where the metric is the share of whole, independent cases that pass."""
    lead, first = models[0], models[0].influence
    rows, weights = first.each_row, first.weights(first.each_row)
    frequency = 1 if rows.frequency is None else lead.own(rows.frequency, rows)
    is_whole = np.all(frequency % 1 == 0) and (
        weights is None or (lead.own(weights, rows) == 1).all()
    )
    if not is_whole or any(each.influence.passes is None for each in models):
        return None
    passes = np.array([each.own(each.influence.passes, each.influence.each_row) for each in models])  # type: ignore[arg-type]
    if not ((passes == 0) | (passes == 1)).all():
        return None
    both, cases = (
        (passes if rows.frequency is None else passes * frequency) @ passes.T,
        rows.cases[lead.group],
    )
    passed = np.diag(both)
    matrix = (both - np.outer(passed, passed) / cases) / cases**2
    found = _with_covariance(models, Covariance("mcnemar", matrix, math.inf))
    return replace(found, discordant=(np.rint(passed[:, None] - both), cases))


def _of_losses(models: Sequence[ModelSample]) -> Paired | None:
    """Diebold and Mariano's test of the loss itself, so that mse, rmse and r2 agree.

    It applies where the models differ in one sum alone, which is then the sum of their losses.
    """
    lead = models[0]
    if not all(is_smooth(each.influence.compiled) for each in models):
        return None
    # By model, coordinate and time. The first coordinate is the weight.
    sums = np.array(
        [[m.own(each, m.influence.units) for each in m.influence.unit_coordinates] for m in models]
    )
    differs = np.abs(sums - sums[0]).max(axis=(0, 2)) > 1e-12 * np.abs(sums).max(axis=(0, 2))
    if differs.sum() != 1:
        return None
    loss = int(differs.argmax())
    terms = terms_of(lead.influence.compiled)
    term = [i for i, each in enumerate(terms) for _ in range(1 + each.squared)][loss - 1]
    slope = np.mean([each.influence.curve.slopes[each.group, loss] for each in models])
    mean_losses = np.array([each.influence.formula.origins[each.group, term] for each in models])
    totals = mean_losses * sums[0, 0].sum() * slope

    found = _with_covariance(
        models, lead.influence.sampling.covariance(sums[:, loss] * slope, lead.group)
    )
    # This takes each difference of losses to the difference of the metrics.
    secants = (found.estimates[:, None] - found.estimates) / (totals[:, None] - totals)
    return replace(found, rescale=np.where(np.isfinite(secants) & (secants != 0), secants, 1) ** 2)


def _chosen_test(
    models: Sequence[ModelSample], method: Method, *, resamples_small: bool
) -> Paired | None:
    lead = models[0]
    design, compiled = lead.sample.study.design, lead.influence.compiled
    if design.folds:
        return _with_covariance(models, joint_covariance(models))
    units, is_auto = lead.influence.units.cases[lead.group], method == "auto"
    if lead.influence.rarest[lead.group] < 2 or (units < 2 and not design.time):
        return None
    if is_auto and design.is_independent and (found := _of_passes(models)):
        return found

    is_delong = is_auto and bool(auc_slope(compiled)) and not design.time
    is_small = is_auto and resamples_small and units < FEW_UNITS and not (is_delong or design.time)
    # A naive rule comes last, and is flat by nature.
    has_slopes = all(each.has_slopes for each in models[:-1] or models)
    if (
        method == "bootstrap"
        or is_small
        or not (has_slopes and has_influence(models[-1].influence.compiled))
    ):
        return _with_covariance(models, joint_covariance(models, resamples=True))
    is_of_losses = design.time and not (design.cluster or compiled.scale.has_target)
    if is_of_losses and (found := _of_losses(models)):
        return found

    covariance = joint_covariance(models)
    if is_delong:
        df = math.inf if design.is_independent else covariance.df
        covariance = replace(covariance, method="delong", df=df)
    found = _with_covariance(models, covariance)
    if design.cluster and units >= 2:
        most = min(each.influence.moments.satterthwaite_df[each.group] for each in models)
        found = replace(found, most_df=most)
    if (rarest := lead.influence.rarest[lead.group]) < FEW_UNITS:
        # The few cases of a rare class make up nearly all of the variance.
        found = replace(found, most_df=min(found.most_df, rarest - 1))
    return found


def paired(
    models: Sequence[ModelSample], method: Method = "auto", *, resamples_small: bool = True
) -> Paired | None:
    """The test that fits the metric and the design; None where the noise cannot be measured."""
    found = _chosen_test(models, method, resamples_small=resamples_small)
    lead = models[0]
    if found and lead.influence.compiled.definition.is_ordinal:
        found = replace(found, least_p=2.0 ** (1 - lead.influence.units.cases[lead.group]))
    return found if found and np.isfinite(found.covariance.matrix).all() else None
