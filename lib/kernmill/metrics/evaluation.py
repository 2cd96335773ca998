"""Metrics as sums that merge across blocks. A metric that is undefined on the data is None."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.histogram import ScoreHistogram
from kernmill.metrics.reliability import Reliability

Metrics = dict[str, float | None]
TINY = 1e-300  # in place of a count of 0 that divides another


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def counted(places: Array, weights: Array, size: int) -> Array:
    """The weight at each place. Whole weights give whole counts."""
    return np.bincount(places, weights, size).astype(weights.dtype)


def unknown_labels(vocabulary: Vocabulary, labels: Labels) -> set[Label | float]:
    used = labels.used_names()
    return {vocabulary.read(name) for name, place in zip(used, vocabulary.places(used), strict=True) if place < 0}


@dataclass
class Evaluation(ABC):
    """The counts that every kind of label has. `Target.evaluation` makes one.

    A row counts by its weight. The weights of all the rows have the mean 1, so that the counts stay counts of rows.
    """

    has_thresholds: ClassVar[bool]  # whether precision and recall can be traded for each other

    vocabulary: Vocabulary
    rows: float
    exact: float  # rows whose whole prediction is right
    hits: Array  # by label, as are the next two
    predicted: Array
    actual: Array
    unknown: float  # occurrences of labels that the model lacks
    unknown_labels: set[Label | float]
    place: int = 1  # of two classes, the one that precision, recall and the curves are about
    histogram: ScoreHistogram | None = None
    confusion: Array | None = None  # actual × predicted
    reliability: Reliability | None = None
    error_costs: tuple[float, float] | None = None  # of a miss and of a false alarm

    def merge(self, other: Self) -> Self:
        self.rows += other.rows
        self.exact += other.exact
        self.hits = self.hits + other.hits
        self.predicted = self.predicted + other.predicted
        self.actual = self.actual + other.actual
        self.unknown += other.unknown
        self.unknown_labels |= other.unknown_labels
        if self.confusion is not None and other.confusion is not None:
            self.confusion = self.confusion + other.confusion
        if self.reliability is not None:
            self.reliability = other.reliability and self.reliability.merge(other.reliability)
        if other.histogram is not None:
            self.histogram = other.histogram if self.histogram is None else self.histogram.merge(other.histogram)
        return self

    @property
    def target_label(self) -> Label | None:
        return None

    @property
    @abstractmethod
    def baseline_name(self) -> str: ...

    @property
    def f1_by_label(self) -> Array:
        return 2 * self.hits / np.maximum(self.predicted + self.actual, TINY)

    @abstractmethod
    def metrics(self) -> Metrics: ...

    @abstractmethod
    def baseline(self) -> Metrics:
        """Of one answer for all the rows."""

    def of_label(self, place: int) -> Metrics:
        hits, predicted, actual = self.hits[place], self.predicted[place], self.actual[place]
        f1 = ratio(2 * hits, predicted + actual)
        return {"precision": ratio(hits, predicted), "recall": ratio(hits, actual), "f1": f1}

    def per_label(self) -> dict[Label, Metrics]:
        return {
            label: {
                "support": round(self.actual[place]),
                "predicted": round(self.predicted[place]),
                **self.of_label(place),
            }
            for place, label in enumerate(self.vocabulary.labels)
        }

    def row_counts(self) -> dict[str, Any]:
        """For the report."""
        return {"evaluated_rows": self.rows}

    @abstractmethod
    def constant_predictions(self, rows: int) -> Predictions:
        """One answer for so many rows: the best one for the rows that were evaluated."""

    @abstractmethod
    def in_words(self) -> str:
        """The main result beside the baseline's."""


class LabelEvaluation(Evaluation):
    """Of classes or label sets, whose metrics follow from the counts."""

    @property
    def commonest_label(self) -> Label:
        return self.vocabulary.labels[int(self.actual.argmax())]

    @property
    def baseline_name(self) -> str:
        return f"Always {self.commonest_label!r}"

    def metrics(self) -> Metrics:
        metrics = self._of_counts()
        if sums := self.reliability:
            metrics |= {"brier": ratio(sums.brier, sums.rows), "log_loss": ratio(sums.log_loss, sums.rows)}
        return metrics

    def baseline(self) -> Metrics:
        """Of always predicting the commonest label. As its probabilities it gives each label's share of the rows."""
        is_commonest = np.arange(len(self.actual)) == self.actual.argmax()
        hits, shares = self.actual * is_commonest, self.actual / self.rows
        constant = replace(self, exact=hits.sum(), hits=hits, predicted=self.rows * is_commonest)
        losses = self._constant_losses(shares) if self.reliability else {}
        return constant._constant_metrics(shares) | losses

    @abstractmethod
    def _of_counts(self) -> Metrics:
        """Those that need no probabilities."""

    @abstractmethod
    def _constant_metrics(self, shares: Array) -> Metrics:
        """`_of_counts`, where the counts are those of one answer for all the rows."""

    @abstractmethod
    def _constant_losses(self, shares: Array) -> Metrics: ...
