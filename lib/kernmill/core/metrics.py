"""Metrics as sums that merge across blocks. A metric that is undefined on the data is None."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmill.core.jit import jit
from kernmill.core.labels import Labels, Vocabulary
from kernmill.core.matrix import Array, Matrix, owners
from kernmill.core.model import Predictions

SINGLE_METRICS = ("accuracy", "auc", "precision", "recall", "f1", "macro_f1")
RANKING_METRICS = (
    "one_error",
    "coverage",
    "ranking_loss",
    "average_precision",
    "precision_at_1",
    "precision_at_3",
    "precision_at_5",
)
SET_METRICS = ("hamming_loss", *RANKING_METRICS, "micro_f1", "macro_f1", "subset_accuracy")
LOWER_IS_BETTER = ("hamming_loss", "one_error", "coverage", "ranking_loss")
_HISTOGRAM_BINS = 1 << 17
_CONFUSION_UP_TO = 40


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator else None


@dataclass(frozen=True)
class ScoreHistogram:
    """Negatives and positives at each distinct score. Past the bin budget, scores lose their last bits."""

    keys: Array
    counts: Array
    dropped_bits: int

    @staticmethod
    def of(scores: Array, positive: Array) -> ScoreHistogram:
        bits = (scores + 0.0).view(np.int64)
        keys = bits ^ ((bits >> 63) & (2**63 - 1))  # integers in the order of the floats
        return ScoreHistogram._binned(keys, np.stack([~positive, positive], axis=1).astype(np.int64), 0)

    @staticmethod
    def _binned(keys: Array, counts: Array, dropped_bits: int) -> ScoreHistogram:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        while np.count_nonzero(changes := keys[1:] != keys[:-1]) >= _HISTOGRAM_BINS:
            step = 1 if dropped_bits else 29  # first to float32's precision
            keys, dropped_bits = keys >> step, dropped_bits + step
        starts = np.flatnonzero(np.append(True, changes))
        return ScoreHistogram(keys[starts], np.add.reduceat(counts[order], starts), dropped_bits)

    def merge(self, other: ScoreHistogram) -> ScoreHistogram:
        dropped = max(self.dropped_bits, other.dropped_bits)
        keys = np.concatenate([part.keys >> (dropped - part.dropped_bits) for part in (self, other)])
        return self._binned(keys, np.concatenate([self.counts, other.counts]), dropped)

    def auc(self) -> float | None:
        negatives, positives = self.counts.T.astype(np.float64)
        return _ratio(positives @ (np.cumsum(negatives) - negatives / 2), positives.sum() * negatives.sum())


@jit
def _rank_rows(scores: Array, indptr: Array, labels: Array, unknown: Array, totals: Array) -> int:
    """Add each row's RANKING_METRICS to the totals. Ties go against the classifier; unknown labels rank last."""
    ranked = 0
    for row in range(len(scores)):
        first, last = indptr[row], indptr[row + 1]
        relevant, irrelevant = last - first + unknown[row], scores.shape[1] - (last - first)
        if relevant == 0 or (irrelevant == 0 and unknown[row] == 0):
            continue
        ranked += 1
        worst = relevant + irrelevant if unknown[row] else 0
        precision = unknown[row] * relevant / (relevant + irrelevant)
        reversed_pairs = unknown[row] * irrelevant
        top_is_relevant = False
        for entry in range(first, last):
            score = scores[row, labels[entry]]
            rank = relevant_rank = place = 0
            for label in range(scores.shape[1]):
                rank += scores[row, label] >= score
            for other in range(first, last):
                relevant_rank += scores[row, labels[other]] >= score
                place += scores[row, labels[other]] > score or (scores[row, labels[other]] == score and other <= entry)
            place += rank - relevant_rank
            worst = max(worst, rank)
            precision += relevant_rank / rank
            reversed_pairs += rank - relevant_rank
            top_is_relevant |= place == 1
            totals[4] += place <= 1
            totals[5] += (place <= 3) / 3
            totals[6] += (place <= 5) / 5
        totals[0] += not top_is_relevant
        totals[1] += worst - 1
        totals[2] += reversed_pairs / (relevant * max(irrelevant, 1))
        totals[3] += precision / relevant
    return ranked


def ranking_totals(scores: Array, truth: Matrix, unknown: Array | None = None) -> tuple[Array, int]:
    """Sums of RANKING_METRICS, and the number of rows in them."""
    totals = np.zeros(len(RANKING_METRICS))
    unknown = np.zeros(len(scores), np.int64) if unknown is None else unknown.astype(np.int64)
    lists = truth.indptr.astype(np.int64), truth.indices.astype(np.int64)
    return totals, _rank_rows(np.ascontiguousarray(scores, np.float64), *lists, unknown, totals)


def average_precision(scores: Array, truth: Matrix) -> float:
    totals, rows = ranking_totals(scores, truth)
    return float(totals[RANKING_METRICS.index("average_precision")] / max(rows, 1))


@dataclass
class Evaluation:
    multilabel: bool
    rows: int
    exact: int
    hits: Array  # by label, as are the next two
    predicted: Array
    actual: Array
    unknown: int  # occurrences of labels that the model lacks
    unknown_labels: set[Any]
    ranking: Array
    ranked_rows: int = 0
    histogram: ScoreHistogram | None = None
    confusion: Array | None = None

    @staticmethod
    def of(vocabulary: Vocabulary, labels: Labels, predictions: Predictions) -> Evaluation:
        size, chosen = len(vocabulary), predictions.chosen
        truth, unknown = vocabulary.indicator(labels)
        multilabel, rows = chosen.ndim == 2, owners(truth.indptr)
        if multilabel:
            hit = chosen[rows, truth.indices]
            row_hits = np.bincount(rows[hit], minlength=len(chosen))
            exact = (row_hits == chosen.sum(axis=1)) & (row_hits == np.diff(truth.indptr) + unknown)
        else:
            exact = hit = chosen[rows] == truth.indices
        used = [labels.names[code] for code in np.unique(labels.codes)] if unknown.any() else []
        result = Evaluation(
            multilabel,
            len(chosen),
            int(exact.sum()),
            np.bincount(truth.indices[hit], minlength=size),
            chosen.sum(axis=0) if multilabel else np.bincount(chosen, minlength=size),
            np.bincount(truth.indices, minlength=size),
            int(unknown.sum()),
            {vocabulary.read(name) for name, place in zip(used, vocabulary.places(used), strict=True) if place < 0},
            np.zeros(len(RANKING_METRICS)),
        )
        if multilabel:
            result.ranking, result.ranked_rows = ranking_totals(predictions.ranking, truth, unknown)
            return result
        if size == 2 and len(rows):
            result.histogram = ScoreHistogram.of(predictions.scores[rows], truth.indices == 1)
        if size <= _CONFUSION_UP_TO:
            result.confusion = np.bincount(truth.indices * size + chosen[rows], minlength=size**2).reshape(size, size)
        return result

    def merge(self, other: Evaluation) -> Evaluation:
        for name in ("rows", "exact", "hits", "predicted", "actual", "unknown", "ranking", "ranked_rows", "confusion"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name) + getattr(other, name))
        self.unknown_labels |= other.unknown_labels
        if other.histogram is not None:
            self.histogram = other.histogram if self.histogram is None else self.histogram.merge(other.histogram)
        return self

    @property
    def f1_by_label(self) -> Array:
        return 2 * self.hits / np.maximum(self.predicted + self.actual, 1)

    def metrics(self) -> dict[str, float | None]:
        return self._of_sets() if self.multilabel else self._of_classes()

    def _of_classes(self) -> dict[str, float | None]:
        metrics = {"accuracy": _ratio(self.exact, self.rows)}
        if len(self.hits) == 2:
            metrics["auc"] = self.histogram.auc() if self.histogram else None
            metrics["precision"] = _ratio(self.hits[1], self.predicted[1])
            metrics["recall"] = _ratio(self.hits[1], self.actual[1])
            metrics["f1"] = _ratio(2 * self.hits[1], self.predicted[1] + self.actual[1])
        occurring = int(np.count_nonzero(self.predicted + self.actual)) + len(self.unknown_labels)
        return metrics | {"macro_f1": _ratio(self.f1_by_label.sum(), occurring)}

    def _of_sets(self) -> dict[str, float | None]:
        labels = len(self.hits) + len(self.unknown_labels)
        mentions = self.predicted.sum() + self.actual.sum() + self.unknown
        return {
            "hamming_loss": _ratio(mentions - 2 * self.hits.sum(), self.rows * labels),
            **{
                name: _ratio(total, self.ranked_rows) for name, total in zip(RANKING_METRICS, self.ranking, strict=True)
            },
            "micro_f1": _ratio(2 * self.hits.sum(), mentions),
            "macro_f1": _ratio(self.f1_by_label.sum(), labels),
            "subset_accuracy": _ratio(self.exact, self.rows),
        }
