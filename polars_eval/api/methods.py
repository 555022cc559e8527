"""The frame methods that go beyond scoring. They are loaded on first use, and NumPy with them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from polars_eval.analyses import (
    calibration,
    compare,
    curves,
    cutoffs,
    drift,
    gaps,
    interval,
    overfit,
    recalibration,
    sample_size,
)
from polars_eval.analyses import calibration_curve as binned
from polars_eval.analyses import confusion as classes
from polars_eval.analyses import explain_change as change
from polars_eval.analyses import fold_summary as folds
from polars_eval.analyses import weak_segments as segments
from polars_eval.analyses.backtests.backtest import backtest
from polars_eval.api import drafts, gates, report, summary
from polars_eval.api.accessors import FrameEval
from polars_eval.api.surfaces import add_method
from polars_eval.holdouts import balance, cross_validation, leaks, smote, splits
from polars_eval.metrics.formulas.definition import SHARED
from polars_eval.scoring import actuals

_function: Callable[..., Any]
for _function in (
    interval.interval,
    compare.compare,
    sample_size.sample_size,
    folds.fold_summary,
    overfit.overfit,
    segments.weak_segments,
    change.explain_change,
    gaps.gaps,
    summary.summarize,
):
    add_method(FrameEval, _function, tuple(SHARED))
add_method(FrameEval, backtest, ("weight", "missing"))
add_method(FrameEval, report.report, tuple(SHARED))
for _function in (classes.confusion_matrix, classes.class_report):
    add_method(FrameEval, _function, ("weight", "positive", "cutoff", "missing"))
for _function in (
    curves.roc_curve,
    curves.pr_curve,
    curves.gains_curve,
    binned.calibration_curve,
    calibration.calibration,
    recalibration.recalibration,
    cutoffs.cutoff_table,
    cutoffs.best_cutoff,
    drift.drift,
    gates.baseline,
    gates.gate,
    gates.require,
    drafts.draft_gates,
    drafts.rehearse,
    actuals.with_actuals,
    splits.split,
    splits.kfold,
    splits.folds,
    balance.undersample,
    balance.oversample,
    smote.smote,
    leaks.check_split,
    cross_validation.cross_validate,
):
    add_method(FrameEval, _function)
