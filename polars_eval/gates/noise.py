"""The noise of a gated metric. It is measured when a rule first asks, for all groups at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from polars_eval.analyses.board import Boards
from polars_eval.inference.derivatives import GROUP
from polars_eval.inference.designs import Design
from polars_eval.inference.estimates import Estimates
from polars_eval.inference.noise import Noise
from polars_eval.inference.scored import Scored, needs_rows
from polars_eval.inference.units import Array
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import reuse

#: The labels of statistics that add up to a group's weight. Other metrics go by their rows.
_TOTALS = ("used", "tp", "fp", "fn", "tn")
#: Whether a model beats the naive rule, and that rule's value.
NaiveTest = tuple[bool | None, float | None]


@dataclass(frozen=True, eq=False)
class MetricNoise:
    scored: Scored
    model: int
    place: int
    #: Of the intervals that rules will ask for.
    levels: Sequence[float]
    #: None for a summary.
    rows: pl.DataFrame | None
    _naive_tests: dict[float, dict[int, NaiveTest]] = field(default_factory=dict, init=False)

    @cached_property
    def estimates(self) -> Estimates:
        return self.scored.estimates(self.model, self.place, self.levels, for_gates=True)

    @cached_property
    def sample(self) -> Noise:
        """As far as it is known without resampling."""
        return self.scored.noise(self.model, self.place)

    @cached_property
    def weights(self) -> Array:
        """What each group counts for in a mean over all of them."""
        scored, compiled = self.scored, self.scored.setup.plan.compiled[self.model][self.place]
        totals = [each.name for each in compiled.statistics if each.label in _TOTALS]
        if totals and scored.statistics is not None:
            return scored.statistics[totals].cast(pl.Float64).sum_horizontal().to_numpy()
        return scored.of_model(f"n{self.place}", self.model)

    @cached_property
    def intervals(self) -> Estimates:
        return self.estimates.of_interval()

    def against_naive(self, level: float) -> dict[int, NaiveTest]:
        """By group."""
        if level in self._naive_tests:
            return self._naive_tests[level]
        setup, compiled = self.scored.setup, self.scored.setup.plan.compiled[self.model][self.place]
        if self.rows is not None:
            model = replace(setup.plan.models[self.model], label=None, metrics=(compiled.metric,))
            plan = reuse(replace(setup.plan, models=(model,), model_column=None))
            setup, rows, groups = replace(setup, plan=plan), self.rows, range(self.scored.groups)
        elif standing_in := self.scored.stand_ins(compiled):
            setup, rows = standing_in
            rows, groups = rows.drop(GROUP), rows[GROUP].unique().sort().to_list()  # type: ignore[assignment]
        else:
            raise needs_rows(compiled, "beats_naive")
        keys = [replace(key, name=key.slot) for key in setup.plan.keys]
        boards = Boards(Design(setup, level, for_gates=True), rows, keys)
        found = boards.table(Policy.of("quiet", None)).select("beats_naive", "naive").rows()
        return self._naive_tests.setdefault(level, dict(zip(groups, found, strict=True)))


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


@dataclass(frozen=True)
class GroupNoise:
    """How one value would vary if its rows were drawn again."""

    of: MetricNoise
    group: int

    @property
    def error(self) -> float | None:
        found, compiled = self.of.estimates, self.of.scored.setup.sampled[0][self.of.place]
        if found.error[self.group] < 1e-12 and compiled.definition.family.task == "classification":
            # A perfect score shows no spread, yet one case more could have gone wrong.
            return 1 / max(self.rarest or self.units, 1)
        return _number(found.error[self.group])

    @property
    def shows_spread(self) -> bool:
        return bool(self.of.estimates.error[self.group] >= 1e-12)

    @property
    def units(self) -> float:
        return float(self.of.sample.units[self.group])

    @property
    def weight(self) -> float:
        return float(self.of.weights[self.group])

    @property
    def rarest(self) -> float | None:
        """The cases of the rarer of two classes."""
        return _number(self.of.sample.rarest[self.group])

    @property
    def bias(self) -> float:
        return float(self.of.sample.bias[self.group])

    @property
    def flags(self) -> list[str]:
        return self.of.estimates.flags_of(self.group)

    def bounds(self, level: float) -> tuple[float | None, float | None, list[str]]:
        lower, upper = self.of.intervals.bounds[level][:, self.group]
        return _number(lower), _number(upper), self.of.intervals.flags_of(self.group)

    def against_naive(self, level: float) -> NaiveTest:
        return self.of.against_naive(level).get(self.group, (None, None))
