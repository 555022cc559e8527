"""The counts behind a gate on drift: in a baseline, and against one.

The bins and the test are those of the method `drift`, from `core/bins.py` and `stability.py`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.core.bins import Categories, bin_among, bin_name, edges_of
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, quote
from polars_eval.core.flags import FEW_DAYS
from polars_eval.core.wording import either
from polars_eval.gates.batch import COUNT, DIGITS, PRECISIONS, VALUE, Batch
from polars_eval.gates.history import DriftHistory
from polars_eval.gates.keys import Key, as_text, keys_of
from polars_eval.gates.windows import WINDOW, Window
from polars_eval.inference.dependence import TESTED, WHOLE, chosen
from polars_eval.inference.design import Candidate
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.inference.units import Array

#: The PSI of a smaller group is mostly noise, and says nothing of how groups differ.
_LARGE = 100


@dataclass(frozen=True)
class Drifted:
    """One column in one window and group."""

    psi: float
    p_value: float
    n: int
    #: The bin that adds most to `psi`, with its share then and now.
    most: str


def _rounded(values: pl.Series, precision: str) -> pl.Series:
    if values.dtype != pl.Float64 or precision == "double":
        return values
    if precision == "single":
        return values.cast(pl.Float32).cast(pl.Float64)
    return values.round_sig_figs(DIGITS)


def by_group(
    by: Sequence[str], values: pl.DataFrame, column: str, precision: str = "double"
) -> Iterator[tuple[Key, pl.DataFrame]]:
    """Each group's part of `Batch.values`, and under the key () those of all together."""
    own = values[VALUE].alias(column)
    own = _rounded(own, precision) if own.dtype == pl.Float64 else as_text(own)
    names = [f"key{i}" for i in range(len(by))]
    values = values.with_columns(own.alias(VALUE)).rename(dict(zip(by, names, strict=True)))
    parts = values.sort(names).partition_by(names) if by else [values]
    if values.height:
        firsts = pl.concat(part.select(names).head(1) for part in parts)
        yield from zip(keys_of(firsts, len(parts)), parts, strict=True)
    if values.height and by:
        yield (), values


def _totals(values: pl.DataFrame) -> pl.DataFrame:
    return values.drop_nulls(VALUE).group_by(VALUE).agg(pl.sum(COUNT).cast(pl.Int64)).sort(VALUE)


@dataclass(frozen=True)
class Bins:
    """Those of one group. The last is for nulls."""

    own: Array | Categories

    @classmethod
    def fitting(cls, values: pl.DataFrame) -> Bins:
        distinct, counts = _totals(values)
        if distinct.dtype == pl.Float64:
            return cls(edges_of(distinct.to_numpy(), counts.to_numpy()))
        return cls(Categories.of(distinct.to_list(), counts.to_numpy()))

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Bins:
        rare = stored["rare"]
        return cls(Categories(stored["bins"], **rare) if rare else np.array(stored["bins"], float))

    def stored(self) -> dict[str, Any]:
        if not isinstance(self.own, Categories):
            return {"bins": self.own.tolist(), "rare": None}
        rare = asdict(self.own)
        return {"bins": rare.pop("common"), "rare": rare}

    @property
    def nulls(self) -> int:
        return (self.own.new if isinstance(self.own, Categories) else len(self.own)) + 1

    def indices(self, values: pl.DataFrame, is_lone: pl.Expr | None = None) -> Array:
        """The bin of each row. In a baseline, `is_lone` says which of its values count as new."""
        if not isinstance(self.own, Categories):
            return bin_among(self.own, values[VALUE], self.nulls)
        text = values.with_columns(pl.col(VALUE).cast(pl.String))
        lone = (pl.len() < 0 if is_lone is None else is_lone).alias("lone")
        names, lone_ones = text.drop_nulls(VALUE).group_by(VALUE).agg(lone)
        bins = self.own.bin_of(names.to_list(), None if is_lone is None else lone_ones.to_numpy())
        found = text[VALUE].replace_strict(
            names, pl.Series(bins), default=self.nulls, return_dtype=pl.Int64
        )
        return found.to_numpy()

    def counts(self, values: pl.DataFrame, indices: Array) -> tuple[list[Window], Array]:
        """The windows, and the counts by window and bin."""
        windows: list[Window] = [None]
        cells, count = indices, self.nulls + 1
        if WINDOW in values:
            numbers = values[WINDOW].to_physical()
            windows = numbers.unique().sort().to_list()
            cells = np.searchsorted(np.array(windows), numbers.to_numpy()) * count + indices
        counts = np.bincount(cells, values[COUNT].to_numpy(), len(windows) * count)
        return windows, counts.reshape(-1, count)

    def name_of(self, index: int, commonest: str | None) -> str:
        if index == self.nulls:
            return "nulls"
        if not isinstance(self.own, Categories):
            return f"values {bin_name(self.own.tolist(), index, '{:.5g}'.format)}"
        if index < len(self.own.common):
            return quote(self.own.common[index])
        kind = "new" if index == self.own.new else "rare"
        return f"{kind} values" + ("" if commonest is None else f" such as {quote(commonest)}")

    def snapped(self, counts: Array, precision: str) -> tuple[Bins, Array]:
        """For values less exact than the baseline's were; with its counts in those bins."""
        if isinstance(self.own, Categories):
            return self, counts
        is_below_one = np.r_[np.nextafter(self.own[:-1], np.inf) == self.own[1:], False][
            : len(self.own)
        ]
        edges = _rounded(pl.Series(self.own), precision).to_numpy()
        edges = np.maximum.accumulate(np.where(is_below_one, np.nextafter(edges, -np.inf), edges))
        distinct = np.unique(edges)
        moved = np.r_[np.searchsorted(distinct, edges), len(distinct), len(distinct) + 1]
        return Bins(distinct), np.eye(len(distinct) + 2)[moved].T @ counts


_ONCE = pl.sum(COUNT) == 1


def _days(batch: Batch, column: str, groups: Sequence[Mapping[str, Any]]) -> list[Any]:
    """For each group whose days differ by more than their rows explain: the counts of each day."""
    numbers, sums, counts = {tuple(g["group"]): i for i, g in enumerate(groups)}, {}, {}
    for time in (name for name, days in batch.days().items() if days >= FEW_DAYS):
        candidate, parts = Candidate(Column(time, time, pl.Date(), pl.col(time)), is_time=True), []
        for key, values in by_group(batch.spec.by, batch.values(column, time), column):
            i, bins = numbers[key], Bins.of(groups[numbers[key]])
            days, counts[candidate, i] = bins.counts(values, bins.indices(values, _ONCE))
            own = stability.sums_of_counts(counts[candidate, i].T, np.array(days))
            parts.append(own.with_columns(**{WHOLE: i, TESTED: i}))
        sums[candidate] = pl.concat(parts)
    units = (choice.unit for choice in chosen(sums, len(groups)))
    return [
        {"unit": unit.column.name, "counts": counts[unit, i].astype(int).tolist()} if unit else None
        for i, unit in enumerate(units)
    ]


def _against_days(by_day: Array, old: Array, counts: Array, days: int | None) -> Array:
    """The p-value of some counts, from so many days, given how the baseline's days vary."""
    others = days or max(counts.sum() / by_day.sum(0).mean(), 1)
    covariances = stability.against_days(by_day, counts.sum(), others)
    effects = np.array([stability.design_effects(old[0], counts[0], covariances)]).T
    return stability.p_values(old, counts, stability.DesignEffects(*effects))


def _of_group(
    values: pl.DataFrame, skip_below: int, starts: Mapping[Window, int]
) -> tuple[dict[str, Any], list[Window]]:
    """What a baseline keeps of one group, and the windows behind its series."""
    bins = Bins.fitting(values)
    windows, counts = bins.counts(values, bins.indices(values, _ONCE))
    total, n = counts.sum(0), counts.sum(1)
    group = {**bins.stored(), "counts": total.astype(int).tolist(), "windows": None, "days": None}
    if WINDOW not in values:
        return group, []
    # Each window is set against the others, to which a value that only it has is new.
    own = bins.counts(values, bins.indices(values, pl.n_unique(WINDOW) == 1))[1]
    kept = (n >= skip_below) & (n < n.sum())
    psi = stability.psi(total - counts[kept], own[kept])
    group["windows"] = {"estimate": psi.tolist(), "n": n[kept].astype(int).tolist()}
    windows = [windows[index] for index in np.flatnonzero(kept)]
    group["windows"]["start"] = [starts[window] for window in windows]
    return group, windows


def _need_unblurred(batch: Batch, column: str) -> None:
    if batch.is_blurred(column):
        raise InputError(
            f"Column {quote(column)}, given as drift, varies mostly past its first {DIGITS} "
            "digits, which are all that a summary or its baseline keeps. Subtract its usual value "
            "first, or use the rows for both the baseline and the gate."
        )


@np.errstate(all="ignore")
def recorded(
    batch: Batch, column: str, skip_below: int, starts: Mapping[Window, int]
) -> tuple[dict[str, Any], set[Window]]:
    """What a baseline keeps of a column, and the bad windows that it leaves out of some group."""
    groups, bad, every, precision = (
        [],
        set[Window](),
        list(by_group(batch.spec.by, batch.values(column), column)),
        batch.precision(column),
    )
    if precision == "digits":
        _need_unblurred(batch, column)
    for key, values in every:
        group, windows = _of_group(values, skip_below, starts)
        outliers = DriftHistory.of(group).outliers if len(windows) > FEWEST_WINDOWS else []
        if own := [windows[index] for index in outliers]:
            sound = values.filter(~pl.col(WINDOW).to_physical().is_in(own))
            group, windows = _of_group(sound, skip_below, starts)
        groups.append({"group": list(key), **group})
        bad.update(own)
    if not batch.spec.clock:
        for group, days in zip(groups, _days(batch, column, groups), strict=True):
            group["days"] = days
    spread = 0.0
    for _, values in every[:-1]:
        bins, whole = Bins.of(groups[-1]), np.array([groups[-1]["counts"]], float)
        own_counts = bins.counts(values, bins.indices(values))[1].sum(0, keepdims=True)
        if own_counts.sum() >= max(_LARGE, skip_below):
            spread = max(spread, float(stability.psi(whole, own_counts)[0]))
    is_ordered = bool(every) and every[0][1][VALUE].dtype == pl.Float64
    record = {"column": column, "ordered": is_ordered, "precision": precision, "spread": spread}
    return record | {"groups": groups}, bad


def need_same_kind(values: pl.Series, record: Mapping[str, Any], key: str) -> None:
    if (values.dtype == pl.Float64) != record["ordered"] and values.count():
        kinds = ("text", "numbers")
        raise InputError(
            f"Column {quote(record['column'])}, given as {key}, held {kinds[record['ordered']]} in "
            f"the baseline, and holds {kinds[not record['ordered']]} now. "
            + either("Cast it to match.", "If it holds codes, pass --text with its name.")
        )


def _commonest(values: pl.DataFrame, indices: Array) -> dict[tuple[Window, int], str]:
    """By window and bin, where the values are text."""
    if values[VALUE].dtype != pl.String:
        return {}
    window = pl.col(WINDOW).to_physical() if WINDOW in values else pl.lit(None)
    table = values.with_columns(window=window, bin=pl.Series(indices)).sort(COUNT, VALUE)
    last = table.group_by("window", "bin").agg(pl.last(VALUE))
    return {(window, index): value for window, index, value in last.iter_rows()}


@np.errstate(all="ignore")
def against(
    batch: Batch, record: Mapping[str, Any], stored: Mapping[Key, Mapping[str, Any]]
) -> dict[tuple[Window, Key], Drifted]:
    """A group that is not among the `stored` is set against all of those together."""
    column, found = record["column"], {}
    precision = min(record["precision"], batch.precision(column), key=PRECISIONS.index)
    if precision == "digits":
        _need_unblurred(batch, column)
    for key, values in by_group(batch.spec.by, batch.values(column), column, precision):
        need_same_kind(values[VALUE], record, "drift")
        group = stored.get(key) or stored[()]
        by_day = group["days"] if batch.spec.design.names_no_unit else None
        # The first column has all the baseline's counts, and any others those of each day.
        before = np.array([group["counts"], *(by_day["counts"] if by_day else ())], float).T
        bins = Bins.of(group)
        if precision != record["precision"]:
            bins, before = bins.snapped(before, precision)
        indices = bins.indices(values)
        (windows, counts), commonest = bins.counts(values, indices), _commonest(values, indices)
        old = np.broadcast_to(before[:, 0], counts.shape)
        tested = old / (bins.own.design_effect if isinstance(bins.own, Categories) else 1)
        parts, p_values = stability.psi_by_bin(old, counts), stability.p_values(tested, counts)
        if by_day:
            p_values = _against_days(
                before[:, 1:], tested, counts, batch.days().get(by_day["unit"])
            )
        for row, window in enumerate(windows):
            index, n = int(parts[row].argmax()), int(counts[row].sum())
            shares = f"{old[0, index] / old[0].sum():.0%} to {counts[row, index] / n:.0%}"
            most = f"{bins.name_of(index, commonest.get((window, index)))} went from {shares}"
            found[window, key] = Drifted(float(parts[row].sum()), float(p_values[row]), n, most)
    return found
