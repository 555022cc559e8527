"""The rows that gates are run on, divided by window and group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from polars_eval.core.bins import BINS, is_ordered
from polars_eval.core.columns import Column, as_expr
from polars_eval.core.errors import InputError, counted, listing
from polars_eval.core.source import Source, as_list, count_groups
from polars_eval.core.unit_columns import days_of, holds_times, may_be_unit
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window, is_during
from polars_eval.inference.found_units import Part, divided
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, draws_of
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.registry import union
from polars_eval.metrics.statistics.table import tabulate
from polars_eval.scoring.missing import missing_counts
from polars_eval.scoring.plan import held

MOST_GROUPS = 100_000
#: Of groups times windows.
MOST_CELLS = 1_000_000
#: Enough for a standard error that is itself good to about 2%.
RESAMPLES = 1000
#: The columns of `Batch.values`, beside the keys.
VALUE, COUNT = "\0value", "\0count"
#: Drift is judged on this many significant digits, which keeps a summary small.
DIGITS = 5


def need_few_groups(count: int, *, windowed: bool = False, within: Sequence[str] = ()) -> None:
    most = MOST_CELLS if windowed else MOST_GROUPS
    if count > most:
        cause = "time and by make" if windowed else "by makes"
        cause = f"Dividing by {listing(within)} makes" if within else cause
        raise InputError(
            f"{cause} {counted(count, 'group')}, and "
            f"gates take at most {most:,}. Gate on coarser segments"
            f"{', or fewer windows' if windowed else ''}."
        )


def coarse(column: Column, values: pl.Expr) -> pl.Expr:
    """The values whose counts show drift: rounded floats, or else as they are."""
    column.need_plain("drift")
    if column.dtype in (pl.Date, pl.Datetime):
        values = values.dt.epoch("s")
    elif column.dtype == pl.Duration:
        values = values.dt.total_microseconds()
    elif column.dtype == pl.Time:
        values = values.to_physical()
    elif not (is_ordered(column.dtype) or column.is_number):
        return values
    return values.cast(pl.Float64).fill_nan(None).clip(-1e300, 1e300).round_sig_figs(DIGITS)


def columns_of(spec: Spec) -> Iterator[tuple[Any, str]]:
    """Each column that the gates read, and the key that names it."""
    if spec.metrics:
        inputs = held(spec.actual, spec.predicted, spec.metrics)
        yield from ((name, "an input of the gates") for name, _ in inputs)
    named = {
        "by": spec.by,
        "per": as_list(spec.design.per),
        "per_weight": [spec.design.per_weight],
        "cluster": [spec.design.cluster or None],
        "time": [spec.clock and spec.clock.time],
        "drift": spec.drifting,
        "explain": spec.explaining(),
        "across": [name for gate in spec.gates for name in gate.across],
    }
    yield from ((name, key) for key, names in named.items() for name in names if name is not None)


@dataclass(frozen=True, eq=False)
class BatchScores:
    sample: Sample
    #: The index of each of the spec's metrics among those of the plan.
    indices: Sequence[int]
    #: What was scored; None for a summary.
    rows: pl.DataFrame | None
    #: A row for each group, with the counts of its rows and of their missing values.
    census: pl.DataFrame
    #: Looks for each group's unit. Only a rule that reads noise calls it.
    divided: Callable[[], Sequence[Part[pl.DataFrame]]] = list

    @cached_property
    def parts(self) -> list[tuple[Sample, pl.DataFrame]]:
        """For the groups in which a unit was found: their sample under it, and their rows."""
        study = self.sample.study
        return [
            (Sample.of_rows(replace(study, design=part.design), part.rows), part.rows)
            for part in self.divided()
            if part.choice.unit
        ]


class Batch:
    """Rows, or summaries of them. Its tables are sorted by any `WINDOW`, then by the groups."""

    spec: Spec

    def keys(self, *, pooled: bool = False) -> list[str]:
        return [WINDOW, *self.spec.by] if self.spec.clock and not pooled else list(self.spec.by)

    def scores(self, *, pooled: bool = False, within: Sequence[str] = ()) -> BatchScores:
        """`pooled` takes all windows together. `within` divides each group by those columns."""
        raise NotImplementedError

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        """The keys, each `VALUE` of a column, and its `COUNT`; with a `time`, by day."""
        raise NotImplementedError

    def days(self) -> dict[str, int]:
        """The columns of times that could be the unit, each with its number of days."""
        return {}

    def during(self, windows: Sequence[Window]) -> Batch:
        """Without the other windows."""
        raise NotImplementedError

    def is_blurred(self, column: str) -> bool:
        """Whether `coarse` is known to leave too few of a column's values to bin."""
        return False


def study_of(
    frame: pl.DataFrame | pl.LazyFrame, spec: Spec, keys: Sequence[str]
) -> tuple[Source, Study]:
    source = Source(frame, keys, allow=spec.allowed)
    draws = draws_of(RESAMPLES, spec.seed)
    return source, Study.of(source, spec.actual, spec.predicted, spec.metrics, spec.design, draws)


def need_columns(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> list[str]:
    """Those that the gates read. A bad call fails here, before any row is."""
    if spec.metrics:
        study_of(frame, spec, spec.by)
    source = Source(frame)
    return list(dict.fromkeys(source.take(name, key).name for name, key in columns_of(spec)))


@dataclass(frozen=True, eq=False)
class RowBatch(Batch):
    spec: Spec
    #: Lazy where one pass will do, so that metrics that stream do so here too.
    frame: pl.DataFrame | pl.LazyFrame

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, spec: Spec, *, is_baseline: bool) -> RowBatch:
        names = need_columns(frame, spec)
        if isinstance(frame, pl.LazyFrame) and not (is_baseline or spec.needs_rows):
            return cls(spec, frame)
        if spec.design.names_no_unit:
            names += [k for k, v in frame.collect_schema().items() if may_be_unit(k, v)]
        # The guards advise where it has several values.
        names += {"model"} & set(frame.collect_schema())
        query = frame.lazy().select(as_expr(name, "a column") for name in dict.fromkeys(names))
        rows = Source(frame).collect(query)
        if spec.clock:
            rows = rows.with_columns(spec.clock.windows(rows[spec.clock.time]))
        return cls(spec, rows)

    @cached_property
    def _rows(self) -> pl.DataFrame:
        return self.frame.lazy().collect()

    def scores(self, *, pooled: bool = False, within: Sequence[str] = ()) -> BatchScores:
        keys = [*self.keys(pooled=pooled), *within]
        source, study = study_of(self.frame, self.spec, keys)
        plan, rows, indices = study.plan, source.rows(), range(len(self.spec.metrics))
        counts = union(s for each in plan.every_metric for s in missing_counts(each).statistics)
        census = tabulate(Groups(rows, plan.key_types), counts)
        if isinstance(self.frame, pl.LazyFrame):
            table, counted_rows = pl.collect_all([plan.scores(rows), census])
            return BatchScores(Sample(study, table), indices, None, counted_rows)
        own = source.collect(rows)
        if own.height * len(plan.models) > MOST_GROUPS:
            count = count_groups(own, plan.slots) * len(plan.models)
            need_few_groups(count, windowed=WINDOW in keys, within=within)
        search = partial(divided, study, own, plan.keys[: len(keys) - len(within)])
        return BatchScores(Sample.of_rows(study, own), indices, own, source.collect(census), search)

    def _days_of(self, time: str) -> pl.Expr:
        return days_of(as_expr(time, "time"), self._rows.schema[time])

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        keys = [as_expr(name, "by") for name in self.keys()]
        days = [self._days_of(time).alias(WINDOW)] if time else []
        value = coarse(Source(self._rows).take(column, "drift"), as_expr(column, "drift"))
        found = self._rows.group_by(*days, *keys, value.alias(VALUE)).len(COUNT)
        found = found.drop_nulls(WINDOW) if time else found
        return found.sort(keys) if keys else found

    def is_blurred(self, column: str) -> bool:
        exact = as_expr(column, "drift")
        rounded = coarse(Source(self._rows).take(column, "drift"), exact).n_unique()
        return bool(self._rows.select((rounded < BINS) & (exact.n_unique() > 2 * BINS)).item())

    def days(self) -> dict[str, int]:
        schema, design = self._rows.schema, self.spec.design
        names = [k for k, v in schema.items() if holds_times(k, v) and k not in self.keys()]
        counts = {k: self._days_of(k).drop_nulls().n_unique() for k in names}
        return (
            self._rows.select(**counts).row(0, named=True) if names and design.names_no_unit else {}
        )

    def during(self, windows: Sequence[Window]) -> Batch:
        return RowBatch(self.spec, self._rows.filter(is_during(self._rows[WINDOW], windows)))
