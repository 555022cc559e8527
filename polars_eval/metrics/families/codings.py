"""Rules for predictions that are coded, spelt or scaled otherwise than what they are set against.

They look at the whole frame, since a small group lacks classes by chance.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from polars_eval.core.columns import Fault
from polars_eval.core.flags import FEW_UNITS
from polars_eval.metrics.formulas.counts import ClassConfusion
from polars_eval.metrics.formulas.rules import BuiltIn, Rule, advice, slip

#: More values than this, against two classes, are scores.
FEW_LABELS = 6
#: A label that one column lacks is no accident once the other has it this often.
_OFTEN = 5
_NEARLY_ALL = 0.95


class _Seen:
    """The labels of each column. `classes` has a struct for each class, of one group or of all."""

    def __init__(self, classes: pl.Expr, *, is_one_group: bool = False) -> None:
        field = classes.struct.field
        #: Each label then comes once, which spares a search for it.
        self._is_one_group = is_one_group
        self.label = field("label")
        self.weights = {"actual": field("tp") + field("fn"), "predicted": field("tp") + field("fp")}

    def of(self, role: str) -> pl.Expr:
        return self.label.filter(self.weights[role] > 0).unique()

    def _count(self, holds: pl.Expr) -> pl.Expr:
        return holds.sum() if self._is_one_group else self.label.filter(holds).n_unique()

    def count(self, role: str) -> pl.Expr:
        return self._count(self.weights[role] > 0)

    def _is_only(self, role: str) -> pl.Expr:
        other = "predicted" if role == "actual" else "actual"
        if self._is_one_group:
            return (self.weights[role] > 0) & (self.weights[other] == 0)
        return (self.weights[role] > 0) & ~self.label.is_in(self.of(other).implode())

    def only(self, role: str) -> pl.Expr:
        return self.label.filter(self._is_only(role)).unique().sort()

    def share_of_each(self, role: str) -> pl.Expr:
        """The mean share of the cases that a label has which only this column has."""
        weights, is_only = self.weights[role], self._is_only(role)
        return (weights * is_only).sum() / weights.sum() / self._count(is_only)

    def _has_twin(self, labels: pl.Expr) -> pl.Expr:
        """Whether the actuals themselves spell it in several ways."""
        folded = _folded(self.of("actual"))
        return _folded(labels).is_in(folded.filter(folded.is_duplicated()).implode())

    def misspelt(self, role: str) -> pl.Expr:
        """The labels that the other column has only in another spelling.

        Where the actuals have twins, they may mean them, and the doubt is theirs.
        """
        own, other = self.only(role), self.of("predicted" if role == "actual" else "actual")
        is_theirs = self._has_twin(own) == (role == "actual")
        return own.filter(_folded(own).is_in(_folded(other).implode()) & is_theirs)

    def pair(self, role: str) -> pl.Expr:
        """The first of those, and that spelling."""
        first = self.misspelt(role).first()
        other = self.of("predicted" if role == "actual" else "actual")
        return pl.concat_list(first, other.filter(_folded(other) == _folded(first)).min())


def _folded(labels: pl.Expr) -> pl.Expr:
    return labels.str.replace_all(r"\s", "").str.to_lowercase()


def _seen(x: Any, figure: Callable[[_Seen], pl.Expr]) -> pl.Expr:
    classes: pl.Expr = x.classes
    found = figure(_Seen(pl.element(), is_one_group=not x.requests.registry.sees_frame))
    if not x.requests.registry.sees_frame:
        return classes.list.agg(found)
    of_all = classes.explode(empty_as_null=False, keep_nulls=False).implode()
    # Without `first`, the streaming engine copies the list of all groups for each of them.
    return of_all.list.agg(found).first()


def _matters(x: Any, labels: pl.Expr) -> pl.Expr:
    """With a positive class, the spelling of the others changes nothing."""
    if not x.two_class:
        return labels.len() > 0
    return (_folded(labels) == _folded(pl.lit(str(x.positive)))).any()


def _is_uneven(x: Any) -> pl.Expr:
    """Whether one column has a label that the other lacks, as each of these rules needs."""
    seen = _Seen(x.classes.explode(empty_as_null=False, keep_nulls=False))
    either = seen.label.n_unique()
    return (seen.of("actual").len() < either) | (seen.of("predicted").len() < either)


def _is_mismatched(x: Any) -> pl.Expr:
    return _seen(x, lambda seen: _matters(x, seen.misspelt("predicted")))


def _has_strays(x: Any) -> pl.Expr:
    return _seen(x, lambda seen: _matters(x, seen.misspelt("actual")))


def _are_scores(seen: _Seen) -> pl.Expr:
    return (seen.count("actual") == 2) & (seen.count("predicted") > FEW_LABELS)


def _is_recoded(x: Any) -> pl.Expr:
    def share(seen: _Seen) -> pl.Expr:
        # Where either has no label of its own, this is NaN.
        shares = (seen.share_of_each(role).fill_nan(0) for role in ("actual", "predicted"))
        least = pl.min_horizontal(shares)
        return least if x.labels["actual"].is_text else least * ~_are_scores(seen)

    return _seen(x, share) * x.overall(x.n) > _OFTEN - 0.5  # type: ignore[no-any-return]


MISMATCHED = BuiltIn(
    "mismatched_labels",
    column="predicted",
    group=_is_mismatched,
    cheaper=_is_uneven,
    detail=lambda x: _seen(x, lambda seen: seen.pair("predicted")),
    cause="spells a label otherwise than the actuals do, in case or spaces alone: {detail}",
    fix="Spell both columns alike, as with str.strip_chars and str.to_lowercase. If these are "
    "two classes, cast both columns to one Enum.",
)
_STRAYS = slip(
    "label_codes",
    _has_strays,
    cheaper=_is_uneven,
    detail=lambda x: _seen(x, lambda seen: seen.pair("actual")),
    cause="has labels that differ only in case or spaces, and one is never predicted: {detail}",
    fix="If they are one class, spell them alike.",
)
_RECODED = slip(
    "label_codes",
    _is_recoded,
    cheaper=_is_uneven,
    column="predicted",
    detail=lambda x: _seen(x, lambda seen: seen.only("predicted").head(13).implode()),
    cause="has labels that never occur ({detail}), and lacks some that do",
    fix="If the two columns code the classes differently, recode one with replace_strict.",
)
_SCORES = slip(
    "scores_as_labels",
    lambda x: _seen(x, _are_scores),
    cheaper=_is_uneven,
    column="predicted",
    cause="has many values against two classes, and was read as labels",
    fix="If these are scores, pass a cutoff on their scale, or use roc_auc.",
)
RULES, TEXT_RULES = (_SCORES, _RECODED), (MISMATCHED, _STRAYS, _RECODED)


def _respells_positive(x: Any) -> pl.Expr | None:
    """Only the usual spellings are sought, since folding every row's label costs more than AUC."""
    actual, label = x.columns["actual"], x.positive
    if actual.dtype not in (pl.String, pl.Categorical) or not isinstance(label, str):
        return None
    others = {
        label.lower(),
        label.upper(),
        label.capitalize(),
        label.strip(),
        f" {label}",
        f"{label} ",
    }
    rows = pl.any_horizontal(actual.raw == each for each in sorted(others - {label}))
    return x.violation_count(Fault(rows), "respelt positive") > 0  # type: ignore[no-any-return]


RESPELT_POSITIVE = slip(
    "label_codes",
    _respells_positive,
    cause="also has {positive} in another case or with spaces, which counts as negative",
    fix="If they are one class, spell them alike.",
)


def _in_percent(x: Any) -> pl.Expr:
    score = x.columns["predicted"]
    above, below = (
        x.overall(x.violation_count(score.outside(*ends), label))
        for label, ends in {"above 1": (-math.inf, 1), "below 0": (0, math.inf)}.items()
    )
    return (below == 0) & (above > x.overall(x.n) / 4)  # type: ignore[no-any-return]


def _calls_nearly_all(x: Any) -> pl.Expr:
    """Laboratory values also lie above 1 beside a small cutoff, but on both sides of it."""
    counts = x.counts
    if isinstance(counts, ClassConfusion):
        return pl.lit(value=False)
    share = x.overall(counts.tp + counts.fp) / x.overall(counts.total)
    return _in_percent(x) & (share.fill_nan(0) > _NEARLY_ALL) & (x.overall(x.n) >= FEW_UNITS)  # type: ignore[no-any-return]


def _in_shares(x: Any) -> pl.Expr:
    return x.max(x.columns["predicted"].number, "score").max() <= 1  # type: ignore[no-any-return]


_OF_SCALE: dict[str, Any] = {
    "column": "predicted",
    "fix": "Give the cutoff on the scale of the scores.",
}
_LOW = "is often above 1 and never below 0, while the cutoff is that of a probability"
_HIGH = "is never above 1 and the cutoff is, so nothing is called positive"
_LOW_CUTOFF = (
    slip(
        "cutoff_scale",
        _calls_nearly_all,
        cause=f"{_LOW}, so nearly all is called positive",
        **_OF_SCALE,
    ),
    advice("cutoff_scale", _in_percent, cause=_LOW, **_OF_SCALE),
)
_HIGH_CUTOFF = (
    slip(
        "cutoff_scale",
        lambda x: _in_shares(x) & (x.overall(x.n) >= FEW_UNITS),
        cause=_HIGH,
        **_OF_SCALE,
    ),
    advice("cutoff_scale", _in_shares, cause=_HIGH, **_OF_SCALE),
)


def cutoff_rules(cutoff: float) -> Iterator[Rule]:
    if 0 < cutoff < 1:
        yield from _LOW_CUTOFF
    # Just above 1 is a usual way to call nothing positive.
    elif 2 < cutoff < math.inf:
        yield from _HIGH_CUTOFF


def _is_confidence(x: Any) -> pl.Expr | None:
    """Only a column that is named so is looked at, which spares all others a pass."""
    score = x.columns["predicted"]
    if x.column_set or not re.search(r"(?i)confidence|prediction.?score|max.?prob", score.name):
        return None
    least, positives = x.min(score.number, "score"), x.count(x.is_positive("actual"), "positives")
    is_high = (least.min() >= 0.5) & (x.max(score.number, "score").max() <= 1)
    rate = x.overall(positives) / x.overall(x.total)
    return is_high & (rate < 0.8) & (x.overall(x.n) >= FEW_UNITS)  # type: ignore[no-any-return]


CONFIDENCE = slip(
    "misread_scores",
    _is_confidence,
    column="predicted",
    cause="is never under 0.5 in {rows}, as is the probability of whichever label was predicted",
    fix="Give the probability of the positive class: 1 minus this, where the other was predicted.",
)
