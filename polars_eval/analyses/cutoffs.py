"""Label metrics at many cutoffs, and the best one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from polars_eval.analyses.confusion import label_metrics
from polars_eval.analyses.cutoff_path import Path
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, is_number, need_choice, need_number, quote
from polars_eval.core.flags import FEW_DAYS, FEW_OF_A_CLASS, FEW_UNITS
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source, as_list, at_collect
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Label,
    Missing,
    Predictions,
    WeightKind,
)
from polars_eval.inference.design import Candidate, Design
from polars_eval.metrics.catalog import IntoMetric, Metrics, spec_of
from polars_eval.metrics.formulas.compile import of_counts
from polars_eval.metrics.formulas.counts import CELLS
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.statistics.table import aggregate, attach
from polars_eval.scoring.guards import Policy, flag_check
from polars_eval.scoring.plan import MODEL_COLUMN, Model, Plan
from polars_eval.scoring.score import reported

#: Objectives this close, relatively, differ only by rounding.
_EQUAL = 1e-12
#: Numbers the folds within each group.
_FOLD = "fold number"
#: The folds that are dealt where none are given.
_OWN_FOLDS = 5
#: A column is not taken unasked for their unit if one value has more of a class than this.
_MOST_OF_A_CLASS = 0.4
_ALWAYS = ("sensitivity", "specificity", "precision")


def cutoff_table(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    cutoffs: float | Sequence[float] | None = None,
    metrics: Metrics = (),
    by: Columns | None = None,
    weight: IntoColumn | None = None,
    positive: Label | None = None,
    missing: Missing = "flag",
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The groups, `cutoff`, `tp`, `fp`, `fn`, `tn` and any label `metrics`, at each cutoff.

    Without `cutoffs` it takes every distinct score, falling from an infinite cutoff. A metric is
    null in the rows where its counts make it 0/0.

    >>> df = pl.DataFrame({"actual": [1, 0, 1], "score": [0.9, 0.6, 0.3]})
    >>> df.eval.cutoff_table("actual", "score", cutoffs=[0.5], metrics=["precision"]).rows()
    [(0.5, 1.0, 1.0, 1.0, 0.0, 0.5)]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by, allow=allow)
    chosen = label_metrics(metrics, options, "cutoff_table") if metrics or options else []
    given = None if cutoffs is None else as_list(cutoffs)
    if given is not None and not (given and all(map(is_number, given))):
        raise InputError("cutoffs must be one or more numbers. Leave it out to take every score.")
    shared = {"weight": weight, "positive": positive, "missing": missing}
    path = Path.of(source, "cutoff_table", actual, predicted, shared, metrics=chosen, cutoffs=given)
    path.plan.reserve(["cutoff", *CELLS, *(each.name for each in chosen)])
    groups = reported(frame, source, path.groups(source.rows()), path.plan.checks, policy)
    if given is None:
        points = path.points(groups).filter(path.is_real)
    else:
        # Back from the kernel's falling order to the one given, with cutoffs as they were written.
        falling = sorted(range(len(given)), key=lambda i: -given[i])
        indices = sorted(range(len(given)), key=falling.__getitem__)
        groups = groups.with_columns(
            *(pl.col(name).list.gather(indices) for name in path.lists if name != "cutoff"),
            cutoff=pl.lit([float(cutoff) for cutoff in given]),
        )
        points = path.points(groups)
    counts = replace(path.counts, cutoff=pl.col("cutoff"))
    table = points.select(
        *path.plan.named_groups(),
        "cutoff",
        *(getattr(counts, cell).alias(cell) for cell in CELLS),
        *(of_counts(each, counts).alias(each.name) for each in path.metrics),
    )
    return source.like(frame, table)


@dataclass(frozen=True)
class _Search:
    #: Its first metric is the objective.
    path: Path
    #: For each constraint: the place of its metric, and the least and the most that it may be.
    limits: Sequence[tuple[int, float, float]]
    #: The weight, where it counts cases.
    frequency: Column | None = None
    #: The columns whose rows may belong together, and whether the caller named the one there is.
    units: Sequence[Candidate] = ()
    is_named: bool = False

    def best(self, groups: pl.LazyFrame) -> pl.LazyFrame:
        """The chosen point of each group that has one, with `value0` and so on."""
        path, keys = self.path, list(self.path.plan.groups)
        values = {f"value{i}": of_counts(m, path.counts) for i, m in enumerate(path.metrics)}
        points = path.points(groups).filter(path.is_real).with_columns(**values)
        met = [pl.col(f"value{i}").is_between(low, high) for i, low, high in self.limits]
        points = points.filter(pl.col("value0").is_not_null(), *met)
        merit = path.metrics[0].definition.scale.merit(pl.col("value0"))
        top = merit.max().over(keys) if keys else merit.max()
        points = points.filter(merit >= top - _EQUAL * top.abs().clip(self._scale))
        cells = {cell: getattr(path.counts, cell) for cell in CELLS}
        points = points.select(*keys, "cutoff", *values, **cells)
        highest = [pl.exclude(keys).sort_by("cutoff").last()]
        return aggregate(points, keys, highest)

    @property
    def _scale(self) -> float:
        """A bounded objective is rounded on the scale of its range, even where it is near 0."""
        low, high = self.path.metrics[0].definition.range
        return high - low if high - low < float("inf") else 0.0

    def _cutoffs_by_fold(self, rows: pl.DataFrame) -> pl.DataFrame:
        """For each fold, the best cutoff on the others. Only one fold's others are held at once."""
        plan, found = self.path.plan, []
        folds = rows[_FOLD].unique().sort().to_list() or [0]
        with Progress("Holding out folds", len(folds)) as progress:
            for fold in folds:
                best = self.best(self.path.groups(rows.lazy().filter(pl.col(_FOLD) != fold)))
                chosen = best.select(*plan.groups, "cutoff", pl.lit(fold, pl.UInt32).alias(_FOLD))
                found.append(Source(rows).collect(chosen))
                progress.advance()
        return pl.concat(found)

    def _dealt(self, rows: pl.DataFrame) -> pl.Series:
        """Random folds, each with its share of either class in every group."""
        plan = self.path.plan
        position = pl.int_range(pl.len()).over(plan.slots) if plan.keys else pl.int_range(pl.len())
        draws = pl.Series(np.random.RandomState(0).random_sample(rows.height))
        drawn = rows.with_columns(draws.gather(rows.select(position).to_series()).alias(_FOLD))
        rank = pl.col(_FOLD).rank("ordinal").over(*plan.slots, plan.actual.slot)
        return drawn.select(rank % _OWN_FOLDS).to_series()

    def _dealt_units(self, rows: pl.DataFrame) -> pl.Series | None:
        """Random folds that keep each day or id whole: the coarsest of which there are enough.

        That costs little where their rows are independent, so no dependence is tested for.
        """
        keys, found = [*map(pl.col, self.path.plan.slots)] or [pl.lit(0)], []
        for unit in self.units if self.is_named else [each.among(rows) for each in self.units]:
            known = unit.labels.drop_nulls()
            sizes = rows.group_by(keys).agg(units=known.n_unique(), rows=known.len())
            least = 0 if self.is_named else FEW_DAYS if unit.is_time else FEW_UNITS
            if sizes["units"].sum() == sizes["rows"].sum() or (sizes["units"] < least).any():
                continue
            # Rows without a label are each a unit of their own.
            draw = unit.labels.rank("dense").cast(pl.Int64).fill_null(-1 - pl.int_range(pl.len()))
            numbers = rows.select(draw.over(keys)).to_series()
            # One large unit could put most of a class in one fold.
            of_class = [*keys, self.path.plan.actual.raw]
            share = pl.len().over(*of_class, numbers) / pl.len().over(of_class)
            is_large = (share > _MOST_OF_A_CLASS) & (pl.len().over(of_class) >= FEW_OF_A_CLASS)
            if self.is_named or not rows.select(is_large.any()).item():
                unlabelled = rows.height - int(sizes["rows"].sum())
                found.append((sizes["units"].sum() + unlabelled, numbers))
        if not found:
            return None
        numbers = min(found, key=lambda each: each[0])[1]
        distinct = numbers.unique().sort()
        draws = numbers.replace_strict(
            distinct, np.random.RandomState(0).permutation(len(distinct))
        )
        rank = pl.col(_FOLD).rank("dense").over(keys)
        return rows.with_columns(draws.alias(_FOLD)).select(rank % _OWN_FOLDS).to_series()

    def _dealt_cases(self, rows: pl.DataFrame, frequency: Column) -> pl.DataFrame:
        """A copy of the rows for each fold, with a random share of the cases that each counts."""
        weights = rows.select(frequency.number.fill_nan(0).fill_null(0)).to_series().to_numpy()
        counts = np.nan_to_num(weights, posinf=0).clip(0, 2**53).astype(np.int64)
        dealt = np.random.default_rng(0).multinomial(counts, np.full(_OWN_FOLDS, 1 / _OWN_FOLDS))
        shares = dealt + ((weights - counts) / _OWN_FOLDS)[:, None]
        return pl.concat(
            rows.with_columns(pl.Series(frequency.slot, shares[:, i]), pl.lit(i).alias(_FOLD))
            for i in range(_OWN_FOLDS)
        )

    def _held_out(self, rows: pl.DataFrame, fold: Column | None) -> pl.DataFrame:
        plan, objective, parts = self.path.plan, self.path.metrics[0], []
        if fold is None and (by_unit := self._dealt_units(rows)) is not None:
            index = pl.lit(by_unit)
        elif fold is None and self.frequency:
            rows, index = self._dealt_cases(rows, self.frequency), pl.col(_FOLD)
        elif fold is None:
            index = pl.lit(self._dealt(rows))
        else:
            index = fold.raw.rank("dense").fill_null(0)
            index = index.over(plan.slots) if plan.keys else index
        rows = rows.with_columns(index.cast(pl.UInt32).alias(_FOLD))
        cutoffs = self._cutoffs_by_fold(rows).lazy()
        # Our own folds may each lack a rare class, so their calls are scored together.
        keys = [
            *plan.keys,
            *([Column(fold.name, _FOLD, pl.UInt32(), pl.col(_FOLD))] if fold else []),
        ]
        cutoff = Column("cutoff", "cutoff", pl.Float64(), pl.col("cutoff"))
        for model in plan.models:
            takes = objective.definition.shared
            options = {k: v for k, v in model.metrics[0].options.items() if k in takes}
            applied = objective.changed(**options, cutoff=cutoff).allowing(model.metrics[0].allowed)
            tested = Plan(keys, plan.actual, [Model(None, model.predicted, [applied])])
            own = (
                cutoffs.filter(pl.col(MODEL_COLUMN) == model.label)
                if plan.model_column
                else cutoffs
            )
            # A fold that got no cutoff leaves the figure null, even where nulls are dropped.
            judged = attach(rows.lazy(), own, [*plan.slots, _FOLD])
            is_whole = cutoff.raw.is_not_null().all()
            judged = judged.filter(is_whole.over(plan.slots) if plan.keys else is_whole)
            each = tested.select(
                tested.tabulate(judged),
                lambda compiled: {"value": compiled[0].value},
                checked=False,
            )
            value = pl.col("value")
            mean = pl.when(value.null_count() == 0).then(value.mean()).alias("held_out")
            part = Source(rows).collect(aggregate(each, plan.slots, [mean]))
            parts.append(part.with_columns(pl.lit(model.label).alias(MODEL_COLUMN)))
        held_out = pl.concat(parts, how="vertical_relaxed").select(*plan.groups, "held_out")
        return held_out.cast(cutoffs.select(*plan.groups).collect_schema())

    def held_out(
        self, rows: pl.LazyFrame, groups: pl.LazyFrame, fold: Column | None
    ) -> pl.LazyFrame:
        """For each group, the mean over folds of the objective at the others' best cutoff."""
        keys = groups.select(*self.path.plan.groups).collect_schema()
        schema = {**keys, "held_out": pl.Float64}
        return at_collect(rows, lambda held: self._held_out(held, fold), schema)


def _limits(
    at_least: Mapping[str, float] | None, at_most: Mapping[str, float] | None
) -> list[tuple[str, float, float]]:
    limits = []
    for name, given in [("at_least", at_least), ("at_most", at_most)]:
        if not isinstance(given, Mapping | None):
            raise InputError(f'{name} maps metrics to limits, as in {{"sensitivity": 0.85}}.')
        for key, limit in (given or {}).items():
            limit = need_number(f"{name}[{quote(key)}]", limit)
            ends = (limit, float("inf")) if name == "at_least" else (-float("inf"), limit)
            limits.append((key, *ends))
    return limits


def best_cutoff(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    objective: IntoMetric = "cost",
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
    fold: IntoColumn | Literal[False] | None = None,
    cluster: IntoColumn | Literal[False] | None = None,
    by: Columns | None = None,
    weight: IntoColumn | None = None,
    weight_kind: WeightKind = "case",
    positive: Label | None = None,
    missing: Missing = "flag",
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Where should the cutoff be? The score from which to call a case positive.

    It has the least cost, given `cost_fn` for a miss and `cost_fp` for a false alarm, both 1 by
    default. Read `cutoff`, the `cost` for each case on these rows, and `held_out`, the cost to
    expect on new ones. An infinite cutoff calls nothing positive.

    >>> df = pl.DataFrame({"actual": [1, 0, 1, 0], "score": [0.9, 0.6, 0.3, 0.1]})
    >>> best = df.eval.best_cutoff("actual", "score", cost_fp=1, cost_fn=10)
    >>> best.select("cutoff", "cost", "sensitivity").rows()
    [(0.3, 0.25, 1.0)]

    The other columns are `tp`, `fp`, `fn`, `tn`, `sensitivity`, `specificity`, `precision` and
    `flags`. Among equally good cutoffs the highest wins.

    Less often: `objective` is another metric of labels to go by, and `at_least` and `at_most` are
    limits such as {"sensitivity": 0.85}. For `held_out`, each fold is judged at the cutoff that the
    others choose. The folds are `fold`, or five random ones that keep each `cluster` whole, by
    default the frame's day or id, if it has enough of them. `fold=False` saves that work.
    """
    policy, source = Policy.of(guard, allow), Source(frame, by, allow=allow)
    limits = _limits(at_least, at_most)
    wanted: dict[str, MetricSpec] = {}
    for each in map(spec_of, [objective, *_ALWAYS, *(name for name, _, _ in limits)]):
        wanted.setdefault(each.name, each)
    names = list(wanted)
    chosen = label_metrics(list(wanted.values()), options, "best_cutoff")
    shared = {"weight": weight, "positive": positive, "missing": missing}
    path = Path.of(source, "best_cutoff", actual, predicted, shared, metrics=chosen)
    plan, keys = path.plan, list(path.plan.groups)
    held = [] if fold is False else ["held_out"]
    plan.reserve(["cutoff", *CELLS, *held, "flags", *names])
    folds = None if fold is None or fold is False else source.take(fold, "fold")
    need_choice("weight_kind", weight_kind, ["case", "frequency"])
    counts_cases = weight is not None and weight_kind == "frequency"
    frequency = source.take(weight, "weight") if counts_cases else None
    units: Sequence[Candidate] = ()
    if fold is None and cluster is None:
        units = Design().searching(source, source.named).candidates
    elif cluster is not None and cluster is not False:
        units = [Candidate(source.take(cluster, "cluster"), is_time=False)]
        if folds:
            raise InputError("cluster is for the folds that best_cutoff deals. Give it or fold.")
    search = _Search(
        path,
        [(names.index(spec_of(k).name), low, high) for k, low, high in limits],
        frequency,
        units,
        is_named=cluster is not None,
    )

    rows = source.rows()
    groups = path.groups(rows).cache()
    table = attach(groups.drop(path.lists), search.best(groups), keys)
    column = plan.models[0].predicted.name
    names_of_models = {model.label: model.predicted.name for model in plan.models}
    none = pl.col("valid") & pl.col("cutoff").is_null()
    both = (pl.col("positives") > 0) & (pl.col("negatives") > 0)
    found = {
        "unreachable": (
            none & both & bool(limits),
            "has no cutoff that meets the limits",
            "Loosen at_least or at_most; cutoff_table shows what can be had.",
        ),
        "one_class": (
            none & ~both,
            "has no cutoff at which the objective and the limits are defined",
            "The actuals have one class: use larger groups, or an objective such as cost.",
        ),
        "zero_denominator": (
            none & both & (not limits),
            "has no cutoff at which the objective is defined",
            "The scores may be constant: check the model, or use an objective such as cost.",
        ),
    }
    unheld = pl.col("cutoff").is_not_null() & pl.col("held_out").is_null()
    if held:
        table = attach(table, search.held_out(rows, groups, folds), keys)
    if folds is not None:
        found["undefined_fold"] = (
            unheld,
            "has a fold with no cutoff from the others, or no value at it",
            "Use fewer folds, or stratify them.",
        )
    checks = plan.checks
    for flag, (fired, cause, fix) in found.items():
        table = table.with_columns(pl.when(fired).then(0.0).alias(flag))
        subject = "held_out" if flag == "undefined_fold" else "best_cutoff"
        check = flag_check(flag, subject, column, message=cause, fix=fix)
        checks = checks.adding(flag, replace(check, column_of=names_of_models))

    values = [pl.col(f"value{i}").alias(name) for i, name in enumerate(names)]
    # The counts beside it show why, so a 0/0 in a side figure is listed but not warned of.
    side = pl.any_horizontal(value.is_null() for value in values) & pl.col("cutoff").is_not_null()
    listed = {"zero_denominator": side, **({"undefined_fold": unheld} if held else {})}
    flags = checks.flags(also=listed)
    table = reported(frame, source, table, checks, policy).select(
        *plan.named_groups(), "cutoff", values[0], *held, *CELLS, *values[1:], flags.alias("flags")
    )
    return source.like(frame, table)
