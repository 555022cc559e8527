"""A baseline as the gates of one gate file read it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import as_list
from polars_eval.core.times import is_same_zone
from polars_eval.gates.history import MetricHistory, Series
from polars_eval.gates.keys import Key
from polars_eval.gates.schedule import Routine
from polars_eval.gates.spec import RANKING, Spec
from polars_eval.gates.windows import Clock, from_the_clock
from polars_eval.gates.worsening import SharedNoise
from polars_eval.inference.estimates import Estimate
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.inference.units import Array
from polars_eval.metrics.families.survival import times_of
from polars_eval.metrics.formulas import probe
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import is_wide
from polars_eval.storage.baselines import Baseline

_AGAIN = "Make the baseline again with this gate file."
#: About the most windows of other groups that a new one is held to.
_MOST_POOLED = 2000


def _outcome(spec: Spec) -> str | None:
    """A score of probabilities for some times says nothing of that for others."""
    if spec.event is None:
        return spec.actual
    times = sorted(times_of([*spec.predicted])) if isinstance(spec.predicted, Mapping) else []
    return f"{spec.actual} to {spec.event}" + f", by {listing(times, len(times))}" * bool(times)


def sampling_of(spec: Spec) -> dict[str, Any]:
    # `predicted` may differ, so that a new model can be held to the old one's baseline.
    return {
        "actual": _outcome(spec),
        "by": [*spec.by, "model"] if spec.metrics and is_wide(spec.predicted) else list(spec.by),
        "per": as_list(spec.design.per),
        "per_weight": spec.design.per_weight,
        "cluster": spec.design.cluster or None,
        "weight_kind": spec.design.weight_kind,
        "time": spec.clock and spec.clock.time,
        "every": spec.clock and spec.clock.every,
    }


def _estimate(stored: Mapping[str, Any]) -> Estimate:
    value, error, rarest = (
        math.nan if stored[name] is None else stored[name]
        for name in ("estimate", "standard_error", "rarest")
    )
    return Estimate(value, error, stored["n"], stored["units"], stored["flags"], rarest)


def _need_same(key: str, made: object, wanted: object) -> None:
    if made != wanted:
        raise InputError(
            f"The baseline was made with {key} = {quote(made)}, and the gates have "
            f"{quote(wanted)}. {_AGAIN}"
        )


def _need_same_formula(stored: dict[str, str] | None, metric: MetricSpec) -> None:
    if stored and not probe.same_formula(stored, probe.fingerprint(metric)):
        raise InputError(
            f"The formula of {metric.definition.name} has changed since this baseline was made. "
            "Define it as it was, or make the baseline again."
        )


def _scope_in(baseline: Baseline, spec: Spec) -> Mapping[str, Any] | None:
    content = baseline._content  # noqa: SLF001
    own = (content | each for each in content["scopes"] if each["name"] == spec.name)
    return next(own, None) if spec.name else content


def is_by_model(baseline: Baseline, spec: Spec) -> bool:
    """Whether it was made with each model of a long frame as a group, unasked."""
    scopes = ((_scope_in(baseline, each), each) for each in spec.scopes)
    is_so = (own["by"] == [*each.by, "model"] for own, each in scopes if own)
    return spec.may_pool_models and any(is_so)


def need_fit(baseline: Baseline, spec: Spec) -> None:
    """Refuses a baseline that does not serve a gate file, before any row is read."""
    for scope in (spec.by_model() if is_by_model(baseline, spec) else spec).scopes:
        if scope.name != RANKING:
            BaselineRecord.of(baseline, scope)


@dataclass(frozen=True, eq=False)
class BaselineRecord:
    """What a `Baseline` holds, for the gates of one scope."""

    content: Mapping[str, Any]
    spec: Spec
    _histories: dict[tuple[int, Key | None, Key], MetricHistory | None] = field(
        default_factory=dict, init=False
    )

    @staticmethod
    def has(baseline: Baseline, spec: Spec) -> bool:
        own = _scope_in(baseline, spec)
        return own is not None and own["by"] == sampling_of(spec)["by"]

    @classmethod
    def of(cls, baseline: Baseline, spec: Spec) -> BaselineRecord:
        """A baseline that does not fit is refused here."""
        if (content := _scope_in(baseline, spec)) is None:
            where = f" and where = {quote(spec.where)}" if spec.where else ""
            raise InputError(
                f"The baseline has nothing for a gate with by = {quote(spec.by)}{where}. {_AGAIN}"
            )
        record, ours = cls(content, spec), sampling_of(spec)
        for key in ours if spec.metrics and spec.name != RANKING else ("time", "every"):
            _need_same(key, record.content[key], ours[key])
        # Drift is that of the frame's own groups, whatever its models.
        if record.content["by"] != [*spec.by, "model"]:
            _need_same("by", record.content["by"], ours["by"])
        assert None not in (record.entries, record.drift, record.follows, record.segments)
        return record

    @staticmethod
    def routine(baseline: Baseline, clock: Clock, dtype: pl.DataType) -> Routine | None:
        """For windows of this type. Days that are cut at another hour are other windows."""
        content = baseline._content  # noqa: SLF001
        made, zone = content["time_zone"], getattr(dtype, "time_zone", None)
        if made and zone and made != zone and not is_same_zone(made, zone):
            raise InputError(
                f"Column {quote(clock.time)}, given as time, is in the time zone "
                f"{quote(zone)}, and the baseline's was in {quote(made)}. Convert it with "
                f"dt.convert_time_zone({quote(made)}), or make the baseline again."
            )
        if content["starts"] is None:
            return None
        return Routine(clock, dtype, from_the_clock(content["starts"], dtype), content["labelled"])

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
    def entries(self) -> dict[int, dict[Key, Estimate]]:
        """By the index of each metric that it has, as it must those whose worsening is gated."""
        entries = {}
        for index, metric in enumerate(self.spec.metrics):
            if stored := self._stored(metric):
                _need_same_formula(stored["formula"], metric)
                entries[index] = {tuple(g["group"]): _estimate(g) for g in stored["groups"]}
            is_whole = stored and not (self.spec.clock and stored["groups"][0]["windows"] is None)
            if self.spec.worsening_gates(index) and not is_whole:
                raise self._lacks(metric)
        return entries

    @cached_property
    def shared(self) -> dict[tuple[int, Key], SharedNoise]:
        """By the index of a metric and a group, what the unit that was found there adds."""
        return {
            (index, tuple(group["group"])): SharedNoise(**group["shared"])
            for index, metric in enumerate(self.spec.metrics)
            for group in (self._stored(metric) or {}).get("groups", ())
            if group["shared"] and self.spec.design.names_no_unit
        }

    @cached_property
    def windows(self) -> dict[tuple[int, Key], Series | None]:
        """By the index of a metric and a group, the figures of each of its windows."""
        return {
            (index, tuple(group["group"])): group["windows"]
            for index, metric in enumerate(self.spec.metrics)
            for group in (self._stored(metric) or {}).get("groups", ())
        }

    @cached_property
    def profiles(self) -> dict[Key, Mapping[str, Any]]:
        """By group, with () for all together."""
        return {tuple(each["group"]): each for each in self.content["profiles"]}

    def _others(self, index: int, key: Key) -> list[Key]:
        """The groups by which a new one is judged: of the same model, if it has that."""
        every = list(self.entries.get(index, ()))
        has_models = self.content["by"][-1:] == ["model"]
        return [each for each in every if has_models and each[-1] == key[-1]] or every

    def peer(self, index: int, key: Key, least: int) -> Key | None:
        """The group itself, if it has a value from so many rows; or else the worst that has."""
        entries, scale = self.entries[index], self.spec.metrics[index].definition.scale

        def is_known(each: Key) -> bool:
            old = entries.get(each)
            return old is not None and old.n >= least and not math.isnan(old.estimate)

        if is_known(key):
            return key
        others = filter(is_known, self._others(index, key))
        return min(others, key=lambda each: scale.merit(entries[each].estimate), default=None)

    def has_windows(self, index: int) -> bool:
        stored = self._stored(self.spec.metrics[index]) if index in self.entries else None
        return bool(stored and stored["groups"] and stored["groups"][0]["windows"] is not None)

    def knows(self, index: int, key: Key) -> bool:
        """Whether it has enough windows of a group to say what is normal there."""
        values = (self.windows.get((index, key)) or {}).get("estimate", ())
        return len(values) - values.count(None) >= FEWEST_WINDOWS

    def history(self, index: int, key: Key) -> MetricHistory | None:
        """That of a group; or where it knows too little, that of the others taken together."""
        own = key if self.knows(index, key) else None
        model = key[-1:] if self.content["by"][-1:] == ["model"] else ()
        if (index, own, model) not in self._histories:
            keys = self._others(index, key) if own is None else [own]
            every = [self.windows[index, each] or {} for each in keys if self.knows(index, each)]
            step = 1 + sum(len(each["n"]) for each in every) // _MOST_POOLED * (own is None)
            series = {k: [v for each in every for v in each[k]][::step] for k in (every or [{}])[0]}
            history = MetricHistory(self.spec.metrics[index].definition, series)
            self._histories[index, own, model] = history if series else None
        return self._histories[index, own, model]

    def class_counts(self, index: int, key: Key) -> Array:
        """Two rows: the cases of the rarer class and all cases, in each window or over all."""
        if history := self.history(index, key):
            counts = [*zip(history.series["rarest"], history.series["n"], strict=True)]
        else:
            entries = self.entries.get(index, {})
            keys = [key] if key in entries else self._others(index, key)
            counts = [(entries[each].rarest, entries[each].n) for each in keys]
        found = np.array(counts, float).reshape(-1, 2)
        return np.asarray(found[~np.isnan(found[:, 0])].T)

    def expected(self, index: int, key: Key, name: str, rows: int) -> float | None:
        """The least `n` or `units` that so many rows of a group normally have."""
        if (old := self.entries.get(index, {}).get(key)) is None or key not in self.sizes:
            return None
        had = most = getattr(old, name)
        if (windows := self.windows.get((index, key))) and windows[name]:
            most = np.median(np.array(windows[name]))
        return float(min(had * rows / max(sum(self.sizes[key]), 1), most))

    @cached_property
    def segments(self) -> dict[tuple[int, str], dict[Key, Mapping[str, Any]]]:
        """By the index of a metric and a column that explains it: each group's figures."""
        found = {}
        for index, metric in enumerate(self.spec.metrics):
            stored = (self._stored(metric) or {}).get("segments", {})
            for column in self.spec.explaining(index):
                if column not in stored:
                    raise InputError(
                        f"The baseline has no {metric.describe()} by {quote(column)}, which "
                        f"explain needs. {_AGAIN}"
                    )
                found[index, column] = {tuple(each["group"]): each for each in stored[column]}
        return found

    @cached_property
    def drift(self) -> dict[str, Mapping[str, Any]]:
        stored = {each["column"]: each for each in self.content["drift"]}
        for column in self.spec.drifting:
            if column not in stored:
                raise InputError(f"The baseline has no counts of {quote(column)}. {_AGAIN}")
        return stored

    @cached_property
    def follows(self) -> dict[str, Mapping[str, Any]]:
        stored = {each["column"]: each for each in self.content["follows"]}
        for column in self.spec.following:
            if column not in stored:
                raise InputError(f"The baseline has no scores by {quote(column)}. {_AGAIN}")
        return stored
