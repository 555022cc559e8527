"""The columns that a frame method reads, under private names so that none can clash."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import (
    Column,
    ColumnSet,
    ModelColumns,
    as_expr,
    is_elementwise,
    name_of,
)
from polars_eval.core.distributions import QuantileRows
from polars_eval.core.errors import InputError, quote, suggest
from polars_eval.core.labels import plain
from polars_eval.core.times import checked_times
from polars_eval.core.types import Columns, Frame
from polars_eval.core.wording import either

#: Below this many rows, starting the streaming engine costs more than it saves.
SMALL = 50_000


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    single = isinstance(value, str | pl.Expr | pl.DataFrame) or not isinstance(value, Iterable)
    return [value] if single else list(value)


def column_set(
    given: Mapping[Any, Any] | ModelColumns, take: Callable[[Any, str], Column]
) -> ColumnSet:
    if isinstance(given, QuantileRows):
        raise InputError(
            "Quantiles with a row for each level must be the one predicted of a frame method. "
            "Elsewhere, pivot them to a column for each level."
        )
    model = given if isinstance(given, ModelColumns) else ModelColumns("", given)
    mapping = model.columns
    if not mapping:
        raise InputError("predicted is an empty mapping. Give it a column for each class or time.")
    return ColumnSet(
        tuple(plain(label, "a class in predicted") for label in mapping),
        tuple(take(column, "predicted") for column in mapping.values()),
        model.form,
    )


class Source:
    def __init__(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        by: Columns | None = None,
        *,
        may_peek: bool = False,
        allow: Collection[str] | None = None,
    ) -> None:
        self.frame = frame
        #: The flags that the caller allows, some of which decide whether a value is kept.
        self.allow = frozenset(as_list(allow))
        #: Whether values may be read to choose what to compute.
        self.may_peek = may_peek or isinstance(frame, pl.DataFrame)
        self.schema = frame.collect_schema()
        #: The names among which a unit may be looked for. Of two frames, those that both have.
        self.comparable: Collection[str] = self.schema
        #: Those that two frames hold in different types, and so can be read alike only as text.
        self.mixed: Collection[str] = ()
        self._taken: list[tuple[Any, Column, pl.Expr]] = []
        self._by_name: dict[str, Column] = {}
        #: The columns that were taken as times to order by.
        self.ordered: set[Column] = set()
        #: The names of those that only a guard reads.
        self.incidental: set[str] = set()
        #: The key that tells the models of a long frame apart, and whether any key is of `per`.
        self.model: Column | None = None
        self.has_units = False
        self.keys: list[Column] = []
        for key in self.expand(by, "by"):
            self.add_key(key, "by")

    def _schema_of(self, value: pl.Expr, role: str) -> pl.Schema:
        for name in value.meta.root_names():
            self.need(name, role)
        try:
            return self.frame.lazy().select(value).collect_schema()
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{role} cannot be computed: {error}") from None

    def need(self, name: str, role: str) -> None:
        if name not in self.schema:
            raise InputError(
                f"There is no column {quote(name)}, given as {role}. {suggest(name, self.schema)}"
            )

    def expand(self, values: Any, role: str) -> list[Any]:
        """One name or expression for each column that `values` selects."""
        found: list[Any] = []
        for value in as_list(values):
            if isinstance(value, pl.Expr) and value.meta.has_multiple_outputs():
                if not value.meta.is_column_selection():
                    raise InputError(f"{role} computes many columns at once. List them instead.")
                found.extend(self._schema_of(value, role))
            else:
                found.append(value)
        return found

    def take(self, value: Any, role: str) -> Column:
        column = self._take(value, role)
        if role == "order_by" and column not in self.ordered:
            self.ordered.add(column)
            index = [each for _, each, _ in self._taken].index(column)
            given, _, expr = self._taken[index]
            expr = checked_times(expr, column.name, column.dtype)
            self._taken[index] = given, column, expr.alias(column.slot)
        return column

    def _take(self, value: Any, role: str) -> Column:
        expr = as_expr(value, role)
        if not isinstance(value, str) and expr.meta.is_column():
            value = expr.meta.output_name()
        if known := self._known(value):
            return known
        if isinstance(value, str):
            self.need(value, role)
            name, dtype = value, self.schema[value]
        else:
            schema = self._schema_of(expr, role)
            if len(schema) != 1:
                raise InputError(f"{role} must be one column, but it selects {len(schema)}.")
            name, dtype = name_of(value, role), schema.dtypes()[0]
            if dtype == pl.Unknown:
                # Polars 2.0 settles the type of a literal times a Boolean only as it runs.
                dtype = pl.DataFrame(schema=self.schema).select(expr).dtypes[0]
            if role != "by" and self.keys and not is_elementwise(expr):
                # As inside group_by().agg, an aggregate such as a mean is the group's own.
                expr = expr.over([e for _, column, e in self._taken if column in self.keys])
        if dtype == pl.Object:
            raise InputError(
                f"Column {quote(name)}, given as {role}, holds Python objects, perhaps of mixed "
                "types. Convert it to numbers or to text."
            )
        if dtype == pl.Null:
            expr, dtype = expr.cast(pl.Float64), pl.Float64()
        slot = f"column{len(self._taken)}"
        column = Column(name, slot, dtype, pl.col(slot))
        self._taken.append((value, column, expr.alias(slot)))
        if isinstance(value, str):
            self._by_name[value] = column
        return column

    def _known(self, value: str | pl.Expr) -> Column | None:
        if isinstance(value, str):
            return self._by_name.get(value)
        computed = (each for each in self._taken if isinstance(each[0], pl.Expr))
        return next((column for known, column, _ in computed if known.meta.eq(value)), None)

    def take_for_guard(self, name: str) -> Column:
        self.incidental |= {name} - set(self._by_name)
        return self.take(name, "a column")

    def take_all(self, values: Any, role: str) -> list[Column]:
        return [self.take(each, role) for each in self.expand(values, role)]

    def ids(self, id: Columns | None) -> list[Column]:
        """The columns that name a case. The default, "id", need not be there."""
        absent_default = isinstance(id, str) and id == "id" and id not in self.schema
        return [] if absent_default else self.take_all(id, "id")

    def add_key(self, value: Any, role: str) -> Column:
        key = self.take(value, role)
        if any(key.name == other.name for other in self.keys):
            raise InputError(
                f"Column {quote(key.name)} is given as {role}, but it already divides the rows. "
                "Name it once, or give an expression a new name with alias."
            )
        self.keys.append(key)
        self.model = key if role == "model" or (role, key.name) == ("by", "model") else self.model
        self.has_units |= role == "per"
        return key

    @property
    def taken(self) -> dict[Column, Any]:
        """Each column taken so far, and the name or expression that gave it."""
        return {column: value for value, column, _ in self._taken}

    @property
    def named(self) -> set[str]:
        """The frame's columns that a call takes as they are."""
        return set(self._by_name) - self.incidental

    @property
    def read(self) -> list[str]:
        """The frame's columns from which those are computed."""
        names = ([v] if isinstance(v, str) else v.meta.root_names() for v, _, _ in self._taken)
        return list(dict.fromkeys(name for each in names for name in each))

    def exprs(self, columns: Iterable[Column] | None = None) -> list[pl.Expr]:
        """What computes `columns`, or all that were taken, from the frame's own."""
        exprs = {column: expr for _, column, expr in self._taken}
        return [exprs[column] for column in (exprs if columns is None else columns)]

    def rows(self) -> pl.LazyFrame:
        """Every column taken so far. Branches of a query that start here read the source once."""
        exprs, rows = self.exprs(), self.frame.lazy()
        if all(isinstance(value, str) for value, _, _ in self._taken):
            rows = rows.select(exprs)
        else:
            # Packed beside the frame's own columns, constants take its length even when it is 0.
            packed = rows.with_columns(pl.struct(exprs).alias("\0inputs"))
            rows = packed.select("\0inputs").unnest("\0inputs")
        return rows if isinstance(self.frame, pl.DataFrame) else rows.cache()

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        small = isinstance(self.frame, pl.DataFrame) and self.frame.height < SMALL
        return query.collect(engine="in-memory" if small else "auto")

    def like(self, frame: Frame, query: pl.LazyFrame) -> Frame:
        """`query` as it is for a lazy frame, and its result for an eager one."""
        return self.collect(query) if isinstance(frame, pl.DataFrame) else query


def need_free_names(keys: Iterable[Column], result: Collection[str], role: str = "by") -> None:
    """Refuses a group column that has the name of a column of the result."""
    for name in (key.name for key in keys if key.name in result):
        renamed = f"{role}=pl.col({quote(name)}).alias({quote(name + '_group')})"
        fix = either(f"Rename it, as in {renamed}.", "Rename it in the file.")
        raise InputError(f"{role} has a column {quote(name)}, and so does the result. {fix}")


def count_groups(rows: pl.DataFrame | pl.LazyFrame, keys: Sequence[str | pl.Expr]) -> int:
    """For a limit that has to be checked before the work."""
    if not keys:
        return 1
    return int(rows.lazy().select(keys).unique().select(pl.len()).collect().item())


def at_collect(
    query: pl.LazyFrame,
    function: Callable[[pl.DataFrame], pl.DataFrame],
    schema: Mapping[str, Any] | None = None,
) -> pl.LazyFrame:
    """Runs `function` on the whole result. Nothing is pushed past it, so it is never skipped."""
    return query.map_batches(
        function,
        schema=schema,
        predicate_pushdown=False,
        projection_pushdown=False,
        slice_pushdown=False,
    )


def on_rows(
    frame: Frame,
    source: Source,
    work: Callable[[pl.DataFrame], pl.DataFrame],
    schema: Mapping[str, Any],
) -> Frame:
    """`work` on all the rows: now for an eager frame, and at `collect` for a lazy one."""
    if isinstance(frame, pl.DataFrame):
        return work(source.collect(source.rows()))
    return at_collect(source.rows(), work, schema)
