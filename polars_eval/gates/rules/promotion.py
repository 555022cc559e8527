"""The rules that set a challenger against its champion, by the paired test of `compare`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted, figure
from polars_eval.core.json_schema import AMOUNT, NUMBER
from polars_eval.gates.batch import RowBatch, study_of
from polars_eval.gates.keys import Key, keys_of
from polars_eval.gates.outcome import Outcome
from polars_eval.gates.readings import Reading
from polars_eval.gates.rivals import CHAMPION, LOOK
from polars_eval.gates.rules.base import MetricRule
from polars_eval.gates.rules.limits import past_range
from polars_eval.gates.windows import Window
from polars_eval.inference.found_units import divided
from polars_eval.inference.joint import ModelSample
from polars_eval.inference.paired import Paired, paired
from polars_eval.inference.sample import Sample
from polars_eval.inference.sequential import Looks
from polars_eval.metrics.formulas.definition import Definition
from polars_eval.scoring.closed_forms import has_influence


class _Trial(NamedTuple):
    """One group. The challenger is the first of the two models."""

    challenger: float
    champion: float
    gain: float
    test: Paired | None
    #: The units, or those of the rarer class.
    cases: float
    #: With `time`: the windows that have a value, and the gain over them.
    starts: pl.Series | None = None
    looks: Looks | None = None

    def ends_once(self, alpha: float) -> tuple[float, float]:
        """Of the gain, at a single look. Each is wrong with chance `alpha`."""
        if self.test is None:
            return -math.inf, math.inf
        if self.test.standard_errors[0, 1] <= 1e-6 * abs(self.champion) / self.cases:
            # No case has shown how they can differ, and yet up to this share of all cases may.
            low, high = self.test.scale.range
            size = high - low if math.isfinite(high - low) else abs(self.champion)
            reach = -math.log(alpha) / self.cases * size
            return self.gain - reach, self.gain + reach
        sign = 1 if self.test.scale.direction == "higher" else -1
        lower, upper = sorted(sign * self.test.bounds(1, 2 * alpha)[:, 0])
        return lower, upper

    def ends(self, alpha: float) -> tuple[float, float]:
        """The same over all looks together."""
        (lower, upper), reach = (
            self.ends_once(alpha),
            self.looks.half_width(alpha) if self.looks else 0,
        )
        return min(lower, self.gain - reach), max(upper, self.gain + reach)


class PairedRule(MetricRule):
    takes = ()
    is_test = True

    @classmethod
    def limit_of(cls, value: Any, definition: Definition | None) -> float | None:
        if definition and abs(value) > definition.scale.range[1] - definition.scale.range[0]:
            raise past_range(cls.key, value, definition)
        return super().limit_of(value, definition)

    def least(self, trial: _Trial) -> float:
        """The gain that is asked for."""
        raise NotImplementedError

    @cached_property
    def _rows(self) -> pl.DataFrame:
        """Where rows are dropped, those that both models have."""
        batch, metric = self.evidence.batch, self.spec.metrics[self.index]
        assert isinstance(batch, RowBatch)
        if metric.options.get("missing") != "drop":
            return batch.rows
        return batch.rows.filter(~(self._lacks(self.spec.predicted) | self._lacks(CHAMPION)))

    def _lacks(self, name: str) -> pl.Series:
        batch = self.evidence.batch
        assert isinstance(batch, RowBatch)
        values = batch.rows[name]
        return (values.fill_nan(None) if values.dtype.is_float() else values).is_null()

    @cached_property
    def _lost_champion(self) -> Outcome | None:
        """The rows that are left could be just those on which the champion does badly."""
        lacks, limit = self._lacks(CHAMPION), (self.spec.max_missing or {}).get("predicted", 0.0)
        if lacks.sum() <= limit * len(lacks):
            return None
        text = f"The champion is missing in {lacks.sum():,} of {counted(len(lacks), 'row')}, above "
        return Outcome(f"{text}the max_missing of predicted, {limit:g}", "no_champion")

    def _samples(self, **design: Any) -> Iterator[tuple[Sample, list[Key]]]:
        """Each with the groups that have one unit, and their keys."""
        assert self.spec.rivals is not None
        champion = pl.col(CHAMPION).alias(self.spec.rivals.reference)
        metrics, both = [self.spec.metrics[self.index]], [self.spec.predicted, champion]
        own = replace(self.spec.design, **design)
        source, study = study_of(
            self._rows,
            replace(self.spec, predicted=both, metrics=metrics, design=own),
            self.spec.by,
        )
        for part in divided(study, source.collect(source.rows()), study.plan.keys):
            sample = Sample.of_rows(replace(study, design=part.design), part.rows, "pairs")
            keys = keys_of(sample.group_keys.select(study.plan.slots), sample.groups)
            yield replace(sample, is_paired=True), keys

    @cached_property
    def trials(self) -> dict[Key, _Trial]:
        assert self.spec.rivals is not None
        scale, clock, found = self.definition.scale, self.spec.rivals.clock, {}
        # With time the windows are the unit, and any that is named counts beside them.
        for sample, keys in self._samples(
            **{"cluster": self.spec.design.cluster or False} if clock else {}
        ):
            for group, key in enumerate(keys):
                new, old = models = [ModelSample(sample, model, group) for model in (0, 1)]
                gain = scale.worsening(new.estimate, old.estimate)
                test = None if math.isnan(gain) else paired(models, resamples_small=False)
                cases = np.fmin(new.influence.units.cases[group], new.influence.rarest[group])
                found[key] = _Trial(new.estimate, old.estimate, gain, test, float(cases))
        return dict(self._with_looks(found)) if clock else found

    def _with_looks(self, trials: dict[Key, _Trial]) -> Iterator[tuple[Key, _Trial]]:
        assert self.spec.rivals is not None
        assert self.spec.rivals.clock is not None
        ((sample, keys),) = self._samples(cluster=pl.col(LOOK).alias(self.spec.rivals.clock.time))
        if not has_influence(sample.study.sampled[0][0]):
            raise InputError(
                f"With time, a promotion needs a metric that changes smoothly with each row, and "
                f"{self.gate.name} does not. Use one such as mae, or leave time out."
            )
        unit = sample.study.design.unit
        assert unit is not None
        for group, key in enumerate(keys):
            models = [ModelSample(sample, model, group) for model in (0, 1)]
            new, old = (
                each.own(each.influence.by_cell, each.influence.sampling.cells)
                * self.definition.scale.worse_side(each.estimate)
                for each in models
            )
            if trials[key].test is None or len(new) != len(old):
                yield key, trials[key]._replace(test=None)
                continue
            own, cells = models[0].influence, models[0].influence.sampling.cells
            weights = models[0].own(own.in_units(np.ones(own.rows.height), cells), cells)
            starts = models[0].rows[unit.slot].unique().sort()
            yield (
                key,
                trials[key]._replace(
                    starts=starts, looks=Looks(trials[key].gain, old - new, weights)
                ),
            )

    def path(self, key: Key) -> pl.DataFrame | None:
        """For the chart: the gain and its band after each window."""
        trial = self.trials[key]
        if trial.looks is None or trial.starts is None:
            return None
        counts = np.unique(np.linspace(1, trial.looks.count, 200).round().astype(int))
        every = [trial.looks.up_to(count) for count in counts.tolist()]
        gains = np.array([each.estimate for each in every])
        reach = np.array([each.half_width(self.gate.alpha) for each in every])
        ends = {"estimate": gains, "lower": gains - reach, "upper": gains + reach}
        table = pl.DataFrame({"window": trial.starts.gather(counts - 1), **ends})
        return table.with_columns(limit=self.least(trial))

    def decided(self, trial: _Trial, told: Outcome, n: int) -> Outcome:
        """For a challenger that is not shown to fall short. `told` has the figures."""
        raise NotImplementedError

    def of_reading(self, window: Window, key: Key, reading: Reading) -> Outcome:
        trial, name = self.trials.get(key), self.gate.name
        if self._lost_champion:
            return self._lost_champion
        if trial is None or math.isnan(trial.gain):
            text = f"{name} is null for the champion. Look for its missing or unfit values"
            return Outcome(text, "no_champion")
        least, (lower, upper) = self.least(trial), trial.ends(self.gate.alpha)
        text = f"{name} is {figure(trial.challenger)} against the champion's "
        text += f"{figure(trial.champion)}, a gain of {figure(trial.gain)}"
        text += f" ({figure(lower)} to {figure(upper)})" if math.isfinite(upper - lower) else ""
        told = Outcome(text, figures={"baseline": trial.champion, "worsening": -trial.gain})
        # Any one test can reject, so they share their chance of doing so wrongly.
        if trial.ends(self.evidence.alarms.alpha(self.gate, window))[1] < least:
            more = (
                f", which is shown to fall short of {figure(least)}"
                if least
                else ", so it is shown to be worse"
            )
            return replace(
                told.saying(more), reason="worsened" if least <= 0 else "too_little_gain"
            )
        return self.decided(trial, told, reading.n)

    def waiting(self, trial: _Trial, told: Outcome, n: int) -> Outcome:
        distance, alpha = abs(trial.gain - self.least(trial)), self.gate.alpha
        lower, upper = trial.ends(alpha)
        more: float | None = None
        if trial.looks:
            more = trial.looks.more_for(distance, alpha)
        elif distance and (factor := ((upper - lower) / 2 / distance) ** 2) < 100:
            more = float(f"{max(n * (factor - 1), 1):.2g}")
        noun = "more window" if trial.looks else "more unit" if self.spec.design.per else "more row"
        if trial.test is None or (trial.looks and trial.looks.count < 2):
            text = ". There is too little data to measure its noise yet"
        elif more is None:
            text = ". That is so near the limit that far more data may not decide"
        else:
            text = f". If that holds, about {counted(math.ceil(more), noun)} would decide"
        status = "wait" if self.gate.severity == "fail" else "warn"
        return replace(told.saying(text), reason="undecided", status=status)


class MinImprovement(PairedRule):
    """The challenger must be shown better by so much, which may be negative."""

    key, schema = "min_improvement", NUMBER

    def least(self, trial: _Trial) -> float:
        return self.gate.limit or 0.0

    def decided(self, trial: _Trial, told: Outcome, n: int) -> Outcome:
        if trial.ends(self.gate.alpha)[0] > self.least(trial):
            return told.saying(f", which is shown to exceed {figure(self.least(trial))}")
        return self.waiting(trial, told, n)


class Guardrail(PairedRule, paired=True):
    """It blocks on harm that is shown."""

    key, schema = "max_worsening", AMOUNT

    def least(self, trial: _Trial) -> float:
        return -(self.gate.limit or 0.0)

    def decided(self, trial: _Trial, told: Outcome, n: int) -> Outcome:
        # Harm takes some windows to show for certain, and no promotion may slip in before.
        if trial.looks:
            in_rows = trial.ends_once(self.evidence.alarms.alpha(self.gate, None))[1]
            noise = trial.looks.standard_error if trial.looks.count > 1 else 0.0
            if max(in_rows, trial.gain + noise) < self.least(trial):
                return self.waiting(trial, told, n)
        return told.saying(", with no harm shown")


class RelativeGuardrail(Guardrail, paired=True):
    key = "max_relative_worsening"

    def least(self, trial: _Trial) -> float:
        return super().least(trial) * abs(trial.champion)
