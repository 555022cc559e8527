"""A fitted map from predictions to calibrated ones, as an expression."""

from __future__ import annotations

from typing import Any, Literal

import polars as pl

from polars_eval.core.columns import as_expr
from polars_eval.core.errors import InputError, need_choice
from polars_eval.core.source import Source
from polars_eval.core.types import Flags, Frame, IntoColumn, Label, Missing, Task
from polars_eval.metrics.catalog import unlisted
from polars_eval.metrics.families.amounts import Amounts
from polars_eval.metrics.families.expectations import LINE_RULES, coefficient, isotonic
from polars_eval.metrics.families.scores import Probabilities, Scores
from polars_eval.metrics.formulas.definition import Role
from polars_eval.scoring.defaults import expects_amounts
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import is_wide, make_plan


class _FiniteScores(Scores):
    """No line can be drawn up to an infinite score."""

    roles = (Role("actual", "label"), Role("predicted", per_model=True))


def _isotonic(x: Any) -> pl.Expr:
    fit: pl.Expr = x.requests.add(isotonic(x))
    return fit.struct.field("excursion")


def _without_certainty(blocks: list[dict[str, float]], rows: int) -> list[dict[str, float]]:
    """No finite sample shows that a class is impossible.

    So a block of one class gets half a case of the other, and is pooled with any that it overtakes.
    """
    half, pooled = sum(block["weight"] for block in blocks) / rows / 2, list[dict[str, float]]()
    for given in blocks:
        block = dict(given)
        if block["observed"] in (0, 1):
            weight = block["weight"] + half
            block |= {"weight": weight, "observed": abs(block["observed"] - half / weight)}
        while pooled and pooled[-1]["observed"] > block["observed"]:
            both = pooled.pop(), block
            weight = sum(each["weight"] for each in both)
            observed = sum(each["weight"] * each["observed"] for each in both) / weight
            block |= {"low": both[0]["low"], "weight": weight, "observed": observed}
        pooled.append(block)
    return pooled


def _through_blocks(values: pl.Expr, fit: dict[str, Any]) -> pl.Expr:
    """Level within each block, straight between blocks, and level beyond the ends."""
    knots = {b[end]: b["observed"] for b in fit["blocks"] for end in ("low", "high")}
    xs, ys = pl.Series(list(knots)), pl.Series(list(knots.values()))
    slopes = (ys.diff() / xs.diff()).shift(-1).fill_null(0.0)
    inside = values.clip(xs[0], xs[-1])
    index = pl.lit(xs).search_sorted(inside, "right").clip(1) - 1
    start, height, slope = (pl.lit(each).gather(index) for each in (xs, ys, slopes))
    return (height + slope * (inside - start)).clip(ys[0], ys[-1])


def _along_line(values: pl.Expr, fit: dict[str, Any]) -> pl.Expr:
    height = fit["intercept"] + fit["slope"] * (values / (1 - values)).log()
    return 1 / (1 + (-height).exp())  # type: ignore[no-any-return]


def recalibration(
    frame: Frame,
    actual: IntoColumn,
    predicted: IntoColumn,
    *,
    method: Literal["isotonic", "logistic"] = "isotonic",
    weight: IntoColumn | None = None,
    positive: Label | None = None,
    missing: Missing = "flag",
    task: Task | None = None,
    allow: Flags | None = None,
) -> pl.Expr:
    """A plain Polars expression that calibrates the column `predicted`, in this frame or another.

    "isotonic" takes any scores or amounts, and can mend any shape that rises. "logistic" fits only
    a slope and an intercept to probabilities, so it needs fewer rows. Rows that cannot be fitted
    raise `pe.GuardError`. A lazy frame is read now.

    >>> df = pl.DataFrame({"actual": [0, 1, 0, 1], "score": [0.1, 0.2, 0.3, 0.4]})
    >>> df.select(df.eval.recalibration("actual", "score").round(2))["score"].to_list()
    [0.33, 0.5, 0.5, 0.67]
    """
    need_choice("method", method, ["isotonic", "logistic"])
    if is_wide(predicted) or not isinstance(predicted, str | pl.Expr):
        raise InputError("recalibration maps one column. Call it once for each model or class.")
    source, options = (
        Source(frame, allow=allow),
        {"weight": weight, "positive": positive, "missing": missing},
    )
    if is_of_amounts := expects_amounts(source, actual, predicted, task, options):
        if method == "logistic":
            raise InputError('method="logistic" is for probabilities. For amounts use "isotonic".')
        guards = unlisted("recalibration", Amounts, _isotonic, options)
    elif method == "isotonic":
        guards = unlisted("recalibration", _FiniteScores, _isotonic, options)
    else:
        guards = unlisted(
            "recalibration",
            Probabilities,
            lambda x: coefficient(x, "slope"),
            options,
            rules=LINE_RULES,
        )
    plan = make_plan(source, actual, predicted, [guards])
    statistics = source.collect(plan.tabulate(source.rows()))
    Policy.of("raise", allow).enforce(
        plan.checks, plan.select(statistics.lazy(), lambda _: {}).collect()
    )
    fit, column = statistics[plan.compiled[0][0].reads[0].name][0], as_expr(predicted, "predicted")
    if method == "isotonic" and not is_of_amounts:
        rows = statistics.select(plan.compiled[0][0].n).item()
        fit["blocks"] = _without_certainty(fit["blocks"], rows)
    mapped = _through_blocks if method == "isotonic" else _along_line
    return mapped(column.cast(pl.Float64), fit).alias(plan.models[0].predicted.name)
