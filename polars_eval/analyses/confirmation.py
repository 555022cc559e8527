"""Tests the segments that a search proposed, on rows that it did not see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.analyses.segment_search import Segment
from polars_eval.core.columns import Column
from polars_eval.inference.bounds import critical, deviate_of
from polars_eval.inference.contrasts import Contrast, for_contrasts, mover
from polars_eval.inference.estimates import estimate
from polars_eval.inference.joint import ModelSample
from polars_eval.inference.paired import paired
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study
from polars_eval.inference.units import Array

_OUTSIDE = Column("segment", "outside", pl.Boolean(), pl.col("outside"))


@dataclass(frozen=True)
class Tested:
    #: How far it is toward the worse, as a normal deviate; 0 where that cannot be told.
    deviate: float = 0.0
    estimate: float = math.nan
    standard_error: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    #: The estimate on all other rows.
    rest: float = math.nan
    flags: Sequence[str] = ()
    #: How much worse it is than the rest, or than the other model.
    gap: float = math.nan

    def differs_from(self, other: Tested) -> bool:
        """Unless both are measured, it is taken to."""
        low, high = sorted([self, other], key=lambda each: each.estimate)
        noise = mover(low.upper - low.estimate, high.estimate - high.lower)
        return not high.estimate - low.estimate <= noise


@dataclass(frozen=True, eq=False)
class ConfirmationSet:
    """Half of the rows that every model uses, under a plan without keys. The other is searched.

    With two models, the first is set against the second.
    """

    study: Study
    rows: pl.DataFrame
    #: The index of each row in the whole frame.
    indices: Array

    @property
    def is_paired(self) -> bool:
        return len(self.study.plan.models) == 2

    @cached_property
    def losses(self) -> Array:
        """What each row adds to the metric, or to the difference. Higher is worse."""
        sample, total = Sample.of_rows(self.study, self.rows), np.zeros(self.rows.height)
        scale = self.study.sampled[0][0].scale
        for model, value in enumerate(sample.values()[0]):
            if math.isnan(value):
                return total * 0
            influence = sample.influence(model)
            own = influence.influence(influence.each_row) * len(total)
            if influence.each_row.frequency is not None:
                own = own * influence.each_row.frequency
            if self.is_paired:
                own = own * scale.worse_side(value) - scale.merit(value)
            elif not scale.has_target:
                own = own * scale.worse_side(value)
            total += -own if model else own
        return np.nan_to_num(total)

    def _against_rest(self, sample: Sample, level: float) -> Tested:
        own = estimate(sample, levels=[level]).of_intervals()
        against = Contrast(for_contrasts(sample), np.array([0]), np.array([1]))
        deviate = np.nan_to_num(against.deviates[0]) * (against.worsening[0] > 0)
        (value, rest), (lower, upper) = own["estimate"], own.ends[level][:, 0]
        error, gap = own["standard_error"][0], against.worsening[0]
        return Tested(deviate, value, error, lower, upper, rest, own.flags(0), gap)

    def _against_model(self, sample: Sample, level: float) -> Tested:
        values, scale = sample.values(), self.study.sampled[0][0].scale
        models = [ModelSample(sample, model, 0) for model in (0, 1)]
        if np.isnan(values[0]).any() or (tests := paired(models, resamples_small=False)) is None:
            return Tested()
        deviate = deviate_of(tests.p_values[0, 1]) * (scale.worsening(*values[0, ::-1]) > 0)
        lower, upper = tests.bounds(1, 1 - level)[:, 0]
        rest = scale.difference(*values[1]) if len(values) > 1 else math.nan
        flags = estimate(sample, levels=[level]).flags(0)
        difference, error = tests.differences[0, 1], tests.standard_errors[0, 1]
        return Tested(deviate, difference, error, lower, upper, rest, flags, abs(difference))

    def measured(self, inside: Array, level: float) -> Tested:
        if not inside.any() or (inside.all() and not self.is_paired):
            return Tested()
        sample = Sample.of_rows(
            self.study.keyed_by(_OUTSIDE), self.rows.with_columns(outside=~inside)
        )
        return (self._against_model if self.is_paired else self._against_rest)(sample, level)

    def tested(self, segment: Segment, level: float) -> Tested:
        inside = segment.holds(self.indices)
        # Most proposals are noise, and this spares them the exact test.
        noise = self.losses.std() * math.sqrt(inside.sum() * (1 - inside.mean()))
        is_likely = segment.sign * self.losses[inside].sum() >= noise
        return self.measured(inside, level) if is_likely else Tested()

    def widened(
        self, child: Segment, found: Tested, level: float, least: float
    ) -> tuple[Segment, Tested]:
        """Its parent, if what that adds is as bad, and the parent's deviate is at least `least`."""
        for parent in child.parents:
            added = parent.holds(self.indices) & ~child.holds(self.indices)
            beside = self.measured(added, level)
            is_as_bad = not added.any() or (beside.deviate > 0 and not found.differs_from(beside))
            if is_as_bad and (wider := self.tested(parent, level)).deviate >= least:
                return self.widened(parent, wider, level, least)
        return child, found

    def _own_deviates(self, segments: Sequence[Segment]) -> Array:
        """Each one's excess beside the others, by least squares with robust standard errors."""
        columns = [each.holds(self.indices) for each in segments]
        columns += [] if self.is_paired else [np.ones(self.rows.height, bool)]
        members = np.array(columns, float)
        inverse = np.linalg.pinv(members @ members.T)
        excesses = inverse @ (members @ self.losses)
        members *= self.losses - excesses @ members
        sampling = self.study.design.sampling(self.rows)
        influence = inverse @ np.array([sampling.cells.gather(each) for each in members])
        errors = np.sqrt(sampling.covariance(influence).variances().clip(1e-300))
        return np.asarray((excesses / errors)[: len(segments)] * [each.sign for each in segments])

    def distinct(self, segments: Sequence[Segment], alpha: float) -> list[Segment]:
        """Without those whose excess the others explain, as a child may its parent's."""
        kept = list(segments)
        while len(kept) > 1 and (deviates := self._own_deviates(kept)).min() < critical(alpha):
            del kept[int(deviates.argmin())]
        return kept
