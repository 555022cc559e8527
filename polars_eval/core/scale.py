"""Which values of a metric are possible, and which are better."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Direction: TypeAlias = Literal["higher", "lower", "zero"]


@dataclass(frozen=True)
class Scale:
    """Its methods take a number, an array or an expression."""

    direction: Direction
    range: tuple[float, float] = (-math.inf, math.inf)
    #: The best value, where the direction is "zero".
    target: float = 0.0
    #: The option that states the target, where a call does.
    target_option: str | None = None

    @property
    def has_target(self) -> bool:
        """Whether a value can be too high as well as too low."""
        return self.direction == "zero"

    @property
    def best(self) -> float:
        low, high = self.range
        return {"higher": high, "lower": low, "zero": self.target}[self.direction]

    @property
    def better(self) -> str:
        """Which values are better, in words."""
        if not self.has_target:
            return self.direction
        if self.target_option and not self.target:
            return f"nearer {self.target_option}"
        return f"nearer {self.target:g}"

    def merit(self, value: Any) -> Any:
        """The value turned so that higher is better."""
        if self.has_target:
            return -abs(value - self.target)
        return value if self.direction == "higher" else -value

    def worsening(self, before: Any, after: Any) -> Any:
        """How much worse `after` is than `before`; negative where it is better."""
        return self.merit(before) - self.merit(after)

    def worse_side(self, value: Any) -> Any:
        """1 where a rise from `value` is for the worse, and -1 where a fall is."""
        if self.has_target:
            return 2 * (value >= self.target) - 1
        return -1 if self.direction == "higher" else 1

    def difference(self, value: Any, other: Any) -> Any:
        """`value` minus `other`; with a target, between their distances from it."""
        return self.worsening(other, value) if self.has_target else value - other


#: The scale of a share of cases.
SHARE = Scale("higher", (0, 1))
