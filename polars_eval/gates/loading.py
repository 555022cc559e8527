"""Reads a gate file."""

from __future__ import annotations

import datetime
import hashlib
import json
import math
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.columns import ModelColumns, is_elementwise
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.distributions import quantiles, samples
from polars_eval.core.errors import InputError, listing, need_number, quote
from polars_eval.core.files import IntoPath, need_version
from polars_eval.core.json_schema import need_valid
from polars_eval.core.source import as_list
from polars_eval.gates import formats
from polars_eval.gates.forecasts import PER, ForecastSpec
from polars_eval.gates.ignoring import Ignore
from polars_eval.gates.outcome import EXCUSABLE
from polars_eval.gates.rivals import Rivals
from polars_eval.gates.rules import PAIRED, RULES
from polars_eval.gates.spec import RANKING, Gate, IntoSpec, Spec
from polars_eval.gates.windows import Clock
from polars_eval.metrics.catalog import built_in, find, spec_of
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.guards import allowed
from polars_eval.storage.migrations.version1 import GATE_KEYS

MOST_BYTES = 1 << 20
#: The windows that `sustained = true` reads.
SUSTAINED = 28
#: The rules that name columns in place of a metric, and the limits that each takes.
_OF_COLUMNS = {"drift": ("max", "max_worsening"), "follows": ("max_worsening",)}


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
    if isinstance(value, datetime.date):
        return value.isoformat()
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(
        f"A gate holds only text, numbers and lists, not {type(value).__name__}. "
        'Write a duration as "7d"; compute an expression first, and give its column\'s name.'
    )


def _split(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A gate's own keys, and its metric's options. Only the first keys win over a user's option."""
    theirs = set(find(table["metric"]).own) - GATE_KEYS if "metric" in table else set()
    ours = formats.own_keys().keys() - theirs
    own = {key: value for key, value in table.items() if key in ours}
    return own, {key: value for key, value in table.items() if key not in own}


def _place(chosen: MetricSpec, metrics: list[MetricSpec]) -> int:
    chosen = MetricSpec(chosen.definition, chosen.definition.name, chosen.options)
    index = [*(each.describe() for each in metrics), chosen.describe()].index(chosen.describe())
    if index == len(metrics):
        taken = any(each.name == chosen.name for each in metrics)
        metrics.append(spec_of(chosen, name=chosen.describe() + "'" * index if taken else None))
    return index


def _rules(table: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, float | None]:
    """The limit of each rule that a table asks for."""
    rules = {rule: table[rule] for rule in RULES if table.get(rule, False) is not False}
    if of_columns := next((rule for rule in _OF_COLUMNS if rule in rules), None):
        limits = _OF_COLUMNS[of_columns]
        others = (key for key in ("metric", *rules, *options) if key in {**table, **options})
        for other in (key for key in others if key not in (of_columns, *limits)):
            raise InputError(
                f"{of_columns} takes only the limit {' or '.join(limits)}. "
                f"Give {other} a gate of its own."
            )
        if not table[of_columns]:
            raise InputError(f"{of_columns} is empty. Name at least one column.")
        rules = {of_columns: need_number("max", rules["max"], 0) if "max" in rules else None}
    for key in ("must_detect", "across", "explain", "sustained"):
        if table.get(key) and not any(key in RULES[rule].takes for rule in rules):
            partners = [rule for rule, kind in RULES.items() if key in kind.takes]
            raise InputError(f"{key} goes with {' or '.join(partners)}. Add one, or remove it.")
    if of_columns:
        return rules
    if not rules:
        raise InputError(f"It has nothing to check. Add one of {', '.join(RULES)}.")
    if "metric" not in table and (options or any(RULES[rule].needs_metric for rule in rules)):
        alone = ", ".join(rule for rule, kind in RULES.items() if not kind.needs_metric)
        raise InputError(f'It lacks the key "metric". Only {alone} can do without.')
    if "must_detect" in table and sum("must_detect" in RULES[rule].takes for rule in rules) > 1:
        raise InputError("must_detect is in the units of one kind of worsening. Use two gates.")
    if rules.get("min", -math.inf) > rules.get("max", math.inf):
        raise InputError("min is above max, so nothing could pass. Swap them.")
    definition = find(table["metric"]) if "metric" in table else None
    return {rule: RULES[rule].limit_of(value, definition) for rule, value in rules.items()}


def _columns(rule: str, table: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """`across` and `explain`, for the rules that read them."""
    fixed, found = [*as_list(table.get("by", top.get("by"))), top.get("time")], {}
    for key in (key for key in formats.COLUMNS if key in RULES[rule].takes):
        given = dict.fromkeys(as_list(table.get(key, top.get(key))))
        found[key] = tuple(name for name in given if name not in fixed)
        if key == "across" and not given:
            raise InputError(f'{rule} compares groups. Name their column, as in across = "sex".')
        if key == "across" and len(found[key]) < len(given):
            raise InputError("A column of across is also time or in by. Give it one part.")
    return found


def _allowed(names: Sequence[str]) -> frozenset[str]:
    return frozenset(allowed([name for name in names if name not in EXCUSABLE])).union(names)


def _settings(table: Mapping[str, Any], top: Mapping[str, Any], *, is_test: bool) -> dict[str, Any]:
    """What a gate has of its own, or else from the top."""
    keys = (*formats.DEFAULTS, "must_detect")
    found = {key: table.get(key, top.get(key)) for key in keys if key in table or key in top}
    found["allow"] = _allowed([*as_list(top.get("allow")), *as_list(table.get("allow"))])
    # With windows, the file's confidence is there to make alarms rarer, and so tightens no limit.
    found["demanded"] = (table if "time" in top else found).get("confidence")
    if "false_alarm_rate" in top:
        if "confidence" in top or ("confidence" in table and is_test):
            raise InputError("confidence and false_alarm_rate both set the false alarms. Keep one.")
        found["confidence"] = 1 - top["false_alarm_rate"]
    runs = found.get("sustained", 0)
    return found | {"sustained": SUSTAINED if runs is True else int(runs)}


def _gates(
    given: Mapping[str, Any],
    top: Mapping[str, Any],
    metrics: list[MetricSpec],
    forecasts: ForecastSpec | None,
) -> Iterator[Gate]:
    table, options = _split(given)
    limits, index, name = _rules(table, options), None, "rows"
    if "metric" in table:
        chosen = spec_of(table["metric"], **options)
        shared = {"missing": "drop"} if "max_missing" in top else {}
        name = chosen.describe() if options else table["metric"]
        chosen = chosen.with_shared(shared | {k: top[k] for k in formats.SHARED if k in top})
        if forecasts:
            is_held = any(RULES[rule].needs_baseline for rule in limits)
            chosen = forecasts.scaled(chosen, is_held_to_baseline=is_held)
        index = _place(chosen.for_models(top.get("predicted")), metrics)
    settings = _settings(table, top, is_test=any(RULES[rule].is_test for rule in limits))
    in_time = [rule for rule in limits if RULES[rule].needs_windows]
    in_time += ["max_worsening of drift"] * ("drift" in table and "max_worsening" in table)
    predicted = top.get("predicted")
    if "follows" in limits and (predicted is None or isinstance(predicted, list)):
        raise InputError("follows is about one model's score. Name its column as predicted.")
    for key in (
        [*in_time, *["sustained"] * bool(settings["sustained"])] if "time" not in top else ()
    ):
        raise InputError(f'{key} needs windows. Name the column of dates as "time", at the top.')
    where = f" where {table['where']}" if "where" in table and "name" not in table else ""
    for rule, limit in limits.items():
        kind = (PAIRED if "reference" in top else {}).get(rule, RULES[rule])
        if rule == "min_improvement" and "reference" not in top:
            raise InputError(
                'min_improvement needs the champion, as in reference = "old", at the top.'
            )
        if rule in PAIRED and "reference" in top and table.keys() & {"must_detect", "explain"}:
            raise InputError("must_detect and explain are for a baseline, not for a reference.")
        own: dict[str, Any] = settings | _columns(rule, table, top) | {"limit": limit}
        own["sustained"] *= "sustained" in kind.takes
        if rule in _OF_COLUMNS:
            own["allowance"] = need_number("max_worsening", table.get("max_worsening", 0), 0)
            lead = (
                "follows"
                if rule == "follows" and "name" not in table
                else f"{table.get('name', rule)} of"
            )
            for column in dict.fromkeys(as_list(table[rule])):
                yield Gate(f"{lead} {column}{where}", kind, column=column, **own)
        else:
            # With a metric, min_rows counts the rows that it scored.
            metric = index if kind.needs_metric or rule == "min_rows" else None
            yield Gate(table.get("name", name) + where, kind, metric, **own)


def _scope_of(
    given: Mapping[str, Any], top: Mapping[str, Any]
) -> tuple[tuple[str, ...], str | None]:
    """A gate's `by` and `where`."""
    table = _split(given)[0]
    by, where = tuple(as_list(table.get("by", top.get("by")))), table.get("where")
    if top.get("time") in by:
        raise InputError(f"{quote(top['time'])} is both time and in by. Take it out of by.")
    try:
        condition = pl.lit(True) if where is None else pl.sql_expr(where)
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"where is no SQL condition: {error}. Write it as in \"origin = 'JFK' AND hour < 12\"."
        ) from None
    if not is_elementwise(condition):
        raise InputError("where looks at other rows. Give a condition on each row alone.")
    return by, where


def _auc_among(metrics: Sequence[MetricSpec]) -> int | None:
    plain = {"missing", "positive", "weight"}
    every = (i for i, m in enumerate(metrics) if m.identity[:2] == ("roc_auc", True))
    return next((i for i in every if metrics[i].settings.keys() <= plain), None)


def _with_auc(spec: Spec) -> Spec:
    """Where scores of two classes are gated in windows, the checks of the batch read their AUC."""

    def takes_scores(metric: MetricSpec) -> bool:
        own = metric.definition
        has_cutoff = own.kind == "labels" and isinstance(metric.options.get("cutoff"), int | float)
        is_of_scores = own.kind in ("scores", "probabilities") and not own.ranks_list
        return own.needs_labels and (has_cutoff or is_of_scores) and "average" not in metric.options

    first = next((m for each in spec.scopes for m in each.metrics if takes_scores(m)), None)
    if spec.event or not (spec.clock and first and isinstance(spec.predicted, str | list)):
        return spec
    if not spec.design.per and (index := _auc_among(spec.metrics)) is not None:
        return replace(spec, auc=index)
    positive = {k: v for k, v in first.options.items() if k == "positive"}
    metrics = [built_in("roc_auc", missing="drop", **positive)]
    ranking = replace(spec, metrics=metrics, gates=(), design=DesignSpec(cluster=False), others=())
    return replace(spec, others=[*spec.others, replace(ranking, name=RANKING, id=(), auc=0)])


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
        return Clock(
            top["time"], top.get("every", "1d"), top.get("label_delay"), top.get("date_format")
        )
    for key in {"every", "label_delay", "date_format", "baseline_windows", "ignore"} & set(top):
        raise InputError(f'{key} needs windows. Name the column of dates as "time".')
    return None


def _rivals(top: Mapping[str, Any], clock: Clock | None, history: Any) -> Rivals:
    if not isinstance(top.get("predicted"), str) or top["predicted"] == top["reference"]:
        raise InputError("With reference, predicted is the challenger's one column. Name it.")
    if not any("min_improvement" in table for table in top["gate"]):
        raise InputError("reference asks for a promotion. Give some gate a min_improvement.")
    keys = {*top, *(key for table in top["gate"] for key in table)}
    of_windows = {"baseline_windows", "ignore", "sustained", "follows", "rows", "forecasts"}
    for key in sorted(keys & of_windows) + ["history"] * (history is not None):
        raise InputError(f"A promotion judges all its windows together, so it takes no {key}.")
    return Rivals(str(top["reference"]), clock)


def _need_whole(top: Mapping[str, Any], metrics: Sequence[MetricSpec], where: str) -> None:
    for option in formats.SHARED:
        if option in top and not any(option in each.definition.options for each in metrics):
            raise InputError(f"{where} sets {option}, which none of its metrics takes. Remove it.")
    if "actual" not in top and any(each.definition.needs_labels for each in metrics):
        raise InputError(f'{where} lacks the key "actual". Add it.')
    if "per" not in top and any(each.definition.is_of_one_question for each in metrics):
        raise InputError(f'{where} has pass_at, so it needs "per", the column of the question.')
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


def load_spec(spec: IntoSpec | Spec, history: Any = None) -> Spec:
    """`history` is the past of each series, for gates on forecasts."""
    if isinstance(spec, Spec):
        return spec
    if isinstance(spec, Mapping):
        where, top = "The gate spec", json.loads(json.dumps(dict(spec), default=_plain))
    else:
        where, top = f"The gate file {quote(str(spec))}", _read(spec)
        top |= (
            {"ignore": json.loads(json.dumps(top["ignore"], default=_plain))}
            if "ignore" in top
            else {}
        )
    need_version(where, top.get("version"), formats.GATE_VERSION)
    # Without its metric, a gate's options would pass for misspelt keys.
    for number, table in enumerate(top["gate"] if isinstance(top.get("gate"), list) else [], 1):
        if isinstance(table, dict) and isinstance(table.get("metric"), str):
            with _located(f"{where}, gate {number}"):
                find(table["metric"])
    need_valid(top, formats.gate_schema(), where, formats.keys_of_gate)
    settings = json.dumps(top, sort_keys=True, default=str).encode()
    origin = {"predicted": top.get("predicted"), "sha256": hashlib.sha256(settings).hexdigest()}
    origin["note"] = top.get("note")
    origin["path"] = None if isinstance(spec, Mapping) else str(spec)
    with _located(where):
        _need_numbers(top)
        clock, rivals = _clock(top), None
        if "reference" in top:
            clock, rivals = None, _rivals(top, clock, history)
            top.pop("time", None)
        if isinstance(top.get("predicted"), dict):
            top["predicted"] = _model(top["predicted"])
        own, forecasts = _scope_of({}, top), ForecastSpec.of(top, history)
    scopes: dict[Any, tuple[list[MetricSpec], list[Gate]]] = {own: ([], [])}
    rows = [{"min_rows": top["min_rows"]}] if "min_rows" in top else []
    for number, table in enumerate([*top["gate"], *rows], 1):
        with _located(f"{where}, gate {number}"):
            _need_numbers(table)
            metrics, gates = scopes.setdefault(_scope_of(table, top), ([], []))
            gates += _gates(table, top, metrics, forecasts)
    metrics = [metric for each, _ in scopes.values() for metric in each]
    gates = [gate for _, each in scopes.values() for gate in each]
    if not metrics and not any(gate.needs_baseline for gate in gates):
        raise InputError(f"{where} names no metric. Add a [[gate]] with one, or with drift.")
    if "across" in top and not any(gate.across for gate in gates):
        raise InputError(f"{where} sets across, and no gate has max_gap or min_ratio. Add one.")
    _need_whole(top, metrics, where)
    ignored, grouped = [], [*dict.fromkeys(name for by, _ in scopes for name in by)]
    for number, table in enumerate(top.get("ignore", ()), 1):
        with _located(f"{where}, ignore {number}"):
            ignored.append(Ignore.of(table, grouped))
    top |= {"per": PER} if forecasts else {}
    parts = ("cluster", "per", "per_weight", "weight_kind")
    shared: dict[str, Any] = {
        "design": DesignSpec(**{k: top[k] for k in parts if k in top}),
        "seed": int(top.get("seed", 0)),
        "clock": clock,
        "max_missing": top.get("max_missing"),
        "origin": origin,
        "baseline_windows": top.get("baseline_windows"),
        "ignored": ignored,
        "forecasts": forecasts,
        "rivals": rivals,
        "event": top.get("event"),
    }
    first, *others = (
        Spec(top.get("actual"), top.get("predicted"), [*by], *each, where=rows_of, **shared)
        for (by, rows_of), each in scopes.items()
    )
    others = [replace(each, name=json.dumps([each.by, each.where])) for each in others]
    return _with_auc(replace(first, id=as_list(top.get("id")), others=others))
