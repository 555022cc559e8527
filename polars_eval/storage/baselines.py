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
from polars_eval.storage.summaries.state import OPTIONAL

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

    @property
    def _scopes(self) -> list[Mapping[str, Any]]:
        """Those that a gate asked for."""
        others = (each for each in self._content["scopes"] if not each["name"].startswith(OPTIONAL))
        return [self._content, *others]

    def __repr__(self) -> str:
        content, groups = self._content, self._content["groups"]
        names = [each["metric"] for scope in self._scopes for each in scope["metrics"]]
        names += [f"drift of {each['column']}" for own in self._scopes for each in own["drift"]]
        names += [f"follows {each['column']}" for own in self._scopes for each in own["follows"]]
        windows = f" and {counted(len(groups[0]['rows']), 'window')}" if content["time"] else ""
        held = ", ".join(dict.fromkeys(names)) or "rows"
        return f"<Baseline of {held} in {counted(len(groups), 'group')}{windows}>"

    def save(self, path: IntoPath) -> None:
        """Writes it as JSON. A job that is killed meanwhile leaves the old file whole."""
        content = {**self._content, "sha256": digest(self._content)}
        text = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
        if (size := len(text.encode())) > MOST_BYTES:
            raise InputError(
                f"This baseline takes {size >> 20:,} MB, and a file may have {MOST_BYTES >> 20}. "
                "Make it from fewer groups, windows or metrics."
            )
        write_text(path, text)

    @property
    def table(self) -> pl.DataFrame:
        """The groups as text, `metric`, `estimate`, `standard_error` and `n`, over all windows.

        If a gate has a `where`, that follows the groups.
        """
        figures = {"estimate": pl.Float64, "standard_error": pl.Float64, "n": pl.Int64}
        by = list(dict.fromkeys(name for scope in self._scopes for name in scope["by"]))
        rows = [
            (
                *map(dict(zip(scope["by"], group["group"], strict=True)).get, by),
                *(scope.get("where"), each["metric"]),
                *(group["estimate"], _standard_error(group), group["n"]),
            )
            for scope in self._scopes
            for each in scope["metrics"]
            for group in each["groups"]
        ]
        names = [*free_names(by, ["where", "metric", *figures]), "where", "metric"]
        table = pl.DataFrame(rows, {**dict.fromkeys(names, pl.String), **figures}, orient="row")
        return table if table["where"].count() else table.drop("where")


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
        "formula": kind("a table, or null", "object", "null"),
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
        "rare": whole({"dealt": WHOLE, "seen": many(WHOLE), "upto": WHOLE, "design_effect": WHOLE})
        | kind("a table, or null", "object", "null"),
    }
    means = {name: binned[name] for name in ("group", "bins", "rare", "windows")}
    means["means"] = many(FIGURE)
    precision = choice("digits", "single", "double")
    drift = {"column": TEXT, "ordered": SWITCH, "precision": precision, "spread": AMOUNT}
    score = {"variety": AMOUNT, "marks": kind("a list, or null", "array", "null")}
    profile = {"group": many(NAME), "unpaired": FIGURE, "unpaired_share": FIGURE, "repeats": SWITCH}
    scope = {
        "by": many(TEXT),
        "groups": many(whole({"group": many(NAME), "rows": many(WHOLE)})),
        "metrics": many(whole(metric)),
        "profiles": many(whole({**profile, "scores": many(whole(score))})),
        "drift": many(whole({**drift, "groups": many(whole(binned))})),
        "follows": many(whole({"column": TEXT, "ordered": SWITCH, "groups": many(whole(means))})),
    }
    keys = {
        "format": {"description": '"polars-eval baseline"', "const": "polars-eval baseline"},
        "version": {"description": str(BASELINE_VERSION), "const": BASELINE_VERSION},
        "actual": NAME,
        "cluster": NAME,
        "weight_kind": choice("case", "frequency"),
        **dict.fromkeys(["per_weight", "time", "every", "time_zone"], NAME),
        "per": many(TEXT),
        "starts": kind("a list of steps or of microseconds, or null", "array", "null"),
        "labelled": WHOLE,
        "left_out": many(TEXT),
        **scope,
        "scopes": many(whole({"name": TEXT, "where": NAME, **scope})),
        "sha256": TEXT,
    }
    return {"$schema": DIALECT, "title": "polars-eval baseline", **whole(keys)}
