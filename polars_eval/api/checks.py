"""The guards and gates as checks in a user's own pandera schema or model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import narwhals.stable.v1 as nw
import pandera.polars as pa
import polars as pl
from pandera.api.base.checks import CheckResult
from pandera.constants import CHECK_OUTPUT_KEY

from polars_eval.api.gates import GateError, IntoBaseline, opened, require
from polars_eval.core.errors import InputError
from polars_eval.core.guard_errors import GuardError
from polars_eval.core.types import Columns, Flags, IntoColumn, Predictions
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.windows import Since
from polars_eval.metrics.catalog import Metrics
from polars_eval.scoring.schema import as_ours, guard_checks
from polars_eval.scoring.score import validate


def _passes(cls: type, data: object) -> bool:
    return True


def _itself(check: pa.Check, model: type) -> pa.Check:
    return check


class _InModel:
    """In the body of a `DataFrameModel`, it acts as a method under `dataframe_check`."""

    def acting_as(self, check: pa.Check) -> Self:
        marks = vars(pa.dataframe_check(_passes))
        for key, mark in marks.items():
            if hasattr(mark, "to_check"):
                mark.to_check = partial(_itself, check)
                setattr(self, key, mark)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The marks serve only while a model's class is made, and cannot be pickled."""
        return {key: value for key, value in vars(self).items() if not hasattr(value, "to_check")}

    def __get__(self, instance: object, owner: type) -> Self:
        """Without this, a model takes it for a field."""
        return self


class _Checks(_InModel, list[pa.Check]):
    pass


class _Verdict(_InModel, pa.Check):
    """Turns what `judge` raises into a failed check, whose failure case is the message.

    Under `drop_invalid_rows`, pandera keeps every row after a check that raises. Here the rows that
    `by_row` fails are invalid, or else all of them.
    """

    def __init__(
        self, judge: Callable[[Any], object], name: str, by_row: Sequence[pa.Check] = ()
    ) -> None:
        super().__init__(judge, name=name)
        as_ours(self)
        self._judge, self._by_row = judge, tuple(by_row)

    def _valid_despite(self, error: Exception, rows: pl.DataFrame) -> pl.Series:
        valid = pl.repeat(True, rows.height, eager=True)
        if not isinstance(error, InputError):
            for check in self._by_row:
                valid &= check(rows.lazy()).check_output.collect().to_series()
        if valid.all():
            return pl.repeat(False, rows.height, eager=True)
        return valid

    def __call__(self, check_obj: Any, column: str | None = None) -> Any:
        # Under pandera's Narwhals backend, the frame comes wrapped.
        native = nw.to_native(check_obj, pass_through=True)
        if not isinstance(native, pl.LazyFrame | pl.DataFrame):
            raise InputError("This check takes Polars frames. Use it in a pandera.polars schema.")
        rows, is_wrapped = native.lazy().collect(), native is not check_obj
        try:
            self._judge(rows)
            valid, cases = pl.repeat(True, rows.height, eager=True), None
        except (GateError, GuardError, InputError) as error:
            valid = pl.repeat(False, rows.height, eager=True)
            valid = valid if is_wrapped else self._valid_despite(error, rows)
            cases = pl.LazyFrame({"verdict": [str(error)]})
        passed = pl.LazyFrame({CHECK_OUTPUT_KEY: [cases is None]})
        if is_wrapped:
            said = None if cases is None else nw.from_native(cases)
            return CheckResult(nw.lit(cases is None), nw.from_native(passed), check_obj, said)
        return CheckResult(
            check_output=valid.to_frame(CHECK_OUTPUT_KEY).lazy(),
            check_passed=passed,
            checked_object=check_obj,
            # pandera ties each failure case to a row.
            failure_cases=cases if rows.height else None,
        )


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
    given = {"metrics": metrics, "by": by, "allow": allow, **options}
    judge = partial(validate, actual=actual, predicted=predicted, **given)
    found = _Checks(guard_checks(actual, predicted, metrics, by, allow, options))
    return found.acting_as(_Verdict(judge, "guards", found))


def gate_check(
    spec: IntoSpec,
    *,
    baseline: IntoBaseline | None = None,
    since: Since | None = None,
    until: Since | None = None,
) -> pa.Check:
    """A gate as a pandera check, used as `pe.checks` is. Its failure case is the verdict.

    >>> import pandera.polars as pa
    >>> gates = {"actual": "sold", "predicted": "forecast", "gate": [{"metric": "mae", "max": 2}]}
    >>> schema = pa.DataFrameSchema(checks=pe.gate_check(gates))
    >>> schema.validate(pl.DataFrame({"sold": [2.0], "forecast": [3.0]})).height
    1
    """
    loaded, baseline = opened(spec, baseline, since, until)
    judge = partial(require, spec=loaded, baseline=baseline, since=since, until=until)  # type: ignore[arg-type]
    check = _Verdict(judge, "gate")
    return check.acting_as(check)
