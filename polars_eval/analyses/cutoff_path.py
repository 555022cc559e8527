"""The counts at each cutoff, which every curve and the search for a cutoff are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.source import Source
from polars_eval.metrics.catalog import BUILT_IN, unlisted
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.counts import Confusion
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.statistics.ranks import Curve, Sorted
from polars_eval.scoring.plan import Compiled, Model, Plan, make_plan

LISTS = ("cutoff", "tp", "fp")
#: The weight of a case that costs nothing. It keeps the case on the path, and vanishes in a sum.
_TRACE = 1e-300


def per_class(plan: Plan) -> Plan:
    """Class probabilities without a `positive` stand for one curve of each class."""
    model = plan.models[0]
    if not isinstance(model.predicted, ColumnSet) or "positive" in model.metrics[0].options:
        return plan
    if model.predicted.form != "classes":
        return plan
    # A class that a frame lacks is no misspelling here; its curve is flagged as one_class.
    metrics = [
        replace(
            m, definition=replace(m.definition, waives=(*m.definition.waives, "unknown_positive"))
        )
        for m in model.metrics
    ]
    classes, dtype = list(model.predicted.labels), plan.actual.dtype
    if isinstance(dtype, pl.Enum):
        indices = {label: index for index, label in enumerate(dtype.categories)}
        classes.sort(key=lambda label: indices.get(label, len(indices)))
    models = [
        Model(label, model.predicted, [metric.changed(positive=label) for metric in metrics])
        for label in classes
    ]
    return replace(plan, models=models, model_column="class")


@dataclass(frozen=True)
class Path:
    plan: Plan
    #: Label metrics to compute along it, and the columns of prices that they read.
    metrics: Sequence[MetricSpec]
    prices: Sequence[Column]

    @classmethod
    def of(
        cls,
        source: Source,
        name: str,
        actual: Any,
        predicted: Any,
        options: Mapping[str, Any],
        *,
        metrics: Sequence[MetricSpec] | None = None,
        cutoffs: Sequence[float] | None = None,
        thin: tuple[str, int] | None = None,
        area: str | None = None,
    ) -> Path:
        """With `metrics`, a group of one class is not flagged: it still has counts.

        `area` names a ranking metric to read off the same sort, as each group's `value`.
        """
        bound = [metric.bound(source.take) for metric in metrics or ()]
        priced = {
            option: (value, metric.options[option])
            for metric, with_columns in zip(metrics or (), bound, strict=True)
            for option, value in with_columns.options.items()
            if isinstance(value, Column)
        }
        prices = list(
            dict.fromkeys(v for m in bound for v in m.options.values() if isinstance(v, Column))
        )

        class Traced(Scores):
            @cached_property
            def ranks(self) -> Sorted:
                plain = super().ranks
                given = None if cutoffs is None else _narrowed(self.score, cutoffs)
                return Curve(plain.inputs, plain.weight, cutoffs=given, thin=thin)

        def formula(x: Scores) -> pl.Expr:
            positives = x.totals().struct.field("positives")
            for price in prices:
                cost = price.number if x.weight is None else price.number * x.weight
                x.requests.add(replace(x.ranks, weight=cost.clip(_TRACE)))
            return BUILT_IN[area].formula(x) if area else positives

        rules = [r for m in bound for r in m.definition.rules if r.column in priced]
        guards = unlisted(
            name,
            Traced,
            formula,
            {**options, **{option: given for option, (_, given) in priced.items()}},
            columns=list(priced),
            rules=list(dict.fromkeys(rules)),
            waives=() if metrics is None else ["one_class"],
        )
        return cls(per_class(make_plan(source, actual, predicted, [guards])), bound, prices)

    def _curves(self, compiled: Compiled) -> dict[str, pl.Expr]:
        (guards,) = compiled
        curves = [pl.col(s.name).struct for s in guards.reads if isinstance(s, Curve)]
        columns = {name: curves[0].field(name) for name in (*LISTS, "positives", "negatives")}
        for price, curve in zip(self.prices, curves[1:], strict=True):
            columns |= {f"{price.slot} {k}": curve.field(k) for k in ("tp", "fp", "positives")}
        return {"valid": guards.valid, "value": guards.value, **columns}

    def groups(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """A row for each group, with its checks, and its points as lists."""
        return self.plan.select(self.plan.tabulate(rows), self._curves)

    @property
    def lists(self) -> list[str]:
        return [*LISTS, *(f"{price.slot} {k}" for price in self.prices for k in ("tp", "fp"))]

    def points(self, groups: pl.LazyFrame) -> pl.LazyFrame:
        """A row for each point, highest cutoff first. A flagged group has one row of nulls."""
        totals = ["positives", "negatives", *(f"{price.slot} positives" for price in self.prices)]
        masked = [pl.when("valid").then(name) for name in self.lists]
        return groups.select(*self.plan.groups, *totals, *masked).explode(self.lists)

    @property
    def counts(self) -> Confusion:
        def priced(cell: str, price: pl.Expr) -> pl.Expr:
            slot = price.meta.root_names()[0]
            total = pl.col(f"{slot} fp")
            if cell == "fn":
                total = pl.col(f"{slot} positives") - pl.col(f"{slot} tp")
            return total * (total > _TRACE * 1e20)

        tp, fp = pl.col("tp"), pl.col("fp")
        return Confusion(tp, fp, pl.col("positives") - tp, pl.col("negatives") - fp, priced)

    @property
    def is_real(self) -> pl.Expr:
        """False for "call nothing positive" where an infinite score rules that out."""
        infinite = pl.col("cutoff") == float("inf")
        origin = (pl.col("tp") + pl.col("fp")) == 0
        return ~(origin & infinite.shift(-1) & ~origin.shift(-1)).fill_null(False)


def _narrowed(score: Column, cutoffs: Sequence[float]) -> tuple[float, ...]:
    """Falling, and rounded as the scores were."""
    given = pl.DataFrame({"cutoff": sorted(cutoffs, reverse=True)}, {"cutoff": pl.Float64})
    return tuple(given.select(score.narrow(pl.col("cutoff"))).to_series())
