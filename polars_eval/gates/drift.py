"""The counts behind a gate on drift: in a baseline, and against one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.core.errors import InputError, quote
from polars_eval.gates.batch import COUNT, VALUE, Batch
from polars_eval.gates.keys import Key, as_text, keys_of
from polars_eval.gates.windows import WINDOW, Window
from polars_eval.inference.units import Array

#: A category with fewer rows in the baseline has no bin of its own.
_FEWEST = 10


@dataclass(frozen=True)
class Drifted:
    """One column in one window and group."""

    psi: float
    p_value: float
    n: int
    #: The bin that adds most to `psi`, with its share then and now.
    most: str


def _groups(batch: Batch, column: str) -> Iterator[tuple[Key, pl.DataFrame]]:
    """Each group's values, and under the key () those of all together."""
    values, by = batch.values(column), list(batch.spec.by)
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
        return stability.edges_of(totals[VALUE].to_numpy(), counts).tolist()  # type: ignore[no-any-return]
    least = max(_FEWEST, counts.sum() / stability.MOST_CATEGORIES)
    return totals[VALUE].filter(counts >= least).to_list()


def _counts(values: pl.DataFrame, bins: Sequence[Any]) -> tuple[list[Window], Array]:
    """By window and bin. The last two are for what lies past all `bins`, and for nulls."""
    own = values[VALUE]
    if own.dtype == pl.Float64 and own.count():
        places = np.searchsorted(bins, own.to_numpy())
    else:
        known = {name: place for place, name in enumerate(bins)}
        places = np.array([known.get(name, len(bins)) for name in own], int)
    places[own.is_null().to_numpy()] = len(bins) + 1
    windows: list[Window] = [None]
    rows = np.zeros(len(own), int)
    if WINDOW in values:
        distinct, rows = np.unique(values[WINDOW].to_physical().to_numpy(), return_inverse=True)
        windows = distinct.tolist()
    counts = np.zeros((len(windows), len(bins) + 2))
    np.add.at(counts, (rows, places), values[COUNT].to_numpy())
    return windows, counts


@np.errstate(all="ignore")
def recorded(batch: Batch, column: str, skip_below: int) -> dict[str, Any]:
    """What a baseline keeps of a column."""
    groups, is_ordered = [], False
    for key, values in _groups(batch, column):
        bins, is_ordered = _bins_of(values), values[VALUE].dtype == pl.Float64
        counts = _counts(values, bins)[1]
        total, n = counts.sum(0), counts.sum(1)
        kept = (n >= skip_below) & (n < n.sum())
        psi = stability.psi(total - counts[kept], counts[kept])
        series = {"estimate": psi.tolist(), "n": n[kept].astype(int).tolist()}
        group = {"group": list(key), "bins": bins, "counts": total.astype(int).tolist()}
        groups.append({**group, "windows": series if batch.spec.clock else None})
    return {"column": column, "ordered": is_ordered, "groups": groups}


def _bin_name(bins: Sequence[Any], place: int, *, is_ordered: bool) -> str:
    if place > len(bins):
        return "nulls"
    if is_ordered:
        return f"values {stability.bin_name(bins, place, '{:.5g}'.format)}"
    return quote(bins[place]) if place < len(bins) else "other values"


@np.errstate(all="ignore")
def against(batch: Batch, record: Mapping[str, Any]) -> dict[tuple[Window, Key], Drifted]:
    """For the groups that the baseline has."""
    stored, found = {tuple(group["group"]): group for group in record["groups"]}, {}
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
        bins = stored[key]["bins"]
        windows, counts = _counts(values, bins)
        old = np.broadcast_to(np.array(stored[key]["counts"], float), counts.shape)
        parts, p_values = stability.psi_by_bin(old, counts), stability.p_values(old, counts)
        for row, window in enumerate(windows):
            place, n = int(parts[row].argmax()), int(counts[row].sum())
            shares = f"{old[0, place] / old[0].sum():.0%} to {counts[row, place] / n:.0%}"
            most = f"{_bin_name(bins, place, is_ordered=record['ordered'])} went from {shares}"
            found[window, key] = Drifted(float(parts[row].sum()), float(p_values[row]), n, most)
    return found
