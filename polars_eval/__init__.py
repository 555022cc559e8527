"""Model metrics, comparisons, cutoffs and quality gates for Polars.

The names in `__all__` and the `.eval` namespace are public. Other submodules are private.
"""

import importlib as _importlib
from typing import Any as _Any

from polars_eval.api.accessors import FUNCTIONS as _FUNCTIONS
from polars_eval.api.accessors import on
from polars_eval.api.catalog import catalog, define_metric
from polars_eval.core import compatibility as _compatibility
from polars_eval.core.distributions import quantiles, samples
from polars_eval.core.errors import InputError
from polars_eval.core.survival import survival
from polars_eval.metrics.catalog import metric
from polars_eval.metrics.formulas.counts import Counts
from polars_eval.metrics.formulas.definition import Metric
from polars_eval.metrics.formulas.family import Inputs
from polars_eval.metrics.formulas.rules import Rule

__version__ = "0.3.0"
_compatibility.need_own_kernels(__version__)
_compatibility.need_working_polars()

# These load pandera or NumPy, each of which takes longer to import than all the rest.
_ON_FIRST_USE = {
    "Baseline": "storage.baselines",
    "GateError": "api.gates",
    "GateResult": "api.gates",
    "GuardError": "core.guard_errors",
    "GuardWarning": "core.guard_errors",
    "Summary": "api.summary",
    "adjust_priors": "holdouts.balance",
    "checks": "api.checks",
    "class_weights": "holdouts.balance",
    "distributed": "distributed",
    "from_predictions": "holdouts.estimators",
    "gate_check": "api.checks",
    "load_baseline": "storage.baselines",
    "load_summary": "api.summary",
    "merge": "api.summary",
    "schema": "scoring.schema",
    "sklearn_cv": "holdouts.estimators",
    "sklearn_scorer": "holdouts.scorer",
}

__all__ = ["Counts", "InputError", "Inputs", "Metric", "Rule", "catalog", "define_metric"]
__all__ += ["metric", "on", "quantiles", "samples", "survival", *_ON_FIRST_USE, *_FUNCTIONS]
globals().update(_FUNCTIONS)


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        module = _importlib.import_module(f"{__name__}.{_ON_FIRST_USE[name]}")
        return module if name == "distributed" else getattr(module, name)
    from polars_eval.api.accessors import where_is

    raise AttributeError(where_is(name, __all__))


def __dir__() -> list[str]:
    return sorted(__all__)
