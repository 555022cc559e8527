"""Judges each window against those before it, where a gate file has `baseline_windows`."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from polars_eval.core.errors import InputError, counted
from polars_eval.core.progress import Progress
from polars_eval.gates.baseline import made
from polars_eval.gates.batch import Batch
from polars_eval.gates.judge import judged
from polars_eval.gates.keys import as_text
from polars_eval.gates.verdict import Verdict
from polars_eval.gates.windows import WINDOW, Since, typed
from polars_eval.storage.baselines import Baseline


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
    first, last = clock.window_of(since, "since", dtype), clock.window_of(until, "until", dtype)
    if first is not None and last is not None and first > last:
        raise InputError(f"since is {since}, which is after until, {until}. Swap them.")
    first = present[needed] if first is None and len(present) > needed else first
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
        own = [each for each in present if each < window][-needed:][: spec.baseline_windows]
        baseline = made(batch.during(own), measures_all=False)[0]
        yield typed([window], dtype)[0], baseline, done / len(windows)


def verdict_on(
    batch: Batch, baseline: Baseline | None, since: Since | None, until: Since | None
) -> Verdict:
    """A baseline that is given takes the place of a moving one."""
    if baseline or not batch.spec.baseline_windows:
        return judged(batch, baseline, since, until)
    since, until = (pl.select(v).item() if isinstance(v, pl.Expr) else v for v in (since, until))
    verdicts = []
    with Progress("Judging") as progress:
        for start, own, share in moving_baselines(batch, since, until):
            verdicts.append(judged(batch, own, start, start))
            progress.reach(share)
    return Verdict.joined(verdicts)
