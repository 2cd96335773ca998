"""One label a row. Many classes share a softmax, and two have one logit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from scipy.special import expit, log_softmax, softmax

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import ClassEvaluation, Evaluation
from kernmill.metrics.names import CLASS_METRICS, SINGLE_METRICS
from kernmill.targets.base import SigmoidTarget, Target
from kernmill.targets.decision import Decision

if TYPE_CHECKING:
    import pyarrow as pa


class Classes(Target):
    task = "single"
    plural = "classes"
    one_label_a_row = has_classes = True
    metric_names: ClassVar[tuple[str, ...]] = CLASS_METRICS
    usual_metrics: ClassVar[tuple[str, ...]] = ("auc", "log_loss", "accuracy")
    takes_threshold = False

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Target:
        return TwoClasses(vocabulary) if len(vocabulary) == 2 else Classes(vocabulary)

    @property
    def in_words(self) -> str:
        return f"{len(self.vocabulary):,} classes"

    @classmethod
    def misfits(cls, labels: Labels) -> Array:
        return np.diff(labels.pointers) != 1

    def coded(self, labels: Labels) -> Labels:
        return Labels(tuple(range(len(self.vocabulary))), self.vocabulary.classes(labels))

    def is_usable(self, labels: Labels) -> Array:
        return self.vocabulary.classes(labels) >= 0

    def strata(self, coded: Labels) -> Array:
        return coded.codes

    def chances(self, logits: Array) -> Array:
        return softmax(logits, axis=1)

    def logits_of(self, chances: Array) -> Array:
        return np.log(chances)

    def losses(self, logits: Array, truth: Array) -> Array:
        return -(log_softmax(logits, axis=1) * truth).sum(axis=1)

    def predictions(self, logits: Array, class_weights: Array, slope: float = 1.0) -> Predictions:
        return Predictions(logits.argmax(axis=1), logits, logits, self.chances(slope * logits - np.log(class_weights)))

    def evaluation(
        self, labels: Labels, weights: Array, predictions: Predictions, calibrated: bool = False
    ) -> Evaluation:
        return ClassEvaluation.of(self.vocabulary, labels, weights, predictions, calibrated, self.target_index)

    def predicted(self, predictions: Predictions, classes: Array) -> Array:
        return classes[predictions.chosen]

    def prediction_column(self, predictions: Predictions) -> pa.Array:
        return self.vocabulary.arrow().take(predictions.chosen)

    def label_column(self, labels: Labels) -> pa.Array:
        import pyarrow as pa

        if labels.indptr is not None:  # the model did not keep them
            return pa.nulls(labels.rows, self.vocabulary.arrow().type)
        return self.vocabulary.arrow().take(self.vocabulary.classes(labels))


class TwoClasses(SigmoidTarget, Classes):
    """The logit and the score are those of the larger label."""

    metric_names = SINGLE_METRICS
    takes_threshold = True

    @property
    def in_words(self) -> str:
        return "two classes"

    @property
    def label(self) -> Label:
        return self.vocabulary.labels[self.target_index]

    def about(self, stated: Label | float | None) -> Self:
        if stated is None:
            return self
        if (index := self.vocabulary.place_of_stated(stated)) < 0:
            raise InputError(
                f"--target-label {stated} is not among the labels ({self.vocabulary.listed()}). Check its spelling."
            )
        return replace(self, target_index=index)

    @property
    def outputs(self) -> int:
        return 1

    def truth(self, coded: Labels) -> Array:
        return coded.codes[:, None] == 1

    def weight_logits(self, class_weights: Array) -> Array:
        return np.diff(np.log(class_weights))

    def predictions(self, logits: Array, class_weights: Array, slope: float = 1.0) -> Predictions:
        scores = logits[:, 0]
        unweighted = slope * scores - np.log(class_weights[1] / class_weights[0])
        return Predictions((scores >= 0).astype(np.int64), scores, _both_sides(scores), expit(_both_sides(unweighted)))

    def of_interest(self, per_label: Array) -> Array:
        return per_label[:, [self.target_index]]

    def scores_by_label(self, predictions: Predictions) -> Array:
        return _both_sides(predictions.scores)

    def decided(self, predictions: Predictions, decision: Decision, has_probabilities: bool) -> Predictions:
        if decision.threshold is None:
            return predictions
        is_flagged = self.compared(predictions, has_probabilities)[:, 0] >= decision.threshold
        return replace(predictions, chosen=np.where(is_flagged, self.target_index, 1 - self.target_index))

    def score_columns(self, predictions: Predictions, has_probabilities: bool) -> dict[str, Array]:
        columns = {"score": predictions.score_of(self.target_index)}
        if has_probabilities and predictions.probabilities is not None:
            columns["probability"] = predictions.probabilities[:, self.target_index]
        return columns


def _both_sides(scores: Array) -> Array:
    return np.stack([0.0 - scores, scores], axis=1)
