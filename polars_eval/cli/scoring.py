"""The commands that print a table: score, check, compare and metrics."""

from __future__ import annotations

from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.analyses.conclusions import conclusions
from polars_eval.analyses.tasks import OverTasks
from polars_eval.cli import options
from polars_eval.cli.call import Call
from polars_eval.cli.inputs import with_task
from polars_eval.cli.output import FORMATS, echo, print_table
from polars_eval.core.source import Source
from polars_eval.scoring.defaults import choose_ranking, metric_options

_format = options.output_format(*FORMATS)


def _run(
    call: Call, method: str, *defaults: str
) -> tuple[pl.DataFrame, pl.LazyFrame, dict[str, Any]]:
    frame, keywords = call.opened(*defaults)
    keywords = with_task(frame, call.actual, call.predicted, keywords)
    result = getattr(pe.on(frame), method)(call.actual, call.predicted, **keywords)
    return result.collect(), frame, keywords


@options.command()
@options.together(
    options.predictions, options.many_metrics, _format, options.streaming, options.files
)
def score(form: str, **given: Any) -> None:
    """Metrics for each group. Flags go to standard error.

    \b
    Examples:
      polars-eval score scores.csv --actual fraud --predicted score --by model
      polars-eval score submission.csv --actuals solution.csv --on id --actual y --predicted y
      polars-eval score run.txt --qrels qrels.txt --metric ndcg --option top=10
      polars-eval score 'logs/*.parquet' --actual y --predicted p --metric roc_auc --streaming
    """
    call = Call.of(given)
    if call.files.streaming:
        table = call.summary().score(allow=call.keywords.get("allow"))
    else:
        table = _run(call, "score", "model")[0]
    print_table(table, form)


@options.command()
@click.option("--advice", is_flag=True, help="Also list advice, which never changes the status.")
@options.together(options.predictions, options.many_metrics, _format, options.files)
def check(form: str, advice: bool, **given: Any) -> None:
    """What the guards find. The status is 1 if they find anything.

    \b
    Example:
      polars-eval check sales.xlsx --actual sold --predicted forecast --metric mape
    """
    call = Call.of(given)
    faults, frame, keywords = _run(call, "check", "model")
    findings = faults
    if advice:
        findings = (
            pe.on(frame).check(call.actual, call.predicted, advice=True, **keywords).collect()
        )
    if findings.height or form != "table":
        print_table(findings, form)
    else:
        echo("The guards found nothing.")
    raise click.exceptions.Exit(int(faults.height > 0))


@options.command()
@click.option(
    "--aggregate",
    type=click.Choice(["mean", "rank", "win_rate", "skill"]),
    help="Over the tasks of --per. The default is the mean.",
)
@options.together(options.predictions, options.pairing, _format, options.files)
def compare(form: str, **given: Any) -> None:
    """A leaderboard with paired tests, and its conclusion.

    \b
    Examples:
      polars-eval compare scores.csv --actual fraud --predicted score --fold fold
      polars-eval compare sales.csv --actual sold --predicted ets --predicted arima --order-by month
    """
    call = Call.of(given)
    board, frame, keywords = _run(call, "compare", "model", "id")
    named = keywords.get("metric")
    given_tasks = (keywords.get(name) for name in ("missing", "reference"))
    tasks = OverTasks.of(keywords.get("aggregate", "mean"), *given_tasks)
    own = metric_options(named, keywords | ({"missing": "flag"} if tasks else {}))
    metric = choose_ranking(
        Source(frame), call.actual, call.predicted, named, keywords.get("task"), own
    )
    metric = tasks.metric(metric) if tasks else metric
    detail = [
        *(["beats_naive"] if tasks else ["^rank(_lower|_upper)?$"]),
        *["metric"] * (board.columns.index("metric") > board.columns.index("model")),
        "standard_error",
        "difference_standard_error",
        "difference_lower",
        "difference_upper",
        "p_value",
        "selection_corrected",
        "naive",
    ]
    heading = "mean_rank" if metric.name == "rank" else metric.name
    print_table(
        board.drop(detail).rename({"estimate": heading}) if form == "table" else board, form
    )
    click.echo("\n".join(["", *conclusions(board, metric)]), err=form != "table")


@options.command()
@_format
@options.metrics_from
def metrics(form: str) -> None:
    """Every metric, with the direction that is better.

    \b
    Example:
      polars-eval metrics --format json
    """
    table = pe.catalog()
    print_table(
        table.select("name", "kind", "direction", "description") if form == "table" else table, form
    )


@options.command("sample-size")
@click.option("--metric", metavar="NAME", help="The default suits the task.")
@click.option("--detect", type=float, help="The difference between two models that is to be found.")
@click.option("--width", type=float, help="Or how narrow an interval is to be.")
@click.option("--power", type=float, help="The chance of finding it. The default is 0.8.")
@options.together(options.predictions, options.design, options.level, _format, options.files)
def sample_size(form: str, **given: Any) -> None:
    """How many rows a test set needs, judged from a pilot.

    \b
    Example:
      polars-eval sample-size pilot.csv --actual fraud --predicted old --predicted new --detect 0.01
    """
    print_table(_run(Call.of(given), "sample_size")[0], form)
