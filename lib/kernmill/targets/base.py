"""What readers, learners, metrics and writers ask about the label.

Before the labels are known, they pass the class itself around, as `target_type`. `of` then makes the target.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from scipy.special import expit, logit

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.evaluation import Evaluation
from kernmill.targets.decision import Decision
from kernmill.targets.names import MEANINGLESS_OPTIONS

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Target(ABC):
    """Coded labels are those whose codes are positions in the vocabulary."""

    task: ClassVar[str]  # the value of --task
    plural: ClassVar[str]  # for messages
    one_label_a_row: ClassVar[bool]
    has_names: ClassVar[bool] = True  # its labels come from a vocabulary, and are no quantities
    has_classes: ClassVar[bool] = False  # both of those
    metric_names: ClassVar[tuple[str, ...]]  # that --optimize may name
    usual_metrics: ClassVar[tuple[str, ...]]  # the most informative first
    takes_threshold: ClassVar[bool]

    vocabulary: Vocabulary
    target_index: int = 1  # of two classes, the one that scores, precision, recall and thresholds are about

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Target:
        return cls(vocabulary)

    @property
    def in_words(self) -> str:
        """For messages."""
        return self.plural

    @property
    def label(self) -> Label | None:
        """The one label that the results are about, if there is one."""
        return None

    @property
    def gate_metrics(self) -> tuple[str, ...]:
        """By which a pipeline compares two models, as far as both have them."""
        return self.usual_metrics

    def under(self, params: Mapping[str, Any]) -> Self:
        """The target under the loss in these options, or in a model's parameters."""
        return self

    def about(self, stated: Label | float | None) -> Self:
        """The target under this value of --target-label."""
        if stated is None:
            return self
        raise InputError(
            f"--target-label needs two classes, and there are {self.in_words}. Leave it out, "
            f"and see the report's per_label or --require 'recall[{stated}]>=0.9'."
        )

    @classmethod
    def refuse_meaningless(cls, options: Mapping[str, object]) -> None:
        """`options` are by name. One that is None or switched off was not asked for."""
        for name in MEANINGLESS_OPTIONS[cls.task]:
            if options.get(name) is not None and options[name] is not False:
                remedy = "Remove it, or train with --task regression." if cls.has_names else "Remove it."
                raise InputError(f"--{name.replace('_', '-')} has no meaning for {cls.plural}. {remedy}")

    def by_position(self) -> Self:
        """The target of coded labels."""
        return replace(self, vocabulary=Vocabulary(tuple(range(len(self.vocabulary)))))

    # Reading labels

    @classmethod
    @abstractmethod
    def misfits(cls, labels: Labels) -> Array:
        """A mask of the rows that have too few labels, or too many."""

    @abstractmethod
    def coded(self, labels: Labels) -> Labels: ...

    def is_usable(self, labels: Labels) -> Array:
        """A mask of the rows that can be coded."""
        return np.ones(labels.rows, bool)

    def strata(self, coded: Labels) -> Array:
        """For each row, the group that samples and folds keep in proportion."""
        return np.zeros(coded.rows, np.int64)

    # Learning. A model gives each row one logit for each output.

    @property
    def outputs(self) -> int:
        return len(self.vocabulary)

    @property
    def is_softmax(self) -> bool:
        """Whether its outputs' chances add up to 1."""
        return self.one_label_a_row and self.outputs > 1

    def truth(self, coded: Labels) -> Array:
        """rows × outputs, true where the row has the label."""
        return coded.matrix().astype(bool).toarray()

    @abstractmethod
    def chances(self, logits: Array) -> Array:
        """rows × outputs."""

    @abstractmethod
    def logits_of(self, chances: Array) -> Array:
        """The inverse of `chances`."""

    def weight_logits(self, class_weights: Array) -> Array:
        """How far class weights move each logit."""
        return np.log(class_weights)

    @abstractmethod
    def losses(self, logits: Array, truth: Array) -> Array:
        """Each row's negative log-likelihood."""

    @abstractmethod
    def predictions(self, logits: Array, class_weights: Array, slope: float = 1.0) -> Predictions:
        """Class weights have moved the logits, so the probabilities come from slope · logit − log(weight)."""

    def information(self, truth: Array, weights: Array) -> float:
        """About how many nats a row's label tells."""
        mean = np.average(truth, axis=0, weights=weights)
        return float(self.losses(self.logits_of(mean.clip(1e-9, 1 - 1e-9))[None], mean[None])[0])

    # Deciding and measuring

    def check_threshold(self, flag: str) -> None:
        if not self.takes_threshold:
            raise InputError(
                f"{flag} needs two classes or label sets, and there are {self.in_words}. "
                "Leave it out, or train with --positive-label to set one class against the rest."
            )

    def check_error_costs(self) -> None:
        if self.label is None:
            raise InputError(
                f"--error-costs needs two classes, and there are {self.in_words}. Leave it out, or see --class-weight."
            )

    @property
    def names_of_interest(self) -> list[Label]:
        """What the columns of `of_interest` stand for."""
        labels = self.vocabulary.labels
        return [labels[index] for index in self.of_interest(np.arange(len(labels))[None])[0]]

    def of_interest(self, per_label: Array) -> Array:
        """The columns of a rows × labels array that thresholds and explanations are about."""
        return per_label

    def scores_by_label(self, predictions: Predictions) -> Array:
        """rows × labels."""
        return predictions.scores

    def compared(self, predictions: Predictions, has_probabilities: bool) -> Array:
        """What a threshold is compared with: a column for each label of interest."""
        values = predictions.probabilities if has_probabilities else self.scores_by_label(predictions)
        assert values is not None
        return self.of_interest(values).astype(np.float64, copy=False)

    def decided(self, predictions: Predictions, decision: Decision, has_probabilities: bool) -> Predictions:
        return predictions

    @abstractmethod
    def evaluation(
        self, labels: Labels, weights: Array, predictions: Predictions, calibrated: bool = False
    ) -> Evaluation:
        """The probabilities are judged only if they are `calibrated`."""

    # Output

    @abstractmethod
    def predicted(self, predictions: Predictions, classes: Array) -> Array:
        """What `predict` returns in Python. `classes` is the vocabulary, in the caller's type."""

    @abstractmethod
    def prediction_column(self, predictions: Predictions) -> pa.Array: ...

    @abstractmethod
    def label_column(self, labels: Labels) -> pa.Array:
        """The labels of training rows, in the type of the prediction column."""

    def score_columns(self, predictions: Predictions, has_probabilities: bool) -> dict[str, Array]:
        """By name. Each is one value a row, or rows × labels."""
        columns = {"scores": predictions.scores}
        if has_probabilities and predictions.probabilities is not None:
            columns["probabilities"] = predictions.probabilities
        return columns


class SigmoidTarget(Target):
    """Each output is an independent logistic regression."""

    def chances(self, logits: Array) -> Array:
        return expit(logits)

    def logits_of(self, chances: Array) -> Array:
        return logit(chances)

    def losses(self, logits: Array, truth: Array) -> Array:
        return (np.logaddexp(0, logits) - logits * truth).sum(axis=1)
