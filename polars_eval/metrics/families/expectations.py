"""The family of predictions that are expected values: probabilities, or amounts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal

import polars as pl

from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.errors import need_choice
from polars_eval.metrics.families.amounts import Amounts
from polars_eval.metrics.families.scores import Probabilities, Scores
from polars_eval.metrics.formulas.definition import Definition, MetricSpec, Role
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, out_of_domain
from polars_eval.metrics.statistics.fits import Isotonic, Line


class Expectations(Amounts):
    """Amounts, unless `Chances` takes over."""

    kind, title = "expectations", "Probabilities or amounts"
    shared = ("positive",)
    example: ClassVar = Probabilities.example
    zero_denominator = ("predicted", "The predictions add up to 0: use bias.")

    @classmethod
    def roles_for(cls, options: Mapping[str, Any]) -> Sequence[Role]:
        return cls.roles if options.get("positive") is None else Probabilities.roles

    @classmethod
    def possible_flags(cls, definition: Definition) -> Sequence[str]:
        return Probabilities.flags

    def naive(self, groups: Any, best: Any) -> Iterator[Any]:
        """The mean is calibrated by construction, so there is nothing to beat."""
        yield from ()


class Chances(Probabilities):
    zero_denominator = Expectations.zero_denominator
    naive = Expectations.naive

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        if metric.definition.family is not Expectations:
            return False
        link = metric.options.get("link")
        need_choice("link", link, [None, "logit", "identity"])
        if link is not None:
            return bool(link == "logit")
        has_classes = isinstance(predicted, ColumnSet) and predicted.form == "classes"
        if has_classes or "positive" in metric.options or actual.is_text:
            return True
        # Integers are classes only where the value depends on it. Counts are then flagged.
        return actual.is_whole and "link" in metric.definition.own

    @property
    def all_classes(self) -> str:
        return ', or for counts pass link="identity".' if "link" in self.options else ""


def coefficient(x: Any, which: Literal["slope", "intercept"]) -> pl.Expr:
    """Of the actuals on the predictions: for probabilities, logistic on their logits."""
    logistic = isinstance(x, Probabilities)
    predicted = (x.predicted / (1 - x.predicted)).log() if logistic else x.predicted
    inputs = (x.mask(x.actual), predicted)
    line = Line(inputs, x.weight, label="line", logistic=logistic, coefficient=which)
    found: pl.Expr = x.requests.add(line).struct.field(which)
    return found


def isotonic(x: Any) -> Isotonic:
    labels = isinstance(x, Scores)
    inputs = (x.mask(x.label if labels else x.actual), x.predicted)
    return Isotonic(inputs, x.weight, label="fit", labels=labels)


def _may_be_classes(x: Any) -> pl.Expr | None:
    if isinstance(x, Probabilities) or x.options["link"] is not None:
        return None
    others = x.count((x.actual != 0) & (x.actual != 1), "neither 0 nor 1")
    ones = x.count(x.actual == 1, "ones")
    is_binary: pl.Expr = (x.overall(others) == 0) & (x.overall(ones) > 0)
    return is_binary


LINE_RULES: Sequence[Rule] = (
    out_of_domain(
        "predicted",
        lambda x: x.hit == 0 if isinstance(x, Probabilities) else None,
        "is certain and wrong",
        "No logistic line fits that: keep probabilities away from 0 and 1.",
        label="certain and wrong",
    ),
    BuiltIn(
        "out_of_domain",
        group=_may_be_classes,
        derived=True,
        cause="holds only 0 and 1 in {rows}, as floats, which could be classes or amounts",
        fix='Pass link="logit" for probabilities, or link="identity" for amounts.',
    ),
    BuiltIn(
        "no_fit",
        column="predicted",
        group=lambda x: coefficient(x, "slope").is_nan(),
        derived=True,
        cause="is constant among {rows}, or leaves no overlap between two classes",
        fix="No line fits such rows: use larger groups, or actual_to_expected.",
    ),
)
