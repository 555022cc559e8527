"""The faults that a rehearsal plants. Each changes every window of the rows that it is given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.core.columns import named
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW
from polars_eval.inference.units import numbered
from polars_eval.scoring.plan import held


@dataclass(frozen=True)
class Planter:
    """A method gives None where its fault makes no sense, as a shift does for text."""

    spec: Spec
    #: The rows of the baseline, and those to be broken.
    accepted: pl.DataFrame
    rows: pl.DataFrame

    @property
    def _scores(self) -> list[str]:
        if self.spec.predicted is None:
            return []
        return list(dict.fromkeys(name for name, _ in held(None, self.spec.predicted, ())))

    def _changed(self, change: Callable[[pl.Expr, pl.Series], pl.Expr]) -> pl.DataFrame | None:
        """With each score changed, given its accepted values as floats."""
        types = [self.rows.schema[name] for name in self._scores]
        if not types or not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in types):
            return None
        return self.rows.with_columns(
            change(
                named(name).cast(pl.Float64), self.accepted[name].cast(pl.Float64).fill_nan(None)
            )
            .cast(dtype, strict=False)
            .alias(name)
            for name, dtype in zip(self._scores, types, strict=True)
        )

    def inverted(self) -> pl.DataFrame | None:
        def change(score: pl.Expr, usual: pl.Series) -> pl.Expr:
            return 1 - score if _are_shares(usual) else pl.lit(usual.max()) + usual.min() - score

        return self._changed(change)

    def _shuffled(self, among: pl.Series) -> pl.DataFrame | None:
        """Within each window, and only among the rows that are marked."""
        if not self._scores:
            return None
        cell = self.rows[WINDOW].to_physical().to_numpy()
        places = np.flatnonzero(among.to_numpy())
        draws = np.random.default_rng(self.spec.seed).random(len(places))
        source = np.arange(self.rows.height)
        source[places[np.argsort(cell[places], kind="stable")]] = places[
            np.lexsort([draws, cell[places]])
        ]
        return self.rows.with_columns(self.rows[name].gather(source) for name in self._scores)

    def shuffled(self) -> pl.DataFrame | None:
        return self._shuffled(pl.repeat(True, self.rows.height, eager=True))

    def shifted(self) -> pl.DataFrame | None:
        """Probabilities have their odds doubled, and amounts rise by half a standard deviation."""
        if any(not self.rows.schema[name].is_float() for name in self._scores):
            return None

        def change(score: pl.Expr, usual: pl.Series) -> pl.Expr:
            return (
                2 * score / (1 + score) if _are_shares(usual) else score + pl.lit(usual.std()) / 2
            )

        return self._changed(change)

    def constant(self) -> pl.DataFrame | None:
        firsts = (pl.lit(self.rows[name].drop_nulls().head(1)).first() for name in self._scores)
        return self.rows.with_columns(firsts) if self._scores else None

    def one_group_shuffled(self) -> pl.DataFrame | None:
        """The largest group of the first `by`; where there is none, a third of the rows."""
        by = next((scope.by for scope in self.spec.scopes if scope.by), None)
        if by is None:
            return self._shuffled(pl.int_range(self.rows.height, eager=True) % 3 == 0)
        group = numbered(self.rows.select(pl.nth(self.rows.columns.index(by[0])).alias("g")), ["g"])
        return self._shuffled(pl.Series(group == np.bincount(group).argmax()))

    def feature_zeroed(self) -> pl.DataFrame | None:
        """The first feature that a gate watches, as it is logged. Text takes one of its values."""
        watched = (gate.column for gate in self.spec.every_gate if gate.column)
        if (name := next((each for each in watched if each not in self._scores), None)) is None:
            return self.rows
        values = self.rows[name]
        one = pl.Series(name, [0]).cast(values.dtype) if values.dtype.is_numeric() else values[:1]
        return self.rows.with_columns(one.new_from_index(0, len(values)))

    def rows_lost(self) -> pl.DataFrame:
        """Two in three."""
        return self.rows.filter(
            np.random.default_rng(self.spec.seed).random(self.rows.height) < 1 / 3
        )

    def loaded_twice(self) -> pl.DataFrame:
        return pl.concat([self.rows, self.rows])

    def stale(self) -> pl.DataFrame:
        """Each window has the rows of the last one that was accepted."""
        last = self.accepted.filter(pl.col(WINDOW) == pl.max(WINDOW)).drop(WINDOW)
        return self.rows.select(pl.col(WINDOW).unique()).join(last, how="cross")[self.rows.columns]

    def labels_leaked(self) -> pl.DataFrame | None:
        actual = self.spec.actual
        if actual is None or actual not in self.rows or len(self._scores) != 1:
            return None
        (name,) = self._scores
        labels = self.rows[actual]
        labels = labels.cast(pl.String) if labels.dtype in (pl.Categorical, pl.Enum) else labels
        leaked = labels.cast(self.rows.schema[name], strict=False).alias(name)
        return self.rows.with_columns(leaked.fill_null(self.rows[name])) if leaked.count() else None


def _are_shares(values: pl.Series) -> bool:
    return bool(values.is_between(0, 1).all())


Fault: TypeAlias = Callable[[Planter], pl.DataFrame | None]
FAULTS: list[Fault] = [
    *(Planter.inverted, Planter.shuffled, Planter.shifted, Planter.constant),
    *(Planter.one_group_shuffled, Planter.feature_zeroed, Planter.rows_lost),
    *(Planter.loaded_twice, Planter.stale, Planter.labels_leaked),
]
