"""Lists that were saved as text, as Python, NumPy, JSON and SQL write them."""

from __future__ import annotations

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, quote
from polars_eval.storage.reading.cells import MISSING

_QUOTED = r"""'([^'\\]|\\.)*'|"([^"\\]|\\.)*\""""
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
#: A tuple counts only with quotes or a last comma, since (1, 2) may be an interval.
_ENCLOSED = r"""(?s)^(\[[^\[].*\]|\{.*\}|\(['"].*\)|\(.*,\)|\[\]|\(\))$"""
_FIRST_ROWS = 1000


def as_lists(rows: pl.LazyFrame, name: str) -> pl.Expr | None:
    """None unless the column holds lists. Labels such as [CLS] are none."""
    text = named(name).str.strip_chars().replace({**dict.fromkeys(MISSING), "set()": "[]"})
    is_enclosed = text.str.contains(_ENCLOSED)
    if not rows.head(_FIRST_ROWS).select(is_enclosed.any()).collect().item():
        return None
    inside = text.str.slice(1).str.head(-1).str.replace_all(r"np\.\w+\(([^()]*)\)", "$1")
    bare = inside.str.replace_all(_QUOTED, "0")
    found = (
        rows.select(
            share=is_enclosed.mean(),
            several=bare.str.contains(r"^\s*$|,|^[\d\s.eE+-]*$").any(),
            records=(text.str.starts_with("{") & bare.str.contains(":")).any(),
            numbers=inside.str.contains(rf"^[,\s]*({_NUMBER}([,\s]+|$))*$").all(),
            whole=~inside.str.contains("[.eE]").any(),
            cut=bare.str.contains(r"\s\.\.\.,?\s").any(),
        )
        .collect()
        .row(0, named=True)
    )
    if not found["several"] or found["records"] or found["share"] < 0.9:
        return None
    if found["cut"] or found["share"] < 1:
        raise InputError(
            f"Column {quote(name)} holds lists, but some are cut short or are no lists. Save it as "
            f"Parquet or NDJSON, or pass --text {quote(name)} if these are classes."
        )
    if found["numbers"]:
        return inside.str.extract_all(_NUMBER).cast(
            pl.List(pl.Int64 if found["whole"] else pl.Float64)
        )
    item = pl.element().str.strip_chars()
    unquoted = item.str.replace(r"""(?s)^['"](.*)['"]$""", "$1").str.replace_all(
        r"""\\(['"\\])""", "$1"
    )
    of_json = pl.when(item.str.contains(r'^".*\\')).then(item).str.json_path_match("$")
    return inside.str.extract_all(rf"{_QUOTED}|[^,\s][^,]*").list.eval(
        pl.coalesce(of_json, unquoted)
    )
