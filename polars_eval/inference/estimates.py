"""One metric in every group, with its noise. Nothing downstream knows how that was measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, need_choice
from polars_eval.inference import bounds
from polars_eval.inference.bootstrap import Bootstrap
from polars_eval.inference.bounds import SIDES, critical
from polars_eval.inference.noise import Noise
from polars_eval.inference.samples import auc_slope
from polars_eval.inference.units import Array
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.marks import Marks
from polars_eval.metrics.formulas.compile import Check, CompiledMetric
from polars_eval.metrics.formulas.definition import Definition
from polars_eval.scoring.closed_forms import has_influence, has_interval, is_counted
from polars_eval.scoring.guards import own_check

Method: TypeAlias = Literal["auto", "influence", "wilson", "delong", "bootstrap"]
FEW_UNITS = 30
FEW_OF_A_CLASS = 20
#: Tails are heavy when the kurtosis is above the first, and fewer units than the second carry the
#: variance. The squares of normal errors have a kurtosis of 15.
_KURTOSIS, _CARRIERS = 35, 25
_RELIABILITY = {
    "small_sample": (
        "has too little to measure the noise by in {rows}",
        f"An interval needs {FEW_UNITS} rows, clusters or units, {FEW_OF_A_CLASS} cases of each "
        "class (more, where weights are uneven), and some errors: take this one as rough, or use "
        "larger groups.",
    ),
    "heavy_tails": (
        "has a few errors among {rows} that decide the value",
        "The interval may be too narrow. Check that those rows are right, and score more rows if "
        "you can; another metric would ask another question.",
    ),
    "no_interval": (
        "gives a value that one of {rows} decides, and that grows with their number",
        "No interval or test is valid for a largest or least value. Give per to average the "
        "extremes of many units, or bound a quantile of the errors with a metric of your own.",
    ),
}
RELIABILITY_FLAGS = tuple(_RELIABILITY)


def reliability_check(compiled: CompiledMetric, flag: str) -> Check:
    name, column = compiled.metric.name, compiled.inputs.first_column.name
    cause, fix = _RELIABILITY[flag]
    return own_check(
        name, flag, "actual", column, cause, fix, kept=True, advice=flag == "no_interval"
    )


def method_of(compiled: CompiledMetric, asked: Method, *, clustered: bool) -> str:
    """The method for a group that is not small."""
    need_choice("method", asked, ["auto", "influence", "wilson", "delong", "bootstrap"])
    fits = {
        "wilson": compiled.cases is not None and not clustered,
        "delong": bool(auc_slope(compiled)) and (asked == "delong" or not clustered),
        "influence": has_influence(compiled),
        "bootstrap": True,
    }
    if asked == "auto":
        return next(method for method, is_fit in fits.items() if is_fit)
    if fits[asked]:
        return asked
    takes = {
        "wilson": "shares of independent cases, such as accuracy without cluster",
        "delong": "the whole roc_auc or gini of two classes",
        "influence": "metrics that change smoothly with each row, such as rmse or roc_auc",
    }
    raise InputError(
        f'method="{asked}" is for {takes[asked]}, and {compiled.metric.name} here is not one. '
        'Use method="auto".'
    )


@dataclass(frozen=True, eq=False)
class Estimates:
    """Each array has a value for each group, and is NaN where there is none."""

    value: Array
    error: Array
    units: Array
    #: The cases of the rarer of two classes.
    rarest: Array
    #: The degrees of freedom of `error`.
    freedom: Array
    #: The most by which noise alone is expected to raise the value.
    bias: Array
    method: Array
    #: By level: a row of lower ends, and one of upper ends.
    bounds: Mapping[float, Array]
    #: Of `RELIABILITY_FLAGS`: where each is raised.
    flags: Mapping[str, Array]

    def flags_of(self, group: int) -> list[str]:
        return [flag for flag, raised in self.flags.items() if raised[group]]

    def of_interval(self) -> Estimates:
        """Wilson's interval holds however few its cases, though a test of them may not."""
        flags = {flag: raised & (self.method != "wilson") for flag, raised in self.flags.items()}
        return replace(self, flags=flags)


def narrowed(compiled: CompiledMetric) -> Definition:
    """Its definition, with the range that these inputs allow."""
    x = compiled.inputs
    is_share = isinstance(x, Marks) and x.first_column.dtype == pl.Boolean
    return replace(compiled.definition, range=(0, 1)) if is_share else compiled.definition


def _is_like_a_share(definition: Definition) -> bool:
    """Whether a perfect value could be luck. One of our errors that is 0 is simply exact."""
    return not (definition.is_of_amounts and definition.built_in)


def within_range(ends: Array, value: Array, compiled: CompiledMetric) -> Array:
    """Also either side of the value, and NaN unless both are finite."""
    low, high = narrowed(compiled).range
    ends = np.where(np.isfinite(ends.clip(low, high)).all(0), ends.clip(low, high), np.nan)
    return np.array([np.minimum(ends[0], value), np.maximum(ends[1], value)])


def _closed_ends(
    compiled: CompiledMetric, value: Array, noise: Noise, method: str, level: float
) -> Array:
    definition, error = narrowed(compiled), np.sqrt(noise.variance)
    if method == "wilson":
        assert noise.cases is not None
        return bounds.wilson(value, noise.cases, level)
    if method == "plain delong":
        return np.asarray(value + SIDES * critical(1 - level) * error)
    if is_counted(compiled):
        is_textbook = method == "delong" and not noise.is_weighted
        freedom = np.inf if is_textbook else bounds.freedom_of(noise)
        ends = bounds.rescaled(value, critical(1 - level, freedom) * error, definition)
    else:
        ends = bounds.abc(value, noise, level) - (SIDES < 0) * noise.bias
    if not _is_like_a_share(definition):
        return ends
    return np.where(
        bounds.at_an_end(value, definition),
        bounds.from_an_end(value, noise, definition, level),
        ends,
    )


def reliability_flags(compiled: CompiledMetric, noise: Noise) -> dict[str, Array]:
    """The flags that follow from the sample alone."""
    heavy = 1 / noise.fourth < np.minimum(_CARRIERS, noise.units / _KURTOSIS)
    return {
        "small_sample": (noise.units < FEW_UNITS) | (noise.fewest < FEW_OF_A_CLASS),
        "heavy_tails": heavy & (not isinstance(compiled.inputs, Classified)),
    }


def closed_form(
    compiled: CompiledMetric,
    value: Array,
    noise: Noise,
    method: str,
    levels: Sequence[float],
) -> Estimates:
    """For the method "bootstrap" it has only the flags and sizes, for `resampled` to fill in."""
    definition, is_defined = narrowed(compiled), ~np.isnan(value)
    measurable = is_defined & (noise.units >= 2) & ~(method.endswith("delong") & (noise.rarest < 2))
    error = np.where(measurable & np.isfinite(noise.variance), np.sqrt(noise.variance), np.nan)
    small, heavy = reliability_flags(compiled, noise).values()
    ends = {level: np.full((2, len(value)), np.nan) for level in levels}
    if method != "bootstrap":
        known = is_defined if method == "wilson" else ~np.isnan(error)
        for level in levels:
            found = _closed_ends(compiled, value, noise, method, level)
            ends[level] = within_range(np.where(known, found, np.nan), value, compiled)
            small |= np.isnan(ends[level][0])
        if _is_like_a_share(definition) and method != "wilson":
            small |= bounds.at_an_end(value, definition) | ((error == 0) & (method == "influence"))
    flags = {
        "small_sample": small & is_defined,
        "heavy_tails": heavy & is_defined,
        "no_interval": is_defined & (not has_interval(compiled)),
    }
    methods = np.where(is_defined, method.removeprefix("plain "), "").astype(object)
    freedom = bounds.freedom_of(noise)
    return Estimates(
        value, error, noise.units, noise.rarest, freedom, noise.bias, methods, ends, flags
    )


def resample(found: Estimates, group: int, drawn: Bootstrap, *, plain: bool, is_flat: bool) -> None:
    """Puts the bootstrap's figures for one group in the place of any others.

    `plain` keeps to the textbook interval, even for a rough metric.
    """
    found.method[group], value, compiled = "bootstrap", found.value[group], drawn.sample.compiled
    if found.units[group] < 2:
        return
    levels = np.array(list(found.bounds))
    tails = (1 + SIDES * levels) / 2
    ends = drawn.studentized(value, tails) if len(levels) else None
    if ends is None:
        defined = drawn.replicates[~np.isnan(drawn.replicates)]
        should_vary = is_counted(compiled) or compiled.definition.ranks_list
        is_same = len(defined) == 0 or (np.ptp(defined) == 0 and should_vary)
        found.flags["small_sample"][group] |= len(defined) < 0.99 * drawn.draws.resamples or is_same
        ends = drawn.bca(value, tails) if len(levels) else tails
    if not has_influence(compiled) or is_flat:
        found.error[group] = drawn.error
        if not plain:
            ends = drawn.widened(ends, value, tails)
    ends = within_range(ends - (SIDES < 0) * found.bias[group], value, compiled)
    for i, level in enumerate(found.bounds):
        found.bounds[level][:, group] = ends[:, i]
