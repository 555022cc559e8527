"""The catalog as users meet it: listing it, and adding to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import polars as pl

from polars_eval.api.accessors import add_metric
from polars_eval.core.errors import InputError, need_choice, quote
from polars_eval.core.scale import Direction
from polars_eval.metrics.catalog import DEFINITIONS, Formula, define
from polars_eval.metrics.formulas.rules import Rule


def catalog() -> pl.DataFrame:
    """A row for each metric.

    The columns are `name`, `kind` of input, the `direction` that is better, the `low` and `high`
    ends of its range, whether its frame method `streams`, how it takes many classes (`multiclass`),
    `options`, `flags`, `aliases` and `description`.

    >>> pe.catalog().filter(name="rmse").select("direction", "low", "streams").rows()
    [('lower', 0.0, True)]
    """
    rows = [
        {
            "name": name,
            "kind": each.kind,
            "direction": each.direction,
            "low": float(each.range[0]),
            "high": float(each.range[1]),
            "streams": each.streams,
            "multiclass": each.multiclass,
            "options": each.options,
            "flags": each.flags,
            "aliases": list(each.aliases),
            "description": " ".join(each.doc.partition("\n\n")[0].split()),
        }
        for name, each in sorted(DEFINITIONS.items())
        if name == each.name
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def define_metric(
    kind: Literal["numbers", "labels", "probabilities"],
    *,
    direction: Direction,
    range: tuple[float, float] = (-math.inf, math.inf),
    rules: Sequence[Rule] = (),
    columns: Sequence[str] = (),
) -> Callable[[Formula], Callable[..., pl.Expr]]:
    """A decorator that adds a metric, under the name of its function, to every surface.

    The function gets `pe.Inputs` for the kinds "numbers" and "probabilities", and `pe.Counts` for
    "labels". Its other parameters become options; those in `columns` may name a column. `direction`
    says which of "higher", "lower" and "zero" is better. The decorator returns the expression
    function, like `pe.rmse`. A metric that has the name of a frame method, such as `drift`, is
    reached by that name in `metrics`, and the method stays.

    >>> @pe.define_metric("numbers", direction="higher", range=(0, 1))
    ... def within(x, *, tolerance=1.0):
    ...     return x.mean(x.error.abs() <= tolerance)
    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [3.5, 9.0]})
    >>> df.eval.within("actual", "predicted").item()
    0.5
    """
    need_choice("kind", kind, ["numbers", "labels", "probabilities"])
    multiclass = "average" if kind == "labels" else None
    traits = {"range": range, "rules": tuple(rules), "columns": tuple(columns)}
    enter = define(kind, direction, built_in=False, multiclass=multiclass, **traits)

    def decorate(formula: Formula) -> Callable[..., pl.Expr]:
        name = formula.__name__
        if not name.isidentifier() or name.startswith("_"):
            raise InputError(f"A metric cannot be named {quote(name)}. Rename the function.")
        enter(formula)
        return add_metric(name)

    return decorate
