"""Adds up statistics in the kernel, in one pass that also looks for rows at fault."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import is_elementwise
from polars_eval.core.program import Program
from polars_eval.metrics.statistics.base import Groups, Statistic, Tallied
from polars_eval.metrics.statistics.faults import ViolationCount, screens

#: The column that is above 0 in some group if any row may be at fault.
SUSPECTS = "suspects"


def can_tally(statistic: Statistic) -> bool:
    terms = [*statistic.inputs, *([] if statistic.weight is None else [statistic.weight])]
    return isinstance(statistic, Tallied) and all(map(is_elementwise, terms))


@dataclass(frozen=True)
class _Scan:
    inputs: Sequence[pl.Expr]
    options: dict[str, Any]
    #: Each statistic, from the fields of the kernel's result.
    columns: Sequence[pl.Expr]
    #: Whether Polars has no floats to work out first, which it would hold for every row.
    is_direct: bool


@lru_cache(maxsize=128)
def _scan(wanted: tuple[Statistic, ...], schema: tuple[tuple[str, pl.DataType], ...]) -> _Scan:
    program, names = Program(dict(schema)), dict[tuple[str, Any], str]()

    def tally(kind: str, *of: Any) -> pl.Expr:
        request = (kind, of[0] if len(of) == 1 else of)
        return pl.col(names.setdefault(request, f"tally {len(names)}"))

    columns = [s.tallied(program, tally).alias(s.name) for s in wanted if isinstance(s, Tallied)]
    ranges, conditions = screens(s.suspect for s in wanted if isinstance(s, ViolationCount))
    signs = [tally("outside", program.register(c.raw), *ends) for c, ends in ranges.items()]
    signs += [tally("rare", program.register(condition)) for condition in conditions]
    columns += [pl.sum_horizontal(signs).alias(SUSPECTS)] if signs else []
    tallies = [(name, {"tally": kind, "of": of}) for (kind, of), name in names.items()]
    # The kernel learns the number of rows from its first input.
    inputs = program.inputs or [pl.first().is_null()]
    # Polars pickles the options, and the kernel cannot read a tuple that is in them twice.
    options = json.loads(json.dumps({"steps": program.steps, "tallies": tallies}))
    computed = [each for each in inputs if not each.meta.undo_aliases().meta.is_column()]
    types = pl.LazyFrame(schema=dict(schema)).select(computed).collect_schema().dtypes()
    return _Scan(inputs, options, columns, not any(dtype.is_float() for dtype in types))


def is_direct(groups: Groups, wanted: Sequence[Statistic]) -> bool:
    return _scan(tuple(wanted), tuple(groups.rows.collect_schema().items())).is_direct


def scanned(groups: Groups, wanted: Sequence[Statistic]) -> pl.LazyFrame:
    """The keys, sorted, a column for each `Tallied` statistic, and `SUSPECTS` for any faults."""
    schema: Mapping[str, pl.DataType] = groups.rows.collect_schema()
    scan, name = _scan(tuple(wanted), tuple(schema.items())), "\0"
    found = plugin.by_group(groups.rows, groups.keys, "scan", scan.inputs, None, scan.options, name)
    fields = pl.col(name).struct.field("rows", *(each for each, _ in scan.options["tallies"]))
    return found.select(*groups.keys, fields).select(*groups.keys, *scan.columns)
