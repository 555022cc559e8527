"""A summary as a Parquet file: a row for each group, and its recipe in the file's metadata."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath, need_version, write_atomically
from polars_eval.summaries.partial import Partial, conformed
from polars_eval.summaries.recipe import Recipe

VERSION = 1
_KEY = "polars_eval.summary"
#: Empty columns by these names record the types of the inputs.
_TYPE = "type of "


def _digest(table: pl.DataFrame) -> str:
    """Of the numbers. Polars does not check Parquet's own sums, so damage could pass unseen."""
    digest = hashlib.sha256()
    for name in sorted(table.columns):
        if table[name].dtype in (pl.Float64, pl.List(pl.Float64)):
            numbers = table[name].explode() if table[name].dtype == pl.List else table[name]
            digest.update(numbers.drop_nulls().drop_nans().to_numpy().astype("<f8").data)
    return digest.hexdigest()


def save(part: Partial, path: IntoPath) -> None:
    types = [pl.lit(None, dtype).alias(_TYPE + slot) for slot, dtype in part.recipe.types.items()]
    table = part.table.with_columns(types)
    header = {"version": VERSION, "sha256": _digest(table), "recipe": part.recipe.settings}
    write_atomically(
        path, lambda draft: table.write_parquet(draft, metadata={_KEY: json.dumps(header)})
    )


def load(path: IntoPath) -> Partial:
    damaged = f"{quote(str(path))} is damaged, or is no summary. Make it again with summarize."
    content = Path(path).read_bytes()
    try:
        header = json.loads(pl.read_parquet_metadata(content)[_KEY])
        need_version(f"The summary {quote(str(path))}", header["version"], VERSION)
        table, settings = pl.read_parquet(content), header["recipe"]
        if header["sha256"] != _digest(table):
            raise InputError(damaged)
        recipe = Recipe(settings, {s: table.schema[_TYPE + s] for s in settings["columns"]})
        return Partial(recipe, conformed(recipe, table))
    except InputError:
        raise
    except (LookupError, OSError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(damaged) from error
