"""Writes a gate file from accepted history, with the reason for each key beside it."""

from __future__ import annotations

import json
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core import labels
from polars_eval.core.bins import MOST_CATEGORIES, is_ordered
from polars_eval.core.columns import named
from polars_eval.core.errors import InputError, counted, figure, printable
from polars_eval.core.source import Source
from polars_eval.core.types import Task
from polars_eval.gates import follows
from polars_eval.gates.baseline import made
from polars_eval.gates.batch import RowBatch
from polars_eval.gates.judge import judged
from polars_eval.gates.loading import load_spec
from polars_eval.gates.survey import GROUP_ROWS, LARGE_PSI, Survey
from polars_eval.gates.windows import WINDOW
from polars_eval.inference.normal_range import FEWEST_WINDOWS
from polars_eval.scoring.defaults import infer_task

#: More gates would each get too little of the budget.
_MOST_FOLLOWED, _MOST_DRIFTING, _MOST_SURVEYED = 4, 10, 100
#: A correlation must fall by this much beyond noise, as mixes shift in ways that no history shows.
_SLACK = 0.05
#: With fewer of the rarer class in a window, AUC is often undefined and always vague.
_FEWEST_OF_A_CLASS = 10
_BEYOND = "Beyond the worst that normal windows show"
#: By key: a value, and why.
_Keys = dict[str, tuple[Any, str]]


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(own)}" for key, own in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(printable(text), 100, initial_indent="# ", subsequent_indent="#   ")


def _lines(keys: _Keys) -> Iterator[str]:
    for key, (value, reason) in keys.items():
        line = f"{key} = {_toml(value)}"
        if not reason or len(line) + len(reason) <= 96:
            yield line + f"  # {printable(reason)}" * bool(reason)
        else:
            yield from [*_comment(reason), line]


def _values(keys: _Keys) -> dict[str, Any]:
    return {key: value for key, (value, _) in keys.items()}


def _rounded_up(share: float) -> float:
    return math.ceil(100 * share) / 100


@dataclass(eq=False)
class Draft:
    survey: Survey
    predicted: str
    #: The keys that the caller gave, such as `by` or `cutoff`.
    given: Mapping[str, Any]
    task: Task | None
    #: Each thing that is not gated, and why.
    left_out: list[str] = field(default_factory=list, init=False)

    @cached_property
    def _source(self) -> Source:
        return Source(self.survey.rows, may_peek=True)

    @cached_property
    def _is_positive(self) -> pl.Expr | None:
        """None unless the actuals are two classes, and the prediction is a score."""
        predicted = self._source.take(self.predicted, "predicted")
        is_label = (
            predicted.is_text or self.survey.rows[self.predicted].drop_nulls().n_unique() <= 2
        )
        if (
            self._is_of_amounts
            or is_label
            or (
                predicted.is_whole
                and self.survey.rows[self.survey.actual].drop_nulls().n_unique() > 2
            )
        ):
            return None
        actual = self._source.take(self.survey.actual, "actual")
        return labels.equals(replace(actual, raw=named(actual.name)), self.given.get("positive", 1))

    @cached_property
    def _is_of_amounts(self) -> bool:
        actual = self.survey.rows[self.survey.actual]
        # pandas keeps labels as floats while some have not come.
        if not self.task and actual.dtype.is_float() and actual.drop_nans().is_in([0.0, 1.0]).all():
            return False
        task = self.task or infer_task(
            self._source, self.survey.actual, self.predicted, dict(self.given)
        )
        return task == "regression"

    @cached_property
    def _rarer_share(self) -> float:
        if self._is_positive is None:
            return 1.0
        rate = self.survey.rate_spread(self._is_positive)[0]
        return max(min(rate, 1 - rate), 1 / self.survey.rows.height)

    @cached_property
    def _features(self) -> list[str]:
        """The columns that hold steady enough to watch."""
        survey, found = self.survey, []
        taken = {survey.actual, self.predicted, survey.clock.time, WINDOW, self.given.get("weight")}
        others = [name for name in survey.rows.columns if name not in taken]
        for name in others[:_MOST_SURVEYED]:
            if reason := survey.unfit(name) or survey.natural_drift(name):
                self.left_out.append(f"{name} {reason}.")
            else:
                found.append(name)
        if rest := others[_MOST_SURVEYED:]:
            self.left_out.append(f"The last {counted(len(rest), 'column')} were not looked at.")
        return found

    def _by(self) -> tuple[list[str], str]:
        if "by" in self.given:
            return self.given["by"], ""
        least = max(GROUP_ROWS, _FEWEST_OF_A_CLASS / self._rarer_share)
        each = {name: self.survey.groups_of(name, least) for name in self._features}
        if not (fit := {name: sizes for name, sizes in each.items() if sizes is not None}):
            return [], f"No column makes a few groups of {least:,.0f} rows a window."
        # Names are likelier than numbers to be what someone owns.
        name = max(fit, key=lambda k: (not self.survey.rows.schema[k].is_numeric(), len(fit[k])))
        low, high = fit[name].to_numpy().min(), fit[name].to_numpy().max()
        return [
            name
        ], f"{len(fit[name])} groups of {low:,.0f} to {high:,.0f} rows a window, each judged alone"

    def _label_delay(self) -> tuple[str | None, str]:
        if "label_delay" in self.given or not (late := self.survey.unlabelled_windows):
            return self.given.get("label_delay"), ""
        windows = self.survey.windows.to_physical()
        span = self.survey.clock.between(windows[-late - 1], windows[-1], self.survey.windows.dtype)
        steps = len(span) - 1
        delay = re.sub(r"\d+", lambda number: str(int(number[0]) * steps), self.survey.clock.every)
        return delay, f"The last {counted(late, 'window')} still lacked labels"

    def _max_missing(self, by: list[str], least: int) -> tuple[dict[str, float], str]:
        survey, count = self.survey, len(self.survey.windows)
        columns = {
            "actual": (survey.actual, count - survey.unlabelled_windows),
            "predicted": (self.predicted, count),
        }
        worst = {k: survey.most_missing(name, by, least, n) for k, (name, n) in columns.items()}
        limits = {k: _rounded_up(v and min(2 * v + 0.05, (1 + v) / 2)) for k, v in worst.items()}
        seen = " and ".join(f"{worst[k]:.1%} of {columns[k][0]}" for k in columns)
        return limits, f"The worst window lacked {seen}"

    @cached_property
    def _top(self) -> _Keys:
        survey, clock, (by, why_by) = self.survey, self.survey.clock, self._by()
        usual = float(np.median(survey.rows.group_by(WINDOW).len()["len"]))
        rate = self.given["false_alarm_rate"]
        keys: _Keys = {
            "actual": (survey.actual, ""),
            "predicted": (self.predicted, ""),
            **{
                k: (v, "")
                for k, v in self.given.items()
                if k not in ("by", "label_delay", "false_alarm_rate")
            },
            "time": (clock.time, ""),
            "every": (
                clock.every,
                f"{len(survey.windows):,} windows, as a rule of {usual:,.0f} rows",
            ),
            "false_alarm_rate": (
                rate,
                f"All gates together fail at most about 1 normal window in {1 / rate:,.0f}",
            ),
            "by": (by, why_by),
            "label_delay": self._label_delay(),
        }
        ids = [name for name in survey.rows.columns if name != clock.time and survey.is_id(name)]
        keys |= {"id": (ids[0], "No value of it repeats, and none may")} if ids else {}
        least = GROUP_ROWS // 2 if by else 1
        keys["skip_below"] = (
            least,
            "A smaller group is mostly noise"
            if by
            else "Excuses a window that lacks a class by chance",
        )
        keys["max_missing"] = self._max_missing(by, least)
        return {key: own for key, own in keys.items() if own[0] is not None}

    def _metrics(self) -> list[str]:
        """The first is kept whatever its trial shows."""
        rows, actual = self.survey.rows, self.survey.actual
        if self._is_of_amounts:
            errors = (named(self.predicted) - named(actual).cast(pl.Float64)).abs().fill_nan(None)
            size = named(actual).filter(errors.is_not_null()).abs().mean()
            each = rows.group_by(WINDOW).agg(mae=errors.mean(), wape=errors.mean() / size)
            spreads = each.select(pl.col("mae", "wape").log().std()).row(0, named=True)
            return [
                "wape" if (spreads["wape"] or math.inf) < (spreads["mae"] or 0) else "mae",
                "bias",
            ]
        if self._is_positive is None:
            return ["accuracy"]
        found = ["roc_auc", *["mcc"] * ("cutoff" in self.given)]
        are_shares = rows[self.predicted].cast(pl.Float64).fill_nan(None).is_between(0, 1).all()
        rarer = self._rarer_share * rows.height / len(self.survey.windows)
        if rarer < _FEWEST_OF_A_CLASS:
            text = f"roc_auc would rest on {rarer:.2g} of the rarer class in a window."
            if not are_shares:
                raise InputError(f"{text} Use longer windows, with every.")
            self.left_out.append(f"{text} Longer windows would allow it.")
            return ["brier"]
        if not are_shares:
            return found
        rate, spread = self.survey.rate_spread(self._is_positive)
        if spread <= 0.2 * min(rate, 1 - rate):
            return [*found, "brier"]
        self.left_out.append(
            f"brier would follow the share of positives, which is {rate:.1%} give or take "
            f"{spread:.1%} from window to window."
        )
        return found

    def _batch(self, gates: Sequence[_Keys]) -> RowBatch:
        spec = load_spec({**_values(self._top), "gate": [*map(_values, gates)]})
        return RowBatch(spec, self.survey.rows)

    def _followed(self, batch: RowBatch, names: Sequence[str]) -> list[_Keys]:
        """The features by which a shuffle of the scores would show best."""
        found, least = {}, self._top["skip_below"][0]
        starts = dict.fromkeys(self.survey.windows.to_physical(), 0)
        if not self._source.take(self.predicted, "predicted").is_number:
            return []
        for name in names:
            groups = follows.recorded(batch, name, least, starts)[0]["groups"]
            own = (g["windows"]["estimate"] for g in groups if g["group"] or not batch.spec.by)
            if each := [values for values in own if len(values) >= FEWEST_WINDOWS]:
                normal, spread = (np.median([*map(f, each)]) for f in (np.median, np.std))
                found[name] = (normal - _SLACK) / max(spread, 1e-9), normal, spread
        best = sorted((name for name in found if found[name][0] > 2), key=lambda k: -found[k][0])
        return [
            {
                "follows": (
                    name,
                    f"The correlation is {found[name][1]:.2f}, give or take {found[name][2]:.2f}",
                ),
                "max_worsening": (_SLACK, ""),
            }
            for name in best[:_MOST_FOLLOWED]
        ]

    def _has_rows_for(self, name: str) -> bool:
        """PSI needs about five rows for each category. With fewer, it counts which are absent."""
        rows, keys = self.survey.rows, [WINDOW, *map(named, self._top["by"][0])]
        usual, values = np.median(rows.group_by(keys).len("\0")["\0"]), rows[name].n_unique()
        if is_ordered(rows.schema[name]) or usual >= 5 * min(values, MOST_CATEGORIES):
            return True
        self.left_out.append(f"drift of {name} would have {usual:,.0f} rows for {values:,} values.")
        return False

    def _candidates(self) -> list[_Keys]:
        features = [name for name in self._features if name not in self._top["by"][0]]
        gates: list[_Keys] = [
            {"metric": (name, ""), "max_worsening": (0, _BEYOND)} for name in self._metrics()
        ]
        gates += self._followed(self._batch(gates), features)
        steady = [name for name in features if self._has_rows_for(name)]
        drifting = [self.predicted, *steady[:_MOST_DRIFTING]]
        if rest := steady[_MOST_DRIFTING:]:
            self.left_out.append(f"{', '.join(rest)} held steady, but each gate thins the budget.")
        why = "PSI measures drift, and less than this is seldom a broken input"
        return gates + [
            {"drift": (name, ""), "max_worsening": (LARGE_PSI, why)} for name in drifting
        ]

    def _tried(self, gates: Sequence[_Keys], share: float) -> pl.DataFrame:
        """The checks of every window, against a baseline of that share of them from the start."""
        batch, windows = self._batch(gates), self.survey.windows.to_physical().to_list()
        enough = 2 * FEWEST_WINDOWS + self.survey.unlabelled_windows
        early = batch.during(windows[: max(round(share * len(windows)), enough)])
        return judged(batch, made(early, measures_all=False)[0], None, None).checks

    def _kept(self, gates: Sequence[_Keys]) -> list[_Keys]:
        """Without those that a trial shows to be noisy or blind."""
        checks, kept = self._tried(gates, 2 / 3), [gates[0]]
        count = len(self.survey.windows)
        for gate, own in zip(gates[1:], self._batch(gates).spec.gates[1:], strict=True):
            of_gate = checks.filter(gate=own.name, rule=own.rule)
            failed = of_gate.filter(status="fail")["window"].n_unique()
            if failed > max(1, self.given["false_alarm_rate"] * count):
                self.left_out.append(f"{own.name} failed {failed} of these windows in a trial.")
            elif of_gate["window"].has_nulls() and own.rule != "max_worsening":
                self.left_out.append(f"{own.name} varies too much to show a fault.")
            else:
                kept.append(gate)
        return kept

    def _with_figures(self, gates: Sequence[_Keys], checks: pl.DataFrame) -> Iterator[_Keys]:
        for gate, own in zip(gates, self._batch(gates).spec.gates, strict=True):
            of_gate = checks.filter(gate=own.name, rule=own.rule)
            figures = of_gate.select(pl.col("baseline", "detectable").median())
            (normal, seen), (key, (value, why)) = figures.row(0), next(iter(gate.items()))
            if not why and normal is not None:
                why = f"Normally {'a PSI of ' * (key == 'drift')}{figure(normal)}"
                why += "" if seen is None else f"; a change of {seen:.2g} would as a rule be caught"
            is_weak = of_gate["window"].has_nulls()
            weak = {
                "allow": (
                    "small_sample",
                    "It sees only a large change, and need not say so nightly",
                )
            }
            yield gate | {key: (value, why)} | (weak if is_weak else {})

    @np.errstate(all="ignore")
    def text(self) -> str:
        survey = self.survey
        if len(survey.windows) < 2 * FEWEST_WINDOWS:
            raise InputError(
                f"The log has {counted(len(survey.windows), 'window')} of {survey.clock.every}, "
                f"and a draft takes {2 * FEWEST_WINDOWS}. Give more history, or a shorter every."
            )
        gates = self._kept(self._candidates())
        checks = self._tried(gates, 1)
        failed = checks.filter(status="fail")["when"].drop_nulls().unique(maintain_order=True)
        if len(failed) > max(4 * self.given["false_alarm_rate"], 0.2) * len(survey.windows):
            raise InputError(
                f"A draft would fail {len(failed)} of the log's own {len(survey.windows)} windows, "
                f"so none is written. The first: {checks.filter(status='fail')['message'][0]} Mend "
                "the log, or draft from a stretch that is sound."
            )
        ends = checks.drop_nulls("when").sort("window")["when"]
        lead = f"Drafted from {survey.rows.height:,} rows, from {ends[0]} to {ends[-1]}. "
        lead += f"Of those windows it fails {len(failed)}"
        lead += (
            f": {', '.join(failed[:5])}{' and more' * (len(failed) > 5)}." if len(failed) else "."
        )
        lines = [*_comment(lead), *_lines(self._top)]
        if "label_delay" not in self._top:
            lines.append('# label_delay = "3d"  # If tonight\'s labels come later, say by how much')
        lines.append(
            "# baseline_windows = 56  # Judges against recent windows, with no stored baseline"
        )
        for gate in self._with_figures(gates, checks):
            lines += ["", "[[gate]]", *_lines(gate)]
        lines += ["", "# Left out:"] if self.left_out else []
        return "\n".join([*lines, *(line for each in self.left_out for line in _comment(each)), ""])
