"""What a gate file asks for: its gates, and the settings that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list
from polars_eval.gates.keys import Key
from polars_eval.gates.windows import Clock
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import roles_of

IntoSpec: TypeAlias = IntoPath | Mapping[str, Any]
CONFIDENCE = 0.95
WORSENING = ("max_worsening", "max_relative_worsening")
GAPS = ("max_gap", "min_ratio")


@dataclass(frozen=True)
class Gate:
    """One rule of a `[[gate]]` table."""

    name: str
    #: The index of its metric among those of the spec.
    metric: int | None
    rule: str
    limit: float | None
    confidence: float | None = None
    must_detect: float | None = None
    allow: frozenset[str] = frozenset()
    severity: str = "fail"
    skip_below: int = 0
    sustained: bool = False
    #: The column of a gate on drift.
    column: str | None = None
    #: The confidence with which a limit, or the naive rule, must be beaten.
    demanded: float | None = None
    #: The columns by which a failure is explained, and those whose groups are compared.
    explain: tuple[str, ...] = ()
    across: tuple[str, ...] = ()

    @property
    def is_bounded(self) -> bool:
        """Whether it holds the end of an interval against its limit."""
        return self.rule in ("min", "max") and self.demanded is not None

    @property
    def needs_baseline(self) -> bool:
        return self.rule in (*WORSENING, "drift")

    @property
    def alpha(self) -> float:
        """The chance of a false alarm that all tests of a window share."""
        return 1 - (self.confidence or CONFIDENCE)

    @property
    def false_pass_rate(self) -> float:
        """The chance that is left of a false pass."""
        return 1 - (self.demanded or CONFIDENCE)

    def tolerance(self, normal: float) -> float:
        """The worsening that is allowed, in the metric's units."""
        return (self.limit or 0) * self.unit(normal)

    def unit(self, normal: float) -> float:
        return abs(normal) if self.rule == "max_relative_worsening" else 1.0


@dataclass(frozen=True)
class Spec:
    actual: str | None
    predicted: Any
    by: Sequence[str]
    #: Without repeats, and under names that differ.
    metrics: Sequence[MetricSpec]
    gates: Sequence[Gate]
    #: Its columns are all given by name.
    design: DesignSpec
    seed: int
    clock: Clock | None
    #: By role: the largest share of rows that may lack it.
    max_missing: Mapping[str, float] | None
    #: Its `path`, the `sha256` of its settings, and `predicted` as it was written.
    origin: Mapping[str, Any]

    @property
    def allowed(self) -> frozenset[str]:
        """The flags that any gate allows. A gate that does not still fails on them."""
        return frozenset().union(*(gate.allow for gate in self.gates))

    @property
    def drifting(self) -> list[str]:
        return list(dict.fromkeys(gate.column for gate in self.gates if gate.column))

    def explaining(self, metric: int | None = None) -> list[str]:
        """The columns that explain one metric, or any."""
        own = (gate for gate in self.gates if metric in (None, gate.metric))
        return list(dict.fromkeys(name for gate in own for name in gate.explain))

    @property
    def divisions(self) -> list[tuple[str, ...]]:
        """Each set of columns by which groups are divided further."""
        across = (gate.across for gate in self.gates if gate.across)
        return list(dict.fromkeys([*across, *((name,) for name in self.explaining())]))

    @property
    def roles(self) -> dict[str, Role]:
        """What each column of a file must hold."""
        keys = [*self.by, *as_list(self.design.per), self.design.cluster]
        options = {"per_weight": self.design.per_weight}
        roles: dict[str, Role] = dict.fromkeys(self.drifting, "value")
        if self.clock:
            roles[self.clock.time] = "time"
        if not self.metrics:
            return roles | dict.fromkeys(self.by, "key")
        keys += [name for names in self.divisions for name in names if name not in roles]
        return roles | roles_of(self.actual, self.predicted, self.metrics, options, keys)

    @property
    def needs_rows(self) -> bool:
        """Whether anything is asked beyond one pass for the values."""
        return bool(self.clock or self.divisions) or any(
            gate.is_bounded or gate.needs_baseline or gate.skip_below or gate.rule == "beats_naive"
            for gate in self.gates
        )

    def subject(self, gate: Gate, key: Key) -> Key:
        """What a gate judges. Drift is that of a group, whatever its models."""
        return key[: len(self.by)] if gate.column else key

    def needs_labels(self, gate: Gate) -> bool:
        return gate.metric is not None and self.metrics[gate.metric].definition.needs_labels

    def is_test(self, gate: Gate) -> bool:
        """Whether it can raise a false alarm, and so shares their chance."""
        is_plain_limit = gate.column and gate.limit is not None and not self.clock
        return gate.rule in GAPS or (gate.needs_baseline and not is_plain_limit)

    def worsening_gates(self, metric: int) -> list[Gate]:
        return [gate for gate in self.gates if gate.metric == metric and gate.rule in WORSENING]
