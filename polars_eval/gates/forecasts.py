"""Forecasts in a gate, whose units, scales and naive rule are those of `backtest`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.analyses.backtests.backtest import backtest, history_of, need_names
from polars_eval.analyses.backtests.job import is_contradicted
from polars_eval.analyses.backtests.units import SCALES, UNIT, Names, SeriesOrigins
from polars_eval.core.errors import InputError
from polars_eval.core.source import Source, as_list
from polars_eval.core.wording import option
from polars_eval.metrics.catalog import for_users
from polars_eval.metrics.formulas.definition import MetricSpec

#: The column that numbers the units, under a name that messages can show.
PER = "series and origin"


@dataclass(frozen=True)
class ForecastSpec:
    names: Names
    season: int | None
    history: Any

    @classmethod
    def of(cls, top: Mapping[str, Any], history: Any) -> ForecastSpec | None:
        """None for a gate file that is not about forecasts."""
        if history is None and "forecasts" not in top:
            return None
        for key in {"per", "cluster"} & set(top):
            raise InputError(f"Forecasts are sampled by series and origin. Remove {key}.")
        own = top.get("forecasts", {})
        series = [*filter(None, as_list(own.get("series", "unique_id")))]
        origin = own.get("origin", "cutoff") or None
        names = Names(series, own.get("time", "ds"), origin, top.get("date_format"))
        return cls(names, own.get("season"), history)

    def scaled(self, metric: MetricSpec, *, is_held_to_baseline: bool) -> MetricSpec:
        name = metric.definition.name
        if name not in SCALES or "scale" in metric.options:
            return metric
        if is_held_to_baseline and self.season is None:
            raise InputError(
                f"{name} must have one season in the baseline and tonight. Give it as season, "
                "under [forecasts]."
            )
        return metric.changed(scale=SCALES[name])

    def _need_history(self, use: str) -> None:
        if self.history is None:
            raise InputError(
                f"{use} needs the past of each series. Pass it as {option('history')}."
            )

    def with_units(
        self, frame: pl.DataFrame | pl.LazyFrame, actual: str, metrics: Sequence[MetricSpec]
    ) -> pl.DataFrame:
        """The rows, with their `PER` and any `SCALES`."""
        for metric in (m for m in metrics if m.options.get("scale") in SCALES.values()):
            self._need_history(metric.definition.name)
        need_names(Source(frame), self.names, ())
        rows = frame.lazy().collect()
        if rows.is_empty():
            return rows.with_columns(pl.lit(0.0).alias(name) for name in (PER, *SCALES.values()))
        past = (
            None if self.history is None else history_of(self.history, self.names, actual).collect()
        )
        units = SeriesOrigins.of(rows, past, self.names, self.season)
        if is_contradicted(units, actual):
            raise InputError(
                f"history has other values of {actual} than the forecasts' rows do, for the same "
                "series and times. Give both on one scale."
            )
        return units.rows.rename({UNIT: PER})

    def against_naive(
        self,
        rows: pl.DataFrame,
        columns: tuple[str, Any],
        metric: MetricSpec,
        by: Sequence[str],
        level: float,
    ) -> pl.DataFrame:
        """The leaderboards of `backtest` for the actual and predicted `columns`, keys first."""
        self._need_history("beats_naive")
        own = {k: v for k, v in metric.options.items() if v not in SCALES.values()}
        # Where "model" is among the groups, each model has a leaderboard of its own.
        groups = [pl.col(name).alias(f"\0{i}") for i, name in enumerate(by)]
        found = backtest(
            rows.with_columns(groups).drop("model", strict=False),
            *columns,
            history=self.history,
            **vars(self.names),
            season=self.season,
            metrics=[for_users(replace(metric, options=own))],
            by=[f"\0{i}" for i in range(len(by))],
            level=level,
            guard="quiet",
        )
        return found
