"""Many files as one lazy frame, with the columns that a call needs."""

from __future__ import annotations

import csv
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import as_list
from polars_eval.formulas.definition import MetricSpec
from polars_eval.reading import cells, files
from polars_eval.reading.cells import FILE, Role
from polars_eval.reading.formats import EXTRA, ROW, TOTAL, Format, Opened, open_file
from polars_eval.reading.headers import plain
from polars_eval.scoring.plan import held

_UNREADABLE = (OSError, EOFError, csv.Error, zlib.error, pl.exceptions.PolarsError)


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
    text = str(error).split("\n\n")[0].strip()
    if isinstance(error, UnicodeError) or "utf-8" in text.lower() or "utf8" in text.lower():
        return "Some of the text is in another encoding. Pass it as --encoding, such as cp1252."
    return text


def _opened(name: str, wanted: Collection[str], optional: Collection[str], how: Format) -> Opened:
    in_path = {plain(column): value for column, value in files.partitions(name).items()}
    given = {column: in_path[plain(column)] for column in wanted if plain(column) in in_path}
    try:
        opened = open_file(files.local(name), wanted, {*optional, *given}, how)
        have = opened.rows.collect_schema()
    except InputError as error:
        raise InputError(f"{_label(name)}: {error}") from None
    except (*_UNREADABLE, UnicodeError) as error:
        raise InputError(f"{_label(name)} cannot be read: {explained(error)}") from None
    constants = {k: pl.lit(v, pl.String) for k, v in given.items() if k not in have}
    return replace(opened, rows=opened.rows.with_columns(**constants))


def scan(
    names: Sequence[str], roles: Mapping[str, Role], how: Format, optional: Collection[str] = ()
) -> pl.LazyFrame:
    """Text is read once here, to settle its types; nothing is held. `optional` may be absent."""
    opened = [_opened(name, roles, optional, how) for name in names]
    parts = [each.rows.with_columns(pl.lit(i).alias(FILE)) for i, each in enumerate(opened)]
    rows = pl.concat(parts, how="diagonal_relaxed")
    meant = {*how.text, *(c for each in opened for c in each.text if roles.get(c) != "number")}
    schema = rows.collect_schema()
    open_ = {c: role for c, role in roles.items() if schema.get(c) == pl.String and c not in meant}
    if open_ or any(each.separator for each in opened):
        european = any(each.separator == ";" for each in opened)
        try:
            rows = cells.typed(rows, open_, lambda i: _label(names[i]), how.decimal, european)
        except _UNREADABLE as error:
            for name in names if len(names) > 1 else ():
                scan([name], roles, how, optional)
            raise InputError(f"{_label(names[0])} cannot be read: {explained(error)}") from None
    return rows.drop(FILE, ROW, EXTRA, TOTAL)


def scan_file(roles: Mapping[str, Role], how: Format, name: str) -> pl.LazyFrame:
    return scan([name], roles, how)
