"""How the rows were sampled: checked once, and handed whole to whatever measures noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.columns import Column
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, WeightKind
from polars_eval.inference.units import GROUP, Array, Units, indices_by, numbered
from polars_eval.inference.variance import Sampling
from polars_eval.scoring.per import Per

_NO_UNITS = Per((), None)


def _label(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.Series:
    """One value for each row, which tells the same rows apart as the columns do."""
    slots = [column.slot for column in columns]
    return rows[slots[0]] if len(slots) == 1 else pl.Series(numbered(rows, slots))


@dataclass(frozen=True)
class Design:
    cluster: Column | None = None
    per: Per = _NO_UNITS
    #: The time along which errors are correlated, up to `horizon` - 1 steps apart.
    time: Column | None = None
    horizon: int = 1
    folds: Sequence[Column] = ()
    #: The columns that name a row's case.
    ids: Sequence[Column] = ()
    weight_kind: WeightKind = "case"

    @classmethod
    def of(
        cls,
        source: Source,
        spec: DesignSpec,
        *,
        id: Columns | None = None,
        means_over_folds: bool = False,
        orders_units: bool = False,
    ) -> Design:
        """Takes its columns from `source`. Those of `per` divide the rows, and folds may too.

        `orders_units` says that a metric reads `order_by` within each unit of `per`.
        """
        take = source.add_key if means_over_folds else source.take
        folds = [take(each, "fold") for each in source.expand(spec.fold, "fold")]
        per = Per.of(source, spec.per, spec.per_weight)
        cluster = None if spec.cluster is None else source.take(spec.cluster, "cluster")
        order = None if spec.order_by is None else source.take(spec.order_by, "order_by")
        # Beside folds the time only names a case, and within a series it only orders its rows.
        is_within_units = bool(per.keys) and orders_units and order not in per.keys
        time = None if folds or is_within_units else order
        if spec.horizon > 1 and order is None:
            raise InputError("horizon is for forecasts in time order. Name the time in order_by.")
        if spec.horizon > 1 and time is None:
            raise InputError(
                "horizon is for a test over times, but fold or per makes this one a test over "
                "folds or series. Leave out horizon, or else fold and per."
            )
        ids = source.ids("id" if id is None and folds else id)
        cluster = None if cluster == time else cluster
        return cls(cluster, per, time, spec.horizon, folds, ids, spec.weight_kind)

    @property
    def is_independent(self) -> bool:
        """Whether each row, or each unit of `per`, was drawn on its own."""
        return not (self.cluster or self.time or self.folds)

    @property
    def unit(self) -> Column | None:
        """The column whose values are counted, to say whether a sample is small."""
        return self.cluster or self.time

    @property
    def related(self) -> dict[Column, str]:
        """The columns that tie rows together, and their roles."""
        roles = [(self.cluster, "cluster"), (self.time, "order_by")]
        return {column: role for column, role in roles if column}

    @property
    def within_folds(self) -> Design:
        return replace(self, folds=())

    def need_complete(self, rows: pl.DataFrame) -> None:
        for column, role in (self.related | dict.fromkeys(self.folds, "fold")).items():
            column.need_complete(rows[column.slot], role)

    def repeats(self, rows: pl.DataFrame, actual: Column | None) -> float:
        """How often a case comes back among one group's rows, as it does under repeated folds."""
        if ids := self.per.keys or self.ids:
            return rows.height / max(rows.n_unique([column.slot for column in ids]), 1)
        if len(self.folds) < 2:
            return 1
        if named := [fold for fold in self.folds if fold.name == "repeat"]:
            return rows[named[0].slot].n_unique()
        # Each repeat has the same actuals. Stratified folds may too, so the safer reading is taken.
        content = pl.len() if actual is None else (actual.raw.hash() % 2**32).sum()
        parts = [rows.group_by(fold.slot).agg(content=content)["content"] for fold in self.folds]
        folds = rows.n_unique([fold.slot for fold in self.folds])
        return max((len(p) for p in parts if p.n_unique() == 1 and len(p) < folds), default=1)

    def folds_share_clusters(self, rows: pl.DataFrame, repeats: float) -> bool:
        """Such folds may agree more than new clusters would, so both are allowed for."""
        if self.cluster is None:
            return False
        in_folds = rows.n_unique(list({column.slot for column in (self.cluster, *self.folds)}))
        return in_folds > rows[self.cluster.slot].n_unique() * round(repeats)

    def sampling(
        self,
        rows: pl.DataFrame,
        groups: int = 1,
        frequency: Array | None = None,
        actual: Column | None = None,
        samples: Sequence[str] | None = None,
    ) -> Sampling:
        """How some rows were sampled. If they are of several `groups`, they have `GROUP`.

        Where each group is one bin of a larger sample, `samples` has the keys without the bin.
        """
        group = rows[GROUP].to_numpy() if GROUP in rows else np.zeros(rows.height, np.int64)
        if self.is_independent:
            return Sampling(Units(groups, group, None, frequency))
        self.need_complete(rows)
        if self.folds:
            whole = group if samples is None else numbered(rows, samples)
            parts = [rows[own] for own in indices_by(whole, whole.max(initial=-1) + 1)]
            of_parts = np.array([self.repeats(part, actual) for part in parts], float)
            repeats = np.ones(groups)
            repeats[group] = of_parts[whole]
            labels = {GROUP: group, "fold": _label(rows, self.folds)}
            if self.cluster and any(map(self.folds_share_clusters, parts, of_parts)):
                labels["cluster"] = rows[self.cluster.slot]
            return Sampling.of(pl.DataFrame(labels), groups, repeats=repeats)
        given = {"cluster": self.cluster, "time": self.time}
        own = {name: rows[column.slot] for name, column in given.items() if column}
        return Sampling.of(pl.DataFrame({GROUP: group, **own}), groups, horizon=self.horizon)

    def sampling_across_groups(self, rows: pl.DataFrame, groups: int) -> Sampling:
        """For independent units of `per`, each of which may be in several groups."""
        labels = pl.DataFrame({GROUP: rows[GROUP], "cluster": _label(rows, self.per.keys)})
        return Sampling.of(labels, groups)
