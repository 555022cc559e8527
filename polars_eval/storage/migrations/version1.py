"""What the files of format version 1 took for granted. Nothing here may change."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: A file did not say whether a metric was built in. These were, and no user could take the names.
METRICS = _words(
    """
    accuracy adjusted_r2 average_precision balanced_accuracy bias brier calibration_error ccc
    cohen_kappa cost explained_variance f_score false_negative_rate false_positive_rate gini
    huber_loss jaccard ks lift log_loss mae mape mase max_error mcc median_absolute_error mse
    naive_accuracy ndcg npv pinball_loss precision precision_at r2 recall rmse rmsle rmsse
    roc_auc sensitivity smape specificity tweedie_deviance wape youden_j
    """
)
#: In a gate, these were the gate's own. Any other key was an option of its metric, if that had one.
GATE_KEYS = _words(
    """
    allow beats_naive confidence max max_relative_worsening max_worsening metric min min_rows
    must_detect name severity
    """
)
#: The flags of the built-in rules whose statistics a summary stored.
RULES = _words(
    """
    absent_class class_imbalance clipped constant_actuals infinite_values missing_values mixed_sign
    negative_weights no_rows not_binary not_labels not_probabilities one_class out_of_domain
    unknown_positive zero_actuals zero_denominator
    """
)
