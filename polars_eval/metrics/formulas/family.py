"""A family of metrics: the columns that they read, their standard rules and their defaults."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, Fault, changes_length, is_elementwise
from polars_eval.core.distributions import quantile_of
from polars_eval.core.errors import InputError, listing, need_number
from polars_eval.core.types import Task
from polars_eval.metrics.formulas import rules
from polars_eval.metrics.formulas.definition import Definition, MetricSpec, Role
from polars_eval.metrics.formulas.rules import Rule
from polars_eval.metrics.statistics.base import Groups, Statistic
from polars_eval.metrics.statistics.cells import BinnedSums
from polars_eval.metrics.statistics.faults import ViolationCount
from polars_eval.metrics.statistics.ranks import Quantile
from polars_eval.metrics.statistics.registry import Requests
from polars_eval.metrics.statistics.sums import Count, Extreme, RowCount, Sum, Total, Variance
from polars_eval.metrics.statistics.table import side_by_side

#: By `kind`.
FAMILIES: dict[str, type[Family]] = {}
#: Those that take over a metric of another family, for some columns or options.
VARIANTS: list[type[Family]] = []


@dataclass(frozen=True)
class NaivePrediction:
    """Constant predictions to beat."""

    predicted: Column | ColumnSet
    #: A row for each group, and a column for each slot of `predicted`.
    values: pl.DataFrame
    #: What the metric needs to read them.
    options: Mapping[str, Any] = field(default_factory=dict)


def naive_column(slot: str = "naive", dtype: pl.DataType | None = None) -> Column:
    return Column("the naive rule", slot, dtype or pl.Float64(), pl.col(slot))


def _stand_in(metric: MetricSpec, predicted: Column | ColumnSet) -> Column:
    """Actuals that break no rule, for a metric that only counts calls."""
    if isinstance(predicted, Column) and metric.options.get("cutoff") is None:
        return predicted
    column = predicted if isinstance(predicted, Column) else predicted.columns[0]
    label = metric.options.get("positive", True if column is predicted else predicted.labels[0])  # type: ignore[union-attr]
    always = pl.when(column.raw.is_null()).then(pl.lit(label)).otherwise(pl.lit(label))
    return Column(column.name, f"label of {column.slot}", pl.Series([label]).dtype, always)


class Family:
    """The class describes the family. An instance is one model's columns, as a formula sees them.

    Its aggregates apply `weight` and `missing`. `label` says what a term is, and summaries store
    the statistic under it: so a term that changes needs a new label.
    """

    kind: ClassVar[str]
    #: Its heading in the table of metrics.
    title: ClassVar[str]
    task: ClassVar[Task] = "regression"
    roles: ClassVar[Sequence[Role]] = (Role("actual"), Role("predicted", per_model=True))
    #: The shared options that it takes, beside `weight` and `missing`.
    shared: ClassVar[Sequence[str]] = ()
    #: Those that its standard rules can raise, beside the flags of every metric.
    flags: ClassVar[Sequence[str]] = ()
    streams: ClassVar[bool] = True
    #: What `score` gives where no metric is named.
    defaults: ClassVar[Sequence[str]] = ()
    #: The frame on which each metric states its `example`.
    example: ClassVar[Mapping[str, Sequence[float]]]
    #: The role and the fix in the message of a division by zero.
    zero_denominator: ClassVar[tuple[str, str]] = (
        "actual",
        "Use larger groups, or a metric without that divisor.",
    )

    actual: pl.Expr
    predicted: pl.Expr

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            FAMILIES[cls.kind] = cls
        if "serves" in vars(cls):
            VARIANTS.append(cls)

    def __init__(
        self, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet, requests: Requests
    ) -> None:
        self.metric, self.options, self.requests = metric, metric.with_defaults, requests
        if self.task != "regression" and getattr(predicted, "form", "classes") != "classes":
            raise InputError(
                f"{metric.definition.name} is about classes, but predicted is a distribution. "
                "Use a metric such as quantile_loss, crps or mae."
            )
        self.column_set = predicted if isinstance(predicted, ColumnSet) else None
        if self.task != "regression" and self.column_set and len(self.column_set.labels) < 2:
            raise InputError(
                "predicted as a mapping needs a column for each of at least two classes."
            )
        named = {k: v for k, v in metric.options.items() if isinstance(v, Column)}
        actual = _stand_in(metric, predicted) if metric.definition.ignores_actual else actual
        #: Every column that the metric reads, by role.
        self.columns = {"actual": actual} if self.reads_actual() else {}
        self.columns |= {**self.model_columns(predicted), **named}
        for option, column in named.items():
            if metric.definition.holds(option) == "number":
                column.need_numbers(option)
        self.read()

    @property
    def first_column(self) -> Column:
        """The one that messages name, where no other is at fault."""
        return next(iter(self.columns.values()))

    @classmethod
    def reads_actual(cls) -> bool:
        return any(role.name == "actual" for role in cls.roles)

    @classmethod
    def model_roles(cls) -> list[str]:
        return [role.name for role in cls.roles if role.per_model]

    @classmethod
    def roles_for(cls, options: Mapping[str, Any]) -> Sequence[Role]:
        return cls.roles

    @classmethod
    def possible_flags(cls, definition: Definition) -> Sequence[str]:
        return cls.flags

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        """Whether it takes the place of the metric's own family."""
        return False

    @classmethod
    def settled(cls, metric: MetricSpec, models: Sequence[Any]) -> MetricSpec:
        """With the options whose defaults follow from the models, as a caller names them."""
        return metric

    def model_columns(self, predicted: Column | ColumnSet) -> Mapping[str, Column]:
        roles = self.model_roles()
        if isinstance(predicted, ColumnSet) and predicted.form != "classes":
            level = self.options.get("quantile", 0.5)
            predicted = quantile_of(predicted, level, self.metric.definition.name)
        if isinstance(predicted, Column) and len(roles) == 1:
            return {roles[0]: predicted}
        if isinstance(predicted, ColumnSet) and set(predicted.labels) == set(roles):
            given = dict(zip(predicted.labels, predicted.columns, strict=True))
            return {role: given[role] for role in roles}
        if len(roles) == 1:
            raise InputError(
                "predicted is a mapping of class probabilities, but this metric takes one column."
            )
        raise InputError(
            f"{self.metric.name} takes a column for each of {listing(roles)}. "
            "Give predicted as a mapping from those names to columns."
        )

    def read(self) -> None:
        """Checks the types of the columns, and gives each role its attribute."""
        for role in self.roles:
            self.columns[role.name].need_numbers(role.name)
            setattr(self, role.name, self.columns[role.name].number)

    def evaluate(self) -> pl.Expr:
        """The metric's formula."""
        definition = self.metric.definition
        given = self if definition.built_in else self.for_users()
        return definition.formula(given, **self.metric.arguments)

    def for_users(self) -> Inputs:
        return Inputs(self)

    def standard_rules(self) -> Iterator[Rule]:
        ranked = {role.name for role in self.roles_for(self.options) if role.only_ranked}
        for role in self.columns:
            yield rules.missing_values(role)
            if role not in ranked:
                yield rules.infinite_values(role)
        if "weight" in self.columns:
            yield rules.NEGATIVE_WEIGHTS
        yield rules.NO_ROWS
        if "weight" in self.columns:
            yield from (rules.HEAVY_WEIGHTS, rules.LIGHT_WEIGHTS)

    def own_rules(self) -> Sequence[Rule]:
        return self.metric.definition.rules

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        """Rules to beat, likeliest first. `best` finds the metric's best constant in each group."""
        yield from ()

    def checked_by(self, statistic: Statistic) -> Sequence[Column]:
        """The columns in which a NaN or an infinity would show in this sum."""
        return ()

    @property
    def error(self) -> pl.Expr:
        return self.predicted - self.actual

    def sum(self, term: pl.Expr, label: str | None = None) -> pl.Expr:
        wanted = Sum(self._floats(term), self.weight, label=label)
        return self.requests.add(wanted)

    def count(self, condition: pl.Expr, label: str) -> pl.Expr:
        return self.requests.add(Count((self.mask(condition),), self.weight, label=label))

    def mean(self, term: pl.Expr, label: str | None = None) -> pl.Expr:
        return self.sum(term, label) / self.total

    def variance(self, term: pl.Expr, label: str | None = None) -> pl.Expr:
        return self.requests.add(Variance(self._floats(term), self.weight, label=label))

    def min(self, term: pl.Expr, label: str | None = None) -> pl.Expr:
        return self.extreme(term.cast(pl.Float64), label, largest=False)

    def max(self, term: pl.Expr, label: str | None = None) -> pl.Expr:
        return self.extreme(term.cast(pl.Float64), label, largest=True)

    def extreme(self, values: pl.Expr, label: str | None, *, largest: bool) -> pl.Expr:
        wanted = Extreme((self.mask(values),), self.weight, label=label, largest=largest)
        return self.requests.add(wanted)

    def quantile(self, term: pl.Expr, level: float) -> pl.Expr:
        wanted = Quantile(self._floats(term), self.weight, level=need_number("level", level, 0, 1))
        return self.requests.add(wanted).struct.field("value")

    def binned_sums(self, term: pl.Expr, index: pl.Expr, bins: int, label: str) -> pl.Expr:
        """A list with the sum of `term` in each bin. `place` numbers each row's bin from 0."""
        inputs = (self.mask(index.cast(pl.Int32, strict=False)), *self._floats(term))
        wanted = BinnedSums(inputs, self.weight, label=label, bins=bins)
        return self.requests.add(wanted).struct.field("sums")

    @property
    def total(self) -> pl.Expr:
        if self.used is None:
            return self.row_count
        weight = self.used if self.weight is None else self.weight
        return self.requests.add(Total((weight,), self.weight, label="used"))

    @property
    def row_count(self) -> pl.Expr:
        return self.requests.add(RowCount((self.first_column.raw,), label="all"))

    @cached_property
    def n(self) -> pl.Expr:
        """The number of rows used."""
        if self.used is not None and not self.requests.registry.sees_frame:
            return self.requests.add(Count((self.used,)))
        n, earlier = self.row_count, None
        for label, fault in self.absences.items():
            rows = fault.rows if earlier is None else fault.rows & ~earlier
            n = n - self.requests.add(ViolationCount((rows,), label=label, suspect=fault))
            earlier = fault.rows if earlier is None else earlier | fault.rows
        return n

    def overall(self, value: pl.Expr) -> pl.Expr:
        """The sum of a group's figure over the frame. An expression sees one group."""
        return value.sum() if self.requests.registry.sees_frame else value

    def offending(self, fault: Fault, *, complete: bool) -> pl.Expr:
        """The used rows that have a fault; with `complete`, only those that lack no value."""
        rows = fault.rows & ~self.incomplete if complete else fault.rows
        return rows if self.used is None else rows & self.used

    def violation_count(self, fault: Fault, label: str | None, *, complete: bool = True) -> pl.Expr:
        rows = self.offending(fault, complete=complete)
        return self.requests.add(ViolationCount((rows,), label=label, suspect=fault))

    def mask(self, term: pl.Expr) -> pl.Expr:
        return term if self.used is None else pl.when(self.used).then(term)

    def _floats(self, term: pl.Expr) -> tuple[pl.Expr]:
        return (self.mask(term.cast(pl.Float64)),)

    @cached_property
    def incomplete(self) -> pl.Expr:
        return pl.any_horizontal(column.missing.rows for column in self.columns.values())

    @property
    def drops(self) -> bool:
        return self.options.get("missing") == "drop"

    @cached_property
    def absences(self) -> dict[str, Fault]:
        """The reasons for which a row may be left out."""
        dropped = self.columns if self.drops else {}
        faults = {f"dropped {role}": column.missing for role, column in dropped.items()}
        if weight := self.columns.get("weight"):
            least = 1.0 if weight.is_whole else 1e-37
            faults["zero weight"] = weight.fault(weight.number.eq_missing(0.0), least, float("inf"))
        return faults

    @cached_property
    def used(self) -> pl.Expr | None:
        """Whether each row counts; None where all do."""
        absent = [fault.rows for fault in self.absences.values()]
        return ~pl.any_horizontal(absent) if absent else None

    @cached_property
    def weight(self) -> pl.Expr | None:
        weight = self.columns.get("weight")
        return None if weight is None else self.mask(weight.number)

    def means_in(self, groups: Groups, **terms: pl.Expr) -> pl.DataFrame:
        """The weighted mean of each term in each group, whose rows are all used."""
        weight, means = self.weight, {}
        for name, term in terms.items():
            values = term.cast(pl.Float64)
            means[name] = (
                values.mean() if weight is None else (values * weight).sum() / weight.sum()
            )
        return side_by_side(groups, means).select(*terms).collect()


def _is_shorter(x: Family, term: pl.Expr) -> bool:
    # An expression that drops rows may have filtered the inputs themselves.
    return changes_length(term) and not changes_length(x.columns["actual"].raw)


def own_term(x: Family, term: object) -> pl.Expr:
    """A user's term, made to read only the used rows of its own group."""
    if not isinstance(term, pl.Expr):
        raise InputError(
            f"The terms of {x.metric.definition.name} must be Polars expressions, such as "
            f"x.error.abs(), not {type(term).__name__}. For a constant, use pl.lit."
        )
    if x.requests.registry.sees_frame:
        x.requests.share_with_rows(term)
    if _is_shorter(x, term):
        if x.used is not None:
            raise shorter_term_error(x.metric.definition.name, 'weight or missing="drop"')
        x.requests.shorter_terms.append(term)
        return term
    if not term.meta.root_names():
        # Beside a column, a constant is repeated for every row.
        constant = term
        term = pl.struct(row=x.columns["actual"].raw, term=constant).struct.field("term")
        x.requests.constants.append((term, constant))
    if is_elementwise(term):
        return term
    return x.requests.per_row(term if x.used is None else term.over(x.used), "term")


def shorter_term_error(metric: str, what: str) -> InputError:
    return InputError(
        f"A term of {metric} does not have a value for each row, which {what} needs. In place of "
        "term.filter(condition), write pl.when(condition).then(term); for its mean, divide "
        "x.sum of that by x.sum(condition)."
    )


class Inputs:
    """The inputs of a metric, as its formula sees them.

    `actual` and `predicted` are expressions with a value per row. The methods aggregate such
    expressions over a group, applying `weight` and `missing`, and the formula combines the results.
    """

    actual: pl.Expr
    predicted: pl.Expr

    def __init__(self, family: Family) -> None:
        self._family = family
        self.actual, self.predicted = family.actual, family.predicted

    @property
    def error(self) -> pl.Expr:
        """`predicted - actual`."""
        return self._family.error

    def sum(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of `term` over the group."""
        return self._family.sum(own_term(self._family, term))

    def mean(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean of `term`."""
        if isinstance(term, pl.Expr) and _is_shorter(self._family, term):
            raise shorter_term_error(self._family.metric.definition.name, "x.mean")
        return self._family.mean(own_term(self._family, term))

    def variance(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean squared distance of `term` from its mean."""
        return self._family.variance(own_term(self._family, term))

    def min(self, term: pl.Expr) -> pl.Expr:
        """The least value of `term`."""
        return self._family.min(own_term(self._family, term))

    def max(self, term: pl.Expr) -> pl.Expr:
        """The greatest value of `term`."""
        return self._family.max(own_term(self._family, term))

    def quantile(self, term: pl.Expr, level: float) -> pl.Expr:
        """The value of `term` with `level` of the weight below it; a midpoint where two have."""
        return self._family.quantile(own_term(self._family, term), level)

    @property
    def total(self) -> pl.Expr:
        """The weight of the group, which is its number of rows when there are no weights."""
        return self._family.total
