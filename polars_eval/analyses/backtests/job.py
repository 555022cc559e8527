"""From the rows of a backtest to its leaderboards."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_eval.analyses.backtests.boards import (
    NAIVE_RULE,
    OF_NAIVE_RULE,
    ON_THESE_DATES,
    BacktestBoards,
)
from polars_eval.analyses.backtests.forecasts import Forecaster, side_by_side
from polars_eval.analyses.backtests.metrics import is_spread, naive_spread
from polars_eval.analyses.backtests.units import HORIZON, NAIVE, SCALES, UNIT, Names, SeriesOrigins
from polars_eval.analyses.leaderboard import OWN, STANDINGS, need_reference
from polars_eval.core.columns import as_expr, name_of
from polars_eval.core.distributions import of_draws
from polars_eval.core.errors import InputError
from polars_eval.core.source import Source, need_free_names
from polars_eval.core.types import IntoColumn
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.guards import Checks, Policy, flag_check
from polars_eval.scoring.per import Per, PerPlan
from polars_eval.scoring.plan import make_plan

RESULT: dict[str, Any] = {
    "metric": pl.String,
    "model": pl.String,
    "estimate": pl.Float64,
    "tied_with_best": pl.Boolean,
    **OWN,
    **STANDINGS,
    "skill": pl.Float64,
    "season": pl.Int64,
    "p_on_these_dates": pl.Float64,
    "tied_on_these_dates": pl.Boolean,
    "beats_naive_on_these_dates": pl.Boolean,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
MOST_BOARDS = 10_000
_DIFFERS = "history_differs"


@dataclass(frozen=True)
class Backtest:
    actual: IntoColumn
    models: Sequence[Forecaster]
    is_long: bool
    history: pl.LazyFrame | None
    names: Names
    #: None leaves it to the calendar and the history.
    season: int | None
    metrics: Sequence[MetricSpec]
    by: Sequence[Any]
    per_weight: IntoColumn | None
    reference: str | None
    level: float
    allow: frozenset[str]

    def _plans(
        self, rows: pl.DataFrame, models: Sequence[Forecaster], season: int = 1
    ) -> Iterator[tuple[Source, PerPlan]]:
        """One for each kind of metric, since not every model has every kind of forecast."""

        def kind(metric: MetricSpec) -> str:
            is_drawn = is_spread(metric) and not metric.definition.own
            return "draws" if is_drawn else "quantiles" if is_spread(metric) else "points"

        for which in dict.fromkeys(map(kind, self.metrics)):
            metrics = [metric for metric in self.metrics if kind(metric) == which]
            given: list[Any] = [m.spread for m in models if m.spread]
            if which == "points":
                given = [m.point for m in models]
            if self.history is not None and which != "draws":
                given.append(NAIVE if which == "points" else naive_spread(metrics, season))
            source = Source(rows, self.by, allow=self.allow)
            units = Per.of(source, UNIT, self.per_weight)
            name = ", ".join(self.names.series) or self.names.time
            source.keys[-1] = replace(units.keys[0], name=name)
            units = replace(units, keys=source.keys[-1:])
            plan = units.applied(make_plan(source, self.actual, given, metrics, pools=True))
            names = [m.name for m in models if which == "points" or m.spread]
            labelled = zip(plan.models, [*names, NAIVE_RULE], strict=False)
            assert isinstance(plan, PerPlan)
            source.take(HORIZON, "horizon")
            yield source, replace(plan, models=tuple(replace(m, label=n) for m, n in labelled))

    def schema(self, given: Mapping[str, pl.DataType]) -> dict[str, Any]:
        """The schema of the result. A bad call fails here."""
        added = dict.fromkeys([NAIVE, *SCALES.values()], pl.Float64)
        empty = pl.DataFrame(schema={**given, UNIT: pl.Int64, HORIZON: pl.Int64, **added})
        plans = self._plans(self._with_horizon(empty), self.models)
        keys, *_ = (plan.checked().keys for _, plan in plans)
        need_free_names(keys, RESULT)
        return {**{key.name: key.dtype for key in keys}, **RESULT}

    def _with_horizon(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if "horizon" in rows else rows.with_columns(horizon=HORIZON)

    def _absences(self, rows: pl.DataFrame, models: Sequence[Forecaster]) -> pl.DataFrame:
        """For each column of forecasts that a metric reads, whether each row lacks it."""
        source, has_spread = Source(rows), any(map(is_spread, self.metrics))
        given = (m.columns if has_spread or not m.stated else [m.point] for m in models)
        columns = {c.name: c for own in given for c in source.take_all(own, "predicted")}
        return (
            source.rows()
            .select(
                **{
                    name: of_draws(c, "reach").is_nan() if c.dtype.is_nested() else c.missing.rows
                    for name, c in columns.items()
                }
            )
            .collect()
        )

    @np.errstate(all="ignore")
    def table(self, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
        models, reports = self.models, []
        if rows.is_empty():
            raise InputError("There are no forecasts to judge. Check the filters upstream.")
        if self.is_long:
            rows, models = side_by_side(rows, models[0], self.names.case, self.actual)
        need_reference(self.reference, [model.name for model in models])
        history = None if self.history is None else self.history.collect()
        units = SeriesOrigins.of(rows, history, self.names, self.season)
        rows, dropped = self._with_horizon(units.rows), 0
        if differs := is_contradicted(units, self.actual):
            reports.append(_contradicted(name_of(self.actual, "actual")))
        if any(metric.options.get("missing") == "drop" for metric in self.metrics):
            absent = self._absences(rows, models)
            lacks_any = absent.select(pl.any_horizontal(pl.all())).to_series()
            if dropped := int(lacks_any.sum()):
                rows = rows.filter(~lacks_any)
                reports.append(_dropped(dropped, [each.name for each in absent if each.any()]))
        parts = []
        for source, plan in self._plans(rows, models, units.season):
            own = source.collect(source.rows())
            if own.height > MOST_BOARDS and plan.slots and own.n_unique(plan.slots) > MOST_BOARDS:
                raise InputError(f"by makes over {MOST_BOARDS:,} leaderboards. Use coarser groups.")
            horizon = source.take(HORIZON, "horizon").slot
            boards = BacktestBoards(
                plan, own, units, self.names, self.level, self.reference, horizon
            )
            found = list(boards.found())
            reports += boards.reports(found)
            table = pl.DataFrame(found, {"group": pl.Int64, **RESULT})
            keys = (
                boards.groups[key.slot].gather(table["group"]).alias(key.name) for key in plan.keys
            )
            parts.append(pl.DataFrame([*keys, table["group"].alias("\0"), *table[list(RESULT)]]))
        policy.report(*reports)
        order = pl.col("metric").cast(pl.Enum([metric.name for metric in self.metrics]))
        result = pl.concat(parts).sort("\0", order, maintain_order=True).drop("\0")
        of_all = {"dropped_forecasts": dropped, _DIFFERS: differs}
        raised = pl.lit([flag for flag in of_all if of_all[flag]], pl.List(pl.String))
        flags = pl.col("flags").list.concat(raised)
        figures = pl.col("standard_error", "lower", "upper", "skill")
        season = pl.lit(None if history is None else units.season, pl.Int64).alias("season")
        result = result.with_columns(flags, season, pl.when(figures.is_finite()).then(figures))
        return self._without_history(result) if differs and _DIFFERS not in self.allow else result

    def _without_history(self, result: pl.DataFrame) -> pl.DataFrame:
        """With null for all that rests on it."""
        scaled = [m.name for m in self.metrics if str(m.options.get("scale")) in SCALES.values()]
        figures = pl.col(*OWN, *STANDINGS, *ON_THESE_DATES)
        result = result.with_columns(pl.when(~pl.col("metric").is_in(scaled)).then(figures))
        return result.with_columns(pl.lit(None, RESULT[k]).alias(k) for k in OF_NAIVE_RULE)


def is_contradicted(units: SeriesOrigins, actual: IntoColumn) -> bool:
    """Revisions move some actuals a little, and another scale moves most by far."""
    first = units.rows.head(len(units.recorded))
    own = first.select(as_expr(actual, "actual").cast(pl.Float64))[:, 0].to_numpy()
    is_known = np.isfinite(own + units.recorded) & ((own != 0) | (units.recorded != 0))
    is_far = ~np.isclose(own, units.recorded, rtol=0.2, atol=0)
    return bool(2 * is_far[is_known].sum() > is_known.sum())


def _contradicted(column: str) -> tuple[Checks, pl.DataFrame]:
    check = flag_check(_DIFFERS, "what rests on history", column)
    return Checks({"differs": check}, {}), pl.DataFrame({"differs": [1]})


def _dropped(count: int, names: Sequence[str]) -> tuple[Checks, pl.DataFrame]:
    column = ", ".join(names if len(names) <= 3 else [*names[:3], "..."])
    check = flag_check("dropped_forecasts", "backtest", column)
    return Checks({"dropped": check}, {}), pl.DataFrame({"dropped": [count]})
