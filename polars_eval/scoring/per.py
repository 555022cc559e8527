"""A metric for each query, user or series, and then their mean."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, IntoColumn
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.formulas import rules
from polars_eval.metrics.formulas.compile import Check, compile_metric
from polars_eval.metrics.formulas.definition import Definition, MetricSpec
from polars_eval.metrics.statistics.registry import Registry
from polars_eval.metrics.statistics.table import attach
from polars_eval.scoring.guards import Checks, flag_check
from polars_eval.scoring.plan import MODEL_COLUMN, Compiled, Plan, reuse

#: What leaves a metric undefined on a unit whose data is sound.
_BY_NATURE = ("one_class", "zero_denominator", "constant_actuals", "no_fit", "no_rows", "unjudged")
#: True of some small unit in any data, and so reported only where it is true of most.
_OF_MOST = ("class_imbalance",)
UNIT_WEIGHT = "unit weight"


@dataclass(frozen=True)
class Per:
    """The columns that name a unit, and the one that weights it."""

    keys: Sequence[Column]
    weight: Column | None
    #: The key that tells the models of a long frame apart.
    model: Column | None = None
    #: Whether every model's mean is over the same units.
    is_paired: bool = False

    @classmethod
    def of(cls, source: Source, per: Columns | None, per_weight: IntoColumn | None) -> Per:
        keys = [source.add_key(each, "per") for each in source.expand(per, "per")]
        if per_weight is None:
            return cls(keys, None, source.model)
        if not keys:
            raise InputError("per_weight weights the units of per. Name them, or use weight.")
        weight = source.take(per_weight, "per_weight")
        weight.need_numbers("per_weight")
        return cls(keys, weight, source.model)

    def applied(self, plan: Plan) -> Plan:
        """From a plan that has the units among its keys."""
        if not self.keys:
            return plan
        keys = tuple(key for key in plan.keys if key not in self.keys)
        return PerPlan(keys, plan.actual, plan.models, plan.model_column, per=self)


def _mean_of_defined(x: Marks) -> pl.Expr:
    return x.sum(x.predicted, "value") / x.sum(x.predicted.is_not_null(), "defined")


@dataclass(frozen=True, eq=False)
class PerPlan(Plan):
    """Its `scores` are means over units. All else that it computes is of the units themselves."""

    per: Per = field(kw_only=True)
    has_units = True

    @cached_property
    def of_units(self) -> Plan:
        return reuse(
            Plan((*self.keys, *self.per.keys), self.actual, self.models, self.model_column)
        )

    @cached_property
    def compiled(self) -> tuple[Compiled, ...]:
        return self.of_units.compiled

    def _unit_faults(self) -> Iterator[tuple[Check, pl.Expr]]:
        """The rules on the columns of `per`, and for each the count of a unit that breaks it."""

        def broken(rule: rules.Rule, column: Column, rows: pl.Expr) -> tuple[Check, pl.Expr]:
            check = flag_check(rule.flag, "", column.name, message=rule.cause, fix=rule.fix)
            return check, pl.when(rows.any()).then(rows.sum())

        missing = replace(rules.missing_values("per"), fix="Fill those values, or filter them out.")
        for column in [*self.per.keys, *filter(None, [self.per.weight])]:
            yield broken(missing, column, column.missing.rows)
        if weight := self.per.weight:
            yield broken(rules.infinite_values("per"), weight, weight.number.is_infinite())
            yield broken(rules.NEGATIVE_WEIGHTS, weight, weight.number < 0)
            varies = rules.out_of_domain(
                "per",
                lambda _: None,
                "differs from the first value of its unit",
                "per_weight must be the same in all rows of a unit; to weight rows, use weight.",
            )
            yield broken(varies, weight, weight.number != weight.number.first())

    @cached_property
    def _unit_checks(self) -> dict[str, Check]:
        own = list(enumerate(check for check, _ in self._unit_faults()))
        return dict(self.of_units.checks.by_column) | {
            f"per{j} {i}": replace(check, metric=metric.name)
            for i, metric in enumerate(self.metrics)
            for j, check in own
        }

    @cached_property
    def checks(self) -> Checks:
        checks, unit = dict(self._unit_checks), self.per.keys[-1].name
        for i, metric in enumerate(self.metrics):
            checks[f"undefined{i}"] = flag_check("undefined_units", metric.name, unit)
            checks[f"empty{i}"] = flag_check("no_rows", metric.name, unit)
        return replace(self.of_units.checks, by_column=checks, keys=self.groups)

    def _across_models(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """So that no model gains by the units on which its own metric is undefined."""
        model, values = self.per.model if self.per.model in self.keys else None, []
        if model is None and not (self.model_column and self.per.is_paired):
            return table
        unit = [key.slot for key in self.of_units.keys if key != model]
        for i, metric in enumerate(self.metrics):
            value, checks = pl.col(f"value{i}"), self.of_units.checks.by_column.items()
            natural = (k for k, c in checks if c.metric == metric.name and c.flag in _BY_NATURE)
            is_undefined = value.is_null() & pl.any_horizontal(
                pl.col(k).is_not_null() for k in natural
            )
            if metric.definition.ranks_list and model:
                # Another run shows that there was something to find.
                values.append(
                    pl.when(is_undefined & (value.count().over(unit) > 0))
                    .then(0.0)
                    .otherwise(value)
                    .alias(f"value{i}")
                )
            elif self.per.is_paired:
                has_any = value.count().over(list(self.groups)) > 0
                values.append(pl.when(~(is_undefined & has_any).any().over(unit)).then(value))
        return table.with_columns(values)

    def unit_scores(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """A row for each unit and model."""
        table, slots = self._across_models(self.of_units.scores(rows)), self.of_units.slots
        counts = {f"per{j}": count for j, (_, count) in enumerate(self._unit_faults())}
        if self.per.weight:
            units = rows.group_by(slots).agg(
                self.per.weight.number.first().alias(UNIT_WEIGHT), **counts
            )
        else:
            table = table.with_columns(pl.lit(1.0).alias(UNIT_WEIGHT))
            unnamed = rows.filter(pl.any_horizontal(key.missing.rows for key in self.per.keys))
            units = unnamed.group_by(slots).agg(**counts)
        indices = range(len(self.metrics))
        copies = (pl.col(name).alias(f"{name} {i}") for name in counts for i in indices)
        return attach(table, units, slots).with_columns(copies)

    def _mean(self, i: int) -> Iterator[pl.Expr]:
        """The aggregations of one metric and its checks."""
        own = {k: c for k, c in self._unit_checks.items() if c.metric == self.metrics[i].name}
        bad = [k for k, c in own.items() if not c.keeps_value and c.flag not in _BY_NATURE]
        is_bad = pl.any_horizontal(pl.col(name).is_not_null() for name in bad).any()
        value, counts = pl.col(f"value{i}"), pl.col(UNIT_WEIGHT) != 0
        weight = pl.col(UNIT_WEIGHT) * value.is_not_null() / pl.col(UNIT_WEIGHT).max()
        units, undefined = (value.is_not_null() & counts).sum(), (value.is_null() & counts).sum()
        has_value = ~is_bad & (units > 0)
        yield pl.when(has_value).then((value * weight).sum() / weight.sum()).alias(f"value{i}")
        yield units.cast(pl.Int64).alias(f"n{i}")
        yield pl.when(has_value & (undefined > 0)).then(undefined).alias(f"undefined{i}")
        yield pl.when(~is_bad & ~counts.any()).then(0).alias(f"empty{i}")
        for name, check in own.items():
            count = pl.col(name)
            fired = count.count() > (count.len() / 2 if check.flag in _OF_MOST else 0)
            if check.flag in _BY_NATURE:
                fired &= ~is_bad & (units == 0)
            yield pl.when(fired).then(count.sum()).alias(name)
            if check.detail is not None:
                yield pl.col(f"{name} detail").filter(count.is_not_null()).first()

    def means(self, units: pl.LazyFrame) -> pl.LazyFrame:
        """What `scores` gives, from what `unit_scores` does."""
        indices, keys = range(len(self.metrics)), list(self.groups)
        figures = [figure for i in indices for figure in self._mean(i)]
        if not keys:
            table = units.select(figures)
        else:
            table = units.group_by(keys, maintain_order=True).agg(figures)
        if self.model_column and not self.keys:
            # Without rows there is still a result for each model.
            labels = pl.LazyFrame({MODEL_COLUMN: [model.label for model in self.models]})
            none = units.head(0).select(figures).join(labels, how="cross", maintain_order="right")
            table = pl.concat([table, none], how="diagonal")
            table = table.unique(MODEL_COLUMN, keep="first", maintain_order=True)
        return table.with_columns(n=pl.min_horizontal(f"n{i}" for i in indices))

    def scores(self, rows: pl.LazyFrame, *, checked: bool = True) -> pl.LazyFrame:
        return self.means(self.unit_scores(rows))

    def unit_rows(
        self, rows: pl.DataFrame, units: pl.DataFrame, carried: dict[Column, str]
    ) -> pl.DataFrame:
        """A row for each unit, which `of_means` reads. It keeps the `carried` columns, by role."""
        models, slots = len(self.models), self.of_units.slots
        values = (
            pl.col(f"value{i}").gather_every(models, model).alias(f"value{i} {model}")
            for model in range(models)
            for i in range(len(self.metrics))
        )
        found = units.select(pl.col(*slots, UNIT_WEIGHT).gather_every(models), *values)
        carried = {column: role for column, role in carried.items() if column.slot not in slots}
        if not carried:
            return found
        distinct = rows.select(*slots, *(column.slot for column in carried)).unique()
        for column, role in carried.items():
            if distinct.n_unique([*slots, column.slot]) > found.height:
                raise InputError(
                    f"Column {quote(column.name)}, given as {role}, varies within a unit of "
                    f"{listing(key.name for key in self.per.keys)}. With per, each unit must have "
                    f"one value of it: add it to per, or leave out {role} or per."
                )
        return attach(found.lazy(), distinct.lazy(), slots).collect()

    @cached_property
    def of_means(self) -> tuple[Compiled, ...]:
        """As `compiled`, with the units as rows. A unit without a value adds to neither sum."""
        registry = Registry()

        def column(slot: str) -> Column:
            return Column(self.per.keys[-1].name, slot, pl.Float64(), pl.col(slot))

        def mean(metric: MetricSpec) -> MetricSpec:
            own = metric.definition
            definition = Definition(
                own.name,
                _mean_of_defined,
                Marks,
                own.direction,
                listed=False,
                range=own.range,
                chance=own.chance,
                target=own.target,
            )
            options = {"weight": column(UNIT_WEIGHT)} if self.per.weight else {}
            return MetricSpec(definition, metric.name, options)

        return tuple(
            tuple(
                compile_metric(mean(metric), self.actual, column(f"value{i} {model}"), registry)
                for i, metric in enumerate(self.metrics)
            )
            for model in range(len(self.models))
        )
