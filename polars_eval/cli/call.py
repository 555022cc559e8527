"""From a command's options to a frame and the arguments of a frame method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import click
import polars as pl

import polars_eval as pe
from polars_eval.cli.inputs import Files, Telling
from polars_eval.core.design_spec import UNSTATED, DesignSpec
from polars_eval.core.source import as_list
from polars_eval.metrics.catalog import spec_of
from polars_eval.scoring.slips import LEVELS
from polars_eval.storage.reading import trec
from polars_eval.storage.reading.headers import UNITS
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import roles_of

_KEYS = ("by", "per", "model", "id", "fold", "cluster", "facet", "segment", "split", "across")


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


def _with_trec_defaults(given: dict[str, Any]) -> None:
    defaults = {
        "actual": "grade",
        "predicted": ("score",),
        "per": ("query",),
        "missing": "unranked",
    }
    metrics = ("ndcg", "average_precision_at", "reciprocal_rank")
    metric = metrics if given["metric"] == () else metrics[0]
    for name, value in {**defaults, "id": trec.KEYS, "metric": metric}.items():
        if name in given and not given[name]:
            given[name] = value


def _telling(given: Mapping[str, Any], actual: str | None, on: Sequence[str]) -> Telling:
    ids = on or given.get("id") or as_list(given.get("order_by")) or ["id"] * ("id" in given)
    beside = (as_list(given.get(name)) for name in ("id", "order_by", "per", "by", "fold", "split"))
    return Telling(actual, ids, [name for names in beside for name in names])


def chosen_quantiles(
    given: dict[str, Any], files: Files, columns: Sequence[str]
) -> tuple[Files, Any]:
    """The model that --quantile or --quantile-level describes, if either is given."""
    levels, level = given.pop("quantile"), given.pop("quantile_level")
    if level is None:
        return files, pe.quantiles(levels) if levels else None
    if len(columns) != 1:
        raise click.UsageError(
            "--quantile-level needs the column of values as the one --predicted."
        )
    return files.with_levels(columns[0], level)


@dataclass(frozen=True)
class Call:
    files: Files
    actual: Any
    predicted: Any
    keywords: dict[str, Any]
    #: Whether its command gives intervals or tests.
    has_design: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> Call:
        has_design = "no_cluster" in given
        settle_cluster(given)
        if given["qrels"]:
            _with_trec_defaults(given)
        columns, classes = given.pop("predicted"), given.pop("probability")
        if sum(map(bool, (columns, classes, given["quantile"]))) != 1:
            raise click.UsageError(
                "Give either --predicted, or a --probability for each class, or a --quantile for "
                "each level."
            )
        actual, event, more = given.pop("actual"), given.pop("event"), given.pop("option")
        if given["actuals"] and actual in (
            *columns,
            *classes.values(),
            *given["quantile"].values(),
        ):
            actual = f"{actual}_actual"
        files, quantiles = chosen_quantiles(given, Files.of(given, actual, event), columns)
        predicted = quantiles or classes or (columns[0] if len(columns) == 1 else list(columns))
        if "id" in given and not given["id"] and files.model_per_file and not given["order_by"]:
            given["id"] = tuple(files.on)
        if files.model_per_file and "id" not in given:
            given["by"] = tuple(dict.fromkeys(["model", *given["by"]]))
        elif not (given.get("model") or "pooled_models" in given["allow"]):
            files = replace(files, telling=_telling(given, actual, files.on))
        named = as_list(given.get("metric"))
        if actual is None and (not named or any(spec_of(m).definition.needs_labels for m in named)):
            raise click.UsageError("Missing option '--actual'.")
        if given["at"] is not None and event is None:
            raise click.UsageError("--at is for times to an event. Name its column with --event.")
        if isinstance(given.get("metric"), tuple):
            given["metrics"] = given.pop("metric")
        keywords = {
            k: list(v) if isinstance(v, tuple) else v
            for k, v in given.items()
            if v not in (None, ())
        }
        actual = pe.survival(actual, event) if actual and event else actual
        return cls(files, actual, predicted, {**keywords, **more}, has_design)

    @property
    def roles(self) -> dict[str, Role]:
        named = as_list(self.keywords.get("metrics") or self.keywords.get("metric"))
        metrics = [spec_of(name, **_own(name, self.keywords)) for name in named]
        keys = [name for option in _KEYS for name in as_list(self.keywords.get(option))]
        features: dict[str, Role] = dict.fromkeys(self.keywords.get("features", ()), "feature")
        if isinstance(self.actual, pl.Expr):
            features |= zip(self.actual.meta.root_names(), ("value", "label"), strict=False)
        actual = self.actual if isinstance(self.actual, str) else None
        return features | roles_of(actual, self.predicted, metrics, self.keywords, keys)

    @property
    def unit_roles(self) -> dict[str, Role]:
        return unit_roles(self.keywords) if self.has_design else {}

    def opened(
        self, *defaults: str, also: Mapping[str, Role] | None = None
    ) -> tuple[pl.LazyFrame, dict[str, Any]]:
        """The frame and the keywords. `defaults` are options that name a column by default."""
        roles = {**(also or {}), **self.roles, **self.unit_roles}
        optional = [name for name in defaults if name not in self.keywords and name not in roles]
        levels: dict[str, Role] = {name: "feature" for name in LEVELS if name not in roles}
        frame = self.files.scan(
            {**dict.fromkeys(optional, "key"), **levels, **roles}, [*optional, *levels]
        )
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

    def summary(self) -> pe.Summary:
        keywords = {k: v for k, v in self.keywords.items() if k not in ("allow", "facet")}
        return self.files.summarize(self.roles, self.actual, self.predicted, **keywords)


def _own(name: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in keywords.items() if k in spec_of(name).definition.options}
