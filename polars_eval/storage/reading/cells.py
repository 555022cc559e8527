"""Gives columns of text their types, judging by every row, or names the cell that has none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, quote
from polars_eval.core.unit_columns import days_of
from polars_eval.storage.reading.opened import EXTRA, ROW, TOTAL, Role

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N"]
#: These could be classes, so they are missing only among numbers.
_NO_NUMBER = ["None", "none", "na", "-", ".", "?"]
_TRUTH = ["true", "false"]
_MARKS = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f'\u2019"
_KEYS = ("key", "unit")
#: As a number, this October would be January.
_TENTH_MONTH = r"^\d{4}\.10$"


def _number(text: pl.Expr, mark: str) -> pl.Expr:
    """Text as numbers with that decimal mark, thousands in threes, and perhaps a percent sign."""
    others = f"[{_MARKS[mark]}{_SPACES}]"
    form = rf"^[+-]?(\d*|[1-9]\d{{0,2}}({others}\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?\s?%?$"
    quick = text.cast(pl.Float64, strict=False)
    quick = quick if mark == "." else pl.when(~text.str.contains(".", literal=True)).then(quick)
    rest = pl.when(quick.is_null()).then(text).str.replace("\u2212", "-", literal=True)
    digits = pl.when(rest.str.contains(form)).then(rest).str.replace_all(others, "")
    # As an exponent, a percent sign adds no rounding.
    digits = digits.str.replace(mark, ".", literal=True).str.replace("%", "e-2", literal=True)
    return pl.coalesce(quick, digits.cast(pl.Float64, strict=False))


def _present(name: str, role: Role) -> pl.Expr:
    text = named(name).str.strip_chars()
    return pl.when(~text.is_in([""] if role == "key" else MISSING)).then(text)


def _reading(name: str, kind: str) -> pl.Expr:
    """One of the columns that `_with_readings` adds for each."""
    return pl.col(f"\0{kind} {name}")


def _with_readings(rows: pl.LazyFrame, roles: Mapping[str, Role]) -> pl.LazyFrame:
    """With each cell as text, and as a number by either mark. Many signs share that work."""

    def add(kind: str, values: Mapping[str, pl.Expr]) -> pl.LazyFrame:
        return rows.with_columns(each.alias(f"\0{kind} {name}") for name, each in values.items())

    rows = add("text", {name: _present(name, role) for name, role in roles.items()})
    texts = {name: _reading(name, "text") for name, role in roles.items() if role not in _KEYS}
    rows = add("dot", {name: _number(text, ".") for name, text in texts.items()})
    odd = {n: pl.when(t.cast(pl.Float64, strict=False).is_null()).then(t) for n, t in texts.items()}
    rows = add("odd", odd)
    # Only a comma, or a dot before exactly three digits, can be read in a second way.
    twofold = {
        name: pl.when(_reading(name, "odd").is_not_null() | (text.str.slice(-4, 1) == ".")).then(
            text
        )
        for name, text in texts.items()
    }
    rows = add("twofold", twofold)
    commas = {
        name: pl.coalesce(
            _number(_reading(name, "twofold"), ","),
            pl.when(~text.str.contains(".", literal=True)).then(_reading(name, "dot")),
        )
        for name, text in texts.items()
    }
    return add("comma", commas)


def _signs(name: str, role: Role) -> dict[str, pl.Expr]:
    """Conditions on a cell, whose counts decide the column's type."""
    text = _reading(name, "text")
    whole = text.cast(pl.Int64, strict=False)
    signs = {"cells": text.is_not_null()}
    if role == "unit":
        signs["day"] = days_of(text, pl.String()).is_not_null()
    if role in _KEYS:
        plain = whole.cast(pl.String) == text
        return {
            **signs,
            "whole": plain,
            "truth": text.is_in(["True", "False", "TRUE", "FALSE", *_TRUTH]),
        }
    dot, odd, comma = (_reading(name, kind) for kind in ("dot", "odd", "comma"))
    numberless = dot.is_null() & comma.is_null() & text.is_not_null() & ~odd.is_in(_NO_NUMBER)
    signs |= {
        "whole": whole.is_not_null(),
        "blank": odd.is_in(_NO_NUMBER),
        "zero or one": dot.is_in([0.0, 1.0]),
        "truth": odd.str.to_lowercase().is_in(_TRUTH),
        "only .": dot.is_not_null() & comma.is_null(),
        "only ,": comma.is_not_null() & dot.is_null(),
        "either": (dot != comma) & dot.is_not_nan(),
        "either ,": (dot != comma) & odd.is_not_null(),
        "no number": numberless,
        "money": numberless & odd.str.contains(r"^[-(]?\p{Sc}? ?-?\d[\d., ]*\p{Sc}?\)?$"),
    }
    if role in ("value", "feature"):
        signs["day"] = text.str.to_date("%Y-%m-%d", strict=False).is_not_null()
    if role == "feature":
        signs["no number"] = numberless | text.str.contains(r"^0\d+$")
    if role == "time":
        signs["no number"] = numberless | text.str.contains(_TENTH_MONTH)
    return signs


class _Survey:
    def __init__(self, rows: pl.LazyFrame, roles: Mapping[str, Role]) -> None:
        self.rows = rows = _with_readings(rows, roles)
        self.signs = {(n, k): e for n, role in roles.items() for k, e in _signs(n, role).items()}
        self.signs[EXTRA, "cells"] = pl.col(EXTRA).is_not_null()
        self.signs[TOTAL, "cells"] = pl.col(TOTAL).is_not_null()
        self.signs[TOTAL, "last"] = pl.col(TOTAL).last().is_not_null()
        counts = rows.select(sign.sum().alias(str(i)) for i, sign in enumerate(self.signs.values()))
        self.counts: dict[Any, int] = dict(zip(self.signs, counts.collect().row(0), strict=True))

    def refuse(self, name: str, sign: str, cause: str) -> InputError:
        first = self.rows.filter(self.signs[name, sign]).select(ROW, named(name).alias("cell"))
        row, cell = first.head(1).collect().row(0)
        wording = {EXTRA: "a cell past the last column", TOTAL: "the first cell"}
        where = wording.get(name, f"column {quote(name)}")
        more = f" ({count:,} such cells in all)" if (count := self.counts[name, sign]) > 1 else ""
        return InputError(f"In row {row}: {where} has {quote(cell[:60])}{more}, {cause}")

    def mark(self, names: list[str], european: bool) -> str:
        """The decimal mark, from the cells that only one mark can read."""
        dots, commas = ([n for n in names if self.counts[n, f"only {mark}"]] for mark in ".,")
        if dots and commas:
            rarer = min([(dots[0], "only ."), (commas[0], "only ,")], key=self.counts.__getitem__)
            raise self.refuse(
                *rarer, "but other cells use the other decimal mark. Use one throughout."
            )
        sign = "either" if european else "either ,"
        if not (dots or commas) and (
            unsure := next((n for n in names if self.counts[n, sign]), None)
        ):
            raise self.refuse(
                unsure,
                sign,
                "which could have decimals or thousands. Pass --decimal . or --decimal ,",
            )
        return "," if commas else "."

    def is_numeric(self, name: str, role: Role) -> bool:
        count = {sign: n for (column, sign), n in self.counts.items() if column == name}
        if count["no number"] and (
            role in ("time", "feature") or count["truth"] == count["cells"] - count["blank"]
        ):
            return False
        if (
            role in ("label", "value")
            and 2 * (count["no number"] + count["blank"] - count["money"]) > count["cells"]
        ):
            return False
        if count["no number"]:
            is_open = role in ("label", "value")
            keep = f", or pass --text {quote(name)} if these are classes" if is_open else ""
            raise self.refuse(name, "no number", f"which is not a number. Correct it{keep}.")
        return True


def typed(
    rows: pl.LazyFrame,
    roles: Mapping[str, Role],
    decimal: str | None,
    european: bool,
) -> pl.LazyFrame:
    """`european` says that "1.234" may well be over a thousand."""
    survey = _Survey(rows, roles)
    if survey.counts[EXTRA, "cells"]:
        raise survey.refuse(
            EXTRA,
            "cells",
            "so its columns may have shifted. Quote cells that hold the separator; or, for R's row "
            "names, save it with write.csv.",
        )
    # Only as a file's last row: a series or a shop may well be called "Total".
    if survey.counts[TOTAL, "last"] and survey.counts[TOTAL, "cells"] == 1:
        raise survey.refuse(
            TOTAL,
            "cells",
            "so it looks like a sum. Delete that row; or if it is a case, move it up.",
        )
    numeric = [
        name for name, role in roles.items() if role not in _KEYS and survey.is_numeric(name, role)
    ]
    mark, columns = decimal or survey.mark(numeric, european), {}
    for name, role in roles.items():
        text, cells = _present(name, role), survey.counts[name, "cells"]
        cells -= survey.counts.get((name, "blank"), 0)
        if name in numeric and survey.counts[name, f"only {_MARKS[mark]}"]:
            raise survey.refuse(
                name, f"only {_MARKS[mark]}", f"which is no number with --decimal {mark}"
            )
        if not survey.counts[name, "cells"]:
            # It takes the type that other files give it.
            columns[name] = pl.lit(None)
        elif cells and survey.counts[name, "truth"] == cells:
            columns[name] = text.str.to_lowercase().replace_strict(
                _TRUTH, [True, False], default=None
            )
        elif cells and survey.counts[name, "whole"] == cells and (role in _KEYS or name in numeric):
            columns[name] = text.cast(pl.Int64, strict=False)
        elif name in numeric:
            binary = cells and survey.counts[name, "zero or one"] == cells
            columns[name] = _number(text, mark).cast(pl.Int64 if binary else pl.Float64)
        elif cells and survey.counts.get((name, "day")) == cells:
            columns[name] = days_of(text, pl.String())
        else:
            columns[name] = _present(name, "key") if role == "feature" else text
    return rows.with_columns(**columns)
