"""The record of a metric, and a metric with its options chosen."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, Protocol, TypeAlias

import polars as pl

from polars_eval.core import wording
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, is_number, need_choice, quote, suggest
from polars_eval.core.flags import SLIPS
from polars_eval.core.labels import as_text, plain
from polars_eval.core.scale import Direction, Scale
from polars_eval.core.types import Task
from polars_eval.metrics.formulas.rules import BuiltIn, Rule

Multiclass: TypeAlias = Literal["average", "direct"]

#: The options that many metrics take, with their annotations and defaults.
SHARED = {
    "weight": ("IntoColumn | None", None),
    "positive": ("Label | None", None),
    "cutoff": ("float | IntoColumn | None", None),
    "average": ("Average | None", None),
    "missing": ("Missing", "flag"),
}


Holds: TypeAlias = Literal["number", "label", "time"]


@dataclass(frozen=True)
class Role:
    name: str
    holds: Holds = "number"
    #: Whether each model has its own, or all share one.
    per_model: bool = False
    #: A column that is only ranked may hold infinities.
    only_ranked: bool = False


class FamilyClass(Protocol):
    """What a definition knows of its family, which is a subclass of `Family`."""

    @property
    def kind(self) -> str: ...
    @property
    def task(self) -> Task: ...
    @property
    def roles(self) -> Sequence[Role]: ...
    @property
    def shared(self) -> Sequence[str]: ...
    @property
    def example(self) -> Mapping[str, Sequence[float]]: ...
    def __call__(
        self, metric: MetricSpec, actual: Column, predicted: Any, requests: Any
    ) -> Any: ...
    def reads_actual(self) -> bool: ...
    def model_roles(self) -> list[str]: ...
    def roles_for(self, options: Mapping[str, Any]) -> Sequence[Role]: ...
    def possible_flags(self, definition: Definition) -> Sequence[str]: ...
    def settled(self, metric: MetricSpec, models: Sequence[Any]) -> MetricSpec: ...


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    formula: Callable[..., pl.Expr]
    family: FamilyClass
    direction: Direction
    built_in: bool = True
    #: False for one that only lends its family's guards to a curve or a table.
    listed: bool = True
    range: tuple[float, float] = (-math.inf, math.inf)
    rules: Sequence[Rule] = ()
    #: Own options that may name a column.
    columns: Sequence[str] = ()
    multiclass: Multiclass | None = None
    #: The values of `average` that it takes beside the usual ones.
    averages: Sequence[str] = ()
    streams: bool = True
    aliases: Sequence[str] = ()
    ignores_predicted: bool = False
    ignores_actual: bool = False
    #: Spares `compare` a search for the naive rule's prediction.
    best_constant: Literal["mean", "median"] | None = None
    #: The value of a useless model, where that of a constant one is undefined.
    chance: float | None = None
    #: For a linear function of the area under the ROC curve, its slope. DeLong's test then applies.
    auc_slope: int = 0
    #: Whether it is the share of rows that are labelled rightly. McNemar's test then applies.
    counts_matches: bool = False
    #: Whether it is a mean of ranks, which say who is ahead and not by how much.
    is_ordinal: bool = False
    #: Whether it is a mean loss that rises with the share of positives, even for a perfect model.
    follows_base_rate: bool = False
    #: Whether it judges one ranked list, so that pooling several is seldom meant.
    ranks_list: bool = False
    #: Whether its rows are the samples of one question, so that pooling several is never meant.
    is_of_one_question: bool = False
    #: Whether errors have prices, so that the best naive rule is the cheapest and not the first.
    is_priced: bool = False
    #: Its formula for lists of labels, where that is no average over them.
    of_sets: Callable[[Any], pl.Expr] | None = None
    #: The best value, where the direction is "zero".
    target: float = 0.0
    #: The option that states it, where a call does.
    target_option: str | None = None
    #: Flags of standard rules that do not apply.
    waives: Sequence[str] = ()
    #: For the docs: the formula in words, and the names in scikit-learn and yardstick.
    notation: str = ""
    elsewhere: tuple[str, str] = ("", "")
    #: The value on the example frame of its family, and the options that give it.
    example: tuple[float, dict[str, Any]] | None = None

    @property
    def kind(self) -> str:
        return self.family.kind

    @property
    def is_of_amounts(self) -> bool:
        """Whether one wild row can move it without limit."""
        return self.kind == "numbers" or (self.kind == "distributions" and self.range != (0, 1))

    @property
    def needs_labels(self) -> bool:
        return self.family.reads_actual() and not self.ignores_actual

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.formula) or ""

    @cached_property
    def own(self) -> dict[str, inspect.Parameter]:
        """The options that the formula takes."""
        return dict(list(inspect.signature(self.formula).parameters.items())[1:])

    @cached_property
    def shared(self) -> list[str]:
        takes = ["weight", "missing", *self.family.shared]
        if self.multiclass == "average":
            takes.append("average")
        return [name for name in SHARED if name in takes]

    @cached_property
    def options(self) -> list[str]:
        return list(dict.fromkeys([*self.own, *self.columns, *self.shared]))

    @cached_property
    def flags(self) -> list[str]:
        """Those that it can raise, with any arguments. Advice is not among them."""
        first = ["missing_values", "infinite_values", "negative_weights", "no_rows"]
        own = [rule.flag for rule in self.rules if not (isinstance(rule, BuiltIn) and rule.advice)]
        last = [*self.family.possible_flags(self), "out_of_domain", "zero_denominator"]
        return [flag for flag in dict.fromkeys([*first, *own, *last]) if flag not in self.waives]

    @cached_property
    def scale(self) -> Scale:
        return Scale(self.direction, self.range, self.target, self.target_option)

    def takes_column(self, option: str, value: object) -> bool:
        named = option in ("weight", "cutoff", *self.columns)
        return named and value is not None and (option == "weight" or not is_number(value))

    def holds(self, option: str) -> Holds:
        """What the column of an option has in it."""
        return "time" if option == "order_by" else "number"


@cache
def _aimed_at(definition: Definition, target: float) -> Definition:
    return replace(definition, target=target)


@dataclass(frozen=True)
class MetricSpec:
    """A metric with its options and its name in the result. Once bound, an option is a `Column`."""

    definition: Definition
    name: str
    options: Mapping[str, Any]
    #: Rules on the call, and not on the metric.
    call_rules: tuple[Rule, ...] = ()
    #: The slips that the caller means, beside which the value is kept.
    allowed: frozenset[str] = frozenset()
    #: For lists of labels: a column with the number of labels among all the models of a call.
    label_count: Column | None = None

    def __post_init__(self) -> None:
        known = self.definition.options
        for option in self.options:
            if option not in known:
                raise InputError(
                    f"{self.definition.name} has no option {quote(option)}. "
                    + suggest(option, known)
                )
        target = self.options.get(self.definition.target_option or "")
        if target is not None and is_number(target) and target != self.definition.target:
            object.__setattr__(self, "definition", _aimed_at(self.definition, float(target)))

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of its formula, with columns as expressions."""
        arguments = {k: v for k, v in self.options.items() if k in self.definition.own}
        for name, value in arguments.items():
            if isinstance(value, Column):
                is_number = self.definition.holds(name) == "number"
                arguments[name] = value.number if is_number else value.raw
        return arguments

    @property
    def with_defaults(self) -> dict[str, Any]:
        """The options that a family may read. A user's own mean nothing to it."""
        if not self.definition.built_in:
            return {name: value for name, value in self.options.items() if name in SHARED}
        own = self.definition.own.items()
        return {**{k: p.default for k, p in own if p.default is not p.empty}, **self.options}

    @property
    def settings(self) -> dict[str, Any]:
        """What decides its value, as files record it. Defaults are left out: more may be added."""
        own = self.definition.own
        settings: dict[str, Any] = {}
        for name, value in sorted(self.options.items()):
            if isinstance(value, Column):
                settings[name] = value.name
            elif isinstance(value, Mapping):
                settings[name] = _nested(value, name)
            elif isinstance(value, Iterable) and not isinstance(value, str):
                settings[name] = [plain(each, name) for each in value]
            elif name not in own or value != own[name].default:
                settings[name] = value.item() if hasattr(value, "item") else value
        return settings

    @property
    def identity(self) -> tuple[str, bool, dict[str, Any]]:
        """What a stored metric must share with it, whatever each is called."""
        return self.definition.name, self.definition.built_in, self.settings

    def describe(self) -> str:
        options = ", ".join(f"{name}={quote(value)}" for name, value in self.settings.items())
        return f"{self.definition.name}({options})" if options else self.definition.name

    def changed(self, **options: Any) -> MetricSpec:
        """With other options. None takes one away."""
        merged = {**self.options, **options}
        return replace(self, options={k: v for k, v in merged.items() if v is not None})

    def for_models(self, predicted: Any) -> MetricSpec:
        models = predicted if isinstance(predicted, list | tuple) else [predicted]
        return self.definition.family.settled(self, models)

    def with_rule(self, rule: Rule) -> MetricSpec:
        return replace(self, call_rules=(*self.call_rules, rule))

    def allowing(self, flags: Iterable[str]) -> MetricSpec:
        slips = SLIPS.intersection(flags)
        return replace(self, allowed=self.allowed | slips) if slips else self

    def bound(self, take: Callable[[Any, str], Column]) -> MetricSpec:
        """With each option that names a column as that column."""
        takes = self.definition.takes_column
        options = {k: take(v, k) if takes(k, v) else v for k, v in self.options.items()}
        return replace(self, options=options)

    def with_shared(self, shared: Mapping[str, Any]) -> MetricSpec:
        """Checked, and with the shared options that it takes. Its own win."""
        definition, own = self.definition, self.options
        options = {name: value for name, value in shared.items() if name in definition.options}
        # A metric that chose between one class and all of them keeps its choice.
        for chosen, other in (("average", "positive"), ("positive", "average")):
            if own.get(chosen) is not None and {**options, **own}.get("cutoff") is None:
                options.pop(other, None)
        options = {k: v for k, v in {**options, **own}.items() if v is not None}
        if options.get("missing") == "flag":
            del options["missing"]
        return replace(self, options=_checked(definition, options))


@dataclass(frozen=True)
class Metric:
    """A metric with options and a result name, as made by `pe.metric`."""

    _definition: Definition = field(repr=False)
    name: str
    options: Mapping[str, Any]


def _nested(value: Any, name: str) -> Any:
    """As JSON would give it back."""
    if not isinstance(value, Mapping):
        return plain(value, name)
    return {as_text(plain(key, name)): _nested(each, name) for key, each in value.items()}


def _checked(definition: Definition, options: dict[str, Any]) -> dict[str, Any]:
    need_choice("missing", options.get("missing", "flag"), ["flag", "drop", "unranked"])
    if options.get("missing") == "unranked" and not definition.ranks_list:
        raise InputError(
            'missing="unranked" is for metrics of ranked lists, such as ndcg, and '
            f'{definition.name} is not one. Give it its own, with pe.metric(..., missing="drop").'
        )
    if "average" in options:
        averages = ["macro", "weighted", "micro", "samples", *definition.averages]
        need_choice("average", options["average"], averages)
    if "positive" in options:
        options["positive"] = plain(options["positive"], "positive")
        if "average" in options and "cutoff" not in options:
            raise InputError(
                f"{definition.name} got both positive, which picks one class, and average, "
                "which covers them all. Leave one out."
            )
    cutoff = options.get("cutoff", 0)
    if not (is_number(cutoff) or isinstance(cutoff, str | pl.Expr)):
        raise InputError(f"cutoff must be a number or a column, not {quote(cutoff)}.")
    for name, parameter in definition.own.items():
        if parameter.default is parameter.empty and name not in options:
            how = wording.either(
                f'pe.metric("{definition.name}", {name}=...)', wording.option(name)
            )
            raise InputError(f"{definition.name} needs the option {name}, as in {how}.")
    return options
