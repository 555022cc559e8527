"""A summary as a Parquet file: a row for each group, and its spec in the file's metadata."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath, need_version, write_atomically
from polars_eval.summaries import version1
from polars_eval.summaries.spec import SummarySpec
from polars_eval.summaries.state import SummaryState

VERSION = 2
_KEY = "polars_eval.summary"
#: Empty columns by these names record the types of the inputs.
_TYPE = "type of "


def _contents(values: pl.Series) -> Iterator[bytes]:
    """Every value, in a form that no release of Polars changes."""
    yield values.is_null().to_numpy().tobytes()
    values = values.drop_nulls()
    if isinstance(values.dtype, pl.Struct):
        for field in values.struct.unnest():
            yield from _contents(field)
    elif isinstance(values.dtype, pl.List):
        yield values.list.len().to_numpy().astype("<i8").tobytes()
        yield from _contents(values.explode(empty_as_null=False))
    elif values.dtype.is_float():
        yield from (values.is_nan().to_numpy().tobytes(), _floats(values.drop_nans()))
    else:
        plain = values.to_physical() if values.dtype.is_temporal() else values
        yield json.dumps(plain.to_list(), default=str).encode()


def _floats(values: pl.Series) -> bytes:
    return values.to_numpy().astype("<f8").tobytes()


def _digest(table: pl.DataFrame, header: dict[str, Any]) -> str:
    """Polars does not check Parquet's own sums, so damage could pass unseen."""
    digest = hashlib.sha256(json.dumps([header, table.columns], sort_keys=True).encode())
    for column in table:
        for content in _contents(column):
            digest.update(content)
    return digest.hexdigest()


def save(state: SummaryState, path: IntoPath) -> None:
    types = [pl.lit(None, dtype).alias(_TYPE + slot) for slot, dtype in state.spec.types.items()]
    table = state.states.table.with_columns(types)
    header = {"version": VERSION, "spec": state.spec.settings, "keys": state.states.columns}
    metadata = {_KEY: json.dumps({**header, "sha256": _digest(table, header)})}
    write_atomically(path, lambda draft: table.write_parquet(draft, metadata=metadata))


def load(path: IntoPath) -> SummaryState:
    damaged = f"{quote(str(path))} is damaged, or is no summary. Make it again with summarize."
    content = Path(path).read_bytes()
    try:
        header = json.loads(pl.read_parquet_metadata(content)[_KEY])
        need_version(f"The summary {quote(str(path))}", header["version"], VERSION)
        table, digest, is_old = pl.read_parquet(content), header.pop("sha256"), "recipe" in header
        if digest != (version1.digest(table) if is_old else _digest(table, header)):
            raise InputError(damaged)
        settings = header["recipe" if is_old else "spec"]
        types = {slot: table.schema[_TYPE + slot] for slot in settings["columns"]}
        if is_old:
            return version1.migrated(settings, types, table)
        return SummaryState.adopting(SummarySpec(settings, types), table, header["keys"])
    except InputError:
        raise
    except (LookupError, OSError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(damaged) from error
