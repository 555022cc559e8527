"""The commands of a nightly job: init, rehearse, baseline and gate."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import click

import polars_eval as pe
from polars_eval.api.drafts import every_of
from polars_eval.api.gates import opened, verdict_of
from polars_eval.cli import options
from polars_eval.cli.call import unit_roles
from polars_eval.cli.inputs import Files, LateLabels, Telling
from polars_eval.cli.output import FORMATS, chart_saver, print_gates, print_table
from polars_eval.core.errors import quote
from polars_eval.core.files import need_apart, need_own_kind, write_text
from polars_eval.gates.loading import load_spec
from polars_eval.gates.spec import Spec
from polars_eval.gates.telling import junit
from polars_eval.gates.windows import Clock, up_to
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.headers import OTHERS
from polars_eval.storage.reading.opened import Role

#: The exit status of a promotion that is not yet decided.
WAIT = 3


def _batch(files: Files, spec: Spec, until: str | None = None) -> Any:
    """Something with the methods `baseline` and `gate`."""
    optional = ["model"] if spec.may_pool_models and "model" not in spec.roles else []
    roles: dict[str, Role] = {**dict.fromkeys(optional, "key"), **spec.roles}
    are_stacked = len(files.names) > 1 and not (files.streaming or files.truths)
    if are_stacked and spec.clock and spec.clock.label_delay and spec.actual:
        files = replace(files, late=LateLabels(spec.actual, spec.clock, until))
    if spec.rivals:
        # The champion is a column of the one kind of file, and a value of model in the other.
        either: dict[str, Role] = {
            spec.rivals.reference: roles[spec.predicted],
            "model": "key",
            "id": "key",
        }
        optional = [name for name in either if name not in spec.roles]
        roles = either | roles
    if (clock := spec.rivals.clock if spec.rivals else spec.clock) and not files.how.date_format:
        files = replace(files, how=replace(files.how, date_format=clock.date_format))
    if spec.may_pool_models:
        beside = [*spec.by, *([spec.clock.time] if spec.clock else [])]
        files = replace(files, telling=Telling(spec.actual, files.on or spec.id, beside))
    if files.streaming:
        return files.summarize(roles, None, None, optional, spec=spec)
    return pe.on(files.scan(roles | unit_roles(vars(spec.design)), optional))


_history = click.option(
    "--history", metavar="FILE", multiple=True, help="For forecasts, the past of each series."
)


def _loaded(path: str, given: dict[str, Any]) -> tuple[Spec, Files]:
    """Takes the options of files, and `history`, out of `given`."""
    history = given.pop("history")
    spec = load_spec(path, history or None)
    files = Files.of(given, spec.actual, spec.event)
    if history and spec.forecasts:
        names = spec.forecasts.names
        roles: dict[str, Role] = {**dict.fromkeys(names.series, "key"), names.time: "time"}
        past = replace(files.earlier(list_files(history)), truths=None)
        spec = load_spec(path, past.scan(roles | {spec.actual or "": "number"}))
    return spec, files


@options.command()
@options.together(
    options.column("--actual", "What happened.", required=True),
    options.column("--predicted", "The model's score or amount.", required=True),
    options.column("--time", "The date or time of each row.", required=True),
    click.option("--every", metavar="DURATION", help="A window, such as 1d or 1w."),
    options.column("--by", "Groups, in place of its own choice. Repeatable.", multiple=True),
    click.option("--label-delay", metavar="DURATION", help="How late the labels come."),
    click.option("--false-alarm-rate", type=float, help="Of all gates. The default is 0.01."),
    click.option("--until", metavar="DATE", help="The last window to take as normal."),
    click.option("--task", type=click.Choice(["classification", "regression"])),
    click.option("--positive", metavar="LABEL", help="The class that the score is for."),
    click.option("-o", "--output", default="gates.toml", show_default=True, metavar="PATH"),
    click.option("--overwrite", is_flag=True, help="Replace that file if it exists."),
    options.files,
)
def init(actual: str, predicted: str, output: str, until: str | None, **given: Any) -> None:
    """Drafts a gate file from a log that you accept as normal.

    \b
    Example:
      polars-eval init log.parquet --actual late --predicted score --time date
    """
    files, time = Files.of(given, actual), given["time"]
    need_apart(output, files.every_name)
    if given["overwrite"] and not output.lower().endswith(".toml"):
        need_own_kind(output, b"drafted from", "gate file")
    roles: dict[str, Role] = {OTHERS: "value", **dict.fromkeys(given["by"], "key")}
    frame = files.scan(roles | {actual: "label", predicted: "label", time: "time"})
    if until:
        rows = frame.collect()
        frame = up_to(rows, Clock(time, given["every"] or every_of(rows[time]), None), until).lazy()
    keywords = {name: value for name, value in given.items() if value not in (None, ())}
    keywords["date_format"] = files.how.date_format
    pe.on(frame).draft_gates(actual, predicted, path=output, **keywords)
    click.echo(
        f"Wrote {quote(output)}. Read it: its end says what no gate watches. If labels come later "
        "than scores, it needs label_delay.\nNext, polars-eval baseline learns what is normal, and "
        "polars-eval rehearse shows what would be caught.\nEach takes that file, and then the log."
    )


@options.command()
@click.argument("spec")
@click.option("--since", metavar="DATE", help="The first window to replay. By default, the middle.")
@options.together(_history, options.plot, options.output_format(*FORMATS), options.files)
def rehearse(spec: str, since: str | None, plot: str | None, form: str, **given: Any) -> None:
    """Replays the gate file SPEC on a log, untouched and then with faults planted.

    \b
    Example:
      polars-eval rehearse gates.toml log.parquet --since 2024-04-01 --plot rehearsal.png
    """
    loaded, files = _loaded(spec, given)
    save = chart_saver(plot, [spec, *files.every_name])
    found = _batch(files, loaded).rehearse(loaded, since=since)
    print_table(found, form)
    if save:
        from polars_eval.charts.gates import draw_rehearsal

        save(draw_rehearsal(found))


def _unjudged(report: str, message: str) -> None:
    broken = {"gate": "gate", "status": "error", "reason": "could_not_judge", "message": message}
    write_text(report, junit([broken]))


def _outdate(_: click.Context, __: click.Parameter, report: str | None) -> str | None:
    """Last night's file must not stand for tonight, even if this run is killed or misspelt."""
    if report and os.path.isfile(report):
        with open(report, "rb") as file:
            is_ours = b'<testsuite name="polars-eval gate"' in file.read(300)
        if is_ours:
            _unjudged(report, "The gate was started, and gave no verdict.")
    return report


@options.command()
@click.argument("spec")
@click.option("--until", metavar="DATE", help="The last window to take as normal.")
@options.together(
    options.output_file("The baseline, as JSON."), _history, options.streaming, options.files
)
def baseline(spec: str, output: str, until: str | None, **given: Any) -> None:
    """Records how a batch that you trust does on the metrics of the gate file SPEC.

    \b
    Example:
      polars-eval baseline gates.toml validation.parquet -o baseline.json
    """
    loaded, files = _loaded(spec, given)
    need_apart(output, [spec, *files.every_name])
    need_own_kind(output, b"polars-eval baseline", "baseline")
    _batch(files, loaded, until).baseline(loaded, until=until).save(output)
    click.echo(f"Wrote {quote(output)}.")


@options.command()
@click.argument("spec")
@click.option("--baseline", metavar="PATH", help="What worsening and drift are measured against.")
@options.period
@click.option(
    "--junit",
    "report",
    metavar="PATH",
    callback=_outdate,
    is_eager=True,
    help="Also write the result as JUnit XML.",
)
@click.option("--plot", metavar="PATH", help="Also draw the windows, as .png, .svg or .html.")
@click.option("--report", "page", metavar="PATH", help="Also write the verdict as a web page.")
@options.together(
    _history, options.output_format("table", "json", "markdown"), options.streaming, options.files
)
def gate(
    spec: str,
    baseline: str | None,
    since: str | None,
    until: str | None,
    report: str | None,
    plot: str | None,
    page: str | None,
    form: str,
    **given: Any,
) -> None:
    """Judges a batch by the gate file SPEC: 0 passed, 1 failed, 2 could not judge.

    Give tonight's date as --since, so that an old file fails. A new model that needs more data
    before it may replace the old gives 3.

    \b
    Examples:
      polars-eval gate gates.toml tonight.csv --baseline baseline.json --since 2024-01-31
      polars-eval gate gates.toml scores/ --actuals labels/ --on id --baseline baseline.json
      polars-eval gate gates.toml scores/day=2024-01-31/ --format markdown --junit gates.xml
    """
    for output in filter(None, (report, plot, page)):
        need_apart(
            output, [spec, baseline or spec, *given["files"], *given["actuals"], *given["history"]]
        )
    if report:
        need_own_kind(report, b"<testsuite", "JUnit file")
    if page:
        need_own_kind(page, b"html", "web page")
    try:
        loaded, files = _loaded(spec, given)
        old = opened(loaded, baseline, since, until)[1]
        if plot:
            from polars_eval.charts import export, gates

            export.need_format(plot)
            need_apart(plot, files.every_name)
            gates.need_windows(bool(loaded.clock or (loaded.rivals and loaded.rivals.clock)))
        result = _batch(files, loaded, until).gate(loaded, baseline=old, since=since, until=until)
    except BaseException as error:
        if report:
            _unjudged(report, str(error))
        raise
    verdict = verdict_of(result)
    if report:
        write_text(report, result.to_junit())
    try:
        print_gates(verdict, form)
        if plot:
            export.save(result.plot(), plot)
        if page:
            result.report(page)
    except (OSError, ImportError, pe.InputError) as error:
        # The status is the verdict, whatever becomes of its telling.
        click.echo(f"The verdict could not be written out in full: {error}", err=True)
    raise click.exceptions.Exit(WAIT if verdict.decision == "wait" else int(not verdict.passed))
