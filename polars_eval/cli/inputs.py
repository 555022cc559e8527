"""The files that a command was given, as one frame."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli.truths import Truths
from polars_eval.core.columns import ModelColumns, named
from polars_eval.core.distributions import QuantileRows
from polars_eval.core.errors import need_extra, quote
from polars_eval.core.source import Source
from polars_eval.gates.windows import Clock
from polars_eval.scoring.defaults import infer_task, metric_options
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.formats import Format
from polars_eval.storage.reading.headers import OTHERS
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import joined, read_file, scan, scan_file

#: Of two files, how many first actuals are compared, and how often these must change.
_COMPARED, _CHANGES = 1000, 10


def _model_names(files: Sequence[str]) -> list[str]:
    stems = [Path(name).name.removesuffix(".gz").rsplit(".", 1)[0] for name in files]
    if len(set(stems)) == len(stems):
        return stems
    paths = [os.path.abspath(name) for name in files]
    return [os.path.relpath(path, os.path.commonpath(paths)) for path in paths]


@dataclass(frozen=True)
class Telling:
    """The columns by which files show that they hold the same cases."""

    actual: str | None
    ids: Sequence[str]
    #: Those that divide the cases, such as groups and times.
    beside: Sequence[str]

    def are_alike(self, two: Sequence[pl.LazyFrame]) -> bool:
        """Parts of one model's rows do not share most ids, nor start with the same actuals."""
        shared = set.intersection(*(set(part.collect_schema()) for part in two))

        def columns(*names: str) -> list[pl.Expr]:
            return [named(name) for name in dict.fromkeys([*names, *self.beside]) if name in shared]

        if shared & {"model", "model_id"}:
            return False
        if self.ids and shared >= set(self.ids):
            every = (part.select(columns(*self.ids)).unique() for part in two)
            is_shared = pl.concat(every, how="vertical_relaxed").collect().is_duplicated()
            return 2 * is_shared.sum() > len(is_shared)
        if self.actual is None or self.actual not in shared:
            return False
        one, other = (part.select(columns(self.actual)).head(_COMPARED).collect() for part in two)
        return one.equals(other) and one[:, 0].alias("").rle_id().n_unique() > _CHANGES


@dataclass(frozen=True)
class LateLabels:
    """Tonight's file need have no column for labels that are yet to come. Earlier ones must."""

    actual: str
    clock: Clock
    until: str | None

    def need_where_due(self, names: Sequence[str], parts: Sequence[pl.LazyFrame]) -> None:
        lacking = [i for i, part in enumerate(parts) if self.actual not in part.collect_schema()]
        if not lacking:
            return
        clock, time = self.clock, named(self.clock.time).alias("time")
        each = [part.select(time).with_columns(file=i) for i, part in enumerate(parts)]
        rows = joined(each, {}).collect()
        counts = rows.with_columns(time=clock.windows(rows["time"])).group_by("file", "time").len()
        dtype, windows = counts["time"].dtype, counts["time"].to_physical().to_list()
        last = clock.window_of(self.until, "until", dtype)
        newest = max(windows, default=0) if last is None else last
        is_due = pl.Series(clock.turns(windows, dtype), dtype=pl.Int64) < newest
        for file in lacking:
            # Tonight's may have a few rows from before midnight, which count as unlabelled.
            own = counts["len"] * (counts["file"] == file)
            if 2 * own.filter(is_due).sum() > own.sum():
                raise pe.InputError(
                    f"{quote(names[file])} has no column {quote(self.actual)}, though its labels "
                    "are due. Check its header, or lengthen label_delay."
                )


def with_task(
    frame: pl.LazyFrame, actual: str | None, predicted: Any, keywords: dict[str, Any]
) -> dict[str, Any]:
    """Unlike a lazy frame, a command may look at integer actuals to tell classes from amounts."""
    if (
        any(keywords.get(name) is not None for name in ("metric", "metrics", "task"))
        or actual is predicted is None
    ):
        return keywords
    source, shared = Source(frame, may_peek=True), metric_options(None, keywords)
    if infer_task(source, actual, predicted, shared) == "regression":
        return keywords
    return {**keywords, "task": "classification"}


@dataclass(frozen=True)
class Files:
    names: Sequence[str]
    how: Format
    streaming: bool
    scheduler: str | None
    resolution: int | None
    model_per_file: bool
    truths: Truths | None
    #: For a row for each level of a quantile: those rows, and the columns that they become.
    quantiles: tuple[QuantileRows, ModelColumns] | None = None
    #: Given where several files would be scored as one model.
    telling: Telling | None = None
    late: LateLabels | None = None

    @classmethod
    def of(cls, given: dict[str, Any], *outcomes: str | None) -> Files:
        """Takes its options out of `given`."""
        is_trec, names = bool(given["qrels"]), list_files(given.pop("files"))
        how = Format(**{each.name: given.pop(each.name, None) for each in fields(Format)})
        scheduler = given.pop("scheduler", None)
        return cls(
            names,
            replace(how, trec="run") if is_trec else how,
            given.pop("streaming", False) or scheduler is not None,
            scheduler,
            given.pop("resolution", None),
            given.pop("model_per_file") or (is_trec and len(names) > 1),
            Truths.of(given, how, [*filter(None, outcomes)]),
        )

    @property
    def on(self) -> Sequence[str]:
        return self.truths.on if self.truths else ()

    @property
    def every_name(self) -> list[str]:
        return [*self.names, *(self.truths.names if self.truths else ())]

    def earlier(self, names: Sequence[str]) -> Files:
        """Other files, of which only those without actuals of their own are joined."""
        truths = self.truths and replace(self.truths, outcomes=(), complete=False, guard="quiet")
        return replace(self, names=names, truths=truths, model_per_file=False, telling=None)

    def with_levels(self, values: str, level: str) -> tuple[Files, ModelColumns]:
        rows = QuantileRows(values, {0.5: values}, "quantiles", level)
        roles: dict[str, Role] = {values: "number", level: "feature", "output_type": "key"}
        model = rows.as_columns(scan(self.names, roles, self.how, ["output_type"]))
        return replace(self, quantiles=(rows, model)), model

    def _stacked(self, roles: Mapping[str, Role], optional: Collection[str]) -> pl.LazyFrame:
        optional = [*optional, *["model"] * self.model_per_file]
        optional += [self.late.actual] if self.late else []
        parts = [read_file(name, roles, self.how, optional) for name in self.names]
        if self.late:
            self.late.need_where_due(self.names, parts)
        if self.model_per_file:
            models = _model_names(self.names)
            parts = [p.with_columns(model=pl.lit(m)) for p, m in zip(parts, models, strict=True)]
        elif self.telling and len(parts) > 1 and self.telling.are_alike(parts[:2]):
            raise pe.InputError(
                "The files hold the same cases. If each is a model, pass --model-per-file. To "
                "score them as one, allow the flag pooled_models."
            )
        return joined(parts, roles)

    def _predictions(self, roles: Mapping[str, Role], optional: Collection[str]) -> pl.LazyFrame:
        if self.quantiles is None:
            return self._stacked(roles, optional)
        rows, model = self.quantiles
        own = {name: role for name, role in roles.items() if name not in model.columns.values()}
        # All the other columns together tell a case.
        own = {OTHERS: "unit", **own, rows.name: "number", rows.level: "feature"}
        return rows.side_by_side(self._stacked(own, optional), model)

    def scan(self, roles: Mapping[str, Role], optional: Collection[str] = ()) -> pl.LazyFrame:
        if self.truths is None:
            return self._predictions(roles, optional)
        return self.truths.joined(self._predictions, roles, optional)

    def summarize(
        self,
        roles: Mapping[str, Role],
        actual: str | None,
        predicted: Any,
        optional: Collection[str] = (),
        /,
        **keywords: Any,
    ) -> pe.Summary:
        keywords["resolution"] = self.resolution
        if self.scheduler is None:
            frame = self.scan(roles, optional)
            return pe.on(frame).summarize(
                actual, predicted, **with_task(frame, actual, predicted, keywords)
            )
        if self.truths or self.model_per_file or self.quantiles:
            raise click.UsageError(
                "--scheduler reads each file by itself, so it takes no --actuals, --qrels, "
                "--model-per-file or --quantile-level. Use --streaming."
            )
        if "-" in self.names:
            raise pe.InputError(
                "A cluster cannot read standard input. Name files that it can reach."
            )
        distributed = need_extra("distributed", "dask", "--scheduler")
        read = partial(scan_file, roles, self.how, optional=optional)
        names = [os.path.abspath(name) for name in self.names]
        if keywords.get("metrics") is None:
            keywords = with_task(read(names[0]), actual, predicted, keywords)
        with distributed.Client(self.scheduler, set_as_default=False) as client:
            if not client.nthreads():
                click.echo("Waiting for a worker to join the cluster.", err=True)
            return pe.distributed.summarize(client, names, actual, predicted, scan=read, **keywords)
