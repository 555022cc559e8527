"""Which model is best: a leaderboard for each group, with paired tests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_eval.analyses.leaderboard import (
    MOST_MODELS,
    OWN,
    STANDINGS,
    need_few_models,
    need_reference,
    standings,
)
from polars_eval.analyses.naive_rule import naive_samples
from polars_eval.analyses.pairing import (
    POSITION,
    in_case_order,
    need_paired,
    need_same_rows,
    need_single_items,
    with_repeats_joined,
    without_dropped_cases,
)
from polars_eval.analyses.tasks import MARK, OverTasks
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, listing, need_choice
from polars_eval.core.flags import FLAGS
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, count_groups, on_rows
from polars_eval.core.types import (
    Aggregate,
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Predictions,
    Task,
)
from polars_eval.core.wording import option
from polars_eval.inference.estimates import Method, estimate, method_of
from polars_eval.inference.findings import Findings, flagged
from polars_eval.inference.found_units import Part, divided, joined
from polars_eval.inference.joint import ModelSample
from polars_eval.inference.paired import paired
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.study import RESAMPLES, Study, draws_of, need_level
from polars_eval.inference.units import GROUP, numbered
from polars_eval.metrics.catalog import IntoMetric, for_users
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.statistics.table import aggregate as aggregated
from polars_eval.metrics.statistics.table import attach
from polars_eval.scoring.closed_forms import has_interval
from polars_eval.scoring.defaults import choose_ranking
from polars_eval.scoring.guards import Checks, Policy, flag_check
from polars_eval.scoring.per import UNIT_WEIGHT, PerPlan
from polars_eval.scoring.plan import is_wide

#: A notebook shows the first few columns of a wide frame, so the verdict is among them.
RESULT: dict[str, Any] = {
    "metric": pl.String,
    "estimate": pl.Float64,
    "tied_with_best": pl.Boolean,
    **OWN,
    **STANDINGS,
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_BOARD, _ROW = "board number", "row number"


def _result(by: Sequence[Column]) -> dict[str, Any]:
    """Results that were scored elsewhere are often grouped by a column "metric" of their own."""
    is_taken = any(key.name == "metric" for key in by)
    return {name: dtype for name, dtype in RESULT.items() if not (is_taken and name == "metric")}


@dataclass(frozen=True, eq=False)
class Leaderboards:
    """The keys of the study's plan are `by`, then any `model`, then the folds."""

    study: Study
    rows: pl.DataFrame
    by: Sequence[Column]
    level: float
    method: Method = "auto"
    #: In a long frame, the column that names the model, and those that name a case.
    model: Column | None = None
    case: Sequence[Column] = ()
    reference: Label | None = None
    #: A gate keeps to closed forms in small groups, and tests even a largest value.
    is_for_gate: bool = False

    @cached_property
    def _sample(self) -> Sample:
        """With the rows of all models in one order."""
        sample = Sample.of_rows(self.study, self.rows, "pairs")
        rows = sample.numbered_rows
        if self.model:
            rows = in_case_order(rows, sample.groups, self.case)
        elif self._drops:
            rows = rows.with_row_index(POSITION.slot)
        return replace(sample, rows=rows, is_paired=True)

    @property
    def _drops(self) -> bool:
        return self.study.sampled[0][0].inputs.drops

    @cached_property
    def _entries(self) -> pl.DataFrame:
        """The keys of the sample's estimates, with their leaderboard and the model's name."""
        keys, models = self._sample.keys, self.study.plan.models
        if self.model:
            names = keys[self.model.slot]
        else:
            names = pl.Series([m.label or m.predicted.name for m in models]).gather(keys[MODEL])
        boards = pl.Series(_BOARD, numbered(keys, [key.slot for key in self.by]))
        return keys.with_columns(boards, model=names).with_row_index(_ROW)

    @cached_property
    def _boards(self) -> dict[int, dict[Any, tuple[int, ModelSample]]]:
        """By leaderboard and name, the models that have a value, each with its row."""
        found: dict[int, dict[Any, tuple[int, ModelSample]]] = {}
        for row, board, name, group, model in self._entries[
            _ROW, _BOARD, "model", GROUP, MODEL
        ].rows():
            own = ModelSample(self._sample, model, group)
            if not np.isnan(own.estimate):
                found.setdefault(board, {})[name] = row, own
        design, inputs = self.study.design, self.study.sampled[0][0].inputs.columns
        shared = [
            c for c in (*map(inputs.get, ("actual", "event", "weight")), *design.related) if c
        ]
        keys = [*design.folds, *self.case] if self.model else [POSITION]
        for models in found.values() if self.model or self._drops else ():
            need_paired({name: each.rows for name, (_, each) in models.items()}, keys, shared)
        return found

    def _standings(
        self, board: dict[Any, ModelSample], naive: ModelSample | None
    ) -> dict[str, Any]:
        models = [*board.values(), *filter(None, [naive])]
        compiled, estimates = models[0].influence.compiled, [each.estimate for each in models]
        tests = None
        if has_interval(compiled) or self.study.design.folds or self.is_for_gate:
            tests = paired(models, self.method, resamples_small=not self.is_for_gate)
        if naive is None and (chance := compiled.definition.chance) is not None:
            estimates.append(chance)
            tests = tests and tests.with_constant(chance)
        columns: dict[str, Any] = standings(
            tests,
            compiled.scale,
            np.array(estimates),
            list(board),
            reference=self.reference,
            level=self.level,
            seed=self.study.draws.seed,
        )
        return columns | {"is_exact": [bool(tests and tests.discordant)] * len(board)}

    @np.errstate(all="ignore")
    def standings(self) -> pl.DataFrame:
        """`STANDINGS` for each of the sample's estimates, and whether its test `is_exact`."""
        leads = {number: next(iter(board.values()))[1] for number, board in self._boards.items()}
        naive = naive_samples(self._sample, self.rows, self.model, leads)
        rows: list[dict[str, Any]] = [{} for _ in range(self._entries.height)]
        for number, board in self._boards.items():
            columns = self._standings({k: v for k, (_, v) in board.items()}, naive.get(number))
            for i, (row, _) in enumerate(board.values()):
                rows[row] = {name: values[i] for name, values in columns.items()}
                if self.study.draws.progress:
                    self.study.draws.progress.reach(row + 1)
        schema = {**STANDINGS, "is_exact": pl.Boolean}
        return pl.DataFrame(
            [[row.get(name) for row in rows] for name in schema], schema, orient="col"
        )

    def table(self, policy: Policy, notes: Sequence[Findings] = ()) -> pl.DataFrame:
        """The groups, `model` and `RESULT`. `notes` have a row for each group that they concern."""
        if self.study.draws.progress:
            self.study.draws.progress.total = self._entries.height
        tested = self.standings()
        own = estimate(self._sample, 0, [self.level], self.method)
        own = own.of_intervals(~tested["is_exact"].fill_null(False).to_numpy())
        is_untested = tested["method"].is_null() & pl.col("estimate").is_not_null()
        is_small = pl.col("small_sample") | (is_untested & ~pl.col("no_interval"))
        own = replace(own, table=own.table.with_columns(small_sample=is_small))
        (table,), findings = flagged([own], self.level)
        policy.report(*findings, *notes)

        table = table.with_columns(self.study.unit, *tested, *self._entries[_BOARD, "model"])
        for checks, counts in notes:
            table = attach(table.lazy(), counts.lazy(), list(checks.keys)).collect()
            table = table.with_columns(pl.concat_list("flags", checks.flags()))
        for flag in FLAGS.values():
            if flag.is_shared and flag.name not in policy.allow:
                table = _without_spoilt_boards(table, flag.name)
        best_first = [_BOARD, -own.scale.merit(pl.col("estimate"))]
        table = table.sort(best_first, nulls_last=True, maintain_order=True)
        table = table.with_columns(metric=pl.lit(self.study.plan.metrics[0].name))
        groups = (key.raw.alias(key.name) for key in self.by)
        return table.select(*groups, "model", *_result(self.by))


def _without_spoilt_boards(table: pl.DataFrame, flag: str) -> pl.DataFrame:
    """Else a model too weak to reveal the fault would be the only one left, and win."""
    shows_it = pl.col("flags").list.contains(flag)
    if not table.select(shows_it.any()).item():
        return table
    is_spoilt = shows_it.any().over(_BOARD)
    more = pl.when(is_spoilt & ~shows_it).then(pl.lit([flag])).otherwise(pl.lit([], pl.List(str)))
    figures = pl.col("estimate", *OWN, *STANDINGS)
    return table.with_columns(
        pl.when(~is_spoilt).then(figures), flags=pl.concat_list("flags", more)
    )


def _parts(
    study: Study,
    rows: pl.DataFrame,
    by: Sequence[Column],
    model: Column | None,
    case: Sequence[Column],
    order: Column | None,
) -> list[Part[pl.DataFrame]]:
    """The rows, by the unit of their leaderboard."""
    design = study.design
    if model and len(case) == 1:
        # Pairing refuses a case that repeats, so there is nothing to find in that column.
        others = tuple(each for each in design.candidates if each.column != case[0])
        study = replace(study, design=(design := replace(design, candidates=others)))
    if model and design.candidates:
        numbers = numbered(rows, study.plan.slots)
        rows = rows.with_columns(pl.Series(GROUP, numbers))
        rows = in_case_order(rows, int(numbers.max(initial=-1)) + 1, case)
    parts = divided(study, rows, by, model)
    if model or design.cluster or design.per.keys or not design.ids:
        return parts
    return [with_repeats_joined(part, [*by, *design.folds, order]) for part in parts]


def _over_tasks(
    tasks: OverTasks,
    metric: MetricSpec,
    study: Study,
    model: Column | None,
    level: float,
    method: Method,
    policy: Policy,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    """The leaderboard of the marks, in which each task is a row."""
    plan, cluster = study.plan, study.design.unit
    assert isinstance(plan, PerPlan)
    groups, case = [key for key in plan.keys if key != model], [key.slot for key in plan.per.keys]
    if not plan.metrics[0].definition.ranks_list:
        rows, notes = without_dropped_cases(study, rows, groups, model, tasks.ids)
        policy.report(*notes)
    marks = tasks.marks(plan, rows, model, policy)
    if cluster and cluster.slot not in marks:
        slots = [*(key.slot for key in groups), *case]
        marks = marks.join(
            rows[[*slots, cluster.slot]].unique(), slots, nulls_equal=True, maintain_order="left"
        )
    weight = plan.per.weight and {"weight": pl.col(UNIT_WEIGHT).alias(plan.per.weight.name)}
    board = compare(
        marks,
        predicted=pl.col(MARK).alias(plan.models[0].predicted.name),
        metric=for_users(metric),
        id=case,
        by=[key.raw.alias(key.name) for key in groups],
        reference=tasks.reference,
        design=DesignSpec(cluster=cluster.raw.alias(cluster.name) if cluster else False),
        level=level,
        method=method,  # type: ignore[arg-type]
        resamples=study.draws.resamples,
        seed=study.draws.seed,
        guard=policy.guard,
        allow=sorted(policy.allow),
        **(weight or {}),  # type: ignore[arg-type]
    )
    ends = pl.col("lower", "upper").clip(*metric.definition.range)
    if tasks.aggregate == "skill":
        # That of the reference is 0 by definition.
        ends = ends * (pl.col("model") != pl.lit(tasks.reference)) + 0.0
    return board.with_columns(study.unit, ends)


def compare(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    model: IntoColumn | None = "model",
    id: Columns | None = None,
    by: Columns | None = None,
    reference: Label | None = None,
    aggregate: Aggregate = "mean",
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Literal["auto", "influence", "bootstrap"] = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Which model is really best? A row for each, best first, with what is more than noise.

    List a column for each model in `predicted`; or give one column, and name the model in `model`
    and the case in `id`. `metric` ranks them. Read `estimate`, its range from `lower` to `upper`,
    `tied_with_best` (the data cannot tell it from the best) and `beats_naive` (it is clearly better
    than predicting the same for every case).

    >>> df = pl.DataFrame({"y": [1, 0] * 30, "a": [1, 0] * 30, "b": [1, 0] * 20 + [0, 1] * 10})
    >>> board = df.eval.compare("y", ["a", "b"], metric="accuracy")
    >>> board.select("model", "tied_with_best", "beats_naive", "method").rows()
    [('a', True, True, 'mcnemar'), ('b', False, False, 'mcnemar')]

    The other columns are the `difference` from the best or from `reference`, `p_value`,
    `p_adjusted`, `rank`, `method`, `selection_corrected` (what to expect of the winner on new
    data), the `naive` rule's value, the `unit` that was sampled, `n` and `flags`. Where 0 is best,
    `difference` is between distances from 0.

    Less often: `cluster` keeps related rows together; `per` compares means over queries or series;
    `fold` compares the methods and not these fits; `order_by` and `horizon` are for one series.
    `missing="drop"` leaves a case out for every model if any lacks it. With `per`, `aggregate` may
    be the mean "rank", the "win_rate" or the "skill", and `missing` may be "worst" or "reference".
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    need_choice("method", method, ["auto", "influence", "bootstrap"])
    groups = list(source.keys)
    if is_wide(predicted):
        need_few_models(len(source.expand(predicted, "predicted")))
    long = None if model is None or is_wide(predicted) else source.add_key(model, "model")
    if long:
        long.need_plain("model")
    if tasks := OverTasks.of(aggregate, options.get("missing"), reference):
        design.refuse("A leaderboard over tasks", "fold order_by", "its units are those of per.")
        options = {k: v for k, v in options.items() if k != "missing" or not tasks.fill}
    chosen = choose_ranking(source, actual, predicted, metric, task, options)
    study = Study.of(
        source,
        actual,
        predicted,
        [chosen],
        design,
        draws_of(resamples, seed),
        id="id" if id is None else id,
        pools_models=model is None,
    )
    if tasks and not study.plan.has_units:
        raise InputError(f"This leaderboard is over tasks. Name their column as {option('per')}.")
    if isinstance(study.plan, PerPlan) and not tasks:
        study = replace(
            study, plan=replace(study.plan, per=replace(study.plan.per, is_paired=True))
        )
    method_of(study.sampled[0][0], method, study.design)
    replace(study.plan, keys=groups, model_column="model").reserve(list(_result(groups)))
    schema = {key.name: key.dtype for key in groups}
    schema |= {"model": long.dtype if long else pl.String(), **_result(groups)}

    units, folds, ids = study.design.per.keys, study.design.folds, study.design.ids
    order = None if design.order_by is None else source.take(design.order_by, "order_by")
    # What names a row, and what names a case: with `per`, that is a unit.
    of_row = [*ids, order] if ids or not order or units else [study.design.cluster, order]
    row_keys = [c for c in dict.fromkeys(of_row) if c and c not in source.keys]
    if long and not (units or any(of_row)):
        raise InputError(
            'compare pairs the models case by case, and there is no column "id". Name the column '
            f"that tells the cases apart with {option('id')}, from {listing(source.schema)}."
        )
    case = units or row_keys or folds or [c for c in of_row if c]
    if tasks:
        over, of_marks = replace(tasks, ids=row_keys), tasks.metric(chosen)
        work_on = partial(_over_tasks, over, of_marks, study, long, level, method, policy)
        return on_rows(frame, source, work_on, schema)

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        notes: list[Findings] = []
        if long and count_groups(rows, [long.slot]) > MOST_MODELS:
            counts = aggregated(
                rows.lazy(), [k.slot for k in groups], [long.raw.n_unique().alias("n")]
            )
            need_few_models(counts.select(pl.max("n")).collect().item())
        # Each model may rank other items of a list.
        if not (units and chosen.definition.ranks_list):
            rows, notes = without_dropped_cases(study, rows, groups, long, row_keys)
            if units:
                need_same_rows(study.plan, rows, groups, long, [*folds, *units], row_keys)
        elif ids and not long:
            need_single_items(rows, ids, [*groups, *folds, *units])
        names = (
            rows[long.slot].unique().sort()
            if long
            else [m.label or m.predicted.name for m in study.plan.models]
        )
        need_reference(reference, list(names))
        if metric is None and options.get("cutoff") is not None and "cutoff" not in chosen.options:
            unused = flag_check("unused_cutoff", chosen.name, study.plan.models[0].predicted.name)
            notes.append((Checks({"unused": unused}, {}), pl.DataFrame({"unused": [rows.height]})))

        def of_part(part: Part[pl.DataFrame], policy: Policy) -> pl.DataFrame:
            with Progress("Comparing") as progress:
                own = replace(study, design=part.design).showing(progress)
                boards = Leaderboards(own, part.rows, groups, level, method, long, case, reference)
                return boards.table(policy, notes)

        parts = (
            _parts(study, rows, groups, long, case, order)
            if design.cluster is not False
            else divided(study, rows, groups)
        )
        return joined("compare", parts, groups, policy, of_part)

    return on_rows(frame, source, work, schema)
