"""The commands of a nightly job: baseline and gate."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import click

import polars_eval as pe
from polars_eval.api.gates import opened, verdict_of
from polars_eval.cli import options
from polars_eval.cli.call import unit_roles
from polars_eval.cli.inputs import Files, Telling
from polars_eval.cli.output import junit, print_gates
from polars_eval.core.errors import quote
from polars_eval.core.files import need_apart, need_own_kind, write_text
from polars_eval.gates.loading import load_spec
from polars_eval.gates.spec import Spec
from polars_eval.storage.reading.opened import Role


def _batch(files: Files, spec: Spec) -> Any:
    """Something with the methods `baseline` and `gate`."""
    optional = ["model"] if spec.may_pool_models and "model" not in spec.roles else []
    roles: dict[str, Role] = {**dict.fromkeys(optional, "key"), **spec.roles}
    if spec.clock and not files.how.date_format:
        files = replace(files, how=replace(files.how, date_format=spec.clock.date_format))
    if spec.may_pool_models:
        beside = [*spec.by, *([spec.clock.time] if spec.clock else [])]
        files = replace(files, telling=Telling(spec.actual, files.on or spec.id, beside))
    if files.streaming:
        return files.summarize(roles, None, None, optional, spec=spec)
    return pe.on(files.scan(roles | unit_roles(vars(spec.design)), optional))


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


@click.command()
@click.argument("spec")
@options.together(options.output_file("The baseline, as JSON."), options.streaming, options.files)
def baseline(spec: str, output: str, **given: Any) -> None:
    """Records how a batch that you trust does on the metrics of the gate file SPEC.

    \b
    Example:
      polars-eval baseline gates.toml validation.parquet -o baseline.json
    """
    loaded = load_spec(spec)
    files = Files.of(given, loaded.actual)
    need_apart(output, [spec, *files.every_name])
    need_own_kind(output, b"polars-eval baseline", "baseline")
    _batch(files, loaded).baseline(loaded).save(output)
    click.echo(f"Wrote {quote(output)}.")


@click.command()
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
@options.together(
    options.output_format("table", "json", "markdown"), options.streaming, options.files
)
def gate(
    spec: str,
    baseline: str | None,
    since: str | None,
    until: str | None,
    report: str | None,
    plot: str | None,
    form: str,
    **given: Any,
) -> None:
    """Judges a batch by the gate file SPEC: 0 passed, 1 failed, 2 could not judge.

    \b
    Examples:
      polars-eval gate gates.toml tonight.csv --baseline baseline.json
      polars-eval gate gates.toml scores/ --actuals labels/ --on id --baseline baseline.json
      polars-eval gate gates.toml scores/ --baseline baseline.json --since 2024-01-31 --plot g.png
      polars-eval gate gates.toml scores/day=2024-01-31/ --format markdown --junit gates.xml
    """
    for output in filter(None, (report, plot)):
        need_apart(output, [spec, baseline or spec, *given["files"], *given["actuals"]])
    if report:
        need_own_kind(report, b"<testsuite", "JUnit file")
    try:
        loaded, old = opened(spec, baseline, since, until)
        files = Files.of(given, loaded.actual)
        if plot:
            from polars_eval.charts import export, gates

            export.need_format(plot)
            need_apart(plot, files.every_name)
            gates.need_windows(loaded.clock is not None)
        result = _batch(files, loaded).gate(loaded, baseline=old, since=since, until=until)
    except BaseException as error:
        if report:
            _unjudged(report, str(error))
        raise
    verdict = verdict_of(result)
    if report:
        write_text(report, junit(verdict.checks.to_dicts()))
    try:
        print_gates(verdict, form)
        if plot:
            export.save(result.plot(), plot)
    except (OSError, pe.InputError) as error:
        # The status is the verdict, whatever becomes of its telling.
        click.echo(f"The verdict could not be written out in full: {error}", err=True)
    raise click.exceptions.Exit(int(not verdict.passed))
