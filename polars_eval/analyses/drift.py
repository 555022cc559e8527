"""Whether the values of some columns have moved away from a reference."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.analyses.drift_tests import Binned, RelatedRows
from polars_eval.analyses.periods import Periods
from polars_eval.core import plugin
from polars_eval.core.bins import BINS, Categories, bin_among, edges_of, is_crowded_out, is_ordered
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, need_count
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import Columns, Flags, Frame, Guard
from polars_eval.inference.dependence import Choice
from polars_eval.inference.design import Design
from polars_eval.inference.found_units import advice_of
from polars_eval.inference.multiplicity import adjust
from polars_eval.inference.study import need_level
from polars_eval.inference.units import GROUP, Array
from polars_eval.scoring.guards import Checks, Policy, flag_check

RESULT: dict[str, Any] = {
    "column": pl.String,
    **dict.fromkeys(["psi", "p_value", "p_adjusted"], pl.Float64),
    "drifted": pl.Boolean,
    "ks": pl.Float64,
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}


def _padded(lists: Sequence[Any], totals: Array) -> Array:
    """By group and bin. What the bins lack of `totals` is null, and goes in the last."""
    lengths = np.array([*map(len, lists)], np.int64)
    found = np.zeros((len(lists), lengths.max(initial=0) + 1))
    found[np.arange(found.shape[1]) < lengths[:, None]] = np.concatenate([[], *lists])
    found[:, -1] = totals - found.sum(1)
    return found


def _beside_common_values(sides: Sequence[pl.Series], bins: int) -> list[Array]:
    """The edges that the kernel does not give, and the counts of either side."""
    old = sides[0].cast(pl.Float64).drop_nans().drop_nulls().to_numpy() + 0.0
    edges = edges_of(*np.unique(old, return_counts=True), bins)
    count = len(edges) + 1
    return [edges, *(np.bincount(bin_among(edges, s, count), None, count + 1)[:-1] for s in sides)]


def _has_common_values(edges: Sequence[float], counts: Sequence[float], bins: int) -> bool:
    """Whether they crowd out the others, which the kernel then puts in too few bins."""
    total = sum(counts)
    pairs = zip(edges, edges[1:], counts[1:], strict=False)
    common = (n for a, b, n in pairs if n * bins >= total and math.nextafter(a, math.inf) >= b)
    return bool(is_crowded_out(total - sum(common), total))


@dataclass(frozen=True)
class DriftComparison:
    periods: Periods
    columns: Sequence[Column]
    bins: int
    design: Design

    @classmethod
    def of(
        cls,
        frame: Any,
        reference: Any,
        columns: Columns | None,
        by: Columns | None,
        bins: int,
        spec: DesignSpec,
    ) -> DriftComparison:
        periods = Periods.of(frame, reference, by)
        spec.need_pooled_rows("drift")
        spec.refuse("drift", "fold", "it compares two frames, and no fitted models.")
        spec.refuse("drift", "weight_kind", "it counts rows, and takes no weight.")
        design = Design.of(periods.source, spec)
        design = design.searching(periods.source, ()) if spec.names_no_unit else design
        periods.catch_up()
        if columns is None:
            keys = {key.name for key in (*periods.source.keys, *design.related)}
            shared = (name for name in periods.source.schema if name in periods.earlier.schema)
            columns = [name for name in shared if name not in keys]
        taken = [
            periods.take(each, "columns") for each in periods.source.expand(columns, "columns")
        ]
        if not taken:
            raise InputError("There is no column to compare. Name some that both frames have.")
        for column in taken:
            column.need_plain("columns")
        return cls(periods, list(dict.fromkeys(taken)), need_count("bins", bins, 2, 1000), design)


@dataclass(frozen=True, eq=False)
class BinnedColumns:
    """The columns of a `DriftComparison`, counted."""

    drift: DriftComparison
    #: The keys of each group, and the reference's rows and the others with their `GROUP`.
    groups: pl.DataFrame
    sides: Sequence[pl.DataFrame]

    @classmethod
    def of(cls, drift: DriftComparison, rows: pl.DataFrame) -> BinnedColumns:
        return cls(drift, *drift.periods.numbered(rows))

    @property
    def count(self) -> int:
        return self.groups.height if self.drift.periods.source.keys else 1

    @cached_property
    def sizes(self) -> list[Array]:
        if GROUP not in self.sides[0]:
            return [np.array([side.height]) for side in self.sides]
        return [np.bincount(side[GROUP].to_numpy(), minlength=self.count) for side in self.sides]

    def _by_group(self, table: pl.LazyFrame, *lists: pl.Expr) -> pl.DataFrame:
        if GROUP not in self.sides[0]:
            return table.select(each.implode() for each in lists).collect(engine="in-memory")
        every = pl.LazyFrame({GROUP: np.arange(self.count)})
        found = every.join(table.group_by(GROUP).agg(lists), GROUP, "left", maintain_order="left")
        return found.drop(GROUP).select(pl.all().fill_null([])).collect(engine="in-memory")

    def _binned(self, groups: Sequence[Sequence[Any]], ks: Array) -> Binned:
        """From each group's bins, and the counts of either side."""
        old, new = (_padded([g[1 + side] for g in groups], self.sizes[side]) for side in (0, 1))
        return Binned(old, new, [each[0] for each in groups], ks)

    def _of_numbers(self, columns: Sequence[Column]) -> dict[Column, Binned]:
        def numbers(side: pl.DataFrame, column: Column) -> pl.Expr:
            dtype = side.schema[column.slot]
            values = column.raw.to_physical() if dtype.is_temporal() else column.raw
            return values if dtype in plugin.NATIVE else values.cast(pl.Float64)

        old, new = (
            self._by_group(side.lazy(), *(numbers(side, c) for c in columns)) for side in self.sides
        )
        lists, options = (
            old.rename(lambda slot: f"old {slot}").hstack(new),
            {"bins": self.drift.bins},
        )
        found = lists.select(
            plugin.call("two_samples", [pl.col(f"old {c.slot}"), c.raw], options) for c in columns
        )
        binned, bins = {}, self.drift.bins
        for column, result in zip(columns, found, strict=True):
            table = result.struct.unnest()
            groups: list[Sequence[Any]] = [*table["edges", "reference", "count"].rows()]
            for i, (edges, counts, _) in enumerate(groups):
                if _has_common_values(edges, counts, bins):
                    groups[i] = _beside_common_values([s[column.slot][i] for s in (old, new)], bins)
            binned[column] = self._binned(groups, table["ks"].to_numpy())
        return binned

    def _of_categories(self, column: Column) -> Binned:
        keys, groups = [GROUP] if GROUP in self.sides[0] else [], []
        counted = (
            side.lazy().group_by(*keys, value=column.raw).len().drop_nulls("value")
            for side in self.sides
        )
        old, new = (self._by_group(c, pl.col("value").cast(str), pl.col("len")) for c in counted)
        for (names, counts), (later, sizes) in zip(old.rows(), new.rows(), strict=True):
            bins = Categories.of(names, np.array(counts))
            own = bins.bin_of(names, np.array(counts) == 1), bins.bin_of(later)
            both = map(np.bincount, own, (counts, sizes), [bins.new + 1] * 2)
            groups.append([bins, *both])
        return self._binned(groups, np.full(self.count, np.nan))

    @cached_property
    def binned(self) -> dict[Column, Binned]:
        ordered = [column for column in self.drift.columns if is_ordered(column.dtype)]
        found = self._of_numbers(ordered) if ordered else {}
        return {c: found.get(c) or self._of_categories(c) for c in self.drift.columns}

    @np.errstate(all="ignore")
    def _tests(self) -> list[tuple[Array, list[Choice]]]:
        """For each column: the p-value and the unit in each group."""
        design = self.drift.design
        if design.is_independent and not design.candidates:
            every = self.binned.values()
            return [
                (stability.p_values(b.tested_reference, b.counts), [Choice()] * self.count)
                for b in every
            ]
        related = RelatedRows(design, self.sides, self.count)
        return [related.tested(column, each) for column, each in self.binned.items()]

    @np.errstate(all="ignore")
    def table(self, level: float, policy: Policy) -> pl.DataFrame:
        """A row for each group and column, with the keys under their private names."""
        every, keys = self.binned.values(), self.drift.periods.source.keys

        def by_row(of_columns: Sequence[Array]) -> Array:
            return np.stack(of_columns, 1).ravel()

        tests, design = self._tests(), self.drift.design
        p_values = by_row([each for each, _ in tests])
        choices = [own[group] for group in range(self.count) for _, own in tests]
        psi = by_row([stability.psi(each.reference, each.counts) for each in every])
        group = np.repeat(np.arange(self.count), len(every))
        figures = {
            "column": pl.Series(
                [column.name for column in self.binned] * self.count, dtype=pl.String
            ),
            "psi": np.where(np.minimum(*self.sizes)[group] > 0, psi, np.nan),
            "p_value": p_values,
            "p_adjusted": adjust(p_values, "holm"),
            "ks": by_row([each.ks for each in every]),
            "unit": pl.Series([design.found(c.unit).unit_name for c in choices], dtype=pl.String),
            "n": self.sizes[1][group],
        }
        table = pl.DataFrame(figures).fill_nan(None)
        table = table.with_columns(
            *(key.gather(group) for key in self.groups),
            drifted=pl.col("p_adjusted") < 1 - level,
            no_rows=pl.when(pl.col("psi").is_null()).then(0),
            too_few=pl.when(pl.col("psi").is_not_null() & pl.col("p_value").is_null()).then("n"),
        )
        no_rows = flag_check(
            "no_rows",
            "drift",
            self.drift.columns[0].name,
            message="has no rows in one of the two frames",
            fix="A group needs rows in both. Check the filters upstream, or group less finely.",
        )
        too_few = flag_check(
            "small_sample",
            "drift",
            (self.drift.design.unit or self.drift.columns[0]).name,
            kind="null",
            message="has too few values in one of the two frames to measure the noise by",
            fix="Each frame needs several, unless they are days and the other has five or more.",
        )
        checks = Checks({"no_rows": no_rows, "too_few": too_few}, {k.slot: k.name for k in keys})
        advice = [(advice_of(c), c.candidate.column.name if c.candidate else "") for c in choices]
        for flag, name in dict.fromkeys(advice):
            if flag:
                counts = [1 if each == (flag, name) else None for each in advice]
                table = table.with_columns(pl.Series(f"{flag} {name}", counts))
                checks = checks.adding(f"{flag} {name}", flag_check(flag, "drift", name))
        of_groups = table.group_by(pl.Series(GROUP, group), maintain_order=True)
        policy.enforce(checks, of_groups.agg(pl.all().drop_nulls().first()))
        return table.with_columns(flags=checks.flags())


def drift(
    frame: Frame,
    *,
    reference: Any,
    columns: Columns | None = None,
    by: Columns | None = None,
    bins: int = BINS,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """Whether each of `columns` is distributed as in the frame `reference`. It needs no labels.

    It gives the groups, `column`, `psi`, `p_value`, `p_adjusted`, `drifted`, `ks` for numbers and
    dates, `unit`, `n` and `flags`. Numbers go in `bins` at the reference's quantiles, and null is
    a value. By default it takes every column that both frames have. It allows for rows of one day
    or id that are alike, as `interval` does, and holds one night to how the reference's days vary.

    >>> old = pl.DataFrame({"hour": [8, 12, 18] * 50})
    >>> new = pl.DataFrame({"hour": [0] * 100})
    >>> new.eval.drift(reference=old).select("column", "drifted", "ks").rows()
    [('hour', True, 1.0)]
    """
    policy, level = Policy.of(guard, allow), need_level(level)
    job = DriftComparison.of(frame, reference, columns, by, bins, design)
    source: Source = job.periods.source
    schema = job.periods.schema(RESULT)

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        table = BinnedColumns.of(job, rows).table(level, policy)
        return table.select(*(key.raw.alias(key.name) for key in source.keys), *RESULT)

    return on_rows(frame, source, work, schema)
