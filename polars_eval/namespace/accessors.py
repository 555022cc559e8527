"""The objects behind `.eval` and `pe.on`. Type checkers read the generated `accessors.pyi`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic

import polars as pl

import polars_eval.metrics  # noqa: F401 (fills the catalog)
from polars_eval.core.catalog import DEFINITIONS
from polars_eval.core.definition import SHARED
from polars_eval.core.errors import InputError
from polars_eval.core.types import Frame
from polars_eval.curves import curves, cutoffs
from polars_eval.gates import run as gates
from polars_eval.inference import compare, folds, interval, overfit
from polars_eval.namespace import report, summary, surfaces
from polars_eval.namespace.surfaces import Namespace, add_method
from polars_eval.sampling import balance, cross_validation, leaks, smote, splits
from polars_eval.scoring import classes, score

if TYPE_CHECKING:
    from polars_eval.namespace.plots import FramePlot


@pl.api.register_expr_namespace("eval")
class ExprEval(Namespace):
    """The metrics, with this expression as `actual`."""

    def __init__(self, actual: pl.Expr) -> None:
        self._actual = actual


@pl.api.register_dataframe_namespace("eval")
@pl.api.register_lazyframe_namespace("eval")
class FrameEval(Namespace, Generic[Frame]):
    """The methods of `df.eval`. An eager frame gives eager results, and a lazy frame lazy ones."""

    def __init__(self, frame: Frame) -> None:
        self._frame: Frame = frame

    @property
    def plot(self) -> FramePlot:
        """The charts, as in `df.eval.plot.roc(...)`."""
        from polars_eval.namespace.plots import FramePlot

        return FramePlot(self._frame)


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
    summary.summarize,
    report.report,
):
    add_method(FrameEval, _function, tuple(SHARED))
for _function in (classes.confusion_matrix, classes.class_report):
    add_method(FrameEval, _function, _OF_LABELS)
for _function in (
    curves.roc_curve,
    curves.pr_curve,
    curves.gains_curve,
    curves.calibration_curve,
    cutoffs.cutoff_table,
    cutoffs.best_cutoff,
    gates.baseline,
    gates.gate,
    gates.require,
    splits.split,
    splits.kfold,
    splits.folds,
    balance.undersample,
    balance.oversample,
    smote.smote,
    leaks.check_split,
    cross_validation.cross_validate,
):
    add_method(FrameEval, _function)

FUNCTIONS = {name: add_metric(name) for name in DEFINITIONS}
