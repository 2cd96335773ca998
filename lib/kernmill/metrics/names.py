"""The names of the metrics, and how they are written. `kernmill --help` imports this, so it imports no NumPy."""

TINY = 1e-300  # in place of a count of 0 that divides another

PROBABILITY_METRICS = ("brier", "log_loss")
LABEL_METRICS = ("precision", "recall", "f1")  # each label has its own
TARGET_METRICS = (*LABEL_METRICS, "pr_auc")  # with two classes, these are about one of them
CLASS_METRICS = ("accuracy", "macro_f1", "balanced_accuracy")  # for any number of classes
SINGLE_METRICS = ("accuracy", "auc", *TARGET_METRICS, "macro_f1", "balanced_accuracy", *PROBABILITY_METRICS)
RANKING_METRICS = (
    "one_error",
    "coverage",
    "ranking_loss",
    "average_precision",
    "precision_at_1",
    "precision_at_3",
    "precision_at_5",
)
SET_METRICS = (
    "hamming_loss",
    *RANKING_METRICS,
    "micro_precision",
    "micro_recall",
    "micro_f1",
    "macro_f1",
    "subset_accuracy",
)
NUMBER_ERRORS = ("rmse", "mae", "deviance", "pinball")  # their size depends on the label's unit
NUMBER_METRICS = (*NUMBER_ERRORS, "r2", "interval_coverage")
LOWER_IS_BETTER = (
    "hamming_loss",
    "one_error",
    "coverage",
    "ranking_loss",
    *PROBABILITY_METRICS,
    "cost",
    *NUMBER_ERRORS,
)
METRICS = tuple(dict.fromkeys((*SINGLE_METRICS, "cost", *SET_METRICS, *NUMBER_METRICS)))

# A threshold is tuned for these. Precision or recall alone would drive it to an extreme.
THRESHOLD_METRICS = (*CLASS_METRICS, "f1", "micro_f1", "hamming_loss", "subset_accuracy")

_SPOKEN = {"auc": "AUC", "f1": "F1", "macro_f1": "macro-F1", "pr_auc": "PR-AUC", "brier": "Brier score"}
_SPOKEN |= {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "pinball": "pinball loss"}


def spoken(metric: str) -> str:
    return _SPOKEN.get(metric, metric.replace("_", " "))


def in_figures(value: float | None) -> str:
    """Four decimals, or four digits of a value that those would not show."""
    if value is None:
        return "undefined"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e12 else f"{value:.4g}"
