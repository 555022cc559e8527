"""A class for each rule. Those with a `schema` are keys of a gate; others need no asking."""

from polars_eval.gates.rules import batch, drift, follows, gaps, limits, promotion, rows, worsening
from polars_eval.gates.rules.base import PAIRED, RULES, UNASKED, GateRule

__all__ = [
    "PAIRED",
    "RULES",
    "UNASKED",
    "GateRule",
    "batch",
    "drift",
    "follows",
    "gaps",
    "limits",
    "promotion",
    "rows",
    "worsening",
]
