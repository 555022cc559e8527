"""The objects behind `.eval` and `pe.on`. Type checkers read the generated `accessors.pyi`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, Generic

import polars as pl

import polars_eval.metrics  # noqa: F401 (fills the catalog)
from polars_eval.core.catalog import DEFINITIONS
from polars_eval.core.definition import SHARED
from polars_eval.core.errors import InputError, quote, suggest
from polars_eval.core.types import Frame
from polars_eval.curves import curves, cutoffs
from polars_eval.inference import compare, folds, interval, overfit
from polars_eval.namespace import surfaces
from polars_eval.scoring import classes, score


class _Namespace:
    def __getattr__(self, name: str) -> Any:
        known = [known for known in dir(type(self)) if not known.startswith("_")]
        raise AttributeError(f"There is no method {quote(name)} here. {suggest(name, known)}")


@pl.api.register_expr_namespace("eval")
class ExprEval(_Namespace):
    """The metrics, with this expression as `actual`."""

    def __init__(self, actual: pl.Expr) -> None:
        self._actual = actual


@pl.api.register_dataframe_namespace("eval")
@pl.api.register_lazyframe_namespace("eval")
class FrameEval(_Namespace, Generic[Frame]):
    """The methods of `df.eval`. An eager frame gives eager results, and a lazy frame lazy ones."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame = frame


def on(data: Any) -> Any:
    """`data.eval`, in a form that type checkers and editors can follow.

    It also takes an expression, or a pandas or Arrow table.

    >>> pe.on(pl.DataFrame({"a": [1.0], "p": [3.0]})).mae("a", "p").item()
    2.0
    """
    if isinstance(data, pl.Expr):
        return ExprEval(data)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return FrameEval(data)
    if hasattr(data, "__arrow_c_stream__"):
        return FrameEval(pl.DataFrame(data))
    raise InputError(f"pe.on takes a Polars, pandas or Arrow table, not {type(data).__name__}.")


def _add_method(owner: type, function: Callable[..., Any], shared: tuple[str, ...] = ()) -> None:
    """Makes a function of a frame a method, whose `**options` show the `shared` ones."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return function(self._frame, *args, **kwargs)

    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    parameters[0] = Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)
    if shared:
        parameters[-1:-1] = surfaces.shared_keywords(list(shared))
    method.__name__, method.__doc__ = function.__name__, function.__doc__
    method.__module__, method.__qualname__ = "polars_eval", f"{owner.__name__}.{function.__name__}"
    method.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    setattr(owner, function.__name__, method)


def add_metric(name: str) -> Callable[..., pl.Expr]:
    """Gives both namespaces the method of a metric in the catalog, and returns its function."""
    definition = DEFINITIONS[name]
    setattr(ExprEval, name, surfaces.expression_method(name, definition))
    setattr(FrameEval, name, surfaces.frame_method(name, definition))
    return surfaces.function(name, definition)


_OF_LABELS = ("weight", "positive", "cutoff", "missing")
for _function in (
    score.score,
    score.check,
    score.validate,
    interval.interval,
    compare.compare,
    folds.fold_summary,
    overfit.overfit,
):
    _add_method(FrameEval, _function, tuple(SHARED))
for _function in (classes.confusion_matrix, classes.class_report):
    _add_method(FrameEval, _function, _OF_LABELS)
for _function in (
    curves.roc_curve,
    curves.pr_curve,
    curves.gains_curve,
    curves.calibration_curve,
    cutoffs.cutoff_table,
    cutoffs.best_cutoff,
):
    _add_method(FrameEval, _function)

FUNCTIONS = {name: add_metric(name) for name in DEFINITIONS}
