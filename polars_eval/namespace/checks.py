"""The guards and gates as checks in a user's own pandera schema or model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import pandera.polars as pa

from polars_eval.core.types import Columns, Flags, IntoColumn, Predictions
from polars_eval.formulas.catalog import Metrics
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.windows import Since
from polars_eval.namespace.gates import IntoBaseline, opened, require
from polars_eval.scoring.schema import guard_checks
from polars_eval.scoring.score import validate


class _InModel:
    """In the body of a `DataFrameModel`, it acts as a method under `dataframe_check`."""

    def acting_as(self, passes: Callable[[Any], bool], name: str) -> Self:
        def method(cls: type, data: Any) -> bool:
            return passes(data)

        method.__name__ = name
        marks = vars(pa.dataframe_check(method)).items()
        vars(self).update({key: mark for key, mark in marks if "check" in key})
        return self

    def __get__(self, instance: object, owner: type) -> Self:
        """Without this, a model takes it for a field."""
        return self


class _Checks(_InModel, list[pa.Check]):
    pass


class _GateCheck(_InModel, pa.Check):
    @classmethod
    def get_backend(cls, check_obj: Any) -> Any:
        """pandera registers its backends by exact class."""
        return pa.Check.get_backend(check_obj)


def checks(
    actual: IntoColumn,
    predicted: Predictions,
    *,
    metrics: Metrics,
    by: Columns | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> list[pa.Check]:
    """The checks of `pe.schema`, for `checks=` of your `DataFrameSchema`.

    In the body of a `DataFrameModel`, assign the result to any name.

    >>> import pandera.polars as pa
    >>> class Sales(pa.DataFrameModel):
    ...     sold: float
    ...     guards = pe.checks("sold", "forecast", metrics=["mape"])
    >>> Sales.validate(pl.DataFrame({"sold": [2.0], "forecast": [3.0]})).height
    1
    """

    def passes(data: Any) -> bool:
        given = {"metrics": metrics, "by": by, "allow": allow, **options}
        validate(data.lazyframe.collect(), actual, predicted, **given)
        return True

    found = _Checks(guard_checks(actual, predicted, metrics, by, allow, options))
    return found.acting_as(passes, "guards")


def gate_check(
    spec: IntoSpec, *, baseline: IntoBaseline | None = None, since: Since | None = None
) -> pa.Check:
    """A gate as a pandera check, used as `pe.checks` is. Its error has the verdict.

    >>> import pandera.polars as pa
    >>> gates = {"actual": "sold", "predicted": "forecast", "gate": [{"metric": "mae", "max": 2}]}
    >>> schema = pa.DataFrameSchema(checks=pe.gate_check(gates))
    >>> schema.validate(pl.DataFrame({"sold": [2.0], "forecast": [3.0]})).height
    1
    """
    loaded, baseline = opened(spec, baseline, since)

    def passes(data: Any) -> bool:
        require(data.lazyframe.collect(), loaded, baseline=baseline, since=since)  # type: ignore[arg-type]
        return True

    return _GateCheck(passes, name="gate").acting_as(passes, "gate")
