"""Writing what users keep, and checking the version of what they kept."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, quote

IntoPath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: IntoPath, write: Callable[[Path], object]) -> None:
    """A job that is killed meanwhile leaves the old file whole."""
    target = Path(path).resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise InputError(f"Cannot write {quote(str(path))}. Name a file in a folder that exists.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        write(draft)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: IntoPath, text: str) -> None:
    write_atomically(path, lambda draft: draft.write_text(text, encoding="utf-8", newline="\n"))


def need_apart(output: IntoPath, inputs: Iterable[IntoPath]) -> None:
    if os.path.exists(output) and any(
        os.path.exists(i) and os.path.samefile(i, output) for i in inputs
    ):
        raise InputError(f"{quote(str(output))} is an input, and would be lost. Write elsewhere.")


def need_own_kind(output: IntoPath, start: bytes, what: str) -> None:
    """An option whose value was left out takes the first input for its own."""
    if os.path.isfile(output):
        with open(output, "rb") as file:
            head = file.read(300)
        if head.strip() and start not in head.lower():
            raise InputError(
                f"{quote(str(output))} is no {what}, and would be lost. Write elsewhere, or delete "
                "it first."
            )


def need_version(what: str, version: object, newest: int) -> None:
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{what} has format version {version}, which is newer than this polars-eval reads "
            f"({newest}). Upgrade polars-eval."
        )


def as_json(content: Any) -> str:
    return json.dumps(content, indent=1, default=str)


def records(table: pl.DataFrame) -> list[dict[str, Any]]:
    """JSON has no infinity."""
    return table.with_columns(
        pl.when(pl.selectors.float().is_finite()).then(pl.selectors.float())
    ).to_dicts()
