"""Whether groups are treated alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.interval import intervals
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, as_list, need_free_names, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Predictions,
    Task,
    WeightKind,
)
from polars_eval.inference.contrasts import Contrasts, need_interval, p_values_of
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup, need_level
from polars_eval.inference.units import Array, numbered, places_of
from polars_eval.metrics.catalog import Metrics, built_in, resolve
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Policy, flag_list
from polars_eval.scoring.plan import make_plan

_CONTRASTS = [
    f"{name}{end}" for name in ("difference", "ratio") for end in ("", "_lower", "_upper")
]
RESULT: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(["estimate", "lower", "upper", *_CONTRASTS, "p_adjusted"], pl.Float64),
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_OF_DECISIONS = ("selection_rate", "sensitivity", "false_positive_rate")


def _is_named(value: Any, given: Any) -> bool:
    """The command line has only text."""
    text = str(given).capitalize() if isinstance(value, bool) else str(given)
    return bool(value == given or str(value) == text)


@dataclass(frozen=True)
class _Gaps:
    scored: Scored
    by: Sequence[Column]
    across: Sequence[Column]
    level: float

    @property
    def _groups(self) -> pl.DataFrame:
        return self.scored.table.gather_every(len(self.scored.setup.plan.models))

    @property
    def _sizes(self) -> Array:
        counts_cases = self.scored.setup.weight_kind == "frequency"
        return self.scored.noise(0, 0).units if counts_cases else self._groups["n"].to_numpy()

    def _named(self, reference: Any) -> Array:
        """Whether each group is the one that the user named."""
        names = [column.name for column in self.across]
        given = (
            [*map(reference.get, names)] if isinstance(reference, Mapping) else as_list(reference)
        )
        groups = self._groups.select(column.slot for column in self.across).rows()
        found = np.array(
            [len(row) == len(given) and all(map(_is_named, row, given)) for row in groups], bool
        )
        if groups and not found.any():
            known = dict.fromkeys(row if len(row) > 1 else row[0] for row in groups)
            raise InputError(
                f"reference is {quote(reference)}, which is no group of {listing(names)}. "
                f"Choose from {listing(known)}."
            )
        return found

    def _pairs(self, reference: Any) -> tuple[Array, Array]:
        """For each group: its reference, or -1 if that is absent, and how many others share it."""
        boards = numbered(self._groups, [key.slot for key in self.by])
        merit = self._sizes if reference is None else self._named(reference)
        places, others = np.arange(len(boards)), np.zeros(len(boards), int)
        against = np.full(len(boards), -1)
        for own in places_of(boards, int(boards.max(initial=-1)) + 1):
            if len(places[own]) and (reference is None or merit[own].any()):
                against[own], others[own] = places[own][merit[own].argmax()], len(places[own]) - 1
        return against, others

    @np.errstate(all="ignore")
    def _of_metric(self, contrasts: Contrasts, against: Array, others: Array) -> Array:
        """A row for each of `_CONTRASTS`, and one for `p_adjusted`."""
        own, value = np.arange(len(against)), contrasts.estimates.value
        tests = np.maximum(others, 1) * len(self.scored.setup.plan.every_metric)
        alpha, difference = (1 - self.level) / tests, value - value[against]
        ratio = np.where((value >= 0) & (value[against] > 0), value / value[against], np.nan)
        tested = [
            *(difference, *contrasts.difference(own, against, alpha)),
            *(ratio, *contrasts.ratio(own, against, alpha)),
            np.minimum(p_values_of(contrasts.deviates(own, against)) * tests, 1),
        ]
        itself = [*[difference] * 3, *[ratio] * 3, 1 + difference]
        return np.where(against < 0, np.nan, np.where(own == against, itself, tested))

    def table(self, reference: Any, policy: Policy) -> pl.DataFrame:
        plan, pairs = self.scored.setup.plan, self._pairs(reference)
        found = intervals(self.scored, self.level, "auto", policy)
        places = np.ndindex(len(plan.models), len(plan.metrics))
        every = [self._of_metric(Contrasts(self.scored, *each), *pairs) for each in places]
        figures = np.stack(every, 2).reshape(len(_CONTRASTS) + 1, -1)
        columns = map(pl.Series, [*_CONTRASTS, "p_adjusted"], figures)
        found = found.with_columns(column.fill_nan(None) for column in columns)
        is_alone = pl.col("estimate").is_not_null() & pl.col("difference").is_null()
        has_no_ratio = (pl.col("estimate") == pl.col("difference")) & pl.col("ratio").is_null()
        more = flag_list({"no_reference": is_alone, "zero_denominator": has_no_ratio})
        found = found.with_columns(flags=pl.concat_list("flags", more))
        return found.select(*plan.named_groups(), *RESULT)


def _default_metrics(first: MetricSpec, options: dict[str, Any]) -> list[MetricSpec]:
    if first.definition.kind == "labels" or options.get("cutoff") is not None:
        return resolve([built_in(name) for name in _OF_DECISIONS], options)
    return [first]


def gaps(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    across: Columns,
    metrics: Metrics | None = None,
    reference: Any = None,
    by: Columns | None = None,
    level: float = 0.95,
    cluster: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Each group of the columns `across` against the `reference` group, by default the largest.

    It gives the groups, `metric`, `estimate`, `lower`, `upper`, the `difference` and the `ratio`,
    each with `_lower` and `_upper`, `p_adjusted`, `n` and `flags`. The bounds of differences and
    ratios hold for all groups and metrics at once. `reference` is a value, or one for each column.
    For decisions, the default metrics are `selection_rate`, `sensitivity` and
    `false_positive_rate`.

    >>> df = pl.DataFrame({"sex": ["f"] * 100 + ["m"] * 200, "y": [1, 0] * 150})
    >>> df = df.with_columns(hired=pl.Series([1] * 20 + [0] * 80 + [1, 0] * 100))
    >>> found = df.eval.gaps("y", "hired", across="sex", metrics="selection_rate")
    >>> found.select("sex", "ratio", pl.col("ratio_upper").round(2)).rows()
    [('f', 0.4, 0.59), ('m', 1.0, 1.0)]
    """
    policy, level, source = Policy.of(guard, allow), need_level(level), Source(frame, by)
    keys = list(source.keys)
    groups = [source.add_key(each, "across") for each in source.expand(across, "across")]
    if not groups:
        raise InputError("across is empty. Name the column whose groups are to be compared.")
    if metrics is None:
        first = choose_one(source, actual, predicted, None, task, options)
        chosen = _default_metrics(first, options)
    else:
        chosen = resolve(metrics, options)
    plan = make_plan(source, actual, predicted, chosen)
    need_free_names(groups, RESULT, "across")
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind)
    for compiled in plan.compiled[0]:
        need_interval(compiled, "gaps")

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        return _Gaps(Scored.of_rows(setup, rows), keys, groups, level).table(reference, policy)

    return on_rows(frame, source, work, {**setup.group_types, **RESULT})
