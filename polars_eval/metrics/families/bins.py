"""The bin of each row's prediction, numbered from 0."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, is_number, need_choice, need_count, quote
from polars_eval.metrics.formulas.rules import advice

MOST_BINS = 200
#: Bins are crowded where one holds over this share of the weight. Each is then cut into parts.
CROWDED, PARTS = 0.75, 8
Bins: TypeAlias = int | Sequence[float]
Binning: TypeAlias = Literal["auto", "uniform", "quantile", "isotonic"]


def _inner_edges(bins: Any) -> list[float]:
    edges = list(bins)
    is_rising = all(map(is_number, edges)) and all(a < b for a, b in pairwise(edges))
    if not (is_rising and 0 < len(edges) < MOST_BINS and edges[0] >= 0 and edges[-1] <= 1):
        raise InputError(
            f"As a list, bins holds up to {MOST_BINS - 1} rising edges from 0 to 1, such as "
            f"[0, 0.02, 0.1, 1], not {quote(edges[:12])}."
        )
    return [float(edge) for edge in edges if 0 < edge < 1]


def _are_edges(bins: Any) -> bool:
    return isinstance(bins, Iterable) and not isinstance(bins, str)


def bin_count(bins: Bins, binning: Binning) -> int:
    need_choice("binning", binning, ["auto", "uniform", "quantile", "isotonic"])
    if not _are_edges(bins):
        return need_count("bins", bins, 1, MOST_BINS)
    if binning not in ("auto", "uniform"):
        raise InputError(f"bins is a list of edges, which binning={quote(binning)} would choose.")
    return len(_inner_edges(bins)) + 1


def fixed_bin(score: Column, bins: Bins) -> pl.Expr:
    """Among right-closed bins of probabilities: so many equal ones, or those between edges."""
    predicted = score.number
    if _are_edges(bins):
        above = (predicted > score.narrow(edge) for edge in _inner_edges(bins))
        return pl.sum_horizontal(predicted * 0, *above)
    # Dividing two columns rounds as Python does, so that 0.3 meets its edge exactly.
    count = bin_count(bins, "uniform")
    nearest = (predicted * count).round()
    edge = score.narrow(nearest / (nearest * 0 + count))
    return (nearest - (predicted <= edge).cast(pl.Float64)).clip(0, count - 1)


def quantile_bin(values: pl.Expr, weight: pl.Expr | None, count: int) -> pl.Expr:
    """Within one group, among bins of equal weight. Equal values go where their middle lies."""
    before, upto, total = values.rank("min") - 1, values.rank("max"), values.count()
    if weight is not None:
        ordered = weight.sort_by(values, nulls_last=True).fill_null(0)
        sums = ordered.cum_sum()
        before, upto, total = (sums - ordered).gather(before), sums.gather(upto - 1), ordered.sum()
    middle = (before.cast(pl.Float64) + upto.cast(pl.Float64)) * count / (2 * total)
    return middle.floor().clip(0, count - 1)


def is_refined(bins: Bins, binning: Binning) -> bool:
    """Whether crowded bins give way to finer ones. Edges and many bins were chosen with care."""
    return (
        binning == "auto"
        and not _are_edges(bins)
        and 3 <= bin_count(bins, binning) <= MOST_BINS // PARTS
    )


def finer_bin(score: Column, count: int) -> pl.Expr:
    """Among the parts of so many equal bins. In the first and last, they halve toward 0 and 1."""
    stretched = score.number * count
    halvings = (-pl.min_horizontal(stretched, count - stretched).log(2)).floor()
    part = (
        pl.when(stretched <= 1)
        .then(PARTS - 1 - halvings)
        .when(stretched > count - 1)
        .then(halvings)
        .otherwise(((stretched * PARTS).ceil() - 1) % PARTS)
    )
    return fixed_bin(score, count) * PARTS + part.clip(0, PARTS - 1)


def is_crowded(x: Any) -> pl.Expr:
    bins = x.options["bins"]
    ones = pl.when(x.predicted.is_not_null()).then(1.0)
    sizes = x.binned_sums(ones, fixed_bin(x.score, bins), bin_count(bins, "uniform"), "cases")
    share: pl.Expr = sizes.list.max() / sizes.list.sum()
    return share.fill_nan(0) > CROWDED


def _stays_crowded(x: Any) -> pl.Expr | None:
    bins, binning = x.options["bins"], x.options["binning"]
    if (
        binning not in ("auto", "uniform")
        or is_refined(bins, binning)
        or bin_count(bins, binning) < 3
    ):
        return None
    return is_crowded(x) & (x.n >= 100)  # type: ignore[no-any-return]


CROWDED_BIN = advice(
    "crowded_bin",
    _stays_crowded,
    column="predicted",
    cause="puts over three quarters of {rows} in one bin, where errors cancel unseen",
    fix='Leave bins and binning out, pass binning="quantile", or give finer edges.',
)
