"""Checks at import that the kernels are ours, and that a later Polars still works with them."""

from __future__ import annotations

import re
from importlib import import_module
from operator import attrgetter

import polars as pl
from _polars_eval_kernels import VERSION

from polars_eval.core import plugin

#: The newest minor version that the tests have passed on.
TESTED = (2, 2)


def _try_out() -> None:
    attrgetter("scan_lines", "scan_arrow_c_stream", "read_parquet_metadata")(pl)
    attrgetter("register_io_source")(import_module("polars.io.plugins"))

    def median(typed: list[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        found = plugin.AGGREGATED.call("quantile", [typed[0][0]], None, {"level": 0.5})
        return found.struct.field("value")

    query = pl.LazyFrame({"x": [3.0, 1.0, 2.0]}).select(pl.pipe_with_dtype([pl.col("x")], median))
    if pl.concat(query.collect_batches(chunk_size=2, engine="streaming")).item() != 2:
        raise ValueError("the plugin gave a wrong number")


def need_working_polars() -> None:
    if tuple(map(int, re.findall(r"\d+", pl.__version__)[:2])) <= TESTED:
        return
    try:
        _try_out()
    except (Exception, pl.exceptions.PanicException) as error:
        raise ImportError(
            f"Polars {pl.__version__} is too new for this polars-eval. Upgrade it, or run: "
            f'pip install "polars<{TESTED[0]}.{TESTED[1] + 1}"'
        ) from error


def need_own_kernels(version: str) -> None:
    """A clone's root can put its source beside the kernels of another install."""
    if version != VERSION:
        raise ImportError(
            f"This is polars-eval {version}, but its compiled kernels are of "
            f"{VERSION}. Install it again, or leave the folder of its source."
        )
