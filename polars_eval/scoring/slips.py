"""Rules on a call: what it left out, or left to the defaults."""

from __future__ import annotations

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from polars_eval.core import lists
from polars_eval.core.columns import Column, ColumnSet
from polars_eval.core.source import Source
from polars_eval.core.unit_columns import may_be_unit
from polars_eval.metrics.catalog import BUILT_IN
from polars_eval.metrics.families.relevance import RankedLists, Relevance
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.formulas.family import Family
from polars_eval.metrics.formulas.rules import Rule, advice, slip
from polars_eval.metrics.statistics.sums import Sum

_QUESTION = re.compile(r"(?i)(question|problem|prompt|task|doc|item|q)_?(id)?")
QUERIES = ("query", "query_id", "qid")
#: What forecast hubs and scoringutils call the level of the quantile in each row.
LEVELS = ("quantile_level", "output_type_id", "quantile")
#: A `top` of more cases than this is of one long list, such as a campaign's.
_LIST_TOP = 50


def _differs(x: Family, column: Column) -> pl.Expr:
    names, label = (
        column.raw.cast(pl.String) if column.is_text else column.raw.to_physical(),
        column.name,
    )
    return x.extreme(names, label, largest=False) != x.extreme(names, label, largest=True)


def _unread(source: Source, name: str) -> Column | None:
    """The column of that name, if the call does not read it and it may have several values."""
    dtype = source.schema.get(name)
    if dtype is None or not (dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum)):
        return None
    if name in source.read:
        return None
    if isinstance(source.frame, pl.DataFrame):
        values = source.frame[name]
        if not (values != values.head(1)).any():
            return None
    return source.take_for_guard(name)


def _have_same_cases(x: Family, model: Column, case: Sequence[Column]) -> pl.Expr:
    """If every model has every case, no function of the one is correlated with any of the other."""

    def mean(term: pl.Expr, label: str) -> pl.Expr:
        return x.requests.add(Sum((term,), label=label)) / x.row_count

    of_model, of_case = (
        pl.struct(column.raw for column in own).hash() % 2**20 / 2**20 for own in ([model], case)
    )
    usual = mean(of_case, "case")
    covariance = mean(of_case * of_model, "case and model") - usual * mean(of_model, "model")
    return (covariance.abs() < 1e-12) & (mean(of_case**2, "case squared") - usual**2 > 1e-9)


@cache
def _pooled_models(model: Column, case: tuple[Column, ...], *, is_known: bool) -> list[Rule]:
    def same_cases(x: Family) -> pl.Expr | None:
        if is_known:
            return _differs(x, model)
        # A few rows of a few kinds can match by chance.
        is_plain = case[0].name == "id" or case[-1].dtype.is_float() if case else False
        is_enough = x.row_count >= (4 if is_plain else 100)
        return _differs(x, model) & _have_same_cases(x, model, case) & is_enough if case else None

    given: dict[str, Any] = {
        "about": model.name,
        "fix": f"For a result for each model, pass {{by={model.name}}}.",
    }
    return [
        slip(
            "pooled_models",
            same_cases,
            cause="has several models on the same cases, in {rows} that would be scored as one",
            **given,
        ),
        advice(
            "pooled_models",
            lambda x: _differs(x, model),
            cause="has several values among {rows} that were scored together",
            **given,
        ),
    ]


def _repeats_cases(source: Source, model: Column, keys: Sequence[Column], actual: Column) -> bool:
    """For rows in memory: whether most cases come back under another model."""
    rows = source.collect(source.rows().select(*{c.slot for c in (model, *keys, actual)}))
    if any(key.name == "id" for key in keys):
        return rows.drop(model.slot).n_unique() <= 0.75 * rows.n_unique()
    in_order = rows.group_by(model.slot).agg(actual.slot)[actual.slot]
    return in_order.n_unique() == 1 and in_order[0].n_unique() > 1 and len(in_order[0]) >= 30


def pooled_models(source: Source, actual: Column) -> list[Rule]:
    """Where the frame has a column "model", or a hub's "model_id", that the call does not read.

    A log whose model is a version has other cases for each, and gets only advice.
    """
    own = "model" if "model" in source.schema else "model_id"
    if source.schema.get(own, pl.Null()).is_float() or not (model := _unread(source, own)):
        return []
    names = [k for k, dtype in source.schema.items() if may_be_unit(k, dtype) and k != own]
    keys = [source.take_for_guard(name) for name in names if name in source.comparable]
    case = [key for key in keys if key.name == "id"] or keys
    if not actual.dtype.is_nested() and (case or actual.dtype.is_float()):
        case = [*case, actual]
    is_known = isinstance(source.frame, pl.DataFrame) and not actual.dtype.is_nested()
    is_known = is_known and _repeats_cases(source, model, keys, actual)
    return _pooled_models(model, tuple(dict.fromkeys(case)), is_known=is_known)


def _is_one_list(x: Family) -> bool:
    if isinstance(x, RankedLists) or not x.metric.definition.ranks_list:
        return False
    top = x.options.get("top")
    is_short = isinstance(top, numbers.Integral) and int(top) <= _LIST_TOP
    return isinstance(x, Relevance) or is_short


@cache
def pooled_lists(query: Column) -> Rule:
    return slip(
        "pooled_lists",
        lambda x: _differs(x, query) if _is_one_list(x) else None,
        about=query.name,
        cause="has several values among {rows} that would be ranked as one list",
        fix="For the mean over its lists, give it as per.",
    )


@cache
def _pooled_questions(question: Column) -> Rule:
    return slip(
        "pooled_lists",
        lambda x: _differs(x, question) if x.metric.definition.is_of_one_question else None,
        about=question.name,
        cause="has several values among {rows} that would be taken for samples of one question",
        fix="For the mean over its questions, give it as per.",
    )


@cache
def _pooled_quantiles(level: Column) -> Rule:
    return slip(
        "pooled_quantiles",
        lambda x: _differs(x, level),
        about=level.name,
        cause="has several levels among {rows}, whose quantiles would be scored as point forecasts",
        fix="For a row for each level, as a forecast hub has, {level column}.",
    )


def unread_question(source: Source) -> Column | None:
    names = [name for name in source.schema if _QUESTION.fullmatch(name)]
    # Beside a question, a task is as a rule a whole benchmark.
    finest = max(names, key=lambda name: not name.lower().startswith("task"), default=None)
    return _unread(source, finest) if finest else None


def with_call_rules(
    source: Source, actual: Column, metrics: Sequence[MetricSpec], *, is_wide: bool
) -> tuple[MetricSpec, ...]:
    """With the rules on columns that the call leaves out, and should not."""
    found = [] if is_wide else pooled_models(source, actual)
    if any(metric.definition.ranks_list for metric in metrics) and not source.has_units:
        queries = (_unread(source, name) for name in QUERIES)
        found = [*found, *(pooled_lists(query) for query in queries if query)]
    if any(metric.definition.is_of_one_question for metric in metrics) and not source.has_units:
        question = unread_question(source)
        found = [*found, *([_pooled_questions(question)] if question else [])]
    # A column "quantile" of whole numbers or of names is a segment.
    is_level = source.schema.get("quantile", pl.Null()).is_float()
    levels = (_unread(source, name) for name in LEVELS if is_level or name != "quantile")
    found = [*found, *(_pooled_quantiles(level) for level in levels if level)]
    return tuple(replace(metric, call_rules=(*metric.call_rules, *found)) for metric in metrics)


def _looks_classified(x: Family) -> pl.Expr:
    fits = ((x.actual == 0) | (x.actual == 1)) & x.predicted.is_between(0, 1)
    others = x.overall(x.count(~fits, "not classified"))
    return (others == 0) & (x.min(x.actual, "actual") < x.max(x.actual, "actual"))


BINARY_ACTUALS = advice(
    "binary_actuals",
    _looks_classified,
    cause="is 0 or 1 in all {rows}, but is of a float type, and so was scored as amounts",
    fix="For classes, pass {task=classification}; for amounts, pass {task=regression}.",
)
_SHARED_SCALE = slip(
    "shared_scale",
    lambda x: x.n > 0,
    column="scale",
    cause="scales both mase and rmsse in {rows}, and can be right for only one",
    fix="mase takes the naive mean absolute error, and rmsse its root mean square: give each its "
    "own, with pe.metric(..., scale=...).",
)


def with_one_scale(metrics: Sequence[MetricSpec]) -> tuple[MetricSpec, ...]:
    """With a rule on any `mase` and `rmsse` that have one scale."""

    def scales(name: str) -> list[Any]:
        return [m.options.get("scale") for m in metrics if m.definition is BUILT_IN[name]]

    shared = [scale for scale in scales("mase") if scale and scale in scales("rmsse")]
    both = BUILT_IN["mase"], BUILT_IN["rmsse"]
    return tuple(
        m.with_rule(_SHARED_SCALE)
        if m.definition in both and m.options.get("scale") in shared
        else m
        for m in metrics
    )


def with_one_label_set(
    source: Source,
    actual: Column,
    models: Mapping[Any, Column | ColumnSet],
    metrics: Sequence[MetricSpec],
) -> tuple[MetricSpec, ...]:
    """Where several models list labels, `hamming_loss` divides by all that any of them names."""
    columns = [each for each in (actual, *models.values()) if isinstance(each, Column)]
    is_open = all(map(lists.is_list, columns)) and lists.item_of(actual).dtype != pl.Enum
    is_wanted = [metric.definition is BUILT_IN["hamming_loss"] for metric in metrics]
    if not (any(is_wanted) and is_open and (len(columns) > 2 or source.model)):
        return tuple(metrics)
    every = pl.concat_list(
        each.cast(pl.List(pl.String)).fill_null([]) for each in source.exprs(columns)
    )
    count = source.take(every.explode().drop_nulls().n_unique().alias("labels"), "by")
    pairs = zip(metrics, is_wanted, strict=True)
    return tuple(replace(m, label_count=count) if wanted else m for m, wanted in pairs)
