"""The frame methods that score groups, and those that only report on their guards."""

from __future__ import annotations

from typing import Any

import polars as pl

from polars_eval.core.source import Source, at_collect
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions, Task
from polars_eval.metrics.catalog import Metrics
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring import eager
from polars_eval.scoring.defaults import choose
from polars_eval.scoring.guards import FINDING, Checks, Policy, allowed
from polars_eval.scoring.per import Per, PerPlan
from polars_eval.scoring.plan import Plan, make_plan, values


def prepare(
    frame: pl.DataFrame | pl.LazyFrame,
    actual: Any,
    predicted: Any,
    metrics: Metrics | None,
    by: Columns | None,
    task: Task | None,
    options: dict[str, Any],
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    *,
    pools: bool = False,
    allow: Flags | None = None,
) -> tuple[Source, Plan]:
    source = Source(frame, by, allow=allow)
    units = Per.of(source, per, per_weight)
    chosen = choose(source, actual, predicted, metrics, task, options)
    return source, units.applied(make_plan(source, actual, predicted, chosen, pools=pools))


def named_values(plan: Plan) -> list[pl.Expr]:
    metrics = plan.metrics
    return [pl.col(f"value{i}").alias(metric.name) for i, metric in enumerate(metrics)]


def reported(
    frame: Frame, source: Source, table: pl.LazyFrame, checks: Checks, policy: Policy
) -> pl.LazyFrame:
    """`table`, whose broken checks are reported now for an eager frame, or else at `collect`."""
    if isinstance(frame, pl.DataFrame):
        return policy.enforce(checks, source.collect(table)).lazy()
    return policy.watch(checks, table)


def _present(plan: Plan, table: Frame, checks: Checks | None) -> Frame:
    if checks is None:
        return table.select(*plan.named_groups(), *named_values(plan))
    flagged = table.with_columns(checks.flags().alias("flags"))
    return flagged.select(*plan.named_groups(), "n", *named_values(plan), "flags")


def scored(frame: Frame, source: Source, plan: Plan, policy: Policy, *, full: bool) -> Frame:
    """A row for each group. `full` adds `n` and `flags` to the values."""
    names = [metric.name for metric in plan.metrics]
    plan.reserve(["n", "flags", *names] if full else names)
    checked = full or policy.guard != "quiet"
    if isinstance(frame, pl.LazyFrame):
        table = plan.scores(source.rows(), checked=checked)
        return _present(plan, policy.watch(plan.checks, table), plan.checks if full else None)
    if isinstance(plan, PerPlan):
        table = plan.scores(source.rows())
    elif isinstance(tried := eager.attempt(source, plan, full=full), pl.DataFrame):
        return tried
    else:
        table = plan.select(tried, values, checked=checked)
    found = policy.enforce(plan.checks, source.collect(table))
    return _present(plan, found, plan.checks.broken(found) if full else None)


def one_metric(
    frame: Frame,
    metric: MetricSpec,
    actual: Any,
    predicted: Any,
    policy: Policy,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
) -> Frame:
    source = Source(frame, by, allow=policy.allow)
    units = Per.of(source, per, per_weight)
    plan = units.applied(make_plan(source, actual, predicted, [metric]))
    return scored(frame, source, plan, policy, full=False)


def score(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """How good is each model? A row for each group, with `n`, each metric, and `flags`.

    `predicted` is a column, or a list with one for each model. `by` makes groups, and without
    `metrics` you get a set that suits the columns. `cutoff` makes labels of scores, and `positive`
    names the class of interest. A value that would be wrong is null, and `flags` says why.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "a": [3.0, 4.0], "b": [1.0, 5.0]})
    >>> df.eval.score("actual", ["a", "b"], metrics=["mae", "bias"]).rows()
    [('a', 2, 0.5, -0.5, []), ('b', 2, 1.0, -1.0, [])]

    Less often: `per` scores each query, user or series, and gives their mean, weighted by
    `per_weight`; `n` then counts those. Other keywords go to the metrics that take them.
    """
    policy = Policy.of(guard, allow)
    source, plan = prepare(
        frame, actual, predicted, metrics, by, task, options, per, per_weight, allow=allow
    )
    return scored(frame, source, plan, policy, full=True)


def check(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    task: Task | None = None,
    guard: Guard = "quiet",
    allow: Flags | None = None,
    advice: bool = False,
    **options: Any,
) -> Frame:
    """What the guards of `score` find: the groups, `metric`, `flag`, `column`, `rows`, `message`.

    Flags in `allow` are left out, and so is advice unless `advice` is true.

    >>> df = pl.DataFrame({"sales": [0.0, 5.0], "forecast": [1.0, 4.0]})
    >>> df.eval.check("sales", "forecast", metrics=["mape"]).drop("message").rows()
    [('mape', 'zero_actuals', 'sales', 1)]
    """
    policy = Policy.of(guard, allow)
    source, plan = prepare(
        frame, actual, predicted, metrics, by, task, options, per, per_weight, allow=allow
    )
    plan.reserve(list(FINDING))
    checks = plan.checks.without(policy.allow)
    table = plan.scores(source.rows()).drop("^(value|n)[0-9]*$")
    table = reported(frame, source, table, checks, policy)
    checks = checks if advice else checks.where(advice=False)
    if isinstance(frame, pl.DataFrame):
        return checks.findings(source.collect(table))
    groups = table.select(plan.named_groups()).collect_schema()
    return at_collect(table, checks.findings, {**groups, **FINDING})


def validate(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metrics: Metrics | None = None,
    by: Columns | None = None,
    per: Columns | None = None,
    per_weight: IntoColumn | None = None,
    task: Task | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The frame itself, or `pe.GuardError` if `score` would raise a flag that is not in `allow`.

    A lazy frame is read now, and what comes back holds the rows that were checked.

    >>> df = pl.DataFrame({"sales": [2.0, 5.0], "forecast": [1.0, 4.0]})
    >>> df.eval.validate("sales", "forecast", metrics=["mape"]).equals(df)
    True
    """
    policy = Policy("raise", allowed(allow))
    chosen = choose(Source(frame, by), actual, predicted, metrics, task, options)

    def planned(rows: pl.DataFrame | pl.LazyFrame) -> tuple[Source, Plan]:
        source = Source(rows, by, allow=allow)
        units = Per.of(source, per, per_weight)
        return source, units.applied(make_plan(source, actual, predicted, chosen)).checked()

    planned(frame)
    rows = frame if isinstance(frame, pl.DataFrame) else frame.collect()
    source, plan = planned(rows)
    policy.enforce(plan.checks, source.collect(plan.scores(source.rows())))
    return frame if isinstance(frame, pl.DataFrame) else rows.lazy()
