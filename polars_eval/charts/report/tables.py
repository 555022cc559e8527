"""The sections of a report that hold figures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import polars as pl

from polars_eval.analyses.calibration import calibration
from polars_eval.analyses.confusion import class_report
from polars_eval.analyses.gaps import gaps
from polars_eval.analyses.weak_segments import weak_segments
from polars_eval.charts.layout import keys_of
from polars_eval.charts.report.answer import Ranking
from polars_eval.charts.report.parts import Finding, Section, Table, Text
from polars_eval.charts.report.subject import ReportSubject
from polars_eval.core.columns import name_of, named
from polars_eval.core.errors import counted, describe_group, figure, listing, quote
from polars_eval.core.flags import FLAGS
from polars_eval.core.source import as_list
from polars_eval.inference.multiplicity import adjust
from polars_eval.metrics.catalog import for_users
from polars_eval.metrics.formulas.definition import SHARED, MetricSpec

_CALIBRATED = 3
#: Advice that casts doubt on a model, and not only on how it was measured.
_DOUBTS = ("below_chance", "heavy_tails", "few_days")


def headed(table: pl.DataFrame, keys: Sequence[str], headings: dict[str, str]) -> pl.DataFrame:
    """A user's column keeps its name, so a heading that is taken gains a space."""
    free = {k: f"{v} " if v in keys else v for k, v in headings.items()}
    if "flags" in free and not table["flags"].list.len().sum():
        del free["flags"]
    return table.select(*map(named, keys), *(pl.col(k).alias(v) for k, v in free.items()))


def _of_best(subject: ReportSubject) -> str:
    return f" of {subject.names[0]}" if len(subject.names) > 1 else ""


def meaning(metric: MetricSpec) -> str:
    summary = metric.definition.doc.split("\n\n")[0].replace("`", "").replace("\n", " ")
    return f"{metric.name}; {metric.definition.scale.better} is better. {summary}"


def leaderboard(
    ranking: Ranking, noun: str, more: Mapping[str, str] = {}, *, over_folds: bool = False
) -> Section:
    """`noun` is what `n` counts, and `more` has the headings of any other columns."""
    headings = {
        "estimate": ranking.metric.name,
        "lower": "from",
        "upper": "to",
        "difference": "difference",
        "p_adjusted": "adjusted p",
        "tied_with_best": "tied with best",
        "beats_naive": "beats naive rule",
        **more,
        "n": noun,
        "flags": "flags",
    }
    board, keys = ranking.board, [*keys_of(ranking.board, "model"), "model"]
    text = (
        f"The true value lies between from and to, with {ranking.level * 100:g}% confidence. "
        f"The naive rule is {ranking.naive_rule}."
    )
    if board["model"].n_unique() > 1:
        text += (
            " The difference is to the best model, or to any reference; the smaller adjusted p, the"
            " less likely that chance alone would give it. A tied model could as well be the best."
        )
    else:
        del headings["difference"], headings["p_adjusted"], headings["tied_with_best"]
    if over_folds:
        text += " The figures are means over the folds."
    table = Table(headed(board, keys, headings), len(keys), board["tied_with_best"].to_list())
    return Section("Leaderboard", [table, Text(text, "quiet")], list(ranking.findings()))


def _miscalibration(rows: pl.DataFrame, alpha: float) -> Literal["caution", "note"] | None:
    """With enough rows every model is off, so only a fault of a tenth or more is a risk."""
    tested = rows.drop_nulls("p_value")
    faulty = tested.filter(pl.Series(adjust(tested["p_value"], "bonferroni") < alpha))
    off = pl.max_horizontal((pl.col("actual_to_expected", "slope") - 1).abs())
    return None if faulty.is_empty() else "caution" if faulty.filter(off > 0.1).height else "note"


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
        "slope": ("are too extreme at both ends", "stay too near their average"),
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
    return (
        text if ratio is None else f"{text} The actual total is {ratio:.0%} of the predicted one."
    )


def calibrated(subject: ReportSubject) -> Iterator[Section]:
    is_amounts = subject.task == "amounts"
    if not (is_amounts or subject.has_probabilities):
        return
    given = subject.given("weight", "positive", "missing") | subject.quietly
    given |= {"design": subject.design_of_rows, "level": subject.level, **subject.at}
    given["task"] = "regression" if is_amounts else "classification"
    inputs, findings = subject.first(_CALIBRATED), []
    found = calibration(*inputs, by=[*subject.by, *as_list(subject.model)], **given)
    keys, (rows, x) = keys_of(found, "actual_to_expected"), subject.best
    if is_amounts and rows.select((x.actual < 0).any()).item():
        # Amounts of both signs can add up to nearly 0, and their ratio then means nothing.
        found = found.with_columns(pl.col("^actual_to_expected.*$") * None)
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
    parts: list[Any] = [Table(headed(found, keys, headings), len(keys))]
    if subject.task != "classes":
        best = found
        if len(keys) > len(subject.by):
            best = found.filter(named(keys[-1]).eq_missing(subject.names[0]))
        noun = "predictions" if is_amounts else "probabilities"
        text = _verdict(best, subject.names[0], 1 - subject.level, noun)
        parts.insert(0, Text(text))
        if level := _miscalibration(best, 1 - subject.level):
            sound = found.filter(pl.col("p_value") >= 1 - subject.level)
            if found.height > best.height and not subject.by and sound.height:
                text += f" Those of {listing(sound[keys[-1]])} show no such fault."
            findings.append(Finding(level, text))
    note = (
        "Both are 1 where predictions mean what they say. A ratio above 1 means that they are too "
        "low, and a slope below 1 that they are too extreme. A small p shows a fault in some "
        "range of the predictions, which those two may miss; so may they show one that p misses."
    )
    if "per" in subject.design.given:
        note += (
            " This pools the rows, so per and per_weight do not apply; a unit's rows stay together."
        )
    if subject.at:
        note += f" These are the probabilities of the event by time {subject.at['at']}."
    if len(subject.names) > _CALIBRATED:
        note += f" These are the best {_CALIBRATED} models."
    yield Section("Calibration", [*parts, Text(note, "quiet")], findings)


def by_class(subject: ReportSubject) -> Iterator[Section]:
    if subject.task not in ("labels", "classes"):
        return
    metrics = ["precision", "sensitivity", "f_score"]
    if subject.task == "classes":
        metrics.append("roc_auc")
    given = subject.given("weight", "positive", "missing") | subject.quietly
    found = class_report(*subject.first(1), metrics=metrics, **given)
    note = (
        "Support is the number of cases of the class. Precision is how often a prediction of it "
        "is right, and sensitivity how many of its cases are found."
    )
    table = Table(found.drop("model", strict=False))
    yield Section(f"Each class{_of_best(subject)}", [table, Text(note, "quiet")])


def _analysed(subject: ReportSubject, analysis: Callable[..., Any], **given: Any) -> pl.DataFrame:
    found: pl.DataFrame = analysis(
        *subject.first(1, judged=True),
        by=subject.by,
        level=subject.level,
        **subject.quietly,
        **given,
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
    findings = [
        Finding(
            "caution",
            f"{quote(subject.names[0])} is weak where {row['segment']}: {metric} is "
            f"{figure(row['estimate'], digits=3)} there, and {figure(row['rest'], digits=3)} "
            "elsewhere, on the half of the rows that was kept back to check it.",
        )
        for row in found.drop_nulls(["segment", "estimate", "rest"]).head(3).rows(named=True)
    ]
    title = f"Weak segments{_of_best(subject)}"
    return found, Section(title, parts if found.height else [none], findings)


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
    apart = found.filter(pl.col("p_adjusted") < 1 - subject.level).sort("p_adjusted").head(3)
    findings = [
        Finding(
            "caution",
            f"For {describe_group({key: row[key] for key in keys_of(found, 'metric')})}, "
            f"{row['metric']} is {figure(row['estimate'], digits=3)}, which differs from the "
            f"largest group's by {figure(row['difference'], digits=2)}.",
        )
        for row in apart.rows(named=True)
    ]
    return found, Section(title, [table, Text(note, "quiet")], findings)


def _meaning(flag: str) -> str:
    """A flag of a user's own rule has none but its message."""
    return f"{FLAGS[flag].cause}." if flag in FLAGS else ""


def _level(flag: str, allowed: frozenset[str], *, is_of_best: bool, is_ranked: bool) -> Any:
    """`is_ranked` says that it concerns the value by which some model is ranked."""
    kind = FLAGS[flag].kind if flag in FLAGS else "kept"
    if flag in allowed or (kind == "advice" and flag not in _DOUBTS):
        return "note"
    if kind.startswith("null"):
        return "stop" if is_of_best else "caution" if is_ranked else "note"
    return "caution" if is_of_best else "note"


def flags(
    found: pl.DataFrame, sections: Sequence[Section], allowed: frozenset[str], best: Any
) -> Section:
    """What `check` found, and every other flag that `sections` show."""
    places: dict[str, list[str]] = {}
    of_best, findings = set(), []
    for section in sections:
        for table in (part.frame for part in section.parts if isinstance(part, Table)):
            if table.schema.get("flags") != pl.List(pl.String):
                continue
            for row in table.filter(pl.col("flags").list.len() > 0).iter_rows(named=True):
                is_ranked = section is sections[0] and row.get("model", best) == best
                of_best |= set(row["flags"]) if is_ranked else set()
                for flag in row["flags"]:
                    places.setdefault(flag, []).append(section.title)

    def level(flag: str) -> Any:
        is_ranked = sections[0].title in places.get(flag, ())
        return _level(flag, allowed, is_of_best=flag in of_best, is_ranked=is_ranked)

    parts: list[Any] = []
    if found.height:
        keys = keys_of(found, "metric")
        merged = found.group_by(*map(named, keys), "flag", "message", maintain_order=True)
        table = merged.agg(metrics=pl.col("metric").unique(maintain_order=True))
        parts.append(
            Table(table.select(*map(named, keys), "flag", "metrics", "message"), len(keys))
        )
        for (flag,), own in table.group_by("flag", maintain_order=True):
            row = own.row(0, named=True)
            where = describe_group({key: row[key] for key in keys})
            where += f" and {own.height - 1:,} more" * (own.height > 1)
            if flag in _DOUBTS and ("model" not in own or best in own["model"].to_list()):
                of_best.add(flag)
            text = f"For {', '.join(row['metrics'])}{f' of {where}' * bool(keys)}, {row['message']}"
            findings.append(Finding(level(flag), text))
    for flag, titles in places.items():
        if flag not in found["flag"].to_list():
            said = "The author has allowed it." if flag in allowed else _meaning(flag)
            parts.append(Text(f"{flag}, under {listing(dict.fromkeys(titles))}. {said}"))
            if flag in of_best or level(flag) != "note":
                findings.append(
                    Finding(level(flag), f"{_meaning(flag).removesuffix('.')} ({flag}).")
                )
    return Section("Flags", parts, findings)
