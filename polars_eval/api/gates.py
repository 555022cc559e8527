"""The frame methods of gates, and the result that they give."""

from __future__ import annotations

import html
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.files import IntoPath
from polars_eval.core.tracebacks import ShortTraceback
from polars_eval.core.types import Frame
from polars_eval.gates.baseline import make_baseline
from polars_eval.gates.batch import RowBatch, need_columns
from polars_eval.gates.judge import need_baseline
from polars_eval.gates.loading import load_spec
from polars_eval.gates.moving import verdict_on
from polars_eval.gates.record import need_fit
from polars_eval.gates.spec import IntoSpec, Spec
from polars_eval.gates.telling import junit, markdown
from polars_eval.gates.verdict import Verdict
from polars_eval.gates.windows import Since, need_clock, up_to
from polars_eval.scoring.guards import announce
from polars_eval.storage.baselines import Baseline, load_baseline

if TYPE_CHECKING:
    from polars_eval.charts.style import Chart

IntoBaseline: TypeAlias = Baseline | IntoPath


class GateResult:
    """What `df.eval.gate` found. It is true if the batch passed, and prints as a digest."""

    __module__ = "polars_eval"

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict

    @property
    def table(self) -> pl.DataFrame:
        """A row for each rule, group and window.

        The columns are the groups, `gate`, `metric`, `rule`, `status` ("pass", "warn", "fail",
        "wait", "skip" or "pending"), `reason`, `estimate`, `limit`, `baseline`, `worsening`,
        `detectable`, `n` and `message`. With `time`, the start of the `window` follows the groups,
        and `normal_lower` and `normal_upper` follow `detectable`. A group column that has one of
        those names gets the suffix `_group`. In a promotion, `baseline` is the champion's value.
        """
        return self._verdict.table

    @property
    def passed(self) -> bool:
        """Whether no check failed. Warnings do not count."""
        return self._verdict.passed

    @property
    def decision(self) -> Literal["promote", "wait", "reject"] | None:
        """For a gate file with a `reference`. Only "promote" passes."""
        return self._verdict.decision

    def to_json(self) -> str:
        """What `polars-eval gate --format json` prints: the verdict, its origin and its checks."""
        return self._verdict.to_json()

    def to_markdown(self) -> str:
        """The verdict and its failures, to post in a chat or a pull request."""
        return markdown(self._verdict)

    def to_junit(self) -> str:
        """What `polars-eval gate --junit` writes: a test case for each check."""
        return junit(self._verdict.checks.to_dicts())

    def plot(self) -> Chart:
        """Each gated value in these windows and earlier ones, with its band and its failures."""
        from polars_eval.charts.gates import over_time

        return over_time(self._verdict)

    def report(self, path: IntoPath = "gate.html", *, title: str = "Gate report") -> Path:
        """Writes the verdict as one page that works offline. It needs the extra `export`."""
        from polars_eval.charts.report.of_gates import page

        return page(self._verdict).write(path, title)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([self._verdict.headline, *self._verdict.lines()])

    def _repr_html_(self) -> str:
        lines = "".join(f"<li>{html.escape(line)}</li>" for line in self._verdict.lines())
        return f"<p><strong>{self._verdict.headline}</strong></p><ul>{lines}</ul>"


def verdict_of(result: GateResult) -> Verdict:
    return result._verdict  # noqa: SLF001


def announced(verdict: Verdict) -> GateResult:
    announce(verdict.advice, "warn")
    return GateResult(verdict)


class GateError(ShortTraceback):
    """`df.eval.require` met a batch that fails its gates. `result` is the `pe.GateResult`."""

    __module__ = "polars_eval"

    def __init__(self, result: GateResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        verdict = verdict_of(self.result)
        return "\n".join([verdict.headline, *verdict.lines(["fail", "wait", "warn"])])


def opened(
    spec: IntoSpec | Spec,
    baseline: IntoBaseline | None,
    since: Since | None = None,
    until: Since | None = None,
    history: Any = None,
) -> tuple[Spec, Baseline | None]:
    """Both, once they are known to go together."""
    spec = load_spec(spec, history)
    if not isinstance(baseline, Baseline | str | os.PathLike | None):
        raise InputError(
            f"baseline must be a pe.Baseline or its path, not {type(baseline).__name__}. "
            "Make one with df.eval.baseline(spec)."
        )
    baseline = baseline if isinstance(baseline, Baseline | None) else load_baseline(baseline)
    need_baseline(spec, baseline)
    need_clock(spec.rivals.clock if spec.rivals else spec.clock, since=since, until=until)
    if baseline:
        need_fit(baseline, spec)
    return spec, baseline


def baseline(
    frame: Frame, spec: IntoSpec, *, until: Since | None = None, history: Any = None
) -> Baseline:
    """The `pe.Baseline` of these rows, for the metrics of `spec`: a gate file's path, or a dict.

    With `time` in the spec, `until` is the last window to take.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max_worsening": 0}]
    >>> df.eval.baseline({"actual": "actual", "predicted": "predicted", "gate": gates})
    <Baseline of mae in 1 group>
    """
    batch = RowBatch.of(frame, load_spec(spec, history), is_baseline=True)
    return make_baseline(batch, until, measures_all=True)


def gate(
    frame: Frame,
    spec: IntoSpec,
    *,
    baseline: IntoBaseline | None = None,
    since: Since | None = None,
    until: Since | None = None,
    history: Any = None,
) -> GateResult:
    """May this batch ship? Read `passed` of the `pe.GateResult`, or print it.

    `spec` is a gate file or the same as a dict; `draft_gates` writes one. A lazy frame is read now.

    `baseline` is a `pe.Baseline` or its path. With `time` in the spec, every window is judged, or
    those from `since` to `until`, each a date or time. Earlier ones are then only context, later
    ones are left out, and a window that should be there and is not fails. For forecasts,
    `history` is the past of each series, as in `backtest`.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max": 1.5}]
    >>> df.eval.gate({"actual": "actual", "predicted": "predicted", "gate": gates})
    FAILED 1 of 1 check.
    FAIL  mae is 2, above max 1.5. (above_max)
    """
    loaded, baseline = opened(spec, baseline, since, until, history)
    return announced(
        verdict_on(RowBatch.of(frame, loaded, is_baseline=False), baseline, since, until)
    )


def require(
    frame: Frame,
    spec: IntoSpec,
    *,
    baseline: IntoBaseline | None = None,
    since: Since | None = None,
    until: Since | None = None,
    history: Any = None,
) -> Frame:
    """The frame itself if it passes its gates, or else `pe.GateError`.

    Checks that only warn give a `pe.GuardWarning`. A lazy frame is read and judged now, and what
    comes back holds the rows that passed. Rows after `until` are not judged, and are left out.

    >>> df = pl.DataFrame({"actual": [3.0, 5.0], "predicted": [2.0, 8.0]})
    >>> gates = [{"metric": "mae", "max": 2.5}]
    >>> df.eval.require({"actual": "actual", "predicted": "predicted", "gate": gates}).height
    2
    """
    loaded, baseline = opened(spec, baseline, since, until, history)
    if not (loaded.forecasts or loaded.rivals):
        need_columns(frame, loaded)
    rows = frame if isinstance(frame, pl.DataFrame) else frame.collect()
    result = gate(rows, loaded, baseline=baseline, since=since, until=until)  # type: ignore[arg-type]
    if not result.passed:
        raise GateError(result)
    announce(verdict_of(result).lines(["warn"]), "warn")
    if (clock := loaded.rivals.clock if loaded.rivals else loaded.clock) and until is not None:
        rows = up_to(rows, clock, until)
    return rows if isinstance(frame, pl.DataFrame) else rows.lazy()
