"""The commands together, and what happens to their warnings and errors."""

from __future__ import annotations

import io
import sys
import warnings
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli import analyses, forecasts, gating, pictures, scoring
from polars_eval.core.errors import printable
from polars_eval.core.wording import for_command
from polars_eval.storage.reading.table import explained

CANNOT_JUDGE = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        def say(label: str, colour: str, message: object) -> None:
            text = "\n".join(map(printable, str(message).split("\n")))
            click.echo(f"{click.style(label, colour, bold=True)} {text}", err=True)

        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default")
                warnings.showwarning = lambda message, *_, **__: say("Warning:", "yellow", message)
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            ctx.exit(130)
        except (pe.InputError, ImportError) as error:
            say("Error:", "red", explained(error))
        except (Exception, pl.exceptions.PanicException) as error:
            # Left to Python, the status would be 1, which says that a gate has failed.
            expected = isinstance(error, OSError | pl.exceptions.PolarsError)
            say("Error:", "red", explained(error) if expected else repr(error))
        ctx.exit(CANNOT_JUDGE)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pe.__version__)
def main() -> None:
    """Score, compare and gate the predictions in a file.

    FILE is CSV, TSV, Parquet, Arrow, NDJSON or xlsx, perhaps gzipped; or a glob, a folder, a Delta
    table, or - for standard input. The exit status is 0 for passed, 1 for failed, and 2 for could
    not judge.

    \b
    Examples:
      polars-eval score scores.csv --actual fraud --predicted score --by model
      polars-eval compare scores.csv --actual fraud --predicted score
      polars-eval gate gates.toml tonight.parquet --baseline baseline.json
    """
    context = click.get_current_context()
    command = main.commands[context.invoked_subcommand or ""]
    context.with_resource(for_command([each.name or "" for each in command.params]))


for _command in (
    scoring.score,
    scoring.check,
    scoring.compare,
    forecasts.backtest,
    scoring.metrics,
    analyses.drift,
    analyses.weak_segments,
    analyses.explain_change,
    analyses.gaps,
    gating.baseline,
    gating.gate,
    pictures.report,
    pictures.plot,
):
    main.add_command(_command)
