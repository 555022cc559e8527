"""Opens one file, whatever its format, as its wanted columns."""

from __future__ import annotations

import csv
import gzip
import io
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from polars_eval.core.errors import InputError, listing, quote, suggest
from polars_eval.reading import headers
from polars_eval.reading.files import spooled
from polars_eval.reading.headers import Header, likeliest

#: Beside the wanted columns: the row's number in its file, what lay beyond the header, and a
#: first cell such as "Total".
ROW, EXTRA, TOTAL = "\0row", "\0extra", "\0total"
_HEAD = 1 << 20
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_TOTALS = r"(?i)^(grand )?(totals?|sum):?$"
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Format:
    """What settles a file that could be read in two ways."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    #: Columns to keep as text.
    text: Sequence[str] = ()


@dataclass(frozen=True)
class Opened:
    rows: pl.LazyFrame
    #: In a format with types of its own, the columns that are meant as text.
    text: Collection[str] = ()
    separator: str | None = None


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else path.open("rb")  # type: ignore[return-value]


def _of_cells(cells: pl.LazyFrame, header: Header, places: Mapping[str, int]) -> pl.LazyFrame:
    """From the text under the header, without rows that are empty or that repeat it."""
    every = [pl.col(name).str.strip_chars() for name in cells.collect_schema()]
    filled = pl.any_horizontal(cell != "" for cell in every)
    repeats = pl.all_horizontal(
        every[i].eq_missing(header.names[i].strip()) for i in places.values()
    )
    beyond = [cell.replace("", None) for cell in every[len(header.names) :]]
    rows = cells.with_row_index(ROW, header.end + 1).filter(filled & ~repeats)
    columns = {name: every[i] for name, i in places.items()}
    first = every[next(i for i, name in enumerate(header.names) if name.strip())]
    columns[TOTAL] = pl.when(first.str.contains(_TOTALS)).then(first)
    return rows.select(ROW, pl.coalesce(*beyond, pl.lit(None, pl.String)).alias(EXTRA), **columns)


def _delimited(
    path: Path, head: str, wanted: Collection[str], optional: Collection[str], how: Format
) -> Opened:
    def candidates() -> Iterator[Header]:
        for separator in how.separator or _SEPARATORS:
            lines = csv.reader(
                io.StringIO(head[: csv.field_size_limit()], newline=""),
                delimiter=separator,
                skipinitialspace=True,
            )
            yield from (
                Header(row, lines.line_num, separator) for row in islice(lines, headers.ROWS)
            )

    header = likeliest(candidates(), wanted)
    places = header.places(wanted, optional)
    if "\n" not in head or f'{header.found_with} "' in head:
        # Polars takes neither a bare carriage return nor a space before a quoted cell.
        with io.TextIOWrapper(_open(path), "utf-8-sig", newline="") as text:
            path = spooled(io.StringIO(""))
            with path.open("w", encoding="utf-8", newline="") as tidy:
                lines = csv.reader(text, delimiter=header.found_with, skipinitialspace=True)
                csv.writer(tidy, delimiter=header.found_with).writerows(lines)
    cells = pl.scan_csv(
        path,
        has_header=False,
        separator=header.found_with,
        skip_lines=header.end,
        schema={f"column_{i}": pl.String for i in range(len(header.names) + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    return Opened(_of_cells(cells, header, places), separator=header.found_with)


def _workbook(
    path: Path, wanted: Collection[str], optional: Collection[str], sheet: str | None
) -> Opened:
    import fastexcel

    def cells(name: str, dtype: Any, **limits: Any) -> pl.DataFrame:
        return pl.DataFrame(
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, **limits)
        )

    try:
        book = fastexcel.read_excel(path.read_bytes())
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(
                f"There is no sheet {quote(sheet)}. {suggest(sheet, book.sheet_names)}"
            )
        candidates = [
            Header([cell or "" for cell in row], number, name)
            for name in ([sheet] if sheet else book.sheet_names)
            for number, row in enumerate(cells(name, "string", n_rows=headers.ROWS).rows(), 1)
        ]
        header = likeliest(candidates, wanted)
        places = header.places(wanted, optional)
        fit = {each.found_with: None for each in candidates if each.matches(places) == len(places)}
        if len(fit) > 1:
            raise InputError(
                f"The sheets {listing(fit)} all have these columns. Name one with --sheet."
            )
        text, numbers = (cells(header.found_with, dtype) for dtype in ("string", "float"))
    except fastexcel.FastExcelError as error:
        raise InputError(
            f"It is no workbook that can be read ({str(error).splitlines()[0]}). "
            "Save it as xlsx or CSV."
        ) from None
    # As text, a number is cut to nine decimals.
    whole = text.select(
        pl.when(number % 1 != 0).then(number.cast(pl.String)).otherwise(cell).alias(cell.name)
        for cell, number in zip(text, numbers, strict=True)
    )
    return Opened(_of_cells(whole[header.end :].lazy(), header, places))


def _typed(rows: pl.LazyFrame, wanted: Collection[str], optional: Collection[str]) -> Opened:
    places = Header(rows.collect_schema().names()).places(wanted, optional)
    chosen = rows.select(**{name: pl.nth(i) for name, i in places.items()})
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


def open_file(
    path: Path, wanted: Collection[str], optional: Collection[str], how: Format
) -> Opened:
    with _open(path) as file:
        head = file.read(_HEAD)
        if isinstance(file, gzip.GzipFile) and head.startswith((b"PAR1", b"ARROW1", b"PK\x03")):
            file.seek(0)
            path = spooled(file)
    if head.startswith(b"PAR1"):
        return _typed(pl.scan_parquet(path, glob=False, hive_partitioning=False), wanted, optional)
    if head.startswith(b"ARROW1"):
        return _typed(pl.scan_ipc(path, glob=False, hive_partitioning=False), wanted, optional)
    if head.startswith(b"\xff\xff\xff\xff"):
        return _typed(pl.read_ipc_stream(path).lazy(), wanted, optional)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(path, wanted, optional, how.sheet)
    head = head if len(head) < _HEAD else head.rpartition(b"\n")[0] or head
    encoding = how.encoding or _encoding(head)
    text = head.decode(encoding, "replace")
    is_json = re.match(r'\ufeff?\s*(\[\s*)?\{\s*"', text)
    if encoding != "utf_8" or is_json:
        with io.TextIOWrapper(
            _open(path), "utf-8-sig" if encoding == "utf_8" else encoding
        ) as decoded:
            path = spooled(decoded)
    if is_json and is_json[1]:
        return _typed(pl.read_json(path, infer_schema_length=None).lazy(), wanted, optional)
    if is_json:
        return _typed(pl.scan_ndjson(path, infer_schema_length=None), wanted, optional)
    return _delimited(path, text.removeprefix("\ufeff"), wanted, optional, how)
