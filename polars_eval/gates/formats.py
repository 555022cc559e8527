"""The JSON Schema of gate files. A `description` completes "... must be"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from polars_eval.core.json_schema import (
    DIALECT,
    NAMES,
    SHARE,
    TEXT,
    WHOLE,
    choice,
    kind,
    table,
)
from polars_eval.gates.rules import RULES
from polars_eval.metrics.catalog import DEFINITIONS
from polars_eval.storage.migrations.version1 import GATE_KEYS

GATE_VERSION = 1

#: Options of metrics that may stand at the top, for every gate that takes them.
SHARED = {
    "weight": TEXT,
    "positive": kind("a label", "string", "number", "boolean"),
    "cutoff": kind("a number or a column", "number", "string"),
    "average": choice("macro", "weighted", "micro", "samples", "hand_till"),
    "missing": choice("flag", "drop", "unranked"),
}
#: Keys of a gate that may stand at the top, as the default of all.
DEFAULTS = {
    "allow": NAMES,
    "confidence": kind(
        "a number between 0.5 and 1, such as 0.95",
        "number",
        exclusiveMinimum=0.5,
        exclusiveMaximum=1,
    ),
    "note": kind("text in quotes", "string"),
    "severity": choice("fail", "warn"),
    "skip_below": WHOLE,
    "sustained": kind(
        "true, false, or a number of windows from 3 to 1000",
        *("boolean", "integer"),
        minimum=3,
        maximum=1000,
    ),
}
#: These too, but only some rules read them.
COLUMNS = {"explain": NAMES, "across": NAMES}


def own_keys() -> dict[str, Any]:
    """The keys of a gate that are no options of its metric."""
    return {
        "metric": TEXT,
        "name": TEXT,
        "by": NAMES,
        "where": kind("a SQL condition in quotes", "string"),
        **{key: rule.schema for key, rule in RULES.items()},
        "must_detect": kind("a number above 0", "number", exclusiveMinimum=0),
        **DEFAULTS,
        **COLUMNS,
    }


def keys_of_gate(gate: Mapping[str, Any]) -> list[str]:
    """With the options of its metric."""
    metric = DEFINITIONS.get(str(gate.get("metric")))
    return [*own_keys(), *(metric.options if metric else ())]


def gate_schema() -> dict[str, Any]:
    option = kind(
        "a number, text, a list or a table", "number", "string", "boolean", "array", "object"
    )
    own = {name for definition in DEFINITIONS.values() for name in definition.own}
    options = dict.fromkeys(sorted(own - GATE_KEYS), option)
    gate = table("a [[gate]] table", {**own_keys(), **SHARED, **options})
    when = kind("a date, a time or the number of a step", "string", "integer")
    label = kind("a value", "string", "number", "boolean")
    ignore = {
        **dict.fromkeys(["window", "since", "until"], when),
        "group": kind('a table such as {depot = "north"}', "object", additionalProperties=label),
        "reason": kind("text in quotes", "string"),
    }
    name = kind('a name, or "" if there is only one', "string")
    forecasts = {
        "series": kind('names, or "" if there is only one', "string", "array", items=TEXT),
        "time": TEXT,
        "origin": name,
        "season": kind("a number of steps", "integer", minimum=1),
    }
    keys = {
        "version": {"description": str(GATE_VERSION), "const": GATE_VERSION},
        "actual": TEXT,
        "event": TEXT,
        "predicted": kind(
            "a column, a list of columns, or a table of class = column",
            *("string", "array", "object"),
            items=TEXT,
            properties={
                "quantiles": kind(
                    'a table such as {"0.1" = "lo", "0.9" = "hi"}, with its levels in quotes',
                    *("object", "string"),
                    additionalProperties=kind("a column, with its level in quotes", "string"),
                )
            },
            additionalProperties=TEXT,
        ),
        "reference": kind("a column, or a value of the column model", "string", "integer"),
        "by": NAMES,
        "id": NAMES,
        "per": NAMES,
        "per_weight": TEXT,
        **SHARED,
        "cluster": kind("a name, or false", "string", "boolean", **{"not": {"const": True}}),
        "weight_kind": choice("case", "frequency"),
        "seed": WHOLE,
        "time": TEXT,
        "date_format": TEXT,
        "every": TEXT,
        "label_delay": TEXT,
        "max_missing": kind(
            "a table such as {actual = 0.15, predicted = 0.0}",
            "object",
            additionalProperties=SHARE,
        ),
        **DEFAULTS,
        **COLUMNS,
        "min_rows": WHOLE,
        "false_alarm_rate": kind(
            "a share below 0.5, such as 0.003", "number", exclusiveMinimum=0, exclusiveMaximum=0.5
        ),
        "baseline_windows": kind("a number of windows from 7 on", "integer", minimum=7),
        "forecasts": table("a table", forecasts),
        "ignore": kind("[[ignore]] tables", "array", items=table("a table", ignore, "reason")),
        "gate": kind("one or more [[gate]] tables", "array", items=gate, minItems=1),
    }
    top = table("a table", keys, "gate")
    return {"$schema": DIALECT, "title": "polars-eval gate file", **top}
