"""A frame and an earlier one, with the same columns taken from both."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_eval.core.columns import Column, named
from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import Source, need_free_names
from polars_eval.core.tables import as_frame
from polars_eval.core.types import Columns, Flags
from polars_eval.core.wording import either
from polars_eval.inference.units import GROUP, numbered


def _common_type(new: Column, old: Column) -> pl.DataType:
    """The type of both, which as a rule is the newer one's."""
    both = (new.dtype, old.dtype)
    if new.dtype == old.dtype:
        return new.dtype
    if new.is_text and old.is_text:
        return pl.String()
    if set(both) == {pl.Float32(), pl.Float64()}:
        # Widened, a Float32 0.1 is no longer the other frame's 0.1.
        return pl.Float32()
    if new.is_number and old.is_number:
        empty = [pl.DataFrame(schema={"value": dtype}) for dtype in both]
        return pl.concat(empty, how="vertical_relaxed").dtypes[0]
    if new.dtype.is_temporal() and new.dtype.base_type() == old.dtype.base_type():
        return new.dtype
    raise InputError(
        f"Column {quote(new.name)} is {new.dtype} here and {old.dtype} in reference. "
        + either("Cast both to one type.", "If it holds codes, pass --text with its name.")
    )


def _are_alike(new: pl.DataType, old: pl.DataType) -> bool:
    return new.base_type() == old.base_type() or (new.is_integer() and old.is_integer())


def _filled_types(frame: Any, other: Any) -> Any:
    """A column that is all null has whatever type its reader guessed. It gets the other's."""
    own, theirs = frame.collect_schema(), other.collect_schema()
    unlike = [k for k in own if k in theirs and not _are_alike(own[k], theirs[k])]
    unlike = [k for k in unlike if not (own[k].is_numeric() and theirs[k].is_numeric())]
    counts = frame.lazy().select(named(k).count() for k in unlike).collect() if unlike else ()
    empty = [each.name for each in counts if not each.item()]
    return frame.with_columns(pl.lit(None, theirs[k]).alias(k) for k in empty) if empty else frame


@dataclass(frozen=True)
class Periods:
    source: Source
    earlier: Source

    @classmethod
    def of(
        cls, frame: Any, reference: Any, by: Columns | None, allow: Flags | None = None
    ) -> Periods:
        reference = as_frame(reference, "reference")
        frame, reference = _filled_types(frame, reference), _filled_types(reference, frame)
        found = cls(Source(frame, by, allow=allow), Source(reference))
        new, old = found.source.schema, found.earlier.schema
        found.source.comparable = [k for k in new if k in old and _are_alike(new[k], old[k])]
        found.source.mixed = {k for k in new if k in old} - set(found.source.comparable)
        found.catch_up()
        return found

    def catch_up(self) -> None:
        """Takes from the earlier frame what has been taken from the later."""
        for column, value in self.source.taken.items():
            role = "order_by" if column in self.source.ordered else "a column of both frames"
            try:
                is_new_key = column in self.source.keys and len(self.earlier.keys) < len(
                    self.source.keys
                )
                old = (self.earlier.add_key if is_new_key else self.earlier.take)(value, role)
            except InputError as error:
                raise InputError(f"In reference: {error}") from None
            _common_type(column, old)

    def take(self, value: Any, role: str) -> Column:
        column = self.source.take(value, role)
        self.catch_up()
        return column

    @property
    def types(self) -> dict[str, pl.DataType]:
        pairs = zip(self.source.taken, self.earlier.taken, strict=True)
        return {new.slot: _common_type(new, old) for new, old in pairs}

    def schema(self, result: Mapping[str, Any]) -> dict[str, Any]:
        need_free_names(self.source.keys, result)
        types = self.types
        return {**{key.name: types[key.slot] for key in self.source.keys}, **result}

    def both(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        """The earlier rows and `rows`, in the same types."""
        sides = self.earlier.collect(self.earlier.rows()), rows
        return [side.cast(self.types) for side in sides]  # type: ignore[arg-type]

    def numbered(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The groups that either has, and `both`; where there are keys, with their `GROUP`."""
        slots, sides = [key.slot for key in self.source.keys], self.both(rows)
        if not slots:
            return pl.DataFrame(), sides
        keys = pl.concat(side[slots] for side in sides)
        numbers, split = pl.Series(GROUP, numbered(keys, slots)), sides[0].height
        groups = keys.with_columns(numbers)[numbers.arg_unique()].sort(GROUP).drop(GROUP)
        return groups, [
            sides[0].with_columns(numbers[:split]),
            sides[1].with_columns(numbers[split:]),
        ]
