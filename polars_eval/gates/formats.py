"""The JSON Schemas of gate files and baselines. A `description` completes "... must be"."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from polars_eval.core.errors import InputError, quote, suggest
from polars_eval.metrics.catalog import DEFINITIONS
from polars_eval.metrics.formulas.reserved import GATE_KEYS

GATE_VERSION = 1
BASELINE_VERSION = 2
_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def _kind(description: str, *types: str, **more: Any) -> dict[str, Any]:
    return {
        "description": description,
        "type": types[0] if len(types) == 1 else list(types),
        **more,
    }


def _choice(*choices: str) -> dict[str, Any]:
    return {"description": f"one of {', '.join(map(quote, choices))}", "enum": list(choices)}


def _table(description: str, keys: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {"required": list(required), "additionalProperties": False}
    return _kind(description, "object", properties=keys, **closed)


_TEXT = _kind("text in quotes", "string")
_NUMBER = _kind("a number, without quotes", "number")
_AMOUNT = _kind("a number of at least 0", "number", minimum=0)
_WHOLE = _kind("a whole number of at least 0", "integer", minimum=0)
_SWITCH = _kind("true or false, without quotes", "boolean")
_SHARE = _kind("a share from 0 to 1, such as 0.15", "number", minimum=0, maximum=1)
_NAMES = _kind("a name or a list of names", "string", "array", items=_TEXT)

#: Options of metrics that may stand at the top, for every gate that takes them.
SHARED = {
    "weight": _TEXT,
    "positive": _kind("a label", "string", "number", "boolean"),
    "cutoff": _kind("a number or a column", "number", "string"),
    "average": _choice("macro", "weighted", "micro", "samples", "hand_till"),
    "missing": _choice("flag", "drop", "unranked"),
}
#: Keys of a gate that may stand at the top, as the default of all.
DEFAULTS = {
    "allow": _NAMES,
    "confidence": _kind(
        "a number between 0.5 and 1, such as 0.95",
        "number",
        exclusiveMinimum=0.5,
        exclusiveMaximum=1,
    ),
    "severity": _choice("fail", "warn"),
    "skip_below": _WHOLE,
    "sustained": _SWITCH,
}
#: These too, but only some rules read them.
COLUMNS = {"explain": _NAMES, "across": _NAMES}
RULES = {
    "min": _NUMBER,
    "max": _NUMBER,
    "max_worsening": _AMOUNT,
    "max_relative_worsening": _kind("a share of at least 0, such as 0.05", "number", minimum=0),
    "beats_naive": _SWITCH,
    "max_gap": _AMOUNT,
    "min_ratio": _kind("a ratio from 0 to 1, such as 0.8", "number", minimum=0, maximum=1),
    "min_rows": _WHOLE,
}
OWN = {
    "metric": _TEXT,
    "drift": _NAMES,
    "name": _TEXT,
    **RULES,
    "must_detect": _kind("a number above 0", "number", exclusiveMinimum=0),
    **DEFAULTS,
    **COLUMNS,
}


def gate_schema() -> dict[str, Any]:
    option = _kind(
        "a number, text, a list or a table", "number", "string", "boolean", "array", "object"
    )
    own = {name for definition in DEFINITIONS.values() for name in definition.own}
    options = dict.fromkeys(sorted(own - GATE_KEYS), option)
    gate = _table("a [[gate]] table", {**OWN, **SHARED, **options})
    keys = {
        "version": {"description": str(GATE_VERSION), "const": GATE_VERSION},
        "actual": _TEXT,
        "predicted": _kind(
            "a column, a list of columns, or a table of class = column",
            *("string", "array", "object"),
            items=_TEXT,
            properties={
                "quantiles": _kind(
                    'a table such as {"0.1" = "lo", "0.9" = "hi"}, with its levels in quotes',
                    *("object", "string"),
                    additionalProperties=_kind("a column, with its level in quotes", "string"),
                )
            },
            additionalProperties=_TEXT,
        ),
        "by": _NAMES,
        "per": _NAMES,
        "per_weight": _TEXT,
        **SHARED,
        "cluster": _TEXT,
        "weight_kind": _choice("case", "frequency"),
        "seed": _WHOLE,
        "time": _TEXT,
        "every": _TEXT,
        "label_delay": _TEXT,
        "max_missing": _kind(
            "a table such as {actual = 0.15, predicted = 0.0}",
            "object",
            additionalProperties=_SHARE,
        ),
        **DEFAULTS,
        **COLUMNS,
        "min_rows": RULES["min_rows"],
        "gate": _kind("one or more [[gate]] tables", "array", items=gate, minItems=1),
    }
    top = _table("a table", keys, "gate")
    return {"$schema": _DIALECT, "title": "polars-eval gate file", **top}


def baseline_schema(version: int = BASELINE_VERSION) -> dict[str, Any]:
    def whole(keys: dict[str, Any]) -> dict[str, Any]:
        return _table("a table", keys, *keys)

    def many(items: dict[str, Any], **more: Any) -> dict[str, Any]:
        return _kind("a list", "array", items=items, **more)

    name, figure = (
        _kind("text or null", "string", "null"),
        _kind("a number or null", "number", "null"),
    )
    group = {
        "group": many(name),
        "estimate": figure,
        "standard_error": _kind("a number of at least 0, or null", "number", "null", minimum=0),
        "n": _WHOLE,
        "units": _AMOUNT,
        "flags": many(_TEXT),
    }
    metric = {"metric": _TEXT, "options": _kind("a table", "object")}
    keys = {
        "format": {"description": '"polars-eval baseline"', "const": "polars-eval baseline"},
        "version": {"description": str(version), "const": version},
        "actual": _TEXT,
        "by": many(_TEXT),
        "cluster": name,
        "weight_kind": _choice("case", "frequency"),
        "metrics": many(whole({**metric, "groups": many(whole(group), minItems=1)}), minItems=1),
    }
    if version > 1:
        lists = _kind(
            "a table of lists, or null", "object", "null", additionalProperties=many(figure)
        )
        group |= {"rarest": figure, "windows": lists}
        figures = dict.fromkeys(["weight", "estimate", "error", "units"], many(figure))
        segments = many(whole({"group": many(name), "value": many(name), **figures}))
        metric |= {
            "built_in": _SWITCH,
            "groups": many(whole(group)),
            "segments": _kind("a table, by column", "object", additionalProperties=segments),
        }
        bins = _kind("a list of edges or of categories", "array")
        binned = {"group": many(name), "bins": bins, "counts": many(_WHOLE), "windows": lists}
        drift = {"column": _TEXT, "ordered": _SWITCH, "groups": many(whole(binned))}
        keys |= {
            **dict.fromkeys(["actual", "per_weight", "time", "every", "time_zone"], name),
            "per": keys["by"],
            "groups": many(whole({"group": many(name), "rows": many(_WHOLE)})),
            "metrics": many(whole(metric)),
            "drift": many(whole(drift)),
            "sha256": _TEXT,
        }
    return {"$schema": _DIALECT, "title": "polars-eval baseline", **whole(keys)}


def need_valid(content: Any, schema: Mapping[str, Any], where: str) -> None:
    import jsonschema

    errors = jsonschema.Draft202012Validator(schema).iter_errors(content)
    # A misspelt key is also a missing one, and the spelling is the better clue.
    error = min(errors, key=lambda e: e.validator != "additionalProperties", default=None)
    if error is None:
        return
    steps = [f"{step + 1}" if isinstance(step, int) else quote(step) for step in error.path]
    place = " ".join(steps).replace('"gate" ', "gate ").replace(' "', ', "')
    inside = f"{where}, {place}" if place else where
    part: Any = error.schema
    found: Any = error.instance
    if error.validator == "additionalProperties":
        key = next(key for key in found if key not in part["properties"])
        hint = suggest(key, part["properties"])
        if key in schema["properties"]:
            hint = "It belongs at the top, before the first [[gate]]."
        elif not place and key in OWN:
            hint = "It belongs under a [[gate]]."
        raise InputError(f"{inside} has the unknown key {quote(key)}. {hint}")
    if error.validator == "required":
        key = next(key for key in part["required"] if key not in found)
        raise InputError(f"{inside} lacks the key {quote(key)}. Add it.")
    shown = "a table" if isinstance(found, dict) else quote(found)[:80]
    raise InputError(f"{inside} must be {part['description']}, not {shown}.")
