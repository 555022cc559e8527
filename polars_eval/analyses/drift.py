"""Whether the values of some columns have moved away from a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.analyses.periods import Periods
from polars_eval.core import plugin
from polars_eval.core.bins import BINS, MOST_CATEGORIES, bin_among, is_ordered
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import INDEPENDENT, DesignSpec
from polars_eval.core.errors import InputError, need_count
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import Columns, Flags, Frame, Guard
from polars_eval.inference.design import Design
from polars_eval.inference.multiplicity import adjust
from polars_eval.inference.study import need_level
from polars_eval.inference.units import GROUP, Array, indices_by
from polars_eval.inference.variance import Covariance, Sampling
from polars_eval.scoring.guards import Checks, Policy, flag_check

RESULT: dict[str, Any] = {
    "column": pl.String,
    **dict.fromkeys(["psi", "p_value", "p_adjusted"], pl.Float64),
    "drifted": pl.Boolean,
    "ks": pl.Float64,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_SIDES = ("reference", "count")


@dataclass(frozen=True)
class Binned:
    """One column in every group. The last bin of each group holds the nulls."""

    #: By group and bin.
    reference: Array
    counts: Array
    #: For each group, the edges between its bins, or the categories that have one.
    bins: pl.Series
    ks: Array

    def bin_of(self, values: pl.Series, group: int) -> Array:
        """The bin of each of a group's values."""
        bins, nulls = self.bins[group], self.counts.shape[1] - 1
        if bins.dtype == pl.Float64:
            numbers = values.to_physical() if values.dtype.is_temporal() else values
            return bin_among(bins.to_numpy(), numbers, nulls)
        common = bins.drop_nulls()
        found = values.cast(pl.String).replace_strict(
            common, range(len(common)), default=len(common), return_dtype=pl.Int64
        )
        return found.set(values.is_null(), nulls).to_numpy()


def _padded(lists: pl.Series, totals: Array) -> Array:
    lengths = lists.list.len().fill_null(0).to_numpy()
    found = np.zeros((len(lists), lengths.max(initial=0) + 1))
    values = lists.explode(empty_as_null=False, keep_nulls=False).to_numpy()
    found[np.arange(found.shape[1]) < lengths[:, None]] = values
    found[:, -1] = totals - found.sum(1)
    return found


@dataclass(frozen=True)
class Drift:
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
    ) -> Drift:
        periods = Periods.of(frame, reference, by)
        spec.need_pooled_rows("drift")
        spec.refuse("drift", "fold", "it compares two frames, and no fitted models.")
        spec.refuse("drift", "weight_kind", "it counts rows, and takes no weight.")
        design = Design.of(periods.source, spec)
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
    """The columns of a `Drift`, counted."""

    drift: Drift
    #: The keys of each group, and the reference's rows and the others with their `GROUP`.
    groups: pl.DataFrame
    sides: Sequence[pl.DataFrame]

    @classmethod
    def of(cls, drift: Drift, rows: pl.DataFrame) -> BinnedColumns:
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

    def _binned(self, found: pl.DataFrame, bins: str, ks: Array) -> Binned:
        old, new = (_padded(found[k], n) for k, n in zip(_SIDES, self.sizes, strict=True))
        return Binned(old, new, found[bins], ks)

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
        tables = zip(columns, (each.struct.unnest() for each in found), strict=True)
        return {c: self._binned(table, "edges", table["ks"].to_numpy()) for c, table in tables}

    def _of_categories(self, column: Column) -> Binned:
        keys = [GROUP] if GROUP in self.sides[0] else []
        counted = (
            side.lazy().group_by(*keys, value=column.raw).len(name).cast({"value": pl.String})
            for side, name in zip(self.sides, _SIDES, strict=True)
        )
        both = pl.concat(counted, how="diagonal").drop_nulls("value").group_by(*keys, "value").sum()
        # Chosen by both samples together, the commonest favour neither.
        both = both.sort(pl.sum_horizontal(_SIDES), "value", descending=[True, False])
        rank = pl.int_range(pl.len()).clip(0, MOST_CATEGORIES)
        both = both.with_columns(rank=rank.over(keys) if keys else rank)
        value = pl.when(pl.col("rank") < MOST_CATEGORIES).then("value")
        pooled = both.with_columns(value).group_by(*keys, "rank", "value").sum().sort("rank")
        found = self._by_group(pooled, *map(pl.col, ["value", *_SIDES]))
        return self._binned(found, "value", np.full(self.count, np.nan))

    @cached_property
    def binned(self) -> dict[Column, Binned]:
        ordered = [column for column in self.drift.columns if is_ordered(column.dtype)]
        found = self._of_numbers(ordered) if ordered else {}
        return {c: found.get(c) or self._of_categories(c) for c in self.drift.columns}

    @cached_property
    def _sampled(self) -> list[list[tuple[pl.DataFrame, Sampling]]]:
        """For each group and either frame: its rows, and how they were sampled."""
        found = []
        for side in self.sides:
            parts = [side]
            if GROUP in side:
                parts = [
                    side.drop(GROUP)[own] for own in indices_by(side[GROUP].to_numpy(), self.count)
                ]
            found.append([(rows, self.drift.design.sampling(rows)) for rows in parts])
        return [list(both) for both in zip(*found, strict=True)]

    def _share_covariances(self, column: Column, group: int) -> list[Covariance]:
        """Those of the shares in each bin, in the reference and in the frame."""
        binned, found = self.binned[column], []
        count = binned.counts.shape[1]
        for rows, sampling in self._sampled[group]:
            bins = binned.bin_of(rows[column.slot], group)
            influence = sampling.share_influence(np.ones(rows.height), bins, count)
            found.append(sampling.covariance(influence))
        return found

    def _p_values(self, column: Column) -> Array:
        old, new = self.binned[column].reference, self.binned[column].counts
        if self.drift.design.is_independent:
            return stability.p_values(old, new)
        effects = np.full((3, self.count), np.nan)
        for group in np.flatnonzero(np.minimum(*self.sizes)).tolist():
            covariances = self._share_covariances(column, group)
            effects[:, group] = stability.design_effects(old[group], new[group], covariances)
        return stability.p_values(old, new, stability.DesignEffects(*effects))

    @np.errstate(all="ignore")
    def table(self, level: float, policy: Policy) -> pl.DataFrame:
        """A row for each group and column, with the keys under their private names."""
        every, keys = self.binned.values(), self.drift.periods.source.keys

        def by_row(of_columns: Sequence[Array]) -> Array:
            return np.stack(of_columns, 1).ravel()

        p_values = by_row([self._p_values(column) for column in self.binned])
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
            fix="Each frame needs several. To hold one night against many, use a gate with time.",
        )
        checks = Checks({"no_rows": no_rows, "too_few": too_few}, {k.slot: k.name for k in keys})
        policy.enforce(checks, table.gather_every(len(every)))
        return table.with_columns(flags=checks.flags())


def drift(
    frame: Frame,
    *,
    reference: pl.DataFrame | pl.LazyFrame,
    columns: Columns | None = None,
    by: Columns | None = None,
    bins: int = BINS,
    design: DesignSpec = INDEPENDENT,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """Whether each of `columns` is distributed as in the frame `reference`. It needs no labels.

    It gives the groups, `column`, `psi`, `p_value`, `p_adjusted`, `drifted`, `ks` for numbers and
    dates, `n` and `flags`. Numbers go in `bins` at the reference's quantiles, and null is a value.
    By default it takes every column that both frames have. `cluster` and `order_by` allow for rows
    that are alike within each frame. To hold one night against many, use a gate with `time`.

    >>> old = pl.DataFrame({"hour": [8, 12, 18] * 50})
    >>> new = pl.DataFrame({"hour": [0] * 100})
    >>> new.eval.drift(reference=old).select("column", "drifted", "ks").rows()
    [('hour', True, 1.0)]
    """
    policy, level = Policy.of(guard, allow), need_level(level)
    job = Drift.of(frame, reference, columns, by, bins, design)
    source: Source = job.periods.source
    schema = job.periods.schema(RESULT)

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        table = BinnedColumns.of(job, rows).table(level, policy)
        return table.select(*(key.raw.alias(key.name) for key in source.keys), *RESULT)

    return on_rows(frame, source, work, schema)
