"""Why a metric moved between two frames."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_eval.analyses.decomposition import Causes, Decomposition, Period
from polars_eval.analyses.features import Feature, binned, id_check, take_features
from polars_eval.analyses.periods import Periods
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.source import on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Prediction,
    Task,
)
from polars_eval.inference.design import Design
from polars_eval.inference.estimates import Estimates, estimate, need_interval
from polars_eval.inference.found_units import under_units
from polars_eval.inference.influence import Influence
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, need_level
from polars_eval.inference.units import GROUP, Array, numbered, partition
from polars_eval.inference.variance import Sampling, borrows, of_other_days, satterthwaite
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.metrics.formulas.compile import Check
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Checks, Policy, flag_check
from polars_eval.scoring.plan import is_wide, reuse

RESULT: dict[str, Any] = {
    **dict.fromkeys(["feature", "segment"], pl.String),
    **dict.fromkeys(["share_before", "share", "before", "estimate", "standard_error"], pl.Float64),
    **dict.fromkeys(["mix", "within", "p_adjusted"], pl.Float64),
    "cause": pl.String,
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_FEWEST_CLUSTERS = 10
REMAINDER = "(remainder)"
_PERIODS = ("reference", "frame")
_BIN = Column("segment", "bin", pl.UInt8(), pl.col("bin"))
_WHOLE = Column("group", "whole", pl.Int64(), pl.col("whole"))
_PERIOD = Column("rows", "period", pl.String(), pl.col("period"))


def _share_variances(influence: Influence, sampling: Sampling) -> Array:
    rows, weight = influence.each_row, influence.compiled.inputs.weight
    weights = np.ones(rows.count) if weight is None else influence.column(weight)
    return sampling.share_variances(weights, rows.group, rows.groups)


def _whole_sampling(influence: Influence, design: Design) -> Sampling:
    """A cluster counts once, however many groups it has rows in."""
    return design.sampling(influence.rows.drop(GROUP), frequency=influence.each_row.frequency)


def _shares(influence: Influence) -> tuple[Array, Array]:
    """Each group's share of the weight, and its standard error."""
    rows, weight = influence.each_row, influence.compiled.inputs.weight
    if not rows.count:
        return np.full(rows.groups, np.nan), np.full(rows.groups, np.nan)
    weights = np.ones(rows.count) if weight is None else influence.column(weight)
    variances = _share_variances(influence, _whole_sampling(influence, influence.design))
    return np.bincount(rows.group, weights, rows.groups) / weights.sum(), np.sqrt(variances)


@dataclass(frozen=True, eq=False)
class _Scored:
    """One feature in one period, with the bins of every group of `by` scored together."""

    estimates: Estimates

    def rows_of(self, whole: int) -> slice:
        start, end = np.searchsorted(self.estimates[_WHOLE.slot], [whole, whole + 1])
        return slice(int(start), int(end))

    @cached_property
    def flags(self) -> list[list[str]]:
        sample = self.estimates.sample
        checks = sample.study.plan.checks.where(advice=False).broken(sample.table)
        own = sample.table.select(_BIN.slot, flags=checks.flags())["flags"].to_list()
        return [[*of_inputs, *self.estimates.flags(row)] for row, of_inputs in enumerate(own)]

    @cached_property
    def variances(self) -> Array:
        """Of each value: with each day taken alone, in the long run, and with independent rows."""
        influence, lasting = (
            self.estimates.sample.influence(),
            self.estimates["standard_error"] ** 2,
        )
        if not has_influence(influence.compiled):
            return np.array([lasting, lasting, np.zeros_like(lasting)])
        each = influence.influence(influence.each_row)
        apart = influence.sampling.apart.variance(influence.by_cell)[0]
        return np.array([apart, lasting, influence.each_row.dot(each, each)])


@dataclass(frozen=True, eq=False)
class _Segments:
    """One group's part of that. Its arrays have a value for each bin of the feature."""

    scored: _Scored
    rows: slice
    bins: int
    whole: float

    def __getitem__(self, name: str) -> Array:
        """A column of the estimates, for the bins that have rows."""
        return self.scored.estimates[name][self.rows]

    @cached_property
    def influence(self) -> Influence:
        every, groups = self.scored.estimates.sample.influence(), range(self.rows.stop)[self.rows]
        if len(groups) == every.groups:
            return every
        rows = every.rows_of(groups).with_columns(pl.col(GROUP) - groups[0])
        return replace(every, rows=rows, groups=len(groups), statistics=None)

    def added_by_days(self, others: int, in_groups: Array) -> list[Array]:
        """By bin, what a few `others` add to the variance of its value and its share; and the df.

        `in_groups` says on how many of those days each bin has rows.
        """
        influence = self.influence
        whole = _whole_sampling(influence, influence.design)
        samplings = whole.apart, whole, _whole_sampling(influence, influence.design.unrelated)
        shares = [_share_variances(influence, each) for each in samplings]

        def added(variances: Any, days: Array, others: Any) -> list[tuple[Array, Array]]:
            apart, lasting = (np.nan_to_num(each - variances[2]).clip(0) for each in variances[:2])
            return of_other_days(apart, lasting, days, others)

        of_value = added(self.scored.variances[:, self.rows], self["units"], in_groups.clip(1))
        both = of_value, added(shares, whole.cells.cases, others)
        return [*(first + second for (first, _), (second, _) in both), satterthwaite(*of_value)]

    def in_bins(self, values: Array, absent: float = 0.0) -> Array:
        every = np.full(self.bins, absent)
        every[self[_BIN.slot]] = values
        return every

    @property
    def flags(self) -> list[list[str]]:
        own = dict(zip(self[_BIN.slot].tolist(), self.scored.flags[self.rows], strict=True))
        return [own.get(index, []) for index in range(self.bins)]

    @cached_property
    def period(self) -> Period:
        shares, errors = _shares(self.influence)
        return Period(
            self.whole,
            self.in_bins(shares),
            self.in_bins(errors),
            self.in_bins(self["estimate"], np.nan),
            self.in_bins(self["standard_error"], np.nan),
            self.in_bins(self["units"]),
            self.in_bins(self["df"], np.nan) if self.influence.design.time else math.inf,
        )

    def varying_as(self, other: _Segments, days: pl.DataFrame) -> Period:
        """For a few days, given by bin: their rows' noise, and what the other period's days add."""
        own, units = self.period, other.period.units
        by_bin = np.bincount(days["bin"], minlength=self.bins)[other[_BIN.slot]]
        added = other.added_by_days(days["day"].n_unique(), by_bin)
        of_value, of_share, df = map(other.in_bins, added)
        return replace(
            own,
            standard_error=np.sqrt(own.standard_error**2 + of_value),
            share_error=np.sqrt(own.share_error**2 + of_share),
            units=np.where(units > 0, units, own.units),
            design_df=np.where(units > 0, df.clip(1), math.inf),
        )


def _few_clusters(rows: pl.DataFrame, cluster: Column | None) -> int | None:
    return rows.height if cluster and 0 < rows[cluster.slot].n_unique() < _FEWEST_CLUSTERS else None


def _few_check(metric: str, cluster: Column | None) -> Check:
    cause = f"has under {_FEWEST_CLUSTERS} clusters in {{rows}}, so a cause will seldom hold up"
    fix = "The parts still add up. To ask only where the change lies, pass {cluster=False}."
    name = cluster.name if cluster else ""
    return flag_check("small_sample", metric, name, message=cause, fix=fix)


#: From the index of a period, a feature's slot, and whether the period has too few days.
_Scorer: TypeAlias = Callable[[int, str, bool], _Scored]


@dataclass(frozen=True)
class _ChangeExplainer:
    study: Study
    features: Sequence[Column]
    level: float

    def _scorer(self, rows: pl.DataFrame) -> _Scorer:
        sides = [rows.filter(period=name) for name in _PERIODS]

        # A single group keeps nothing of one feature for the next.
        @lru_cache(None if self.study.plan.keys else 0)
        def scored(side: int, slot: str, is_short: bool) -> _Scored:
            design = self.study.design.unrelated if is_short else self.study.design
            study = replace(self.study.keyed_by(_WHOLE, _BIN), design=design)
            sample = Sample.of_rows(study, sides[side].with_columns(bin=f"bin of {slot}"))
            return _Scored(estimate(sample, resampled="rough"))

        return scored

    def _periods(
        self,
        scorer: _Scorer,
        sides: Sequence[pl.DataFrame],
        wholes: Sequence[float],
        slot: str,
        bins: int,
    ) -> tuple[list[_Segments], list[Period]]:
        design, both = self.study.design, []
        days = [
            side[design.time.slot].n_unique() if design.time and design.is_by_time else 0
            for side in sides
        ]
        is_night = [borrows(own, max(days)) for own in days]
        for side, (rows, whole, is_short) in enumerate(zip(sides, wholes, is_night, strict=True)):
            scored = scorer(side, slot, is_short)
            both.append(_Segments(scored, scored.rows_of(rows[_WHOLE.slot][0]), bins, whole))

        def days_by_bin(rows: pl.DataFrame) -> pl.DataFrame:
            assert design.time is not None
            return rows.select(bin=f"bin of {slot}", day=design.time.slot).unique()

        return both, [
            both[i].varying_as(both[1 - i], days_by_bin(sides[i]))
            if is_night[i]
            else both[i].period
            for i in (0, 1)
        ]

    def _rows(
        self,
        scorer: _Scorer,
        sides: Sequence[pl.DataFrame],
        wholes: Sequence[float],
        features: dict[Column, Feature],
    ) -> Iterator[dict[str, Any]]:
        rows, splits, remainders = [], [], []
        for column, feature in features.items():
            (before, now), (old, new) = self._periods(
                scorer, sides, wholes, column.slot, feature.bins
            )
            earlier, flags, n = before.flags, now.flags, now.in_bins(now["n"])
            splits.append(split := Decomposition(old, new))
            figures = zip(
                old.share,
                new.share,
                old.value,
                new.value,
                new.standard_error,
                split.mix,
                split.within,
                strict=True,
            )
            for index, own in enumerate(figures):
                row = dict(
                    zip(
                        RESULT, [column.name, feature.condition((index, index)), *own], strict=False
                    )
                )
                rows.append(
                    row
                    | {"n": int(n[index]), "flags": [*dict.fromkeys(earlier[index] + flags[index])]}
                )
            if split.remainder:
                left = {"segment": REMAINDER, "mix": 0.0, "within": split.remainder, "flags": []}
                remainders.append({"feature": column.name, **left})
        causes = Causes.of(splits, 1 - self.level)
        for index in causes.order:
            if rows[index]["share"] or rows[index]["share_before"]:
                cause = str(causes.kind[index]) or None
                yield rows[index] | {"p_adjusted": causes.p_adjusted[index], "cause": cause}
        yield from remainders

    @np.errstate(all="ignore")
    def table(self, periods: Periods, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        plan = self.study.plan
        sides = zip(periods.both(rows), _PERIODS, strict=True)
        rows = pl.concat(side.with_columns(period=pl.lit(name)) for side, name in sides)
        coded = {column: binned(column, rows[column.slot]) for column in self.features}
        features = {column: each for column, each in coded.items() if each}
        ids = {c.slot: id_check(plan.metrics[0].name, c) for c in coded if c not in features}
        rows = rows.with_columns(
            pl.Series(f"bin of {c.slot}", f.codes) for c, f in features.items()
        )

        def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
            return replace(self, study=study).explained(periods, rows, features, ids, policy)

        searched = self.study.keyed_by(*plan.keys, _PERIOD)
        return under_units(
            "explain_change", self.study, rows, plan.keys, policy, work, searched=searched
        )

    def explained(
        self,
        periods: Periods,
        rows: pl.DataFrame,
        features: dict[Column, Feature],
        ids: dict[str, Check],
        policy: Policy,
    ) -> pl.DataFrame:
        """`ids` has the advice on features that were skipped."""
        plan, found = self.study.plan, []
        checks = replace(plan.checks, keys={**plan.groups, "period": "rows"})
        checks = checks.adding("few", _few_check(plan.metrics[0].name, self.study.design.cluster))
        rows = rows.with_columns(pl.Series(_WHOLE.slot, numbered(rows, plan.slots)))
        alone, flagged, scorer = reuse(replace(plan, keys=())), [], self._scorer(rows)
        together = self.study.keyed_by(_WHOLE, _PERIOD).plan.scores(rows.lazy()).collect()
        every_flag = checks.flags().explode().drop_nulls().unique(maintain_order=True)
        # The reference comes first, though "frame" sorts before it.
        by_whole = together.reverse().partition_by(_WHOLE.slot, as_dict=True)
        for number, group in enumerate(partition(rows, plan.slots)):
            keys = {key.name: group[key.slot][0] for key in plan.keys}
            parts = [group.filter(period=name) for name in _PERIODS]
            if all(part.height for part in parts):
                scores = by_whole[number,].drop(_WHOLE.slot, _PERIOD.slot)
            else:
                scores = pl.concat(pl.collect_all(alone.scores(part.lazy()) for part in parts))
            scores = scores.with_columns(
                *(group[slot].head(1).new_from_index(0, 2) for slot in plan.slots),
                period=pl.Series(_PERIODS),
            )
            few = [_few_clusters(part, self.study.design.cluster) for part in parts]
            scores = scores.with_columns(few=pl.Series(few, dtype=pl.Int64))
            flagged.append(scores)
            said = scores.select(flags=every_flag)
            flags = [*said["flags"], *(["id_feature"] if ids else [])]
            if scores["value0"].has_nulls() or not features:
                found.append({**keys, "n": scores["n"][1], "flags": flags})
            else:
                own = self._rows(scorer, parts, scores["value0"].to_list(), features)
                found += [
                    {**keys, **row, "flags": [*dict.fromkeys(flags + row["flags"])]} for row in own
                ]
        policy.report(
            *[(checks, pl.concat(flagged))] if flagged else [],
            (Checks(ids, {}), pl.DataFrame({slot: [rows.height] for slot in ids})),
        )
        table = pl.DataFrame(found, periods.schema(RESULT)).with_columns(self.study.unit)
        return table.with_columns(
            pl.col(name).fill_nan(None)
            for name in ("before", "estimate", "standard_error", "p_adjusted")
        )


def explain_change(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Prediction | None = None,
    *,
    reference: Any,
    features: Columns,
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Splits the change since the frame `reference` by each of `features`, likeliest cause first.

    It gives the groups, `feature`, `segment` as SQL, `share_before`, `share`, the metric `before`
    and its `estimate` now with its `standard_error`, what the segment adds by a shift in the `mix`
    and by a change `within` it, `p_adjusted`, which of the two is a `cause`, `n` and `flags`. Each
    feature's `mix` and `within` add up to the change, with a row "(remainder)" where the metric is
    no mean.

    >>> old = pl.DataFrame({"shop": ["a", "b"] * 100, "y": 0.0, "p": [1.0, 1.0, 3.0, 3.0] * 50})
    >>> new = old.with_columns(pl.col("p") + 2 * (pl.col("shop") == "b"))
    >>> found = new.eval.explain_change("y", "p", reference=old, features="shop", metric="mae")
    >>> found.select("segment", "mix", "within", "cause").rows()
    [("shop = 'b'", 0.0, 1.0, 'within'), ("shop = 'a'", 0.0, 0.0, None)]
    """
    if is_wide(predicted):
        raise InputError("explain_change takes one model. Name one column in predicted.")
    policy, periods = Policy.of(guard, allow), Periods.of(frame, reference, by, allow)
    source = periods.source
    columns = take_features(source, features)
    chosen = choose_one(source, actual, predicted, metric, task, options)
    design.need_pooled_rows("explain_change")
    design.refuse("explain_change", "fold", "it compares two frames, and no fitted models.")
    study = Study.of(source, actual, predicted, [chosen], design)
    need_interval(study.plan.compiled[0][0], "explain_change")
    periods.catch_up()
    explainer = _ChangeExplainer(study, columns, need_level(level))
    schema = periods.schema(RESULT)
    return on_rows(frame, source, lambda rows: explainer.table(periods, rows, policy), schema)
