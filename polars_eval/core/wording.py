"""Words an option in a message as its reader would write it: in Python, or on the command line."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

#: The options of each command that is running. It is global, as Polars calls us on its own threads.
_commands: list[Collection[str]] = []
_NAMED = "allow|average|by|cluster|complete|cutoff|missing|positive|task"
_PHRASES = {
    "{level column}": (
        "give predicted as pe.quantiles(column, level=...)",
        "pass --quantile-level with its name",
    ),
    "{class columns}": ("give predicted as {class: column}", "pass --probability CLASS=COLUMN"),
}


@contextmanager
def for_command(options: Collection[str]) -> Iterator[None]:
    """Meanwhile, messages speak of a command that has these options."""
    _commands.append(options)
    try:
        yield
    finally:
        _commands.pop()


def either(in_python: str, in_a_command: str) -> str:
    return in_a_command if _commands else in_python


def option(name: str, value: object = ...) -> str:
    """Such as `missing="drop"`, or `--missing drop`."""
    bare = "..." if value is ... else '""' if value is None else str(value)
    spelt = bare.lower() if isinstance(value, bool) else bare
    if _commands and name in _commands[-1]:
        return f"--{name.replace('_', '-')} {bare}"
    if _commands and "option" in _commands[-1]:
        return f"--option {name}={spelt}"
    return f"{name}={json.dumps(value) if isinstance(value, str) else value and bare}"


def worded(fix: str) -> str:
    """The fix of a rule, which was written before its reader was known, as "{missing=drop}"."""

    def filled(found: re.Match[str]) -> str:
        name, value = found.groups()
        if value == "True":
            return either(f"{name}=True", f"--{name}")
        if value == "False":
            return either(f"{name}=False", f"--no-{name}")
        return option(name, ... if value == "..." else float(value) if "." in value else value)

    for phrase, both in _PHRASES.items():
        fix = fix.replace(phrase, either(*both))
    return re.sub(rf"\{{({_NAMED})=(\w+|\.\.\.|\d\.\d)\}}", filled, fix)
