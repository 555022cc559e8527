"""Model metrics, comparisons, cutoffs and quality gates for Polars.

The names in `__all__` and the `.eval` namespace are public. Other submodules are private.
"""

import importlib as _importlib
from typing import Any as _Any

from polars_eval.core import compatibility as _compatibility
from polars_eval.core.distributions import quantiles, samples
from polars_eval.core.errors import InputError
from polars_eval.formulas.catalog import metric
from polars_eval.formulas.counts import Counts
from polars_eval.formulas.definition import Metric
from polars_eval.formulas.inputs import Inputs
from polars_eval.formulas.rules import Rule
from polars_eval.namespace.accessors import FUNCTIONS as _FUNCTIONS
from polars_eval.namespace.accessors import on
from polars_eval.namespace.catalog import catalog, define_metric

__version__ = "0.2.0"
_compatibility.need_working_polars()

# These load pandera or NumPy, each of which takes longer to import than all the rest.
_ON_FIRST_USE = {
    "Baseline": "gates.record",
    "GateError": "namespace.gates",
    "GateResult": "namespace.gates",
    "GuardError": "guards.errors",
    "GuardWarning": "guards.errors",
    "Summary": "namespace.summary",
    "adjust_priors": "sampling.balance",
    "checks": "namespace.checks",
    "class_weights": "sampling.balance",
    "distributed": "distributed",
    "from_predictions": "sampling.estimators",
    "gate_check": "namespace.checks",
    "load_baseline": "gates.record",
    "load_summary": "namespace.summary",
    "merge": "namespace.summary",
    "schema": "scoring.schema",
    "sklearn_cv": "sampling.estimators",
    "sklearn_scorer": "sampling.scorer",
}

__all__ = ["Counts", "InputError", "Inputs", "Metric", "Rule", "catalog", "define_metric"]
__all__ += ["metric", "on", "quantiles", "samples", *_ON_FIRST_USE, *_FUNCTIONS]
globals().update(_FUNCTIONS)


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        module = _importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}")
        return module if name == "distributed" else getattr(module, name)
    from polars_eval.core.errors import quote, suggest

    raise AttributeError(f"polars_eval has no {quote(name)}. {suggest(name, __all__)}")


def __dir__() -> list[str]:
    return sorted(__all__)
