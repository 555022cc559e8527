"""What the families have in common whose actual is a list in each row."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import polars as pl

from polars_eval.core import lists
from polars_eval.core.columns import Fault
from polars_eval.metrics.formulas.rules import BuiltIn, Rule


def _odd(items: pl.Expr, *, nulls: bool) -> Fault:
    distinct, length = lists.figure("distinct", items), items.list.len()
    rows = distinct < 0 if nulls else (distinct >= 0) & (distinct < length)
    return Fault(rows, cheaper=distinct != length)


@cache
def _null_items(role: str) -> Rule:
    return BuiltIn(
        "out_of_domain",
        column=role,
        rows=lambda x: _odd(x.items[role], nulls=True),
        label="null items",
        cause="has a null inside its list in {rows}",
        fix="Take those out, with list.drop_nulls.",
    )


@cache
def _repeats(role: str) -> Rule:
    return BuiltIn(
        "repeated_items",
        column=role,
        rows=lambda x: _odd(x.items[role], nulls=False),
        derived=True,
        keeps_value=True,
        cause="repeats an item within its list in {rows}, and only the first copy counts",
        fix="Take the repeats out, with list.unique(maintain_order=True).",
    )


def list_rules(x: Any) -> Iterator[Rule]:
    """For each of its `items` that is a column of the frame."""
    for role in (role for role in x.items if lists.is_list(x.columns[role])):
        yield from (_null_items(role), _repeats(role))


def left_out(cause: str) -> Rule:
    """For a mean over the rows that are `x.is_defined`."""
    return BuiltIn(
        "undefined_units",
        rows=lambda x: None if x.is_defined is None else ~x.is_defined,
        derived=True,
        keeps_value=True,
        cause=f"{cause} in {{rows}}, so the mean leaves them out",
        fix="If that is expected, pass {allow=undefined_units}.",
    )
