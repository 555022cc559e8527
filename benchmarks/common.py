"""What the benchmark cases share. Each contender returns a number that all must agree on."""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl

US, FLOOR = "polars-eval", "floor"
ROWS = int(os.environ.get("ROWS", 10_000_000))


@dataclass
class Case:
    data: object
    contenders: dict
    #: For a contender that draws its own random numbers.
    tolerance: float = 1e-9


def scores(groups=1, rows=ROWS, change=None, seed=0):
    random = np.random.default_rng(seed)
    y = random.random(rows) < 0.3
    columns = {"y": y.astype(np.int64), "s": 1 / (1 + np.exp(1 - random.normal(size=rows) - y))}
    frame = pl.DataFrame(
        {**columns, "w": random.random(rows) + 0.5, "g": random.integers(0, groups, rows)}
    )
    return change(frame) if change else frame
