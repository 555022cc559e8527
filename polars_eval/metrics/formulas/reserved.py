"""The names that release 0.1.0 took. Never add to them: a user's name wins over any later one."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: A user's metric can have the name of none of these metrics and frame methods.
METRICS = _words(
    """
    accuracy adjusted_r2 average_precision balanced_accuracy bias brier calibration_error ccc
    cohen_kappa cost explained_variance f_score false_negative_rate false_positive_rate gini
    huber_loss jaccard ks lift log_loss mae mape mase max_error mcc median_absolute_error mse
    naive_accuracy ndcg npv pinball_loss precision precision_at r2 recall rmse rmsle rmsse
    roc_auc sensitivity smape specificity tweedie_deviance wape youden_j
    """
)
METHODS = _words(
    """
    baseline best_cutoff calibration_curve check check_split class_report compare
    confusion_matrix cross_validate cutoff_table fold_summary folds gains_curve gate interval
    kfold overfit oversample plot pr_curve report require roc_curve score smote split summarize
    undersample validate
    """
)
#: No formula can have an option of these names.
OPTIONS = _words("actual allow average by cutoff guard missing name positive predicted weight")
#: Keywords of the methods that take metrics. A formula's option of the same name is ambiguous.
KEYWORDS = _words(
    """
    at_least at_most baseline client cluster cutoffs facet files fold horizon id level method
    metric metrics model objective order_by path reference resamples resolution scan seed
    segment spec split task title train weight_kind
    """
)


def is_keyword(method: str, name: str) -> bool:
    """Some were keywords of only a few of the released methods."""
    only = {"method": ("interval", "segments"), "spec": ("report",)}
    return name in KEYWORDS and method in only.get(name, (method,))


#: In a gate, these are the gate's own, and never an option of its metric.
GATE_KEYS = _words(
    """
    allow beats_naive confidence max max_relative_worsening max_worsening metric min min_rows
    must_detect name severity
    """
)
