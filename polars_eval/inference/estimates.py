"""One metric of every model in every group, with its noise, as a keyed frame.

Nothing downstream knows how that noise was measured.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, need_choice
from polars_eval.core.flags import FEW_OF_A_CLASS, FEW_UNITS
from polars_eval.core.scale import Scale
from polars_eval.inference import bounds
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.bounds import SIDES, within_range
from polars_eval.inference.design import Design
from polars_eval.inference.influence import auc_slope
from polars_eval.inference.influence_moments import InfluenceMoments
from polars_eval.inference.joint import ModelSample, joint_covariance
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.small_tables import SmallTables
from polars_eval.inference.units import GROUP, Array
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.scoring.closed_forms import has_influence, has_interval, is_counted

Method: TypeAlias = Literal["auto", "influence", "wilson", "delong", "bootstrap"]
#: What "auto" resamples. "rough" metrics have no closed form. "small" groups are resampled too for
#: their own intervals, but not where a summary must give the verdict of its rows. Gates also take
#: the "extremes", which have no valid interval. With "none", only the sizes are of use.
Resampled: TypeAlias = Literal["none", "rough", "small", "extremes"]
#: The flags that say how far an interval or a test can be trusted.
RELIABILITY = ("small_sample", "heavy_tails", "no_interval")
#: Tails are heavy when the kurtosis is above the first, and fewer units than the second carry the
#: variance; or when fewer than two do. The squares of normal errors have a kurtosis of 15.
_KURTOSIS, _CARRIERS = 35, 25


class Estimate(NamedTuple):
    """A row of `Estimates`, or what a baseline has stored of one. NaN is not known."""

    estimate: float
    standard_error: float
    n: int
    #: The number of things sampled: rows, clusters, or the cases that weights count.
    units: float
    flags: Sequence[str] = ()
    #: The cases of the rarer of two classes.
    rarest: float = math.nan
    #: The most by which noise alone is expected to raise the estimate.
    bias: float = 0.0


def known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


@dataclass(frozen=True, eq=False)
class Estimates:
    sample: Sample
    #: The index of the metric in the plan.
    metric: int
    #: A row for each group and model, in that order: their keys, `GROUP`, `MODEL`, `metric`, the
    #: figures of `Estimate`, `df`, `method`, and a Boolean for each of `RELIABILITY`. `cases` is
    #: the effective number behind a share that has Wilson's interval, and `holds` says that the
    #: interval keeps its level however few the cases are.
    table: pl.DataFrame
    #: By level: a row of lower ends, and one of upper ends.
    ends: Mapping[float, Array]
    _columns: dict[str, Array] = field(default_factory=dict, init=False)

    @property
    def scale(self) -> Scale:
        return self.sample.study.sampled[0][self.metric].scale

    def __getitem__(self, name: str) -> Array:
        """A column of `table`, with NaN for null."""
        if name not in self._columns:
            self._columns[name] = self.table[name].to_numpy()
        return self._columns[name]

    def flags(self, row: int) -> list[str]:
        return [flag for flag in RELIABILITY if self[flag][row]]

    @cached_property
    def rows(self) -> list[Estimate]:
        flags = [self.flags(row) for row in range(self.table.height)]
        figures = (flags if name == "flags" else self[name].tolist() for name in Estimate._fields)
        return [*map(Estimate, *figures)]

    def of_intervals(self, tested: Array | bool = False) -> Estimates:
        """Without the flags of an interval that `holds`. A test may not, so `tested` keep them."""
        is_flagged = ~self["holds"] | tested
        flags = (pl.Series(flag, self[flag] & is_flagged) for flag in RELIABILITY)
        return replace(self, table=self.table.with_columns(flags))

    def with_interval(self, level: float) -> pl.DataFrame:
        """`table` with `lower` and `upper`."""
        ends = zip(("lower", "upper"), self.ends[level], strict=True)
        return self.table.with_columns(pl.Series(k, v, nan_to_null=True) for k, v in ends)

    @np.errstate(all="ignore")
    def correlation(self, first: Array, second: Array) -> Array:
        """Of the errors in pairs of rows of one model, whose groups may share sampled units."""
        found, groups = np.zeros(len(first)), self[GROUP]
        for model in np.unique(self[MODEL][first]).tolist():
            if shared := self.sample.shared_influence(model, self.metric):
                sampling, sums = shared
                own = self[MODEL][first] == model
                found[own] = sampling.correlation_between(
                    sums, groups[first[own]], groups[second[own]]
                )
        return found


def method_of(compiled: CompiledMetric, asked: Method, design: Design) -> str:
    """The method for a group that is not small. A method that does not fit is refused."""
    need_choice("method", asked, ["auto", "influence", "wilson", "delong", "bootstrap"])
    if design.folds and asked != "auto":
        raise InputError("With fold, the noise is that over the folds. Leave method out.")
    fits = {
        "wilson": compiled.cases is not None and design.is_independent,
        "delong": bool(auc_slope(compiled)) and (asked == "delong" or design.is_independent),
        "influence": has_influence(compiled),
        "bootstrap": True,
    }
    if asked == "auto" or (design.is_found and not fits[asked]):
        return next(method for method, is_fit in fits.items() if is_fit)
    if fits[asked]:
        return asked
    takes = {
        "wilson": "shares of independent cases, such as accuracy without cluster or order_by",
        "delong": "the whole roc_auc or gini of two classes",
        "influence": "metrics that change smoothly with each row, such as rmse or roc_auc",
    }
    raise InputError(
        f'method="{asked}" is for {takes[asked]}, and {compiled.metric.name} here is not one. '
        'Use method="auto".'
    )


def need_interval(compiled: CompiledMetric, use: str) -> None:
    if not has_interval(compiled):
        raise InputError(
            f"{use} needs a test, and none is valid for {compiled.metric.name}, which grows with "
            "the number of rows. Use a metric such as mae or rmse."
        )


def _hull(ends: Array, others: Array) -> Array:
    """The interval that holds both; NaN where the first is."""
    return np.array([np.minimum(ends[0], others[0]), np.maximum(ends[1], others[1])])


@dataclass(eq=False)
class _ModelEstimates:
    """One model's columns while they are worked out. Each array has a value for each group."""

    compiled: CompiledMetric
    value: Array
    n: Array
    moments: InfluenceMoments
    levels: Sequence[float]
    is_over_times: bool = False
    unseen: bool = True

    def __post_init__(self) -> None:
        moments, count = self.moments, len(self.value)
        self.is_defined = ~np.isnan(self.value)
        self.standard_error, self.cases = np.full(count, np.nan), np.full(count, np.nan)
        self.df, self.method = moments.df, np.full(count, None, object)
        self.ends = np.full((len(self.levels), 2, count), np.nan)
        # However few the times, their degrees of freedom allow for it.
        self._sampled = self.n if self.is_over_times else moments.units
        self.small_sample = (self._sampled < FEW_UNITS) | (moments.fewest < FEW_OF_A_CLASS)
        self.no_interval, self.holds = np.zeros((2, count), bool)

    @property
    def _can_be_lucky(self) -> bool:
        """Whether a perfect value could be luck. One of our errors that is 0 is simply exact."""
        definition = self.compiled.definition
        return not (definition.is_of_amounts and definition.built_in)

    def _of_auc(self, level: float) -> Array:
        moments, slope = self.moments, auc_slope(self.compiled)
        low = self.compiled.scale.range[0]
        cases = moments.units if moments.design_df is None else self.n
        df = math.inf if moments.design_df is None else moments.design_df
        auc, variance = (self.value - low) / slope, self.standard_error**2 / slope**2
        ends = bounds.newcombe(auc, variance, moments.fewest, cases, df, level)
        return np.asarray(low + slope * ends)

    def _closed_ends(self, method: str, level: float, *, is_plain: bool) -> Array:
        value, moments, scale = self.value, self.moments, self.compiled.scale
        if method == "wilson":
            return bounds.wilson(value, moments.cases, level)
        if method == "delong" and is_plain:
            return bounds.student(value, self.standard_error, math.inf, level)
        if auc_slope(self.compiled):
            return self._of_auc(level)
        if is_counted(self.compiled):
            ends = bounds.on_link(value, self.standard_error, self.df, level, scale)
        else:
            ends = bounds.abc(
                value, moments, level, scale if self.unseen and not is_plain else None
            )
            ends = ends - (SIDES < 0) * moments.bias
        is_perfect = bounds.at_an_end(value, scale) & self._can_be_lucky
        return np.where(is_perfect, bounds.from_an_end(value, moments, scale, level), ends)

    def in_closed_form(self, method: str, *, is_plain: bool) -> None:
        """`is_plain` keeps to the textbook interval of a method that was asked for by name."""
        moments, scale = self.moments, self.compiled.scale
        is_measured = self.is_defined & (moments.units >= 2) & np.isfinite(moments.variance)
        has_ends = is_measured
        if method == "delong":
            is_measured = is_measured & ~(moments.rarest < 2)
        self.standard_error = np.where(is_measured, np.sqrt(moments.variance), np.nan)
        self.method[:] = method
        if method == "wilson":
            assert moments.cases is not None
            has_ends, self.cases, self.holds[:] = self.is_defined, moments.cases, True
        elif self._can_be_lucky:
            self.small_sample |= bounds.at_an_end(self.value, scale)
            self.small_sample |= (self.standard_error == 0) & (method == "influence")
        if auc_slope(self.compiled) and not is_plain:
            self.holds = has_ends & ((method == "delong") | (self._sampled >= FEW_UNITS))
        for i, level in enumerate(self.levels):
            ends = self._closed_ends(method, level, is_plain=is_plain)
            self.ends[i] = within_range(np.where(has_ends, ends, np.nan), self.value, scale)
            self.small_sample |= np.isnan(self.ends[i, 0])

    def as_shares(self) -> None:
        """Marks that are all 0 or 1 are passes and failures, whatever their type."""
        own = self.is_defined & self.moments.is_of_passes(self.value)
        self.cases[own], self.method[own], self.holds[own] = self.moments.units[own], "wilson", True
        for i, level in enumerate(self.levels):
            self.ends[i][:, own] = bounds.wilson(self.value[own], self.cases[own], level).clip(0, 1)

    def by_tables(self, tables: SmallTables) -> None:
        """Rows that err together cannot be less noisy than independent ones, for want of cases."""
        own = tables.is_small
        ends = tables.ends(self.levels).swapaxes(0, 1)
        if self.moments.design_df is None:
            self.method[own] = "dirichlet"
        else:
            ends = _hull(self.ends[..., own].swapaxes(0, 1), ends)
        ends = np.where(self.is_defined[own], ends, np.nan)
        self.ends[..., own] = within_range(ends, self.value[own], self.compiled.scale).swapaxes(
            0, 1
        )
        is_enough = (self.moments.design_df is None) | (self._sampled >= FEW_UNITS)
        self.holds |= own & is_enough & ~np.isnan(self.ends).any((0, 1))

    def _set_ends(self, group: int, ends: Array) -> None:
        """From a column of ends for each level."""
        ends = ends - (SIDES < 0) * self.moments.bias[group]
        self.ends[:, :, group] = within_range(ends, self.value[group], self.compiled.scale).T

    def by_bootstrap(self, group: int, drawn: Bootstrap, *, is_plain: bool) -> None:
        """`is_plain` keeps to the textbook interval, even for a rough metric."""
        value, compiled = self.value[group], self.compiled
        tails = (1 + SIDES * np.array(self.levels)) / 2
        ends = drawn.studentized(value, tails) if self.levels else None
        if ends is not None and not is_plain and self.moments.unseen[group]:
            # Resamples cannot show a unit that the sample lacks.
            side = int(self.moments.unseen[group] > 0)
            ends[side] = _hull(ends, np.nan_to_num(self.ends[:, :, group].T, nan=value))[side]
        if ends is None:
            defined = drawn.replicates[~np.isnan(drawn.replicates)]
            should_vary = is_counted(compiled) or compiled.definition.ranks_list
            is_same = len(defined) == 0 or (np.ptp(defined) == 0 and should_vary)
            self.small_sample[group] |= len(defined) < 0.99 * drawn.draws.resamples or is_same
            ends = drawn.bca(value, tails) if self.levels else tails
        if not has_influence(compiled) or self.moments.is_flat[group]:
            self.standard_error[group] = drawn.standard_error
            if not is_plain:
                ends = drawn.widened(ends, value, tails)
        self._set_ends(group, ends)

    def by_student(self, model: ModelSample) -> None:
        """From the spread over folds, or over resampled blocks of time."""
        found, group = joint_covariance([model], resamples=True), model.group
        (variance,), (df,) = found.variances(), found.degrees_of_freedom()
        self.standard_error[group], self.df[group] = math.sqrt(variance), df
        self.method[group] = found.method
        self.small_sample[group] |= math.isnan(variance)
        levels = np.array(self.levels)
        self._set_ends(group, bounds.student(self.value[group], np.sqrt(variance), df, levels))  # type: ignore[arg-type]

    def columns(self) -> dict[str, Array]:
        moments, is_defined = self.moments, self.is_defined
        is_heavy = 1 / moments.fourth < np.minimum(_CARRIERS, moments.units / _KURTOSIS)
        is_heavy |= (moments.units >= FEW_UNITS) & (moments.fourth > 0.5)
        return {
            "estimate": self.value,
            "standard_error": self.standard_error,
            "df": self.df,
            "n": self.n.astype(np.int64),
            "units": moments.units,
            "rarest": moments.rarest,
            "bias": moments.bias,
            "cases": self.cases,
            "holds": self.holds,
            "method": np.where(is_defined, self.method, None),  # type: ignore[call-overload]
            "small_sample": self.small_sample & is_defined,
            "heavy_tails": is_heavy
            & is_defined
            & (not isinstance(self.compiled.inputs, Classified)),
            "no_interval": self.no_interval & is_defined,
        }


def _over_folds(
    sample: Sample, model: int, metric: int, levels: Sequence[float]
) -> _ModelEstimates:
    folds, compiled = sample.folds, sample.study.sampled[model][metric]
    own = sample.influence(model, metric).moments
    # Flags go by the rows of all folds together.
    share = own.variance / folds.total(own.variance)[folds.group]
    unknown = np.full(folds.groups, np.nan)
    moments = InfluenceMoments(
        units=folds.total(own.units),
        variance=unknown,
        rarest=folds.total(own.rarest),
        third=unknown,
        fourth=folds.total(own.fourth * share**2),
        bias=folds.total(own.bias) / folds.cases,
    )
    value = folds.total(sample.values(metric)[:, model]) / folds.cases
    n = folds.total(sample.sizes(metric)[:, model])
    found = _ModelEstimates(compiled, value, n, moments, levels)
    for group in np.flatnonzero(found.is_defined).tolist():
        found.by_student(ModelSample(sample, model, group, metric))
    return found


def _of_model(
    sample: Sample,
    model: int,
    metric: int,
    levels: Sequence[float],
    method: Method,
    resampled: Resampled,
    *,
    unseen: bool,
) -> _ModelEstimates:
    study = sample.study
    design, compiled = study.design, study.sampled[model][metric]
    chosen = method_of(compiled, method, design)
    if study.means_over_folds:
        return _over_folds(sample, model, metric, levels)
    value, n = sample.values(metric)[:, model], sample.sizes(metric)[:, model]
    if not has_interval(compiled) and resampled in ("rough", "small"):
        unknown = np.full(len(n), np.nan)
        moments = InfluenceMoments(n, unknown, unknown, unknown, unknown, np.zeros(len(n)))
        found = _ModelEstimates(compiled, value, n, moments, levels)
        found.small_sample[:], found.no_interval[:] = False, True
        return found

    moments = sample.moments(model, metric)
    found = _ModelEstimates(compiled, value, n, moments, levels, design.is_by_time, unseen)
    found.no_interval[:] = not has_interval(compiled)
    if chosen != "bootstrap":
        found.in_closed_form(chosen, is_plain=method != "auto")
    elif has_influence(compiled):
        found.standard_error = np.where(found.is_defined, np.sqrt(moments.variance), np.nan)
    if study.plan.has_units:
        found.small_sample |= n < FEW_UNITS
    if (method, chosen) == ("auto", "influence"):
        if (
            isinstance(compiled.inputs, Marks)
            and design.is_independent
            and not study.plan.has_units
        ):
            found.as_shares()
        tables = SmallTables.of(sample, compiled) if levels else None
        if tables and tables.is_small.any():
            found.by_tables(tables)
    if resampled == "none":
        return found

    wanted = np.full(len(n), chosen == "bootstrap")
    may_resample = sample.rows is not None and not (design.time or design.folds)
    if (method, chosen, resampled) == ("auto", "influence", "small") and may_resample:
        wanted = (moments.units < FEW_UNITS) & (design.cluster is not None or n < FEW_UNITS)
        wanted &= ~found.holds
    if method == "auto" and sample.states is None:
        wanted |= moments.is_flat
        found.small_sample[moments.is_flat] = n[moments.is_flat] < FEW_UNITS
    found.method[wanted] = "bootstrap"
    found.standard_error[moments.units < 2] = np.nan
    for group in np.flatnonzero(wanted & found.is_defined & (moments.units >= 2)).tolist():
        if design.time:
            found.by_student(ModelSample(sample, model, group, metric))
        else:
            drawn = sample.bootstrap(model, metric, group)
            found.by_bootstrap(group, drawn, is_plain=method == "bootstrap")
    return found


@np.errstate(all="ignore")
def estimate(
    sample: Sample,
    metric: int = 0,
    levels: Sequence[float] = (),
    method: Method = "auto",
    resampled: Resampled = "small",
    *,
    unseen: bool = True,
) -> Estimates:
    """One metric of every model in every group, with an interval at each of `levels`.

    `unseen` allows for a larger unit than any in the sample, where the tail is long.
    """
    models = [
        _of_model(sample, i, metric, levels, method, resampled, unseen=unseen)
        for i in range(sample.models)
    ]
    own = [each.columns() for each in models]
    columns = {name: np.stack([each[name] for each in own], 1).ravel() for name in own[0]}
    methods = pl.Series("method", columns.pop("method").tolist(), pl.String)
    table = pl.DataFrame(
        [
            *sample.keys,
            pl.Series("metric", [sample.study.plan.metrics[metric].name]).new_from_index(
                0, len(methods)
            ),
            *(pl.Series(name, values, nan_to_null=True) for name, values in columns.items()),
            methods,
        ]
    )
    ends = np.stack([each.ends for each in models], -1).reshape(len(levels), 2, table.height)
    return Estimates(sample, metric, table, dict(zip(levels, ends, strict=True)))
