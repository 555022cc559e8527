"""What a model scored when it was accepted, and how far that could have been luck."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError, counted, describe_group, listing, quote
from polars_eval.core.files import IntoPath, need_version, write_text
from polars_eval.core.progress import Progress
from polars_eval.formulas import reserved
from polars_eval.gates import formats
from polars_eval.gates.readings import GroupEstimate, Key, Readings
from polars_eval.gates.spec import WORSENING, Spec
from polars_eval.guards.report import announce

MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class BaselineEntry:
    """One metric in one group."""

    estimate: float | None
    standard_error: float | None
    n: int
    #: The number of things sampled: rows, clusters, or the cases that weights count.
    units: float
    flags: Sequence[str]

    @classmethod
    def of(cls, reading: GroupEstimate, *, noisy: bool = True) -> BaselineEntry:
        flags = list(reading.findings)
        if reading.estimate is None or not noisy:
            return cls(reading.estimate, None, reading.n, reading.n, flags)
        noise = reading.noise
        return cls(reading.estimate, noise.error, reading.n, noise.units, [*flags, *noise.flags])


class Baseline:
    """The estimate and standard error of each gated metric in each group. It holds no rows.

    `df.eval.baseline(spec)` makes one, and `pe.load_baseline(path)` reads one back.
    """

    __module__ = "polars_eval"

    def __init__(self, content: Mapping[str, Any]) -> None:
        self._content = content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Baseline) and self._content == other._content

    def __repr__(self) -> str:
        metrics = self._content["metrics"]
        names = ", ".join(each["metric"] for each in metrics)
        return f"<Baseline of {names} in {counted(len(metrics[0]['groups']), 'group')}>"

    def save(self, path: IntoPath) -> None:
        """Writes it as JSON. A job that is killed meanwhile leaves the old file whole."""
        write_text(path, json.dumps(self._content, indent=1, ensure_ascii=False) + "\n")

    @property
    def table(self) -> pl.DataFrame:
        """The groups as text, `metric`, `estimate`, `standard_error` and `n`."""
        figures = {"estimate": pl.Float64, "standard_error": pl.Float64, "n": pl.Int64}
        rows = [
            (*group["group"], each["metric"], *(group[name] for name in figures))
            for each in self._content["metrics"]
            for group in each["groups"]
        ]
        schema = {**dict.fromkeys([*self._content["by"], "metric"], pl.String), **figures}
        return pl.DataFrame(rows, schema, orient="row")


@dataclass(frozen=True)
class BaselineRecord:
    """What a `Baseline` holds, for the gates to read."""

    content: Mapping[str, Any]

    @property
    def groups(self) -> list[Key]:
        return [tuple(group["group"]) for group in self.content["metrics"][0]["groups"]]

    def entries(self, spec: Spec, by: Sequence[str]) -> dict[int, dict[Key, BaselineEntry]]:
        """By the place of each metric whose worsening is gated."""
        again = "Make the baseline again with this gate file."
        for key, ours in _sampling(spec, by).items():
            if self.content[key] != ours:
                raise InputError(
                    f"The baseline was made with {key} = {quote(self.content[key])}, and the "
                    f"gates have {quote(ours)}. {again}"
                )
        entries = {}
        for place, metric in enumerate(spec.metrics):
            which = (metric.definition.name, metric.definition.built_in)
            same = [m for m in self.content["metrics"] if (m["metric"], m["built_in"]) == which]
            found = next((m for m in same if m["options"] == metric.settings), None)
            if not any(gate.metric == place and gate.rule in WORSENING for gate in spec.gates):
                continue
            if found is None:
                others = listing(json.dumps(each["options"]) for each in same).replace('\\"', "")
                has = f"only with the options {others}" if same else "not at all"
                if not same and any(m["metric"] == which[0] for m in self.content["metrics"]):
                    has = "only as your own" if which[1] else "only as the built-in one"
                    again = "Define your own metric first, or make the baseline again."
                raise InputError(
                    f"The gates need {metric.describe()}, and the baseline has "
                    f"{metric.definition.name} {has}. {again}"
                )
            entries[place] = {
                tuple(group["group"]): BaselineEntry(
                    **{k: v for k, v in group.items() if k != "group"}
                )
                for group in found["groups"]
            }
        return entries


def record_of(baseline: Baseline) -> BaselineRecord:
    return BaselineRecord(baseline._content)  # noqa: SLF001


def _sampling(spec: Spec, by: Sequence[str]) -> dict[str, Any]:
    # `predicted` may differ, so that a new model can be held to the old one's baseline.
    return {
        "actual": spec.actual,
        "by": list(by),
        "per": list(spec.per),
        "per_weight": spec.per_weight,
        "cluster": spec.cluster,
        "weight_kind": spec.weight_kind,
    }


def _complain(spec: Spec, readings: Readings) -> None:
    """Refuses a baseline against which every night would fail, and warns of other flags."""
    names = readings.groups.columns
    paragraphs: dict[str, None] = {}
    for gate in spec.gates:
        for key, each in readings.of_group.items():
            reading = each[gate.metric]
            where = f" for {describe_group(dict(zip(names, key, strict=True)))}" if key else ""
            for flag, message in reading.findings.items():
                state = "null" if reading.estimate is None else "flagged"
                text = f"{spec.metrics[gate.metric].name} is {state}{where} ({flag}): {message}"
                if state == "null" and gate.rule in WORSENING and gate.severity == "fail":
                    raise InputError(f"This is no baseline to gate against. {text}")
                if flag not in gate.allow:
                    paragraphs[text] = None
    announce(list(paragraphs), "warn")


def make_baseline(spec: Spec, readings: Readings, *, only_gated: bool = False) -> Baseline:
    """`only_gated` measures the noise of no metric but those whose worsening is gated."""
    if not any(reading.n for each in readings.of_group.values() for reading in each):
        raise InputError("There are no rows to make a baseline from. Check the filters upstream.")
    _complain(spec, readings)
    metrics = []
    with Progress("Measuring", len(spec.metrics) * len(readings.of_group)) as progress:
        for place, metric in enumerate(spec.metrics):
            gated = any(gate.metric == place and gate.rule in WORSENING for gate in spec.gates)
            groups = []
            for key, each in readings.of_group.items():
                entry = BaselineEntry.of(each[place], noisy=gated or not only_gated)
                groups.append({"group": list(key), **asdict(entry)})
                progress.advance()
            which = {"metric": metric.definition.name, "built_in": metric.definition.built_in}
            metrics.append({**which, "options": metric.settings, "groups": groups})
    header = {"format": "polars-eval baseline", "version": formats.BASELINE_VERSION}
    return Baseline({**header, **_sampling(spec, readings.groups.columns), "metrics": metrics})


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
    need_version(f"The baseline {quote(str(path))}", version, formats.BASELINE_VERSION)
    where = f"{damaged}. Its content"
    formats.need_valid(content, formats.baseline_schema(1 if version == 1 else 2), where)
    if version == 1:
        metrics = [{**m, "built_in": m["metric"] in reserved.METRICS} for m in content["metrics"]]
        content |= {"version": formats.BASELINE_VERSION, "metrics": metrics}
        content |= {"per": [], "per_weight": None}
    groups = BaselineRecord(content).groups
    alike = all([tuple(g["group"]) for g in m["groups"]] == groups for m in content["metrics"])
    if not alike or any(len(key) != len(content["by"]) for key in groups):
        raise InputError(f"{damaged}: its groups do not match. Restore it, or make it again.")
    return Baseline(content)
