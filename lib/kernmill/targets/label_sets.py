"""Any number of labels a row. Each label has a logit and a sigmoid of its own."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from kernmill.core.arrays import Array, offsets
from kernmill.data.labels import Labels
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.label_sets import SetEvaluation
from kernmill.metrics.names import SET_METRICS
from kernmill.targets.base import SigmoidTarget
from kernmill.targets.decision import Decision

if TYPE_CHECKING:
    import pyarrow as pa


class LabelSets(SigmoidTarget):
    task = "multilabel"
    plural = "label sets"
    one_label_a_row = False
    metric_names = SET_METRICS
    usual_metrics = ("average_precision", "log_loss")
    takes_threshold = True

    @classmethod
    def misfits(cls, labels: Labels) -> Array:
        return np.zeros(labels.rows, bool)

    def coded(self, labels: Labels) -> Labels:
        sets, _ = self.vocabulary.indicator(labels)
        return Labels.ragged(tuple(range(len(self.vocabulary))), sets.indices, sets.indptr)

    def predictions(self, logits: Array, class_weights: Array, slope: float = 1.0) -> Predictions:
        return Predictions(logits >= 0, logits, logits, expit(logits))  # label sets take no class weights

    def decided(self, predictions: Predictions, decision: Decision, has_probabilities: bool) -> Predictions:
        chosen = predictions.chosen
        if decision.threshold is not None:
            chosen = self.compared(predictions, has_probabilities) >= self.thresholds(decision)
        if decision.at_least_one:
            is_best = predictions.ranking.argmax(axis=1)[:, None] == np.arange(chosen.shape[1])
            chosen = np.where(chosen.any(axis=1, keepdims=True), chosen, is_best)
        return replace(predictions, chosen=chosen)

    def thresholds(self, decision: Decision) -> Array:
        """Each label's."""
        thresholds = np.full(len(self.vocabulary), decision.threshold, float)
        thresholds[self.vocabulary.places(decision.by_label)] = list(decision.by_label.values())
        return thresholds

    def evaluation(
        self, labels: Labels, weights: Array, predictions: Predictions, calibrated: bool = False
    ) -> Evaluation:
        return SetEvaluation.of(self.vocabulary, labels, weights, predictions, calibrated)

    def predicted(self, predictions: Predictions, classes: Array) -> Array:
        return predictions.chosen.astype(np.int64)

    def prediction_column(self, predictions: Predictions) -> pa.Array:
        return self._lists(np.nonzero(predictions.chosen)[1], offsets(predictions.chosen.sum(axis=1)))

    def label_column(self, labels: Labels) -> pa.Array:
        return self._lists(self.vocabulary.places(labels.names)[labels.codes], labels.pointers)

    def _lists(self, indices: Array, indptr: Array) -> pa.Array:
        from kernmill.data.arrow import list_array

        return list_array(self.vocabulary.arrow().take(indices), indptr)
