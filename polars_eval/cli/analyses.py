"""The commands that ask what changed, and where a model fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli import options
from polars_eval.cli.call import Call, design_roles, settle_cluster, unit_roles
from polars_eval.cli.inputs import Files, with_task
from polars_eval.cli.output import FORMATS, chart_saver, echo, print_table
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.opened import Role

_format = options.output_format(*FORMATS)
_reference = click.option(
    "--reference", metavar="FILE", required=True, multiple=True, help="The earlier rows."
)
_one_metric = click.option("--metric", metavar="NAME", help="The default suits the task.")
_common = options.together(
    options.design,
    options.level,
    options.plot,
    _format,
    options.files,
)


def _analysed(
    method: str, call: Call, plot: str | None, earlier: Sequence[str] = ()
) -> pl.DataFrame:
    save = chart_saver(plot, [*call.files.every_name, *earlier])
    frame, keywords = call.opened("model")
    keywords, inputs = (
        with_task(frame, call.actual, call.predicted, keywords),
        (call.actual, call.predicted),
    )
    if earlier:
        keywords["reference"] = call.files.earlier(earlier).scan(call.roles | call.unit_roles)
    found: pl.DataFrame = getattr(pe.on(frame), method)(*inputs, **keywords).collect()
    if save:
        save(getattr(pe.on(frame).plot, method)(*inputs, **keywords | {"guard": "quiet"}))
    return found


@options.command()
@options.together(
    _reference,
    options.column("--column", "A column to compare. Repeatable.", multiple=True, required=True),
    options.column("--by", "A result for each value. Repeatable.", multiple=True),
    click.option("--bins", type=int, help="For numbers and dates. The default is 10."),
    options.per,
    _common,
)
def drift(
    reference: tuple[str, ...],
    column: tuple[str, ...],
    by: tuple[str, ...],
    form: str,
    plot: str | None,
    **given: Any,
) -> None:
    """Whether columns are distributed as they were. To fail a job on that, use a gate.

    \b
    Example:
      polars-eval drift tonight.csv --reference january.csv --column score --column hour
    """
    files = Files.of(given)
    roles: dict[str, Role] = {**dict.fromkeys(column, "value"), **dict.fromkeys(by, "key")}
    settle_cluster(given)
    roles |= design_roles(given) | unit_roles(given)
    earlier = files.earlier(list_files(reference))
    save = chart_saver(plot, [*files.every_name, *earlier.names])
    keywords = {name: value for name, value in given.items() if value not in (None, ())}
    keywords |= {"reference": earlier.scan(roles), "columns": column, "by": by}
    tonight = pe.on(files.scan(roles))
    print_table(tonight.drift(**keywords).collect(), form)
    if save:
        save(tonight.plot.drift(**keywords, guard="quiet"))


@options.command("weak-segments")
@options.together(
    options.predictions,
    options.features(required=True),
    _one_metric,
    click.option("--depth", type=int, help="The most conditions in a segment. The default is 2."),
    click.option("--min-rows", type=int, help="The fewest rows in one. The default is 50."),
    click.option("--max-segments", type=int, help="The most to report. The default is 10."),
    click.option("--reference", metavar="MODEL", help="Find where others are worse than this one."),
    click.option("--seed", type=int, help="Of the split into halves. The default is 0."),
    _common,
)
def weak_segments(form: str, plot: str | None, **given: Any) -> None:
    """Where the model does worse than elsewhere, by more than noise.

    \b
    Example:
      polars-eval weak-segments scores.csv --actual late --predicted score --feature carrier
    """
    found = _analysed("weak_segments", Call.of(given), plot)
    if found.height or form != "table":
        print_table(found.drop("standard_error") if form == "table" else found, form)
    else:
        echo("No weak segment held up.")


@options.command("explain-change")
@options.together(
    _reference, options.predictions, options.features(required=True), _one_metric, _common
)
def explain_change(reference: tuple[str, ...], form: str, plot: str | None, **given: Any) -> None:
    """Why a metric moved: a shift in the mix of cases, or a change within a segment.

    \b
    Example:
      polars-eval explain-change new.csv --reference old.csv --actual y --predicted p --feature shop
    """
    found = _analysed("explain_change", Call.of(given), plot, list_files(reference))
    print_table(found.drop("feature", "standard_error") if form == "table" else found, form)


@options.command()
@options.together(
    options.predictions,
    options.across(required=True),
    options.many_metrics,
    click.option(
        "--reference",
        metavar="VALUE",
        multiple=True,
        help="The group to compare with, a value for each --across. The default is the largest.",
    ),
    _common,
)
def gaps(form: str, plot: str | None, **given: Any) -> None:
    """Whether groups are treated alike. To fail a job on that, use a gate.

    \b
    Example:
      polars-eval gaps loans.csv --actual repaid --predicted score --cutoff 0.5 --across sex
    """
    found = _analysed("gaps", Call.of(given), plot)
    print_table(
        found.drop("lower", "upper", "^.*standard_error$") if form == "table" else found, form
    )
