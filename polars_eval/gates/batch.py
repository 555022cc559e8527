"""The rows that gates are run on, divided by window and group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from polars_eval.core.bins import BINS, is_ordered
from polars_eval.core.columns import Column, as_expr, named
from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.source import Source, count_groups
from polars_eval.core.unit_columns import days_of, holds_times, may_be_unit
from polars_eval.gates.keys import Key
from polars_eval.gates.profiles import Profile, profiles_of
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window, is_during
from polars_eval.inference.found_units import Part, divided
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, draws_of
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.registry import union
from polars_eval.metrics.statistics.table import tabulate
from polars_eval.scoring.missing import missing_counts
from polars_eval.scoring.slips import QUERIES

MOST_GROUPS = 100_000
#: Of groups times windows.
MOST_CELLS = 1_000_000
#: Enough for a standard error that is itself good to about 2%.
RESAMPLES = 1000
#: The columns of `Batch.values`, beside the keys.
VALUE, COUNT = "\0value", "\0count"
#: And those of `Batch.means`.
MEAN, SQUARES = "\0mean", "\0squares"
#: A summary counts numbers by this many significant digits, which keeps it small.
DIGITS = 5
#: How exact the numbers of a column are, the coarsest first.
PRECISIONS = ("digits", "single", "double")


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


def as_values(column: Column, values: pl.Expr) -> pl.Expr:
    """The values whose counts show drift: floats, or else as they are."""
    column.need_plain("drift")
    if column.dtype in (pl.Date, pl.Datetime):
        values = values.dt.epoch("s")
    elif column.dtype == pl.Duration:
        values = values.dt.total_microseconds()
    elif column.dtype == pl.Time:
        values = values.to_physical()
    elif not (is_ordered(column.dtype) or column.is_number):
        return values
    return values.cast(pl.Float64).fill_nan(None).clip(-1e300, 1e300)


def coarse(column: Column, values: pl.Expr) -> pl.Expr:
    """As a summary counts them."""
    found = as_values(column, values)
    return found if found is values else found.round_sig_figs(DIGITS)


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
    has_rows: bool
    has_profiles: bool

    def keys(self, *, pooled: bool = False) -> list[str]:
        return [WINDOW, *self.spec.by] if self.spec.clock and not pooled else list(self.spec.by)

    def rows_by_window(self) -> pl.DataFrame:
        """Each `WINDOW` in order, and the `COUNT` of its rows."""
        return self.sizes().group_by(WINDOW).agg(pl.sum(COUNT)).sort(WINDOW)

    def sizes(self) -> pl.DataFrame:
        """The keys, and the `COUNT` of their rows."""
        raise NotImplementedError

    def scores(self, *, pooled: bool = False, within: Sequence[str] = ()) -> BatchScores:
        """`pooled` takes all windows together. `within` divides each group by those columns."""
        raise NotImplementedError

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        """The keys, a column's `VALUE`, and the `COUNT` of its rows; with `time`, by day."""
        raise NotImplementedError

    def means(self, column: str) -> pl.DataFrame:
        """As `values`, for rows with a score: also its `MEAN`, and the `SQUARES` about that."""
        raise NotImplementedError

    def precision(self, column: str) -> str:
        """That of `values`, among `PRECISIONS`."""
        raise NotImplementedError

    def is_blurred(self, column: str) -> bool:
        """Whether `coarse` is known to leave too few of a column's values to bin."""
        raise NotImplementedError

    def profiles(self) -> dict[tuple[Window, Key | None], Profile]:
        """By window and group, with None for all groups together."""
        raise NotImplementedError

    def days(self) -> dict[str, int]:
        """The columns of times that could be the unit, each with its number of days."""
        return {}

    def during(self, windows: Sequence[Window]) -> Batch:
        """Without the other windows."""
        raise NotImplementedError

    def has(self, spec: Spec) -> bool:
        """Whether it holds what a scope reads."""
        return True

    def under(self, spec: Spec) -> Batch:
        """The rows of one scope."""
        raise NotImplementedError

    def has_rival_models(self, *, beyond_doubt: bool) -> bool | None:
        """Whether the values of a column "model" have the same cases; None if there is none."""
        raise NotImplementedError

    def with_models(self, in_baseline: bool | None) -> Batch:
        """With each model as a group, if they are rivals and not versions.

        A baseline that told them apart settles that, so that a model which is lost is missed.
        """
        if not self.spec.may_pool_models:
            return self
        rivals = self.has_rival_models(beyond_doubt=in_baseline is False)
        is_by_model = rivals or (in_baseline and rivals is not None)
        return self.under(self.spec.by_model()) if is_by_model else self


def are_rivals(cases: pl.DataFrame) -> bool:
    """From a `WINDOW`, a "model" and its "cases": whether most windows have several that agree."""
    by_window = cases.group_by(WINDOW).agg(agree=pl.n_unique("cases") < pl.len())
    return bool(2 * by_window["agree"].sum() > by_window.height)


def is_model_column(schema: pl.Schema) -> bool:
    dtype = schema.get("model", pl.Null)
    return dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Enum)


def study_of(
    frame: pl.DataFrame | pl.LazyFrame, spec: Spec, keys: Sequence[str]
) -> tuple[Source, Study]:
    source = Source(frame, keys, allow=spec.allowed)
    draws = draws_of(RESAMPLES, spec.seed)
    return source, Study.of(source, spec.outcome, spec.predicted, spec.metrics, spec.design, draws)


def _need_condition(empty: pl.DataFrame, scope: Spec) -> None:
    try:
        dtype = empty.select(pl.sql_expr(scope.where or "")).dtypes[0]
    except pl.exceptions.PolarsError:
        raise InputError(
            f"where is {quote(scope.where)}, which compares values of different types. Put text in "
            "single quotes, and write a date as DATE '2024-01-31'."
        ) from None
    if dtype != pl.Boolean:
        raise InputError(f"where is {quote(scope.where)}, which is not true or false.")


def need_columns(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> list[str]:
    """Those that the gates read. A bad call fails here, before any row is."""
    source, names = Source(frame), []
    for scope in spec.scopes:
        if scope.metrics:
            study_of(frame, scope, scope.by)
        names += [source.take(name, key).name for name, key in scope.columns()]
        if scope.where:
            _need_condition(pl.DataFrame(schema=source.schema), scope)
    return list(dict.fromkeys(names))


@dataclass(frozen=True, eq=False)
class RowBatch(Batch):
    spec: Spec
    #: Lazy where one pass will do, so that metrics that stream do so here too.
    frame: pl.DataFrame | pl.LazyFrame
    has_rows = has_profiles = True

    @classmethod
    def of(cls, frame: pl.DataFrame | pl.LazyFrame, spec: Spec, *, is_baseline: bool) -> RowBatch:
        if spec.forecasts:
            metrics = [metric for scope in spec.scopes for metric in scope.metrics]
            frame = spec.forecasts.with_units(frame, spec.actual or "", metrics)
        if spec.rivals:
            frame = spec.rivals.side_by_side(frame, spec.predicted, spec.id, spec.actual)
        names, schema = need_columns(frame, spec), frame.collect_schema()
        has_models = spec.may_pool_models and is_model_column(schema)
        if isinstance(frame, pl.LazyFrame) and not (is_baseline or spec.needs_rows or has_models):
            return cls(spec, frame)
        if spec.design.names_no_unit:
            names += [k for k, v in schema.items() if may_be_unit(k, v)]
        names += [name for name in QUERIES if name in schema]
        names += [name for name in ("model", "id") if has_models and name in schema]
        query = frame.lazy().select(as_expr(name, "a column") for name in dict.fromkeys(names))
        rows = Source(frame).collect(query)
        if spec.clock:
            rows = rows.with_columns(spec.clock.windows(rows[spec.clock.time]))
        return cls(spec, rows)

    @cached_property
    def rows(self) -> pl.DataFrame:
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

    def sizes(self) -> pl.DataFrame:
        keys = [*map(named, self.keys())]
        return (
            self.rows.group_by(keys).len(COUNT) if keys else self.rows.select(pl.len().alias(COUNT))
        )

    def profiles(self) -> dict[tuple[Window, Key | None], Profile]:
        spec = self.spec
        # Labels are left out, since tonight's may not have come.
        row = [
            *{
                k: 0
                for each in spec.scopes
                for k, _ in each.columns()
                if k not in (spec.actual, spec.event)
            }
        ]
        scores = [name for name in spec.scores if spec.clock and name in self.rows]
        row = list(dict.fromkeys([*row, *scores]))
        found: dict[tuple[Window, Key | None], Profile] = {}
        found.update(profiles_of(self.rows, self.keys(), scores, row, spec.id))
        whole = profiles_of(self.rows, self.keys()[: bool(spec.clock)], scores, row, ())
        return found | {(window, None): each for (window, _), each in (whole if spec.by else ())}

    def has_rival_models(self, *, beyond_doubt: bool) -> bool | None:
        if not is_model_column(self.frame.collect_schema()):
            return None
        rows = self.rows if self.spec.clock else self.rows.with_columns(pl.lit(0).alias(WINDOW))
        if ids := self.spec.id or [name for name in ["id"] if name in rows]:
            cases = rows.select(WINDOW, "model", pl.struct(map(named, ids)).alias("case")).unique()
            return cases.n_unique([WINDOW, "case"]) <= 0.75 * cases.height and not cases.is_empty()
        if self.spec.actual is None or self.spec.actual not in rows:
            return False
        # A few classes can have the same counts by chance, but not the same order.
        actuals = named(self.spec.actual).hash()
        is_ordered = beyond_doubt and not rows.schema[self.spec.actual].is_float()
        mark = (actuals if is_ordered else actuals.sort()).implode().hash()
        return are_rivals(rows.group_by(WINDOW, "model").agg(cases=mark))

    def under(self, spec: Spec) -> Batch:
        return RowBatch(spec, self.rows.filter(spec.condition) if spec.where else self.frame)

    def precision(self, column: str) -> str:
        return "single" if self.rows.schema[column] == pl.Float32 else "double"

    def _days_of(self, time: str) -> pl.Expr:
        return days_of(as_expr(time, "time"), self.rows.schema[time])

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        keys = [as_expr(name, "by") for name in self.keys()]
        days = [self._days_of(time).alias(WINDOW)] if time else []
        taken = Source(self.rows).take(column, "drift")
        value = as_values(taken, as_expr(column, "drift")).alias(VALUE)
        if taken.dtype.is_float():
            # Few of them are equal, so counting them would cost more than it saves.
            found = self.rows.select(*days, *keys, value).with_columns(pl.lit(1).alias(COUNT))
        else:
            found = self.rows.group_by(*days, *keys, value).len(COUNT)
        return found.drop_nulls(WINDOW) if time else found

    def means(self, column: str) -> pl.DataFrame:
        source, keys = Source(self.rows), [as_expr(name, "by") for name in self.keys()]
        source.take(self.spec.scores[0], "predicted").need_numbers("For follows, predicted")
        taken, score = source.take(column, "follows"), named(self.spec.scores[0]).cast(pl.Float64)
        value = as_values(taken, named(column)).alias(VALUE)
        rows = self.rows.filter(score.is_finite())
        if taken.dtype.is_float():
            return rows.select(
                *keys, value, **{COUNT: pl.lit(1), MEAN: score, SQUARES: pl.lit(0.0)}
            )
        figures = {COUNT: pl.len(), MEAN: score.mean(), SQUARES: score.var(0) * pl.len()}
        return rows.group_by(*keys, value, maintain_order=True).agg(**figures)

    def is_blurred(self, column: str) -> bool:
        exact = as_expr(column, "drift")
        rounded = coarse(Source(self.rows).take(column, "drift"), exact).n_unique()
        return bool(self.rows.select((rounded < BINS) & (exact.n_unique() > 2 * BINS)).item())

    def days(self) -> dict[str, int]:
        schema, design = self.rows.schema, self.spec.design
        names = [k for k, v in schema.items() if holds_times(k, v) and k not in self.keys()]
        counts = {k: self._days_of(k).drop_nulls().n_unique() for k in names}
        return (
            self.rows.select(**counts).row(0, named=True) if names and design.names_no_unit else {}
        )

    def during(self, windows: Sequence[Window]) -> Batch:
        is_kept = is_during(self.rows[WINDOW], windows)
        return self if is_kept.all() else RowBatch(self.spec, self.rows.filter(is_kept))
