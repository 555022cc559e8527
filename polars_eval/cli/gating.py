"""The commands of a nightly job: baseline and gate."""

from __future__ import annotations

from typing import Any

import click

import polars_eval as pe
from polars_eval.cli import options
from polars_eval.cli.call import Files
from polars_eval.cli.output import junit, print_gates
from polars_eval.core.errors import quote
from polars_eval.core.files import need_apart, write_text
from polars_eval.gates.judge import need_baseline
from polars_eval.gates.result import checks_of
from polars_eval.gates.run import opened
from polars_eval.gates.spec import Spec
from polars_eval.reading.cells import Role
from polars_eval.reading.table import roles_of


def spec_roles(spec: Spec) -> dict[str, Role]:
    keys = [*spec.by, *spec.per, spec.cluster]
    return roles_of(
        spec.actual, spec.predicted, spec.metrics, {"per_weight": spec.per_weight}, keys
    )


def _batch(files: Files, spec: Spec) -> Any:
    """Something with the methods `baseline` and `gate`."""
    if not files.streaming:
        return pe.on(files.scan(spec_roles(spec)))
    return files.summarize(
        spec_roles(spec), spec.actual, spec.predicted, metrics=spec.metrics, by=spec.by
    )


@click.command()
@click.argument("spec")
@options.together(options.output_file("The baseline, as JSON."), options.streaming, options.files)
def baseline(spec: str, output: str, **given: Any) -> None:
    """Records how a batch that you trust does on the metrics of the gate file SPEC.

    \b
    Example:
      polars-eval baseline gates.toml validation.parquet -o baseline.json
    """
    loaded, files = opened(spec)[0], Files.of(given)
    need_apart(output, [spec, *files.names])
    _batch(files, loaded).baseline(loaded).save(output)
    click.echo(f"Wrote {quote(output)}.")


@click.command()
@click.argument("spec")
@click.option("--baseline", metavar="PATH", help="What worsening is measured against.")
@click.option("--junit", "report", metavar="PATH", help="Also write the result as JUnit XML.")
@options.together(
    options.output_format("table", "json", "markdown"), options.streaming, options.files
)
def gate(spec: str, baseline: str | None, report: str | None, form: str, **given: Any) -> None:
    """Judges a batch by the gate file SPEC: 0 passed, 1 failed, 2 could not judge.

    \b
    Examples:
      polars-eval gate gates.toml tonight.csv --baseline baseline.json
      polars-eval gate gates.toml scores/day=2024-01-31/ --format markdown --junit gates.xml
    """
    if report:
        need_apart(report, [spec, baseline or spec, *given["files"]])
    try:
        loaded, old = opened(spec, baseline)
        need_baseline(loaded, old)
        result = _batch(Files.of(given), loaded).gate(loaded, baseline=old)
    except Exception as error:
        # Last night's file must not stand for tonight.
        if report:
            broken = {"gate": "gate", "status": "error", "reason": "could_not_judge"}
            write_text(report, junit([{**broken, "message": str(error)}]))
        raise
    print_gates(result, form)
    if report:
        write_text(report, junit(list(checks_of(result.table))))
    raise click.exceptions.Exit(int(not result.passed))
