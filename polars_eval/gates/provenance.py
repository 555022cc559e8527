"""What a verdict says of itself, for the machines that keep it."""

from __future__ import annotations

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from polars_eval.gates.readings import Readings
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import Since
from polars_eval.scoring.plan import is_wide
from polars_eval.storage.baselines import Baseline, origin_of


def provenance(
    spec: Spec, readings: Readings, baseline: Baseline | None, since: Since | None
) -> dict[str, Any]:
    rows = sum(cell.rows for window in readings.cells.values() for cell in window.values())
    # A wide frame has a cell for each model.
    rows //= len(spec.predicted) if spec.metrics and is_wide(spec.predicted) else 1
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "version": version("polars-eval"),
        "judged": {
            "actual": spec.actual,
            "predicted": spec.origin["predicted"],
            "by": list(spec.by),
            "rows": rows,
            "since": None if since is None else str(since),
        },
        "gates": {key: spec.origin[key] for key in ("path", "sha256")},
        "baseline": baseline and origin_of(baseline),
    }
