"""A class for each rule. Those with a `schema` are keys of a gate; others need no asking."""

from polars_eval.gates.rules import batch, drift, follows, gaps, limits, rows, worsening
from polars_eval.gates.rules.base import RULES, UNASKED, Rule

__all__ = [
    "RULES",
    "UNASKED",
    "Rule",
    "batch",
    "drift",
    "follows",
    "gaps",
    "limits",
    "rows",
    "worsening",
]
