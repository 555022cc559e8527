"""The answer to one check."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from polars_eval.gates.windows import Window

#: The failures that `allow` can excuse, beside flags.
EXCUSABLE = (
    *("no_rows", "missing_group", "too_few_rows", "too_many_rows", "duplicated_rows"),
    *("copied_window", "constant_score", "rescaled_score"),
    *("below_chance", "too_good", "new_group"),
)


@dataclass(frozen=True)
class Outcome:
    message: str
    #: None where the rule is met.
    reason: str | None = None
    #: "warn", "skip" or "pending", where the gate's severity does not decide.
    status: str | None = None
    #: By the columns of the result.
    figures: Mapping[str, float | None] = field(default_factory=dict)
    #: The windows, where several failed together.
    run: Sequence[Window] = ()
    #: Whether `allow` excuses it, by its reason.
    is_excusable: bool = False

    def saying(self, more: str) -> Outcome:
        return replace(self, message=f"{self.message}{more}")

    def with_figures(self, **figures: float | None) -> Outcome:
        return replace(self, figures={**figures, **self.figures})


def excusable(message: str, reason: str, **figures: float | None) -> Outcome:
    assert reason in EXCUSABLE
    return Outcome(message, reason, figures=figures, is_excusable=True)
