"""The verdict on a batch, as a table and in words."""

from __future__ import annotations

import html
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from polars_eval.core.errors import counted, describe_group, printable
from polars_eval.gates.readings import Key, Readings, as_text

RESULT = {
    **dict.fromkeys(["gate", "metric", "rule", "status", "reason"], pl.String),
    **dict.fromkeys(["estimate", "limit", "baseline", "worsening", "detectable"], pl.Float64),
    "n": pl.Int64,
    "message": pl.String,
}
_STATUSES = ("fail", "warn", "pass")
_SHOWN = 40


def headline(table: pl.DataFrame) -> str:
    failed, warned = ((table["status"] == status).sum() for status in ("fail", "warn"))
    checks = counted(table.height, "check")
    text = f"FAILED {failed:,} of {checks}" if failed else f"PASSED {checks}"
    return f"{text}, with {counted(warned, 'warning')}." if warned else f"{text}."


def checks_of(table: pl.DataFrame, statuses: Iterable[str] = _STATUSES) -> Iterator[dict[str, Any]]:
    """The rows of a result, worst first, each with its `group` in words."""
    names = [name for name in table.columns if name not in RESULT]
    for status in statuses:
        for row in table.filter(status=status).iter_rows(named=True):
            keys = {} if row["rule"] == "rows" else {name: row[name] for name in names}
            yield {**{name: row[name] for name in RESULT}, "group": describe_group(keys)}


def _line(check: dict[str, Any]) -> str:
    group = f"{check['group']}: " if check["group"] else ""
    reason = f" ({check['reason']})" if check["reason"] else ""
    return f"{check['status'].upper()}  {group}{printable(check['message'])}{reason}"


def lines_of(
    table: pl.DataFrame, statuses: Iterable[str] = _STATUSES, most: int | None = _SHOWN
) -> list[str]:
    lines = [_line(check) for check in checks_of(table, statuses)]
    if most is None or len(lines) <= most:
        return lines
    return [*lines[:most], f"... and {len(lines) - most:,} more; the table has them all."]


class GateResult:
    """What `df.eval.gate` found. It is true if the batch passed, and prints as a report."""

    __module__ = "polars_eval"

    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table

    @property
    def table(self) -> pl.DataFrame:
        """A row for each rule and group.

        The columns are the groups, `gate`, `metric`, `rule`, `status` ("pass", "warn" or "fail"),
        `reason`, `estimate`, `limit`, `baseline`, `worsening`, `detectable`, `n` and `message`.
        """
        return self._table

    @property
    def passed(self) -> bool:
        """Whether no check failed. Warnings do not count."""
        return "fail" not in self._table["status"]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([headline(self._table), *lines_of(self._table)])

    def _repr_html_(self) -> str:
        columns = ("status", "group", "message", "reason")
        cells = (
            "".join(
                f'<td style="text-align:left">{html.escape(check[name] or "")}</td>'
                for name in columns
            )
            for check, _ in zip(checks_of(self._table), range(_SHOWN), strict=False)
        )
        rows = "".join(f"<tr>{row}</tr>" for row in cells)
        more = f"<p>{lines_of(self._table)[-1]}</p>" if self._table.height > _SHOWN else ""
        return f"<p><strong>{headline(self._table)}</strong></p><table>{rows}</table>{more}"


class GateError(Exception):
    """`df.eval.require` met a batch that fails its gates. `result` is the `pe.GateResult`."""

    __module__ = "polars_eval"

    def __init__(self, result: GateResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join([headline(self.result.table), *lines_of(self.result.table, _STATUSES[:2])])


def _restored(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Keys back in their own type, unless that cannot hold a group that is gone."""
    if dtype == pl.Boolean:
        typed = text.replace_strict({"true": True, "false": False}, default=None)
    elif dtype in (pl.Date, pl.Datetime, pl.Time):
        typed = text.str.strptime(dtype, strict=False)  # type: ignore[arg-type]
    else:
        typed = text if dtype == pl.Duration else text.cast(dtype, strict=False)
    again = typed.to_frame("key").select(as_text("key", typed.dtype)).to_series()
    return typed if again.equals(text) else text


def result_of(readings: Readings, rows: list[tuple[Key | None, dict[str, Any]]]) -> GateResult:
    keys = [
        _restored(pl.Series(name, [key and key[i] for key, _ in rows], pl.String), dtype)
        for i, (name, dtype) in enumerate(readings.groups.schema.items())
    ]
    return GateResult(pl.DataFrame([*keys, *pl.DataFrame([row for _, row in rows], RESULT)]))
