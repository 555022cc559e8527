"""Many files as one lazy frame, with the columns that a call needs."""

from __future__ import annotations

import csv
import json
import struct
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import as_list
from polars_eval.core.times import formatted
from polars_eval.core.unit_columns import names_id, names_time
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import held
from polars_eval.storage.reading import cells, files
from polars_eval.storage.reading.formats import Format, open_delta, open_file
from polars_eval.storage.reading.headers import OTHERS, UNITS, plain
from polars_eval.storage.reading.list_cells import as_lists
from polars_eval.storage.reading.opened import EXTRA, ROW, TOTAL, Role

_UNREADABLE = (
    OSError,
    EOFError,
    csv.Error,
    struct.error,
    zlib.error,
    UnicodeError,
    json.JSONDecodeError,
    pl.exceptions.PolarsError,
)


def roles_of(
    actual: Any,
    predicted: Any,
    metrics: Iterable[MetricSpec],
    options: Mapping[str, Any],
    keys: Iterable[Any],
) -> dict[str, Role]:
    """What each column that a call names must hold. `metrics` is empty for the defaults."""
    roles: dict[str, Role] = {}

    def add(values: Any, role: Role) -> None:
        for value in as_list(values):
            if isinstance(value, str):
                roles[value] = role
            elif isinstance(value, pl.Expr):
                roles.update({name: roles.get(name, "label") for name in value.meta.root_names()})

    add(list(keys), "key")
    for value, holds in held(actual, predicted, list(metrics)):
        add(value, holds)
    if options.get("task") == "regression":
        add(actual, "number")
    if options.get("task") == "regression" or options.get("cutoff") is not None:
        add(None if isinstance(predicted, Mapping) else predicted, "number")
    for option in ("weight", "per_weight", "cutoff", "cost_fp", "cost_fn"):
        add(options.get(option), "number")
    add(options.get("order_by"), "time")
    return roles


def _label(name: str) -> str:
    return "Standard input" if name == "-" else quote(name)


def explained(error: BaseException) -> str:
    """What Polars or the system said, without the query plan."""
    if isinstance(error, UnicodeError):
        return "Some of the text is in another encoding. Pass it as --encoding, such as cp1252."
    return str(error).split("\n\n")[0].strip()


def _read(
    name: str, roles: Mapping[str, Role], optional: Collection[str], how: Format
) -> pl.LazyFrame:
    in_path = {plain(column): value for column, value in files.partitions(name).items()}
    given = {column: in_path[plain(column)] for column in roles if plain(column) in in_path}
    if files.is_delta(name):
        opened = open_delta(name, roles, {*optional, *given})
    else:
        opened = open_file(files.local(name), roles, {*optional, *given}, how)
    have = opened.rows.collect_schema()
    if UNITS in roles:
        named_here = {plain(column) for column in (*roles, *have)}
        in_folders = (key for key in files.partitions(name) if plain(key) not in named_here)
        given |= {
            key: in_path[plain(key)] for key in in_folders if names_id(key) or names_time(key)
        }
    if role := roles.get(OTHERS, roles.get(UNITS)):
        others = (column for column in (*have, *given) if column not in (ROW, EXTRA, TOTAL))
        roles = {**dict.fromkeys(others, role), **roles}
    rows = opened.rows.with_columns(
        pl.lit(value, pl.String).alias(column)
        for column, value in given.items()
        if column not in have
    )
    meant = {*how.text, *(column for column in opened.text if roles.get(column) != "number")}
    schema = rows.collect_schema()
    open_ = {c: role for c, role in roles.items() if schema.get(c) == pl.String and c not in meant}
    read = {c: as_lists(rows, c) for c, role in open_.items() if role in ("label", "number")}
    for column in schema if how.date_format else ():
        if roles.get(column) == "time":
            read[column] = formatted(column, schema[column], str(how.date_format))
    open_ = {column: role for column, role in open_.items() if read.get(column) is None}
    if open_ or opened.separator:
        rows = cells.typed(rows, open_, how.decimal, european=opened.separator == ";")
    return rows.with_columns(each for each in read.values() if each is not None).drop(
        ROW, EXTRA, TOTAL
    )


def read_file(
    name: str, roles: Mapping[str, Role], how: Format, optional: Collection[str] = ()
) -> pl.LazyFrame:
    """Text is read here to settle its types; nothing is held. `optional` may be absent."""
    try:
        return _read(name, roles, optional, how)
    except InputError as error:
        raise InputError(f"{_label(name)}: {error}") from None
    except _UNREADABLE as error:
        raise InputError(f"{_label(name)} cannot be read: {explained(error)}") from None


def joined(parts: Sequence[pl.LazyFrame], roles: Mapping[str, Role]) -> pl.LazyFrame:
    schemas = [part.collect_schema() for part in parts]
    doubles = {name for schema in schemas for name in schema if schema[name] == pl.Float64}

    def widened(part: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
        # By way of its digits, a Float32 0.7 is still not below a cutoff of 0.7.
        singles = (named(name) for name in doubles if schema.get(name) == pl.Float32)
        return part.with_columns(each.cast(pl.String).cast(pl.Float64) for each in singles)

    rows = pl.concat(map(widened, parts, schemas), how="diagonal_relaxed")
    blank = [name for name, dtype in rows.collect_schema().items() if dtype == pl.Null]
    return rows.with_columns(
        named(name).cast(
            pl.String if roles.get(name, roles.get(UNITS)) in ("key", "unit") else pl.Float64
        )
        for name in blank
    )


def scan(
    names: Sequence[str], roles: Mapping[str, Role], how: Format, optional: Collection[str] = ()
) -> pl.LazyFrame:
    """Each file is read on its own terms."""
    return joined([read_file(name, roles, how, optional) for name in names], roles)


def scan_file(
    roles: Mapping[str, Role], how: Format, name: str, optional: Collection[str] = ()
) -> pl.LazyFrame:
    return scan([name], roles, how, optional)
