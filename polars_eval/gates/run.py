"""The frame methods of gates, and the same for a summary."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeAlias

import polars as pl

from polars_eval.core.errors import InputError, quote
from polars_eval.core.files import IntoPath
from polars_eval.core.source import at_collect
from polars_eval.core.types import Frame
from polars_eval.gates.baseline import Baseline, load_baseline, make_baseline, record_of
from polars_eval.gates.judge import need_baseline, verdicts
from polars_eval.gates.readings import Readings, read_rows, setup_of
from polars_eval.gates.result import RESULT, GateError, GateResult, lines_of, result_of
from polars_eval.gates.spec import IntoSpec, Spec, load_spec
from polars_eval.guards.report import announce

IntoBaseline: TypeAlias = Baseline | IntoPath


def opened(
    spec: IntoSpec | Spec, baseline: IntoBaseline | None = None
) -> tuple[Spec, Baseline | None]:
    spec = load_spec(spec)
    if clash := next((name for name in spec.by if name in (*RESULT, "standard_error")), None):
        raise InputError(
            f"by has a column {quote(clash)}, and so does the result. Rename it before gating."
        )
    if not isinstance(baseline, Baseline | str | os.PathLike | None):
        raise InputError(
            f"baseline must be a pe.Baseline or its path, not {type(baseline).__name__}. "
            "Make one with df.eval.baseline(spec)."
        )
    return spec, baseline if isinstance(baseline, Baseline | None) else load_baseline(baseline)


def judged(
    spec: IntoSpec | Spec, baseline: IntoBaseline | None, read: Callable[[Spec], Readings]
) -> GateResult:
    spec, baseline = opened(spec, baseline)
    need_baseline(spec, baseline)
    readings = read(spec)
    return result_of(readings, list(verdicts(spec, readings, baseline)))


def baseline(frame: Frame, spec: IntoSpec) -> Baseline:
    """The `pe.Baseline` of these rows, for the metrics of `spec`: a gate file's path, or a dict.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max_worsening": 0}]
    >>> df.eval.baseline({"actual": "actual", "predicted": "predicted", "gate": gates})
    <Baseline of mae in 1 group>
    """
    loaded = opened(spec)[0]
    return make_baseline(loaded, read_rows(frame, loaded, noisy=True))


def gate(frame: Frame, spec: IntoSpec, *, baseline: IntoBaseline | None = None) -> GateResult:
    """The `pe.GateResult` of these rows under `spec`. A lazy frame is read now.

    `baseline` is a `pe.Baseline` or its path.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max": 1.5}]
    >>> df.eval.gate({"actual": "actual", "predicted": "predicted", "gate": gates})
    FAILED 1 of 1 check.
    FAIL  mae is 2, above max 1.5. (above_max)
    """

    def read(spec: Spec) -> Readings:
        return read_rows(frame, spec, noisy=any(each.needs_noise for each in spec.gates))

    return judged(spec, baseline, read)


def require(frame: Frame, spec: IntoSpec, *, baseline: IntoBaseline | None = None) -> Frame:
    """The frame itself if it passes its gates, or else `pe.GateError`.

    Checks that only warn give a `pe.GuardWarning`. A lazy frame is judged at `collect`, and is held
    in memory until it has passed.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max": 2.5}]
    >>> df.eval.require({"actual": "actual", "predicted": "predicted", "gate": gates}).height
    2
    """
    loaded, baseline = opened(spec, baseline)
    need_baseline(loaded, baseline)
    plan = setup_of(frame, loaded)[1].plan
    if baseline:
        record_of(baseline).entries(loaded, list(plan.groups.values()))

    def passed(rows: pl.DataFrame) -> pl.DataFrame:
        result = gate(rows, loaded, baseline=baseline)  # type: ignore[arg-type]
        if not result.passed:
            raise GateError(result)
        announce(lines_of(result.table, ["warn"], 10), "warn")
        return rows

    return passed(frame) if isinstance(frame, pl.DataFrame) else at_collect(frame, passed)
