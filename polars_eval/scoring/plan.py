"""What a frame method computes, apart from the rows that it is computed on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import polars as pl

from polars_eval.core.catalog import DEFINITIONS
from polars_eval.core.columns import ClassColumns, Column
from polars_eval.core.definition import Metric
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source, class_columns
from polars_eval.core.statistics import Statistics
from polars_eval.guards.report import Checks
from polars_eval.guards.verdict import Check, Verdict, judge
from polars_eval.scoring.table import tabulate, with_windows

#: The key that tells the models of a wide frame apart.
VARIANT = "variant"


@dataclass(frozen=True)
class Model:
    """One set of predictions, and the metrics to judge it by."""

    #: Its value in the result's `model` or `class` column.
    label: Any
    predicted: Column | ClassColumns
    metrics: Sequence[Metric]


@dataclass(frozen=True)
class Plan:
    keys: Sequence[Column]
    actual: Column
    models: Sequence[Model]
    #: The name of the result's column of model labels, if it has one.
    variant: str | None = None
    #: Expressions that are slow to build, for a plan that is used again.
    memo: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def _judged(self) -> tuple[Statistics, list[list[Verdict]]]:
        statistics, verdicts = Statistics(keys=self.slots), []
        for model in self.models:
            statistics.owner = str(model.label) if self.variant else ""
            verdicts.append(
                [
                    judge(metric, self.actual, model.predicted, statistics)
                    for metric in model.metrics
                ]
            )
        return statistics, verdicts

    @property
    def statistics(self) -> Statistics:
        return self._judged[0]

    @property
    def verdicts(self) -> list[list[Verdict]]:
        """For each model, one for each metric."""
        return self._judged[1]

    @property
    def slots(self) -> list[str]:
        return [key.slot for key in self.keys]

    @property
    def key_types(self) -> dict[str, pl.DataType]:
        return {key.slot: key.dtype for key in self.keys}

    @property
    def groups(self) -> dict[str, str]:
        """The key columns of a judged table, and their names in the result."""
        names = {key.slot: key.name for key in self.keys}
        return {**names, VARIANT: self.variant} if self.variant else names

    def named_groups(self) -> list[pl.Expr]:
        return [pl.col(slot).alias(name) for slot, name in self.groups.items()]

    def reserve(self, names: Sequence[str]) -> None:
        """Refuses a result that would have two columns of one name."""
        groups = [key.name for key in self.keys]
        names = [self.variant, *names] if self.variant else names
        for i, name in enumerate(names):
            if name in groups:
                raise InputError(
                    f"by has a column {quote(name)}, and so does the result. Rename it, as in "
                    f"by=pl.col({quote(name)}).alias({quote(name + '_group')})."
                )
            if name in names[:i]:
                raise InputError(
                    f"A metric is named {quote(name)}, and so is another column of the result. "
                    "Rename it with pe.metric(..., name=...)."
                )

    def tabulate(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """A row of statistics for each group."""
        return tabulate(with_windows(rows, self.statistics), self.key_types, self.statistics.all)

    @cached_property
    def _aligned(self) -> tuple[dict[str, Check], list[dict[str, Check]]]:
        """Checks by column name, for all models and for each. Like checks share a column."""
        names: dict[Any, str] = {}
        each: list[dict[str, Check]] = []
        for verdicts in self.verdicts:
            seen: Counter[Any] = Counter()
            each.append({})
            for check in (check for verdict in verdicts for check in verdict.checks):
                kind = (check.metric, check.flag, check.role, check.cause)
                seen[kind] += 1
                each[-1][names.setdefault((kind, seen[kind]), f"check{len(names)}")] = check
        return {name: check for own in each for name, check in own.items()}, each

    @cached_property
    def checks(self) -> Checks:
        return Checks(self._aligned[0], self.groups, VARIANT if self.variant == "model" else None)

    def select(
        self,
        table: pl.LazyFrame,
        values: Callable[[list[Verdict]], Mapping[str, pl.Expr]],
        *,
        checked: bool = True,
    ) -> pl.LazyFrame:
        """A row for each group and model: `groups`, `values`, and the columns of `checks`."""
        parts = []
        table = table.cache() if len(self.models) > 1 else table
        for model, verdicts, own in zip(self.models, self.verdicts, self._aligned[1], strict=True):
            columns = {VARIANT: pl.lit(model.label)} if self.variant else {}
            columns.update(values(verdicts))
            for name, check in own.items() if checked else ():
                columns[name] = check.count
                if check.detail is not None:
                    columns[f"{name} detail"] = check.detail
            parts.append(table.with_columns(**columns).select(*self.slots, *columns))
        if len(parts) == 1:
            return parts[0]
        stacked = pl.concat(parts, how="diagonal_relaxed")
        return stacked.sort(self.slots, maintain_order=True) if self.keys else stacked

    def single(self, predicted: Column | ClassColumns, metric: Metric) -> Plan:
        """One metric of one set of predictions, over all the rows that it is given."""
        return reuse(Plan((), self.actual, [Model(None, predicted, [metric])]))


def bind(metric: Metric, take: Callable[[Any, str], Column]) -> Metric:
    """`metric` with each option that names a column as that column."""
    takes = metric._definition.takes_column
    options = {k: take(v, k) if takes(k, v) else v for k, v in metric.options.items()}
    return replace(metric, options=options)


def is_wide(predicted: Any) -> bool:
    if isinstance(predicted, pl.Expr):
        return predicted.meta.has_multiple_outputs()
    return isinstance(predicted, list | tuple)


def take_models(source: Source, predicted: Any) -> dict[Any, Column | ClassColumns]:
    """The columns of predictions, by model name; by None for a frame that is not wide."""
    if isinstance(predicted, Mapping):
        return {None: class_columns(predicted, source.take)}
    if not is_wide(predicted):
        return {None: source.take(predicted, "predicted")}
    columns = source.take_all(predicted, "predicted")
    names = [column.name for column in columns]
    if not columns:
        raise InputError("predicted selects no columns. Name one for each model.")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"predicted has two models named {quote(twice)}. Rename one with alias.")
    return dict(zip(names, columns, strict=True))


def make_plan(source: Source, actual: Any, predicted: Any, metrics: Sequence[Metric]) -> Plan:
    column = source.take(actual, "actual")
    models = take_models(source, actual if predicted is None else predicted)
    bound = [bind(metric, source.take) for metric in metrics]
    each = [Model(label, predictions, bound) for label, predictions in models.items()]
    return reuse(Plan(tuple(source.keys), column, each, None if None in models else "model"))


class _Keyed:
    """Makes a plan hashable by what it computes."""

    def __init__(self, plan: Plan, key: Any) -> None:
        self.plan, self.key = plan, key

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Keyed) and self.key == other.key


@lru_cache(maxsize=128)
def _first_seen(keyed: _Keyed) -> Plan:
    return keyed.plan


def _is_fixed(metric: Metric) -> bool:
    """Whether its expressions depend on its name and options alone. A user's formula may not."""
    definition = metric._definition
    built_in = str(definition.formula.__module__).startswith("polars_eval.metrics.")
    plain = all(isinstance(v, str | int | float | Column) for v in metric.options.values())
    return built_in and plain and DEFINITIONS.get(definition.name) is definition


def reuse(plan: Plan) -> Plan:
    """An equal plan made earlier, since building one takes longer than scoring a small frame."""
    if not all(_is_fixed(metric) for model in plan.models for metric in model.metrics):
        return plan
    models = tuple(
        (
            repr(model.label),
            model.predicted,
            repr(getattr(model.predicted, "labels", None)),
            *(
                (
                    metric._definition,
                    metric.name,
                    *((k, type(v), v) for k, v in metric.options.items()),
                )
                for metric in model.metrics
            ),
        )
        for model in plan.models
    )
    return _first_seen(_Keyed(plan, (tuple(plan.keys), plan.actual, plan.variant, models)))
