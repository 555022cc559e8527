"""What the rows of a window look like, whatever their labels: the figures of the batch's checks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_eval.core.columns import named
from polars_eval.gates.keys import Key, placed
from polars_eval.gates.windows import Window


class Shape(NamedTuple):
    """The values of one column that are not missing."""

    n: int
    #: Unknown for text.
    mean: float | None
    deviation: float | None
    #: Unknown in a summary: the distinct values, and at least how many rows lack the commonest.
    distinct: int | None = None
    others: int | None = None
    #: Unknown there too: the deviation, with the twentieth at either end clipped.
    bulk: float | None = None

    @property
    def is_constant(self) -> bool:
        if self.distinct is not None:
            return self.distinct == 1
        return self.deviation is not None and self.deviation <= 1e-12 * abs(self.mean or 0)

    @property
    def _is_whole(self) -> bool:
        total = (self.mean or 0) * self.n
        return abs(total - round(total)) < 1e-6

    @property
    def variety(self) -> float:
        """The share of the rows that keep it from being constant."""
        if self.others is not None:
            return self.others / self.n
        # Of zeros and ones, the variance is about the share of the rarer.
        return (
            0 if self.is_constant else min((self.deviation or 0) ** 2, 1) if self._is_whole else 1
        )

    @property
    def mark(self) -> list[float] | None:
        """What only a copy has in common with it. Few values could match by chance."""
        if self.mean is None or self.deviation is None or self.is_constant:
            return None
        is_rich = self.n >= 100 and (self.deviation > 3 or not self._is_whole)
        if self.distinct is not None:
            is_rich = self.distinct >= 10
        return [self.n, self.mean, self.deviation] if is_rich else None


def mean_tolerance(mark: Sequence[float]) -> float:
    return 1e-9 * mark[2] + 1e-14 * abs(mark[1])


def same_marks(mark: Sequence[float], others: np.ndarray) -> np.ndarray:
    """For each row of `others`. Sums differ in their last digits with the order of the rows."""
    close = np.abs(others - mark) <= [0, mean_tolerance(mark), 1e-8 * mark[2]]
    return np.asarray(close.all(1))


@dataclass(frozen=True)
class Profile:
    """One group, or all, in one window."""

    rows: int
    shapes: dict[str, Shape] = field(default_factory=dict)
    #: Unknown in a summary: the distinct rows, those that are left when equal ones pair off, and
    #: the repeats of an id.
    distinct: int | None = None
    unpaired: int | None = None
    repeats: int | None = None


def _shape(name: str, dtype: pl.DataType) -> pl.Expr:
    values = named(name)
    mean = deviation = bulk = pl.lit(None, pl.Float64)
    values = values.fill_nan(None) if dtype.is_float() else values
    if dtype.is_numeric() or dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
        clipped = numbers.clip(numbers.quantile(0.05), numbers.quantile(0.95))
        mean, deviation, bulk = numbers.mean(), numbers.std(), clipped.std()
    n, distinct = values.count(), values.n_unique() - values.has_nulls().cast(pl.UInt32)
    as_first = (values == values.drop_nulls().first()).sum()
    others = pl.max_horizontal(pl.min_horizontal(as_first, n - as_first), distinct.clip(1) - 1)
    every = zip(Shape._fields, [n, mean, deviation, distinct, others, bulk], strict=True)
    return pl.struct(each.alias(field) for field, each in every)


def _finite(shape: Mapping[str, Any]) -> Shape:
    return Shape._make(v if v is None or math.isfinite(v) else None for v in shape.values())


def profiles_of(
    rows: pl.DataFrame,
    keys: Sequence[str],
    scores: Sequence[str],
    row: Sequence[str],
    id: Sequence[str],
) -> Iterator[tuple[tuple[Window, Key], Profile]]:
    """By `keys`. Rows are equal if they are so in the columns `row`."""
    hashed = rows.with_columns(pl.struct(map(named, row)).hash().alias("\0row"))
    scores = [name for name in scores if not rows.schema[name].is_nested()]
    figures = {
        "\0rows": pl.len(),
        "\0distinct": pl.n_unique("\0row"),
        "\0unpaired": (pl.col("\0row").unique_counts() % 2).sum(),
        "\0repeats": pl.len() - pl.struct(map(named, id)).n_unique() if id else pl.lit(None),
        **{f"\0shape {name}": _shape(name, rows.schema[name]) for name in scores},
    }
    table = hashed.group_by(*map(named, keys)).agg(**figures) if keys else hashed.select(**figures)
    places = placed(pl.DataFrame([table[name] for name in keys]), table.height)
    for place, (count, distinct, unpaired, repeats, *shapes) in zip(
        places, table[list(figures)].iter_rows(), strict=True
    ):
        own = {k: _finite(v) for k, v in zip(scores, shapes, strict=True)}
        yield place, Profile(count, own, distinct, unpaired, repeats)


def _is_usual(cases: Sequence[Any]) -> bool:
    """A few such windows in a baseline are faults of its own, and excuse none."""
    return 10 * sum(map(bool, cases)) > len(cases)


def _column_record(shapes: Sequence[Shape | None], is_sound: Sequence[bool]) -> dict[str, Any]:
    marks = [shape and shape.mark for shape in shapes]
    sound = [s for s, ok in zip(shapes, is_sound, strict=True) if s and s.n and ok]
    own = np.array(sorted(s.mark for s in sound if s.mark)).reshape(-1, 3)
    has_copies = _is_usual([same_marks(own[i], own[i + 1 : i + 2]).any() for i in range(len(own))])
    # A window of a few rows is constant by chance.
    was_constant = _is_usual([each.is_constant and each.n >= 10 for each in sound])
    variety = 0.0 if was_constant or not sound else float(np.median([s.variety for s in sound]))
    return {"variety": variety, "marks": None if has_copies else marks}


def recorded(
    profiles: Sequence[Profile | None], is_sound: Sequence[bool], scores: Sequence[str]
) -> dict[str, Any]:
    """What a baseline keeps of one group, from its profile in each window."""
    sound = [each for each, ok in zip(profiles, is_sound, strict=True) if each and ok]
    unpaired = np.array([(p.unpaired, p.rows) for p in sound if p.unpaired is not None])
    shapes = {k: [each.shapes.get(k) if each else None for each in profiles] for k in scores}
    return {
        "unpaired": float(np.median(unpaired[:, 0])) if len(unpaired) else None,
        "unpaired_share": float(np.quantile(unpaired[:, 0] / unpaired[:, 1], 0.1))
        if len(unpaired)
        else None,
        "repeats": _is_usual([each.repeats for each in sound]),
        "scores": [_column_record(own, is_sound) for own in shapes.values()],
    }
