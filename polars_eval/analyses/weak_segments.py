"""Where a model does worse than elsewhere, or worse than another model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.confirmation import Half
from polars_eval.analyses.features import binned, id_check, take_features
from polars_eval.analyses.segment_search import Search, need_few_combinations
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, need_count, quote, suggest
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, on_rows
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
from polars_eval.inference.bounds import critical
from polars_eval.inference.contrasts import p_values_of
from polars_eval.inference.setup import InferenceSetup, need_level
from polars_eval.inference.units import Array, numbered, places_of
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Checks, Policy, own_check
from polars_eval.scoring.plan import Plan, make_plan, reuse

_FIGURES = ("estimate", "lower", "upper", "rest")
RESULT: dict[str, Any] = {
    "segment": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(["share", *_FIGURES, "p_adjusted"], pl.Float64),
    "flags": pl.List(pl.String),
}
#: The fewest segments that a search proposes.
_PROPOSED = 10
#: With fewer, the half that tests could confirm nothing.
_FEWEST_CLUSTERS = 10


@dataclass(frozen=True)
class _Finder:
    setup: InferenceSetup
    #: The slots of what it reads. Features are left behind, as they are costly to carry.
    inputs: Sequence[str]
    features: Sequence[Column]
    depth: int
    min_rows: int
    max_segments: int
    level: float
    #: The place of the model that the others are set against.
    reference: int | None

    def _halves(
        self, rows: pl.DataFrame, places: Array, models: Sequence[int], search: Search
    ) -> list[Half]:
        """Each cluster goes whole to one. There are none if the rows are too few."""
        plan, cluster = self.setup.plan, self.setup.cluster
        for used in (plan.compiled[model][0].inputs.used for model in models):
            if used is not None:
                places = places[rows.select(used)[places, 0].to_numpy()]
        units = np.arange(len(places))
        if cluster:
            cluster.need_complete(rows[cluster.slot][places], "cluster")
            units = numbered(rows[[cluster.slot]][places], [cluster.slot])
        count = int(units.max(initial=-1)) + 1
        is_divided = len(models) == 2 or search.divides(places, self.min_rows)
        if len(places) < 2 * self.min_rows or count < _FEWEST_CLUSTERS or not is_divided:
            return []
        first = (np.random.RandomState(self.setup.draws.seed % 2**32).permutation(count) % 2 == 0)[
            units
        ]
        own = reuse(replace(plan, keys=(), models=tuple(plan.models[model] for model in models)))
        setup = replace(self.setup, plan=own)
        return [Half(setup, rows[places[side]], places[side]) for side in (first, ~first)]

    def _found(self, search: Search, seen: Half, unseen: Half) -> Iterator[dict[str, Any]]:
        is_two_sided = (
            self.setup.plan.metrics[0].definition.direction == "zero" and not seen.is_paired
        )
        proposals = search.segments(
            seen.places,
            seen.losses,
            self.min_rows / 2,
            sides=1 + is_two_sided,
            against_rest=not seen.is_paired,
        )
        proposed = list(dict.fromkeys(islice(proposals, max(self.max_segments, _PROPOSED))))
        tests, every = max(len(proposed), 1), np.r_[seen.places, unseen.places]
        alpha, held = (1 - self.level) / tests, {}
        for segment in proposed:
            if (found := unseen.tested(segment, self.level)).deviate >= critical(alpha):
                wider, found = unseen.widened(segment, found, self.level, critical(alpha))
                if wider.holds(every).sum() >= self.min_rows:
                    held[wider] = found
        kept = sorted(unseen.distinct(list(held), alpha), key=lambda each: -held[each].deviate)
        for segment in kept[: self.max_segments]:
            found, n = held[segment], int(segment.holds(every).sum())
            yield {
                "segment": segment.sql,
                "n": n,
                "share": n / len(every),
                **dict(zip(_FIGURES, found.figures, strict=True)),
                "p_adjusted": float(p_values_of(np.array(found.deviate))) * tests,
                "flags": list(found.flags),
            }

    def _too_few(self) -> Checks:
        plan = self.setup.plan
        cause = "has too little to search in {rows}"
        fix = (
            f"A search needs {_FEWEST_CLUSTERS} clusters, and a feature that leaves min_rows both "
            "in a segment and outside it. Use larger groups, or a smaller min_rows."
        )
        check = own_check(
            plan.metrics[0].name, "small_sample", "actual", plan.actual.name, cause, fix
        )
        return Checks({"too_few": check}, plan.groups)

    @np.errstate(all="ignore")
    def table(self, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        plan, metric = self.setup.plan, self.setup.plan.metrics[0].name
        features = {column: binned(column, rows[column.slot]) for column in self.features}
        search = Search([each for each in features.values() if each], self.depth)
        ids = {c.slot: id_check(metric, c) for c, each in features.items() if each is None}
        own = rows.select(self.inputs)
        scores = plan.scores(own.lazy()).collect()
        flags = scores.with_columns(flags=plan.checks.broken(scores).flags())["flags"].to_list()
        groups = places_of(numbered(own, plan.slots), scores.height // len(plan.models))
        found, too_few = [], [None] * scores.height
        with Progress("Searching", scores.height) as progress:
            for row in range(scores.height):
                group, model = divmod(row, len(plan.models))
                models = [model] if self.reference is None else [model, self.reference]
                cells = [group * len(plan.models) + each for each in models]
                said = [*dict.fromkeys(flag for cell in cells for flag in flags[cell])]
                said += ["id_feature"] if ids else []
                if model == self.reference:
                    continue
                if scores["value0"][cells].has_nulls():
                    found.append({"row": row, "n": scores["n"][row], "flags": said})
                elif halves := self._halves(
                    own, np.arange(own.height)[groups[group]], models, search
                ):
                    segments = self._found(search, *halves)
                    found += [{**s, "row": row, "flags": said + s["flags"]} for s in segments]
                else:
                    too_few[row] = scores["n"][row]
                    found.append({"row": row, "n": too_few[row], "flags": [*said, "small_sample"]})
                progress.reach(row + 1)
        policy.report(
            (plan.checks, scores),
            (self._too_few(), scores.with_columns(too_few=pl.Series(too_few, dtype=pl.Int64))),
            (Checks(ids, {}), pl.DataFrame({slot: [rows.height] for slot in ids})),
        )
        table = pl.DataFrame(found, {"row": pl.Int64, **RESULT}).fill_nan(None)
        keys = (scores[slot].gather(table["row"]).alias(name) for slot, name in plan.groups.items())
        return pl.DataFrame([*keys, *table.drop("row")])


def _place_of(reference: str | None, plan: Plan) -> int | None:
    names = [model.label for model in plan.models]
    if reference is not None and len(names) < 2:
        raise InputError(
            "reference is one of several models. List a column for each in predicted; pivot a "
            "long frame first."
        )
    if reference is not None and reference not in names:
        raise InputError(
            f"reference is {quote(reference)}, which is no model here. {suggest(reference, names)}"
        )
    return None if reference is None else names.index(reference)


def weak_segments(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    features: Columns,
    metric: IntoMetric | None = None,
    depth: int = 2,
    min_rows: int = 50,
    max_segments: int = 10,
    reference: str | None = None,
    by: Columns | None = None,
    level: float = 0.95,
    cluster: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The segments, of up to `depth` conditions on `features`, where the metric is worse.

    It gives the groups, `segment` as SQL, its `n` and `share` of the rows, `estimate`, `lower`,
    `upper`, `rest`, `p_adjusted` and `flags`, the clearest first. No rows means that nothing held
    up. One random half of the rows is searched, and the figures come from the other.

    With several models and one as `reference`, it finds where each other is worse than that one,
    and the figures are of their difference.

    >>> df = pl.DataFrame({"hour": [*range(20)] * 100, "y": 0.0})
    >>> df = df.with_columns(p=pl.row_index() % 7 + 5.0 * (pl.col("hour") >= 17))
    >>> df.eval.weak_segments("y", "p", features="hour", metric="mae").select("segment", "n").rows()
    [('hour >= 17', 300)]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by)
    columns = take_features(Source(frame), features)
    need_few_combinations(len(columns), need_count("depth", depth, 1, 3))
    chosen = choose_one(source, actual, predicted, metric, task, options)
    plan = make_plan(source, actual, predicted, [chosen])
    plan.reserve(list(RESULT))
    setup = InferenceSetup.of(source, plan, cluster, weight_kind, seed=seed)
    if not has_influence(plan.compiled[0][0]):
        raise InputError(
            "weak_segments takes metrics that change smoothly with each row, such as mae, log_loss "
            f"or roc_auc, and {chosen.name} here is not one."
        )
    limits = need_count("min_rows", min_rows, 2), need_count("max_segments", max_segments, 1, 100)
    inputs = [column.slot for column in source.taken]
    columns = take_features(source, features)
    finder = _Finder(
        setup, inputs, columns, depth, *limits, need_level(level), _place_of(reference, plan)
    )
    schema = {**setup.group_types, **RESULT}
    return on_rows(frame, source, lambda rows: finder.table(rows, policy), schema)
