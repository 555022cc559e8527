"""Where a model does worse than elsewhere, or worse than another model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.confirmation import ConfirmationSet, Tested
from polars_eval.analyses.expected_loss import EXCESS, of_excess, yardsticks
from polars_eval.analyses.features import binned, id_check, take_features
from polars_eval.analyses.leaderboard import need_reference
from polars_eval.analyses.segment_search import Search, Segment, need_few_combinations
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, need_count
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
)
from polars_eval.inference.bounds import critical, p_value_of
from polars_eval.inference.found_units import under_units
from polars_eval.inference.multiplicity import adjust, adjusted_alpha
from polars_eval.inference.study import Study, draws_of, need_level
from polars_eval.inference.units import Array, indices_by, numbered
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Checks, Policy, flag_check
from polars_eval.scoring.plan import Plan, reuse

_FIGURES = ("estimate", "standard_error", "lower", "upper", "rest")
RESULT: dict[str, Any] = {
    "segment": pl.String,
    "n": pl.Int64,
    **dict.fromkeys(["share", *_FIGURES, "expected", "p_adjusted"], pl.Float64),
    "unit": pl.String,
    "flags": pl.List(pl.String),
}
#: The fewest segments that a search proposes.
_PROPOSED = 10
#: With fewer, the half that tests could confirm nothing.
_FEWEST_CLUSTERS = 10
_BLOCK = Column("block of time", "block", pl.Int64(), pl.col("block"))


def _blocks(times: pl.Series, horizon: int) -> Array:
    """Numbers runs of neighbouring times, which are as long as leaves each half enough of them."""
    ranks = numbered(times.to_frame(), [times.name]).astype(np.int64)
    count = int(ranks.max()) + 1
    length = min(round(count ** (1 / 3)), count // (2 * _FEWEST_CLUSTERS))
    return ranks // max(length, 2 * horizon - 1)


@dataclass(frozen=True)
class _Finder:
    study: Study
    #: The slots of what it reads. Features are left behind, as they are costly to carry.
    inputs: Sequence[str]
    features: Sequence[Column]
    depth: int
    min_rows: int
    max_segments: int
    level: float
    #: The index of the model that the others are set against.
    reference: int | None

    def _used(self, rows: pl.DataFrame, indices: Array, models: Sequence[int]) -> Array:
        for used in (self.study.plan.compiled[model][0].inputs.used for model in models):
            if used is not None:
                indices = indices[rows.select(used)[indices, 0].to_numpy()]
        return indices

    def _halves(
        self, rows: pl.DataFrame, indices: Array, models: Sequence[int], search: Search
    ) -> list[ConfirmationSet]:
        """Two parts that share no cluster and no block of time; none if the rows are too few."""
        plan, design = self.study.plan, self.study.design
        is_divided = len(models) == 2 or search.divides(indices, self.min_rows)
        if len(indices) < 2 * self.min_rows or not is_divided:
            return []
        random, sides = np.random.RandomState(self.study.draws.seed % 2**32), []
        rows, units = rows[indices], []
        design.need_complete(rows)
        if design.time:
            units.append(_blocks(rows[design.time.slot], design.horizon))
            rows = rows.with_columns(pl.Series(_BLOCK.slot, units[0]))
        if design.cluster or not units:
            of_row = replace(design, time=None).sampling(rows).cells.of_row
            units.append(np.arange(rows.height) if of_row is None else of_row)
        for of_row in units:
            if of_row.max() + 1 < _FEWEST_CLUSTERS:
                return []
            sides.append((random.permutation(int(of_row.max()) + 1) % 2 == 0)[of_row])
        if design.time and not design.cluster:
            # A half has gaps in time, so its blocks stand for its days and their neighbours.
            design = replace(design, cluster=_BLOCK, time=None, horizon=1)
        own = reuse(replace(plan, keys=(), models=tuple(plan.models[model] for model in models)))
        study = replace(self.study, plan=own, design=design)
        for i, each in enumerate(yardsticks(study, rows) if len(models) == 1 else ()):
            named = {f"excess {i}": each.excess, f"fault {i}": each.sign_of_fault}
            rows = rows.with_columns(pl.Series(k, v) for k, v in named.items() if v is not None)
        halves = [np.all(sides, 0), ~np.any(sides, 0)]
        if not all(map(np.any, halves)):
            return []
        return [ConfirmationSet(study, rows.filter(each), indices[each]) for each in halves]

    def _held(
        self, search: Search, every: Array, halves: Sequence[ConfirmationSet], searches: int
    ) -> tuple[dict[Segment, Tested], int]:
        """What one half proposes and the other confirms; and the tests of all searches."""
        (seen, unseen), scale = halves, self.study.plan.metrics[0].definition.scale
        proposals = search.segments(
            seen.indices,
            seen.losses,
            self.min_rows / 2,
            sides=1 + (scale.has_target and not seen.is_paired),
            against_rest=not seen.is_paired,
        )
        proposed = list(dict.fromkeys(islice(proposals, max(self.max_segments, _PROPOSED))))
        tests = len(proposed) * searches
        alpha, held = adjusted_alpha(1 - self.level, tests), {}
        for segment in proposed:
            if (found := unseen.tested(segment, self.level)).deviate >= critical(alpha):
                wider, found = unseen.widened(segment, found, self.level, critical(alpha))
                if wider.holds(every).sum() >= self.min_rows:
                    held[wider] = found
        return {each: held[each] for each in unseen.distinct(list(held), alpha)}, tests

    def _confirmed(
        self, search: Search, every: Array, halves: Sequence[ConfirmationSet]
    ) -> Iterator[tuple[Segment, Tested, int]]:
        """By each yardstick, or without any by the metric itself."""

        def of(half: ConfirmationSet, column: str) -> ConfirmationSet:
            rows = half.rows.with_columns(pl.col(column).alias(EXCESS.slot))
            return ConfirmationSet(of_excess(half.study), rows, half.indices)

        excesses = [name for name in halves[0].rows.columns if name.startswith("excess ")]
        if not excesses:
            held, tests = self._held(search, every, halves, 1)
            yield from ((segment, found, tests) for segment, found in held.items())
        for excess in excesses:
            fault = excess.replace("excess", "fault")
            searched = [of(half, fault if fault in half.rows else excess) for half in halves]
            held, tests = self._held(search, every, searched, len(excesses))
            for segment, found in held.items():
                # A sound segment stands out from a broken rest too, but not from 0.
                is_faulty = fault not in halves[0].rows or found.lower > 0
                costly = of(halves[1], excess).tested(segment, self.level)
                if is_faulty and costly.deviate >= critical(1 - self.level):
                    yield segment, replace(found, gap=costly.gap), tests

    def _found(
        self, search: Search, every: Array, seen: ConfirmationSet, reported: ConfirmationSet
    ) -> Iterator[dict[str, Any]]:
        scale, held, tests = self.study.plan.metrics[0].definition.scale, {}, {}
        for segment, found, count in self._confirmed(search, every, [seen, reported]):
            if segment not in held:
                held[segment], tests[segment] = found, count

        def sharpness(segment: Segment) -> tuple[bool, float]:
            """A part comes before the bulk, and then the one that is surely worse by most."""
            found = held[segment]
            least_gap = found.gap * (1 - critical(1 - self.level) / found.deviate)
            return bool(segment.holds(every).mean() <= 0.5), least_gap

        for segment in sorted(held, key=sharpness, reverse=True)[: self.max_segments]:
            tested = found = held[segment]
            expected, n = 0.0 if seen.is_paired else found.rest, int(segment.holds(every).sum())
            if "excess 0" in reported.rows:
                found = reported.measured(segment.holds(reported.indices), self.level)
                expected = found.estimate - scale.worse_side(found.estimate) * tested.gap
            yield {
                "segment": segment.sql,
                "n": n,
                "share": n / len(every),
                **{name: getattr(found, name) for name in _FIGURES},
                "expected": float(np.clip(expected, *scale.range)) if expected else expected,
                "p_adjusted": float(
                    adjust(p_value_of(tested.deviate), "bonferroni", tests[segment])
                ),
                "flags": [
                    f for f in found.flags if f != "small_sample" or not self.study.design.time
                ],
            }

    def _too_few(self) -> Checks:
        plan = self.study.plan
        cause = "has too little to search in {rows}"
        fix = (
            f"A search needs {_FEWEST_CLUSTERS} clusters or days, and a feature that leaves "
            "min_rows both in a segment and outside it. Use larger groups, or a smaller min_rows. "
            "To ask about these days or clusters alone, pass {cluster=False}."
        )
        check = flag_check(
            "small_sample",
            plan.metrics[0].name,
            plan.actual.name,
            kind="null",
            message=cause,
            fix=fix,
        )
        return Checks({"too_few": check}, plan.groups)

    @np.errstate(all="ignore")
    def table(self, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        plan, metric = self.study.plan, self.study.plan.metrics[0].name
        features = {column: binned(column, rows[column.slot]) for column in self.features}
        search = Search([each for each in features.values() if each], self.depth)
        ids = {c.slot: id_check(metric, c) for c, each in features.items() if each is None}
        own = rows.select(*{*self.inputs, *(column.slot for column in self.study.design.related)})
        scores = plan.scores(own.lazy()).collect()
        flags = scores.with_columns(flags=plan.checks.broken(scores).flags())["flags"].to_list()
        groups = indices_by(numbered(own, plan.slots), scores.height // len(plan.models))
        found, too_few = [], [None] * scores.height
        with Progress("Searching", scores.height) as progress:
            rows_of = np.arange(scores.height).reshape(-1, len(plan.models))
            for group, model in np.ndindex(rows_of.shape):
                models = [model] if self.reference is None else [model, self.reference]
                cells, row = rows_of[group, models].tolist(), int(rows_of[group, model])
                said = [*dict.fromkeys(flag for cell in cells for flag in flags[cell])]
                said += ["id_feature"] if ids else []
                if model == self.reference:
                    continue
                if scores["value0"][cells].has_nulls():
                    found.append({"row": row, "n": scores["n"][row], "flags": said})
                    continue
                used = self._used(own, np.arange(own.height)[groups[group]], models)
                if halves := self._halves(own, used, models, search):
                    segments = self._found(search, used, *halves)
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
        table = table.with_columns(self.study.unit)
        keys = (scores[slot].gather(table["row"]).alias(name) for slot, name in plan.groups.items())
        return pl.DataFrame([*keys, *table.drop("row")])


def _index_of(reference: str | None, plan: Plan) -> int | None:
    names = [model.label for model in plan.models]
    if reference is not None and len(names) < 2:
        raise InputError(
            "reference is one of several models. List a column for each in predicted; pivot a "
            "long frame first."
        )
    need_reference(reference, names)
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
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The segments, of up to `depth` conditions on `features`, where the metric is worse.

    It gives the groups, `segment` as SQL, its `n` and `share` of the rows, `estimate`,
    `standard_error`, `lower`, `upper`, that of the `rest`, what is `expected` of its own rows,
    `p_adjusted`, `unit` and `flags`, the worst first. No rows means that nothing held up. Half of
    the rows, clusters or blocks of time is searched, and the figures come from the other half.

    With several models and one as `reference`, it finds where each other is worse than that one,
    and the figures are of their difference.

    >>> df = pl.DataFrame({"hour": [*range(20)] * 100, "y": 0.0})
    >>> df = df.with_columns(p=pl.row_index() % 7 + 5.0 * (pl.col("hour") >= 17))
    >>> df.eval.weak_segments("y", "p", features="hour", metric="mae").select("segment", "n").rows()
    [('hour >= 17', 300)]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by, allow=allow)
    columns = take_features(Source(frame), features)
    need_few_combinations(len(columns), need_count("depth", depth, 1, 3))
    chosen = choose_one(source, actual, predicted, metric, task, options)
    design.need_pooled_rows("weak_segments")
    design.refuse(
        "weak_segments",
        "fold",
        "it pools the rows of all folds. If folds repeat a case, give its id as cluster.",
    )
    study = Study.of(
        source,
        actual,
        predicted,
        [chosen],
        design,
        draws_of(seed=seed),
        features=[c.name for c in columns],
    )
    plan, schema = study.plan, study.schema(RESULT)
    if not has_influence(plan.compiled[0][0]):
        raise InputError(
            "weak_segments takes metrics that change smoothly with each row, such as mae, log_loss "
            f"or roc_auc, and {chosen.name} here is not one."
        )
    limits = need_count("min_rows", min_rows, 2), need_count("max_segments", max_segments, 1, 100)
    inputs = [column.slot for column in source.taken]
    columns = take_features(source, features)
    finder = _Finder(
        study, inputs, columns, depth, *limits, need_level(level), _index_of(reference, plan)
    )

    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        return replace(finder, study=study).table(rows, policy)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return under_units("weak_segments", study, rows, plan.keys, policy, work)

    return on_rows(frame, source, of_rows, schema)
