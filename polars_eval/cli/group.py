"""The commands together, and what happens to their warnings and errors."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.core.errors import printable
from polars_eval.core.wording import for_command

CANNOT_JUDGE = 2
#: The module of each command, which is loaded only for that command, and its line of the help.
COMMANDS = {
    "backtest": (
        "forecasts",
        "A leaderboard of forecasts for each metric, over many series and origins.",
    ),
    "baseline": (
        "gating",
        "Records how a batch that you trust does on the metrics of the gate file SPEC.",
    ),
    "check": ("scoring", "What the guards find. The status is 1 if they find anything."),
    "compare": ("scoring", "A leaderboard with paired tests, and its conclusion."),
    "drift": (
        "analyses",
        "Whether columns are distributed as they were. To fail a job on that, use a gate.",
    ),
    "explain-change": (
        "analyses",
        "Why a metric moved: a shift in the mix of cases, or a change within a segment.",
    ),
    "gaps": ("analyses", "Whether groups are treated alike. To fail a job on that, use a gate."),
    "gate": (
        "gating",
        "Judges a batch by the gate file SPEC: 0 passed, 1 failed, 2 could not judge.",
    ),
    "init": ("gating", "Drafts a gate file from a log that you accept as normal."),
    "metrics": ("scoring", "Every metric, with the direction that is better."),
    "plot": ("pictures", "Saves one chart."),
    "rehearse": (
        "gating",
        "Replays the gate file SPEC on a log, untouched and then with faults planted.",
    ),
    "report": (
        "pictures",
        "One page that works offline: conclusion, leaderboard, findings and charts.",
    ),
    "sample-size": ("scoring", "How many rows a test set needs, judged from a pilot."),
    "score": ("scoring", "Metrics for each group. Flags go to standard error."),
    "weak-segments": ("analyses", "Where the model does worse than elsewhere, by more than noise."),
}

_FIRST = ["score", "compare", "backtest", "report", "init", "baseline", "gate"]


class _Loader(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> click.Command:
        module = import_module(f"polars_eval.cli.{COMMANDS[name][0]}")
        command: click.Command = getattr(module, name.replace("-", "_"))
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)


def _explained(error: BaseException) -> str:
    from polars_eval.storage.reading.table import explained

    return explained(error)


class _Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rest = [name for name in COMMANDS if name not in _FIRST]
        for heading, names in [("Commands", _FIRST), ("More commands", rest)]:
            with formatter.section(heading):
                formatter.write_dl([(name, COMMANDS[name][1]) for name in names])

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
            say("Error:", "red", _explained(error))
        except (Exception, pl.exceptions.PanicException) as error:
            # Left to Python, the status would be 1, which says that a gate has failed.
            expected = isinstance(error, OSError | pl.exceptions.PolarsError)
            say("Error:", "red", _explained(error) if expected else repr(error))
        ctx.exit(CANNOT_JUDGE)


@click.group(
    cls=_Commands, commands=_Loader(), context_settings={"help_option_names": ["-h", "--help"]}
)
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
      polars-eval gate gates.toml tonight.parquet --baseline baseline.json --since 2024-01-31
    """
    context = click.get_current_context()
    command = main.commands[context.invoked_subcommand or ""]
    context.with_resource(for_command([each.name or "" for each in command.params]))
