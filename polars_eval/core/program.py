"""Turns elementwise expressions into the steps of `kernels/src/summing/program.rs`.

Whatever the kernel has no step for, or would round otherwise, Polars computes as one more input.
"""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from functools import reduce
from io import StringIO
from typing import Any, Literal, NamedTuple

import polars as pl

from polars_eval.core.plugin import INTEGERS

#: "narrow" is Float32, and "untyped" a literal that takes the type of what it meets.
Kind = Literal["float", "narrow", "whole", "boolean", "untyped", "null"]
_KINDS: dict[Any, Kind] = {
    pl.Float64: "float",
    pl.Float32: "narrow",
    pl.Boolean: "boolean",
    **dict.fromkeys(INTEGERS, "whole"),
}
_ARITHMETIC = {"Plus": "add", "Minus": "subtract", "Multiply": "multiply", "TrueDivide": "divide"}
#: The step, whether the sides change places, and whether the answer is turned round.
_COMPARISONS = {
    "Eq": ("equal", False, False),
    "NotEq": ("equal", False, True),
    "Lt": ("less", False, False),
    "Gt": ("less", True, False),
    "GtEq": ("not_less", False, False),
    "LtEq": ("not_less", True, False),
}
_UNARY = {"Abs": "abs", "Exp": "exp", "Floor": "floor", "Log1p": "log1p", "Negate": "negate"}
#: Floats hold every whole number below this.
_EXACT = 2**53


class _NoStep(Exception):
    pass


class _Value(NamedTuple):
    register: int
    kind: Kind
    constant: float | None = None


def _need(condition: object) -> None:
    if not condition:
        raise _NoStep


def _common(*values: _Value) -> Kind:
    """The type that Polars would give them all, if a float holds it exactly."""
    kinds = {value.kind for value in values} - {"null"}
    if "float" in kinds:
        return "float"
    _need(len(kinds) == 1)
    return kinds.pop()


class Program:
    """Each method that adds a step gives the number of its register."""

    def __init__(self, schema: Mapping[str, pl.DataType]) -> None:
        self.inputs: list[pl.Expr] = []
        self._steps: dict[tuple[str, Any], int] = {}
        self.read_from(schema)

    def read_from(self, schema: Mapping[str, pl.DataType]) -> None:
        """Later inputs are of another frame, with as many rows."""
        self._schema = schema
        self._known: dict[str, _Value] = {}

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [{"step": step, "of": of} for step, of in self._steps]

    def step(self, name: str, *of: Any) -> int:
        return self._steps.setdefault((name, of[0] if len(of) == 1 else of), len(self._steps))

    def constant(self, value: float) -> int:
        if value == 0 and math.copysign(1, value) < 0:
            # As keys, the two zeros would be one.
            return self.step("unary", "negate", self.constant(0))
        return self.step("constant", float(value))

    def register(self, expr: pl.Expr) -> int:
        """For an expression of numbers or Booleans, with a value for each row."""
        try:
            return self._value(json.loads(expr.meta.serialize(format="json"))).register
        except (_NoStep, pl.exceptions.PolarsError, ImportError):
            return self._input(expr.cast(pl.Float64) if self._kind(expr) is None else expr)

    def _kind(self, expr: pl.Expr) -> Kind | None:
        dtype = pl.LazyFrame(schema=self._schema).select(expr).collect_schema().dtypes()[0]
        return _KINDS.get(dtype.base_type())

    def _input(self, expr: pl.Expr) -> int:
        self.inputs.append(expr.alias(str(len(self.inputs))))
        return self.step("input", len(self.inputs) - 1)

    def _value(self, node: Any) -> _Value:
        text = json.dumps(node)
        if text not in self._known:
            try:
                self._known[text] = self._translated(node)
            except _NoStep:
                expr = pl.Expr.deserialize(StringIO(text), format="json")
                if not expr.meta.root_names() or (kind := self._kind(expr)) is None:
                    raise
                self._known[text] = _Value(self._input(expr), kind)
        return self._known[text]

    def _translated(self, node: Any) -> _Value:
        match node:
            case {"Column": name} if kind := _KINDS.get(self._schema[name].base_type()):
                return _Value(self._input(pl.col(name)), kind)
            case {"Alias": [inner, _]}:
                return self._value(inner)
            case {"Literal": {"Scalar": {"Null": "Null"}}}:
                return _Value(self.step("constant", None), "null")
            case {"Literal": {"Scalar": {"Boolean": bool(flag)}}}:
                return _Value(self.constant(flag), "boolean")
            case {"Literal": {"Scalar": {"Float64": float(number)}}}:
                return _Value(self.constant(number), "float", number)
            case {"Literal": {"Dyn": {"Int": number} | {"Float": number}}} if number is not None:
                return _Value(self.constant(number), "untyped", number)
            case {"Cast": {"expr": inner, "dtype": {"Literal": "Float64"}}}:
                return self._value(inner)._replace(kind="float")
            case {"Cast": {"expr": inner, "dtype": {"Literal": "UInt8" | "UInt32" | "Int64"}}}:
                _need((value := self._value(inner)).kind == "boolean")
                return value._replace(kind="whole")
            case {"Ternary": {"predicate": condition, "truthy": yes, "falsy": no}}:
                return self._when(*map(self._value, (condition, yes, no)))
            case {"BinaryExpr": {"left": left, "op": op, "right": right}}:
                return self._binary(op, self._value(left), self._value(right))
            case {"Function": {"input": inputs, "function": function}}:
                return self._function(function, [*map(self._value, inputs)])
        raise _NoStep

    def _when(self, condition: _Value, yes: _Value, no: _Value) -> _Value:
        kind = _common(yes, no)
        _need(condition.kind == "boolean")
        return _Value(self.step("when", condition.register, yes.register, no.register), kind)

    def _not(self, value: _Value) -> _Value:
        _need(value.kind == "boolean")
        return _Value(self.step("unary", "not", value.register), "boolean")

    def _binary(self, op: str, a: _Value, b: _Value) -> _Value:
        kinds = {a.kind, b.kind}
        if op in ("And", "Or"):
            _need(kinds == {"boolean"})
            return _Value(self.step(op.lower(), a.register, b.register), "boolean")
        if op == "EqValidity" and b.constant is not None:
            is_known = self._function({"Boolean": "IsNotNull"}, [a])
            return self._binary("And", is_known, self._binary("Eq", a, b))
        if op in _ARITHMETIC:
            _need("float" in kinds)
            if op == "TrueDivide" and b.constant:
                # Polars multiplies by the reciprocal, which decides the bin of a value on an edge.
                op, b = "Multiply", _Value(self.constant(1 / b.constant), "float")
            return _Value(self.step("binary", _ARITHMETIC[op], a.register, b.register), "float")
        limit = a.constant if b.constant is None else b.constant
        is_exact = kinds == {"whole", "untyped"} and limit is not None and abs(limit) < _EXACT
        _need(op in _COMPARISONS and ("float" in kinds or kinds == {"boolean"} or is_exact))
        name, swaps, negates = _COMPARISONS[op]
        a, b = (b, a) if swaps else (a, b)
        found = _Value(self.step("binary", name, a.register, b.register), "boolean")
        return self._not(found) if negates else found

    def _function(self, function: Any, values: list[_Value]) -> _Value:
        first, last = values[0], values[-1]
        match function:
            case {"Boolean": "Not"}:
                return self._not(first)
            case {"Boolean": "IsNull" | "IsNotNull" as test}:
                found = _Value(self.step("is_null", first.register), "boolean")
                return found if test == "IsNull" else self._not(found)
            case {"Boolean": "AnyHorizontal" | "AllHorizontal" as joined}:
                op = "Or" if joined == "AnyHorizontal" else "And"
                _need(first.kind == "boolean")
                return reduce(lambda a, b: self._binary(op, a, b), values)
            case {"Boolean": {"IsBetween": {"closed": "Both"}}}:
                ends = self._binary("GtEq", first, values[1]), self._binary("LtEq", first, last)
                return self._binary("And", *ends)
            case "FillNull":
                return self._when(self._function({"Boolean": "IsNull"}, [first]), last, first)
        _need(first.kind == "float")
        if function in ({"Boolean": "IsNan"}, {"Boolean": "IsNotNan"}):
            found = _Value(self.step("unary", "is_nan", first.register), "boolean")
            return found if function["Boolean"] == "IsNan" else self._not(found)
        return _Value(self._of_float(function, first.register, values[1:]), "float")

    def _of_float(self, function: Any, x: int, others: list[_Value]) -> int:
        constants = [each.constant for each in others]
        match function, constants:
            case (str(name), []) if name in _UNARY:
                return self.step("unary", _UNARY[name], x)
            case "Log", [math.e]:
                return self.step("unary", "log", x)
            case ({"Pow": "Sqrt"}, []) | ({"Pow": "Generic"}, [0.5]):
                return self.step("unary", "sqrt", x)
            case {"Pow": "Generic"}, [2]:
                return self.step("binary", "multiply", x, x)
            case {"Pow": "Generic"}, [float() | int()]:
                return self.step("binary", "power", x, others[0].register)
            case {"Clip": {"has_min": low, "has_max": high}}, _ if None not in constants:
                x = self.step("binary", "at_least", x, others[0].register) if low else x
                return self.step("binary", "at_most", x, others[-1].register) if high else x
        raise _NoStep
