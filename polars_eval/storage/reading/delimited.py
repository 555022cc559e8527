"""CSV and its kin. Polars reads what is plainly well formed, and Python's csv tidies the rest."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.storage.reading import headers
from polars_eval.storage.reading.files import spooled
from polars_eval.storage.reading.headers import Header, likeliest
from polars_eval.storage.reading.opened import Opened, of_cells, unpacked

_SEPARATORS = ",;\t|"
_HEAD = 1 << 17
#: The words of Orange's header.
_TYPES = {"continuous", "discrete", "string", "time"}
_ROLES = {"class", "meta", "ignore", "weight"}
_LETTERS = {word[0] for word in _TYPES | _ROLES}


def _is_plain(path: Path, header: Header) -> bool:
    """Whether each line is empty or has all its cells, and quotes only ever enclose a whole one."""
    separator, line = pl.escape_regex(header.found_with), pl.col("line")
    cell = rf'("([^"]|"")*"|[^"\r{separator}]*)'
    quoted = pl.when(line.str.contains_any(['"', "\r"])).then(line)
    bare = pl.coalesce(quoted.str.replace_all('"[^"]*"', ""), line)
    is_full = bare.str.count_matches(header.found_with, literal=True) >= header.width - 1
    is_formed = quoted.str.contains(rf"^{cell}({separator}{cell})*$").fill_null(True)
    lines = pl.scan_lines(path, name="line", glob=False).slice(header.end)
    try:
        return bool(lines.select(((is_full & is_formed) | (line == "")).all()).collect().item())
    except pl.exceptions.ComputeError:
        # Python's reader then says what is wrong.
        return False


def _has_row_names(header: Header, below: Sequence[Header], head: str) -> bool:
    """R's write.table starts each row with a name, for which the header has no cell."""
    rows = [row.names for row in below if row.names]
    # Between commas, one more cell may be a decimal comma, unless R's quotes show otherwise.
    is_quoted = all(line[:1] == '"' for line in head.splitlines()[header.end - 1 : header.end + 1])
    return (
        (header.found_with != "," or is_quoted)
        and {len(row) for row in rows} == {len(header.names) + 1}
        and any(row[-1].strip() for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _is_orange(below: Sequence[Header]) -> bool:
    """Orange puts a row of types, or of a column's classes, and one of roles under the header."""
    if len(below) < 3:
        return False
    types, roles, first = (row.names for row in below[:3])
    words = {word for cell in roles for word in cell.split() if "=" not in word}
    is_typed = [cell in _TYPES or cell in _LETTERS or " " in cell or not cell for cell in types]
    # Single letters and spaces could be data, so one sure sign is needed.
    is_sure = (words & _ROLES or _TYPES & set(types)) or any(
        cell[:1].isdigit() if kind == "c" else " " in kind and cell in kind.split() and bool(roles)
        for kind, cell in zip(types, first, strict=False)
    )
    return bool(types and all(is_typed) and words <= _ROLES | _LETTERS and is_sure)


def _kinds(cells: Sequence[str], indices: Collection[int]) -> list[bool]:
    return [cells[i].strip(' "+-')[:1].isdigit() for i in indices]


def _swallows_rows(cells: Sequence[str], header: Header, indices: Collection[int]) -> bool:
    """Whether a cell of several lines has one that reads as a row of its own."""
    separator = header.found_with
    first, *others = (line.split(separator) for line in separator.join(cells).splitlines())
    kinds = _kinds([*cells, *[""] * header.width], indices)
    return len(first) >= header.width and any(
        len(line) == len(first)
        and _kinds(line, indices) == kinds
        and (any(kinds) or not any(cell.startswith(" ") for cell in line))
        for line in others
    )


def _records(path: Path, header: Header, indices: Collection[int]) -> Iterator[list[str]]:
    with io.TextIOWrapper(unpacked(path), "utf-8-sig", newline="") as text:
        lines = islice(text, header.end, None)
        reader, read = csv.reader(lines, delimiter=header.found_with, skipinitialspace=True), 0
        for row, cells in enumerate(reader, header.end + 1):
            if reader.line_num > read + 1 and _swallows_rows(cells, header, indices):
                raise InputError(
                    f"In row {row}, a quote opens a cell that takes in the rows below it. Remove "
                    "that quote, or save the file with such cells quoted."
                )
            if len(cells) < header.width and any(map(str.strip, cells)):
                raise InputError(
                    f"In row {row}, there are too few cells: {len(cells)} for "
                    f"{counted(header.width, 'column')}. The file may be cut short, or a cell "
                    "left out. Correct or delete that row."
                )
            read = reader.line_num
            yield cells


def delimited(
    path: Path, head: str, wanted: Collection[str], optional: Collection[str], given: str | None
) -> Opened:
    def candidates(separators: str) -> Iterator[Header]:
        for separator in separators:
            text = io.StringIO(head[:_HEAD], newline="")
            lines = csv.reader(text, delimiter=separator, skipinitialspace=True)
            for row in islice(lines, headers.ROWS):
                yield Header(row, lines.line_num, separator)

    csv.field_size_limit(2**31 - 1)
    header = likeliest(candidates(given or _SEPARATORS), wanted)
    # Spaces come last, since a title has them too.
    if (
        not (given or header.matches(wanted))
        and (spaced := next(candidates(" "))).matches(wanted) > 1
    ):
        header = spaced
    below = [row for row in candidates(header.found_with) if row.end > header.end]
    if is_orange := _is_orange(below):
        header = replace(header, end=below[1].end)
    elif _has_row_names(header, below, head[:_HEAD]):
        header = replace(header, names=["", *header.names])
    indices, skipped = header.places(wanted, optional, header.dated(below)), header.end
    if "\n" not in head or not _is_plain(path, header):
        records = _records(path, header, indices.values())
        path, skipped = spooled(io.StringIO("")), 0
        with path.open("w", encoding="utf-8", newline="") as tidy:
            csv.writer(tidy, delimiter=header.found_with).writerows(records)
    cells = pl.scan_csv(
        path,
        has_header=False,
        separator=header.found_with,
        skip_lines=skipped,
        schema={f"column_{i}": pl.String for i in range(len(header.names) + 1)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    cells = cells.select(pl.all().replace("?", None)) if is_orange else cells
    return Opened(of_cells(cells, header, indices), separator=header.found_with)
