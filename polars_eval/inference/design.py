"""How the rows were sampled: checked once, and handed whole to whatever measures noise."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_eval.core.columns import Column, named
from polars_eval.core.design_spec import DesignSpec
from polars_eval.core.errors import InputError
from polars_eval.core.source import Source
from polars_eval.core.types import Columns, WeightKind
from polars_eval.core.unit_columns import days_of, holds_times, may_be_unit, placeholders_of
from polars_eval.inference.units import GROUP, Array, Units, indices_by, numbered
from polars_eval.inference.variance import Sampling
from polars_eval.scoring.per import Per

_NO_UNITS = Per((), None)
#: An id such as 0 means "none" given this share of the rows, and this many times any other's.
_PLACEHOLDER_SHARE, _PLACEHOLDER_TIMES = 0.01, 5


def _label(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.Series:
    """One value for each row, which tells the same rows apart as the columns do."""
    slots = [column.slot for column in columns]
    return rows[slots[0]] if len(slots) == 1 else pl.Series(numbered(rows, slots))


def _each_null_apart(labels: pl.Series) -> pl.Series:
    """Numbers the labels. A row without one, such as a guest's, is a unit of its own."""
    lone = pl.int_range(-len(labels), 0, eager=True)
    return labels.rank("dense").cast(pl.Int64).zip_with(labels.is_not_null(), lone)


@dataclass(frozen=True)
class Candidate:
    """A column that could be the unit."""

    column: Column
    is_time: bool
    #: The ids that mean "none", such as 0 or "unknown". Their rows do not belong together.
    placeholders: tuple[float | str, ...] = ()

    @property
    def _plain(self) -> pl.Expr:
        return self.column.raw.cast(pl.Float64 if self.column.dtype.is_numeric() else pl.String)

    def _placeholders_in(self, rows: pl.LazyFrame) -> list[float | str]:
        """Ids may also just be numbered from 0, so each must stand out by its count."""
        is_listed = self._plain.is_in(placeholders_of(self.column.dtype))
        listed = rows.filter(is_listed).group_by(id=self._plain).len()
        counts, every = pl.collect_all([listed, rows.select(pl.len())])
        counts = counts.filter(pl.col("len") > _PLACEHOLDER_SHARE * every.item())
        if counts.is_empty():
            return []
        others = rows.filter(~is_listed).group_by(id=self.ids).len().drop_nulls("id")
        largest = others.select(pl.max("len")).collect().item() or 1
        return counts.filter(pl.col("len") > _PLACEHOLDER_TIMES * largest)["id"].to_list()

    def among(self, *frames: pl.DataFrame | pl.LazyFrame) -> Candidate:
        """With the placeholders that any of these has."""
        if self.is_time or not (self.column.dtype.is_numeric() or self.column.is_text):
            return self
        found = {each for rows in frames for each in self._placeholders_in(rows.lazy())}
        return replace(self, placeholders=tuple(sorted(found)))

    @property
    def ids(self) -> pl.Expr:
        """Null for a row that has none: a NaN or a placeholder."""
        column = self.column
        ids = column.raw.fill_nan(None) if column.dtype.is_float() else column.raw
        if self.placeholders:
            return pl.when(~self._plain.is_in(self.placeholders)).then(ids)
        return ids

    @property
    def labels(self) -> pl.Expr:
        column = self.column
        if self.is_time:
            return days_of(column.raw, column.dtype)
        if column.is_text and holds_times(column.name, column.dtype):
            # A date such as 03/04/2024 has no certain order, but it still names its day.
            return column.raw.cast(pl.String).str.extract(r"^\s*(\d\d?[/.-]\w+[/.-]\d+)")
        return self.ids

    @property
    def unit(self) -> Column:
        """The column that holds `labels`, once it is chosen."""
        slot, dtype = (
            f"unit of {self.column.slot}",
            pl.Date() if self.is_time else self.column.dtype,
        )
        return Column(self.column.name, slot, dtype, pl.col(slot))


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
    #: Where no unit was named: the columns among which it is looked for.
    candidates: Sequence[Candidate] = ()
    #: The keyword that named `time`.
    time_role: str = "order_by"
    #: Whether the unit is one of the candidates. Rows may then lack it.
    is_found: bool = False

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
        cluster = source.take(spec.cluster, "cluster") if "cluster" in spec.given else None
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
        design = cls(cluster, per, time, spec.horizon, folds, ids, spec.weight_kind)
        if cluster and not (time or folds) and holds_times(cluster.name, cluster.dtype):
            return replace(design, cluster=None, time=cluster, time_role="cluster")
        return design

    def searching(self, source: Source, used: Collection[str]) -> Design:
        """With its candidates, which are not among the columns `used` for something else."""
        names = {*source.comparable, *source.mixed} - set(used)
        names |= set(source.read) & {c.name for c in self.ids}
        candidates = []
        for name in sorted(name for name in names if may_be_unit(name, source.schema[name])):
            given = named(name).cast(pl.String) if name in source.mixed else name
            column, is_time = source.take(given, "cluster"), holds_times(name, source.schema[name])
            candidates.append(Candidate(column, is_time))
            if is_time and column.is_text:
                candidates.append(Candidate(column, is_time=False))
        return replace(self, candidates=[c for c in candidates if c.column not in source.keys])

    @property
    def is_by_time(self) -> bool:
        """Whether times alone are the unit, so that many of them can say how a few would vary."""
        return self.time is not None and self.cluster is None and self.horizon == 1

    def found(self, candidate: Candidate | None) -> Design:
        """With that unit, or with independent rows."""
        settled = replace(self, candidates=())
        if candidate is None:
            return settled
        if candidate.is_time:
            return replace(settled, time=candidate.unit, is_found=True)
        return replace(settled, cluster=candidate.unit, is_found=True)

    @property
    def unit_name(self) -> str:
        """What was sampled, as results name it."""
        columns = [*self.folds, *self.related] or self.per.keys
        return ", ".join(column.name for column in columns) or "row"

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
        roles = [(self.cluster, "cluster"), (self.time, self.time_role)]
        return {column: role for column, role in roles if column}

    @property
    def unrelated(self) -> Design:
        """With independent rows."""
        return Design(weight_kind=self.weight_kind)

    @property
    def within_folds(self) -> Design:
        return replace(self, folds=())

    def need_complete(self, rows: pl.DataFrame) -> None:
        if self.is_found:
            return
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
        if "cluster" in own and own["cluster"].has_nulls():
            own["cluster"] = _each_null_apart(own["cluster"])
        return Sampling.of(pl.DataFrame({GROUP: group, **own}), groups, horizon=self.horizon)

    def sampling_across_groups(self, rows: pl.DataFrame, groups: int) -> Sampling:
        """For independent units of `per`, each of which may be in several groups."""
        labels = pl.DataFrame({GROUP: rows[GROUP], "cluster": _label(rows, self.per.keys)})
        return Sampling.of(labels, groups)
