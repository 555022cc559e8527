"""Applies a metric's formula and its rules: the value, and a check for each way it can fail."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, Fault
from polars_eval.core.errors import InputError, quote
from polars_eval.core.scale import Scale
from polars_eval.metrics.formulas.counts import Confusion, cases_of, from_counts
from polars_eval.metrics.formulas.definition import Definition, MetricSpec
from polars_eval.metrics.formulas.family import VARIANTS, Family, own_term
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, is_derived, scope_of
from polars_eval.metrics.statistics.base import Statistic
from polars_eval.metrics.statistics.registry import Registry, Request, Requests, Window, union


@dataclass(frozen=True, eq=False)
class Check:
    """One rule for one metric and column."""

    metric: str
    flag: str
    role: str
    column: str
    cause: str
    fix: str
    keeps_value: bool
    #: The number of rows concerned in a group where the rule is broken; elsewhere null.
    count: pl.Expr
    #: The offending rows, for a rule on rows.
    rows: pl.Expr | None = None
    detail: pl.Expr | None = None
    #: It warns, and never fails anything.
    advice: bool = False
    #: In a wide frame, where each model has its own column: that of each.
    column_of: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class CompiledMetric:
    """One metric of one model, as expressions over a table of its statistics."""

    metric: MetricSpec
    inputs: Family
    #: The formula without its guards, and the statistics that it reads.
    formula: pl.Expr
    reads: tuple[Statistic, ...]
    #: Those of the formula and the rules.
    requests: tuple[Request, ...]
    windows: tuple[Window, ...]
    #: True where no rule on the inputs makes the value null.
    valid: pl.Expr
    value: pl.Expr
    n: pl.Expr
    #: Of all the group's rows, used or not.
    row_count: pl.Expr
    checks: tuple[Check, ...]
    #: For a share of cases, the weight of those cases.
    cases: pl.Expr | None
    #: The rules on whole groups, bare. If no row is at fault and none holds, there are no flags.
    alarms: tuple[pl.Expr, ...]

    @property
    def definition(self) -> Definition:
        return self.metric.definition

    @property
    def scale(self) -> Scale:
        """The metric's, with the range that these inputs allow."""
        scale = self.definition.scale
        return scale if self.cases is None else replace(scale, range=(0, 1))

    @property
    def own_requests(self) -> list[Request]:
        """What its formula and its definition's own rules ask for."""
        scopes = {"formula", *map(scope_of, self.definition.rules)}
        return [request for request in self.requests if request.scope in scopes]

    @property
    def statistics(self) -> tuple[Statistic, ...]:
        return union(request.statistic for request in self.requests)


def in_range(definition: Definition, value: pl.Expr) -> pl.Expr:
    """Takes off what rounding put past the ends of a metric's range, and no more."""
    low, high = (end if math.isfinite(end) else None for end in definition.range)
    if low is None and high is None:
        return value
    clipped = value.clip(low, high)
    return pl.when((value - clipped).abs() < 1e-9).then(clipped).otherwise(value)


def guarded(definition: Definition, raw: pl.Expr, *conditions: pl.Expr) -> pl.Expr:
    """A formula's value where it is finite and the conditions hold; elsewhere null."""
    return pl.when(raw.is_finite(), *conditions).then(in_range(definition, raw)).cast(pl.Float64)


def of_counts(metric: MetricSpec, counts: Confusion) -> pl.Expr:
    """A label metric from counts that have passed their guards."""
    return guarded(metric.definition, from_counts(metric, counts))


def apply_formula(
    metric: MetricSpec, actual: Column, predicted: Column | ColumnSet, registry: Registry
) -> tuple[Family, pl.Expr, tuple[Statistic, ...]]:
    """The inputs, the formula's result, and the statistics that it reads."""
    variants = (each for each in VARIANTS if each.serves(metric, actual, predicted))
    x = next(variants, metric.definition.family)(metric, actual, predicted, Requests(registry))
    raw = x.evaluate()
    if not isinstance(raw, pl.Expr):
        name = metric.definition.name
        raise InputError(f"The formula of {name} must return a Polars expression.")
    return x, raw, union(request.statistic for request in x.requests.made)


def is_sound(reads: tuple[Statistic, ...], registry: Registry) -> pl.Expr:
    """An overflow on the way can end in a finite number, so the statistics are checked too."""
    floats = [registry.refer(s).is_finite() for s in reads if s.may_overflow]
    return pl.all_horizontal(True, *floats).fill_null(False)


def _as_allowed(rule: Rule, allowed: Collection[str]) -> Rule:
    if not (isinstance(rule, BuiltIn) and rule.is_slip):
        return rule
    if rule.flag in allowed:
        return replace(rule, keeps_value=True)
    return replace(rule, fix=f"{rule.fix} If it is meant, pass {{allow={rule.flag}}}.")


def conditions(x: Family, *, nulling_only: bool = False) -> Iterator[tuple[Rule, Fault | pl.Expr]]:
    """Each rule that applies, with its fault of rows or its condition on the group.

    Those that null the value come first, and among them those that others follow from.
    """
    definition = x.metric.definition
    every = [*x.standard_rules(), *x.own_rules(), *x.metric.call_rules]
    every = [_as_allowed(rule, x.metric.allowed) for rule in every]
    for rule in sorted(every, key=lambda rule: (rule.keeps_value, is_derived(rule))):
        if rule.flag in definition.waives or (nulling_only and rule.keeps_value):
            continue
        x.requests.scope = scope_of(rule)
        given = x if isinstance(rule, BuiltIn) else x.for_users()
        if rule.rows and (rows := rule.rows(given)) is not None:
            rows = rows if isinstance(rule, BuiltIn) else own_term(x, rows)
            yield rule, rows if isinstance(rows, Fault) else Fault(rows)
        if rule.group and (condition := rule.group(given)) is not None:
            yield rule, condition


def _check(x: Family, rule: Rule, count: pl.Expr, rows: pl.Expr | None = None) -> Check:
    own = rule if isinstance(rule, BuiltIn) else None
    return Check(
        x.metric.name,
        rule.flag,
        rule.column,
        (own and own.about) or x.columns.get(rule.column, x.first_column).name,
        rule.cause.replace("{positive}", quote(x.options.get("positive"))),
        rule.fix,
        rule.keeps_value,
        count,
        rows,
        own.detail(x) if own and own.detail else None,
        advice=bool(own and own.advice),
    )


def _violations(x: Family, rule: Rule, fault: Fault) -> tuple[pl.Expr, pl.Expr]:
    """The rows that break a rule, and their number."""
    label, complete = None, True
    if isinstance(rule, BuiltIn):
        label, complete = f"{rule.label or rule.flag} {rule.column}", not rule.counts_incomplete
    return x.offending(fault, complete=complete), x.violation_count(fault, label, complete=complete)


def _last_checks(x: Family, valid: pl.Expr, sound: pl.Expr, finite: pl.Expr) -> list[Check]:
    """For a value that is undefined although no rule on the inputs is broken."""
    role, fix = x.zero_denominator
    overflow = Check(
        x.metric.name,
        "out_of_domain",
        role,
        x.columns[role].name,
        "gives terms that are undefined or too large for 64-bit floats among {rows}",
        "Rescale the values, or filter out those that the formula cannot take.",
        keeps_value=False,
        count=pl.when(valid & ~sound).then(x.n),
    )
    division = replace(
        overflow,
        flag="zero_denominator",
        cause="leads to a division by zero over {rows}",
        fix=fix,
        count=pl.when(valid & sound & ~finite).then(x.n),
    )
    return [overflow, division]


def compile_metric(
    metric: MetricSpec, actual: Column, predicted: Column | ColumnSet, registry: Registry
) -> CompiledMetric:
    x, raw, reads = apply_formula(metric, actual, predicted, registry)
    checks: list[Check] = []
    nulling: list[pl.Expr] = []
    alarms: list[pl.Expr] = []
    for rule, found in conditions(x):
        if isinstance(found, Fault):
            rows, count = _violations(x, rule, found)
            fired = count > 0
        else:
            rows, count, fired = None, x.n, found
            alarms.append(rule.cheaper(x) if isinstance(rule, BuiltIn) and rule.cheaper else found)
        if isinstance(rule, BuiltIn) and rule.whole_frame:
            fired = fired.any()
        reported = fired
        if is_derived(rule) or (rows is None and not isinstance(rule, BuiltIn)):
            reported = fired & ~pl.any_horizontal(nulling).fill_null(False)
        checks.append(_check(x, rule, pl.when(reported).then(count), rows))
        if not rule.keeps_value:
            nulling.append(fired)
    valid, sound = ~pl.any_horizontal(nulling).fill_null(False), is_sound(reads, registry)
    checks += _last_checks(x, valid, sound, raw.is_finite().fill_null(False))
    row_count = x.row_count
    return CompiledMetric(
        metric,
        x,
        raw,
        reads,
        requests=tuple(x.requests.made),
        windows=tuple(x.requests.windows.values()),
        valid=valid,
        value=guarded(metric.definition, raw, valid, sound),
        n=x.n,
        row_count=row_count,
        checks=tuple(checks),
        cases=cases_of(raw),
        alarms=tuple(alarms),
    )
