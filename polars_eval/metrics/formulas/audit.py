"""Refuses the calls that would get a user's formula wrong."""

from __future__ import annotations

from collections.abc import Collection

from polars_eval.core.errors import InputError, quote
from polars_eval.metrics.formulas import probe
from polars_eval.metrics.formulas.compile import CompiledMetric

_USE_AGGREGATES = "Write x.mean(term) rather than term.mean(), and x.total rather than pl.len()"


def uses_bare_rows(compiled: CompiledMetric) -> bool:
    """Whether the formula or a rule aggregates rows by itself, and not through its inputs."""
    known = {statistic.name for statistic in compiled.statistics}
    results = (compiled.formula, *compiled.alarms)
    return any(set(each.meta.root_names()) - known for each in results)


def foreign_columns(compiled: CompiledMetric, slots: Collection[str]) -> list[str]:
    """Those that the formula names by itself, as with `pl.col`."""
    known = {*slots, *(s.name for s in compiled.statistics), *(w.name for w in compiled.windows)}
    terms = [term for r in compiled.own_requests for term in r.statistic.inputs]
    terms += [*(window.value for window in compiled.windows), compiled.formula, *compiled.alarms]
    return [name for term in terms for name in term.meta.root_names() if name not in known]


def bare_rows_error(compiled: CompiledMetric, what: str) -> InputError:
    return InputError(
        f"The formula of {compiled.definition.name} uses rows outside an aggregate. "
        f"{_USE_AGGREGATES}, so that {what}."
    )


def need_weighable(compiled: CompiledMetric) -> None:
    if compiled.inputs.weight is not None and probe.ignores_weights(compiled):
        raise InputError(
            f"A term of {compiled.definition.name} reads other rows, and would ignore their "
            "weight. Inside a term too, write x.mean(x.actual) rather than x.actual.mean(); or "
            "compute the term first, as a column."
        )


def need_fit_for_frames(compiled: CompiledMetric, slots: Collection[str]) -> None:
    if compiled.definition.built_in:
        return
    if foreign := foreign_columns(compiled, slots):
        raise InputError(
            f"The formula of {compiled.definition.name} reads the column {quote(foreign[0])} by "
            "itself. Make it an option of the formula, and list that option in columns=[...] of "
            "pe.define_metric."
        )
    if uses_bare_rows(compiled) or probe.reads_other_groups(compiled):
        raise bare_rows_error(compiled, "weights, guards and intervals apply")
    need_weighable(compiled)
