"""The objects behind `.eval` and `pe.on`. Type checkers read the generated `accessors.pyi`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic

import polars as pl

import polars_eval.metrics.built_in  # noqa: F401 (fills the catalog)
from polars_eval.api import surfaces
from polars_eval.api.surfaces import Namespace, add_method
from polars_eval.core.errors import InputError, our_word, quote
from polars_eval.core.tables import from_table, index_of, scan_once
from polars_eval.core.types import Frame
from polars_eval.metrics.catalog import DEFINITIONS, hint_for
from polars_eval.metrics.formulas.definition import SHARED
from polars_eval.scoring import score

if TYPE_CHECKING:
    from polars_eval.api.plots import FramePlot

_OTHER_METHODS = "polars_eval.api.methods"


@pl.api.register_expr_namespace("eval")
class ExprEval(Namespace):
    """The metrics, with this expression as `actual`."""

    def __init__(self, actual: pl.Expr) -> None:
        self._actual = actual


@pl.api.register_dataframe_namespace("eval")
@pl.api.register_lazyframe_namespace("eval")
class FrameEval(Namespace, Generic[Frame]):
    """The methods of `df.eval`. An eager frame gives eager results, and a lazy frame lazy ones."""

    def __init__(self, frame: Frame, index: Sequence[pl.Series] = ()) -> None:
        self._frame, self._index = frame, index

    def __getattr__(self, name: str) -> Any:
        import_module(_OTHER_METHODS)
        return getattr(self, name) if name in vars(FrameEval) else super().__getattr__(name)

    def __dir__(self) -> Iterable[str]:
        import_module(_OTHER_METHODS)
        return super().__dir__()

    @property
    def plot(self) -> FramePlot:
        """The charts, as in `df.eval.plot.roc(...)`."""
        from polars_eval.api.plots import FramePlot

        return FramePlot(self._frame, self._index)


def on(data: Any, *, lazy: bool = False) -> Any:
    """`data.eval`, in a form that type checkers and editors can follow.

    It also takes an expression, or a pandas or Arrow table or stream. With `lazy`, results are
    lazy, and a stream is scanned in batches, once.

    >>> pe.on(pl.DataFrame({"a": [1.0], "p": [3.0]})).mae("a", "p").item()
    2.0
    """
    if isinstance(data, pl.Expr):
        return ExprEval(data)
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return FrameEval(data.lazy() if lazy else data)  # type: ignore[type-var]
    if hasattr(data, "__arrow_c_stream__"):
        is_held = hasattr(data, "iloc") or hasattr(data, "itercolumns")
        if lazy and not is_held:
            return FrameEval(scan_once(data))
        rows = from_table(data)
        return FrameEval(rows.lazy() if lazy else rows, index_of(data).get_columns())  # type: ignore[type-var]
    raise InputError(f"pe.on takes a Polars, pandas or Arrow table, not {type(data).__name__}.")


def add_metric(name: str) -> Callable[..., pl.Expr]:
    """Gives both namespaces the method of a metric in the catalog, and returns its function.

    A user's metric never takes the place of a frame method that is no metric.
    """
    definition = DEFINITIONS[name]
    if not definition.built_in:
        import_module(_OTHER_METHODS)
    setattr(ExprEval, name, surfaces.expression_method(name, definition))
    if name not in vars(FrameEval) or hasattr(vars(FrameEval)[name], "_metric"):
        setattr(FrameEval, name, surfaces.frame_method(name, definition))
    return surfaces.function(name, definition)


for _function in (score.score, score.check, score.validate):
    add_method(FrameEval, _function, tuple(SHARED))

FUNCTIONS = {name: add_metric(name) for name in DEFINITIONS}


def where_is(name: str, functions: Sequence[str]) -> str:
    """For a name that `polars_eval` lacks, which may be that of a frame method."""
    methods = (
        [] if name.startswith("_") else [k for k in dir(FrameEval(pl.DataFrame())) if k[0] != "_"]
    )
    methods = [each for each in methods if each not in functions]
    meant = name if name in methods else our_word(name, methods)
    hint = (
        f"It is a method of frames: df.eval.{meant}(...)." if meant else hint_for(name, functions)
    )
    return f"polars_eval has no {quote(name)}. {hint}"
