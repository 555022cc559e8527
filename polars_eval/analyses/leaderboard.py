"""The columns of a leaderboard, from the paired tests of its models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_eval.core.errors import InputError, counted, listing, quote, suggest
from polars_eval.core.scale import Scale
from polars_eval.inference.multiplicity import MaxT, adjust, adjusted_alpha
from polars_eval.inference.paired import Paired
from polars_eval.inference.units import Array

MOST_MODELS = 2000
#: What is known of each model alone.
OWN = dict.fromkeys(["estimate", "standard_error", "lower", "upper"], pl.Float64)
_DIFFERENCES = ["difference", "difference_standard_error", "difference_lower", "difference_upper"]
#: What `standings` gives.
STANDINGS: dict[str, Any] = {
    **dict.fromkeys([*_DIFFERENCES, "p_value", "p_adjusted"], pl.Float64),
    "tied_with_best": pl.Boolean,
    **dict.fromkeys(["rank", "rank_lower", "rank_upper"], pl.Int64),
    "beats_naive": pl.Boolean,
    "method": pl.String,
    "selection_corrected": pl.Float64,
    "naive": pl.Float64,
}


def need_few_models(count: int) -> None:
    if count > MOST_MODELS:
        raise InputError(
            f"There are {counted(count, 'model')}, and compare takes at most "
            f"{MOST_MODELS:,}. Check the model column."
        )


def need_reference(reference: Any, names: Sequence[Any]) -> None:
    if reference is not None and names and reference not in names:
        hint = suggest(reference, map(str, names))
        if str(reference) in map(str, names):
            hint = f"Give it in the type of {listing(names)}."
        raise InputError(f"reference is {quote(reference)}, which is no model here. {hint}")


def _tested_columns(
    paired: Paired, count: int, best: int, reference: int | None, alpha: float, seed: int
) -> dict[str, Any]:
    scale, p_values, max_t = paired.scale, paired.p_values[:count], MaxT(paired, count, seed)
    # The best was picked by looking, so every pair counts as tested.
    against, adjusted = best, max_t.adjust(p_values[:, best])
    tied, pair_alpha = adjusted > alpha, max_t.adjusted_alpha(alpha)
    # All pairs are held together, and so are the ranks that they leave open.
    is_apart, merits = p_values[:, :count] < pair_alpha, scale.merit(paired.estimates[:count])
    ranks = {
        "rank_lower": 1 + (is_apart & (merits > merits[:, None])).sum(1),
        "rank_upper": count - (is_apart & (merits < merits[:, None])).sum(1),
    }
    if reference is not None:
        against, others = reference, np.arange(count) != reference
        adjusted, pair_alpha = np.ones(count), adjusted_alpha(alpha, count - 1)
        adjusted[others] = adjust(p_values[others, reference], "holm")
    lower, upper = paired.bounds(against, pair_alpha)
    top = paired.estimates[best]
    corrected = float(np.clip(top + scale.worse_side(top) * max_t.optimism(), *scale.range))
    columns = {
        "difference": paired.differences[:, against],
        "difference_standard_error": paired.standard_errors[:, against],
        "difference_lower": lower,
        "difference_upper": upper,
        "p_value": p_values[:, against],
        "p_adjusted": adjusted,
        "tied_with_best": tied,
        **ranks,
        "method": np.full(count, paired.covariance.method),
        "selection_corrected": np.where(np.arange(count) == best, corrected, np.array(None)),
    }
    if len(paired.estimates) > count:
        is_better = scale.worsening(paired.estimates[:count], paired.estimates[count]) > 0
        columns["beats_naive"] = is_better & (adjust(p_values[:, count], "holm") <= alpha)
    return columns


def standings(
    paired: Paired | None,
    scale: Scale,
    estimates: Array,
    names: Sequence[Any],
    *,
    reference: Any,
    level: float,
    seed: int = 0,
) -> dict[str, list[Any]]:
    """Those of `STANDINGS` that can be filled, with a value for each of the `names`.

    Any estimate beyond them is the naive rule's. Without `paired`, nothing is tested.
    """
    count = len(names)
    best = int(scale.merit(estimates[:count]).argmax())
    index = names.index(reference) if reference in names else None
    if paired is None:
        columns = {
            "difference": scale.difference(estimates, estimates[best if index is None else index])
        }
    else:
        columns = _tested_columns(paired, count, best, index, 1 - level, seed)
    merits = scale.merit(estimates[:count])
    columns["rank"] = 1 + (merits - merits[:, None] > 1e-13 * np.abs(merits)).sum(1)
    if len(estimates) > count:
        columns["naive"] = np.full(count, estimates[count])
    if index is None and reference is not None:
        for name in (*_DIFFERENCES, "p_value", "p_adjusted"):
            columns.pop(name, None)
    return {name: values[:count].tolist() for name, values in columns.items()}
