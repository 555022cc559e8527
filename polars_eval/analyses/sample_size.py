"""How much data it takes to find a difference, or to narrow an interval, judged from a pilot."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.pairing import without_dropped_cases
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, need_number
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions, Task
from polars_eval.inference.bounds import critical
from polars_eval.inference.estimates import estimate, need_interval
from polars_eval.inference.findings import flagged
from polars_eval.inference.found_units import under_units
from polars_eval.inference.joint import ModelSample
from polars_eval.inference.paired import paired
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, need_level
from polars_eval.inference.units import numbered
from polars_eval.inference.variance import cosine_terms
from polars_eval.metrics.catalog import IntoMetric
from polars_eval.scoring.defaults import choose_ranking
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.per import PerPlan

RESULT: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(["detect", "width"], pl.Float64),
    **dict.fromkeys(["rows", "rows_lower", "rows_upper", "units"], pl.Int64),
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_MOST_UNITS = 10**15


@dataclass(frozen=True)
class _Pilot:
    standard_error: float
    #: How well that is known.
    df: float
    units: float
    is_over_times: bool
    #: An exact test of counts must pass its limit by half a step.
    is_discrete: bool

    def df_of(self, units: float) -> float:
        return float(cosine_terms(units)) if self.is_over_times else max(units - 1, 1)

    def reach(self, units: float, deviates: Callable[[float], float]) -> float:
        """So many standard errors of a sample of that size. `deviates` is given its df."""
        error = self.standard_error * math.sqrt(self.units / units)
        return deviates(self.df_of(units)) * error + self.is_discrete / units

    def units_for(self, wanted: float, deviates: Callable[[float], float]) -> int:
        low, high = 1, _MOST_UNITS
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.reach(middle, deviates) <= wanted else (middle, high)
        return high

    def at_its_end(self, tail: float) -> _Pilot:
        """With a standard error that the true one exceeds with that chance."""
        factor = math.sqrt(self.df / scipy.special.chdtri(self.df, 1 - tail))
        return replace(self, standard_error=self.standard_error * factor)


def _carried_df(models: list[ModelSample]) -> float:
    """Satterthwaite's, which are few where a few units make up the variance."""
    if not all(each.has_slopes for each in models):
        return math.inf
    first, *other = (
        m.own(m.influence.influence(m.influence.units), m.influence.units) for m in models
    )
    squares = np.square(first - sum(other))
    excess = np.square(squares / squares.sum()).sum() - 1 / len(squares)
    return float(2 / excess) if excess > 0 else math.inf


def _pilot(sample: Sample, group: int, own_error: float) -> _Pilot | None:
    models = [ModelSample(sample, model, group) for model in range(sample.models)]
    if any(math.isnan(each.estimate) for each in models) or not (test := paired(models)):
        return None
    error = float(test.standard_errors[0, 1]) if len(models) > 1 else own_error
    units = float(models[0].influence.units.cases[group])
    df = max(min(float(test.df.min()), units - 1, _carried_df(models)), 1)
    is_exact = bool(test.discordant) and len(models) > 1
    found = _Pilot(error, df, units, sample.study.design.is_by_time, is_exact)
    return found if error > 0 else None


def sample_size(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    metric: IntoMetric | None = None,
    detect: float | None = None,
    width: float | None = None,
    power: float = 0.8,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The `rows`, and the `units` among them, that a test set needs. This frame is the pilot.

    With two columns as `predicted`, `compare` would find a true difference of `detect` with the
    chance `power`. Without `detect`, it gives the smallest that this many rows could find. With
    `width`, it plans for an interval that narrow: of the difference, or of one model.
    `rows_lower` and `rows_upper` say how unsure the pilot leaves it.

    >>> pilot = pl.DataFrame({"a": [1, 1, 0, 1, 0] * 40, "b": [1, 0, 1, 1, 0] * 40})
    >>> pilot.eval.sample_size(None, ["a", "b"], metric="mean_score", detect=0.05)["rows"].item()
    1298
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    design.refuse("sample_size", "fold", "folds share their rows, so more of them add no data.")
    name = "power, the chance of finding the difference (a metric's own goes in pe.metric),"
    power, groups = need_number(name, power, 0.5, 1, ends="[)"), list(source.keys)
    chosen = choose_ranking(source, actual, predicted, metric, task, options)
    low, high = chosen.definition.range
    for name, value in {"detect": detect, "width": width}.items():
        if value is not None:
            need_number(name, value, 0, high - low, ends="()")
    study = Study.of(source, actual, predicted, [chosen], design)
    need_interval(study.sampled[0][0], "sample_size")
    count = len(study.plan.models)
    if count > 2 or (count == 1 and width is None) or None not in (detect, width):
        raise InputError(
            "sample_size takes two columns as predicted, with detect, width or neither; or one "
            "column with width. Turn a long frame into a column for each model with pivot."
        )
    if isinstance(study.plan, PerPlan):
        study = replace(
            study, plan=replace(study.plan, per=replace(study.plan.per, is_paired=True))
        )
    replace(study.plan, model_column=None).reserve(list(RESULT))
    schema = {key.name: key.dtype for key in groups} | RESULT

    def deviates(df: float) -> float:
        of_test = float(critical(1 - level, df))
        return 2 * of_test if width else of_test + float(critical(2 * (1 - power), df))

    def planned(pilot: _Pilot, rows: float) -> dict[str, Any]:
        if (wanted := detect or width) is None:
            size = {"rows": round(rows), "units": round(pilot.units)}
            return size | {"detect": pilot.reach(pilot.units, deviates)}
        ends = (pilot.at_its_end((1 + side * level) / 2) for side in (1, -1))
        units = [each.units_for(wanted, deviates) for each in (pilot, *ends)]
        if units[0] == _MOST_UNITS:
            raise InputError(f"No test set is large enough for {wanted:g}. Ask for more than that.")
        sizes = (
            math.ceil(each * rows / pilot.units) if each < _MOST_UNITS else None for each in units
        )
        return {
            "units": units[0],
            **dict(zip(["rows", "rows_lower", "rows_upper"], sizes, strict=True)),
        }

    @np.errstate(all="ignore")
    def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        kept, notes = without_dropped_cases(study, rows, groups, None, [])
        sample = replace(Sample.of_rows(study, kept, "pairs"), is_paired=True)
        own = estimate(sample, 0, [level])
        (table,), findings = flagged([own], level)
        policy.report(*findings, *notes)
        sizes = np.bincount(numbered(kept, study.plan.slots), minlength=sample.groups)
        found = []
        for group, part in enumerate(table.iter_slices(count)):
            pilot = _pilot(sample, group, own["standard_error"][group * count])
            flags = [*dict.fromkeys(flag for each in part["flags"].to_list() for flag in each)]
            is_unseen = pilot is None and not part["estimate"].has_nulls()
            rows_used = sizes[group] if study.plan.has_units else part["n"][0]
            found.append(
                {key.name: part[key.slot][0] for key in groups}
                | {"metric": chosen.name, "detect": detect, "width": width, "n": part["n"][0]}
                | {"unit": study.design.unit_name, "flags": flags or ["small_sample"] * is_unseen}
                | (planned(pilot, rows_used) if pilot else {})
            )
        return pl.DataFrame(found, schema)

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        return under_units("sample_size", study, rows, groups, policy, work)

    return on_rows(frame, source, of_rows, schema)
