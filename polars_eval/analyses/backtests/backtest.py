"""The frame method that judges a backtest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_eval.analyses.backtests.forecasts import forecasters
from polars_eval.analyses.backtests.job import Backtest
from polars_eval.analyses.backtests.metrics import default_metrics, settled
from polars_eval.analyses.backtests.units import Names
from polars_eval.core.columns import as_expr, name_of, named
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, listing, need_count, quote, suggest
from polars_eval.core.source import Source, as_list, at_collect
from polars_eval.core.tables import as_frame
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.core.wording import option
from polars_eval.inference.study import need_level
from polars_eval.metrics.catalog import Metrics, resolve
from polars_eval.scoring.guards import Policy
from polars_eval.scoring.plan import held


def _roots(value: IntoColumn) -> list[str]:
    return [value] if isinstance(value, str) else value.meta.root_names()


def need_names(source: Source, names: Names, groups: Sequence[IntoColumn]) -> None:
    if not all(
        isinstance(name, str) for name in [*names.series, names.time, *as_list(names.origin)]
    ):
        raise InputError(
            "series, time and origin are names, which history shares. Compute any expression first."
        )
    for name in (name for each in groups for name in _roots(each)):
        if name not in source.schema and name != "horizon":
            hint = suggest(name, [*source.schema, "horizon"])
            raise InputError(f"There is no column {quote(name)}, given as by. {hint}")
    for role, given in [("series", names.series), ("origin", as_list(names.origin))]:
        for name in (name for name in given if name not in source.schema):
            raise InputError(
                f"There is no column {quote(name)}, given as {role}. "
                f"{suggest(name, source.schema)} If there is only one {role}, "
                f"pass {option(role, None)}."
            )
    source.need(names.time, "time")


def history_of(history: Any, names: Names, actual: IntoColumn) -> pl.LazyFrame:
    """The columns of the series and the time, and then the actuals."""
    source = Source(as_frame(history, "history"))
    for name in [*names.series, names.time, *_roots(actual)]:
        source.need(name, "a column of history, which has a row for each series and time")
    source.take(actual, "actual").need_numbers("The actual of history")
    values = as_expr(actual, "actual").cast(pl.Float64).alias("\0")
    return source.frame.lazy().select(*map(named, [*names.series, names.time]), values)


def with_model_column(frame: Frame, model: IntoColumn | None) -> Frame:
    """With the column that names the models of a long frame called "model"."""
    if (model := "model" if model is None else name_of(model, "model")) == "model":
        return frame
    Source(frame).need(model, "model")
    if "model" in frame.collect_schema():
        raise InputError(
            f'The frame has a column "model" beside {quote(model)}, which names the models. '
            "Rename or drop it."
        )
    return frame.rename({model: "model"})


def backtest(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions | None = None,
    *,
    history: Any = None,
    series: str | Sequence[str] | None = "unique_id",
    time: str = "ds",
    origin: str | None = "cutoff",
    model: str = "model",
    metrics: Metrics | None = None,
    by: Columns | None = None,
    season: int | None = None,
    date_format: str | None = None,
    reference: str | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Which forecast is best, over many series? A leaderboard for each metric.

    `series`, `time` and `origin`, the last time that a forecast had seen, name your columns.
    `predicted` lists a column for each model, by default all other columns of numbers; or a column
    `model` names each row's. `history` has the series, the time and the actual, and gives the
    naive rule, which repeats the last season. `by="horizon"` gives a board for each step ahead.

    Read `estimate`, and `skill`, the share of the naive rule's error that is saved.
    `tied_with_best` and `beats_naive` are about future dates, and need many origins to tell;
    `tied_on_these_dates` and `beats_naive_on_these_dates` are about these alone.

    >>> history = pl.DataFrame({"unique_id": "a", "ds": [1, 2, 3], "y": [2.0, 4.0, 2.0]})
    >>> df = pl.DataFrame({"unique_id": "a", "ds": [4, 5], "cutoff": 3, "y": 4.0, "ets": 3.0})
    >>> board = df.eval.backtest("y", history=history, metrics="mase", allow="few_origins")
    >>> board.select("model", "estimate", "naive", "skill").rows()
    [('ets', 0.5, 1.0, 0.5)]

    Each metric is taken for each series and origin, and then averaged, weighted by `per_weight`.
    For that of all rows together, use `score`. The other columns are those of `compare`. `season`
    is by default the calendar's, if history shows it. Columns such as "ets-lo-80" are the interval
    of "ets". The rest of the design, such as `cluster`, does not apply, and is refused.
    """
    design.refuse("backtest", "horizon", 'for a result at each step ahead, pass by="horizon".')
    design.refuse(
        "backtest",
        "cluster per order_by fold weight_kind",
        "series, time and origin say how its rows were sampled.",
    )
    per_weight, frame = design.per_weight, with_model_column(frame, model)
    policy, source = Policy.of(guard, allow), Source(frame)
    names, groups = Names(as_list(series), time, origin, date_format), source.expand(by, "by")
    need_names(source, names, groups)
    if options.get("cutoff") is not None:
        raise InputError("A backtest has no classes to cut. Name the last time seen as origin.")
    source.take(actual, "actual").need_numbers("actual")
    chosen = [] if metrics is None else resolve(metrics, options)
    read = [actual, *groups, *as_list(per_weight), *as_list(options.get("weight"))]
    read += [column for column, _ in held(None, None, chosen)]
    others = {*names.case, "horizon", "model", *(name for each in read for name in _roots(each))}
    models, is_long = forecasters(source, predicted, others), "model" in source.schema
    if is_long and len(models) > 1:
        raise InputError(
            'The frame has a column "model", and several columns that may be its forecasts: '
            f"{listing(model.name for model in models)}. Name the one in predicted."
        )
    has_history = history is not None
    chosen = chosen or resolve(default_metrics(models, has_history, groups), options)
    job = Backtest(
        actual,
        models,
        is_long,
        history_of(history, names, actual) if has_history else None,
        names,
        None if season is None else need_count("season", season),
        [settled(metric, models, has_history) for metric in chosen],
        groups,
        per_weight,
        None if reference is None else str(reference),
        need_level(level),
        policy.allow,
    )
    schema = job.schema(source.schema)
    if isinstance(frame, pl.DataFrame):
        return job.table(frame, policy)
    return at_collect(frame, lambda rows: job.table(rows, policy), schema)
