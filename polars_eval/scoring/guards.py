"""Turns broken rules into flags, findings, and a warning or an error."""

from __future__ import annotations

import inspect
import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import (
    InputError,
    counted,
    describe_group,
    figure,
    listing,
    need_choice,
    quote,
    suggest,
)
from polars_eval.core.flags import FLAGS
from polars_eval.core.source import as_list, at_collect
from polars_eval.core.types import Flags, Guard
from polars_eval.core.wording import either, worded
from polars_eval.metrics.catalog import USERS
from polars_eval.metrics.formulas.compile import Check

FINDING = {
    "metric": pl.String,
    "flag": pl.String,
    "column": pl.String,
    "rows": pl.Int64,
    "message": pl.String,
}
_SHOWN_GROUPS = 3
_SHOWN_FINDINGS = 12


def known_flags() -> list[str]:
    """Ours, and those of users' own rules."""
    theirs = (rule.flag for definition in USERS.values() for rule in definition.rules)
    return list(dict.fromkeys([*FLAGS, *theirs]))


def allowed(allow: Flags | None) -> frozenset[str]:
    flags = as_list(allow)
    known = known_flags() if flags else []
    for flag in flags:
        if flag not in known:
            raise InputError(f"allow names {quote(flag)}, which is no flag. {suggest(flag, known)}")
    return frozenset(flags)


def flag_list(conditions: Mapping[str, pl.Expr]) -> pl.Expr:
    """The names whose condition holds, as a list."""
    names = [pl.when(holds).then(pl.lit(flag)) for flag, holds in conditions.items()]
    return pl.concat_list(names or [pl.lit(None, pl.String)]).list.drop_nulls()


def flag_check(flag: str, subject: str, column: str, **own: Any) -> Check:
    """A check whose column the caller fills: a number of rows where it is broken, else null.

    `own` has any `message`, `fix` or `kind` that differs here from the flag's usual one.
    """
    entry = replace(FLAGS[flag], **own)
    is_kept, is_advice = entry.kind in ("kept", "advice"), entry.kind == "advice"
    count = pl.lit(None)
    return Check(
        subject, flag, "", column, entry.message, entry.fix, is_kept, count, advice=is_advice
    )


def _cause(check: Check, rows: float, detail: Any) -> str:
    if isinstance(detail, float):
        detail = figure(detail)
    elif not isinstance(detail, str):
        detail = listing([] if detail is None else detail) or "none"
    cause = check.cause
    for noun in ("row", "unit", "case"):
        cause = cause.replace(f"{{{noun}s}}", counted(rows, noun))
    cause = cause.replace("{detail}", detail)
    return f"column {quote(check.column)} {cause}"


@dataclass(frozen=True)
class Checks:
    """The checks whose results are columns of a table with one row per group."""

    #: By the column that holds its count. Its detail, if any, is in that name plus " detail".
    by_column: Mapping[str, Check]
    #: The table's key columns, and their names for the reader.
    keys: Mapping[str, str]
    #: For a wide frame, the key that names each row's column of predictions.
    column_key: str | None = None

    def without(self, flags: Collection[str]) -> Checks:
        kept = {k: c for k, c in self.by_column.items() if c.flag not in flags}
        return replace(self, by_column=kept)

    def where(self, *, advice: bool) -> Checks:
        kept = {k: c for k, c in self.by_column.items() if c.advice == advice}
        return replace(self, by_column=kept)

    def adding(self, name: str, check: Check) -> Checks:
        return replace(self, by_column={**self.by_column, name: check})

    def flags(
        self, metric: str | None = None, also: Mapping[str, pl.Expr] | None = None
    ) -> pl.Expr:
        columns = {flag: [fired] for flag, fired in (also or {}).items()}
        for name, check in self.by_column.items():
            if metric in (None, check.metric):
                columns.setdefault(check.flag, []).append(pl.col(name).is_not_null())
        return flag_list({flag: pl.any_horizontal(fired) for flag, fired in columns.items()})

    def broken(self, table: pl.DataFrame) -> Checks:
        """Those that some group of `table` breaks."""
        fired = {k: c for k, c in self.by_column.items() if table[k].null_count() < table.height}
        return replace(self, by_column=fired)

    def _each(self, table: pl.DataFrame) -> Iterator[tuple[Check, pl.DataFrame]]:
        if table.is_empty():
            # Without rows there is no group to carry the flag.
            nothing = table.clear(1).select(*self.keys, rows=0, detail=None)
            empty = {c.metric: c for c in self.by_column.values() if c.flag == "no_rows"}
            yield from ((check, nothing) for check in empty.values() if self.keys)
        for name, check in self.broken(table).by_column.items():
            detail = pl.col(f"{name} detail") if f"{name} detail" in table else pl.lit(None)
            found = table.filter(pl.col(name).is_not_null())
            found = found.select(*self.keys, rows=pl.col(name), detail=detail)
            if self.column_key and check.column_of:
                for (model,), part in found.group_by(self.column_key, maintain_order=True):
                    yield replace(check, column=check.column_of[model]), part
            else:
                yield check, found

    def findings(self, table: pl.DataFrame) -> pl.DataFrame:
        """One row for each group and broken check."""
        parts = [pl.DataFrame(schema={**table.select(*self.keys).schema, **FINDING})]
        for check, found in self._each(table):
            causes = (_cause(check, *row) for row in found.select("rows", "detail").iter_rows())
            messages = pl.Series([f"{cause}. {worded(check.fix)}" for cause in causes])
            parts.append(
                found.select(
                    *self.keys,
                    metric=pl.lit(check.metric),
                    flag=pl.lit(check.flag),
                    column=pl.lit(check.column),
                    rows=pl.col("rows").cast(pl.Int64),
                    message=messages,
                )
            )
        findings = pl.concat(parts)
        if self.keys:
            findings = findings.sort(*self.keys, maintain_order=True)
        return findings.rename(dict(self.keys))

    def by_row(self, table: pl.DataFrame) -> list[tuple[int, str, str, str]]:
        """The number of the row, the metric, the flag and the message of each finding."""
        if table.is_empty():
            return []
        keys = {"row": "row", **({self.column_key: self.column_key} if self.column_key else {})}
        found = replace(self, keys=keys).findings(table.with_row_index("row"))
        return found.select("row", "metric", "flag", "message").rows()

    def paragraphs(self, table: pl.DataFrame) -> list[str]:
        """A paragraph for each finding, where metrics with the same finding share one."""
        metrics: dict[tuple[bool, str], list[str]] = {}
        for check, found in self._each(table):
            cause = _cause(check, found["rows"].sum(), found["detail"][0])  # type: ignore[arg-type]
            text = f": {cause} ({check.flag})."
            if self.keys and table.height:
                first = found.head(_SHOWN_GROUPS).select(*self.keys).rename(dict(self.keys))
                groups = "; ".join(map(describe_group, first.iter_rows(named=True)))
                text = f" for {found.height:,} of {counted(table.height, 'group')}{text}"
                text += f"\n  first groups: {groups}"
            names = metrics.setdefault((check.keeps_value, f"{text}\n  {worded(check.fix)}"), [])
            names.extend({check.metric} - set(names))
        return [
            f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} "
            f"{'flagged' if kept else 'null'}{text}"
            for (kept, text), names in metrics.items()
        ]


def announce(paragraphs: Sequence[str], guard: Guard) -> None:
    if not paragraphs or guard == "quiet":
        return
    from polars_eval.core.guard_errors import GuardError, GuardWarning

    shown, rest = list(paragraphs[:_SHOWN_FINDINGS]), len(paragraphs) - _SHOWN_FINDINGS
    if rest > 0:
        shown.append(
            f"... and {rest} more; {either('df.eval.check', 'polars-eval check')} lists them all."
        )
    if guard == "raise":
        raise GuardError("\n".join(shown))
    warnings.warn(GuardWarning("\n".join(shown)), stacklevel=_caller_level())


def _caller_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    package = f"{Path(__file__).parents[1]}{os.sep}"
    frame, level = inspect.currentframe(), 0
    # NumPy's errstate wraps some of our functions.
    while (
        frame
        and frame.f_back
        and (
            frame.f_code.co_filename.startswith(package)
            or frame.f_globals.get("__package__") == "numpy._core"
        )
    ):
        frame, level = frame.f_back, level + 1
    return level


@dataclass(frozen=True)
class Policy:
    """What a call does about broken rules."""

    guard: Guard
    allow: frozenset[str]

    @classmethod
    def of(cls, guard: Guard, allow: Flags | None) -> Policy:
        need_choice("guard", guard, ["warn", "raise", "quiet"])
        return cls(guard, allowed(allow))

    def report(self, *found: tuple[Checks, pl.DataFrame]) -> None:
        """One warning or error for the checks of some tables. Advice only ever warns."""
        if self.guard == "quiet":
            return

        def paragraphs(*, advice: bool) -> list[str]:
            kept = ((checks.without(self.allow).where(advice=advice), t) for checks, t in found)
            return [text for checks, table in kept for text in checks.paragraphs(table)]

        faults, advice = paragraphs(advice=False), paragraphs(advice=True)
        announce([*faults, *advice], self.guard if faults else "warn")

    def enforce(self, checks: Checks, table: pl.DataFrame) -> pl.DataFrame:
        self.report((checks, table))
        return table

    def watch(self, checks: Checks, table: pl.LazyFrame) -> pl.LazyFrame:
        if self.guard == "quiet":
            return table
        return at_collect(table, lambda collected: self.enforce(checks, collected))


@dataclass(frozen=True)
class DeferredPolicy(Policy):
    """Keeps what it is told, so that work that is done in parts is reported once."""

    found: list[tuple[Checks, pl.DataFrame]] = field(default_factory=list)

    @classmethod
    def like(cls, policy: Policy) -> DeferredPolicy:
        return cls(policy.guard, policy.allow)

    def report(self, *found: tuple[Checks, pl.DataFrame]) -> None:
        self.found.extend(found)

    def merged(self) -> Iterator[tuple[Checks, pl.DataFrame]]:
        """One table for each set of keys, with a row for each group of all parts."""
        for keys in dict.fromkeys(tuple(checks.keys) for checks, _ in self.found):
            alike = [each for each in self.found if tuple(each[0].keys) == keys]
            by_column = {k: c for checks, _ in alike for k, c in checks.by_column.items()}
            table = pl.concat((table for _, table in alike), how="diagonal_relaxed")
            first = pl.exclude(keys).drop_nulls().first()
            table = table.group_by(keys).agg(first).sort(keys) if keys else table.select(first)
            yield replace(alike[0][0], by_column=by_column), table
