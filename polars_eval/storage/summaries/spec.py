"""What a summary is of: enough to build its plan again without the frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, Form, is_elementwise, text_of
from polars_eval.core.errors import InputError, need_count, quote
from polars_eval.core.source import Source
from polars_eval.core.times import is_same_zone
from polars_eval.metrics.catalog import find_stored
from polars_eval.metrics.formulas import probe
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import Model, Plan, reuse
from polars_eval.scoring.states import StateLayout, layout_of, need_mergeable

#: Bins for each doubling of the score.
RESOLUTION = 2048


def _recorded(metric: MetricSpec) -> dict[str, Any]:
    record = {
        "name": metric.name,
        "metric": metric.definition.name,
        "built_in": metric.definition.built_in,
        "options": metric.settings,
        "columns": {k: v.slot for k, v in metric.options.items() if isinstance(v, Column)},
    }
    return record if metric.definition.built_in else record | {"formula": probe.fingerprint(metric)}


def _origin(column: Column, value: str | pl.Expr) -> dict[str, Any]:
    exact = {} if isinstance(value, str) else probe.identity_of(value)
    return {"name": column.name, "from": text_of(value), **exact}


def changed_formula(name: str) -> InputError:
    return InputError(
        f"The formula of {name} has changed since this summary was made. Define it as it was, "
        "or summarize the rows again."
    )


@dataclass(frozen=True)
class SummarySpec:
    #: Plain data, as in the file. A column is given as its slot.
    settings: Mapping[str, Any]
    #: By slot.
    types: Mapping[str, pl.DataType]
    #: The slips that whoever reads it allows. They are no part of the file.
    allowed: frozenset[str] = frozenset()

    def __reduce__(self) -> Any:
        return SummarySpec, (self.settings, self.types)

    @classmethod
    def of(cls, source: Source, plan: Plan, resolution: int) -> SummarySpec:
        if need_count("resolution", resolution, 1, 2**30).bit_count() != 1:
            raise InputError(f"resolution must be a power of two, not {resolution}.")
        for column, value in source.taken.items():
            if isinstance(value, pl.Expr) and not is_elementwise(value):
                raise InputError(
                    f"The expression for {quote(column.name)} looks at other rows, so its "
                    "summaries would not merge. Compute it first, with with_columns."
                )
        for compiled in plan.compiled[0]:
            need_mergeable(compiled)

        def predictions(given: Column | ColumnSet) -> dict[str, Any]:
            if isinstance(given, Column):
                return {"column": given.slot}
            return {given.form: list(given.labels), "columns": [c.slot for c in given.columns]}

        settings = {
            "columns": {c.slot: _origin(c, v) for c, v in source.taken.items()},
            "by": plan.slots,
            "actual": plan.actual.slot,
            "models": [{"model": m.label, **predictions(m.predicted)} for m in plan.models],
            "metrics": [_recorded(metric) for metric in plan.metrics],
            "resolution": int(resolution),
        }
        return cls(settings, {column.slot: column.dtype for column in source.taken})

    @property
    def bits(self) -> int:
        return int(self.settings["resolution"]).bit_length() - 1

    def column(self, slot: str) -> Column:
        return Column(self.settings["columns"][slot]["name"], slot, self.types[slot], pl.col(slot))

    def _metric(self, record: Mapping[str, Any]) -> MetricSpec:
        definition = find_stored(record["metric"], record["built_in"])
        columns = {option: self.column(slot) for option, slot in record["columns"].items()}
        needed = {k for k, option in definition.own.items() if option.default is option.empty}
        if "formula" in record and not needed <= set(record["options"]) <= set(definition.options):
            raise changed_formula(definition.name)
        metric = MetricSpec(definition, record["name"], record["options"] | columns)
        if "formula" in record and not probe.same_formula(
            record["formula"], probe.fingerprint(metric)
        ):
            raise changed_formula(definition.name)
        return metric

    def _predicted(self, record: Mapping[str, Any]) -> Column | ColumnSet:
        if "column" in record:
            return self.column(record["column"])
        form = next(form for form in get_args(Form) if form in record)
        return ColumnSet(tuple(record[form]), tuple(map(self.column, record["columns"])), form)

    @cached_property
    def plan(self) -> Plan:
        metrics = [self._metric(each).allowing(self.allowed) for each in self.settings["metrics"]]
        models = [Model(m["model"], self._predicted(m), metrics) for m in self.settings["models"]]
        keys = [self.column(slot) for slot in self.settings["by"]]
        model_column = None if models[0].label is None else "model"
        return reuse(Plan(keys, self.column(self.settings["actual"]), models, model_column))

    @cached_property
    def layout(self) -> StateLayout:
        return layout_of(self.plan)

    def with_current_formulas(self) -> SummarySpec:
        """For a file that did not record its users' formulas, and is taken on trust."""
        metrics = [_recorded(metric) for metric in self.plan.metrics]
        return replace(self, settings={**self.settings, "metrics": metrics})

    def keyed_by(self, keys: Mapping[str, pl.DataType]) -> SummarySpec:
        """The same, with other group columns."""
        slots = {f"group{i}": name for i, name in enumerate(keys)}
        columns = {slot: {"name": name, "from": name} for slot, name in slots.items()}
        settings = {"by": list(slots), "columns": {**self.settings["columns"], **columns}}
        types = {slot: keys[name] for slot, name in slots.items()}
        return SummarySpec({**self.settings, **settings}, {**self.types, **types})

    def _traits(self) -> dict[str, str]:
        origins, plan = self.settings["columns"], self.plan
        metrics = [f"{metric.name}: {metric.describe()}" for metric in plan.metrics]
        own = [metric.definition.name for metric in plan.metrics if not metric.definition.built_in]
        return {
            "by": str([key.name for key in plan.keys]),
            "metrics or their options": "; ".join(metrics),
            "the metrics that are your own": str(own),
            "resolution": str(self.settings["resolution"]),
            "columns": str([origin["from"] for origin in origins.values()]),
            "actual and predicted": str([self.settings[k] for k in ("actual", "models")]),
        }

    def need_alike(self, other: SummarySpec) -> None:
        if self.settings == other.settings:
            return
        theirs = other._traits()
        for trait, ours in self._traits().items():
            if ours != theirs[trait]:
                raise InputError(
                    f"These summaries differ in {trait}: {ours} against {theirs[trait]}. "
                    "Make them with the same arguments, from columns of the same types."
                )
        for slot, origin in self.settings["columns"].items():
            own = other.settings["columns"].get(slot, {})
            # An expression may hold the name of its column's time zone, which `widened` compares.
            zones = {getattr(each.types.get(slot), "time_zone", None) for each in (self, other)}
            is_comparable = origin.get("polars") == own.get("polars") and len(zones) == 1
            if is_comparable and origin.get("digest") != own.get("digest"):
                raise InputError(
                    f"These summaries differ in an argument of {origin['from']}, such as its "
                    "digits or its time zone. Make them with the same expression."
                )
        for one, another in zip(self.settings["metrics"], other.settings["metrics"], strict=True):
            if "formula" in one and not probe.same_formula(one["formula"], another["formula"]):
                raise changed_formula(one["metric"])

    def widened(self, other: SummarySpec) -> SummarySpec:
        """The spec whose column types hold those of both."""
        types = {slot: self._wider(slot, other.column(slot)) for slot in self.types}
        return self if types == self.types else replace(self, types=types)

    def _wider(self, slot: str, other: Column) -> pl.DataType:
        own = self.column(slot)
        both = (own.dtype, other.dtype)
        if own.dtype == other.dtype:
            return own.dtype
        # The order of an Enum's classes is part of some metrics, but never of a group's name.
        is_key, texts = slot in self.settings["by"], own.is_text + other.is_text
        if texts == 2 and (is_key or pl.Enum not in both):
            return pl.String()
        # One CSV file may have only the group 7, and the next also 007.
        if texts == 1 and is_key and any(dtype.is_integer() for dtype in both):
            return pl.String()
        zones = [getattr(dtype, "time_zone", None) for dtype in both]
        if zones[0] and zones[1] and is_same_zone(zones[0], zones[1]):
            return own.dtype
        if all(dtype.is_numeric() for dtype in both):
            empty = [pl.DataFrame(schema={"value": dtype}) for dtype in both]
            return pl.concat(empty, how="vertical_relaxed").dtypes[0]
        raise InputError(
            f"Column {quote(own.name)} is {own.dtype} in one summary and {other.dtype} in another. "
            "Cast it to one type before summarizing."
        )
