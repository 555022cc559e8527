"""A summary as a Parquet file: a row for each group, and its spec in the file's metadata."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import re
from pathlib import Path

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath, need_version, write_atomically
from polars_eval.storage.migrations import summaries_v1 as version1
from polars_eval.storage.migrations import summaries_v2
from polars_eval.storage.summaries.spec import SummarySpec
from polars_eval.storage.summaries.state import MAIN, Parts, SummaryState

VERSION = 3
_KEY = "polars_eval.summary"
#: Empty columns by these names record the types of the inputs.
_TYPE = "type of "
#: This leads the SHA-256 of the file's bytes, taken with zeros in its own place. Polars checks no
#: sums, and damage can make it abort, so ours is checked before anything is parsed.
_SEAL = b"polars-eval summary sha256 "
_BLANK = b"0" * 64
_UNREADABLE = (
    *(LookupError, OSError, TypeError, ValueError, AttributeError),
    *(pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


def _seal_of(content: bytes) -> tuple[bytes, bytes, bytes]:
    """The bytes before its checksum, what that should be, and the bytes after it."""
    start = content.rindex(_SEAL) + len(_SEAL)
    before, after = content[:start], content[start + len(_BLANK) :]
    return before, hashlib.sha256(before + _BLANK + after).hexdigest().encode(), after


def _written(state: SummaryState, **more: object) -> bytes:
    types = [pl.lit(None, dtype).alias(_TYPE + slot) for slot, dtype in state.spec.types.items()]
    header = {"version": VERSION, "spec": state.spec.settings, "keys": state.states.columns, **more}
    file = io.BytesIO()
    state.states.table.with_columns(types).write_parquet(file, metadata={_KEY: json.dumps(header)})
    return file.getvalue()


def save(parts: Parts, path: IntoPath) -> None:
    others = {k: base64.b64encode(_written(v)).decode() for k, v in parts.items() if k != MAIN}
    content = _written(parts[MAIN], parts=others, seal=(_SEAL + _BLANK).decode())
    write_atomically(path, lambda draft: draft.write_bytes(b"".join(_seal_of(content))))


def _read(content: bytes, path: IntoPath) -> Parts:
    header = json.loads(pl.read_parquet_metadata(content)[_KEY])
    need_version(f"The summary {quote(str(path))}", header["version"], VERSION)
    table, is_old = pl.read_parquet(content), "recipe" in header
    settings = header["recipe" if is_old else "spec"]
    types = {slot: table.schema[_TYPE + slot] for slot in settings["columns"]}
    if is_old:
        if header["sha256"] != version1.digest(table):
            raise ValueError("the checksum differs")
        return {MAIN: version1.migrated(settings, types, table)}
    others = header.get("parts", {}).items()
    spec, keys = SummarySpec(settings, types), header["keys"]
    if header["version"] == 2:
        table, keys = summaries_v2.migrated(spec.layout.needed, table, keys)
    return {
        MAIN: SummaryState.adopting(spec, table, keys),
        **{name: _read(base64.b64decode(text), path)[MAIN] for name, text in others},
    }


def load(path: IntoPath) -> Parts:
    damaged = f"{quote(str(path))} is damaged, or is no summary. Make it again with summarize."
    content = Path(path).read_bytes()
    is_sealed = _SEAL in content and b"".join(_seal_of(content)) == content
    is_old = _SEAL not in content and b'"recipe": ' in content and b'"seal": ' not in content
    if not (is_sealed or is_old):
        if found := re.search(rb'{"version": (\d+)', content):
            need_version(f"The summary {quote(str(path))}", int(found[1]), VERSION)
        raise InputError(damaged)
    try:
        return _read(content, path)
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(damaged) from error
