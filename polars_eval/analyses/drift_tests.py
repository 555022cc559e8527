"""The test of drift where the rows of a day or an id may be alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.core.bins import Categories, bin_among
from polars_eval.core.columns import Column
from polars_eval.inference.dependence import TESTED, WHOLE, Choice, chosen, labels_to_test
from polars_eval.inference.design import Candidate, Design
from polars_eval.inference.units import GROUP, Array, indices_by
from polars_eval.inference.variance import Covariance, Sampling, borrows


@dataclass(frozen=True)
class Binned:
    """One column in every group. The last bin of each group holds the nulls."""

    #: By group and bin.
    reference: Array
    counts: Array
    #: For each group, the edges between its bins, or its `Categories`.
    bins: Sequence[Any]
    ks: Array

    @property
    def tested_reference(self) -> Array:
        effects = [each.design_effect if isinstance(each, Categories) else 1 for each in self.bins]
        return np.asarray(self.reference / np.array(effects)[:, None])

    def bin_of(self, values: pl.Series, group: int, *, is_reference: bool) -> Array:
        """The bin of each of a group's values."""
        bins, nulls = self.bins[group], self.counts.shape[1] - 1
        if not isinstance(bins, Categories):
            numbers = values.to_physical() if values.dtype.is_temporal() else values
            return bin_among(bins, numbers, nulls)
        text = values.cast(pl.String).alias("value")
        names, counts = text.drop_nulls().value_counts()
        own = bins.bin_of(names.to_list(), counts.to_numpy() == 1 if is_reference else None)
        found = text.replace_strict(names, pl.Series(own), default=nulls, return_dtype=pl.Int64)
        return found.to_numpy()


@dataclass(frozen=True, eq=False)
class RelatedRows:
    design: Design
    #: The reference's rows and the frame's. Where there are several groups, they have `GROUP`.
    sides: Sequence[pl.DataFrame]
    groups: int
    _samplings: dict[tuple[int, Candidate | None], list[Sampling]] = field(default_factory=dict)

    @cached_property
    def _rows(self) -> list[list[pl.DataFrame]]:
        """By group and side."""

        def parts(side: pl.DataFrame) -> list[pl.DataFrame]:
            if GROUP not in side:
                return [side]
            return [
                side.drop(GROUP)[own] for own in indices_by(side[GROUP].to_numpy(), self.groups)
            ]

        return [list(both) for both in zip(*map(parts, self.sides), strict=True)]

    @cached_property
    def _units(self) -> dict[Candidate, list[tuple[int, int, Array, Array, Array]]]:
        """For each group and side with repeats: the tested rows, their units, and the labels."""
        found: dict[Candidate, list[tuple[int, int, Array, Array, Array]]] = {}
        larger = max(self.sides, key=len)
        for candidate in (each.among(*self.sides) for each in self.design.candidates):
            tested = labels_to_test(larger, candidate, self.groups)
            for group, side in np.ndindex(len(self._rows), 2):
                labels = self._rows[group][side].select(tested).to_series()
                distinct, unit = np.unique(labels.drop_nulls().to_numpy(), return_inverse=True)
                if len(distinct) < len(unit) or (candidate.is_time and len(unit)):
                    kept = labels.is_not_null().arg_true().to_numpy()
                    found.setdefault(candidate, []).append((group, side, kept, unit, distinct))
        return found

    def _choices(self, bins: Sequence[Sequence[Array]], count: int) -> list[Choice]:
        """From the bin of each row, by group and side."""
        sums = {}
        for candidate, units in self._units.items():
            parts = []
            for group, side, kept, unit, labels in units:
                cells = bins[group][side][kept].astype(np.int64) * len(labels) + unit
                counts = np.bincount(cells, None, count * len(labels)).reshape(count, -1)
                numbers: dict[str, Any] = {
                    GROUP: pl.col(GROUP) + side * count,
                    WHOLE: group,
                    TESTED: group,
                }
                parts.append(stability.sums_of_counts(counts, labels).with_columns(**numbers))
            sums[candidate] = pl.concat(parts)
        return chosen(sums, self.groups)

    def _covariances(
        self, group: int, unit: Candidate | None, bins: Sequence[Array], count: int
    ) -> list[Covariance]:
        """Those of the shares in each bin, on either side."""
        design, sides = self.design.found(unit), self._rows[group]
        if (group, unit) not in self._samplings:
            labels = [unit.labels.alias(unit.unit.slot)] if unit else []
            self._samplings[group, unit] = [design.sampling(s.with_columns(labels)) for s in sides]
        samplings, ones = self._samplings[group, unit], [np.ones(len(each)) for each in bins]
        days = [each.cells.count for each in samplings]
        if design.is_by_time and borrows(min(days), max(days)):
            many = int(np.argmax(days))
            by_day = samplings[many].split(ones[many], bins[many], count)
            return stability.against_days(by_day, len(bins[1 - many]), min(days))
        return [
            sampling.covariance(sampling.share_influence(weights, own, count))
            for sampling, weights, own in zip(samplings, ones, bins, strict=True)
        ]

    def tested(self, column: Column, binned: Binned) -> tuple[Array, list[Choice]]:
        """The p-value and the unit of one column in each group."""
        old, new = binned.tested_reference, binned.counts
        plain, count = stability.p_values(old, new), old.shape[1]
        if self.design.is_independent and not self._units:
            return plain, [Choice()] * self.groups
        bins = [
            [
                binned.bin_of(rows[column.slot], group, is_reference=not side)
                for side, rows in enumerate(both)
            ]
            for group, both in enumerate(self._rows)
        ]
        choices, effects = self._choices(bins, count), np.full((3, self.groups), np.nan)
        choices = [
            Choice() if np.isnan(p) else each for each, p in zip(choices, plain, strict=True)
        ]
        is_related = np.array([bool(each.unit or self.design.unit) for each in choices], bool)
        for group in np.flatnonzero(is_related & ~np.isnan(plain)).tolist():
            covariances = self._covariances(group, choices[group].unit, bins[group], count)
            effects[:, group] = stability.design_effects(old[group], new[group], covariances)
        allowing = stability.p_values(old, new, stability.DesignEffects(*effects))
        return np.where(is_related, allowing, plain), choices
