"""Looks for the usual faults in a split."""

from __future__ import annotations

import numbers
from collections.abc import Iterator, Sequence

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import Column
from polars_eval.core.errors import InputError, counted, listing, need_count, quote
from polars_eval.core.source import Source, on_rows
from polars_eval.core.survival import event_if_survival
from polars_eval.core.types import Columns, Frame, IntoColumn, Label
from polars_eval.holdouts.dealing import is_continuous

RESULT = {
    "flag": pl.String,
    "split": pl.String,
    "column": pl.String,
    "rows": pl.Int64,
    "message": pl.String,
}
ROWS_PER_PREDICTOR = 50
Finding = tuple[str, str | None, str | None, int, str]


def _shared(rows: pl.DataFrame, columns: Sequence[Column], role: str) -> Iterator[Finding]:
    if not columns:
        return
    slots, names = [column.slot for column in columns], [column.name for column in columns]
    known = rows.drop_nulls([*slots, "part"])
    found = (
        known.group_by(slots).agg(pl.len(), pl.col("part").n_unique()).filter(pl.col("part") > 1)
    )
    if found.height:
        first = listing(found.sort(slots)[slots[0]].head(3))
        fix = {
            "id": "Drop duplicates, and resample after splitting.",
            "cluster": "Split with cluster=.",
        }
        message = (
            f"By {listing(names)}, more than one part has {counted(found.height, role)}, "
            f"such as {first}. {fix[role]}"
        )
        yield f"shared_{role}s", None, ", ".join(names), int(found["len"].sum()), message


def _of_holdout(
    name: str, rows: pl.DataFrame, train: pl.DataFrame, order: Column | None
) -> Iterator[Finding]:
    last = train[order.slot].drop_nulls().sort().tail(1) if order else pl.Series()
    if order and len(last) and (early := int((rows[order.slot] <= last).sum())):
        message = (
            f"{quote(name)} has {counted(early, 'row')} no later than the last training row, at "
            f"{quote(last[0])}. Split with order_by=."
        )
        yield "early_holdout", name, order.name, early, message
    if made := int(rows["synthetic"].sum()):
        message = f"{quote(name)} has {counted(made, 'synthetic row')}. Split first, then resample."
        yield "synthetic_holdout", name, "synthetic", made, message


def _missing_classes(
    parts: dict[str, pl.DataFrame], rows: pl.DataFrame, target: Column
) -> Iterator[Finding]:
    if is_continuous(rows[target.slot]):
        return
    sizes = rows.drop_nulls(target.slot).group_by(target.slot).len().sort(target.slot)
    for name, part in parts.items():
        for label, size in sizes.join(part, target.slot, "anti", maintain_order="left").rows():
            message = (
                f"{quote(name)} has no row of class {quote(label)}, which has "
                f"{counted(size, 'row')} in all. Split with stratify=, or merge rare classes."
            )
            yield "missing_class", name, target.name, size, message


def _too_few(
    name: str, train: pl.DataFrame, ids: Sequence[Column], count: int
) -> Iterator[Finding]:
    real = train.filter(~pl.col("synthetic"))
    size = real.select(column.slot for column in ids).n_unique() if ids else real.height
    if size < ROWS_PER_PREDICTOR * count:
        message = (
            f"{quote(name)} has {counted(size, 'real row')} for {counted(count, 'predictor')}, and "
            f"the rule of thumb is {ROWS_PER_PREDICTOR} to 100 for each. Use fewer predictors, "
            "regularize, or gather more rows."
        )
        yield "few_rows_per_predictor", name, None, size, message


def check_split(
    frame: Frame,
    *,
    target: IntoColumn | None = None,
    id: Columns | None = "id",
    cluster: Columns | None = None,
    order_by: IntoColumn | None = None,
    predictors: int | Columns | None = None,
    split: IntoColumn = "split",
    train: Label = "train",
) -> Frame:
    """A row for each fault of a split: `flag`, `split`, `column`, `rows` and `message`.

    The flags are `shared_ids`, `shared_clusters`, `early_holdout`, `missing_class`,
    `synthetic_holdout`, `few_rows_per_predictor` and `unassigned_rows`. Each check runs when its
    argument is given; `id` is by default the column of that name. `predictors` is their number,
    or their columns.

    >>> df = pl.DataFrame({"customer": [1, 1, 2], "split": ["train", "test", "test"]})
    >>> df.eval.check_split(cluster="customer").select("flag", "rows").rows()
    [('shared_clusters', 2)]
    """
    source, trained = Source(frame), labels.as_text(labels.plain(train, "train"))

    take = source.take_all
    part, ids, clusters = source.take(split, "split"), source.ids(id), take(cluster, "cluster")
    targets, order = take(target, "target"), next(iter(take(order_by, "order_by")), None)
    targets = [event_if_survival(source, each, "target") for each in targets]
    marked = source.schema.get("synthetic") == pl.Boolean
    synthetic = source.take("synthetic", "synthetic").raw.fill_null(False) if marked else False
    if isinstance(predictors, numbers.Number):
        count = need_count("predictors", predictors)
    else:
        count = len(Source(frame).take_all(predictors, "predictors"))

    def work(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(part=part.raw.cast(pl.String), synthetic=synthetic)
        parts = {p["part"][0]: p for p in rows.drop_nulls("part").partition_by("part")}
        if trained not in parts:
            raise InputError(
                f"Column {quote(part.name)} is never {quote(train)}; it holds "
                f"{listing(parts) or 'nothing'}. Name the training part with train=."
            )
        found = [*_shared(rows, ids, "id"), *_shared(rows, clusters, "cluster")]
        for name in sorted(set(parts) - {trained}):
            found += _of_holdout(name, parts[name], parts[trained], order)
        for column in targets:
            found += _missing_classes(dict(sorted(parts.items())), rows, column)
        found += _too_few(trained, parts[trained], ids, count)
        if unassigned := rows["part"].null_count():
            message = f"{quote(part.name)} is null in {counted(unassigned, 'row')}. Split again."
            found.append(("unassigned_rows", None, part.name, unassigned, message))
        return pl.DataFrame(found, RESULT, orient="row")

    return on_rows(frame, source, work, RESULT)
