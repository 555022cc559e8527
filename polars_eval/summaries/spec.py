"""What a summary is of: enough to build its plan again without the frame."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import polars as pl

from polars_eval.core.catalog import find
from polars_eval.core.classification import Labels
from polars_eval.core.columns import ClassColumns, Column
from polars_eval.core.definition import Metric
from polars_eval.core.errors import InputError, need_count, quote
from polars_eval.core.source import Source
from polars_eval.core.statistics import Statistic
from polars_eval.guards.verdict import Verdict
from polars_eval.scoring.plan import Model, Plan

#: Bins for each doubling of the score.
RESOLUTION = 2048
#: A standard error needs a sum for each pair of a formula's sums.
_MOST_SUMS = 4
_CANNOT_MERGE = {
    "quantile": "a quantile needs every row",
    "gain": "it ranks the items of one list",
    "class_ranks": "it ranks many classes; name one with positive=...",
}


def products(verdict: Verdict) -> dict[tuple[Statistic, Statistic], str] | None:
    """Where the sums behind a metric's standard error are stored, if they are."""
    x, sums = verdict.inputs, [s for s in verdict.reads if s.kind == "sum"]
    plain = all(s.kind in ("rows", "total", "sum") for s in verdict.reads)
    if not plain or isinstance(x, Labels) or x._weight is not None or len(sums) > _MOST_SUMS:
        return None
    return {(a, b): f"{a.address}*{b.address}" for a, b in combinations_with_replacement(sums, 2)}


@dataclass(frozen=True)
class Recipe:
    #: Plain data, as in the file. A column is given as its slot.
    settings: Mapping[str, Any]
    #: By slot.
    types: Mapping[str, pl.DataType]

    def __reduce__(self) -> Any:
        return Recipe, (self.settings, self.types)

    @classmethod
    def of(cls, source: Source, plan: Plan, resolution: int) -> Recipe:
        if need_count("resolution", resolution, 1, 2**30).bit_count() != 1:
            raise InputError(f"resolution must be a power of two, not {resolution}.")
        _need_mergeable(source, plan)

        def predictions(given: Column | ClassColumns) -> dict[str, Any]:
            if isinstance(given, Column):
                return {"column": given.slot}
            return {"classes": list(given.labels), "columns": [c.slot for c in given.columns]}

        metrics = [
            {
                "name": metric.name,
                "metric": metric._definition.name,
                "options": metric._settings(),
                "columns": {k: v.slot for k, v in metric.options.items() if isinstance(v, Column)},
            }
            for metric in plan.models[0].metrics
        ]
        settings = {
            "columns": {c.slot: {"name": c.name, "from": str(v)} for c, v in source.taken.items()},
            "by": plan.slots,
            "actual": plan.actual.slot,
            "models": [{"model": m.label, **predictions(m.predicted)} for m in plan.models],
            "metrics": metrics,
            "resolution": int(resolution),
        }
        return cls(settings, {column.slot: column.dtype for column in source.taken})

    @property
    def bits(self) -> int:
        return int(self.settings["resolution"]).bit_length() - 1

    def column(self, slot: str) -> Column:
        return Column(self.settings["columns"][slot]["name"], slot, self.types[slot], pl.col(slot))

    @cached_property
    def plan(self) -> Plan:
        metrics = []
        for each in self.settings["metrics"]:
            columns = {option: self.column(slot) for option, slot in each["columns"].items()}
            metrics.append(Metric(find(each["metric"]), each["name"], each["options"] | columns))
        models = [
            Model(
                each["model"],
                self.column(each["column"])
                if "column" in each
                else ClassColumns(tuple(each["classes"]), tuple(map(self.column, each["columns"]))),
                metrics,
            )
            for each in self.settings["models"]
        ]
        keys = [self.column(slot) for slot in self.settings["by"]]
        variant = None if models[0].label is None else "model"
        return Plan(keys, self.column(self.settings["actual"]), models, variant)

    @cached_property
    def statistics(self) -> list[Statistic]:
        """Those of the plan, and those that only standard errors need."""
        pairs = {
            address: pair
            for verdicts in self.plan.verdicts
            for verdict in verdicts
            for pair, address in (products(verdict) or {}).items()
        }
        extra = [
            Statistic("sum", [a.inputs[0].cast(float) * b.inputs[0]], name=name, address=name)
            for name, (a, b) in pairs.items()
        ]
        return [*self.plan.statistics.all, *extra]

    def grouped(self, by: Sequence[str]) -> Recipe:
        """The same, with only some of its group columns."""
        slots = {key.name: key.slot for key in self.plan.keys}
        for name in by:
            if not isinstance(name, str) or name not in slots:
                raise InputError(
                    f"This summary has no group column {quote(name)}; it has "
                    f"{', '.join(map(quote, slots)) or 'none'}. Summarize again with it in by."
                )
        kept = [slots[name] for name in dict.fromkeys(by)]
        return replace(self, settings={**self.settings, "by": kept})

    def _traits(self) -> dict[str, str]:
        origins, plan = self.settings["columns"], self.plan
        metrics = [f"{m.name}: {m._describe()}" for m in plan.models[0].metrics]
        return {
            "by": str([key.name for key in plan.keys]),
            "metrics or their options": "; ".join(metrics),
            "resolution": str(self.settings["resolution"]),
            "columns": str([origin["from"] for origin in origins.values()]),
            "actual and predicted": str([self.settings[k] for k in ("actual", "models")]),
        }

    def need_alike(self, other: Recipe) -> None:
        if self.settings == other.settings:
            return
        theirs = other._traits()
        for trait, ours in self._traits().items():
            if ours != theirs[trait]:
                raise InputError(
                    f"These summaries differ in {trait}: {ours} against {theirs[trait]}. "
                    "Make them with the same arguments."
                )

    def widened(self, other: Recipe) -> Recipe:
        """The recipe whose column types hold those of both."""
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
        if all(dtype.is_numeric() for dtype in both):
            empty = [pl.DataFrame(schema={"value": dtype}) for dtype in both]
            return pl.concat(empty, how="vertical_relaxed").dtypes[0]
        raise InputError(
            f"Column {quote(own.name)} is {own.dtype} in one summary and {other.dtype} in another. "
            "Cast it to one type before summarizing."
        )


def _need_mergeable(source: Source, plan: Plan) -> None:
    for column, value in source.taken.items():
        if isinstance(value, pl.Expr) and not value.meta.is_row_separable():
            raise InputError(
                f"The expression for {quote(column.name)} looks at other rows, so its summaries "
                "would not merge. Compute it first, with with_columns."
            )
    for verdict in plan.verdicts[0]:
        reasons = [_CANNOT_MERGE[s.kind] for s in verdict.reads if s.kind in _CANNOT_MERGE]
        if "order_by" in verdict.metric.options:
            reasons.append("with order_by it needs the whole series; give it a scale column")
        if reasons:
            raise InputError(
                f"{verdict.metric.name} cannot be merged: {reasons[0]}. "
                "Leave it out of the summary, and get it from score."
            )
