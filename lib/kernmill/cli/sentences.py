"""Results in plain sentences, which the console and the HTML report share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernmill.metrics.names import in_figures, spoken

if TYPE_CHECKING:
    from kernmill.learner.parts import Json
    from kernmill.metrics.evaluation import Evaluation

METHOD_NAMES = {
    "svm": "A support vector machine",
    "kmdr": "The mean of many small support vector machines",
    "ss-kmdr": "The mean of support vector machines on chosen rows",
    "cells": "One support vector machine for each part of the data",
    "logistic": "Kernel logistic regression",
    "gp": "A Gaussian process with a learned kernel",
    "sml": "Sums of similarities to the training rows",
    "sml-ridge": "Sums of similarities, with learned weights",
}
MEANINGS = {
    "accuracy": "The share of rows that are predicted right",
    "auc": "How often a row of a class outscores a row of the other",
    "precision": "The share of flagged rows that are in the class",
    "recall": "The share of the class that is flagged",
    "f1": "A mean of precision and recall",
    "pr_auc": "The mean precision over all thresholds",
    "macro_f1": "The mean of the labels' F1",
    "balanced_accuracy": "The mean of the classes' recall",
    "brier": "The squared error of the probabilities; lower is better",
    "log_loss": "It punishes sure mistakes; lower is better",
    "cost": "The mean cost of a row's errors; lower is better",
    "hamming_loss": "The share of wrong answers over all labels; lower is better",
    "one_error": "How often the first label is wrong; lower is better",
    "coverage": "How far down the ranking the last true label is; lower is better",
    "ranking_loss": "How often a false label outranks a true one; lower is better",
    "average_precision": "How well the true labels lead the ranking",
    "precision_at_1": "How often the first label is true",
    "precision_at_3": "The share of the first three labels that are true",
    "precision_at_5": "The share of the first five labels that are true",
    "micro_precision": "The share of predicted labels that are true",
    "micro_recall": "The share of true labels that are predicted",
    "micro_f1": "A mean of micro precision and recall",
    "subset_accuracy": "The share of rows whose whole set is right",
    "rmse": "The root of the mean squared error, in the label's units; lower is better",
    "mae": "The mean size of an error, in the label's units; lower is better",
    "r2": "The share of the label's variance that is explained",
    "interval_coverage": "The share of true values that lie within their interval",
}


def rule_in_words(report: Json) -> str | None:
    """None under the method's own rule."""
    threshold, measure = report.get("threshold"), report.get("threshold_on")
    if threshold is None or measure is None:
        return None
    if isinstance(threshold, dict):
        low, high = min(threshold.values()), max(threshold.values())
        return f"A label is predicted where its {measure} reaches its own threshold, from {low:.4g} to {high:.4g}."
    subject = "A label" if report["target_label"] is None else f"The class {report['target_label']!r}"
    aside = " A score is no probability; --probability gives those." if measure == "score" else ""
    return f"{subject} is predicted where its {measure} is at least {threshold:.4g}.{aside}"


def aim_in_words(report: Json, evaluation: Evaluation) -> str | None:
    """The figures that the model was aimed at, where that was not its accuracy."""
    metrics, params = evaluation.metrics(), report["params"]
    aim = "cost" if "cost" in metrics else params.get("optimize")
    names = [aim] if aim in metrics and aim != "accuracy" else []
    if evaluation.target_label is not None and (report.get("threshold") is not None or params.get("class_weight")):
        names += ["precision", "recall"] if aim != "accuracy" else []
    if not names:
        return None
    figures = " and ".join(f"{spoken(name)} {in_figures(metrics[name])}" for name in dict.fromkeys(names))
    subject = "" if evaluation.target_label is None else f" for the class {evaluation.target_label!r}"
    return f"The model has {figures}{subject}, on {evaluation.rows:,} rows."


def target_in_words(evaluation: Evaluation) -> str:
    """For two classes."""
    hits, actual, predicted = (
        round(counts[evaluation.place]) for counts in (evaluation.hits, evaluation.actual, evaluation.predicted)
    )
    others = evaluation.rows - actual
    name = evaluation.vocabulary.spoken(evaluation.place)
    return (
        f"Precision, recall, f1 and pr_auc are those of the class {name}. The model found "
        f"{hits:,} of its {actual:,} rows, and took {predicted - hits:,} of the other {others:,} for it."
    )


def importance_in_words(report: Json) -> str:
    rows = f"on average over {report['explained_rows']:,} rows"
    if not report["labels"]:
        return f"How far each column moves the prediction, in the label's units, {rows}."
    measure = "probability" if report["params"].get("probability") else "score"
    if report["params"].get("method") == "sml" and measure == "score":
        measure = "share of the similarity"
    subject = (
        f"each label's {measure}, added up"
        if report["target_label"] is None
        else f"the {measure} of {report['target_label']!r}"
    )
    return f"How far each column moves {subject}, {rows}."
