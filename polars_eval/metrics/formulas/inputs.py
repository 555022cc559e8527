"""What a user's formula sees: rows for its terms, and aggregates that hide weights and nulls."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from polars_eval.core.columns import changes_length, is_elementwise
from polars_eval.core.errors import InputError

if TYPE_CHECKING:
    from polars_eval.metrics.formulas.family import Family


def _is_shorter(x: Family, term: pl.Expr) -> bool:
    # An expression that drops rows may have filtered the inputs themselves.
    return changes_length(term) and not changes_length(x.columns["actual"].raw)


def own_term(x: Family, term: object) -> pl.Expr:
    """A user's term, made to read only the used rows of its own group."""
    if not isinstance(term, pl.Expr):
        raise InputError(
            f"The terms of {x.metric.definition.name} must be Polars expressions, such as "
            f"x.error.abs(), not {type(term).__name__}. For a constant, use pl.lit."
        )
    if x.requests.registry.sees_frame:
        x.requests.share_with_rows(term)
    if _is_shorter(x, term):
        if x.used is not None:
            raise shorter_term_error(x.metric.definition.name, 'weight or missing="drop"')
        x.requests.shorter_terms.append(term)
        return term
    if not term.meta.root_names():
        # Beside a column, a constant is repeated for every row.
        constant = term
        term = pl.struct(row=x.columns["actual"].raw, term=constant).struct.field("term")
        x.requests.constants.append((term, constant))
    if is_elementwise(term):
        return term
    return x.requests.per_row(term if x.used is None else term.over(x.used), "term")


def shorter_term_error(metric: str, what: str) -> InputError:
    return InputError(
        f"A term of {metric} does not have a value for each row, which {what} needs. In place of "
        "term.filter(condition), write pl.when(condition).then(term); for its mean, divide "
        "x.sum of that by x.sum(condition)."
    )


class Inputs:
    """The inputs of a metric, as its formula sees them.

    `actual` and `predicted` are expressions with a value per row. The methods aggregate such
    expressions over a group, applying `weight` and `missing`, and the formula combines the results.
    """

    actual: pl.Expr
    predicted: pl.Expr

    def __init__(self, family: Family) -> None:
        self._family = family
        self.actual, self.predicted = family.actual, family.predicted

    @property
    def error(self) -> pl.Expr:
        """`predicted - actual`."""
        return self._family.error

    def sum(self, term: pl.Expr) -> pl.Expr:
        """The weighted sum of `term` over the group."""
        return self._family.sum(own_term(self._family, term))

    def mean(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean of `term`."""
        if isinstance(term, pl.Expr) and _is_shorter(self._family, term):
            raise shorter_term_error(self._family.metric.definition.name, "x.mean")
        return self._family.mean(own_term(self._family, term))

    def variance(self, term: pl.Expr) -> pl.Expr:
        """The weighted mean squared distance of `term` from its mean."""
        return self._family.variance(own_term(self._family, term))

    def min(self, term: pl.Expr) -> pl.Expr:
        """The least value of `term`."""
        return self._family.min(own_term(self._family, term))

    def max(self, term: pl.Expr) -> pl.Expr:
        """The greatest value of `term`."""
        return self._family.max(own_term(self._family, term))

    def quantile(self, term: pl.Expr, level: float) -> pl.Expr:
        """The value of `term` with `level` of the weight below it; a midpoint where two have."""
        return self._family.quantile(own_term(self._family, term), level)

    @property
    def total(self) -> pl.Expr:
        """The weight of the group, which is its number of rows when there are no weights."""
        return self._family.total
