"""What was sampled independently: rows, clusters of rows, or the cases that a row counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.core import plugin

Array: TypeAlias = NDArray[Any]
#: Some rows or units: a slice where they lie together.
Indices: TypeAlias = slice | Array
#: The column that numbers each row's group.
GROUP = "group number"


def numbered(rows: pl.DataFrame, keys: Sequence[str]) -> Array:
    """For each row, the number of its group in the order of the keys."""
    if not keys:
        return np.zeros(rows.height, np.int64)
    plain = (plugin.as_key(key, rows.schema[key]) for key in keys)
    inputs = [pl.col(k).rank("dense") if p is None else p for k, p in zip(keys, plain, strict=True)]
    return rows.select(plugin.call("group_numbers", inputs, {"keys": len(keys)}))[:, 0].to_numpy()


def run_starts(numbers: Array) -> Array:
    return np.flatnonzero(np.r_[len(numbers) > 0, numbers[1:] != numbers[:-1]])


def _runs_of(numbers: Array, count: int) -> list[slice] | None:
    """Where each of the numbers below `count` stands, if equal ones all lie together."""
    if count == 1:
        return [slice(0, len(numbers))]
    starts = run_starts(numbers)
    if len(starts) > count or len(np.unique(numbers[starts])) < len(starts):
        return None
    runs = [slice(0, 0)] * count
    for start, end in zip(starts, [*starts[1:], len(numbers)], strict=False):
        runs[numbers[start]] = slice(start, end)
    return runs


def indices_by(numbers: Array, count: int) -> list[Indices]:
    """Where each of the numbers below `count` stands."""
    if (runs := _runs_of(numbers, count)) is not None:
        return [*runs]
    ends = np.bincount(numbers, minlength=count).cumsum()
    return [*np.split(np.argsort(numbers, kind="stable"), ends[:-1])[:count]]


def partition(rows: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame]:
    """The rows of each group, in the order of the keys."""
    numbers = numbered(rows, keys)
    count = int(numbers.max(initial=-1)) + 1 if keys else 1
    return [rows[indices] for indices in indices_by(numbers, count)]


@dataclass(frozen=True, eq=False)
class Units:
    """The sampled units of all groups."""

    groups: int
    #: The group of each unit.
    group: Array
    #: The unit of each row, where a row is not its own.
    of_row: Array | None = None
    #: The number of cases that each unit stands for.
    frequency: Array | None = None

    @classmethod
    def joining(cls, groups: int, group_of_row: Array, of_row: Array) -> Units:
        group = np.empty(int(of_row.max(initial=-1)) + 1, np.int64)
        group[of_row] = group_of_row
        return cls(groups, group, of_row)

    @property
    def count(self) -> int:
        return len(self.group)

    @cached_property
    def _runs(self) -> list[slice] | None:
        """Where large groups lie one after another and no unit counts twice: each one's units."""
        if self.frequency is not None or (self.groups > 1 and self.count < 10_000 * self.groups):
            return None
        return _runs_of(self.group, self.groups)

    @cached_property
    def cases(self) -> Array:
        if self._runs:
            return np.array([run.stop - run.start for run in self._runs], float)
        return np.bincount(self.group, self.frequency, self.groups).astype(float)

    @cached_property
    def indices(self) -> list[Indices]:
        return [*self._runs] if self._runs else indices_by(self.group, self.groups)

    def gather(self, values: Array) -> Array:
        """From a value for each row, the sum in each unit."""
        if self.of_row is None:
            return values
        return np.bincount(self.of_row, values, self.count).astype(float, copy=False)

    def total(self, values: Array) -> Array:
        """From a value for each unit, the sum over each group's cases."""
        counted = values if self.frequency is None else values * self.frequency
        if self.groups == 1:
            return np.array([counted.sum()], float)
        return np.bincount(self.group, counted, self.groups).astype(float)

    def dot(self, first: Array, second: Array) -> Array:
        """The `total` of the product of two values for each unit."""
        if self._runs:
            # Unlike BLAS, this adds in the same order at any thread count.
            return np.array([np.einsum("i,i", first[run], second[run]) for run in self._runs])
        return self.total(first * second)

    def each(self, values: Array) -> Array:
        """Gives each unit the value of its group, in a form that broadcasts."""
        return values if self.groups == 1 else values[self.group]

    def centred(self, values: Array) -> Array:
        return np.asarray(values - self.each(self.total(values) / self.cases))
