"""Tables and streams of other libraries, as Polars frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError


def _from_pandas(column: Any) -> pl.Series:
    dtype = column.dtype
    if hasattr(dtype, "freq"):
        # Polars has no periods, so each is the time or the day on which it starts.
        starts = pl.DataFrame(column.dt.start_time.to_frame()).to_series()
        is_daily = str(dtype).removeprefix("period[").lstrip("0123456789")[0] in "YAQMWDB"
        return starts.dt.date() if is_daily else starts
    values = pl.DataFrame(column.to_frame()).to_series()
    if getattr(dtype, "ordered", False) and values.dtype in (pl.Categorical, pl.Enum):
        return values.cast(pl.String).cast(pl.Enum(list(dtype.categories)))
    return values


def told_apart(names: Iterable[Any]) -> list[str]:
    """Columns that share a name, as after a join, are numbered, so that neither is used by it."""
    texts = [str(name) for name in names]
    counts = Counter(texts)
    return [
        name if counts[name] == 1 else f"{name} ({texts[: i + 1].count(name)})"
        for i, name in enumerate(texts)
    ]


@contextmanager
def _importing() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.ComputeError, pl.exceptions.PanicException) as error:
        raise InputError(
            f"Polars cannot read this stream: {str(error).splitlines()[0]}. Select only the "
            "columns that you need, or cast the one of that type."
        ) from error


def index_of(table: Any) -> pl.DataFrame:
    """The named levels of a pandas index, but for those that a column has the name of."""
    if not hasattr(table, "iloc"):
        return pl.DataFrame()
    taken = {None, *(table.columns if hasattr(table, "columns") else [table.name])}
    names = list(table.index.names)
    usable = (i for i, name in enumerate(names) if name not in taken and names.count(name) == 1)
    levels = (table.index.get_level_values(i).to_frame(index=False) for i in usable)
    return pl.DataFrame([from_table(each).to_series() for each in levels])


def from_table(table: Any) -> pl.DataFrame:
    """A column that Polars cannot hold stays, as Python objects, and fails only if it is used."""
    if (is_pandas := hasattr(table, "iloc")) and not hasattr(table, "columns"):
        table = table.to_frame()
    if not (is_pandas or hasattr(table, "itercolumns")):
        with _importing():
            return pl.DataFrame(table)
    names = told_apart(table.columns if is_pandas else table.column_names)
    columns = []
    for i, name in enumerate(names):
        column = table.iloc[:, i] if is_pandas else table.column(i)
        try:
            values = _from_pandas(column) if is_pandas else pl.Series(column)
        except (
            TypeError,
            ValueError,
            OverflowError,
            NotImplementedError,
            pl.exceptions.PolarsError,
        ):
            values = pl.Series(
                column.tolist() if is_pandas else column.to_pylist(), dtype=pl.Object
            )
        columns.append(values.alias(name))
    return pl.DataFrame(columns)


def scan_once(stream: Any) -> pl.LazyFrame:
    """Polars would give no rows on a second pass, which looks like an empty batch."""
    from polars.io.plugins import register_io_source

    with _importing():
        unread = [pl.scan_arrow_c_stream(stream)]
        schema = unread[0].collect_schema()

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        if not unread:
            raise InputError(
                "This stream has been read, and can be read only once. Name the metrics or the "
                "task, summarize it and ask the summary, or leave out lazy=True."
            )
        query = unread.pop()
        query = query if rows is None else query.head(rows)
        query = query if predicate is None else query.filter(predicate)
        yield from (query if columns is None else query.select(columns)).collect_batches()

    return register_io_source(read, schema=schema)


def as_frame(table: Any, role: str) -> pl.DataFrame | pl.LazyFrame:
    """Whatever `pe.on` takes, for a call's second table."""
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "iloc"):
        return from_table(table).hstack(index_of(table))
    raise InputError(f"{role} must be a Polars, pandas or Arrow table, not {type(table).__name__}.")
