"""From a command's options to a frame and the arguments of a frame method."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli.models import hold_same_cases, warn_of_pooling, with_models
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.errors import need_extra
from polars_eval.core.source import Source, as_list
from polars_eval.metrics.catalog import spec_of
from polars_eval.scoring.defaults import infer_task, metric_options
from polars_eval.storage.reading.files import list_files
from polars_eval.storage.reading.formats import Format
from polars_eval.storage.reading.headers import UNITS
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import joined, read_file, roles_of, scan, scan_file

_KEYS = ("by", "per", "model", "id", "fold", "cluster", "facet", "segment", "split", "across")


@dataclass(frozen=True)
class Files:
    names: Sequence[str]
    how: Format
    streaming: bool
    scheduler: str | None
    resolution: int | None

    @classmethod
    def of(cls, given: dict[str, Any]) -> Files:
        """Takes its options out of `given`."""
        how = Format(**{field.name: given.pop(field.name) for field in fields(Format)})
        scheduler = given.pop("scheduler", None)
        streaming = given.pop("streaming", False) or scheduler is not None
        return cls(
            list_files(given.pop("files")), how, streaming, scheduler, given.pop("resolution", None)
        )

    def scan(self, roles: Mapping[str, Role], optional: Collection[str] = ()) -> pl.LazyFrame:
        return scan(self.names, roles, self.how, optional)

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


def design_roles(keywords: Mapping[str, Any]) -> dict[str, Role]:
    """What the columns of a design must hold."""
    kinds: dict[str, Role] = {"cluster": "key", "per": "key", "fold": "key", "order_by": "time"}
    return {
        name: kind for part, kind in kinds.items() for name in as_list(keywords.get(part) or None)
    }


def settle_cluster(given: dict[str, Any]) -> None:
    """Turns --no-cluster into the keyword of the methods."""
    if given.pop("no_cluster", False):
        if given["cluster"] is not None:
            raise click.UsageError("Give --cluster or --no-cluster, and not both.")
        given["cluster"] = False


def unit_roles(keywords: Mapping[str, Any]) -> dict[str, Role]:
    """Where no unit is named, any column that could be one is read too."""
    parts = {name: keywords[name] for name in vars(UNSTATED) if keywords.get(name) is not None}
    return {UNITS: "unit"} if DesignSpec(**parts).names_no_unit else {}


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
class Call:
    files: Files
    actual: str | None
    predicted: Any
    keywords: dict[str, Any]
    #: Whether its command gives intervals or tests.
    has_design: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> Call:
        has_design = "no_cluster" in given
        settle_cluster(given)
        columns, classes = given.pop("predicted"), given.pop("probability")
        levels = given.pop("quantile")
        if sum(map(bool, (columns, classes, levels))) != 1:
            raise click.UsageError(
                "Give either --predicted, or a --probability for each class, or a --quantile for "
                "each level."
            )
        predicted = classes or (columns[0] if len(columns) == 1 else list(columns))
        predicted = pe.quantiles(levels) if levels else predicted
        files, actual, more = Files.of(given), given.pop("actual"), given.pop("option")
        named = as_list(given.get("metric"))
        if actual is None and (not named or any(spec_of(m).definition.needs_labels for m in named)):
            raise click.UsageError("Missing option '--actual'.")
        if isinstance(given.get("metric"), tuple):
            given["metrics"] = given.pop("metric")
        keywords = {
            k: list(v) if isinstance(v, tuple) else v
            for k, v in given.items()
            if v not in (None, ())
        }
        return cls(files, actual, predicted, {**keywords, **more}, has_design)

    @property
    def roles(self) -> dict[str, Role]:
        named = as_list(self.keywords.get("metrics") or self.keywords.get("metric"))
        metrics = [spec_of(name, **_own(name, self.keywords)) for name in named]
        keys = [name for option in _KEYS for name in as_list(self.keywords.get(option))]
        features: dict[str, Role] = dict.fromkeys(self.keywords.get("features", ()), "feature")
        return features | roles_of(self.actual, self.predicted, metrics, self.keywords, keys)

    @property
    def unit_roles(self) -> dict[str, Role]:
        return unit_roles(self.keywords) if self.has_design else {}

    def opened(
        self, *defaults: str, also: Mapping[str, Role] | None = None
    ) -> tuple[pl.LazyFrame, dict[str, Any]]:
        """The frame and the keywords. `defaults` are options that name a column by default."""
        roles = {**(also or {}), **self.roles, **self.unit_roles}
        optional = [name for name in defaults if name not in self.keywords and name not in roles]
        roles = {**dict.fromkeys(optional, "key"), **roles}
        parts = [read_file(name, roles, self.files.how, optional) for name in self.files.names]
        if "id" in defaults and "model" in optional and not isinstance(self.predicted, list):
            parts = self._of_models(parts)
        elif "id" in defaults and "model" in optional and hold_same_cases(parts, self.actual):
            raise pe.InputError(
                "The files have the same actuals, as if each were a model, and --predicted names "
                "several models too. Give one --predicted, or one file."
            )
        elif (
            "id" not in defaults
            and "model" not in parts[0].collect_schema()
            and "by" not in self.keywords
        ):
            warn_of_pooling(parts, self.actual)
        frame = joined(parts, roles)
        keywords, schema = dict(self.keywords), frame.collect_schema()
        if "id" in defaults and "model" in optional and "model" not in schema:
            keywords["model"] = None
        model = schema.get(keywords.get("model") or "model")
        if (
            isinstance(keywords.get("reference"), str)
            and model
            and model.is_integer()
            and keywords["reference"].isdigit()
        ):
            keywords["reference"] = int(keywords["reference"])
        return frame, keywords

    def _of_models(self, parts: list[pl.LazyFrame]) -> list[pl.LazyFrame]:
        schemas = [part.collect_schema() for part in parts]
        if len(parts) == 1 or any("model" in schema for schema in schemas):
            return parts
        given = {"id": "id" if all("id" in each for each in schemas) else None, **self.keywords}
        names = [given.get(k) for k in ("id", "per", "order_by")]
        names += [given.get(k) or None for k in ("by", "fold", "cluster")] if any(names) else []
        case = list(dict.fromkeys(name for each in names for name in as_list(each)))
        return with_models(parts, self.files.names, case, self.actual) or parts

    def summary(self) -> pe.Summary:
        keywords = {k: v for k, v in self.keywords.items() if k not in ("allow", "facet")}
        return self.files.summarize(self.roles, self.actual, self.predicted, **keywords)


def _own(name: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in keywords.items() if k in spec_of(name).definition.options}
