"""Rules on a metric's inputs, and those that every family has."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import polars as pl

from polars_eval.core.columns import Fault
from polars_eval.core.errors import InputError, quote


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition under which a metric is null, or is kept with a flag.

    Give `rows`, `group` or both. Each takes the `Inputs` and returns a Boolean expression that is
    true where something is wrong: `rows` for each row, `group` from aggregates such as
    `x.min(...)`. `cause` follows the column's name in messages, and may hold `{rows}`; `fix` is a
    sentence.

    >>> rule = pe.Rule(
    ...     "out_of_domain",
    ...     rows=lambda x: x.actual <= 0,
    ...     cause="is not positive in {rows}",
    ...     fix="Filter those rows out.",
    ... )
    >>> rule.column, rule.keeps_value
    ('actual', False)
    """

    flag: str
    cause: str = field(kw_only=True)
    fix: str = field(kw_only=True)
    column: str = field(default="actual", kw_only=True)
    rows: Callable[[Any], pl.Expr | Fault | None] | None = field(default=None, kw_only=True)
    group: Callable[[Any], pl.Expr | None] | None = field(default=None, kw_only=True)
    keeps_value: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.rows is None and self.group is None:
            raise InputError(f"Rule {quote(self.flag)} needs rows= or group=.")


@dataclass(frozen=True, eq=False)
class BuiltIn(Rule):
    """A rule whose conditions are given the family itself."""

    #: Judged only where nothing else has made the value null, since it would follow from that.
    derived: bool = field(default=False, kw_only=True)
    #: One group's fault counts for the whole frame.
    whole_frame: bool = field(default=False, kw_only=True)
    #: Whether it also counts rows that lack a value. NaN compares as larger than any number.
    counts_incomplete: bool = field(default=False, kw_only=True)
    #: A value for `{detail}` in the message.
    detail: Callable[[Any], pl.Expr] | None = field(default=None, kw_only=True)
    #: What summaries store its count under, where the flag and the column do not tell it apart.
    label: str | None = field(default=None, kw_only=True)
    #: It warns, and never fails anything.
    advice: bool = field(default=False, kw_only=True)
    #: It makes the value null unless the caller allows it.
    is_slip: bool = False
    #: The column that its message names, where that is none of the metric's.
    about: str | None = field(default=None, kw_only=True)
    #: A cheaper condition on groups, which holds for some group whenever `group` does.
    cheaper: Callable[[Any], pl.Expr] | None = field(default=None, kw_only=True)


def advice(flag: str, group: Callable[[Any], pl.Expr | None], **more: Any) -> Rule:
    """For a value that is right, with something that we assumed or noticed."""
    return BuiltIn(flag, group=group, keeps_value=True, derived=True, advice=True, **more)


def slip(flag: str, group: Callable[[Any], pl.Expr | None], **more: Any) -> Rule:
    """For input that is almost surely a mistake, and that someone may yet mean."""
    return BuiltIn(flag, group=group, derived=True, is_slip=True, **more)


def scope_of(rule: Rule) -> str:
    """What the requests of its statistics are made under."""
    return f"{rule.flag}/{rule.column}"


def is_derived(rule: Rule) -> bool:
    return rule.derived if isinstance(rule, BuiltIn) else rule.rows is None


@cache
def missing_values(role: str) -> Rule:
    return BuiltIn(
        "missing_values",
        column=role,
        rows=lambda x: x.columns[role].missing,
        counts_incomplete=True,
        cause="is null or NaN in {rows}",
        fix="Fill those values, or pass {missing=drop} to leave the rows out.",
    )


@cache
def infinite_values(role: str) -> Rule:
    return BuiltIn(
        "infinite_values",
        column=role,
        rows=lambda x: x.columns[role].infinite,
        counts_incomplete=True,
        cause="is infinite in {rows}",
        fix="Look for a division by zero upstream, or filter those rows out.",
    )


def out_of_domain(
    role: str, rows: Callable[[Any], Any], cause: str, fix: str, *, label: str | None = None
) -> Rule:
    cause = f"{cause} in {{rows}}"
    return BuiltIn("out_of_domain", column=role, rows=rows, cause=cause, fix=fix, label=label)


def not_negative(role: str, fix: str) -> Rule:
    def rows(x: Any) -> Fault | None:
        return x.columns[role].outside(0) if role in x.columns else None

    return out_of_domain(role, rows, "is negative", fix)


NEGATIVE_WEIGHTS = BuiltIn(
    "negative_weights",
    column="weight",
    rows=lambda x: x.columns["weight"].outside(0),
    cause="is below 0 in {rows}",
    fix="A weight counts cases: use 0 to leave a row out.",
)
NO_ROWS = BuiltIn(
    "no_rows",
    group=lambda x: x.n == 0,
    cause="has no rows to score, or none with any weight",
    fix="Check the filters and weights upstream.",
)

#: Past these, sums of weights overflow, or their products lose their digits.
_LIGHTEST, _HEAVIEST = 1e-295, 1e295


def _all_light(x: Any) -> pl.Expr | None:
    weight = x.columns["weight"]
    if weight.dtype != pl.Float64:
        return None
    light = x.violation_count(weight.outside(_LIGHTEST), "light weight")
    return (light > 0) & (light == x.n)  # type: ignore[no-any-return]


def _heavy(x: Any) -> Fault | None:
    weight = x.columns["weight"]
    return weight.outside(-math.inf, _HEAVIEST) if weight.dtype == pl.Float64 else None


HEAVY_WEIGHTS = BuiltIn(
    "out_of_domain",
    column="weight",
    rows=_heavy,
    derived=True,
    cause="is too large to add up in {rows}",
    fix="Divide the weights by the largest of them.",
)
LIGHT_WEIGHTS = replace(
    HEAVY_WEIGHTS,
    rows=None,
    group=_all_light,
    cause="is too small to keep its digits in all {rows}",
)
