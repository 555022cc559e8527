"""Readings from a summary."""

from __future__ import annotations

from dataclasses import replace

from polars_eval.core.errors import InputError, listing, quote
from polars_eval.core.source import as_list
from polars_eval.gates.readings import RESAMPLES, Readings, gather, need_few_groups
from polars_eval.gates.spec import Spec
from polars_eval.inference.scored import Scored
from polars_eval.inference.setup import InferenceSetup, draws_of
from polars_eval.summaries.results import judged
from polars_eval.summaries.state import SummaryState


def read_summary(whole: SummaryState, spec: Spec) -> Readings:
    if spec.cluster or spec.per:
        key = "cluster" if spec.cluster else "per"
        raise InputError(f"{key} needs the rows, not a summary. Gate the frame itself.")
    part = whole.grouped(spec.by)
    plan = part.plan
    need_few_groups(part.states.table.height * len(plan.models))
    given = spec.predicted.values() if isinstance(spec.predicted, dict) else as_list(spec.predicted)
    held = [column.name for model in plan.models for column in model.columns]
    if any(metric.definition.family.reads_actual() for metric in spec.metrics):
        given, held = [spec.actual, *given], [plan.actual.name, *held]
    if list(given) != held:
        raise InputError(
            f"The gates are on {listing(given)}, but this summary is of "
            f"{listing(held)}. Summarize the same columns."
        )
    known = [(m.definition.name, m.definition.built_in, m.settings) for m in plan.metrics]
    places = []
    for metric in spec.metrics:
        wanted = (metric.definition.name, metric.definition.built_in, metric.settings)
        if wanted not in known:
            raise InputError(
                f"This summary has no {quote(metric.describe())}, only "
                f"{listing(m.describe() for m in plan.metrics)}. Add it to its metrics."
            )
        places.append(known.index(wanted))
    setup = InferenceSetup(plan, None, spec.weight_kind, draws_of(RESAMPLES, spec.seed))
    return gather(replace(Scored.of_states(setup, part.states), table=judged(part)), spec, places)
