"""Splits and folds."""

from __future__ import annotations

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, describe_group, need_count, need_number, quote
from polars_eval.core.source import Source, on_rows
from polars_eval.core.types import Columns, Frame, IntoColumn
from polars_eval.holdouts.dealing import (
    Dealer,
    added,
    is_continuous,
    is_train,
    need_free,
    stream,
    training_indices,
)
from polars_eval.scoring.guards import announce

MOST_PARTS = 10_000
FOLDS = {"row": pl.Int64, "repeat": pl.Int64, "fold": pl.Int64, "role": pl.String}
_NAMES = {2: ["train", "validation"], 3: ["train", "test", "validation"]}


def _shares(ratios: Sequence[float] | Mapping[str, float]) -> dict[str, int]:
    """Whole numbers in the same proportion, so that 0.1 + 0.2 leaves no row to rounding."""
    if not isinstance(ratios, Mapping):
        if not isinstance(ratios, list | tuple) or len(ratios) not in _NAMES:
            raise InputError(
                "ratios must be two or three numbers, as in (0.8, 0.2), or a mapping from the "
                "name of each part to its share."
            )
        ratios = dict(zip(_NAMES[len(ratios)], ratios, strict=True))
    need_count("The number of parts", len(ratios), 2, MOST_PARTS)
    sizes = [need_number(f"The ratio of {name}", r, 0, ends="(]") for name, r in ratios.items()]
    if sum(sizes) < 0.985:
        raise InputError(
            f"ratios add up to {sum(sizes):g}. Give every row a part: make them sum to 1."
        )
    exact = [Fraction(size / sum(sizes)).limit_denominator(10**7) for size in sizes]
    scale = min(math.lcm(*(share.denominator for share in exact)), 2**48)
    return {
        str(name): max(round(share * scale), 1) for name, share in zip(ratios, exact, strict=True)
    }


def split(
    frame: Frame,
    ratios: Sequence[float] | Mapping[str, float] = (0.8, 0.2),
    *,
    stratify: Columns | None = None,
    cluster: Columns | None = None,
    order_by: IntoColumn | None = None,
    key: Columns | None = None,
    seed: int = 0,
) -> Frame:
    """The frame with a column `split`, in parts of exact sizes.

    Two `ratios` give "train" and "validation", three give "train", "test" and "validation", and a
    mapping gives its own names. `stratify` keeps each class's share in every part, `cluster` keeps
    related rows together, and `order_by` puts later rows in later parts. With `key`, a row's part
    depends on its key and `seed` alone, so it streams and stays put as the data grows.

    >>> df = pl.DataFrame({"fraud": [0] * 90 + [1] * 10}).eval.split((0.8, 0.2), stratify="fraud")
    >>> df.group_by("split").agg(pl.len(), pl.col("fraud").sum()).sort("split").rows()
    [('train', 80, 8), ('validation', 20, 2)]
    """
    source, shares, seed = Source(frame), _shares(ratios), stream(seed, "split")
    need_free(source, "split")
    dealer = Dealer.of(source, stratify, cluster, order_by, key)
    names, sizes = pl.Series(list(shares)), list(shares.values())
    if dealer.keys:
        part = dealer.by_key(source.exprs(dealer.keys), sizes, seed)
        return frame.with_columns(split=part.replace_strict(range(len(names)), names))

    def work(rows: pl.DataFrame) -> pl.Series:
        return names.gather(dealer.deal(rows, sizes, seed))

    return added(frame, source, "split", work, pl.String())


def _rare_classes(dealer: Dealer, rows: pl.DataFrame, folds: pl.Series, k: int) -> list[str]:
    classes = {c.slot: c.name for c in dealer.strata if not is_continuous(rows[c.slot])}
    if not classes:
        return []
    spread = rows.select(*classes, fold=folds)
    # Rows are dealt in turn, so without clusters a class's size says how many folds it reaches.
    reached = pl.col("fold").n_unique() if dealer.clusters else pl.len()
    rare = spread.group_by(*classes).agg(folds=reached).filter(pl.col("folds") < k).sort(*classes)
    if rare.is_empty():
        return []
    first = [
        f"{describe_group({name: row[slot] for slot, name in classes.items()})} "
        f"reaches {row['folds']}"
        for row in rare.head(5).iter_rows(named=True)
    ]
    return [
        f"{rare.height:,} of the classes {'is' if rare.height == 1 else 'are'} too rare to be in "
        f"all {k} folds: {'; '.join(first)}.\n  Use fewer folds, or merge the rare classes."
    ]


def _fold_of(dealer: Dealer, rows: pl.DataFrame, k: int, seed: int, repeat: int = 0) -> pl.Series:
    if rows.height < k:
        raise InputError(f"There are too few rows for {k} folds: {rows.height}. Use fewer folds.")
    folds = dealer.deal(rows, [1] * k, stream(seed, f"fold {repeat}"))
    if dealer.keys:
        dealer.need_filled(folds, k, "folds")
    announce([] if repeat else _rare_classes(dealer, rows, folds, k), "warn")
    return folds.cast(pl.Int64)


def kfold(
    frame: Frame,
    k: int = 5,
    *,
    stratify: Columns | None = None,
    cluster: Columns | None = None,
    order_by: IntoColumn | None = None,
    key: Columns | None = None,
    seed: int = 0,
) -> Frame:
    """The frame with a column `fold`, from 0. Its options are those of `split`.

    Where there is a column `split`, only "train" rows get a fold. No fold is empty, and a class too
    rare to be in all of them is named in a `pe.GuardWarning`.

    >>> df = pl.DataFrame({"day": [3, 1, 2, 4]})
    >>> df.eval.kfold(2, order_by="day")["fold"].to_list()
    [1, 0, 0, 1]
    """
    source, k = Source(frame), need_count("k", k, 2, MOST_PARTS)
    need_free(source, "fold")
    need_count("seed", seed, 0)
    dealer, train = Dealer.of(source, stratify, cluster, order_by, key), is_train(source)

    def work(rows: pl.DataFrame) -> pl.Series:
        if train is None:
            return _fold_of(dealer, rows, k, seed)
        indices = training_indices(rows, train)
        unused = pl.repeat(None, rows.height, dtype=pl.Int64, eager=True)
        return unused.scatter(indices, _fold_of(dealer, rows[indices], k, seed))

    return added(frame, source, "fold", work, pl.Int64())


def _before_gap(order: Column, gap: int | str | datetime.timedelta) -> Callable[[pl.Expr], pl.Expr]:
    """From which rows are tested, those whose `time` is more than the gap before all of them."""
    if isinstance(gap, datetime.timedelta):
        gap = f"{gap // datetime.timedelta(microseconds=1)}us"
    if not isinstance(gap, str):
        steps, count = pl.col("time").rank("dense").cast(pl.Int64), need_count("gap", gap, 0)
        return lambda tested: steps < steps.filter(tested).min() - count
    if order.dtype not in (pl.Date, pl.Datetime) or not re.fullmatch(
        r"(\d+(us|ms|mo|[smhdwqy]))+", gap
    ):
        raise InputError(
            f'gap is a number of times, or for dates a duration such as "7d"; here it is '
            f"{quote(gap)}, and column {quote(order.name)} is {order.dtype}."
        )
    return lambda tested: (
        pl.col("time") < pl.col("time").filter(tested).min().dt.offset_by(f"-{gap}")
    )


def folds(
    frame: Frame,
    k: int = 5,
    *,
    repeats: int = 1,
    stratify: Columns | None = None,
    cluster: Columns | None = None,
    order_by: IntoColumn | None = None,
    gap: int | str = 0,
    key: Columns | None = None,
    seed: int = 0,
) -> Frame:
    """Repeated or rolling-origin folds: `row`, `repeat`, `fold`, and `role`, "train" or "test".

    `row` counts the frame's rows from 0. With `order_by`, time is cut into `k + 1` blocks, and each
    fold tests one block after training on all earlier ones. `gap` leaves the last of those out
    of training: a number of distinct times, or a duration such as "7d". Without `order_by`, the
    first repeat is `kfold`.

    >>> pl.DataFrame({"day": [1, 2, 3]}).eval.folds(2, order_by="day").drop("repeat").rows()
    [(0, 0, 'train'), (1, 0, 'test'), (0, 1, 'train'), (1, 1, 'train'), (2, 1, 'test')]
    """
    source, k = Source(frame), need_count("k", k, 2 - (order_by is not None), MOST_PARTS)
    need_count("seed", seed, 0)
    dealer, train = Dealer.of(source, stratify, cluster, order_by, key), is_train(source)
    rolls = dealer.order is not None
    if need_count("repeats", repeats, 1, MOST_PARTS) > 1 and rolls:
        raise InputError("Folds in time order would repeat exactly. Leave repeats out.")
    if gap and not rolls:
        raise InputError("gap lies between training and test in time. Name the time in order_by.")
    early = _before_gap(dealer.order, gap) if dealer.order and gap else None
    source.take(pl.int_range(pl.len()).alias("row"), "row")

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        indices, parts = training_indices(rows, train), []
        for repeat in range(repeats):
            blocks = _fold_of(dealer, rows[indices], k + rolls, seed, repeat) - int(rolls)
            dealt = pl.DataFrame({"row": indices, "block": blocks})
            for fold in range(k):
                used = dealt.filter(pl.col("block") <= fold) if rolls else dealt
                if early is not None and dealer.order:
                    used = used.with_columns(time=rows[dealer.order.slot].gather(used["row"]))
                    used = used.filter((pl.col("block") == fold) | early(pl.col("block") == fold))
                    if used["block"].min() == fold:
                        raise InputError(
                            f"A gap of {gap} leaves fold {fold} nothing to train on. Use a smaller "
                            "gap, or fewer folds."
                        )
                role = (
                    pl.when(pl.col("block") == fold).then(pl.lit("test")).otherwise(pl.lit("train"))
                )
                parts.append(used.select("row", repeat=repeat, fold=fold, role=role).cast(FOLDS))  # type: ignore[arg-type]
        return pl.concat(parts)

    return on_rows(frame, source, work, FOLDS)
