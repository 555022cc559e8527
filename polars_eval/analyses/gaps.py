"""Whether groups are treated alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from polars_eval.analyses.interval import own_intervals
from polars_eval.core.columns import Column
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import Source, as_list, need_free_names, on_rows
from polars_eval.core.types import (
    Columns,
    Flags,
    Frame,
    Guard,
    IntoColumn,
    Predictions,
    Task,
)
from polars_eval.inference.contrasts import contrast, for_contrasts
from polars_eval.inference.estimates import Estimates, need_interval
from polars_eval.inference.findings import flagged, stacked
from polars_eval.inference.found_units import under_units
from polars_eval.inference.multiplicity import adjust, adjusted_alpha
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.study import Study, need_level
from polars_eval.inference.units import GROUP
from polars_eval.metrics.catalog import Metrics, built_in, resolve
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.defaults import choose_one
from polars_eval.scoring.guards import Policy, flag_list

_FIGURES = [
    *("estimate", "standard_error", "lower", "upper"),
    *("difference", "difference_standard_error", "difference_lower", "difference_upper"),
    *("ratio", "ratio_lower", "ratio_upper", "p_adjusted"),
]
RESULT: dict[str, Any] = {
    "metric": pl.String,
    **dict.fromkeys(_FIGURES, pl.Float64),
    "unit": pl.String,
    "n": pl.Int64,
    "flags": pl.List(pl.String),
}
_OF_DECISIONS = ("selection_rate", "sensitivity", "false_positive_rate")


def _is_named(value: Any, given: Any) -> bool:
    """The command line has only text."""
    text = str(given).capitalize() if isinstance(value, bool) else str(given)
    return bool(value == given or str(value) == text)


def _named(groups: pl.DataFrame, across: Sequence[Column], reference: Any) -> pl.Series:
    """Whether each group is the one that the user named."""
    names = [column.name for column in across]
    given = [*map(reference.get, names)] if isinstance(reference, Mapping) else as_list(reference)
    rows = groups.select(column.slot for column in across).rows()
    found = [len(row) == len(given) and all(map(_is_named, row, given)) for row in rows]
    return pl.Series(found, dtype=pl.Boolean)


def _need_reference(groups: pl.DataFrame, across: Sequence[Column], reference: Any) -> None:
    if groups.height and not _named(groups, across, reference).any():
        known = (row if len(row) > 1 else row[0] for row in groups.rows())
        raise InputError(
            f"reference is {quote(reference)}, which is no group of "
            f"{listing(column.name for column in across)}. Choose from {listing(known)}."
        )


def _references(
    estimates: Estimates, by: Sequence[str], across: Sequence[Column], reference: Any
) -> pl.DataFrame:
    """For each estimate: whether it `is_reference`, and how many `others` are set against one."""
    groups = estimates.table.filter(pl.col(MODEL) == 0)
    if reference is None:
        merit = groups["units" if estimates.sample.study.design.weight_kind == "frequency" else "n"]
    else:
        merit = _named(groups, across, reference)
    is_first = pl.int_range(pl.len()) == pl.col("merit").cast(pl.Float64).arg_max()
    if reference is not None:
        is_first &= pl.col("merit")
    columns = {"is_reference": is_first.fill_null(False), "others": pl.len().cast(pl.Int64) - 1}
    found = groups.with_columns(merit=merit).with_columns(
        **{name: each.over(by) if by else each for name, each in columns.items()}
    )
    return found.select(*columns)[estimates.table[GROUP]]


def _gaps(
    sample: Sample,
    by: Sequence[str],
    across: Sequence[Column],
    reference: Any,
    level: float,
    policy: Policy,
) -> pl.DataFrame:
    own = own_intervals(sample, level)
    sample, references = own[0].sample, _references(own[0], by, across, reference)
    tables, findings = flagged(own, level)
    policy.report(*findings)
    tests = references["others"].to_numpy().clip(1) * len(sample.study.plan.every_metric)
    for metric, table in enumerate(tables):
        against = contrast(for_contrasts(sample, metric), pl.lit(references["is_reference"]), by)
        alpha = adjusted_alpha(1 - level, tests[against.first])
        differences, ratios = against.difference_bounds(alpha), against.ratio_bounds(alpha)
        tables[metric] = against.beside(
            table,
            difference=against.difference,
            difference_standard_error=against.standard_error,
            difference_lower=differences[0],
            difference_upper=differences[1],
            ratio=against.ratio,
            ratio_lower=ratios[0],
            ratio_upper=ratios[1],
            p_adjusted=adjust(against.p_values, "bonferroni", tests[against.first]),
        )
    is_alone = pl.col("estimate").is_not_null() & pl.col("difference").is_null()
    has_no_ratio = (pl.col("estimate") == pl.col("difference")) & pl.col("ratio").is_null()
    more = flag_list({"no_reference": is_alone, "zero_denominator": has_no_ratio})
    found = stacked(tables).with_columns(sample.study.unit, flags=pl.concat_list("flags", more))
    return found.select(*sample.study.named_groups(), *RESULT)


def _default_metrics(first: MetricSpec, options: dict[str, Any]) -> list[MetricSpec]:
    if first.definition.kind == "labels" or options.get("cutoff") is not None:
        return resolve([built_in(name) for name in _OF_DECISIONS], options)
    return [first]


def gaps(
    frame: Frame,
    actual: IntoColumn | None = None,
    predicted: Predictions | None = None,
    *,
    across: Columns,
    metrics: Metrics | None = None,
    reference: Any = None,
    by: Columns | None = None,
    design: DesignSpec = UNSTATED,
    level: float = 0.95,
    task: Task | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """Each group of the columns `across` against the `reference` group, by default the largest.

    It gives the groups, `metric`, the `estimate` and the `difference` with their standard errors
    and bounds, the `ratio` with its bounds, `p_adjusted`, `n` and `flags`. The bounds of
    differences and ratios hold for all groups and metrics at once. `reference` is a value, or one
    for each column. For decisions, the default metrics are `selection_rate`, `sensitivity` and
    `false_positive_rate`.

    >>> df = pl.DataFrame({"sex": ["f"] * 100 + ["m"] * 200, "y": [1, 0] * 150})
    >>> df = df.with_columns(hired=pl.Series([1] * 20 + [0] * 80 + [1, 0] * 100))
    >>> found = df.eval.gaps("y", "hired", across="sex", metrics="selection_rate")
    >>> found.select("sex", "ratio", pl.col("ratio_upper").round(2)).rows()
    [('f', 0.4, 0.59), ('m', 1.0, 1.0)]
    """
    policy, level, source = (
        Policy.of(guard, allow),
        need_level(level),
        Source(frame, by, allow=allow),
    )
    keys = list(source.keys)
    groups = [source.add_key(each, "across") for each in source.expand(across, "across")]
    if not groups:
        raise InputError("across is empty. Name the column whose groups are to be compared.")
    if metrics is None:
        first = choose_one(source, actual, predicted, None, task, options)
        chosen = _default_metrics(first, options)
    else:
        chosen = resolve(metrics, options)
    need_free_names(groups, RESULT, "across")
    study = Study.of(source, actual, predicted, chosen, design)
    for compiled in study.sampled[0]:
        need_interval(compiled, "gaps")

    def of_rows(rows: pl.DataFrame) -> pl.DataFrame:
        slots, own = [key.slot for key in keys], [group.slot for group in groups]
        if reference is not None:
            _need_reference(rows[own].unique().sort(own), groups, reference)

        def work(study: Study, rows: pl.DataFrame, policy: Policy) -> pl.DataFrame:
            return _gaps(Sample.of_rows(study, rows), slots, groups, reference, level, policy)

        return under_units("gaps", study, rows, keys, policy, work)

    return on_rows(frame, source, of_rows, study.schema(RESULT))
