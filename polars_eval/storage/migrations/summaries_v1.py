"""Reads format version 1, which stored a statistic under the order in which it was asked for.

An address is `model/metric/scope/kind` and the number of the request within that scope. A statistic
that several metrics share has only the address of the first. Nothing here may change.
"""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement, product
from typing import Any

import polars as pl

from polars_eval.metrics.formulas.compile import CompiledMetric
from polars_eval.metrics.statistics.base import Statistic
from polars_eval.metrics.statistics.cells import BinnedSums
from polars_eval.metrics.statistics.faults import ViolationCount
from polars_eval.metrics.statistics.ranks import Ranks
from polars_eval.metrics.statistics.registry import Request
from polars_eval.metrics.statistics.sums import Extreme, RowCount, Sum, Total, Variance
from polars_eval.scoring.closed_forms import moments_of, smooth_reads
from polars_eval.scoring.plan import Plan
from polars_eval.storage.migrations import summaries_v2
from polars_eval.storage.migrations.version1 import METRICS, RULES
from polars_eval.storage.summaries.spec import SummarySpec
from polars_eval.storage.summaries.state import SummaryState

_MSE = "squared_error total"
#: The labels of what each built-in formula asked for, in order. One that a formula does not ask
#: for under its options takes no number.
_ASKED = {
    name: [word.replace("-", " ") for word in words.split()]
    for names, words in {
        "mae": "absolute_error total",
        "mse rmse": _MSE,
        "bias": "error total",
        "r2": f"{_MSE} actual",
        "adjusted_r2": f"total {_MSE} actual total",
        "explained_variance": "error actual",
        "max_error": "absolute_error",
        "rmsle": "squared_log_error total",
        "huber_loss": "huber_loss total",
        "pinball_loss": "pinball_loss total",
        "tweedie_deviance": "squared_error deviance total",
        "mape": "relative_error total",
        "wape": "absolute_error absolute_actual",
        "smape": "symmetric_error total",
        "mase": "scaled_error total",
        "rmsse": "squared_scaled_error total",
        "log_loss": "log_loss total",
        "brier": "squared_distance total",
        "roc_auc average_precision gini ks precision_at lift": "score",
        "accuracy naive_accuracy sensitivity specificity precision npv f_score mcc "
        "balanced_accuracy cohen_kappa jaccard youden_j false_positive_rate false_negative_rate "
        "cost": "cells tp fp fn tn price-of-fp price-of-fn distance total",
    }.items()
    for name in names.split()
}
#: The numbers of `ccc`, without weights and with them.
_CCC = {
    "total": (1, 1),
    "sum fractional_weight": (0, 2),
    "sum weight": (0, 3),
    "sum error": (2, 6),
    "variance error": (4, 8),
    "variance actual": (5, 9),
    "variance predicted": (6, 10),
}
_KINDS = {"violations": "tally"}


def digest(table: pl.DataFrame) -> str:
    digest = hashlib.sha256()
    for name in sorted(table.columns):
        if table[name].dtype in (pl.Float64, pl.List(pl.Float64)):
            numbers = table[name].explode() if table[name].dtype == pl.List else table[name]
            digest.update(numbers.drop_nulls().drop_nans().to_numpy().astype("<f8").data)
    return digest.hexdigest()


def _label(statistic: Statistic) -> str:
    return "total" if isinstance(statistic, RowCount | Total) else str(statistic.label)


def _number(compiled: CompiledMetric, statistic: Statistic) -> int | None:
    """Of a built-in formula's request; None for one that was added since."""
    name, label = compiled.definition.name, _label(statistic)
    if name == "ccc":
        numbers = _CCC.get(label if label == "total" else f"{statistic.kind} {label}")
        return numbers and numbers[compiled.inputs.weight is not None]
    if name == "calibration_error":
        return {"error": 1, "total": compiled.inputs.options["bins"] + 1}.get(label)
    labels = {_label(each) for each in compiled.reads}
    asked = [each for each in _ASKED[name] if each in labels]
    return asked.index(label) + 1 if label in asked else None


def _was_asked(compiled: CompiledMetric, request: Request) -> bool:
    """Whether version 1 had the formula or the rule that asks for it."""
    if any(request is own for own in compiled.own_requests) and not compiled.definition.built_in:
        return True
    if compiled.definition.built_in and request.statistic.label in summaries_v2.ADDED:
        return False
    flag = request.scope.partition("/")[0]
    return flag in ("formula", *RULES) and request.scope != "out_of_domain/weight"


def _with_shared_squares(plan: Plan, addresses: dict[str, list[str]]) -> None:
    """Our squared error was `error * error`, and so shared its sum with a user's such term."""
    for compiled in (each for each in plan.every_metric if each.definition.built_in):
        x = compiled.inputs
        for ours in (s for s in compiled.reads if s.label == "squared_error"):
            product = replace(ours, inputs=(x.mask((x.error * x.error).cast(pl.Float64)),))
            for theirs in filter(product.same, plan.statistics):
                both = [*addresses.get(ours.name, []), *addresses.get(theirs.name, [])]
                addresses[ours.name] = addresses[theirs.name] = both


def _addresses(owner: str, compiled: CompiledMetric) -> Iterator[tuple[Statistic, str]]:
    """A user's formula, and every rule, is read by the order in which it asks today."""
    asked: Counter[str] = Counter()
    for request in compiled.requests:
        statistic, number = request.statistic, None
        if not _was_asked(compiled, request):
            continue
        if isinstance(statistic, Ranks) and request.scope != "formula":
            continue  # A rule read the formula's sort without asking for it.
        asked[request.scope] += 1
        if request.scope == "formula" and compiled.definition.built_in:
            number = _number(compiled, statistic)
        else:
            number = asked[request.scope]
        if number:
            kind = "sum" if isinstance(statistic, BinnedSums) else statistic.kind
            scope = f"{owner}/{compiled.metric.name}/{request.scope}"
            yield statistic, f"{scope}/{_KINDS.get(kind, kind)}{number}"


def _state(statistic: Statistic, address: str, table: pl.DataFrame) -> pl.Expr | None:
    """The state that is stored at `address`, if any."""
    if isinstance(statistic, Variance | Ranks):
        parts = {part: f"{address}/{part}" for part in statistic.PARTS}
        packed = pl.struct(pl.col(name).alias(part) for part, name in parts.items())
        return packed if set(parts.values()) <= set(table.columns) else None
    return pl.col(address) if address in table else None


def _bins(statistic: BinnedSums, addresses: list[str], table: pl.DataFrame) -> pl.Expr | None:
    """Each bin was a sum of its own."""
    for first in addresses:
        names = [f"{first.removesuffix('1')}{i + 1}" for i in range(statistic.bins)]
        if set(names) <= set(table.columns):
            cells = (pl.struct(bin=pl.lit(i, pl.Int32), sum=name) for i, name in enumerate(names))
            return pl.concat_list(cells)
    return None


def _moments(
    compiled: CompiledMetric,
    states: Mapping[str, pl.Expr],
    addresses: Mapping[str, list[str]],
    table: pl.DataFrame,
) -> dict[str, pl.Expr]:
    """Unweighted sums had the sums of their products: enough for a variance, but not a skew."""
    moments, x = moments_of(compiled, "case"), compiled.inputs
    if moments is None or x.weight is not None or any(moments.squared) or x.requests.constants:
        return {}
    reads = smooth_reads(compiled)
    sums = [s.name for s in reads if isinstance(s, Sum)]
    if not set(sums) <= set(states):
        return {}
    # Integers have no count of NaNs.
    counts = {name: states.get(name, pl.lit(0.0)) for name in compiled.n.meta.root_names()}
    cases = table.select(**counts).select(compiled.n).to_series()
    known: dict[tuple[int, ...], pl.Expr] = {
        (): pl.lit(cases),
        **{(i,): states[name] for i, name in enumerate(sums, 1)},
    }
    for (i, a), (j, b) in combinations_with_replacement(enumerate(sums, 1), 2):
        pairs = [*product(addresses[a], addresses[b]), *product(addresses[b], addresses[a])]
        stored = [name for name in map("*".join, pairs) if name in table]
        if not stored:
            return {}
        known[i, j] = pl.col(stored[0])
    listed = [known.get(tuple(filter(None, each)), math.nan) for each in moments.products]
    return {moments.name: pl.concat_list(*(0.0 for _ in sums), *listed)}


def _repaired(compiled: CompiledMetric, states: Mapping[str, pl.Expr]) -> dict[str, pl.Expr]:
    """What version 1 got wrong of a user's formula and rules."""
    found = {}
    rows = states[compiled.row_count.meta.output_name()]
    for s in compiled.statistics:
        # It never aggregated for the group condition of a rule that also has one on rows.
        if s.name not in states and s.label is None and isinstance(s, Sum | Extreme):
            found[s.name] = pl.repeat(None, pl.len(), dtype=pl.Float64)
        # It summed a constant once, not once for each row.
        for repeated, constant in compiled.inputs.requests.constants:
            if isinstance(s, Sum) and s.inputs[0].meta.eq(repeated.cast(pl.Float64)):
                found[s.name] = rows * constant
    return {
        k: v for k, v in found.items() if k in states or k not in {s.name for s in compiled.reads}
    }


def migrated(
    settings: Mapping[str, Any], types: Mapping[str, pl.DataType], table: pl.DataFrame
) -> SummaryState:
    metrics = [{**m, "built_in": m["metric"] in METRICS} for m in settings["metrics"]]
    spec = SummarySpec({**settings, "metrics": metrics}, types)
    plan, addresses = spec.plan, dict[str, list[str]]()
    for model, of_model in zip(plan.models, plan.compiled, strict=True):
        for compiled in of_model:
            for statistic, address in _addresses(model.label or "", compiled):
                addresses.setdefault(statistic.name, []).append(address)
    _with_shared_squares(plan, addresses)
    states = {}
    for statistic in spec.layout.statistics:
        known = addresses.get(statistic.name, [])
        if isinstance(statistic, BinnedSums):
            found = [_bins(statistic, known, table)]
        else:
            found = [_state(statistic, address, table) for address in known]
        if stored := [state for state in found if state is not None]:
            states[statistic.name] = stored[0]
    for compiled in plan.every_metric:
        states |= _moments(compiled, states, addresses, table) | _repaired(compiled, states)
    for compiled in plan.every_metric:
        for request in compiled.requests:
            own = request.statistic
            is_lost = own.name not in states and not isinstance(own, ViolationCount)
            if is_lost and _was_asked(compiled, request):
                raise KeyError(own.name)
    columns = {key: name for key, name in spec.layout.columns.items() if name in states}
    table = table.select(*plan.slots, **states)
    adopted = SummaryState.adopting(
        spec, *summaries_v2.migrated(spec.layout.needed, table, columns)
    )
    current = spec.with_current_formulas()
    return SummaryState(current, adopted.states.as_in(current.layout))
