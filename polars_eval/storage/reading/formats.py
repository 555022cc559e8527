"""Opens one file, whatever its format, as its wanted columns."""

from __future__ import annotations

import gzip
import io
import json
import math
import os
import re
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import polars as pl

from polars_eval.core.errors import InputError, need_extra
from polars_eval.storage.reading.delimited import delimited
from polars_eval.storage.reading.files import spooled
from polars_eval.storage.reading.headers import Header
from polars_eval.storage.reading.opened import EXTRA, ROW, TOTAL, Opened, Role, unpacked
from polars_eval.storage.reading.trec import read_trec

_HEAD = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
#: What starts each message of an Arrow stream.
_MESSAGE = b"\xff\xff\xff\xff"
#: A column that every saved summary has.
_OF_SUMMARY = "type of column0"
#: Python writes these, though JSON has no such words.
_IN_JSON = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


@dataclass(frozen=True)
class Format:
    """What settles a file that could be read in two ways."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    #: Columns to keep as text.
    text: Sequence[str] = ()
    date_format: str | None = None
    #: For the files of TREC, which have no header.
    trec: Literal["run", "qrels"] | None = None


def _body_length(message: bytes) -> int:
    """The fourth field of the flatbuffer that describes a message."""
    (table,) = struct.unpack_from("<I", message)
    fields = table - struct.unpack_from("<i", message, table)[0]
    (size,) = struct.unpack_from("<H", message, fields)
    offset = struct.unpack_from("<H", message, fields + 10)[0] if size > 10 else 0
    return int(struct.unpack_from("<q", message, table + offset)[0]) if offset else 0


def _streams(content: bytes) -> Iterator[pl.DataFrame]:
    """Polars stops at the end of the first, but programs that share a pipe each write their own."""
    start = end = 0
    while end < len(content):
        if content[end : end + 4] != _MESSAGE:
            raise InputError("Something follows its Arrow stream. Give that as a file of its own.")
        (size,) = struct.unpack_from("<I", content, end + 4)
        end += 8 + (size and size + max(_body_length(content[end + 8 : end + 8 + size]), 0))
        if size == 0 or end >= len(content):
            yield pl.read_ipc_stream(content[start:end])
            start = end


def _standard(line: str) -> str:
    if "NaN" not in line and "Infinity" not in line:
        return line
    return json.dumps(json.loads(line, parse_constant=_IN_JSON.get)) + "\n"


def _json(text: IO[str], is_array: bool) -> pl.LazyFrame:
    path = spooled(io.StringIO(""))
    try:
        with path.open("w", encoding="utf-8") as plain:
            plain.writelines(map(_standard, [text.read()] if is_array else text))
        if is_array:
            return pl.read_json(path, infer_schema_length=None).lazy()
        schema = pl.scan_ndjson(path, infer_schema_length=None).collect_schema()
    except (pl.exceptions.PolarsError, json.JSONDecodeError):
        text.seek(0)
        for row, line in enumerate([] if is_array else text, 1):
            try:
                json.loads(line.strip() or "{}")
            except ValueError:
                raise InputError(f"Row {row} is not JSON. Correct or delete it.") from None
        raise
    return pl.scan_ndjson(path, schema=schema)


def _typed(rows: pl.LazyFrame, wanted: Collection[str], optional: Collection[str]) -> Opened:
    schema = rows.collect_schema()
    dated = [name for name, dtype in schema.items() if dtype in (pl.Date, pl.Datetime)]
    indices = Header(schema.names()).places(wanted, optional, dated)
    chosen = rows.select(**{name: pl.nth(i) for name, i in indices.items()})
    text = [name for name, dtype in chosen.collect_schema().items() if dtype == pl.String]
    numbered = chosen.with_row_index(ROW, 1)
    return Opened(
        numbered.with_columns(pl.lit(None, pl.String).alias(c) for c in (EXTRA, TOTAL)), text
    )


def _encoding(head: bytes) -> str:
    import charset_normalizer

    fits = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not fits:
        raise InputError("It is no table, or is in an unusual encoding. If so, pass --encoding.")
    return min((fit.encoding for fit in fits), key=_ENCODINGS.index)


def open_delta(name: str, wanted: Collection[str], optional: Collection[str]) -> Opened:
    """Its log says which of its files hold its current rows."""
    delta = need_extra("deltalake", "delta", "A Delta table")
    try:
        return _typed(pl.scan_delta(os.path.abspath(name)), wanted, optional)
    except delta.exceptions.DeltaError as error:
        raise InputError(f"Its Delta log cannot be read: {error}") from None


def open_file(
    path: Path, wanted: Mapping[str, Role], optional: Collection[str], how: Format
) -> Opened:
    with unpacked(path) as file:
        head = file.read(_HEAD)
        is_binary = head.startswith((b"PAR1", b"ARROW1", b"PK\x03", _MESSAGE))
        if isinstance(file, gzip.GzipFile) and is_binary:
            file.seek(0)
            path = spooled(file)
    if head.startswith(b"PAR1"):
        scanned = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if _OF_SUMMARY in scanned.collect_schema():
            raise InputError("It is a summary, and commands take rows. Use pe.load_summary.")
        return _typed(scanned, wanted, optional)
    if head.startswith(b"ARROW1"):
        return _typed(pl.scan_ipc(path, glob=False, hive_partitioning=False), wanted, optional)
    if head.startswith(_MESSAGE):
        rows = pl.concat(_streams(path.read_bytes()), how="diagonal_relaxed")
        return _typed(rows.lazy(), wanted, optional)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from polars_eval.storage.reading.workbook import workbook

        return workbook(path, wanted, optional, how.sheet, how.text)
    head = head if len(head) < _HEAD else head.rpartition(b"\n")[0] or head
    encoding = how.encoding or _encoding(head)
    text = head.decode(encoding, "replace")
    is_json = re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', text)
    if encoding != "utf_8" or is_json or how.trec:
        codec = "utf-8-sig" if encoding == "utf_8" else encoding
        with io.TextIOWrapper(unpacked(path), codec) as decoded:
            if is_json:
                return _typed(_json(decoded, bool(is_json[1])), wanted, optional)
            path = spooled(decoded)
    if how.trec:
        return read_trec(path, how.trec, wanted, optional)
    return delimited(path, text.removeprefix("\ufeff"), wanted, optional, how.separator)
