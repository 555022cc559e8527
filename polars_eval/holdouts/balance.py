"""Remedies for class imbalance that drop, repeat or reweigh rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from polars_eval.core import plugin
from polars_eval.core.columns import Column, as_expr
from polars_eval.core.errors import InputError, counted, need_number, quote
from polars_eval.core.source import Source, at_collect
from polars_eval.core.types import Frame, IntoColumn
from polars_eval.holdouts.dealing import (
    as_key,
    is_continuous,
    is_train,
    stream,
    training_indices,
)


@dataclass(frozen=True)
class Classes:
    """The training rows of a frame, by class."""

    source: Source
    target: Column
    train: Column | None

    @classmethod
    def of(cls, source: Source, target: IntoColumn) -> Classes:
        column = source.take(target, "target")
        column.need_labels("target")
        return cls(source, column, is_train(source))

    def table(self, frame: pl.DataFrame) -> pl.DataFrame:
        """For each training row: its number as `row`, its `label`, and its class's `size`."""
        rows = frame.select(self.source.exprs())
        indices = training_indices(rows, self.train)
        labels, name = rows[self.target.slot].gather(indices), quote(self.target.name)
        self.target.need_complete(labels, "target")
        if is_continuous(labels):
            raise InputError(f"Column {name} holds amounts, and target must hold classes.")
        if (count := labels.n_unique()) < 2:
            raise InputError(
                f"Column {name} has {counted(count, 'class')} in the training rows, and balancing "
                "needs two. Stratify the split, or check the filters upstream."
            )
        table = pl.DataFrame({"row": indices, "label": labels})
        return table.with_columns(size=pl.len().over("label").cast(pl.Int64))


def need_ratio(ratio: float) -> float:
    return need_number(
        "ratio, the smallest class's size over the largest's,", ratio, 0, 1, ends="(]"
    )


def raised_size(ratio: float) -> pl.Expr:
    """The size that each class is to have, when the small ones grow."""
    return pl.col("size").clip((pl.col("size").max() * ratio).round().cast(pl.Int64))


def on_frame(
    frame: Frame, work: Callable[[pl.DataFrame], pl.DataFrame], **added: pl.DataType
) -> Frame:
    if isinstance(frame, pl.DataFrame):
        return work(frame)
    return at_collect(frame, work, {**frame.collect_schema(), **added})


def _resampled(frame: Frame, target: IntoColumn, wanted: pl.Expr, seed: int) -> Frame:
    """Every row of a class is repeated as often as the next, give or take one."""
    classes, seed = Classes.of(Source(frame), target), stream(seed, "resample")

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        table = classes.table(rows)
        table = table.with_columns(as_key(table["label"]))
        turn = plugin.call("shuffle", [pl.col("label")], {"seed": seed})
        copies = wanted // pl.col("size") + (turn < wanted % pl.col("size"))
        counts = pl.repeat(1, rows.height, dtype=pl.Int64, eager=True)
        counts = counts.scatter(table["row"], table.select(copies).to_series())
        repeated = pl.int_range(rows.height).repeat_by(counts).explode(empty_as_null=False)
        return rows[pl.select(repeated).to_series()]

    return on_frame(frame, work)


def undersample(frame: Frame, target: IntoColumn, *, ratio: float = 1.0, seed: int = 0) -> Frame:
    """Drops rows of the larger classes until the smallest is `ratio` times the size of each.

    Where there is a column `split`, only "train" rows are dropped.

    >>> pl.DataFrame({"fraud": [0, 0, 0, 1]}).eval.undersample("fraud")["fraud"].to_list()
    [0, 1]
    """
    most = (pl.col("size").min() / need_ratio(ratio)).clip(0, 2**53).round().cast(pl.Int64)
    return _resampled(frame, target, pl.col("size").clip(upper_bound=most), seed)


def oversample(frame: Frame, target: IntoColumn, *, ratio: float = 1.0, seed: int = 0) -> Frame:
    """Repeats rows of the smaller classes until each is `ratio` times the size of the largest.

    Copies follow their original. Where there is a column `split`, only "train" rows are repeated.

    >>> pl.DataFrame({"fraud": [1, 0, 0, 0]}).eval.oversample("fraud")["fraud"].to_list()
    [1, 1, 1, 0, 0, 0]
    """
    return _resampled(frame, target, raised_size(need_ratio(ratio)), seed)


def class_weights(target: IntoColumn) -> pl.Expr:
    """A weight for each row that gives every class the same total, and has a mean of 1.

    >>> pl.DataFrame({"y": [0, 0, 1]}).select(pe.class_weights("y"))["weight"].to_list()
    [0.75, 0.75, 1.5]
    """
    label = as_expr(target, "target")
    share = label.count().cast(pl.Float64) / label.drop_nulls().n_unique()
    return pl.when(label.is_not_null()).then(share / label.count().over(label)).alias("weight")


def adjust_priors(
    score: IntoColumn, *, trained_rate: float | pl.Expr, true_rate: float | pl.Expr
) -> pl.Expr:
    """Probabilities from a model that saw `trained_rate` positives, as they are at `true_rate`.

    A score outside 0 to 1 gives null.

    >>> df = pl.DataFrame({"score": [0.5, 1.0]})
    >>> df.select(pe.adjust_priors("score", trained_rate=0.5, true_rate=0.01))["score"].to_list()
    [0.01, 1.0]
    """

    def rate(name: str, value: float | pl.Expr) -> pl.Expr:
        if not isinstance(value, pl.Expr):
            return pl.lit(need_number(name, value, 0, 1, ends="()"))
        return pl.when(value.is_between(0, 1, "none")).then(value.cast(pl.Float64))

    p = as_expr(score, "score").cast(pl.Float64)
    trained, true = rate("trained_rate", trained_rate), rate("true_rate", true_rate)
    positive, negative = p * true / trained, (1 - p) * (1 - true) / (1 - trained)
    return pl.when(p.is_between(0, 1)).then(positive / (positive + negative))
