"""The metrics of one label a row."""

from __future__ import annotations

from typing import Self

import numpy as np
from scipy.special import entr

from kernmill.core.arrays import Array, owners
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import TINY, LabelEvaluation, Metrics, counted, ratio, unknown_labels
from kernmill.metrics.histogram import ScoreHistogram
from kernmill.metrics.reliability import Reliability

_CONFUSION_UP_TO = 200


class ClassEvaluation(LabelEvaluation):
    has_thresholds = False

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        labels: Labels,
        weights: Array,
        predictions: Predictions,
        calibrated: bool,
        place: int = 1,
    ) -> Self:
        size, chosen = len(vocabulary), predictions.chosen
        truth, unknown = vocabulary.indicator(labels)
        rows, classes = owners(truth.indptr), truth.indices  # of the rows whose label the model knows
        is_right, known = chosen[rows] == classes, weights[rows]
        result = cls(
            vocabulary=vocabulary,
            rows=weights.sum().item(),
            exact=known[is_right].sum().item(),
            hits=counted(classes[is_right], known[is_right], size),
            predicted=counted(chosen, weights, size),
            actual=counted(classes, known, size),
            unknown=(weights @ unknown).item(),
            unknown_labels=unknown_labels(vocabulary, labels) if unknown.any() else set(),
            place=place,
        )
        if calibrated and predictions.probabilities is not None:
            result.reliability = Reliability.of_classes(predictions.probabilities[rows], classes, known, place)
        if size <= _CONFUSION_UP_TO:
            result.confusion = counted(classes * size + chosen[rows], known, size**2).reshape(size, size)
        result._count_scores(predictions, rows, classes, known)
        return result

    def _count_scores(self, predictions: Predictions, rows: Array, classes: Array, weights: Array) -> None:
        """Many classes have no one score to rank the rows by."""

    def constant_predictions(self, rows: int) -> Predictions:
        shares = np.tile(self.actual / max(self.actual.sum(), TINY), (rows, 1))
        return Predictions(shares.argmax(axis=1), np.zeros(rows) if shares.shape[1] == 2 else shares, shares, shares)

    def in_words(self) -> str:
        ours, baseline = self.metrics()["accuracy"] or 0, self.baseline()["accuracy"] or 0
        return (
            f"The model is right on {ours:.1%} of {self.rows:,} rows. "
            f"Always answering {self.commonest_label!r}, the commonest label, would be right on {baseline:.1%}."
        )

    def _of_counts(self) -> Metrics:
        recalls = self.hits / np.maximum(self.actual, TINY)
        true_classes = int(np.count_nonzero(self.actual)) + len(self.unknown_labels)
        occurring = int(np.count_nonzero(self.predicted + self.actual)) + len(self.unknown_labels)
        return {
            "accuracy": ratio(self.exact, self.rows),
            **self._of_target(),
            "macro_f1": ratio(self.f1_by_label.sum(), occurring),
            "balanced_accuracy": ratio(recalls.sum(), true_classes),
        }

    def _of_target(self) -> Metrics:
        return {}

    def _constant_metrics(self, shares: Array) -> Metrics:
        return self._of_counts()

    def _constant_losses(self, shares: Array) -> Metrics:
        return {"brier": float(1 - shares @ shares), "log_loss": float(entr(shares).sum())}


class TwoClassEvaluation(ClassEvaluation):
    has_thresholds = True

    @property
    def target_label(self) -> Label:
        return self.vocabulary.labels[self.place]

    def _count_scores(self, predictions: Predictions, rows: Array, classes: Array, weights: Array) -> None:
        if len(rows):
            self.histogram = ScoreHistogram.of(predictions.score_of(self.place)[rows], classes == self.place, weights)

    def _of_target(self) -> Metrics:
        histogram = self.histogram
        auc, pr_auc = (histogram.auc(), histogram.pr_auc()) if histogram else (None, None)
        return {"auc": auc, **self.of_label(self.place), "pr_auc": pr_auc, **self._cost()}

    def _cost(self) -> Metrics:
        """The mean over the rows."""
        if self.error_costs is None:
            return {}
        errors = np.array([self.actual[self.place], self.predicted[self.place]]) - self.hits[self.place]
        return {"cost": ratio(errors @ self.error_costs, self.rows)}

    def _constant_metrics(self, shares: Array) -> Metrics:
        return self._of_counts() | {"auc": 0.5 if shares.all() else None, "pr_auc": float(shares[self.place]) or None}

    def _constant_losses(self, shares: Array) -> Metrics:
        """The Brier score of two classes counts only one of them."""
        return super()._constant_losses(shares) | {"brier": float(1 - shares @ shares) / 2}
