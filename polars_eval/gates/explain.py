"""Says why a gate failed, from the figures that its baseline keeps of each segment."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from polars_eval.analyses.decomposition import Causes, Decomposition, Period
from polars_eval.core.errors import InputError, figure, listing, quote
from polars_eval.gates.batch import Batch
from polars_eval.gates.keys import Key
from polars_eval.gates.readings import Readings
from polars_eval.gates.record import BaselineRecord
from polars_eval.gates.segmented import GatedSegment, Segmented
from polars_eval.gates.verdict import CheckResult
from polars_eval.gates.windows import Window
from polars_eval.inference.estimates import known
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.units import Array

MOST_VALUES = 1000
#: The failures that a change in the metric brings about.
_EXPLAINED = ("worsened", "sustained", "below_min", "above_max", "no_better_than_naive")
#: A cause that accounts for less of the change is not named.
_NOTABLE = 0.25
_FIGURES = ("weight", "estimate", "error", "units")
#: `value` and each of `_FIGURES`, with an item for each segment.
Table: TypeAlias = Mapping[str, Sequence[Any]]


def _table(segments: Sequence[GatedSegment]) -> dict[str, list[Any]]:
    segments = [each for each in segments if each.reading.n]
    readings = [each.reading for each in segments]
    return {
        "value": [each.key[0] for each in segments],
        "weight": [each.weight for each in readings],
        "estimate": [each.estimate for each in readings],
        "error": [
            None if each.estimate is None else known(each.measured.standard_error)
            for each in readings
        ],
        "units": [each.sizes.units for each in readings],
    }


def _need_few_values(name: str, count: int) -> None:
    if count > MOST_VALUES:
        raise InputError(
            f"Column {quote(name)}, given as explain, has {count:,} values, and a baseline "
            f"keeps at most {MOST_VALUES:,}. Pool the rare ones, or bin numbers."
        )


def recorded(batch: Batch) -> list[dict[str, Any]]:
    """For each metric, what a baseline keeps of each column that explains it."""
    spec, found = batch.spec, list[dict[str, Any]]()
    columns = {
        name: Segmented(batch, [name], partial(_need_few_values, name), pooled=True)
        for name in spec.explaining()
    }
    for index in range(len(spec.metrics)):
        found.append({})
        for name in spec.explaining(index):
            cells = columns[name].of_metric(index)
            found[-1][name] = [{"group": [*key], **_table(own)} for (_, key), own in cells.items()]
    return found


def _period(tables: Sequence[Table], values: Sequence[Any], whole: float, units: float) -> Period:
    """Several windows are pooled by their weights."""
    indices, every = {value: index for index, value in enumerate(values)}, []
    for table in tables:
        every.append(np.zeros((len(_FIGURES), len(values))))
        own = np.array([table[name] for name in _FIGURES], float)
        every[-1][:, [indices[value] for value in table["value"]]] = own
    weight, estimate, error, counts = np.stack(every, 1)
    known = np.where(np.isnan(estimate), 0, weight)
    value = np.nansum(known * estimate, 0) / known.sum(0)
    pooled = np.linalg.norm(np.where(known > 0, known * error, 0), axis=0)
    share = weight.sum(0) / weight.sum()
    spread = np.sqrt(share * (1 - share) / units)
    return Period(whole, share, spread, value, pooled / known.sum(0), counts.sum(0))


@dataclass(frozen=True)
class _Split:
    """The change, by the values of one column."""

    column: str
    conditions: Sequence[str]
    parts: Decomposition

    def share_of(self, amounts: Array | float) -> float:
        return float(np.sum(amounts) / self.parts.change)

    def within(self, indices: Sequence[int], metric: str) -> str:
        first = max(indices, key=lambda index: self.share_of(self.parts.within[index]))
        old, new = self.parts.before.value[first], self.parts.now.value[first]
        many = f"{len(indices)} values of {quote(self.column)}, led by " if len(indices) > 1 else ""
        return (
            f"{_how_much(self.share_of(self.parts.within[list(indices)]))} in {many}"
            f"{self.conditions[first]}, where {metric} went from {figure(old, new)} to "
            f"{figure(new, old)}"
        )

    def mix(self, index: int) -> str:
        old, new = self.parts.before.share[index], self.parts.now.share[index]
        return (
            f"{_how_much(self.share_of(self.parts.mix))} a shift in the mix: "
            f"{self.conditions[index]} went from {old:.0%} to {new:.0%} of the cases"
        )

    def untested(self, metric: str) -> tuple[float, str]:
        """The part of the change that is most out of proportion to its size, and that in words."""
        parts = self.parts
        excess = parts.within / parts.change - parts.shares
        if (mix := self.share_of(parts.mix)) >= 0.5:
            return mix, self.mix(int((parts.now.share - parts.before.share).argmax()))
        return float(excess.max()), self.within([int(excess.argmax())], metric)


def _how_much(part: float) -> str:
    return "Most of the change is" if part >= 0.5 else f"About {part:.0%} of the change is"


def _confirmed(splits: Sequence[_Split], metric: str, alpha: float) -> Iterator[str]:
    """The causes that hold up, likeliest first."""
    causes = Causes.of([each.parts for each in splits], alpha)
    segments = [(each, index) for each in splits for index in range(len(each.conditions))]
    within: dict[str, list[int]] = {each.column: [] for each in splits}
    for rank in causes.order:
        (split, index), kind, part = segments[int(rank)], causes.kind[rank], causes.part[rank]
        if kind == "within" and part > 0:
            within[split.column].append(index)
        if kind == "within" and part >= _NOTABLE:
            yield split.within([index], metric)
        if kind == "mix" and part > 0 and split.share_of(split.parts.mix) >= _NOTABLE:
            yield split.mix(index)
    for split in splits:
        if split.share_of(split.parts.within[within[split.column]]) >= 0.5:
            yield split.within(within[split.column], metric)
    # A ranking also suffers where the scores of one segment move against those of the others.
    if between := [
        each for each in splits if each.parts.lies_between(adjusted_alpha(alpha, len(splits)))
    ]:
        column = quote(max(between, key=lambda each: each.share_of(each.parts.remainder)).column)
        yield f"Most of the change lies between the values of {column}, and not within them"


def _in_words(splits: Sequence[_Split], metric: str, alpha: float) -> str:
    if confirmed := next(_confirmed(splits, metric, alpha), None):
        return confirmed
    excess, text = max(each.untested(metric) for each in splits)
    if excess >= 0.5:
        return f"{text}, though no test confirms that"
    columns = listing(each.column for each in splits)
    return f"The change is spread evenly over {columns}, as far as these rows show"


@dataclass(frozen=True, eq=False)
class _Explainer:
    columns: Mapping[str, Segmented]
    readings: Readings
    record: BaselineRecord
    _cells: dict[tuple[str, int], Mapping[tuple[Window, Key], list[GatedSegment]]] = field(
        default_factory=dict, init=False
    )

    def _tonight(self, column: str, index: int) -> Mapping[tuple[Window, Key], list[GatedSegment]]:
        if (column, index) not in self._cells:
            self._cells[column, index] = self.columns[column].of_metric(index)
        return self._cells[column, index]

    def _splits(self, finding: CheckResult) -> Iterator[_Split]:
        """There are none unless the metric is worse than in the baseline, beyond noise."""
        index, key, windows = finding.gate.metric or 0, finding.key or (), _windows(finding)
        old, scale = (
            self.record.entries[index].get(key),
            self.record.spec.metrics[index].definition.scale,
        )
        now = [cell.estimates[index] for _, cell in self.readings.of_group(key, windows)]
        whole = float(np.average([e.estimate or 0 for e in now], weights=[e.weight for e in now]))
        if old is None or not scale.worsening(old.estimate, whole) > 0:
            return
        noise = math.hypot(
            known(old.standard_error) or 0, known(now[-1].measured.standard_error) or 0
        )
        if not finding.gate.needs_baseline and abs(whole - old.estimate) < 2 * noise:
            return
        for column in finding.gate.explain:
            before = self.record.segments[index, column][key]
            tables = [_table(self._tonight(column, index)[window, key]) for window in windows]
            values = list(dict.fromkeys(v for table in (before, *tables) for v in table["value"]))
            parts = Decomposition(
                _period([before], values, old.estimate, old.units),
                _period(tables, values, whole, sum(each.sizes.units for each in now)),
            )
            yield _Split(column, [self.columns[column].condition((v,)) for v in values], parts)

    @np.errstate(all="ignore")
    def explained(self, finding: CheckResult) -> CheckResult:
        metric = self.record.spec.metrics[finding.gate.metric or 0].definition.name
        try:
            splits = list(self._splits(finding))
        except InputError as error:
            # The verdict stands, whatever keeps it from being explained.
            text = f"It could not be explained: {error}".removesuffix(".")
        else:
            if not splits:
                return finding
            text = _in_words(splits, metric, finding.gate.alpha)
        return replace(finding, outcome=finding.outcome.saying(f". {text}"))


def _windows(finding: CheckResult) -> Sequence[Window]:
    return finding.outcome.run or [finding.window]


def with_causes(
    findings: Sequence[CheckResult], batch: Batch, readings: Readings, record: BaselineRecord
) -> list[CheckResult]:
    """Only the windows that failed are scored by segment."""

    def is_wanted(each: CheckResult) -> bool:
        is_ours = each.spec.name == batch.spec.name
        return is_ours and bool(each.gate.explain) and each.outcome.reason in _EXPLAINED

    if batch.spec.clock:
        batch = batch.during([w for each in findings if is_wanted(each) for w in _windows(each)])
    columns = {name: Segmented(batch, [name]) for name in batch.spec.explaining()}
    explainer = _Explainer(columns, readings, record)
    return [explainer.explained(each) if is_wanted(each) else each for each in findings]
