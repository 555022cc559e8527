"""The mergeable form of each statistic: made from rows, merged, and turned back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.statistics import Statistic
from polars_eval.scoring.table import LABELS, aggregate, attach, cells, classes_from, tabulate
from polars_eval.summaries.recipe import Recipe

BINS = ("low", "high", "positives", "negatives")
#: A variance is kept with its weight, and its mean as a `shift` from the least value, since the
#: mean itself would lose the digits that matter under a large offset.
_MOMENTS = ("weight", "origin", "shift", "squares")
_OWN_FORM = ("ranks", "classes", "variance")
Order = Literal["tied", "best", "worst"]


def parts_of(statistic: Statistic) -> list[str]:
    """The columns that hold a statistic."""
    parts = {"ranks": BINS, "variance": _MOMENTS}.get(statistic.kind)
    return [f"{statistic.address}/{part}" for part in parts] if parts else [statistic.address]


def _moments(s: Statistic) -> list[pl.Expr]:
    term = s.inputs[0] - s.inputs[0].min()
    weight = term.is_not_null().cast(pl.Float64) * (1.0 if s.weight is None else s.weight)
    shift = (weight * term).sum() / weight.sum()
    moments = [weight.sum(), s.inputs[0].min(), shift, (weight * (term - shift) ** 2).sum()]
    return [moment.alias(name) for moment, name in zip(moments, parts_of(s), strict=True)]


def _merged(s: Statistic) -> list[pl.Expr]:
    """Aggregations of a statistic's columns."""
    stored = pl.col(s.address)
    if s.kind == "variance":
        weight, origin, shift, squares = map(pl.col, parts_of(s))
        means = pl.when(weight != 0).then(origin - origin.min() + shift)
        mean = (weight * means).sum() / weight.sum()
        between = (weight * (means - mean) ** 2).sum()
        moments = [weight.sum(), origin.min(), mean, squares.sum() + between]
        return [moment.alias(name) for moment, name in zip(moments, parts_of(s), strict=True)]
    if s.kind == "labels":
        return [stored.explode().drop_nulls().unique().sort().head(LABELS).implode()]
    return [{"min": stored.min(), "max": stored.max()}.get(s.kind, stored.sum())]


def _packed(counted: pl.LazyFrame, keys: Sequence[str], s: Statistic) -> pl.LazyFrame:
    cell = pl.struct("actual", "predicted", "weight").sort_by("actual", "predicted")
    return aggregate(counted, keys, [cell.implode().alias(s.address)])


@dataclass(frozen=True)
class Partial:
    recipe: Recipe
    #: A row for each group, sorted: its keys by slot, and `parts_of` each statistic.
    table: pl.DataFrame

    @classmethod
    def of(cls, recipe: Recipe, batch: pl.DataFrame) -> Partial:
        """From rows whose columns are the recipe's slots."""
        rows, keys, slots = batch.lazy(), recipe.plan.key_types, recipe.plan.slots
        plain = [s for s in recipe.statistics if s.kind not in _OWN_FORM]
        table = tabulate(rows, keys, plain).rename({s.name: s.address for s in plain})
        for s in recipe.statistics:
            if s.kind == "variance":
                table = attach(table, aggregate(rows, slots, _moments(s)), slots)
            elif s.kind == "classes":
                table = attach(table, _packed(cells(rows, slots, s), slots, s), slots)
        found = table.collect()
        for s in recipe.statistics:
            if s.kind == "ranks":
                options = {"bits": recipe.bits}
                bins = plugin.by_group(rows, keys, "histogram", s.inputs, s.weight, options, "bins")
                found = found.hstack(_unpacked(bins.collect()["bins"], s))
        return cls(recipe, found)

    @property
    def has_rows(self) -> bool:
        rows = next(s for s in self.recipe.statistics if s.kind == "rows")
        return bool(self.table[rows.address].sum())

    def cells(self, s: Statistic, *keys: str) -> pl.LazyFrame:
        """A row for each pair of labels of a `classes` statistic."""
        pairs = self.table.lazy().select(*keys, s.address)
        return pairs.explode(s.address, empty_as_null=False).unnest(s.address)

    def statistics(self, order: Order = "tied") -> pl.LazyFrame:
        """What `Plan.tabulate` would give, with the scores inside a bin in that `order`."""
        plan, columns = self.recipe.plan, {}
        for s in self.recipe.statistics:
            parts = [pl.col(name) for name in parts_of(s)]
            if s.kind == "ranks":
                options = {"measures": s.measures, "order": order}
                columns[s.name] = plugin.call("binned_ranks", parts, options, elementwise=True)
            elif s.kind != "classes":
                columns[s.name] = parts[-1] / parts[0] if s.kind == "variance" else parts[0]
        table = self.table.select(*plan.slots, **columns).lazy()
        for s in self.recipe.statistics:
            if s.kind == "classes":
                counts = classes_from(self.cells(s, *plan.slots), plan.key_types, s.name)
                table = attach(table, counts, plan.slots)
        return table

    def grouped(self, by: Sequence[str] | None) -> Partial:
        if by is None or list(by) == [key.name for key in self.recipe.plan.keys]:
            return self
        return _regroup(self.recipe.grouped(by), self.table)


def _unpacked(bins: pl.Series, s: Statistic) -> list[pl.Series]:
    return [bins.struct[part].alias(name) for part, name in zip(BINS, parts_of(s), strict=True)]


def _regroup(recipe: Recipe, stacked: pl.DataFrame) -> Partial:
    slots = recipe.plan.slots
    keys = stacked.select(slots).unique().sort(slots) if slots else pl.DataFrame()
    numbered, by = stacked, []
    if slots:
        places = attach(stacked.lazy().select(slots), keys.lazy().with_row_index("group"), slots)
        numbered, by = stacked.hstack(places.select("group").collect()), ["group"]
    plain = [s for s in recipe.statistics if s.kind not in ("ranks", "classes")]
    table = aggregate(numbered.lazy(), by, [part for s in plain for part in _merged(s)])
    table = table.sort(by) if by else table
    for s in recipe.statistics:
        if s.kind == "classes":
            pairs = Partial(recipe, numbered).cells(s, *by).group_by(*by, "actual", "predicted")
            table = attach(table, _packed(pairs.agg(pl.col("weight").sum()), by, s), by)
    found = table.drop(by).collect(engine="in-memory").hstack(keys.get_columns())
    for s in recipe.statistics:
        if s.kind == "ranks":
            layout, lists = plugin.keyed([*map(pl.col, by)]), [*map(pl.col, parts_of(s))]
            merged = layout.call("merge_histograms", lists, None, {"bits": recipe.bits})
            found = found.hstack(_unpacked(numbered.select(merged).to_series(), s))
    return Partial(recipe, found)


def conformed(recipe: Recipe, table: pl.DataFrame) -> pl.DataFrame:
    """`table` with the columns of `recipe`. Integers, for one, have no tally of infinities."""
    columns = [pl.col(slot).cast(recipe.types[slot]) for slot in recipe.plan.slots]
    for s in recipe.statistics:
        if s.kind == "tally" and s.address not in table:
            columns.append(pl.repeat(0.0, pl.len()).alias(s.address))
        elif s.kind == "labels":
            columns.append(pl.col(s.address).cast(pl.List(recipe.plan.actual.dtype)))
        else:
            columns.extend(map(pl.col, parts_of(s)))
    return table.select(columns)


def merge(parts: Sequence[Partial]) -> Partial:
    for part in parts:
        parts[0].recipe.need_alike(part.recipe)
    # A file without rows has no say in the types.
    parts = [part for part in parts if part.has_rows] or parts[:1]
    recipe = reduce(Recipe.widened, (part.recipe for part in parts))
    return _regroup(recipe, pl.concat([conformed(recipe, part.table) for part in parts]))
