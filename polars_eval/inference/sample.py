"""One metric on one group's rows, and how it would vary if they were drawn again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.core import plugin
from polars_eval.core.progress import Progress
from polars_eval.families.classified import Classified
from polars_eval.families.scores import Scores
from polars_eval.formulas import probe
from polars_eval.formulas.compile import CompiledMetric
from polars_eval.statistics.base import Smooth
from polars_eval.statistics.registry import with_windows

Array: TypeAlias = NDArray[Any]
#: Rows times resamples in one kernel call: about a second, after which Ctrl-C is heard.
_BATCH = 200_000_000
#: How many times more a resample costs when its rows are written out.
_WRITTEN_OUT = 50
_JACKKNIFE_BLOCKS = 100
#: The step of a numerical derivative, in standard errors of the sum.
_STEP = 1e-4


@dataclass(frozen=True)
class Units:
    """What was sampled independently: rows, clusters of rows, or the cases that a row counts."""

    count: int
    of_row: Array | None = None
    frequency: Array | None = None

    @property
    def cases(self) -> float:
        return self.count if self.frequency is None else float(self.frequency.sum())

    def gather(self, values: Array) -> Array:
        """From a value per row, the sum in each unit."""
        return values if self.of_row is None else np.bincount(self.of_row, values, self.count)

    def total(self, values: Array) -> Any:
        """From a value per unit, on the last axis, the sum over all cases."""
        return values.sum(-1) if self.frequency is None else values @ self.frequency

    def covariance(self, influences: Array) -> Array:
        counted = influences if self.frequency is None else influences * self.frequency
        few = 1.0 if self.of_row is None else self.count / max(self.count - 1, 1)
        return np.asarray(counted @ influences.T * few)


@dataclass(frozen=True)
class Draws:
    seed: int
    resamples: int
    progress: Progress | None = None

    def batches(self, rows: int) -> Iterator[dict[str, Any]]:
        size = min(max(_BATCH // max(rows, 1), 4 * pl.thread_pool_size()), 20_000)
        for first in range(0, self.resamples, size):
            count = min(size, self.resamples - first)
            yield {"scheme": "bootstrap", "seed": self.seed, "first": first, "count": count}
            if self.progress:
                self.progress.advance(count / self.resamples)


def _layout(plan: dict[str, Any], units: Units, *, by_row: bool) -> plugin.Layout:
    lead = units.of_row if by_row and units.of_row is not None else units.frequency
    mode = {
        "mode": "resamples",
        "plan": {**plan, "units": units.count},
        "clustered": lead is not None and units.frequency is None,
        "frequencies": units.frequency is not None,
    }
    return plugin.Layout(mode, [] if lead is None else [pl.lit(pl.Series(lead))])


def resampled_sums(terms: Sequence[Array], units: Units, plan: dict[str, Any]) -> Array:
    """A row for each resample, and a column for each term."""
    frame = pl.DataFrame({f"term{i}": term for i, term in enumerate(terms)})
    columns = [pl.col(name) for name in frame.columns]
    sums = _layout(plan, units, by_row=False).call("sums", columns, None, {"terms": len(terms)})
    return frame.select(sums).to_series().struct.unnest().drop("rows").to_numpy()


def gradient(formula: Callable[[Array], Array], sums: Array, errors: Array) -> Array:
    """The slopes of `formula` at each row of `sums`. A sum that cannot vary gets 0."""
    steps = np.diag(errors * _STEP)
    around = np.concatenate([sums[:, None] + steps, sums[:, None] - steps])
    above, below = formula(around.reshape(-1, len(errors))).reshape(2, *sums.shape)
    return np.where(errors > 0, (above - below) / np.where(errors > 0, 2 * _STEP * errors, 1), 0)


def auc_slope(compiled: CompiledMetric) -> int:
    """For the whole area under a two-class ROC curve, the metric's slope in it; else 0."""
    metric, x = compiled.metric, compiled.inputs
    whole = isinstance(x, Scores) and x.two_class and metric.options.get("max_fpr", 1) == 1
    return metric.definition.auc_slope if whole else 0


@dataclass(eq=False)
class Sample:
    compiled: CompiledMetric
    #: Only those that the metric uses.
    rows: pl.DataFrame
    units: Units
    draws: Draws
    estimate: float

    @property
    def is_smooth(self) -> bool:
        """Whether the metric is a function of sums alone."""
        return all(isinstance(s, Smooth) for s in self.compiled.reads) and not self.has_own_terms

    @cached_property
    def has_own_terms(self) -> bool:
        """Whether each resample has terms of its own, since they read an aggregate of its rows.

        A term that reads its neighbours, like a constant of the group, is resampled as it is.
        """
        compiled = self.compiled
        if any(window.origin == "constant" for window in compiled.windows):
            return False
        return probe.reads_other_rows(compiled) and not probe.reads_neighbours(compiled)

    @property
    def auc_slope(self) -> int:
        return auc_slope(self.compiled)

    def column(self, values: pl.Expr) -> Array:
        numbers = values.cast(pl.Float64).fill_null(0.0).alias("\0")
        return self.rows.with_columns(numbers)["\0"].to_numpy()

    @cached_property
    def weights(self) -> Array:
        weight = self.compiled.inputs.weight
        return np.broadcast_to(1.0, self.rows.height) if weight is None else self.column(weight)

    @cached_property
    def classes(self) -> tuple[float, float] | None:
        """The number of positive and of negative cases, where there are two classes."""
        x = self.compiled.inputs
        if not (isinstance(x, Classified) and x.two_class):
            return None
        label, frequency = self.column(x.actual), self.units.frequency
        positives = float(label.sum() if frequency is None else label @ frequency)
        return positives, (len(label) if frequency is None else self.units.cases) - positives

    @cached_property
    def _terms(self) -> tuple[Array, dict[Smooth, slice]]:
        weights = self.weights if self.units.frequency is None else np.ones(self.rows.height)
        terms, places = [weights], {}
        for s in self.compiled.reads:
            if isinstance(s, Smooth):
                places[s] = slice(len(terms), len(terms) + len(s.terms()))
                terms += [self.column(term) * weights for term in s.terms()]
        return np.array([self.units.gather(term) for term in terms]), places

    @property
    def terms(self) -> Array:
        """A row for each sum that the formula reads, and a column for each unit."""
        return self._terms[0]

    def formula(self, sums: Array, kernels: Sequence[pl.Series] = ()) -> Array:
        """The metric at each row of `sums`; NaN where it is undefined."""
        columns = list(kernels)
        with np.errstate(all="ignore"):
            for s, place in self._terms[1].items():
                columns.append(pl.Series(s.name, s.from_sums(sums.T[place], sums[:, 0])))
        found = pl.DataFrame(columns).select(self.compiled.formula.cast(pl.Float64))
        values = found.to_series().to_numpy()
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def sums(self) -> Array:
        return np.asarray(self.units.total(self.terms))

    @cached_property
    def centred(self) -> Array:
        return np.asarray(self.terms - self.sums[:, None] / self.units.cases)

    @cached_property
    def term_errors(self) -> Array:
        return np.asarray(np.sqrt(self.units.total(self.centred**2)))

    @cached_property
    def slopes(self) -> Array:
        return np.asarray(gradient(self.formula, self.sums[None], self.term_errors)[0])

    @cached_property
    def influence(self) -> Array | None:
        """What each unit adds to the estimate's error, where that has a closed form."""
        if self.auc_slope:
            return self.units.gather(self._placements() * self.auc_slope)
        if not self.is_smooth or not np.isfinite(self.slopes).all():
            return None
        return np.asarray(self.slopes @ self.centred)

    def _placements(self) -> Array:
        ranks = self.compiled.reads[0]
        assert self.classes is not None
        kernel = plugin.keyed([]).call("placements", ranks.inputs, ranks.weight, {})
        placed, label = self.column(kernel), self.column(ranks.inputs[0])
        # Not `@`, whose threads would go on spinning while the next model's kernel needs the cores.
        positives = np.einsum("i,i", label, self.weights)
        area = np.einsum("i,i,i", placed, label, self.weights) / positives
        totals = positives, self.weights.sum() - positives
        # DeLong's variance is that of a sample within each class.
        few = [n / max(n - 1, 1) if self.units.of_row is None else 1 for n in self.classes]
        positive, negative = np.sqrt(few) / totals
        shares = np.where(label > 0, positive, negative)
        if self.units.frequency is None:
            shares *= self.weights
        return np.asarray((placed - area) * shares)

    def _recomputed(self, plan: dict[str, Any]) -> Array:
        """Writes each resample's rows out, which is slow, and is right for any formula."""
        compiled, units, values = self.compiled, self.units, []
        times = _layout(plan, units, by_row=True).call("draws", [pl.repeat(1, pl.len())], None, {})
        drawn = self.rows.select(times.struct.field("times")).to_series()
        rows = self.rows.drop(window.name for window in compiled.windows)
        statistics = [s.aggregate().alias(s.name) for s in compiled.reads]
        for counts in drawn:
            if units.frequency is None:
                resample = rows[np.repeat(np.arange(rows.height), counts.to_numpy().astype(int))]
            else:
                resample = rows.with_columns(counts.alias(compiled.inputs.columns["weight"].slot))
            table = with_windows(resample.lazy(), compiled.windows, []).select(statistics)
            values.append(table.select(compiled.formula.cast(pl.Float64)))
        found = pl.concat(pl.collect_all(values, engine="in-memory")).to_series().to_numpy()
        return np.where(np.isfinite(found), found, np.nan)

    def _resampled(self, plan: dict[str, Any]) -> Array:
        if self.has_own_terms:
            return self._recomputed(plan)
        layout, kernels = _layout(plan, self.units, by_row=True), []
        for s in self.compiled.reads:
            weight = s.weight if self.units.frequency is None else None
            if not isinstance(s, Smooth):
                kernels.append(s.resample(layout, weight).alias(s.name))
        sums = resampled_sums(list(self.terms), self.units, plan) if self._terms[1] else np.empty(0)
        return self.formula(sums, self.rows.select(kernels).get_columns())

    @cached_property
    def replicates(self) -> Array:
        """The metric on each bootstrap resample. Samples with the same units share resamples."""
        cost = self.rows.height * (_WRITTEN_OUT if self.has_own_terms else 1)
        return np.concatenate([self._resampled(plan) for plan in self.draws.batches(cost)])

    def jackknife(self) -> Array:
        count = min(self.units.count, _JACKKNIFE_BLOCKS)
        return self._resampled({"scheme": "jackknife", "seed": 0, "first": 0, "count": count})

    @cached_property
    def standard_error(self) -> float | None:
        if self.units.cases < 2:
            return None
        if self.influence is not None:
            return float(np.sqrt(self.units.covariance(self.influence[None]).item()))
        defined = self.replicates[~np.isnan(self.replicates)]
        return float(defined.std(ddof=1)) if 2 * len(defined) > len(self.replicates) else None
