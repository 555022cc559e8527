"""The first screen of a report on models, in sentences that are made from a leaderboard."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy

from polars_eval.analyses.conclusions import ranked
from polars_eval.charts import forecasts, models
from polars_eval.charts.layout import keys_of, unchecked
from polars_eval.charts.report.page import Answer
from polars_eval.charts.report.parts import Finding
from polars_eval.charts.style import Chart
from polars_eval.core.columns import named
from polars_eval.core.errors import counted, describe_group, figure, listing, quote
from polars_eval.metrics.formulas.definition import MetricSpec

_DRAWN, _NAMED = 12, 4
#: The chance of finding a lead, for which the data that would break a tie are reckoned.
_POWER = 0.8


def _rough(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return np.format_float_positional(value + 0.0, precision=2, fractional=False, trim="-")


def _names_in_words(names: Sequence[Any]) -> str:
    if len(names) > _NAMED or len(names) == 1:
        return listing(names, _NAMED - 1)
    return f"{listing(names[:-1])} and {quote(names[-1])}"


@dataclass(frozen=True)
class Ranking:
    #: What `compare` gives, for one metric.
    board: pl.DataFrame
    metric: MetricSpec
    level: float
    #: What was sampled, as in "9,857 cases".
    sample: str
    #: What the naive rule does, as in "predicting the same for every case".
    naive_rule: str = "predicting the same for every case"
    #: Where the best model's cutoff was chosen on these rows: its value at cutoffs that were not.
    held_out: float | None = None
    #: False where that choice alone could have put it ahead of the naive rule.
    has_signal: bool = True

    @cached_property
    def _groups(self) -> list[str]:
        return keys_of(self.board, "model")

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return self.board.drop_nulls("estimate").rows(named=True)

    @property
    def _value(self) -> str:
        return f"{self.metric.name} {figure(self._rows[0]['estimate'])}"

    @property
    def _tied(self) -> list[Any]:
        return [row["model"] for row in self._rows if row["tied_with_best"]]

    @cached_property
    def _best_first(self) -> list[Any]:
        return ranked(self.board, self.metric)

    @cached_property
    def _rows_of_best(self) -> pl.DataFrame:
        """The rows of the model that does best over all groups."""
        return self.board.filter(pl.col("model").eq_missing(self._best_first[0]))

    @property
    def is_useless(self) -> bool:
        """Whether no model is shown to beat the naive rule, anywhere."""
        tested = self.board["beats_naive"].drop_nulls()
        # Among many groups, a few would by chance.
        lucky = (
            scipy.special.bdtrik(0.99, self._rows_of_best.height, 1 - self.level)
            if self._groups
            else 0
        )
        found = self._rows_of_best["beats_naive"].sum() if self._groups else tested.sum()
        return (
            bool(len(tested) and found <= lucky * (self._rows_of_best.height > 1))
            or not self.has_signal
        )

    @cached_property
    def _margin(self) -> tuple[Any, float, float, float, float] | None:
        """The runner-up or the reference, and the best model's lead: value, bounds and error."""
        best, *others = self._rows
        if not others or best["difference"] is None:
            return None
        row, other = others[0], others[0]
        if best["difference"]:
            row, other = best, next(each for each in others if each["difference"] == 0)
        if row["difference_lower"] is None:
            return None
        sign = -1 if row["difference"] < 0 else 1
        lower, upper = sorted(sign * row[f"difference_{end}"] for end in ("lower", "upper"))
        return (
            other["model"],
            abs(row["difference"]),
            lower,
            upper,
            row["difference_standard_error"],
        )

    def _lead(self) -> str:
        best = self._rows[0]
        name, tied = quote(best["model"]), self._tied
        if best["tied_with_best"] is None:
            return f"{name} has the best value ({self._value}), but it could not be tested."
        if len(self._rows) == 1:
            better = f", and beats {self.naive_rule}" if best["beats_naive"] else ""
            return f"{name} has {self._value}{better}."
        if len(tied) > 1:
            return (
                f"{_names_in_words(tied)} are tied for best. Use {name} ({self._value}), unless "
                "another is simpler or cheaper to run."
            )
        others = "other model" + " that could be scored" * (len(self._rows) < self.board.height)
        return f"{name} is best ({self._value}), ahead of every {others} by more than noise."

    def _certainty(self) -> Iterator[str]:
        best, percent = self._rows[0], f"{self.level * 100:g}%"
        if self._margin:
            other, lead, lower, upper, _ = self._margin
            if len(self._tied) > 1 and other not in self._tied:
                yield "Not sure which of those is best."
            else:
                yield "Sure." if lower > 0 and len(self._tied) == 1 else "Not sure."
            span = f"be from {_rough(lower)} to {_rough(upper)} better"
            if lower < 0:
                span = f"be from {_rough(-lower)} worse to {_rough(upper)} better"
            yield (
                f"{quote(best['model'])} leads {quote(other)} by {_rough(lead)}, and with "
                f"{percent} confidence could really {span}."
            )
        if best["naive"] is not None:
            yield f"The naive rule, {self.naive_rule}, has {figure(best['naive'])}."
        yield f"That is from {self.sample}."

    def _tie_breaker(self) -> Iterator[tuple[str, str]]:
        if not (self._margin and len(self._tied) > 1 and self._margin[0] in self._tied):
            return
        _, lead, lower, upper, error = self._margin
        needed = (upper - lower) / 2 + scipy.special.ndtri(_POWER) * error
        if needed > 10 * lead:
            text = "The lead is so small that even 100 times the data may not show it."
        else:
            times = figure((needed / lead) ** 2, digits=2)
            text = f"If the lead is real, about {times} times as much data would show it."
        yield "To break the tie", text

    @property
    def _wins_on_these_dates(self) -> bool:
        """Whether the best model of a backtest beat the naive rule, in most of any groups."""
        wins = self._rows_of_best.get_column("beats_naive_on_these_dates", default=None)
        return wins is not None and 2 * wins.sum() > len(wins)

    def _on_these_dates(self) -> Iterator[tuple[str, str]]:
        """A backtest may tell the models apart on its own dates, and not on others."""
        tied = [row["model"] for row in self._rows if row.get("tied_on_these_dates")]
        if tied and len(tied) < len(self._tied) and not self._groups:
            yield "On these dates alone", f"{_names_in_words(tied)} did clearly best."

    def _unproven(self) -> Answer:
        """For a backtest whose winner is clear on its own dates alone."""
        own = self._rows_of_best
        wins = own["beats_naive_on_these_dates"].sum()
        where = f", in {wins:,} of {counted(own.height, 'group')}" * (wins < own.height)
        lead = f"{quote(own['model'][0])} did best, and clearly beat {self.naive_rule} on these "
        lead += f"dates{where}. The dates are too few to show that this will last."
        value, naive = (figure(own.select(pl.mean(k)).item()) for k in ("estimate", "naive"))
        text = f"It has {self.metric.name} {value}, and that rule {naive}. That is from "
        advice = "Add origins. From first to last, they should span ten times the longest horizon."
        points = [
            ("How sure", f"{text}{self.sample}."),
            *self._on_these_dates(),
            ("To be sure of future dates", advice),
        ]
        return Answer(lead, points, self._chart())

    def _outlook(self) -> Iterator[tuple[str, str]]:
        best, scale = self._rows[0], self.metric.definition.scale
        if best["lower"] is None:
            return
        expected, chosen = best["estimate"], []
        if len(self._rows) > 1 and best["selection_corrected"] and not scale.has_target:
            expected, chosen = best["selection_corrected"], ["the winner"]
        if self.held_out is not None:
            expected += scale.worse_side(expected) * max(
                scale.worsening(best["estimate"], self.held_out), 0
            )
            chosen.append("the cutoff")
        shift, (low, high) = expected - best["estimate"], scale.range
        lower, upper = (min(max(best[end] + shift, low), high) for end in ("lower", "upper"))
        text = f"For {self.metric.name}, expect about {figure(expected, digits=3)}, and between "
        text += f"{figure(lower, digits=3)} and {figure(upper, digits=3)} in the long run."
        if chosen and figure(expected, digits=3) != figure(best["estimate"], digits=3):
            text += (
                f" That is a little worse than above, as these data chose {' and '.join(chosen)}."
            )
        yield "On new data", text

    def _of_groups(self) -> Answer:
        own, name = self._rows_of_best, quote(self._rows_of_best["model"][0])
        groups = f"the {counted(self.board.n_unique(self._groups), 'group')}"
        groups += f" of {listing(self._groups)}"
        tied, ahead = own["tied_with_best"].sum(), own["beats_naive"].sum()
        lead = f"{name} has the best mean {self.metric.name}, and is best or tied in {tied:,} of "
        if self.board["model"].n_unique() == 1:
            lead = f"{name} has a mean {self.metric.name} of {figure(own['estimate'].mean())} over "  # type: ignore[arg-type]
        elif not own["tied_with_best"].count():
            lead = f"{name} has the best mean {self.metric.name} over {groups}."
            text = f"It could not be tested in any of them. That is from {self.sample}."
            return Answer(lead, [("How sure", text)], self._chart())
        rivals = self.board.filter("tied_with_best").group_by(map(named, self._groups))
        alone = rivals.agg("model").filter(pl.col("model") == [own["model"][0]]).height
        sure = f"It clearly wins in {alone:,} of them. " * (self.board["model"].n_unique() > 1)
        if own["beats_naive"].count():
            sure += f"It beats {self.naive_rule} in {ahead:,} groups. "
        points = [
            ("How sure", f"{sure}Each group is judged on its own, from {self.sample} in all.")
        ]
        return Answer(f"{lead}{groups}.", points, self._chart())

    def _chart(self) -> Chart:
        if forecasts.is_by_horizon(self.board):
            return unchecked(forecasts.draw_horizons)(self.board, self.metric)
        if self._groups:
            return unchecked(models.draw_standing)(self.board, self._best_first[:_DRAWN])
        chart = unchecked(models.draw_board)(self.board.head(_DRAWN), self.metric, self.level)
        notes = [f"Lines are {self.level * 100:g}% intervals. Solid points tie with the best."]
        notes += ["At the right are its possible ranks."] * (len(self._rows) > 2)
        if self.board.height > _DRAWN:
            notes.append(f"It shows the best {_DRAWN} of {self.board.height:,} models.")
        chart.title.subtitle, chart.width = notes, 300
        return chart

    def answer(self, *decision: tuple[str, str]) -> Answer:
        """`decision` has any points on the cutoff."""
        if not self._rows:
            lead = f"No model has a value of {self.metric.name}, so none can be called best."
            return Answer(lead, [], None)
        if self.is_useless and self._wins_on_these_dates:
            return self._unproven()
        if self.is_useless:
            when = " on future dates" * any(self._on_these_dates())
            lead = f"No model is shown to beat {self.naive_rule}{when}, so none is recommended."
            text = f"That is from {self.sample}."
            if not self._groups:
                best = self._rows[0]
                naive = "" if best["naive"] is None else f", and that rule {figure(best['naive'])}"
                text = f"The leader, {quote(best['model'])}, has {self._value}{naive}. {text}"
            return Answer(lead, [("How sure", text), *self._on_these_dates()], self._chart())
        if self._groups:
            found = self._of_groups()
            return Answer(found.lead, [*found.points, *decision], found.chart)
        points = [
            ("How sure", " ".join(self._certainty())),
            *self._tie_breaker(),
            *self._on_these_dates(),
            *decision,
        ]
        return Answer(self._lead(), [*points, *self._outlook()], self._chart())

    def findings(self) -> Iterator[Finding]:
        if not self._rows:
            return
        name = quote(self._rows_of_best["model"][0])
        if self.is_useless and self._wins_on_these_dates:
            yield Finding("caution", f"On future dates, {name} may not beat {self.naive_rule}.")
            return
        if self.is_useless:
            yield Finding("stop", f"The models may be no better than {self.naive_rule}.")
            return
        best, scale = self._rows[0], self.metric.definition.scale
        if not self._groups and best["naive"] is not None and not scale.has_target:
            gap, room = (abs(scale.best - best[each]) for each in ("estimate", "naive"))
            if gap < 0.002 * room and best["n"] >= 100:
                text = f"{name} is almost perfect. Check that no input gives the answer away."
                yield Finding("caution", text)
        if not self._groups and best["beats_naive"] is False:
            yield Finding("stop", f"{name} is not shown to beat {self.naive_rule}.")
        for column, words in {
            "tied_with_best": f"Another model is better than {name}, by more than noise,",
            "beats_naive": f"{name} is not shown to beat {self.naive_rule}",
        }.items():
            if self._groups and (lost := self._rows_of_best.filter(~pl.col(column))).height:
                first = describe_group(lost[self._groups].row(0, named=True))
                more = f" and {lost.height - 1:,} more" * (lost.height > 1)
                yield Finding("caution", f"{words} in {first}{more}.")
