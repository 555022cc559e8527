"""What all charts share: colours, data, and the marks that are not data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import altair as alt
import polars as pl

Chart: TypeAlias = alt.LayerChart | alt.ConcatChart | alt.HConcatChart
#: From the colour-blind-safe sets of Okabe and Ito, and of Paul Tol, without the palest.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#882255", "#332288")
GREY, INK = "#B0B0B0", "#777777"
RATE = alt.Scale(domain=[0, 1])
_ROW_LIMIT = 5000
_INITIALS = r"\b(auc|ccc|ks|mae|[sw]?mape|mase|mcc|r?ms[ls]?e|ndcg|npv|roc)\b"
#: The place in the palette that each name has had, so that it keeps it in a chart of fewer models.
_PLACES: dict[str, int] = {}


def _palette() -> Sequence[str]:
    theme = alt.theme.get()
    own = (theme() if theme else {}).get("config", {}).get("range", {}).get("category")
    return own if isinstance(own, list) and own else PALETTE


def colours(names: Sequence[str]) -> dict[str, str]:
    """A colour for as many of the first names as the palette has."""
    palette = _palette()
    shown = set(names[: len(palette)])
    taken: dict[int, str] = {}
    # With more names than colours two can meet. The older keeps its place, and so do all others.
    for name, index in _PLACES.items():
        if name in shown:
            taken.setdefault(index % len(palette), name)
    for name in sorted(shown - set(taken.values())):
        index = len(_PLACES) % len(palette)
        while index in taken:
            index = (index + 1) % len(palette)
        taken[index], _PLACES[name] = name, index
    return {name: palette[index] for index, name in taken.items()}


def coloured(
    table: pl.DataFrame, labels: Mapping[str, str], title: str | None = None, *, legend: bool = True
) -> tuple[pl.DataFrame, alt.Color]:
    """`table` with a `legend` for each `series`, and their colours. `labels` has the best first.

    Series beyond the palette share one grey entry, and are drawn under the rest.
    """
    own = colours(list(labels))
    entries = {labels[name]: own[name] for name in labels if name in own}
    others = f"{len(labels) - len(own)} more"
    entries |= {others: GREY} if len(labels) > len(own) else {}
    shown = {name: labels[name] if name in own else others for name in labels}
    ranks = {name: -i for i, name in enumerate(labels)}
    table = table.with_columns(legend=pl.col("series").replace(shown))
    table = table.sort(pl.col("series").replace_strict(ranks, default=0), maintain_order=True)
    scale = alt.Scale(domain=list(entries), range=list(entries.values()))
    key = alt.Legend(title=title, labelLimit=280, symbolOpacity=1) if legend else None
    return table, alt.Color("legend:N", scale=scale, legend=key)


def data(table: pl.DataFrame, *, exact: bool = False) -> Any:
    """Rounded for a small spec, and inline where that gets it past Altair's row limit."""
    floats = pl.col(pl.Float64)
    table = table.with_columns(
        pl.when(floats.is_finite()).then(floats if exact else floats.round_sig_figs(6))
    )
    return table if table.height <= _ROW_LIMIT else {"values": table.to_dicts()}


def guide(x: Sequence[float], y: Sequence[float], axes: tuple[alt.X, alt.Y]) -> alt.Chart:
    """A dashed line to judge the data by."""
    fields = [axis.shorthand.removesuffix(":Q") for axis in axes]
    ends = pl.DataFrame([x, y], dict.fromkeys(fields, pl.Float64), orient="col")
    line: alt.Chart = alt.Chart(ends).mark_line(color=INK, strokeDash=[4, 4], strokeWidth=1)
    return line.encode(*axes)


def cutoff_rule(cutoff: float, x: alt.X) -> alt.Chart:
    """Marks the user's own."""
    spot = alt.Chart(pl.DataFrame({"cutoff": [float(cutoff)]}))
    rule: alt.Chart = spot.mark_rule(color="#B3261E", strokeDash=[5, 3], strokeWidth=1.5)
    return rule.encode(x)


def tips(**titles: str) -> list[alt.Tooltip]:
    """By field. A title that ends in % gets a percentage, and one that ends in : gets text."""
    return [
        alt.Tooltip(f"{field}:N", title=title[:-1])
        if title.endswith(":")
        else alt.Tooltip(
            f"{field}:Q", title=title.rstrip("%"), format=".1%" if "%" in title else ",.4~r"
        )
        for field, title in titles.items()
    ]


def plain(metric: str) -> str:
    """A metric's name for an axis."""
    words = re.sub(_INITIALS, lambda found: found[0].upper(), metric.replace("_", " "))
    return words[:1].upper() + words[1:]
