"""Names what one query computes, so that what is asked for twice is computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import polars as pl

from polars_eval.metrics.statistics.base import Statistic

S = TypeVar("S", bound=Statistic)


@dataclass(frozen=True, eq=False)
class Window:
    """A column that is computed within each group before aggregating, for terms to read."""

    name: str
    value: pl.Expr
    #: A statistic inside a term; a user's term that is not elementwise; or a constant of the
    #: group, such as the scale of a forecast's errors.
    origin: Literal["statistic", "term", "constant"]


def with_windows(
    rows: pl.LazyFrame, windows: Sequence[Window], keys: Sequence[str]
) -> pl.LazyFrame:
    # One may read another, so they are added in turn.
    for window in windows:
        rows = rows.with_columns(
            (window.value.over(keys) if keys else window.value).alias(window.name)
        )
    return rows.cache() if windows else rows


def union(statistics: Iterable[Statistic]) -> tuple[Statistic, ...]:
    """One statistic for each name."""
    found: dict[str, Statistic] = {}
    for each in statistics:
        found[each.name] = found[each.name].including(each) if each.name in found else each
    return tuple(found.values())


class Registry:
    """For a frame query, or with `refer` for an expression, which sees one group at a time."""

    def __init__(self, refer: Callable[[Statistic], pl.Expr] | None = None) -> None:
        self.sees_frame = refer is None
        self.refer = refer or (lambda statistic: pl.col(statistic.name))
        self._statistics: dict[tuple[str | int, ...], list[Statistic]] = {}
        self._windows: dict[tuple[str, ...], list[Window]] = {}
        self._count = 0

    def _name(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def named(self, wanted: S) -> S:
        hashes = (hash(term.meta) for term in wanted.inputs)
        alike = self._statistics.setdefault((wanted.kind, *hashes), [])
        if known := next((each for each in alike if each.same(wanted)), None):
            return replace(wanted, name=known.name)
        alike.append(named := replace(wanted, name=self._name("statistic")))
        return named

    def window(self, value: pl.Expr, origin: Literal["term", "constant"]) -> Window:
        alike = self._windows.setdefault((origin, *value.meta.root_names()), [])
        if known := next((each for each in alike if each.value.meta.eq(value)), None):
            return known
        alike.append(Window(self._name("window"), value, origin))
        return alike[-1]


@dataclass(frozen=True)
class Request:
    #: "formula", or a rule's flag and role, as in "missing_values/actual".
    scope: str
    statistic: Statistic


class Requests:
    """What one metric asks for while it is compiled: in order, repeats included."""

    def __init__(self, registry: Registry) -> None:
        self.registry, self.scope = registry, "formula"
        self.made: list[Request] = []
        self.windows: dict[str, Window] = {}
        #: A user's terms that filter or aggregate their rows.
        self.shorter_terms: list[pl.Expr] = []
        #: A user's constant terms: as repeated for each row, and as written.
        self.constants: list[tuple[pl.Expr, pl.Expr]] = []

    def add(self, wanted: Statistic) -> pl.Expr:
        statistic = self.registry.named(wanted)
        self.made.append(Request(self.scope, statistic))
        return self.registry.refer(statistic)

    def per_row(self, value: pl.Expr, origin: Literal["term", "constant"]) -> pl.Expr:
        """`value` as computed within the group, for use in each of its rows."""
        if not self.registry.sees_frame:
            return value
        window = self.registry.window(value, origin)
        self.windows[window.name] = window
        return pl.col(window.name)

    def share_with_rows(self, term: pl.Expr) -> None:
        """Gives each row the statistics that `term` reads."""
        roots = set(term.meta.root_names())
        for statistic in union(each.statistic for each in self.made):
            if statistic.name in roots:
                window = Window(statistic.name, statistic.aggregate(), "statistic")
                self.windows[statistic.name] = window
