"""One page that answers: which model is best, can that be trusted, and does it pass?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from polars_eval.analyses.gaps import gaps
from polars_eval.analyses.segments import weak_segments
from polars_eval.charts import (
    classes,
    cutoffs,
    errors,
    export,
    forecasts,
    models,
    ranking,
    roc,
    segments,
)
from polars_eval.charts.gates import over_time
from polars_eval.charts.layout import keys_of, unchecked
from polars_eval.charts.style import Chart
from polars_eval.core.columns import ModelColumns, as_expr, name_of, named
from polars_eval.core.distributions import central_intervals
from polars_eval.core.errors import counted, quote, shown
from polars_eval.core.files import IntoPath, write_text
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.formulas.catalog import for_users
from polars_eval.formulas.definition import SHARED, MetricSpec
from polars_eval.gates.verdict import Verdict
from polars_eval.inference.wording import conclusions, ranked

_ROWS = 200
#: More groups than this get tables, but no panel each.
_GROUPS = 12
_PANELS = 6
_METHODS = {
    "delong": "DeLong's test",
    "mcnemar": "McNemar's exact test",
    "diebold_mariano": "the Diebold-Mariano test",
    "corrected_t": "the corrected t-test over folds",
    "influence": "a paired t-test of each case's influence",
    "bootstrap": "a paired bootstrap",
}


def _grid(table: pl.DataFrame, strong: Sequence[Any] = ()) -> dict[str, Any]:
    return {
        "header": table.columns,
        "numbers": [name for name, dtype in table.schema.items() if dtype.is_numeric()],
        "rows": [[shown(value) for value in row] for row in table.head(_ROWS).rows()],
        "strong": [i for i, each in enumerate(strong) if each],
        "more": max(table.height - _ROWS, 0),
    }


@dataclass(frozen=True)
class Report:
    frame: pl.DataFrame
    actual: Any
    predicted: Any
    #: The column of model names in a long frame.
    model: Any
    by: list[Any]
    fold: Any
    metric: MetricSpec
    level: float
    #: Those of metrics, which the charts take too.
    options: Mapping[str, Any]
    #: Those of `interval`.
    sampling: Mapping[str, Any]
    board: pl.DataFrame
    scores: pl.DataFrame
    findings: pl.DataFrame
    gates: Verdict | None
    #: The rows that `missing="drop"` left out, by the column that they lacked.
    dropped: Mapping[str, int]
    features: list[Any]
    across: list[Any]

    @property
    def _groups(self) -> list[str]:
        return keys_of(self.board, "model")

    @property
    def _has_lists(self) -> bool:
        is_unranked = self.options.get("missing") == "unranked"
        return is_unranked or is_list(Source(self.frame).take(self.actual, "actual"))

    def _first(self, count: int) -> tuple[pl.DataFrame, Any, Any]:
        """The frame, `actual` and `predicted` of the best few models."""
        names = ranked(self.board, self.metric)[:count]
        if self.model is not None:
            column = as_expr(self.model, "model")
            return (
                self.frame.filter(column.is_in(names, nulls_equal=True)),
                self.actual,
                self.predicted,
            )
        if isinstance(self.predicted, list):
            given = {
                p.name if isinstance(p, ModelColumns) else name_of(p, "predicted"): p
                for p in self.predicted
            }
            return self.frame, self.actual, [given[name] for name in names]
        return self.frame, self.actual, self.predicted

    def _of_best(self, analysis: Callable[..., Any], *keys: str, **given: Any) -> pl.DataFrame:
        own = {k: v for k, v in self.sampling.items() if k in ("cluster", "weight_kind", *keys)}
        found: pl.DataFrame = analysis(
            *self._first(1), by=self.by, level=self.level, guard="quiet", **own, **given
        )
        return found.drop("model") if isinstance(self.predicted, list) else found

    @cached_property
    def _weak(self) -> pl.DataFrame:
        metric = for_users(self.metric)
        return self._of_best(weak_segments, "seed", features=self.features, metric=metric)

    @cached_property
    def _gaps(self) -> pl.DataFrame:
        """A cutoff makes decisions, and those have their own measures of fairness."""
        if self.metric.definition.kind == "labels" or self.options.get("cutoff") is not None:
            shared = {k: v for k, v in self.options.items() if k in SHARED}
            return self._of_best(gaps, across=self.across, **shared)
        return self._of_best(gaps, across=self.across, metrics=for_users(self.metric))

    def _of_task(self) -> Iterator[Chart]:
        kind, every = self.metric.definition.kind, (self.frame, self.actual, self.predicted)
        own = {k: v for k, v in self.options.items() if k in ("weight", "missing")}
        own |= {"by": self.model, "guard": "quiet"}
        if kind in ("marks", "relevance") or self._has_lists:
            return
        given = as_list(self.predicted)
        if any(isinstance(model, ModelColumns) for model in given):
            if all(
                isinstance(m, ModelColumns)
                and (m.form == "samples" or central_intervals(m.columns))
                for m in given
            ):
                yield forecasts.coverage(*every, **own)
            return
        if kind == "numbers":
            yield errors.actual_vs_predicted(*self._first(_PANELS), **own)
            yield errors.residuals(*self._first(_PANELS), **own)
            return
        own["positive"], cutoff = self.options.get("positive"), self.options.get("cutoff")
        is_multiclass = isinstance(self.predicted, Mapping) and own["positive"] is None
        if is_multiclass:
            yield roc.roc(*self._first(_PANELS), facet=self.model, **own)
        elif kind != "labels" or cutoff is not None:
            yield roc.roc(*every, at_least={"sensitivity": 0.85}, **own)
            yield ranking.pr(*every, **own)
            yield ranking.gains(*every, **own)
            yield classes.calibration(*self._first(3), **own)
            costs = {k: v for k, v in self.options.items() if k in ("cost_fp", "cost_fn")}
            # Without costs, the least cost is the best accuracy, which misleads on rare positives.
            objective = "cost" if costs else "youden_j"
            yield cutoffs.cutoffs(*self._first(1), objective=objective, **(own | costs))
        if is_multiclass or kind == "labels" or cutoff is not None:
            yield classes.confusion(*self._first(_PANELS), cutoff=cutoff, **own)

    def _charts(self) -> Iterator[Chart]:
        inputs = (self.frame, self.actual, self.predicted)
        own = {"metric": self.metric, "by": self.model, "guard": "quiet"}
        groups = self.board.select(map(named, self._groups)).n_unique() if self._groups else 1
        if self.gates and self.gates.has_windows:
            yield over_time(self.gates)
        if groups <= _GROUPS:
            yield unchecked(models.draw_board)(self.board, self.metric, self.level)
        if self.by and groups <= 5 * _GROUPS:
            yield models.segments(*inputs, segment=self.by, **{**own, **self.sampling})
        if self.fold is not None:
            units = {k: v for k, v in self.sampling.items() if k in ("per", "per_weight")}
            yield models.folds(*inputs, fold=self.fold, **(own | units))
        if self.features and groups <= _GROUPS and self._weak["segment"].count():
            yield unchecked(segments.draw_weak)(self._weak, self.metric)
        if self.across and groups <= _GROUPS and self._gaps.height <= _ROWS:
            names = [name_of(each, "across") for each in self.across]
            yield unchecked(segments.draw_gaps)(self._gaps, names, self.level)
        if self.frame.height:
            yield from self._of_task()

    def _leaderboard(self) -> dict[str, Any]:
        headings = {
            "estimate": self.metric.name,
            "lower": "from",
            "upper": "to",
            "difference": "difference",
            "p_adjusted": "adjusted p",
            "tied_with_best": "tied with best",
            "beats_naive": "beats naive rule",
            "n": "units" if self.sampling.get("per") else "rows",
            "flags": "flags",
        }
        grid = _grid(
            self.board.select(*map(named, self._groups), "model", *headings),
            self.board["tied_with_best"].to_list(),
        )
        for part in ("header", "numbers"):
            grid[part] = [headings.get(name, name) for name in grid[part]]
        return grid

    @export.own_settings()
    def write(self, path: IntoPath, title: str) -> Path:
        methods = self.board["method"].drop_nulls().unique().sort()
        tests = " and ".join(_METHODS.get(method, method) for method in methods)
        method = f"From and to bound a {self.level * 100:g}% interval."
        method += f" Models are compared by {tests}, allowing for their number." if tests else ""
        method += " The figures are means over the folds." * (self.fold is not None)
        best = self.board.drop_nulls("selection_corrected")
        if not self._groups and best.height and self.board.height > 1:
            expected = shown(best["selection_corrected"][0])
            method += f" Picking a winner flatters it: on new data, expect about {expected}."
        gates = self.gates is not None and {
            "passed": self.gates.passed,
            "headline": self.gates.headline,
            "tallies": self.gates.tallies() if self.gates.shown()[1] else [],
            "checks": self.gates.shown()[0],
        }
        page = export.page(
            "report.html",
            list(self._charts()),
            title=title,
            about=f"{counted(self.board['model'].n_unique(), 'model')}, "
            f"from {counted(self.frame.height, 'row')}."
            + "".join(
                f" {counted(n, 'row')} without {quote(k)} were dropped."
                for k, n in self.dropped.items()
            ),
            conclusions=conclusions(self.board, self.metric),
            board=self._leaderboard(),
            method=method,
            scores=_grid(self.scores),
            findings=_grid(self.findings),
            gates=gates,
            best=ranked(self.board, self.metric)[:1] if self.board["model"].n_unique() > 1 else [],
            metric=self.metric.name,
            weak=self.features and _grid(self._weak),
            gaps=self.across and _grid(self._gaps.drop("lower", "upper")),
        )
        write_text(path, page)
        return Path(path)
