"""A sheet of a workbook, as text in which a number cell cannot be misread."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import fastexcel
import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, listing, quote, suggest
from polars_eval.storage.reading import headers
from polars_eval.storage.reading.headers import UNITS, Header, likeliest
from polars_eval.storage.reading.opened import Opened, Role, of_cells

_ERRORS = r"^#(N/A|[A-Z/0_]+[!?])$"


def _with_errors_as_text(path: Path) -> bytes:
    """fastexcel reads an error cell as an empty one, so a row of them would vanish unflagged."""
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as book, zipfile.ZipFile(copy, "w") as changed:
        for name in book.namelist():
            part = book.read(name)
            if "worksheets/" in name and b' t="e"' in part:
                part = re.sub(rb'(<[^<>]* t=)"e"', rb'\1"str"', part)
            changed.writestr(name, part)
    return copy.getvalue()


def _unmistakable(number: pl.Expr) -> pl.Expr:
    """1.125 as 1125e-3, which is the same under either decimal mark."""
    parts = number.str.extract_groups(r"^(-?\d+)\.?(\d*)e?(.*)$").struct
    power = parts[2].cast(pl.Int64, strict=False).fill_null(0) - parts[1].str.len_bytes()
    return pl.concat_str(parts[0], parts[1], pl.lit("e"), power)


def workbook(
    path: Path,
    wanted: Mapping[str, Role],
    optional: Collection[str],
    sheet: str | None,
    as_text: Collection[str],
) -> Opened:
    def cells(name: str, dtype: Any, **limits: Any) -> pl.DataFrame:
        return pl.DataFrame(
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype, **limits)
        )

    try:
        book = fastexcel.read_excel(_with_errors_as_text(path))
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
        indices = header.places(wanted, optional, header.dated(candidates))
        fit = {
            each.found_with: None for each in candidates if each.matches(indices) == len(indices)
        }
        if len(fit) > 1:
            raise InputError(
                f"The sheets {listing(fit)} all have these columns. Name one with --sheet."
            )
        kinds = ("string", "float", "boolean")
        text, numbers, truths = (cells(header.found_with, dtype) for dtype in kinds)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise InputError(
            f"It is no workbook that can be read ({str(error).splitlines()[0]}). "
            "Save it as xlsx or CSV."
        ) from None
    for name, i in indices.items():
        # Only a number cell can be read as a Boolean. As text, it is cut to nine decimals.
        fraction = pl.when(truths[:, i].is_not_null() & (numbers[:, i] % 1 != 0))
        exact = fraction.then(numbers[:, i]).cast(pl.String)
        if wanted.get(name, wanted.get(UNITS)) not in ("key", "unit") and name not in as_text:
            exact = _unmistakable(exact)
        text = text.with_columns(pl.coalesce(exact, pl.nth(i)).alias(text.columns[i]))
    rows = of_cells(text[header.end :].lazy(), header, indices)
    known = {n: pl.when(~named(n).str.contains(_ERRORS)).then(named(n)) for n in indices}
    return Opened(rows.with_columns(**known))
