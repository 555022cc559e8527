"""Why a metric moved between two frames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.decomposition import Causes, Decomposition, Period
from polars_eval.analyses.features import Feature, binned, id_check, take_features
from polars_eval.analyses.periods import Periods
from polars_eval.core.columns import Column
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
    WeightKind,
)
from polars_eval.inference.contrasts import need_interval
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup, need_level
from polars_eval.inference.units import Array, Units, numbered, partition
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.metrics.formulas.compile import Check
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Checks, Policy, own_check
from polars_eval.scoring.plan import is_wide, make_plan, reuse

RESULT: dict[str, Any] = {
    **dict.fromkeys(["feature", "segment"], pl.String),
    **dict.fromkeys(["share_before", "share", "before", "estimate"], pl.Float64),
    **dict.fromkeys(["mix", "within", "p_adjusted"], pl.Float64),
    "cause": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_FEWEST_CLUSTERS = 10
REMAINDER = "(remainder)"
_BIN = Column("segment", "bin", pl.UInt8(), pl.col("bin"))


def _shares(scored: Scored) -> tuple[Array, Array]:
    """Each group's share of the weight, and its standard error."""
    samples = scored.of_real_rows(scored.setup.sampled[0][0])
    units, weights = samples.units, samples.in_units(np.ones(samples.rows.height), samples.units)
    total = units.total(weights).sum()
    shares, sizes, counts = units.total(weights) / total, weights, units.frequency
    if samples.cluster:
        # A cluster counts once, however many groups it has rows in.
        clusters = np.zeros(units.count, int)
        clusters[units.of_row] = numbered(samples.rows, samples.cluster)
        whole = np.bincount(clusters, weights)
        sizes, squares = whole[clusters], (whole**2).sum() if len(whole) > 1 else np.nan
    else:
        squares = Units(1, units.group * 0, None, counts).total(weights**2)[0]
    variance = units.total(weights**2) - 2 * shares * units.total(weights * sizes)
    return shares, np.sqrt((variance + shares**2 * squares).clip(0)) / total


def _few_clusters(rows: pl.DataFrame, cluster: Column | None) -> int | None:
    return rows.height if cluster and 0 < rows[cluster.slot].n_unique() < _FEWEST_CLUSTERS else None


def _few_check(metric: str, cluster: Column | None) -> Check:
    cause = f"has under {_FEWEST_CLUSTERS} clusters in {{rows}}, so a cause will seldom hold up"
    fix = "The parts still add up. To ask only where the change lies, leave cluster out."
    name = cluster.name if cluster else ""
    return own_check(metric, "small_sample", "cluster", name, cause, fix, kept=True)


@dataclass(frozen=True)
class _Explainer:
    setup: InferenceSetup
    features: Sequence[Column]
    level: float

    def _period(
        self, rows: pl.DataFrame, slot: str, bins: int, whole: float
    ) -> tuple[Period, Array, list[list[str]]]:
        """Also each segment's rows and flags."""
        setup = replace(self.setup, plan=reuse(replace(self.setup.plan, keys=(_BIN,))))
        scored = Scored.of_rows(setup, rows.with_columns(bin=f"bin of {slot}"))
        found, places = scored.estimates(0, 0, for_gates=True), scored.table["bin"].to_numpy()

        def spread(values: Array, absent: float = 0.0) -> Array:
            every = np.full(bins, absent)
            every[places] = values
            return every

        flags: list[list[str]] = [[] for _ in range(bins)]
        checks = setup.plan.checks.where(advice=False).broken(scored.table)
        for group, own in enumerate(scored.table.with_columns(flags=checks.flags())["flags"]):
            flags[places[group]] = [*own, *found.flags_of(group)]
        figures = spread(found.value, np.nan), spread(found.error, np.nan), spread(found.units)
        shares, errors = _shares(scored)
        period = Period(whole, spread(shares), spread(errors), *figures)
        return period, spread(scored.table["n"].to_numpy()), flags

    def _rows(
        self,
        sides: Sequence[pl.DataFrame],
        wholes: Sequence[float],
        features: dict[Column, Feature],
    ) -> Iterator[dict[str, Any]]:
        rows, splits, remainders = [], [], []
        for column, feature in features.items():
            (old, _, earlier), (new, n, flags) = (
                self._period(side, column.slot, feature.bins, whole)
                for side, whole in zip(sides, wholes, strict=True)
            )
            splits.append(split := Decomposition(old, new))
            figures = zip(
                old.share, new.share, old.value, new.value, split.mix, split.within, strict=True
            )
            for place, own in enumerate(figures):
                row = dict(
                    zip(
                        RESULT, [column.name, feature.condition((place, place)), *own], strict=False
                    )
                )
                rows.append(
                    row
                    | {"n": int(n[place]), "flags": [*dict.fromkeys(earlier[place] + flags[place])]}
                )
            if split.remainder:
                left = {"segment": REMAINDER, "mix": 0.0, "within": split.remainder, "flags": []}
                remainders.append({"feature": column.name, **left})
        causes = Causes.of(splits, 1 - self.level)
        for place in causes.order:
            if rows[place]["share"] or rows[place]["share_before"]:
                cause = str(causes.kind[place]) or None
                yield rows[place] | {"p_adjusted": causes.p_adjusted[place], "cause": cause}
        yield from remainders

    @np.errstate(all="ignore")
    def table(self, periods: Periods, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        plan, found = self.setup.plan, []
        sides = zip(periods.both(rows), ["reference", "frame"], strict=True)
        rows = pl.concat(side.with_columns(period=pl.lit(name)) for side, name in sides)
        coded = {column: binned(column, rows[column.slot]) for column in self.features}
        features = {column: each for column, each in coded.items() if each}
        ids = {c.slot: id_check(plan.metrics[0].name, c) for c in coded if c not in features}
        rows = rows.with_columns(
            pl.Series(f"bin of {c.slot}", f.codes) for c, f in features.items()
        )
        checks = replace(plan.checks, keys={**plan.groups, "period": "rows"})
        checks = checks.adding("few", _few_check(plan.metrics[0].name, self.setup.cluster))
        alone, flagged = reuse(replace(plan, keys=())), []
        for group in partition(rows, plan.slots):
            keys = {key.name: group[key.slot][0] for key in plan.keys}
            parts = [group.filter(period=name) for name in ("reference", "frame")]
            scores = pl.concat(pl.collect_all(alone.scores(part.lazy()) for part in parts))
            scores = scores.with_columns(
                *(group[slot].head(1).new_from_index(0, 2) for slot in plan.slots),
                period=pl.Series(["reference", "frame"]),
            )
            few = [_few_clusters(part, self.setup.cluster) for part in parts]
            scores = scores.with_columns(few=pl.Series(few, dtype=pl.Int64))
            flagged.append(scores)
            said = scores.select(
                flags=checks.flags().explode().drop_nulls().unique(maintain_order=True)
            )
            flags = [*said["flags"], *(["id_feature"] if ids else [])]
            if scores["value0"].has_nulls() or not features:
                found.append({**keys, "n": scores["n"][1], "flags": flags})
            else:
                own = self._rows(parts, scores["value0"].to_list(), features)
                found += [
                    {**keys, **row, "flags": [*dict.fromkeys(flags + row["flags"])]} for row in own
                ]
        policy.report(
            *[(checks, pl.concat(flagged))] if flagged else [],
            (Checks(ids, {}), pl.DataFrame({slot: [rows.height] for slot in ids})),
        )
        table = pl.DataFrame(found, periods.schema(RESULT))
        return table.with_columns(
            pl.col(name).fill_nan(None) for name in ("before", "estimate", "p_adjusted")
        )


def explain_change(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Prediction | None = None,
    *,
    reference: pl.DataFrame | pl.LazyFrame,
    features: Columns,
    metric: IntoMetric | None = None,
    by: Columns | None = None,
    level: float = 0.95,
    cluster: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Splits the change since the frame `reference` by each of `features`, likeliest cause first.

    It gives the groups, `feature`, `segment` as SQL, `share_before`, `share`, the metric `before`
    and its `estimate` now, what the segment adds by a shift in the `mix` and by a change `within`
    it, `p_adjusted`, which of the two is a `cause`, `n` and `flags`. Each feature's `mix` and
    `within` add up to the change, with a row "(remainder)" where the metric is no mean.

    >>> old = pl.DataFrame({"shop": ["a", "b"] * 100, "y": 0.0, "p": [1.0, 1.0, 3.0, 3.0] * 50})
    >>> new = old.with_columns(pl.col("p") + 2 * (pl.col("shop") == "b"))
    >>> found = new.eval.explain_change("y", "p", reference=old, features="shop", metric="mae")
    >>> found.select("segment", "mix", "within", "cause").rows()
    [("shop = 'b'", 0.0, 1.0, 'within'), ("shop = 'a'", 0.0, 0.0, None)]
    """
    if is_wide(predicted):
        raise InputError("explain_change takes one model. Name one column in predicted.")
    policy, periods = Policy.of(guard, allow), Periods.of(frame, reference, by)
    source = periods.source
    columns = take_features(source, features)
    chosen = choose_one(source, actual, predicted, metric, task, options)
    plan = make_plan(source, actual, predicted, [chosen])
    setup = InferenceSetup.of(source, plan, cluster, weight_kind)
    need_interval(plan.compiled[0][0], "explain_change")
    periods.catch_up()
    explainer = _Explainer(setup, columns, need_level(level))
    schema = periods.schema(RESULT)
    return on_rows(frame, source, lambda rows: explainer.table(periods, rows, policy), schema)
