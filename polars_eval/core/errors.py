"""The error for bad calls, and the checks and wording that lead to it."""

from __future__ import annotations

import difflib
import importlib
import json
import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

from polars_eval.core.tracebacks import ShortTraceback

#: Ours, and the words of other libraries or calls that are too far from it for a spelling match.
_ELSEWHERE = {
    "roc_auc": ("auc", "auroc", "roc_auc_ovr"),
    "average_precision": ("pr_auc", "auprc", "aucpr", "ap"),
    "average_precision_at": ("map",),
    "reciprocal_rank": ("mrr",),
    "f_score": ("f1", "f1_score", "fbeta", "f_meas"),
    "macro_f_score": ("f1_macro",),
    "precision": ("ppv",),
    "sensitivity": ("tpr", "sens"),
    "log_loss": ("logloss", "cross_entropy"),
    "calibration_error": ("ece",),
    "concordance": ("c_index", "cindex", "concordance_index", "concordance_index_censored"),
    "confusion_matrix": ("conf_mat",),
    "class_report": ("classification_report",),
    "pr_curve": ("precision_recall_curve",),
    "split": ("train_test_split", "initial_split"),
    "kfold": ("vfold_cv",),
    "cross_validate": ("cross_val_score", "cross_val_predict", "fit_resamples"),
    "score": ("evaluate", "metric_set", "metrics"),
    "backtest": ("cross_validation",),
    "interval": ("bootstrap", "confidence_interval"),
    "best_cutoff": ("best_threshold", "threshold_perf"),
    "sklearn_scorer": ("make_scorer",),
    "roc": ("roc_curve", "roc_auc"),
    "pr": ("pr_curve", "precision_recall", "precision_recall_curve"),
    "calibration": ("calibration_curve", "reliability"),
    "confusion": ("confusion_matrix", "conf_mat"),
    "actual": ("y_true", "y", "truth", "target_col", "target"),
    "predicted": ("y_pred", "y_score", "y_prob", "y_proba", "estimate", "models"),
    "series": ("id_col",),
    "time": ("time_col",),
    "origin": ("cutoff_col",),
    "season": ("seasonality", "season_length"),
    "missing": ("na_rm",),
    "top": ("k",),
    "quantile_loss": ("mqloss",),
    "drift": ("psi",),
    "by": ("group", "groups", "group_by"),
    "cutoff": ("threshold",),
    "weight": ("sample_weight", "case_weights", "weights"),
    "positive": ("pos_label", "event_level"),
    "average": ("estimator", "multi_class"),
    "cost_fp": ("fp_cost",),
    "cost_fn": ("fn_cost",),
    "seed": ("random_state",),
    "k": ("n_splits",),
    "ratios": ("test_size",),
    "history": ("train_df",),
    "segment": ("across", "features"),
    "level": ("confidence",),
    "confidence": ("level",),
    "metrics": ("metric",),
    "metric": ("metrics",),
    "objective": ("metric",),
}


class InputError(ShortTraceback, ValueError):
    """A column is missing or of an unusable type, or an option or a file is not valid."""

    __module__ = "polars_eval"


def quote(value: object) -> str:
    """A value as it appears in messages. Control characters are spelt out."""
    if value is None or isinstance(value, str | bool):
        return printable(json.dumps(value, ensure_ascii=False))
    return printable(str(value))


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shown(value: object) -> str:
    """A value as it appears in a table for people."""
    if isinstance(value, float) and math.isfinite(value):
        if value and not 1e-4 <= abs(value) < 1e15:
            return f"{value:.3e}"
        size = math.floor(math.log10(abs(value))) if value else -1
        return f"{value:,.{5 if size < -3 else min(max(4 - size, 0), 4)}f}"
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "null" if value is None else printable(str(value))


def figure(value: float, *others: float, digits: int = 4) -> str:
    """A number in a sentence, with enough digits to tell it from `others`."""
    value += 0.0  # Which turns -0 into 0.
    apart = (d for d in range(digits, 18) if all(f"{value:.{d}g}" != f"{o:.{d}g}" for o in others))
    digits = next(apart, digits)
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def cutoff_figure(cutoff: float) -> str:
    """Rounded down: rounded up, it would lose the very rows that it came from."""
    floor = Context(prec=6, rounding=ROUND_FLOOR).create_decimal(repr(float(cutoff)))
    return figure(float(floor), digits=6)


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [quote(value) for value in values]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def counted(count: float | Decimal, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,.0f} {noun}{ending}"


def describe_group(keys: Mapping[str, object]) -> str:
    return " ".join(f"{printable(name)}={quote(value)}" for name, value in keys.items())


def our_word(word: object, known: Collection[str]) -> str | None:
    """The one among `known` that stands for another library's `word`."""
    meant = (ours for ours, theirs in _ELSEWHERE.items() if str(word).lower() in theirs)
    return next((ours for ours in meant if ours in known), None)


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    by_case = {name.lower(): name for name in known if not name.startswith("\0")}
    if ours := our_word(word, by_case):
        return f"Did you mean {quote(ours)}?"
    nearest = difflib.get_close_matches(str(word).lower(), by_case, n=1, cutoff=0.62)
    if nearest:
        return f"Did you mean {quote(by_case[nearest[0]])}?"
    return f"Choose from {listing(by_case.values(), 20)}." if by_case else ""


def need_choice(name: str, value: Any, choices: Iterable[str | None]) -> None:
    choices = list(choices)
    if not isinstance(value, str | None) or value not in choices:
        raise InputError(f"{name} must be one of {listing(choices)}, not {quote(value)}.")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value


def need_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, ends: str = "[]"
) -> float:
    """`value` as a finite float within limits. `ends` says which limits are included."""
    if is_number(value) and math.isfinite(value):
        above = value >= low if ends[0] == "[" else value > low
        below = value <= high if ends[1] == "]" else value < high
        if above and below:
            return float(value)
    limits = [
        f"{words[end in '[]']} {limit:g}"
        for limit, end, words in [
            (low, ends[0], ("above", "at least")),
            (high, ends[1], ("below", "at most")),
        ]
        if math.isfinite(limit)
    ]
    wanted = f"a number {' and '.join(limits)}" if limits else "a finite number"
    raise InputError(f"{name} must be {wanted}, not {quote(value)}.")


def need_count(name: str, value: Any, low: int = 1, high: int = 2**63 - 1) -> int:
    if is_number(value) and isinstance(value, numbers.Integral) and low <= int(value) <= high:
        return int(value)
    limits = f"of at least {low}" if high == 2**63 - 1 else f"from {low:,} to {high:,}"
    raise InputError(f"{name} must be a whole number {limits}, not {quote(value)}.")


def need_extra(module: str, extra: str, use: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f'{use} needs the extra {extra}. Install it with: pip install "polars-eval[{extra}]"'
        ) from error
