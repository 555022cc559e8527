"""Divides groups into panels and series, and puts the panels together under one title."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec

import altair as alt
import polars as pl

from polars_eval.charts.style import Chart
from polars_eval.core.columns import name_of, named
from polars_eval.core.errors import InputError, counted, printable, quote, suggest
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Columns
from polars_eval.metrics.statistics.table import aggregate
from polars_eval.scoring.plan import is_wide

MOST_PANELS, MOST_SERIES = 60, 500
_NAMED = 8
#: SVG cannot hold control characters, and its renderer aborts on one.
_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]"
#: Altair puts a chart's text into a page's script as it is, and these would end or hide that.
_MARKUP = r"<((?i:/script)|!--)"
_UNSAFE = f"{_CONTROLS}|{_MARKUP}"
Arguments = ParamSpec("Arguments")


def _safe(text: str) -> str:
    """With control characters spelt out, and markup broken by a joiner that cannot be seen."""
    spelt = re.sub(_CONTROLS, lambda found: printable(found[0]), text)
    return re.sub(_MARKUP, "<\u2060\\1", spelt)


def _drawable(part: Any) -> Any:
    """The part of a chart, with all its text made safe."""
    if isinstance(part, str):
        return _safe(part) if re.search(_UNSAFE, part) else part
    if isinstance(part, pl.DataFrame):
        for text in part.select(pl.selectors.string(include_categorical=True), pl.selectors.enum()):
            if len(odd := (v := text.cast(pl.String)).filter(v.str.contains(_UNSAFE)).unique()):
                part = part.with_columns(v.replace(odd, [*map(_safe, odd)]))
    elif isinstance(part, list | tuple):
        return [*map(_drawable, part)]
    elif isinstance(part, dict):
        return {key: _drawable(value) for key, value in part.items()}
    elif isinstance(part, alt.SchemaBase):
        for key, value in part._kwds.items():  # noqa: SLF001
            if value is not alt.Undefined:
                part[key] = _drawable(value)
    return part


def unchecked(draw: Callable[Arguments, Chart]) -> Callable[Arguments, Chart]:
    """Altair checks each piece as it is made, which takes longer than scoring 10 million rows.

    It still checks the whole when the chart is shown or saved.
    """

    @wraps(draw)
    def quick(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Chart:
        with alt.utils.schemapi.debug_mode(False):
            chart: Chart = _drawable(draw(*args, **kwargs))
            return chart

    return quick


def _as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Duration):
        return pl.Series(map(str, values.to_list()), dtype=pl.String)
    return values.cast(pl.String)


def in_words(names: Sequence[str], *, bare: bool = False) -> pl.Expr:
    """A group as text. A model goes by its name alone, and with `bare` so does everything."""

    def part(name: str) -> pl.Expr:
        value = named(name).map_batches(_as_text, pl.String).fill_null("null")
        return value if bare or name == "model" else pl.lit(f"{name} ") + value

    return pl.concat_str(map(part, names), separator=", ") if names else pl.lit("")


def need_room(panels: int, lines: int) -> None:
    for count, limit, noun in [(panels, MOST_PANELS, "panel"), (lines, MOST_SERIES, "line")]:
        if count > limit:
            raise InputError(
                f"This chart would have {counted(count, noun)}, and takes at most {limit}. "
                "Use fewer columns in by and facet, or filter the groups."
            )


@dataclass(frozen=True)
class ChartLayout:
    #: What to compute by.
    by: list[Any]
    facets: list[str]
    #: What to call the series where there is no more than one.
    only: str
    #: Whether each group is a panel.
    split: bool = False

    @classmethod
    def of(
        cls,
        frame: Any,
        predicted: Any,
        by: Columns | None,
        facet: Columns | None,
        *,
        split: bool = False,
    ) -> ChartLayout:
        """Refuses more panels or lines than can be drawn, before anything is computed."""
        source = Source(frame)
        groups = {name_of(each, "by"): each for each in source.expand(by, "by")}
        facets = source.expand(facet, "facet")
        for each in facets:
            # A wide frame's models, and classes, become columns only in the result.
            if not (isinstance(each, str) and each in ("model", "class")) or each in source.schema:
                groups.setdefault(name_of(each, "facet"), each)
        only = predicted if isinstance(predicted, str) else "model"
        layout = cls(list(groups.values()), [name_of(f, "facet") for f in facets], only, split)
        layout.need_room(
            frame, len(source.expand(predicted, "predicted")) if is_wide(predicted) else 1
        )
        return layout

    def need_room(self, frame: Any, models: int) -> None:
        source = Source(frame, self.by)
        panel = [key.slot for key in source.keys if self.split or key.name in self.facets]
        lines = pl.DataFrame({"lines": [1]})
        if source.keys:
            lines = aggregate(source.rows().unique(), panel, [pl.len().alias("lines")]).collect()
        panels, most = lines.height, lines.select(pl.max("lines")).item() or 0
        if self.split or ("model" in self.facets and models > 1):
            need_room(panels * models, most)
        else:
            need_room(panels, most * models)

    def label(self, table: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
        """`table` with `panel` and `series` for its `keys`."""
        for name in self.facets:
            if name not in keys:
                raise InputError(
                    f"There is no column {quote(name)}, given as facet. {suggest(name, keys)}"
                )
        facets = list(keys) if self.split else self.facets
        rest = [name for name in keys if name not in facets]
        series = in_words(rest, bare=len(rest) == 1) if rest else pl.lit(self.only)
        if not rest and "model" in keys:
            series = in_words(["model"])
        others = (named(name) for name in table.columns if name not in keys)
        return table.select(*others, panel=in_words(facets), series=series)


def undrawn(groups: pl.DataFrame, value: str) -> list[str]:
    """A note that names the labelled groups whose `value` is null, and their flags."""
    null = groups.filter(pl.col(value).is_null()).select("panel", "series", "flags")
    names = [
        f"{', '.join(dict.fromkeys(filter(None, (panel, series))))} ({', '.join(flags)})"
        for panel, series, flags in null.unique(maintain_order=True).rows()
    ]
    more = f"; and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return [f"Not drawn: {'; '.join(names[:_NAMED])}{more}."] if names else []


def _lines(notes: Sequence[str]) -> list[str]:
    wrap = textwrap.TextWrapper(78, break_long_words=False, break_on_hyphens=False).wrap
    return [line for note in notes for line in wrap(printable(note))]


def assemble(
    table: pl.DataFrame,
    draw: Callable[[pl.DataFrame], tuple[Any, Sequence[str]]],
    title: str,
    notes: Sequence[str],
    *,
    columns: int = 3,
    shared: str = "",
) -> Chart:
    """A chart of each `panel` of `table`. `draw` gives it, and lines to put under its name.

    `shared` has the letters of the axes that all panels share.
    """
    parts = table.partition_by("panel")
    need_room(len(parts), max((part["series"].n_unique() for part in parts), default=0))
    if not parts:
        empty = alt.Chart(pl.DataFrame({"text": ["Nothing to draw"]})).mark_text(color="gray")
        panels: list[tuple[Any, Sequence[str]]] = [(alt.layer(empty.encode(text="text:N")), [])]
    else:
        panels = [draw(part) for part in parts]
    names = [part["panel"][0] for part in parts] or [""]
    if names == [""]:
        chart, notes = panels[0][0], [*panels[0][1], *notes]
    else:
        for name, (panel, lines) in zip(names, panels, strict=True):
            text = printable(name)
            panel.title = alt.Title(
                text, subtitle=_lines(lines), anchor="start", fontSize=12, frame="group"
            )
        chart = alt.ConcatChart(concat=[panel for panel, _ in panels], columns=columns)
        scales = dict.fromkeys(["color", "fill", "size", "strokeDash"], "independent")
        scales |= dict.fromkeys(shared, "shared")
        chart.resolve = alt.Resolve(scale=scales)
    chart.title = alt.Title(printable(title), subtitle=_lines(notes), anchor="start", offset=10)
    result: Chart = chart
    return result


def keys_of(table: pl.DataFrame, first: str) -> list[str]:
    """The group columns of a result, which come before the column `first`."""
    return table.columns[: table.columns.index(first)]


def eager(table: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    return table.collect() if isinstance(table, pl.LazyFrame) else table


def names_of(columns: Columns | None, role: str) -> list[str]:
    return [name_of(each, role) for each in as_list(columns)]
