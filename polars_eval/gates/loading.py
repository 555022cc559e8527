"""Reads a gate file."""

from __future__ import annotations

import hashlib
import json
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from polars_eval.core.columns import ModelColumns
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.distributions import quantiles, samples
from polars_eval.core.errors import InputError, listing, need_number, quote
from polars_eval.core.files import IntoPath, need_version
from polars_eval.core.json_schema import need_valid
from polars_eval.core.source import as_list
from polars_eval.gates import formats
from polars_eval.gates.spec import GAPS, WORSENING, Gate, IntoSpec, Spec
from polars_eval.gates.windows import Clock
from polars_eval.metrics.catalog import find, spec_of
from polars_eval.metrics.formulas.definition import Definition, MetricSpec
from polars_eval.scoring.guards import allowed
from polars_eval.storage.migrations.version1 import GATE_KEYS

MOST_BYTES = 1 << 20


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
    if isinstance(value, ModelColumns):
        return {value.form: value.columns["draws"] if value.form == "samples" else value.columns}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(
        f"A gate holds only text, numbers and lists, not {type(value).__name__}. "
        'Write a duration as "7d"; compute an expression first, and give its column\'s name.'
    )


def _split(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A gate's own keys, and its metric's options. Only the first keys win over a user's option."""
    theirs = set(find(table["metric"]).own) - GATE_KEYS if "metric" in table else set()
    own = {key: value for key, value in table.items() if key in formats.OWN and key not in theirs}
    return own, {key: value for key, value in table.items() if key not in own}


def _place(chosen: MetricSpec, metrics: list[MetricSpec]) -> int:
    chosen = MetricSpec(chosen.definition, chosen.definition.name, chosen.options)
    index = [*(each.describe() for each in metrics), chosen.describe()].index(chosen.describe())
    if index == len(metrics):
        taken = any(each.name == chosen.name for each in metrics)
        metrics.append(spec_of(chosen, name=chosen.describe() + "'" * index if taken else None))
    return index


def _need_in_range(definition: Definition, rule: str, limit: float) -> None:
    low, high = definition.scale.range
    falls_to_zero = low >= 0 and definition.scale.best == high
    is_past = {
        "min": not low <= limit <= high,
        "max": not low <= limit <= high,
        "max_worsening": limit > high - low,
        "max_gap": limit > high - low,
        "max_relative_worsening": falls_to_zero and limit > 1,
    }
    if rule == "min_ratio" and low < 0:
        raise InputError(f"{definition.name} can be negative, so it has no ratio. Use max_gap.")
    if is_past.get(rule):
        raise InputError(
            f"{rule} is {limit:g}, but {definition.name} runs from {low:g} to {high:g}. "
            "Give a limit in that range: a fraction, not a percentage."
        )


def _rules(table: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, float | None]:
    rules = {rule: table[rule] for rule in formats.RULES if table.get(rule, False) is not False}
    if "must_detect" in table and not set(rules) & set(WORSENING):
        raise InputError("must_detect goes with max_worsening or max_relative_worsening. Add one.")
    if "across" in table and not set(rules) & set(GAPS):
        raise InputError("across goes with max_gap or min_ratio. Add one.")
    if "explain" in table and ("drift" in table or set(rules) <= {*GAPS, "min_rows"}):
        raise InputError("explain goes with a metric's limit or its worsening. Remove it.")
    if "drift" in table:
        if other := [
            *(k for k in ("metric", *formats.RULES) if k in table and k != "max"),
            *options,
        ]:
            raise InputError(f"drift takes only the limit max. Give {other[0]} a gate of its own.")
        if not table["drift"]:
            raise InputError("drift is empty. Name at least one column.")
        return {"drift": need_number("max", rules["max"], 0) if rules else None}
    if not rules:
        raise InputError(f"It has nothing to check. Add one of {', '.join(formats.RULES)}.")
    if "metric" not in table and (set(rules) != {"min_rows"} or options):
        raise InputError('It lacks the key "metric". Only min_rows and drift can do without.')
    if "must_detect" in table and set(rules) >= set(WORSENING):
        raise InputError("must_detect is in the units of one kind of worsening. Use two gates.")
    limits = {k: None if k == "beats_naive" else need_number(k, v) for k, v in rules.items()}
    if rules.get("min", -math.inf) > rules.get("max", math.inf):
        raise InputError("min is above max, so nothing could pass. Swap them.")
    for rule in rules if "metric" in table else ():
        _need_in_range(find(table["metric"]), rule, rules[rule])
    return limits


def _columns(rule: str, table: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`across` or `explain`, for the rules that read them."""
    key, fixed = "across" if rule in GAPS else "explain", [*as_list(top.get("by")), top.get("time")]
    given = dict.fromkeys(as_list(table.get(key, top.get(key))))
    names = tuple(name for name in given if name not in fixed)
    if key == "across" and not given:
        raise InputError(f'{rule} compares groups. Name their column, as in across = "sex".')
    if key == "across" and len(names) < len(given):
        raise InputError("A column of across is also time or in by. Give it one part.")
    return {} if rule == "min_rows" else {key: names}


def _gates(
    given: Mapping[str, Any], top: Mapping[str, Any], metrics: list[MetricSpec]
) -> list[Gate]:
    table, options = _split(given)
    limits, index, name = _rules(table, options), None, "rows"
    if "metric" in table:
        chosen = spec_of(table["metric"], **options)
        shared = {"missing": "drop"} if "max_missing" in top else {}
        name = chosen.describe() if options else table["metric"]
        chosen = chosen.with_shared(shared | {k: top[k] for k in formats.SHARED if k in top})
        index = _place(chosen.for_models(top.get("predicted")), metrics)
    if table.get("sustained") and not set(limits) & {*WORSENING, "drift"}:
        raise InputError("sustained goes with max_worsening, max_relative_worsening or drift.")
    settings: dict[str, Any] = {
        key: table.get(key, top.get(key)) for key in (*formats.DEFAULTS, "must_detect")
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    settings["allow"] = allowed([*as_list(top.get("allow")), *as_list(table.get("allow"))])
    # With windows, the file's confidence is there to make alarms rarer, and so tightens no limit.
    settings["demanded"] = (table if "time" in top else settings).get("confidence")
    if settings.get("sustained") and "time" not in top:
        raise InputError('sustained needs windows. Name the column of dates as "time", at the top.')
    if "drift" in limits:
        label = table.get("name", "drift")
        return [
            Gate(f"{label} of {column}", None, "drift", limits["drift"], column=column, **settings)
            for column in dict.fromkeys(as_list(table["drift"]))
        ]
    return [
        Gate(table.get("name", name), index, rule, limit, **settings, **_columns(rule, table, top))
        for rule, limit in limits.items()
    ]


def _need_numbers(table: Mapping[str, Any]) -> None:
    """NaN passes every bound of a JSON Schema, and then fails every comparison."""
    for key, value in table.items():
        if isinstance(value, dict):
            _need_numbers(value)
        elif any(each != each for each in as_list(value) if isinstance(each, float)):
            raise InputError(f"{key} must be a finite number, not nan.")


def _model(table: dict[str, Any]) -> Any:
    """A table of one key is a distribution, as classes come at least in pairs."""
    if isinstance(table.get("quantiles"), dict) and len(table) > 1:
        raise InputError("predicted has quantiles and something else. Keep one.")
    if list(table) == ["quantiles"]:
        return quantiles(table["quantiles"])
    return samples(table["samples"]) if list(table) == ["samples"] else table


def _clock(top: Mapping[str, Any]) -> Clock | None:
    if "time" in top:
        if top["time"] in as_list(top.get("by")):
            raise InputError(f"{quote(top['time'])} is both time and in by. Take it out of by.")
        return Clock(top["time"], top.get("every", "1d"), top.get("label_delay"))
    for key in {"every", "label_delay"} & set(top):
        raise InputError(f'{key} needs windows. Name the column of dates as "time".')
    return None


def _need_whole(top: Mapping[str, Any], metrics: Sequence[MetricSpec], where: str) -> None:
    for option in formats.SHARED:
        if option in top and not any(option in each.definition.options for each in metrics):
            raise InputError(f"{where} sets {option}, which none of its metrics takes. Remove it.")
    if "actual" not in top and any(each.definition.needs_labels for each in metrics):
        raise InputError(f'{where} lacks the key "actual". Add it.')
    if "predicted" not in top and metrics:
        raise InputError(f'{where} lacks the key "predicted". Add it.')
    if "max_missing" not in top:
        return
    if top.get("missing") == "flag" or not metrics:
        fix = 'Remove missing = "flag".' if metrics else "There are none: remove it, or add one."
        raise InputError(
            f"{where} sets max_missing, which drops the incomplete rows of its metrics. {fix}"
        )
    roles = ["actual", "predicted"]
    roles += [k for m in metrics for k, v in m.options.items() if m.definition.takes_column(k, v)]
    for role in top["max_missing"]:
        if role not in roles:
            raise InputError(
                f"{where}: max_missing has the key {quote(role)}. Its keys are the parts that "
                f"columns play, here {listing(dict.fromkeys(roles))}."
            )


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def load_spec(spec: IntoSpec | Spec) -> Spec:
    if isinstance(spec, Spec):
        return spec
    if isinstance(spec, Mapping):
        where, top = "The gate spec", json.loads(json.dumps(dict(spec), default=_plain))
    else:
        where, top = f"The gate file {quote(str(spec))}", _read(spec)
    need_version(where, top.get("version"), formats.GATE_VERSION)
    # Without its metric, a gate's options would pass for misspelt keys.
    for number, table in enumerate(top["gate"] if isinstance(top.get("gate"), list) else [], 1):
        if isinstance(table, dict) and isinstance(table.get("metric"), str):
            with _located(f"{where}, gate {number}"):
                find(table["metric"])
    need_valid(top, formats.gate_schema(), where, formats.OWN)
    settings = json.dumps(top, sort_keys=True, default=str).encode()
    origin = {"predicted": top.get("predicted"), "sha256": hashlib.sha256(settings).hexdigest()}
    origin["path"] = None if isinstance(spec, Mapping) else str(spec)
    with _located(where):
        _need_numbers(top)
        clock = _clock(top)
        if isinstance(top.get("predicted"), dict):
            top["predicted"] = _model(top["predicted"])
    metrics: list[MetricSpec] = []
    gates = []
    rows = [{"min_rows": top["min_rows"]}] if "min_rows" in top else []
    for number, table in enumerate([*top["gate"], *rows], 1):
        with _located(f"{where}, gate {number}"):
            _need_numbers(table)
            gates += _gates(table, top, metrics)
    if not metrics and not any(gate.column for gate in gates):
        raise InputError(f"{where} names no metric. Add a [[gate]] with one, or with drift.")
    if "across" in top and not any(gate.across for gate in gates):
        raise InputError(f"{where} sets across, and no gate has max_gap or min_ratio. Add one.")
    _need_whole(top, metrics, where)
    return Spec(
        top.get("actual"),
        top.get("predicted"),
        as_list(top.get("by")),
        metrics,
        gates,
        DesignSpec(
            **{k: top[k] for k in ("cluster", "per", "per_weight", "weight_kind") if k in top}
        ),
        int(top.get("seed", 0)),
        clock,
        top.get("max_missing"),
        origin,
    )
