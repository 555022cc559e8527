"""`df.eval.report`: gathers the results that the page shows."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import polars as pl

from polars_eval.analyses.compare import compare
from polars_eval.analyses.cutoffs import best_cutoff
from polars_eval.api.gates import IntoBaseline, gate, verdict_of
from polars_eval.core.columns import as_expr, name_of
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.files import IntoPath
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.core.survival import is_survival
from polars_eval.core.types import Columns, Flags, Frame, IntoColumn, Predictions, Task
from polars_eval.gates.spec import IntoSpec
from polars_eval.gates.windows import Since
from polars_eval.inference.study import RESAMPLES, in_order, need_level
from polars_eval.metrics.catalog import BUILT_IN, IntoMetric, Metrics, built_in, for_users
from polars_eval.metrics.families.expectations import Expectations
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose, choose_ranking, holds_classes, metric_options
from polars_eval.scoring.guards import allowed
from polars_eval.scoring.plan import is_wide
from polars_eval.scoring.score import check, score

_COSTS = ("cost_fp", "cost_fn", "costs")


def _at_cheapest(
    rows: pl.DataFrame, actual: Any, predicted: Any, model: Any, cost: MetricSpec
) -> tuple[Any, dict[Any, float | None]]:
    """Each model's calls at its own best cutoff, as 1.0 and 0.0, and those cutoffs."""
    found = best_cutoff(
        rows, actual, predicted, by=model, fold=False, guard="quiet", **cost.options
    )
    # A model that cannot be scored has none, and its flags will say why.
    best = found["cutoff"].fill_null(0.5)

    def calls(scores: Any, cutoff: float | pl.Expr) -> pl.Expr:
        called = as_expr(scores, "predicted").cast(pl.Float64).fill_nan(None) >= cutoff
        return called.cast(pl.Float64).alias(name_of(scores, "predicted"))

    if model is None:
        names = [name_of(each, "predicted") for each in as_list(predicted)]
        judged = list(map(calls, as_list(predicted), best))
        return judged if is_wide(predicted) else judged[0], dict(
            zip(names, found["cutoff"], strict=True)
        )
    each = as_expr(model, "model").replace_strict(found[:, 0], best, return_dtype=pl.Float64)
    return calls(predicted, each), dict(found.select(pl.first(), "cutoff").rows())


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
    task: Task | None = None,
    notes: str | None = None,
    sections: Mapping[str, Any] | None = None,
    allow: Flags | None = None,
    **options: Any,
) -> Path:
    """Writes one page that works offline, and gives its path. It needs the extra `export`.

    It has the conclusion, its basis, the leaderboard, a table of `metrics`, the findings, and the
    tables and charts that suit the task. Models are ranked by `metric`; else by cost, given
    `cost_fp`, `cost_fn` or `costs`; else by the first default metric. `spec` adds the result of
    those gates, `features` the best model's weak segments, and `across` its gaps between groups.
    `notes` is your own text, and `sections` maps titles to your text, frames and Altair charts.
    Keywords such as `id` and `cluster` are those of `compare`, and hold in every section. A lazy
    frame is read now.
    """
    from polars_eval.charts.export import converter
    from polars_eval.charts.report.page import Page
    from polars_eval.charts.report.parts import own_sections
    from polars_eval.charts.report.subject import ReportSubject, Testing

    converter()
    authored = own_sections(notes, sections)
    if spec is None and not (baseline is None and since is None and until is None):
        raise InputError(
            "A baseline, like since and until, goes with gates. Pass their file as spec."
        )
    if features is not None:
        design.refuse("features", "per", "weak segments divide rows, not units. Leave one out.")
    rows: pl.DataFrame = frame.lazy().collect()
    source = Source(rows)
    if is_wide(predicted):
        predicted, model = source.expand(predicted, "predicted"), None
    elif isinstance(model, str) and model == "model" and model not in rows:
        model = None
    has_lists = actual is not None and is_list(source.take(actual, "actual"))
    if metric is None and metrics and (has_lists or design.per is not None):
        metric = as_list(metrics)[0]
    costs = {name: options.pop(name) for name in _COSTS if name in options}
    shared, own = metric_options(None, options), options | metric_options(metric, costs)
    shared |= {"at": options["at"]} if "at" in options and metrics is None else {}
    chosen = choose_ranking(source, actual, predicted, metric, task, own)
    family, judged, cutoffs = chosen.definition.family, predicted, dict[Any, float | None]()
    if metrics is None and (
        not family.reads_actual() or (chosen.definition.ranks_list and has_lists)
    ):
        metrics = [for_users(chosen)]
    takes_both = family is Expectations or chosen.definition is BUILT_IN["lorenz_gini"]
    if task is None and takes_both and holds_classes(source, actual):
        task, family = "classification", Scores
    is_timed = actual is not None and is_survival(source.take(actual, "actual").dtype)
    task = "regression" if is_timed else task or family.task
    if chosen.options.get("missing") == "unranked":
        metrics = metrics or [for_users(chosen)]
    listed = choose(source, actual, predicted, metrics, task, shared)
    if costs and task == "classification":
        cost = built_in("cost", **costs).with_shared(shared)
        is_decided = (
            family is not Scores or "cutoff" in cost.options or isinstance(predicted, Mapping)
        )
        if not is_decided and "costs" in costs:
            raise InputError("costs is for many classes. For one score, give cost_fp and cost_fn.")
        if is_decided:
            listed.append(cost)
        if metric is None:
            chosen = cost if is_decided else cost.changed(cutoff=0.5)
            if not is_decided and rows.height:
                judged, cutoffs = _at_cheapest(rows, actual, predicted, model, cost)
    if not cutoffs:
        listed.append(chosen)
    chosen, *listed = in_order([chosen, *{each.name: each for each in listed}.values()], design)
    groups = source.expand(by, "by")
    testing = Testing(id, reference, need_level(level), method, resamples, seed)
    ranking: dict[str, Any] = {"metric": for_users(chosen), "model": model, "by": groups}
    board = compare(rows, actual, judged, design=design, guard="quiet", **ranking, **vars(testing))
    arguments: dict[str, Any] = {"per": design.per, "per_weight": design.per_weight}
    arguments |= {"by": [*groups, *as_list(model)], "allow": allow, "metrics": listed}
    subject = ReportSubject(
        *(rows, actual, predicted, judged, cutoffs, model, groups, chosen),
        options={**({} if cutoffs else chosen.options), **shared, **costs},
        design=design,
        testing=testing,
        is_of_classes=task == "classification",
        board=board,
        scores=score(rows, actual, predicted, guard="quiet", **arguments),
    )
    return Page(
        subject,
        check(rows, actual, predicted, advice=True, **arguments),
        allowed(allow),
        None
        if spec is None
        else verdict_of(gate(rows, spec, baseline=baseline, since=since, until=until)),
        source.expand(features, "features"),
        source.expand(across, "across"),
        *authored,
    ).write(path, title)
