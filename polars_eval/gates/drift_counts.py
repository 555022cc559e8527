"""The counts behind a gate on drift: in a baseline, and against one."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.core.bins import MOST_CATEGORIES, bin_among, bin_name, edges_of
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, quote
from polars_eval.core.flags import FEW_DAYS
from polars_eval.gates.batch import COUNT, VALUE, Batch
from polars_eval.gates.keys import Key, as_text, keys_of
from polars_eval.gates.windows import WINDOW, Window
from polars_eval.inference.dependence import TESTED, WHOLE, chosen
from polars_eval.inference.design import Candidate
from polars_eval.inference.units import Array

#: A category with fewer rows in the baseline has no bin of its own.
_FEWEST = 10
#: Rare categories are dealt into this many bins. In one, a collapse to one value would not show.
_OTHERS = 10


@dataclass(frozen=True)
class Drifted:
    """One column in one window and group."""

    psi: float
    p_value: float
    n: int
    #: The bin that adds most to `psi`, with its share then and now.
    most: str


def _groups(
    batch: Batch, column: str, time: str | None = None
) -> Iterator[tuple[Key, pl.DataFrame]]:
    """Each group's values, and under the key () those of all together."""
    values, by = batch.values(column, time), list(batch.spec.by)
    if values[VALUE].dtype != pl.Float64:
        values = values.with_columns(as_text(values[VALUE].alias(column)).alias(VALUE))
    names = [f"key{i}" for i in range(len(by))]
    values = values.rename(dict(zip(by, names, strict=True)))
    parts = values.partition_by(names) if by else [values]
    if values.height:
        firsts = pl.concat(part.select(names).head(1) for part in parts)
        yield from zip(keys_of(firsts, len(parts)), parts, strict=True)
    if values.height and by:
        yield (), values


def _bins_of(values: pl.DataFrame) -> list[Any]:
    totals = values.drop_nulls(VALUE).group_by(VALUE).agg(pl.sum(COUNT).cast(pl.Int64)).sort(VALUE)
    counts = totals[COUNT].to_numpy()
    if totals[VALUE].dtype == pl.Float64:
        return edges_of(totals[VALUE].to_numpy(), counts).tolist()  # type: ignore[no-any-return]
    least = max(_FEWEST, counts.sum() / MOST_CATEGORIES)
    return totals[VALUE].filter(counts >= least).to_list()


def _bin_indices(values: pl.Series, bins: Sequence[Any], *, is_ordered: bool) -> tuple[Array, int]:
    """Each value's bin, and the number of bins. The last is for nulls."""
    if is_ordered:
        return bin_among(bins, values, len(bins) + 1), len(bins) + 2
    known = {name: index for index, name in enumerate(bins)}
    dealt = (len(bins) + zlib.crc32(str(name).encode()) % _OTHERS for name in values)
    indices, count = np.array([*map(known.get, values, dealt)], int), len(bins) + _OTHERS + 1
    indices[values.is_null().to_numpy()] = count - 1
    return indices, count


def _counts(values: pl.DataFrame, indices: Array, bins: int) -> tuple[list[Window], Array, Array]:
    """The windows; the counts by window and bin; and there, the row of the commonest value."""
    windows: list[Window] = [None]
    rows = np.zeros(len(indices), int)
    if WINDOW in values:
        distinct, rows = np.unique(values[WINDOW].to_physical().to_numpy(), return_inverse=True)
        windows = distinct.tolist()
    counts, commonest = np.zeros((len(windows), bins)), np.full((len(windows), bins), -1)
    np.add.at(counts, (rows, indices), values[COUNT].to_numpy())
    if values[VALUE].dtype == pl.String:
        order = values.select(pl.arg_sort_by(COUNT, VALUE)).to_series().to_numpy()
        commonest[rows[order], indices[order]] = order
    return windows, counts, commonest


def _days(
    batch: Batch, column: str, groups: Sequence[Mapping[str, Any]], *, is_ordered: bool
) -> list[dict[str, Any] | None]:
    """For each group whose days differ by more than their rows explain: the counts of each day."""
    numbers, sums, counts = {tuple(g["group"]): i for i, g in enumerate(groups)}, {}, {}
    for time in (name for name, days in batch.days().items() if days >= FEW_DAYS):
        candidate, parts = Candidate(Column(time, time, pl.Date(), pl.col(time)), is_time=True), []
        for key, values in _groups(batch, column, time):
            i = numbers[key]
            indices = _bin_indices(values[VALUE], groups[i]["bins"], is_ordered=is_ordered)
            days, counts[candidate, i], _ = _counts(values, *indices)
            own = stability.sums_of_counts(counts[candidate, i].T, np.array(days))
            parts.append(own.with_columns(**{WHOLE: i, TESTED: i}))
        sums[candidate] = pl.concat(parts)
    units = (choice.unit for choice in chosen(sums, len(groups)))
    return [
        {"unit": unit.column.name, "counts": counts[unit, i].astype(int).tolist()} if unit else None
        for i, unit in enumerate(units)
    ]


def _against_days(stored: Mapping[str, Any], counts: Array, days: int | None) -> Array:
    """The p-value of some counts, from so many days, given how the baseline's days vary."""
    by_day, old = np.array(stored["days"]["counts"], float).T, np.array([stored["counts"]], float)
    others = days or max(counts.sum() / by_day.sum(0).mean(), 1)
    covariances = stability.against_days(by_day, counts.sum(), others)
    effects = np.array([stability.design_effects(old[0], counts[0], covariances)]).T
    return stability.p_values(old, counts, stability.DesignEffects(*effects))


@np.errstate(all="ignore")
def recorded(
    batch: Batch, column: str, skip_below: int
) -> tuple[dict[str, Any], dict[Key, list[Window]]]:
    """What a baseline keeps of a column, and the windows behind each group's figures."""
    groups, used, is_ordered = [], {}, False
    for key, values in _groups(batch, column):
        bins, is_ordered = _bins_of(values), values[VALUE].dtype == pl.Float64
        windows, counts, _ = _counts(
            values, *_bin_indices(values[VALUE], bins, is_ordered=is_ordered)
        )
        total, n = counts.sum(0), counts.sum(1)
        kept = (n >= skip_below) & (n < n.sum())
        psi = stability.psi(total - counts[kept], counts[kept])
        series = {"estimate": psi.tolist(), "n": n[kept].astype(int).tolist()}
        group = {"group": list(key), "bins": bins, "counts": total.astype(int).tolist()}
        groups.append({**group, "windows": series if batch.spec.clock else None, "days": None})
        used[key] = [windows[index] for index in np.flatnonzero(kept)]
    if not batch.spec.clock:
        for group, days in zip(
            groups, _days(batch, column, groups, is_ordered=is_ordered), strict=True
        ):
            group["days"] = days
    return {"column": column, "ordered": is_ordered, "groups": groups}, used


def _bin_name(bins: Sequence[Any], index: int, commonest: str | None, *, is_ordered: bool) -> str:
    if index == len(bins) + (1 if is_ordered else _OTHERS):
        return "nulls"
    if is_ordered:
        return f"values {bin_name(bins, index, '{:.5g}'.format)}"
    if index < len(bins):
        return quote(bins[index])
    return "some rare values" if commonest is None else f"values such as {quote(commonest)}"


@np.errstate(all="ignore")
def against(batch: Batch, record: Mapping[str, Any]) -> dict[tuple[Window, Key], Drifted]:
    """For the groups that the baseline has."""
    stored, found = {tuple(group["group"]): group for group in record["groups"]}, {}
    days: dict[str, int] | None = None
    for key, values in _groups(batch, record["column"]):
        if key not in stored:
            continue
        if (values[VALUE].dtype == pl.Float64) != record["ordered"] and values[VALUE].count():
            kinds = ("text", "numbers")
            raise InputError(
                f"Column {quote(record['column'])}, given as drift, held "
                f"{kinds[record['ordered']]} in the baseline, and holds "
                f"{kinds[not record['ordered']]} now. Cast it to match."
            )
        bins, is_ordered = stored[key]["bins"], record["ordered"]
        indices = _bin_indices(values[VALUE], bins, is_ordered=is_ordered)
        windows, counts, commonest = _counts(values, *indices)
        old = np.broadcast_to(np.array(stored[key]["counts"], float), counts.shape)
        parts, p_values = stability.psi_by_bin(old, counts), stability.p_values(old, counts)
        if (by_day := stored[key]["days"]) and batch.spec.design.names_no_unit:
            days = batch.days() if days is None else days
            p_values = _against_days(stored[key], counts, days.get(by_day["unit"]))
        for row, window in enumerate(windows):
            index, n = int(parts[row].argmax()), int(counts[row].sum())
            shares = f"{old[0, index] / old[0].sum():.0%} to {counts[row, index] / n:.0%}"
            seen = values[VALUE][int(commonest[row, index])] if commonest[row, index] >= 0 else None
            most = f"{_bin_name(bins, index, seen, is_ordered=is_ordered)} went from {shares}"
            found[window, key] = Drifted(float(parts[row].sum()), float(p_values[row]), n, most)
    return found
