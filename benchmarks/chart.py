"""Draws docs/speed.png from the first table of docs/performance.md."""

import re
from pathlib import Path

import altair as alt
import polars as pl

DOCS = Path(__file__).parents[1] / "docs"
first = (DOCS / "performance.md").read_text().split("\n## ")[0]
found = re.findall(r"^\| (.+?) \| [\d,.]+ \| (.+?),? [\d,.]+ \| ([\d.]+)× \|$", first, re.M)
rows = pl.DataFrame(found, ["case", "beside", "speed"], orient="row").select(
    case=pl.format("{}, beside {}", "case", "beside"),
    speed=pl.col("speed").cast(pl.Float64),
    label=pl.format("{}×", "speed"),
    even=1.0,
)
scale = alt.Scale(type="log", domain=[0.03, 30], nice=False)
axis = alt.Axis(values=[0.1, 1, 10], title="Their time over ours", format="~g")
base = alt.Chart(rows).encode(
    y=alt.Y("case", sort=None, title=None, axis=alt.Axis(labelLimit=500, ticks=False))
)
colour = alt.when(alt.datum.speed > 1).then(alt.value("#0072b2")).otherwise(alt.value("#d55e00"))
bars = base.mark_bar().encode(x=alt.X("speed", scale=scale, axis=axis), x2="even", color=colour)
labels = base.transform_calculate(end="max(datum.speed, 1)").mark_text(align="left", dx=4)
(bars + labels.encode(x="end:Q", text="label")).properties(width=320).save(
    DOCS / "speed.png", ppi=120
)
