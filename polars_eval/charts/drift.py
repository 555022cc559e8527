"""Each column's bins, then and now."""

from __future__ import annotations

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from polars_eval.analyses.drift import BinnedColumns, DriftComparison
from polars_eval.charts import style
from polars_eval.charts.layout import assemble, in_words, need_room, unchecked
from polars_eval.charts.style import Chart
from polars_eval.core.bins import BINS, Categories, bin_name
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import figure
from polars_eval.core.types import Columns, Flags, Frame, Guard
from polars_eval.inference.study import need_level
from polars_eval.scoring.guards import Policy

_BARS = 16
_SIDES = alt.Scale(domain=["reference", "now"], range=[style.GREY, style.PALETTE[0]])


def _bars(found: BinnedColumns, column: Column, group: int) -> pl.DataFrame:
    binned, dtype = found.binned[column], found.sides[0].schema[column.slot]
    bins, is_ordered = binned.bins[group], not isinstance(binned.bins[group], Categories)
    shares = np.array([binned.reference[group], binned.counts[group]])
    shares /= shares.sum(1, keepdims=True)

    def edge(value: float) -> str:
        if not dtype.is_temporal():
            return figure(value)
        return str(pl.Series([round(value)]).cast(dtype).item())

    if not is_ordered:
        rare = slice(len(bins.common), bins.new)
        shares[:, rare] = np.pad(
            shares[:, rare].sum(1, keepdims=True), ((0, 0), (0, bins.dealt - 1))
        )
    shown = np.flatnonzero(shares.any(0))
    if not is_ordered:
        shown = np.sort(shown[np.argsort(-shares.max(0)[shown], kind="stable")[:_BARS]])
    names = [
        "null"
        if i == shares.shape[1] - 1
        else bin_name(bins, i, edge)
        if is_ordered
        else bins.name_of(i)
        for i in shown.tolist()
    ]
    table = pl.DataFrame({"bin": names, "reference": shares[0, shown], "now": shares[1, shown]})
    return table.unpivot(index="bin", variable_name="side", value_name="share")


@unchecked
def drift(
    frame: Frame,
    *,
    reference: Any,
    columns: Columns | None = None,
    by: Columns | None = None,
    bins: int = BINS,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
) -> Chart:
    """The share of rows in each bin, beside the reference's, with the largest drift first."""
    job = DriftComparison.of(frame, reference, columns, by, bins, design)
    source = job.periods.source
    found = BinnedColumns.of(job, source.collect(source.rows()))
    need_room(found.count * len(job.columns), 1)
    table = found.table(need_level(level), Policy.of(guard, allow)).with_columns(
        group=pl.Series(np.arange(found.count).repeat(len(job.columns)))
    )
    groups = found.groups.rename({key.slot: key.name for key in source.keys})
    names = groups.select(in_words(groups.columns)).to_series().to_list()
    panels = [", ".join(filter(None, (c.name, group))) for group in names for c in job.columns]
    table = table.with_columns(panel=pl.Series(panels, dtype=pl.String), series=pl.lit(""))

    def panel(own: pl.DataFrame) -> tuple[Any, list[str]]:
        row = own.row(0, named=True)
        column = next(each for each in job.columns if each.name == row["column"])
        bars = _bars(found, column, row["group"])
        chart = (
            alt.Chart(style.data(bars))
            .mark_bar()
            .encode(
                alt.Y("bin:N", title=None, sort=None),
                alt.X("share:Q", title="Share of rows", axis=alt.Axis(format="%", tickCount=4)),
                alt.YOffset("side:N", sort=None),
                alt.Color("side:N", scale=_SIDES, legend=None),
                tooltip=style.tips(side="Rows:", bin="Bin:", share="Share%"),
            )
        )
        verdict = {True: "drifted", False: "within noise", None: "untested"}[row["drifted"]]
        layers = alt.LayerChart(layer=[chart], width=200, height=9 * bars.height)
        return layers, [f"PSI {row['psi']:.2g}: {verdict}."]

    drawn = table.drop_nulls("psi").sort("psi", descending=True, maintain_order=True)
    return assemble(drawn, panel, "Drift", ["Grey is the reference, and blue is now."])
