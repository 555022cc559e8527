"""Judges each window against those before it, where a gate file has `baseline_windows`."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.core.progress import Progress
from polars_eval.gates.baseline import made, without_incidents
from polars_eval.gates.batch import Batch, RowBatch
from polars_eval.gates.judge import judged
from polars_eval.gates.keys import as_text
from polars_eval.gates.readings import read
from polars_eval.gates.rules.base import OF_BAD_DATA
from polars_eval.gates.verdict import Verdict
from polars_eval.gates.windows import WINDOW, Since, Window, typed
from polars_eval.storage.baselines import Baseline


def _sound_windows(batch: Batch) -> list[int]:
    """Without those whose broken values would leave a whole baseline without a figure."""
    starts, clock, unfit = batch.rows_by_window()[WINDOW], batch.spec.clock, set[Window]()
    windows: list[int] = starts.to_physical().to_list()
    for scope in (each for each in batch.spec.scopes if each.gates and each.metrics):
        for window, cells in read(batch.under(scope)).cells.items():
            nulls = (r for cell in cells.values() for r in cell.estimates if r.estimate is None)
            if any(OF_BAD_DATA & reading.findings.keys() for reading in nulls):
                unfit.add(window)
    if clock and clock.label_delay and windows:
        # The last few may only lack labels that are not due.
        turns = zip(windows, clock.turns(windows, starts.dtype), strict=True)
        unfit -= {window for window, turn in turns if turn >= windows[-1]}
    return [window for window in windows if window not in unfit]


def moving_baselines(
    batch: Batch, since: Since | None, until: Since | None
) -> Iterator[tuple[Since, Baseline, float]]:
    """Each window's start and its baseline, and the share of all that are then done."""
    spec, starts = batch.spec, batch.rows_by_window()[WINDOW]
    assert spec.clock is not None and spec.baseline_windows is not None
    clock, dtype, present = spec.clock, starts.dtype, starts.to_physical().to_list()
    # A run is judged against what came before it began.
    gap = max(max(gate.sustained for gate in spec.every_gate) - 1, 0)
    needed = spec.baseline_windows + gap
    usable = _sound_windows(without_incidents(batch))
    first, last = clock.window_of(since, "since", dtype), clock.window_of(until, "until", dtype)
    if first is not None and last is not None and first > last:
        raise InputError(f"since is {since}, which is after until, {until}. Swap them.")
    first = usable[needed] if first is None and len(usable) > needed else first
    before = [window for window in present if first is None or window < first]
    if first is None or len(before) < needed:
        raise InputError(
            f"baseline_windows{' with sustained' * bool(gap)} takes {needed} windows before the "
            f"first that is judged, and the frame has {counted(len(before), 'window')}"
            f"{'' if first is None else f' before {as_text(typed([first], dtype))[0]}'}. "
            "Give more history, a later since, or a stored baseline."
        )
    windows = clock.between(first, max(present[-1] if last is None else last, first), dtype)
    for done, window in enumerate(windows, 1):
        own = [each for each in usable if each < window][-needed:][: spec.baseline_windows]
        baseline = made(batch.during(own), measures_all=False)[0]
        yield typed([window], dtype)[0], baseline, done / len(windows)


def verdict_on(
    batch: Batch, baseline: Baseline | None, since: Since | None, until: Since | None
) -> Verdict:
    """A baseline that is given takes the place of a moving one."""
    since, until = (pl.select(v).item() if isinstance(v, pl.Expr) else v for v in (since, until))
    if (rivals := batch.spec.rivals) and isinstance(batch, RowBatch):
        batch = RowBatch(batch.spec, rivals.so_far(batch.rows, since, until))
    if baseline or not batch.spec.baseline_windows:
        return judged(batch, baseline, since, until)
    verdicts = []
    with Progress("Judging") as progress:
        for start, own, share in moving_baselines(batch, since, until):
            verdicts.append(judged(batch, own, start, start))
            progress.reach(share)
    return Verdict.joined(verdicts)
