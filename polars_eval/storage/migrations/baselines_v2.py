"""Reads a baseline of format version 2. Nothing here may change."""

from __future__ import annotations

from typing import Any


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The same as version 3. No unit was looked for, so none was found."""

    def with_null(entries: list[dict[str, Any]], key: str) -> list[dict[str, Any]]:
        return [{**each, "groups": [{**g, key: None} for g in each["groups"]]} for each in entries]

    metrics, drift = with_null(content["metrics"], "shared"), with_null(content["drift"], "days")
    return content | {"version": 3, "metrics": metrics, "drift": drift}
