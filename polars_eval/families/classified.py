"""The inputs of metrics whose actuals are labels."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import polars as pl

from polars_eval.core import labels
from polars_eval.core.columns import ClassColumns, Column
from polars_eval.core.counts import ClassCounts, Counts
from polars_eval.core.errors import InputError, listing, need_count, quote
from polars_eval.core.inputs import Inputs
from polars_eval.core.statistics import Statistic

MOST_BINS = 200


class Classified(Inputs):
    """Inputs whose actuals are labels."""

    #: The columns read as labels, by role.
    _labels: dict[str, Column]
    #: Whether labels are reduced to the positive class and the rest.
    _two_class: bool
    #: The place of each row's class among the class probabilities.
    _place: pl.Expr | None = None

    def _read_actual(self) -> None:
        actual = self._columns["actual"]
        actual.need_labels("actual")
        self._labels = {"actual": actual}
        self._positive = self._options.get("positive")
        if self._classes:
            self._place = labels.position(actual, self._classes.labels, "predicted")

    def _is_positive(self, role: str) -> pl.Expr:
        return labels.equals(self._labels[role], 1 if self._positive is None else self._positive)

    def _positive_column(self, classes: ClassColumns) -> Column:
        same = labels.as_text if self._columns["actual"].is_text else labels.as_number
        positive = 1 if self._positive is None else self._positive
        for label, column in zip(classes.labels, classes.columns, strict=True):
            if same(label) == same(positive):
                return column
        raise InputError(
            f"positive is {quote(positive)}, but predicted has probabilities only for "
            f"{listing(classes.labels)}. Set positive to one of those."
        )

    def _seen_positive(self) -> pl.Expr:
        """Whether the positive class is among the group's labels."""
        raise NotImplementedError


class Scores(Classified):
    """The inputs of a metric of scores: `actual` is 1.0 for the positive class, else 0.0."""

    def _read(self) -> None:
        self._read_actual()
        classes, self._score = self._classes, self._columns["predicted"]
        self._two_class = classes is None or self._positive is not None or self._is_binary(classes)
        if classes and self._two_class:
            self._score = self._positive_column(classes)
        self._score.need_numbers("predicted")
        self._label = self._is_positive("actual")
        self.actual = self._label.cast(pl.Float64)
        self.predicted = self._score.number
        self._ranked: Statistic | None = None

    def _is_binary(self, classes: ClassColumns) -> bool:
        """Whether class probabilities are for 0 and 1, so that the positive class is plain."""
        plain = not self._columns["actual"].is_text and self._options.get("average") is None
        return plain and {labels.as_number(label) for label in classes.labels} == {0, 1}

    def _sorted(self, kind: Any = "ranks", **options: Any) -> pl.Expr:
        """Asks for the one sort that all measures of this score share."""
        weight = self._columns.get("weight")
        label = self._label if self._two_class or self._place is None else self._place
        scores = [self._score.native]
        if self._classes and not self._two_class:
            pairings = {"hand_till": "balanced", "micro": "pooled"}
            options = {"pairing": pairings.get(self._options.get("average") or "", "rest")}
            kind, scores = "class_ranks", [column.number for column in self._classes.columns]
        # The kernel itself leaves out rows without weight.
        label = self._mask(label) if self._drops else label
        wanted = Statistic(kind, [label, *scores], weight.native if weight else None, options)
        self._ranked = self._statistics.register(wanted)
        return self._statistics.refer(self._ranked)

    def _totals(self) -> pl.Expr:
        """A struct with the weight of `positives` and of `negatives`."""
        return self._statistics.refer(self._ranked) if self._ranked else self._sorted()

    def _measure(self, name: str, at: float | None = None) -> pl.Expr:
        """One of `kernels/src/measures.rs`, averaged over the classes where there are many."""
        result = self._totals()
        assert self._ranked is not None
        measure = {"name": name} if at is None else {"name": name, "at": at}
        if measure not in self._ranked.measures:
            self._ranked.measures.append(measure)
        field = f"measure{self._ranked.measures.index(measure)}"
        if self._two_class:
            return result.struct.field(field)
        support = pl.element().struct.field("positives")
        share = support if self._options.get("average") == "weighted" else support.sign()
        values = pl.element().struct.field(field) * share
        return result.struct.field("classes").list.agg(
            values.filter(support > 0).sum() / share.sum()
        )

    def _seen_positive(self) -> pl.Expr:
        if self._ranked:
            return self._totals().struct.field("positives") > 0
        return self._count(self._label) > 0


class Probabilities(Scores):
    """The inputs of a metric of probabilities."""

    def _is_binary(self, classes: ClassColumns) -> bool:
        return not self._options.get("multiclass") and super()._is_binary(classes)

    @property
    def _hit(self) -> pl.Expr:
        """The probability given to what happened."""
        if self._classes and self._place is not None and not self._two_class:
            return self._classes.array.arr.get(self._place, null_on_oob=True)
        return pl.when(self._label).then(self.predicted).otherwise(1 - self.predicted)

    @property
    def _squared_distance(self) -> pl.Expr:
        if self._classes and not self._two_class:
            squares = (self._classes.array * self._classes.array).arr.sum()
            return (squares - self._hit * self._hit) + (1 - self._hit) ** 2
        return self.error**2

    def _bin(self, bins: int) -> pl.Expr:
        """The number, from 0, of the probability's bin among equal, right-closed ones."""
        bins = need_count("bins", bins, 1, MOST_BINS)
        # Dividing two columns rounds as Python does, so that 0.3 meets its edge exactly.
        nearest = (self.predicted * bins).round()
        edge = self._score.narrow(nearest / (nearest * 0 + bins))
        return (nearest - (self.predicted <= edge).cast(pl.Float64)).clip(0, bins - 1)


class Labels(Classified):
    """The inputs of a metric of predicted labels. Its formula is given `counts`."""

    def _read(self) -> None:
        self._read_actual()
        options, actual = self._options, self._columns["actual"]
        cutoff = options.get("cutoff")
        called: pl.Expr | None = None
        if options.get("ignores_predicted"):
            self._labels["predicted"] = actual
        elif cutoff is not None:
            score = self._columns["predicted"]
            score = self._positive_column(self._classes) if self._classes else score
            score.need_numbers("with a cutoff, predicted")
            called = score.number >= score.narrow(getattr(cutoff, "number", cutoff))
        else:
            called = self._read_predicted()

        boolean = all(column.dtype == pl.Boolean for column in self._labels.values())
        open_set = options.get("multiclass") == "direct" or options.get("average") is not None
        self._two_class = not open_set or boolean or (self._positive, cutoff) != (None, None)
        if self._two_class:
            self.actual = self._is_positive("actual")
            self.predicted = self._is_positive("predicted") if called is None else called
        elif (order := options.get("order")) is not None:
            self.actual, self.predicted = (
                labels.position(column, order, "order") for column in self._labels.values()
            )
        elif options.get("weighting") and isinstance(actual.dtype, pl.Enum):
            self._options = {**options, "order": actual.dtype.categories.to_list()}
            self._read()
        else:
            self.actual, self.predicted = map(labels.comparable, self._labels.values())

    def _read_predicted(self) -> pl.Expr | None:
        """Takes `predicted` as labels, or gives it back if it says "is the positive class"."""
        actual, predicted = self._columns["actual"], self._columns["predicted"]
        if self._classes:
            convert = labels.as_text if actual.is_text else labels.as_number
            names = pl.Series([convert(label) for label in self._classes.labels], strict=False)
            likeliest = self._classes.array.arr.arg_max()
            chosen = likeliest.replace_strict(list(range(len(names))), names)
            predicted = Column(predicted.name, "likeliest", names.dtype, chosen)
        predicted.need_labels("predicted")
        named = self._positive is not None and labels.as_number(self._positive) not in (0, 1)
        if named and predicted.dtype == pl.Boolean and actual.dtype != pl.Boolean:
            return predicted.raw
        self._labels["predicted"] = predicted
        if actual.is_text != predicted.is_text:
            role = "actual" if actual.is_text else "predicted"
            self._labels[role] = labels.text_as_numbers(self._labels[role])
        return None

    @cached_property
    def counts(self) -> Counts:
        actual, predicted = self.actual, self.predicted
        if not self._two_class or self._options.get("average") is not None:
            if self._two_class:
                actual, predicted = actual.cast(pl.Int64), predicted.cast(pl.Int64)
            classes = self._add("classes", actual, predicted).struct.field("classes")
            return ClassCounts(classes, self)
        cells = {
            "tp": actual & predicted,
            "fp": ~actual & predicted,
            "fn": actual & ~predicted,
            "tn": ~actual & ~predicted,
        }
        counts = Counts(*map(self._count, cells.values()))
        counts._sum_price = lambda cell, price: self.sum(cells[cell] * price)
        return counts

    def _seen_positive(self) -> pl.Expr:
        if isinstance(self.counts, ClassCounts):
            return self._count(self.actual) > 0
        seen = self.counts.tp + self.counts.fn
        return (seen + self.counts.fp if "predicted" in self._labels else seen) > 0
