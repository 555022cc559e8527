"""Finds the unit of rows that do not fit in memory, and measures the noise under it.

The rows are read several times. What is held is a batch, and a few numbers for each unit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from polars_eval.inference.dependence import added, labels_to_test, unit_sums
from polars_eval.inference.design import Candidate, Design
from polars_eval.inference.found_units import (
    CLIP,
    ROW,
    Part,
    choices_of,
    parts_of,
    spread_out,
    with_differences,
)
from polars_eval.inference.influence import Influence
from polars_eval.inference.influence_moments import InfluenceMoments, unbiased
from polars_eval.inference.sample import Sample
from polars_eval.inference.smooth import LocalFormula
from polars_eval.inference.units import GROUP, Array, Units
from polars_eval.inference.variance import Sampling
from polars_eval.scoring.closed_forms import has_influence
from polars_eval.scoring.states import batches

#: Each row of a batch has several working copies, so these batches are smaller.
_BATCH_SHARE = 0.25
#: Tells apart the rows that lack an id, since each is a unit of its own.
_LONE = "row without an id"


@contextmanager
def on_disk(rows: pl.LazyFrame) -> Iterator[pl.LazyFrame]:
    """The rows in a temporary file, so that their source is read once."""
    # Windows cannot delete a file that Polars still has mapped.
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "rows.parquet")
        rows.sink_parquet(path, compression="lz4", statistics=False, engine="streaming")
        yield pl.scan_parquet(path, glob=False)


def _numbered_batches(sample: Sample, rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for batch in batches(rows, _BATCH_SHARE):
        yield sample.with_group_numbers(batch).with_row_index(ROW)


def _influence(sample: Sample, model: int, metric: int, batch: pl.DataFrame) -> Influence:
    """That of some rows on the estimates of all."""
    compiled = sample.study.sampled[model][metric]
    return Influence.of(
        compiled,
        batch,
        sample.groups,
        frequency=sample.study.frequency_of(compiled),
        statistics=sample.statistics,
        tangent=sample.tangent(model, metric),
    )


def _measurable(sample: Sample) -> list[int]:
    return [i for i, compiled in enumerate(sample.study.sampled[0]) if has_influence(compiled)]


def _clipped_errors(sample: Sample, model: int, metric: int, batch: pl.DataFrame) -> Array:
    own, moments = _influence(sample, model, metric, batch), sample.moments(model, metric)
    deviations = np.sqrt(moments.variance / unbiased(moments.units) / moments.units)
    limits = own.each_row.each(CLIP * deviations)
    values = own.in_units(own.derivatives, own.each_row)
    return spread_out(own, values.clip(-limits, limits), batch.height)


@np.errstate(all="ignore")
def divided_stream(sample: Sample, rows: pl.LazyFrame) -> list[Part[pl.LazyFrame]]:
    """As `found_units.divided`, from the sample that takes these rows to be independent."""
    design = sample.study.design
    candidates = [each.among(rows) for each in design.candidates]
    labels = {each: labels_to_test(rows, each, sample.groups) for each in candidates}
    sums: dict[Candidate, pl.DataFrame] = {}
    for batch in _numbered_batches(sample, rows) if _measurable(sample) else ():
        group, errors = batch[GROUP].to_numpy(), []
        for metric in _measurable(sample) if batch.height else ():
            own = [_clipped_errors(sample, i, metric, batch) for i in range(sample.models)]
            errors += with_differences(sample, metric, group, own)
        for candidate, label in labels.items() if errors else ():
            new = unit_sums(group, batch.select(label).to_series(), errors)
            sums[candidate] = added(
                pl.concat([sums.get(candidate, new.clear()), new], how="diagonal")
            )
    return parts_of(design, rows, *choices_of(sample, sums, sample.study.plan.keys, None))


def _unit_table(
    sample: Sample, rows: pl.LazyFrame, design: Design, at: tuple[int, int]
) -> pl.DataFrame:
    """For each group and unit: the influence on one metric of one model, and its coordinates."""
    assert design.unit is not None
    label, tables = pl.col(design.unit.slot), list[pl.DataFrame]()
    if design.cluster:
        rows = rows.with_columns(pl.when(label.is_null()).then(pl.row_index()).alias(_LONE))
    keys = [GROUP, design.unit.slot, *[_LONE] * bool(design.cluster)]

    def summed(table: pl.DataFrame) -> pl.DataFrame:
        return table.group_by(keys, maintain_order=True).sum()

    for batch in _numbered_batches(sample, rows):
        own = _influence(sample, *at, batch)
        each = Units(own.groups, own.each_row.group)
        values = [own.in_units(own.derivatives, each), *own.coordinates(each)]
        columns = (pl.Series(f"sum{i}", np.ascontiguousarray(v)) for i, v in enumerate(values))
        tables.append(summed(own.rows.select(keys).with_columns(columns)))
        if sum(table.height for table in tables[1:]) >= tables[0].height:
            tables = [summed(pl.concat(tables))]
    return summed(pl.concat(tables)).sort(keys).drop(keys[1:])


def _moments(
    independent: InfluenceMoments, table: pl.DataFrame, design: Design
) -> InfluenceMoments:
    units = Units(len(independent.units), table[GROUP].to_numpy())
    label = "time" if design.time else "cluster"
    sampling = Sampling(units, **{label: np.arange(units.count)})  # type: ignore[arg-type]
    influence, *coordinates = (each.to_numpy() for each in table.drop(GROUP))
    influence = units.centred(influence)
    variance, df = sampling.variance(influence)
    curve = independent.curve and LocalFormula.of(independent.curve.formula, units, coordinates)
    found = replace(independent, units=units.cases, variance=variance, design_df=df, curve=curve)
    return found.with_shape(units, influence)


@np.errstate(all="ignore")
def under(sample: Sample, rows: pl.LazyFrame, design: Design) -> Sample:
    """The sample of independent rows, with its noise measured again under a unit that was found."""
    study, measured = sample.study, {}
    every: Sequence[tuple[int, int]] = [
        (model, metric) for model in range(sample.models) for metric in _measurable(sample)
    ]
    for model, metric in every if design.unit else ():
        table = _unit_table(sample, rows, design, (model, metric))
        measured[study.sampled[model][metric]] = _moments(
            sample.moments(model, metric), table, design
        )
    return replace(sample, study=replace(study, design=design), measured=measured)
