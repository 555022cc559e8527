"""The join of predictions with a table of what happened."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, counted, describe_group, listing, quote
from polars_eval.core.source import Source, as_list, at_collect
from polars_eval.core.tables import as_frame
from polars_eval.core.types import Flags, Frame, Guard
from polars_eval.core.wording import either
from polars_eval.scoring.guards import Checks, Policy, flag_check

#: The number of each row of the actuals.
_ROW = "\0row of the actuals"
_TEXT = (pl.String, pl.Categorical, pl.Enum)
_EXAMPLES = 3


def _shared_type(ours: pl.DataType, theirs: pl.DataType) -> pl.DataType | None:
    """That in which two keys are joined, if they differ only in width."""
    if ours == theirs:
        return ours
    if ours in _TEXT and theirs in _TEXT:
        return pl.String()
    if {ours, theirs} == {pl.Float32(), pl.Float64()}:
        return pl.Float32()
    are_numbers = ours.is_numeric() and theirs.is_numeric()
    zones = {getattr(each, "time_zone", None) is None for each in (ours, theirs)}
    if ours == pl.Datetime and theirs == pl.Datetime and len(zones) == 1:
        return pl.Datetime("us", getattr(ours, "time_zone", None))
    if {ours.base_type(), theirs.base_type()} == {pl.Date, pl.Datetime} and zones == {True}:
        return pl.Datetime("us")
    empty = [pl.DataFrame(schema={"key": each}) for each in (ours, theirs)]
    return pl.concat(empty, how="vertical_relaxed").dtypes[0] if are_numbers else None


def _spelt_plainly(key: pl.Expr) -> pl.Expr:
    """Without its case, its spaces, leading zeros and a trailing ".0" or midnight."""
    text = key.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.str.replace(r"^0*(\d+)(\.0+)?$", "$1").str.replace(r" 00:00:00(\.0+)?$", "")


def _lookalikes(ours: pl.DataFrame, theirs: pl.DataFrame) -> str | None:
    """Of two tables of keys that do not match: those that would if spelt plainly, in words."""
    plain = [f"\0plain {i}" for i in range(ours.width)]

    def spelt(keys: pl.DataFrame, side: str) -> pl.DataFrame:
        spellings = (_spelt_plainly(pl.nth(i)).alias(name) for i, name in enumerate(plain))
        return keys.select(*spellings, pl.struct(pl.all()).alias(side)).unique(
            plain, maintain_order=True
        )

    pairs = spelt(ours, "ours").join(spelt(theirs, "theirs"), plain, maintain_order="left")
    shown = [
        f"{listing(own.values())} against {listing(other.values())}"
        for own, other in pairs["ours", "theirs"].head(_EXAMPLES).iter_rows()
    ]
    if not shown:
        return None
    return (
        f"{counted(pairs.height, 'key')} would match if written alike, such as {'; '.join(shown)}"
    )


def _is_label(values: pl.Series) -> bool:
    if values.dtype.is_float():
        return bool((values % 1 == 0).all())
    return values.dtype.is_integer() or values.dtype in (*_TEXT, pl.Boolean)


def _as_labels(values: pl.Series) -> pl.Series:
    """As text, in which true, 1 and 1.0 are alike."""
    plain = values if values.dtype in _TEXT else values.cast(pl.Int128, strict=False)
    return plain.cast(pl.String).alias("")


def _need_one_truth(rows: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """With each key once."""
    distinct = rows.unique(pl.exclude(_ROW), keep="first", maintain_order=True)
    keys = distinct[list(on)]
    if (repeated := keys.filter(keys.is_duplicated()).unique(maintain_order=True)).height:
        examples = "; ".join(map(describe_group, repeated.head(_EXAMPLES).iter_rows(named=True)))
        raise InputError(
            f"In actuals, {counted(repeated.height, 'key')} of {listing(on)} "
            f"{'comes' if repeated.height == 1 else 'come'} again with other values, such as "
            f"{examples}. Keep the row that holds and only the columns that you need, or name more "
            "keys in on."
        )
    return distinct


@dataclass(frozen=True)
class _Join:
    on: Sequence[str]
    #: By column of the actuals, its name in the result.
    names: dict[str, str]
    #: The column that names each row's model, if there is one.
    model: str | None
    complete: bool
    policy: Policy

    def _typed(self, rows: pl.DataFrame, truths: pl.DataFrame) -> list[pl.DataFrame]:
        """Both, with their keys in one type."""
        types = {}
        for key in self.on:
            ours, theirs = rows[key], truths[key]
            dtype = _shared_type(ours.dtype, theirs.dtype)
            # A table without keys, as before any label has come, may have any type.
            dtype = (
                ours.dtype if not theirs.count() else theirs.dtype if not ours.count() else dtype
            )
            if dtype is None:
                alike = _lookalikes(ours.to_frame(), theirs.to_frame())
                raise InputError(
                    f"Column {quote(key)}, given as on, is {ours.dtype} in the predictions and "
                    f"{theirs.dtype} in actuals{f', and {alike}' if alike else ''}. Cast both to "
                    "one type."
                )
            whole = next((each for each in (ours, theirs) if each.dtype.is_integer()), None)
            if (
                dtype.is_float()
                and whole is not None
                and not whole.is_between(-(2**53), 2**53).all()
            ):
                raise InputError(
                    f"Column {quote(key)}, given as on, is a float in one table, which cannot hold "
                    "the long numbers of the other. Read it as whole numbers or as text."
                )
            types[key] = dtype
        casts = [named(key).cast(dtype) for key, dtype in types.items()]
        return [each.with_columns(casts) for each in (rows, truths)]

    def _are_rivals(self, pairs: pl.DataFrame) -> bool:
        """Versions of a model take turns, and owe each other no cases."""
        assert self.model is not None
        largest = pairs.group_by(named(self.model)).len("\0").select(pl.max("\0")).item()
        shared = pairs.height - pairs[list(self.on)].n_unique()
        return self.complete or bool(2 * shared >= pairs.height - largest > 0)

    def _of_cases(self, rows: pl.DataFrame, truths: pl.DataFrame) -> list[str]:
        """The columns that describe a case, such as its date or region: all models agree on them.

        Models may agree on a predicted class too, but that has the values of some truth.
        """
        others = [name for name in rows.columns if name not in (*self.on, self.model)]
        cases = rows[list(self.on)].n_unique()
        agree = [name for name in others if rows[[*self.on, name]].n_unique() == cases]
        answers = [truths[name] for name in self.names.values() if _is_label(truths[name])]
        known = pl.concat([pl.Series("", [], pl.String), *map(_as_labels, answers)]).implode()

        def describes(values: pl.Series) -> bool:
            if agree == others or values.dtype.is_float() or not _is_label(values):
                return values.dtype.is_temporal()
            return 2 * _as_labels(values).is_in(known).sum() <= values.count()

        return [name for name in agree if describes(rows[name])]

    def _with_skipped(
        self, rows: pl.DataFrame, truths: pl.DataFrame, owed: pl.DataFrame
    ) -> pl.DataFrame:
        """With a null prediction for each case that a model lacks. All lack those of `owed`."""
        if self.model is None or rows.is_empty():
            return pl.concat([rows, owed], how="diagonal") if owed.height else rows
        models, keys = rows[[self.model]].unique(maintain_order=True), [*self.on, self.model]
        has_keys = pl.all_horizontal(named(key).is_not_null() for key in self.on)
        pairs = rows[keys].filter(has_keys).unique()
        is_whole = pairs.height == models.height * pairs[list(self.on)].n_unique()
        if (is_whole and owed.is_empty()) or not self._are_rivals(pairs):
            return rows
        cases = rows[[*self.on, *self._of_cases(rows, truths)]].filter(has_keys)
        cases = cases.unique(list(map(named, self.on)), keep="first", maintain_order=True)
        every = models.join(
            pl.concat([cases, owed], how="diagonal"), how="cross", maintain_order="left_right"
        )
        skipped = every.join(
            pairs, list(map(named, keys)), "anti", nulls_equal=True, maintain_order="left"
        )
        return pl.concat([rows, skipped], how="diagonal")

    def _left_join(self, rows: pl.DataFrame, truths: pl.DataFrame) -> pl.DataFrame:
        query = rows.lazy().join(
            truths.lazy(), [*map(named, self.on)], "left", maintain_order="left"
        )
        # The streaming engine takes three times as long to keep the order.
        return query.collect(engine="in-memory")

    def _matched(
        self, rows: pl.DataFrame, truths: pl.DataFrame
    ) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows with their truths, and the keys of the truths that no row has."""
        found = self._left_join(rows, truths)
        unmatched = np.ones(truths.height + 1, bool)
        unmatched[found[_ROW].fill_null(truths.height).to_numpy()] = False
        is_left = pl.Series(unmatched[:-1])
        # A key that repeats shows as more rows, which spares looking for one.
        if found.height > rows.height:
            once = _need_one_truth(truths.filter(~is_left), self.on)
            found = self._left_join(rows, once)
        return found, truths[list(self.on)].filter(is_left).drop_nulls()

    def _need_fair(self, rows: pl.DataFrame, found: pl.DataFrame, left: pl.DataFrame) -> None:
        """Where each truth is owed a prediction, some key must match, and none may count twice."""
        keys = rows[list(self.on)]
        if rows.height and left.height and not found[_ROW].count():
            raise InputError(
                f"No key of the predictions is in actuals. They start with "
                f"{describe_group(keys.row(0, named=True))}, and actuals with "
                f"{describe_group(left.row(0, named=True))}. Name the cases alike in both."
            )
        if (
            keys.n_unique() < rows.height
            and (copies := keys.filter(rows.is_duplicated()).drop_nulls()).height
        ):
            raise InputError(
                f"The predictions have {counted(copies.height, 'row')} that are copies of one "
                f"another, such as those of {describe_group(copies.row(0, named=True))}. Each "
                "would earn credit, so keep one."
            )

    def joined(self, given: pl.DataFrame, actuals: pl.DataFrame) -> pl.DataFrame:
        rows, truths = self._typed(given, actuals.rename(self.names))
        truths = truths.with_row_index(_ROW)
        found, unpredicted = self._matched(rows, truths)
        has_text = any(rows.schema[key] in _TEXT for key in self.on)
        if has_text and unpredicted.height and found[_ROW].has_nulls():
            unlabelled = found[list(self.on)].filter(found[_ROW].is_null()).drop_nulls()
            if alike := _lookalikes(unlabelled, unpredicted):
                raise InputError(
                    f"In {listing(self.on)}, given as on, {alike}. Spell them alike in both tables."
                )
        if self.complete:
            self._need_fair(rows, found, unpredicted)
        owed = unpredicted.unique(maintain_order=True) if self.complete else unpredicted.clear()
        if (every := self._with_skipped(rows, truths, owed)) is not rows:
            added = self._matched(every[rows.height :], truths)[0]
            dated = (k for k, v in self.names.items() if k != v and rows.schema[k].is_temporal())
            times = (
                named(k).fill_null(named(self.names[k]).cast(rows.schema[k], strict=False))
                for k in dated
            )
            found = pl.concat([found, added.with_columns(times)])
        if unpredicted.height and not self.complete:
            check = flag_check("unpredicted", "with_actuals", ", ".join(self.on))
            self.policy.enforce(Checks({"n": check}, {}), pl.DataFrame({"n": [unpredicted.height]}))
        return found.drop(_ROW)


def _names_of(theirs: Sequence[str], ours: pl.Schema, on: Sequence[str]) -> dict[str, str]:
    names = {k: f"{k}_actual" if k in ours else k for k in theirs if k not in on}
    for name, new in names.items():
        if new != name and (new in ours or new in theirs):
            raise InputError(
                f"Both tables have a column {quote(name)}, and {quote(new)} is taken. Rename one."
            )
    if not names:
        fix = either("Give the table with the actuals.", "Check --actual.")
        raise InputError(f"actuals has no column to add, beside {listing(on)}. {fix}")
    return names


def with_actuals(
    frame: Frame,
    actuals: Any,
    *,
    on: str | Sequence[str],
    complete: bool = False,
    model: str | None = "model",
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Frame:
    """These predictions, each with the columns of `actuals` for its key `on`.

    Every prediction stays, in its order, with nulls where no truth has come. Where the models of a
    long frame share their cases, a case that one of them skipped is added with a null prediction.
    Truths that nobody predicted are left out, and counted in the advice `unpredicted`; with
    `complete`, each is added in that way. A column that both tables have gets `_actual` in that of
    the truths. Keys that repeat with other truths, or match only in another spelling, are refused.

    >>> scores = pl.DataFrame({"id": [1, 2, 3], "score": [0.9, 0.2, 0.6]})
    >>> labels = pl.DataFrame({"id": [2, 1], "fraud": [0, 1]})
    >>> scores.eval.with_actuals(labels, on="id").rows()
    [(1, 0.9, 1), (2, 0.2, 0), (3, 0.6, None)]
    """
    truths, keys = as_frame(actuals, "actuals").lazy(), list(dict.fromkeys(as_list(on)))
    if not keys or not all(isinstance(key, str) for key in keys):
        raise InputError("on names the columns that both tables have, and that tell a case.")
    ours, theirs = Source(frame), Source(truths)
    for key in keys:
        ours.need(key, "on")
        theirs.need(key, "on, in actuals")
    if model not in (None, "model"):
        ours.need(model, "model")
    # Forecast hubs have their own name for it.
    model = "model_id" if model == "model" and model not in ours.schema else model
    is_long = model in ours.schema and model not in keys
    names = _names_of(theirs.schema.names(), ours.schema, keys)
    job = _Join(keys, names, model if is_long else None, complete, Policy.of(guard, allow))

    def joined(rows: pl.DataFrame) -> pl.DataFrame:
        found = job.joined(rows, truths.collect())
        return found.with_columns(named(key).cast(schema[key]) for key in keys)

    schema = {**ours.schema, **{new: theirs.schema[name] for name, new in names.items()}}
    # The keys that it adds may not fit the type of the predictions' own.
    for key in keys if complete else ():
        schema[key] = _shared_type(ours.schema[key], theirs.schema[key]) or ours.schema[key]
    return joined(frame) if isinstance(frame, pl.DataFrame) else at_collect(frame, joined, schema)
