"""Finds the models in a frame of forecasts, and sets those of a long frame side by side."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from polars_eval.analyses.leaderboard import need_few_models
from polars_eval.core.columns import ModelColumns, as_expr, name_of, named
from polars_eval.core.distributions import level_of
from polars_eval.core.errors import InputError, counted, listing, quote
from polars_eval.core.source import Source

#: How Nixtla's libraries name the ends of an interval, and quantiles: ets-lo-80, TimeGPT-q-10 and
#: NHITS_ql0.1. Prophet's yhat_lower, and parameters such as DeepAR-scale, have no level.
_END = re.compile(
    r"(.+)(-lo-|-hi-|-q-|_ql)(\d+(?:\.\d+)?)|(.+)(?:-loc|-scale)|(yhat)_(?:lower|upper)"
)


def _end_of(name: str) -> tuple[str, float | None] | None:
    """For a column that is part of a model's distribution: that model, and any level."""
    if not (found := _END.fullmatch(name)):
        return None
    if model := found[4] or found[5]:
        return model, None
    number = float(found[3])
    levels = {"-lo-": 0.5 - number / 200, "-hi-": 0.5 + number / 200, "-q-": number / 100}
    level = level_of(levels.get(found[2], number))
    return found[1], level if 0 < level < 1 and number else None


@dataclass(frozen=True)
class Forecaster:
    name: str
    #: What point metrics read: a column, or a distribution with a median.
    point: Any
    #: What those of distributions read, if it has one.
    spread: ModelColumns | None = None
    #: The levels of `spread` that were predicted as quantiles, where its median is `point`.
    stated: Sequence[float] = field(default=())

    @property
    def columns(self) -> list[Any]:
        return list(self.spread.columns.values()) if self.spread else [self.point]

    @property
    def without_point(self) -> ModelColumns:
        assert self.spread is not None
        return replace(self.spread, columns={k: self.spread.columns[k] for k in self.stated})

    def renamed(self, name: str, columns: Sequence[str]) -> Forecaster:
        """`columns` take the place of its own."""
        if self.spread is None:
            return Forecaster(name, columns[0])
        own = dict(zip(self.spread.columns, columns, strict=True))
        spread = replace(self.spread, name=name, columns=own)
        return Forecaster(name, own[0.5] if self.stated else spread, spread, self.stated)


def _with_ends(given: Any, schema: Collection[str]) -> Forecaster:
    if isinstance(given, ModelColumns):
        return Forecaster(given.name, given, given)
    as_expr(given, "predicted")
    name, ends = name_of(given, "predicted"), {}
    is_median = isinstance(given, str) and (_end_of(name) or (None, None))[1] == 0.5
    name = (_end_of(name) or (name,))[0] if is_median else name
    for column in schema if isinstance(given, str) else ():
        model, level = _end_of(column) or (None, None)
        if level and model == name.removesuffix("-median"):
            ends[level] = column
    if not ends:
        return Forecaster(name, given)
    columns = {level: ends.get(level, given) for level in sorted({*ends, 0.5})}
    return Forecaster(name, given, ModelColumns(name, columns, "quantiles"), sorted(ends))


def forecasters(source: Source, predicted: Any, others: Collection[str]) -> list[Forecaster]:
    """By default, each column of numbers that has no other part."""
    schema = source.schema
    if predicted is None:
        numbers = [
            k for k, v in schema.items() if (v.is_numeric() or v == pl.Null) and k not in others
        ]
        if {"yhat", "trend", "trend_lower"} <= set(numbers):
            # Prophet gives each part of its forecast, with the ends of that part.
            parts = {k.removesuffix("_lower") for k in numbers if k.endswith("_lower")} - {"yhat"}
            numbers = [k for k in numbers if re.sub("_(lower|upper)$", "", k) not in parts]
        ends = {name: end for name in numbers if (end := _end_of(name))}
        given: list[Any] = [k for k in numbers if k != "index" and k not in ends]
        # A model that has only quantiles is judged by its median.
        given += [k for k, (model, level) in ends.items() if level == 0.5 and model not in given]
        known = {*given, *others, *(ends[k][0] for k in given if k in ends)}
        for name, (model, _) in ends.items():
            if not {model, f"{model}-median"} & known:
                raise InputError(
                    f"Column {quote(name)} has no column of numbers {quote(model)} to go "
                    "with. Correct that one, or name the models in predicted."
                )
    else:
        given = source.expand(predicted, "predicted")
        names = [each for each in given if isinstance(each, str)]
        parts = {name for name in names if (end := _end_of(name)) and end[0] in names}
        given = [each for each in given if not (isinstance(each, str) and each in parts)]
    if not given:
        raise InputError(f"No column of {listing(schema)} holds forecasts. Name them in predicted.")
    need_few_models(len(given))
    return [_with_ends(each, schema) for each in given]


def need_one_each(rows: pl.DataFrame, case: Sequence[str], what: str) -> None:
    if repeats := rows.height - rows[list(case)].n_unique():
        raise repeated_forecasts(repeats, case, what)


def repeated_forecasts(count: int, case: Sequence[str], what: str = "The frame") -> InputError:
    return InputError(
        f"{what} repeats the {listing(case)} of {counted(count, 'row')}. If they are of several "
        "models, series or origins, name that column as model, series or origin. If not, keep one "
        "row for each."
    )


def side_by_side(
    rows: pl.DataFrame, forecast: Forecaster, case: Sequence[str], actual: Any
) -> tuple[pl.DataFrame, list[Forecaster]]:
    """From a long frame: a row for each case that any model has, and columns for each model."""
    if rows["model"].has_nulls():
        raise InputError('Column "model" has nulls. Name the model of each row.')
    keys, parts = [named(name) for name in case], rows.partition_by("model", as_dict=True)
    need_few_models(len(parts))
    wide, found = rows.unique(keys, keep="first", maintain_order=True).drop("model"), []
    if (differ := rows.n_unique([*keys, as_expr(actual, "actual").alias("\0")]) - wide.height) > 0:
        raise InputError(
            f"The models disagree on {quote(name_of(actual, 'actual'))} for "
            f"{counted(differ, 'case')}. Check that {listing(case)} name the same case in each."
        )
    for (label,), part in parts.items():
        need_one_each(part, case, f"Model {quote(label)}")
        own: Mapping[str, pl.Expr] = {
            f"{name_of(each, 'predicted')} of {label}": as_expr(each, "predicted")
            for each in forecast.columns
        }
        columns = part.select(*keys, **own)
        wide = wide.join(columns, keys, "left", nulls_equal=True, maintain_order="left")
        found.append(forecast.renamed(str(label), list(own)))
    return wide, found
