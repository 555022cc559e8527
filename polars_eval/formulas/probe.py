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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, is_elementwise
from polars_eval.core.errors import InputError
from polars_eval.formulas.compile import CompiledMetric, compile_metric
from polars_eval.formulas.definition import SHARED, MetricSpec
from polars_eval.statistics.base import Statistic
from polars_eval.statistics.registry import Registry, with_windows

#: Stored keys are made from these rows, so they must never change.
_ROWS, _GROUPS = 768, 6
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
            return share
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
    plain = MetricSpec(metric.definition, metric.name, own)
    return compile_metric(plain, by_role["actual"], predicted, Registry()), pl.DataFrame(columns)


@contextmanager
def _trying(metric: MetricSpec) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"The formula of {metric.definition.name} fails on some numbers: "
            f"{str(error).splitlines()[0]}. Make it give null for those that it cannot take."
        ) from None


def _windows(compiled: CompiledMetric, rows: pl.DataFrame) -> pl.DataFrame:
    """The terms that Polars does not know to be elementwise."""
    names = [window.name for window in compiled.windows if window.origin == "term"]
    with _trying(compiled.metric):
        return with_windows(rows.lazy(), compiled.windows, []).select(names).collect()


def _rounded(table: pl.DataFrame) -> pl.DataFrame:
    """So that the last digits, which differ between machines, do not count."""
    return table.select((pl.all().cast(pl.Float32) + 0.0).fill_nan(None))


def reads_other_rows(compiled: CompiledMetric) -> bool:
    """Whether a row's term depends on the rest of its group."""
    origins = {window.origin for window in compiled.windows}
    if origins != {"term"}:
        return bool(origins)
    plain, rows = compiled_on_probe(compiled.metric)
    apart = pl.concat(_windows(plain, part) for part in rows.iter_slices(_ROWS // _GROUPS))
    return not _rounded(apart).equals(_rounded(_windows(plain, rows)))


def _has_terms(compiled: CompiledMetric) -> bool:
    return any(window.origin == "term" for window in compiled.windows)


def ignores_weights(compiled: CompiledMetric) -> bool:
    """Whether repeating rows, which is what a weight stands for, would change a term."""
    if not _has_terms(compiled):
        return False
    plain, rows = compiled_on_probe(compiled.metric)
    repeated = pl.concat([rows, rows[::3], rows[:100]])
    return not _rounded(_windows(plain, repeated)[:_ROWS]).equals(_rounded(_windows(plain, rows)))


def reads_neighbours(compiled: CompiledMetric) -> bool:
    """Whether a term depends on the order of the rows."""
    if not _has_terms(compiled):
        return False
    plain, rows = compiled_on_probe(compiled.metric)
    backwards = _windows(plain, rows.reverse()).reverse()
    return not _rounded(backwards).equals(_rounded(_windows(plain, rows)))


def _by_group(compiled: CompiledMetric, rows: pl.DataFrame) -> pl.DataFrame:
    group = "\0group"
    grouped = rows.lazy().with_columns((pl.row_index() * _GROUPS // _ROWS).alias(group))
    statistics = [s.aggregate().alias(s.name) for s in compiled.statistics]
    table = with_windows(grouped, compiled.windows, [group]).group_by(group).agg(statistics)
    return table.sort(group).collect()


def _results(compiled: CompiledMetric) -> list[pl.Expr]:
    """The formula, and the conditions on a group that came with it."""
    own = [
        c.count for c in compiled.checks if c.flag in {r.flag for r in compiled.definition.rules}
    ]
    return [each.alias(str(i)) for i, each in enumerate([compiled.formula, *own])]


def reads_other_groups(compiled: CompiledMetric) -> bool:
    """Whether the formula aggregates its aggregates, as `pl.len()` in it would."""
    if all(is_elementwise(each) for each in (compiled.formula, *compiled.alarms)):
        return False
    plain, rows = compiled_on_probe(compiled.metric)
    with _trying(compiled.metric):
        table = _by_group(plain, rows)
        apart = pl.concat(group.select(_results(plain)) for group in table.iter_slices(1))
        return not _rounded(apart).equals(_rounded(table.select(_results(plain))))


def _digest(values: pl.DataFrame, exprs: Sequence[pl.Expr]) -> str:
    # Two limits can lie between the same rows, so the constants count too.
    constants = sorted({float(text) for expr in exprs for text in _CONSTANT.findall(str(expr))})
    content = json.dumps([_rounded(values).rows(), constants])
    return hashlib.sha256(content.encode()).hexdigest()[:12]


def labelled(compiled: CompiledMetric) -> list[tuple[str, Statistic]]:
    """Each request's statistic, with its label or else a digest of what its term computes."""
    digests: list[str] = []
    if any(request.statistic.label is None for request in compiled.requests):
        plain, rows = compiled_on_probe(compiled.metric)
        with _trying(compiled.metric):
            rows = with_windows(rows.lazy(), plain.windows, []).collect()
            # The same code asks for both, so their unlabelled terms come in the same order.
            for s in (request.statistic for request in plain.requests):
                if s.label is None:
                    inputs = [term.alias(str(i)) for i, term in enumerate(s.inputs)]
                    digests.append(_digest(rows.select(inputs), s.inputs))
    remaining = iter(digests)
    return [(each.statistic.label or next(remaining), each.statistic) for each in compiled.requests]


def fingerprint(metric: MetricSpec) -> dict[str, str]:
    """What a file records of a user's formula. The order of its lines changes none of it."""
    plain, rows = compiled_on_probe(metric)
    with _trying(metric):
        values = _by_group(plain, rows).select(plain.formula)
    terms = sorted({str(term) for s in plain.statistics if s.label is None for term in s.inputs})
    return {
        "values": _digest(values, [plain.formula]),
        # Exact, where the rows may miss a change, but only good within one release of Polars.
        "terms": hashlib.sha256(json.dumps(terms).encode()).hexdigest()[:12],
        "polars": pl.__version__,
    }


def same_formula(stored: dict[str, str], current: dict[str, str]) -> bool:
    exact = stored["polars"] == current["polars"]
    return stored["values"] == current["values"] and (
        not exact or stored["terms"] == current["terms"]
    )
