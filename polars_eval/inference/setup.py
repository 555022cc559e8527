"""What every interval and test starts from: a plan, its groups' rows, and how they were sampled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import need_choice, need_count
from polars_eval.core.progress import Progress
from polars_eval.core.source import Source
from polars_eval.core.types import IntoColumn, WeightKind
from polars_eval.formulas.compile import Check, CompiledMetric
from polars_eval.guards.report import own_check
from polars_eval.inference import bounds
from polars_eval.inference.bounds import FEW_OF_A_CLASS, FEW_UNITS, Bounds
from polars_eval.inference.sample import Array, Draws, Sample, Units
from polars_eval.scoring.plan import Plan
from polars_eval.scoring.score import sized_values

RESAMPLES = 2000
_WORTH_SLICING, _MOST_RUNS = 100_000, 2000
_DOUBTS = {
    "small_sample": (
        "has too little to measure the noise by in {rows}",
        f"An interval needs {FEW_UNITS} rows or clusters, {FEW_OF_A_CLASS} cases of each class, "
        "and some errors: take this one as rough, or use larger groups.",
    ),
    "heavy_tails": (
        "has a few errors among {rows} that decide the value",
        "The interval may be too narrow: look at those rows, or use mae or median_absolute_error.",
    ),
}


def reliability_check(metric: str, flag: str, column: str) -> Check:
    return own_check(metric, flag, "actual", column, *_DOUBTS[flag], kept=True)


def _runs(rows: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame] | None:
    """Where each group's rows lie together, as stacked models do: those slices, with no copy."""
    if rows.height < _WORTH_SLICING:
        return None
    changes = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()) for key in keys)
    starts = [0, *rows.select((changes.slice(1).arg_true() + 1).head(_MOST_RUNS)).to_series()]
    if len(starts) > _MOST_RUNS or rows.select(keys)[starts].is_duplicated().any():
        return None
    return [rows[start:end] for start, end in pairwise([*starts, rows.height])]


def partition(rows: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame]:
    """The rows of each group, in the order of the keys."""
    if not keys:
        return [rows]
    parts = _runs(rows, keys) or rows.partition_by(keys, maintain_order=True)
    firsts = pl.concat([rows.select(keys).clear(), *(part[:1].select(keys) for part in parts)])
    return [parts[i] for i in firsts.select(pl.arg_sort_by(keys)).to_series()]


def codes(rows: pl.DataFrame, column: Column, role: str) -> Array:
    """A number from 0 for each row's value, in their order."""
    column.need_complete(rows[column.slot], role)
    return (rows[column.slot].rank("dense") - 1).to_numpy()


@dataclass(frozen=True)
class InferenceSetup:
    plan: Plan
    cluster: Column | None
    counts_cases: bool
    draws: Draws

    @classmethod
    def of(
        cls,
        source: Source,
        plan: Plan,
        cluster: IntoColumn | None = None,
        weight_kind: WeightKind = "case",
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> InferenceSetup:
        need_choice("weight_kind", weight_kind, ["case", "frequency"])
        draws = Draws(need_count("seed", seed, 0), need_count("resamples", resamples, 100, 10**7))
        column = None if cluster is None else source.take(cluster, "cluster")
        return cls(plan.checked(), column, weight_kind == "frequency", draws)

    def showing(self, progress: Progress) -> InferenceSetup:
        return replace(self, draws=replace(self.draws, progress=progress))

    @property
    def group_types(self) -> dict[str, Any]:
        names = {key.name: key.dtype for key in self.plan.keys}
        return {**names, self.plan.model_column: pl.String} if self.plan.model_column else names

    def scores(self, rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
        """A row for each group and model, with its checks, and each metric's value and `n`."""
        return Source(rows).collect(self.plan.select(self.plan.tabulate(rows.lazy()), sized_values))

    def windowed(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self.plan.grouped(rows.lazy()).rows.collect() if self.plan.windows else rows

    def units(self, compiled: CompiledMetric, rows: pl.DataFrame) -> Units:
        if self.cluster:
            of_row = codes(rows, self.cluster, "cluster")
            return Units(int(of_row.max(initial=0)) + 1, of_row)
        weight = compiled.inputs.weight
        if self.counts_cases and weight is not None:
            return Units(rows.height, None, rows.select(weight).to_series().to_numpy())
        return Units(rows.height)

    def sample(self, compiled: CompiledMetric, rows: pl.DataFrame, estimate: float) -> Sample:
        rows = used(compiled, rows)
        return Sample(compiled, rows, self.units(compiled, rows), self.draws, estimate)

    def cases(self, sample: Sample) -> float:
        """The number of cases behind a share; under case weights, Kish's effective number."""
        compiled, rows = sample.compiled, sample.rows
        weight = compiled.inputs.columns.get("weight")

        def weight_of_cases(power: int) -> float:
            assert compiled.cases is not None
            raised = rows.with_columns(weight.number**power) if weight else rows
            table = raised.select(s.aggregate().alias(s.name) for s in compiled.reads)
            return float(table.select(compiled.cases).item())

        if weight is None or self.counts_cases:
            return weight_of_cases(1)
        return weight_of_cases(1) ** 2 / weight_of_cases(2)

    def bounds(self, sample: Sample, level: float, method: str = "auto") -> Bounds:
        closed = method == "auto" and self.cluster is None
        if method == "wilson" or (closed and sample.compiled.cases is not None):
            found = bounds.wilson(sample.estimate, self.cases(sample), level)
        elif method == "delong" or (closed and sample.auc_slope):
            found = bounds.delong(sample, level, plain=method == "delong")
        else:
            found = bounds.bootstrap(sample, level)
        return found.around(sample.estimate, sample.compiled.metric.definition)


def used(compiled: CompiledMetric, rows: pl.DataFrame) -> pl.DataFrame:
    return rows if compiled.inputs.used is None else rows.filter(compiled.inputs.used)
