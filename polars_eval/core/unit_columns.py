"""Which columns could name what was sampled, judged by their names and types alone.

The values cannot tell a sampled unit from a mere feature, so this net is narrow on purpose.
"""

from __future__ import annotations

import re

import polars as pl

_TIMES = {
    *("date", "day", "week", "month", "period", "time", "timestamp", "datetime"),
    *("ds", "dt", "ts", "created", "updated"),
}
_BIRTHS = {"birth", "birthday", "birthdate", "born", "dob"}
_IDS = {"id", "uid", "uuid", "guid", "qid"}
#: A column of one of these names identifies the thing, with or without "id" after it.
_THINGS = (
    "account|client|customer|device|doc|document|driver|employee|household|item|member|participant|"
    "patient|person|player|prompt|query|question|respondent|series|session|shop|sku|speaker|store|"
    "student|subject|topic|user|visitor"
)
#: What exports write in place of an id that there is not.
_NO_NUMBER = [0, -1, -9, -99, -999, -9999]
_NO_TEXT = [
    *("", "-", "?", "na", "n/a", "nan", "null", "none", "missing", "unknown", "anonymous", "guest"),
    *("00000000-0000-0000-0000-000000000000", *map(str, _NO_NUMBER)),
]


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower()) or [""]


def names_time(name: str) -> bool:
    words = _words(name)
    return words[-1] in _TIMES or words[0] == "date" or words[1:][-1:] in (["at"], ["on"])


def names_id(name: str) -> bool:
    words = _words(name)
    is_thing = re.fullmatch(rf"({_THINGS})(id|key|no|number|name)?", "".join(words))
    return bool(is_thing) or words[-1] in _IDS or words[0] == "id"


def holds_times(name: str, dtype: pl.DataType) -> bool:
    """Dates and times of any name but a birth's, and text or whole numbers that are named so."""
    if _BIRTHS & set(_words(name)):
        return False
    if dtype.is_integer():
        return "date" in _words(name)
    is_text = dtype in (pl.String, pl.Categorical)
    return dtype in (pl.Date, pl.Datetime) or (is_text and names_time(name))


def holds_ids(name: str, dtype: pl.DataType) -> bool:
    # pandas keeps whole numbers as floats where one is missing.
    is_plain = dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary)
    return is_plain and names_id(name)


def may_be_unit(name: str, dtype: pl.DataType) -> bool:
    return holds_times(name, dtype) or holds_ids(name, dtype)


def placeholders_of(dtype: pl.DataType) -> list[float] | list[str]:
    """The ids that could mean "none"."""
    if dtype.is_numeric():
        return [*map(float, _NO_NUMBER)]
    return sorted({form(word) for word in _NO_TEXT for form in (str.lower, str.upper, str.title)})


def days_of(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The day of each value; null for one that is no date with the year first."""
    if dtype in (pl.Date, pl.Datetime):
        return values.dt.date()
    text = values.cast(pl.String).str.slice(0, 10)
    forms = ["%Y%m%d"] if dtype.is_integer() else ["%Y-%m-%d", "%Y/%m/%d"]
    return pl.coalesce(text.str.to_date(form, strict=False) for form in forms)
