"""The parts of our JSON schemas, whose descriptions word the error for a file that breaks one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from polars_eval.core.errors import InputError, quote, suggest

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def kind(description: str, *types: str, **more: Any) -> dict[str, Any]:
    return {
        "description": description,
        "type": types[0] if len(types) == 1 else list(types),
        **more,
    }


def choice(*choices: str) -> dict[str, Any]:
    return {"description": f"one of {', '.join(map(quote, choices))}", "enum": list(choices)}


def table(description: str, keys: dict[str, Any], *required: str) -> dict[str, Any]:
    closed = {"required": list(required), "additionalProperties": False}
    return kind(description, "object", properties=keys, **closed)


TEXT = kind("text in quotes", "string")
NUMBER = kind("a number, without quotes", "number")
AMOUNT = kind("a number of at least 0", "number", minimum=0)
WHOLE = kind("a whole number of at least 0", "integer", minimum=0)
SWITCH = kind("true or false, without quotes", "boolean")
SHARE = kind("a share from 0 to 1, such as 0.15", "number", minimum=0, maximum=1)
NAMES = kind("a name or a list of names", "string", "array", items=TEXT)

FIGURE = kind("a number or null", "number", "null")
NAME = kind("text or null", "string", "null")


def whole(keys: dict[str, Any]) -> dict[str, Any]:
    """A table that must have all its keys."""
    return table("a table", keys, *keys)


def many(items: dict[str, Any], **more: Any) -> dict[str, Any]:
    return kind("a list", "array", items=items, **more)


def need_valid(
    content: Any,
    schema: Mapping[str, Any],
    where: str,
    keys_of_gate: Callable[[Mapping[str, Any]], Collection[str]] | None = None,
) -> None:
    """`keys_of_gate` gives the keys that a [[gate]] takes, which do not belong at the top."""
    import jsonschema

    errors = jsonschema.Draft202012Validator(schema).iter_errors(content)
    # A misspelt key is also a missing one, and the spelling is the better clue.
    error = min(errors, key=lambda e: e.validator != "additionalProperties", default=None)
    if error is None:
        return
    steps = [f"{step + 1}" if isinstance(step, int) else quote(step) for step in error.path]
    place = (
        " ".join(steps)
        .replace('"gate" ', "gate ")
        .replace('"ignore" ', "ignore ")
        .replace(' "', ', "')
    )
    inside = f"{where}, {place}" if place else where
    part: Any = error.schema
    found: Any = error.instance
    if error.validator == "additionalProperties":
        key = next(key for key in found if key not in part["properties"])
        is_gate = len(error.path) == 2 and error.path[0] == "gate"
        hint = suggest(key, keys_of_gate(found) if is_gate and keys_of_gate else part["properties"])
        if key in schema["properties"]:
            hint = "It belongs at the top, before the first [[gate]]."
        elif not place and keys_of_gate and key in keys_of_gate({}):
            hint = "It belongs under a [[gate]]."
        raise InputError(f"{inside} has the unknown key {quote(key)}. {hint}")
    if error.validator == "required":
        key = next(key for key in part["required"] if key not in found)
        raise InputError(f"{inside} lacks the key {quote(key)}. Add it.")
    shown = "a table" if isinstance(found, dict) else quote(found)[:80]
    raise InputError(f"{inside} must be {part['description']}, not {shown}.")
