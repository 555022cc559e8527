"""The guards as pandera schemas."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial, update_wrapper, wraps
from typing import Any, TypeVar

import pandera.polars as pa
import polars as pl
from pandera.engines import polars_engine

from polars_eval.core.columns import is_pattern
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Columns, Flags, IntoColumn, Predictions
from polars_eval.metrics.catalog import USERS, Metrics, find_stored, resolve
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.statistics.sums import RowCount
from polars_eval.metrics.statistics.table import attach, tabulate
from polars_eval.scoring.guards import allowed
from polars_eval.scoring.plan import held, make_plan

Check = TypeVar("Check", bound=pa.Check)


@polars_engine.Engine.register_dtype(equivalents=["polars_eval.number"])
@polars_engine.immutable  # type: ignore[attr-defined]
class Number(polars_engine.DataType):
    """Any type that metrics read as numbers; pandera's own types each match one."""

    type = pl.Float64

    def check(self, pandera_dtype: Any, data_container: Any = None) -> bool:
        dtype = getattr(pandera_dtype, "type", pandera_dtype)
        return bool(dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))

    def __str__(self) -> str:
        return "polars_eval.number"


def _metric(record: Mapping[str, Any]) -> MetricSpec:
    built_in = record.get("built_in", record["metric"] not in USERS)
    definition = find_stored(record["metric"], built_in)
    return MetricSpec(definition, record["name"], record["options"]).with_shared({})


def polars_eval_guard(data: Any, *, flag: str, arguments: dict[str, Any]) -> bool | pl.LazyFrame:
    """True where a row does not raise `flag`.

    Each check computes only what it reads. Sharing more would risk a verdict on rows that have
    since changed, as pandera does not say when one validation ends.
    """
    source, metrics = Source(data.lazyframe, arguments["by"]), map(_metric, arguments["metrics"])
    plan = make_plan(source, arguments["actual"], arguments["predicted"], [*metrics], pools=True)
    checks = [
        c
        for compiled in plan.every_metric
        for c in compiled.checks
        if c.flag == flag and not c.advice
    ]
    if not checks:
        return True
    fired = {f"fired{i}": check.count.is_not_null() for i, check in enumerate(checks)}
    read = {name for each in fired.values() for name in each.meta.root_names()}
    rows = plan.grouped(source.rows())
    wanted = [s for s in plan.statistics if s.name in read or isinstance(s, RowCount)]
    groups = tabulate(rows, wanted).with_columns(**fired).select(*plan.slots, *fired).collect()
    is_broken = any(groups[name].any() for name in fired)
    if flag == "no_rows" or not is_broken:
        return not (is_broken or (flag == "no_rows" and groups.is_empty()))
    faults = (
        pl.col(name) & (True if check.rows is None else check.rows.fill_null(False))
        for name, check in zip(fired, checks, strict=True)
    )
    return attach(rows.rows, groups.lazy(), plan.slots).select(~pl.any_horizontal(faults))


def _check(flag: str, arguments: dict[str, Any]) -> pa.Check:
    statistics = {"flag": flag, "arguments": arguments}
    # pandera finds the registration of a renamed check by the name of its function.
    function = update_wrapper(
        partial(polars_eval_guard, flag=flag, arguments=arguments), polars_eval_guard
    )
    error = f"{flag}: df.eval.check gives the cause and the fix"
    return as_ours(
        pa.Check(function, name=flag, error=error, statistics=statistics, n_failure_cases=5)
    )


# Registered, the checks survive export to JSON. pandera's own decorator for this needs pandas.
pa.Check.REGISTERED_CUSTOM_CHECKS[polars_eval_guard.__name__] = _check


def as_ours(check: Check) -> Check:
    """A schema that has such a check reads the values of a lazy frame too."""
    check.reads_values = True  # type: ignore[attr-defined]
    return check


def _reading_values(validate: Any) -> Any:
    """pandera skips every check on a lazy frame, and a check has no way to learn of that."""

    @wraps(validate)
    def reading(schema: pa.DataFrameSchema, check_obj: Any, *args: Any, **kwargs: Any) -> Any:
        checks = (check for part in (schema, *schema.columns.values()) for check in part.checks)
        if isinstance(check_obj, pl.LazyFrame) and any(hasattr(c, "reads_values") for c in checks):
            return validate(schema, check_obj.collect(), *args, **kwargs).lazy()
        return validate(schema, check_obj, *args, **kwargs)

    return reading


pa.DataFrameSchema.validate = _reading_values(pa.DataFrameSchema.validate)  # type: ignore[method-assign]


def guard_checks(
    actual: Any,
    predicted: Any,
    metrics: Metrics,
    by: Any,
    allow: Flags | None,
    options: dict[str, Any],
) -> list[pa.Check]:
    chosen, skipped = resolve(metrics, options), allowed(allow)
    arguments = {
        "actual": actual,
        "predicted": predicted,
        "by": as_list(by),
        "metrics": [
            {
                "metric": each.definition.name,
                "built_in": each.definition.built_in,
                "name": each.name,
                "options": dict(each.options),
            }
            for each in chosen
        ],
    }
    flags = dict.fromkeys(flag for each in chosen for flag in each.definition.flags)
    return [_check(flag, arguments) for flag in flags if flag not in skipped]


def _columns(
    actual: Any, predicted: Any, by: Any, metrics: list[MetricSpec]
) -> dict[str, pa.Column]:
    wanted = [(key, False) for key in as_list(by)]
    wanted += [(value, kind == "number") for value, kind in held(actual, predicted, metrics)]
    if any(each.definition.kind == "survival" or "at" in each.options for each in metrics):
        wanted.append((actual, False))
    columns = {}
    for value, numeric in wanted:
        if isinstance(value, str) and is_pattern(value):
            raise InputError(f"pandera takes the name {quote(value)} for a pattern. Rename it.")
        if isinstance(value, str):
            dtype: Any = Number() if numeric else None
            columns[value] = pa.Column(dtype, nullable=True)
        else:
            for name in value.meta.root_names():
                columns.setdefault(name, pa.Column(nullable=True))
    return columns


def schema(
    actual: IntoColumn,
    predicted: Predictions,
    *,
    metrics: Metrics,
    by: Columns | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> pa.DataFrameSchema:
    """A pandera schema with one check for each flag that `metrics` can raise and `allow` omits.

    A lazy frame is read now, and what comes back holds the rows that were checked.

    >>> guarded = pe.schema("sales", "forecast", metrics=["mape"])
    >>> "zero_actuals" in [check.name for check in guarded.checks]
    True
    """
    checks = guard_checks(actual, predicted, metrics, by, allow, options)
    columns = _columns(actual, predicted, by, resolve(metrics, options))
    return pa.DataFrameSchema(columns, checks=checks)
