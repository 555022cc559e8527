"""The statistics of each group, in the form that merges."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.formulas import probe
from polars_eval.formulas.compile import CompiledMetric
from polars_eval.scoring.plan import Plan
from polars_eval.statistics.base import Groups, Mergeable, Smooth, Statistic
from polars_eval.statistics.faults import SeenLabels, ViolationCount
from polars_eval.statistics.ranks import Order, Ranks
from polars_eval.statistics.registry import union
from polars_eval.statistics.sums import Count, Sum, Variance
from polars_eval.statistics.table import side_by_side, tabulate_as

#: A standard error needs a sum for each pair of a formula's sums.
_MOST_SUMS = 4


def products(compiled: CompiledMetric) -> dict[tuple[str, str], Sum] | None:
    """The sums behind a metric's standard error, by the names of their factors, if it has them."""
    sums = [s for s in compiled.reads if isinstance(s, Sum)]
    plain = all(
        isinstance(s, Smooth) and not isinstance(s, Variance | Count) for s in compiled.reads
    )
    if not plain or compiled.inputs.weight is not None or len(sums) > _MOST_SUMS:
        return None
    return {
        (a.name, b.name): Sum((a.inputs[0] * b.inputs[0],), name="*".join(sorted([a.name, b.name])))
        for a, b in combinations_with_replacement(sums, 2)
    }


def need_mergeable(compiled: CompiledMetric) -> None:
    reasons = [s.unmergeable for s in compiled.statistics if not isinstance(s, Mergeable)]
    if any(window.origin == "constant" for window in compiled.windows):
        reasons.append("with order_by it needs the whole series; give it a scale column")
    elif probe.reads_other_rows(compiled):
        reasons.append(
            "a term reads other rows, as x.actual - x.actual.mean() does; write the formula in "
            "aggregates such as x.variance, or compute the term first, as a column"
        )
    if reasons:
        raise InputError(
            f"{compiled.metric.name} cannot be merged: {reasons[0]}. "
            "Leave it out of the summary, and get it from score."
        )


def keys_of(compiled: CompiledMetric) -> dict[str, Statistic]:
    """Its statistics by what they are, which neither types nor the order of lines can change."""
    keys: dict[str, Statistic] = {}
    for label, statistic in probe.labelled(compiled):
        key = f"{statistic.kind}({label})"
        if keys.setdefault(key, statistic).name != statistic.name:
            raise InputError(
                f"Two terms of {compiled.definition.name} have the label {label}. "
                "Give each its own."
            )
    key_of = {statistic.name: key for key, statistic in keys.items()}
    for factors, product in (products(compiled) or {}).items():
        keys[" * ".join(sorted(key_of[name] for name in factors))] = product
    return keys


@dataclass(frozen=True, eq=False)
class StateLayout:
    """The columns of a plan's states."""

    plan: Plan

    @cached_property
    def by_key(self) -> dict[str, Statistic]:
        """By a key that means the same in every plan of these models and metrics."""
        return {
            f"{model}/{compiled.metric.name}/{key}": statistic
            for model, of_model in enumerate(self.plan.compiled)
            for compiled in of_model
            for key, statistic in keys_of(compiled).items()
        }

    @cached_property
    def statistics(self) -> list[Mergeable]:
        every = union([*self.plan.statistics, *self.by_key.values()])
        return [statistic for statistic in every if isinstance(statistic, Mergeable)]

    def digests_of(self, metric: str) -> set[str]:
        """The keys of the terms that a metric's author did not label."""
        prefix = f"0/{metric}/"
        return {k for k, s in self.by_key.items() if k.startswith(prefix) and s.label is None}

    @property
    def columns(self) -> dict[str, str]:
        return {key: statistic.name for key, statistic in self.by_key.items()}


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
        plan, found = layout.plan, {}
        for key, statistic in layout.by_key.items():
            if key in columns:
                found[statistic.name] = pl.col(columns[key])
        for key, statistic in layout.by_key.items():
            if isinstance(statistic, ViolationCount):
                # Integers, for one, have no count of infinities.
                found.setdefault(statistic.name, pl.repeat(0.0, pl.len()))
            elif statistic.name not in found:
                raise KeyError(key)
            elif isinstance(statistic, SeenLabels):
                found[statistic.name] = found[statistic.name].cast(pl.List(plan.actual.dtype))
        keys = [pl.col(slot).cast(dtype) for slot, dtype in plan.key_types.items()]
        ordered = {statistic.name: found[statistic.name] for statistic in layout.statistics}
        return cls(layout, table.select(*keys, **ordered), bits)

    def as_in(self, layout: StateLayout) -> States:
        """For a plan with wider types or fewer keys. With fewer keys, it has yet to be merged."""
        if layout is self.layout:
            return self
        return States.adopting(layout, self.table, self.layout.columns, self.bits)

    @property
    def has_rows(self) -> bool:
        return bool(self.table.select(self.plan.compiled[0][0].row_count.sum()).item())

    def finish(self, order: Order = "tied") -> pl.LazyFrame:
        """What `Plan.tabulate` would give, with the scores inside a bin in that `order`."""
        values = {
            s.name: s.finish(order) if isinstance(s, Ranks) else s.finish()
            for s in self.layout.statistics
        }
        return self.table.select(*self.plan.slots, **values).lazy()


def merged(layout: StateLayout, parts: Sequence[States]) -> States:
    """A row for each group of `layout` that any of the parts has."""
    bits = parts[0].bits
    stacked = pl.concat([part.as_in(layout).table for part in parts], how="diagonal")
    groups = Groups(stacked.lazy(), layout.plan.key_types)
    table = side_by_side(groups, {s.name: s.merge(groups, bits) for s in layout.statistics})
    return States(layout, table.collect(engine="in-memory"), bits)
