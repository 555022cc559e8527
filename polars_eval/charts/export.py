"""Charts as files that work offline, with users' text kept as text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
from markupsafe import Markup

from polars_eval.charts.style import Chart
from polars_eval.core.errors import InputError, need_extra, quote
from polars_eval.core.files import IntoPath, write_atomically, write_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("polars_eval.charts", "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
FORMATS = (".png", ".svg", ".html")


def converter() -> Any:
    return need_extra("vl_convert", "export", "Saving charts and reports")


@contextmanager
def own_settings() -> Iterator[None]:
    """Whatever the user has set for their own charts, ours hold their data and look the same."""
    with alt.data_transformers.enable("default", max_rows=None), alt.theme.enable("default"):
        yield


def page(template: str, charts: list[Chart], **values: Any) -> str:
    """Jinja's `tojson` writes `<` as an escape, so no label can end the script that holds it."""
    specs = [chart.to_dict() for chart in charts]
    vega = Markup(converter().javascript_bundle())
    return _TEMPLATES.get_template(template).render(specs=specs, vega=vega, **values)


def need_format(path: IntoPath) -> str:
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise InputError(
            f"Cannot tell the format of {quote(str(path))}. End it in {', '.join(FORMATS)}."
        )
    converter()
    return suffix


def save(chart: Chart, path: IntoPath) -> None:
    suffix = need_format(path)
    if suffix == ".html":
        write_text(path, page("page.html", [chart], title=chart.title.text))
    else:
        form: Any = {"format": suffix[1:], "scale_factor": 2 if suffix == ".png" else 1}
        write_atomically(path, lambda draft: chart.save(draft, **form))
