"""Tries a formula on fixed rows, to learn what it computes.

Polars says whether an expression is surely elementwise, but not whether a user's function is, and
the text of an expression changes between its releases. What a term gives on known rows does not.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
import struct
from collections.abc import Callable, Sequence
from functools import cache
from types import CodeType
from typing import TypeVar

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, is_elementwise, text_of
from polars_eval.core.errors import is_number
from polars_eval.metrics.formulas.compile import CompiledMetric, compile_metric
from polars_eval.metrics.formulas.definition import SHARED, MetricSpec
from polars_eval.metrics.statistics.base import Statistic
from polars_eval.metrics.statistics.registry import Registry, Window, with_windows

#: Stored keys are made from these rows, so they must never change.
_ROWS, _GROUPS, _FEW = 768, 6, 4
_GROUP = "\0group"
T = TypeVar("T")
_CONSTANT = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e-?\d+)?(?![\w.])")


@cache
def _values(role: str, form: str) -> pl.Series:
    """Labels, shares, or amounts of every size and either sign, some of them whole."""
    stream = hashlib.shake_128(role.encode()).digest(4 * _ROWS)
    shares = [(bits + 0.5) / 2**32 for (bits,) in struct.iter_unpack("<I", stream)]

    def value(row: int, share: float) -> float:
        if form == "label":
            return float(share < 0.4)
        if form == "share":
            return share if row % 8 else row // 8 % 11 / 10
        group = row * _GROUPS // _ROWS
        if group < 2:
            return float(math.floor(share * 12) - 3 * group)
        return math.ldexp(share - 0.5 * (group == 2), row % 32 - 8 if group < 5 else 5)

    return pl.Series(role, [value(row, share) for row, share in enumerate(shares)])


def compiled_on_probe(metric: MetricSpec) -> tuple[CompiledMetric, pl.DataFrame]:
    """The metric of plain float columns, without its shared options, and rows for it."""
    family, columns = metric.definition.family, []

    def column(role: str, form: str) -> Column:
        columns.append(_values(role, form))
        return Column(role, role, pl.Float64(), pl.col(role))

    by_role = {}
    for role in family.roles:
        number = "share" if family.task == "classification" else "amount"
        by_role[role.name] = column(role.name, "label" if role.holds == "label" else number)
    own = {k: v for k, v in metric.options.items() if k not in SHARED or k == "average"}
    own |= {k: column(k, "amount") for k, v in own.items() if isinstance(v, Column)}
    models = {role: by_role[role] for role in family.model_roles()}
    predicted = models.get("predicted") or ColumnSet(tuple(models), tuple(models.values()))
    plain, first = MetricSpec(metric.definition, metric.name, own), by_role[family.roles[0].name]
    return compile_metric(plain, first, predicted, Registry()), pl.DataFrame(columns)


def _attempt(work: Callable[[], T], otherwise: T) -> T:
    """A formula need only take its author's values, and may raise anything on ours."""
    try:
        return work()
    except Exception:
        return otherwise


def _rounded(table: pl.DataFrame) -> pl.DataFrame:
    """So that the last digits, which differ between machines, do not count."""
    return table.select((pl.all().cast(pl.Float32) + 0.0).fill_nan(None))


def _terms(compiled: CompiledMetric) -> list[Window]:
    """Those that Polars does not know to be elementwise."""
    return [window for window in compiled.windows if window.origin == "term"]


def _changed_by(compiled: CompiledMetric, indices: Sequence[int], size: int) -> bool | None:
    """Whether terms differ when few rows are grouped, and taken in the order of `places`."""
    plain, rows = compiled_on_probe(compiled.metric)
    rows = rows.with_columns((pl.row_index() // _FEW).alias(_GROUP))

    def terms(rows: pl.DataFrame) -> pl.DataFrame:
        found = with_windows(rows.lazy(), plain.windows, [_GROUP]).collect()
        return _rounded(found.select(window.name for window in _terms(plain)))

    changed = rows[indices].with_columns(pl.col(_GROUP) // (size // _FEW))
    return _attempt(lambda: not terms(changed).equals(terms(rows)[indices]), None)


def _unsure(compiled: CompiledMetric) -> bool:
    return all(is_elementwise(window.value) is None for window in _terms(compiled))


def reads_other_rows(compiled: CompiledMetric) -> bool:
    """Whether a row's term depends on the rest of its group."""
    if not all(map(is_elementwise, compiled.inputs.requests.shorter_terms)):
        return True
    if not compiled.windows:
        return False
    if len(_terms(compiled)) < len(compiled.windows) or not _unsure(
        compiled_on_probe(compiled.metric)[0]
    ):
        return True
    return bool(_changed_by(compiled, range(_ROWS), _ROWS))


def ignores_weights(compiled: CompiledMetric) -> bool:
    """Whether repeating rows, which is what a weight stands for, would change a term."""
    if not _terms(compiled):
        return False
    repeated = [row for row in range(_ROWS) for _ in range(1 if row % 3 else 6)]
    changed = _changed_by(compiled, repeated, _FEW)
    return reads_other_rows(compiled) if changed is None else changed


def reads_neighbours(compiled: CompiledMetric) -> bool:
    """Whether a term depends on the order of the rows."""
    return bool(_terms(compiled) and _changed_by(compiled, range(_ROWS - 1, -1, -1), _FEW))


def _by_group(compiled: CompiledMetric, rows: pl.DataFrame) -> pl.DataFrame:
    grouped = rows.lazy().with_columns((pl.row_index() * _GROUPS // _ROWS).alias(_GROUP))
    statistics = [s.aggregate().alias(s.name) for s in compiled.statistics]
    table = with_windows(grouped, compiled.windows, [_GROUP]).group_by(_GROUP).agg(statistics)
    return table.sort(_GROUP).collect()


def _results(compiled: CompiledMetric) -> list[pl.Expr]:
    """The formula, and the conditions on a group that came with it."""
    own = [
        c.count for c in compiled.checks if c.flag in {r.flag for r in compiled.definition.rules}
    ]
    return [each.alias(str(i)) for i, each in enumerate([compiled.formula, *own])]


def reads_other_groups(compiled: CompiledMetric) -> bool:
    """Whether the formula aggregates its aggregates, as `pl.len()` in it would."""
    results = (compiled.formula, *compiled.alarms)
    if all(map(is_elementwise, results)):
        return False
    plain, rows = compiled_on_probe(compiled.metric)

    def differs() -> bool:
        table = _by_group(plain, rows)
        apart = pl.concat(group.select(_results(plain)) for group in table.iter_slices(1))
        return not _rounded(apart).equals(_rounded(table.select(_results(plain))))

    return _attempt(differs, any(is_elementwise(each) is False for each in results))


def _hashed(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]


def _digest(values: Callable[[], pl.DataFrame], exprs: Sequence[pl.Expr]) -> str:
    # Two limits can lie between the same rows, so the constants count too.
    constants = sorted({float(text) for expr in exprs for text in _CONSTANT.findall(text_of(expr))})
    return _hashed([_attempt(lambda: _rounded(values()).rows(), None), constants])


def _exact(expr: pl.Expr) -> str:
    """All that Polars knows of an expression. Of a Python function it knows nothing that lasts."""
    if is_elementwise(expr) is None:
        return text_of(expr)
    return _attempt(lambda: expr.meta.serialize(format="json"), text_of(expr))


def identity_of(expr: pl.Expr) -> dict[str, str]:
    """What tells two expressions of one text apart, within one release of Polars."""
    return {"polars": pl.__version__, "digest": _hashed([_exact(expr)])}


def labelled(compiled: CompiledMetric) -> list[tuple[str, Statistic]]:
    """Each request's statistic, with its label or else a digest of what its term computes."""
    labels: list[str] = []
    if any(request.statistic.label is None for request in compiled.requests):
        plain, rows = compiled_on_probe(compiled.metric)
        windowed = with_windows(rows.lazy(), plain.windows, [])

        def digest(s: Statistic) -> str:
            inputs = [term.alias(str(i)) for i, term in enumerate(s.inputs)]
            return _digest(windowed.select(inputs).collect, s.inputs)

        # The same code asks for both, so their unlabelled terms come in the same order.
        asked = [each.statistic for each in plain.requests if each.statistic.label is None]
        terms = [(digest(s), [*map(_exact, s.inputs)]) for s in asked]
        for own, exact in terms:
            # Terms that the rows cannot tell apart are numbered in the order of their text.
            alike = sorted({json.dumps(text) for other, text in terms if other == own})
            labels.append(f"{own} {alike.index(json.dumps(exact))}")
    remaining = iter(labels)
    return [(each.statistic.label or next(remaining), each.statistic) for each in compiled.requests]


def _numbers_in(code: CodeType) -> list[float]:
    inner = [n for each in code.co_consts if isinstance(each, CodeType) for n in _numbers_in(each)]
    return sorted({*inner, *(float(each) for each in code.co_consts if is_number(each))})


def fingerprint(metric: MetricSpec) -> dict[str, str]:
    """What a file records of a user's formula. The order of its lines changes none of it."""
    plain, rows = compiled_on_probe(metric)
    terms = [term for s in plain.statistics if s.label is None for term in s.inputs]
    terms += [window.value for window in _terms(plain)]
    code = getattr(metric.definition.formula, "__code__", None)
    calls_python = code and any(is_elementwise(term) is None for term in terms)
    return {
        "values": _digest(lambda: _by_group(plain, rows).select(plain.formula), [plain.formula]),
        # Exact, where the rows may miss a change, but only good within one release of Polars.
        "terms": _hashed(
            [sorted({*map(_exact, terms)}), code and calls_python and _numbers_in(code)]
        ),
        "polars": pl.__version__,
    }


def same_formula(stored: dict[str, str], current: dict[str, str]) -> bool:
    exact = stored["polars"] == current["polars"]
    return stored["values"] == current["values"] and (
        not exact or stored["terms"] == current["terms"]
    )
