"""What a worker does on any cluster: summarize a part, or merge what other workers did."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import polars as pl

from polars_eval.core.errors import InputError
from polars_eval.metrics.catalog import USERS
from polars_eval.metrics.formulas.definition import Definition, MetricSpec
from polars_eval.storage.summaries.state import Parts, merge_parts

#: A pickled summary, which opens only where its metrics are defined; or the message of an error.
#: That is returned, not raised, which keeps its traceback out of the worker's log.
Outcome: TypeAlias = bytes | str


@dataclass(frozen=True)
class Job:
    """It travels with each task, and so do the user's own metrics."""

    #: By name: the user's definition, or None for one of ours.
    metrics: Mapping[str, Definition | None]

    @classmethod
    def of(cls, metrics: Iterable[MetricSpec]) -> Job:
        every = (metric.definition for metric in metrics)
        return cls({each.name: None if each.built_in else each for each in every})

    @contextmanager
    def by_value(self, cloudpickle: Any) -> Iterator[None]:
        """Meanwhile, a formula's helpers travel too, since a worker may lack their module."""
        names = {each.formula.__module__ for each in self.metrics.values() if each}
        modules = [sys.modules[name] for name in names - {"__main__"} if name in sys.modules]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)

    def _define(self) -> None:
        """A worker may still have the metrics of an earlier job."""
        for name, definition in self.metrics.items():
            if definition is None:
                USERS.pop(name, None)
            else:
                USERS[name] = definition

    def summarized(self, part: str, work: Callable[[], Parts]) -> Outcome:
        """`part` names what `work` reads, for a message."""
        self._define()
        try:
            return pickle.dumps(work())
        except (InputError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            named = str(error).startswith(part)
            return str(error) if named else f"{part} cannot be summarized: {error}"

    def merged(self, parts: str, *outcomes: Outcome) -> Outcome:
        self._define()
        if error := next((each for each in outcomes if isinstance(each, str)), None):
            return error
        try:
            return pickle.dumps(merge_parts([opened(each) for each in outcomes]))
        except InputError as error:
            return f"Cannot merge {parts}: {error}"


def opened(outcome: Outcome) -> Parts:
    if isinstance(outcome, str):
        raise InputError(outcome)
    parts: Parts = pickle.loads(outcome)
    return parts
