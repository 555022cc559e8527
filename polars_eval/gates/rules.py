"""Holds one reading against one rule. Whatever cannot be judged fails."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from polars_eval.core.errors import InputError, counted, figure
from polars_eval.core.flags import FLAGS
from polars_eval.gates.drift_counts import Drifted
from polars_eval.gates.readings import Reading
from polars_eval.gates.spec import Gate
from polars_eval.gates.windows import Window
from polars_eval.gates.worsening import Worsening
from polars_eval.inference.estimates import Estimate, known
from polars_eval.metrics.formulas.definition import Definition

#: Without `must_detect`, a group is thin if this share of its baseline value could go unseen.
THIN = 0.2
_DOUBTS = ("no_interval", "small_sample", "heavy_tails")
#: The reasons of warnings that say that a gate is weak.
WEAKNESSES = ("underpowered", *_DOUBTS)


@dataclass(frozen=True)
class Outcome:
    message: str
    #: None where the rule is met.
    reason: str | None = None
    #: "warn", "skip" or "pending", where the gate's severity does not decide.
    status: str | None = None
    figures: Mapping[str, float | None] = field(default_factory=dict)
    #: The windows, where several failed together.
    run: Sequence[Window] = ()

    def saying(self, more: str) -> Outcome:
        return replace(self, message=f"{self.message}{more}")


def _doubted(gate: Gate, flags: Collection[str], outcome: Outcome) -> Outcome:
    flag = next((each for each in _DOUBTS if each in flags and each not in gate.allow), None)
    if outcome.reason or flag is None:
        return outcome
    cause = FLAGS[flag].cause
    text = f"{outcome.message}, but {cause[0].lower()}{cause[1:]}"
    return Outcome(text, flag, "warn", outcome.figures)


def limit(gate: Gate, reading: Reading) -> Outcome:
    assert reading.estimate is not None and gate.limit is not None
    is_min, value, flags = gate.rule == "min", reading.estimate, list[str]()
    text = f"{gate.name} is {figure(value, gate.limit)}"
    if gate.demanded:
        lower, upper, flags = reading.bounds(1 - 2 * gate.false_pass_rate)
        end = lower if is_min else upper
        if end is None:
            return Outcome(f"{text}, from too little data to bound it", "underpowered")
        value, side = end, "at least" if is_min else "at most"
        text += f" ({side} {figure(end, gate.limit)} with {gate.demanded * 100:g}% confidence)"
    if reading.bound:
        text += f", give or take {reading.bound:.1g} for binning"
        value += -reading.bound if is_min else reading.bound
    if value >= gate.limit if is_min else value <= gate.limit:
        return _doubted(gate, flags, Outcome(f"{text}, which meets {gate.rule} {gate.limit:g}"))
    reason = "below_min" if is_min else "above_max"
    return Outcome(f"{text}, {reason.replace('_', ' ')} {gate.limit:g}", reason)


def naive(gate: Gate, reading: Reading) -> Outcome:
    assert reading.estimate is not None
    text = f"{gate.name} is {figure(reading.estimate)}"
    beats, naive = reading.against_naive(1 - gate.false_pass_rate)
    if naive is None:
        return Outcome(f"{text}, and no naive rule has a value for these inputs", "underpowered")
    if beats is None:
        return Outcome(f"{text}, and cannot be tested against the naive rule", "underpowered")
    if beats:
        passed = Outcome(f"{text}, better than the naive rule's {figure(naive)}")
        return _doubted(gate, reading.measured.flags, passed)
    text += f", not clearly better than the naive rule's {figure(naive)}"
    return Outcome(text, "no_better_than_naive")


def enough_rows(gate: Gate, n: int) -> Outcome:
    text = f"The group has {counted(n, 'row')}, and min_rows is {gate.limit:,.0f}"
    return Outcome(text, "too_few_rows" if n < (gate.limit or 0) else None)


def tolerance_of(gate: Gate, definition: Definition, normal: float) -> float:
    tolerance, (low, high) = gate.tolerance(normal), definition.scale.range
    if tolerance > high - low:
        raise InputError(
            f"{gate.rule} is {gate.limit:g}, which is more than the whole range of {gate.name}. "
            "Give a fraction, not a percentage."
        )
    return tolerance


def _blind(text: str, seen: float | None) -> str:
    blind = "no worsening" if seen is None else f"only a worsening of {seen:.2g} or more"
    return f"{text}, but {blind} would as a rule be caught"


def undetectable(gate: Gate, passed: Outcome, normal: float) -> Outcome | None:
    """Where a pass does not meet `must_detect`."""
    seen = passed.figures["detectable"]
    needed = None if gate.must_detect is None else gate.must_detect * gate.unit(normal)
    if needed is None or (seen is not None and seen <= needed):
        return None
    text = f"{_blind(passed.message, seen)}, and must_detect is {needed:.2g}"
    return replace(passed, message=text, reason="underpowered")


def _measured(old: Estimate, reading: Reading) -> tuple[Estimate, Estimate] | None:
    """Where one side's noise cannot be measured, the other's serves, scaled to its size."""
    new = reading.measured
    before, now = old.standard_error, new.standard_error
    if not (math.isnan(before) or reading.shows_spread):
        now = max(known(now) or 0, before * math.sqrt(old.units / new.units))
    if math.isnan(now):
        return None
    before = now * math.sqrt(new.units / old.units) if math.isnan(before) else before
    return old._replace(standard_error=before), new._replace(standard_error=now)


def worsening(
    gate: Gate,
    definition: Definition,
    reading: Reading,
    old: Estimate,
    alpha: float,
    shared: Sequence[tuple[float, float]],
) -> Outcome:
    """Against a baseline without windows."""
    assert reading.estimate is not None
    if math.isnan(old.estimate):
        return Outcome(f"{gate.name} has no value in the baseline", "null_baseline")
    change = definition.scale.worsening(old.estimate, reading.estimate)
    text = f"{gate.name} went from {figure(old.estimate)} to {figure(reading.estimate)}"
    figures: dict[str, float | None] = {"baseline": old.estimate, "worsening": change}
    tolerance = tolerance_of(gate, definition, old.estimate)
    if (both := _measured(old, reading)) is None:
        text += ", and neither side has enough rows or clusters to measure the noise"
        is_mild = gate.must_detect is None and change <= tolerance
        return Outcome(text, "underpowered", "warn" if is_mild else None, figures)
    test = Worsening(definition, *both, tolerance, alpha, shared)
    seen = figures["detectable"] = test.detectable
    allowed = f"the {figure(tolerance)} allowed plus noise" if tolerance else "noise"
    if test.is_evident:
        return Outcome(f"{text}, worse by more than {allowed}", "worsened", None, figures)
    passed = Outcome(
        f"{text}, {f'within {allowed}' if change > 0 else 'no worse'}", figures=figures
    )
    flags = {*old.flags, *reading.measured.flags}
    if gate.must_detect is not None:
        return undetectable(gate, passed, old.estimate) or _doubted(gate, flags, passed)
    is_thin = seen is None or (
        not definition.scale.has_target and seen - tolerance > THIN * abs(old.estimate)
    )
    if is_thin or "small_sample" in flags - gate.allow:
        return Outcome(_blind(passed.message, seen), "underpowered", "warn", figures)
    return _doubted(gate, flags, passed)


def drifted(gate: Gate, found: Drifted, alpha: float) -> Outcome:
    """Against a baseline without windows, or against `max`."""
    text = f"{gate.name} is {figure(found.psi)} (PSI)"
    if gate.limit is not None:
        if found.psi > gate.limit:
            return Outcome(f"{text}, above max {gate.limit:g}: {found.most}", "above_max")
        return Outcome(f"{text}, which meets max {gate.limit:g}")
    if found.p_value < alpha:
        return Outcome(f"{text}, more than noise: {found.most}", "drifted")
    return Outcome(f"{text}, within noise")


def unfit(gate: Gate, reading: Reading) -> Outcome | None:
    """Why a reading cannot be held against a rule at all."""
    state = "null" if reading.estimate is None else "flagged"
    for flag, message in reading.findings.items():
        if state == "null" or flag not in gate.allow:
            allow = f' To accept this, add "{flag}" to allow.' if state == "flagged" else ""
            return Outcome(f"{gate.name} is {state}: {message}{allow}".removesuffix("."), flag)
    return Outcome(f"{gate.name} is null", "no_rows") if state == "null" else None
