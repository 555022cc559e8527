"""Gives a metric its function and its two methods, and makes methods of functions of a frame."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields
from inspect import Parameter
from typing import Any

import polars as pl

from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.distributions import QuantileRows
from polars_eval.core.errors import InputError, our_word, quote, suggest
from polars_eval.core.flags import SLIPS
from polars_eval.core.source import Source, as_list
from polars_eval.core.times import formatted
from polars_eval.metrics.catalog import DEFINITIONS, USERS, find_stored, hint_for, spec_of
from polars_eval.metrics.formulas.definition import SHARED, Definition, MetricSpec
from polars_eval.scoring.expression import expression
from polars_eval.scoring.guards import Policy, allowed
from polars_eval.scoring.score import one_metric


def keyword(name: str, annotation: str, default: Any = None) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


_DESIGN = [keyword(each.name, str(each.type), each.default) for each in fields(DesignSpec)]


#: The keywords that few calls need. They end a signature, in this order.
_RARE = (
    *("per", "per_weight", "fold", "order_by", "horizon", "date_format", "weight_kind"),
    *("aggregate", "average", "missing", "task", "level", "method", "resamples", "seed"),
    *("guard", "allow"),
)


def _show(function: Callable[..., Any], parameters: list[Parameter], returns: str) -> None:
    """Gives it a signature that is short in `help`: rare keywords last, and the types apart."""

    def order(each: Parameter) -> tuple[int, int]:
        is_rare = each.kind is Parameter.KEYWORD_ONLY and each.name in _RARE
        return each.kind, _RARE.index(each.name) if is_rare else -1

    bare = (each.replace(annotation=each.empty) for each in sorted(parameters, key=order))
    vars(function)["__signature__"] = inspect.Signature(list(bare))
    types = {each.name: each.annotation for each in parameters if each.annotation is not each.empty}
    function.__annotations__ = types | {"return": returns}


def shared_keywords(names: list[str]) -> list[Parameter]:
    return [keyword(name, *SHARED[name]) for name in names]


def _positional(name: str, annotation: Any = Parameter.empty, **default: Any) -> Parameter:
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation, **default)


def _options(definition: Definition) -> list[Parameter]:
    own = [
        parameter.replace(
            kind=Parameter.KEYWORD_ONLY,
            annotation=parameter.annotation.replace("pl.Expr", "IntoColumn")
            if isinstance(parameter.annotation, str)
            else parameter.annotation,
        )
        for parameter in definition.own.values()
    ]
    return [*own, *shared_keywords(definition.shared)]


def _inputs(definition: Definition, annotation: str) -> list[Parameter]:
    actual = [_positional("actual", "IntoColumn")] if definition.family.reads_actual() else []
    if definition.ignores_predicted:
        return [*actual, _positional("predicted", f"{annotation} | None", default=None)]
    return [*actual, _positional("predicted", annotation)]


def _doc(name: str, definition: Definition) -> str:
    if definition.example is None or not set(definition.family.example) <= {"actual", "predicted"}:
        return definition.doc
    frame, (value, options) = definition.family.example, definition.example
    columns = ", ".join(f"{column}={values}" for column, values in frame.items())
    arguments = [*map(quote, frame), *(f"{option}={given!r}" for option, given in options.items())]
    return (
        f"{definition.doc}\n\n"
        f">>> df = pl.DataFrame(dict({columns}))\n"
        f">>> round(df.select(pe.{name}({', '.join(arguments)})).item(), 4)\n"
        f"{value}"
    )


def _dress(
    call: Callable[..., Any],
    name: str,
    definition: Definition,
    parameters: list[Parameter],
    returns: str,
) -> Callable[..., Any]:
    names = {each.name for each in parameters}
    positional = inspect.Signature([p for p in parameters if p.kind is not p.KEYWORD_ONLY])

    def surface(*args: Any, **kwargs: Any) -> Any:
        # Keywords are left to the metric, whose error suggests the right one.
        known = {key: kwargs.pop(key) for key in positional.parameters if key in kwargs}
        for key in kwargs.keys() - names:
            if our_word(key, positional.parameters):
                raise InputError(
                    f"{name} has no option {quote(key)}. {suggest(key, positional.parameters)}"
                )
        try:
            bound = positional.bind(*args, **known)
        except TypeError as error:
            raise TypeError(f"{name}(): {error}; options go by keyword") from None
        bound.apply_defaults()
        return call(*bound.args, **kwargs)

    surface.__name__ = surface.__qualname__ = name
    surface.__module__, surface.__doc__ = "polars_eval", _doc(name, definition)
    vars(surface)["_metric"] = name, definition.built_in
    _show(surface, parameters, returns)
    return surface


def _chosen(name: str, definition: Definition, options: dict[str, Any]) -> MetricSpec:
    # A user's own may have been defined again since.
    return MetricSpec(find_stored(name, definition.built_in), name, options).with_shared({})


def _of_expressions(definition: Definition) -> list[Parameter]:
    """An expression never warns, so it takes `allow` only where a slip can make it null."""
    has_slips = not SLIPS.isdisjoint(definition.flags)
    return [*_options(definition), *[keyword("allow", "Flags | None")] * has_slips]


def _allowing(name: str, definition: Definition, options: dict[str, Any]) -> MetricSpec:
    allow = allowed(options.pop("allow", None))
    return _chosen(name, definition, options).allowing(allow)


def function(name: str, definition: Definition) -> Callable[..., pl.Expr]:
    def call(*columns: Any, **options: Any) -> pl.Expr:
        return expression(_allowing(name, definition, options), columns[0], columns[-1])

    parameters = [*_inputs(definition, "Prediction"), *_of_expressions(definition)]
    return _dress(call, name, definition, parameters, "pl.Expr")


def expression_method(name: str, definition: Definition) -> Callable[..., pl.Expr]:
    def call(self: Any, predicted: Any = None, /, **options: Any) -> pl.Expr:
        return expression(_allowing(name, definition, options), self._actual, predicted)

    inputs = [_positional("self"), *_inputs(definition, "Prediction")[1:]]
    return _dress(call, name, definition, [*inputs, *_of_expressions(definition)], "pl.Expr")


def _with_date_format(parameters: list[Parameter]) -> list[Parameter]:
    names = [each.name for each in parameters]
    if "order_by" not in names or "date_format" in names:
        return parameters
    after = names.index("order_by") + 1
    return [*parameters[:after], keyword("date_format", "str | None"), *parameters[after:]]


def _read_order(frame: Any, options: dict[str, Any]) -> None:
    """Turns `order_by` and its `date_format` into one expression."""
    if (date_format := options.pop("date_format", None)) is None:
        return
    if not isinstance(name := options.get("order_by"), str):
        raise InputError("date_format is the format of order_by. Name that column too.")
    source = Source(frame)
    source.need(name, "order_by")
    options["order_by"] = formatted(name, source.schema[name], date_format)


def _side_by_side(frame: Any, predicted: Any) -> tuple[Any, Any]:
    """Quantiles with a row for each level get a column for each."""
    if not isinstance(predicted, QuantileRows):
        return frame, predicted
    model = predicted.as_columns(frame)
    return predicted.side_by_side(frame, model), model


def frame_method(name: str, definition: Definition) -> Callable[..., Any]:
    groups = {"by": "Columns | None", "per": "Columns | None", "per_weight": "IntoColumn | None"}
    # A user's option of one of these names stays theirs.
    groups = {key: annotation for key, annotation in groups.items() if key not in definition.own}

    def call(self: Any, /, *columns: Any, **options: Any) -> Any:
        policy = Policy.of(options.pop("guard", "warn"), options.pop("allow", None))
        keys = {key: options.pop(key, None) for key in groups}
        actual = columns[0] if definition.family.reads_actual() else None
        frame, predicted = _side_by_side(self._frame_for(columns, keys, options), columns[-1])
        if "order_by" in definition.own and "date_format" not in definition.own:
            _read_order(frame, options)
        metric = _chosen(name, definition, options)
        return one_metric(frame, metric, actual, predicted, policy, **keys)

    parameters = [
        _positional("self"),
        *_inputs(definition, "Predictions"),
        *(keyword(key, annotation) for key, annotation in groups.items()),
        *_options(definition),
        keyword("guard", "Guard", "warn"),
        keyword("allow", "Flags | None"),
    ]
    return _dress(call, name, definition, _with_date_format(parameters), "Frame")


def _names_in(given: Any) -> Iterator[str]:
    """Whatever could name a column, among the arguments of a call."""
    if isinstance(given, str):
        yield given
    elif isinstance(given, pl.Expr):
        yield from given.meta.root_names()
    elif isinstance(given, list | tuple | dict):
        for each in given.values() if isinstance(given, dict) else given:
            yield from _names_in(each)


class Namespace:
    _frame: Any
    #: The named levels of a pandas frame's index.
    _index: Sequence[pl.Series] = ()

    def _frame_for(self, *arguments: Any) -> Any:
        """With the levels that a call names. Any other could pass for a model or a feature."""
        if not self._index:
            return self._frame
        names = set(_names_in(arguments))
        return self._frame.with_columns(each for each in self._index if each.name in names)

    def __getattr__(self, name: str) -> Any:
        known = [known for known in dir(type(self)) if not known.startswith("_")]
        raise AttributeError(f"There is no method {quote(name)} here. {hint_for(name, known)}")


def need_clear_keywords(method: str, given: Mapping[str, Any]) -> None:
    """Refuses a keyword of the method that a chosen formula of the user's has too."""
    chosen = (
        each for key in ("metric", "metrics", "objective") for each in as_list(given.get(key))
    )
    for metric in map(spec_of, chosen if USERS else ()):
        own = {} if metric.definition.built_in else metric.definition.own
        # A formula that takes a time is handed that of the design.
        for name in (given.keys() & own.keys()) - {"order_by", *metric.options}:
            if not (
                isinstance(given[name], str | int | float) and given[name] == own[name].default
            ):
                raise InputError(
                    f"{name} is an option of both {method} and {metric.definition.name}. Give the "
                    f"metric its own, as in pe.metric({quote(metric.definition.name)}, {name}=...)"
                    f"; {name} beside it is then that of {method}."
                )


def add_method(owner: type, function: Callable[..., Any], shared: Sequence[str] = ()) -> None:
    """Makes a function of a frame a method, which checks the keywords of a call.

    Its signature shows the `shared` ones of `**options`, and those of a `DesignSpec` for `design`.
    """
    signature, parameters = inspect.signature(function), [_positional("self")]
    for parameter in list(signature.parameters.values())[1:]:
        if parameter.kind is Parameter.VAR_KEYWORD:
            parameters += shared_keywords(list(shared))
        parameters += _DESIGN if parameter.name == "design" else [parameter]
    parameters = _with_date_format(parameters)
    is_open = parameters[-1].kind is Parameter.VAR_KEYWORD
    known = [parameter.name for parameter in parameters[1 : -1 if is_open else None]]
    defaults = {each.name: each.default for each in parameters if isinstance(each.default, str)}

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        for name in kwargs.keys() - known:
            astray = our_word(name, known) or name == "design"
            if not is_open or (astray and not any(name in d.own for d in DEFINITIONS.values())):
                hint = suggest(name, known)
                raise InputError(f"{function.__name__} has no option {quote(name)}. {hint}")
        need_clear_keywords(function.__name__, {k: v for k, v in kwargs.items() if k in known})
        frame = self._frame_for(args, defaults | kwargs)
        if "predicted" in kwargs:
            frame, kwargs["predicted"] = _side_by_side(frame, kwargs["predicted"])
        elif len(args) > 1:
            frame, predicted = _side_by_side(frame, args[1])
            args = (args[0], predicted, *args[2:])
        if "date_format" not in signature.parameters:
            _read_order(frame, kwargs)
        if "design" in signature.parameters:
            parts = {each.name: kwargs.pop(each.name) for each in _DESIGN if each.name in kwargs}
            kwargs["design"] = DesignSpec(**parts)
        return function(frame, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    method.__module__, method.__qualname__ = "polars_eval", f"{owner.__name__}.{function.__name__}"
    _show(method, parameters, signature.return_annotation)
    setattr(owner, function.__name__, method)
