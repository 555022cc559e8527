"""The options that commands share."""

from __future__ import annotations

import codecs
import contextlib
import runpy
import sys
import tomllib
from collections.abc import Callable
from typing import Any

import click

from polars_eval.core.errors import InputError, quote
from polars_eval.storage.summaries.spec import RESOLUTION

Decorator = Callable[[Any], Any]


#: By heading, the options that few calls need. Any other is on the first screen of the help.
_LATER = {
    "More options": (
        *("aggregate", "event", "probability", "quantile", "quantile_level", "per", "per_weight"),
        *("average", "at", "missing", "task", "allow", "option", "cluster", "no_cluster"),
        *("order_by", "horizon", "fold", "weight_kind", "level", "seed", "streaming"),
        *("scheduler", "resolution", "metrics_from"),
    ),
    "Reading files": (
        *("actuals", "on", "complete", "model_per_file", "qrels", "separator", "decimal"),
        *("encoding", "sheet", "text", "date_format"),
    ),
}


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {name: [] for name in ("Options", *_LATER)}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                later = (heading for heading, names in _LATER.items() if parameter.name in names)
                sections[next(later, "Options")].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=22)


def command(name: str | None = None) -> Callable[[Callable[..., Any]], Command]:
    return click.command(name, cls=Command)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _value(text: str) -> Any:
    """A number, a list or a table as TOML writes it; anything else is text."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _pairs(_: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    if odd := next((each for each in given if "=" not in each), None):
        raise click.BadParameter(f"{odd!r} should have the form {parameter.metavar}.")
    pairs = dict(each.split("=", 1) for each in given)
    return {k: _value(v) for k, v in pairs.items()} if parameter.name == "option" else pairs


def _cutoff(_: click.Context, __: click.Parameter, given: str | None) -> float | str | None:
    try:
        return given and float(given)
    except ValueError:
        return given


def _separator(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and len(given.encode()) != 1:
        raise click.BadParameter('Give one character, or "tab".')
    return given


def _encoding(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    try:
        return given and codecs.lookup(given).name.replace("-", "_")
    except LookupError:
        raise click.BadParameter("Give a name such as utf-8, utf-16 or cp1252.") from None


def _define(_: click.Context, __: click.Parameter, paths: tuple[str, ...]) -> None:
    for path in paths:
        try:
            # What it prints must not mix with a result, nor its exit pass for a verdict.
            with contextlib.redirect_stdout(sys.stderr):
                runpy.run_path(path)
        except (Exception, SystemExit) as error:
            raise InputError(f"{quote(path)}, given as --metrics-from, failed: {error!r}") from None


metrics_from = click.option(
    "--metrics-from",
    metavar="FILE.py",
    multiple=True,
    expose_value=False,
    callback=_define,
    help="Run this Python file first, for the metrics that it defines.",
)


def column(name: str, help: str, **more: Any) -> Decorator:
    return click.option(name, metavar="COLUMN", help=help, **more)


def output_format(*formats: str) -> Decorator:
    choice = click.Choice(formats)
    return click.option("--format", "form", type=choice, default=formats[0], help="How to print.")


def output_file(help: str) -> Decorator:
    return click.option("-o", "--output", required=True, metavar="PATH", help=help)


files = together(
    click.argument("files", metavar="FILE...", nargs=-1, required=True),
    click.option(
        "--separator", callback=_separator, help="Between cells, if not one of , ; | and tab."
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where unclear."
    ),
    click.option("--encoding", callback=_encoding, help="If not UTF-8, UTF-16 or Windows-1252."),
    click.option("--sheet", help="The sheet of a workbook, where several fit."),
    column("--text", "Read this column as text, though it looks like numbers.", multiple=True),
    click.option("--date-format", metavar="FORMAT", help="Of times, where unclear: %d/%m/%Y."),
    click.option("--model-per-file", is_flag=True, help="Each FILE is a model, named after it."),
    click.option("--actuals", metavar="FILE", multiple=True, help="A table of what happened."),
    column("--on", "The key that joins --actuals. Repeatable.", multiple=True),
    click.option("--complete", is_flag=True, help="Each row of --actuals must have a prediction."),
    click.option("--qrels", metavar="FILE", help="TREC judgments. Each FILE is then a TREC run."),
    metrics_from,
)
quantile = together(
    click.option(
        "--quantile",
        metavar="LEVEL=COLUMN",
        multiple=True,
        callback=_pairs,
        help="In place of --predicted: each predicted quantile, as in 0.9=high.",
    ),
    column("--quantile-level", "Where --predicted has a row for each quantile: its level."),
)
missing = click.option(
    "--missing",
    type=click.Choice(["flag", "drop", "unranked", "worst", "reference"]),
    help="For rows with a null or NaN.",
)
allow = click.option("--allow", metavar="FLAG", multiple=True, help="Do not report this flag.")
option = click.option(
    "--option",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="Any other argument of the Python method, such as beta=2. Values are TOML, as in "
    "costs={a={b=1},b={a=5}}.",
)
_inputs = together(
    column("--actual", "What happened. Only mean_score and mean_loss do without."),
    column("--event", "Where --actual is a time: 1 if the event came then, and 0 if not yet."),
    column(
        "--predicted", "The prediction or score. Repeat it for a column per model.", multiple=True
    ),
    click.option(
        "--probability",
        metavar="CLASS=COLUMN",
        multiple=True,
        callback=_pairs,
        help="In place of --predicted: the probability of each class, or of an event by each time.",
    ),
    quantile,
    column("--by", "A result for each value. Repeatable.", multiple=True),
)
_shared = together(
    click.option("--positive", metavar="LABEL", help="The class of interest."),
    click.option(
        "--cutoff", metavar="NUMBER", callback=_cutoff, help="Scores from here up are positive."
    ),
    click.option(
        "--average",
        type=click.Choice(["macro", "weighted", "micro", "samples", "hand_till"]),
        help="How to combine many classes.",
    ),
    click.option("--at", type=float, help="With --event: the time at which to judge."),
    column("--weight", "Case weights."),
    missing,
    click.option(
        "--task",
        type=click.Choice(["classification", "regression"]),
        help="Where the columns leave it open.",
    ),
    allow,
    option,
)
per = together(
    column("--per", "Score each query, user or series, and take the mean.", multiple=True),
    column("--per-weight", "Weights the mean of --per."),
)
predictions = together(_inputs, per, _shared)
#: With `per`, the keywords of a `DesignSpec`.
design = together(
    column("--cluster", "Rows that belong together, such as a customer's."),
    click.option("--no-cluster", is_flag=True, help="Rows are independent: look for no unit."),
    column("--order-by", "The time of each row, where neighbours err together."),
    click.option("--horizon", type=int, help="How many steps ahead the forecasts are."),
    column("--fold", "Gives means over folds, and the corrected t-test.", multiple=True),
    click.option(
        "--weight-kind",
        type=click.Choice(["case", "frequency"]),
        help="Whether a weight counts cases. The default is case.",
    ),
)
level = click.option("--level", type=float, help="Of the intervals. The default is 0.95.")


def features(**more: Any) -> Decorator:
    help = "A column that describes a case. Repeatable."
    return click.option("--feature", "features", metavar="COLUMN", help=help, multiple=True, **more)


def across(**more: Any) -> Decorator:
    return column("--across", "Compare the groups of this column.", multiple=True, **more)


many_metrics = click.option(
    "--metric", metavar="NAME", multiple=True, help="Repeatable. The default suits the task."
)
pairing = together(
    click.option("--metric", metavar="NAME", help="What to rank by. The default suits the task."),
    column("--model", 'Names the model. The default is "model", if there is one.'),
    column("--id", 'Names the case. The default is "id".', multiple=True),
    design,
    click.option(
        "--reference", metavar="MODEL", help="Compare with this model, not with the best."
    ),
    level,
    click.option("--seed", type=int, help="Of the bootstrap. The default is 0."),
)
streaming = together(
    click.option(
        "--streaming", is_flag=True, help="Hold no rows; ranking metrics come with a bound."
    ),
    click.option("--scheduler", metavar="ADDRESS", help="As --streaming, on this Dask cluster."),
    click.option(
        "--resolution",
        type=int,
        default=RESOLUTION,
        show_default=True,
        help="How fine --streaming is.",
    ),
)
plot = click.option("--plot", metavar="PATH", help="Also draw it, as .png, .svg or .html.")
period = together(
    click.option("--since", metavar="DATE", help="The first day, or other window, to judge."),
    click.option("--until", metavar="DATE", help="The last window that is expected, and judged."),
)
