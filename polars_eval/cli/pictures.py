"""The commands that write a page or a picture: report and plot."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click

import polars_eval as pe
from polars_eval.cli import options
from polars_eval.cli.call import Call
from polars_eval.cli.inputs import with_task
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import quote
from polars_eval.core.files import need_apart, need_own_kind
from polars_eval.gates.loading import load_spec

CURVES = ("roc", "pr", "gains")
#: The charts of one metric, and the columns that each reads by default.
_OF_METRICS = {
    "compare": ["model", "id"],
    "folds": ["fold"],
    "overfit": ["split"],
    "segments": ["segment"],
}
CHARTS = (
    *CURVES,
    "calibration",
    "confusion",
    "cutoffs",
    *_OF_METRICS,
    "coverage",
    "decision_curve",
    "lift",
    "double_lift",
    "residuals",
    "actual_vs_predicted",
)


@options.command()
@options.together(options.predictions, options.pairing, options.output_file("The page, as HTML."))
@click.option("--title", help="The page's heading.")
@click.option("--notes", help="Your own text, for above the leaderboard.")
@options.together(options.features(), options.across())
@click.option("--spec", metavar="PATH", help="A gate file, whose result the page then shows.")
@click.option("--baseline", metavar="PATH", help="The baseline of those gates.")
@options.period
@options.files
def report(output: str, **given: Any) -> None:
    """One page that works offline: conclusion, leaderboard, findings and charts.

    \b
    Example:
      polars-eval report scores.csv --actual fraud --predicted score --fold fold -o report.html
    """
    call = Call.of(given)
    spec = call.keywords.get("spec")
    need_apart(
        output, [*call.files.every_name, *filter(None, (spec, call.keywords.get("baseline")))]
    )
    need_own_kind(output, b"html", "web page")
    frame, keywords = call.opened("model", "id", also=spec and load_spec(spec).roles)
    keywords = with_task(frame, call.actual, call.predicted, keywords)
    pe.on(frame).report(call.actual, call.predicted, path=output, **keywords)
    click.echo(f"Wrote {quote(output)}.")


@options.command()
@click.argument("chart", type=click.Choice(CHARTS), metavar="CHART")
@options.together(
    options.predictions,
    options.output_file("The chart, ending in .png, .svg or .html."),
    options.column("--facet", "A panel for each value.", multiple=True),
    options.column("--segment", "For the chart segments.", multiple=True),
    options.column("--split", "For the chart overfit."),
    options.pairing,
    options.streaming,
    options.files,
)
def plot(chart: str, output: str, **given: Any) -> None:
    """Saves one chart.

    CHART is one of roc, pr, gains, calibration, confusion, cutoffs, compare, folds, overfit,
    segments, coverage, decision_curve, lift, double_lift, residuals and actual_vs_predicted.

    \b
    Example:
      polars-eval plot roc scores.csv --actual fraud --predicted score --by model -o roc.png
    """
    from polars_eval.charts import export

    export.need_format(output)
    call = Call.of(given)
    need_apart(output, call.files.every_name)
    keywords = dict(call.keywords)
    if chart != "compare" and call.files.model_per_file:
        keywords["model"] = "model"
    if chart != "compare" and "model" in keywords:
        keywords["by"] = [keywords.pop("model"), *keywords.get("by", [])]
    wide = isinstance(call.predicted, list | dict)
    facets = keywords.pop("facet", [])
    # The frame has no column for a wide frame's models, nor for classes.
    columns = [name for name in facets if not (wide and name in ("model", "class"))]
    call = replace(
        call, keywords={**keywords, "by": list(dict.fromkeys([*keywords.get("by", []), *columns]))}
    )
    if call.files.streaming:
        if chart not in CURVES:
            raise click.UsageError(f"A summary gives only the charts {', '.join(CURVES)}.")
        DesignSpec(**{k: v for k, v in keywords.items() if k in vars(UNSTATED)}).refuse(
            "--streaming", " ".join(vars(UNSTATED)), "a summary has no rows."
        )
        summary = replace(call, keywords={**call.keywords, "metrics": ["roc_auc"]}).summary()
        drawn = getattr(summary.plot, chart)(facet=facets, allow=keywords.get("allow"))
    else:
        frame, keywords = call.opened(*_OF_METRICS.get(chart, []))
        draw = getattr(pe.on(frame).plot, chart)
        if chart in _OF_METRICS:
            keywords = with_task(frame, call.actual, call.predicted, keywords)
        drawn = draw(call.actual, call.predicted, facet=facets, **keywords)
    export.save(drawn, output)
    click.echo(f"Wrote {quote(output)}.")
