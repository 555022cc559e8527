"""Decides whose a keyword is, where a method and a user's formula both have one of its name."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from polars_eval.core.errors import InputError, quote
from polars_eval.core.source import as_list
from polars_eval.metrics.catalog import USERS, for_users, spec_of
from polars_eval.metrics.formulas import reserved
from polars_eval.metrics.formulas.definition import MetricSpec

_NAME_METRICS = ("metric", "metrics", "objective")


def _wants(metric: MetricSpec, name: str) -> bool:
    return not metric.definition.built_in and name in metric.definition.own


def settled(method: str, taken: Collection[str], given: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a call, where the method has those in `taken`.

    A keyword that the method gained after 0.1.0 goes to the formula, as it did then.
    """
    chooser = next((k for k in _NAME_METRICS if k in taken and given.get(k) is not None), None)
    if chooser is None or not USERS:
        return given
    chosen, rest = [spec_of(each) for each in as_list(given[chooser])], dict(given)
    # `compare` hands its time column to a formula that has one too.
    for name in given.keys() & set(taken) - {chooser, "order_by"}:
        owners = [metric for metric in chosen if _wants(metric, name)]
        if reserved.is_keyword(method, name):
            for metric in owners:
                if name not in metric.options:
                    _refuse(method, metric, name, given[name])
        elif owners:
            value = rest.pop(name)
            chosen = [
                metric.changed(**{name: metric.options.get(name, value)})
                if _wants(metric, name)
                else metric
                for metric in chosen
            ]
            metrics = [for_users(metric) for metric in chosen]
            rest[chooser] = metrics if chooser == "metrics" else metrics[0]
    return rest


def _refuse(method: str, metric: MetricSpec, name: str, value: object) -> None:
    own = metric.definition
    if isinstance(value, str | int | float) and value == own.own[name].default:
        return
    raise InputError(
        f"{name} is an option of both {method} and {own.name}. Give the metric its own, as in "
        f"pe.metric({quote(own.name)}, {name}=...); {name} beside it is then that of {method}."
    )
