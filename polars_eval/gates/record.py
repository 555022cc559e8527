"""A baseline as it is stored, and as gates read it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.files import IntoPath, need_version, write_text
from polars_eval.gates import formats
from polars_eval.gates.history import Series
from polars_eval.gates.keys import Key
from polars_eval.gates.spec import Spec
from polars_eval.metrics.formulas import reserved
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import is_wide

MOST_BYTES = 256 << 20
_AGAIN = "Make the baseline again with this gate file."


@dataclass(frozen=True)
class BaselineEntry:
    """One metric in one group, over all its rows."""

    estimate: float | None
    standard_error: float | None
    n: int
    #: The number of things sampled: rows, clusters, or the cases that weights count.
    units: float
    flags: Sequence[str]
    #: The cases of the rarer of two classes.
    rarest: float | None = None
    windows: Series | None = None


def free_names(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """A group column that has the name of one of the result's gets a suffix."""
    found: list[str] = []
    for given in names:
        name = given
        while name in taken or (name != given and name in (*names, *found)):
            name += "_group"
        found.append(name)
    return found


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
            (*group["group"], each["metric"], *(group[name] for name in figures))
            for each in self._content["metrics"]
            for group in each["groups"]
        ]
        names = free_names(self._content["by"], ["metric", *figures])
        schema = {**dict.fromkeys([*names, "metric"], pl.String), **figures}
        return pl.DataFrame(rows, schema, orient="row")


def origin_of(baseline: Baseline) -> dict[str, Any]:
    return {"path": baseline._path, "sha256": digest(baseline._content)}  # noqa: SLF001


def sampling_of(spec: Spec) -> dict[str, Any]:
    # `predicted` may differ, so that a new model can be held to the old one's baseline.
    return {
        "actual": spec.actual,
        "by": [*spec.by, "model"] if spec.metrics and is_wide(spec.predicted) else list(spec.by),
        "per": list(spec.per),
        "per_weight": spec.per_weight,
        "cluster": spec.cluster,
        "weight_kind": spec.weight_kind,
        "time": spec.clock and spec.clock.time,
        "every": spec.clock and spec.clock.every,
    }


def _need_same(key: str, made: object, wanted: object) -> None:
    if made != wanted:
        raise InputError(
            f"The baseline was made with {key} = {quote(made)}, and the gates have "
            f"{quote(wanted)}. {_AGAIN}"
        )


@dataclass(frozen=True, eq=False)
class BaselineRecord:
    """What a `Baseline` holds, for the gates of one spec."""

    content: Mapping[str, Any]
    spec: Spec

    @classmethod
    def of(cls, baseline: Baseline, spec: Spec) -> BaselineRecord:
        """A baseline that does not fit is refused here."""
        record, ours = cls(baseline._content, spec), sampling_of(spec)  # noqa: SLF001
        for key in ours if spec.metrics else ("time", "every"):
            _need_same(key, record.content[key], ours[key])
        # Drift is that of the frame's own groups, whatever its models.
        if record.content["by"] != [*spec.by, "model"]:
            _need_same("by", record.content["by"], ours["by"])
        assert None not in (record.entries, record.drift, record.segments)
        return record

    def need_zone(self, zone: str | None) -> None:
        """Days that are cut at another hour are other windows."""
        made = self.content["time_zone"]
        if made and zone and made != zone:
            raise InputError(
                f"Column {quote(self.content['time'])}, given as time, is in the time zone "
                f"{quote(zone)}, and the baseline's was in {quote(made)}. Convert it with "
                f"dt.convert_time_zone({quote(made)}), or make the baseline again."
            )

    @cached_property
    def sizes(self) -> dict[Key, Sequence[int]]:
        """The rows of each group in each window."""
        width = len(self.content["by"] if self.spec.metrics else self.spec.by)
        return {tuple(group["group"][:width]): group["rows"] for group in self.content["groups"]}

    def _stored(self, metric: MetricSpec) -> Mapping[str, Any] | None:
        which, stored = metric.identity, self.content["metrics"]
        return next(
            (m for m in stored if (m["metric"], m["built_in"], m["options"]) == which), None
        )

    def _lacks(self, metric: MetricSpec) -> InputError:
        name, is_ours, again = metric.definition.name, metric.definition.built_in, _AGAIN
        named = [each for each in self.content["metrics"] if each["metric"] == name]
        same = [json.dumps(each["options"]) for each in named if each["built_in"] == is_ours]
        has = "only with the options " + listing(same).replace('\\"', "") if same else "not at all"
        if named and not same:
            has = "only as your own" if is_ours else "only as the built-in one"
            again = "Define your own metric first, or make the baseline again."
        return InputError(
            f"The gates need {metric.describe()}, and the baseline has {name} {has}. {again}"
        )

    @cached_property
    def entries(self) -> dict[int, dict[Key, BaselineEntry]]:
        """By the place of each metric that it has, as it must those whose worsening is gated."""
        entries = {}
        for place, metric in enumerate(self.spec.metrics):
            if stored := self._stored(metric):
                entries[place] = {
                    tuple(g["group"]): BaselineEntry(**{k: v for k, v in g.items() if k != "group"})
                    for g in stored["groups"]
                }
            is_whole = stored and not (self.spec.clock and stored["groups"][0]["windows"] is None)
            if self.spec.worsening_gates(place) and not is_whole:
                raise self._lacks(metric)
        return entries

    @cached_property
    def segments(self) -> dict[tuple[int, str], dict[Key, Mapping[str, Any]]]:
        """By the place of a metric and a column that explains it: each group's figures."""
        found = {}
        for place, metric in enumerate(self.spec.metrics):
            stored = (self._stored(metric) or {}).get("segments", {})
            for column in self.spec.explaining(place):
                if column not in stored:
                    raise InputError(
                        f"The baseline has no {metric.describe()} by {quote(column)}, which "
                        f"explain needs. {_AGAIN}"
                    )
                found[place, column] = {tuple(each["group"]): each for each in stored[column]}
        return found

    @cached_property
    def drift(self) -> dict[str, Mapping[str, Any]]:
        stored = {each["column"]: each for each in self.content["drift"]}
        for column in self.spec.drifting:
            if column not in stored:
                raise InputError(f"The baseline has no counts of {quote(column)}. {_AGAIN}")
        return stored


def digest(content: Mapping[str, Any]) -> str:
    """Of what it says, so that a tool may lay the file out otherwise."""
    plain = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _finite(text: str) -> float:
    if abs(number := float(text)) < float("inf"):
        return number
    raise ValueError(f"{text} is not a finite number")


def _from_version_1(content: dict[str, Any], damaged: str) -> dict[str, Any]:
    """It has no checksum, so only its form can be checked."""
    formats.need_valid(content, formats.baseline_schema(1), f"{damaged}. Its content")
    first, *others = ([tuple(g["group"]) for g in m["groups"]] for m in content["metrics"])
    is_whole = len(set(first)) == len(first) and {len(key) for key in first} == {len(content["by"])}
    if not is_whole or any(keys != first for keys in others):
        raise InputError(f"{damaged}: its groups do not match. Restore it, or make it again.")
    sizes = [{"group": g["group"], "rows": [g["n"]]} for g in content["metrics"][0]["groups"]]
    metrics = [
        {
            **metric,
            "built_in": metric["metric"] in reserved.METRICS,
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
    need_version(f"The baseline {quote(str(path))}", version, formats.BASELINE_VERSION)
    if version == 1:
        content = _from_version_1(content, damaged)
    elif version is None or content.pop("sha256", None) != digest(content):
        raise InputError(f"{damaged}: its checksum does not match. Restore it, or make it again.")
    baseline = Baseline(content)
    baseline._path = str(path)  # noqa: SLF001
    return baseline
