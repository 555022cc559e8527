"""One model in one leaderboard, as a view of what was worked out for all groups at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.estimates import Estimates, Method
from polars_eval.inference.noise import Noise
from polars_eval.inference.samples import Samples
from polars_eval.inference.scored import Scored
from polars_eval.inference.units import Array
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.families.multilabel import LabelSets


@dataclass(frozen=True, eq=False)
class Predictor:
    """One column of predictions. A cell is a group of its plan: of `by`, model and fold."""

    scored: Scored
    model: int
    level: float
    method: Method
    _bootstraps: dict[int, Bootstrap] = field(default_factory=dict, init=False)

    @cached_property
    def values(self) -> Array:
        return self.scored.of_model("value0", self.model)

    @cached_property
    def samples(self) -> Samples:
        return self.scored.of_real_rows(self.scored.setup.sampled[self.model][0])

    @cached_property
    def estimates(self) -> Estimates:
        return self.scored.estimates(
            self.model, 0, [self.level], self.method, bootstrap=self.bootstrap
        )

    def bootstrap(self, cell: int) -> Bootstrap:
        """A model's own interval and its tests share their resamples."""
        if cell not in self._bootstraps:
            self._bootstraps[cell] = Bootstrap.of(self.samples, cell, self.scored.setup.draws)
        return self._bootstraps[cell]

    @cached_property
    def matches(self) -> Array:
        x = self.samples.compiled.inputs
        assert isinstance(x, Labels | LabelSets)
        return self.samples.column(x.matches)


@dataclass(frozen=True)
class ModelSample:
    predictor: Predictor
    #: One for each fold, or else only one.
    cells: Sequence[int]

    @property
    def samples(self) -> Samples:
        return self.predictor.samples

    @property
    def values(self) -> Array:
        return self.predictor.values[list(self.cells)]

    @property
    def rows(self) -> pl.DataFrame:
        """Those that it uses, fold by fold."""
        parts = [self.samples.rows[self.samples.each_row.places[cell]] for cell in self.cells]
        return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=False)

    def own(self, values: Array, keys: Sequence[str] | None = None) -> Array:
        """From a value for each unit of all cells, those of its first."""
        units = self.samples.units if keys is None else self.samples.units_by(keys)
        return values[units.places[self.cells[0]]]

    def influence(self, keys: Sequence[str]) -> Array:
        return self.own(self.samples.influence(self.samples.units_by(keys)), keys)

    @property
    def noise(self) -> Noise:
        """Over its folds together, as far as flags need it."""
        found, cells = self.samples.noise, list(self.cells)
        variance = found.variance[cells]
        fourth = (found.fourth[cells] * (variance / variance.sum()) ** 2).sum()
        figures = (
            *(
                found.units[cells].sum(),
                variance.sum() / len(cells) ** 2,
                found.rarest[cells].sum(),
            ),
            *(np.nan, fourth, found.bias[cells].mean()),
        )
        return Noise(*(np.array([figure]) for figure in figures))  # type: ignore[arg-type]
