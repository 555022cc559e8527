"""Reads a baseline of format version 2. Nothing here may change."""

from __future__ import annotations

from typing import Any

#: Rare categories were dealt into ten bins, and none counted as new.
_RARE = {"dealt": 10, "seen": [], "upto": 0, "design_effect": 1}


def _drift(record: dict[str, Any]) -> dict[str, Any]:
    def of_group(group: dict[str, Any]) -> dict[str, Any]:
        if record["ordered"]:
            return group | {"days": None, "rare": None}
        *counts, nulls = group["counts"]
        return group | {"days": None, "rare": _RARE, "counts": [*counts, 0, nulls]}

    return record | {
        "groups": [*map(of_group, record["groups"])],
        "precision": "digits",
        "spread": 0,
    }


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The same as version 3, without the figures that it did not keep."""
    metrics = [
        each | {"formula": None, "groups": [group | {"shared": None} for group in each["groups"]]}
        for each in content["metrics"]
    ]
    later: dict[str, Any] = {
        "starts": None,
        "labelled": 0,
        "left_out": [],
        "profiles": [],
        "follows": [],
        "scopes": [],
    }
    drift = [*map(_drift, content["drift"])]
    return content | later | {"version": 3, "metrics": metrics, "drift": drift}
