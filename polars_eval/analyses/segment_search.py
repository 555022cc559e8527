"""Looks for the conjunctions of conditions under which a value for each row is highest."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from polars_eval.analyses.features import Feature, Run
from polars_eval.core.errors import InputError, counted
from polars_eval.inference.units import Array

MOST_COMBINATIONS, MOST_SEGMENTS = 5_000, 100_000_000
#: A segment that stands out by fewer standard errors is not worth a test.
_LEAST = 2.0
_SMALLER = "Use fewer features, or a smaller depth."


def need_few_combinations(features: int, depth: int) -> None:
    count = sum(math.comb(features, size) for size in range(1, depth + 1))
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"{counted(features, 'feature')} at depth {depth} make {count:,} combinations, and a "
            f"search takes at most {MOST_COMBINATIONS:,}. {_SMALLER}"
        )


@dataclass(frozen=True)
class Segment:
    conditions: tuple[tuple[Feature, Run], ...]
    #: Whether its values were high, or low.
    sign: int = 1

    @property
    def sql(self) -> str:
        return " AND ".join(feature.condition(run) for feature, run in self.conditions) or "TRUE"

    @property
    def parents(self) -> list[Segment]:
        """Those with one condition fewer."""
        fewer = (
            combinations(self.conditions, len(self.conditions) - 1) if self.conditions[1:] else ()
        )
        return [Segment(each, self.sign) for each in fewer]

    def holds(self, rows: Array) -> Array:
        found = np.ones(len(rows), bool)
        for feature, (first, last) in self.conditions:
            codes = feature.codes[rows]
            found &= (codes >= first) & (codes <= last)
        return found


def _in_runs(table: Array, features: Sequence[Feature]) -> Array:
    """From sums in bins, those in runs, along each axis."""
    for axis, feature in enumerate(features):
        if feature.is_ordered:
            table = np.moveaxis(np.tensordot(feature.members, table, (1, axis)), 0, axis)
    return table


class Search:
    """Every segment of up to `depth` conditions is tried, from a table for each combination."""

    def __init__(self, features: Sequence[Feature], depth: int) -> None:
        self._features = features
        self._combinations = [
            each for size in range(1, depth + 1) for each in combinations(features, size)
        ]
        tried = [0] * (depth + 1)
        for each in self._combinations:
            tried[len(each)] += math.prod(len(feature.runs) for feature in each)
        if sum(tried) > MOST_SEGMENTS:
            raise InputError(
                f"These features make {sum(tried):,} segments, and a search takes at most "
                f"{MOST_SEGMENTS:,}. {_SMALLER}"
            )
        # The largest square that chance gives among so many, which a longer condition must repay.
        self._penalties = [2 * math.log(max(count, 1)) for count in tried]

    def divides(self, rows: Array, fewest: int) -> bool:
        """Whether any condition holds for so many rows, and fails for as many."""
        sizes = (f.members @ np.bincount(f.codes[rows], minlength=f.bins) for f in self._features)
        return any(((n >= fewest) & (len(rows) - n >= fewest)).any() for n in sizes)

    def _tables(self, rows: Array, *weights: Array | None) -> Iterator[list[Array]]:
        codes = {feature: feature.codes[rows] for feature in self._features}
        for each in self._combinations:
            cells, shape = codes[each[0]].astype(np.intp), [feature.bins for feature in each]
            for feature in each[1:]:
                cells *= feature.bins
                cells += codes[feature]
            yield [np.bincount(cells, w, math.prod(shape)).reshape(shape) for w in weights]

    def _best(
        self, tables: list[list[Array]], mean: float, size: int, fewest: float, sides: int
    ) -> tuple[float, float, Segment]:
        """Its merit and its deviate, where values have a variance of 1.

        A `size` of 0 sets a segment against 0, and not against the other rows.
        """
        best = (-math.inf, 0.0, Segment(()))
        for each, (counts, sums) in zip(self._combinations, tables, strict=True):
            n, excess = _in_runs(counts, each), _in_runs(sums - mean * counts, each)
            is_large = (n >= fewest) & (size - n >= fewest if size else True)
            deviates = np.where(is_large, excess / np.sqrt(n - n * n / size if size else n), 0)
            at = np.unravel_index((np.abs(deviates) if sides == 2 else deviates).argmax(), n.shape)
            top = abs(deviates[at]) if sides == 2 else deviates[at]
            if top >= _LEAST and (merit := top**2 - self._penalties[len(each)]) > best[0]:
                runs = [(feature, feature.runs[i]) for feature, i in zip(each, at, strict=True)]
                best = merit, top, Segment(tuple(runs), int(np.sign(deviates[at])))
        return best

    def segments(
        self, rows: Array, values: Array, fewest: float, *, sides: int, against_rest: bool
    ) -> Iterator[Segment]:
        """The most striking first. Each one's excess is taken out before the next is sought."""
        if not (len(rows) and (spread := values.std()) > 0):
            return
        values = values / spread
        tables = list(self._tables(rows, None, values))
        while (spread := values.std()) > 1e-6:
            mean, size = (values.mean(), len(rows)) if against_rest else (0.0, 0)
            scaled = [[counts, sums / spread] for counts, sums in tables]
            merit, top, segment = self._best(scaled, mean / spread, size, fewest, sides)
            overall = 0 if against_rest else values.sum() / spread / math.sqrt(len(rows))
            if overall >= _LEAST and overall**2 > merit:
                segment = Segment(())
            elif not top:
                return
            yield segment
            inside = np.flatnonzero(segment.holds(rows))
            own = values[inside]
            level = (values.sum() - own.sum()) / (size - len(own)) if against_rest else 0
            # Large errors vary more too, and would make every part of the segment look striking.
            left = level + (own - own.mean()) / max(own.std() / spread, 1)
            values[inside] = left
            for table, (change,) in zip(
                tables, self._tables(rows[inside], left - own), strict=True
            ):
                table[1] += change
