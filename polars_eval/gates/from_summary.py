"""Summaries as a batch, and the summaries that a gate file needs."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from polars_eval.core.columns import as_expr
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source
from polars_eval.gates.batch import (
    COUNT,
    DIGITS,
    MEAN,
    RESAMPLES,
    SQUARES,
    VALUE,
    Batch,
    BatchScores,
    are_rivals,
    coarse,
    is_model_column,
    need_columns,
    need_few_groups,
)
from polars_eval.gates.keys import Key, placed
from polars_eval.gates.profiles import Profile, Shape
from polars_eval.gates.spec import Spec
from polars_eval.gates.windows import WINDOW, Window, is_during
from polars_eval.inference.design import Design
from polars_eval.inference.estimates import known
from polars_eval.inference.sample import Sample
from polars_eval.inference.study import Study, draws_of
from polars_eval.metrics.catalog import built_in
from polars_eval.scoring.plan import held as held_by
from polars_eval.storage.summaries.results import judged
from polars_eval.storage.summaries.state import MAIN, OPTIONAL, Parts, SummaryState
from polars_eval.storage.summaries.summarize import SummaryRequest


def _need_no_rows(spec: Spec) -> None:
    if spec.forecasts or spec.rivals or spec.event:
        key = "forecasts" if spec.forecasts else "reference" if spec.rivals else "event"
        raise InputError(f"{key} needs the rows, not a summary. Gate the frame itself.")
    if spec.design.cluster or spec.design.per:
        key = "cluster" if spec.design.cluster else "per"
        raise InputError(f"{key} needs the rows, not a summary. Gate the frame itself.")


def _part_of(within: Sequence[str]) -> str:
    return f"within {json.dumps([*within])}"


#: The key that says whether a row meets a scope's `where`.
_WHERE = "\0where"


def _counts(part: SummaryState) -> pl.Series:
    rows = part.plan.compiled[0][0].row_count.cast(pl.Int64).alias(COUNT)
    return part.states.table.select(rows).to_series()


def _moments_of(column: str) -> str:
    return f"{OPTIONAL} moments of {column}"


def _named(spec: Spec, part: str) -> str:
    return f"{spec.name} {part}" if spec.name else part


def _numbers_of(spec: Spec) -> list[str]:
    """The columns whose mean and spread a summary keeps, if they are numbers."""
    return list(dict.fromkeys([*spec.scores, *(k for each in spec.scopes for k in each.drifting)]))


def _keys_of(source: Source, spec: Spec) -> list[Any]:
    keys: list[Any] = [*spec.by, *[spec.condition.alias(_WHERE)] * bool(spec.where)]
    if clock := spec.clock:
        time, dtype = as_expr(clock.time, "time"), source.schema[clock.time]
        # Text, and numbers such as 20240131, are parsed when they are gated.
        is_text = source.take(clock.time, "time").is_text
        is_text |= dtype.is_integer() and not clock.counts_steps
        keys.insert(0, clock.time if is_text else clock.start_of(time, dtype))
    return keys


def _requests_of_scope(source: Source, spec: Spec) -> dict[str, SummaryRequest]:
    keys = _keys_of(source, spec)

    def counting(*more: pl.Expr) -> SummaryRequest:
        return SummaryRequest(
            None, pl.lit(1.0).alias("rows"), [built_in("mean_score", name="rows")], [*keys, *more]
        )

    main = (
        SummaryRequest(spec.actual, spec.predicted, spec.metrics, keys)
        if spec.metrics
        else counting()
    )
    parts = {MAIN: main}
    for name in spec.drifting:
        value = coarse(source.take(name, "drift"), as_expr(name, "drift"))
        parts[f"drift {name}"] = counting(value.alias(VALUE))
    for name in spec.following:
        value = coarse(source.take(name, "follows"), as_expr(name, "follows")).alias(VALUE)
        mean = [built_in("mean_score", missing="drop")]
        parts[f"follows {name}"] = SummaryRequest(None, spec.scores[0], mean, [*keys, value])
    for names in spec.divisions:
        parts[_part_of(names)] = replace(main, by=[*keys, *names])
    return {_named(spec, name): request for name, request in parts.items()}


def requests_of(frame: pl.DataFrame | pl.LazyFrame, spec: Spec) -> dict[str, SummaryRequest]:
    """The parts of a summary that serves all of `spec`."""
    _need_no_rows(spec)
    need_columns(frame, spec)
    source, parts = Source(frame), dict[str, SummaryRequest]()
    # Whether they are rivals or versions is seen only once all rows are in.
    spec = spec.by_model() if spec.may_pool_models and is_model_column(source.schema) else spec
    for scope in spec.scopes:
        parts |= _requests_of_scope(source, scope)
    for name in _numbers_of(spec):
        if name in source.schema and source.take(name, "a column").is_number:
            metrics = [built_in("mean_score", missing="drop")]
            parts[_moments_of(name)] = SummaryRequest(None, name, metrics, _keys_of(source, spec))
    return parts


@dataclass(frozen=True, eq=False)
class SummaryBatch(Batch):
    spec: Spec
    parts: Parts
    windows: Sequence[Window] | None = None
    has_rows = False

    @property
    def has_profiles(self) -> bool:  # type: ignore[override]
        is_held = any(_moments_of(name) in self.parts for name in self.spec.scores)
        return is_held and not self.spec.name

    def has(self, spec: Spec) -> bool:
        return _named(spec, MAIN) in self.parts

    def _part(self, name: str) -> SummaryState:
        """Where it has none of that name, its main part may have the columns among its groups."""
        for each in (_named(self.spec, name), _named(self.spec, MAIN)):
            if each in self.parts:
                return self.parts[each]
        if self.spec.where:
            raise InputError(
                f"This summary has nothing on the rows where {self.spec.where}. Summarize with "
                "spec=, the gate file."
            )
        return self.parts[MAIN]

    def _keys(
        self, part: SummaryState, *, pooled: bool = False, by: Sequence[str] | None = None
    ) -> tuple[SummaryState, pl.DataFrame]:
        """The part in the chosen windows, and its groups: any window, and `by` or the spec's."""
        by = self.spec.by if by is None else by
        groups, clock = part.groups, self.spec.clock
        part.need_keys([*by, *([clock.time] if clock else [])])
        if clock:
            groups = groups.with_columns(clock.windows(groups[clock.time], "group"))
        if _WHERE in groups:
            part, groups = part.filter(groups[_WHERE]), groups.filter(groups[_WHERE])
        if self.windows is not None:
            kept = is_during(groups[WINDOW], self.windows)
            part, groups = part.filter(kept), groups.filter(kept)
        return part, pl.DataFrame(
            [groups[k] for k in (*[WINDOW] * bool(clock and not pooled), *by)]
        )

    def sizes(self) -> pl.DataFrame:
        part, keys = self._keys(self._part(MAIN))
        return pl.DataFrame([*keys, _counts(part)])

    @staticmethod
    def _moments(part: SummaryState) -> pl.DataFrame:
        """From the summary of a mean: its groups, `COUNT`, `MEAN` and `SQUARES`."""
        study = Study(part.plan, Design(), draws_of())
        sample = replace(Sample.of_states(study, part.states), table=judged(part))
        n, means = sample.sizes()[:, 0], sample.values()[:, 0]
        figures = {COUNT: n, MEAN: means, SQUARES: sample.moments().variance * n * (n - 1)}
        groups = sample.table.select(part.plan.named_groups())
        return pl.DataFrame([*groups, *map(pl.Series, figures, figures.values())])

    def _shapes(self, name: str, keys: Sequence[str]) -> Iterator[tuple[tuple[Window, Key], Shape]]:
        """Of a column of numbers, by some of the keys."""
        whole, groups = self._keys(
            self.parts[_moments_of(name)], by=[k for k in keys if k != WINDOW]
        )
        found = self._moments(whole.regrouped(pl.DataFrame([groups[name] for name in keys])))
        deviation = (pl.col(SQUARES) / (pl.col(COUNT) - 1).clip(1)).sqrt()
        figures = found.select(COUNT, MEAN, deviation).iter_rows()
        places = placed(found[:, :-3], found.height)
        for place, (count, mean, spread) in zip(places, figures, strict=True):
            yield place, Shape(int(count), known(mean), known(spread))

    def means(self, column: str) -> pl.DataFrame:
        if _named(self.spec, f"follows {column}") not in self.parts:
            raise InputError(
                f"This summary has no scores by {quote(column)}, which follows needs. "
                "Summarize with spec=, the gate file."
            )
        whole, keys = self._keys(self._part(f"follows {column}"), by=[*self.spec.by, VALUE])
        found = self._moments(whole.regrouped(keys)).with_columns(pl.col(SQUARES).fill_nan(0))
        return found.filter(pl.col(MEAN).is_finite())

    def profiles(self) -> dict[tuple[Window, Key | None], Profile]:
        sizes, rows = self.sizes(), Counter[tuple[Window, Key | None]]()
        for (window, key), count in zip(
            placed(sizes.drop(COUNT), sizes.height), sizes[COUNT], strict=True
        ):
            rows.update({(window, key): count, (window, None): count})
        found = {place: Profile(count) for place, count in rows.items()}
        for name in (name for name in self.spec.scores if _moments_of(name) in self.parts):
            for place, shape in self._shapes(name, self.keys()):
                found[place].shapes[name] = shape
            for (window, _), shape in self._shapes(name, [WINDOW]):
                found[window, None].shapes[name] = shape
        return found

    def precision(self, column: str) -> str:
        return "digits"

    def is_blurred(self, column: str) -> bool:
        if _moments_of(column) not in self.parts:
            return False
        for _, shape in self._shapes(column, ()):
            step = 10.0 ** (math.floor(math.log10(abs(shape.mean or 1))) + 1 - DIGITS)
            return shape.deviation is not None and not shape.is_constant and shape.deviation < step
        return False

    def has_rival_models(self, *, beyond_doubt: bool) -> bool | None:
        part = self.parts[MAIN]
        if not is_model_column(part.groups.schema):
            return None
        if beyond_doubt:
            return False
        sizes = self.under(self.spec.by_model()).sizes()
        sizes = sizes if self.spec.clock else sizes.with_columns(pl.lit(0).alias(WINDOW))
        return are_rivals(sizes.group_by(WINDOW, "model").agg(cases=pl.sum(COUNT)))

    def under(self, spec: Spec) -> Batch:
        return replace(self, spec=spec)

    def _places(self, part: SummaryState) -> list[int]:
        spec, plan, indices = self.spec, part.plan, []
        given = [name for name, _ in held_by(None, spec.predicted, ())]
        held = [column.name for model in plan.models for column in model.columns]
        if any(metric.definition.needs_labels for metric in spec.metrics):
            given, held = [spec.actual, *given], [plan.actual.name, *held]
        if list(given) != held:
            raise InputError(
                f"The gates are on {listing(given)}, but this summary is of "
                f"{listing(held)}. Summarize the same columns."
            )
        known = [metric.identity for metric in plan.metrics]
        for metric in spec.metrics:
            if metric.identity not in known:
                raise InputError(
                    f"This summary has no {metric.describe()}, only "
                    f"{', '.join(m.describe() for m in plan.metrics)}. Add it to its metrics, or "
                    "summarize with spec=."
                )
            indices.append(known.index(metric.identity))
        return indices

    def scores(self, *, pooled: bool = False, within: Sequence[str] = ()) -> BatchScores:
        _need_no_rows(self.spec)
        stored = self._part(_part_of(within))
        whole, keys = self._keys(stored, pooled=pooled, by=[*self.spec.by, *within])
        part = whole.regrouped(keys).allowing(self.spec.allowed)
        count = part.states.table.height * len(part.plan.models)
        need_few_groups(count, windowed=WINDOW in keys, within=within)
        study = Study(
            part.plan,
            Design(weight_kind=self.spec.design.weight_kind),
            draws_of(RESAMPLES, self.spec.seed),
        )
        sample = replace(Sample.of_states(study, part.states), table=judged(part))
        return BatchScores(sample, self._places(part), None, part.states.table)

    def values(self, column: str, time: str | None = None) -> pl.DataFrame:
        whole = self._part(f"drift {column}")
        name = VALUE if VALUE in whole.groups else column
        if name not in whole.groups:
            raise InputError(
                f"This summary has no counts of {quote(column)}, which its drift needs. "
                "Summarize with spec=, the gate file."
            )
        part, keys = self._keys(whole)
        value = coarse(Source(part.groups).take(name, "drift"), as_expr(name, "drift"))
        found = pl.DataFrame([*keys, *part.groups.select(value.alias(VALUE)), _counts(part)])
        return found.filter(pl.col(COUNT) > 0)

    def during(self, windows: Sequence[Window]) -> Batch:
        kept = windows if self.windows is None else [*set(windows) & set(self.windows)]
        return replace(self, windows=kept)
