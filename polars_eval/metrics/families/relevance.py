"""The families of ranked lists: a row for each item of a list, or a row for each list."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar

import polars as pl

from polars_eval.core import labels, lists
from polars_eval.core.columns import Column, ColumnSet, Fault
from polars_eval.core.errors import InputError, quote
from polars_eval.metrics.families.lists import left_out, list_rules
from polars_eval.metrics.formulas.definition import MetricSpec, Role
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, slip
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.faults import ViolationCount
from polars_eval.metrics.statistics.ranks import Measure, RankedList

#: The measures that divide by the relevant items.
_NEED_RELEVANT = ("recall", "average_precision", "linear", "exponential")
_NOTHING_RELEVANT = left_out("lists nothing relevant")
_FRACTIONAL = BuiltIn(
    "fractional_weights",
    column="weight",
    rows=lambda x: x.weight != x.weight.round(),
    derived=True,
    keeps_value=True,
    advice=True,
    cause="is no whole number in {rows}, and an item takes as many places as it weighs",
    fix="To weight the queries, use per_weight.",
)


def _is_unjudged(x: Relevance) -> pl.Expr | None:
    if x.unjudged is None:
        return None
    return (x.violation_count(x.unjudged, "unjudged") == x.n) & (x.n > 0)


def _are_ranks(x: Relevance) -> pl.Expr | None:
    """Most lists number their items from 0 or 1, and the relevant ones have the low numbers."""
    if not x.given.is_whole:
        return None
    rank, is_ranked = x.given.number, x.given.raw.is_not_null()
    n, least, most = x.count(is_ranked, "ranked"), x.min(rank, "rank"), x.max(rank, "rank")
    is_numbered = least.is_between(0, 1) & (most - least + 1 == n)
    is_hit = (x.actual > 0) & is_ranked
    hits = x.count(is_hit, "hits")
    # The sum of their ranks is Wilcoxon's statistic.
    lead = hits * (least + most) / 2 - x.sum(pl.when(is_hit).then(rank), "ranks of hits")
    variance = hits * (n - hits) * (n + 1) / 12
    is_clear = x.overall(lead * is_numbered) > 4 * x.overall(variance * is_numbered).sqrt()
    return is_clear & (2 * x.overall(is_numbered) > x.overall(n >= 0))


_UNJUDGED = BuiltIn(
    "unjudged",
    group=_is_unjudged,
    cause="is null in all {rows} of the list, so it was never judged",
    fix="If nothing in it is relevant, fill its actuals with 0.",
)
_RANKS = slip(
    "misread_scores",
    _are_ranks,
    column="predicted",
    cause="numbers the items with the best lowest in {rows}, and higher scores are taken as better",
    fix="If these are ranks, negate them.",
)
_UNJUDGED_ROWS = BuiltIn(
    "undefined_units",
    group=lambda x: None if x.unjudged is None else x.unjudged_count > 0,
    detail=lambda x: x.unjudged_count,
    derived=True,
    keeps_value=True,
    cause="is null for {detail} queries that were never judged, so the mean leaves them out",
    fix="If nothing is relevant to them, give them empty lists; or pass {allow=undefined_units}.",
)


def _filled(column: Column, values: pl.Expr, filler: float) -> Column:
    raw = pl.when(column.missing.rows).then(filler).otherwise(values.cast(pl.Float64))
    return Column(column.name, f"{column.slot} filled", pl.Float64(), raw)


class Relevance(Family):
    """Graded actuals, of which any above 0 is relevant, and scores that are only ranked."""

    kind, title, streams = "relevance", "Ranked lists", False
    roles = (Role("actual"), Role("predicted", per_model=True, only_ranked=True))
    flags = ("repeated_items", "undefined_units", "unjudged", "misread_scores")
    example: ClassVar = {"actual": [0, 2, 0, 1], "predicted": [0.9, 0.7, 0.4, 0.1]}
    zero_denominator = ("actual", "Nothing in the list is relevant: use hit_rate, or leave it out.")

    #: Under `missing="unranked"`, whether each item was, and which have no actual.
    retrieved: pl.Expr | None = None
    unjudged: Fault | None = None

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        return metric.options.get("missing") == "unranked" and not lists.is_list(actual)

    def read(self) -> None:
        #: The scores, before any that are missing are filled.
        self.given = self.columns["predicted"]
        if self.options.get("missing") == "unranked":
            actual, score = self.columns["actual"], self.columns["predicted"]
            score.need_numbers("predicted")
            if (positive := self.options.get("positive")) is None:
                actual.need_numbers("actual")
            grade = actual.raw if positive is None else labels.equals(actual, positive)
            self.retrieved, self.unjudged = ~score.missing.rows, actual.missing
            self.columns["actual"] = _filled(actual, grade, 0)
            self.columns["predicted"] = _filled(score, score.raw, -math.inf)
        super().read()
        # A grade below 0, as of spam, is not relevant.
        self.actual = self.actual.clip(0)

    def ranked(self, name: str, at: float | None) -> pl.Expr:
        """A measure of `kernels/src/ranking/list.rs`."""
        inputs = (self.actual, self.mask(self.columns["predicted"].native))
        inputs += () if self.retrieved is None else (self.retrieved,)  # type: ignore[assignment]
        measure = Measure(name, at)
        wanted = RankedList(inputs, self.weight, label="list", measures=(measure,))
        return self.requests.add(wanted).struct.field(measure.field)

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        yield from (_UNJUDGED, _RANKS)
        if self.weight is not None and not self.columns["weight"].is_whole:
            yield _FRACTIONAL

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        """A random order. Among judged items that no model retrieved, it would know too much."""
        if self.retrieved is None:
            yield NaivePrediction(naive_column(), self.means_in(groups, naive=self.actual))


class RankedLists(Family):
    """Each row is a query: its relevant items, and an ordered list of recommended ones."""

    is_defined: pl.Expr | None = None
    #: Under `missing="unranked"`, the rows without an actual.
    unjudged: Fault | None = None

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        return metric.definition.ranks_list and (lists.is_list(actual) or lists.is_list(predicted))

    def read(self) -> None:
        for role in ("actual", "predicted"):
            if not lists.is_list(column := self.columns[role]):
                raise InputError(
                    f"Column {quote(column.name)} is {column.dtype}, while the other holds lists. "
                    "Give both as lists of items: one item becomes a list with pl.concat_list."
                )
            if self.options.get("missing") == "unranked":
                self.unjudged = self.unjudged or column.missing
                dtype = pl.List(lists.item_of(column).dtype)
                raw = column.raw.cast(dtype).fill_null(pl.lit([], dtype))
                self.columns[role] = Column(column.name, f"{column.slot} filled", dtype, raw)
        self.actual, self.predicted = lists.alike(self.columns["actual"], self.columns["predicted"])
        self.items = {"actual": self.actual, "predicted": self.predicted}

    @cached_property
    def absences(self) -> dict[str, Fault]:
        return super().absences | ({"unjudged": self.unjudged} if self.unjudged else {})

    @property
    def unjudged_count(self) -> pl.Expr:
        assert self.unjudged is not None
        wanted = ViolationCount((self.unjudged.rows,), label="all unjudged", suspect=self.unjudged)
        return self.requests.add(wanted)

    def ranked(self, name: str, at: float | None) -> pl.Expr:
        measure = Measure(name, at)
        values = lists.figure("ranked", self.actual, self.predicted, measure=measure.argument[1])
        if name not in _NEED_RELEVANT:
            return self.mean(values, measure.field)
        self.is_defined = self.actual.list.len() > 0
        return self.sum(values.fill_nan(0), measure.field) / self.count(self.is_defined, "defined")

    def standard_rules(self) -> Iterator[Rule]:
        yield from (*super().standard_rules(), *list_rules(self), _NOTHING_RELEVANT, _UNJUDGED_ROWS)
