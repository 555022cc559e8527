"""A class for each rule. Those with a `schema` are keys of a gate; others need no asking."""

from polars_eval.gates.rules import batch, drift, gaps, limits, rows, worsening
from polars_eval.gates.rules.base import RULES, UNASKED, Rule

__all__ = ["RULES", "UNASKED", "Rule", "batch", "drift", "gaps", "limits", "rows", "worsening"]
