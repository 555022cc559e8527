"""Names for the types of arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeVar

import polars as pl

from polars_eval.core.columns import ModelColumns

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
IntoColumn: TypeAlias = str | pl.Expr
Columns: TypeAlias = IntoColumn | Sequence[IntoColumn]
Label: TypeAlias = bool | int | float | str
Prediction: TypeAlias = IntoColumn | Mapping[Any, IntoColumn] | ModelColumns
Predictions: TypeAlias = Prediction | Sequence[IntoColumn | ModelColumns]
Average: TypeAlias = Literal["macro", "weighted", "micro", "samples", "hand_till"]
Aggregate: TypeAlias = Literal["mean", "rank", "win_rate", "skill"]
Missing: TypeAlias = Literal["flag", "drop", "unranked", "worst", "reference"]
Guard: TypeAlias = Literal["warn", "raise", "quiet"]
Flags: TypeAlias = str | Sequence[str]
Task: TypeAlias = Literal["classification", "regression"]
WeightKind: TypeAlias = Literal["case", "frequency"]
