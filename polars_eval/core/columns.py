"""An input column whose type is known, and the safe ways to read it."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, counted, quote
from polars_eval.core.plugin import NATIVE

LARGEST = sys.float_info.max
#: What the labels of a model's columns are: classes or roles, levels, or the one word "draws".
Form: TypeAlias = Literal["classes", "quantiles", "samples"]


@dataclass(frozen=True)
class Fault:
    """A condition on rows that is rarely true."""

    rows: pl.Expr
    #: A column and a closed range, where only a null or a value outside it can meet the condition.
    screen: tuple[Column, float, float] | None = None
    #: Or else a cheaper condition that its rows also meet.
    cheaper: pl.Expr | None = None

    def is_only_not_finite(self, columns: Collection[Column]) -> bool:
        """Whether it takes a null, a NaN or an infinity in one of `columns` to have this fault."""
        if self.screen is None:
            return False
        column, low, high = self.screen
        return column in columns and low <= -LARGEST and high >= LARGEST


@dataclass(frozen=True)
class Column:
    #: What messages call it.
    name: str
    #: Tells columns apart. In a frame query it is also the column's private name.
    slot: str
    dtype: pl.DataType
    raw: pl.Expr = field(compare=False, repr=False)

    @property
    def is_text(self) -> bool:
        return self.dtype in (pl.String, pl.Categorical, pl.Enum)

    @property
    def is_number(self) -> bool:
        return self.dtype.is_numeric() or self.dtype in (pl.Boolean, pl.Null)

    @property
    def is_whole(self) -> bool:
        return self.dtype.is_integer() or self.dtype == pl.Boolean

    @cached_property
    def number(self) -> pl.Expr:
        return self.raw if self.dtype == pl.Float64 else self.raw.cast(pl.Float64)

    @property
    def native(self) -> pl.Expr:
        """For a kernel, which converts most types without a copy."""
        return self.raw if self.dtype in NATIVE else self.number

    def need_numbers(self, role: str) -> None:
        if not self.is_number:
            raise InputError(
                f"{role} must hold numbers, but column {quote(self.name)} is {self.dtype}. "
                "Check the order of actual and predicted, or cast the column to a number type."
            )

    def need_labels(self, role: str) -> None:
        if not (self.is_number or self.is_text):
            raise InputError(
                f"{role} must hold labels, but column {quote(self.name)} is {self.dtype}. "
                "Cast it to Boolean, an integer type or String."
            )

    def need_plain(self, role: str) -> None:
        if self.dtype.is_nested() or self.dtype in (pl.Binary, pl.Object):
            raise InputError(
                f"Column {quote(self.name)}, given as {role}, is {self.dtype}. Give numbers, "
                "dates, text or Booleans, such as its length or one of its fields."
            )

    def need_complete(self, values: pl.Series, role: str) -> None:
        if missing := (values.fill_nan(None) if self.dtype.is_float() else values).null_count():
            raise InputError(
                f"Column {quote(self.name)}, given as {role}, is null or NaN in "
                f"{counted(missing, 'row')}. Fill those values, or filter the rows out."
            )

    def narrow(self, limit: float | pl.Expr) -> pl.Expr:
        """A limit rounded as this column's values were, so a Float32 0.7 is not below 0.7."""
        limit = limit if isinstance(limit, pl.Expr) else pl.lit(limit, pl.Float64)
        if self.dtype.is_float() and self.dtype != pl.Float64:
            return limit.cast(self.dtype).cast(pl.Float64)
        return limit

    def fault(self, rows: pl.Expr, low: float, high: float) -> Fault:
        return Fault(rows, (self, low, high) if self.dtype in NATIVE else None)

    @cached_property
    def missing(self) -> Fault:
        rows = self.raw.is_nan().fill_null(True) if self.dtype.is_float() else self.raw.is_null()
        return self.fault(rows, -math.inf, math.inf)

    @property
    def infinite(self) -> Fault | None:
        if not self.dtype.is_float():
            return None
        return self.fault(self.raw.is_infinite(), -LARGEST, LARGEST)

    def outside(self, low: float, high: float = math.inf) -> Fault:
        return self.fault((self.number < low) | (self.number > high), low, high)


@dataclass(frozen=True)
class ColumnSet:
    """The several columns of one model: a probability for each class, or a distribution."""

    labels: tuple[Any, ...]
    columns: tuple[Column, ...]
    form: Form = "classes"

    @cached_property
    def built(self) -> dict[Any, Any]:
        """Expressions of all its columns, which the metrics of each class would build again."""
        return {}

    @cached_property
    def total(self) -> Column:
        """Their sum, which is missing where any one is."""
        total = pl.sum_horizontal([c.number for c in self.columns], ignore_nulls=False)
        return Column(self.name, " + ".join(c.slot for c in self.columns), pl.Float64(), total)

    @cached_property
    def array(self) -> pl.Expr:
        return pl.concat_arr([column.number for column in self.columns])

    @property
    def name(self) -> str:
        names = [column.name for column in self.columns]
        return ", ".join(names if len(names) <= 4 else [*names[:2], "...", names[-1]])


@dataclass(frozen=True)
class ModelColumns:
    """A model of several columns, as a caller names them. A list of these is a wide frame."""

    name: str
    columns: Mapping[Any, str | pl.Expr]
    form: Form = "classes"


def as_expr(value: object, role: str) -> pl.Expr:
    if isinstance(value, pl.Expr):
        return value
    if not isinstance(value, str):
        is_data = hasattr(value, "__len__")
        hint = " Put the values in a frame, and name their column." if is_data else ""
        raise InputError(
            f"{role} must be a column name or an expression, not {type(value).__name__}.{hint}"
        )
    return named(value)


def is_pattern(name: str) -> bool:
    """Whether Polars takes it for a choice of columns."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))


def named(name: str) -> pl.Expr:
    """The column of a user's name."""
    return pl.col(f"^{pl.escape_regex(name)}$" if is_pattern(name) else name)


def _asked(question: Callable[[], bool]) -> bool | None:
    try:
        return question()
    except pl.exceptions.ColumnNotFoundError:
        return None


_IS_OLD = pl.__version__.startswith(("2.0.", "2.1."))


def is_elementwise(expr: pl.Expr) -> bool | None:
    """None where Polars cannot tell without the types, as for a Python function."""
    # Before Polars 2.2, the answer holds only for the top of the expression.
    answers = [_asked(expr.meta.is_row_separable)]
    answers += map(is_elementwise, expr.meta.pop()) if answers[0] and _IS_OLD else ()
    return False if False in answers else None if None in answers else True


def changes_length(expr: pl.Expr) -> bool:
    """Whether it is known to give other than one value for each row."""
    return bool(expr.meta.root_names()) and _asked(expr.meta.is_length_preserving) is False


def text_of(value: str | pl.Expr) -> str:
    """An expression's text follows the settings of the display, unless they are put aside."""
    if isinstance(value, str):
        return value
    plain = {"thousands_separator": None, "decimal_separator": None, "fmt_str_lengths": None}
    with pl.Config(float_precision=None, fmt_float="mixed", **plain):  # type: ignore[arg-type]
        return str(value)


def name_of(value: str | pl.Expr, role: str) -> str:
    if isinstance(value, str):
        return value
    return value.meta.output_name(raise_if_undetermined=False) or role
