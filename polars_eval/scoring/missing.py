"""The statistics that say how many rows a metric has dropped, and which column they lacked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.metrics.families.survival import Survival
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Statistic
from polars_eval.metrics.statistics.faults import ViolationCount
from polars_eval.metrics.statistics.sums import RowCount


@dataclass(frozen=True)
class MissingCounts:
    rows: Statistic
    #: By role. A row that lacks several columns is counted under the first.
    dropped: Mapping[str, Statistic]
    #: By role, each on its own, so that late labels cannot hide lost scores.
    missing: Mapping[str, ViolationCount]
    #: By role, what messages call the column.
    names: Mapping[str, str]

    @property
    def statistics(self) -> list[Statistic]:
        return [self.rows, *self.dropped.values(), *self.missing.values()]


@lru_cache(maxsize=256)
def missing_counts(compiled: CompiledMetric) -> MissingCounts:
    x, labelled = compiled.inputs, {each.label: each for each in compiled.statistics}
    columns = x.columns if x.drops else {}
    by_role = dict(columns)
    if columns and isinstance(x, Survival):
        # A label is the time and the event together.
        time, event = columns["actual"], by_role.pop("event")
        either = pl.when(~event.missing.rows).then(time.number)
        by_role["actual"] = Column(f"{time.name} or {event.name}", time.slot, pl.Float64(), either)
    return MissingCounts(
        next(each for each in compiled.statistics if isinstance(each, RowCount)),
        {role: labelled[f"dropped {role}"] for role in columns},
        {
            role: ViolationCount(
                (column.missing.rows,),
                suspect=column.missing,
                name=" ".join(["missing", *column.raw.meta.root_names()]),
            )
            for role, column in by_role.items()
        },
        {role: column.name for role, column in by_role.items()},
    )
