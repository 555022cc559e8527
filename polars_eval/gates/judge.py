"""Holds each reading against each rule. Whatever cannot be judged fails."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from polars_eval.core.errors import InputError, counted
from polars_eval.core.progress import Progress
from polars_eval.formulas.definition import Definition
from polars_eval.gates.baseline import Baseline, BaselineEntry, record_of
from polars_eval.gates.readings import GroupEstimate, Key, Readings
from polars_eval.gates.spec import WORSENING, Gate, Spec
from polars_eval.gates.worsening import Measured, Worsening

CONFIDENCE = 0.95
#: Without `must_detect`, a group is thin if this share of its baseline value could go unseen.
THIN = 0.2
_DOUBTS = {
    "no_interval": "no test is valid for a largest or least value, which grows with the rows",
    "small_sample": "there are too few rows, or too few of a class, to trust the test",
    "heavy_tails": "a few large errors decide the value, so the test is rough",
}


@dataclass(frozen=True)
class Outcome:
    message: str
    #: None where the rule is met.
    reason: str | None = None
    #: Whether it is worth a warning and no more, whatever the gate's severity.
    mild: bool = False
    figures: Mapping[str, float | None] = field(default_factory=dict)


def figure(value: float, *others: float) -> str:
    """`value` with enough digits to tell it from `others`."""
    apart = (d for d in range(4, 18) if all(f"{value:.{d}g}" != f"{o:.{d}g}" for o in others))
    digits = next(apart, 4)
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


def _doubted(gate: Gate, reliability_flags: Any, outcome: Outcome) -> Outcome:
    doubt = next(
        (flag for flag in _DOUBTS if flag in reliability_flags and flag not in gate.allow), None
    )
    if outcome.reason or doubt is None:
        return outcome
    return Outcome(f"{outcome.message}, but {_DOUBTS[doubt]}", doubt, True, outcome.figures)


def _limit(gate: Gate, reading: GroupEstimate) -> Outcome:
    assert reading.estimate is not None and gate.limit is not None
    is_min, value, reliability_flags = gate.rule == "min", reading.estimate, list[str]()
    text = f"{gate.name} is {figure(value, gate.limit)}"
    if gate.confidence:
        lower, upper, reliability_flags = reading.noise.bounds(2 * gate.confidence - 1)
        end = lower if is_min else upper
        if end is None:
            return Outcome(f"{text}, from too little data to bound it", "underpowered")
        value, side = end, "at least" if is_min else "at most"
        text += f" ({side} {figure(end, gate.limit)} with {gate.confidence * 100:g}% confidence)"
    if reading.bound:
        text += f", give or take {reading.bound:.1g} for binning"
        value += -reading.bound if is_min else reading.bound
    if value >= gate.limit if is_min else value <= gate.limit:
        return _doubted(
            gate, reliability_flags, Outcome(f"{text}, which meets {gate.rule} {gate.limit:g}")
        )
    reason = "below_min" if is_min else "above_max"
    return Outcome(f"{text}, {reason.replace('_', ' ')} {gate.limit:g}", reason)


def _naive(gate: Gate, reading: GroupEstimate) -> Outcome:
    assert reading.estimate is not None
    noise, text = reading.noise, f"{gate.name} is {figure(reading.estimate)}"
    beats, naive = noise.against_naive(gate.confidence or CONFIDENCE)
    if beats is None or naive is None:
        return Outcome(f"{text}, and cannot be tested against the naive rule", "underpowered")
    if beats:
        passed = Outcome(f"{text}, better than the naive rule's {figure(naive)}")
        return _doubted(gate, noise.flags, passed)
    text += f", not clearly better than the naive rule's {figure(naive)}"
    return Outcome(text, "no_better_than_naive")


def _worsening(
    gate: Gate, definition: Definition, reading: GroupEstimate, old: BaselineEntry, tests: int
) -> Outcome:
    assert reading.estimate is not None and gate.limit is not None
    if old.estimate is None:
        return Outcome(f"{gate.name} has no value in the baseline", "null_baseline")
    new, change = (
        BaselineEntry.of(reading),
        definition.merit(old.estimate) - definition.merit(reading.estimate),
    )
    text = f"{gate.name} went from {figure(old.estimate)} to {figure(reading.estimate)}"
    figures = {"baseline": old.estimate, "worsening": change}
    if old.standard_error is None or new.standard_error is None:
        text += ", but there are too few rows to measure the noise"
        return Outcome(text, "underpowered", gate.must_detect is None, figures)
    unit = abs(old.estimate) if gate.rule == "max_relative_worsening" else 1.0
    test = Worsening(
        definition,
        Measured(old.estimate, old.standard_error, old.units),
        Measured(reading.estimate, new.standard_error, new.units, reading.noise.bias),
        gate.limit * unit,
        (1 - (gate.confidence or CONFIDENCE)) / tests,
    )
    seen = figures["detectable"] = test.detectable
    allowed = f"the {figure(test.tolerance)} allowed plus noise" if test.tolerance else "noise"
    if test.is_evident:
        return Outcome(f"{text}, worse by more than {allowed}", "worsened", False, figures)
    text += f", within {allowed}" if change > 0 else ", no worse"
    blind = "no worsening" if seen is None else f"only a worsening of {seen:.2g}"
    thin = f"{text}, but {blind} would be caught four times in five"
    if gate.must_detect is not None:
        if seen is None or seen > gate.must_detect * unit:
            thin += f", and must_detect is {gate.must_detect * unit:.2g}"
            return Outcome(thin, "underpowered", False, figures)
    elif (
        seen is None
        or "small_sample" in {*new.flags, *old.flags} - gate.allow
        or (definition.direction != "zero" and seen - test.tolerance > THIN * abs(old.estimate))
    ):
        return Outcome(thin, "underpowered", True, figures)
    return _doubted(gate, {*new.flags, *old.flags}, Outcome(text, figures=figures))


def _unfit(gate: Gate, reading: GroupEstimate) -> Outcome | None:
    """Why a reading cannot be held against a rule at all."""
    state = "null" if reading.estimate is None else "flagged"
    for flag, message in reading.findings.items():
        if state == "null" or flag not in gate.allow:
            allow = f' To accept this, add "{flag}" to allow.' if state == "flagged" else ""
            return Outcome(f"{gate.name} is {state}: {message}{allow}".removesuffix("."), flag)
    return Outcome(f"{gate.name} is null", "no_rows") if state == "null" else None


def _row(outcome: Outcome, severity: str, **values: Any) -> dict[str, Any]:
    status = "pass" if outcome.reason is None else "warn" if outcome.mild else severity
    said = {"status": status, "reason": outcome.reason, "message": f"{outcome.message}."}
    return {**values, **outcome.figures, **said}


def need_baseline(spec: Spec, baseline: Baseline | None) -> None:
    if baseline is None and any(gate.rule in WORSENING for gate in spec.gates):
        raise InputError(
            "A gate on worsening needs a baseline. Make one from a batch that you trust, with "
            "df.eval.baseline(spec) or polars-eval baseline, and pass it as baseline."
        )


def verdicts(
    spec: Spec, readings: Readings, baseline: Baseline | None
) -> Iterator[tuple[Key | None, dict[str, Any]]]:
    """Rows of the result, each with its group; None stands for the whole batch."""
    entries = record_of(baseline).entries(spec, readings.groups.columns) if baseline else {}
    known = dict.fromkeys(record_of(baseline).groups) if baseline else {}
    strictest = "fail" if any(gate.severity == "fail" for gate in spec.gates) else "warn"
    if not any(reading.n for each in readings.of_group.values() for reading in each):
        yield None, _row(Outcome("There are no rows to judge", "no_rows"), "fail", rule="rows", n=0)
        return
    tested = sum(key in known for key in readings.of_group)
    tests = tested * sum(gate.rule in WORSENING for gate in spec.gates)
    with Progress("Judging", len(readings.of_group)) as progress:
        for key, each in readings.of_group.items():
            if baseline and key not in known:
                new = Outcome("This group is not in the baseline", "new_group", True)
                yield key, _row(new, "warn", rule="baseline", n=each[0].n)
            for gate in spec.gates:
                reading, definition = each[gate.metric], spec.metrics[gate.metric].definition
                values = {"gate": gate.name, "rule": gate.rule, "limit": gate.limit, "n": reading.n}
                if gate.rule == "min_rows":
                    few = reading.n < (gate.limit or 0)
                    text = f"{counted(reading.n, 'row')}, and min_rows is {gate.limit:,.0f}"
                    outcome = Outcome(f"The group has {text}", "too_few_rows" if few else None)
                    yield key, _row(outcome, gate.severity, **values)
                    continue
                if unfit := _unfit(gate, reading):
                    outcome = unfit
                elif gate.rule not in WORSENING:
                    outcome = (_naive if gate.rule == "beats_naive" else _limit)(gate, reading)
                elif key in known:
                    outcome = _worsening(
                        gate, definition, reading, entries[gate.metric][key], tests
                    )
                else:
                    continue
                values |= {"metric": definition.name, "estimate": reading.estimate}
                yield key, _row(outcome, gate.severity, **values)
            progress.advance()
    for key in known:
        if key not in readings.of_group:
            gone = Outcome("This group of the baseline has no rows now", "missing_group")
            yield key, _row(gone, strictest, rule="baseline", n=0)
