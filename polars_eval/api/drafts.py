"""The frame methods that write a gate file, and prove it on its own history."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core import times
from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath, write_text
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Frame, Label, Task
from polars_eval.core.wording import either
from polars_eval.gates.batch import RowBatch
from polars_eval.gates.drafting import Draft
from polars_eval.gates.loading import load_spec
from polars_eval.gates.rehearsal import rehearsed
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.survey import Survey
from polars_eval.gates.windows import Clock, Since, need_clock


def every_of(values: pl.Series, date_format: str | None = None) -> str:
    """A day, unless the times are numbered steps, or weeks or months apart."""
    found = times.read_times(values, "time", local=True, date_format=date_format)
    if found.dtype.is_integer():
        return "1i"
    days = found.dt.date().unique().sort().to_physical().diff().drop_nulls().to_numpy()
    least = days.min() if len(days) else 1
    return "1q" if least >= 89 else "1mo" if least >= 28 else "1w" if least >= 7 else "1d"


def draft_gates(
    frame: Frame,
    actual: str,
    predicted: str,
    *,
    time: str,
    every: str | None = None,
    path: IntoPath = "gates.toml",
    false_alarm_rate: float = 0.01,
    by: str | Sequence[str] | None = None,
    label_delay: str | None = None,
    date_format: str | None = None,
    task: Task | None = None,
    positive: Label | None = None,
    cutoff: float | None = None,
    weight: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes a gate file from a log that you accept as normal, and gives its path.

    It chooses the metrics, the groups, what to watch without labels, and how much may be missing.
    All its gates together fail about `false_alarm_rate` of normal windows, or fewer. A window is
    `every` long: by default a day, or the week or month of the log. Comments give the reasons.
    """
    if Path(path).exists() and not overwrite:
        how = either("overwrite=True", "--overwrite")
        raise InputError(f"{quote(str(path))} exists. Name another path, or pass {how}.")
    source = Source(frame)
    for role, name in {"actual": actual, "predicted": predicted, "time": time}.items():
        if not isinstance(name, str):
            raise InputError(f"A gate file names its columns. Give {role} as the name of one.")
        source.take(name, role).need_plain(role)
    given: dict[str, Any] = {"positive": positive, "cutoff": cutoff, "weight": weight}
    given |= {"date_format": date_format, "label_delay": label_delay}
    given |= {"by": None if by is None else as_list(by), "false_alarm_rate": false_alarm_rate}
    given = {key: value for key, value in given.items() if value is not None}
    for name in given.get("by", ()):
        source.need(name, "by")
    rows = frame.lazy().collect()
    clock = Clock(time, every or every_of(rows[time], date_format), label_delay, date_format)
    survey = Survey(rows.with_columns(clock.windows(rows[time])), actual, clock)
    write_text(path, Draft(survey, predicted, given, task).text())
    return Path(path)


def rehearse(
    frame: Frame, spec: IntoSpec, *, since: Since | None = None, history: Any = None
) -> pl.DataFrame:
    """What a gate file would have caught: `fault`, `windows`, `failed`, `share` and `gate`.

    The windows before `since`, by default the first half, make the baseline. The rest are replayed
    untouched, as the fault "none", and then with each fault planted in every window. `gate` is the
    one that failed most. A lazy frame is read now.
    """
    loaded = load_spec(spec, history)
    if loaded.rivals:
        raise InputError("A promotion has no normal windows to rehearse on. Gate it with until.")
    need_clock(loaded.clock, rehearse=True)
    since = pl.select(since).item() if isinstance(since, pl.Expr) else since
    return rehearsed(RowBatch.of(frame, loaded, is_baseline=True), since)
