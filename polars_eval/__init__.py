"""Model metrics, comparisons, cutoffs and quality gates for Polars.

The names in `__all__` and the `.eval` namespace are public. Other submodules are private.
"""

import importlib as _importlib
from typing import Any as _Any

from polars_eval import distributed
from polars_eval.core.catalog import metric
from polars_eval.core.counts import Counts
from polars_eval.core.definition import Metric, Rule
from polars_eval.core.errors import InputError
from polars_eval.core.inputs import Inputs
from polars_eval.gates.baseline import Baseline, load_baseline
from polars_eval.gates.result import GateError, GateResult
from polars_eval.namespace.accessors import FUNCTIONS as _FUNCTIONS
from polars_eval.namespace.accessors import on
from polars_eval.namespace.catalog import catalog, define_metric
from polars_eval.namespace.summary import Summary, load_summary, merge
from polars_eval.sampling.balance import adjust_priors, class_weights
from polars_eval.sampling.estimators import sklearn_cv, sklearn_scorer

__version__ = "0.1.0"

# These load pandera, which takes longer to import than all the rest.
_ON_FIRST_USE = {
    "GuardError": "guards.errors",
    "GuardWarning": "guards.errors",
    "schema": "scoring.schema",
}

__all__ = [
    "Baseline",
    "Counts",
    "GateError",
    "GateResult",
    "InputError",
    "Inputs",
    "Metric",
    "Rule",
    "Summary",
    "adjust_priors",
    "catalog",
    "class_weights",
    "define_metric",
    "distributed",
    "load_baseline",
    "load_summary",
    "merge",
    "metric",
    "on",
    "sklearn_cv",
    "sklearn_scorer",
]
__all__ += [*_ON_FIRST_USE, *_FUNCTIONS]
globals().update(_FUNCTIONS)


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        return getattr(_importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)
    from polars_eval.core.errors import quote, suggest

    raise AttributeError(f"polars_eval has no {quote(name)}. {suggest(name, __all__)}")


def __dir__() -> list[str]:
    return sorted(__all__)
