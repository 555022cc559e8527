"""A progress bar on standard error, for work that is slow and watched from a terminal."""

from __future__ import annotations

import sys
import time
from typing import Any

_PATIENCE = 1.0


class Progress:
    def __init__(self, label: str, total: float = 1) -> None:
        self._label, self.total, self._done = label, total, 0.0
        self._due = time.monotonic() + _PATIENCE
        self._bar: Any = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, steps: float = 1) -> None:
        self.reach(self._done + steps)

    def reach(self, done: float) -> None:
        self._done = done
        if self._bar is None and time.monotonic() > self._due and sys.stderr.isatty():
            from rich import console, progress

            terminal = console.Console(stderr=True)
            self._bar = progress.Progress(console=terminal, transient=True, redirect_stdout=False)
            self._bar.add_task(self._label, total=self.total)
            self._bar.start()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done)
