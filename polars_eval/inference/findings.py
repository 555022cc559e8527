"""Estimates as users get them: each with its interval and its flags, and those reported once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_eval.inference.estimates import RELIABILITY, Estimates
from polars_eval.inference.sample import MODEL, Sample
from polars_eval.inference.units import GROUP
from polars_eval.scoring.guards import Checks, flag_check, flag_list

#: Some checks and the table of their counts, as `Policy.report` takes them.
Findings: TypeAlias = tuple[Checks, pl.DataFrame]
_FEW_CLUSTERS = "has too few values, or too few cases of a class, to measure the noise by"


def guard_flags(sample: Sample, metric: str | None = None) -> pl.Series:
    """For each group and model of the estimates, the flags of one metric's inputs, or of all."""
    table, checks = sample.table, sample.study.plan.checks
    flags = table.with_columns(flags=checks.broken(table).flags(metric))["flags"]
    if not sample.study.means_over_folds:
        return flags
    keys = {
        GROUP: np.repeat(sample.folds.group, sample.models),
        MODEL: np.tile(np.arange(sample.models), sample.groups),
    }
    distinct = pl.col("flags").explode().drop_nulls().unique(maintain_order=True)
    merged = pl.DataFrame({**keys, "flags": flags}).group_by(*keys, maintain_order=True)
    return merged.agg(distinct)["flags"]


def _widened(estimates: Estimates, table: pl.DataFrame) -> pl.DataFrame:
    """A summary knows a ranking metric only to within a bound."""
    if (bound := estimates.sample.binning_error(estimates.metric)) is None:
        return table
    own, limits = pl.Series(bound.ravel(), nan_to_null=True), estimates.scale.range
    return table.with_columns(
        (pl.col("lower") - own).clip(*limits), (pl.col("upper") + own).clip(*limits)
    )


def flagged(
    every: Sequence[Estimates], level: float | None = None
) -> tuple[list[pl.DataFrame], list[Findings]]:
    """The table of each metric of one sample with `flags` and any interval; and the findings."""
    sample = every[0].sample
    study, tables, checks, counts = sample.study, [], {}, []
    for estimates in every:
        compiled = study.plan.compiled[0][estimates.metric]
        name, table = compiled.metric.name, estimates.table
        if level is not None:
            table = _widened(estimates, estimates.with_interval(level))
        column, unit = compiled.inputs.first_column.name, study.design.cluster
        # With clusters, it is those that are too few, however many rows they have.
        few = flag_check("small_sample", name, unit.name, message=_FEW_CLUSTERS) if unit else None
        raised = {
            (few if few and flag == few.flag else flag_check(flag, name, column)): pl.col(flag)
            for flag in RELIABILITY
            if estimates[flag].any()
        }
        for check, where in raised.items():
            checks[key := f"{check.flag} {name}"] = check
            counts.append(table.select(pl.when(where).then("n").alias(key)).to_series())
        own = {check.flag: where for check, where in raised.items()}
        if study.means_over_folds:
            own = {"undefined_fold": pl.col("estimate").is_null(), **own}
        table = table.with_columns(flags=guard_flags(sample, name))
        tables.append(table.with_columns(pl.concat_list("flags", flag_list(own))) if own else table)
    findings = [(study.plan.checks, sample.table)]
    if checks:
        findings.append((Checks(checks, study.groups), sample.keys.with_columns(counts)))
    return tables, findings


def stacked(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The tables of several metrics as one, by group, model and then metric."""
    return (
        tables[0] if len(tables) == 1 else pl.concat(tables).sort(GROUP, MODEL, maintain_order=True)
    )
