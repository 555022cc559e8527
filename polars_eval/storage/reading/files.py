"""Finds the files that a path, a glob or a folder stands for."""

from __future__ import annotations

import atexit
import glob
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list


@cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="polars-eval-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def spooled(stream: IO[bytes] | IO[str]) -> Path:
    """A stream as a file that can be scanned more than once. Text is written as UTF-8."""
    handle, name = tempfile.mkstemp(dir=_scratch())
    with open(handle, "wb") as file:
        while block := stream.read(1 << 20):
            file.write(block.encode() if isinstance(block, str) else block)
    return Path(name)


def local(name: str) -> Path:
    if name == "-":
        return spooled(sys.stdin.buffer)
    if Path(name).is_file():
        return Path(name)
    with open(name, "rb") as pipe:
        return spooled(pipe)


def is_delta(name: str) -> bool:
    return os.path.isdir(os.path.join(name, "_delta_log"))


def _within(folder: Path) -> list[str]:
    """All but hidden files and markers such as `_SUCCESS`."""

    def refuse(error: OSError) -> None:
        raise error

    if is_delta(str(folder)):
        return [str(folder)]
    found = []
    for root, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        found += [os.path.join(root, name) for name in names if name[0] not in "._"]
    return sorted(found)


@cache
def _table_around(folder: Path) -> tuple[str, Path] | None:
    """The kind and the root of the lake table, if any, that a folder is part of."""
    if (folder / "_delta_log").is_dir():
        return "Delta", folder
    if any((folder / "metadata").glob("*.metadata.json")):
        return "Iceberg", folder
    return None if folder.parent == folder else _table_around(folder.parent)


def _need_no_table(names: Sequence[str]) -> None:
    """A lake table keeps the files that it has deleted, and only its log says which they are."""
    _table_around.cache_clear()
    for name in names:
        if table := _table_around(Path(os.path.abspath(name)).parent):
            kind, root = table
            fix = "Give that folder itself." if kind == "Delta" else "Read it with pl.scan_iceberg."
            raise InputError(
                f"{quote(name)} is part of the {kind} table {quote(str(root))}, whose files may "
                f"hold deleted rows. {fix}"
            )


@cache
def _committed(folder: Path) -> set[str] | None:
    """In the folder of a Spark stream: the names of the files that its log lists."""
    if not (log := folder / "_spark_metadata").is_dir():
        return _committed(folder.parent) if "=" in folder.name else None
    batches = (each for each in log.iterdir() if each.name.removesuffix(".compact").isdigit())
    lines = (line for each in batches for line in each.read_text("utf-8").splitlines()[1:])
    return {unquote(json.loads(line)["path"]).rsplit("/", 1)[-1] for line in lines}


def _is_committed(name: str) -> bool:
    """A task that dies leaves its file behind, and the next try writes the same rows."""
    path = Path(os.path.abspath(name))
    names = _committed(path.parent)
    return names is None or path.name in names


def list_files(given: IntoPath | Sequence[IntoPath]) -> list[str]:
    files: dict[str, str] = {}
    _committed.cache_clear()
    for name in (os.fspath(each) for each in as_list(given)):
        # A name such as "scores [1].csv" is itself before it is a pattern.
        literal = name == "-" or os.path.exists(name)
        matches = [name] if literal else sorted(glob.glob(name, recursive=True))
        found = [
            f for each in matches for f in (_within(Path(each)) if os.path.isdir(each) else [each])
        ]
        if not found:
            raise InputError(f"There is no file at {quote(name)}. Check the path.")
        if found != [name] or len(as_list(given)) > 1:
            _need_no_table(found)
            found = list(filter(_is_committed, found))
        files |= {os.path.abspath(file): file for file in found}
    if not files:
        raise InputError("There are no files to read. Name at least one.")
    return list(files.values())


def partitions(name: str) -> dict[str, str | None]:
    """The values that folders named `column=value` give to every row of a file."""
    pairs = (part.split("=", 1) for part in Path(name).absolute().parent.parts if "=" in part)
    return {k: None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
