"""A baseline as it is stored: JSON with a checksum."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, counted, quote
from polars_eval.core.files import IntoPath, need_version, write_text
from polars_eval.core.json_schema import (
    AMOUNT,
    DIALECT,
    FIGURE,
    NAME,
    SWITCH,
    TEXT,
    WHOLE,
    choice,
    kind,
    many,
    whole,
)
from polars_eval.storage.migrations import baselines_v1, baselines_v2

BASELINE_VERSION = 3
MOST_BYTES = 256 << 20


def free_names(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """A group column that has the name of one of the result's gets a suffix."""
    found: list[str] = []
    for given in names:
        name = given
        while name in taken or (name != given and name in (*names, *found)):
            name += "_group"
        found.append(name)
    return found


def _standard_error(group: Mapping[str, Any]) -> float | None:
    """That of independent rows is stored apart from what a unit that was found adds."""
    error: float | None = group["standard_error"]
    return math.sqrt((error or 0) ** 2 + group["shared"]["variance"]) if group["shared"] else error


class Baseline:
    """What was normal for each gate and group when a model was accepted. It holds no rows.

    `df.eval.baseline(spec)` makes one, and `pe.load_baseline(path)` reads one back.
    """

    __module__ = "polars_eval"

    def __init__(self, content: Mapping[str, Any]) -> None:
        self._content = content
        self._path: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Baseline) and self._content == other._content

    def __repr__(self) -> str:
        content, groups = self._content, self._content["groups"]
        names = [each["metric"] for each in content["metrics"]]
        names += [f"drift of {each['column']}" for each in content["drift"]]
        windows = f" and {counted(len(groups[0]['rows']), 'window')}" if content["time"] else ""
        return f"<Baseline of {', '.join(names)} in {counted(len(groups), 'group')}{windows}>"

    def save(self, path: IntoPath) -> None:
        """Writes it as JSON. A job that is killed meanwhile leaves the old file whole."""
        content = {**self._content, "sha256": digest(self._content)}
        write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")

    @property
    def table(self) -> pl.DataFrame:
        """The groups as text, `metric`, `estimate`, `standard_error` and `n`, over all windows."""
        figures = {"estimate": pl.Float64, "standard_error": pl.Float64, "n": pl.Int64}
        rows = [
            (*group["group"], each["metric"], group["estimate"], _standard_error(group), group["n"])
            for each in self._content["metrics"]
            for group in each["groups"]
        ]
        names = free_names(self._content["by"], ["metric", *figures])
        schema = {**dict.fromkeys([*names, "metric"], pl.String), **figures}
        return pl.DataFrame(rows, schema, orient="row")


def origin_of(baseline: Baseline) -> dict[str, Any]:
    return {"path": baseline._path, "sha256": digest(baseline._content)}  # noqa: SLF001


def digest(content: Mapping[str, Any]) -> str:
    """Of what it says, so that a tool may lay the file out otherwise."""
    plain = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _finite(text: str) -> float:
    if abs(number := float(text)) < float("inf"):
        return number
    raise ValueError(f"{text} is not a finite number")


def load_baseline(path: IntoPath) -> Baseline:
    """Reads a file that `Baseline.save` wrote, with this release or an earlier one."""
    damaged = f"{quote(str(path))} is damaged, or is no baseline"
    if Path(path).stat().st_size > MOST_BYTES:
        raise InputError(f"{damaged}: it is over {MOST_BYTES >> 20} MB.")
    try:
        content = json.loads(Path(path).read_bytes(), parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{damaged}: {error}. Restore it, or make it again.") from None
    version = content.get("version") if isinstance(content, dict) else None
    need_version(f"The baseline {quote(str(path))}", version, BASELINE_VERSION)
    if version == 1:
        content = baselines_v1.migrated(content, damaged)
    elif version is None or content.pop("sha256", None) != digest(content):
        raise InputError(f"{damaged}: its checksum does not match. Restore it, or make it again.")
    baseline = Baseline(baselines_v2.migrated(content) if content["version"] == 2 else content)
    baseline._path = str(path)  # noqa: SLF001
    return baseline


def baseline_schema() -> dict[str, Any]:
    lists = kind("a table of lists, or null", "object", "null", additionalProperties=many(FIGURE))
    shared = {"unit": TEXT, "variance": AMOUNT, "df": AMOUNT, "days": FIGURE, "apart": AMOUNT}
    days = whole({"unit": TEXT, "counts": many(many(WHOLE))}) | kind(
        "a table, or null", "object", "null"
    )
    group = {
        "group": many(NAME),
        "estimate": FIGURE,
        "standard_error": kind("a number of at least 0, or null", "number", "null", minimum=0),
        "n": WHOLE,
        "units": AMOUNT,
        "flags": many(TEXT),
        "rarest": FIGURE,
        "windows": lists,
        "shared": whole(shared) | kind("a table, or null", "object", "null"),
    }
    figures = dict.fromkeys(["weight", "estimate", "error", "units"], many(FIGURE))
    segments = many(whole({"group": many(NAME), "value": many(NAME), **figures}))
    metric = {
        "metric": TEXT,
        "options": kind("a table", "object"),
        "built_in": SWITCH,
        "groups": many(whole(group)),
        "segments": kind("a table, by column", "object", additionalProperties=segments),
    }
    bins = kind("a list of edges or of categories", "array")
    binned = {
        "group": many(NAME),
        "bins": bins,
        "counts": many(WHOLE),
        "windows": lists,
        "days": days,
    }
    keys = {
        "format": {"description": '"polars-eval baseline"', "const": "polars-eval baseline"},
        "version": {"description": str(BASELINE_VERSION), "const": BASELINE_VERSION},
        "actual": NAME,
        "by": many(TEXT),
        "cluster": NAME,
        "weight_kind": choice("case", "frequency"),
        "metrics": many(whole(metric)),
        **dict.fromkeys(["per_weight", "time", "every", "time_zone"], NAME),
        "per": many(TEXT),
        "groups": many(whole({"group": many(NAME), "rows": many(WHOLE)})),
        "drift": many(whole({"column": TEXT, "ordered": SWITCH, "groups": many(whole(binned))})),
        "sha256": TEXT,
    }
    return {"$schema": DIALECT, "title": "polars-eval baseline", **whole(keys)}
