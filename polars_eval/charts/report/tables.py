"""The sections of a report that hold figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from polars_eval.analyses.calibration import calibration
from polars_eval.analyses.confusion import class_report
from polars_eval.analyses.gaps import gaps
from polars_eval.analyses.weak_segments import weak_segments
from polars_eval.charts.layout import keys_of
from polars_eval.charts.report.parts import Section, Table, Text
from polars_eval.charts.report.subject import ReportSubject
from polars_eval.core.columns import name_of, named
from polars_eval.core.errors import counted, figure, listing, quote
from polars_eval.core.flags import FLAGS
from polars_eval.core.source import as_list
from polars_eval.inference.multiplicity import adjust
from polars_eval.metrics.catalog import for_users
from polars_eval.metrics.formulas.definition import SHARED


def _headed(table: pl.DataFrame, keys: Sequence[str], headings: dict[str, str]) -> pl.DataFrame:
    """A user's column keeps its name, so a heading that is taken gains a space."""
    free = {k: f"{v} " if v in keys else v for k, v in headings.items()}
    return table.select(*map(named, keys), *(pl.col(k).alias(v) for k, v in free.items()))


def _of_best(subject: ReportSubject) -> str:
    return f" of {subject.names[0]}" if len(subject.names) > 1 else ""


def leaderboard(subject: ReportSubject) -> Section:
    headings = {
        "estimate": subject.metric.name,
        "lower": "from",
        "upper": "to",
        "difference": "difference",
        "p_adjusted": "adjusted p",
        "tied_with_best": "tied with best",
        "beats_naive": "beats naive rule",
        "n": "units" if "per" in subject.design.given else "cases",
        "flags": "flags",
    }
    board, keys = subject.board, [*subject.groups, "model"]
    text = (
        f"The true value lies between from and to, with {subject.level * 100:g}% confidence. "
        "The naive rule predicts the same for every case."
    )
    if len(subject.names) > 1:
        text += (
            " The difference is to the reference model; the smaller adjusted p, the less likely"
            " that chance alone would give it. A tied model could as well be the best."
        )
    else:
        del headings["difference"], headings["p_adjusted"], headings["tied_with_best"]
    if subject.design.fold is not None:
        text += " The figures are means over the folds."
    best = board["selection_corrected"].drop_nulls()
    is_distance = subject.metric.definition.scale.has_target
    if len(best) and board.height > 1 and not (subject.groups or is_distance):
        text += f" Picking a winner flatters it: on new data, expect about {figure(best[0])}."
    table = Table(_headed(board, keys, headings), len(keys), board["tied_with_best"].to_list())
    return Section("Leaderboard", [table, Text(text, "quiet")])


def _verdict(rows: pl.DataFrame, name: Any, alpha: float, noun: str) -> str:
    """From the best model's row in each group."""
    whose, tested = f"The {noun} of {quote(name)}", rows.drop_nulls("p_value")
    if tested.is_empty():
        return f"{whose} could not be tested."
    if rows.height > 1:
        faulty = (adjust(tested["p_value"], "bonferroni") < alpha).sum()
        return (
            f"{whose} are further off than chance explains in {faulty:,} of the "
            f"{counted(tested.height, 'group')} that could be tested."
        )
    row = rows.row(0, named=True)
    sides = {
        "actual_to_expected": ("are too high on the whole", "are too low on the whole"),
        "slope": ("spread too widely", "spread too little"),
    }
    faults = [
        words[row[key] > 1]
        for key, words in sides.items()
        if row[f"{key}_lower"] is not None and not row[f"{key}_lower"] <= 1 <= row[f"{key}_upper"]
    ]
    if faults:
        text = f"{whose} {', and '.join(faults)}."
    elif row["p_value"] < alpha:
        text = (
            f"{whose} are right on the whole, but in some range off by more than chance explains."
        )
    else:
        text = f"{whose} show no fault beyond what chance explains."
    ratio = row["actual_to_expected"]
    return text if ratio is None else f"{text} What happened is {ratio:.0%} of what was predicted."


def calibrated(subject: ReportSubject) -> Iterator[Section]:
    is_amounts = subject.task == "amounts"
    if not (is_amounts or subject.has_probabilities):
        return
    given = subject.given("weight", "positive", "missing")
    given |= {"design": subject.design_of_rows, "level": subject.level, **subject.at}
    given["task"] = "regression" if is_amounts else "classification"
    inputs = subject.frame, subject.actual, subject.predicted
    found = calibration(*inputs, by=[*subject.by, *as_list(subject.model)], guard="quiet", **given)
    keys = keys_of(found, "actual_to_expected")
    headings = {
        "actual_to_expected": "actual / expected",
        "actual_to_expected_lower": "from",
        "actual_to_expected_upper": "to",
        "slope": "slope",
        "slope_lower": "slope from",
        "slope_upper": "slope to",
        "p_value": "p",
        "flags": "flags",
    }
    parts: list[Any] = [Table(_headed(found, keys, headings), len(keys))]
    if subject.task != "classes":
        best = found
        if len(keys) > len(subject.by):
            best = found.filter(named(keys[-1]).eq_missing(subject.names[0]))
        noun = "predictions" if is_amounts else "probabilities"
        parts.insert(0, Text(_verdict(best, subject.names[0], 1 - subject.level, noun)))
    note = (
        "Both are 1 where predictions mean what they say. A ratio above 1 means that they are too "
        "low, and a slope below 1 that they are too extreme. A small p is evidence of a fault."
    )
    if "per" in subject.design.given:
        note += (
            " This pools the rows, so per and per_weight do not apply; a unit's rows stay together."
        )
    if subject.at:
        note += f" These are the probabilities of the event by time {subject.at['at']:g}."
    yield Section("Calibration", [*parts, Text(note, "quiet")])


def by_class(subject: ReportSubject) -> Iterator[Section]:
    if subject.task not in ("labels", "classes"):
        return
    metrics = ["precision", "sensitivity", "f_score"]
    if subject.task == "classes":
        metrics.append("roc_auc")
    given = subject.given("weight", "positive", "missing")
    found = class_report(*subject.first(1), metrics=metrics, guard="quiet", **given)
    note = (
        "Support is the number of cases of the class. Precision is how often a prediction of it "
        "is right, and sensitivity how many of its cases are found."
    )
    table = Table(found.drop("model", strict=False))
    yield Section(f"Each class{_of_best(subject)}", [table, Text(note, "quiet")])


def _analysed(subject: ReportSubject, analysis: Callable[..., Any], **given: Any) -> pl.DataFrame:
    found: pl.DataFrame = analysis(
        *subject.first(1, judged=True), by=subject.by, level=subject.level, guard="quiet", **given
    )
    return found.drop("model") if isinstance(subject.predicted, list) else found


def weak(subject: ReportSubject, features: list[Any]) -> tuple[pl.DataFrame, Section]:
    given = {
        "features": features,
        "metric": for_users(subject.metric),
        "seed": subject.testing.seed,
    }
    found = _analysed(subject, weak_segments, design=subject.design_of_cases, **given)
    metric, names = subject.metric.name, listing(name_of(each, "features") for each in features)
    note = (
        f"The estimate is {metric} in the segment, and rest is that on all other rows. "
        "Half of the rows were searched, and the figures come from the other half."
    )
    if "fold" in subject.design.given:
        note += " The rows of all folds are searched together, so fold does not apply."
    parts = [Table(found.drop("standard_error"), len(subject.by) + 1), Text(note, "quiet")]
    none = Text(f"None: no segment of {names} has a worse {metric} than the rest, beyond noise.")
    return found, Section(f"Weak segments{_of_best(subject)}", parts if found.height else [none])


def between_groups(subject: ReportSubject, across: list[Any]) -> tuple[pl.DataFrame, Section]:
    """A cutoff makes decisions, and those have their own measures of fairness."""
    shared = {k: v for k, v in {**subject.options, **subject.metric.options}.items() if k in SHARED}
    is_decided = subject.metric.definition.kind == "labels" or shared.get("cutoff") is not None
    given = shared if is_decided else {"metrics": for_users(subject.metric)}
    found = _analysed(subject, gaps, across=across, design=subject.design, **given)
    note = (
        "Differences and ratios are to the largest group. Their bounds hold for all groups and "
        "metrics at once."
    )
    title = f"Gaps between groups{_of_best(subject).replace(' of ', ' under ', 1)}"
    table = Table(
        found.drop("lower", "upper", "standard_error", "difference_standard_error"),
        len(subject.by) + len(across) + 1,
    )
    return found, Section(title, [table, Text(note, "quiet")])


def _meaning(flag: str) -> str:
    """A flag of a user's own rule has none but its message."""
    return f"{FLAGS[flag].cause}." if flag in FLAGS else ""


def findings(found: pl.DataFrame, sections: Sequence[Section], allowed: frozenset[str]) -> Section:
    """What `check` found, and every other flag that `sections` show."""
    places: dict[str, list[str]] = {}
    for section in sections:
        for table in (part.frame for part in section.parts if isinstance(part, Table)):
            if table.schema.get("flags") == pl.List(pl.String):
                flags = table["flags"].explode(empty_as_null=False).drop_nulls()
                for flag in flags.unique(maintain_order=True):
                    places.setdefault(flag, []).append(section.title)
    parts: list[Any] = []
    if found.height:
        keys = keys_of(found, "metric")
        merged = found.group_by(*map(named, keys), "flag", "message", maintain_order=True)
        table = merged.agg(metrics=pl.col("metric").unique(maintain_order=True))
        parts.append(
            Table(table.select(*map(named, keys), "flag", "metrics", "message"), len(keys))
        )
    for flag, titles in places.items():
        if flag not in found["flag"]:
            meaning = "The author has allowed it." if flag in allowed else _meaning(flag)
            parts.append(Text(f"{flag}, under {listing(titles)}. {meaning}"))
    none = Text("None: no missing, impossible or misleading values were found.")
    return Section("Findings", parts or [none])
