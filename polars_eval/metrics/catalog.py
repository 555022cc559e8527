"""Every known metric, by name."""

from __future__ import annotations

import copyreg
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core import wording
from polars_eval.core.errors import InputError, listing, need_choice, our_word, quote, suggest
from polars_eval.core.scale import Direction
from polars_eval.core.source import as_list
from polars_eval.metrics.formulas.definition import (
    SHARED,
    Definition,
    Metric,
    MetricSpec,
)
from polars_eval.metrics.formulas.family import FAMILIES, Family

IntoMetric: TypeAlias = str | Metric | Callable[..., pl.Expr]
Metrics: TypeAlias = IntoMetric | Sequence[IntoMetric]
Formula: TypeAlias = Callable[..., pl.Expr]

#: Aliases included.
BUILT_IN: dict[str, Definition] = {}
USERS: dict[str, Definition] = {}
#: A user's metric wins over one of ours that has its name.
DEFINITIONS = ChainMap(USERS, BUILT_IN)
#: Every metric's function or method has these, so no formula can.
_TAKEN = {*SHARED, "actual", "predicted", "by", "guard", "allow", "name"}
#: Columns of a default result that are a metric with options.
_PRESETS = {"macro_f_score": ("f_score", {"average": "macro"})}


def define(kind: str, direction: Direction, **traits: Any) -> Callable[[Formula], Formula]:
    """Enters a formula in the catalog under its own name. `traits` are those of `Definition`."""
    need_choice("kind", kind, FAMILIES)
    need_choice("direction", direction, ["higher", "lower", "zero"])

    def enter(formula: Formula) -> Formula:
        traits.setdefault("streams", FAMILIES[kind].streams)
        definition = Definition(formula.__name__, formula, FAMILIES[kind], direction, **traits)
        for option in definition.own:
            if option in _TAKEN:
                raise InputError(f"{definition.name} cannot have an option of its own {option}.")
        for name in (definition.name, *definition.aliases):
            (BUILT_IN if definition.built_in else USERS)[name] = definition
        return formula

    return enter


def hint_for(name: str, known: Collection[str]) -> str:
    """As `suggest`, knowing what scikit-learn and yardstick call our metrics."""
    theirs = {other: d.name for d in DEFINITIONS.values() for other in d.elsewhere if other}
    bare = name.lower().removeprefix("neg_").removesuffix("_vec")
    meant = (theirs.get(bare), theirs.get(f"{bare}_score"), theirs.get(f"{bare}_loss"), bare)
    ours = next((each for each in meant if each in known), None)
    return f"Did you mean {quote(ours)}?" if ours else suggest(name, known)


def find(name: str) -> Definition:
    if name in DEFINITIONS:
        return DEFINITIONS[name]
    if name in _PRESETS:
        return BUILT_IN[_PRESETS[name][0]]
    hint = hint_for(name, [*DEFINITIONS, *_PRESETS])
    if "," in name:
        hint = "Name each metric on its own."
    listed = wording.either("pe.catalog()", "polars-eval metrics")
    raise InputError(f"There is no metric {quote(name)}. {hint} {listed} lists them all.")


def find_stored(name: str, built_in: bool) -> Definition:
    """The metric that a file was made with, even where another now has its name."""
    known = BUILT_IN if built_in else USERS
    if name in known:
        return known[name]
    if built_in:
        raise InputError(f"This file has the metric {quote(name)}. Upgrade polars-eval to read it.")
    raise InputError(
        f"There is no metric {quote(name)} of your own, which this file was made with. "
        "Define it first, with pe.define_metric."
    )


def _pickled(definition: Definition) -> Any:
    """Ours go by name, as pickle cannot hold the lambdas in their rules."""
    if BUILT_IN.get(definition.name) is definition:
        return find_stored, (definition.name, True)
    return definition.__reduce_ex__(2)


copyreg.pickle(Definition, _pickled)


def built_in(which: str, /, *, name: str | None = None, **options: Any) -> MetricSpec:
    """One of ours, whatever users have named theirs."""
    definition, preset = _PRESETS.get(which, (which, {}))
    return MetricSpec(BUILT_IN[definition], name or which, {**preset, **options})


def spec_of(
    metric: IntoMetric | MetricSpec, /, *, name: str | None = None, **options: Any
) -> MetricSpec:
    if isinstance(metric, Metric):
        metric = MetricSpec(metric._definition, metric.name, metric.options)  # noqa: SLF001
    if isinstance(metric, MetricSpec):
        return replace(metric, name=name or metric.name, options={**metric.options, **options})
    if isinstance(metric, str):
        preset = _PRESETS[metric][1] if metric in _PRESETS and metric not in USERS else {}
        return MetricSpec(find(metric), name or metric, {**preset, **options})
    if (key := getattr(metric, "_metric", None)) is None:
        raise InputError(
            f"A metric is a name or the result of pe.metric(...), not {type(metric).__name__}. "
            "To add your own, use pe.define_metric."
        )
    return MetricSpec(find_stored(*key), name or key[0], options)


def metric(metric: IntoMetric, /, *, name: str | None = None, **options: Any) -> Metric:
    """A metric with options of its own, for the `metrics` of `score` and other methods.

    `name` names its result column. Its options win over those shared by the call.

    >>> df = pl.DataFrame({"actual": [1, 1, 0], "predicted": [1, 0, 0]})
    >>> f2 = pe.metric("f_score", beta=2, name="f2")
    >>> df.eval.score("actual", "predicted", metrics=["precision", f2]).columns
    ['n', 'precision', 'f2', 'flags']
    """
    return for_users(spec_of(metric, name=name, **options))


def for_users(spec: MetricSpec) -> Metric:
    return Metric(spec.definition, spec.name, spec.options)


def resolve(metrics: Metrics | Sequence[MetricSpec], shared: dict[str, Any]) -> list[MetricSpec]:
    """The chosen metrics, each with the shared options that it takes."""
    chosen = [spec_of(each) for each in as_list(metrics)]
    if not chosen:
        raise InputError("metrics is empty. Name at least one, or leave the argument out.")
    known = {option: None for each in chosen for option in (*each.definition.own, *SHARED)}
    for option in shared:
        if option not in known:
            owners = [d.name for d in BUILT_IN.values() if option in d.own]
            hint = suggest(option, known)
            if owners and not our_word(option, known):
                hint = f"It is an option of {listing(dict.fromkeys(owners))}: name that metric."
            if option in ("cost_fp", "cost_fn"):
                hint += " To judge each model at its own best cutoff, use best_cutoff or report."
            raise InputError(f"None of these metrics takes the option {quote(option)}. {hint}")
    name, count = Counter(each.name for each in chosen).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"Two metrics are named {quote(name)}. Rename one with pe.metric(..., name=...)."
        )
    return [each.with_shared(shared) for each in chosen]


def unlisted(
    name: str, family: type[Family], formula: Formula, options: dict[str, Any], **traits: Any
) -> MetricSpec:
    """A metric outside the catalog, by which a curve or a table gets the guards of its family."""
    definition = Definition(name, formula, family, "higher", listed=False, **traits)
    return MetricSpec(definition, name, {}).changed(**options).with_shared({})
