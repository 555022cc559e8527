"""`df.eval.report`: gathers the results that the page shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import polars as pl

from polars_eval.analyses.backtests.backtest import backtest, with_model_column
from polars_eval.analyses.backtests.forecasts import forecasters
from polars_eval.analyses.compare import compare
from polars_eval.api.gates import IntoBaseline, gate, verdict_of
from polars_eval.core.columns import named
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.files import IntoPath
from polars_eval.core.source import Source, as_list
from polars_eval.core.types import Columns, Flags, Frame, IntoColumn, Predictions, Task
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.windows import Since
from polars_eval.inference.study import RESAMPLES, in_order, need_level
from polars_eval.metrics.catalog import IntoMetric, Metrics, for_users, spec_of
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.guards import allowed, announce
from polars_eval.scoring.plan import is_wide
from polars_eval.scoring.score import check, score


def _of_backtest(
    rows: pl.DataFrame, actual: Any, predicted: Any, metrics: list[Any], given: dict[str, Any]
) -> tuple[pl.DataFrame, list[MetricSpec], tuple[int, int, int]]:
    """The leaderboards, their metrics, and the numbers of series, origins and forecasts."""
    boards = backtest(rows, actual, predicted, metrics=metrics or None, guard="quiet", **given)
    names = boards["metric"].unique(maintain_order=True)
    known = {each.name: each for each in map(spec_of, metrics)}
    series, origins = (
        rows.select(map(named, columns)).n_unique() if (columns := as_list(given[role])) else 1
        for role in ("series", "origin")
    )
    count = rows.height // (rows["model"].n_unique() if "model" in rows else 1)
    chosen = [known.get(name) or spec_of(name) for name in names]
    if any(each.definition.kind == "distributions" for each in chosen):
        spreads = [m.spread for m in forecasters(Source(rows), predicted, ()) if m.spread]
        chosen = [each.for_models(spreads) for each in chosen]
    return boards, chosen, (series, origins, count)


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
    id: Columns | None = None,
    reference: Any = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    method: Literal["auto", "influence", "bootstrap"] = "auto",
    resamples: int = RESAMPLES,
    seed: int = 0,
    features: Columns | None = None,
    across: Columns | None = None,
    spec: IntoSpec | None = None,
    baseline: IntoBaseline | None = None,
    since: Since | None = None,
    until: Since | None = None,
    history: Any = None,
    series: str | Sequence[str] | None = "unique_id",
    time: str = "ds",
    origin: str | None = "cutoff",
    task: Task | None = None,
    notes: str | None = None,
    sections: Mapping[str, Any] | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> Path:
    """What should I tell others? Writes one web page that works offline, and gives its path.

    It opens with the answer: which model, how sure, at which cutoff, what to expect, and the main
    risk. A notebook shows the page itself. It needs the extra `export`.

    Give the models as to `compare`, or for forecasts the arguments of `backtest`. Given `cost_fn`
    for a miss and `cost_fp` for a false alarm, each model is judged at its own best cutoff:

        df.eval.report("fraud", ["old", "new"], cost_fn=10, path="fraud.html")

    Less often: `metric` ranks the models. `features` adds the best model's weak segments, `across`
    its gaps between groups, and `spec` the result of those gates. `notes` is your own text, and
    `sections` maps titles to your text, frames and Altair charts. Keywords such as `id` and
    `cluster` hold in every section. A lazy frame is read now.
    """
    from polars_eval.charts.export import converter
    from polars_eval.charts.report import of_backtests, of_models
    from polars_eval.charts.report.choice import report_metrics
    from polars_eval.charts.report.own_cutoffs import OwnCutoffs
    from polars_eval.charts.report.page import need_page_name
    from polars_eval.charts.report.parts import own_sections
    from polars_eval.charts.report.subject import ReportSubject, Testing

    converter()
    need_page_name(path)
    testing = Testing(id, reference, need_level(level), method, resamples, seed)
    authored = own_sections(notes, sections)
    if spec is None and not (baseline is None and since is None and until is None):
        raise InputError(
            "A baseline, like since and until, goes with gates. Pass their file as spec."
        )
    if features is not None:
        design.refuse("features", "per", "weak segments divide rows, not units. Leave one out.")
    rows: pl.DataFrame = frame.lazy().collect()
    source, names = Source(rows), {"series": series, "time": time, "origin": origin}
    has_forecasts = predicted is None and actual is not None and {time, origin} <= {*rows.columns}
    if has_forecasts or history is not None or [*names.values()] != ["unique_id", "ds", "cutoff"]:
        others = {"spec": spec, "features": features, "across": across, "task": task}
        for name, value in (others | testing.given).items():
            if value is not None and name not in ("reference", "level"):
                raise InputError(f"The report of a backtest takes no {name}. Leave it out.")
        rows = with_model_column(rows, model)
        given = {"history": history, "by": by, "reference": reference, "allow": allow, **names}
        given |= {"design": design, "level": level, **options}
        wanted = [*as_list(metric), *(each for each in as_list(metrics) if each != metric)]
        found = _of_backtest(rows, actual, predicted, wanted, given)
        own_parts = [*authored[0], *authored[1]]
        return of_backtests.page(*found, level, allowed(allow), own_parts).write(path, title)
    if is_wide(predicted):
        predicted, model = source.expand(predicted, "predicted"), None
    elif isinstance(model, str) and model == "model" and model not in rows:
        model = None
    has_units = design.per is not None
    choice = report_metrics(
        rows, actual, predicted, metric, metrics, task, options, has_units=has_units
    )
    judged, cutoffs = predicted, dict[Any, float | None]()
    if choice.has_own_cutoffs and choice.objective and rows.height:
        own = OwnCutoffs.of(rows, actual, predicted, model, choice.objective)
        judged, cutoffs = own.calls, own.by_model
    listed = choice.listed if cutoffs else [*choice.listed, choice.ranking]
    chosen, *listed = in_order([choice.ranking, *{m.name: m for m in listed}.values()], design)
    groups = source.expand(by, "by")
    ranking: dict[str, Any] = {"metric": for_users(chosen), "model": model, "by": groups}
    ranking["allow"] = allow
    board = compare(rows, actual, judged, design=design, guard="quiet", **ranking, **vars(testing))
    arguments: dict[str, Any] = {"per": design.per, "per_weight": design.per_weight}
    arguments |= {"by": [*groups, *as_list(model)], "allow": allow, "metrics": listed}
    subject = ReportSubject(
        *(rows, actual, predicted, judged, cutoffs, choice.objective, model, groups, chosen),
        options={**({} if cutoffs else chosen.options), **choice.shared, **choice.costs},
        design=design,
        testing=testing,
        is_of_classes=choice.task == "classification",
        board=board,
        allow=allow,
        scores=score(rows, actual, predicted, guard="quiet", **arguments),
    )
    checked = check(rows, actual, predicted, advice=True, **arguments)
    if board.height and not board["estimate"].count():
        why = "".join(f" {text[:1].upper()}{text[1:]}" for text in checked["message"][:1])
        announce([f"No model has a value of {chosen.name}, as the report says.{why}"], "warn")
    verdict = None
    if spec is not None:
        verdict = verdict_of(gate(rows, spec, baseline=baseline, since=since, until=until))
    searched = source.expand(features, "features"), source.expand(across, "across")
    page = of_models.page(subject, checked, allowed(allow), verdict, *searched, authored)
    return page.write(path, title)
