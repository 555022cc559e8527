"""The guards' warning and error. Importing pandera is slow, so this is loaded on first use."""

from __future__ import annotations

import warnings
from typing import Any

from polars_eval.core.tracebacks import ShortTraceback

# pandera imports PySpark where it is installed, whose warnings are not about the user's call.
with warnings.catch_warnings(action="ignore"):
    from pandera.errors import SchemaError, SchemaErrorReason, SchemaWarning


class GuardWarning(SchemaWarning):
    """A metric is null, or was kept with a flag. The message says where, why, and what to do."""

    __module__ = "polars_eval"


class GuardError(SchemaError, ShortTraceback):
    """As `GuardWarning`, under `guard="raise"` and from `validate`."""

    __module__ = "polars_eval"

    def __init__(self, message: str) -> None:
        reason = SchemaErrorReason.DATAFRAME_CHECK
        super().__init__(None, None, message, reason_code=reason)  # type: ignore[no-untyped-call]

    def __reduce__(self) -> Any:
        return type(self), self.args
