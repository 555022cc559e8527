"""Makes a baseline, or says why these rows are none."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from polars_eval.core.errors import InputError, counted, describe_group, figure, listing, quote
from polars_eval.core.progress import Progress
from polars_eval.gates import drift_counts as drift
from polars_eval.gates import explain
from polars_eval.gates.batch import DIGITS, Batch
from polars_eval.gates.false_alarms import FalseAlarms
from polars_eval.gates.history import DriftHistory, MetricHistory, series_of
from polars_eval.gates.keys import Key, as_text
from polars_eval.gates.readings import Reading, Readings, read
from polars_eval.gates.record import sampling_of
from polars_eval.gates.rules import THIN
from polars_eval.gates.spec import WORSENING, Gate, Spec
from polars_eval.gates.windows import Schedule, Window
from polars_eval.inference.estimates import Estimate, known
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.scoring.guards import announce
from polars_eval.storage.baselines import BASELINE_VERSION, Baseline


def _entry(reading: Reading, *, noisy: bool, searches: bool) -> dict[str, Any]:
    """What a baseline stores of one metric in one group, over all its rows."""
    found, shared = Estimate(math.nan, math.nan, reading.n, reading.n), None
    if noisy and reading.estimate is not None:
        found, shared = reading.measured, reading.shared if searches else None
    return {
        "estimate": reading.estimate,
        "standard_error": known(found.standard_error),
        "n": reading.n,
        "units": found.units,
        "flags": [*reading.findings, *found.flags],
        "rarest": known(found.rarest),
        "windows": None,
        "shared": shared and shared._asdict(),
    }


def _blurred(batch: Batch) -> Iterator[str]:
    for column in filter(batch.is_blurred, batch.spec.drifting):
        yield (
            f"Column {quote(column)}, given as drift, varies mostly past its first {DIGITS} "
            "digits, which are all that a gate reads.\n"
            "  Subtract its usual value first."
        )


@dataclass(frozen=True, eq=False)
class _Maker:
    #: All its windows, and those whose labels are due.
    batch: Batch
    labelled: Batch
    windowed: Readings
    schedule: Schedule
    #: Whether to measure the noise of metrics whose worsening is not gated.
    measures_all: bool

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    @cached_property
    def pooled(self) -> Mapping[Key, Any]:
        readings = read(self.labelled, pooled=True) if self.spec.clock else self.windowed
        return readings.cells.get(None, {})

    def _where(self, key: Key) -> str:
        names = self.windowed.groups.columns
        return f" for {describe_group(dict(zip(names, key, strict=False)))}" if key else ""

    def complaints(self) -> Iterator[str]:
        """Refuses a baseline against which every night would fail, and warns of other flags."""
        for gate in self.spec.gates:
            for key, cell in self.pooled.items() if gate.metric is not None else ():
                reading, name = (
                    cell.estimates[gate.metric],
                    self.spec.metrics[gate.metric or 0].name,
                )
                if reading.n < gate.skip_below:
                    continue
                for flag, message in {**reading.findings, **reading.advice}.items():
                    state = "null" if reading.estimate is None else "flagged"
                    text = f"{name} is {state}{self._where(key)} ({flag}): {message}"
                    if state == "null" and gate.rule in WORSENING and gate.severity == "fail":
                        raise InputError(f"This is no baseline to gate against. {text}")
                    if flag not in gate.allow:
                        yield text

    def _entry(self, index: int, key: Key) -> dict[str, Any]:
        spec, gates = self.spec, self.spec.worsening_gates(index)
        own = [gate for gate in spec.gates if gate.metric == index]
        noisy = (
            bool(gates)
            or (self.measures_all and not spec.clock)
            or any(g.skip_below or g.explain for g in own)
        )
        entry = _entry(self.pooled[key].estimates[index], noisy=noisy, searches=not spec.clock)
        if not (spec.clock and gates):
            return entry
        return entry | {"windows": series_of(self._kept(index, key).values(), stored=True)}

    def found_units(self) -> Iterator[str]:
        every = (entry["shared"] for entries in self.entries for entry in entries.values())
        units = {(each["unit"], bool(each["days"])) for each in every if each}
        groups = (group for record, _ in self.drift.values() for group in record["groups"])
        units |= {(group["days"]["unit"], True) for group in groups if group["days"]}
        for unit, is_time in sorted(units):
            by_night = f" To judge each day against its own band, add time = {quote(unit)}."
            if not any("found_unit" in gate.allow for gate in self.spec.gates):
                yield (
                    f"The rows of this baseline err together by column {quote(unit)}, so its gates "
                    "allow for that (found_unit).\n  If they are independent, add cluster = false "
                    f"to the gate file.{by_night if is_time else ''}"
                )

    def _kept(self, index: int, key: Key) -> dict[Window, Reading]:
        cells = self.windowed.of_group(key, self.schedule.labels_due)
        least = max(min(gate.skip_below for gate in self.spec.worsening_gates(index)), 1)
        return {w: cell.estimates[index] for w, cell in cells if cell.estimates[index].n >= least}

    @cached_property
    def entries(self) -> list[dict[Key, dict[str, Any]]]:
        found = []
        with Progress("Measuring", len(self.spec.metrics)) as progress:
            for index in range(len(self.spec.metrics)):
                found.append({key: self._entry(index, key) for key in self.pooled})
                progress.advance()
        return found

    @cached_property
    def drift(self) -> dict[str, tuple[dict[str, Any], dict[Key, list[Window]]]]:
        def least(column: str) -> int:
            return min(gate.skip_below for gate in self.spec.gates if gate.column == column)

        return {name: drift.recorded(self.batch, name, least(name)) for name in self.spec.drifting}

    def _histories(self, gate: Gate) -> dict[Key, MetricHistory]:
        assert gate.metric is not None
        definition, entries = self.spec.metrics[gate.metric].definition, self.entries[gate.metric]
        return {
            key: MetricHistory(definition, e["windows"])
            for key, e in entries.items()
            if e["windows"]
        }

    def _drift_histories(self, column: str) -> dict[Key, DriftHistory]:
        groups = self.drift[column][0]["groups"]
        return {
            tuple(g["group"]): DriftHistory(np.array(g["counts"]), g["windows"]) for g in groups
        }

    def need_windows(self, gate: Gate) -> None:
        if gate.column:
            histories = self._drift_histories(gate.column).items()
            counts = {key: each.windows for key, each in histories if key or not self.spec.by}
        else:
            counts = {key: history.windows for key, history in self._histories(gate).items()}
        few = {key: count for key, count in counts.items() if count < FEWEST_WINDOWS}
        if len(few) == len(counts) or (few and not gate.skip_below):
            key = max(few, key=few.__getitem__, default=())
            fix = "Use a longer stretch of time, or a shorter every."
            if len(few) < len(counts):
                fix = "Use a longer stretch of time, or set skip_below to leave rare groups out."
            elif gate.skip_below:
                fix += f" Windows with under {gate.skip_below:,} rows (skip_below) do not count."
            raise InputError(
                f"{gate.name} has a value in {counted(few.get(key, 0), 'window')}"
                f"{self._where(key)}, and learning what is normal takes at least "
                f"{FEWEST_WINDOWS}. {fix}"
            )

    def outliers(self, gate: Gate) -> Iterator[str]:
        """A bad night in the baseline would make bad nights normal."""
        histories: Mapping[Key, MetricHistory | DriftHistory]
        if gate.column:
            histories, windows = self._drift_histories(gate.column), self.drift[gate.column][1]
        else:
            histories = self._histories(gate)
            windows = {key: list(self._kept(gate.metric or 0, key)) for key in histories}
        odd = {
            windows[key][index]
            for key, history in histories.items()
            if history.windows >= FEWEST_WINDOWS
            for index in history.outliers
        }
        if odd:
            names = listing(as_text(self.schedule.typed([*odd]).sort()))
            yield (
                f"{gate.name} is far worse in {names} than in the baseline's other windows, which "
                "widens its normal band.\n"
                "  If that was a fault, filter those rows out of the baseline."
            )

    @cached_property
    def _sizes(self) -> dict[Key, list[int]]:
        """The rows of each group in each window."""
        cells = self.windowed.cells.values()
        keys = dict.fromkeys([*self.pooled, *(key for each in cells for key in each)])
        return {key: [each[key].rows if key in each else 0 for each in cells] for key in keys}

    def blindness(self, gate: Gate) -> Iterator[str]:
        """Where normal windows drift so much that even a column gone constant could pass."""
        assert gate.column is not None
        alarms, histories = (
            FalseAlarms(self.spec, self.windowed, self._sizes),
            self._drift_histories(gate.column),
        )
        blind = [
            key
            for key, history in histories.items()
            if history.windows >= FEWEST_WINDOWS
            and not history.sees_collapse(alarms.usual_alpha(gate, key))
        ]
        if blind and gate.limit is None and "small_sample" not in gate.allow:
            yield (
                f"The gate on {gate.name} is weak in {counted(len(blind), 'group')}: the "
                f"baseline's windows differ so much{self._where(blind[0])} that a window of one "
                "value could pass.\n"
                "  Give it a max, or use a longer baseline or a lower confidence; "
                'allow = "small_sample" accepts it.'
            )

    def weakness(self, gate: Gate) -> Iterator[str]:
        """Said here, once, and not every night."""
        histories = {k: h for k, h in self._histories(gate).items() if h.windows >= FEWEST_WINDOWS}
        tests = len(histories) * sum(map(self.spec.is_test, self.spec.gates))
        weak = {}
        for key, history in histories.items():
            seen = history.compared(
                history.typical, np.array([adjusted_alpha(gate.alpha, tests)]), 0.0
            ).detectable[0]
            if not history.scale.has_target and not seen <= 2 * THIN * abs(history.normal):
                weak[key] = history.normal, seen
        if weak and gate.must_detect is None and "small_sample" not in gate.allow:
            key, (normal, seen) = next(iter(weak.items()))
            caught = "no worsening" if np.isnan(seen) else f"only a worsening of {seen:.2g} or more"
            remedy = (
                " or larger groups" if gate.sustained else ", larger groups or sustained = true"
            )
            yield (
                f"The gate on {gate.name} is weak in {len(weak):,} of "
                f"{counted(len(histories), 'group')}: from its normal {figure(normal)}"
                f"{self._where(key)}, {caught} would as a rule be caught in one window.\n"
                f'  Use longer windows{remedy}; allow = "small_sample" accepts it.'
            )

    def content(self) -> dict[str, Any]:
        metrics = []
        every = zip(self.spec.metrics, self.entries, explain.recorded(self.labelled), strict=True)
        for metric, entries, segments in every:
            which = {"metric": metric.definition.name, "built_in": metric.definition.built_in}
            groups = [{"group": list(key), **entry} for key, entry in entries.items()]
            metrics.append(
                {**which, "options": metric.settings, "groups": groups, "segments": segments}
            )
        return {
            "format": "polars-eval baseline",
            "version": BASELINE_VERSION,
            **sampling_of(self.spec),
            "time_zone": self.windowed.zone,
            "groups": [{"group": list(key), "rows": rows} for key, rows in self._sizes.items()],
            "metrics": metrics,
            "drift": [record for record, _ in self.drift.values()],
        }


def make_baseline(batch: Batch, *, measures_all: bool) -> Baseline:
    spec, readings = batch.spec, read(batch)
    cells = [cell for each in readings.cells.values() for cell in each.values()]
    if not any(not cell.estimates or any(each.n for each in cell.estimates) for cell in cells):
        raise InputError("There are no rows to make a baseline from. Check the filters upstream.")
    schedule, labelled = Schedule.of(spec.clock, readings.starts, None), batch
    if not any(map(spec.needs_labels, spec.gates)):
        schedule = replace(schedule, labels_due=schedule.windows)
    if len(schedule.labels_due) < len(schedule.windows):
        if len(schedule.labels_due) < FEWEST_WINDOWS:
            raise InputError(
                f"label_delay leaves {counted(len(schedule.labels_due), 'window')} with labels, "
                f"and learning what is normal takes at least {FEWEST_WINDOWS}. Give more."
            )
        labelled = batch.during(schedule.labels_due)
    maker = _Maker(batch, labelled, readings, schedule, measures_all)
    said = [*maker.complaints(), *maker.found_units(), *_blurred(batch)]
    for gate in spec.gates if spec.clock else ():
        if gate.needs_baseline:
            maker.need_windows(gate)
            said += maker.outliers(gate)
        if gate.rule in WORSENING:
            said += maker.weakness(gate)
        if gate.column:
            said += maker.blindness(gate)
    announce(list(dict.fromkeys(said)), "warn")
    return Baseline(maker.content())
