"""SMOTE: new rows of a small class, between its rows and their nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_eval.core.errors import InputError, counted, need_count, quote
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Frame
from polars_eval.holdouts.balance import Classes, need_ratio, on_frame, raised_size
from polars_eval.holdouts.dealing import as_key, need_free, stream
from polars_eval.holdouts.neighbours import nearest

MOST_CATEGORIES = 1000
#: Columns that say where a row belongs, not what it is like.
BOOKKEEPING = ("id", "split", "fold", "synthetic")


def feature_names(source: Source, features: Columns | None, *others: Any) -> list[str]:
    """By default, every column but `others` and the bookkeeping."""
    if features is None:
        names = [name for name in source.schema if name not in (*others, *BOOKKEEPING)]
    else:
        names = source.expand(features, "features")
    for name in names:
        if not isinstance(name, str):
            raise InputError(
                "features names columns. Compute expressions first, with with_columns."
            )
        source.need(name, "features")
    if others[0] in names:
        raise InputError(f"The target {quote(others[0])} is among the features. Leave it out.")
    if not names:
        raise InputError("There are no features. Name some columns in features.")
    return list(dict.fromkeys(names))


def _is_amount(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype.is_temporal()


def _numbers(values: pl.Series) -> pl.Series:
    return (values.to_physical() if values.dtype.is_temporal() else values).cast(pl.Float64)


def _spread(values: pl.Series) -> float:
    numbers = _numbers(values)
    if not isinstance(spread := numbers.std(), float) or not np.isfinite(spread):
        spread = numbers.filter(numbers.is_finite()).std()
    return spread if isinstance(spread, float) and spread > 0 else 1.0


def _coordinates(values: pl.Series, spread: float | None) -> NDArray[Any]:
    """Amounts in standard deviations. Two categories lie one such deviation apart."""
    if spread is not None:
        numbers = _numbers(values).to_numpy()
        if bad := int((~np.isfinite(numbers)).sum()):
            raise InputError(
                f"Feature {quote(values.name)} is null, NaN or infinite in {counted(bad, 'row')} "
                "of a class to enlarge. Fill those values, or leave it out of features."
            )
        return np.asarray(numbers[:, None] / spread)
    codes = as_key(values).rank("dense").fill_null(0).to_numpy()
    if codes.max() > MOST_CATEGORIES:
        raise InputError(
            f"Feature {quote(values.name)} has {codes.max():,} categories, and smote takes at most "
            f"{MOST_CATEGORIES:,}. If it is an id, leave it out of features."
        )
    return np.asarray((codes[:, None] == np.unique(codes)) / np.sqrt(2))


def _between(values: pl.Series, start: Any, end: Any, steps: NDArray[Any]) -> pl.Series:
    if values.dtype.is_integer() or values.dtype.is_temporal():
        whole = values.to_physical().cast(pl.Int128)
        low, gap = whole.gather(start), whole.gather(end) - whole.gather(start)
        moved = (gap.cast(pl.Float64) * pl.Series(steps)).round().cast(pl.Int128)
        moved = moved.clip(gap.clip(upper_bound=0), gap.clip(0))
        return (low + moved).cast(values.to_physical().dtype).cast(values.dtype)
    numbers = _numbers(values).to_numpy()
    low_ = numbers[start]
    return pl.Series(values.name, low_ + (numbers[end] - low_) * steps).cast(values.dtype)


def _commonest(values: pl.Series, near: NDArray[Any]) -> pl.Series:
    """For each row, the commonest value among it and its neighbours; the nearest wins a tie."""
    near = np.column_stack([np.arange(len(near)), near])
    codes = as_key(values).rank("dense").fill_null(0).to_numpy()[near]
    votes = np.stack([(codes == codes[:, [i]]).sum(1) for i in range(near.shape[1])], 1)
    return values.gather(near[np.arange(len(near)), votes.argmax(1)])


def _synthesize(
    rows: pl.DataFrame, spreads: dict[str, float | None], count: int, neighbors: int, seed: int
) -> pl.DataFrame:
    """Columns of `rows` that are no features are copied from the row that a new one starts at."""
    near = nearest(np.hstack([_coordinates(rows[n], s) for n, s in spreads.items()]), neighbors)
    # NumPy promises the same raw bits in every version, but not the same distributions.
    bits = np.random.PCG64(seed)
    start = np.resize(np.argsort(bits.random_raw(rows.height)), count)
    end = near[start, (bits.random_raw(count) % neighbors).astype(np.intp)]
    steps = (bits.random_raw(count) >> 11) / 2.0**53

    def made(values: pl.Series) -> pl.Series:
        if spreads.get(values.name) is not None:
            return _between(values, start, end, steps)
        # The methods of a series fail where its name reads as a pattern.
        plain = _commonest(values.alias(""), near) if values.name in spreads else values.alias("")
        return plain.gather(start).alias(values.name)

    return pl.DataFrame([made(values) for values in rows])


def enlarged(
    frame: Frame,
    target: str,
    features: Columns | None,
    neighbors: int = 5,
    ratio: float = 1.0,
    seed: int = 0,
    copied: Sequence[str] = (),
) -> Frame:
    source, wanted = Source(frame), raised_size(need_ratio(ratio))
    need_free(source, "synthetic")
    need_count("neighbors", neighbors, 1, 1000)
    need_count("seed", seed, 0)
    if not isinstance(target, str):
        raise InputError("For smote, target must be the name of a column.")
    classes, names = Classes.of(source, target), feature_names(source, features, target)
    for name in names:
        if (dtype := source.schema[name]).is_nested() or dtype in (pl.Object, pl.Binary):
            raise InputError(f"Feature {quote(name)} is {dtype}. Leave it out of features.")
    kept = list(dict.fromkeys([*names, target, *copied, *({"split"} & set(source.schema))]))

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        table = classes.table(rows).with_columns(lacks=wanted - pl.col("size"))
        train = rows[names] if table.height == rows.height else rows[names][table["row"]]
        spreads = {s.name: _spread(s) if _is_amount(s.dtype) else None for s in train}
        parts = [rows.with_columns(synthetic=False)]
        small = table.filter(pl.col("lacks") > 0).sort("label", maintain_order=True)
        for i, members in enumerate(small.partition_by("label")):
            _, label, size, lacks = members.row(0)
            if size <= neighbors:
                fewer = f"Pass neighbors={size - 1}, or use" if size > 1 else "Use"
                raise InputError(
                    f"Class {quote(label)} of {quote(target)} has {counted(size, 'training row')}, "
                    f"too few for {counted(neighbors, 'neighbor')}. {fewer} oversample."
                )
            own = rows[kept][members["row"]]
            new = _synthesize(own, spreads, lacks, neighbors, stream(seed, f"smote {i}"))
            parts.append(new.with_columns(synthetic=True))
        return pl.concat(parts, how="diagonal")

    return on_frame(frame, work, synthetic=pl.Boolean())


def smote(
    frame: Frame,
    target: str,
    *,
    features: Columns | None = None,
    neighbors: int = 5,
    ratio: float = 1.0,
    seed: int = 0,
) -> Frame:
    """Appends `synthetic` rows to the smaller classes until each is `ratio` times the largest.

    A new row lies between a row and one of its nearest `neighbors` of the same class, with the
    `features` scaled by their standard deviations. A text or Boolean feature takes the commonest
    value of the neighbourhood. Other columns are null. By default the features are all columns but
    `target`, `id`, `split` and `fold`. Where there is a column `split`, only "train" rows are used.

    >>> df = pl.DataFrame({"x": [1.0, 2.0, 7.0, 8.0, 9.0], "fraud": [1, 1, 0, 0, 0]})
    >>> new = df.eval.smote("fraud", neighbors=1).filter("synthetic")
    >>> new.select("fraud", pl.col("x").is_between(1, 2)).rows()
    [(1, True)]
    """
    return enlarged(frame, target, features, neighbors, ratio, seed)
