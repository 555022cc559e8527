"""What a report is about: the rows, the models, and how they were ranked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.analyses.conclusions import ranked
from polars_eval.analyses.interval import interval
from polars_eval.charts.layout import keys_of
from polars_eval.charts.report.own_cutoffs import search
from polars_eval.core.columns import ModelColumns, as_expr, name_of
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import InputError, is_number
from polars_eval.core.labels import plain
from polars_eval.core.lists import is_list
from polars_eval.core.source import Source, as_list
from polars_eval.core.survival import is_survival
from polars_eval.core.types import Flags
from polars_eval.inference.multiplicity import adjusted_alpha
from polars_eval.inference.study import RESAMPLES
from polars_eval.metrics.families.survival import times_of
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family
from polars_eval.scoring.plan import make_plan

#: More groups than this get tables, but no panel each.
MOST_GROUPS = 12


def model_name(predicted: Any) -> str:
    return (
        predicted.name if isinstance(predicted, ModelColumns) else name_of(predicted, "predicted")
    )


@dataclass(frozen=True)
class Testing:
    """The keywords of `compare` that are no part of the design."""

    id: Any = None
    reference: Any = None
    level: float = 0.95
    method: Any = "auto"
    resamples: int = RESAMPLES
    seed: int = 0

    @property
    def given(self) -> dict[str, Any]:
        """Those that are not at their defaults."""
        usual = vars(Testing())
        return {
            k: v for k, v in vars(self).items() if v is not None and (k == "id" or v != usual[k])
        }

    @property
    def of_intervals(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("level", "method", "resamples", "seed")}


@dataclass(frozen=True)
class ReportSubject:
    frame: pl.DataFrame
    actual: Any
    predicted: Any
    #: What `metric` reads: `predicted`, or each model's calls at its own cutoff.
    judged: Any
    #: Those cutoffs, by model.
    cutoffs: Mapping[Any, float | None]
    #: What cutoffs are chosen by, where anything says.
    objective: MetricSpec | None
    #: The column of model names in a long frame.
    model: Any
    by: list[Any]
    metric: MetricSpec
    #: The caller's options of metrics, which the charts take too.
    options: Mapping[str, Any]
    design: DesignSpec
    testing: Testing
    is_of_classes: bool
    board: pl.DataFrame
    scores: pl.DataFrame
    allow: Flags | None

    @property
    def quietly(self) -> dict[str, Any]:
        """For each call: the page tells of the flags itself."""
        return {"guard": "quiet", "allow": self.allow}

    @property
    def level(self) -> float:
        return self.testing.level

    @property
    def groups(self) -> list[str]:
        return keys_of(self.board, "model")

    @cached_property
    def names(self) -> list[Any]:
        """The names of the models, best first."""
        return ranked(self.board, self.metric)

    @cached_property
    def cutoff(self) -> float | None:
        """The one that every section shows: as given, or else the best model's best."""
        if (given := self.options.get("cutoff")) is not None:
            return float(given) if is_number(given) else None
        if self.cutoffs:
            return self.cutoffs[self.names[0]]
        if self.objective is None or self.task != "scores":
            return None
        found: float | None = search(*self.first(1), objective=self.objective, fold=False)[
            "cutoff"
        ][0]
        return found

    @cached_property
    def held_out(self) -> float | None:
        """Where the models are judged at their own cutoffs, the best's value at held-out ones."""
        if not self.cutoffs or self.objective is None or self.by:
            return None
        counting: dict[str, Any] = {"weight_kind": self.design.weight_kind}
        counting["cluster"] = self.design_of_rows.cluster
        found: float | None = search(*self.first(1), objective=self.objective, **counting)[
            "held_out"
        ][0]
        return found

    @cached_property
    def has_signal(self) -> bool:
        """The best of many cutoffs can beat the naive rule by luck, but its ranking cannot."""
        if not self.cutoffs or self.cutoff is None:
            return True
        alpha = adjusted_alpha(1 - self.level, len(self.names))
        given: dict[str, Any] = self.given("weight", "positive", "missing")
        given |= {"level": 1 - alpha, "design": self.design, **self.quietly}
        lower = interval(*self.first(1), metrics="roc_auc", **given)["lower"][0]
        return bool(lower is None or lower > 0.5)

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the caller's options of metrics that are not None."""
        return {name: self.options[name] for name in names if self.options.get(name) is not None}

    @property
    def ids(self) -> list[Any]:
        """The columns that name a case."""
        default = "id" if "id" in self.frame else None
        return as_list(default if self.testing.id is None else self.testing.id)

    def _as_cluster(self, columns: Any) -> Any:
        if "cluster" in self.design.given:
            return self.design.cluster
        own = Source(self.frame).expand(columns, "cluster")
        return own[0] if len(own) == 1 else pl.struct(as_expr(each, "cluster") for each in own)

    @property
    def design_of_rows(self) -> DesignSpec:
        """For a section that pools the rows, to which a unit of `per` is a cluster."""
        if "per" not in self.design.given:
            return self.design
        return replace(
            self.design, cluster=self._as_cluster(self.design.per), per=None, per_weight=None
        )

    @property
    def design_of_cases(self) -> DesignSpec:
        """For a search of all folds together, to which a case that they repeat is a cluster."""
        if "fold" not in self.design.given:
            return self.design
        if (
            not self.ids
            and "cluster" not in self.design.given
            and len(as_list(self.design.fold)) > 1
        ):
            raise InputError(
                "features searches all folds together, and repeated folds have each case several "
                "times. Name the column that tells the cases apart as id."
            )
        cluster = self._as_cluster(self.ids) if self.ids else self.design.cluster
        return replace(self.design, cluster=cluster, fold=None, order_by=None)

    def first(self, count: int, *, judged: bool = False) -> tuple[pl.DataFrame, Any, Any]:
        """The frame, `actual` and `predicted` of the best few models."""
        names, predicted = self.names[:count], self.judged if judged else self.predicted
        if self.model is not None:
            is_among = as_expr(self.model, "model").is_in(names, nulls_equal=True)
            return self.frame.filter(is_among), self.actual, predicted
        if isinstance(predicted, list):
            given = {model_name(each): each for each in predicted}
            return self.frame, self.actual, [given[name] for name in names or given]
        return self.frame, self.actual, predicted

    @cached_property
    def best(self) -> tuple[pl.DataFrame, Family]:
        """The rows that the best model was judged on, and its columns among them."""
        frame, actual, predicted = self.first(1, judged=True)
        source = Source(frame)
        x = make_plan(source, actual, predicted, [self.metric]).every_metric[0].inputs
        rows = source.rows() if x.used is None else source.rows().filter(x.used)
        return rows.collect(), x

    @property
    def has_distributions(self) -> bool:
        return any(isinstance(model, ModelColumns) for model in as_list(self.predicted))

    @cached_property
    def task(self) -> str | None:
        """What the predictions are, where they have charts and tables of their own."""
        is_listed = self.actual is not None and is_list(
            Source(self.frame).take(self.actual, "actual")
        )
        is_unranked = self.options.get("missing") == "unranked"
        kind = self.metric.definition.kind
        if is_listed or is_unranked or kind in ("marks", "relevance") or self.frame.is_empty():
            return None
        if is_survival(Source(self.frame).take(self.actual, "actual").dtype):
            return "survival"
        if self.has_distributions:
            return "distributions"
        if not self.is_of_classes:
            return "amounts"
        if isinstance(self.predicted, Mapping) and self.options.get("positive") is None:
            return "classes"
        has_cutoff = self.cutoffs or self.options.get("cutoff") is not None
        is_labels = kind == "labels" and not (has_cutoff or isinstance(self.predicted, Mapping))
        return "labels" if is_labels else "scores"

    @cached_property
    def has_probabilities(self) -> bool:
        """Whether the best model's scores could be, since scorecard points have no calibration."""
        frame, _, predicted = self.first(1)
        if self.task == "survival":
            return isinstance(predicted, Mapping)
        if self.task != "scores" or isinstance(predicted, Mapping):
            return self.task in ("scores", "classes")
        scores = as_expr(as_list(predicted)[0], "predicted").cast(pl.Float64).fill_nan(None)
        # A few strays are a fault to flag, and no other scale.
        return bool((frame.select(scores.is_between(0, 1).mean()).item() or 0) > 0.99)

    @property
    def at(self) -> dict[str, Any]:
        """For times to an event, that of the calibration: as given, or else the middle one."""
        if self.task != "survival":
            return {}
        times = [plain(time, "a time") for time in sorted(times_of(list(self.predicted)))]
        return {"at": self.options.get("at", times[(len(times) - 1) // 2])}

    @cached_property
    def is_skewed(self) -> bool:
        """Whether it is of amounts such as claims, of which a few rows hold much."""
        if self.task != "amounts":
            return False
        rows, x = self.best
        return bool(rows.select((x.actual.min() >= 0) & (x.actual.skew().fill_nan(0) > 2)).item())
