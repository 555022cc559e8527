"""`df.eval.report`: gathers the results that the page shows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.core.files import IntoPath
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, Flags, Frame, IntoColumn, Predictions, Task
from polars_eval.formulas.catalog import IntoMetric, Metrics, for_users
from polars_eval.formulas.definition import MetricSpec
from polars_eval.gates.spec import IntoSpec
from polars_eval.inference.compare import compare
from polars_eval.namespace.gates import IntoBaseline, gate, verdict_of
from polars_eval.scoring.defaults import choose, choose_one, metric_options
from polars_eval.scoring.plan import is_wide, make_plan
from polars_eval.scoring.score import check, score

_COSTS = ("cost_fp", "cost_fn")
_SAMPLING = ("level", "method", "cluster", "per", "per_weight", "weight_kind", "resamples", "seed")


def dropped_rows(
    rows: pl.DataFrame, actual: Any, predicted: Any, metric: MetricSpec
) -> dict[str, int]:
    source = Source(rows)
    every = make_plan(source, actual, predicted, [metric]).every_metric
    columns = {
        c.name: c for each in every if each.inputs.drops for c in each.inputs.columns.values()
    }
    counts = {
        name: source.rows().select(c.missing.rows.sum()).collect().item()
        for name, c in columns.items()
    }
    return {name: count for name, count in counts.items() if count}


def report(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    path: IntoPath = "report.html",
    title: str = "Model report",
    metric: IntoMetric | None = None,
    metrics: Metrics | None = None,
    model: IntoColumn | None = "model",
    by: Columns | None = None,
    fold: Columns | None = None,
    features: Columns | None = None,
    across: Columns | None = None,
    spec: IntoSpec | None = None,
    baseline: IntoBaseline | None = None,
    task: Task | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> Path:
    """Writes one page that works offline, and gives its path. It needs the extra `export`.

    The page has the conclusion, the leaderboard by `metric`, a table of `metrics`, the guard
    findings, the charts that suit the task, and with `spec` the result of those gates. `features`
    adds the best model's weak segments, and `across` its gaps between groups. `cost_fp` and
    `cost_fn` set the best cutoff. Other keywords, such as `id`, are those of `compare`. A frame
    with no column "model" is one model. A lazy frame is read now.
    """
    from polars_eval.charts.export import converter
    from polars_eval.charts.report import Report

    converter()
    if baseline is not None and spec is None:
        raise InputError("A baseline goes with gates. Pass their file as spec.")
    rows: pl.DataFrame = frame.lazy().collect()
    source = Source(rows)
    if is_wide(predicted):
        predicted, model = source.expand(predicted, "predicted"), None
    elif isinstance(model, str) and model == "model" and model not in rows:
        model = None
    costs = {name: options.pop(name) for name in _COSTS if name in options}
    own = metric_options(metric, {**options, **costs})
    chosen = choose_one(source, actual, predicted, metric, task, own)
    groups, shared = source.expand(by, "by"), metric_options(None, options)
    arguments = {"by": [*groups, *([] if model is None else [model])], "allow": allow}
    sampling = {name: options[name] for name in _SAMPLING if name in options and name not in own}
    arguments |= {name: sampling.get(name) for name in ("per", "per_weight")}
    if sampling.get("per") and not (features is None and across is None):
        raise InputError("features and across divide rows, not units. Leave them or per out.")
    family = chosen.definition.family
    if metrics is None and not family.reads_actual():
        metrics = [for_users(chosen)]
    task = task or family.task
    others = {each.name: each for each in choose(source, actual, predicted, metrics, task, shared)}
    arguments["metrics"] = list({**others, chosen.name: chosen}.values())
    board = compare(
        rows,
        actual,
        predicted,
        metric=for_users(chosen),
        model=model,
        by=groups,
        fold=fold,
        guard="quiet",
        **options,
    )
    return Report(
        rows,
        actual,
        predicted,
        model,
        groups,
        fold,
        chosen,
        options.get("level", 0.95),
        {**chosen.options, **shared, **costs},
        sampling,
        board,
        score(rows, actual, predicted, guard="quiet", **arguments),  # type: ignore[arg-type]
        check(rows, actual, predicted, advice=True, **arguments),  # type: ignore[arg-type]
        None if spec is None else verdict_of(gate(rows, spec, baseline=baseline)),
        dropped_rows(rows, actual, predicted, chosen),
        source.expand(features, "features"),
        source.expand(across, "across"),
    ).write(path, title)
