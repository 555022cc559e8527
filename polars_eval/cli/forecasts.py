"""The command that judges a backtest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.analyses.conclusions import conclusion
from polars_eval.cli import options
from polars_eval.cli.call import chosen_quantiles
from polars_eval.cli.inputs import Files
from polars_eval.cli.output import FORMATS, chart_saver, print_table
from polars_eval.core.errors import listing
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.headers import OTHERS
from polars_eval.storage.reading.opened import Role

_DETAIL = (
    "^.*standard_error$",
    "difference_lower",
    "difference_upper",
    "p_value",
    "^rank.*$",
    "selection_corrected",
    "naive",
)


@options.command()
@options.together(
    options.column("--actual", "What happened.", required=True),
    options.column(
        "--predicted", "A model. By default, every other column of numbers.", multiple=True
    ),
    options.column("--model", 'In a long file, names the model. The default is "model".'),
    options.quantile,
    click.option("--history", metavar="FILE", multiple=True, help="The past of each series."),
    options.column(
        "--series",
        'Names it; "" if there is one.',
        multiple=True,
        default=["unique_id"],
        show_default=True,
    ),
    options.column("--time", "The time that is forecast.", default="ds", show_default=True),
    options.column(
        "--origin", 'The last time seen; "" if there is one.', default="cutoff", show_default=True
    ),
    click.option("--season", type=int, help="Steps in a season. By default, history shows it."),
    options.many_metrics,
    options.column("--by", 'A result for each value, or for each "horizon".', multiple=True),
    options.column("--per-weight", "Weights each series and origin."),
    click.option("--reference", metavar="MODEL", help="Compare with this model, not the best."),
    options.level,
    options.missing,
    options.allow,
    options.option,
    options.plot,
    options.output_format(*FORMATS),
    options.files,
)
def backtest(
    actual: str,
    predicted: tuple[str, ...],
    history: tuple[str, ...],
    metric: tuple[str, ...],
    option: dict[str, Any],
    form: str,
    plot: str | None,
    **given: Any,
) -> None:
    """A leaderboard of forecasts for each metric, over many series and origins.

    \b
    Example:
      polars-eval backtest cv.parquet --actual y --history sales.parquet --season 12 --by horizon
    """
    if given["actuals"] and actual in predicted:
        raise click.UsageError(f"Rename the model {actual!r}, since history has its actuals there.")
    files, quantiles = chosen_quantiles(given, Files.of(given, actual), predicted)
    series, origin = [*filter(None, given.pop("series"))], given.pop("origin") or None
    past: dict[str, Role] = {
        **dict.fromkeys(series, "key"),
        given["time"]: "time",
        actual: "number",
    }
    roles: dict[str, Role] = {
        OTHERS: "value",
        **dict.fromkeys([given["model"] or "model", *given["by"]], "key"),
        **past,
    }
    roles |= dict.fromkeys(
        filter(
            None, [*(quantiles.columns.values() if quantiles else predicted), given["per_weight"]]
        ),
        "number",
    )
    roles |= {origin: "time"} if origin else {}
    frame = files.scan(roles, ["model", "horizon"])
    text = [k for k, v in frame.collect_schema().items() if v == pl.String and k not in roles]
    if text and not (predicted or quantiles):
        click.echo(f"Taken for no model, as not all cells are numbers: {listing(text)}.", err=True)
    earlier = replace(
        files.earlier(list_files(history) if history else []), truths=None, quantiles=None
    )
    save = chart_saver(plot, [*files.every_name, *earlier.names])
    inputs = actual, quantiles or list(predicted) or None
    keywords = {name: value for name, value in given.items() if value not in (None, ())} | option
    keywords |= {
        "history": earlier.scan(past) if history else None,
        "series": series,
        "origin": origin,
    }
    found = pe.on(frame).backtest(*inputs, metrics=list(metric) or None, **keywords).collect()
    if save:
        from polars_eval.charts.forecasts import draw_backtest

        save(draw_backtest(found, None, keywords.get("level", 0.95)))
    print_table(found.drop(_DETAIL) if form == "table" else found, form)
    if not given["by"]:
        lines = (
            conclusion(own, str(name))
            for (name,), own in found.group_by("metric", maintain_order=True)
        )
        click.echo("\n".join(["", *lines]), err=form != "table")
