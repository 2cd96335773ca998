"""Metrics as sums that merge across blocks, and those of classes. A metric that is undefined on the data is None."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import entr

from kernmill.core.arrays import Array, owners
from kernmill.data.labels import Label, Labels, Vocabulary
from kernmill.data.predictions import Predictions
from kernmill.metrics.histogram import Reliability, ScoreHistogram
from kernmill.metrics.names import TINY

Metrics = dict[str, float | None]
_CONFUSION_UP_TO = 200  # classes
_NO_COUNTS = partial(np.empty, 0, np.int64)


def ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


def counted(indices: Array, weights: Array, size: int) -> Array:
    """The weight at each index. Whole weights give whole counts."""
    return np.bincount(indices, weights, size).astype(weights.dtype)


def unknown_labels(vocabulary: Vocabulary, labels: Labels) -> set[Label | float]:
    used = labels.used_names()
    return {vocabulary.read(name) for name, index in zip(used, vocabulary.places(used), strict=True) if index < 0}


@dataclass(frozen=True, kw_only=True)
class Evaluation(ABC):
    """`Target.evaluation` makes one. Numbers have no labels to count, so their counts are empty.

    A row counts by its weight. The weights of all the rows have the mean 1, so that the counts stay counts of rows.
    """

    vocabulary: Vocabulary
    target_index: int = 1  # of two classes, the one that precision, recall and the curves are about
    error_costs: tuple[float, float] | None = None  # of a miss and of a false alarm

    # The fields from here on, and those of the subclasses, are totals over the rows.
    rows: float
    exact: float = 0  # rows whose whole prediction is right
    hits: Array = field(default_factory=_NO_COUNTS)  # by label, as are the next two
    predicted: Array = field(default_factory=_NO_COUNTS)
    actual: Array = field(default_factory=_NO_COUNTS)
    unknown: float = 0  # occurrences of labels that the model lacks
    unknown_labels: set[Label | float] = field(default_factory=set)
    confusion: Array | None = None  # actual × predicted
    histogram: ScoreHistogram | None = None
    reliability: Reliability | None = None

    def merge(self, other: Self) -> Self:
        """Neither is changed."""
        totals = vars(self).keys() - {"vocabulary", "target_index", "error_costs", "criterion"}
        return replace(self, **{name: _merged(getattr(self, name), getattr(other, name)) for name in totals})

    @abstractmethod
    def metrics(self) -> Metrics: ...

    @abstractmethod
    def baseline(self) -> Metrics:
        """Of always predicting the commonest label, with the labels' shares as probabilities; or the mean."""

    @abstractmethod
    def constant_predictions(self, rows: int, exposures: Array | None) -> Predictions:
        """One answer for so many rows: the best one for the rows that were evaluated."""

    @abstractmethod
    def in_words(self) -> str:
        """The main result beside the baseline's."""

    @property
    def target_label(self) -> Label | None:
        return None

    @property
    def commonest_label(self) -> Label:
        return self.vocabulary.labels[int(self.actual.argmax())]

    @property
    def baseline_name(self) -> str:
        return f"Always {self.commonest_label!r}" if len(self.actual) else "Always the mean"

    @property
    def f1_by_label(self) -> Array:
        return 2 * self.hits / np.maximum(self.predicted + self.actual, TINY)

    def of_label(self, index: int) -> Metrics:
        hits, predicted, actual = self.hits[index], self.predicted[index], self.actual[index]
        f1 = ratio(2 * hits, predicted + actual)
        return {"precision": ratio(hits, predicted), "recall": ratio(hits, actual), "f1": f1}

    def per_label(self) -> dict[Label, Metrics]:
        counts = zip(self.vocabulary.labels, self.actual, self.predicted, strict=True)
        return {
            label: {"support": round(actual), "predicted": round(predicted), **self.of_label(index)}
            for index, (label, actual, predicted) in enumerate(counts)
        }

    def row_counts(self) -> dict[str, Any]:
        """For the report."""
        return {"evaluated_rows": self.rows}

    def _losses(self) -> Metrics:
        sums = self.reliability
        return {"brier": ratio(sums.brier, sums.rows), "log_loss": ratio(sums.log_loss, sums.rows)} if sums else {}

    def _always_commonest(self) -> Self:
        is_commonest = np.arange(len(self.actual)) == self.actual.argmax()
        hits = self.actual * is_commonest
        return replace(self, exact=hits.sum(), hits=hits, predicted=self.rows * is_commonest)


def _merged(left: Any, right: Any) -> Any:
    """A total that one side lacks is undefined. Only a histogram is None because it has no rows."""
    if left is None or right is None:
        return next((side for side in (left, right) if isinstance(side, ScoreHistogram)), None)
    if isinstance(left, set):
        return left | right
    return left.merge(right) if hasattr(left, "merge") else left + right


class ClassEvaluation(Evaluation):
    """One label a row. Two classes also have a score that ranks the rows, and the metrics of the target."""

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        labels: Labels,
        weights: Array,
        predictions: Predictions,
        calibrated: bool,
        target_index: int,
    ) -> Self:
        size, chosen = len(vocabulary), predictions.chosen
        truth, unknown = vocabulary.indicator(labels)
        rows, classes = owners(truth.indptr), truth.indices  # of the rows whose label the model knows
        is_right, known = chosen[rows] == classes, weights[rows]
        confusion = histogram = reliability = None
        if size <= _CONFUSION_UP_TO:
            confusion = counted(classes * size + chosen[rows], known, size**2).reshape(size, size)
        if size == 2 and len(rows):
            histogram = ScoreHistogram.of(predictions.score_of(target_index)[rows], classes == target_index, known)
        if calibrated and predictions.probabilities is not None:
            reliability = Reliability.of_classes(predictions.probabilities[rows], classes, known, target_index)
        return cls(
            vocabulary=vocabulary,
            target_index=target_index,
            rows=weights.sum().item(),
            exact=known[is_right].sum().item(),
            hits=counted(classes[is_right], known[is_right], size),
            predicted=counted(chosen, weights, size),
            actual=counted(classes, known, size),
            unknown=(weights @ unknown).item(),
            unknown_labels=unknown_labels(vocabulary, labels) if unknown.any() else set(),
            confusion=confusion,
            histogram=histogram,
            reliability=reliability,
        )

    @property
    def target_label(self) -> Label | None:
        return self.vocabulary.labels[self.target_index] if len(self.vocabulary) == 2 else None

    def metrics(self) -> Metrics:
        recalls = self.hits / np.maximum(self.actual, TINY)
        true_classes = int(np.count_nonzero(self.actual)) + len(self.unknown_labels)
        occurring = int(np.count_nonzero(self.predicted + self.actual)) + len(self.unknown_labels)
        return {
            "accuracy": ratio(self.exact, self.rows),
            **(self._of_target() if len(self.vocabulary) == 2 else {}),
            "macro_f1": ratio(self.f1_by_label.sum(), occurring),
            "balanced_accuracy": ratio(recalls.sum(), true_classes),
            **self._losses(),
        }

    def _of_target(self) -> Metrics:
        index, histogram = self.target_index, self.histogram
        auc, pr_auc = (histogram.auc(), histogram.pr_auc()) if histogram else (None, None)
        metrics = {"auc": auc, **self.of_label(index), "pr_auc": pr_auc}
        if self.error_costs is not None:
            errors = np.array([self.actual[index], self.predicted[index]]) - self.hits[index]
            metrics["cost"] = ratio(errors @ self.error_costs, self.rows)
        return metrics

    def baseline(self) -> Metrics:
        metrics, shares = self._always_commonest().metrics(), self.actual / self.rows
        if len(shares) == 2:
            metrics |= {"auc": 0.5 if shares.all() else None, "pr_auc": float(shares[self.target_index]) or None}
        if self.reliability:  # the Brier score of two classes counts only one of them
            brier = (1 - shares @ shares) / (2 if len(shares) == 2 else 1)
            metrics |= {"brier": float(brier), "log_loss": float(entr(shares).sum())}
        return metrics

    def constant_predictions(self, rows: int, exposures: Array | None) -> Predictions:
        shares = np.tile(self.actual / max(self.actual.sum(), TINY), (rows, 1))
        return Predictions(shares.argmax(axis=1), np.zeros(rows) if shares.shape[1] == 2 else shares, shares, shares)

    def in_words(self) -> str:
        ours, baseline = self.metrics()["accuracy"] or 0, self.baseline()["accuracy"] or 0
        return (
            f"The model is right on {ours:.1%} of {self.rows:,} rows. "
            f"Always answering {self.commonest_label!r}, the commonest label, would be right on {baseline:.1%}."
        )
