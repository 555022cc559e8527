"""The statistics of each group, in the form that merges."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.types import WeightKind
from polars_eval.metrics.formulas import probe
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Groups, Mergeable, Statistic
from polars_eval.metrics.statistics.faults import SeenLabels, ViolationCount
from polars_eval.metrics.statistics.ranks import Order, Ranks
from polars_eval.metrics.statistics.registry import union
from polars_eval.metrics.statistics.table import side_by_side, tabulate_as
from polars_eval.scoring.closed_forms import WEIGHT_KINDS, keys_of, noise_statistics
from polars_eval.scoring.missing import missing_counts
from polars_eval.scoring.plan import Plan

#: Values in a batch. Larger ones merge less often, and take more memory.
BATCH = 6_000_000


def batches(rows: pl.LazyFrame, share: float = 1) -> Iterator[pl.DataFrame]:
    """At least one, which may be empty. Each has that `share` of the usual size."""
    schema, is_empty = rows.collect_schema(), True
    size = max(int(BATCH * share) // len(schema), 1)
    for batch in rows.collect_batches(chunk_size=size, engine="streaming"):
        is_empty = False
        yield batch
        del batch
    if is_empty:
        yield pl.DataFrame(schema=schema)


def unmergeable(compiled: CompiledMetric) -> str | None:
    """Why its states would not merge."""
    reasons = [s.unmergeable for s in compiled.statistics if not isinstance(s, Mergeable)]
    if any(window.origin == "constant" for window in compiled.windows):
        reasons.append(
            "quantile bins need every row; give their edges as bins"
            if "binning" in compiled.metric.options
            else "with order_by it needs the whole series; give it a scale column"
        )
    elif probe.reads_other_rows(compiled):
        reasons.append(
            "a term reads other rows, as x.actual - x.actual.mean() does; write the formula in "
            "aggregates such as x.variance, or compute the term first, as a column"
        )
    return reasons[0] if reasons else None


def need_mergeable(compiled: CompiledMetric) -> None:
    if reason := unmergeable(compiled):
        raise InputError(
            f"{compiled.metric.name} cannot be merged: {reason}. "
            "Leave it out of the summary, and get it from score."
        )


@dataclass(frozen=True, eq=False)
class StateLayout:
    """The columns of a plan's states."""

    plan: Plan
    #: Those under which it can give standard errors.
    weight_kinds: Sequence[WeightKind] = WEIGHT_KINDS

    def _keyed(self, of: Callable[[CompiledMetric], Mapping[str, Any]]) -> dict[str, Statistic]:
        """By a key that means the same in every plan of these models and metrics."""
        return {
            f"{model}/{compiled.metric.name}/{key}": statistic
            for model, of_model in enumerate(self.plan.compiled)
            for compiled in of_model
            for key, statistic in of(compiled).items()
        }

    @cached_property
    def needed(self) -> dict[str, Statistic]:
        return self._keyed(keys_of)

    @cached_property
    def optional(self) -> dict[str, Statistic]:
        """The statistics behind standard errors and `max_missing`. Scores do not need them."""
        noise = self._keyed(lambda compiled: noise_statistics(compiled, self.weight_kinds))
        return noise | self._keyed(
            lambda each: {f"missing {k}": s for k, s in missing_counts(each).missing.items()}
        )

    @cached_property
    def statistics(self) -> list[Mergeable]:
        every = union([*self.plan.statistics, *self.optional.values()])
        return [statistic for statistic in every if isinstance(statistic, Mergeable)]

    def of_no_rows(self, key: str, bits: int) -> pl.Expr:
        """The state to use where a table lacks a rule's statistic. A formula's has none."""
        statistic, every = self.needed[key], self.plan.every_metric
        if any(read.name == statistic.name for each in every for read in each.reads):
            raise KeyError(key)
        columns = [c for each in every for c in each.inputs.columns.values()]
        columns += [c for model in self.plan.models for c in model.columns]
        groups = Groups(pl.LazyFrame(schema={c.slot: c.dtype for c in columns}), {})
        assert isinstance(statistic, Mergeable)
        state = side_by_side(groups, {statistic.name: statistic.state(groups, bits)}).collect()
        return pl.lit(state.to_series()).gather(pl.repeat(0, pl.len()))

    def digests_of(self, metric: str) -> set[str]:
        """The keys of the terms that a metric's author did not label."""
        prefix = f"0/{metric}/"
        return {k for k, s in self.needed.items() if k.startswith(prefix) and s.label is None}

    @property
    def columns(self) -> dict[str, str]:
        return {key: statistic.name for key, statistic in (self.needed | self.optional).items()}


layout_of = lru_cache(maxsize=32)(StateLayout)


@dataclass(frozen=True)
class States:
    """A summary, a worker's part and a batch of rows are all this."""

    layout: StateLayout
    #: A row for each group, sorted: its keys, and a column for each statistic.
    table: pl.DataFrame
    #: Log2 of the resolution of its histograms.
    bits: int

    @property
    def plan(self) -> Plan:
        return self.layout.plan

    @classmethod
    def of(cls, layout: StateLayout, rows: pl.DataFrame, bits: int) -> States:
        groups = layout.plan.grouped(rows.lazy())
        table = tabulate_as(groups, layout.statistics, lambda s: s.state(groups, bits))
        return cls(layout, table.collect(), bits)

    @classmethod
    def adopting(
        cls, layout: StateLayout, table: pl.DataFrame, columns: Mapping[str, str], bits: int
    ) -> States:
        """From a table of another layout, whose `columns` are given by key."""
        plan = layout.plan
        found = {
            name: pl.col(columns[key]) for key, name in layout.columns.items() if key in columns
        }
        for key, statistic in layout.needed.items():
            if isinstance(statistic, ViolationCount):
                # Integers, for one, have no count of infinities.
                found.setdefault(statistic.name, pl.repeat(0.0, pl.len()))
            elif statistic.name not in found:
                found[statistic.name] = layout.of_no_rows(key, bits)
            elif isinstance(statistic, SeenLabels):
                found[statistic.name] = found[statistic.name].cast(pl.List(plan.actual.dtype))
        keys = [pl.col(slot).cast(dtype) for slot, dtype in plan.key_types.items()]
        ordered = {s.name: found[s.name] for s in layout.statistics if s.name in found}
        return cls(layout, table.select(*keys, **ordered), bits)

    @property
    def columns(self) -> dict[str, str]:
        """Those of its table, by key."""
        held = set(self.table.columns)
        return {key: name for key, name in self.layout.columns.items() if name in held}

    def as_in(self, layout: StateLayout) -> States:
        """For a plan with wider types or fewer keys. With fewer keys, it has yet to be merged."""
        if layout is self.layout:
            return self
        return States.adopting(layout, self.table, self.columns, self.bits)

    @property
    def has_rows(self) -> bool:
        return bool(self.table.select(self.plan.compiled[0][0].row_count.sum()).item())

    def finish(self, order: Order = "tied") -> pl.LazyFrame:
        """What `Plan.tabulate` would give, with the scores inside a bin in that `order`."""
        values = {
            s.name: s.finish(order) if isinstance(s, Ranks) else s.finish()
            for s in self.plan.statistics
            if isinstance(s, Mergeable)
        }
        return self.table.select(*self.plan.slots, **values).lazy()


def merged(layout: StateLayout, parts: Sequence[States]) -> States:
    """A row for each group of `layout` that any of the parts has."""
    bits = parts[0].bits
    tables = [part.as_in(layout).table for part in parts]
    in_all = set.intersection(*(set(table.columns) for table in tables))
    groups = Groups(pl.concat(tables, how="diagonal").lazy(), layout.plan.key_types)
    states = {s.name: s.merge(groups, bits) for s in layout.statistics if s.name in in_all}
    table = side_by_side(groups, states)
    return States(layout, table.collect(engine="in-memory"), bits)
