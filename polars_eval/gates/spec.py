"""What a gate file asks for: its gates, and the settings that they share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import polars as pl

from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.files import IntoPath
from polars_eval.core.source import as_list
from polars_eval.core.survival import survival
from polars_eval.gates.forecasts import PER, ForecastSpec
from polars_eval.gates.ignoring import Ignore
from polars_eval.gates.keys import Key
from polars_eval.gates.rivals import CHAMPION, LOOK, Rivals
from polars_eval.gates.windows import Clock
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.scoring.plan import held, is_wide
from polars_eval.storage.reading.opened import Role
from polars_eval.storage.reading.table import roles_of
from polars_eval.storage.summaries.state import OPTIONAL

IntoSpec: TypeAlias = IntoPath | Mapping[str, Any]
CONFIDENCE = 0.95
#: The name of the scope that holds AUC for the checks of the batch, where no gate does.
RANKING = f"{OPTIONAL} ranking"


class RuleClass(Protocol):
    """What a gate knows of its class in `rules`, which lies above it."""

    key: str
    schema: dict[str, Any] | None
    needs_baseline: bool
    is_test: bool

    def __call__(self, gate: Gate, evidence: Any) -> Any: ...


@dataclass(frozen=True)
class Gate:
    """One rule of a `[[gate]]` table, or one that needs no asking."""

    name: str
    kind: RuleClass
    #: The index of its metric among those of its scope.
    metric: int | None = None
    limit: float | None = None
    confidence: float | None = None
    must_detect: float | None = None
    allow: frozenset[str] = frozenset()
    severity: str = "fail"
    skip_below: int = 0
    #: How many windows are read for a run of worse ones; 0 for none.
    sustained: int = 0
    #: The column of drift or of follows, and the part that is counted in a gate on missing values.
    column: str | None = None
    role: str | None = None
    #: For such a column, how much worse than normal it may be beyond noise.
    allowance: float = 0.0
    #: What its failures add, such as an owner or a runbook.
    note: str | None = None
    #: The confidence with which a limit, or the naive rule, must be beaten.
    demanded: float | None = None
    #: The columns by which a failure is explained, and those whose groups are compared.
    explain: tuple[str, ...] = ()
    across: tuple[str, ...] = ()

    @property
    def rule(self) -> str:
        return self.kind.key

    @property
    def is_bounded(self) -> bool:
        """Whether it holds the end of an interval against its limit."""
        return self.rule in ("min", "max") and self.demanded is not None

    @property
    def needs_baseline(self) -> bool:
        return self.kind.needs_baseline

    @property
    def alpha(self) -> float:
        """The chance of a false alarm that all tests of a window share."""
        return 1 - (self.confidence or CONFIDENCE)

    @property
    def false_pass_rate(self) -> float:
        """The chance that is left of a false pass."""
        return 1 - (self.demanded or CONFIDENCE)


@dataclass(frozen=True)
class Spec:
    """One scope of a gate file: the gates that have one `by` and one `where`.

    The file is the scope of its own `by`, and holds the `others`.
    """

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
    #: Its `path`, the `sha256` of its settings, and `predicted` and `note` as they were written.
    origin: Mapping[str, Any]
    id: Sequence[str] = ()
    where: str | None = None
    #: What a baseline or a summary calls this scope. The file's own has no name.
    name: str = ""
    #: The index of the metric that the checks of the batch read as AUC.
    auc: int | None = None
    others: Sequence[Spec] = ()
    #: Without a stored baseline, each window is judged against so many before it.
    baseline_windows: int | None = None
    ignored: Sequence[Ignore] = ()
    forecasts: ForecastSpec | None = None
    #: For a promotion. It has no `clock`, since all its windows are judged together.
    rivals: Rivals | None = None
    #: Where `actual` is a time to an event, the column that says whether it came.
    event: str | None = None

    @property
    def scopes(self) -> list[Spec]:
        return [self, *self.others]

    @property
    def every_gate(self) -> list[Gate]:
        return [gate for scope in self.scopes for gate in scope.gates]

    @property
    def has_own_groups(self) -> bool:
        """Whether the checks of the batch look at it: the file's scope, or one that has a `by`."""
        return not self.name or (self.name != RANKING and bool(self.by))

    @property
    def wholes(self) -> list[None]:
        """The key of all groups together, where they are checked so."""
        return [None] if self.by and not self.name else []

    @property
    def condition(self) -> pl.Expr:
        return pl.sql_expr(self.where).fill_null(False) if self.where else pl.lit(True)

    @property
    def allowed(self) -> frozenset[str]:
        """The flags that any gate allows. A gate that does not still fails on them.

        Gates tell models from versions themselves, so what they pool is meant to be.
        """
        return frozenset(["pooled_models"]).union(*(gate.allow for gate in self.gates))

    @property
    def drifting(self) -> list[str]:
        return self._columns_of("drift")

    @property
    def following(self) -> list[str]:
        return self._columns_of("follows")

    def _columns_of(self, rule: str) -> list[str]:
        return list(dict.fromkeys(g.column for g in self.gates if g.column and g.rule == rule))

    @cached_property
    def scores(self) -> list[str]:
        """The first column of each model. A file without any watches those of its drift."""
        if self.predicted is None:
            return list(dict.fromkeys(name for each in self.scopes for name in each.drifting))
        models = self.predicted if is_wide(self.predicted) else [self.predicted]
        return [next(held(None, model, ()))[0] for model in models]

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
    def outcome(self) -> Any:
        """What the metrics get as `actual`."""
        return survival(self.actual, self.event) if self.actual and self.event else self.actual

    def columns(self) -> Iterator[tuple[str, str]]:
        """Each column that this scope reads, and the key that names it."""
        if self.metrics:
            inputs = held(self.actual, self.predicted, self.metrics)
            yield from ((name, "an input of the gates") for name, _ in inputs)
        named: dict[str, Sequence[Any]] = {
            "predicted": [] if self.metrics or self.predicted is None else self.scores,
            "event": [self.event] if self.metrics else [],
            "by": self.by,
            "id": self.id,
            "where": self.condition.meta.root_names(),
            "per": as_list(self.design.per),
            "per_weight": [self.design.per_weight],
            "cluster": [self.design.cluster or None],
            "time": [self.clock and self.clock.time],
            "drift": self.drifting,
            "follows": self.following,
            "reference": [CHAMPION, *[LOOK] * bool(self.rivals.clock)] if self.rivals else (),
            "forecasts": self.forecasts.names.case if self.forecasts else (),
            "explain": self.explaining(),
            "across": [name for gate in self.gates for name in gate.across],
        }
        for key, names in named.items():
            yield from ((name, key) for name in names if name is not None)

    @property
    def roles(self) -> dict[str, Role]:
        """What each column of a file must hold."""
        roles: dict[str, Role] = {}
        kinds: dict[str, Role] = {"where": "feature", "drift": "value", "predicted": "label"}
        for scope in self.scopes:
            roles = {name: kinds.get(key, "key") for name, key in scope.columns()} | roles
        for scope in self.scopes:
            roles |= dict.fromkeys([*scope.drifting, *scope.following], "value")
            roles |= dict.fromkeys(scope.by, "key")
        for scope in (scope for scope in self.scopes if scope.metrics and scope.name != RANKING):
            options = {"per_weight": self.design.per_weight}
            roles |= roles_of(self.actual, self.predicted, scope.metrics, options, ())
        times = [self.clock.time] if self.clock else []
        if self.forecasts:
            times += filter(None, [self.forecasts.names.time, self.forecasts.names.origin])
        times += [self.rivals.clock.time] if self.rivals and self.rivals.clock else []
        roles = {
            name: role for name, role in roles.items() if not name.startswith("\0") and name != PER
        }
        if self.event and self.actual:
            roles |= {self.actual: "value", self.event: "label"}
        return roles | dict.fromkeys(times, "time")

    @property
    def needs_rows(self) -> bool:
        """Whether anything is asked beyond one pass for the values."""
        return bool(self.clock or self.divisions or self.id or self.others) or any(
            gate.is_bounded or gate.skip_below or gate.rule not in ("min", "max", "min_rows")
            for gate in self.gates
        )

    @property
    def may_pool_models(self) -> bool:
        """Whether some scope would score all values of a column "model" as one, unasked."""
        is_meant = any("pooled_models" in gate.allow for gate in self.every_gate)
        if is_meant or self.predicted is None or is_wide(self.predicted):
            return False
        return any("model" not in dict(scope.columns()) for scope in self.scopes)

    def by_model(self) -> Spec:
        """With the column "model" among the groups of each scope that does not read it."""
        by = self.by if "model" in dict(self.columns()) else [*self.by, "model"]
        return replace(self, by=by, others=[each.by_model() for each in self.others])

    def subject(self, gate: Gate, key: Key) -> Key:
        """What a gate judges. Drift is that of a group, whatever its models."""
        return key[: len(self.by)] if gate.column else key

    def needs_labels(self, gate: Gate) -> bool:
        return gate.metric is not None and self.metrics[gate.metric].definition.needs_labels

    @property
    def waits_for_labels(self) -> bool:
        return any(scope.needs_labels(gate) for scope in self.scopes for gate in scope.gates)

    def is_test(self, gate: Gate) -> bool:
        """Whether it can raise a false alarm, and so shares their chance."""
        is_plain_limit = gate.column and gate.limit is not None and not self.clock
        return gate.kind.is_test and not is_plain_limit

    def worsening_gates(self, metric: int) -> list[Gate]:
        return [gate for gate in self.gates if gate.metric == metric and gate.needs_baseline]
