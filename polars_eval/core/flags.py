"""Every flag that a result can carry. The table in docs/guards.md is made from this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

#: All but advice fail `guard="raise"`, `validate` and a gate. Advice only warns.
Kind: TypeAlias = Literal["null", "null unless allowed", "kept", "advice"]
#: An interval on fewer rows, clusters or units, or on fewer cases of a class, is rough.
FEW_UNITS, FEW_OF_A_CLASS = 30, 20
#: Fewer days are no sample of days.
FEW_DAYS = 5


@dataclass(frozen=True)
class Flag:
    name: str
    kind: Kind
    #: What it means, as a sentence without its full stop.
    cause: str
    fix: str
    #: What follows the column's name in a message. The rules of formulas word their own.
    message: str = ""
    #: Whether it is a fault that all models share, though only some of them reveal it.
    is_shared: bool = False


_FLAGS = (
    Flag(
        "missing_values",
        "null",
        "An input is null or NaN",
        "Fill those values, or pass {missing=drop}.",
    ),
    Flag(
        "infinite_values",
        "null",
        "An input is infinite, other than a score that is only ranked",
        "Look for a division by zero upstream.",
    ),
    Flag("negative_weights", "null", "A weight is below 0", "Use 0 to leave a row out."),
    Flag(
        "no_rows",
        "null",
        "There are no rows, or none with weight",
        "Check the filters and weights upstream.",
        "has no rows to score, or none with any weight",
    ),
    Flag("zero_actuals", "null", "MAPE meets an actual of 0", "Use wape, which allows zeros."),
    Flag(
        "constant_actuals",
        "null",
        "R² or its kin meet actuals that are all the same",
        "Use rmse or mae, or larger groups.",
    ),
    Flag(
        "out_of_domain",
        "null",
        "The formula cannot take a value, or overflows; or a weight is over 1e295, or all are "
        "under 1e-295",
        "Rescale the values, or filter those rows out.",
    ),
    Flag(
        "not_probabilities",
        "null",
        "A probability is outside 0 to 1, or those of a row are further from summing to 1 than "
        "0.001, and than their rounding to 2, 3 or 4 decimals explains",
        "Turn scores into probabilities, or use a metric that only ranks.",
    ),
    Flag("not_labels", "null", "Fractions stand where labels are due", "Give a cutoff."),
    Flag("not_binary", "null", "Labels go beyond 0 and 1", "Give positive, or average."),
    Flag(
        "mismatched_labels",
        "null",
        "A predicted label is among the actuals only in another case or spacing",
        "Spell them alike. If they are two classes, give both columns one Enum.",
    ),
    Flag("unknown_positive", "null", "The positive class is not among the labels", "Check it."),
    Flag("one_class", "null", "A ranking metric meets only one class", "Use larger groups."),
    Flag(
        "no_events", "null", "No event is known to come before another row's", "Use larger groups."
    ),
    Flag(
        "past_follow_up",
        "null",
        "The time `at` is past the last that was seen, or so late that one row would stand for "
        "over 5% of them",
        "Choose an earlier time.",
    ),
    Flag(
        "zero_denominator",
        "null",
        "A figure would divide by zero, as for a class that is never predicted",
        "Use larger groups, or a metric without that divisor.",
    ),
    Flag(
        "no_fit",
        "null",
        "No line fits: the predictions are constant, or the classes do not overlap",
        "Use larger groups.",
    ),
    Flag("unreachable", "null", "No cutoff meets the limits", "Loosen one of them."),
    Flag(
        "undefined_fold",
        "null",
        "The metric has no value on one of the folds",
        "Use fewer folds, or stratify them.",
    ),
    Flag(
        "no_reference",
        "null",
        "The reference group is absent or has no value, so nothing is compared with it",
        "Name another reference.",
    ),
    Flag(
        "unjudged",
        "null",
        "Every actual of a ranked list is null",
        "Fill them with 0, if nothing in it is relevant.",
    ),
    Flag(
        "label_codes",
        "null unless allowed",
        "Each column often has a label that the other lacks, as 0 and 1 against 1 and 2; or the "
        "actuals spell a class in two ways",
        "Code both columns alike.",
    ),
    Flag(
        "scores_as_labels",
        "null unless allowed",
        "Predictions with over six values meet two classes, and no cutoff",
        "Give a cutoff.",
    ),
    Flag(
        "misread_scores",
        "null unless allowed",
        "Predictions are ranks with the best lowest; or a column named as a confidence is never "
        "under 0.5",
        "Give scores that are higher for the positive class.",
    ),
    Flag(
        "cutoff_scale",
        "null unless allowed",
        "A cutoff below 1 meets percentages, or one above 2 meets probabilities. Unless 95% of 30 "
        "rows or more fall on one side, it is advice",
        "Put both on one scale.",
    ),
    Flag(
        "reversed_risks",
        "null unless allowed",
        "Risks are far higher for those who last longer, or probabilities fall with time",
        "Give minus a predicted time, or 1 minus the probability of surviving.",
    ),
    Flag(
        "dependent_censoring",
        "null unless allowed",
        "Of the riskier half of the rows and the safer, one is clearly over 1.5 times as likely to "
        "be followed until `at`",
        "Choose an earlier time, or group by cohort.",
        is_shared=True,
    ),
    Flag(
        "pooled_lists",
        "null unless allowed",
        "A metric of ranked lists would rank several clusters or queries as one list",
        "For the mean over the lists, give their column as per.",
    ),
    Flag(
        "pooled_quantiles",
        "null unless allowed",
        'A column "quantile_level" or "output_type_id" varies within a group, and the call does '
        "not read it",
        "Name it as the level of the quantiles.",
    ),
    Flag(
        "pooled_models",
        "null unless allowed",
        'A column "model" varies within a group, and the call does not read it. Unless the models '
        "have the same cases, it is advice",
        "Add it to by.",
    ),
    Flag(
        "shared_scale",
        "null unless allowed",
        "One scale serves both mase and rmsse",
        "Give each its own.",
    ),
    Flag(
        "history_differs",
        "null unless allowed",
        "A backtest's actuals are over a fifth away from those of its history, in most of its "
        "first 1,000 rows that both have. That concerns scaled metrics and the naive rule",
        "Check that history is in the same units, and is not logged or scaled. If it is meant, "
        "pass {allow=history_differs}.",
        "is far from history's own, for most of the series and times that both have",
    ),
    Flag(
        "absent_class",
        "kept",
        "An average leaves out a class whose term is undefined, as one that is never predicted",
        "Look at each class, with class_report.",
    ),
    Flag(
        "few_origins",
        "kept",
        "A backtest has too few times or series to measure shared shocks by, so it has no verdict",
        "Add origins or steps ahead. Over several series, tied_on_these_dates says which model did "
        "better this once.",
        "has too few times among {units} to tell a better model from a lucky stretch",
    ),
    Flag(
        "mixed_sign",
        "kept",
        "MAPE meets both signs, among the actuals or the predictions",
        "Prefer mae.",
    ),
    Flag(
        "class_imbalance",
        "kept",
        "Accuracy meets a class of over 90%",
        "Prefer balanced_accuracy or mcc.",
    ),
    Flag(
        "clipped",
        "kept",
        "Log loss meets a probability that is certain and wrong",
        "Keep probabilities away from 0 and 1, or use brier.",
    ),
    Flag(
        "crossed_quantiles",
        "kept",
        "A quantile is below that of a lower level. An interval whose own ends cross is null",
        "Sort each row's quantiles.",
    ),
    Flag(
        "repeated_items",
        "kept",
        "A list has an item twice; only the first counts",
        "Drop the repeats.",
    ),
    Flag(
        "small_sample",
        "kept",
        "There are too few cases, or too few of one class, to trust the interval or the test",
        f"An interval needs {FEW_UNITS} rows, clusters or units, {FEW_OF_A_CLASS} cases of each "
        "class (more, where weights are uneven), and some errors: take this one as rough, or use "
        "larger groups.",
        "has too little to measure the noise by in {rows}",
    ),
    Flag(
        "heavy_tails",
        "advice",
        "A few large errors decide the value, so its interval is wide and its tests are weak",
        "Check that those rows are right, and score more rows if you can; another metric would "
        "ask another question.",
        "has a few errors among {rows} that decide the value",
    ),
    Flag(
        "undefined_units",
        "kept",
        "A mean over units leaves out those on which the metric is undefined",
        "They are flat series, or have one class or nothing relevant: by in place of per lists "
        "them. If that is expected, pass {allow=undefined_units}.",
        "has {units} on which the metric is undefined, so the mean leaves them out",
    ),
    Flag(
        "dropped_cases",
        "kept",
        "A comparison that drops missing values left out cases that only some models lack",
        "A model that fails on hard cases looks better for it: check which cases they are.",
        "lacks a value for some model in {cases}, so those are left out for every model",
    ),
    Flag(
        "dropped_forecasts",
        "kept",
        "A backtest that drops missing values left out rows that some model lacks",
        "A model that fails on hard cases looks better for it: check which rows they are.",
        "lacks a forecast in {rows}, so those are left out for every model",
    ),
    Flag(
        "time_gaps",
        "kept",
        "A backtest's history or forecasts skip a step",
        "Only values that lie a whole season apart are compared. If a missing time means 0, fill "
        "it in; if the step is wrong, number the times.",
        "has gaps up to the origin, or between the forecasts, in {units}",
    ),
    Flag(
        "undefined_naive",
        "kept",
        "History lacks the last season before some origins of a backtest",
        "naive, skill and beats_naive are of the others alone. Give history up to each origin.",
        "has {units} for which history lacks the last season",
    ),
    Flag(
        "found_unit",
        "advice",
        "No unit was named, and rows that share a day or an id err together, so that is the unit",
        "Intervals and tests allow for that. To choose the unit yourself, pass {cluster=...}; if "
        "the rows are independent, pass {cluster=False}.",
        "ties together rows that err alike, so it is taken as what was sampled",
    ),
    Flag(
        "repeated_ids",
        "advice",
        "The unit that was found is the column id, which should name one case",
        "Intervals and tests count each id once. Look for a join that doubled the rows.",
        "repeats, in rows that err alike, so it is taken as what was sampled",
    ),
    Flag(
        "single_rows",
        "advice",
        "Each series and origin of a backtest has one forecast, and the metric is no plain mean",
        "Large series weigh more in it. For a mean over series, use mase or mae.",
        "has one forecast in each of {units}, so the metric is that of their rows together",
    ),
    Flag(
        "unpredicted",
        "advice",
        "A table of actuals has rows that no prediction has the key of",
        "If each is owed a prediction, pass {complete=True}.",
        "has {rows} in actuals that nothing predicted, and they are left out",
    ),
    Flag(
        "few_days",
        "advice",
        f"No unit was named, and the rows are of under {FEW_DAYS} days",
        f"To learn how other days may differ, score {FEW_DAYS} days or more. If these are all that "
        "matter, pass {cluster=False}.",
        f"has under {FEW_DAYS} days, so intervals and tests describe those days only",
    ),
    Flag(
        "no_interval",
        "advice",
        "One row decides a largest or least value, so no interval or test is valid",
        "No interval or test is valid for a largest or least value. Give per to average the "
        "extremes of many units, or bound a quantile of the errors with a metric of your own.",
        "gives a value that one of {rows} decides, and that grows with their number",
    ),
    Flag(
        "id_feature",
        "advice",
        "A feature has a value of its own in most rows, and was skipped",
        "Leave it out of features.",
        "has a value of its own in most of {rows}, as an id does, and was skipped",
    ),
    Flag(
        "unused_cutoff",
        "advice",
        "A comparison has a cutoff and no metric, and so ranks the scores themselves",
        "To compare the decisions at that cutoff, name a metric such as cost or balanced_accuracy.",
        "is judged by how it ranks the cases, in which the cutoff plays no part",
    ),
    Flag(
        "crowded_bin",
        "advice",
        "Over three quarters of 100 or more rows fall in one of the bins that were asked for",
        "Leave bins and binning out, or give finer edges.",
    ),
    Flag(
        "fractional_weights",
        "advice",
        "An item of a ranked list weighs no whole number, and so takes part of a place",
        "To weight whole lists, use per_weight.",
    ),
    Flag(
        "whole_list",
        "advice",
        "A top of 1.0 is a share, and so takes every row",
        "For the first row alone, write 1.",
    ),
    Flag(
        "binary_actuals",
        "advice",
        "Float actuals of 0 and 1 got the default metrics of amounts",
        "Name the task.",
    ),
    Flag(
        "below_chance",
        "advice",
        "AUC is under 0.4, by more than noise",
        "Check that the score is that of the positive class.",
    ),
)
FLAGS = {flag.name: flag for flag in _FLAGS}
SLIPS = frozenset(flag.name for flag in _FLAGS if flag.kind == "null unless allowed")
