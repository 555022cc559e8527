"""What a frame method computes, apart from the rows that it is computed on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, ClassVar

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, ModelColumns
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source, as_list, column_set, need_free_names
from polars_eval.core.wording import either
from polars_eval.metrics.formulas.audit import need_fit_for_frames
from polars_eval.metrics.formulas.compile import Check, CompiledMetric, compile_metric
from polars_eval.metrics.formulas.definition import Holds, MetricSpec, Role
from polars_eval.metrics.statistics.base import Groups, Statistic
from polars_eval.metrics.statistics.registry import Registry, Window, union, with_windows
from polars_eval.metrics.statistics.table import tabulate
from polars_eval.scoring.guards import Checks
from polars_eval.scoring.slips import with_call_rules, with_one_label_set, with_one_scale
from polars_eval.scoring.stacking import PLACE, stack, within_model

#: The key that tells the models of a wide frame apart.
MODEL_COLUMN = "model_column"
#: One for each metric of a model.
Compiled = Sequence[CompiledMetric]


def values(compiled: Compiled) -> dict[str, pl.Expr]:
    """`n`, and `value0` and so on. Metrics that drop different rows report the fewest."""
    counts = {tuple(each.n.meta.root_names()): each.n for each in compiled}
    n = pl.min_horizontal(*counts.values()).cast(pl.Int64)
    return {"n": n, **{f"value{i}": each.value for i, each in enumerate(compiled)}}


def sized_values(compiled: Compiled) -> dict[str, pl.Expr]:
    """As `values`, with each metric's own `n0` and so on."""
    sizes = {f"n{i}": each.n.cast(pl.Int64) for i, each in enumerate(compiled)}
    return {**values(compiled), **sizes}


@dataclass(frozen=True)
class Model:
    """One set of predictions, and the metrics to judge it by."""

    #: Its value in the result's `model` or `class` column.
    label: Any
    predicted: Column | ColumnSet
    metrics: Sequence[MetricSpec]

    @property
    def columns(self) -> Sequence[Column]:
        return [self.predicted] if isinstance(self.predicted, Column) else self.predicted.columns


@dataclass(frozen=True, eq=False)
class Plan:
    keys: Sequence[Column]
    actual: Column
    models: Sequence[Model]
    #: The name of the result's column of model labels, if it has one.
    model_column: str | None = None

    #: Whether its scores are means over the units of `per`.
    has_units: ClassVar[bool] = False

    @cached_property
    def compiled(self) -> tuple[Compiled, ...]:
        """For each model. A bad call fails here."""
        registry = Registry()

        def one(model: Model, metric: MetricSpec) -> CompiledMetric:
            compiled = compile_metric(metric, self.actual, model.predicted, registry)
            columns = [*model.columns, *compiled.inputs.columns.values()]
            need_fit_for_frames(compiled, [column.slot for column in columns])
            return compiled

        return tuple(tuple(one(model, m) for m in model.metrics) for model in self.models)

    def checked(self) -> Plan:
        """Itself, once it is known to compile."""
        assert self.compiled
        return self

    @property
    def every_metric(self) -> list[CompiledMetric]:
        return [compiled for of_model in self.compiled for compiled in of_model]

    @property
    def metrics(self) -> Sequence[MetricSpec]:
        return self.models[0].metrics

    @cached_property
    def statistics(self) -> tuple[Statistic, ...]:
        return union(s for compiled in self.every_metric for s in compiled.statistics)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        return tuple({w.name: w for each in self.every_metric for w in each.windows}.values())

    @property
    def slots(self) -> list[str]:
        return [key.slot for key in self.keys]

    @property
    def key_types(self) -> dict[str, pl.DataType]:
        return {key.slot: key.dtype for key in self.keys}

    @property
    def groups(self) -> dict[str, str]:
        """The key columns of what `select` gives, and their names in the result."""
        names = {key.slot: key.name for key in self.keys}
        return {**names, MODEL_COLUMN: self.model_column} if self.model_column else names

    def named_groups(self) -> list[pl.Expr]:
        return [pl.col(slot).alias(name) for slot, name in self.groups.items()]

    def reserve(self, names: Sequence[str]) -> None:
        """Refuses a result that would have two columns of one name."""
        names = [self.model_column, *names] if self.model_column else names
        need_free_names(self.keys, names)
        for i, name in enumerate(names):
            if name in names[:i]:
                raise InputError(
                    f"A metric is named {quote(name)}, and so is another column of the result. "
                    "Rename it with pe.metric(..., name=...)."
                )

    def grouped(self, rows: pl.LazyFrame, held: int | None = None) -> Groups:
        """`rows`, with the windows that the statistics read. See `Groups` for `held`."""
        return Groups(with_windows(rows, self.windows, self.slots), self.key_types, held)

    def tabulate(self, rows: pl.LazyFrame, held: int | None = None) -> pl.LazyFrame:
        """A row of statistics for each group."""
        return tabulate(self.grouped(rows, held), self.statistics)

    def scores(self, rows: pl.LazyFrame, *, checked: bool = True) -> pl.LazyFrame:
        """A row for each group and model, with `sized_values` and the columns of `checks`."""
        return self.select(self.tabulate(rows), sized_values, checked=checked)

    @cached_property
    def _checks_by_model(self) -> list[dict[str, Check]]:
        """Each model's checks, by the name of their column. Like checks share one."""
        names: dict[Any, str] = {}
        each: list[dict[str, Check]] = []
        for of_model in self.compiled:
            seen: Counter[Any] = Counter()
            each.append({})
            for check in (check for compiled in of_model for check in compiled.checks):
                kind = (check.metric, check.flag, check.role, check.cause)
                seen[kind] += 1
                each[-1][names.setdefault((kind, seen[kind]), f"check{len(names)}")] = check
        return each

    @cached_property
    def checks(self) -> Checks:
        checks = {name: check for own in self._checks_by_model for name, check in own.items()}
        if self.model_column is None:
            return Checks(checks, self.groups)
        for name, check in checks.items():
            models = zip(self.models, self._checks_by_model, strict=True)
            columns = {model.label: own[name].column for model, own in models if name in own}
            if len(set(columns.values())) > 1:
                checks[name] = replace(check, column_of=columns)
        return Checks(checks, self.groups, MODEL_COLUMN)

    def select(
        self,
        table: pl.DataFrame | pl.LazyFrame,
        values: Callable[[Compiled], Mapping[str, pl.Expr]],
        *,
        checked: bool = True,
    ) -> pl.LazyFrame:
        """A row for each group and model: `groups`, `values`, and the columns of `checks`."""
        parts = []
        if isinstance(table, pl.LazyFrame) and len(self._alike) > 1:
            table = table.cache()
        for indices in self._alike:
            columns = dict(values(self.compiled[indices[0]]))
            for name, check in self._checks_by_model[indices[0]].items() if checked else ():
                columns[name] = check.count
                if check.detail is not None:
                    columns[f"{name} detail"] = check.detail
            names, own = {i: self._statistic_names(i) for i in indices}, table
            if isinstance(table, pl.DataFrame) and len(self._alike) > 1:
                # Planning each part over every model's columns would cost their square.
                own = table[list(dict.fromkeys(chain(self.slots, *names.values())))]
            stacked = stack(own.lazy(), self.slots, names)
            if len(indices) > 1:
                columns = {name: within_model(column) for name, column in columns.items()}
            parts.append(stacked.with_columns(**columns).select(*self.slots, PLACE, *columns))
        found = parts[0]
        if len(parts) > 1:
            found = pl.concat(parts, how="diagonal_relaxed").sort(*self.slots, PLACE)
        if self.model_column:
            labels = pl.Series([model.label for model in self.models], strict=False)
            found = found.with_columns(pl.lit(labels).gather(PLACE).alias(MODEL_COLUMN))
        return found.drop(PLACE)

    def _statistic_names(self, model: int) -> list[str]:
        return [each.statistic.name for metric in self.compiled[model] for each in metric.requests]

    @cached_property
    def _alike(self) -> list[list[int]]:
        """The places of models whose expressions differ only in the names of their statistics."""
        indices: dict[Any, list[int]] = {}
        for index, model in enumerate(self.models):
            first: dict[str, int] = {}
            shape = [first.setdefault(name, len(first)) for name in self._statistic_names(index)]
            types = [column.dtype for column in model.columns]
            labels = getattr(model.predicted, "labels", None)
            indices.setdefault((id(model.metrics), labels, *types, *shape), []).append(index)
        return list(indices.values())


def is_wide(predicted: Any) -> bool:
    if isinstance(predicted, pl.Expr):
        return predicted.meta.has_multiple_outputs()
    return isinstance(predicted, list | tuple)


def take_model(predicted: Any, take: Callable[[Any, str], Column]) -> Column | ColumnSet:
    if isinstance(predicted, Mapping | ModelColumns):
        return column_set(predicted, take)
    return take(predicted, "predicted")


def take_models(source: Source, predicted: Any) -> dict[Any, Column | ColumnSet]:
    """The columns of predictions, by model name; by None for a frame that is not wide."""
    if not is_wide(predicted):
        return {None: take_model(predicted, source.take)}
    models: dict[Any, Column | ColumnSet] = {}
    for each in source.expand(predicted, "predicted"):
        if isinstance(each, ModelColumns):
            name, columns = each.name, take_model(each, source.take)
        else:
            columns = source.take(each, "predicted")
            name = columns.name
        if name in models:
            raise InputError(
                f"predicted has two models named {quote(name)}. Rename one with alias."
            )
        models[name] = columns
    if not models:
        raise InputError("predicted selects no columns. Name one for each model.")
    return models


def held(actual: Any, predicted: Any, metrics: Sequence[MetricSpec]) -> Iterator[tuple[Any, Holds]]:
    """Each name or expression that a call reads, and what it must hold."""
    roles = [role for m in metrics for role in m.definition.family.roles_for(m.options)]

    def kind(of: Sequence[Role]) -> Holds:
        return "number" if any(role.holds == "number" for role in of) else "label"

    if actual is not None:
        yield actual, kind([role for role in roles if role.name == "actual"])
    for model in [predicted] if isinstance(predicted, Mapping) else as_list(predicted):
        if isinstance(model, Mapping | ModelColumns):
            columns = model.columns if isinstance(model, ModelColumns) else model
            is_listed = isinstance(model, ModelColumns) and model.form == "samples"
            yield from ((each, "label" if is_listed else "number") for each in columns.values())
        else:
            yield model, kind([role for role in roles if role.per_model])
    for metric in metrics:
        for option, value in metric.options.items():
            if metric.definition.takes_column(option, value):
                yield value, metric.definition.holds(option)


def _need_inputs(actual: Any, predicted: Any, metrics: Sequence[MetricSpec]) -> None:
    for definition in (metric.definition for metric in metrics):
        reads_actual = definition.family.reads_actual()
        if actual is None and definition.needs_labels:
            raise InputError(f"{definition.name} needs actual, the column of what happened.")
        either = definition.ignores_predicted or not reads_actual
        if predicted is None and (actual is None or not either):
            raise InputError(f"{definition.name} needs predicted. Name its column.")


def need_two_columns(name: str, metrics: Sequence[MetricSpec]) -> None:
    """For a call that gives one column as both the actual and the prediction."""
    if any(m.definition.needs_labels and not m.definition.ignores_predicted for m in metrics):
        join = either("df.eval.with_actuals(actuals, on=...)", "--actuals FILE --on KEY")
        raise InputError(
            f"Column {quote(name)} is given as both actual and predicted, and would be scored "
            f"against itself. If the actuals are in another table, join it with {join}. "
            f"Theirs is then {quote(name + '_actual')}."
        )


def make_plan(
    source: Source,
    actual: Any,
    predicted: Any,
    metrics: Sequence[MetricSpec],
    *,
    pools: bool = False,
) -> Plan:
    """`pools` says that a column "model" is left out on purpose."""
    _need_inputs(actual, predicted, metrics)
    column = None if actual is None else source.take(actual, "actual")
    models = take_models(source, actual if predicted is None else predicted)
    if predicted is not None and column in models.values() and column is not None:
        need_two_columns(column.name, metrics)
    bound = with_one_scale([m.for_models(predicted).bound(source.take) for m in metrics])
    # Where no metric reads an actual, any column will do.
    column = column or Model(None, next(iter(models.values())), ()).columns[0]
    bound = with_one_label_set(source, column, models, [m.allowing(source.allow) for m in bound])
    if not pools:
        bound = with_call_rules(source, column, bound, is_wide=None not in models)
    each = tuple(Model(label, predictions, bound) for label, predictions in models.items())
    return reuse(Plan(tuple(source.keys), column, each, None if None in models else "model"))


@dataclass(frozen=True)
class _Keyed:
    """Makes a plan hashable by what it computes."""

    key: Hashable
    plan: Plan = field(compare=False)


@lru_cache(maxsize=128)
def _first_seen(keyed: _Keyed) -> Plan:
    return keyed.plan


def _is_fixed(metric: MetricSpec) -> bool:
    """Whether its expressions depend on its definition and options alone. A user's may not."""
    plain = all(isinstance(v, str | int | float | Column) for v in metric.options.values())
    return plain and metric.definition.built_in and metric.definition.listed


def reuse(plan: Plan) -> Plan:
    """An equal plan made earlier, since compiling takes longer than scoring a small frame.

    Nothing changes a plan, or what it has compiled.
    """
    if plan.has_units or not all(_is_fixed(m) for model in plan.models for m in model.metrics):
        return plan

    def of_metric(metric: MetricSpec) -> Any:
        options = tuple((name, type(value), value) for name, value in metric.options.items())
        of_call = metric.call_rules, metric.allowed, metric.label_count
        return metric.definition, metric.name, options, of_call

    # 1 and True are equal, but not as labels.
    models = tuple(
        (
            repr((m.label, getattr(m.predicted, "labels", ()))),
            m.predicted,
            *map(of_metric, m.metrics),
        )
        for m in plan.models
    )
    return _first_seen(_Keyed((tuple(plan.keys), plan.actual, plan.model_column, models), plan))
