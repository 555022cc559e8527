"""Tables with a row for each class, or for each pair of classes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_eval.core.columns import ColumnSet
from polars_eval.core.errors import InputError, counted
from polars_eval.core.labels import as_number, as_text
from polars_eval.core.lists import is_list, item_of
from polars_eval.core.source import Source, at_collect
from polars_eval.core.types import Columns, Flags, Frame, Guard, IntoColumn, Predictions
from polars_eval.metrics.catalog import Metrics, resolve, unlisted
from polars_eval.metrics.families.labels import Labels
from polars_eval.metrics.families.multilabel import LabelSets
from polars_eval.metrics.families.scores import Scores
from polars_eval.metrics.formulas.compile import CompiledMetric, of_counts
from polars_eval.metrics.formulas.counts import CELLS, ClassConfusion, Confusion
from polars_eval.metrics.formulas.definition import MetricSpec
from polars_eval.metrics.statistics.table import attach
from polars_eval.scoring.guards import Policy, flag_list
from polars_eval.scoring.plan import MODEL_COLUMN, Compiled, Model, Plan, make_plan
from polars_eval.scoring.score import reported

#: A confusion matrix has the square of this many rows for each group.
MOST_CLASSES = 5_000


def label_metrics(
    metrics: Metrics | Sequence[MetricSpec], options: dict[str, Any], use: str
) -> list[MetricSpec]:
    """Metrics to compute from counts that the caller makes."""
    chosen = resolve(metrics, options)
    for metric in chosen:
        if metric.definition.family is not Labels:
            raise InputError(
                f"{use} takes metrics of labels, such as f_score or cost, and {metric.name} is not "
                'one. pe.catalog() lists them under the kind "labels".'
            )
        if own := {"average", "positive", "cutoff", "weight"} & set(metric.options):
            raise InputError(f"In {use}, {metric.name} cannot have its own {own.pop()}.")
    return chosen


def _plan(source: Source, name: str, actual: Any, predicted: Any, options: Any) -> Plan:
    counting = unlisted(name, Labels, lambda c: c.total, options, multiclass="direct")
    return make_plan(source, actual, predicted, [counting])


def _labels(compiled: CompiledMetric) -> Labels:
    if not isinstance(compiled.inputs, Labels):
        raise InputError("A confusion matrix takes one label a row. For lists, use class_report.")
    return compiled.inputs


def _label_type(plan: Plan) -> pl.DataType | None:
    """The type to give labels back in, where it holds them all."""
    if is_list(plan.actual):
        inner = item_of(plan.actual).dtype
        same = all(
            is_list(m.predicted) and item_of(m.columns[0]).dtype == inner for m in plan.models
        )
        return inner if same and inner != pl.Null else None
    inputs = [_labels(compiled[0]) for compiled in plan.compiled]
    if any(x.two_class for x in inputs):
        named = any(x.positive is not None for x in inputs)
        return pl.Boolean() if named or not plan.actual.dtype.is_integer() else plan.actual.dtype
    alike = all(c.dtype == plan.actual.dtype for x in inputs for c in x.labels.values())
    return plan.actual.dtype if alike and not plan.actual.dtype.is_float() else None


def _restore(label: pl.Expr, dtype: pl.DataType | None) -> pl.Expr:
    if dtype is None:
        return label
    return label.cast(dtype, wrap_numerical=dtype.is_integer())


def _order(plan: Plan, label: pl.Expr, dtype: pl.DataType) -> list[pl.Expr]:
    """What sorts labels of that type: as in the actuals' Enum, and any others after."""
    own = item_of(plan.actual).dtype if is_list(plan.actual) else plan.actual.dtype
    is_ordered = isinstance(own, pl.Enum) and dtype == pl.String
    return [label.cast(own, strict=False), label] if is_ordered else [label]


def _few_enough(most: int, classes: pl.DataFrame) -> pl.DataFrame:
    if classes.height > most:
        what = "a confusion matrix" if most == MOST_CLASSES else "this chart"
        raise InputError(
            f"actual and predicted hold {counted(classes.height, 'class')}, and {what} takes at "
            f"most {most:,}. Check that both are labels, not amounts or ids; class_report takes "
            "any number."
        )
    return classes


def confusion_matrix(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    by: Columns | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """The groups, `actual`, `predicted` and `count`, for every pair of the frame's classes.

    With `positive`, the classes are True and False. `count` is a sum of weights where there are
    weights, and null in a flagged group.

    >>> df = pl.DataFrame({"actual": [1, 1, 0], "score": [0.9, 0.2, 0.1]})
    >>> df.eval.confusion_matrix("actual", "score", cutoff=0.5).rows()
    [(0, 0, 1), (0, 1, 0), (1, 0, 1), (1, 1, 1)]
    """
    policy = Policy.of(guard, allow)
    return counted_pairs(frame, actual, predicted, by, policy, options, flags=False)


def counted_pairs(
    frame: Frame,
    actual: Any,
    predicted: Any,
    by: Columns | None,
    policy: Policy,
    options: dict[str, Any],
    *,
    flags: bool = True,
    most_classes: int = MOST_CLASSES,
) -> Frame:
    source = Source(frame, by, allow=policy.allow)
    plan = _plan(source, "confusion_matrix", actual, predicted, options)
    plan.reserve(["actual", "predicted", "count"])
    rows, dtype = source.rows(), _label_type(plan)
    groups = plan.select(plan.tabulate(rows), lambda compiled: {"valid": compiled[0].valid})
    groups = reported(frame, source, groups, plan.checks, policy)
    groups = groups.select(*plan.groups, "valid", flags=plan.checks.flags())

    parts = []
    for model, (compiled,) in zip(plan.models, plan.compiled, strict=True):
        x = _labels(compiled)
        used = rows.filter(~x.incomplete & (True if x.used is None else x.used))
        pair: dict[str, Any] = {
            "actual": _restore(x.actual, dtype),
            "predicted": _restore(x.predicted, dtype),
        }
        count = pl.len().cast(pl.Int64) if x.weight is None else x.weight.sum()
        for column in x.labels.values():
            if not (column.is_text or column.is_whole):
                used = used.filter(column.number == column.number.floor())
        part = used.group_by(*plan.slots, **pair).agg(count.alias("count"))
        parts.append(part.with_columns(pl.lit(model.label).alias(MODEL_COLUMN)))
    cells = pl.concat(parts, how="vertical_relaxed").cache()

    if _labels(plan.compiled[0][0]).two_class:
        classes = pl.LazyFrame({"actual": [False, True]}).select(_restore(pl.col("actual"), dtype))
    else:
        seen = pl.concat([cells.select("actual"), cells.select(actual="predicted")])
        classes = seen.drop_nulls().unique()
        order = _order(plan, pl.col("actual"), classes.collect_schema()["actual"])
        classes = classes.sort(order, nulls_last=True)
        classes = at_collect(classes, partial(_few_enough, most_classes))
    for role in ("actual", "predicted"):
        groups = groups.join(
            classes.rename({"actual": role}), how="cross", maintain_order="left_right"
        )
    table = attach(groups, cells, [*plan.groups, "actual", "predicted"])
    count = pl.when("valid").then(pl.col("count").fill_null(0))
    table = table.select(*plan.named_groups(), "actual", "predicted", count, "flags")
    return source.like(frame, table if flags else table.drop("flags"))


def _with_rankings(
    table: pl.LazyFrame, plan: Plan, source: Source, metrics: Sequence[MetricSpec], shared: Any
) -> pl.LazyFrame:
    """With `value0` and so on: each metric of each class's score, against all other classes."""
    scores, dtype = plan.models[0].predicted, table.collect_schema()["label"]
    if not isinstance(scores, ColumnSet) or dtype == pl.Boolean:
        raise InputError(
            f"In class_report, {metrics[0].name} needs a score for each class: give predicted as "
            "{class: column}, without positive."
        )
    own = {name: shared[name] for name in ("weight", "missing")}
    bound = [metric.changed(**own).bound(source.take) for metric in metrics]
    models = [
        Model(index, scores, [metric.changed(positive=label) for metric in bound])
        for index, label in enumerate(scores.labels)
    ]
    names = [(as_text if dtype == pl.String else as_number)(label) for label in scores.labels]
    found = Plan(plan.keys, plan.actual, models, "class").scores(source.rows(), checked=False)
    label = pl.col(MODEL_COLUMN).replace_strict(range(len(names)), names, return_dtype=dtype)
    found = found.select(*plan.slots, r"^value\d+$", label=label)
    return attach(table, found, [*plan.slots, "label"])


def class_report(
    frame: Frame,
    actual: IntoColumn,
    predicted: Predictions,
    *,
    metrics: Metrics = ("precision", "sensitivity", "specificity", "f_score"),
    by: Columns | None = None,
    guard: Guard = "warn",
    allow: Flags | None = None,
    **options: Any,
) -> Frame:
    """A row for each class against the rest: the groups, `class`, `support`, `metrics`, `flags`.

    With scores for each class, `metrics` may also have `roc_auc` and `average_precision`.
    `support` is the class's number of actuals, or their weight. A flagged group has one row of
    nulls.

    >>> df = pl.DataFrame({"actual": ["a", "a", "b"], "predicted": ["a", "b", "b"]})
    >>> df.eval.class_report("actual", "predicted", metrics=["precision"]).rows()
    [('a', 2.0, 1.0, []), ('b', 1.0, 0.5, [])]
    """
    policy, source = Policy.of(guard, allow), Source(frame, by, allow=allow)
    shared = {k: options.pop(k, None) for k in ("weight", "positive", "cutoff", "missing")}
    every = resolve(metrics, options)
    ranking = [metric for metric in every if metric.definition.family is Scores]
    of_labels = [metric for metric in every if metric.definition.family is not Scores]
    chosen = label_metrics(of_labels, {}, "class_report") if of_labels else []
    for metric in chosen:
        if any(metric.definition.takes_column(*option) for option in metric.options.items()):
            raise InputError(f"In class_report, the options of {metric.name} must be numbers.")
    # Without label metrics only the support is counted, for which any cutoff will do.
    any_cutoff = {"cutoff": 0.5} if not chosen and is_list(source.take(actual, "actual")) else {}
    plan = _plan(source, "class_report", actual, predicted, shared | any_cutoff)
    plan.reserve(["class", "support", "flags", *(metric.name for metric in every)])

    def classes(compiled: Compiled) -> dict[str, pl.Expr]:
        assert isinstance(compiled[0].inputs, Labels | LabelSets)
        counts = compiled[0].inputs.counts
        if isinstance(counts, ClassConfusion):
            each = counts.classes
        else:
            sides = [(False, counts.flipped), (True, counts)]
            each = pl.concat_list(
                pl.struct(label=pl.lit(label), **{cell: getattr(side, cell) for cell in CELLS})
                for label, side in sides
            )
        return {"classes": pl.when(compiled[0].valid).then(each)}

    groups = plan.select(plan.tabulate(source.rows()), classes)
    groups = reported(frame, source, groups, plan.checks, policy)
    table = groups.select(*plan.groups, "classes", flags=plan.checks.flags())
    table = table.with_row_index("place").explode("classes").unnest("classes")
    order = _order(plan, pl.col("label"), table.collect_schema()["label"])
    table = table.sort("place", *order, nulls_last=True)
    counts = Confusion.of(pl.col)
    results = {metric.name: of_counts(metric, counts) for metric in chosen}
    if ranking:
        table = _with_rankings(table, plan, source, ranking, shared)
        results |= {m.name: pl.col(f"value{i}") for i, m in enumerate(ranking)}
        results = {metric.name: results[metric.name] for metric in every}
    undefined = pl.any_horizontal(value.is_null() for value in results.values())
    own = flag_list({"zero_denominator": undefined & pl.col("label").is_not_null()})
    table = table.select(
        *plan.named_groups(),
        _restore(
            pl.col("label"), None if shared["positive"] is not None else _label_type(plan)
        ).alias("class"),
        (counts.tp + counts.fn).alias("support"),
        *(value.alias(name) for name, value in results.items()),
        pl.concat_list("flags", own),
    )
    return source.like(frame, table)
