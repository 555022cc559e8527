"""Replays a gate file on its own history: untouched, and then with each fault planted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.progress import Progress
from polars_eval.gates.baseline import make_baseline
from polars_eval.gates.batch import RowBatch
from polars_eval.gates.judge import judged
from polars_eval.gates.moving import moving_baselines
from polars_eval.gates.planting import FAULTS, Planter
from polars_eval.gates.verdict import Verdict
from polars_eval.gates.windows import WINDOW, Since
from polars_eval.storage.baselines import Baseline

RESULT: dict[str, Any] = {
    "fault": pl.String,
    "windows": pl.Int64,
    "failed": pl.Int64,
    "share": pl.Float64,
    "gate": pl.String,
}
#: The first window to judge, the last, and their baseline.
_Run = tuple[Since, Since | None, Baseline]


def _replayed(batch: RowBatch, runs: Sequence[_Run]) -> pl.DataFrame:
    verdicts = [judged(batch, baseline, since, until) for since, until, baseline in runs]
    return Verdict.joined(verdicts).checks.drop_nulls("window")


def _tallied(fault: str, checks: pl.DataFrame) -> tuple[Any, ...]:
    failed, windows = checks.filter(status="fail"), checks["window"].n_unique()
    # The checks that need no asking are best known by what they found.
    name = pl.when(pl.col("depth") == 0).then("reason").otherwise("gate")
    catches = failed.group_by(gate=name, maintain_order=True).agg(pl.n_unique("window"))
    most = catches["gate"][catches["window"].arg_max() or 0] if failed.height else None
    count = failed["window"].n_unique()
    return fault, windows, count, count / windows if windows else None, most


def _judged_whole(batch: RowBatch, checks: pl.DataFrame, since: Since) -> tuple[int, list[int]]:
    """The first window of a replay, and those in which every gate could have caught a fault."""
    clock, dtype = batch.spec.clock, checks.schema["window"]
    assert clock is not None
    first = clock.window_of(since, "since", dtype) or 0
    windows = [w for w in checks["window"].to_physical().unique() if w >= first]
    others = {w for each in batch.spec.ignored for w in each.among(windows, clock, dtype)}
    others.update(checks.filter(status="pending")["window"].to_physical())
    return first, [window for window in windows if window not in others]


def rehearsed(batch: RowBatch, since: Since | None) -> pl.DataFrame:
    spec, rows = batch.spec, batch.rows
    assert spec.clock is not None
    starts, numbers = batch.rows_by_window()[WINDOW], pl.col(WINDOW).to_physical()
    if starts.is_empty():
        raise InputError("There are no rows to rehearse on. Check the filters upstream.")
    if since is None and not spec.baseline_windows:
        since = starts[len(starts) // 2]
    first = spec.clock.window_of(since, "since", starts.dtype)
    if first is not None and not starts.to_physical()[0] < first <= starts.to_physical()[-1]:
        raise InputError(
            f"since is {since}, and the log runs from {starts[0]} to {starts[-1]}. Name a window "
            "inside it: those before make the baseline, and the rest are replayed."
        )
    with Progress("Rehearsing", len(FAULTS) + 1) as progress:
        runs: list[_Run]
        if spec.baseline_windows:
            runs = [(start, start, own) for start, own, _ in moving_baselines(batch, since, None)]
        else:
            before = RowBatch(spec, rows.filter(numbers < first))
            runs = [(since or 0, None, make_baseline(before, measures_all=False))]
        untouched = _replayed(batch, runs)
        found = [_tallied("none", untouched)]
        first, whole = _judged_whole(batch, untouched, runs[0][0])
        planter = Planter(spec, rows.filter(numbers < first), rows.filter(numbers >= first))
        for fault in FAULTS:
            progress.advance()
            if (broken := fault(planter)) is None:
                continue
            try:
                checks = _replayed(RowBatch(spec, pl.concat([planter.accepted, broken])), runs)
            except InputError:
                found.append((fault.__name__, len(whole), len(whole), 1.0, "refused"))
                continue
            checks = checks.filter(pl.col("window").to_physical().is_in(whole))
            # Each window stands for a fault of one night, which no run would show.
            is_run = pl.col("reason").eq_missing("sustained")
            alone = checks.with_columns(status=pl.when(~is_run).then("status"))
            found.append(_tallied(fault.__name__, alone))
    return pl.DataFrame(found, RESULT, orient="row")
