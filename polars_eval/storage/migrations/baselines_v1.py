"""Reads a baseline of format version 1. Nothing here may change."""

from __future__ import annotations

from typing import Any

from polars_eval.core.errors import InputError
from polars_eval.core.json_schema import (
    AMOUNT,
    FIGURE,
    NAME,
    TEXT,
    WHOLE,
    choice,
    kind,
    many,
    need_valid,
    whole,
)
from polars_eval.storage.migrations.version1 import METRICS

_GROUP = {
    "group": many(NAME),
    "estimate": FIGURE,
    "standard_error": kind("a number of at least 0, or null", "number", "null", minimum=0),
    "n": WHOLE,
    "units": AMOUNT,
    "flags": many(TEXT),
}
_METRIC = {
    "metric": TEXT,
    "options": kind("a table", "object"),
    "groups": many(whole(_GROUP), minItems=1),
}
_SCHEMA = whole(
    {
        "format": {"description": '"polars-eval baseline"', "const": "polars-eval baseline"},
        "version": {"description": "1", "const": 1},
        "actual": TEXT,
        "by": many(TEXT),
        "cluster": NAME,
        "weight_kind": choice("case", "frequency"),
        "metrics": many(whole(_METRIC), minItems=1),
    }
)


def migrated(content: dict[str, Any], damaged: str) -> dict[str, Any]:
    """The same as version 2. It has no checksum, so only its form can be checked."""
    need_valid(content, _SCHEMA, f"{damaged}. Its content")
    first, *others = ([tuple(g["group"]) for g in m["groups"]] for m in content["metrics"])
    is_whole = len(set(first)) == len(first) and {len(key) for key in first} == {len(content["by"])}
    if not is_whole or any(keys != first for keys in others):
        raise InputError(f"{damaged}: its groups do not match. Restore it, or make it again.")
    sizes = [{"group": g["group"], "rows": [g["n"]]} for g in content["metrics"][0]["groups"]]
    metrics = [
        {
            **metric,
            "built_in": metric["metric"] in METRICS,
            "groups": [{**group, "rarest": None, "windows": None} for group in metric["groups"]],
            "segments": {},
        }
        for metric in content["metrics"]
    ]
    later: dict[str, Any] = {
        "per": [],
        "per_weight": None,
        "time": None,
        "every": None,
        "time_zone": None,
        "drift": [],
    }
    return content | later | {"version": 2, "groups": sizes, "metrics": metrics}
