"""Every known metric, by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.definition import SHARED, Definition, Direction, Kind, Metric
from polars_eval.core.errors import InputError, need_choice, quote, suggest
from polars_eval.core.source import as_list

IntoMetric: TypeAlias = str | Metric | Callable[..., pl.Expr]
Metrics: TypeAlias = IntoMetric | Sequence[IntoMetric]
Formula: TypeAlias = Callable[..., pl.Expr]

#: Aliases included.
DEFINITIONS: dict[str, Definition] = {}


def define(kind: Kind, direction: Direction, **traits: Any) -> Callable[[Formula], Formula]:
    """Enters a formula in the catalog under its own name. `traits` are those of `Definition`."""
    need_choice("kind", kind, ["numbers", "relevance", "labels", "scores", "probabilities"])
    need_choice("direction", direction, ["higher", "lower", "zero"])

    def enter(formula: Formula) -> Formula:
        traits.setdefault("streams", kind not in ("scores", "relevance"))
        definition = Definition(formula.__name__, formula, kind, direction, **traits)
        for option in definition.own:
            if option in (*SHARED, "actual", "predicted", "by", "guard", "allow", "name"):
                raise InputError(f"{definition.name} cannot have an option of its own {option}.")
        for name in (definition.name, *definition.aliases):
            DEFINITIONS[name] = definition
        return formula

    return enter


def find(name: str) -> Definition:
    if name in DEFINITIONS:
        return DEFINITIONS[name]
    theirs = {other: d.name for d in DEFINITIONS.values() for other in d.elsewhere if other}
    ours = theirs.get(name.lower())
    hint = f"Did you mean {quote(ours)}?" if ours else suggest(name, DEFINITIONS)
    if "," in name:
        hint = "Name each metric on its own."
    raise InputError(f"There is no metric {quote(name)}. {hint} pe.catalog() lists them all.")


def metric(metric: IntoMetric, /, *, name: str | None = None, **options: Any) -> Metric:
    """A metric with options of its own, for the `metrics` of `score` and other methods.

    `name` names its result column. Its options win over those shared by the call.

    >>> df = pl.DataFrame({"actual": [1, 1, 0], "predicted": [1, 0, 0]})
    >>> f2 = pe.metric("f_score", beta=2, name="f2")
    >>> df.eval.score("actual", "predicted", metrics=["precision", f2]).columns
    ['n', 'precision', 'f2', 'flags']
    """
    if isinstance(metric, Metric):
        return Metric(metric._definition, name or metric.name, {**metric.options, **options})
    key = metric if isinstance(metric, str) else getattr(metric, "_metric", None)
    if key is None:
        raise InputError(
            f"A metric is a name or the result of pe.metric(...), not {type(metric).__name__}. "
            "To add your own, use pe.define_metric."
        )
    return Metric(find(key), name or key, options)


def resolve(metrics: Metrics, shared: dict[str, Any]) -> list[Metric]:
    """The chosen metrics, each with the shared options that it takes."""
    chosen = [metric(each) for each in as_list(metrics)]
    if not chosen:
        raise InputError("metrics is empty. Name at least one, or leave the argument out.")
    known = {option: None for each in chosen for option in (*each._definition.own, *SHARED)}
    for option in shared:
        if option not in known:
            raise InputError(
                f"None of these metrics takes the option {quote(option)}. {suggest(option, known)}"
            )
    names = [each.name for each in chosen]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(
            f"Two metrics are named {quote(twice)}. Rename one with pe.metric(..., name=...)."
        )
    return [each._with(shared) for each in chosen]


def reading(
    name: str, kind: Kind, formula: Formula, options: dict[str, Any], **traits: Any
) -> Metric:
    """A metric outside the catalog, by which a curve or a table gets the guards of its kind."""
    definition = Definition(name, formula, kind, "higher", **traits)
    return Metric(definition, name, {k: v for k, v in options.items() if v is not None})._with({})
