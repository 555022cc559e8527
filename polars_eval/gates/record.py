"""A baseline as the gates of one gate file read it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import as_list
from polars_eval.gates.history import Series
from polars_eval.gates.keys import Key
from polars_eval.gates.spec import Spec
from polars_eval.gates.worsening import SharedNoise
from polars_eval.inference.estimates import Estimate
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import is_wide
from polars_eval.storage.baselines import Baseline

_AGAIN = "Make the baseline again with this gate file."


def sampling_of(spec: Spec) -> dict[str, Any]:
    # `predicted` may differ, so that a new model can be held to the old one's baseline.
    return {
        "actual": spec.actual,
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


@dataclass(frozen=True, eq=False)
class BaselineRecord:
    """What a `Baseline` holds, for the gates of one spec."""

    content: Mapping[str, Any]
    spec: Spec

    @classmethod
    def of(cls, baseline: Baseline, spec: Spec) -> BaselineRecord:
        """A baseline that does not fit is refused here."""
        record, ours = cls(baseline._content, spec), sampling_of(spec)  # noqa: SLF001
        for key in ours if spec.metrics else ("time", "every"):
            _need_same(key, record.content[key], ours[key])
        # Drift is that of the frame's own groups, whatever its models.
        if record.content["by"] != [*spec.by, "model"]:
            _need_same("by", record.content["by"], ours["by"])
        assert None not in (record.entries, record.drift, record.segments)
        return record

    def need_zone(self, zone: str | None) -> None:
        """Days that are cut at another hour are other windows."""
        made = self.content["time_zone"]
        if made and zone and made != zone:
            raise InputError(
                f"Column {quote(self.content['time'])}, given as time, is in the time zone "
                f"{quote(zone)}, and the baseline's was in {quote(made)}. Convert it with "
                f"dt.convert_time_zone({quote(made)}), or make the baseline again."
            )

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
