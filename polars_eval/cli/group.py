"""The commands together, and what happens to their warnings and errors."""

from __future__ import annotations

import io
import re
import sys
import warnings
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli import analyses, forecasts, gating, pictures, scoring
from polars_eval.core.errors import printable
from polars_eval.storage.reading.table import explained

CANNOT_JUDGE = 2
_KEYWORDS = "average|cutoff|id|missing|positive|task"


def _for_terminal(message: object, *, flags: bool) -> str:
    """Messages speak Python. With `flags`, their advice is turned into options."""
    text = str(message).replace("pe.catalog()", "polars-eval metrics")
    text = text.replace("df.eval.check", "polars-eval check").replace(
        "df.eval.baseline(spec) or ", ""
    )
    text = re.sub(r"Parse it first, .* Or write dates(.*?\.).*", r"Write dates\1", text)
    text = re.sub(r"Rename it, as in \w+=pl\.col.*", "Rename it in the file.", text)
    if flags:
        advice = rf'\b((?:[Pp]ass|with|as|or) )({_KEYWORDS})=(?:"(\w+)"|(\.\.\.|\d\.\d))'
        text = re.sub(advice, lambda m: f"{m[1]}--{m[2]} {m[3] or m[4]}", text)
        text = re.sub(r'pe\.metric\("\w+", (\w+)=\.\.\.\)', r"--option \1=...", text)
        text = text.replace('add "model" to by', "pass --by model")
        text = text.replace("and order_by, the time", "and --option order_by=..., the time")
        text = text.replace("Cast both to one type", "If it holds codes, pass --text with its name")
        text = re.sub(r"pass (series|origin)=None", r'pass --\1 ""', text)
        text = text.replace("Cast them to a number type", "Pass --task regression")
        text = text.replace("give predicted as {class: column}", "pass --probability CLASS=COLUMN")
    return "\n".join(map(printable, text.split("\n")))


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        def say(label: str, colour: str, message: object) -> None:
            text = _for_terminal(message, flags=ctx.invoked_subcommand not in ("gate", "baseline"))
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
            say("Error:", "red", error)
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
