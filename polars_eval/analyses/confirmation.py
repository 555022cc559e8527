"""Tests the segments that a search proposed, on rows that it did not see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.segment_search import Segment
from polars_eval.core.columns import Column
from polars_eval.inference.bounds import critical
from polars_eval.inference.contrasts import Contrasts
from polars_eval.inference.designs import Design
from polars_eval.inference.model_samples import ModelSample, Predictor
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup
from polars_eval.inference.units import Array, numbered
from polars_eval.scoring.plan import reuse

_OUTSIDE = Column("segment", "outside", pl.Boolean(), pl.col("outside"))


@dataclass(frozen=True)
class Tested:
    #: How far it is toward the worse, as a normal deviate; 0 where that cannot be told.
    deviate: float = 0.0
    #: The estimate, its bounds, and the rest's.
    figures: Sequence[float] = (math.nan,) * 4
    flags: Sequence[str] = ()

    def differs_from(self, other: Tested) -> bool:
        """Unless both are measured, it is taken to."""
        (low, _, top, _), (high, bottom, _, _) = sorted(map(tuple, [self.figures, other.figures]))
        return not high - low <= math.hypot(top - low, high - bottom)


@dataclass(frozen=True, eq=False)
class Half:
    """Some rows that every model uses, under a plan without keys.

    With two models, the first is set against the second.
    """

    setup: InferenceSetup
    rows: pl.DataFrame
    #: Their places in the whole frame.
    places: Array

    @property
    def is_paired(self) -> bool:
        return len(self.setup.plan.models) == 2

    @cached_property
    def losses(self) -> Array:
        """What each row adds to the metric, or to the difference. Higher is worse."""
        scored, total = Scored.of_rows(self.setup, self.rows), np.zeros(self.rows.height)
        for model, (compiled,) in enumerate(self.setup.sampled):
            samples, definition = scored.of_real_rows(compiled), compiled.definition
            value = scored.of_model("value0", model)[0]
            if math.isnan(value):
                return total * 0
            own = samples.influence(samples.each_row) * len(total)
            if samples.each_row.frequency is not None:
                own = own * samples.each_row.frequency
            side = 1 if value >= definition.target or not self.is_paired else -1
            own = own * {"higher": -1, "lower": 1, "zero": side}[definition.direction]
            total += (own - self.is_paired * definition.merit(value)) * (-1 if model else 1)
        return np.nan_to_num(total)

    def _against_rest(self, scored: Scored, level: float) -> Tested:
        found = scored.estimates(0, 0, [level]).of_interval()
        (value, rest), merit = found.value, self.setup.plan.metrics[0].definition.merit
        deviate = Contrasts(scored, 0, 0).deviates(np.array([0]), np.array([1]))[0]
        figures = value, *found.bounds[level][:, 0], rest
        return Tested(
            np.nan_to_num(deviate) * (merit(value) < merit(rest)), figures, found.flags_of(0)
        )

    def _against_model(self, scored: Scored, level: float) -> Tested:
        models = [Predictor(scored, model, level, "auto") for model in (0, 1)]
        definition = self.setup.plan.metrics[0].definition
        gains = definition.merit(models[0].values) - definition.merit(models[1].values)
        design, both = (
            Design(scored.setup, level, for_gates=True),
            [ModelSample(m, [0]) for m in models],
        )
        if math.isnan(gains[0]) or (paired := design.paired(both)) is None:
            return Tested()
        rest = np.append(gains, math.nan)[1] * (1 if definition.direction == "higher" else -1)
        deviate = -scipy.special.ndtri(max(paired.p_values[0, 1] / 2, 1e-300))
        figures = paired.differences[0, 1], *paired.bounds(1, 1 - level)[:, 0], rest
        return Tested(deviate * (gains[0] < 0), figures, models[0].estimates.flags_of(0))

    def _measured(self, inside: Array, level: float) -> Tested:
        if not inside.any() or (inside.all() and not self.is_paired):
            return Tested()
        setup = replace(self.setup, plan=reuse(replace(self.setup.plan, keys=(_OUTSIDE,))))
        scored = Scored.of_rows(setup, self.rows.with_columns(outside=~inside))
        return (self._against_model if self.is_paired else self._against_rest)(scored, level)

    def tested(self, segment: Segment, level: float) -> Tested:
        inside = segment.holds(self.places)
        # Most proposals are noise, and this spares them the exact test.
        noise = self.losses.std() * math.sqrt(inside.sum() * (1 - inside.mean()))
        is_likely = segment.sign * self.losses[inside].sum() >= noise
        return self._measured(inside, level) if is_likely else Tested()

    def widened(
        self, child: Segment, found: Tested, level: float, least: float
    ) -> tuple[Segment, Tested]:
        """Its parent, if what that adds is as bad, and the parent's deviate is at least `least`."""
        for parent in child.parents:
            added = parent.holds(self.places) & ~child.holds(self.places)
            beside = self._measured(added, level)
            is_as_bad = not added.any() or (beside.deviate > 0 and not found.differs_from(beside))
            if is_as_bad and (wider := self.tested(parent, level)).deviate >= least:
                return self.widened(parent, wider, level, least)
        return child, found

    def _own_deviates(self, segments: Sequence[Segment]) -> Array:
        """Each one's excess beside the others, by least squares with robust standard errors."""
        columns = [each.holds(self.places) for each in segments]
        columns += [] if self.is_paired else [np.ones(self.rows.height, bool)]
        design = np.array(columns, float)
        inverse = np.linalg.pinv(design @ design.T)
        excesses = inverse @ (design @ self.losses)
        design *= self.losses - excesses @ design
        if cluster := self.setup.cluster:
            clusters = numbered(self.rows, [cluster.slot])
            design = np.array([np.bincount(clusters, each) for each in design])
        errors = np.sqrt(np.diag(inverse @ (design @ design.T) @ inverse).clip(1e-300))
        return np.asarray((excesses / errors)[: len(segments)] * [each.sign for each in segments])

    def distinct(self, segments: Sequence[Segment], alpha: float) -> list[Segment]:
        """Without those whose excess the others explain, as a child may its parent's."""
        kept = list(segments)
        while len(kept) > 1 and (deviates := self._own_deviates(kept)).min() < critical(alpha):
            del kept[int(deviates.argmin())]
        return kept
