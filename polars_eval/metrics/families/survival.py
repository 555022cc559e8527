"""The family whose actuals are times to an event."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import polars as pl

from polars_eval.core.columns import Column, ColumnSet, Fault
from polars_eval.core.errors import InputError, listing, need_number, quote
from polars_eval.core.labels import as_number
from polars_eval.core.survival import is_survival, time_and_event
from polars_eval.core.wording import either, option
from polars_eval.metrics.formulas import rules
from polars_eval.metrics.formulas.definition import MetricSpec, Role
from polars_eval.metrics.formulas.family import Family, NaivePrediction, naive_column
from polars_eval.metrics.formulas.rules import BuiltIn, Rule
from polars_eval.metrics.statistics.base import Groups
from polars_eval.metrics.statistics.registry import Requests
from polars_eval.metrics.statistics.survival import Censored, SurvivalMeasure
from polars_eval.metrics.statistics.table import tabulate

#: By metric, what it measures.
_MEASURES: dict[str, SurvivalMeasure] = {
    "concordance": "harrell",
    "uno_concordance": "uno",
    "roc_auc": "auc",
    "brier": "brier",
    "integrated_brier": "brier",
}
#: A row decides too much if it stands for this many others, and for this share of them all.
_MOST_ROWS, _MOST_SHARE = 5, 0.05
#: The most times likelier that one half of the rows, by risk, may be followed than the other.
_MOST_IMBALANCE = 1.5


def times_of(labels: Sequence[Any]) -> list[float]:
    """The keys of a mapping as times."""
    times = [float(as_number(label)) for label in labels]
    if not all(0 <= time < math.inf for time in times) or len(set(times)) < len(times):
        raise InputError(
            f"For times to an event, predicted maps each time to a column, and its keys are "
            f'{listing(labels)}. Give distinct numbers, as in {{365: "p1", 730: "p2"}}.'
        )
    return times


class Survival(Family):
    """`actual` is the time."""

    kind, title, streams = "survival", "Times to an event", False
    roles: ClassVar[Sequence[Role]] = (
        Role("actual"),
        Role("predicted", per_model=True, only_ranked=True),
    )
    flags = (
        *("not_binary", "not_probabilities", "no_events"),
        *("past_follow_up", "reversed_risks", "dependent_censoring"),
    )
    example: ClassVar = {"time": [5, 8, 9, 12], "event": [1, 0, 1, 0], "predicted": [9, 7, 4, 5]}

    @classmethod
    def serves(cls, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet) -> bool:
        """Any metric that is given such actuals, or a time, so as to refuse those that cannot."""
        definition = metric.definition
        has_time = definition.built_in and "at" in metric.options
        reads_them = definition.needs_labels and is_survival(actual.dtype)
        return reads_them or (has_time and definition.name in _MEASURES)

    def __init__(
        self, metric: MetricSpec, actual: Column, predicted: Column | ColumnSet, requests: Requests
    ) -> None:
        name = metric.definition.name
        if not is_survival(actual.dtype):
            how = either("as pe.survival(time, event)", "the time, and name the event's column too")
            raise InputError(
                f"{metric.describe()} is for times to an event, and actual is the one column "
                f"{quote(actual.name)}. Give actual {how}."
            )
        if not (metric.definition.built_in and name in _MEASURES):
            raise InputError(
                f"{name} does not allow for censoring. For times to an event, choose from "
                f"{listing(_MEASURES)}."
            )
        for other in {"positive", "average", "max_fpr"} & set(metric.settings):
            raise InputError(f"For times to an event, {name} takes no {other}. Leave it out.")
        self.measure, self._given = _MEASURES[name], actual
        time, self.event = time_and_event(actual)
        super().__init__(metric, time, predicted, requests)

    def model_columns(self, predicted: Column | ColumnSet) -> Mapping[str, Column]:
        #: The probability of an event by each time, earliest first.
        self.chances: dict[float, Column] = {}
        if isinstance(predicted, Column):
            return {"event": self.event, "predicted": predicted}
        if predicted.form != "classes":
            raise InputError(
                "For times to an event, predicted is a risk or a mapping from times to "
                "probabilities, and no distribution."
            )
        for column in predicted.columns:
            column.need_numbers("predicted")
        self.chances = dict(sorted(zip(times_of(predicted.labels), predicted.columns, strict=True)))
        if self.metric.definition.name == "integrated_brier" or self.measure == "harrell":
            return {"event": self.event, "predicted": predicted.total}
        if self.at not in self.chances and self.measure != "uno":
            raise InputError(
                f"{self.metric.definition.name} needs the probability at {self.at:g}, and "
                f"predicted has the times {listing(predicted.labels)}. Set at to one of those."
            )
        return {"event": self.event, "predicted": self.chances.get(self.at, predicted.total)}

    @cached_property
    def at(self) -> float:
        at, name = self.options.get("at"), self.metric.definition.name
        if at is None and len(self.chances) == 1:
            return next(iter(self.chances))
        if at is None:
            raise InputError(f"For times to an event, {name} needs a time, as {option('at', 365)}.")
        if isinstance(at, timedelta) and self._given.dtype.fields[0].dtype == pl.Duration:  # type: ignore[attr-defined]
            at = at / timedelta(days=1)
        return need_number("at, in the unit of the times,", at, 0)

    @cached_property
    def by_time(self) -> Mapping[Any, Column]:
        """The times that the metric reads, earliest first, and the prediction for each."""
        if self.metric.definition.name != "integrated_brier":
            return {None if self.measure == "harrell" else self.at: self.columns["predicted"]}
        if len(self.chances) < 2:
            raise InputError(
                "integrated_brier needs predicted as a mapping from two or more times to "
                'probabilities, as in {365: "p1", 730: "p2"}. For one time, use brier.'
            )
        return self.chances

    @cached_property
    def statistics(self) -> list[Censored]:
        """One for each of `by_time`."""
        time, found = self.columns["actual"], []
        # A row that is dropped must not count for the censoring either, so all go by the event.
        outcome = self.mask(self.event.number == 1), time.native
        for at, column in self.by_time.items():
            rounded = None if at is None else pl.select(time.narrow(at)).item()
            inputs, label = (*outcome, column.native), f"at {at}"
            found.append(
                Censored(inputs, self.weight, label=label, measure=self.measure, at=rounded)
            )
        return found

    def figure(self, name: str = "value", index: int = -1) -> pl.Expr:
        return self.requests.add(self.statistics[index]).struct.field(name)

    def own_rules(self) -> Sequence[Rule]:
        """Those of a metric that it takes over are about classes."""
        return ()

    def standard_rules(self) -> Iterator[Rule]:
        yield from super().standard_rules()
        yield from (_NEGATIVE_TIMES, _OTHER_EVENTS)
        if self.measure == "brier" or self.chances:
            yield _NOT_PROBABILITIES
        if self.measure != "harrell":
            yield from (_PAST_THE_END, _FEW_REMAIN, _DEPENDENT_CENSORING)
        yield _NO_EVENTS
        yield from [_FALLING] * (len(self.chances) > 1)
        yield _REVERSED

    def naive(self, groups: Groups, best: Callable[[], pl.Series]) -> Iterator[NaivePrediction]:
        """Kaplan and Meier's curve of the group, which is the same for every row."""
        if self.measure != "brier":
            yield NaivePrediction(
                naive_column(), self.means_in(groups, naive=self.event.number), self._time
            )
            return
        wanted = [
            replace(each, inputs=(*each.inputs[:2], each.inputs[1]), name=f"naive{i}")
            for i, each in enumerate(self.statistics)
        ]
        values = (pl.col(s.name).struct.field("incidence").clip(0, 1).alias(s.name) for s in wanted)
        columns = tuple(naive_column(each.name) for each in wanted)
        model = ColumnSet(tuple(self.by_time), columns)
        yield NaivePrediction(model, tabulate(groups, wanted).select(values).collect())

    @property
    def _time(self) -> dict[str, float]:
        return {} if self.measure == "harrell" else {"at": self.at}


def _outside_shares(x: Survival) -> pl.Expr | Fault:
    if not x.chances:
        return x.columns["predicted"].outside(0, 1)
    return pl.any_horizontal(~c.missing.rows & c.outside(0, 1).rows for c in x.chances.values())


def _few_remain(x: Survival) -> pl.Expr:
    stands_for = 1 / x.figure("followed")
    return (stands_for > _MOST_ROWS) & (stands_for > _MOST_SHARE * x.n)


def _mostly_falls(x: Survival) -> pl.Expr:
    falls = (early.number > late.number for early, late in pairwise(x.chances.values()))
    return x.count(pl.all_horizontal(falls), "falling") > x.total / 2


def _is_beyond_chance(x: Survival, difference: pl.Expr, variance: pl.Expr) -> pl.Expr:
    """Whether chance would take any of the frame's groups that far less than once in 500."""
    return difference**2 > 2 * (500 * x.overall(x.n >= 0)).log() * variance


def _is_reversed(x: Survival) -> pl.Expr:
    shortfall = (0.5 - x.figure("order")).fill_nan(0)
    variance = (1 / x.figure("events") + 1 / x.figure("others")) / 12
    return (shortfall > 0.1) & _is_beyond_chance(x, shortfall, variance)


def _censoring_depends_on_risk(x: Survival) -> pl.Expr:
    imbalance = x.figure("imbalance").fill_nan(0).abs()
    is_real = _is_beyond_chance(x, imbalance, x.figure("imbalance_variance"))
    return (imbalance > math.log(_MOST_IMBALANCE)) & is_real & (x.figure("events") > 0)


_NEGATIVE_TIMES = rules.not_negative("actual", "Subtract the first date from the last.")
_OTHER_EVENTS = BuiltIn(
    "not_binary",
    column="event",
    rows=lambda x: (x.event.number != 0) & (x.event.number != 1),
    whole_frame=True,
    cause="is neither 0 nor 1 in {rows}",
    fix="If 1 is censored and 2 the event, as in R, subtract 1. If there are several kinds of "
    "event, code each as 1 for the first of any: competing risks are not supported.",
)
_NOT_PROBABILITIES = BuiltIn(
    "not_probabilities",
    column="predicted",
    rows=_outside_shares,
    cause="is outside 0 to 1 in {rows}",
    fix="Give the probability that the event has come by then. For a risk, use concordance.",
)
_PAST_THE_END = BuiltIn(
    "past_follow_up",
    group=lambda x: x.figure("last") < x.statistics[-1].at,
    detail=lambda x: x.figure("last"),
    derived=True,
    cause="ends at {detail} among {rows}, before the time that is asked about",
    fix="Choose an earlier time, in the unit of that column. Durations count in days.",
)
_FEW_REMAIN = BuiltIn(
    "past_follow_up",
    group=_few_remain,
    derived=True,
    cause="reaches that time in so few of {rows} that each would stand for over 5% of them",
    fix="Choose an earlier time, or use larger groups.",
)
_NO_EVENTS = BuiltIn(
    "no_events",
    column="event",
    group=lambda x: x.figure("events" if x.measure == "brier" else "pairs") == 0,
    derived=True,
    cause="has no event that another row is known to have outlasted, among {rows}",
    fix="Use larger groups or another time, or stratify the folds by the event.",
)
_FALLING = rules.slip(
    "reversed_risks",
    _mostly_falls,
    column="predicted",
    cause="falls with time in most of {rows}, as the probability of surviving does",
    fix="Give the probability of the event, which is 1 minus that.",
)
_REVERSED = rules.slip(
    "reversed_risks",
    _is_reversed,
    column="predicted",
    cause="is far higher for those who last longer, among {rows}",
    fix="Higher must mean sooner: give minus a predicted time, or 1 minus the probability of "
    "surviving.",
)
_DEPENDENT_CENSORING = rules.slip(
    "dependent_censoring",
    _censoring_depends_on_risk,
    column="predicted",
    cause="is linked to how soon rows were censored, among {rows}, which would bias the value",
    fix="Choose an earlier time. Or, where newer cases differ from older, give their cohort as by.",
)
