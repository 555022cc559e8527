"""The record of a metric, and a metric with its options chosen."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.core.columns import Column, Fault
from polars_eval.core.errors import InputError, is_number, need_choice, quote, suggest
from polars_eval.core.labels import plain

Kind: TypeAlias = Literal["numbers", "relevance", "labels", "scores", "probabilities"]
Direction: TypeAlias = Literal["higher", "lower", "zero"]
Multiclass: TypeAlias = Literal["average", "direct"]

#: The options that many metrics take, with their annotations and defaults.
SHARED = {
    "weight": ("IntoColumn | None", None),
    "positive": ("Label | None", None),
    "cutoff": ("float | IntoColumn | None", None),
    "average": ("Average | None", None),
    "missing": ("Missing", "flag"),
}


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition under which a metric is null, or is kept with a flag.

    Give `rows` or `group`. Each takes the `Inputs` and returns a Boolean expression that is true
    where something is wrong: `rows` for each row, `group` from aggregates such as `x.min(...)`.
    `cause` follows the column's name in messages, and may hold `{rows}`; `fix` is a sentence.

    >>> rule = pe.Rule(
    ...     "out_of_domain",
    ...     rows=lambda x: x.actual <= 0,
    ...     cause="is not positive in {rows}",
    ...     fix="Filter those rows out.",
    ... )
    >>> rule.column, rule.keeps_value
    ('actual', False)
    """

    flag: str
    cause: str = field(kw_only=True)
    fix: str = field(kw_only=True)
    column: str = field(default="actual", kw_only=True)
    rows: Callable[[Any], pl.Expr | Fault | None] | None = field(default=None, kw_only=True)
    group: Callable[[Any], pl.Expr | None] | None = field(default=None, kw_only=True)
    keeps_value: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.rows is None and self.group is None:
            raise InputError(f"Rule {quote(self.flag)} needs rows= or group=.")


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    formula: Callable[..., pl.Expr]
    kind: Kind
    direction: Direction
    range: tuple[float, float] = (-math.inf, math.inf)
    rules: Sequence[Rule] = ()
    #: Own options that may name a column.
    columns: Sequence[str] = ()
    multiclass: Multiclass | None = None
    streams: bool = True
    aliases: Sequence[str] = ()
    ignores_predicted: bool = False
    #: Spares `compare` a search for the naive rule's prediction.
    best_constant: Literal["mean", "median"] | None = None
    #: The value of a useless model, where that of a constant one is undefined.
    chance: float | None = None
    #: Flags of standard rules that do not apply.
    waives: Sequence[str] = ()
    #: For the docs: the formula in words, and the names in scikit-learn and yardstick.
    notation: str = ""
    elsewhere: tuple[str, str] = ("", "")
    #: The value on the example frame of its kind, and the options that give it.
    example: tuple[float, dict[str, Any]] | None = None

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.formula) or ""

    @cached_property
    def own(self) -> dict[str, inspect.Parameter]:
        """The options that the formula takes."""
        return dict(list(inspect.signature(self.formula).parameters.items())[1:])

    @cached_property
    def shared(self) -> list[str]:
        takes = {
            "positive": self.kind not in ("numbers", "relevance"),
            "cutoff": self.kind == "labels",
            "average": self.multiclass == "average",
        }
        return [name for name in SHARED if takes.get(name, True)]

    @cached_property
    def options(self) -> list[str]:
        return list(dict.fromkeys([*self.own, *self.columns, *self.shared]))

    def merit(self, value: Any) -> Any:
        """A value, array or expression, turned so that higher is better."""
        return {"higher": value, "lower": -value, "zero": -abs(value)}[self.direction]

    def takes_column(self, option: str, value: object) -> bool:
        named = option in ("weight", "cutoff", *self.columns)
        return named and value is not None and (option == "weight" or not is_number(value))


@dataclass(frozen=True)
class Metric:
    """A metric with options and a result name, as made by `pe.metric`."""

    _definition: Definition = field(repr=False)
    name: str
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        known = self._definition.options
        for option in self.options:
            if option not in known:
                raise InputError(
                    f"{self._definition.name} has no option {quote(option)}. "
                    + suggest(option, known)
                )

    def _settings(self) -> dict[str, Any]:
        """What decides its value, as files record it. Defaults are left out: more may be added."""
        own = self._definition.own
        settings: dict[str, Any] = {}
        for name, value in sorted(self.options.items()):
            if isinstance(value, Column):
                settings[name] = value.name
            elif isinstance(value, Iterable) and not isinstance(value, str):
                settings[name] = [plain(each, name) for each in value]
            elif name not in own or value != own[name].default:
                settings[name] = value.item() if hasattr(value, "item") else value
        return settings

    def _describe(self) -> str:
        options = ", ".join(f"{name}={quote(value)}" for name, value in self._settings().items())
        return f"{self._definition.name}({options})" if options else self._definition.name

    def _with(self, shared: Mapping[str, Any]) -> Metric:
        """This metric with the shared options that it takes. Its own win."""
        definition, own = self._definition, self.options
        options = {name: value for name, value in shared.items() if name in definition.options}
        # A metric that chose between one class and all of them keeps its choice.
        for chosen, other in (("average", "positive"), ("positive", "average")):
            if own.get(chosen) is not None and {**options, **own}.get("cutoff") is None:
                options.pop(other, None)
        options = {k: v for k, v in {**options, **own}.items() if v is not None}
        if options.get("missing") == "flag":
            del options["missing"]
        return Metric(definition, self.name, _checked(definition, options))


def _checked(definition: Definition, options: dict[str, Any]) -> dict[str, Any]:
    need_choice("missing", options.get("missing", "flag"), ["flag", "drop"])
    if "average" in options:
        pairs = ["hand_till"] if definition.name in ("roc_auc", "gini") else []
        need_choice("average", options["average"], ["macro", "weighted", "micro", *pairs])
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
            raise InputError(
                f"{definition.name} needs the option {name}, as in "
                f'pe.metric("{definition.name}", {name}=...).'
            )
    return options
