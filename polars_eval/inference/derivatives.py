"""The derivative of a metric in each row's weight, by way of a statistic that is not a sum.

Each function takes the formula's slopes in the parts of a statistic numerically, so no formula
needs a derivative of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np
import polars as pl
import scipy

from polars_eval.core import plugin
from polars_eval.inference.smooth import evaluated
from polars_eval.inference.units import GROUP, Array, Units, numbered
from polars_eval.metrics.formulas.counts import CELLS
from polars_eval.metrics.statistics.base import Groups, Statistic
from polars_eval.metrics.statistics.cells import BinnedSums, ConfusionCells, LabelCells
from polars_eval.metrics.statistics.fits import Concentration, Line
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.survival import Censored
from polars_eval.metrics.statistics.table import attach, tabulate

_STEP = 1e-5
#: Items of lists in one evaluation.
_MOST_ITEMS = 2_000_000


@dataclass(frozen=True)
class AppliedFormula:
    """A formula, the rows that it was applied to, and their statistics."""

    formula: pl.Expr
    rows: pl.DataFrame
    table: pl.DataFrame

    def column(self, values: pl.Expr) -> Array:
        return self.rows.select(values.cast(pl.Float64).fill_null(0.0))[:, 0].to_numpy()

    def field(self, statistic: Statistic, name: str) -> Array:
        """A figure of a statistic, for each row's group."""
        figures = self.table[statistic.name].struct.field(name).to_numpy()
        return np.asarray(figures[self.rows[GROUP].to_numpy()])

    def slopes(self, statistic: Statistic, field: str, step: float) -> Array:
        """The slope of the formula in one figure of a statistic, for each group."""
        ends = []
        for move in (step, -step):
            moved = pl.col(statistic.name).struct.with_fields(pl.field(field) + move)
            ends.append(evaluated(self.formula, self.table.with_columns(moved)))
        return np.asarray((ends[0] - ends[1]) / (2 * step))

    def items(self, statistic: Statistic, field: str) -> pl.DataFrame:
        """`GROUP` and `item`, for each item of a list in a statistic."""
        lists = self.table.select(item=pl.col(statistic.name).struct.field(field))
        lists = lists.with_row_index(GROUP).cast({GROUP: pl.Int64})
        return lists.explode("item", empty_as_null=False, keep_nulls=False)

    def item_slopes(
        self, statistic: Statistic, field: str, scaled: Callable[[pl.Expr], pl.Expr]
    ) -> Array:
        """For each item, the slope in the logarithm of what `scaled` multiplies by a factor."""
        items = self.items(statistic, field).with_row_index("index")
        trials = items.select(GROUP, trial="index")
        longest = items.select(pl.len().over(GROUP).max()).item() or 1
        slopes = [np.empty(0)]
        for part in trials.iter_slices(max(_MOST_ITEMS // longest, 1)):
            copies, ends = part.join(items, GROUP, maintain_order="left_right"), []
            for factor in (1 + _STEP, 1 - _STEP):
                moved = pl.when(pl.col("index") == pl.col("trial")).then(factor).otherwise(1.0)
                lists = copies.select("trial", scaled(moved).alias(field))
                lists = lists.group_by("trial", maintain_order=True).agg(field).select(field)
                table = self.table.drop(statistic.name).with_row_index()[part[GROUP]]
                table = table.with_columns(lists.to_struct(statistic.name))
                ends.append(evaluated(self.formula, table))
            slopes.append((ends[0] - ends[1]) / (2 * _STEP))
        return np.concatenate(slopes)


@singledispatch
def derivatives(statistic: Statistic, at: AppliedFormula) -> Array:
    raise NotImplementedError(statistic.kind)


def _rank_slopes(statistic: Ranks, at: AppliedFormula) -> Array:
    """A formula that is differentiable reads one measure."""
    (measure,) = statistic.measures
    return at.slopes(statistic, measure.field, 0.01).round(9)


@derivatives.register
def _of_ranks(statistic: Ranks, at: AppliedFormula) -> Array:
    keys = [pl.col(GROUP)] if at.table.height > 1 else []
    options = {"measure": statistic.measures[0].name}
    each = plugin.keyed(keys).call("influence", statistic.inputs, statistic.weight, options)
    found, slopes = at.rows.select(each)[:, 0].to_numpy(), _rank_slopes(statistic, at)
    is_plain = ((slopes == 1) | np.isnan(slopes)).all()
    return found if is_plain else np.asarray(found * slopes[at.rows[GROUP].to_numpy()])


def squares_by_class(statistic: Ranks, at: AppliedFormula) -> Array:
    """By group and class, the sums of the squared derivatives, where any weights count cases.

    The kernel adds them up as it goes, in a third of the time that a value for each row takes.
    """
    fields, table = statistic.measures[0].squares, at.table
    if fields[0] not in table[statistic.name].struct.fields:
        wanted = [replace(statistic, squared=statistic.measures)]
        found = tabulate(Groups(at.rows.lazy(), {GROUP: pl.Int64()}), wanted)
        table = attach(pl.LazyFrame({GROUP: np.arange(table.height)}), found, [GROUP]).collect()
    squares = table[statistic.name].struct.unnest()[fields].fill_null(0).to_numpy()
    return np.asarray(squares * _rank_slopes(statistic, at)[:, None] ** 2)


def _cell_slopes(
    statistic: Statistic, at: AppliedFormula
) -> tuple[pl.DataFrame, Array, list[Array]]:
    """The `index` of each group's labels; each row's derivative if it had none; and what being a
    true positive, a false positive and a false negative of each adds. The last index adds nothing.
    """
    classes, slopes = at.items(statistic, "classes").unnest("item"), {}
    for cell in CELLS:

        def scaled(factor: pl.Expr, cell: str = cell) -> pl.Expr:
            return pl.col("item").struct.with_fields(pl.field(cell) * factor)

        counts, rises = classes[cell].to_numpy(), at.item_slopes(statistic, "classes", scaled)
        slopes[cell] = np.where(counts > 0, rises / counts, 0)
    # A row is a true negative of every class but its own.
    elsewhere = np.bincount(classes[GROUP].to_numpy(), slopes["tn"], at.table.height)
    known = classes.select(GROUP, "label").with_row_index("index")
    added = [np.append(slopes[cell] - slopes["tn"], 0) for cell in ("tp", "fp", "fn")]
    return known, elsewhere[at.rows[GROUP].to_numpy()], added


@derivatives.register
def _of_label_sets(statistic: LabelCells, at: AppliedFormula) -> Array:
    known, found, added = _cell_slopes(statistic, at)
    actual, predicted = statistic.inputs
    sets = (
        actual.list.set_intersection(predicted),
        predicted.list.set_difference(actual),
        actual.list.set_difference(predicted),
    )
    for labels, slopes in zip(sets, added, strict=True):
        own = at.rows.select(GROUP, row=pl.row_index(), label=labels).explode(
            "label", empty_as_null=False
        )
        own = own.join(known, [GROUP, "label"], maintain_order="left")
        found = found + np.bincount(own["row"], slopes[own["index"].to_numpy()], len(found))
    return found


@derivatives.register
def _of_cells(statistic: ConfusionCells, at: AppliedFormula) -> Array:
    known, elsewhere, (tp, fp, fn) = _cell_slopes(statistic, at)

    def indices(labels: pl.Expr) -> Array:
        own = at.rows.select(GROUP, label=labels.cast(known.schema["label"]))
        found = own.join(known, [GROUP, "label"], "left", maintain_order="left")["index"]
        return found.fill_null(known.height).to_numpy()

    actual, predicted = map(indices, statistic.inputs)
    own = np.where(actual == predicted, tp[actual], fn[actual] + fp[predicted])
    return np.asarray(elsewhere + own)


def _bins(statistic: BinnedSums, at: AppliedFormula) -> tuple[Array, Array, Array]:
    """Each row's bin among those of all groups, and each bin's sum and slope."""
    sums = np.zeros((at.table.height, statistic.bins))
    items, slopes = at.items(statistic, "sums"), np.zeros_like(sums)
    present = np.unique(items[GROUP].to_numpy())
    rises = at.item_slopes(statistic, "sums", lambda factor: pl.col("item") * factor)
    sums[present] = items["item"].to_numpy().reshape(-1, statistic.bins)
    slopes[present] = rises.reshape(-1, statistic.bins)
    index = at.rows[GROUP].to_numpy() * statistic.bins + at.column(statistic.inputs[0]).astype(int)
    return index, sums.ravel(), np.where(sums != 0, slopes / sums, 0).ravel()


@derivatives.register
def _of_bins(statistic: BinnedSums, at: AppliedFormula) -> Array:
    index, _, slopes = _bins(statistic, at)
    return np.asarray(slopes[index] * at.column(statistic.inputs[1]))


def kink_bias(statistic: BinnedSums, at: AppliedFormula, weights: Array, units: Units) -> Array:
    """The formula takes the size of each bin's sum, which noise raises where the sum is near 0.

    A bin counts as near 0 within √(2 ln n) standard errors (Andrews and Soares 2010).
    """
    index, sums, slopes = _bins(statistic, at)
    parts = at.column(statistic.inputs[1]) * weights
    if units.of_row is not None:
        of_row = numbered(pl.DataFrame({"bin": index, "unit": units.of_row}), ["bin", "unit"])
        joined = Units.joining(len(sums), index, of_row)
        index, parts = joined.group, joined.gather(parts)
    squares = parts**2 if units.frequency is None else parts**2 * units.frequency
    standard_errors = np.sqrt(np.bincount(index, squares, len(sums)))
    threshold = np.repeat(np.sqrt(2 * np.log(np.maximum(units.cases, 2))), statistic.bins)
    raised = np.where(
        np.abs(sums) < threshold * standard_errors, np.abs(slopes) * standard_errors, 0
    )
    return np.asarray(raised.reshape(-1, statistic.bins).sum(1) * math.sqrt(2 / math.pi))


@derivatives.register
def _of_line(statistic: Line, at: AppliedFormula) -> Array:
    """The formula is one of its coefficients."""
    actual, predicted = map(at.column, statistic.inputs)
    centre, level, slope, i00, i01, i11 = (
        at.field(statistic, name)
        for name in ("centre", "level", "slope", "inverse00", "inverse01", "inverse11")
    )
    # A prediction that is certain and right has an infinite logit, and no influence.
    distance = np.where(np.isfinite(predicted), predicted - centre, 0)
    height = level + slope * distance
    error = actual - (scipy.special.expit(height) if statistic.logistic else height)
    error = error * np.isfinite(predicted)
    of_slope = (i01 + i11 * distance) * error
    if statistic.coefficient == "slope":
        return np.asarray(of_slope)
    return np.asarray((i00 + i01 * distance) * error - centre * of_slope)


@derivatives.register
def _of_concentration(statistic: Concentration, at: AppliedFormula) -> Array:
    """A row adds its amount above the rows below it, and its weight below those above."""
    actual, order = statistic.inputs
    weight = pl.lit(1.0) if statistic.weight is None else statistic.weight
    rows = at.rows.select(GROUP, actual=actual, order=order, weight=weight)
    ties = rows.group_by(GROUP, "order").agg(
        pl.col("weight").sum(), amount=(pl.col("weight") * pl.col("actual")).sum()
    )
    weight, amount = pl.col("weight"), pl.col("amount")
    below = (weight.cum_sum() - weight / 2) / weight.sum()
    above = 1 - (amount.cum_sum() - amount / 2) / amount.sum()
    area = (amount * below).sum() / amount.sum()
    ties = ties.sort(GROUP, "order").select(
        GROUP,
        "order",
        of_amount=((below - area) / amount.sum()).over(GROUP),
        of_weight=((above - area) / weight.sum()).over(GROUP),
    )
    rows = rows.join(ties, [GROUP, "order"], "left", maintain_order="left")
    own = rows.select(2 * (pl.col("actual") * pl.col("of_amount") + pl.col("of_weight")))
    slopes = at.slopes(statistic, "gini", 1e-7)
    return np.asarray(own[:, 0].to_numpy() * slopes[rows[GROUP].to_numpy()])


@derivatives.register
def _of_censored(statistic: Censored, at: AppliedFormula) -> Array:
    keys = [pl.col(GROUP)] if at.table.height > 1 else []
    found = at.rows.select(statistic.influence(keys))[:, 0].to_numpy()
    return np.asarray(found * at.slopes(statistic, "value", 0.01)[at.rows[GROUP].to_numpy()])
