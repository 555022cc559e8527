"""Which metrics have a standard error in closed form, and the statistics that give it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError
from polars_eval.core.types import WeightKind
from polars_eval.metrics.families.classified import Classified
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.formulas import probe
from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Mergeable, Smooth, Statistic
from polars_eval.metrics.statistics.cells import ConfusionCells
from polars_eval.metrics.statistics.moments import MOST_COORDINATES, CoMoments
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.sums import Count, Extreme

WEIGHT_KINDS: tuple[WeightKind, ...] = ("case", "frequency")


@lru_cache(maxsize=256)
def keys_of(compiled: CompiledMetric) -> dict[str, Statistic]:
    """Its statistics by what they are, which neither types nor the order of lines can change."""
    keys: dict[str, Statistic] = {}
    for label, statistic in probe.labelled(compiled):
        key = f"{statistic.kind}({label})"
        if keys.setdefault(key, statistic).name != statistic.name:
            raise InputError(
                f"Two terms of {compiled.definition.name} have the label {label}. "
                "Give each its own."
            )
    return keys


@lru_cache(maxsize=256)
def has_own_terms(compiled: CompiledMetric) -> bool:
    """Whether each resample has terms of its own, since they read an aggregate of its rows.

    A term that reads its neighbours, like a constant of the group, is resampled as it is.
    """
    if any(window.origin == "constant" for window in compiled.windows):
        return False
    return probe.reads_other_rows(compiled) and not probe.reads_neighbours(compiled)


def has_influence(compiled: CompiledMetric) -> bool:
    return all(s.is_differentiable for s in compiled.reads) and not has_own_terms(compiled)


def has_interval(compiled: CompiledMetric) -> bool:
    """No sample says how far beyond its largest value the next one's will lie."""
    return not any(isinstance(s, Extreme) for s in compiled.reads)


def is_smooth(compiled: CompiledMetric) -> bool:
    """Whether it is a function of sums alone."""
    return has_influence(compiled) and all(isinstance(s, Smooth) for s in compiled.reads)


def is_counted(compiled: CompiledMetric) -> bool:
    """Whether all that it reads of its rows is how many there are of each kind."""
    if isinstance(compiled.inputs, Labels):
        options = compiled.metric.options.items()
        return not any(isinstance(v, Column) for k, v in options if k not in ("weight", "cutoff"))
    return any(isinstance(s, Ranks) for s in compiled.reads)


def _read_by_key(compiled: CompiledMetric) -> dict[str, Statistic]:
    read = {s.name: s for s in compiled.reads}
    keys = keys_of(compiled)
    return {key: read.pop(keys[key].name) for key in sorted(keys) if keys[key].name in read}


def smooth_reads(compiled: CompiledMetric) -> list[Smooth]:
    """In the order of their keys, which is that of stored moments."""
    return [s for s in _read_by_key(compiled).values() if isinstance(s, Smooth)]


def counters(compiled: CompiledMetric) -> dict[str, Mergeable]:
    """The statistics that hold the counts of a metric that `is_counted`, by key."""
    kinds = (Count, ConfusionCells, Ranks)
    return {key: s for key, s in _read_by_key(compiled).items() if isinstance(s, kinds)}


def squares_of(counter: Mergeable) -> Mergeable:
    assert counter.weight is not None
    weight = counter.weight.cast(pl.Float64).clip(0) ** 2
    return replace(counter, weight=weight, name=f"squares of {counter.name}")


def moments_of(compiled: CompiledMetric, kind: WeightKind) -> CoMoments | None:
    if not is_smooth(compiled) or is_counted(compiled) or compiled.inputs.requests.shorter_terms:
        return None
    x, reads = compiled.inputs, smooth_reads(compiled)
    terms, case_weights = (
        [t for s in reads for t in s.terms()],
        kind == "case" and x.weight is not None,
    )
    if not 0 < sum(1 + term.squared for term in terms) <= MOST_COORDINATES:
        return None
    return CoMoments(
        tuple(term.values for term in terms),
        x.used.cast(pl.UInt8) if x.weight is None and x.used is not None else x.weight,
        squared=tuple(term.squared for term in terms),
        case_weights=case_weights,
        name=" ".join(["case moments" if case_weights else "moments", *(s.name for s in reads)]),
    )


def positives_of(compiled: CompiledMetric, kind: WeightKind) -> Count | None:
    """The number of positive cases, where there are two classes."""
    x = compiled.inputs
    if not (isinstance(x, Classified) and x.two_class and compiled.reads):
        return None
    weight = x.weight if kind == "frequency" else None
    name = f"positive {'rows' if weight is None else 'cases'} {compiled.reads[0].name}"
    return Count((x.mask(x.is_positive("actual")),), weight, label="positive", name=name)


def noise_statistics(
    compiled: CompiledMetric, kinds: Collection[WeightKind]
) -> dict[str, Mergeable]:
    """By key: what its standard error takes beside its own statistics, if rows are not needed."""
    found: dict[str, Mergeable] = {}
    weighted, counted = compiled.inputs.weight is not None, is_counted(compiled)
    for kind in kinds if weighted else WEIGHT_KINDS[:1]:
        moments, positives = moments_of(compiled, kind), positives_of(compiled, kind)
        squares = counted and weighted and kind == "case"
        if moments:
            found[f"{kind} moments"] = moments
        if squares:
            found |= {f"squares of {key}": squares_of(s) for key, s in counters(compiled).items()}
        if positives and (moments or squares):
            found[f"{kind} positives"] = positives
    return found
