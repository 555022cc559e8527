"""Reads a gate file."""

from __future__ import annotations

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from polars_eval.core.errors import InputError, need_number, quote
from polars_eval.core.files import IntoPath, need_version
from polars_eval.core.source import as_list
from polars_eval.core.types import WeightKind
from polars_eval.formulas.catalog import find, spec_of
from polars_eval.formulas.definition import MetricSpec
from polars_eval.gates import formats
from polars_eval.guards.report import allowed

IntoSpec: TypeAlias = IntoPath | Mapping[str, Any]
MOST_BYTES = 1 << 20
WORSENING = ("max_worsening", "max_relative_worsening")


@dataclass(frozen=True)
class Gate:
    """One rule of a `[[gate]]` table."""

    name: str
    #: The place of its metric among those of the spec.
    metric: int
    rule: str
    limit: float | None
    confidence: float | None = None
    must_detect: float | None = None
    allow: frozenset[str] = frozenset()
    severity: str = "fail"

    @property
    def is_bounded(self) -> bool:
        """Whether it holds the end of an interval against its limit."""
        return self.rule in ("min", "max") and self.confidence is not None

    @property
    def needs_noise(self) -> bool:
        return self.is_bounded or self.rule in (*WORSENING, "beats_naive")


@dataclass(frozen=True)
class Spec:
    actual: str | None
    predicted: Any
    by: Sequence[str]
    #: Without repeats, and under names that differ.
    metrics: Sequence[MetricSpec]
    gates: Sequence[Gate]
    cluster: str | None
    weight_kind: WeightKind
    seed: int
    per: Sequence[str]
    per_weight: str | None


def _read(path: IntoPath) -> dict[str, Any]:
    where = f"The gate file {quote(str(path))}"
    with Path(path).open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise InputError(f"{where} is over 1 MB. Check that it is the gate file, not the data.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8, as TOML must be. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{where} is not valid TOML: {error}. Text needs straight quotes, a number a decimal "
            "point, and each gate its own [[gate]] line."
        ) from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(
        f"A gate holds only text, numbers and lists, not {type(value).__name__}. "
        "Compute any expression first, and give its column's name."
    )


def _metric(table: Mapping[str, Any], top: Mapping[str, Any]) -> MetricSpec:
    own = {key: value for key, value in table.items() if key not in formats.OWN}
    chosen = spec_of(table["metric"], **own).with_shared(
        {k: top[k] for k in formats.SHARED if k in top}
    )
    return MetricSpec(chosen.definition, chosen.definition.name, chosen.options)


def _rules(table: Mapping[str, Any]) -> dict[str, float | None]:
    rules = {rule: table[rule] for rule in formats.RULES if table.get(rule, False) is not False}
    if not rules:
        raise InputError(f"It has nothing to check. Add one of {', '.join(formats.RULES)}.")
    if "metric" not in table and (set(rules) != {"min_rows"} or set(table) - set(formats.OWN)):
        raise InputError('It lacks the key "metric". Only min_rows can do without.')
    if "must_detect" in table and not set(rules) & set(WORSENING):
        raise InputError("must_detect goes with max_worsening or max_relative_worsening. Add one.")
    if "must_detect" in table and set(rules) >= set(WORSENING):
        raise InputError("must_detect is in the units of one kind of worsening. Use two gates.")
    limits = {k: None if k == "beats_naive" else need_number(k, v) for k, v in rules.items()}
    if rules.get("min", -float("inf")) > rules.get("max", float("inf")):
        raise InputError("min is above max, so nothing could pass. Swap them.")
    for rule in {"min", "max"} & set(rules):
        low, high = find(table["metric"]).range
        if not low <= rules[rule] <= high:
            raise InputError(
                f"{rule} is {rules[rule]:g}, but {table['metric']} runs from {low:g} to {high:g}. "
                "Give a limit in that range: a fraction, not a percentage."
            )
    return limits


def _gates(
    table: Mapping[str, Any], top: Mapping[str, Any], metrics: list[MetricSpec]
) -> list[Gate]:
    limits, place = _rules(table), 0
    if "metric" in table:
        chosen = _metric(table, top)
        known = [each.describe() for each in metrics]
        place = [*known, chosen.describe()].index(chosen.describe())
        if place == len(metrics):
            taken = any(each.name == chosen.name for each in metrics)
            metrics.append(spec_of(chosen, name=chosen.describe() + "'" * place if taken else None))
    own = {k: v for k, v in table.items() if k not in formats.OWN}
    default = spec_of(table["metric"], **own).describe() if own else table.get("metric", "rows")
    given = {key: table.get(key, top.get(key)) for key in ("confidence", "severity")}
    shared = {
        **{key: value for key, value in given.items() if value is not None},
        "must_detect": table.get("must_detect"),
        "allow": allowed([*as_list(top.get("allow")), *as_list(table.get("allow"))]),
    }
    return [Gate(table.get("name", default), place, *each, **shared) for each in limits.items()]


def load_spec(spec: IntoSpec | Spec) -> Spec:
    if isinstance(spec, Spec):
        return spec
    if isinstance(spec, Mapping):
        where, top = "The gate spec", json.loads(json.dumps(dict(spec), default=_plain))
    else:
        where, top = f"The gate file {quote(str(spec))}", _read(spec)
    need_version(where, top.get("version"), formats.GATE_VERSION)
    formats.need_valid(top, formats.gate_schema(), where)
    metrics: list[MetricSpec] = []
    gates = []
    rows = [{"min_rows": top["min_rows"]}] if "min_rows" in top else []
    for number, table in enumerate([*top["gate"], *rows], 1):
        try:
            gates += _gates(table, top, metrics)
        except InputError as error:
            raise InputError(f"{where}, gate {number}: {error}") from None
    if not metrics:
        raise InputError(f"{where} names no metric. Add a [[gate]] with one.")
    for option in formats.SHARED:
        if option in top and not any(option in each.definition.options for each in metrics):
            raise InputError(f"{where} sets {option}, which none of its metrics takes. Remove it.")
    if "actual" not in top and any(each.definition.family.reads_actual() for each in metrics):
        raise InputError(f'{where} lacks the key "actual". Add it.')
    return Spec(
        top.get("actual"),
        top["predicted"],
        as_list(top.get("by")),
        metrics,
        gates,
        top.get("cluster"),
        top.get("weight_kind", "case"),
        int(top.get("seed", 0)),
        as_list(top.get("per")),
        top.get("per_weight"),
    )
