"""What a report rests on, stated so that a reader can check it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from polars_eval.charts.report.subject import ReportSubject
from polars_eval.charts.report.tables import meaning
from polars_eval.core.columns import as_expr, name_of, named
from polars_eval.core.errors import counted, cutoff_figure, figure, is_number, listing, quote
from polars_eval.core.source import Source, as_list
from polars_eval.metrics.families.classified import Classified
from polars_eval.scoring.plan import make_plan

_TESTS = {
    "delong": "DeLong's test",
    "mcnemar": "McNemar's exact test",
    "diebold_mariano": "the Diebold-Mariano test",
    "two_way": "a paired t-test over clusters and times",
    "corrected_t": "the corrected t-test over folds",
    "influence": "a paired t-test of each case's influence",
    "bootstrap": "a paired bootstrap",
}
_STATED_APART = ("weight", "cutoff", "cost_fp", "cost_fn", "costs", "reference", "threshold")


def _said(value: Any) -> str:
    if isinstance(value, pl.Expr):
        return quote(name_of(value, "option"))
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{quote(k)}: {_said(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ", ".join(map(_said, value))
    return f"{value:,.10g}" if is_number(value) else quote(value)


def sample(subject: ReportSubject) -> str:
    """What was sampled, for a sentence."""
    rows, given = subject.first(1)[0], subject.design.given
    text, units = counted(subject.best[0].height, "case"), subject.board["unit"].unique().to_list()
    if keys := as_list(
        given.get("per", None if given.get("cluster") is False else given.get("cluster"))
    ):
        count = rows.select(as_expr(each, "the unit") for each in keys).n_unique()
        text += f", in {counted(count, 'value')} of {_said(keys)}"
    elif len(units) == 1 and units[0] in rows and units[0] != "row":
        text += f", which err together within {counted(rows[units[0]].n_unique(), 'value')} of "
        text += quote(units[0])
    return f"{text}, as means over folds" if "fold" in given else text


def _cases(subject: ReportSubject) -> Iterator[tuple[str, str]]:
    rows, x = subject.best
    text = f"{rows.height:,}, for each of {counted(len(subject.names), 'model')}"
    text = text if len(subject.names) > 1 else f"{rows.height:,}"
    frame, ids = (
        subject.first(1)[0],
        subject.ids,
    )
    if subject.design.fold is not None and ids:
        distinct = frame.select(as_expr(each, "id") for each in ids).n_unique()
        if distinct < rows.height:
            text = f"{distinct:,}, scored {rows.height:,} times over the folds by each model"
    for role, noun in [("per", "unit"), ("cluster", "cluster")]:
        if keys := as_list(subject.design.given.get(role)):
            count = frame.select(as_expr(each, role) for each in keys).n_unique()
            text += f", in {counted(count, noun)} of {_said(keys)}"
    yield "Cases", text
    yield "Sampled by", ", ".join(subject.board["unit"].unique(maintain_order=True)) or "row"
    if subject.is_of_classes and getattr(x, "two_class", True) and rows.height:
        is_positive = x.is_positive("actual") if isinstance(x, Classified) else x.actual == 1
        positives, positive = rows.select(is_positive.sum()).item(), subject.options.get("positive")
        label = "" if positive is None else f", which are {quote(positive)}"
        yield (
            "Positives",
            f"{positives:,} ({figure(100 * positives / rows.height, digits=3)}%){label}",
        )


def _dropped(subject: ReportSubject) -> str:
    source = Source(subject.frame)
    every = make_plan(source, subject.actual, subject.judged, [subject.metric]).every_metric
    columns = {c.name: c for m in every if m.inputs.drops for c in m.inputs.columns.values()}
    faults = {f"without {quote(name)}": column.missing.rows for name, column in columns.items()}
    if weight := every[0].inputs.columns.get("weight"):
        faults["of no weight"] = weight.number == 0
    counts = {k: source.rows().select(v.sum()).collect().item() for k, v in faults.items()}
    return "; ".join(f"{counted(n, 'row')} {why}" for why, n in counts.items() if n) or "none"


def _cutoff(cutoff: float | None) -> str:
    if cutoff is None:
        return "has none"
    return "calls no case positive" if cutoff == math.inf else cutoff_figure(cutoff)


def _alarm_and_miss(costs: Mapping[str, Any]) -> tuple[str, str]:
    return _said(costs.get("cost_fp", 1)), _said(costs.get("cost_fn", 1))


def prices(subject: ReportSubject) -> Iterator[tuple[str, str]]:
    """For the first screen, where the models are ranked by them."""
    if subject.metric.definition.is_priced and (costs := subject.given("cost_fp", "cost_fn")):
        alarm, miss = _alarm_and_miss(costs)
        yield (
            "Cost",
            f"The mean for each case, at {miss} for a miss and {alarm} for a false alarm.",
        )


def _decisions(subject: ReportSubject) -> Iterator[tuple[str, str]]:
    options = subject.options
    if options.get("costs") is not None:
        yield "Costs", f"by actual and predicted class: {_said(options['costs'])}"
    elif costs := subject.given("cost_fp", "cost_fn"):
        alarm, miss = _alarm_and_miss(costs)
        yield "Costs", f"{alarm} for a false alarm, and {miss} for a miss"
    else:
        yield "Costs", "none given"
    if subject.cutoffs:
        each = [f"{quote(name)} {_cutoff(subject.cutoffs[name])}" for name in subject.names[:8]]
        more = " and so on" if len(subject.names) > 8 else ""
        more += "; one for all groups" if subject.by else ""
        yield (
            "Cutoff",
            (
                f"each model's best on these cases, which flatters all a little: "
                f"{', '.join(each)}{more}"
            ),
        )
    elif options.get("cutoff") is not None:
        cutoff = options["cutoff"]
        yield "Cutoff", cutoff_figure(cutoff) if is_number(cutoff) else _said(cutoff)


def facts(subject: ReportSubject) -> Iterator[tuple[str, str]]:
    weight = subject.options.get("weight")
    yield "Ranked by", meaning(subject.metric)
    yield from _cases(subject)
    yield "Rows dropped", _dropped(subject)
    yield "Weights", "none" if weight is None else _said(weight)
    yield from _decisions(subject)
    options = {
        **subject.options,
        **subject.design.given,
        **subject.testing.given,
        "by": subject.by or None,
    }
    stated = [
        f"{k} {_said(v)}" for k, v in options.items() if v is not None and k not in _STATED_APART
    ]
    yield "Options", "; ".join(stated) or "the defaults"
    reference, leads = subject.testing.reference, subject.board.drop_nulls("estimate")
    if subject.groups:
        leads = leads.group_by(map(named, subject.groups), maintain_order=True).first()
    best = listing(leads["model"].unique(maintain_order=True)[: None if subject.groups else 1], 4)
    if len(subject.names) > 1:
        yield (
            "Reference model",
            f"the best: {best or 'none'}" if reference is None else quote(reference),
        )
    methods = subject.board["method"].drop_nulls().unique().sort()
    tests = " and ".join(_TESTS.get(method, method) for method in methods)
    allowing = ", allowing for the number of models" if len(subject.names) > 1 else ""
    yield (
        "Test",
        f"{tests}, at {subject.level * 100:g}%{allowing}" if tests else "none was possible",
    )
