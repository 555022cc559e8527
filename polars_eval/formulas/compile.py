"""Applies a metric's formula and its rules: the value, and a check for each way it can fail."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.core.classification import Labels, Probabilities, Scores
from polars_eval.core.columns import ClassColumns, Column, Fault
from polars_eval.core.counts import Counts
from polars_eval.core.definition import Definition, Metric, Rule
from polars_eval.core.errors import InputError, quote
from polars_eval.core.inputs import Inputs, Relevance
from polars_eval.core.statistics import KERNELS, Statistic, Statistics
from polars_eval.guards import rules

_INPUTS: dict[str, type[Inputs]] = {
    "numbers": Inputs,
    "relevance": Relevance,
    "labels": Labels,
    "scores": Scores,
    "probabilities": Probabilities,
}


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


@dataclass(frozen=True, eq=False)
class Verdict:
    metric: Metric
    inputs: Inputs
    #: The formula without its guards, and the statistics that it reads.
    formula: pl.Expr
    reads: Sequence[Statistic]
    #: True where no rule on the inputs makes the value null.
    valid: pl.Expr
    value: pl.Expr
    n: pl.Expr
    checks: Sequence[Check]
    #: For a share of cases, the weight of those cases.
    cases: pl.Expr | None
    #: The rules on whole groups, bare. If no row is at fault and none holds, there are no flags.
    alarms: Sequence[pl.Expr]


def own_options(metric: Metric) -> dict[str, Any]:
    """The arguments of a metric's formula, with columns as expressions."""
    own = {k: v for k, v in metric.options.items() if k in metric._definition.own}
    return {
        name: (value.raw if name == "order_by" else value.number)
        if isinstance(value, Column)
        else value
        for name, value in own.items()
    }


def from_counts(metric: Metric, counts: Counts) -> pl.Expr:
    """A label metric's formula, averaged over the classes if that was asked for."""
    options = own_options(metric)

    def term(c: Counts) -> pl.Expr:
        return metric._definition.formula(c, **options)

    average = metric.options.get("average")
    if average is None:
        return term(counts)
    if average == "micro":
        # A case is counted once per class here, so this is no share of cases.
        return term(Counts(counts.tp, counts.fp, counts.fn, counts.tn))

    def weighed(c: Counts) -> pl.Expr:
        return pl.when(c.tp + c.fn > 0).then(term(c) * (c.tp + c.fn)).otherwise(0.0)

    mean = counts._mean_classes(term if average == "macro" else weighed)
    if average == "weighted":
        total = counts._sum_classes(lambda c: weighed(c).fill_nan(0.0))
        mean = total / counts._sum_classes(lambda c: c.tp + c.fn)
    defined = counts._sum_classes(lambda c: term(c).is_not_nan()) > 0
    return pl.when(defined).then(mean).otherwise(math.nan)


def of_counts(metric: Metric, counts: Counts) -> pl.Expr:
    """A label metric from counts that have passed their guards: null where it is undefined."""
    value = from_counts(metric, counts)
    return pl.when(value.is_finite()).then(in_range(metric._definition, value))


def in_range(definition: Definition, value: pl.Expr) -> pl.Expr:
    """Takes off what rounding put past the ends of a metric's range, and no more."""
    low, high = (end if math.isfinite(end) else None for end in definition.range)
    if low is None and high is None:
        return value
    clipped = value.clip(low, high)
    return pl.when((value - clipped).abs() < 1e-9).then(clipped).otherwise(value)


def open_inputs(
    metric: Metric, actual: Column, predicted: Column | ClassColumns, statistics: Statistics
) -> Inputs:
    definition = metric._definition
    defaults = {k: p.default for k, p in definition.own.items() if p.default is not p.empty}
    traits = {
        "multiclass": definition.multiclass,
        "ignores_predicted": definition.ignores_predicted,
    }
    options = {**defaults, **metric.options, **traits}
    x = _INPUTS[definition.kind](statistics, actual, predicted, options)
    if isinstance(x, Scores) and not (x._two_class or definition.multiclass):
        raise InputError(
            f"{definition.name} is about one class, but predicted has probabilities for several. "
            "Name one with positive=..."
        )
    return x


def judge(
    metric: Metric, actual: Column, predicted: Column | ClassColumns, statistics: Statistics
) -> Verdict:
    definition, first = metric._definition, len(statistics.requests)
    x = open_inputs(metric, actual, predicted, statistics)
    statistics.enter(metric.name, "formula")
    if isinstance(x, Labels):
        raw = from_counts(metric, x.counts)
    else:
        raw = definition.formula(x, **own_options(metric))
    _need_aggregate(definition, raw, statistics)
    reads = list(dict.fromkeys(statistics.requests[first:]))
    proportion = x.counts._proportion if isinstance(x, Labels) else None

    checks = _Checks(metric.name, x)
    applicable = [*rules.standard(x), *definition.rules]
    for rule in sorted(applicable, key=lambda rule: (rule.keeps_value, rules.is_derived(rule))):
        if (statistics.sees_frame or not rule.keeps_value) and rule.flag not in definition.waives:
            statistics.enter(metric.name, rule.flag, rule.column)
            checks.add(rule)
    valid = ~checks.broken

    # An overflow on the way can end in a finite number, so the statistics are checked too.
    sums = [s for s in reads if s.kind not in (*KERNELS, "rows", "tally")]
    sound = pl.all_horizontal(True, *(statistics.refer(s).is_finite() for s in sums))
    finite = raw.is_finite().fill_null(False)
    checks.add_last(
        "out_of_domain",
        valid & ~sound.fill_null(False),
        "gives terms that are undefined or too large for 64-bit floats among {rows}",
        "Rescale the values, or filter out those that the formula cannot take.",
    )
    checks.add_last(
        "zero_denominator",
        valid & sound & ~finite,
        "leads to a division by zero over {rows}",
        _ZERO_FIX.get(definition.kind, "Use larger groups, or a metric without that divisor."),
    )
    value = pl.when(valid & sound & finite).then(in_range(definition, raw)).cast(pl.Float64)
    cases = proportion[1] if proportion and proportion[0] is raw else None
    return Verdict(metric, x, raw, reads, valid, value, x._n, checks.all, cases, checks.alarms)


_ZERO_FIX = {
    "labels": "A class is never predicted or never occurs: see confusion_matrix, and try "
    "another cutoff or larger groups."
}


def _need_aggregate(definition: Definition, result: object, statistics: Statistics) -> None:
    if not isinstance(result, pl.Expr):
        raise InputError(f"The formula of {definition.name} must return a Polars expression.")
    if statistics.sees_frame and set(result.meta.root_names()) - {s.name for s in statistics.all}:
        raise InputError(
            f"The formula of {definition.name} uses rows outside an aggregate. Write x.mean(term) "
            "rather than term.mean(), so that weights, guards and intervals apply."
        )


class _Checks:
    def __init__(self, metric: str, x: Inputs) -> None:
        self.metric, self.x = metric, x
        self.all: list[Check] = []
        self.nulling: list[pl.Expr] = []
        self.alarms: list[pl.Expr] = []

    @property
    def broken(self) -> pl.Expr:
        return pl.any_horizontal(self.nulling).fill_null(False)

    def add(self, rule: Rule) -> None:
        x, rows, frame = self.x, None, self.x._statistics.sees_frame
        if rule.rows is not None:
            if (found := rule.rows(x)) is None:
                return
            fault = found if isinstance(found, Fault) else Fault(found)
            complete = frame and rule.flag not in ("missing_values", "infinite_values")
            rows, count = x._tally(fault, complete=complete)
            fired = count > 0
        elif rule.group is not None and (condition := rule.group(x)) is not None:
            fired, count = condition, x._n
            self.alarms.append(condition)
        else:
            return
        if frame and isinstance(rule, rules.BuiltIn) and rule.whole_frame:
            fired = fired.any()
        if frame:
            reported = fired & ~self.broken if rules.is_derived(rule) else fired
            detail = rule.detail(x) if isinstance(rule, rules.BuiltIn) and rule.detail else None
            positive = quote(x._options.get("positive"))
            self.all.append(
                Check(
                    self.metric,
                    rule.flag,
                    rule.column,
                    x._columns.get(rule.column, x._columns["actual"]).name,
                    rule.cause.replace("{positive}", positive),
                    rule.fix,
                    rule.keeps_value,
                    pl.when(reported).then(count),
                    rows,
                    detail,
                )
            )
        if not rule.keeps_value:
            self.nulling.append(fired)

    def add_last(self, flag: str, fired: pl.Expr, cause: str, fix: str) -> None:
        if self.x._statistics.sees_frame:
            role = "predicted" if isinstance(self.x, Labels) else "actual"
            name, count = self.x._columns[role].name, pl.when(fired).then(self.x._n)
            self.all.append(Check(self.metric, flag, role, name, cause, fix, False, count))
