"""What a log's own figures say of its columns and its labels, for drafting a gate file."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_eval.analyses import stability
from polars_eval.core.columns import named
from polars_eval.core.unit_columns import holds_times, names_id
from polars_eval.gates.batch import RowBatch
from polars_eval.gates.drift_counts import Bins, by_group
from polars_eval.gates.loading import load_spec
from polars_eval.gates.windows import WINDOW, Clock
from polars_eval.inference.normal_range import FEWEST_WINDOWS

MOST_GROUPS, GROUP_ROWS = 12, 100
#: By the usual rule of thumb, a PSI below the first is no shift, and one above the second is large.
SMALL_PSI, LARGE_PSI = 0.1, 0.25
#: A window that lacks this share of a column is a fault, even in accepted history.
_OUTAGE = 0.8


@dataclass(frozen=True, eq=False)
class Survey:
    #: With their `WINDOW`.
    rows: pl.DataFrame
    actual: str
    clock: Clock

    @cached_property
    def windows(self) -> pl.Series:
        return self.rows[WINDOW].unique().sort()

    def lacks(self, name: str) -> pl.Expr:
        values = named(name)
        return (values.fill_nan(None) if self.rows.schema[name].is_float() else values).is_null()

    def unfit(self, name: str) -> str | None:
        """Why a column is no feature to watch, if that shows without binning it."""
        values = self.rows[name].alias("")
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
            return "is no plain value"
        if values.dtype in (pl.Date, pl.Datetime) or holds_times(name, values.dtype):
            return "is a time, which moves on by nature"
        if (distinct := values.n_unique()) < 2:
            return "has one value"
        if name == "model":
            return "names the model"
        by_window = self.rows.group_by(WINDOW).agg(one=named(name).n_unique() == 1)["one"]
        if 2 * by_window.sum() > len(by_window):
            return "has one value in most windows, and so differs by window"
        is_text = values.dtype in (pl.String, pl.Categorical)
        if 2 * distinct > len(values) and (is_text or names_id(name)):
            return f"names cases, with {distinct:,} values"
        lacking, unlabelled = self.rows.select(a=self.lacks(name), b=self.lacks(self.actual))
        if unlabelled.any() and (lacking == unlabelled).all():
            return "comes with the label"
        return None

    def is_id(self, name: str) -> bool:
        values = self.rows[name].alias("")
        return names_id(name) and not values.dtype.is_nested() and values.is_unique().all()

    def natural_drift(self, name: str) -> str | None:
        """How a column drifts by nature, if it does."""
        gates = [{"drift": name}]
        time = {"time": self.clock.time, "every": self.clock.every}
        values = RowBatch(load_spec({**time, "gate": gates}), self.rows).values(name)
        values = next(by_group((), values, name))[1]
        bins = Bins.fitting(values)
        counts = bins.counts(values, bins.indices(values))[1]
        n, df, third = counts.sum(1), (counts.sum(0) > 0).sum() - 1, len(counts) // 3
        early, late = counts[:third].sum(0), counts[-third:].sum(0)
        trend = stability.psi(early[None], late[None])[0]
        if trend - 2 * df * (1 / early.sum() + 1 / late.sum()) > SMALL_PSI:
            return f"moves over time: its last third has a PSI of {trend:.2g} against its first"
        each = stability.psi(counts.sum(0) - counts, counts)
        if np.quantile(each - 2 * df / n, 0.9) > LARGE_PSI:
            return f"differs by window: one in ten has a PSI over {np.quantile(each, 0.9):.2g}"
        return None

    def groups_of(self, name: str, least: float) -> pl.Series | None:
        """The usual rows in a window of each large group, if those hold nine rows in ten."""
        if self.rows.schema[name].is_float() or self.rows[name].n_unique() > 5 * MOST_GROUPS:
            return None
        sizes = self.rows.group_by(WINDOW, group=named(name)).len()
        groups = sizes.group_by("group").agg(
            usual=pl.median("len"), windows=pl.len(), rows=pl.sum("len")
        )
        large = groups.filter(
            pl.col("usual") >= least, pl.col("windows") >= 0.9 * len(self.windows)
        )
        is_fit = 2 <= large.height <= MOST_GROUPS and large["rows"].sum() >= 0.9 * self.rows.height
        return large["usual"] if is_fit else None

    @cached_property
    def unlabelled_windows(self) -> int:
        """Those at the end that lack far more labels than the others do."""
        shares = self.rows.group_by(WINDOW).agg(share=self.lacks(self.actual).mean()).sort(WINDOW)
        share = shares["share"].to_numpy()
        usual = np.quantile(share[:FEWEST_WINDOWS], 0.75)
        return int(np.argmin(share[::-1] > usual + (1 - usual) / 10))

    def most_missing(self, name: str, by: list[str], least: int, windows: int) -> float:
        """The largest share of a group that lacks a value, in the first windows, outages aside."""
        rows = self.rows.filter(pl.col(WINDOW) <= pl.lit(self.windows[windows - 1 : windows]))
        each = (
            rows.group_by(WINDOW, *map(named, keys))
            .agg(**{"\0": self.lacks(name).mean(), "\0n": pl.len()})
            .filter(pl.col("\0n") >= (least if keys else 0))["\0"]
            for keys in (by, [])
        )
        shares = pl.concat(each).to_numpy()
        return float(shares[shares < _OUTAGE].max(initial=0))

    def rate_spread(self, is_positive: pl.Expr) -> tuple[float, float]:
        """The share of positives, and how much it varies among windows beyond their rows' noise."""
        rates = self.rows.group_by(WINDOW).agg(rate=is_positive.mean(), n=is_positive.count())
        rate, n = rates.filter(pl.col("n") > 0)["rate", "n"].to_numpy().T
        mean = float(np.average(rate, weights=n))
        excess = np.average((rate - mean) ** 2 - mean * (1 - mean) / n, weights=n)
        return mean, float(np.sqrt(max(excess, 0)))
