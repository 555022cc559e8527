"""How a notebook shows our errors."""

from __future__ import annotations

import traceback
from itertools import takewhile
from types import FrameType


class ShortTraceback(Exception):
    """IPython shows the user's own lines and the message, without the calls inside this package."""

    def _render_traceback_(self) -> list[str]:
        def package(step: tuple[FrameType, int]) -> str:
            return str(step[0].f_globals.get("__name__")).partition(".")[0]

        steps = takewhile(
            lambda step: package(step) != "polars_eval", traceback.walk_tb(self.__traceback__)
        )
        own = [step for step in steps if package(step) not in ("IPython", "polars")]
        lines = traceback.StackSummary.extract(iter(own[-2:])).format()
        return [*(line.rstrip() for line in lines), f"{type(self).__name__}: {self}"]
