"""The report on models of classes, amounts, ranked lists or times to an event."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from polars_eval.analyses.cutoffs import cutoff_table
from polars_eval.charts import segments
from polars_eval.charts.layout import keys_of, unchecked
from polars_eval.charts.report import basis, of_gates, pictures, tables
from polars_eval.charts.report.answer import Ranking
from polars_eval.charts.report.page import Page
from polars_eval.charts.report.parts import Section, Table
from polars_eval.charts.report.subject import MOST_GROUPS, ReportSubject
from polars_eval.core.columns import name_of
from polars_eval.core.errors import counted, cutoff_figure, figure
from polars_eval.gates.verdict import Verdict
from polars_eval.metrics.formulas.definition import MetricSpec

_MOST_GAPS = 200


def _decision(subject: ReportSubject) -> Iterator[tuple[str, str]]:
    """What the best model does at the report's one cutoff."""
    if subject.task != "scores" or subject.board["estimate"].count() == 0:
        return
    if (cutoff := subject.cutoff) is None:
        if subject.options.get("cutoff") is None:
            yield "Cutoff", "None is chosen. Give the costs of a miss and of a false alarm for one."
        return
    given = subject.given("weight", "positive", "missing") | subject.quietly
    counts = cutoff_table(*subject.first(1), cutoffs=cutoff, **given)
    tp, fp, fn, tn = counts["tp", "fp", "fn", "tn"].row(0)
    if cutoff == float("inf"):
        yield "Cutoff", f"It is best to call no case positive, and miss all {fn:,.0f}."
    elif tp is not None:
        text = (
            f"Scores from {cutoff_figure(cutoff)} up are called positive. That finds {tp:,.0f} of "
        )
        text += f"{counted(tp + fn, 'positive')}, with {counted(fp, 'false alarm')} among "
        text += f"{counted(fp + tn, 'negative')}{', by weight' * ('weight' in given)}. "
        share = figure(100 * (tp + fp) / (tp + fp + fn + tn), digits=3)
        yield "Cutoff", f"{text}In all, {share}% of cases are called positive."


def _naive_rule(metric: MetricSpec) -> str:
    if metric.definition.is_priced:
        return "the cheapest way of calling every case the same"
    return "a random order" if metric.definition.ranks_list else Ranking.naive_rule


def _analyses(subject: ReportSubject, features: list[Any], across: list[Any]) -> Iterator[Section]:
    has_room = pictures.group_count(subject) <= MOST_GROUPS
    if features:
        found, section = tables.weak(subject, features)
        if has_room and found["segment"].count():
            chart = unchecked(segments.draw_weak)(found, subject.metric)
            section = replace(section, parts=[*section.parts, chart])
        yield section
    if across:
        found, section = tables.between_groups(subject, across)
        if has_room and found.height <= _MOST_GAPS:
            names = [name_of(each, "across") for each in across]
            chart = unchecked(segments.draw_gaps)(found, names, subject.level)
            section = replace(section, parts=[*section.parts, chart])
        yield section


def page(
    subject: ReportSubject,
    checked: pl.DataFrame,
    allowed: frozenset[str],
    gates: Verdict | None,
    features: list[Any],
    across: list[Any],
    authored: tuple[Sequence[Section], Sequence[Section]],
) -> Page:
    """`checked` is what `check` gives, and `authored` the author's notes and other sections."""
    ranking = Ranking(
        subject.board,
        subject.metric,
        subject.level,
        basis.sample(subject),
        _naive_rule(subject.metric),
        held_out=subject.held_out,
        has_signal=subject.has_signal,
    )
    noun = "units" if "per" in subject.design.given else "cases"
    board = tables.leaderboard(ranking, noun, over_folds=subject.design.fold is not None)
    board = replace(board, parts=[*board.parts, *pictures.of_ranking(subject)])
    calibration = [
        replace(each, parts=[*each.parts, *pictures.of_calibration(subject)])
        for each in tables.calibrated(subject)
    ]
    scores = Table(subject.scores, len(keys_of(subject.scores, "n")))
    figures = [*_analyses(subject, features, across), *calibration, *tables.by_class(subject)]
    figures += [Section("Charts", list(pictures.of_task(subject)))]
    figures += [Section("Metrics over all rows", [scores])]
    best = subject.names[0] if subject.names else None
    flags = tables.flags(checked, [board, *figures], allowed, best)
    notes, own = authored
    sections = [*notes, board, *([of_gates.section(gates)] if gates else []), *figures, flags, *own]
    answer = ranking.answer(*_decision(subject), *basis.prices(subject))
    if gates:
        answer = replace(answer, points=[*answer.points, ("Gates", gates.headline)])
    return Page(answer, sections, list(basis.facts(subject)))
