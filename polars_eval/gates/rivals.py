"""A challenger beside its champion, on the same rows: for gate files that have a `reference`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, counted, listing, quote, suggest
from polars_eval.core.source import Source
from polars_eval.gates.keys import as_text
from polars_eval.gates.windows import Clock, Since

#: The columns with the champion's prediction, and with the start of each row's window.
CHAMPION, LOOK = "\0champion", "\0look"


@dataclass(frozen=True)
class Rivals:
    #: The champion: a column, or a value of the column "model".
    reference: str
    #: That of the looks. All windows so far are judged as one batch.
    clock: Clock | None

    def side_by_side(
        self,
        frame: pl.DataFrame | pl.LazyFrame,
        predicted: str,
        case: Sequence[str],
        actual: str | None,
    ) -> pl.DataFrame:
        """The challenger's rows, with `CHAMPION` and any `LOOK`. `case` names a long frame's."""
        source = Source(frame)
        if self.reference in source.schema:
            rows = frame.lazy().with_columns(named(self.reference).alias(CHAMPION)).collect()
        elif "model" in source.schema:
            keys = [*(case or ["id"]), *([self.clock.time] if self.clock else [])]
            for name in (predicted, actual or predicted, *keys):
                source.need(
                    name, "id, which pairs the models" if name in (case or ["id"]) else "a column"
                )
            rows = self._joined(
                frame.lazy().collect(), predicted, list(dict.fromkeys(keys)), actual
            )
        else:
            raise InputError(
                f"reference is {quote(self.reference)}, which is no column, and there is no "
                'column "model". ' + suggest(self.reference, source.schema)
            )
        if self.clock is None:
            return rows
        source.need(self.clock.time, "time")
        return rows.with_columns(self.clock.windows(rows[self.clock.time]).alias(LOOK))

    def _joined(
        self, rows: pl.DataFrame, predicted: str, keys: list[str], actual: str | None
    ) -> pl.DataFrame:
        models = as_text(rows["model"])
        names = models.unique().sort().to_list()
        if rows.height and (len(names) != 2 or self.reference not in names):
            raise InputError(
                f'Column "model" has {listing(names)}, and a promotion takes the champion, '
                f"{quote(self.reference)}, and one challenger. Filter it to those two."
            )
        new, old = (rows.filter(models.eq_missing(self.reference) == own) for own in (False, True))
        case = [*map(named, keys)]
        if any(each.select(case).n_unique() < each.height for each in (new, old)):
            raise InputError(
                f"A model has several rows of one {listing(keys)}. Name each case in id."
            )
        theirs = {CHAMPION: named(predicted), "\0actual": named(actual or predicted)}
        both = new.join(old.select(*case, **theirs), case, nulls_equal=True, maintain_order="left")
        if lacking := new.height + old.height - 2 * both.height:
            raise InputError(
                f"By {listing(keys)}, only one of the models has {counted(lacking, 'case')}. Both "
                "must predict every case: add the rows, with a null where one gave no answer."
            )
        if actual and not both[actual].equals(both["\0actual"], check_names=False):
            raise InputError(
                f"Column {quote(actual)} disagrees between the models. Check that {listing(keys)} "
                "names the same case in both."
            )
        return both.drop("model", "\0actual")

    def so_far(self, rows: pl.DataFrame, since: Since | None, until: Since | None) -> pl.DataFrame:
        """The rows from the first window of the trial to the last whose labels are due."""
        if self.clock is None or rows.is_empty():
            return rows
        clock, dtype, numbers = self.clock, rows.schema[LOOK], rows[LOOK].to_physical()
        first, last = clock.window_of(since, "since", dtype), clock.window_of(until, "until", dtype)
        if first is not None and last is not None and first > last:
            raise InputError("since is after until, so the trial has no windows. Swap them.")
        windows = numbers.unique().to_list()
        last = max(windows) if last is None else last
        kept = [w for w in windows if (first is None or first <= w) and w <= last]
        if clock.label_delay and kept:
            kept = [
                w for w, turn in zip(kept, clock.turns(kept, dtype), strict=True) if turn < last
            ]
        return rows.filter(numbers.is_in(pl.Series(kept, dtype=numbers.dtype).implode()))
